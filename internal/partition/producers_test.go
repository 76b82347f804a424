package partition

import (
	"errors"
	"math"
	"testing"
)

// sender appends to a logState as a partition does.
type sender struct {
	state logState
	nowMs int64
}

func (s *sender) send(id int64, epoch int16, sequence, records int32) (offset int64, retry bool, err error) {
	h := batchHeader{baseOffset: s.state.next, records: records, producerID: id, producerEpoch: epoch, baseSequence: sequence}
	first, err := s.state.producers.check(h, claim{})
	switch {
	case err != nil:
		return -1, false, err
	case first != nil:
		return first.baseOffset, true, nil
	}
	s.state.apply(h, s.nowMs)
	return h.baseOffset, false, nil
}

func TestProducerSequences(t *testing.T) {
	type step struct {
		epoch             int16
		sequence, records int32
		offset            int64
		retry             bool
		err               error
	}
	for name, steps := range map[string][]step{
		"the last five batches may be retried": {
			{0, 0, 2, 0, false, nil}, {0, 2, 1, 2, false, nil}, {0, 3, 1, 3, false, nil},
			{0, 4, 1, 4, false, nil}, {0, 5, 1, 5, false, nil},
			{0, 0, 2, 0, true, nil}, {0, 5, 1, 5, true, nil},
			{0, 6, 1, 6, false, nil},
			{0, 0, 2, -1, false, ErrOutOfOrderSequence}, {0, 2, 1, 2, true, nil},
		},
		"a gap or an overlap is refused": {
			{0, 0, 2, 0, false, nil},
			{0, 3, 1, -1, false, ErrOutOfOrderSequence}, {0, 0, 3, -1, false, ErrOutOfOrderSequence},
			{0, 2, 1, 2, false, nil},
		},
		"a second batch cannot overtake the first": {
			{0, 2, 1, -1, false, ErrSendAgain}, {0, 0, 2, 0, false, nil}, {0, 2, 1, 2, false, nil},
		},
		"a stranger starts with the oldest batch that it repeats": {
			{0, 8, 1, -1, false, ErrSendAgain}, {0, 7, 1, -1, false, ErrSendAgain}, {0, 8, 1, -1, false, ErrSendAgain},
			{0, 7, 1, 0, false, nil}, {0, 8, 1, 1, false, nil},
		},
		"a new epoch starts at zero and fences the old": {
			{0, 0, 1, 0, false, nil}, {1, 1, 1, -1, false, ErrOutOfOrderSequence}, {1, 0, 1, 1, false, nil},
			{0, 1, 1, -1, false, ErrStaleProducerEpoch}, {0, 0, 1, -1, false, ErrStaleProducerEpoch},
		},
		"sequences wrap between batches": {
			{0, 0, math.MaxInt32, 0, false, nil}, {0, math.MaxInt32, 1, math.MaxInt32, false, nil},
			{0, 0, 1, math.MaxInt32 + 1, false, nil},
		},
		"sequences wrap inside a batch": {
			{0, 0, math.MaxInt32, 0, false, nil}, {0, math.MaxInt32, 3, math.MaxInt32, false, nil},
			{0, 2, 1, math.MaxInt32 + 3, false, nil},
		},
	} {
		t.Run(name, func(t *testing.T) {
			var s sender
			for i, want := range steps {
				offset, retry, err := s.send(7, want.epoch, want.sequence, want.records)
				if offset != want.offset || retry != want.retry || !errors.Is(err, want.err) {
					t.Fatalf("step %d: got offset %d, retry %v, %v; want %+v", i, offset, retry, err, want)
				}
			}
		})
	}
}

func TestSilentProducerExpires(t *testing.T) {
	var s sender
	_, _, _ = s.send(7, 0, 0, 1)
	for afterMs, want := range []int{1, 0} {
		s.state.prune(0, producerExpiry.Milliseconds()+int64(afterMs))
		if got := len(s.state.producers.byID); got != want {
			t.Errorf("%d ms past the expiry: %d producers, want %d", afterMs, got, want)
		}
	}
}

func TestProducersAreBounded(t *testing.T) {
	var s sender
	for id := range int64(maxProducers + 1) {
		s.nowMs++
		_, _, _ = s.send(id, 0, 0, 1)
	}
	byID := s.state.producers.byID
	if len(byID) > maxProducers || byID[0] != nil || byID[maxProducers-1] == nil {
		t.Errorf("%d producers remain; the oldest: %v, a recent one: %v", len(byID), byID[0], byID[maxProducers-1])
	}
}

func TestEpochEnd(t *testing.T) {
	// Epoch 2 wrote offsets 10 to 19, and epoch 5 wrote 20 to 29. The current one, 7, has not written.
	state := logState{epochs: []epochStart{{epoch: 2, offset: 10}, {epoch: 5, offset: 20}}}
	for asked, want := range map[int32][2]int64{
		-1: {-1, -1}, 0: {0, 10}, 2: {2, 20}, 4: {2, 20}, 5: {5, 30}, 6: {5, 30}, 7: {7, 30}, 8: {-1, -1},
	} {
		if epoch, end := state.epochEnd(asked, 30, 7); [2]int64{int64(epoch), end} != want {
			t.Errorf("epoch %d: got %d and %d, want %v", asked, epoch, end, want)
		}
	}
	for offset, want := range map[int64]int32{10: 2, 19: 2, 20: 5, 29: 5, 30: 7} {
		if got := state.epochAt(offset, 30, 7); got != want {
			t.Errorf("offset %d: got epoch %d, want %d", offset, got, want)
		}
	}
}
