package groups

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/statelog"
)

// seekRoom follows a refusal for lack of room, which a rewrite may find.
func (s *shard) seekRoom(refusal error) error {
	s.service.refusals.Warn().Err(refusal).Stringer("partition", s.id).Msg("consumer groups are at a limit")
	if time.Since(s.rewrittenAt) >= rewritePause {
		s.startRewrite()
	}
	return refusal
}

func (s *shard) startRewrite() {
	if !s.rewriting {
		s.rewriting = true
		s.service.running.Go(s.rewrite)
	}
}

// rewrite keeps the log short: it appends the live state again, and trims what precedes that.
// Other writes go on between its own. Each record restates what is already true, so a replay that
// meets an unfinished rewrite is none the worse.
func (s *shard) rewrite() {
	deleted := s.deletedTopics()

	s.mu.Lock()
	from, trimmedBytes, ids := s.end, s.logBytes, slices.Collect(maps.Keys(s.groups))
	s.mu.Unlock()
	for stride := range slices.Chunk(ids, rewriteStride) {
		if !s.restateAll(stride, deleted) {
			return
		}
	}
	if !statelog.Trim(s.ctx, s.partition, from, func(err error) { s.log.Warn().Err(err).Msg("cannot trim the log of consumer groups") }) {
		return
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.logBytes -= trimmedBytes
	s.rewriting, s.rewrittenAt = false, time.Now()
	s.service.metrics.rewrites.Inc()
}

// deletedTopics returns the topics that have offsets here and no longer exist. A topic existed when
// its offset was committed, so a catalogue that was brought up to date afterwards can tell.
func (s *shard) deletedTopics() map[cluster.TopicID]bool {
	topics := map[cluster.TopicID]bool{}
	s.mu.Lock()
	for _, g := range s.groups {
		for id := range g.offsets {
			topics[id.Topic] = true
		}
	}
	s.mu.Unlock()
	ctx, cancel := context.WithTimeout(s.ctx, catalogueTimeout)
	defer cancel()
	if s.service.catalogue.Sync(ctx) != nil {
		return nil
	}
	maps.DeleteFunc(topics, func(id cluster.TopicID, _ bool) bool {
		topic, found := s.service.catalogue.TopicByID(id)
		return found && !topic.Deleted
	})
	return topics
}

// restateAll reports whether the groups are durably restated. If not, the shard has stopped.
func (s *shard) restateAll(ids []string, deleted map[cluster.TopicID]bool) bool {
	var last *write
	s.mu.Lock()
	for _, id := range ids {
		if g := s.groups[id]; g != nil {
			w := &write{group: g}
			w.plan = func() []record { return s.restate(w, deleted) }
			last = s.submit(w)
		}
	}
	s.mu.Unlock()
	if last != nil {
		select {
		case <-last.done:
		case <-s.ctx.Done():
		}
	}
	return s.ctx.Err() == nil
}

// restate returns a group's records, less the offsets of deleted topics. A group that has long
// been empty, and has no other offsets, is removed.
func (s *shard) restate(w *write, deleted map[cluster.TopicID]bool) []record {
	g := w.group
	records := g.restatePending(false)
	vacant := g.abandoned(time.Now()) && g.unsettled == 1
	for id, offset := range g.offsets {
		records = append(records, record{group: g.id, kind: kindOffset, partition: id, offset: offset, removed: deleted[id.Topic]})
		vacant = vacant && deleted[id.Topic]
	}
	switch {
	case vacant:
		w.applied = g.beginDeletion()
		return g.tombstones()
	case g.membership == nil:
		return append(records, g.stored.records(g.id)...)
	default:
		return append(records, record{group: g.id, kind: kindMembership, membership: g.membership})
	}
}

// beginDeletion keeps members out of an empty group, until end is called with its tombstones applied.
func (g *group) beginDeletion() (end func()) {
	g.deleting++
	return func() {
		g.deleting--
		g.classic, g.consumer = newClassicGroup(nil, time.Time{}), nil
	}
}

func (g *group) tombstones() []record {
	records := append(g.restatePending(true), asTombstones(g.stored.records(g.id))...)
	for id := range g.offsets {
		records = append(records, record{group: g.id, kind: kindOffset, partition: id, removed: true})
	}
	return append(records, record{group: g.id, kind: kindMembership, removed: true})
}
