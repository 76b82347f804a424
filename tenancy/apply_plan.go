package tenancy

import (
	"maps"
	"slices"

	"github.com/terrace/terrace/internal/meta"
)

// planner works out a Plan from one snapshot, without I/O.
type planner struct {
	*Plan
	registry *Registry
	before   *snapshot
	rules    map[string]int // The Layout's rules by key, with each one's index.
}

func newPlanner(r *Registry, s *snapshot, layout Layout, pruning Pruning) *planner {
	plan := &Plan{
		layout: layout, pruning: pruning, changes: s.head.Changes, head: s.head,
		DefaultBefore: s.cluster.Default, DefaultAfter: s.cluster.Default,
	}
	return &planner{Plan: plan, registry: r, before: s, rules: map[string]int{}}
}

func (p *planner) run() *Plan {
	p.compareScopes()
	p.compareDefault()
	p.findDeleted()
	if len(p.Problems) > 0 {
		return p.Plan
	}
	p.changePolicies()
	p.createScopes()
	p.changeRoutes()
	p.deleteScopes()
	after, err := p.before.with(p.steps...)
	if err != nil {
		p.Problems = append(p.Problems, Problem{Err: err})
		return p.Plan
	}
	p.checkScopes(after)
	p.checkRoutes(after)
	for _, fresh := range sortNamespaces(slices.Clone(after.renewed)) {
		if old := p.before.live(fresh.record.scope()); old != nil && !fresh.Deleted {
			p.Effects = append(p.Effects, Effect{old, fresh})
		}
	}
	return p.Plan
}

func (p *planner) compareScopes() {
	for _, scope := range slices.SortedFunc(maps.Keys(p.layout.Policies), compareScopes) {
		wanted, c := p.layout.Policies[scope], ScopeChange{Scope: scope}
		if _, listed := p.layout.Policies[Scope{Tenant: scope.Tenant}]; !listed {
			p.Problems = append(p.Problems, Problem{Scope: scope, Err: Errorf(ErrInvalid, "the tenant of %s is not listed", scope)})
		}
		if _, err := p.before.inheritanceAt(scope); err == nil {
			c.Before = p.before.ownPolicies(scope)
		} else {
			c.Created = true
		}
		change := Change{Set: wanted}
		for key := range c.Before {
			if _, listed := wanted[key]; !listed && declarable(key) && p.pruning.Policy != nil && p.pruning.Policy(scope, key) {
				change.Unset = append(change.Unset, key)
			}
		}
		var err error
		if text, listed := wanted[keyPaused]; listed {
			err = CheckPolicy(keyPaused, text)
		} else {
			c.After, err = change.applyTo(c.Before)
		}
		if err != nil {
			p.Problems = append(p.Problems, Problem{Scope: scope, Err: err})
		} else if c.Created || !maps.Equal(c.Before, c.After) {
			p.Scopes = append(p.Scopes, c)
		}
	}
}

func (p *planner) compareDefault() {
	if p.layout.Default == nil {
		return
	}
	if p.DefaultAfter = *p.layout.Default; p.DefaultAfter == "" {
		return
	}
	scope, err := ParseNamespace(p.DefaultAfter)
	if p.DefaultAfter = scope.String(); err != nil {
		p.Problems = append(p.Problems, Problem{Default: true, Err: err})
	}
}

// findDeleted spares the default namespace and its tenant, which few files care to list.
func (p *planner) findDeleted() {
	spared, _ := ParseNamespace(p.DefaultAfter) // Zero when it is off.
	unlisted := func(scope Scope) bool {
		_, listed := p.layout.Policies[scope]
		return !listed
	}
	for _, name := range p.prunedTenants() {
		tenant := Scope{Tenant: name}
		goes := p.pruning.Complete[Scope{}] && unlisted(tenant)
		if !goes && !p.pruning.Complete[tenant] {
			continue
		}
		for _, scope := range p.before.scopesWithin(tenant)[1:] {
			if unlisted(scope) && scope != spared {
				p.Deleted = append(p.Deleted, scope)
			}
		}
		if goes && name != spared.Tenant {
			p.Deleted = append(p.Deleted, tenant)
		}
	}
}

// prunedTenants returns, sorted, the live tenants in which something may be deleted.
func (p *planner) prunedTenants() (names []string) {
	if p.pruning.Complete[Scope{}] {
		return p.before.tenantNames()
	}
	for scope := range p.pruning.Complete {
		if _, err := p.before.tenant(scope.Tenant); err == nil && scope.level() == SourceTenant {
			names = append(names, scope.Tenant)
		}
	}
	slices.Sort(names)
	return names
}

// changePolicies sets from the namespaces up, and then unsets from the cluster down. In another
// order a namespace could for a moment inherit a retention that is meant for others, and lose data.
func (p *planner) changePolicies() {
	for _, c := range slices.Backward(p.Scopes) {
		if !c.Created && len(c.Change().Set) > 0 {
			both := maps.Clone(c.After)
			for _, key := range c.Change().Unset {
				both[key] = c.Before[key]
			}
			p.steps = append(p.steps, p.before.putPolicies(c.Scope, both))
		}
	}
	for _, c := range p.Scopes {
		if len(c.Change().Unset) > 0 {
			p.steps = append(p.steps, p.before.putPolicies(c.Scope, c.After))
		}
	}
}

func (p *planner) createScopes() {
	for _, c := range p.Scopes {
		switch {
		case !c.Created:
		case c.Scope.level() == SourceTenant:
			record := p.head.newTenant(c.Scope.Tenant)
			record.Policies = c.After
			p.steps = append(p.steps, record.put())
		default:
			record := p.registry.newNamespace(p.head.nextID(), c.Scope)
			record.Policies = c.After
			p.steps = append(p.steps, record.put())
		}
	}
}

