package groups

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/recordbatch"
)

// A partitionLog is what a shard needs of a partition.Partition.
type partitionLog interface {
	Ready(ctx context.Context) error
	Offsets() (partition.Offsets, error)
	Read(ctx context.Context, offset int64, limit partition.Limit) ([]recordbatch.Batch, partition.Offsets, error)
	AppendWait(ctx context.Context, batch recordbatch.Batch, class bookie.Class) (partition.Appended, error)
	Trim(ctx context.Context, offset int64) error
	ConfirmOwnership(ctx context.Context) error
	Done() <-chan struct{}
	Watch(partition.Watcher)
	Unwatch(partition.Watcher)
}

// A shard coordinates the groups of one partition, for one term of ownership.
type shard struct {
	service   *Service
	id        cluster.PartitionID
	partition partitionLog
	log       zerolog.Logger
	ctx       context.Context // Ends when the shard stops. Its cause is what requests are told.
	cancel    context.CancelCauseFunc
	loaded    chan struct{}

	mu     sync.Mutex // Never held in a call to the partition.
	groups map[string]*group
	// end is the offset after the last batch applied, and logBytes the size of those since the start.
	end      int64
	logBytes int
	// savedBytes and memberBytes are sums over the groups.
	savedBytes, memberBytes int

	queue []*write
	// queuedBytes is the size of the writes not yet applied, and queuedGrowth what they add to savedBytes.
	queuedBytes, queuedGrowth int
	writing, rewriting        bool // Whether the goroutine for that runs.
	rewrittenAt               time.Time
}

// A group is what the log says of it, and the protocol that runs ahead of that.
type group struct {
	id string
	// Only apply changes these two, so they are always what a replay would give.
	membership *membership
	offsets    Offsets

	classic      *classicGroup
	countedBytes int // What memberBytes includes of classic.
	timer        *time.Timer
	timerAt      time.Time
	// unsettled counts the group's writes that are not yet applied, and deleting those that remove it.
	unsettled, deleting int
}

func (g *group) exists() bool {
	return g.membership != nil || len(g.offsets) > 0 || !g.classic.unused()
}

// load replays the log. If it cannot, the shard stops, and the next request makes another.
func (s *shard) load() {
	s.partition.Watch(s)
	s.Changed()
	began := time.Now()
	err := s.replay()
	if err != nil {
		if s.ctx.Err() == nil && !errors.Is(err, partition.ErrNotOwner) {
			s.log.Error().Err(err).Msg("cannot load consumer groups")
		}
		s.fail(err)
		s.partition.Unwatch(s)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return
	}
	now := time.Now()
	for _, g := range s.groups {
		g.classic = newClassicGroup(g.membership, now)
		s.settle(g)
	}
	close(s.loaded)
	s.service.metrics.loadSeconds.Observe(now.Sub(began).Seconds())
	s.log.Debug().Int("groups", len(s.groups)).Int("log_bytes", s.logBytes).Msg("loaded consumer groups")
}

func (s *shard) replay() error {
	if err := s.partition.Ready(s.ctx); err != nil {
		return err
	}
	bounds, err := s.partition.Offsets()
	if err != nil {
		return err
	}
	for next := bounds.Start; next < bounds.End; {
		batches, _, err := s.partition.Read(s.ctx, next, partition.Limit{Bytes: replayReadBytes, AtLeastOne: true})
		if err != nil {
			return err
		}
		if len(batches) == 0 {
			return fmt.Errorf("the log has nothing at offset %d, and ends at %d", next, bounds.End)
		}
		for _, batch := range batches {
			if err := s.replayBatch(batch); err != nil {
				return fmt.Errorf("offset %d: %w", batch.BaseOffset(), err)
			}
			next = batch.LastOffset() + 1
		}
	}
	return nil
}

