package partition

import (
	"context"
	"fmt"
	"slices"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/ledgers"
	"github.com/terrace/terrace/offload"
)

const (
	// snapshotEveryBytes bounds what a new owner replays. Large snapshots are spaced further,
	// so that they stay a small part of the ledger.
	snapshotEveryBytes = 4 << 20
	snapshotSpacing    = 32
	// pendingOverheadBytes is roughly what an append costs in memory beside its batch.
	pendingOverheadBytes = 512
	// namespacePendingShare is how many times the free part of the budget a namespace may hold.
	namespacePendingShare = 3
)

var (
	errBacklog  = fmt.Errorf("%w: too many bytes are waiting for the bookies", ErrUnavailable)
	errTooLarge = fmt.Errorf("%w: a batch may have %d bytes, whatever max.message.bytes says",
		recordbatch.ErrTooLarge, bookie.MaxPayloadBytes)
)

// openLedger is the ledger that takes a partition's appends.
type openLedger struct {
	writer       *ledgers.Writer
	nextSnapshot int64 // In logState.openBytes.
	quotaBytes   int64 // The size at which the namespace's quotas roll it.
	leastBytes   int64 // No size rolls it sooner, or a large snapshot in each ledger would dwarf its records.
	replicas     int   // As the policy had it.
}

func (o *openLedger) rollBytes(settings *Settings) int64 {
	return max(min(settings.LedgerMaxBytes, o.quotaBytes), o.leastBytes)
}

// pendingAppend is an append that has not been answered.
type pendingAppend struct {
	batch  recordbatch.Batch
	class  bookie.Class
	done   AppendObserver
	claim  claim
	aborts *AbortedTxn
	entry  bookie.EntryID // The entry whose confirmation answers it.
	retry  bool           // The batch was not written, because its first copy was.
	result Appended
	err    error
	copied *copied // Nil for a local append.
	origin offload.Origin
}

func (a *pendingAppend) memoryBytes() int64 { return int64(len(a.batch)) + pendingOverheadBytes }

// Append gives a validated batch its offsets, and tells done once it is durable or has failed.
// The batch is the partition's from here on. Append never blocks, and appends take effect in the
// order of the calls. Done may be told before Append returns, or, while bookies are down, very late.
func (p *Partition) Append(batch recordbatch.Batch, class bookie.Class, done AppendObserver) {
	p.append(pendingAppend{batch: batch, class: class, done: done})
}

func (p *Partition) append(a pendingAppend) {
	p.traffic.count(a.batch)
	hadRoom := p.charge(a.memoryBytes())

	p.mu.Lock()
	pending := false
	switch {
	case p.stopped:
		a.err = ErrNotOwner
	case p.topic.topic.Load().ReadOnly:
		a.err = cluster.ErrReadOnly
	case !a.claim.marker && !p.admitsLocal(&a, p.Settings()): // Or a copy would open a ledger for it.
	case len(a.batch) > bookie.MaxPayloadBytes:
		a.err = errTooLarge
	case !hadRoom:
		a.err = errBacklog
		p.state.producers.turnedAway(a.batch.ProducerID())
	default:
		pending = p.submit(&a)
	}
	p.mu.Unlock()

	if !pending {
		p.answer(&a)
	}
}

// submit writes an append or queues it, and reports whether its answer has to wait. The caller holds mu.
func (p *Partition) submit(a *pendingAppend) bool {
	if p.writable() {
		return p.write(a)
	}
	p.waiting = append(p.waiting, *a)
	p.drive()
	return true
}

// Decline takes the place of Append for a batch that a quota refuses, and tells done before it
// returns. A retry of a batch that is already written succeeds all the same: a final error would
// tell its producer that the records are not in the log.
func (p *Partition) Decline(batch recordbatch.Batch, refusal error, done AppendObserver) {
	p.mu.Lock()
	result, err := p.decline(headerOf(batch), refusal)
	p.mu.Unlock()
	done.Appended(result, err)
}

