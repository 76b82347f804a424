package acl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/tenancy"
)

const (
	// sweepInterval is how often a node looks for the ACLs of deleted namespaces.
	sweepInterval = 2 * time.Second
	sweepTimeout  = 30 * time.Second

	// changeItems is the ACLs in one transaction. The head takes the last place.
	changeItems = meta.MaxTxnItems - 1
	// maxMatches bounds the answer to one Delete, whose filters may overlap.
	maxMatches = 4 * MaxCount
	// overheadBytes is about what a record's key and its JSON add to its texts.
	overheadBytes = 160
)

// Options configures a Registry.
type Options struct {
	Store   meta.Store
	Tenancy *tenancy.Registry
	Log     zerolog.Logger
}

// Registry is one node's view of the ACLs of all namespaces.
type Registry struct {
	options  Options
	follower *meta.Follower
	current  atomic.Pointer[sets]
	stop     context.CancelFunc
	sweeping sync.WaitGroup
}

// Open loads the ACLs, and removes those of deleted namespaces until Close. ctx bounds only this call.
func Open(ctx context.Context, options Options) (*Registry, error) {
	r := &Registry{options: options}
	var err error
	if r.follower, err = meta.Follow(ctx, options.Store, keyPrefix, sink{&r.current}, options.Log); err != nil {
		return nil, fmt.Errorf("loading ACLs: %w", err)
	}
	ctx, r.stop = context.WithCancel(context.WithoutCancel(ctx))
	r.sweeping.Go(func() { r.keepSweeping(ctx) })
	return r, nil
}

// Close stops following the store. The last sets stay readable.
func (r *Registry) Close() {
	r.stop()
	r.sweeping.Wait()
	r.follower.Close()
}

// Sync returns once this registry shows every change that was made, on any node, before the call.
func (r *Registry) Sync(ctx context.Context) error { return r.follower.Sync(ctx) }

// Of returns a namespace's ACLs. A nil Registry has none.
func (r *Registry) Of(namespace tenancy.NamespaceID) *Set {
	if r == nil {
		return nil
	}
	return r.current.Load().Get(namespace)
}

// Bytes returns about how much of the metadata store a namespace's ACLs take.
func (r *Registry) Bytes(namespace tenancy.NamespaceID) int64 {
	set := r.Of(namespace)
	if set == nil {
		return 0
	}
	return int64(set.bytes + set.Len()*overheadBytes)
}

// Growth returns about how much Bytes would rise if the bindings were added.
func (r *Registry) Growth(namespace tenancy.NamespaceID, bindings []Binding) (bytes int64) {
	set := r.Of(namespace)
	for _, b := range bindings {
		if !set.has(b) {
			bytes += int64(b.bytes() + overheadBytes)
		}
	}
	return bytes
}

// Create adds bindings, and returns the outcome of each. One that exists already is no error.
// Denials are stored first, so that no allowance holds without those that came with it.
func (r *Registry) Create(ctx context.Context, namespace tenancy.NamespaceID, bindings []Binding) []error {
	outcomes := make([]error, len(bindings))
	var valid []int
	for i, b := range bindings {
		if outcomes[i] = b.Validate(); outcomes[i] == nil {
			valid = append(valid, i)
		}
	}
	slices.SortStableFunc(valid, func(i, j int) int { return cmp.Compare(bindings[i].Permission, bindings[j].Permission) })
	var failure error
	for part := range slices.Chunk(valid, changeItems) {
		if failure == nil {
			failure = r.change(ctx, namespace, func(draft *Set, bytes int) (ops []meta.Op) {
				for _, i := range part {
					op := bindings[i].put(namespace)
					_, exists := draft.byKey[op.Key]
					switch outcomes[i] = nil; {
					case exists:
					case len(draft.byKey) >= MaxCount || bytes+bindings[i].bytes() > MaxBytes:
						outcomes[i] = errFull
					default:
						draft.byKey[op.Key], bytes, ops = bindings[i], bytes+bindings[i].bytes(), append(ops, op)
					}
				}
				return ops
			})
		}
		for _, i := range part {
			outcomes[i] = cmp.Or(failure, outcomes[i])
		}
	}
	return outcomes
}

