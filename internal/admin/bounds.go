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

// mayInherit keeps a namespace from coming to inherit a store that it may not use.
func (a *api) mayInherit(ctx context.Context, effects []tenancy.Effect) error {
	if callerOf(ctx).IsOperator() {
		return nil
	}
	for _, e := range effects {
		store := e.After.Policy.OffloadStore
		if store == "" || e.Before == nil || store == e.Before.Policy.OffloadStore {
			continue
		}
		if err := a.mayInheritStore(ctx, scopeOf(e.After), store); err != nil {
			return err
		}
	}
	return nil
}

// mayInheritStore passes any store where the operator has listed none, unless it did so on the namespace.
func (a *api) mayInheritStore(ctx context.Context, scope tenancy.Scope, store string) error {
	allowed, err := a.setting(scope, keyAllowedStores)
	if err != nil || store == noStores || lists(allowed, store) || allowed.Value == noStores && allowed.Source != tenancy.SourceNamespace {
		return err
	}
	return forbidden(ctx, "%s would inherit the store %s, but its %s is %s: give it its own %s", scope, store, allowed.Key, allowed.Value, keyStore)
}

// mayUnsetStore is for a tenant, whose later namespaces would inherit the cluster's store.
func (a *api) mayUnsetStore(ctx context.Context, tenant tenancy.Scope) error {
	inherited, err := a.setting(tenancy.Scope{}, keyStore)
	if err != nil {
		return err
	}
	return a.mayInheritStore(ctx, tenant, inherited.Value)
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
	if scope.Namespace == "" && slices.Contains(change.Unset, keyStore) {
		if err := a.mayUnsetStore(ctx, scope); err != nil {
			return err
		}
	}
	store := strings.TrimSpace(change.Set[keyStore])
	if store == "" || strings.EqualFold(store, noStores) {
		return nil
	}
	allowed, err := a.setting(scope, keyAllowedStores)
	if err == nil && !lists(allowed, store) {
		return forbidden(ctx, "%s must be among %s, which for %s is %s: ask the operator to allow another", keyStore, allowed.Key, scope, allowed.Value)
	}
	return err
}

func (a *api) setting(scope tenancy.Scope, key string) (tenancy.Setting, error) {
	settings, err := a.Tenancy.Settings(scope)
	if err != nil {
		return tenancy.Setting{}, err
	}
	return settings[slices.IndexFunc(settings, func(s tenancy.Setting) bool { return s.Key == key })], nil
}

func lists(allowed tenancy.Setting, store string) bool {
	return slices.Contains(strings.Split(allowed.Value, ","), store)
}

// mayCreate says why the caller may not create a namespace with these policies. While one of
// the tenant's is paused, a new one would be a way round the pause.
func (a *api) mayCreate(ctx context.Context, scope tenancy.Scope, policies map[string]string) error {
	if callerOf(ctx).IsOperator() {
		return nil
	}
	unpaused := callOf(ctx).unpaused
	if err := a.mayAsk(ctx, tenancy.Scope{Tenant: scope.Tenant}, tenancy.Change{Set: policies}); err != nil || *unpaused {
		return err
	}
	for _, n := range a.Tenancy.NamespacesOf(scope.Tenant) {
		if n.Policy.Paused {
			return forbidden(ctx, "the operator has paused %s, and until it is resumed only the operator may create a namespace in %s", n, n.Tenant)
		}
	}
	*unpaused = true
	return nil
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
