package txn

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/terrace/terrace/internal/cluster"
)

// A machine takes steps as the driver does, with markers that land only when told.
type machine struct {
	*testing.T
	state  *state
	nextID int64
}

func (m *machine) take(step step, want error) {
	m.Helper()
	next, err := step(m.state, input{nowMs: 1000, freshID: -1})
	if errors.Is(err, errNeedID) {
		m.nextID++
		next, err = step(m.state, input{nowMs: 1000, freshID: m.nextID})
	}
	if !errors.Is(err, want) {
		m.Fatalf("in %s: got %v, want %v", m.show(), err, want)
	}
	if next != nil {
		m.state = next
	}
}

func (m *machine) init(claimed Producer, want error) {
	m.Helper()
	m.take(func(s *state, in input) (*state, error) { return s.initialise(in, claimed, time.Minute) }, want)
}

func (m *machine) enlist(p Producer, verifyOnly bool, index int32, want error) {
	m.Helper()
	e := Enlistment{Producer: p, VerifyOnly: verifyOnly, Participants: []Participant{{Partition: cluster.PartitionID{Index: index}}}}
	m.take(func(s *state, in input) (*state, error) { return s.enlist(in, e) }, want)
}

func (m *machine) end(p Producer, commit bool, want error) {
	m.Helper()
	m.take(func(s *state, in input) (*state, error) { return s.end(in, p, commit) }, want)
}

func (m *machine) bump(p Producer, commit bool, want error) {
	m.Helper()
	m.take(func(s *state, in input) (*state, error) { return s.endAndBump(in, p, commit) }, want)
}

func (m *machine) land() { m.state = (&entry{landed: m.state.ending}).view(m.state) }

func (m *machine) show() string {
	if m.state == nil {
		return "nothing"
	}
	d := m.state.describe("")
	shown := fmt.Sprint(d.State, " ", d.Producer, " ", len(d.Participants))
	if e := m.state.ending; e != nil {
		shown += fmt.Sprint(" owes ", e.producer, " bumped=", e.bumped)
	}
	return shown
}

func (m *machine) is(want string) {
	m.Helper()
	equal(m.T, "state", m.show(), want)
}

// newMachine has producer 1 in the given epoch.
func newMachine(t *testing.T, epoch int16) (*machine, Producer) {
	m := &machine{T: t}
	m.enlist(Producer{1, 0}, false, 0, ErrWrongProducer)
	m.bump(NoProducer, false, ErrWrongProducer)
	m.init(NoProducer, nil)
	m.is("Empty {1 0} 0")
	m.state.producer.Epoch = epoch
	return m, m.state.producer
}

func TestOlderProtocol(t *testing.T) {
	m, p := newMachine(t, 0)
	m.end(p, false, ErrInvalidState)
	m.enlist(p, true, 0, ErrNotInTransaction)
	for _, index := range []int32{1, 0, 1} {
		m.enlist(p, false, index, nil)
	}
	m.enlist(p, true, 0, nil)
	m.enlist(p, true, 2, ErrNotInTransaction)
	m.enlist(Producer{2, 0}, false, 2, ErrWrongProducer)
	m.end(Producer{1, 1}, true, ErrFenced)
	m.end(p, true, nil)
	m.end(p, true, nil)
	m.end(p, false, ErrInvalidState)
	m.enlist(p, false, 0, errAwaitMarkers)
	m.init(NoProducer, errAwaitMarkers)
	m.is("PrepareCommit {1 0} 2 owes {1 0} bumped=false")
	m.land()
	m.is("CompleteCommit {1 0} 0")
	m.enlist(p, true, 0, ErrNotInTransaction)
}

func TestEpochPerTransaction(t *testing.T) {
	m, p := newMachine(t, 0)
	m.bump(p, true, ErrInvalidState)
	m.enlist(p, false, 0, nil)
	m.bump(p, true, nil)
	m.bump(p, true, nil)
	m.bump(p, false, ErrInvalidState)
	m.is("PrepareCommit {1 1} 1 owes {1 1} bumped=true")

	next := Producer{1, 1}
	m.enlist(p, false, 0, ErrFenced)
	m.enlist(next, false, 0, errAwaitMarkers)
	m.is("Ongoing {1 1} 1 owes {1 1} bumped=true")
	m.enlist(next, true, 0, errAwaitMarkers)
	m.bump(next, true, errAwaitMarkers)
	m.end(next, true, errAwaitMarkers)
	m.bump(p, true, ErrFenced)
	m.init(p, ErrFenced)
	m.land()
	m.enlist(next, false, 0, nil)
	m.bump(next, false, nil)
	m.land()
	m.bump(Producer{1, 2}, false, nil)
	m.is("CompleteAbort {1 3} 0")
}

func TestInitFencesOthersAndRepeatsItself(t *testing.T) {
	m, p := newMachine(t, 0)
	for range 2 {
		m.init(p, nil)
		m.is("Empty {1 1} 0")
	}
	m.init(Producer{2, 1}, ErrFenced)
	p = m.state.producer
	m.enlist(p, false, 0, nil)
	m.init(NoProducer, errAwaitMarkers)
	m.is("PrepareAbort {1 2} 1 owes {1 2} bumped=true")
	m.bump(p, false, ErrFenced)
	m.land()
	m.init(p, ErrFenced)
	m.init(NoProducer, nil)
	m.is("Empty {1 3} 0")
}

func TestEpochsRunOut(t *testing.T) {
	t.Run("in Init", func(t *testing.T) {
		m, p := newMachine(t, lastEpoch)
		for range 2 {
			m.init(p, nil)
			m.is("Empty {2 0} 0")
		}
	})
	t.Run("in End", func(t *testing.T) {
		m, p := newMachine(t, lastEpoch)
		m.enlist(p, false, 0, nil)
		for range 2 {
			m.bump(p, true, nil)
			m.is("PrepareCommit {2 0} 1 owes {1 32767} bumped=true")
		}
	})
	for name, recover := range map[string]func(*machine, Producer){
		"a timeout, then End":            func(m *machine, p Producer) { m.bump(p, false, nil) },
		"a timeout, then Init":           func(m *machine, p Producer) { m.init(p, nil) },
		"a timeout, then a new producer": func(m *machine, _ Producer) { m.init(NoProducer, nil) },
	} {
		t.Run(name, func(t *testing.T) {
			m, p := newMachine(t, lastEpoch)
			m.enlist(p, false, 0, nil)
			m.state = m.state.lapse(input{})
			m.is("PrepareAbort {1 32767} 1 owes {1 32767} bumped=true")
			m.land()
			m.enlist(m.state.producer, false, 0, ErrFenced)
			m.bump(m.state.producer, false, ErrFenced)
			recover(m, p)
			equal(t, "producer", m.state.producer, Producer{2, 0})
		})
	}
}

func TestParticipantsAreBounded(t *testing.T) {
	var partitions, groups []Participant
	for i := range int32(maxParticipants) {
		partitions = append(partitions, Participant{Partition: cluster.PartitionID{Index: i}})
		groups = append(groups, Participant{Group: fmt.Sprint(i)})
	}
	m, p := newMachine(t, 0)
	all := func(participants []Participant) step {
		return func(s *state, in input) (*state, error) {
			return s.enlist(in, Enlistment{Producer: p, Participants: participants})
		}
	}
	m.take(all(groups[:maxGroups+1]), ErrFull)
	m.take(all(partitions), nil)
	m.enlist(p, false, maxParticipants, ErrFull)
	m.end(p, true, nil)
}
