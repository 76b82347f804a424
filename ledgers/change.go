package ledgers

import (
	"context"
	"errors"

	"github.com/terrace/terrace/bookie"
)

// change is an ensemble change on its way to the store.
type change struct {
	cancel context.CancelFunc
	done   chan struct{}
}

// replace begins to give a replica's slot to a spare, and reports whether it did.
func (w *Writer) replace(r *replica) bool {
	c := w.client
	generation := c.bookies.generation.Load()
	// Without the store a change would only hold up what the other replicas can still confirm.
	if w.state != writerOpen || w.change != nil || r.noSpareAt == generation || !c.store.Available() {
		return false
	}
	l := w.reader.ledger.Load()
	spare, found := pickSpare(c.bookies.candidates(), c.poolsOf(l), l.lastFragment().Ensemble, r.slot)
	if !found {
		r.noSpareAt = generation
		return false
	}
	select {
	case c.changes <- struct{}{}:
	default:
		return false
	}

	r.retire()
	w.replicas[r.slot] = nil
	first := w.window.beginChange(r.slot)
	ctx, cancel := context.WithCancel(c.tasks.ctx)
	w.change = &change{cancel: cancel, done: make(chan struct{})}
	started := c.tasks.start(func(context.Context) {
		changed := w.storeChange(ctx, first, r.slot, spare)
		w.mu.Lock()
		w.finishChange(changed, r.slot, c.bookies.load().byID[spare])
		w.notifyAndUnlock()
	})
	if !started {
		w.finishChange(nil, r.slot, nil)
	}
	return true
}

// storeChange returns the changed record, or nil if the ledger is no longer this writer's. An
// attempt that failed may yet be applied, so there is no way back to the old ensemble.
func (w *Writer) storeChange(ctx context.Context, first bookie.EntryID, slot int, spare bookie.ID) *ledger {
	for pause := minBackoff; ; pause = longer(pause) {
		l, err := w.client.update(ctx, w.reader.ledger.Load(), func(l *ledger) bool {
			if l.State != stateOpen {
				return false
			}
			l.replace(first, slot, spare)
			return true
		})
		if err == nil && l.State == stateOpen {
			return l
		}
		if err == nil || errors.Is(err, ErrNotFound) || !sleep(ctx, pause) {
			return nil
		}
	}
}

func (w *Writer) finishChange(l *ledger, slot int, spare *member) {
	w.change.cancel()
	close(w.change.done)
	w.change = nil
	<-w.client.changes
	switch {
	case w.state == writerStopped:
		return
	case l == nil && w.client.tasks.ctx.Err() != nil:
		w.stop()
		return
	case l == nil:
		w.fail()
		return
	}
	w.client.metrics.ensembleChanges.Inc()
	w.reader.ledger.Store(l)
	if w.window.confirmed != bookie.NoEntry {
		w.gaps.add(slot)
	}
	w.replicas[slot] = newReplica(w, spare, slot)
	w.replicas[slot].resume()
	w.window.endChange()
	w.confirm()
}
