package quota

import (
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/terrace/terrace/tenancy"
)

const (
	metadataQuota = "quota.metadata"
	// Writing makes chains grow. It stops only at overgrownPercent of the quota, so that the topics
	// that fit can also be used.
	overgrownPercent = 125
)

func (s *Service) namespacesOf(tenant string) (ids []tenancy.NamespaceID) {
	for _, namespace := range s.options.Tenancy.NamespacesOf(tenant) {
		ids = append(ids, namespace.ID)
	}
	return ids
}

func (s *Service) weighChains() {
	if s.options.Chains == nil {
		return
	}
	chains := s.options.Chains()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.chains = chains
}

// metadataBytes is called without mu, since it asks other packages.
func (s *Service) metadataBytes(others map[int32]UsageReport, ids ...tenancy.NamespaceID) (bytes int64) {
	s.mu.Lock()
	chains := s.chains // Replaced, never changed.
	s.mu.Unlock()
	for _, id := range ids {
		bytes += chains[id] + s.rules.of(id).size()
		for _, records := range s.options.Records {
			bytes += records(id)
		}
		for _, report := range others {
			bytes += report.Chains[id]
		}
	}
	return bytes
}

// AdmitMetadata refuses a change that adds bytes in etcd and would pass quota.metadata.
func (s *Service) AdmitMetadata(id tenancy.NamespaceID, addedBytes int64) error {
	namespace := s.namespace(id)
	if namespace == nil || addedBytes <= 0 {
		return nil
	}
	others := s.options.Usage.Others()
	check := func(kind string, name any, used, limit int64) error {
		if addedBytes <= limit-used {
			return nil
		}
		return s.refuse(Caller{Namespace: namespace}, metadataQuota,
			"%s %s has %d bytes of metadata, and %d more would pass its %s of %s: delete topics, ACLs, client quotas or group configs",
			kind, name, used, addedBytes, metadataQuota, humanize.IBytes(uint64(limit)))
	}
	if err := check("namespace", namespace, s.metadataBytes(others, id), namespace.Policy.Quotas.MetadataBytes); err != nil {
		return err
	}
	return check("tenant", namespace.Tenant, s.metadataBytes(others, s.namespacesOf(namespace.Tenant)...), namespace.Policy.TenantQuotas.MetadataBytes)
}

// Overgrown returns those of a tenant's namespaces that have too much metadata to be written to, each with the reason.
func (s *Service) Overgrown(tenant string) map[tenancy.NamespaceID]string {
	return s.overgrown(tenant, s.options.Usage.Others())
}

func (s *Service) overgrown(tenant string, others map[int32]UsageReport) map[tenancy.NamespaceID]string {
	reasons := map[tenancy.NamespaceID]string{}
	check := func(id tenancy.NamespaceID, kind string, name any, used, limit int64) {
		if used*100/overgrownPercent > limit {
			reasons[id] = fmt.Sprintf("%s %s has %d bytes of metadata, far past its %s of %s: delete topics, or shorten their retention",
				kind, name, used, metadataQuota, humanize.IBytes(uint64(limit)))
		}
	}
	namespaces, total := s.options.Tenancy.NamespacesOf(tenant), int64(0)
	for _, namespace := range namespaces {
		used := s.metadataBytes(others, namespace.ID)
		total += used
		check(namespace.ID, "namespace", namespace, used, namespace.Policy.Quotas.MetadataBytes)
	}
	for _, namespace := range namespaces {
		check(namespace.ID, "tenant", tenant, total, namespace.Policy.TenantQuotas.MetadataBytes)
	}
	return reasons
}

// checkChains holds or releases the accounts that write.
func (s *Service) checkChains(writing map[*account]*tenancy.Namespace, others map[int32]UsageReport) {
	tenants := map[string]map[tenancy.NamespaceID]string{}
	for a, namespace := range writing {
		if tenants[namespace.Tenant] == nil {
			tenants[namespace.Tenant] = s.overgrown(namespace.Tenant, others)
		}
		if why, held := tenants[namespace.Tenant][namespace.ID]; held {
			a.overgrown.Store(&why)
		} else {
			a.overgrown.Store(nil)
		}
	}
}

// AdmitWrite refuses records while the namespace is far past quota.metadata.
func (c *Client) AdmitWrite() error {
	if c == nil {
		return nil
	}
	if why := c.own.overgrown.Load(); why != nil {
		return c.service.refuse(c.caller, metadataQuota, "%s", *why)
	}
	return nil
}
