package admin

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/terrace/terrace/tenancy"
)

const (
	// MaxProblems bounds the faults that are reported of one layout.
	MaxProblems = 20
	// maxLayoutPolicies bounds what templates expand to, and maxLayoutScopes the tenants and namespaces.
	maxLayoutPolicies = 500_000
	maxLayoutScopes   = 30_000
)

// A place is where something is in a Layout: its keys and indexes from the top, each after a slash.
type place string

func (p place) in(key string) place { return p + "/" + place(key) }

// reading turns a Layout into what tenancy takes, and collects its faults with their places.
type reading struct {
	request  *ApplyRequest
	within   tenancy.Scope // What the request covers.
	layout   tenancy.Layout
	pruning  tenancy.Pruning
	scopes   map[tenancy.Scope]place
	sources  map[tenancy.Scope]PolicyLayout
	users    map[string]map[string]UserLayout // By tenant. Only those that list their users.
	policies int
	problems []error
}

func (r *reading) fault(at place, format string, args ...any) {
	if len(r.problems) < MaxProblems {
		r.problems = append(r.problems, &huma.ErrorDetail{Location: string(at), Message: fmt.Sprintf(format, args...)})
	}
}

func (r *reading) err() error {
	if len(r.problems) == 0 {
		return nil
	}
	return huma.Error400BadRequest("the file is not valid, so nothing was changed", r.problems...)
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// readLayout checks all that does not depend on what exists.
func readLayout(ctx context.Context, request *ApplyRequest) (*reading, error) {
	scope, err := within(ctx, request.Tenant)
	if err != nil {
		return nil, err
	}
	file := &request.Layout
	r := &reading{
		request: request, within: scope, layout: tenancy.Layout{Policies: map[tenancy.Scope]map[string]string{}},
		scopes: map[tenancy.Scope]place{}, sources: map[tenancy.Scope]PolicyLayout{}, users: map[string]map[string]UserLayout{},
		pruning: tenancy.Pruning{Complete: map[tenancy.Scope]bool{}, Rules: true, Policy: prunable(ctx)},
	}
	if file.Version != LayoutVersion {
		r.fault("/version", "this release reads version %d of the file's form, not %d", LayoutVersion, file.Version)
		return nil, r.err()
	}
	// With a tenant named, the rest of the file is passed over. Without, it must be the caller's.
	if request.Tenant == "" && scope.Tenant != "" && (file.Cluster != nil || file.Routes != nil) {
		return nil, forbidden(ctx, "only the cluster's operator may apply cluster and routes: leave them out, or pass --tenant %s", scope.Tenant)
	}
	for _, name := range sortedKeys(file.Templates) {
		r.checkPolicies(place("/templates").in(name), file.Templates[name])
	}
	for _, name := range sortedKeys(file.Tenants) {
		if request.Tenant != "" && !strings.EqualFold(name, scope.Tenant) {
			continue
		}
		if err := mayAdminister(ctx, name); err != nil {
			return nil, err
		}
		r.readTenant(name, file.Tenants[name])
	}
	if _, listed := r.scopes[scope]; scope.Tenant == "" {
		r.pruning.Complete[scope] = file.Tenants != nil && !file.Partial
		r.readCluster()
		r.readRoutes()
	} else if !listed {
		r.fault("/tenants", "tenant %s is not in the file", scope)
	}
	return r, r.err()
}

// prunable spares the operator's policies when a tenant's admin prunes.
func prunable(ctx context.Context) func(tenancy.Scope, string) bool {
	spared := map[string]bool{}
	for _, key := range tenancy.Keys() {
		spared[key.Name] = key.Operator && !callerOf(ctx).IsOperator()
	}
	return func(_ tenancy.Scope, key string) bool { return !spared[key] }
}

func (r *reading) checkPolicies(at place, policies map[string]string) {
	for _, key := range sortedKeys(policies) {
		if len(r.problems) == MaxProblems {
			return
		}
		if err := tenancy.CheckPolicy(key, policies[key]); err != nil {
			r.fault(at.in(key), "%v", err)
		}
	}
}

func (r *reading) readScope(at place, scope tenancy.Scope, source PolicyLayout) {
	if _, twice := r.scopes[scope]; twice {
		r.fault(at, "%s is listed twice, since capitals do not count: keep one", scope)
	}
	if r.policies > maxLayoutPolicies || len(r.scopes) >= maxLayoutScopes {
		r.fault(at, "the file comes to more than %d policies, or %d tenants and namespaces: split it", maxLayoutPolicies, maxLayoutScopes)
	}
	r.checkPolicies(at.in("policies"), source.Policies)
	templates, policies := r.request.Layout.Templates, map[string]string{}
	for _, name := range source.Templates {
		template, defined := templates[name]
		if !defined && len(r.problems) < MaxProblems {
			r.fault(at.in("templates"), "there is no template %.100q%s: define it under templates", name, tenancy.DidYouMean(name, sortedKeys(templates)))
		}
		if r.policies += len(template); r.policies <= maxLayoutPolicies {
			maps.Copy(policies, template)
		} else {
			r.fault(at.in("templates"), "the templates come to more than %d policies: split the file", maxLayoutPolicies)
			break
		}
	}
	maps.Copy(policies, source.Policies)
	r.policies += len(source.Policies)
	r.scopes[scope], r.sources[scope], r.layout.Policies[scope] = at, source, policies
}

func (r *reading) readTenant(name string, tenant TenantLayout) {
	at := place("/tenants").in(name)
	scope, err := tenancy.ParseTenant(name)
	if err != nil {
		r.fault(at, "%v", err)
		return
	}
	r.readScope(at, scope, tenant.PolicyLayout)
	r.pruning.Complete[scope] = tenant.Namespaces != nil
	for _, name := range sortedKeys(tenant.Namespaces) {
		if inner, err := tenancy.ParseNamespace(scope.Tenant + "/" + name); err != nil {
			r.fault(at.in("namespaces").in(name), "%v", err)
		} else {
			r.readScope(at.in("namespaces").in(name), inner, tenant.Namespaces[name])
		}
	}
	if tenant.Users != nil {
		r.users[scope.Tenant] = tenant.Users
	}
}

func (r *reading) readCluster() {
	cluster := r.request.Layout.Cluster
	if cluster == nil {
		return
	}
	r.readScope("/cluster", tenancy.Scope{}, cluster.PolicyLayout)
	switch named := strings.TrimSpace(cluster.DefaultNamespace); {
	case strings.EqualFold(named, defaultOff):
		r.layout.Default = new("")
	case named != "":
		r.layout.Default = &named
	}
}

func (r *reading) readRoutes() {
	if r.request.Layout.Routes != nil {
		r.layout.Rules = []tenancy.Rule{}
	}
	for i, route := range r.request.Layout.Routes {
		var rules []tenancy.Rule
		for kind, match := range route.Matches() {
			if *match != "" {
				rules = append(rules, tenancy.Rule{Kind: kind, Match: *match, Namespace: route.Namespace})
			}
		}
		if r.layout.Rules = append(r.layout.Rules, rules...); len(rules) != 1 || route.Namespace == "" {
			r.fault(place("/routes").in(strconv.Itoa(i)), "a route has a namespace, and one of listener, exact, prefix and pattern")
		}
	}
}

// placeOf finds a planner's problem in the file. A policy may have come from a template.
func (r *reading) placeOf(p tenancy.Problem) place {
	at, source := r.scopes[p.Scope], r.sources[p.Scope]
	_, own := source.Policies[p.Key]
	switch {
	case p.Rule > 0:
		return place("/routes").in(strconv.Itoa(p.Rule - 1))
	case p.Default:
		return "/cluster/default-namespace"
	case p.Key == "":
		return at
	case own:
		return at.in("policies").in(p.Key)
	}
	return at.in("templates")
}
