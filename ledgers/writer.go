package ledgers

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/meta"
)

// minGapAge is how old a ledger must be for a gap to make it degraded, so that a bookie which
// keeps falling behind does not cause a roll each time.
const minGapAge = 5 * time.Second

// Record is what a writer appends. The payload is at most bookie.MaxPayloadBytes, and must never
// change afterwards: a replica that lags is sent it after it has been confirmed.
type Record struct {
	Kind uint8
	// Position must not fall within a ledger. Time may.
	Position, Time int64
	Origin         bookie.Origin
	// Class is bookie.ClassNormal or bookie.ClassDrain.
	Class   bookie.Class
	Payload []byte
}

// Observer learns what becomes of a writer's entries. Its methods are called one at a time for one
// writer, with no lock of this package held, and never from inside Append. They may call Append,
// and must not wait for I/O.
type Observer interface {
	// Confirmed says that every entry up to through is durable on an ack quorum. Calls may
	// coalesce, and through always rises.
	Confirmed(w *Writer, through bookie.EntryID)
	// Failed is the last call, and err is ErrFenced. A writer that merely lacks bookies does not
	// fail: it keeps its entries and keeps trying, so its caller must bound what is unconfirmed.
	Failed(w *Writer, err error)
}

type writerState uint8

const (
	writerOpen    writerState = iota
	writerSealed              // A close may have been sent, so it takes no more entries.
	writerClosed              // The store has the close.
	writerStopped             // Fenced or abandoned.
)

// Writer appends to one open ledger. It has no goroutine and no timer.
type Writer struct {
	client   *Client
	observer Observer
	account  bookie.Account
	created  meta.Revision
	openedAt time.Time
	reader   Reader         // Holds the ledger's record, and the last confirmed entry.
	next     bookie.EntryID // Belongs to the caller of Append.

	mu       sync.Mutex
	state    writerState
	window   window
	replicas []*replica // By slot. Nil where it is vacant, or being changed.
	gaps     slots      // Those that lack confirmed entries which this writer will not send.
	change   *change    // The ensemble change under way.

	notified   bookie.EntryID
	notifying  bool
	owesFailed bool
}

func newWriter(c *Client, l *ledger, observer Observer) *Writer {
	ensemble := l.lastFragment().Ensemble
	w := &Writer{
		client: c, observer: observer, account: l.Account, created: l.revision, openedAt: time.Now(),
		window:   window{ackQuorum: l.AckQuorum, confirmed: bookie.NoEntry},
		replicas: make([]*replica, len(ensemble)), notified: bookie.NoEntry,
	}
	w.reader.init(c, l, bookie.NoEntry)
	w.reader.writing.Store(true)

	w.mu.Lock()
	defer w.mu.Unlock()
	list := c.bookies.load()
	for slot, id := range ensemble {
		if id != vacant {
			w.replicas[slot] = newReplica(w, list.byID[id], slot)
		}
	}
	return w
}

// ID returns the ledger's ID.
func (w *Writer) ID() ID { return w.reader.id }

// Revision returns the revision of the transaction that created the ledger.
func (w *Writer) Revision() meta.Revision { return w.created }

// Ensemble returns the bookies that the writer sends to. The caller must not change it.
func (w *Writer) Ensemble() []bookie.ID { return w.reader.ledger.Load().lastFragment().Ensemble }

// Reader reads the entries that this writer has confirmed, also after it has closed or failed.
// It needs no store while the writer is open.
func (w *Writer) Reader() *Reader { return &w.reader }

// Append sends a record to the replicas and returns its entry's ID, without waiting. After Close,
// Roll, Abandon or a failure, the record is dropped and never confirmed.
func (w *Writer) Append(record Record) bookie.EntryID {
	p := pending{entry: bookie.Entry{
		Ledger: w.ID(), ID: w.next, Confirmed: w.reader.Last(),
		Kind: record.Kind, Position: record.Position, Time: record.Time, Origin: record.Origin,
		Payload: record.Payload,
	}}
	if record.Class == bookie.ClassDrain { // Never ClassRepair, which would pass a fence.
		p.class = bookie.ClassDrain
	}
	p.entry.Seal()
	w.next++

	w.mu.Lock()
	defer w.mu.Unlock()
	if w.state == writerOpen {
		for _, r := range w.replicas {
			if r != nil && !r.paused {
				r.sendPending(&p)
			}
		}
		w.window.entries.push(p)
	}
	return p.entry.ID
}

// confirm moves the entries that have their quorum out of the window.
func (w *Writer) confirm() {
	for {
		p, ok := w.window.confirmNext()
		if !ok {
			return
		}
		for slot, r := range w.replicas {
			if r != nil && !p.acked.has(slot) {
				r.owe(&p)
			}
		}
		w.reader.last.Store(int64(w.window.confirmed))
	}
}

