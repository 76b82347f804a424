package partition

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/ledgers"
)

const (
	// maxInlineCheckpointBytes keeps partitions with many producers from filling etcd.
	maxInlineCheckpointBytes = 4 << 10
	// maxStrandedCheckpointBytes is inline all the same while no ledger can be opened: only sealing
	// lets retention free full disks. It fits a transaction.
	maxStrandedCheckpointBytes = 512 << 10
	// drainPatience is how long a seal waits for the writes in flight before it asks why.
	drainPatience = 5 * time.Second
	// Failed steps are retried after a pause that doubles between these.
	firstRetryPause = 20 * time.Millisecond
	lastRetryPause  = time.Second
)

var errStuckOnFullDisks = errors.New("the open ledger's last entries wait for full bookies")

// sealMode says what is to become of the open ledger. Appends wait unless it is sealNone.
type sealMode uint8

const (
	sealNone    sealMode = iota
	sealAndRest          // Open the next ledger only if an append waits.
	sealAndOpen          // The partition is busy: open the next in the same transaction.
)

// requestSeal starts to drain the open ledger. While etcd is away it declines, because appends
// would stop until etcd is back. The caller holds mu.
func (p *Partition) requestSeal(mode sealMode) {
	if p.writable() && p.manager.store.Available() {
		p.sealing = mode
		p.drive()
	}
}

// nextStep is the slow work that appends are waiting for, if any. The caller holds mu.
func (p *Partition) nextStep() func(*Partition) error {
	switch {
	case p.ctx.Err() != nil:
		return nil
	case !p.loaded:
		return (*Partition).load
	case p.sealing != sealNone:
		return (*Partition).sealOpenLedger
	case p.open == nil && len(p.waiting) > 0:
		return (*Partition).openLedger
	}
	return nil
}

// drive starts the driver if there is a step to take: an idle partition has no goroutine.
// The caller holds mu.
func (p *Partition) drive() {
	if !p.driving && p.nextStep() != nil {
		p.driving = true
		p.manager.goroutines.Go(p.runDriver)
	}
}

func (p *Partition) runDriver() {
	for pause := firstRetryPause; ; {
		p.mu.Lock()
		step := p.nextStep()
		p.driving = step != nil
		p.mu.Unlock()
		if step == nil {
			return
		}
		err := step(p)
		if err == nil {
			continue
		}
		if p.ctx.Err() != nil {
			p.stop()
			continue
		}
		// Short troubles, such as bookies that are still starting, stay unseen by clients.
		if pause == lastRetryPause {
			p.manager.troubled(p).Err(err).Msg("partition cannot take writes")
			p.refuseWaiting(fmt.Errorf("%w: %w", ErrUnavailable, err))
		}
		select {
		case <-time.After(pause):
		case <-p.ctx.Done():
		}
		pause = min(2*pause, lastRetryPause)
	}
}

func (p *Partition) refuseWaiting(err error) {
	p.mu.Lock()
	waiting := p.waiting
	p.waiting = nil
	for i := range waiting {
		p.state.producers.turnedAway(waiting[i].batch.ProducerID())
	}
	p.mu.Unlock()
	p.refuse(waiting, err)
}

func (p *Partition) ledgerSpec() ledgers.Spec {
	settings := p.Settings()
	namespace := settings.Namespace
	return ledgers.Spec{
		Account:   bookie.Account(namespace.ID),
		Replicas:  namespace.Policy.LedgerReplicas,
		AckQuorum: namespace.Policy.LedgerAckQuorum,
		Drain:     settings.Topic.Internal, // Consumers must be able to join and commit while disks are full.
	}
}

// opening completes a change with the ledger that it opens.
func (p *Partition) opening(ch *change) func(ledgers.ID) meta.Txn {
	return func(id ledgers.ID) meta.Txn {
		ch.head.Open, ch.head.OpenedMs = id, nowMs()
		return p.txn(*ch)
	}
}

