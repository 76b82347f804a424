package tenancy

import (
	"context"
	"maps"
	"slices"

	"github.com/terrace/terrace/internal/meta"
)

// maxReplans bounds how often Apply starts again because someone else made a change.
const maxReplans = 16

// Layout is what should exist. Apply and Export pass over writes.paused, which is a state that an
// operator switches, and which a file that is older than the pause must not undo.
type Layout struct {
	// Policies has each scope with all that it sets itself. A namespace's tenant must be in it.
	Policies map[Scope]map[string]string
	// Rules is nil to leave the rules alone. Patterns are tried in this order.
	Rules []Rule
	// Default is nil to leave the default namespace alone, and empty to switch it off.
	Default *string
}

// Pruning says what Apply removes, if it is not in the Layout. The zero value removes nothing.
type Pruning struct {
	// Complete has the scopes whose children are all listed: the cluster's tenants, a tenant's namespaces.
	Complete map[Scope]bool
	// Policy reports whether a listed scope loses a policy that the Layout does not give it.
	Policy func(scope Scope, key string) bool
	Rules  bool
}

// Problem is a fault in one part of a Layout.
type Problem struct {
	Scope   Scope
	Key     string // The policy, if the fault is in one.
	Rule    int    // Its index plus one, if the fault is in a rule.
	Default bool   // The fault is in Default.
	Err     error
}

// ScopeChange is what a Plan does to a scope that remains.
type ScopeChange struct {
	Scope         Scope
	Created       bool
	Before, After map[string]string // Its own policies. They are not to be changed.
}

// Change returns what differs.
func (c ScopeChange) Change() Change {
	change := Change{Set: map[string]string{}}
	for key, text := range c.After {
		if c.Before[key] != text {
			change.Set[key] = text
		}
	}
	for _, key := range slices.Sorted(maps.Keys(c.Before)) {
		if _, stays := c.After[key]; !stays {
			change.Unset = append(change.Unset, key)
		}
	}
	return change
}

// RuleChange is a rule that is added (no Before), removed (no After), led elsewhere, or tried at
// another turn (both the same).
type RuleChange struct {
	Kind          RuleKind
	Match         string
	Before, After string
}

// Plan is the way from what exists to a Layout. One that has Problems cannot be applied.
type Plan struct {
	Problems                    []Problem
	Scopes                      []ScopeChange // Each before its children.
	Deleted                     []Scope       // Each after its children.
	Rules                       []RuleChange
	KeptRules                   []Rule // Pruning spares them, since they lead to deleted namespaces.
	DefaultBefore, DefaultAfter string
	Effects                     []Effect // On the namespaces that remain.

	layout  Layout
	pruning Pruning
	changes uint64 // The head's count, as of which the steps hold.
	head    headRecord
	steps   []meta.Op // In an order of which every beginning is safe. A key may come twice.
}

// Export returns what exists within a scope. Only the cluster has rules and a default.
func (r *Registry) Export(within Scope) (Layout, error) {
	s := r.current.Load()
	if _, err := s.inheritanceAt(within); err != nil {
		return Layout{}, err
	}
	layout := Layout{Policies: map[Scope]map[string]string{}}
	for _, scope := range s.scopesWithin(within) {
		policies := map[string]string{}
		for key, text := range s.ownPolicies(scope) {
			if declarable(key) {
				policies[key] = text
			}
		}
		layout.Policies[scope] = policies
	}
	if within == (Scope{}) {
		layout.Rules, layout.Default = []Rule{}, new(s.cluster.Default)
		for _, rule := range s.sortedRules() {
			layout.Rules = append(layout.Rules, Rule{rule.Kind, rule.Match, rule.Namespace})
		}
	}
	return layout, nil
}

// declarable leaves out the pause, and the keys of other releases.
func declarable(key string) bool { return table().byName[key] != nil && key != keyPaused }

// CheckPolicy says why a Layout cannot have a policy, whatever its scope.
func CheckPolicy(key, text string) error {
	if key == keyPaused {
		return Errorf(ErrInvalid, "%s has no place in a file: use `terrace namespace pause` and `resume`", keyPaused)
	}
	_, err := Change{Set: map[string]string{key: text}}.applyTo(nil)
	return err
}

// Plan checks a whole layout against this node's view, and changes nothing.
func (r *Registry) Plan(layout Layout, pruning Pruning) *Plan {
	return newPlanner(r, r.current.Load(), layout, pruning).run()
}

// Apply carries a plan out, in one transaction if it changes few records. A larger one takes several,
// between which each policy of each namespace has its old value or its new one. After an error, a
// new plan finishes the job. Nothing is deleted that the plan does not list.
//
// When someone else has made a change since, Apply plans again. That plan may differ in ways that the
// caller may not ask for, so it must pass allow, unless that is nil. allow must not change the registry.
func (r *Registry) Apply(ctx context.Context, plan *Plan, allow func(*Plan) error) error {
	if len(plan.Problems) > 0 {
		return plan.Problems[0].Err
	}
	allowed := map[Scope]bool{}
	for _, scope := range plan.Deleted {
		allowed[scope] = true
	}
	changes, steps, head := plan.changes, plan.steps, plan.head
	for replans := 0; len(steps) > 0; {
		var taken int
		err := r.change(ctx, func(s *snapshot, next *headRecord) (ops []meta.Op, _ error) {
			if s.head.Changes != changes {
				fresh := newPlanner(r, s, plan.layout, plan.pruning).run()
				unasked := slices.ContainsFunc(fresh.Deleted, func(scope Scope) bool { return !allowed[scope] })
				if replans++; replans > maxReplans || unasked || len(fresh.Problems) > 0 {
					return nil, Errorf(ErrConflict, "someone else made a change meanwhile, and the file may be applied in part: apply it again")
				}
				if allow != nil {
					if err := allow(fresh); err != nil {
						return nil, err
					}
				}
				changes, steps, head = fresh.changes, fresh.steps, fresh.head
			}
			// IDs count as given only once their records are stored, or Gone would be true of them.
			ops, taken = nextBatch(steps)
			next.Changes = max(next.Changes, head.Changes)
			next.LastNamespace = max(next.LastNamespace, lastID(ops))
			head.Changes = next.Changes
			return ops, nil
		})
		if err != nil {
			return err
		}
		changes, steps = head.Changes, steps[taken:]
	}
	return nil
}

// nextBatch returns the steps that fit in a transaction, the last for each key.
func nextBatch(steps []meta.Op) (ops []meta.Op, taken int) {
	for _, step := range steps {
		if i := slices.IndexFunc(ops, func(op meta.Op) bool { return op.Key == step.Key }); i >= 0 {
			ops[i] = step
		} else if len(ops) == maxChangeOps {
			break
		} else {
			ops = append(ops, step)
		}
		taken++
	}
	return ops, taken
}

// lastID returns the highest ID of a tenant or a namespace that some operations store.
func lastID(ops []meta.Op) (last NamespaceID) {
	stored := emptyRecords().edit()
	for _, op := range ops {
		_ = stored.apply(meta.Event{KV: meta.KV{Key: op.Key, Value: op.Value}, Deleted: op.Delete}) // The plan has read them once.
	}
	for id := range stored.namespaces.All() {
		last = max(last, id)
	}
	for _, tenant := range stored.tenants.All() {
		last = max(last, NamespaceID(tenant.ID))
	}
	return last
}
