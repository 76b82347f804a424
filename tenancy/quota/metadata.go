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

// checkChains decides which namespaces have too much metadata to be written to.
func (s *Service) checkChains(writing map[*account]*tenancy.Namespace, others map[int32]UsageReport) {
	reason := func(kind string, name any, used, limit int64) *string {
		if used*100/overgrownPercent <= limit {
			return nil
		}
		return new(fmt.Sprintf("%s %s has %d bytes of metadata, far past its %s of %s: delete topics, or shorten their retention",
			kind, name, used, metadataQuota, humanize.IBytes(uint64(limit))))
	}
	tenants := map[string]*string{}
	for a, namespace := range writing {
		why, known := tenants[namespace.Tenant]
		if !known {
			used := s.metadataBytes(others, s.namespacesOf(namespace.Tenant)...)
			why = reason("tenant", namespace.Tenant, used, namespace.Policy.TenantQuotas.MetadataBytes)
			tenants[namespace.Tenant] = why
		}
		if why == nil {
			why = reason("namespace", namespace, s.metadataBytes(others, namespace.ID), namespace.Policy.Quotas.MetadataBytes)
		}
		a.overgrown.Store(why)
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
