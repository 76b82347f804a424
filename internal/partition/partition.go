package partition

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/ledgers"
	"github.com/terrace/terrace/offload"
)

// Partition is one partition, for as long as this broker can vouch for it. Whatever casts doubt
// on its state stops it for good, and the manager loads a new one from etcd and the bookies.
type Partition struct {
	manager   *Manager
	id        cluster.PartitionID
	ownership cluster.Ownership
	topic     *topicSettings
	doomed    bool            // The topic is deleted: this partition only removes its data.
	ctx       context.Context // Ends when the partition stops.
	cancel    context.CancelFunc

	// Locks, in the order that they are taken. The first three are held across I/O.
	rewriteLock contextLock // Held to compact, to merge and to cut.
	archiveLock contextLock // Held from marking an upload to adopting it, and to delete objects.
	chainLock   contextLock // Held from planning a change of the chain to applying it.
	mu          sync.Mutex

	chain chain // Written under chainLock and mu, and read under either.
	state logState
	end   int64 // The high watermark. Invariant: chain.SealedEnd <= end <= state.next.
	// confirmedMaxTimeMs is the greatest timestamp below end in the open ledger.
	confirmedMaxTimeMs int64
	loaded             bool
	stopped            bool
	driving            bool // The driver's goroutine is running.
	// progress is closed, if anyone waits on it, when the partition loads, confirms, seals or stops.
	progress chan struct{}
	// watchers is replaced and never changed, so that it can be called without the lock.
	watchers []Watcher

	open     *openLedger
	sealing  sealMode
	waiting  []pendingAppend // Without offsets yet, because there is no ledger to take them.
	inflight []pendingAppend // Sent to the open ledger, in order.
	tail     tail

	// These serve replication, and are guarded by mu.
	intakes map[string]*Intake // The last one of each cluster.
	// unsaved means that the state has changed in a way that batches do not tell.
	unsaved              bool
	orphanless           bool // No open transaction began in another cluster.
	cutting              bool // The end is being moved, after which the partition stops.
	waypoints, bookmarks []waypoint
	waypointBytes        int64 // Appended since the last waypoint.
	loadedMs, settled    int64
	settling             settlement

	pendingBytes atomic.Int64 // Its part of the manager's.
	traffic      traffic
	// objectMissing says that a read-only partition has failed to read an object, which the cluster
	// that writes the archive may have replaced.
	objectMissing atomic.Bool

	upkeep        upkeep
	failedUpload  offload.Object // The last one. Guarded by archiveLock.
	unreadableEnd int64          // Of the last segment that an upload could not read. Likewise.
	inherited     []dead         // The marks that the chain was loaded with. Never changed after that.
	doubts        int            // Patrols in a row that could not vouch for the partition. Only they use it.

	rewriting                     []dead // What compaction is writing, whose marks are not to be acted on.
	failedRewrite                 []dead // What it last wrote in vain. Only it uses this and the rests.
	restUntilMs, mergeRestUntilMs int64
}

func (m *Manager) newPartition(id cluster.PartitionID, ownership cluster.Ownership, topic *topicSettings) *Partition {
	p := &Partition{
		manager: m, id: id, ownership: ownership, topic: topic, doomed: topic.topic.Load().Deleted,
		confirmedMaxTimeMs: noTime,
		rewriteLock:        newContextLock(), archiveLock: newContextLock(), chainLock: newContextLock(),
	}
	p.ctx, p.cancel = context.WithCancel(m.ctx)
	p.upkeep.chain.agenda, p.upkeep.archive.agenda = &m.agendas.chain, &m.agendas.archive
	p.upkeep.compaction.agenda = &m.agendas.compaction
	// The chain's upkeep calls for these when there is work.
	p.upkeep.archive.dueMs.Store(never)
	p.upkeep.compaction.dueMs.Store(never)
	return p
}

// ID names the partition.
func (p *Partition) ID() cluster.PartitionID { return p.id }

// Epoch is the leader epoch.
func (p *Partition) Epoch() int32 { return p.ownership.Epoch }

// Done is closed when the partition stops. Lookup then finds its successor, if there is one here.
func (p *Partition) Done() <-chan struct{} { return p.ctx.Done() }

// Settings returns the topic's settings as they stand.
func (p *Partition) Settings() *Settings { return p.topic.current() }

// Ready waits until the partition is loaded.
func (p *Partition) Ready(ctx context.Context) error {
	return p.await(ctx, func() bool {
		p.drive()
		return p.loaded
	})
}

func (p *Partition) isLoaded() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.loaded
}

// Offsets returns the bounds of what can be read, or ErrLoading.
func (p *Partition) Offsets() (Offsets, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.offsets()
}

func (p *Partition) offsets() (Offsets, error) {
	switch {
	case p.stopped:
		return Offsets{}, ErrNotOwner
	case !p.loaded:
		p.drive()
		return Offsets{}, ErrLoading
	}
	return Offsets{Start: p.chain.Start, LastStable: p.lastStable(), End: p.end}, nil
}