func (s *shard) replayBatch(batch recordbatch.Batch) error {
	if batch.IsTransactional() {
		return errors.New("transactional group records are not supported: upgrade this broker")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	for stored, err := range batch.Records() {
		if err != nil {
			return err
		}
		r, err := decodeRecord(stored.Key, stored.Value)
		if err != nil {
			return err
		}
		s.apply(&r)
	}
	s.end, s.logBytes = batch.LastOffset()+1, s.logBytes+len(batch)
	return nil
}

// apply takes in a durable record, alike in replay and in service.
func (s *shard) apply(r *record) {
	g := s.obtain(r.group)
	if r.kind == kindMembership {
		s.savedBytes += membershipBytes(g.id, r.membership) - membershipBytes(g.id, g.membership)
		g.membership = r.membership
		return
	}
	if old, found := g.offsets[r.partition]; found {
		s.savedBytes -= offsetBytes(g.id, old)
		delete(g.offsets, r.partition)
	}
	if !r.removed {
		s.savedBytes += offsetBytes(g.id, r.offset)
		g.offsets[r.partition] = r.offset
	}
}

// obtain finds or makes a group. Settle drops it again if nothing comes of it.
func (s *shard) obtain(id string) *group {
	g := s.groups[id]
	if g == nil {
		g = &group{id: id, offsets: Offsets{}, classic: newClassicGroup(nil, time.Time{})}
		s.groups[id] = g
		s.service.metrics.groups.Inc()
	}
	return g
}

// settle does what a group's last event asks for. It returns the write that it began, if any.
func (s *shard) settle(g *group) (w *write) {
	if saving := g.classic.unsaved; saving != nil {
		g.classic.unsaved = nil
		w = s.submit(&write{
			group:   g,
			records: []record{{group: g.id, kind: kindMembership, membership: saving}},
			applied: func() { s.saved(g, saving) },
		})
	}
	s.memberBytes += g.classic.bytes - g.countedBytes
	g.countedBytes = g.classic.bytes
	if !g.exists() && g.unsettled == 0 {
		g.stopTimer()
		delete(s.groups, g.id)
		s.service.metrics.groups.Dec()
	} else if at := g.classic.wakeAt; !at.Equal(g.timerAt) {
		g.stopTimer()
		if g.timerAt = at; !at.IsZero() {
			g.timer = time.AfterFunc(time.Until(at), func() { s.tick(g) })
		}
	}
	return w
}

func (g *group) stopTimer() {
	if g.timer != nil {
		g.timer.Stop()
		g.timer, g.timerAt = nil, time.Time{}
	}
}

func (s *shard) saved(g *group, durable *membership) {
	if g.classic.proposal == durable {
		s.service.metrics.rebalances.Inc()
		s.log.Info().Str("group", g.id).Int32("generation", durable.generation).
			Int("members", len(durable.members)).Msg("consumer group has rebalanced")
	}
	g.classic.saved(time.Now(), durable)
}

func (s *shard) tick(g *group) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.groups[g.id] != g {
		return
	}
	g.stopTimer()
	before := len(g.classic.members)
	g.classic.tick(time.Now())
	if expired := before - len(g.classic.members); expired > 0 {
		s.service.metrics.expired.Add(float64(expired))
		s.log.Info().Str("group", g.id).Int("members", expired).Msg("removed members that missed their session or rebalance timeout")
	}
	s.settle(g)
}

// serve runs a request's event under the lock, once the log is replayed.
func (s *shard) serve(ctx context.Context, event func() error) error {
	select {
	case <-s.loaded:
	default:
		select {
		case <-s.loaded:
		case <-s.ctx.Done():
		case <-ctx.Done():
			return ErrNotCoordinator
		case <-time.After(loadWait):
			return ErrLoading
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	return event()
}

// Changed implements partition.Watcher.
func (s *shard) Changed() {
	select {
	case <-s.partition.Done():
		s.stop(ErrNotCoordinator)
	default:
	}
}

// fail stops the shard for an error of its partition.
func (s *shard) fail(err error) {
	if errors.Is(err, partition.ErrNotOwner) {
		s.stop(ErrNotCoordinator)
	} else {
		s.stop(fmt.Errorf("%w: %s", ErrNotAvailable, err.Error()))
	}
}

// stop tells every waiting request the reason, and forgets the groups.
func (s *shard) stop(reason error) {
	s.mu.Lock()
	s.cancel(reason)
	for _, g := range s.groups {
		g.stopTimer()
		g.classic.abandon(context.Cause(s.ctx))
	}
	s.service.metrics.groups.Sub(float64(len(s.groups)))
	s.groups, s.queue = nil, nil
	s.mu.Unlock()
	s.service.forget(s)
}
