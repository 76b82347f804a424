package shares

import (
	"context"
	"fmt"
)

// A Ticket stands for changes that are not known to be durable. The zero value stands for none.
type Ticket struct {
	queue  *queue
	change uint64
}

// ticket covers every change so far. The caller holds mu.
func (q *queue) ticket() Ticket { return Ticket{q, q.window.changes} }

// Start has the changes saved.
func (t Ticket) Start() {
	if t.queue != nil {
		prod(t.queue.prodded)
	}
}

// Wait returns once the changes are durable. After an error they may be, or become so.
func (t Ticket) Wait(ctx context.Context) error {
	q := t.queue
	if q == nil {
		return nil
	}
	for ended := false; ; {
		q.mu.Lock()
		if q.saved >= t.change {
			q.mu.Unlock()
			return nil
		}
		if q.progress == nil {
			q.progress = make(chan struct{})
		}
		progress := q.progress
		q.mu.Unlock()
		if ended {
			return context.Cause(q.ctx)
		}
		t.Start()
		select {
		case <-progress:
		case <-q.ctx.Done():
			ended = true
		case <-ctx.Done():
			return fmt.Errorf("%w: it was not saved in time", ErrNotAvailable)
		}
	}
}

// WithWriteTimeout bounds a request's wait for its tickets.
func WithWriteTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, writeTimeout)
}
