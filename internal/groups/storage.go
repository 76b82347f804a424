package groups

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/tenancy"
)

// A coordinator's log may be logSlack times what it is allowed to keep: records take more room in
// it than in memory, and it is compacted only now and then.
const logSlack = 4

var errLogOverdue = fmt.Errorf("%w: the namespace is out of storage, and commits wait for its log of offsets to be compacted", ErrNotAvailable)

// Storage is how a namespace's storage quotas bear on its coordinators, whose writes may use the
// bookies' reserve. It must not block.
type Storage interface {
	// Charge counts bytes that a coordinator has written. It returns how much each partition of the
	// namespace's log should keep, and whether the namespace is out of room.
	Charge(namespace tenancy.NamespaceID, bytes int) (keepBytes int64, full bool)
}

// SetStorage applies storage quotas from here on.
func (s *Service) SetStorage(storage Storage) { s.storage.Store(&storage) }

// logSize is the sealed part of a shard's log, as last measured.
type logSize struct {
	compactedBytes, dirtyBytes atomic.Int64
	measuring                  atomic.Bool
}

// charge follows an append. The caller does not hold mu.
func (s *shard) charge(bytes int) {
	if storage := s.service.storage.Load(); storage != nil {
		(*storage).Charge(s.namespace, bytes)
		s.measureLog()
	}
}

func (s *shard) measureLog() {
	if log, ok := s.partition.(*partition.Partition); ok {
		compacted, dirty := log.SealedBytes()
		s.size.compactedBytes.Store(compacted)
		s.size.dirtyBytes.Store(dirty)
	}
}

// checkStorage lets the consumers of a full namespace go on committing, within a fixed amount of
// disk: the offsets may grow only so far, and commits may outrun compaction only so far.
func (s *shard) checkStorage(growth int) (err error) {
	storage := s.service.storage.Load()
	if storage == nil {
		return nil
	}
	keepBytes, full := (*storage).Charge(s.namespace, 0)
	if !full {
		return nil
	}
	keepBytes = min(keepBytes, maxSavedBytes)
	compacted := s.size.compactedBytes.Load() // With tombstones, which deleting offsets could pile up.
	switch {
	case growth > 0 && (int64(s.savedBytes+s.queuedGrowth+growth) > keepBytes || compacted > logSlack*keepBytes):
		err = s.seekRoom(fmt.Errorf("%w: the namespace is out of storage, so a coordinator may keep %d bytes; delete unused groups or records",
			ErrOffsetsFull, keepBytes))
	case s.size.dirtyBytes.Load()+int64(s.queuedBytes) > 2*compacted+logSlack*keepBytes:
		err = errLogOverdue // With so much that is dirty, compaction is due.
	}
	if err != nil && s.size.measuring.CompareAndSwap(false, true) {
		s.service.running.Go(func() {
			s.measureLog()
			s.size.measuring.Store(false)
		})
	}
	return err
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
