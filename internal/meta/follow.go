package meta

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/rs/zerolog"
)

const (
	// nudgeInterval is how often a waiting Sync asks again for the watch's progress, which a
	// member of etcd that is still catching up does not report.
	nudgeInterval = 20 * time.Millisecond
	// A follower that keeps failing waits between these bounds before it lists again.
	minRelistDelay = 10 * time.Millisecond
	maxRelistDelay = 5 * time.Second
	// emptyPrefix has no keys, so listing it is a cheap way to learn the store's revision.
	emptyPrefix = "revision-probe/"
)

// ErrClosed means that the follower or the store has been closed.
var ErrClosed = errors.New("metadata access is closed")

// FromNow starts a ProgressWatcher's watch at the present, which it reports at once.
const FromNow Revision = -1

// ProgressWatcher is a Store whose watches can tell how far they have got when nothing changes
// under their prefix. With any other Store, Follower.Sync costs a List.
type ProgressWatcher interface {
	// WatchProgress is Watch, but also passes the revision through which all changes have been
	// handed over. After a receive from nudge it tries to report that, with no events if need be.
	WatchProgress(ctx context.Context, prefix string, after Revision, nudge <-chan struct{},
		apply func(events []Event, through Revision)) error
}

// Sink is a cache that a Follower keeps. Its methods are never called concurrently. After an
// error the Follower lists again.
type Sink interface {
	// Reset replaces the cache's contents.
	Reset(all []KV) error
	// Apply takes the changes of one or more whole transactions, in order.
	Apply(events []Event) error
}

// Load gives apply each record as if it had just been written, for a Sink's Reset.
func Load(all []KV, apply func(Event) error) error {
	for _, kv := range all {
		if err := apply(Event{KV: kv}); err != nil {
			return err
		}
	}
	return nil
}

// Follower keeps a Sink in step with the keys under a prefix.
type Follower struct {
	store  Store
	prefix string
	sink   Sink
	log    zerolog.Logger
	nudge  chan struct{}
	stop   context.CancelFunc
	done   chan struct{}

	mu       sync.Mutex
	applied  Revision      // The sink has every change up to here. It never decreases.
	advanced chan struct{} // Closed and replaced when applied rises.
}

// Follow loads the sink and keeps it in step until Close. The context bounds the first load only.
func Follow(ctx context.Context, store Store, prefix string, sink Sink, log zerolog.Logger) (*Follower, error) {
	f := &Follower{
		store: store, prefix: prefix, sink: sink, log: log,
		nudge: make(chan struct{}, 1), done: make(chan struct{}), advanced: make(chan struct{}),
	}
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	f.stop = stop
	first := make(chan error, 1)
	go f.run(life, first)
	var err error
	select {
	case err = <-first:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		f.Close()
		return nil, fmt.Errorf("loading metadata under %s: %w", prefix, err)
	}
	return f, nil
}

// Await returns once the sink has the commit of that revision.
func (f *Follower) Await(ctx context.Context, revision Revision) error {
	var again <-chan time.Time
	for {
		applied, advanced := f.position()
		if applied >= revision {
			return nil
		}
		// A commit that changed nothing under the prefix brings no event.
		if again == nil {
			again = time.After(nudgeInterval)
		}
		select {
		case <-advanced:
		case <-again:
			again = nil
			f.askProgress()
		case <-f.done:
			return ErrClosed
		case <-ctx.Done():
			return fmt.Errorf("waiting for metadata under %s: %w", f.prefix, ctx.Err())
		}
	}
}

// Sync returns once the sink has all that was committed before the call.
func (f *Follower) Sync(ctx context.Context) error {
	_, revision, err := f.store.List(ctx, emptyPrefix)
	if err != nil {
		return err
	}
	if applied, _ := f.position(); applied < revision {
		f.askProgress()
	}
	return f.Await(ctx, revision)
}

// Revision returns a revision through which the sink has every change.
func (f *Follower) Revision() Revision {
	applied, _ := f.position()
	return applied
}

// Close returns once the sink has had its last call.
func (f *Follower) Close() {
	f.stop()
	<-f.done
}

// run keeps the sink in step. It reports the outcome of the first load, and ends if that failed.
func (f *Follower) run(ctx context.Context, first chan<- error) {
	defer close(f.done)
	delays := backoff.NewExponentialBackOff()
	delays.InitialInterval, delays.MaxInterval = minRelistDelay, maxRelistDelay
	loaded := func() {
		if first != nil {
			first <- nil
			first = nil
		}
	}
	for {
		err := f.loadAndWatch(ctx, loaded)
		switch {
		case first != nil:
			first <- err
			return
		case ctx.Err() != nil || errors.Is(err, ErrClosed):
			return
		case err == nil || errors.Is(err, ErrCompacted):
			delays.Reset()
			continue
		}
		f.log.Error().Err(err).Str("prefix", f.prefix).Msg("cached metadata is stale; listing it again")
		select {
		case <-time.After(delays.NextBackOff()):
		case <-ctx.Done():
		}
	}
}

// loadAndWatch feeds the sink until the keys must be listed again. It opens the watch before it
// lists, because etcd serves a watch that starts in the past only on a timer.
func (f *Follower) loadAndWatch(ctx context.Context, loaded func()) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watch := f.watchUntilNudged
	if store, ok := f.store.(ProgressWatcher); ok {
		watch = store.WatchProgress
	}
	var listed bool
	var failure error
	err := watch(ctx, f.prefix, FromNow, f.nudge, func(events []Event, through Revision) {
		if !listed {
			if listed, failure = true, f.load(ctx); failure == nil {
				loaded()
			}
		}
		if failure == nil {
			failure = f.apply(events, through)
		}
		if failure != nil {
			cancel()
		}
	})
	return cmp.Or(failure, err)
}

func (f *Follower) load(ctx context.Context) error {
	all, revision, err := f.store.List(ctx, f.prefix)
	if err == nil {
		err = f.sink.Reset(all)
	}
	if err == nil {
		f.advance(revision)
	}
	return err
}

func (f *Follower) apply(events []Event, through Revision) error {
	for applied := f.Revision(); len(events) > 0 && events[0].Revision <= applied; {
		events = events[1:]
	}
	if len(events) > 0 {
		if err := f.sink.Apply(events); err != nil {
			return err
		}
	}
	f.advance(through)
	return nil
}

// watchUntilNudged stands in for WatchProgress. It answers a nudge by returning nil, which leads
// to a List and so to progress.
func (f *Follower) watchUntilNudged(ctx context.Context, prefix string, _ Revision, nudge <-chan struct{},
	apply func([]Event, Revision),
) error {
	apply(nil, 0)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ended := make(chan error)
	go func() {
		ended <- f.store.Watch(ctx, prefix, f.Revision(), func(events []Event) {
			apply(events, events[len(events)-1].Revision)
		})
	}()
	select {
	case err := <-ended:
		return err
	case <-nudge:
		cancel()
		<-ended
		return nil
	}
}

func (f *Follower) askProgress() {
	select {
	case f.nudge <- struct{}{}:
	default:
	}
}

func (f *Follower) position() (Revision, <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.applied, f.advanced
}

func (f *Follower) advance(revision Revision) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if revision > f.applied {
		f.applied = revision
		close(f.advanced)
		f.advanced = make(chan struct{})
	}
}