func (p *Partition) openLedger() error {
	if err := p.chainLock.lock(p.ctx); err != nil {
		return err
	}
	defer p.chainLock.unlock()
	ch := change{head: p.chain.head}
	writer, err := p.manager.ledgers.Create(p.ctx, p.ledgerSpec(), (*ledgerObserver)(p), p.opening(&ch))
	if err != nil {
		return p.reloadIfOvertaken(fmt.Errorf("open a ledger: %w", err))
	}
	p.switchLedger(ch, writer.Revision(), writer)
	return nil
}

// switchLedger follows a committed change that closed a ledger, opened one, or both.
func (p *Partition) switchLedger(ch change, revision meta.Revision, writer *ledgers.Writer) {
	p.mu.Lock()
	if p.stopped {
		p.mu.Unlock()
		if writer != nil {
			writer.Abandon()
		}
		return
	}
	p.chain.apply(ch, revision)
	p.state.emptyOpen()
	p.confirmedMaxTimeMs = noTime
	p.open, p.sealing, p.inflight = nil, sealNone, nil
	if writer != nil {
		p.open = &openLedger{
			writer: writer, nextSnapshot: snapshotEveryBytes,
			quotaBytes: p.quotaLedgerBytes(), replicas: p.Settings().Namespace.Policy.LedgerReplicas,
		}
		if len(p.state.unstable) > 0 {
			p.open.nextSnapshot = 0 // So that the ledger alone tells where its aborted transactions began.
		}
	}
	answered := p.writeWaiting()
	p.upkeep.chain.wake()
	p.progressed()
	p.mu.Unlock()
	p.answerAll(answered)
}

// drain waits for the writes in flight. On full disks those wait for space, which may be in this
// very ledger. So there the partition reloads, and recovery seals the ledger without them.
func (p *Partition) drain() (writer *ledgers.Writer, reopen bool, err error) {
	for {
		ctx, cancel := context.WithTimeout(p.ctx, drainPatience)
		err = p.await(ctx, func() bool {
			writer, reopen = p.open.writer, p.sealing == sealAndOpen || len(p.waiting) > 0
			return len(p.inflight) == 0
		})
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			return writer, reopen, err
		}
		if p.stuckOnFullDisks(writer) {
			p.reload(errStuckOnFullDisks)
		}
	}
}

// stuckOnFullDisks is false where a recovery would wait too, which would also stop the reads.
func (p *Partition) stuckOnFullDisks(writer *ledgers.Writer) bool {
	ctx, cancel := context.WithTimeout(p.ctx, confirmTimeout)
	defer cancel()
	full := func(b ledgers.BookieStatus) bool { return b.Up && b.Status.FreeBytes == 0 }
	return p.manager.store.Available() && slices.ContainsFunc(p.manager.ledgers.Bookies(), full) && writer.Verify(ctx) == nil
}

// sealOpenLedger drains and closes the open ledger.
func (p *Partition) sealOpenLedger() error {
	writer, reopen, err := p.drain()
	if err != nil {
		return err
	}
	if err := p.chainLock.lock(p.ctx); err != nil {
		return err
	}
	defer p.chainLock.unlock()
	ch, err := p.planSeal()
	if err != nil {
		return err
	}
	p.manager.readers.Set(writer.ID(), writer.Reader())

	next, revision, err := p.closeLedger(writer, &ch, reopen)
	if err != nil {
		// The close may have been sent, so the ledger takes no more appends.
		p.reload(err)
		return err
	}
	p.manager.metrics.sealed.Inc()
	p.log(zerolog.DebugLevel).Uint64("ledger", uint64(writer.ID())).Int64("end", ch.head.SealedEnd).Msg("sealed ledger")
	p.switchLedger(ch, revision, next)
	return nil
}

func (p *Partition) closeLedger(writer *ledgers.Writer, ch *change, reopen bool) (*ledgers.Writer, meta.Revision, error) {
	if reopen {
		rolled := *ch
		next, err := writer.Roll(p.ctx, p.ledgerSpec(), (*ledgerObserver)(p), p.opening(&rolled))
		if err == nil {
			*ch = rolled
			return next, next.Revision(), nil
		}
		if !errors.Is(err, ledgers.ErrNotEnoughBookies) {
			return nil, 0, err
		}
	}
	revision, err := writer.Close(p.ctx, p.txn(*ch))
	return nil, revision, err
}

