package quota

import "github.com/terrace/terrace/tenancy"

// A count is something of which a holder may have so many.
type count uint8

const (
	connections count = iota
	groups
	counts
)

const (
	// nearQuota is the room under a quota from which every change of a count is reported at once.
	nearQuota = 256
	// throng is the number of a namespace's connections to one broker that could crowd others out.
	throng = 32
)

var countNames = [counts]struct{ quota, things string }{{"quota.connections", "connections"}, {"quota.groups", "consumer groups"}}

func (c count) in(q *tenancy.Quotas) *int64 { return [counts]*int64{&q.Connections, &q.Groups}[c] }

// totals returns a count across the cluster. The caller holds mu.
func (s *Service) totals(namespace *tenancy.Namespace, c count, others map[int32]UsageReport) (own, tenant int64) {
	if a := s.accounts[holder{Namespace: namespace.ID}]; a != nil {
		own = a.counts[c]
	}
	if a := s.accounts[holder{Tenant: namespace.Tenant}]; a != nil {
		tenant = a.counts[c]
	}
	for _, report := range others {
		own += report.Namespaces[namespace.ID].Counts[c]
		tenant += report.Tenants[namespace.Tenant].Counts[c]
	}
	return own, tenant
}

// admit refuses one more of something if it does not fit. The caller holds mu.
func (s *Service) admit(caller Caller, c count, others map[int32]UsageReport) error {
	const message = "%s %s has %d %s, and its %s is %d"
	namespace := caller.Namespace
	own, tenant := s.totals(namespace, c, others)
	names, limit, tenantLimit := countNames[c], *c.in(&namespace.Policy.Quotas), *c.in(&namespace.Policy.TenantQuotas)
	switch {
	case own >= limit:
		return s.refuse(caller, names.quota, message, "namespace", namespace, own, names.things, names.quota, limit)
	case tenant >= tenantLimit:
		return s.refuse(caller, names.quota, message, "tenant", namespace.Tenant, tenant, names.things, names.quota, tenantLimit)
	}
	return nil
}

// add changes a count. The caller holds mu.
func (s *Service) add(namespace *tenancy.Namespace, c count, change int64) (own, tenant *account) {
	own, tenant = s.obtainBoth(namespace)
	before := own.counts[c]
	own.counts[c] += change
	tenant.counts[c] += change
	if c == connections {
		s.connected += int(min(own.counts[c], 1) - min(before, 1))
		s.crowded.Store(s.connected > 1)
		own.thronged.Store(own.counts[c] > throng)
	}
	total, tenantTotal := s.totals(namespace, c, s.options.Usage.Others())
	policy := &own.namespace.Policy
	if min(*c.in(&policy.Quotas)-total, *c.in(&policy.TenantQuotas)-tenantTotal) <= nearQuota {
		s.announce()
	}
	return own, tenant
}

// AdmitGroup refuses a new consumer group at quota.groups.
func (s *Service) AdmitGroup(id tenancy.NamespaceID) error {
	namespace := s.namespace(id)
	if namespace == nil {
		return nil
	}
	others := s.options.Usage.Others()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.admit(Caller{Namespace: namespace}, groups, others)
}

// AddGroups changes the number of a namespace's groups that this broker coordinates.
func (s *Service) AddGroups(id tenancy.NamespaceID, change int) {
	if s == nil || change == 0 {
		return
	}
	namespace := s.namespace(id)
	s.mu.Lock()
	defer s.mu.Unlock()
	a := s.accounts[holder{Namespace: id}]
	if a != nil {
		namespace = a.namespace // The registry may have forgotten it.
		change = max(change, -int(a.counts[groups]))
	}
	if namespace != nil && (a != nil || change > 0) {
		s.add(namespace, groups, int64(change))
	}
}

// CountGroupsWith installs a function that has this broker load its groups of a namespace, and must
// not block. It is called for namespaces that have groups in use, so that their dormant ones count too.
func (s *Service) CountGroupsWith(load func(tenancy.NamespaceID)) {
	if s != nil {
		s.loadGroups.Store(&load)
	}
}

// namespace returns nil if there is nothing to enforce.
func (s *Service) namespace(id tenancy.NamespaceID) *tenancy.Namespace {
	if s == nil {
		return nil
	}
	namespace, _ := s.options.Tenancy.Namespace(id)
	return namespace
}