// changeRoutes adds before it removes, so that no client passes through the default namespace.
func (p *planner) changeRoutes() {
	var lastOrder uint64
	for i, rule := range p.layout.Rules {
		record, key := ruleRecord{Kind: rule.Kind, Match: rule.Match, Namespace: rule.Namespace}, ruleKey(rule.Kind, rule.Match)
		err := record.compile()
		if _, twice := p.rules[key]; twice && err == nil {
			err = Errorf(ErrInvalid, "%s is listed twice: keep one", &record)
		}
		if err != nil {
			p.Problems = append(p.Problems, Problem{Rule: i + 1, Err: err})
			continue
		}
		p.rules[key], record.Namespace = i, record.target.String()
		change := RuleChange{Kind: rule.Kind, Match: rule.Match, After: record.Namespace}
		if old := p.before.rules.Get(key); old != nil {
			change.Before, record.Order = old.Namespace, old.Order
		}
		late := change.Before == "" || rule.Kind == RulePattern && record.Order <= lastOrder
		if late {
			p.head.Changes++
			record.Order = p.head.Changes
		}
		if rule.Kind == RulePattern {
			lastOrder = record.Order
		}
		if late || change.Before != change.After {
			p.Rules, p.steps = append(p.Rules, change), append(p.steps, record.put())
		}
	}
	if p.DefaultAfter != p.DefaultBefore {
		record := *p.before.cluster
		if record.Default = p.DefaultAfter; len(p.Scopes) > 0 && p.Scopes[0].Scope == (Scope{}) {
			record.Policies = p.Scopes[0].After
		}
		p.steps = append(p.steps, record.put())
	}
	if p.layout.Rules != nil && p.pruning.Rules {
		p.pruneRules()
	}
}

// pruneRules keeps a rule whose namespace is or will be deleted: without it, that namespace's
// clients would go to the default one.
func (p *planner) pruneRules() {
	doomed := map[Scope]bool{}
	for _, scope := range p.Deleted {
		doomed[scope] = true
	}
	for _, rule := range p.before.sortedRules() {
		key := ruleKey(rule.Kind, rule.Match)
		switch _, listed := p.rules[key]; {
		case listed:
		case p.before.live(rule.target) == nil || doomed[rule.target]:
			p.KeptRules = append(p.KeptRules, Rule{rule.Kind, rule.Match, rule.Namespace})
		default:
			p.Rules = append(p.Rules, RuleChange{Kind: rule.Kind, Match: rule.Match, Before: rule.Namespace})
			p.steps = append(p.steps, meta.Delete(key))
		}
	}
}

func (p *planner) deleteScopes() {
	for _, scope := range p.Deleted {
		if scope.level() == SourceTenant {
			p.steps = append(p.steps, p.before.tenantTombstone(scope.Tenant)...)
		} else {
			p.steps = append(p.steps, tombstone(p.before.live(scope)))
		}
	}
}

// checkScopes holds the outcome to the rules of SetPolicies and of creation.
func (p *planner) checkScopes(after *snapshot) {
	checked, full := map[Scope]bool{}, map[string]bool{}
	for _, c := range p.Scopes {
		in, _ := after.inheritanceAt(c.Scope) // A listed scope exists.
		changed := c.Change().Set
		for _, key := range slices.Sorted(maps.Keys(changed)) {
			if err := p.registry.checkNewValues(in, Change{Set: map[string]string{key: changed[key]}}); err != nil {
				p.Problems = append(p.Problems, Problem{Scope: c.Scope, Key: key, Err: err})
			}
		}
		for _, inner := range after.scopesWithin(c.Scope) {
			if checked[inner] {
				break // It was reached from above.
			}
			checked[inner] = true
			in, _ := after.inheritanceAt(inner)
			if err := p.registry.checkAcrossKeys(in); err != nil {
				p.Problems = append(p.Problems, Problem{Scope: inner, Err: Errorf(ErrInvalid, "%s: %v", inner, err)})
				break
			}
		}
		if c.Created && c.Scope.level() == SourceNamespace && !full[c.Scope.Tenant] {
			if err := after.checkRoom(c.Scope.Tenant); err != nil {
				full[c.Scope.Tenant] = true
				p.Problems = append(p.Problems, Problem{Scope: c.Scope, Err: err})
			}
		}
	}
	if after.liveTenants > maxTenants {
		p.Problems = append(p.Problems, Problem{Err: Errorf(ErrConflict, "the cluster would pass its limit of %d tenants", maxTenants)})
	}
}

func (p *planner) checkRoutes(after *snapshot) {
	for _, c := range p.Rules {
		if c.After == "" || c.After == c.Before {
			continue
		}
		key := ruleKey(c.Kind, c.Match)
		rule := after.rules.Get(key)
		_, err := after.namespace(rule.target)
		if _, claim := after.readClientID(c.Match); claim != ordinaryID && (c.Kind == RuleExact || c.Kind == RulePrefix) {
			err = Errorf(ErrInvalid, "%s would never apply: a client ID that begins with a tenant and a slash is not matched against rules", rule)
		}
		if err != nil {
			p.Problems = append(p.Problems, Problem{Rule: p.rules[key] + 1, Err: err})
		}
	}
	if after.rules.Len() > maxRules || len(after.routes.patterns) > maxPatterns {
		err := Errorf(ErrConflict, "a cluster takes %d rules, of which %d may be patterns", maxRules, maxPatterns)
		p.Problems = append(p.Problems, Problem{Rule: len(p.layout.Rules), Err: err})
	}
	if p.DefaultAfter != "" {
		if _, err := after.namespace(after.defaultScope); err != nil {
			p.Problems = append(p.Problems, Problem{Default: true, Err: err})
		}
	}
}