func (p *Partition) decline(header batchHeader, refusal error) (Appended, error) {
	switch passive := p.Settings().Refusal; {
	case p.stopped:
		return Appended{}, ErrNotOwner
	case passive != nil: // A first copy here may be part of a tail that is set aside.
		return Appended{}, passive
	case header.producerID < 0:
		return Appended{}, refusal
	}
	first, _ := p.state.producers.check(header, claim{}) // Any other fault shows when the batch is admitted.
	p.state.producers.turnedAway(header.producerID)
	sameProducer := func(a pendingAppend) bool { return a.batch.ProducerID() == header.producerID }
	switch {
	case p.loaded && first != nil && first.baseOffset < p.end:
		return Appended{first.baseOffset, first.maxTimeMs, p.chain.Start}, nil
	case !p.loaded || first != nil || slices.ContainsFunc(p.waiting, sameProducer):
		p.drive()
		return Appended{}, fmt.Errorf("%w: %s", ErrUnavailable, refusal.Error()) // A first copy may yet be written.
	}
	return Appended{}, refusal
}

// charge counts bytes as pending, and reports whether there was room before. A partition or a
// namespace has room in proportion to what is still free, so one that is stuck leaves some to others.
func (p *Partition) charge(bytes int64) (hadRoom bool) {
	free := p.manager.maxPendingBytes - (p.manager.pendingBytes.Add(bytes) - bytes)
	own, namespace := p.pendingBytes.Add(bytes)-bytes, p.topic.namespacePending.local.Add(bytes)-bytes
	return own <= free && namespace <= namespacePendingShare*free
}

// AppendWait appends and waits for the outcome. If the context ends first, the batch may still
// become durable.
func (p *Partition) AppendWait(ctx context.Context, batch recordbatch.Batch, class bookie.Class) (Appended, error) {
	return Wait(ctx, func(done AppendObserver) { p.Append(batch, class, done) })
}

// Wait is AppendWait for any kind of append.
func Wait(ctx context.Context, start func(done AppendObserver)) (Appended, error) {
	done := make(appendWaiter, 1)
	start(done)
	select {
	case outcome := <-done:
		return outcome.result, outcome.err
	case <-ctx.Done():
		return Appended{}, ctx.Err()
	}
}

type appendOutcome struct {
	result Appended
	err    error
}

type appendWaiter chan appendOutcome

func (w appendWaiter) Appended(result Appended, err error) { w <- appendOutcome{result, err} }

// writable implies that nothing is waiting: whoever makes it true sends those first.
func (p *Partition) writable() bool { return p.open != nil && p.sealing == sealNone }

// write sends a batch to the open ledger, and reports whether its answer has to wait.
// The state runs ahead of the disks: if the ledger fails, the partition stops.
func (p *Partition) write(a *pendingAppend) bool {
	if a.copied != nil {
		return p.writeCopied(a)
	}
	if !p.admitsLocal(a, p.Settings()) {
		return false
	}
	a.batch.SetBaseOffset(p.state.next)
	a.batch.SetLeaderEpoch(p.ownership.Epoch)
	header := headerOf(a.batch)
	first, err := p.state.producers.check(header, a.claim)
	switch {
	case err != nil:
		a.err = err
		return false
	case first != nil:
		a.retry, a.result = true, Appended{first.baseOffset, first.maxTimeMs, p.chain.Start}
		if first.baseOffset < p.end {
			return false
		}
		a.entry = p.inflight[len(p.inflight)-1].entry
		p.inflight = append(p.inflight, *a)
		return true
	}
	p.send(a, header)
	return true
}

// send hands the open ledger a batch that has its offsets.
func (p *Partition) send(a *pendingAppend, header batchHeader) {
	open, settings := p.open, p.Settings()
	if p.state.openBytes >= open.nextSnapshot || p.unsaved {
		p.writeSnapshot(a.class)
	}
	if p.state.openBytes == 0 {
		p.upkeep.chain.wake() // Retention has a first timestamp to go by.
	}
	a.aborts, a.origin = p.state.apply(header, nowMs()), header.origin
	a.entry = open.writer.Append(ledgers.Record{
		Kind: kindBatch, Position: header.endOffset() - 1, Time: header.maxTimeMs, Class: a.class, Payload: a.batch,
		Origin: entryOrigin(header.origin),
	})
	a.result = Appended{header.baseOffset, header.maxTimeMs, p.chain.Start}
	p.inflight = append(p.inflight, *a)
	if settings.Role == RoleActive {
		p.noteWaypoint(header.bytes)
	}

	if p.state.openBytes >= open.rollBytes(settings) || len(p.state.aborted) >= maxLedgerAborts {
		p.requestSeal(sealAndOpen)
	}
}

