package groups

import (
	"context"
	"fmt"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/statelog"
	"github.com/terrace/terrace/tenancy"
)

// SetStorage applies storage quotas from here on.
func (s *Service) SetStorage(storage statelog.Storage) { s.storage.Set(storage) }

func (s *shard) room() statelog.Room {
	room := s.space.Room(&s.service.storage, s.namespace, int64(s.savedBytes+s.queuedGrowth+s.memberBytes), int64(s.queuedBytes))
	if room.Overdue || room.LeftBytes == 0 {
		s.space.Remeasure(&s.service.running, s.partition)
	}
	return room
}

// noRoom audits a refusal at a storage quota.
func (s *shard) noRoom(cause error) error { return s.service.storage.Refuse(s.namespace, cause) }

// memberRoom is by how much the members' subscriptions and assignments may grow.
func (s *shard) memberRoom() int {
	return int(min(int64(maxMemberBytes-s.memberBytes), s.room().LeftBytes))
}

// checkGrowth says whether a group whose members take some bytes may grow, given memberRoom.
func checkGrowth(growth, groupBytes, roomBytes int) error {
	if growth > max(min(roomBytes, maxGroupBytes-groupBytes), 0) {
		return fmt.Errorf("%w: subscriptions and assignments may take %d bytes in a group, and %d in a coordinator's groups, or less at a storage quota",
			ErrGroupFull, maxGroupBytes, maxMemberBytes)
	}
	return nil
}

// checkMembership comes before a request that may write a group's members.
func (s *shard) checkMembership() error {
	if err := s.checkBacklog(); err != nil {
		return err
	}
	return s.checkStorage(0)
}

// checkStorage takes what a write adds to the state.
func (s *shard) checkStorage(growth int) error {
	switch room := s.room(); {
	case int64(growth) > room.LeftBytes:
		return s.seekRoom(s.noRoom(fmt.Errorf("%w: a coordinator may grow by %d bytes while %s", ErrOffsetsFull, room.SpareBytes, room.Full.Error())))
	case room.Overdue:
		return s.noRoom(fmt.Errorf("%w: its log must be compacted first, since %s", ErrNotAvailable, room.Full.Error()))
	}
	return nil
}

// checkPending bounds the offsets of open transactions, which many producers could pile up on the
// same partitions. One commit passes whatever its size, or a large one never would.
func (s *shard) checkPending() error {
	if room := s.room(); room.OverBytes > room.SpareBytes {
		return s.noRoom(fmt.Errorf("%w: open transactions must end first, since %s", ErrNotAvailable, room.Full.Error()))
	}
	return nil
}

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
