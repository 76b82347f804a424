package tenancy

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/terrace/terrace/internal/meta"
)

// Change sets some policies of a scope, as typed, and returns others to what the scope inherits.
type Change struct {
	Set   map[string]string
	Unset []string
}

// Effect is a namespace as it is, and as a change would leave it.
type Effect struct{ Before, After *Namespace }

// Settings returns every policy of a scope, in the table's order, with the source of its value.
func (r *Registry) Settings(scope Scope) ([]Setting, error) {
	in, err := r.current.Load().inheritanceAt(scope.folded())
	if err != nil {
		return nil, err
	}
	return in.settings(), nil
}

// SetPolicies applies all of a change, or none of it.
func (r *Registry) SetPolicies(ctx context.Context, scope Scope, change Change) error {
	return r.change(ctx, func(s *snapshot, _ *headRecord) ([]meta.Op, error) {
		op, _, err := r.planPolicies(s, scope.folded(), change)
		return []meta.Op{op}, err
	})
}

// Preview checks a change, and returns its effect on each namespace that it reaches.
func (r *Registry) Preview(scope Scope, change Change) ([]Effect, error) {
	before := r.current.Load()
	_, after, err := r.planPolicies(before, scope.folded(), change)
	if err != nil {
		return nil, err
	}
	var effects []Effect
	for _, inner := range before.scopesWithin(scope.folded()) {
		if n := before.live(inner); n != nil {
			effects = append(effects, Effect{Before: n, After: after.live(inner)})
		}
	}
	return effects, nil
}

// StoreUse is a policy that names an object store.
type StoreUse struct {
	Scope Scope
	Key   string
}

// StoreUses returns the policies that name an object store, where they are set.
func (r *Registry) StoreUses(store string) []StoreUse {
	s := r.current.Load()
	var uses []StoreUse
	for _, scope := range s.scopesWithin(Scope{}) {
		for _, key := range []string{keyStore, keyAllowedStores} {
			if slices.Contains(storeNames(s.ownPolicies(scope)[key]), store) {
				uses = append(uses, StoreUse{scope, key})
			}
		}
	}
	return uses
}

// ownPolicies returns what a scope that exists sets itself.
func (s *snapshot) ownPolicies(scope Scope) map[string]string {
	switch scope.level() {
	case SourceNamespace:
		return s.live(scope).record.Policies
	case SourceTenant:
		return s.tenants.Get(scope.Tenant).Policies
	default:
		return s.cluster.Policies
	}
}

func (s *snapshot) putPolicies(scope Scope, policies map[string]string) meta.Op {
	switch scope.level() {
	case SourceNamespace:
		record := *s.live(scope).record
		record.Policies = policies
		return record.put()
	case SourceTenant:
		record := *s.tenants.Get(scope.Tenant)
		record.Policies = policies
		return record.put()
	default:
		record := *s.cluster
		record.Policies = policies
		return record.put()
	}
}

// with returns the snapshot that would follow from some operations.
func (s *snapshot) with(ops ...meta.Op) (*snapshot, error) {
	events := make([]meta.Event, len(ops))
	for i, op := range ops {
		events[i] = meta.Event{KV: meta.KV{Key: op.Key, Value: op.Value}, Deleted: op.Delete}
	}
	return s.after(events)
}

// planPolicies checks a change, and returns the operation that stores it and the snapshot after it.
func (r *Registry) planPolicies(s *snapshot, scope Scope, change Change) (meta.Op, *snapshot, error) {
	if _, err := s.inheritanceAt(scope); err != nil {
		return meta.Op{}, nil, err
	}
	policies, err := change.applyTo(s.ownPolicies(scope))
	if err != nil {
		return meta.Op{}, nil, err
	}
	op := s.putPolicies(scope, policies)
	after, err := s.with(op)
	if err != nil {
		return meta.Op{}, nil, err
	}
	for _, inner := range after.scopesWithin(scope) {
		in, err := after.inheritanceAt(inner)
		if err == nil {
			err = r.checkAcrossKeys(in)
		}
		if err == nil && inner == scope {
			err = r.checkNewValues(in, change)
		}
		if err != nil {
			return meta.Op{}, nil, Errorf(ErrInvalid, "%s: %v", inner, err)
		}
	}
	return op, after, nil
}

