package ledgers

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// answer is the outcome of one attempt at one of a fan-out's calls.
type answer[T any] struct {
	index int
	value T
	err   error
}

// fanOut runs calls to several bookies at once, for one goroutine that takes their answers as they
// come and leaves as soon as it has enough.
type fanOut[T any] struct {
	ctx     context.Context
	stop    context.CancelFunc
	tasks   *tasks
	answers chan answer[T]
	errs    map[int]error // The latest of each call that has not succeeded.
}

func newFanOut[T any](ctx context.Context, c *Client) *fanOut[T] {
	f := &fanOut[T]{tasks: c.tasks, answers: make(chan answer[T])}
	f.ctx, f.stop = c.tasks.bind(ctx)
	return f
}

// once starts a call that gives one answer.
func (f *fanOut[T]) once(index int, do func(context.Context) (T, error)) {
	f.tasks.start(func(context.Context) { f.attempt(index, do) })
}

// insist starts a call that is repeated until it succeeds. Each attempt gives an answer.
func (f *fanOut[T]) insist(index int, do func(context.Context) (T, error)) {
	f.tasks.start(func(context.Context) {
		for pause := minBackoff; !f.attempt(index, do) && sleep(f.ctx, pause); {
			pause = longer(pause)
		}
	})
}

func (f *fanOut[T]) attempt(index int, do func(context.Context) (T, error)) bool {
	value, err := do(f.ctx)
	select {
	case f.answers <- answer[T]{index, value, err}:
	case <-f.ctx.Done():
	}
	return err == nil
}

// next waits for an answer. It reports false if the alarm, which may be nil, or the end of the
// context comes first.
func (f *fanOut[T]) next(alarm <-chan time.Time) (answer[T], bool) {
	select {
	case a := <-f.answers:
		switch {
		case a.err == nil:
			delete(f.errs, a.index)
		case f.errs == nil:
			f.errs = map[int]error{a.index: a.err}
		default:
			f.errs[a.index] = a.err
		}
		return a, true
	case <-alarm:
	case <-f.ctx.Done():
	}
	return answer[T]{}, false
}

var errNoQuorum = errors.New("too few bookies could answer")

// failure explains why the answers were not enough. The bookies' errors are only quoted, so that
// no caller takes one replica's trouble for the ledger's.
func (f *fanOut[T]) failure(doing string) error {
	cause := f.ctx.Err()
	if cause == nil {
		cause = errNoQuorum
	}
	if len(f.errs) == 0 {
		return fmt.Errorf("%s: %w", doing, cause)
	}
	var details []string
	for _, index := range slices.Sorted(maps.Keys(f.errs)) {
		details = append(details, f.errs[index].Error())
	}
	return fmt.Errorf("%s: %w (%s)", doing, cause, strings.Join(details, "; "))
}
