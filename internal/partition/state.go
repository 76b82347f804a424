package partition

import (
	"math"
	"slices"
	"sort"

	"github.com/terrace/terrace/internal/recordbatch"
)

// noTime is below every timestamp, so no seek by time selects an entry that carries it.
const noTime = math.MinInt64

// epochStart is the first offset that a leader epoch wrote.
type epochStart struct {
	epoch  int32
	offset int64
	writer Writer // Zero if it is this partition.
}

// logState is all that follows from the batches of a partition. It does no I/O, and is the
// same whether the batches were appended here or replayed.
type logState struct {
	next      int64        // The offset that the next record takes.
	epochs    []epochStart // Both fields rise. Epochs that wrote nothing are left out.
	producers producers
	unstable  []txnSpan // By rising first offset.
	// largestBytes is the size of the largest batch ever, which readers must have room for.
	largestBytes int64
	// The rest describes the batches of the open ledger.
	openBytes     int64
	openMaxTimeMs int64
	aborted       []AbortedTxn

	replicaState
}

func newLogState() logState { return logState{openMaxTimeMs: noTime} }

func headerOf(batch recordbatch.Batch) batchHeader {
	h := batchHeader{
		baseOffset:    batch.BaseOffset(),
		records:       batch.LastOffsetDelta() + 1,
		leaderEpoch:   batch.LeaderEpoch(),
		maxTimeMs:     batch.MaxTimestamp(),
		bytes:         int32(len(batch)),
		producerID:    batch.ProducerID(),
		producerEpoch: batch.ProducerEpoch(),
		baseSequence:  batch.BaseSequence(),
		transactional: batch.IsTransactional(),
		control:       batch.IsControl(),
	}
	if h.control {
		marker, _ := ParseMarker(batch) // They are checked before they are written.
		h.commit, h.coordinatorEpoch = marker.Commit, marker.CoordinatorEpoch
	}
	return h
}

// apply accounts for a batch that has its offsets, and returns the transaction that it aborts.
func (s *logState) apply(h batchHeader, nowMs int64) (aborted *AbortedTxn) {
	if n := len(s.epochs); n == 0 || s.epochs[n-1].epoch < h.leaderEpoch {
		s.epochs = append(s.epochs, epochStart{epoch: h.leaderEpoch, offset: h.baseOffset})
	}
	if h.producerID >= 0 {
		if p := s.producers.record(h, nowMs); h.transactional {
			aborted = s.applyTxn(p, h)
		}
	}
	s.applyOrigin(h)
	s.next = h.endOffset()
	s.largestBytes = max(s.largestBytes, int64(h.bytes))
	s.openBytes += int64(h.bytes)
	s.openMaxTimeMs = max(s.openMaxTimeMs, h.maxTimeMs)
	return aborted
}

// emptyOpen starts the account of the next ledger.
func (s *logState) emptyOpen() { s.openBytes, s.openMaxTimeMs, s.aborted = 0, noTime, nil }

// prune drops what no request can need any more.
func (s *logState) prune(startOffset, nowMs int64) {
	s.producers.expire(nowMs)
	first := s.epochIndex(startOffset)
	if len(s.origins)+len(s.sent) > 0 {
		first -= spareReigns
	}
	if first > 0 {
		s.epochs = slices.Delete(s.epochs, 0, first)
	}
}

// epochIndex finds the epoch that wrote an offset, or -1.
func (s *logState) epochIndex(offset int64) int {
	return sort.Search(len(s.epochs), func(i int) bool { return s.epochs[i].offset > offset }) - 1
}

// epochAt is the epoch that wrote an offset, or that will: current, from end on.
func (s *logState) epochAt(offset, end int64, current int32) int32 {
	if i := s.epochIndex(offset); i >= 0 && offset < end {
		return s.epochs[i].epoch
	}
	return current
}

// epochEnd answers OffsetForLeaderEpoch: the greatest epoch up to the one asked for, and where
// the next begins. Only a copy that has diverged loses records that a client saw, so elsewhere an
// answer below a client's position would be wrong.
func (s *logState) epochEnd(asked int32, end int64, current int32) (int32, int64) {
	switch {
	case asked < 0 || asked > current:
		return -1, -1
	case asked == current:
		return current, end
	}
	after := sort.Search(len(s.epochs), func(i int) bool { return s.epochs[i].epoch > asked })
	if after < len(s.epochs) {
		end = min(end, s.epochs[after].offset)
	}
	if after == 0 {
		return asked, end
	}
	return s.epochs[after-1].epoch, end
}
