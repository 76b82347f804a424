package groups

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/internal/statelog"
	"github.com/terrace/terrace/tenancy"
)

// A shard coordinates the groups of one partition, for one term of ownership.
type shard struct {
	service   *Service
	namespace tenancy.NamespaceID
	id        cluster.PartitionID
	partition statelog.Log
	log       zerolog.Logger
	ctx       context.Context // Ends when the shard stops. Its cause is what requests are told.
	cancel    context.CancelCauseFunc
	loaded    chan struct{}
	space     statelog.Space

	mu     sync.Mutex // Never held in a call to the partition.
	groups map[string]*group
	claims map[int64][]*txnClaim // By producer ID.
	// savedBytes and memberBytes are sums over the groups.
	savedBytes, memberBytes int

	queue []*write
	// queuedBytes is the size of the writes not yet applied, and queuedGrowth what they add to savedBytes.
	queuedBytes, queuedGrowth int
	writing, tidying          bool // Whether the goroutine for that runs.
	tidiedAt                  time.Time
	sweeper                   *time.Timer
}

// load replays the log. If it cannot, the shard stops, and the next request makes another.
func (s *shard) load() {
	s.partition.Watch(s)
	s.Changed()
	began := time.Now()
	err := statelog.Replay(s.ctx, s.partition, s.replayBatch)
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
		if g.stored.header != nil {
			g.consumer = newConsumerGroup(g.stored, now, s.config(g.id).Consumer.SessionTimeout)
		}
		if g.shared.header != nil {
			g.share = newShareGroup(g.shared, now.Add(s.config(g.id).Share.SessionTimeout))
		}
		s.settle(g)
	}
	s.sweep()
	close(s.loaded)
	s.service.metrics.loadSeconds.Observe(now.Sub(began).Seconds())
	s.log.Debug().Int("groups", len(s.groups)).Msg("loaded consumer groups")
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
	return nil
}

// apply takes in a durable record, alike in replay and in service.
func (s *shard) apply(r *record) {
	g := s.obtain(r.group)
	if r.kind == kindPending {
		s.applyPending(g, r)
		return
	}
	if r.kind.ofConsumerGroup() {
		s.savedBytes += g.stored.apply(r)
		return
	}
	if r.kind.ofShareGroup() {
		s.savedBytes += g.shared.apply(r)
		return
	}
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
		s.countGroups(1)
	}
	return g
}

// settle does what a group's last event asks for. It returns the write that it began, if any.
func (s *shard) settle(g *group) (w *write) {
	if g.consumer != nil {
		w = s.settleConsumer(g)
	} else if g.share != nil {
		w = s.settleShare(g)
	}
	if saving := g.classic.unsaved; saving != nil {
		g.classic.unsaved = nil
		w = s.submit(&write{
			group:   g,
			records: []record{{group: g.id, kind: kindMembership, membership: saving}},
			applied: func() { s.saved(g, saving) },
		})
	}
	bytes, at := g.needs()
	s.memberBytes += bytes - g.countedBytes
	g.countedBytes = bytes
	if !g.exists() && g.unsettled == 0 {
		g.stopTimer()
		delete(s.groups, g.id)
		s.countGroups(-1)
	} else if !at.Equal(g.timerAt) {
		g.stopTimer()
		if g.timerAt = at; !at.IsZero() {
			g.timer = time.AfterFunc(time.Until(at), func() { s.tick(g) })
		}
	}
	return w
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
	before := g.memberCount()
	switch {
	case g.consumer != nil:
		g.consumer.tick(time.Now())
	case g.share != nil:
		g.share.tick(time.Now())
	default:
		g.classic.tick(time.Now())
	}
	if expired := before - g.memberCount(); expired > 0 {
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
	if s.sweeper != nil {
		s.sweeper.Stop()
	}
	for _, g := range s.groups {
		g.stopTimer()
		g.classic.abandon(context.Cause(s.ctx))
	}
	s.countGroups(-len(s.groups))
	s.groups, s.queue = nil, nil
	s.mu.Unlock()
	s.service.forget(s)
}