// planSeal returns the change that turns the open ledger, all of which is in the state and
// confirmed, into a segment. The caller holds chainLock.
func (p *Partition) planSeal() (change, error) {
	p.mu.Lock()
	p.state.prune(p.chain.Start, nowMs())
	sealed := segment{
		Base: p.chain.SealedEnd, End: p.state.next, Ledger: p.chain.Open,
		Bytes: p.state.openBytes, MaxTimeMs: p.state.openMaxTimeMs, SealedMs: nowMs(),
		Aborts: len(p.state.aborted), OpenFrom: p.chain.OpenFrom, OpenedMs: p.chain.OpenedMs, Origins: p.chain.Origins,
		Replicas: p.Settings().Namespace.Policy.LedgerReplicas,
	}
	if p.open != nil {
		sealed.Replicas = p.open.replicas
	}
	openFrom := p.state.lastStable(sealed.End)
	if sealed.Aborts > 0 {
		p.manager.aborts.Set(sealed.Ledger, p.state.aborted)
	}
	after := p.state
	after.emptyOpen()
	snapshot, origins := after.encode(), after.waypoint().text()
	p.mu.Unlock()

	ch := change{head: p.chain.head}
	ch.head.SealedEnd, ch.head.OpenFrom, ch.head.Open, ch.head.OpenedMs = sealed.End, openFrom, 0, 0
	if sealed.Base == sealed.End {
		ch.mark = sealed.holders()
		return ch, nil
	}
	ch.put, ch.head.Origins = []segment{sealed}, origins
	err := p.saveState(p.ctx, &ch, snapshot)
	return ch, err
}

// saveState adds a checkpoint to a change. The caller holds chainLock until that is committed.
func (p *Partition) saveState(ctx context.Context, ch *change, snapshot []byte) error {
	ch.checkpoint = &checkpoint{Snapshot: snapshot}
	if old := p.chain.checkpointLedger; old != 0 {
		ch.mark = append(ch.mark, dead{Ledger: old})
	}
	if len(snapshot) <= maxInlineCheckpointBytes {
		return nil
	}
	id, err := p.writeCheckpointLedger(ctx, snapshot)
	if errors.Is(err, ledgers.ErrNotEnoughBookies) && len(snapshot) <= maxStrandedCheckpointBytes {
		return nil
	}
	if err != nil {
		return fmt.Errorf("write a checkpoint: %w", err)
	}
	ch.checkpoint, ch.unmark = &checkpoint{Ledger: id}, append(ch.unmark, dead{Ledger: id})
	return nil
}

// writeCheckpointLedger stores a snapshot in a closed ledger, which is marked dead until the
// chain adopts it. The caller holds chainLock until then.
func (p *Partition) writeCheckpointLedger(ctx context.Context, snapshot []byte) (ledgers.ID, error) {
	ch := change{head: p.chain.head}
	written := make(checkpointObserver, 2)
	writer, err := p.manager.ledgers.Create(ctx, p.ledgerSpec(), written, func(id ledgers.ID) meta.Txn {
		ch.mark = []dead{{Ledger: id}}
		return p.txn(ch)
	})
	if err != nil {
		return 0, p.reloadIfOvertaken(err)
	}
	defer writer.Abandon()
	if err := p.committed(ch, writer.Revision(), nil); err != nil {
		return 0, err
	}
	writer.Append(ledgers.Record{Kind: kindSnapshot, Time: noTime, Class: bookie.ClassDrain, Payload: snapshot})
	select {
	case err = <-written:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err == nil {
		_, err = writer.Close(ctx, meta.Txn{})
	}
	return writer.ID(), p.reloadIfOvertaken(err)
}

// checkpointObserver has room for all that a ledger of one entry can say: a confirmation, and a failure.
type checkpointObserver chan error

func (o checkpointObserver) Confirmed(*ledgers.Writer, bookie.EntryID) { o <- nil }
func (o checkpointObserver) Failed(_ *ledgers.Writer, err error)       { o <- err }
