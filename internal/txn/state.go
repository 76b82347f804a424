package txn

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"
)

// lastEpoch is the last that a producer is given. The one above it is kept for fencing it.
const lastEpoch = math.MaxInt16 - 1

// What a step may ask of its driver, which then takes the step again.
var (
	errAwaitMarkers = errors.New("wait until the markers have landed")
	errNeedID       = errors.New("reserve a producer ID")
)

// A phase is where a transactional ID's latest transaction stands. Its values are stored.
type phase uint8

const (
	phaseEmpty     phase = 0
	phaseOngoing   phase = 1
	phaseCommitted phase = 2
	phaseAborted   phase = 3
)

// A state is all that is known of a transactional ID, and nil if that is nothing. It never
// changes: a step returns the next one, or nil for no change. Steps do no I/O.
type state struct {
	producer Producer
	// former is what the same client was before the last bump, of which it may not have heard.
	// It is NoProducer once the client has shown that it has, or when another client took over.
	former             Producer
	phase              phase
	timeout            time.Duration
	startMs, changedMs int64
	participants       []Participant // Sorted. Empty unless ongoing.
	// ending is nil once the last transaction's markers have landed.
	// Invariant: the next one is ongoing before then only if they are bumped.
	ending *ending
}

// An ending is the markers that a transaction owes.
type ending struct {
	producer Producer
	commit   bool
	// bumped markers have a later epoch than their transaction, and so cannot end the next.
	bumped       bool
	participants []Participant
}

// An input is what a step takes from outside.
type input struct {
	nowMs int64
	// freshID is negative until the step has answered errNeedID.
	freshID int64
	// deposed means that another cluster is the primary of the namespace.
	deposed bool
}

func (s *state) at(in input) *state {
	next := *s
	next.changedMs = in.nowMs
	return &next
}

// initialise gives the ID to a producer, and fences its last holder. One that says who it was
// (KIP-360) must be that holder.
func (s *state) initialise(in input, claimed Producer, timeout time.Duration) (*state, error) {
	next := &state{producer: NoProducer, former: claimed, timeout: timeout, startMs: -1, changedMs: in.nowMs}
	switch {
	case s == nil:
	case claimed != NoProducer && claimed != s.producer && claimed != s.former:
		return nil, ErrFenced
	case s.ending != nil:
		return nil, errAwaitMarkers
	case s.phase == phaseOngoing:
		aborted := s.ended(in, false, true)
		aborted.former = claimed
		return aborted, errAwaitMarkers
	case claimed != NoProducer && claimed == s.former:
		next.producer = s.producer
	case s.producer.Epoch < lastEpoch:
		next.producer = Producer{s.producer.ID, s.producer.Epoch + 1}
	}
	if next.producer == NoProducer || next.producer.Epoch > lastEpoch {
		if in.freshID < 0 {
			return nil, errNeedID
		}
		next.producer = Producer{ID: in.freshID}
	}
	return next, nil
}

func (s *state) checkHolder(p Producer) error {
	switch {
	case s == nil || p.ID != s.producer.ID:
		return ErrWrongProducer
	case p.Epoch != s.producer.Epoch || p.Epoch > lastEpoch:
		return ErrFenced
	}
	return nil
}

// enlist succeeds only after the last transaction's markers, or they would end this one's records.
func (s *state) enlist(in input, e Enlistment) (next *state, err error) {
	if err := s.checkHolder(e.Producer); err != nil {
		return nil, err
	}
	if s.ending != nil {
		if err = errAwaitMarkers; e.VerifyOnly || !s.ending.bumped {
			return nil, err
		}
	}
	missing := slices.ContainsFunc(e.Participants, func(p Participant) bool {
		_, found := slices.BinarySearchFunc(s.participants, p, compareParticipants)
		return !found
	})
	switch {
	case s.phase == phaseOngoing && !missing:
		return nil, err
	case e.VerifyOnly:
		return nil, ErrNotInTransaction
	}
	next = s.at(in)
	if s.phase != phaseOngoing {
		next.phase, next.startMs, next.former = phaseOngoing, in.nowMs, NoProducer
	}
	next.participants = slices.Concat(s.participants, e.Participants)
	slices.SortFunc(next.participants, compareParticipants)
	next.participants = slices.Compact(next.participants)
	if len(next.participants) > maxParticipants || countGroups(next.participants) > maxGroups {
		return nil, fmt.Errorf("%w: it may have %d partitions and groups, %d of them groups", ErrFull, maxParticipants, maxGroups)
	}
	return next, err
}

