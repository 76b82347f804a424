package groupconfig

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/tenancy"
)

const (
	// MaxGroups bounds the groups of a namespace that have any config set.
	MaxGroups = 10_000
	// MaxGroupIDBytes is the coordinator's limit too.
	MaxGroupIDBytes = 1024

	// sweepInterval is how often a node looks for the configs of deleted namespaces.
	sweepInterval = 5 * time.Second
	sweepTimeout  = 30 * time.Second
)

var errNoRegistry = fmt.Errorf("%w: this server keeps none", ErrInvalid)

// Options configure a Registry.
type Options struct {
	Store   meta.Store
	Tenancy *tenancy.Registry
	Log     zerolog.Logger
}

// Registry is one node's view of the group configs of all namespaces. A nil one has none.
type Registry struct {
	options  Options
	cache    cache
	follower *meta.Follower
	admit    atomic.Pointer[func(tenancy.NamespaceID, int64) error]
	stop     context.CancelFunc
	sweeping sync.WaitGroup
}

// Open loads the configs, and removes those of deleted namespaces until Close. ctx bounds only this call.
func Open(ctx context.Context, options Options) (*Registry, error) {
	r := &Registry{options: options}
	var err error
	if r.follower, err = meta.Follow(ctx, options.Store, keyPrefix, &r.cache, options.Log); err != nil {
		return nil, fmt.Errorf("loading group configs: %w", err)
	}
	ctx, r.stop = context.WithCancel(context.WithoutCancel(ctx))
	r.sweeping.Go(func() { r.keepSweeping(ctx) })
	return r, nil
}

// Close stops following the store. The last configs stay readable.
func (r *Registry) Close() {
	r.stop()
	r.sweeping.Wait()
	r.follower.Close()
}

// LimitMetadata has admit decide on every change that adds bytes to the store.
func (r *Registry) LimitMetadata(admit func(namespace tenancy.NamespaceID, addedBytes int64) error) {
	r.admit.Store(&admit)
}

// Sync returns once this registry shows every change that was made, on any node, before the call.
func (r *Registry) Sync(ctx context.Context) error {
	if r == nil {
		return nil
	}
	return r.follower.Sync(ctx)
}

// read looks at a namespace's set, unless it has none.
func (r *Registry) read(namespace tenancy.NamespaceID, look func(*set)) {
	if r == nil {
		return
	}
	if s := r.cache.current.Load().Get(namespace); s != nil {
		s.mu.RLock()
		defer s.mu.RUnlock()
		look(s)
	}
}

var noEntry = &entry{config: defaults}

func (r *Registry) entry(namespace tenancy.NamespaceID, group string) *entry {
	found := noEntry
	r.read(namespace, func(s *set) {
		if e := s.byGroup[group]; e != nil {
			found = e
		}
	})
	return found
}

// Of returns what holds for a group. It does not wait or allocate.
func (r *Registry) Of(namespace tenancy.NamespaceID, group string) *Config {
	return r.entry(namespace, group).config
}

// Values returns what is set on a group. The map is shared: do not change it.
func (r *Registry) Values(namespace tenancy.NamespaceID, group string) map[string]string {
	return r.entry(namespace, group).values
}

// All returns the Values of each of a namespace's groups that has any.
func (r *Registry) All(namespace tenancy.NamespaceID) map[string]map[string]string {
	all := map[string]map[string]string{}
	r.read(namespace, func(s *set) {
		for group, e := range s.byGroup {
			all[group] = e.values
		}
	})
	return all
}

// Digest changes when All does, and is the same wherever All is. It is zero with no configs.
func (r *Registry) Digest(namespace tenancy.NamespaceID) (digest uint64) {
	r.read(namespace, func(s *set) { digest = s.digest })
	return digest
}

// Bytes returns how much of the metadata store a namespace's group configs take.
func (r *Registry) Bytes(namespace tenancy.NamespaceID) (bytes int64) {
	r.read(namespace, func(s *set) { bytes = s.bytes })
	return bytes
}

// An Edit changes a copy of a group's values. It runs again if they have changed meanwhile.
type Edit = func(values map[string]string) error

// Update edits a group's values, and reports whether that changes them. With checkOnly it writes nothing.
// The caller has used Sync if it needs to see a change that was just made on another node.
func (r *Registry) Update(ctx context.Context, namespace tenancy.NamespaceID, group string, edit Edit, checkOnly bool) (changed bool, err error) {
	return r.change(ctx, namespace, map[string]Edit{group: edit}, checkOnly)
}

