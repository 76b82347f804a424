package archiving

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/offload/state"
	"github.com/terrace/terrace/tenancy"
)

// gathering is a namespace's state as far as the brokers could tell it.
type gathering struct {
	state.State
	// incomplete says what is missing. The previous version stands in for that.
	incomplete error
	// missed reports whether a group's coordinator did not answer.
	missed, missedShare func(group string) bool
	// schemas is what the state names, unless the registry did not answer.
	schemas       state.SealedSchemas
	missedSchemas bool
}

func (s *Service) gather(ctx context.Context, seen sighting) gathering {
	n := seen.namespace
	var g gathering
	g.Writer, g.Saved = s.writer(n.ID), time.Now().UTC()
	g.ProducerIncarnations = []uint64{s.options.Identity.ProducerIncarnation}

	settings, err := s.options.Tenancy.Settings(scopeOf(n))
	g.Policies = savedPolicies(settings)
	byID := make(map[cluster.TopicID]state.Topic, len(seen.topics))
	for _, topic := range seen.topics {
		byID[topic.ID] = state.Topic{
			Name: topic.Name, ID: topic.ID, Configs: topic.Configs,
			StartOffsets: make([]int64, topic.Partitions), KeptFrom: make([]int64, topic.Partitions),
		}
		g.Topics = append(g.Topics, byID[topic.ID])
		for index := range topic.Partitions {
			owner, _ := s.options.Cluster.Owner(cluster.PartitionID{Topic: topic.ID, Index: index})
			g.LeaderEpoch = max(g.LeaderEpoch, owner.Epoch)
		}
	}
	g.incomplete = errors.Join(err, s.gatherGroupConfigs(ctx, n.ID, &g), s.gatherStarts(ctx, n.ID, byID))
	var sharesErr error
	g.Groups, g.missed, err = s.gatherGroups(ctx, n.ID, byID, cluster.OffsetsTopic)
	g.ShareGroups, g.missedShare, sharesErr = s.gatherGroups(ctx, n.ID, byID, cluster.ShareStateTopic)
	g.incomplete = errors.Join(g.incomplete, err, sharesErr, s.gatherSchemas(ctx, n.ID, &g))
	return g
}

func (s *Service) gatherStarts(ctx context.Context, namespace tenancy.NamespaceID, topics map[cluster.TopicID]state.Topic) error {
	if len(topics) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, brokerPatience)
	defer cancel()
	replies, err := askBrokers(ctx, s, methodStarts, s.answerStarts, namespace)
	for _, reply := range replies {
		for id, starts := range reply {
			for _, start := range starts {
				raise(topics[id].StartOffsets, int(start[0]), start[1])
				raise(topics[id].KeptFrom, int(start[0]), start[2])
			}
		}
	}
	return err
}

func raise(offsets []int64, index int, to int64) {
	if index < len(offsets) {
		offsets[index] = max(offsets[index], to)
	}
}

func (g gathering) expiry() (sum int64) {
	for _, topic := range g.Topics {
		for _, offset := range topic.KeptFrom {
			sum += offset
		}
	}
	return sum
}

// after returns the version that follows another. It does no I/O.
func (g gathering) after(previous state.State) state.State {
	next := g.State
	next.LeaderEpoch = max(next.LeaderEpoch, previous.LeaderEpoch)
	next.ProducerIncarnations = slices.Compact(slices.Sorted(slices.Values(slices.Concat(g.ProducerIncarnations, previous.ProducerIncarnations))))

	// After a restore of the metadata, a missing topic may have been made after the backup.
	continues := len(next.ProducerIncarnations) == len(previous.ProducerIncarnations)
	live := make(map[cluster.TopicID]state.Topic, len(next.Topics))
	next.Topics = slices.Clone(next.Topics)
	for i := range next.Topics {
		topic := &next.Topics[i]
		topic.StartOffsets, topic.KeptFrom = slices.Clone(topic.StartOffsets), slices.Clone(topic.KeptFrom)
		live[topic.ID] = *topic
	}
	for _, before := range previous.Topics {
		topic, stays := live[before.ID]
		if !stays && continues {
			next.Deleted = append(next.Deleted, state.DeletedTopic{Name: before.Name, ID: before.ID, Time: g.Saved})
		}
		// These never fall, and a partition that is loading has not told its own.
		for i := range before.StartOffsets {
			raise(topic.StartOffsets, i, before.StartOffsets[i])
			raise(topic.KeptFrom, i, before.KeptFrom[i])
		}
	}
	for _, deleted := range previous.Deleted {
		if _, back := live[deleted.ID]; !back {
			next.Deleted = append(next.Deleted, deleted)
		}
	}

	if g.missedSchemas {
		next.Schemas = previous.Schemas
	}
	next.Groups = withMissed(next.Groups, previous.Groups, g.missed)
	next.ShareGroups = withMissed(next.ShareGroups, previous.ShareGroups, g.missedShare)
	return next
}

func withMissed(groups, previous []state.Group, missed func(group string) bool) []state.Group {
	groups = slices.Clone(groups)
	for _, group := range previous {
		if missed(string(group.ID)) {
			groups = append(groups, group)
		}
	}
	sortGroups(groups)
	return groups
}

// start is a partition's index, its start offset, and the offset from which its archive is kept.
type start [3]int64

func (s *Service) answerStarts(_ context.Context, namespace tenancy.NamespaceID) (map[cluster.TopicID][]start, error) {
	starts := map[cluster.TopicID][]start{}
	for _, outline := range s.local(namespace) {
		if outline.Start > 0 {
			starts[outline.Topic.ID] = append(starts[outline.Topic.ID], start{int64(outline.Index), outline.Start, outline.KeptFrom})
		}
	}
	return starts, nil
}
