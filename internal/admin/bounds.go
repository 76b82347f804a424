package admin

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/terrace/terrace/tenancy"
)

// What a tenant's admin may do stays within the bounds that the operator has set.
const (
	keyStore         = "offload.store"
	keyAllowedStores = "offload.allowed-stores"
	noStores         = "none"
)

// mayChange says why the caller may not change the policies of a scope that exists.
func (a *api) mayChange(ctx context.Context, scope tenancy.Scope, change tenancy.Change) error {
	if callerOf(ctx).IsOperator() {
		return nil
	}
	if err := a.mayAsk(ctx, scope, change); err != nil {
		return err
	}
	effects, err := a.Tenancy.Preview(scope, change)
	if err != nil {
		return err
	}
	return a.mayInherit(ctx, effects)
}

// mayInherit keeps a store that a tenant may use from being inherited by a namespace that may not.
func (a *api) mayInherit(ctx context.Context, effects []tenancy.Effect) error {
	if callerOf(ctx).IsOperator() {
		return nil
	}
	for _, e := range effects {
		store := e.After.Policy.OffloadStore
		if store == "" || e.Before == nil || store == e.Before.Policy.OffloadStore {
			continue
		}
		allowed, err := a.allowedStores(scopeOf(e.After))
		if err != nil {
			return err
		}
		if allowed.Source == tenancy.SourceNamespace && !lists(allowed, store) {
			return forbidden(ctx, "%s would inherit the store %s, but its %s is %s: first set its own %s", e.After, store, allowed.Key, allowed.Value, keyStore)
		}
	}
	return nil
}

// mayAsk checks the keys and the store that a tenant's admin names. A store that is not allowed is
// refused in the same words whether or not it exists.
func (a *api) mayAsk(ctx context.Context, scope tenancy.Scope, change tenancy.Change) error {
	if err := mayAdminister(ctx, scope.Tenant); err != nil {
		return err
	}
	keys := tenancy.Keys()
	for _, name := range slices.Concat(slices.Sorted(maps.Keys(change.Set)), change.Unset) {
		i := slices.IndexFunc(keys, func(key tenancy.Key) bool { return key.Name == name })
		if i < 0 { // Another release may know it as the operator's, so it is not to be unset either.
			_, err := a.Tenancy.Preview(scope, tenancy.Change{Set: map[string]string{name: ""}})
			return err
		}
		if keys[i].Operator {
			return forbidden(ctx, "only the cluster's operator may change %s", name)
		}
	}
	store := strings.TrimSpace(change.Set[keyStore])
	if store == "" || strings.EqualFold(store, noStores) {
		return nil
	}
	allowed, err := a.allowedStores(scope)
	if err == nil && !lists(allowed, store) {
		return forbidden(ctx, "%s must be among %s, which for %s is %s: ask the operator to allow another", keyStore, allowed.Key, scope, allowed.Value)
	}
	return err
}

func (a *api) allowedStores(scope tenancy.Scope) (tenancy.Setting, error) {
	settings, err := a.Tenancy.Settings(scope)
	if err != nil {
		return tenancy.Setting{}, err
	}
	return settings[slices.IndexFunc(settings, func(s tenancy.Setting) bool { return s.Key == keyAllowedStores })], nil
}

func lists(allowed tenancy.Setting, store string) bool {
	return slices.Contains(strings.Split(allowed.Value, ","), store)
}

// mayCreate says why the caller may not create a namespace with these policies.
func (a *api) mayCreate(ctx context.Context, scope tenancy.Scope, policies map[string]string) error {
	if callerOf(ctx).IsOperator() {
		return nil
	}
	return a.mayAsk(ctx, tenancy.Scope{Tenant: scope.Tenant}, tenancy.Change{Set: policies})
}

// mayDelete keeps a namespace that bears policies of the operator's, since creating it again would shed them.
func (a *api) mayDelete(ctx context.Context, n *tenancy.Namespace) error {
	if callerOf(ctx).IsOperator() {
		return nil
	}
	if err := mayAdminister(ctx, n.Tenant); err != nil {
		return err
	}
	if err := a.Tenancy.Sync(ctx); err != nil {
		return err
	}
	n, err := a.Tenancy.Lookup(n.String())
	if err != nil {
		return err
	}
	for _, key := range tenancy.Keys() {
		if key.Operator && n.Sets(key.Name) {
			return forbidden(ctx, "the operator has set %s on namespace %s, so only the operator may delete it: its topics are yours to delete", key.Name, n)
		}
	}
	return nil
}