// notifyAndUnlock tells the observer what is new. If another goroutine is already doing so, that
// one takes the news along.
func (w *Writer) notifyAndUnlock() {
	defer w.mu.Unlock()
	if w.notifying {
		return
	}
	w.notifying = true
	for w.notified < w.window.confirmed || w.owesFailed {
		if through := w.window.confirmed; w.notified < through {
			w.notified = through
			w.mu.Unlock()
			w.observer.Confirmed(w, through)
		} else {
			w.owesFailed = false
			w.mu.Unlock()
			w.observer.Failed(w, w.errFenced())
		}
		w.mu.Lock()
	}
	w.notifying = false
}

func (w *Writer) errFenced() error { return fmt.Errorf("ledger %d: %w", w.ID(), ErrFenced) }

// fail stops a writer that has lost its ledger.
func (w *Writer) fail() {
	if w.state == writerOpen || w.state == writerSealed {
		w.owesFailed = true
		w.stop()
	}
}

func (w *Writer) stop() {
	w.state = writerStopped
	w.reader.writing.Store(false)
	w.window.entries = ring[pending]{}
	for _, r := range w.replicas {
		if r != nil {
			r.retire()
		}
	}
	if w.change != nil {
		w.change.cancel()
	}
}

// Abandon stops the writer and frees its entries. Unless it was closed, the ledger stays open, for
// recovery. The observer hears nothing more, apart from a call that is under way.
func (w *Writer) Abandon() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.state != writerClosed {
		w.stop()
	}
	w.notified, w.owesFailed = w.window.confirmed, false
}

// Verify asks the bookies, not the store, whether the ledger is still this writer's. Nil means that
// no recovery had finished when the call began. ErrFenced means that one has begun. Any other
// error leaves it unknown.
func (w *Writer) Verify(ctx context.Context) error {
	w.mu.Lock()
	state, needed := w.state, w.window.ackQuorum
	var ensemble []*member
	for _, r := range w.replicas {
		// A slot that is being changed does not count, since recovery may go by either ensemble.
		if r != nil {
			ensemble = append(ensemble, r.member)
		}
	}
	w.mu.Unlock()
	switch state {
	case writerClosed, writerStopped:
		return w.errFenced()
	case writerSealed:
		// If the close went through, a new owner has taken over without fencing anything.
		return fmt.Errorf("ledger %d cannot be verified while it is being closed", w.ID())
	}

	calls := newFanOut[[]bookie.Holding](ctx, w.client)
	defer calls.stop()
	for slot, m := range ensemble {
		calls.once(slot, func(ctx context.Context) ([]bookie.Holding, error) { return m.inspect(ctx, []ID{w.ID()}) })
	}
	for range ensemble {
		answer, ok := calls.next(nil)
		switch {
		case !ok || answer.err != nil:
		case answer.value[0].Fenced:
			w.mu.Lock()
			w.fail()
			w.mu.Unlock()
			// Not on this goroutine, whose caller may hold a lock that the observer takes.
			w.client.tasks.start(func(context.Context) { w.mu.Lock(); w.notifyAndUnlock() })
			return w.errFenced()
		default:
			if needed--; needed == 0 {
				return nil
			}
		}
	}
	return calls.failure(fmt.Sprintf("verifying ledger %d", w.ID()))
}

// Degraded reports whether the owner should roll: this ledger has fewer good copies than a new one
// would get. A copy is not good if it has a gap or damage, or if its bookie is draining, forgotten,
// long down or in the wrong pool. Repair mends only closed ledgers. The call is cheap, and never waits.
func (w *Writer) Degraded() bool {
	w.mu.Lock()
	open, gaps := w.state == writerOpen && w.change == nil, w.gaps
	w.mu.Unlock()
	if !open {
		return false
	}
	l, list, now := w.reader.ledger.Load(), w.client.bookies.load(), time.Now()
	if w.client.shouldLeave(l) {
		return true
	}
	if now.Sub(w.openedAt) < minGapAge {
		gaps = 0
	}
	ensemble := l.lastFragment().Ensemble
	good := 0
	for slot, id := range ensemble {
		m := list.byID[id]
		if m != nil && !gaps.has(slot) && !m.lost(now) && m.info.Load().State == BookieActive &&
			!slices.Contains(m.health.Load().status.Damaged, l.id) {
			good++
		}
	}
	wanted, ackQuorum := len(ensemble), l.AckQuorum
	if l.Auto && list.replicated && wanted < autoReplicas {
		wanted, ackQuorum = autoReplicas, max(ackQuorum, autoAckQuorum)
	}
	if good == wanted {
		return false
	}
	available := 0
	for _, m := range list.members {
		if m.condition() == healthy && poolRank(w.client.poolsOf(l), m.info.Load().Pool) >= 0 && !w.client.lag.exhausted(m) {
			available++
		}
	}
	return available > good && available >= ackQuorum
}
