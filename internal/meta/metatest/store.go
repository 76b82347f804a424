// Package metatest is a meta.Store in memory, for tests, with etcd's limits and semantics.
// Nothing is durable. It is safe for concurrent use, starts no goroutine, and works in a
// testing/synctest bubble if it is created there.
package metatest

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/terrace/terrace/internal/meta"
)

// maxHistory bounds the events kept for watches. Beyond it the older half is compacted.
const maxHistory = 1 << 17

// data is what all clients of one store share.
type data struct {
	mu        sync.Mutex
	keys      map[string]meta.KV
	revision  meta.Revision
	history   []meta.Event // Every change after compacted, in order.
	compacted meta.Revision
	changed   chan struct{} // Closed and replaced at each change, of availability too.
}

// Store is one client of an in-memory metadata store.
type Store struct {
	*data
	parent *Store
	away   bool
}

// NewStore returns an empty store.
func NewStore() *Store {
	return &Store{data: &data{keys: map[string]meta.KV{}, revision: 1, changed: make(chan struct{})}}
}

// Client returns another client of the same keys, which can be cut off by itself. It is also
// unavailable while s is.
func (s *Store) Client() *Store { return &Store{data: s.data, parent: s} }

// SetAvailable with false makes calls block, and watches stall, until their context ends or the
// store is available again.
func (s *Store) SetAvailable(available bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.away = !available
	s.announce()
}

// Compact forgets all history, so that a watch that is behind ends with meta.ErrCompacted.
func (s *Store) Compact() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.history, s.compacted = nil, s.revision
}

// Revision returns the revision of the last change.
func (s *Store) Revision() meta.Revision {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.revision
}

// Available implements meta.Store.
func (s *Store) Available() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.reachable()
}

// Get implements meta.Store.
func (s *Store) Get(ctx context.Context, key string) (meta.KV, error) {
	if err := s.enter(ctx); err != nil {
		return meta.KV{}, err
	}
	defer s.mu.Unlock()
	kv := s.keys[key]
	return meta.KV{Key: key, Value: bytes.Clone(kv.Value), Revision: kv.Revision}, nil
}

// List implements meta.Store.
func (s *Store) List(ctx context.Context, prefix string) ([]meta.KV, meta.Revision, error) {
	if err := s.enter(ctx); err != nil {
		return nil, 0, err
	}
	defer s.mu.Unlock()
	var all []meta.KV
	for key, kv := range s.keys {
		if strings.HasPrefix(key, prefix) {
			kv.Value = bytes.Clone(kv.Value)
			all = append(all, kv)
		}
	}
	slices.SortFunc(all, func(a, b meta.KV) int { return strings.Compare(a.Key, b.Key) })
	return all, s.revision, nil
}

// Commit implements meta.Store. As with etcd, a caller whose context ends while the store is away
// cannot tell what happened.
func (s *Store) Commit(ctx context.Context, txn meta.Txn) (meta.Revision, error) {
	if err := cmp.Or(txn.Validate(), ctx.Err()); err != nil {
		return 0, err
	}
	if err := s.enter(ctx); err != nil {
		return 0, fmt.Errorf("%w: %w", meta.ErrUnknownOutcome, err)
	}
	defer s.mu.Unlock()
	for _, cond := range txn.If {
		if s.keys[cond.Key].Revision != cond.Revision {
			return 0, meta.ErrConflict
		}
	}
	before := len(s.history)
	for _, op := range txn.Then {
		s.write(op, s.revision+1)
	}
	if len(s.history) > before {
		s.revision++
		s.trimHistory()
		s.announce()
	}
	return s.revision, nil
}

// Watch implements meta.Store.
func (s *Store) Watch(ctx context.Context, prefix string, after meta.Revision, apply func([]meta.Event)) error {
	return s.WatchProgress(ctx, prefix, after, nil, func(events []meta.Event, _ meta.Revision) { apply(events) })
}

// WatchProgress implements meta.ProgressWatcher.
func (s *Store) WatchProgress(ctx context.Context, prefix string, after meta.Revision, nudge <-chan struct{},
	apply func([]meta.Event, meta.Revision),
) error {
	for nudged := false; ; {
		if err := s.enter(ctx); err != nil {
			return err
		}
		if after == meta.FromNow {
			after, nudged = s.revision, true
		}
		if after < s.compacted {
			s.mu.Unlock()
			return meta.ErrCompacted
		}
		events, changed := s.eventsAfter(prefix, after), s.changed
		after = max(after, s.revision)
		s.mu.Unlock()

		if len(events) > 0 || nudged {
			apply(events, after)
		}
		select {
		case <-changed:
			nudged = false
		case <-nudge:
			nudged = true
		case <-ctx.Done():
		}
	}
}

// enter waits until the store is available, and holds the lock if it returns nil.
func (s *Store) enter(ctx context.Context) error {
	for ctx.Err() == nil {
		s.mu.Lock()
		if s.reachable() {
			return nil
		}
		changed := s.changed
		s.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (s *Store) reachable() bool { return !s.away && (s.parent == nil || s.parent.reachable()) }

func (d *data) announce() {
	close(d.changed)
	d.changed = make(chan struct{})
}

func (d *data) write(op meta.Op, revision meta.Revision) {
	kv := meta.KV{Key: op.Key, Revision: revision}
	if op.Delete {
		if _, present := d.keys[op.Key]; !present {
			return
		}
		delete(d.keys, op.Key)
	} else {
		kv.Value = bytes.Clone(op.Value)
		d.keys[op.Key] = kv
	}
	d.history = append(d.history, meta.Event{KV: kv, Deleted: op.Delete})
}

func (d *data) trimHistory() {
	if len(d.history) > maxHistory {
		d.compacted = d.history[maxHistory/2].Revision
		d.history = slices.Clone(d.historyAfter(d.compacted))
	}
}

func (d *data) historyAfter(revision meta.Revision) []meta.Event {
	first, _ := slices.BinarySearchFunc(d.history, revision+1, func(e meta.Event, r meta.Revision) int {
		return cmp.Compare(e.Revision, r)
	})
	return d.history[first:]
}

func (d *data) eventsAfter(prefix string, revision meta.Revision) []meta.Event {
	var events []meta.Event
	for _, event := range d.historyAfter(revision) {
		if strings.HasPrefix(event.Key, prefix) {
			event.Value = bytes.Clone(event.Value)
			events = append(events, event)
		}
	}
	return events
}
