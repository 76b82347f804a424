package groups

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/tenancy"
)

// ShareTopics returns the live topics on which a share group may have state, or ErrNotFound.
func (s *Service) ShareTopics(ctx context.Context, namespace tenancy.NamespaceID, id string) ([]ShareTopic, error) {
	var topics []ShareTopic
	err := s.readShare(ctx, namespace, id, func(sh *shard, g *shareGroup) {
		topics = g.header.sortedTopics(func(id cluster.TopicID) bool { return sh.topicName(id) != "" })
	})
	if err != nil {
		return nil, err
	}
	return topics, nil
}

// admitShareChange comes before a job that needs the group to be empty.
func (s *shard) admitShareChange(id string, create bool) error {
	if id == "" {
		return errEmptyGroupID
	}
	if err := s.admitShare(id, create); err != nil {
		return err
	}
	switch g := s.groups[id]; {
	case g == nil:
	case len(g.share.members) > 0:
		return ErrNotEmpty
	case g.job != nil:
		return errShareBusy
	}
	return s.checkBacklog()
}

// AlterShareOffsets runs alter while an empty share group is kept so, once it durably knows of the
// topics. It makes the group if there is none. alter gives state to the partitions in starts, and its
// stamp is as for ShareStates.
func (s *Service) AlterShareOffsets(
	ctx context.Context, namespace tenancy.NamespaceID, id string, topics []ShareTopic, starts map[cluster.PartitionID]int64,
	alter func(ctx context.Context, stamp int64) error,
) error {
	noteAll := func(known map[cluster.TopicID]sharedTopic) {
		for _, topic := range topics {
			noteTopic(known, topic, 0) // As in Kafka, the partitions that it leaves out start at their first record.
		}
	}
	var g *group
	var begun *write
	sh, err := s.serve(ctx, namespace, id, func(sh *shard) error {
		if err := sh.admitShareChange(id, true); err != nil {
			return err
		}
		if err := sh.checkStorage(0); err != nil {
			return err
		}
		g = sh.obtain(id)
		live := g.share
		if live == nil {
			live = newShareGroup(shareState{}, time.Time{})
		}
		if err := live.checkLimits(live.header.withTopics(noteAll), live.bytes(), sh.memberRoom()); err != nil {
			sh.settle(g)
			return sh.seekRoom(err)
		}
		g.share = live
		begun = sh.beginJob(g, true, noteAll)
		return nil
	})
	if err == nil {
		// Were that write lost, the next member would only ask for the state again.
		_, err = sh.runJob(ctx, g, begun, alter, func() { g.share.altered(topics, starts) })
	}
	return err
}

// altered learns that some partitions have state. Those beyond a gap become ready with the gap.
func (g *shareGroup) altered(topics []ShareTopic, starts map[cluster.PartitionID]int64) {
	g.setHeader(g.header.withTopics(func(all map[cluster.TopicID]sharedTopic) {
		for _, topic := range topics {
			for known := all[topic.ID]; known.ready < known.Partitions; all[topic.ID] = known {
				if _, found := starts[cluster.PartitionID{Topic: topic.ID, Index: known.ready}]; !found {
					break
				}
				known.ready++
			}
		}
	}))
}

// DeleteShareOffsets durably removes an empty share group's state for some topics, and returns
// those for which it had any.
func (s *Service) DeleteShareOffsets(ctx context.Context, namespace tenancy.NamespaceID, id string, topics []cluster.TopicID) (map[cluster.TopicID]bool, error) {
	wanted := make(map[cluster.TopicID]bool, len(topics))
	for _, topic := range topics {
		wanted[topic] = true
	}
	doomed, err := s.deleteShares(ctx, namespace, id, func(id cluster.TopicID) bool { return wanted[id] }, func(_ *shard, g *group) {
		g.share.forget(wanted)
	})
	if err != nil {
		return nil, err
	}
	known := make(map[cluster.TopicID]bool, len(doomed))
	for _, topic := range doomed {
		known[topic.ID] = true
	}
	return known, nil
}

// deleteShareGroup removes the group only after its state, so that a failure can be retried.
func (s *Service) deleteShareGroup(ctx context.Context, namespace tenancy.NamespaceID, id string) error {
	_, err := s.deleteShares(ctx, namespace, id, everyTopic, func(sh *shard, g *group) {
		g.lastWrite = sh.submit(&write{group: g, plan: g.tombstones, applied: g.beginDeletion()})
	})
	return err
}

// deleteShares first notes that the topics' state may be gone. If it gets no further, the next
// member has that made again where it is missing.
func (s *Service) deleteShares(
	ctx context.Context, namespace tenancy.NamespaceID, id string, wanted func(cluster.TopicID) bool, finish func(*shard, *group),
) (doomed []ShareTopic, _ error) {
	var g *group
	var begun *write
	sh, err := s.serve(ctx, namespace, id, func(sh *shard) error {
		if err := sh.admitShareChange(id, false); err != nil {
			return err
		}
		g = sh.groups[id]
		doomed = g.share.header.sortedTopics(wanted)
		begun = sh.beginJob(g, true, func(known map[cluster.TopicID]sharedTopic) {
			for _, topic := range doomed {
				known[topic.ID] = sharedTopic{ShareTopic: topic, addedFrom: topic.Partitions}
			}
		})
		return nil
	})
	if err != nil {
		return nil, err
	}
	last, err := sh.runJob(ctx, g, begun, func(ctx context.Context, stamp int64) error {
		if len(doomed) == 0 {
			return nil
		}
		if err := s.shareStates.Delete(ctx, namespace, id, stamp, doomed); err != nil {
			return fmt.Errorf("%w: %s", ErrNotAvailable, err.Error())
		}
		return nil
	}, func() { finish(sh, g) })
	if err != nil {
		return nil, err
	}
	return doomed, sh.await(ctx, last)
}

// forget drops topics. One that the members still seem to subscribe to waits for their next heartbeat.
func (g *shareGroup) forget(doomed map[cluster.TopicID]bool) {
	header := g.header.withTopics(func(topics map[cluster.TopicID]sharedTopic) {
		maps.DeleteFunc(topics, func(id cluster.TopicID, _ sharedTopic) bool {
			return doomed[id] && !slices.ContainsFunc(g.header.subscribed, func(t topicShape) bool { return t.id == id })
		})
	})
	if len(header.topics) < len(g.header.topics) {
		g.setHeader(header)
	}
}
