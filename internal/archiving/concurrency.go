package archiving

import (
	"context"
	"sync"

	"golang.org/x/sync/errgroup"
)

// turns lets one goroutine at a time work on each key.
type turns[Key comparable] struct {
	held sync.Map // From a Key to a channel that is closed when its turn ends.
}

// try returns the function that ends the turn, or else a channel that is closed when another's ends.
func (t *turns[Key]) try(key Key) (end func(), busy <-chan struct{}) {
	mine := make(chan struct{})
	if other, taken := t.held.LoadOrStore(key, mine); taken {
		return nil, other.(chan struct{})
	}
	return func() {
		t.held.Delete(key)
		close(mine)
	}, nil
}

func (t *turns[Key]) take(ctx context.Context, key Key) (end func(), err error) {
	for {
		end, busy := t.try(key)
		if end != nil {
			return end, nil
		}
		select {
		case <-busy:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// spawn does work in a goroutine of a group, unless it is another's turn.
func (t *turns[Key]) spawn(group *sync.WaitGroup, key Key, work func()) {
	if end, _ := t.try(key); end != nil {
		group.Go(func() {
			defer end()
			work()
		})
	}
}

func inParallel[T any](ctx context.Context, workers int, items []T, do func(context.Context, T) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(workers)
	for _, item := range items {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return do(ctx, item)
		})
	}
	return group.Wait()
}
