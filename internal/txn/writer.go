package txn

import (
	"context"
	"errors"
	"maps"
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
			end, err := statelog.Append(s.ctx, s.partition, batch)
			if err == nil {
				s.applyBatch(writes, end, len(batch), sentAt)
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

func (s *shard) applyBatch(writes []write, end int64, size int, sentAt time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return
	}
	s.end, s.logBytes, s.writtenAt = end, s.logBytes+size, sentAt
	for _, w := range writes {
		w.entry.durable, w.entry.written = w.state, w.proposed
		s.settle(w.entry)
	}
	if !s.rewriting && s.logBytes > max(s.service.minLogBytes, logGrowth*s.savedBytes) {
		s.rewriting = true
		s.service.running.Go(s.rewrite)
	}
}

// rewrite keeps the log short: it appends every entry again, and trims what precedes that. Other
// writes go on between its own, and a replay that meets an unfinished one is none the worse.
func (s *shard) rewrite() {
	s.mu.Lock()
	from, trimmedBytes, entries := s.end, s.logBytes, slices.Collect(maps.Values(s.entries))
	s.mu.Unlock()
	for stride := range slices.Chunk(entries, rewriteStride) {
		if !s.restate(stride) {
			return
		}
	}
	if !statelog.Trim(s.ctx, s.partition, from, func(err error) { s.log.Warn().Err(err).Msg("cannot trim the log of transactions") }) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.logBytes, s.rewriting = s.logBytes-trimmedBytes, false
	s.service.metrics.rewrites.Inc()
}

// restate reports whether the entries are durably restated. If not, the shard has stopped.
func (s *shard) restate(entries []*entry) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	proposed := make([]uint64, len(entries))
	for i, e := range entries {
		if s.entries[e.id] == e {
			s.propose(e, e.view(e.latest))
		}
		proposed[i] = e.proposed
	}
	for i, e := range entries {
		for errors.Is(s.awaitDurable(context.Background(), e, proposed[i]), errWriteTimeout) {
			s.service.troubles.Warn().Stringer("partition", s.id).Msg("the log of transactions is waiting for the bookies")
		}
	}
	return s.ctx.Err() == nil
}

func (s *shard) awaitDurable(ctx context.Context, e *entry, proposed uint64) error {
	return s.await(ctx, e, func() bool { return e.written >= proposed }, time.Now().Add(writeTimeout), errWriteTimeout)
}
