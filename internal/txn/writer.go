package txn

import (
	"context"
	"slices"
	"time"

	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/internal/statelog"
)

// A write is an entry as it was when its record was made.
type write struct {
	entry    *entry
	state    *state
	proposed uint64
}

// propose makes a state the entry's latest. That never fails: it or a later one becomes durable,
// or else the shard stops.
func (s *shard) propose(e *entry, next *state) {
	s.savedBytes += recordBytes(e.id, next) - recordBytes(e.id, e.latest)
	s.owedMarkers += next.owed() - e.latest.owed()
	e.latest = next
	e.proposed++
	if !e.queued {
		e.queued, s.queue = true, append(s.queue, e)
	}
	if !s.writing {
		s.writing = true
		s.service.running.Go(s.drain)
	}
}

// drain appends one batch at a time, of whatever was proposed during the last.
func (s *shard) drain() {
	for writes := s.takeBatch(); len(writes) > 0; writes = s.takeBatch() {
		records, nowMs := make([]recordbatch.Record, len(writes)), time.Now().UnixMilli()
		for i, w := range writes {
			records[i].Timestamp = nowMs
			records[i].Key, records[i].Value = encodeRecord(w.entry.id, w.state)
		}
		for {
			// An ack shows ownership as of the send. It may be handled long after, as in a pause.
			batch, sentAt := recordbatch.Build(records, recordbatch.BuildOptions{}), time.Now()
			if s.space.Append(s.ctx, &s.service.storage, s.namespace, s.partition, batch) == nil {
				s.applyBatch(writes, sentAt)
				break
			}
			// The term is almost surely over. If not, a second copy says the same as the first.
			if s.Changed(); !statelog.Pause(s.ctx, maxRetryDelay) {
				return
			}
		}
	}
}

func (s *shard) takeBatch() (writes []write) {
	s.mu.Lock()
	defer s.mu.Unlock()
	size := 0
	for _, e := range s.queue {
		if size >= targetBatchBytes {
			break
		}
		e.queued = false
		size += recordOverheadBytes + len(e.id) + recordBytes("", e.latest)
		writes = append(writes, write{e, e.latest, e.proposed})
	}
	s.queue = slices.Delete(s.queue, 0, len(writes))
	s.writing = len(writes) > 0
	return writes
}

func (s *shard) applyBatch(writes []write, sentAt time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return
	}
	s.writtenAt = sentAt
	for _, w := range writes {
		w.entry.durable, w.entry.written = w.state, w.proposed
		s.settle(w.entry)
	}
}

func (s *shard) awaitDurable(ctx context.Context, e *entry, proposed uint64) error {
	return s.await(ctx, e, func() bool { return e.written >= proposed }, time.Now().Add(writeTimeout), errWriteTimeout)
}
