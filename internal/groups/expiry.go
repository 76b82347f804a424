package groups

import (
	"time"

	"github.com/terrace/terrace/internal/cluster"
)

// subscribedTo returns whether the group's members may be reading a topic. It returns nil if they
// are not consumers, so that there is no telling.
func (g *group) subscribedTo() func(name string) bool {
	names := map[string]bool{}
	note := func(all []string) {
		for _, name := range all {
			names[name] = true
		}
	}
	if g.consumer != nil {
		for pattern := range g.consumer.matchers {
			note(g.consumer.header.matches[pattern])
		}
		return func(name string) bool { return names[name] || g.consumer.names[name] > 0 }
	}
	for _, m := range g.classic.members {
		if g.classic.protocolType != consumerProtocolType {
			return nil
		}
		subscribed, err := parseSubscription(m.Protocols[0].Metadata, func(string) (none topicShape, _ bool) { return none, false })
		if err != nil {
			return func(string) bool { return true }
		}
		note(subscribed.topics)
	}
	return func(name string) bool { return names[name] }
}

// changedAtMs is when the group's members last changed, as far as the log says. Zero is never.
func (g *group) changedAtMs() int64 {
	switch {
	case g.stored.header != nil:
		return g.stored.header.timeMs
	case g.membership != nil:
		return g.membership.timeMs
	}
	return 0
}

// expired returns the offsets that have outlived offsetRetention. That runs from the commit, and in
// an empty group from when it emptied, if that is later. Offsets that members may need are spared.
func (g *group) expired(now time.Time, topicName func(cluster.TopicID) string) (ids []cluster.PartitionID) {
	limitMs := now.Add(-offsetRetention).UnixMilli()
	rebalancing := g.classic.state == Preparing || g.classic.state == Completing
	if rebalancing || len(g.pending) > 0 || g.memberCount() == 0 && g.changedAtMs() > limitMs {
		return nil
	}
	var subscribed func(string) bool
	for id, offset := range g.offsets {
		if offset.TimeMs > limitMs {
			continue
		}
		if subscribed == nil {
			if subscribed = g.subscribedTo(); subscribed == nil {
				return nil
			}
		}
		if !subscribed(topicName(id.Topic)) {
			ids = append(ids, id)
		}
	}
	return ids
}

// abandoned reports whether the group is to go, if it has no offsets.
func (g *group) abandoned(now time.Time) bool {
	idle := g.memberCount() == 0 && len(g.classic.pending) == 0 && len(g.pending) == 0
	return idle && (g.membership != nil || g.stored.header != nil) && now.Sub(time.UnixMilli(g.changedAtMs())) >= vacantGroupAge
}

// sweep removes what has expired, and sets the timer for the next time. It runs under the lock.
func (s *shard) sweep() {
	s.sweeper = time.AfterFunc(sweepInterval, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.ctx.Err() == nil {
			s.sweep()
		}
	})
	now := time.Now()
	for _, g := range s.groups {
		due := len(g.offsets) == 0 && g.abandoned(now) || len(g.expired(now, s.topicName)) > 0
		if due && s.checkBacklog() == nil {
			w := &write{group: g}
			w.plan = func() []record { return s.expire(w) }
			s.submit(w)
		}
	}
	s.startTidying()
}

// expire decides anew, since the writes before it may have been commits.
func (s *shard) expire(w *write) []record {
	g, now := w.group, time.Now()
	if g.unsettled > 1 && g.memberCount() == 0 {
		return nil // The log may not yet say that it has only just emptied.
	}
	ids := g.expired(now, s.topicName)
	if len(ids) > 0 {
		s.log.Info().Str("group", g.id).Int("offsets", len(ids)).Msg("committed offsets have expired")
	}
	if len(ids) == len(g.offsets) && g.abandoned(now) {
		w.applied = g.beginDeletion()
		return g.tombstones()
	}
	return g.offsetTombstones(ids)
}