// writeSnapshot comes before a batch and never after one, so that a ledger with no batch in
// flight has nothing in flight.
func (p *Partition) writeSnapshot(class bookie.Class) {
	snapshot := p.state.encode()
	p.unsaved = false
	p.open.writer.Append(ledgers.Record{
		Kind: kindSnapshot, Position: p.state.next - 1, Time: noTime, Class: class, Payload: snapshot,
	})
	p.open.nextSnapshot = p.state.openBytes + max(snapshotEveryBytes, snapshotSpacing*int64(len(snapshot)))
	if len(snapshot) > minLedgerBytes {
		p.open.leastBytes = int64(len(snapshot))
	}
}

// writeWaiting sends what has waited, until the ledger is full. It returns the appends that can
// be answered at once, for the caller to do so without mu.
func (p *Partition) writeWaiting() []pendingAppend {
	var answered []pendingAppend
	for len(p.waiting) > 0 && p.writable() {
		a := p.waiting[0]
		p.waiting[0], p.waiting = pendingAppend{}, p.waiting[1:]
		if !p.write(&a) {
			answered = append(answered, a)
		}
	}
	if len(p.waiting) == 0 {
		p.waiting = nil
	}
	return answered
}

func (p *Partition) answer(a *pendingAppend) {
	if a.copied == nil {
		p.charge(-a.memoryBytes())
	} else if p.topic.namespacePending.copied.Add(-a.memoryBytes()); a.err != nil {
		a.copied.intake.cancel(a.err)
	}
	a.done.Appended(a.result, a.err)
}

func (p *Partition) answerAll(appends []pendingAppend) {
	for i := range appends {
		p.answer(&appends[i])
	}
}

func (p *Partition) refuse(appends []pendingAppend, err error) {
	for i := range appends {
		appends[i].result, appends[i].err = Appended{}, err
	}
	p.answerAll(appends)
}

// ledgerObserver is a Partition as its open ledger sees it.
type ledgerObserver Partition

// Confirmed makes batches readable, and then answers their producers.
func (o *ledgerObserver) Confirmed(writer *ledgers.Writer, through bookie.EntryID) {
	p := (*Partition)(o)
	p.mu.Lock()
	if p.open == nil || p.open.writer != writer {
		p.mu.Unlock()
		return
	}
	n := 0
	for ; n < len(p.inflight) && p.inflight[n].entry <= through; n++ {
		if a := &p.inflight[n]; !a.retry {
			p.end = a.batch.LastOffset() + 1
			p.confirmedMaxTimeMs = max(p.confirmedMaxTimeMs, a.result.MaxTimeMs)
			p.manager.tails.add(p, a.batch, a.origin, a.aborts)
			if a.batch.IsControl() {
				p.settle()
			}
		}
	}
	var scratch [8]pendingAppend
	confirmed := append(scratch[:0], p.inflight[:n]...)
	p.inflight = slices.Delete(p.inflight, 0, n)
	p.progressed()
	p.unlockAndNotify()
	p.answerAll(confirmed)
}

// settle follows a durable marker. The caller holds mu.
func (p *Partition) settle() {
	heldBack := p.state.lastStable(p.end) < p.chain.SealedEnd
	if p.state.settle(p.end); heldBack {
		p.upkeep.chain.wake() // A sealed segment may have become stable, and so fit to offload.
	}
}

// Failed means that another owner has fenced the ledger.
func (o *ledgerObserver) Failed(_ *ledgers.Writer, err error) { (*Partition)(o).reload(err) }
