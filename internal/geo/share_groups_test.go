package geo

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/internal/shares"
)

// These helpers are for the share group "workers", and partition 0 of the topic "jobs".

func (s *site) jobs() cluster.PartitionID { return cluster.PartitionID{Topic: s.topic("jobs").ID} }

func (s *site) resetWorkers(start int64) {
	s.t.Helper()
	time.Sleep(time.Millisecond)
	for _, b := range s.brokers {
		if b.groups == s.coordinator("workers") {
			_, err := b.shares.Restore(s.t.Context(), s.prod().ID, "workers", groups.Offsets{s.jobs(): {Offset: start}})
			s.must(err)
		}
	}
}

func (s *site) workersStart() any {
	positions, err := s.brokers[0].shares.Describe(s.t.Context(), s.prod().ID, "workers", []cluster.PartitionID{s.jobs()})
	s.must(err)
	return positions[0].Start
}

type idleSession struct{}

func (idleSession) Changed() {}

func (idleSession) Reserve(context.Context, int) (func(int), error) { return func(int) {}, nil }

// work accepts the next records, which must be those from first to last.
func (s *site) work(first, last int64) {
	s.t.Helper()
	p, err := s.partition("jobs", 0)
	s.must(err)
	owner, _ := s.topics().Owner(s.jobs())
	service, member := s.brokers[owner.Broker-1].shares, shares.Member{Namespace: s.prod().ID, Group: "workers", ID: "m"}
	handle, err := service.Attach(member, s.jobs(), p, idleSession{})
	s.must(err)
	defer handle.Close(shares.Leave)
	s.await("the records", func() any {
		delivery, err := handle.Acquire(shares.Demand{Records: int(last - first + 1), Strict: true, Bytes: 1 << 20, RoomBytes: 1 << 20, AtLeastOne: true})
		s.must(err)
		return delivery.Acquired
	}, []shares.Acquired{{First: first, Last: last, Deliveries: 1}})
	ticket, err := service.Acknowledge(member, s.jobs(), []shares.Ack{{First: first, Last: last, Verdict: shares.Accept}})
	s.must(errors.Join(err, ticket.Wait(s.t.Context())))
}

func TestAShareGroupSkipsNothingInAFailover(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		a, b := w.found("a", 1, "a,b"), w.found("b", 2, "a,b")
		a.create("geo.clusters=a,b")
		w.must(errors.Join(a.createTopic("jobs", 1, ""), a.write("jobs", 0, "0", "1", "2", "3")))
		b.awaitRecords("jobs", 0, "0", "1", "2", "3")
		a.resetWorkers(0)
		a.work(0, 2)
		b.await("the start", b.workersStart, 3)
		a.resetWorkers(1)
		b.await("the start after a reset", b.workersStart, 1)

		a.isolate(true)
		w.must(a.write("jobs", 0, "lost", "lost"))
		a.work(1, 5)
		_, err := b.geo().Promote(t.Context(), nil, b.prod().ID, true)
		w.must(errors.Join(err, b.write("jobs", 0, "4", "5", "6")))
		b.work(1, 1)
		b.resetWorkers(6)
		// With a member, the old primary takes no start from the new one, and has only its rewind to go by.
		join := groups.ShareHeartbeat{MemberID: "m", Topics: []string{"jobs"}}
		_, err = a.coordinator("workers").ShareHeartbeat(t.Context(), a.prod().ID, "workers", join)
		w.must(err)
		a.isolate(false)
		a.awaitRecords("jobs", 0, "0", "1", "2", "3", "4", "5", "6")
		if start := a.workersStart(); start != int64(4) {
			t.Errorf("the old primary's group starts at %v, and the histories part at 4", start)
		}
		a.await("the start once the member has gone", a.workersStart, 6)
	})
}

func TestAShareGroupsStartIsTranslated(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		a, b := w.found("a", 1, "a,b"), w.found("b", 1, "a,b")
		a.create("geo.clusters=a,b geo.mode=active-active")
		w.must(errors.Join(a.createTopic("jobs", 1, ""), a.write("jobs", 0, "a0")))
		b.awaitRecords("jobs", 0, "a0")
		a.isolate(true)
		w.must(errors.Join(a.write("jobs", 0, "a1", "a2"), b.write("jobs", 0, "b0")))
		a.resetWorkers(0)
		a.work(0, 2)
		a.isolate(false)
		b.awaitRecords("jobs", 0, "a0", "b0", "a1", "a2")
		a.awaitRecords("jobs", 0, "a0", "a1", "a2", "b0")
		b.await("the first record that is not done", b.workersStart, 1)
		time.Sleep(5 * time.Second)
		if start := a.workersStart(); start != int64(3) {
			t.Errorf("the start came back as %v", start)
		}
		b.work(1, 3)
		a.await("the start", a.workersStart, 4)
	})
}
