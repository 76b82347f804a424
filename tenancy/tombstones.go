package tenancy

import (
	"context"
	"slices"
	"time"

	"github.com/terrace/terrace/internal/meta"
)

const (
	// TombstoneLife is the least time for which a deleted namespace's record stays.
	TombstoneLife = time.Hour
	// A tenant's tombstones may number its quota.namespaces, or leastTombstones if that is more.
	leastTombstones = 100
	// maxNamespaceRecords bounds the cluster's namespaces and tombstones together.
	maxNamespaceRecords = 2 * maxNamespaces
)

// Gone reports whether a namespace is certainly deleted, also after its tombstone has been removed.
// That justifies deleting its records in the metadata store, but nothing outside it: a restored
// backup has never heard of the namespaces that were made after it.
func (r *Registry) Gone(id NamespaceID) bool {
	s := r.current.Load()
	if n := s.byID.Get(id); n != nil {
		return n.Deleted
	}
	return id != 0 && id <= s.head.LastNamespace
}

// Tombstones returns the deleted namespaces of a tenant that still have a record, by name.
func (r *Registry) Tombstones(tenant string) []*Namespace {
	return sortNamespaces(r.current.Load().holdings.Get(fold(tenant)).tombstones.Values())
}

// ExpiredTombstones returns the deleted namespaces that have outlived TombstoneLife.
func (r *Registry) ExpiredTombstones(now time.Time) []NamespaceID {
	var expired []NamespaceID
	for _, h := range r.current.Load().holdings.All() {
		for _, n := range h.tombstones.All() {
			if now.Sub(n.record.DeletedAt) >= TombstoneLife {
				expired = append(expired, n.ID)
			}
		}
	}
	return expired
}

// RemoveTombstones drops the records of deleted namespaces that have no topic left.
func (r *Registry) RemoveTombstones(ctx context.Context, ids []NamespaceID) error {
	for batch := range slices.Chunk(ids, maxChangeOps) {
		err := r.change(ctx, func(s *snapshot, _ *headRecord) (ops []meta.Op, _ error) {
			for _, id := range batch {
				if n := s.byID.Get(id); n != nil && n.Deleted {
					ops = append(ops, meta.Delete(namespaceKey(id)))
				}
			}
			return ops, nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// checkRoom refuses a snapshot in which a tenant has gained a namespace beyond a limit.
func (s *snapshot) checkRoom(tenant string) error {
	in, err := s.inheritanceAt(Scope{Tenant: tenant})
	if err != nil {
		return err
	}
	quota, _ := in.resolve(keyNamespaces)
	held := s.holdings.Get(tenant)
	switch deleted := int64(held.tombstones.Len()); {
	case int64(held.live.Len()) > quota.number:
		return Errorf(ErrQuota, "tenant %s would pass its %s of %s: delete a namespace first, or ask the operator for more",
			tenant, keyNamespaces, quota.text)
	case deleted >= max(quota.number, leastTombstones):
		return Errorf(ErrQuota, "tenant %s has deleted %d namespaces lately, and can create no more until some are forgotten, "+
			"which is %s after their deletion if their data is gone", tenant, deleted, formatTime(TombstoneLife))
	case s.liveNamespaces > maxNamespaces || s.byID.Len() > maxNamespaceRecords:
		return Errorf(ErrQuota, "the cluster has its limit of %d namespaces, or of %d with those deleted lately: delete one first, or wait",
			maxNamespaces, maxNamespaceRecords)
	}
	return nil
}

// dropOldestTenant keeps the deleted tenants as few as the live ones may be.
func (s *snapshot) dropOldestTenant(except string) []meta.Op {
	if s.tenants.Len()-s.liveTenants < maxTenants {
		return nil
	}
	var oldest *tenantRecord
	for _, t := range s.tenants.All() {
		if t.Deleted && t.Name != except && (oldest == nil || t.ID < oldest.ID) {
			oldest = t
		}
	}
	return []meta.Op{meta.Delete(tenantPrefix + oldest.Name)}
}

func tombstone(n *Namespace) meta.Op {
	record := *n.record
	record.Deleted, record.DeletedAt, record.Policies, record.Geo = true, recordTime(), nil, nil
	return record.put()
}

func (s *snapshot) tenantTombstone(name string) []meta.Op {
	record := *s.tenants.Get(name)
	record.Deleted, record.Policies = true, nil
	return append(s.dropOldestTenant(name), record.put())
}

func recordTime() time.Time { return time.Now().UTC().Truncate(time.Millisecond) }