// lastStable may have been overtaken by retention. The caller holds mu.
func (p *Partition) lastStable() int64 { return max(p.chain.Start, p.state.lastStable(p.end)) }

// Watch tells a watcher of changes from now on.
func (p *Partition) Watch(w Watcher) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.watchers = append(slices.Clip(p.watchers), w)
}

// Unwatch undoes one Watch. A call that has already begun may still reach the watcher.
func (p *Partition) Unwatch(w Watcher) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.Index(p.watchers, w); i >= 0 {
		p.watchers = slices.Concat(p.watchers[:i], p.watchers[i+1:])
	}
}

// unlockAndNotify releases mu, and tells the watchers.
func (p *Partition) unlockAndNotify() {
	watchers := p.watchers
	p.mu.Unlock()
	for _, w := range watchers {
		w.Changed()
	}
}

// await returns once done, which is called under mu, is true.
func (p *Partition) await(ctx context.Context, done func() bool) error {
	for {
		p.mu.Lock()
		if p.stopped {
			p.mu.Unlock()
			return ErrNotOwner
		}
		if done() {
			p.mu.Unlock()
			return nil
		}
		if p.progress == nil {
			p.progress = make(chan struct{})
		}
		progress := p.progress
		p.mu.Unlock()
		select {
		case <-progress:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// whenLoaded waits for the partition to load, and calls look under mu.
func (p *Partition) whenLoaded(ctx context.Context, look func()) error {
	return p.await(ctx, func() bool {
		if !p.loaded {
			p.drive()
			return false
		}
		look()
		return true
	})
}

// progressed wakes await. The caller holds mu.
func (p *Partition) progressed() {
	if p.progress != nil {
		close(p.progress)
		p.progress = nil
	}
}

// stop ends the partition, and fails what it has not answered.
func (p *Partition) stop() {
	p.mu.Lock()
	if p.stopped {
		p.mu.Unlock()
		return
	}
	p.stopped = true
	p.cancel()
	open, unanswered := p.open, slices.Concat(p.inflight, p.waiting)
	p.open, p.inflight, p.waiting, p.tail = nil, nil, nil, tail{}
	p.progressed()
	p.unlockAndNotify()

	if open != nil {
		open.writer.Abandon()
	}
	p.refuse(unanswered, ErrNotOwner)
}

// reload gives up a partition whose state may be stale. Its successor finds out who owns it.
func (p *Partition) reload(cause error) {
	p.stop()
	if p.manager.replace(p) {
		p.log(zerolog.DebugLevel).Err(cause).Msg("reloading partition")
	}
}

// reloadIfOvertaken reloads when an error shows that someone else has written, and returns
// the error as callers should see it.
func (p *Partition) reloadIfOvertaken(err error) error {
	if errors.Is(err, meta.ErrConflict) || errors.Is(err, ledgers.ErrFenced) || errors.Is(err, cluster.ErrNotOwner) {
		p.reload(err)
		return fmt.Errorf("%w: %w", ErrNotOwner, err)
	}
	return err
}

// txn guards a change with the ownership and with the chain as this partition knows it. So a
// change whose outcome stayed unknown is harmless: if it was applied, the next one conflicts.
// The caller holds chainLock.
func (p *Partition) txn(ch change) meta.Txn {
	prefix := chainPrefix(p.id)
	return meta.Txn{
		If:   []meta.Cond{cluster.Guard(p.id, p.ownership), p.chain.unchanged(prefix)},
		Then: ch.ops(prefix),
	}
}

// commit stores a change. The caller holds chainLock.
func (p *Partition) commit(ctx context.Context, ch change) error {
	revision, err := p.manager.store.Commit(ctx, p.txn(ch))
	return p.committed(ch, revision, err)
}

// committed follows the outcome of a transaction that held a change.
func (p *Partition) committed(ch change, revision meta.Revision, err error) error {
	if err != nil {
		return p.reloadIfOvertaken(err)
	}
	p.mu.Lock()
	p.chain.apply(ch, revision)
	p.upkeep.chain.wake()
	p.unlockAndNotify()
	return nil
}

// update plans and commits a change under chainLock. The plan reports whether there is one.
func (p *Partition) update(ctx context.Context, plan func(ch *change) bool) error {
	if err := p.chainLock.lock(ctx); err != nil {
		return err
	}
	defer p.chainLock.unlock()
	ch := change{head: p.chain.head}
	if !plan(&ch) {
		return nil
	}
	return p.commit(ctx, ch)
}

func (p *Partition) log(level zerolog.Level) *zerolog.Event {
	settings := p.Settings()
	//nolint:zerologlint // The caller sends it.
	return p.manager.log.WithLevel(level).Stringer("namespace", settings.Namespace).
		Str("topic", settings.Topic.Name).Int32("partition", p.id.Index)
}

func nowMs() int64 { return time.Now().UnixMilli() }

// contextLock is a mutex whose waiters can give up.
type contextLock chan struct{}

func newContextLock() contextLock { return make(contextLock, 1) }

func (l contextLock) lock(ctx context.Context) error {
	select {
	case l <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l contextLock) unlock() { <-l }
