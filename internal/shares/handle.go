package shares

import (
	"errors"
	"hash/fnv"
	"slices"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
)

// A Handle is one session's use of a queue, which it keeps loaded.
type Handle struct {
	queue   *queue
	member  owner
	session Session
	// superseded says that its member has attached again, so that this session is taken for dead.
	// The queue's mu guards it.
	superseded bool
}

// owner is stored, so the hash must not change.
func (m Member) owner() owner {
	h := fnv.New64a()
	_, _ = h.Write([]byte(m.ID)) // It never fails.
	return owner(h.Sum64())
}

// Attach returns a handle on a group's queue of a partition, which may still be loading. It never waits.
func (s *Service) Attach(m Member, id cluster.PartitionID, source *partition.Partition, session Session) (*Handle, error) {
	key, h := queueKey{m.Group, id}, &Handle{member: m.owner(), session: session}
	for {
		if q := s.queue(m.Namespace, key); q != nil && q.attach(h) {
			q.verify()
			return h, nil
		}
		if opened, err := s.openQueue(key, source, h); err != nil {
			return nil, err
		} else if opened {
			return h, nil
		}
	}
}

func (q *queue) attach(h *Handle) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.ctx.Err() != nil {
		return false
	}
	handles := append(slices.Clip(*q.handles.Load()), h)
	for _, other := range handles {
		other.superseded = other.superseded || other != h && other.member == h.member
	}
	h.queue = q
	q.handles.Store(&handles)
	return true
}

// Close ends the handle.
func (h *Handle) Close(how Parting) {
	q := h.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	handles := slices.DeleteFunc(slices.Clone(*q.handles.Load()), func(other *Handle) bool { return other == h })
	q.handles.Store(&handles)
	if !h.superseded && q.enter() == nil {
		q.window.part(h.member, how)
		q.settle(q.service.nowMs())
	}
	prod(q.prodded)
}

// TakeBack undoes a delivery that will not be sent, so that it does not count.
func (h *Handle) TakeBack(d Delivery) {
	_ = h.queue.change(func(int64) error { // A successor does the same.
		h.queue.window.takeBack(h.member, d.Acquired)
		return nil
	})
	d.Start()
}

// Acknowledge applies all of a member's verdicts on a partition's records, or none. They are in order of
// offset. It does not wait, and the caller must start the ticket or wait for it. ErrNoState says that the
// group has no queue of the partition.
func (s *Service) Acknowledge(m Member, id cluster.PartitionID, acks []Ack) (t Ticket, err error) {
	q := s.queue(m.Namespace, queueKey{m.Group, id})
	if q == nil {
		return t, ErrNoState
	}
	err = q.change(func(nowMs int64) error {
		if err := q.window.acknowledge(m.owner(), acks, nowMs); err != nil {
			return err
		}
		t = q.ticket()
		return nil
	})
	if errors.Is(err, errLoading) || errors.Is(err, ErrStale) {
		return t, ErrNotHeld
	}
	for i := 0; err == nil && i < len(acks); i++ {
		s.metrics.verdicts[acks[i].Verdict].Add(float64(min(acks[i].Last-acks[i].First, maxWindowRecords) + 1))
	}
	return t, err
}