// Import gives each of the groups exactly the values that it has in all, and leaves other groups
// alone. After an error some may have been changed.
func (r *Registry) Import(ctx context.Context, namespace tenancy.NamespaceID, all map[string]map[string]string) error {
	if err := r.Sync(ctx); err != nil {
		return err
	}
	for groups := range slices.Chunk(slices.Sorted(maps.Keys(all)), meta.MaxTxnItems) {
		edits := make(map[string]Edit, len(groups))
		for _, group := range groups {
			edits[group] = func(values map[string]string) error {
				clear(values)
				maps.Copy(values, all[group])
				return nil
			}
		}
		if _, err := r.change(ctx, namespace, edits, false); err != nil {
			return err
		}
	}
	return nil
}

// Replace is Import for one group.
func (r *Registry) Replace(ctx context.Context, namespace tenancy.NamespaceID, group string, values map[string]string) error {
	return r.Import(ctx, namespace, map[string]map[string]string{group: values})
}

func (r *Registry) change(ctx context.Context, namespace tenancy.NamespaceID, edits map[string]Edit, checkOnly bool) (bool, error) {
	if r == nil {
		return false, errNoRegistry
	}
	for {
		txn, err := r.plan(namespace, edits)
		if err != nil || checkOnly || len(txn.Then) == 0 {
			return len(txn.Then) > 0, err
		}
		revision, err := r.options.Store.Commit(ctx, txn)
		if err == nil {
			return true, r.follower.Await(ctx, revision)
		}
		if !errors.Is(err, meta.ErrConflict) {
			return true, err
		}
		if err := r.Sync(ctx); err != nil {
			return false, err
		}
	}
}

// plan writes nothing for what is already so: declarative tools ask for that all the time.
func (r *Registry) plan(namespace tenancy.NamespaceID, edits map[string]Edit) (txn meta.Txn, _ error) {
	var addedBytes int64
	addedGroups := 0
	for group, edit := range edits {
		if group == "" || len(group) > MaxGroupIDBytes {
			return meta.Txn{}, fmt.Errorf("%w: a group ID has from 1 to %d bytes", ErrInvalid, MaxGroupIDBytes)
		}
		old, values := r.entry(namespace, group), map[string]string{}
		maps.Copy(values, old.values)
		err := edit(values)
		if err == nil {
			_, values, err = parse(values)
		}
		if err != nil {
			return meta.Txn{}, err
		}
		if maps.Equal(values, old.values) {
			continue
		}
		op := meta.Delete(keyOf(namespace, group))
		if len(values) > 0 {
			op = meta.Put(op.Key, recordVersion, record{[]byte(group), values})
			addedBytes, addedGroups = addedBytes+int64(len(op.Key)+len(op.Value)), addedGroups+1
		}
		if old != noEntry {
			addedBytes, addedGroups = addedBytes-old.bytes, addedGroups-1
		}
		txn.If, txn.Then = append(txn.If, meta.Cond{Key: op.Key, Revision: old.revision}), append(txn.Then, op)
	}
	if err := r.checkRoom(namespace, addedGroups, addedBytes); err != nil {
		return meta.Txn{}, err
	}
	return txn, nil
}

func (r *Registry) checkRoom(namespace tenancy.NamespaceID, addedGroups int, addedBytes int64) error {
	groups := 0
	r.read(namespace, func(s *set) { groups = len(s.byKey) })
	if addedGroups > 0 && groups+addedGroups > MaxGroups {
		return fmt.Errorf("%w: %d groups of a namespace may have any; delete those of unused groups", ErrFull, MaxGroups)
	}
	if admit := r.admit.Load(); admit != nil && addedBytes > 0 {
		return (*admit)(namespace, addedBytes)
	}
	return nil
}

func (r *Registry) keepSweeping(ctx context.Context) {
	ticker := time.NewTicker(sweepInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if err := r.sweep(ctx); err != nil && ctx.Err() == nil {
			r.options.Log.Warn().Err(err).Msg("cannot remove the group configs of a deleted namespace")
		}
	}
}

// sweep needs no condition: a namespace's deletion is for good, and its ID is never used again.
func (r *Registry) sweep(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, sweepTimeout)
	defer cancel()
	for id := range r.cache.current.Load().All() {
		if !r.options.Tenancy.Gone(id) {
			continue
		}
		var ops []meta.Op
		r.read(id, func(s *set) {
			for key := range s.byKey {
				ops = append(ops, meta.Delete(key))
			}
		})
		for part := range slices.Chunk(ops, meta.MaxTxnItems) {
			if _, err := r.options.Store.Commit(ctx, meta.Txn{Then: part}); err != nil {
				return err
			}
		}
	}
	return nil
}
