// Package ledgers keeps replicated, append-only ledgers on bookies. It is part of Terrace's
// server, and is not offered to other programs.
//
// A ledger has one writer, R replicas and an ack quorum A. An entry that has been confirmed is
// on the disks of A bookies, and so is every entry before it. Whoever recovers the ledger finds
// it there, and the writer confirms nothing beyond the end that recovery settles on. That rests
// on fencing alone: no clock and no verdict on a bookie's health can break it.
//
// Bytes leave a bookie only after Delete has marked their ledger dead, or after their copy has
// moved to another pool and the record bars that bookie.
//
// Everything is safe for concurrent use, except that one Writer takes one Append, Close or Roll
// at a time.
package ledgers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/meta"
)

// ID names a ledger: the cluster's ledger incarnation, then 38 bits of sequence.
type ID = bookie.LedgerID

// Errors that callers branch on.
var (
	// ErrFenced means that the ledger is no longer the writer's. Recovery decides the fate of the
	// entries that were not confirmed.
	ErrFenced = bookie.ErrFenced
	// ErrNotEnoughBookies means that fewer bookies take writes than the ack quorum needs.
	ErrNotEnoughBookies = errors.New("not enough bookies")
	// ErrNotFound means that the ledger was deleted, or never made.
	ErrNotFound = errors.New("no such ledger")
	// ErrNotClosed refuses to read or delete a ledger whose end is not settled.
	ErrNotClosed = errors.New("ledger is not closed")
	// ErrUnknownBookie means that no bookie has registered with that identity.
	ErrUnknownBookie = errors.New("no such bookie")
	// ErrForgotten refuses to register a bookie that the operator has forgotten.
	ErrForgotten = errors.New("bookie was forgotten")
	// ErrBookieInUse refuses to forget a running bookie that ledgers depend on.
	ErrBookieInUse = errors.New("bookie is in use")
)

const (
	defaultMemoryBytes          = 64 << 20
	defaultRepairDelay          = time.Minute
	defaultRepairBytesPerSecond = 32 << 20

	// requestTimeout bounds one attempt at a bookie call that may wait for its disk.
	requestTimeout = 10 * time.Second
	// Retries, of any kind, pause for between these two.
	minBackoff = 5 * time.Millisecond
	maxBackoff = 250 * time.Millisecond
	// maxEnsembleChanges bounds the changes that wait for the store at one time.
	maxEnsembleChanges = 1024
)

// Options configure a Client.
type Options struct {
	Store    meta.Store
	Identity meta.Identity
	// Connect returns the way to a bookie, without waiting for it. It must go by the bookie's ID:
	// an older identity may be listed with the same node and address. If the result is an
	// io.Closer, it is closed when the bookie moves or is forgotten, and when the Client closes.
	Connect func(BookieInfo) bookie.Service
	// Pools, if set, takes the place of Spec.Pools, and existing ledgers follow its changes.
	Pools PoolPolicy
	// MemoryBytes bounds the confirmed entries that all writers together keep for replicas that
	// lag. The default is 64 MiB.
	MemoryBytes int64
	// RepairDelay is how long a bookie may be down, or a copy missing, before repair steps in.
	// The default is a minute.
	RepairDelay time.Duration
	// RepairBytesPerSecond limits what repair writes. The default is 32 MiB.
	RepairBytesPerSecond int64
	Log                  zerolog.Logger
	Metrics              prometheus.Registerer
}

// Client is one process's access to all ledgers.
type Client struct {
	options Options
	store   meta.Store
	log     zerolog.Logger
	metrics *metrics
	tasks   *tasks

	bookies  *registry
	follower *meta.Follower // Keeps bookies current.
	ids      *allocator
	lag      lagBudget
	changes  chan struct{} // Holds a token for each ensemble change under way.
	dead     chan deadMark // Marks that this client has set and not yet collected.
}

// Open loads the list of bookies and starts to watch them. The context bounds only the loading.
func Open(ctx context.Context, options Options) (*Client, error) {
	if options.Store == nil || options.Connect == nil {
		return nil, errors.New("ledgers: the options need a Store and a Connect function")
	}
	if options.MemoryBytes < 0 || options.RepairDelay < 0 || options.RepairBytesPerSecond < 0 {
		return nil, errors.New("ledgers: the memory limit, repair delay and repair rate cannot be negative")
	}
	options.MemoryBytes = cmp.Or(options.MemoryBytes, defaultMemoryBytes)
	options.RepairDelay = cmp.Or(options.RepairDelay, defaultRepairDelay)
	options.RepairBytesPerSecond = cmp.Or(options.RepairBytesPerSecond, defaultRepairBytesPerSecond)

	c := &Client{
		options: options,
		store:   options.Store,
		log:     options.Log,
		tasks:   newTasks(),
		ids:     newAllocator(options.Store, options.Identity.LedgerIncarnation),
		changes: make(chan struct{}, maxEnsembleChanges),
		dead:    make(chan deadMark, maxQueuedMarks),
	}
	c.lag.limitBytes = options.MemoryBytes
	c.bookies = newRegistry(c)

	var err error
	if c.follower, err = meta.Follow(ctx, c.store, bookiesPrefix, c.bookies, c.log); err != nil {
		c.tasks.close()
		c.bookies.disconnect()
		return nil, fmt.Errorf("loading the list of bookies: %w", err)
	}
	c.metrics = newMetrics(c) // Last, so that a failed Open leaves nothing registered.
	c.tasks.start(c.collectOwnMarks)
	return c, nil
}

// Close stops all background work and closes the connections. Open ledgers stay open, for
// recovery.
func (c *Client) Close() {
	c.follower.Close()
	c.tasks.close()
	c.bookies.disconnect()
}

// tasks owns a Client's goroutines.
type tasks struct {
	ctx    context.Context
	cancel context.CancelFunc
	mu     sync.RWMutex // Orders start against close.
	group  sync.WaitGroup
}

func newTasks() *tasks {
	t := &tasks{}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	return t
}

// start runs a task unless the client has closed, and reports whether it did.
func (t *tasks) start(task func(context.Context)) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if t.ctx.Err() != nil {
		return false
	}
	t.group.Go(func() { task(t.ctx) })
	return true
}

// bind returns a context that also ends when the client closes.
func (t *tasks) bind(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(t.ctx, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

func (t *tasks) close() {
	t.mu.Lock()
	t.cancel()
	t.mu.Unlock()
	t.group.Wait()
}

// sleep reports whether the time passed before the context ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// longer returns the pause that follows the given one.
func longer(pause time.Duration) time.Duration { return min(max(2*pause, minBackoff), maxBackoff) }
