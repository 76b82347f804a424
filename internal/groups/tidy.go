package groups

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/terrace/terrace/internal/cluster"
)

// seekRoom follows a refusal for lack of room, which tidying may find.
func (s *shard) seekRoom(refusal error) error {
	s.service.refusals.Warn().Err(refusal).Stringer("partition", s.id).Msg("consumer groups are at a limit")
	if time.Since(s.tidiedAt) >= tidyPause {
		s.startTidying()
	}
	return refusal
}

func (s *shard) startTidying() {
	if !s.tidying {
		s.tidying = true
		s.service.running.Go(s.tidy)
	}
}

// tidy removes the offsets of deleted topics, and the abandoned groups that have no others.
func (s *shard) tidy() {
	deleted := s.deletedTopics()
	s.mu.Lock()
	ids := slices.Collect(maps.Keys(s.groups))
	s.mu.Unlock()
	for stride := range slices.Chunk(ids, tidyStride) {
		if !s.tidyAll(stride, deleted) {
			return
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tidying, s.tidiedAt = false, time.Now()
}

// deletedTopics returns the topics that have offsets or share groups here and no longer exist. A topic existed when
// its offset was committed, so a catalogue that was brought up to date afterwards can tell.
func (s *shard) deletedTopics() map[cluster.TopicID]bool {
	topics := map[cluster.TopicID]bool{}
	s.mu.Lock()
	for _, g := range s.groups {
		for id := range g.offsets {
			topics[id.Topic] = true
		}
		if g.share != nil {
			for id := range g.share.header.topics {
				topics[id] = true
			}
		}
	}
	s.mu.Unlock()
	exists := func(id cluster.TopicID, _ bool) bool {
		topic, found := s.service.catalogue.TopicByID(id)
		return found && !topic.Deleted
	}
	if maps.DeleteFunc(topics, exists); len(topics) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(s.ctx, catalogueTimeout)
	defer cancel()
	if s.service.catalogue.Sync(ctx) != nil {
		return nil
	}
	maps.DeleteFunc(topics, exists)
	return topics
}

// tidyAll reports whether the groups are durably tidy. If not, the shard has stopped.
func (s *shard) tidyAll(ids []string, deleted map[cluster.TopicID]bool) bool {
	var last *write
	s.mu.Lock()
	for _, id := range ids {
		switch g := s.groups[id]; {
		case g == nil:
		case g.share != nil:
			if len(deleted) > 0 && g.deleting == 0 {
				g.share.forget(deleted)
				last = cmp.Or(s.settle(g), last)
			}
		case len(deleted) > 0 || len(g.offsets) == 0:
			w := &write{group: g}
			w.plan = func() []record { return w.withoutTopics(deleted) }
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

func (w *write) withoutTopics(deleted map[cluster.TopicID]bool) (records []record) {
	g := w.group
	for id := range g.offsets {
		if deleted[id.Topic] {
			records = append(records, record{group: g.id, kind: kindOffset, partition: id, removed: true})
		}
	}
	if len(records) == len(g.offsets) && g.abandoned(time.Now()) && g.unsettled == 1 {
		w.applied = g.beginDeletion()
		return g.tombstones()
	}
	return records
}
