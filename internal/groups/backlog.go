package groups

import (
	"context"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/tenancy"
)

// loadedShards returns those of a namespace's shards that this broker has replayed, and starts to
// replay the others that it owns.
func (s *Service) loadedShards(namespace tenancy.NamespaceID) (shards []*shard) {
	topic, found := s.catalogue.Topic(namespace, cluster.OffsetsTopic)
	if !found {
		return nil
	}
	for index := range topic.Partitions {
		sh, err := s.shard(namespace, cluster.PartitionID{Topic: topic.ID, Index: index})
		if err != nil {
			continue
		}
		select {
		case <-sh.loaded:
			shards = append(shards, sh)
		default:
		}
	}
	return shards
}

// Slowest returns the lowest offsets that the namespace's groups on this broker have committed, and
// the partitions of its log that they come from. It does not wait for a replay.
func (s *Service) Slowest(ctx context.Context, namespace tenancy.NamespaceID) (cursors partition.Cursors, covered []int32) {
	cursors = partition.Cursors{}
	for _, sh := range s.loadedShards(namespace) {
		err := sh.serve(ctx, func() error {
			for _, g := range sh.groups {
				for id, committed := range g.offsets {
					cursors.Lower(id, committed.Offset)
				}
			}
			return nil
		})
		if err == nil {
			covered = append(covered, sh.id.Index)
		}
	}
	return cursors, covered
}

// Skip durably raises the offsets of the namespace's groups on this broker, where they have one and
// it is lower. It returns the partitions of the log for which that is done.
func (s *Service) Skip(ctx context.Context, namespace tenancy.NamespaceID, to partition.Cursors) (covered []int32) {
	for _, sh := range s.loadedShards(namespace) {
		var last *write
		err := sh.serve(ctx, func() error {
			if err := sh.checkBacklog(); err != nil {
				return err
			}
			for _, g := range sh.groups {
				if len(g.skips(to)) > 0 {
					// Planned again in its turn, so that it cannot undo a commit that is on its way.
					last = sh.submit(&write{group: g, plan: func() []record { return g.skips(to) }})
				}
			}
			return nil
		})
		if err == nil && sh.await(ctx, last) == nil {
			covered = append(covered, sh.id.Index)
		}
	}
	return covered
}

func (g *group) skips(to partition.Cursors) (records []record) {
	for id, committed := range g.offsets {
		if offsets := to[id.Topic]; int(id.Index) < len(offsets) && committed.Offset >= 0 && committed.Offset < offsets[id.Index] {
			committed.Offset, committed.LeaderEpoch, committed.TimeMs = offsets[id.Index], -1, time.Now().UnixMilli()
			records = append(records, record{group: g.id, kind: kindOffset, partition: id, offset: committed})
		}
	}
	return records
}