func compareParticipants(a, b Participant) int {
	return cmp.Or(slices.Compare(a.Partition.Topic[:], b.Partition.Topic[:]),
		cmp.Compare(a.Partition.Index, b.Partition.Index), cmp.Compare(a.Group, b.Group))
}

func countGroups(participants []Participant) (groups int) {
	for _, p := range participants {
		if p.Group != "" {
			groups++
		}
	}
	return groups
}

// end decides a transaction under the older protocol, in which the epoch stays.
func (s *state) end(in input, p Producer, commit bool) (*state, error) {
	switch err := s.checkHolder(p); {
	case err != nil:
		return nil, err
	case s.phase == outcome(commit):
		return nil, nil
	case s.phase != phaseOngoing:
		return nil, ErrInvalidState
	case s.ending != nil:
		return nil, errAwaitMarkers
	}
	return s.ended(in, commit, false), nil
}

// endAndBump decides a transaction under KIP-890. A client that does not know whether it has begun
// one may abort all the same.
func (s *state) endAndBump(in input, p Producer, commit bool) (next *state, err error) {
	repeated := s != nil && p != NoProducer && p == s.former && s.phase != phaseEmpty
	switch err := s.checkHolder(p); {
	case repeated && s.phase != outcome(commit):
		return nil, ErrInvalidState
	case repeated && s.producer.Epoch <= lastEpoch:
		return nil, nil
	case repeated: // It timed out in its last epoch.
		next = s.at(in)
	case err != nil:
		return nil, err
	case s.phase != phaseOngoing && commit:
		return nil, ErrInvalidState
	case s.ending != nil:
		return nil, errAwaitMarkers
	default:
		next = s.ended(in, commit, true)
	}
	if next.producer.Epoch > lastEpoch {
		if in.freshID < 0 {
			return nil, errNeedID
		}
		next.producer = Producer{ID: in.freshID}
	}
	return next, nil
}

func outcome(commit bool) phase {
	if commit {
		return phaseCommitted
	}
	return phaseAborted
}

// ended requires that no markers are owed.
func (s *state) ended(in input, commit, bump bool) *state {
	next := s.at(in)
	next.phase, next.participants = outcome(commit), nil
	if s.phase != phaseOngoing {
		next.startMs = in.nowMs
	}
	if bump {
		next.former = s.producer
		next.producer.Epoch++
	}
	if len(s.participants) > 0 {
		next.ending = &ending{producer: next.producer, commit: commit, bumped: bump, participants: s.participants}
	}
	return next
}

// dueMs is when lapse is due, unless the state has changed by then.
func (s *state) dueMs() int64 {
	if s.phase == phaseOngoing {
		return s.startMs + s.timeout.Milliseconds()
	}
	return s.changedMs + idExpiry.Milliseconds()
}

// lapse aborts and fences an ongoing transaction. Of an idle ID it leaves nothing, which is nil.
func (s *state) lapse(in input) *state {
	if s.phase == phaseOngoing {
		return s.ended(in, false, true)
	}
	return nil
}

func (s *state) describe(id string) Description {
	d := Description{TransactionalID: id, Producer: s.producer, Timeout: s.timeout, StartMs: s.startMs, Participants: s.participants}
	d.State = [...]State{Empty, Ongoing, CompleteCommit, CompleteAbort}[s.phase]
	if s.ending != nil && s.phase != phaseOngoing {
		d.State, d.Participants = PrepareAbort, s.ending.participants
		if s.ending.commit {
			d.State = PrepareCommit
		}
	}
	return d
}
