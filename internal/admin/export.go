package admin

import (
	"cmp"
	"context"

	"github.com/terrace/terrace/tenancy"
)

type exportInput struct {
	Tenant string `query:"tenant" doc:"Only this tenant. A tenant's admin always gets only its own"`
}

func (a *api) export(ctx context.Context, in *exportInput) (Layout, error) {
	scope, err := within(ctx, in.Tenant)
	if err != nil {
		return Layout{}, err
	}
	// A file from a cache that is behind would undo later changes when it is applied.
	if _, err := a.syncCaches(ctx, nothing{}); err != nil {
		return Layout{}, err
	}
	stored, err := a.Tenancy.Export(scope)
	if err != nil {
		return Layout{}, err
	}
	layout := Layout{Version: LayoutVersion, Partial: scope.Tenant != "", Tenants: map[string]TenantLayout{}}
	for s, policies := range stored.Policies {
		if s.Tenant != "" && s.Namespace == "" {
			layout.Tenants[s.Tenant] = TenantLayout{PolicyLayout{Policies: policies}, map[string]PolicyLayout{}, a.exportUsers(s.Tenant)}
		}
	}
	for s, policies := range stored.Policies {
		if s.Namespace != "" {
			layout.Tenants[s.Tenant].Namespaces[s.Namespace] = PolicyLayout{Policies: policies}
		}
	}
	if stored.Default == nil {
		return layout, nil
	}
	layout.Cluster = &ClusterLayout{cmp.Or(*stored.Default, defaultOff), PolicyLayout{Policies: stored.Policies[tenancy.Scope{}]}}
	layout.Routes = []RouteLayout{}
	for _, rule := range stored.Rules {
		route := RouteLayout{Namespace: rule.Namespace}
		*route.Matches()[rule.Kind] = rule.Match
		layout.Routes = append(layout.Routes, route)
	}
	return layout, nil
}

func (a *api) exportUsers(tenant string) map[string]UserLayout {
	if a.Access == nil {
		return nil
	}
	users := map[string]UserLayout{}
	for _, user := range a.Access.Users(tenant) {
		layout := UserLayout{Home: user.Home, Roles: map[string]string{}}
		if user.TenantAdmin {
			layout.Admin = new(true)
		}
		for namespace, role := range user.Roles {
			layout.Roles[namespace] = role.String()
		}
		users[user.Name] = layout
	}
	return users
}
