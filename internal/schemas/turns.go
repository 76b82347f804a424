package schemas

import (
	"context"
	"sync"
)

// A pool is a node's places for one kind of work. A tenant has only its share at work or in the
// queue for them, so tenants take turns.
type pool struct {
	tenants turns[string]
	places  chan struct{}
}

func newPool(places, share int) *pool {
	return &pool{tenants: turns[string]{places: share}, places: make(chan struct{}, places)}
}

func (p *pool) enter(ctx context.Context, tenant string) (leave func(), err error) {
	end, err := p.tenants.take(ctx, tenant)
	if err != nil {
		return nil, err
	}
	if err := acquire(ctx, p.places); err != nil {
		end()
		return nil, err
	}
	return func() {
		<-p.places
		end()
	}, nil
}

// acquire takes a place in a channel, which receiving from it gives back.
func acquire(ctx context.Context, places chan struct{}) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case places <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// turns lets a number of goroutines at a time work on each key, in the order of their coming.
type turns[Key comparable] struct {
	places int

	mu    sync.Mutex
	lines map[Key]*line
}

type line struct {
	places chan struct{}
	users  int // Those at work, and those that wait.
}

func (t *turns[Key]) take(ctx context.Context, key Key) (end func(), err error) {
	t.mu.Lock()
	l := t.lines[key]
	if l == nil {
		if t.lines == nil {
			t.lines = map[Key]*line{}
		}
		l = &line{places: make(chan struct{}, t.places)}
		t.lines[key] = l
	}
	l.users++
	t.mu.Unlock()
	leave := func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if l.users--; l.users == 0 {
			delete(t.lines, key)
		}
	}
	if err := acquire(ctx, l.places); err != nil {
		leave()
		return nil, err
	}
	return func() {
		<-l.places
		leave()
	}, nil
}