var errFull = fmt.Errorf("%w: a namespace may have %d, of %d bytes together: delete some, or cover more with prefixed ones",
	ErrFull, MaxCount, MaxBytes)

// A Deletion is the outcome of one filter. After a failure of the store, some of Matches may be gone.
type Deletion struct {
	Matches []Binding
	Err     error
}

// Delete removes the bindings that pass any filter. Allowances go first, for the reason given at Create.
func (r *Registry) Delete(ctx context.Context, namespace tenancy.NamespaceID, filters []Filter) []Deletion {
	deletions := make([]Deletion, len(filters))
	behind := r.Sync(ctx)
	set, matched := r.Of(namespace), []Binding{}
	for i, filter := range filters {
		d := &deletions[i]
		if d.Err = cmp.Or(filter.Validate(), behind); d.Err == nil && len(matched) >= maxMatches {
			d.Err = invalid("the filters before this one match %d times: send it in another request", len(matched))
		}
		if d.Err == nil {
			d.Matches = set.Select(filter)
			matched = append(matched, d.Matches...)
		}
	}
	slices.SortFunc(matched, func(a, b Binding) int { return cmp.Or(cmp.Compare(b.Permission, a.Permission), compare(a, b)) })
	var failure error
	for part := range slices.Chunk(slices.Compact(matched), changeItems) {
		if failure = r.change(ctx, namespace, func(*Set, int) (ops []meta.Op) {
			for _, b := range part {
				ops = append(ops, meta.Delete(b.put(namespace).Key))
			}
			return ops
		}); failure != nil {
			break
		}
	}
	for i := range deletions {
		if d := &deletions[i]; len(d.Matches) > 0 {
			d.Err = failure
		}
	}
	return deletions
}

// change commits a plan on the condition that the namespace's ACLs are those that it saw, which
// have the given size. The plan runs again if they are not.
func (r *Registry) change(ctx context.Context, namespace tenancy.NamespaceID, plan func(draft *Set, bytes int) []meta.Op) error {
	head := keyOf(namespace, headName)
	for {
		if err := r.Sync(ctx); err != nil {
			return err
		}
		set := cmp.Or(r.Of(namespace), (*Set)(nil).draft())
		ops := plan(set.draft(), set.bytes)
		if len(ops) == 0 {
			return nil
		}
		revision, err := r.options.Store.Commit(ctx, meta.Txn{
			If:   []meta.Cond{{Key: head, Revision: set.head}},
			Then: append(ops, meta.Put(head, recordVersion, headRecord{})),
		})
		if err == nil {
			return r.follower.Await(ctx, revision)
		}
		if !errors.Is(err, meta.ErrConflict) {
			return err
		}
	}
}

// keepSweeping looks again only when namespaces or ACLs have changed.
func (r *Registry) keepSweeping(ctx context.Context) {
	ticker := time.NewTicker(sweepInterval)
	defer ticker.Stop()
	var sweptSets *sets
	var sweptVersion uint64
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		current, version := r.current.Load(), r.options.Tenancy.Version()
		if current == sweptSets && version == sweptVersion {
			continue
		}
		if err := r.sweep(ctx, *current); err == nil {
			sweptSets, sweptVersion = current, version
		} else if ctx.Err() == nil {
			r.options.Log.Warn().Err(err).Msg("cannot remove the ACLs of a deleted namespace")
		}
	}
}

// sweep needs no condition: a namespace's deletion is for good, and its ID is never used again.
func (r *Registry) sweep(ctx context.Context, all sets) error {
	ctx, cancel := context.WithTimeout(ctx, sweepTimeout)
	defer cancel()
	for id, set := range all.All() {
		if !r.options.Tenancy.Gone(id) {
			continue
		}
		ops := []meta.Op{meta.Delete(keyOf(id, headName))}
		for key := range set.byKey {
			ops = append(ops, meta.Delete(key))
		}
		for part := range slices.Chunk(ops, meta.MaxTxnItems) {
			if _, err := r.options.Store.Commit(ctx, meta.Txn{Then: part}); err != nil {
				return err
			}
		}
	}
	return nil
}
