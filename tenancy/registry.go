package tenancy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/google/uuid"
	"github.com/rs/zerolog"

	"github.com/terrace/terrace/internal/meta"
)

// Options configures a Registry.
type Options struct {
	Store     meta.Store
	ClusterID uuid.UUID
	// CheckStore says why a policy cannot name an object store. Nil accepts every name.
	CheckStore func(name string) error
	// StoreRegion returns where a store is, or "" if it does not say. Nil means that none does.
	StoreRegion func(name string) string
	ClusterName string // This cluster's, in the geo policies.
	Log         zerolog.Logger
}

// Registry is one node's view of all tenants, namespaces and routing rules.
type Registry struct {
	options  Options
	follower *meta.Follower
	current  atomic.Pointer[snapshot]
	changing chan struct{} // Held during a change, so that a node does not conflict with itself.
	seen     *seenList
}

// Open loads the registry, and makes public/default in a new cluster. ctx bounds only this call.
func Open(ctx context.Context, options Options) (*Registry, error) {
	r := &Registry{options: options, changing: make(chan struct{}, 1), seen: newSeenList()}
	r.current.Store(&snapshot{records: emptyRecords()})
	follower, err := meta.Follow(ctx, options.Store, keyPrefix, sink{&r.current}, options.Log)
	if err != nil {
		return nil, fmt.Errorf("loading tenants: %w", err)
	}
	r.follower = follower
	if r.current.Load().headRevision == 0 {
		if err := r.change(ctx, r.found); err != nil {
			r.Close()
			return nil, fmt.Errorf("creating the default namespace: %w", err)
		}
	}
	return r, nil
}

// Close stops following the store. The last snapshot stays readable.
func (r *Registry) Close() { r.follower.Close() }

// Sync returns once this registry shows every change that was made, on any node, before the call.
func (r *Registry) Sync(ctx context.Context) error { return r.follower.Sync(ctx) }

// Version rises with every change. Read it before what it is to guard.
func (r *Registry) Version() uint64 { return r.current.Load().version }

// Namespace takes no lock. A deleted namespace stays for a while, with Deleted set. One that is absent
// may be newer than this node's view, so absence never justifies deleting data: see Gone.
func (r *Registry) Namespace(id NamespaceID) (*Namespace, bool) {
	n := r.current.Load().byID.Get(id)
	return n, n != nil
}

// Lookup finds the live namespace "tenant/name".
func (r *Registry) Lookup(path string) (*Namespace, error) {
	scope, err := ParseNamespace(path)
	if err != nil {
		return nil, err
	}
	return r.current.Load().namespace(scope)
}

// Namespaces returns all namespaces, deleted ones too, sorted by name.
func (r *Registry) Namespaces() []*Namespace {
	return sortNamespaces(r.current.Load().byID.Values())
}

// NamespacesOf returns a tenant's live namespaces, sorted by name.
func (r *Registry) NamespacesOf(tenant string) []*Namespace {
	return r.current.Load().holdings.Get(fold(tenant)).live.Values()
}

func sortNamespaces(namespaces []*Namespace) []*Namespace {
	slices.SortFunc(namespaces, func(a, b *Namespace) int {
		return cmp.Or(compareScopes(a.record.scope(), b.record.scope()), cmp.Compare(a.ID, b.ID))
	})
	return namespaces
}

// Tenant takes no lock. It also finds a deleted tenant, until the name is used again.
func (r *Registry) Tenant(name string) (TenantInfo, bool) {
	t := r.current.Load().tenants.Get(fold(name))
	if t == nil {
		return TenantInfo{}, false
	}
	return TenantInfo{ID: t.ID, Created: t.Created, Deleted: t.Deleted}, true
}

// Tenants returns the names of the live tenants, sorted.
func (r *Registry) Tenants() []string { return r.current.Load().tenantNames() }

func compareScopes(a, b Scope) int {
	return cmp.Or(cmp.Compare(a.Tenant, b.Tenant), cmp.Compare(a.Namespace, b.Namespace))
}

// maxChangeOps is what one change may write, besides the head.
const maxChangeOps = meta.MaxTxnItems - 1

// plan decides a change from a snapshot, without I/O of its own, and may advance the head.
// It runs again if another node changed something first.
type plan func(s *snapshot, head *headRecord) ([]meta.Op, error)

// change commits a plan on the condition that nothing changed since the snapshot that it saw.
func (r *Registry) change(ctx context.Context, decide plan) error {
	select {
	case r.changing <- struct{}{}:
		defer func() { <-r.changing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for {
		if err := r.Sync(ctx); err != nil {
			return err
		}
		s := r.current.Load()
		head := s.head
		head.Changes++
		ops, err := decide(s, &head)
		if err != nil || len(ops) == 0 {
			return err
		}
		revision, err := r.options.Store.Commit(ctx, meta.Txn{
			If:   []meta.Cond{{Key: headKey, Revision: s.headRevision}},
			Then: append(ops, meta.Put(headKey, recordVersion, head)),
		})
		if errors.Is(err, meta.ErrConflict) {
			continue
		}
		if err != nil {
			return err
		}
		if err := r.follower.Await(ctx, revision); err != nil {
			return fmt.Errorf("the change is stored, but this node does not show it yet: %w", err)
		}
		return nil
	}
}

// sink turns the store's changes into snapshots.
type sink struct{ current *atomic.Pointer[snapshot] }

func (s sink) Reset(all []meta.KV) error {
	empty := &snapshot{records: emptyRecords(), version: s.current.Load().version}
	loaded := empty.edit()
	if err := meta.Load(all, loaded.apply); err != nil {
		return err
	}
	s.current.Store(empty.index(loaded))
	return nil
}

func (s sink) Apply(events []meta.Event) error {
	next, err := s.current.Load().after(events)
	if err != nil {
		return err
	}
	s.current.Store(next)
	return nil
}
