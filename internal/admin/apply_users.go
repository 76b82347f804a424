package admin

import (
	"context"
	"maps"

	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/access"
)

// userStep is one user's part in applying a layout.
type userStep struct {
	difference Difference
	run        func(context.Context) error
}

// planUsers notes its problems in the reading. Deletions come first, since they make room.
func (a *api) planUsers(r *reading, plan *tenancy.Plan, prune bool) (steps []userStep) {
	doomed := map[tenancy.Scope]bool{}
	for _, scope := range plan.Deleted {
		doomed[scope] = true
	}
	for _, tenant := range sortedKeys(r.users) {
		at, listed := r.scopes[tenancy.Scope{Tenant: tenant}].in("users"), r.users[tenant]
		if a.Access == nil {
			r.fault(at, "this node keeps no users")
			continue
		}
		p := userPlanner{a: a, reading: r, tenant: tenant, prune: prune, doomed: doomed}
		existing, unlisted := map[string]access.User{}, 0
		for _, user := range a.Access.Users(tenant) {
			if _, stays := listed[user.Name]; stays {
				existing[user.Name] = user
			} else if path := tenant + "/" + user.Name; prune {
				remove := func(ctx context.Context) error { return a.Access.DeleteUser(ctx, path) }
				steps = append(steps, userStep{Difference{Action: ActionDelete, Kind: "user", Name: path}, remove})
			} else {
				unlisted++
			}
		}
		if len(listed)+unlisted > access.MaxUsersPerTenant {
			r.fault(at, "tenant %s would pass its limit of %d users", tenant, access.MaxUsersPerTenant)
		}
		for _, name := range sortedKeys(listed) {
			before, exists := existing[name]
			if step := p.plan(at.in(name), name, before, exists); !exists || len(step.difference.Fields) > 0 {
				steps = append(steps, step)
			}
		}
	}
	return steps
}

// userPlanner compares the users of one tenant.
type userPlanner struct {
	*reading
	a      *api
	tenant string
	prune  bool
	doomed map[tenancy.Scope]bool
}

func (p userPlanner) plan(at place, name string, before access.User, exists bool) userStep {
	path, wanted := p.tenant+"/"+name, p.users[p.tenant][name]
	if _, err := access.ParseUser(path); err != nil {
		p.fault(at, "%v", err)
	}
	after, change := before, access.UserChange{}
	after.Roles, change.Roles = p.roles(at.in("roles"), before.Roles, wanted.Roles)
	if wanted.Admin != nil || p.prune {
		after.TenantAdmin = wanted.Admin != nil && *wanted.Admin
		change.TenantAdmin = &after.TenantAdmin
	}
	if wanted.Home != "" {
		if after.Home = p.namespace(at.in("home"), wanted.Home); after.Home != before.Home {
			change.Home = &after.Home
		}
	}
	if change.Home != nil && after.Home != "" && after.Roles[after.Home] == 0 && !after.TenantAdmin {
		p.fault(at.in("home"), "%s has no role in its home %s: give it one", path, after.Home)
	}
	put := p.a.Access.SetUser
	if !exists {
		put = p.a.Access.CreateUser
	}
	return userStep{
		Difference{actionOf(exists, true), "user", path, compareFields(userFields(before), userFields(after))},
		func(ctx context.Context) error { return put(ctx, path, change) },
	}
}

// roles returns those that a user will have, and the change that leads there.
func (p userPlanner) roles(at place, before map[string]access.Role, wanted map[string]string) (after, change map[string]access.Role) {
	after, change = map[string]access.Role{}, map[string]access.Role{}
	for _, typed := range sortedKeys(wanted) {
		role, err := access.ParseRole(wanted[typed])
		if err != nil {
			p.fault(at.in(typed), "%v", err)
		}
		after[p.namespace(at.in(typed), typed)] = role
	}
	maps.Copy(change, after)
	for namespace, role := range before {
		switch _, listed := after[namespace]; {
		case listed, p.doomed[tenancy.Scope{Tenant: p.tenant, Namespace: namespace}]:
		case p.prune:
			change[namespace] = 0
		default:
			after[namespace] = role
		}
	}
	if len(after) > access.MaxRolesPerUser {
		p.fault(at, "a user may have roles in %d namespaces: remove some, or make it an admin", access.MaxRolesPerUser)
	}
	return after, change
}

// namespace returns the name of one that will exist.
func (p userPlanner) namespace(at place, typed string) string {
	scope, err := tenancy.ParseNamespace(p.tenant + "/" + typed)
	if err != nil {
		p.fault(at, "%v", err)
		return ""
	}
	if _, listed := p.scopes[scope]; listed {
		return scope.Namespace
	}
	if _, err := p.a.Tenancy.Lookup(scope.String()); (err != nil || p.doomed[scope]) && len(p.problems) < MaxProblems {
		names := sortedKeys(p.request.Layout.Tenants[p.tenant].Namespaces)
		p.fault(at, "there will be no namespace %s%s: list it under namespaces", scope, tenancy.DidYouMean(typed, names))
	}
	return scope.Namespace
}

func userFields(user access.User) map[string]string {
	fields := map[string]string{"home": user.Home}
	if user.TenantAdmin {
		fields["admin"] = "true"
	}
	for namespace, role := range user.Roles {
		fields["roles."+namespace] = role.String()
	}
	return fields
}