func (c Change) applyTo(stored map[string]string) (map[string]string, error) {
	policies := map[string]string{}
	maps.Copy(policies, stored)
	for _, name := range c.Unset {
		if _, both := c.Set[name]; both {
			return nil, Errorf(ErrInvalid, "%s is both set and unset: choose one", Quote(name))
		}
		if _, present := stored[name]; !present { // A key of another release can always be removed.
			if _, err := findKey(name); err != nil {
				return nil, err
			}
		}
		delete(policies, name)
	}
	for _, name := range slices.Sorted(maps.Keys(c.Set)) {
		key, err := findKey(name)
		if err != nil {
			return nil, err
		}
		if len(c.Set[name]) > maxValueBytes {
			return nil, Errorf(ErrInvalid, "the value of %s is longer than %d bytes", name, maxValueBytes)
		}
		// Kafka reads an empty cleanup.policy as "keep for ever", but here it is a forgotten value.
		text := strings.TrimSpace(c.Set[name])
		if text == "" {
			return nil, Errorf(ErrInvalid, "%s needs a value (%s): to inherit it again, unset it", name, key.Accepts())
		}
		v, err := key.kind.parse(text)
		if err != nil {
			return nil, Errorf(ErrInvalid, "%s cannot be %s: %v", name, Quote(text), err)
		}
		policies[name] = v.text
	}
	return policies, nil
}

func findKey(name string) (*Key, error) {
	if key, known := table().byName[name]; known {
		return key, nil
	}
	if config, found := findTopicConfig(strings.TrimPrefix(name, topicKeyPrefix)); found && config.policy != "" {
		return nil, Errorf(ErrInvalid, "%s is not a policy: the default for %s is the policy %s", name, config.name, config.policy)
	}
	names := make([]string, len(table().rows))
	for i, key := range table().rows {
		names[i] = key.Name
	}
	return nil, Errorf(ErrInvalid, "%s is not a policy%s: `terrace policies` lists them", Quote(name), DidYouMean(name, names))
}

// checkAcrossKeys holds in every scope after every change.
func (r *Registry) checkAcrossKeys(in inheritance) error {
	if store, _ := in.resolve(keyStore); store.text != noneText && r.options.StoreRegion != nil {
		if err := r.checkRegion(in, store.text, r.options.StoreRegion(store.text)); err != nil {
			return err
		}
	}
	if err := in.checkMembers(); err != nil {
		return err
	}
	replicas, _ := in.resolve(keyReplicas)
	quorum, _ := in.resolve(keyAckQuorum)
	switch {
	case replicas.number == 0 && quorum.number > 1:
		return Errorf(ErrInvalid, "%s=%s needs a number in %s, since auto can be a single copy: set both", keyAckQuorum, quorum.text, keyReplicas)
	case replicas.number > 0 && quorum.number > replicas.number:
		return Errorf(ErrInvalid, "%s (%s) would be more than %s (%s): lower the first or raise the second",
			keyAckQuorum, quorum.text, keyReplicas, replicas.text)
	}
	return checkCompactionLags(in.topicDefaults())
}

// checkNewValues refuses a value that would not take effect. Values that were set before the
// operator tightened a limit are not refused: floors and caps override them.
func (r *Registry) checkNewValues(in inheritance, change Change) error {
	for _, key := range slices.Sorted(maps.Keys(change.Set)) {
		if err := r.checkNewGeo(in, key); err != nil {
			return err
		}
		asked, _ := in.nearest(key)
		if holds, source := in.resolve(key); holds != asked {
			limit := string(source)
			if source == SourceTenant || source == SourceCluster {
				limit = "the " + limit + "'s " + key
			}
			return Errorf(ErrInvalid, "%s cannot be %s, since %s is %s: stay within that, or have the operator change it",
				key, asked.text, limit, holds.text)
		}
		if key == keyStore || key == keyAllowedStores {
			if err := r.checkStores(in, key, storeNames(asked.text)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *Registry) checkStores(in inheritance, key string, stores []string) error {
	allowed, _ := in.resolve(keyAllowedStores)
	for _, store := range stores {
		if list := storeNames(allowed.text); len(list) > 0 && !slices.Contains(list, store) {
			return Errorf(ErrInvalid, "%s cannot be %s: %s permits only %s", key, Quote(store), keyAllowedStores, allowed.text)
		}
		if r.options.CheckStore != nil {
			if err := r.options.CheckStore(store); err != nil {
				return Errorf(ErrInvalid, "%s cannot name %s: %v", key, Quote(store), err)
			}
		}
	}
	return nil
}
