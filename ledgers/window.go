package ledgers

import (
	"math/bits"

	"github.com/terrace/terrace/bookie"
)

// slots is a set of places in an ensemble.
type slots uint16

func (s slots) has(slot int) bool { return s&(1<<slot) != 0 }
func (s slots) count() int        { return bits.OnesCount16(uint16(s)) }
func (s *slots) add(slot int)     { *s |= 1 << slot }
func (s *slots) remove(slot int)  { *s &^= 1 << slot }

// pending is an entry that is not confirmed yet.
type pending struct {
	entry bookie.Entry
	class bookie.Class
	// sent are the slots that have the entry or have yet to answer. Invariant: acked is within sent.
	sent, acked slots
}

// window decides which entries are confirmed. It does no I/O.
// Invariant: entries[i] has the ID confirmed+1+i, and confirmed never falls.
type window struct {
	ackQuorum int
	confirmed bookie.EntryID // Every entry up to here reached an ack quorum.
	entries   ring[pending]
	// held is set during an ensemble change. Until the store has the change, recovery may look
	// for an entry in either ensemble.
	held bool
}

func (w *window) at(id bookie.EntryID) *pending { return w.entries.at(int(id - w.confirmed - 1)) }

// onAnswer records a slot's answer for an entry that is not confirmed yet.
func (w *window) onAnswer(slot int, id bookie.EntryID, stored bool) {
	if stored {
		w.at(id).acked.add(slot)
	} else {
		w.at(id).sent.remove(slot)
	}
}

// confirmNext takes out the oldest entry, if that may be confirmed.
func (w *window) confirmNext() (pending, bool) {
	if w.held || w.entries.count == 0 || w.entries.at(0).acked.count() < w.ackQuorum {
		return pending{}, false
	}
	w.confirmed++
	return w.entries.pop(), true
}

// beginChange discards what a slot's bookie has acknowledged, holds confirmations until endChange,
// and returns the first entry of the new fragment.
func (w *window) beginChange(slot int) bookie.EntryID {
	w.held = true
	for i := range w.entries.count {
		w.entries.at(i).sent.remove(slot)
		w.entries.at(i).acked.remove(slot)
	}
	return w.confirmed + 1
}

func (w *window) endChange() { w.held = false }

// lacks reports whether a slot has yet to acknowledge some entry.
func (w *window) lacks(slot int) bool {
	for i := range w.entries.count {
		if !w.entries.at(i).acked.has(slot) {
			return true
		}
	}
	return false
}
