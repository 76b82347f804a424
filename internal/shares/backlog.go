package shares

import (
	"context"
	"maps"
	"slices"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/tenancy"
)

// loadedShards returns those of a namespace's shards that this broker has replayed.
func (s *Service) loadedShards(namespace tenancy.NamespaceID) (shards []*shard) {
	topic, found := s.options.Cluster.Topic(namespace, cluster.ShareStateTopic)
	if !found {
		return nil
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	for index := range topic.Partitions {
		if sh := s.shards[cluster.PartitionID{Topic: topic.ID, Index: index}]; sh != nil && sh.isLoaded() {
			shards = append(shards, sh)
		}
	}
	return shards
}

// Slowest lowers cursors to the start offsets of the namespace's share groups whose state is on this
// broker, and returns the partitions of its log that they come from. It never waits.
func (s *Service) Slowest(namespace tenancy.NamespaceID, cursors partition.Cursors) (covered []int32) {
	for _, sh := range s.loadedShards(namespace) {
		sh.mu.Lock()
		for key, known := range sh.states {
			cursors.Lower(key.partition, known.start())
		}
		sh.mu.Unlock()
		covered = append(covered, sh.id.Index)
	}
	return covered
}

// Skip durably raises those start offsets where they are lower, and returns the partitions of the log
// for which that is done. The dead letters that are owed below them are still written.
func (s *Service) Skip(ctx context.Context, namespace tenancy.NamespaceID, to partition.Cursors) (covered []int32) {
	target := func(id cluster.PartitionID) int64 {
		if offsets := to[id.Topic]; int(id.Index) < len(offsets) {
			return offsets[id.Index]
		}
		return unset
	}
	for _, sh := range s.loadedShards(namespace) {
		err := sh.serve(ctx, func() error {
			for key, known := range sh.states {
				if start := known.start(); start != unset && start < target(key.partition) {
					raised := *known
					raised.floor = target(key.partition)
					sh.propose(key, &raised)
				}
			}
			return nil
		})
		if err == nil {
			covered = append(covered, sh.id.Index)
		}
	}

	s.mu.RLock()
	var queues []*queue
	if h := s.homes[namespace]; h != nil {
		queues = slices.Collect(maps.Values(h.queues))
	}
	s.mu.RUnlock()
	for _, q := range queues {
		_ = q.change(func(int64) error { // One that is still loading hears of it from the log.
			q.window.raiseFloor(target(q.partition))
			return nil
		})
		prod(q.prodded)
	}
	return covered
}
