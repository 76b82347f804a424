package txn

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/internal/statelog"
	"github.com/terrace/terrace/tenancy"
)

// A shard coordinates the transactional IDs of one partition, for one term of ownership.
type shard struct {
	service   *Service
	namespace tenancy.NamespaceID
	id        cluster.PartitionID
	partition statelog.Log
	settings  func() *partition.Settings
	epoch     int32 // Of the ownership, which is the coordinator's.
	log       zerolog.Logger
	ctx       context.Context // Ends when the shard stops.
	cancel    context.CancelFunc
	loaded    chan struct{}
	space     statelog.Space

	mu         sync.Mutex // Never held in a call to the partition.
	entries    map[string]*entry
	savedBytes int // Of the entries' latest states.
	writtenAt  time.Time
	// owedMarkers is of those states too. enlistedBytes is all the markers that this term has promised.
	owedMarkers, enlistedBytes int64

	queue   []*entry // Those whose latest state has yet to be appended, each once.
	writing bool     // Whether the goroutine for that runs.
}

// An entry is a transactional ID. Steps build on its latest state, so that concurrent requests
// share a write. But nothing is answered, shown or sent until that state is durable.
type entry struct {
	id              string
	latest, durable *state
	// proposed counts the changes up to latest, and written those up to durable.
	proposed, written uint64
	queued            bool
	// sent and landed are the last endings whose markers have gone out, and have all been written.
	sent, landed *ending
	progress     chan struct{} // If anyone waits. It is closed when written or landed changes.
	timer        *time.Timer
}

// view returns one of the entry's states, without markers that have landed since.
func (e *entry) view(s *state) *state {
	if s == nil || s.ending == nil || s.ending != e.landed {
		return s
	}
	completed := *s
	completed.ending = nil
	return &completed
}

// load replays the log, and keeps trying while the term lasts.
func (s *shard) load() {
	s.partition.Watch(s)
	for s.Changed(); ; s.Changed() {
		replayed := replayed{}
		err := statelog.Replay(s.ctx, s.partition, replayed.apply)
		if err == nil {
			s.begin(replayed)
			return
		}
		if s.ctx.Err() == nil && !errors.Is(err, partition.ErrNotOwner) {
			s.service.troubles.Error().Err(err).Stringer("partition", s.id).Msg("cannot load transactions")
		}
		if !statelog.Pause(s.ctx, loadRetryDelay) {
			return
		}
	}
}

// replayed is what a log says of each transactional ID.
type replayed map[string]*state

func (r replayed) apply(batch recordbatch.Batch) error {
	for record, err := range batch.Records() {
		if err != nil {
			return err
		}
		id, s, err := decodeRecord(record.Key, record.Value)
		if err != nil {
			return err
		}
		if r[id] = s; s == nil {
			delete(r, id)
		}
	}
	return nil
}

func (s *shard) begin(r replayed) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return
	}
	for id, saved := range r {
		e := s.add(id)
		e.latest, e.durable = saved, saved
		s.savedBytes += recordBytes(id, saved)
		s.owedMarkers += saved.owed()
		s.settle(e)
	}
	close(s.loaded)
}

func (s *shard) add(id string) *entry {
	e := &entry{id: id}
	s.entries[id] = e
	s.service.metrics.ids.Inc()
	return e
}

// settle does what an entry's progress asks for.
func (s *shard) settle(e *entry) {
	if e.progress != nil {
		close(e.progress)
		e.progress = nil
	}
	if e.durable != nil && e.durable.ending != nil && e.durable.ending != e.sent {
		owed := e.durable.ending
		e.sent = owed
		s.service.running.Go(func() { s.complete(e, owed) })
	}
	switch {
	case e.written < e.proposed: // It is settled again then.
	case e.durable == nil:
		e.stopTimer()
		delete(s.entries, e.id)
		s.service.metrics.ids.Dec()
	case e.durable.ending == nil:
		s.wakeAfter(e, s.untilDue(e.durable))
	case e.durable.ending == e.landed:
		s.wakeAfter(e, completionDelay)
	}
}

func (s *shard) wakeAfter(e *entry, delay time.Duration) {
	if e.timer == nil {
		e.timer = time.AfterFunc(delay, func() { s.tick(e) })
	} else {
		e.timer.Reset(delay)
	}
}

func (e *entry) stopTimer() {
	if e.timer != nil {
		e.timer.Stop()
	}
}

// tick may come early, or when nothing is due any more.
func (s *shard) tick(e *entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	current, nowMs := e.view(e.latest), time.Now().UnixMilli()
	switch {
	case s.entries[e.id] != e || e.written < e.proposed || current.ending != nil:
	case nowMs >= current.dueMs():
		if current.phase == phaseOngoing {
			s.service.metrics.timeouts.Inc()
			s.log.Info().Str("transactional_id", e.id).Dur("timeout", current.timeout).Msg("aborting a transaction that has timed out")
		}
		s.propose(e, current.lapse(input{nowMs: nowMs}))
	case s.overtaken(current):
		s.log.Info().Str("transactional_id", e.id).Msg("aborting a transaction, since this cluster no longer takes its writes")
		s.propose(e, current.lapse(input{nowMs: nowMs}))
	case current != e.latest:
		s.propose(e, current)
	default:
		s.settle(e)
	}
}

// await waits, with mu held before and after, until done is true of an entry.
func (s *shard) await(ctx context.Context, e *entry, done func() bool, deadline time.Time, late error) (err error) {
	var timeout <-chan time.Time
	for err == nil && !done() {
		if timeout == nil {
			timeout = time.After(time.Until(deadline))
		}
		if e.progress == nil {
			e.progress = make(chan struct{})
		}
		progress := e.progress
		s.mu.Unlock()
		select {
		case <-progress:
		case <-timeout:
			err = late
		case <-s.ctx.Done():
			err = ErrNotCoordinator
		case <-ctx.Done():
			err = ErrNotCoordinator
		}
		s.mu.Lock()
	}
	return err
}

// Changed implements partition.Watcher.
func (s *shard) Changed() {
	select {
	case <-s.partition.Done():
		s.stop()
	default:
	}
}

func (s *shard) stop() {
	s.mu.Lock()
	s.cancel()
	for _, e := range s.entries {
		e.stopTimer()
	}
	s.service.metrics.ids.Sub(float64(len(s.entries)))
	s.entries, s.queue = nil, nil
	s.mu.Unlock()
	s.service.forget(s)
}
