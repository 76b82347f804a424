package inspect

import (
	"context"
	"sync"
)

// turns lets one caller at a time go ahead under each name. It remembers only the names in use.
type turns struct {
	mu    sync.Mutex
	ended map[string]chan struct{}
}

func (t *turns) take(ctx context.Context, name string) (end func(), err error) {
	for {
		ended, mine := t.try(name)
		if mine {
			return func() {
				t.mu.Lock()
				defer t.mu.Unlock()
				delete(t.ended, name)
				close(ended)
			}, nil
		}
		select {
		case <-ended:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (t *turns) try(name string) (ended chan struct{}, mine bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if ended, taken := t.ended[name]; taken {
		return ended, false
	}
	if t.ended == nil {
		t.ended = map[string]chan struct{}{}
	}
	t.ended[name] = make(chan struct{})
	return t.ended[name], true
}
