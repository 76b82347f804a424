package tenancy

import (
	"errors"
	"strings"
	"testing"

	"github.com/terrace/terrace/internal/meta/metatest"
)

// openEU returns acme/prod in a cluster called eu, whose stores are in the regions that they are called by.
func openEU(t *testing.T) *Registry {
	r := openAcme(t)
	r.options.ClusterName, r.options.CheckStore = "eu", nil
	r.options.StoreRegion = func(name string) string { return strings.TrimPrefix(name, "nowhere") }
	return r
}

func wantRefusal(t *testing.T, r *Registry, scope Scope, policies, reason string) {
	t.Helper()
	if err := r.SetPolicies(t.Context(), scope, Change{Set: pairs(policies)}); !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), reason) {
		t.Errorf("%s on %s: got %v, want a refusal with %q", policies, scope, err, reason)
	}
}

func TestClustersStayWithinWhatIsAllowed(t *testing.T) {
	r := openEU(t)
	wantRefusal(t, r, acmeProd, "geo.clusters=eu,us", "geo.allowed-clusters is none")
	set(t, r, acme, "geo.allowed-clusters=eu,us,uk")
	wantRefusal(t, r, acmeProd, "geo.clusters=eu,asia", "cannot name asia")
	wantRefusal(t, r, acmeProd, "geo.clusters=us,uk", "must include this cluster")
	wantRefusal(t, r, acmeProd, "geo.clusters=eu,us geo.primary=uk", "uk")
	wantRefusal(t, r, acmeProd, "geo.clusters=eu,,us", "cannot be the name of a cluster")
	wantRefusal(t, r, acmeProd, "geo.allowed-clusters=eu,asia", "the tenant's geo.allowed-clusters")
	set(t, r, acmeProd, "geo.clusters=US,eu,uk")

	set(t, r, acme, "geo.allowed-clusters=eu,uk")
	if geo := lookup(t, r, "acme/prod").Policy.Geo; geo.Shares("us") || !geo.Shares("uk") || geo.Shares("u") || geo.Shares("") {
		t.Errorf("after the operator took us away: %+v", geo)
	}
}

func TestAnArchiveStaysInItsTenantsRegions(t *testing.T) {
	r := openEU(t)
	set(t, r, Scope{}, "offload.store=asia")
	wantRefusal(t, r, acme, "geo.allowed-clusters=eu,us", "store asia is in region asia")
	set(t, r, acme, "geo.allowed-clusters=eu,us offload.store=us")
	wantRefusal(t, r, acmeProd, "offload.store=asia", "permits only eu,us")
	wantRefusal(t, r, acmeProd, "offload.store=asia geo.allowed-clusters=none", "permits only eu,us")
	if err := r.SetPolicies(t.Context(), acme, Change{Unset: []string{keyStore}}); !errors.Is(err, ErrInvalid) {
		t.Errorf("inheriting the cluster's store: %v", err)
	}
	plan := r.Plan(Layout{Policies: map[Scope]map[string]string{acme: nil, acmeProd: pairs("offload.store=asia")}}, Pruning{})
	if len(plan.Problems) != 1 {
		t.Errorf("a layout has the problems %v, want the region", plan.Problems)
	}
	if moved, stays := r.CheckStoreRegion("us", "asia"), r.CheckStoreRegion("us", "eu"); !errors.Is(moved, ErrConflict) || stays != nil {
		t.Errorf("moving a store that is in use out of the regions: %v; within them: %v", moved, stays)
	}
	wantRefusal(t, r, acmeProd, "offload.store=nowhere", "terrace store set nowhere --geo-region")
	if err := r.CheckStoreRegion("us", ""); !errors.Is(err, ErrConflict) {
		t.Errorf("taking the region off a store that is in use: %v", err)
	}
	if n := lookup(t, r, "acme/prod"); !r.AllowsStore(n, "us") || r.AllowsStore(n, "asia") || r.AllowsStore(n, "nowhere") {
		t.Error("of the stores that it may have used before, only the one in its regions is allowed")
	}
	set(t, r, acme, "geo.allowed-clusters=none offload.store=nowhere")
	wantRefusal(t, r, acme, "geo.allowed-clusters=eu", "names no region")
}

