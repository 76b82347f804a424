package bookie

import (
	"errors"
	"fmt"
	"math"
	"sync"
)

// addOverheadBytes is what a queued entry is charged besides its payload.
const addOverheadBytes = 192

var (
	errQueueFull     = fmt.Errorf("%w: too many entries are waiting for its disk", ErrUnavailable)
	errBeingDeleted  = fmt.Errorf("%w: the ledger is being deleted", ErrUnavailable)
	errEntryChecksum = fmt.Errorf("%w: it arrived with a wrong checksum", ErrDamaged)
)

// pendingAdd is an accepted entry that has not been answered.
type pendingAdd struct {
	AddRequest
	done AddObserver
	next *pendingAdd
	// skip means that the entry is durable here already, and replaces that some copy is held.
	skip, replaces bool
}

var pendingAdds = sync.Pool{New: func() any { return new(pendingAdd) }}

// addList is entries of one ledger, in the order of their acceptance.
type addList struct {
	head, tail   *pendingAdd
	count, bytes int64 // The bytes are those of the encoded entries.
}

func (q *addList) push(add *pendingAdd) {
	if q.head == nil {
		q.head = add
	} else {
		q.tail.next = add
	}
	q.tail = add
	q.count++
	q.bytes += encodedBytes(&add.Entry)
}

// take removes entries from the front until they reach maxBytes.
func (q *addList) take(maxBytes int64) (taken addList) {
	if q.bytes <= maxBytes {
		taken, *q = *q, addList{}
		return taken
	}
	for q.head != nil && taken.bytes < maxBytes {
		add := q.head
		q.head, add.next = add.next, nil
		taken.push(add)
	}
	q.count, q.bytes = q.count-taken.count, q.bytes-taken.bytes
	return taken
}

// written yields the entries that need a write.
func (q *addList) written(yield func(*pendingAdd) bool) {
	for add := q.head; add != nil; add = add.next {
		if !add.skip && !yield(add) {
			return
		}
	}
}

func (q *addList) cost() int64 { return q.bytes + q.count*addOverheadBytes }

// answer tells the observers, and recycles the list. No lock may be held.
func (q *addList) answer(err error) {
	for add := q.head; add != nil; {
		done, id, next := add.done, add.Entry.ID, add.next
		*add = pendingAdd{}
		pendingAdds.Put(add)
		done.Added(id, err)
		add = next
	}
}

// Add implements Service.
func (b *Bookie) Add(request AddRequest, done AddObserver) {
	add := pendingAdds.Get().(*pendingAdd)
	add.AddRequest, add.done = request, done
	err := checkAdd(&add.AddRequest)
	b.mu.Lock()
	if err == nil {
		err = b.accept(add)
	}
	if err != nil {
		if errors.Is(err, errQueueFull) {
			b.metrics.overloads.Inc()
		}
		b.refusals.push(refusal{done, request.Entry.ID, err}, &b.running, b.closed)
		*add = pendingAdd{}
		pendingAdds.Put(add)
	}
	b.mu.Unlock()
}

func checkAdd(request *AddRequest) error {
	switch entry := &request.Entry; {
	case entry.ID < 0 || entry.ID == math.MaxInt64:
		return fmt.Errorf("entry ID %d is out of range", entry.ID)
	case len(entry.Payload) > MaxPayloadBytes:
		return fmt.Errorf("a payload of %d bytes is over the limit of %d", len(entry.Payload), MaxPayloadBytes)
	case request.Class > ClassRepair:
		return fmt.Errorf("entry class %d is unknown", request.Class)
	case !entry.Intact():
		return errEntryChecksum
	}
	return nil
}

func (b *Bookie) accept(add *pendingAdd) error {
	id := add.Entry.Ledger
	l := b.ledgers[id]
	cost := encodedBytes(&add.Entry) + addOverheadBytes
	switch {
	case b.closed:
		return errBookieClosed
	case add.Class != ClassRepair && b.isFenced(id):
		return ErrFenced
	case l != nil && l.deleting:
		return errBeingDeleted
	case b.stopped() != nil:
		return b.stopped()
	case b.queueIsFull(add.Account, cost):
		return errQueueFull
	}
	var dir *ledgerDir
	if l != nil {
		dir = l.dir
	} else {
		dir = b.chooseDir()
	}
	if !b.hasRoom(dir.volume, add.Class, cost) {
		return errDiskFull
	}
	if l == nil {
		l = newLedger(id, add.Account, dir)
		b.ledgers[id] = l
	}
	b.countQueued(l.account, cost)
	l.accepted++
	l.waiting.push(add)
	b.schedule(l)
	return nil
}

func (b *Bookie) isFenced(id LedgerID) bool {
	_, fenced := b.fences[id]
	return fenced || id < b.floor
}

// schedule queues the ledger for whichever writer has work to do on it. It is called, with b.mu
// held, after anything that might change that.
func (b *Bookie) schedule(l *ledger) {
	if !l.inJournalQueue && b.needsJournal(l) {
		l.inJournalQueue = true
		b.journalQueue.push(l)
		b.journalWake.Signal()
	}
	if !l.inFileQueue && b.needsFileWriter(l) {
		l.inFileQueue = true
		b.fileQueue.push(l)
		b.fileWake.Signal()
	}
}

// A ledger has one commit in flight at most. That keeps its entries in order, and lets a busy
// ledger gather enough to skip the journal again.
func (b *Bookie) needsJournal(l *ledger) bool {
	return l.waiting.head != nil && !l.committing && !b.skipsJournal(l)
}

func (b *Bookie) skipsJournal(l *ledger) bool {
	return l.dir.sharesDevice && !l.committing && l.waiting.bytes >= b.limits.directBytes
}

func (b *Bookie) needsFileWriter(l *ledger) bool {
	if l.writing || l.claims > 0 {
		return false
	}
	return b.skipsJournal(l) || b.bufferIsFull(l) && b.stopped() == nil && !l.deleted
}

// bufferIsFull has a threshold for each ledger, so that ledgers which fill at one pace do not
// all flush at once and hold up the journal.
func (b *Bookie) bufferIsFull(l *ledger) bool {
	const scatter = 0x9e3779b97f4a7c15
	share := int64(uint64(l.id) * scatter >> 56)
	return l.counted.bufferedBytes >= b.limits.flushBytes+b.limits.flushBytes*share/256
}
