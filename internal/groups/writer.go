package groups

import (
	"context"
	"fmt"
	"slices"
	"time"
)

var (
	errBacklog      = fmt.Errorf("%w: too many writes are waiting for the bookies", ErrNotAvailable)
	errWriteTimeout = fmt.Errorf("%w: the write is not durable after %v", ErrNotAvailable, writeTimeout)
)

// A write is some of one group's records, which become durable together. It never fails: it is
// applied, in the order of submission, or else the shard stops.
type write struct {
	group   *group
	records []record
	// plan, if set, makes the records once all earlier writes of the group are applied.
	plan func() []record
	// applied, if set, runs after the records are. Both run under the shard's lock.
	applied func()

	bytes, growth int
	done          chan struct{}
}

// checkBacklog bounds the queue. Requests ask before they change anything.
func (s *shard) checkBacklog() error {
	if s.queuedBytes > maxQueuedBytes {
		return errBacklog
	}
	return nil
}

func (s *shard) submit(w *write) *write {
	w.bytes, w.done = w.bytes+writeOverheadBytes+recordsBytes(w.records), make(chan struct{})
	w.group.unsettled++
	s.queuedBytes += w.bytes
	s.queuedGrowth += w.growth
	s.queue = append(s.queue, w)
	if !s.writing {
		s.writing = true
		s.service.running.Go(s.drain)
	}
	return w
}

// await waits for a write, or for no write if it is nil. After an error it may still be applied.
func (s *shard) await(ctx context.Context, w *write) error {
	if w == nil {
		return nil
	}
	select {
	case <-w.done:
		return nil
	case <-s.ctx.Done():
		return context.Cause(s.ctx)
	case <-ctx.Done():
		return ErrNotCoordinator
	case <-time.After(writeTimeout):
		return errWriteTimeout
	}
}

// drain appends one batch at a time, of whatever was submitted during the last.
func (s *shard) drain() {
	for {
		writes, records := s.takeBatch()
		if len(writes) == 0 {
			return
		}
		if err := s.append(records); err != nil {
			s.fail(err)
			return
		}
		s.applyBatch(writes)
	}
}

func (s *shard) takeBatch() (writes []*write, records []record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	touched := map[*group]bool{}
	size := 0
	for _, w := range s.queue {
		if size >= targetBatchBytes || w.plan != nil && touched[w.group] {
			break
		}
		if w.plan != nil {
			w.records = w.plan()
		}
		touched[w.group] = true
		size += recordsBytes(w.records)
		writes, records = append(writes, w), append(records, w.records...)
	}
	s.queue = slices.Delete(s.queue, 0, len(writes))
	s.writing = len(writes) > 0
	return writes, records
}

// append returns once the records are durable, however long that takes.
func (s *shard) append(records []record) error {
	if len(records) == 0 {
		return nil
	}
	return s.space.Append(s.ctx, &s.service.storage, s.namespace, s.partition, encodeBatch(records, time.Now()))
}

func (s *shard) applyBatch(writes []*write) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return
	}
	for _, w := range writes {
		for i := range w.records {
			s.apply(&w.records[i])
		}
		if w.applied != nil {
			w.applied()
		}
		w.group.unsettled--
		s.queuedBytes -= w.bytes
		s.queuedGrowth -= w.growth
		s.settle(w.group)
		if close(w.done); w.group.lastWrite == w {
			w.group.lastWrite = nil
		}
	}
}
