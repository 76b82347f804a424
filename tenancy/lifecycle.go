package tenancy

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"time"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/meta"
)

// Every node keeps all of these in memory, so their number is bounded.
const (
	maxTenants    = 10_000
	maxNamespaces = 20_000
)

// idEpochMs is the start of 2026.
const idEpochMs = 1_767_225_600_000

func (r *Registry) found(s *snapshot, head *headRecord) ([]meta.Op, error) {
	if s.headRevision != 0 {
		return nil, nil
	}
	scope := Scope{DefaultTenant, DefaultNamespace}
	head.LastNamespace = 1
	return []meta.Op{
		clusterRecord{Default: scope.String()}.put(),
		tenantRecord{ID: 1, Name: DefaultTenant}.put(),
		r.newNamespace(head.LastNamespace, scope).put(),
	}, nil
}

// nextID serves tenants and namespaces. The clock keeps IDs fresh when a restored backup has rewound the counter.
func (h *headRecord) nextID() NamespaceID {
	h.LastNamespace = max(h.LastNamespace+1, NamespaceID(max(0, time.Now().UnixMilli()-idEpochMs)))
	return h.LastNamespace
}

func (h *headRecord) newTenant(name string) tenantRecord {
	return tenantRecord{ID: TenantID(h.nextID()), Name: name, Created: recordTime()}
}

func (r *Registry) newNamespace(id NamespaceID, scope Scope) namespaceRecord {
	derived := uuid.NewSHA1(r.options.ClusterID, binary.BigEndian.AppendUint64(nil, uint64(id)))
	derived[0] &= 0x7f // An ID that begins with '-' would look like a flag to Kafka's tools.
	return namespaceRecord{
		ID: id, Tenant: scope.Tenant, Name: scope.Namespace,
		ClusterID: base64.RawURLEncoding.EncodeToString(derived[:]),
	}
}

// CreateTenant makes a tenant with some policies, which may be nil.
func (r *Registry) CreateTenant(ctx context.Context, name string, policies map[string]string) error {
	scope, err := ParseTenant(name)
	if err != nil {
		return err
	}
	return r.change(ctx, func(s *snapshot, head *headRecord) ([]meta.Op, error) {
		if _, err := s.tenant(scope.Tenant); err == nil {
			return nil, Errorf(ErrConflict, "tenant %s already exists: change it with `terrace tenant set`", scope)
		}
		if s.liveTenants >= maxTenants {
			return nil, Errorf(ErrConflict, "the cluster has its limit of %d tenants: delete one first", maxTenants)
		}
		return r.create(s, scope, head.newTenant(scope.Tenant).put(), policies)
	})
}

// CreateNamespace makes "tenant/name", in a tenant that exists, with some policies, which may be nil.
func (r *Registry) CreateNamespace(ctx context.Context, path string, policies map[string]string) (*Namespace, error) {
	scope, err := ParseNamespace(path)
	if err != nil {
		return nil, err
	}
	var id NamespaceID
	err = r.change(ctx, func(s *snapshot, head *headRecord) ([]meta.Op, error) {
		if _, err := s.tenant(scope.Tenant); err != nil {
			return nil, err
		}
		if s.live(scope) != nil {
			return nil, Errorf(ErrConflict, "namespace %s already exists: change it with `terrace namespace set`", scope)
		}
		id = head.nextID()
		return r.create(s, scope, r.newNamespace(id, scope).put(), policies)
	})
	if err != nil {
		return nil, err
	}
	n, _ := r.Namespace(id)
	return n, nil
}

// create returns the operation that stores a new record together with its first policies.
func (r *Registry) create(s *snapshot, scope Scope, bare meta.Op, policies map[string]string) ([]meta.Op, error) {
	s, err := s.with(bare)
	if err == nil && scope.level() == SourceNamespace {
		err = s.checkRoom(scope.Tenant)
	}
	if err != nil || len(policies) == 0 {
		return []meta.Op{bare}, err
	}
	op, _, err := r.planPolicies(s, scope, Change{Set: policies})
	return []meta.Op{op}, err
}

// CheckDelete says why a tenant or a namespace cannot be deleted.
func (r *Registry) CheckDelete(scope Scope) error {
	return r.current.Load().checkDelete(scope.folded())
}

func (s *snapshot) checkDelete(scope Scope) error {
	if _, err := s.inheritanceAt(scope); err != nil {
		return err
	}
	if s.defaultScope != (Scope{}) && scope.contains(s.defaultScope) {
		return Errorf(ErrConflict, "%s is the default namespace: first name another with `terrace route default NAMESPACE`, "+
			"or switch it off with `terrace route default --off`", s.defaultScope)
	}
	return nil
}

// DeleteNamespace marks a namespace deleted, upon which the brokers remove its data. Rules that lead
// to it stay, so that its clients are refused and never reach the default namespace.
func (r *Registry) DeleteNamespace(ctx context.Context, path string) error {
	scope, err := ParseNamespace(path)
	if err != nil {
		return err
	}
	return r.change(ctx, func(s *snapshot, _ *headRecord) ([]meta.Op, error) {
		if err := s.checkDelete(scope); err != nil {
			return nil, err
		}
		return []meta.Op{tombstone(s.live(scope))}, nil
	})
}

// DeleteTenant deletes a tenant's namespaces, and then the tenant. After an error some of the
// namespaces may be gone, and calling again finishes the job.
func (r *Registry) DeleteTenant(ctx context.Context, name string) error {
	scope, err := ParseTenant(name)
	for done := false; err == nil && !done; {
		err = r.change(ctx, func(s *snapshot, _ *headRecord) ([]meta.Op, error) {
			if err := s.checkDelete(scope); err != nil {
				return nil, err
			}
			const batch = maxChangeOps - 2 // The tenant's tombstone takes the rest.
			namespaces := s.scopesWithin(scope)[1:]
			var ops []meta.Op
			for _, inner := range namespaces[:min(batch, len(namespaces))] {
				ops = append(ops, tombstone(s.live(inner)))
			}
			if done = len(namespaces) <= batch; done {
				ops = append(ops, s.tenantTombstone(scope.Tenant)...)
			}
			return ops, nil
		})
	}
	return err
}
