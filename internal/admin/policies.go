package admin

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/terrace/terrace/tenancy"
)

// Setting is the value of a policy in some scope.
type Setting struct {
	Key      string `json:"key"`
	Value    string `json:"value"`
	Source   string `json:"source" doc:"namespace, tenant, cluster or default; or what overrides the value"`
	Operator bool   `json:"operator" doc:"Only the cluster's operator may set it"`
	Used     string `json:"used,omitempty" doc:"For a quota, how much of it is in use"`
}

// PolicyKey is a row of the policy table.
type PolicyKey struct {
	Key      string `json:"key"`
	Default  string `json:"default"`
	Accepts  string `json:"accepts"`
	Operator bool   `json:"operator"`
	Meaning  string `json:"meaning"`
}

// PolicyChange applies whole or not at all.
type PolicyChange struct {
	Set     map[string]string `json:"set,omitempty"`
	Unset   []string          `json:"unset,omitempty" doc:"Keys to inherit again"`
	Confirm bool              `json:"confirm,omitempty" doc:"Go ahead even if data is deleted"`
}

type tenantChangeInput struct {
	Tenant string `path:"tenant"`
	Body   PolicyChange
}

type namespaceChangeInput struct {
	Tenant    string `path:"tenant"`
	Namespace string `path:"namespace"`
	Body      PolicyChange
}

func (a *api) addPolicies() {
	serve(a, operation{http.MethodGet, "/v1/policies", "List the policy keys", requestTimeout},
		func(context.Context, *nothing) ([]PolicyKey, error) { return PolicyKeys(), nil }, anyUser)
	serve(a, operation{http.MethodGet, "/v1/cluster/policies", "Get the cluster's policies", requestTimeout},
		func(context.Context, *nothing) ([]Setting, error) { return a.settings(tenancy.Scope{}, 0) })

	serveChange(a, operation{http.MethodPatch, "/v1/cluster/policies", "Change the cluster's policies", slowTimeout},
		func(ctx context.Context, in *struct{ Body PolicyChange }) (Outcome, error) {
			return a.changePolicies(ctx, tenancy.Scope{}, in.Body)
		})
	serveChange(a, operation{http.MethodPatch, "/v1/tenants/{tenant}", "Change a tenant's policies", slowTimeout},
		func(ctx context.Context, in *tenantChangeInput) (Outcome, error) {
			scope, err := tenancy.ParseTenant(in.Tenant)
			if err != nil {
				return Outcome{}, err
			}
			return a.changePolicies(ctx, scope, in.Body)
		}, tenantAdmins)
	serveChange(a, operation{http.MethodPatch, namespacePath, "Change a namespace's policies", slowTimeout},
		func(ctx context.Context, in *namespaceChangeInput) (Outcome, error) {
			scope, err := tenancy.ParseNamespace(in.Tenant + "/" + in.Namespace)
			if err != nil {
				return Outcome{}, err
			}
			return a.changePolicies(ctx, scope, in.Body)
		}, tenantAdmins)
}

// PolicyKeys returns the policy table of this release.
func PolicyKeys() []PolicyKey {
	var keys []PolicyKey
	for _, key := range tenancy.Keys() {
		keys = append(keys, PolicyKey{key.Name, key.Default, key.Accepts(), key.Operator, key.Meaning})
	}
	return keys
}

// settings lists a scope's policies, with its partitions against the quota that counts them.
func (a *api) settings(scope tenancy.Scope, partitions int64) ([]Setting, error) {
	resolved, err := a.Tenancy.Settings(scope)
	settings := make([]Setting, len(resolved))
	for i, s := range resolved {
		settings[i] = Setting{Key: s.Key, Value: s.Value, Source: string(s.Source), Operator: s.Operator}
		if s.Key == "quota.partitions" && (scope.Namespace != "" || s.Source == tenancy.SourceTenant) {
			settings[i].Used = strconv.FormatInt(partitions, 10)
		}
	}
	return settings, err
}

func (a *api) changePolicies(ctx context.Context, scope tenancy.Scope, request PolicyChange) (Outcome, error) {
	if len(request.Set)+len(request.Unset) == 0 {
		return Outcome{}, huma.Error400BadRequest("nothing to change: give keys to set or to unset")
	}
	// What would be deleted must not be judged from caches that are behind.
	syncCtx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if _, err := a.syncCaches(syncCtx, nothing{}); err != nil {
		return Outcome{}, err
	}
	change := tenancy.Change{Set: request.Set, Unset: request.Unset}
	if err := a.mayChange(ctx, scope, change); err != nil {
		return Outcome{}, err
	}
	effects, err := a.Tenancy.Preview(scope, change)
	if err != nil {
		return Outcome{}, err
	}
	if !request.Confirm {
		if lost := a.lossByPolicies(ctx, effects); lost != "" {
			return Outcome{}, unconfirmed("%s", lost)
		}
	}
	if err := a.Tenancy.SetPolicies(ctx, scope, change); err != nil {
		return Outcome{}, err
	}
	outcome, err := a.describeChange(scope, slices.Concat(slices.Collect(maps.Keys(request.Set)), request.Unset))
	outcome.Warnings = slices.Concat(a.tooFewBookies(effects), a.poolsAfter(effects), a.announceChange(ctx, effects))
	return outcome, err
}

// describeChange shows the values that hold after a change, which after an unset are news.
func (a *api) describeChange(scope tenancy.Scope, keys []string) (Outcome, error) {
	settings, err := a.Tenancy.Settings(scope)
	var parts []string
	for _, s := range settings {
		if slices.Contains(keys, s.Key) {
			parts = append(parts, s.Key+"="+s.Value+" ("+string(s.Source)+")")
		}
	}
	return done("%s: %s", scope, strings.Join(parts, ", ")), err
}

// tooFewBookies warns of a quorum that would stop writes. It is no error, since bookies may be on their way.
func (a *api) tooFewBookies(effects []tenancy.Effect) []string {
	bookies := 0
	for _, node := range a.Cluster.Nodes() {
		if node.Roles.Bookie {
			bookies++
		}
	}
	for _, e := range effects {
		before, after := e.Before.Policy, e.After.Policy
		if after.LedgerReplicas > bookies && (after.LedgerReplicas != before.LedgerReplicas || after.LedgerAckQuorum != before.LedgerAckQuorum) {
			return []string{"ledger.replicas is more than the cluster's " + count(bookies, "bookie") +
				": new ledgers lack copies, and writes stop if there are fewer bookies than the ack quorum"}
		}
	}
	return nil
}
