package partition

import (
	"fmt"
	"slices"
	"sort"
)

const (
	noSequence = -1
	noOffset   = -1
	// maxLedgerAborts rolls a ledger early, because its snapshots list all its aborts.
	maxLedgerAborts = 20_000
)

// AbortedTxn is a producer's records from FirstOffset up to its abort marker at LastOffset.
type AbortedTxn struct {
	ProducerID, FirstOffset, LastOffset int64
}

// claim is on what authority a batch is appended.
type claim struct {
	guard          TxnGuard
	marker, bumped bool
}

func (p *producer) inTxn() bool { return p.txnFirst != noOffset }

// checkTxn holds a batch to its producer's transaction. The producer may be nil.
func checkTxn(p *producer, h batchHeader, c claim) error {
	if p == nil {
		p = newProducer()
	}
	switch {
	case h.control != c.marker || h.transactional != (c.marker || c.guard.taken):
		return fmt.Errorf("%w: producer %d was not verified", ErrInvalidTxnState, h.producerID)
	case h.control && h.coordinatorEpoch < p.coordinatorEpoch && h.coordinatorEpoch >= 0:
		// A negative one is an operator's abort of a hanging transaction.
		return fmt.Errorf("%w: epoch %d, after %d", ErrCoordinatorFenced, h.coordinatorEpoch, p.coordinatorEpoch)
	case h.control && c.bumped && p.inTxn() && h.producerEpoch == p.epoch:
		return fmt.Errorf("%w: producer %d has begun its next transaction", ErrStaleProducerEpoch, h.producerID)
	case h.control:
	case h.transactional && c.guard.markerEnd != p.markerEnd:
		return fmt.Errorf("%w: producer %d's has ended", ErrInvalidTxnState, h.producerID)
	case !h.transactional && p.inTxn():
		return fmt.Errorf("%w: producer %d sent a plain batch inside one", ErrInvalidTxnState, h.producerID)
	}
	return nil
}

// txnSpan is a transaction that is open, or whose marker may not be durable yet.
type txnSpan struct {
	first  int64
	marker int64 // noOffset while it is open.
}

// applyTxn follows a transactional batch or a marker, and returns the transaction that it aborts.
func (s *logState) applyTxn(p *producer, h batchHeader) (aborted *AbortedTxn) {
	if !h.control {
		if !p.inTxn() {
			p.txnFirst, p.txnCopied = h.baseOffset, h.origin.Cluster != 0
			s.unstable = append(s.unstable, txnSpan{h.baseOffset, noOffset})
		}
		return nil
	}
	if p.inTxn() {
		i := sort.Search(len(s.unstable), func(i int) bool { return s.unstable[i].first >= p.txnFirst })
		s.unstable[i].marker = h.baseOffset
		if !h.commit {
			aborted = &AbortedTxn{h.producerID, p.txnFirst, h.baseOffset}
			s.aborted = append(s.aborted, *aborted)
		}
	}
	p.txnFirst, p.markerEnd, p.coordinatorEpoch = noOffset, h.endOffset(), max(p.coordinatorEpoch, h.coordinatorEpoch)
	return aborted
}

// settle forgets the transactions whose markers lie below the high watermark.
func (s *logState) settle(end int64) {
	s.unstable = slices.DeleteFunc(s.unstable, func(t txnSpan) bool { return t.marker != noOffset && t.marker < end })
}

// lastStable is the first offset whose fate is not durable. The state is settled up to end.
func (s *logState) lastStable(end int64) int64 {
	if len(s.unstable) > 0 {
		return min(end, s.unstable[0].first)
	}
	return end
}

// overlapping appends those of a list, which is in the order of its markers, that overlap [from, to).
func overlapping(dst, aborted []AbortedTxn, from, to int64) []AbortedTxn {
	for _, txn := range aborted[sort.Search(len(aborted), func(i int) bool { return aborted[i].LastOffset >= from }):] {
		if txn.FirstOffset < to {
			dst = append(dst, txn)
		}
	}
	return dst
}
