package admin

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/terrace/terrace/internal/partition/partitiontest"
	"github.com/terrace/terrace/offload"
	"github.com/terrace/terrace/offload/objectstore"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/access"
)

func TestTenantAdminAppliesUnderTheRulesOfTheSingleRoutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := &api{Backend: backendOf(partitiontest.NewBroker(t))}
		admin := withCall(request(t, "POST /v1/layout"), &access.Identity{Tenant: "acme", Name: "alice", TenantAdmin: true}, nil).Context()
		apply := func(ctx context.Context, layout string, prune bool, status int, text string) {
			t.Helper()
			in := struct{ Body ApplyRequest }{ApplyRequest{Layout: Layout{Version: LayoutVersion}, Prune: prune, Confirm: true}}
			if err := json.Unmarshal([]byte(layout), &in.Body.Layout); err != nil {
				t.Fatal(err)
			}
			applied, err := a.apply(ctx, &in)
			got, said := http.StatusOK, applied.Message+strings.Join(applied.Warnings, "")
			if err != nil {
				got, said = toStatus(err).GetStatus(), err.Error()
			}
			if got != status || !strings.Contains(said, text) || ctx == admin && strings.Contains(said, "globex") {
				t.Errorf("%s: got %d %s, want %d with %q", layout, got, said, status, text)
			}
		}
		apply(t.Context(), `{"tenants": {"globex": {}, "acme": {"policies": {"quota.partitions": "9", "offload.allowed-stores": "local"},
			"namespaces": {"prod": {"policies": {"quota.groups": "5", "offload.allowed-stores": "other"}}, "test": {}}}}}`, false, 200, "created 4")

		own, err := a.export(admin, &exportInput{})
		exported, _ := json.Marshal(own)
		if err != nil || len(own.Tenants) != 1 || own.Cluster != nil || own.Routes != nil {
			t.Fatalf("the export is %s, %v", exported, err)
		}
		if _, err := a.export(admin, &exportInput{Tenant: "globex"}); err == nil {
			t.Error("another tenant was exported")
		}
		acme := func(body string) string { return `{"tenants": {"acme": ` + body + `}}` }
		apply(admin, string(exported), true, 200, "nothing to change")
		apply(admin, acme(`{}`), false, 200, "nothing to change")
		apply(admin, acme(`{}`), true, 200, "nothing to change")
		apply(admin, `{"tenants": {"acme": {}, "globex": {}}}`, false, 404, "or is not yours")
		apply(admin, `{"tenants": {"acme": {}, "initech": {}}}`, false, 404, "or is not yours")
		apply(admin, `{"tenants": {}}`, true, 400, "not valid")
		apply(admin, `{"tenants": {"acme": {}}, "cluster": {}}`, false, 403, "only the cluster's operator")
		apply(admin, `{"tenants": {"acme": {}}, "routes": []}`, true, 403, "only the cluster's operator")
		apply(admin, acme(`{"policies": {"quota.partitions": "10"}}`), false, 403, "may change quota.partitions")
		apply(admin, acme(`{"namespaces": {"new": {"policies": {"placement.brokers": "gold"}}}}`), false, 403, "may change placement.brokers")
		apply(admin, acme(`{"policies": {"offload.store": "other"}}`), false, 403, "must be among")
		apply(admin, acme(`{"policies": {"offload.store": "local"}}`), false, 403, "would inherit the store")
		apply(admin, acme(`{"namespaces": {}}`), true, 403, "only the operator may delete it")
		apply(admin, acme(`{"namespaces": {"prod": {}, "new": {"policies": {"retention.time": "1d"}}}}`), true, 200, "created 1, changed 0 and deleted 1")
	})
}

func TestTenantAdminCannotUndoWhatTheOperatorSetsMeanwhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := &api{Backend: backendOf(partitiontest.NewBroker(t))}
		admin := withCall(request(t, "POST /v1/layout"), &access.Identity{Tenant: "acme", Name: "alice", TenantAdmin: true}, nil).Context()
		check := func(err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
		}
		check(a.Tenancy.CreateTenant(t.Context(), "acme", map[string]string{"quota.partitions": "900"}))
		own := TenantLayout{PolicyLayout: PolicyLayout{Policies: map[string]string{"quota.partitions": "900", "retention.time": "90d"}}}
		r, err := readLayout(admin, &ApplyRequest{Layout: Layout{Version: LayoutVersion, Tenants: map[string]TenantLayout{"acme": own}}})
		check(err)
		work := a.planLayout(r, false)
		check(a.mayApply(admin, work.plan))

		acme := tenancy.Scope{Tenant: "acme"}
		lower := tenancy.Layout{Policies: map[tenancy.Scope]map[string]string{acme: {"quota.partitions": "9"}}}
		check(a.Tenancy.Apply(t.Context(), a.Tenancy.Plan(lower, tenancy.Pruning{}), nil))
		_, refusal := a.carryOut(admin, work)
		after, err := a.Tenancy.Export(acme)
		if check(err); refusal == nil || after.Policies[acme]["quota.partitions"] != "9" {
			t.Errorf("the policies are %v, after %v", after.Policies[acme], refusal)
		}
	})
}

func TestWhatABucketStillHolds(t *testing.T) {
	held := offload.Remainder{Store: "cold", Holdings: objectstore.Holdings{Objects: 2, Bytes: 10, OldVersions: 3, OldBytes: 2048}}
	left := leftInStore(held, false, true)
	if len(left) != 2 || !left[0].Pending || left[1].Pending || !strings.Contains(left[1].Detail, "versioned, and keeps 3 old versions (2.0 KiB)") {
		t.Errorf("got %+v", left)
	}
	if left := leftInStore(held, true, true); left[0].Pending {
		t.Errorf("a live namespace's objects are waited for: %+v", left)
	}
	failed := offload.Remainder{Store: "globex-cold", Err: errors.New("globex-bucket is away")}
	if left := leftInStore(failed, false, false); len(left) != 1 || strings.Contains(left[0].Detail, "globex") {
		t.Errorf("a tenant is told %+v", left)
	}
}