func TestAStateMakesItsSettingsHold(t *testing.T) {
	r := openEU(t)
	set(t, r, acme, "geo.allowed-clusters=eu,us retention.time=1h quota.partitions=9")
	state := &GeoState{Self: "eu", GeoShared: GeoShared{
		Primary: "us", Term: Term{Number: 1}, Settings: pairs("geo.clusters=eu,us topics.partitions=3 quota.partitions=1000 offload.store=asia"),
	}}
	dr := Scope{"acme", "dr"}
	if err := r.CreateCopy(t.Context(), dr, "asia", state); !errors.Is(err, ErrNotFound) {
		t.Fatalf("from a cluster that is not allowed: %v", err)
	}
	if err := r.CreateCopy(t.Context(), acmeProd, "us", state); !errors.Is(err, ErrConflict) {
		t.Fatalf("over a namespace that exists: %v", err)
	}
	must(t, r.CreateCopy(t.Context(), dr, "us", state))
	n := lookup(t, r, "acme/dr")
	p := n.Policy
	if !n.Geo().Passive() || p.Geo.Primary != "us" || p.DefaultPartitions != 3 || p.RetentionTime != 7*day || p.Quotas.Partitions != 9 || p.OffloadStore != "" {
		t.Errorf("the copy has %+v, want the source's settings and its own operator's", p)
	}
	if !n.HasGeo(n.Geo()) {
		t.Error("storing the same state again would change the record")
	}
	wantRefusal(t, r, dr, "geo.primary=eu", "terrace geo promote")
	wantRefusal(t, r, dr, "geo.mode=active-active", "cannot change")

	everything := Pruning{Policy: func(Scope, string) bool { return true }}
	layout, err := r.Export(acme)
	must(t, err)
	if plan := r.Plan(layout, everything); len(plan.Problems)+len(plan.Scopes) > 0 {
		t.Errorf("applying the export: %v, %v", plan.Problems, plan.Scopes)
	}
	reopened := openOn(t, r.options.Store.(*metatest.Store))
	if !lookup(t, reopened, "acme/dr").Geo().Passive() {
		t.Error("the copy takes writes after a restart")
	}
	must(t, r.SetPolicies(t.Context(), dr, Change{Unset: []string{KeyGeoClusters}}))
	if lookup(t, r, "acme/dr").Geo().Passive() {
		t.Error("a namespace that has left still refuses writes")
	}
}

func TestNoChangeLeavesOutThePrimaryOrItsSuccessor(t *testing.T) {
	for reason, state := range map[string]*GeoState{
		"cannot leave out the primary, us":          {GeoShared: GeoShared{Primary: "us"}},
		"cannot leave out us, which is taking over": {GeoShared: GeoShared{Primary: "eu"}, Successor: "us"},
	} {
		r := openEU(t)
		set(t, r, acme, "geo.allowed-clusters=eu,us,uk geo.clusters=eu,us,uk")
		state.Self, state.Settings = "eu", pairs("geo.clusters=eu,uk,us")
		must(t, r.SetGeo(t.Context(), lookup(t, r, "acme/prod").ID, func(*Namespace) (*GeoState, error) { return state, nil }))
		wantRefusal(t, r, acmeProd, "geo.clusters=eu,uk", reason)
		wantRefusal(t, r, acme, "geo.clusters=eu,uk", reason)

		set(t, r, acmeProd, "geo.clusters=eu,us")
		set(t, r, acme, "geo.clusters=eu,uk")
		wantError(t, r.SetPolicies(t.Context(), acmeProd, Change{Unset: []string{KeyGeoClusters}}), ErrInvalid, reason)
		set(t, r, acmeProd, "geo.clusters=none")
	}
}

func TestTerracesOwnTopicConfigs(t *testing.T) {
	r := openAcme(t)
	set(t, r, acme, "schemas.validate=id")
	n, configs := lookup(t, r, "acme/prod"), pairs("schemas.validate=Payload geo.replicate=FALSE")
	must(t, ValidateTopicConfigs(configs))
	if own, inherited := n.TopicSettings(configs), n.TopicSettings(nil); own.Validate != ValidatePayload || !own.Local || inherited.Validate != ValidateID || inherited.Local {
		t.Errorf("with configs %+v\nwithout %+v", own, inherited)
	}
	if listed := len(n.DescribeTopicConfigs(configs)) - len(n.DescribeTopicConfigs(nil)); listed != 2 {
		t.Errorf("setting both lists %d more, want them only where they are set", listed)
	}
	if err := ValidateTopicConfigs(pairs("schemas.validate=yes")); !errors.Is(err, ErrInvalid) {
		t.Errorf("a bad value: %v", err)
	}
}
