package offload

import (
	"context"
	"slices"
	"sync"
)

const (
	// maxDownloads is for each store, so that one which hangs holds up no other.
	maxDownloads = 32
	// reservedDownloads of those are never spent on reading ahead.
	reservedDownloads = 8
)

// slots shares a store's downloads between namespaces. One that is freed goes to the waiting
// namespace that holds fewest.
//
// Invariant: nobody waits while a slot is free.
type slots struct {
	mu      sync.Mutex
	taken   int
	held    map[string]int // By namespace.
	waiting []*slotWaiter  // Oldest first.
}

type slotWaiter struct {
	namespace string
	granted   chan struct{}
}

func (s *slots) take(namespace string) {
	if s.held == nil {
		s.held = map[string]int{}
	}
	s.taken++
	s.held[namespace]++
}

// acquire takes a free slot even if the context has ended.
func (s *slots) acquire(ctx context.Context, namespace string) error {
	s.mu.Lock()
	if s.taken < maxDownloads {
		s.take(namespace)
		s.mu.Unlock()
		return nil
	}
	w := &slotWaiter{namespace, make(chan struct{})}
	s.waiting = append(s.waiting, w)
	s.mu.Unlock()
	select {
	case <-w.granted:
		return nil
	case <-ctx.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.Index(s.waiting, w)
	if i < 0 {
		return nil // It was granted meanwhile.
	}
	s.waiting = slices.Delete(s.waiting, i, i+1)
	return ctx.Err()
}

// spare takes a slot for reading ahead, within the share of one namespace among so many.
func (s *slots) spare(namespace string, namespaces int) bool {
	const spareDownloads = maxDownloads - reservedDownloads
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.taken >= spareDownloads || s.held[namespace] >= max(1, spareDownloads/namespaces) {
		return false
	}
	s.take(namespace)
	return true
}

func (s *slots) release(namespace string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.taken--
	if s.held[namespace]--; s.held[namespace] == 0 {
		delete(s.held, namespace)
	}
	if len(s.waiting) == 0 {
		return
	}
	next := 0
	for i, w := range s.waiting {
		if s.held[w.namespace] < s.held[s.waiting[next].namespace] {
			next = i
		}
	}
	s.take(s.waiting[next].namespace)
	close(s.waiting[next].granted)
	s.waiting = slices.Delete(s.waiting, next, next+1)
}
