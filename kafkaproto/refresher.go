package kafkaproto

import (
	"context"
	"sync/atomic"
	"time"
)

const (
	refreshInterval = 10 * time.Millisecond // The least time between two starts.
	refreshTimeout  = time.Second
	refreshPause    = 5 * time.Second // After a failure the cache is taken as it is.
)

// A refresher brings a cache up to date before a client is told that something
// does not exist: it may just have been made through another broker. Callers
// share refreshes, so no number of clients can load the metadata store.
type refresher struct {
	sync   func(context.Context) error
	starts atomic.Uint64

	turn        chan struct{} // Held while refreshing. Guards the rest.
	nextStart   time.Time
	pausedUntil time.Time
}

func newRefresher(sync func(context.Context) error) *refresher {
	return &refresher{sync: sync, turn: make(chan struct{}, 1)}
}

// refresh returns once a refresh that began after the call has ended, or at once
// while the metadata store is away.
func (r *refresher) refresh(ctx context.Context) {
	ticket := r.starts.Load()
	select {
	case r.turn <- struct{}{}:
		defer func() { <-r.turn }()
	case <-ctx.Done():
		return
	}
	if r.starts.Load() > ticket || time.Now().Before(r.pausedUntil) {
		return
	}
	time.Sleep(time.Until(r.nextStart))
	r.nextStart = time.Now().Add(refreshInterval)
	r.starts.Add(1)

	// Others rely on this refresh, so it does not end with its caller.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), refreshTimeout)
	defer cancel()
	if r.sync(ctx) != nil {
		r.pausedUntil = time.Now().Add(refreshPause)
	}
}
