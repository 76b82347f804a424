package groups

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/tenancy"
)

// Commit returns once the offsets are durable. The caller has checked that their partitions are
// the namespace's. With a negative generation it makes the group, or commits for an empty one.
func (s *Service) Commit(ctx context.Context, namespace tenancy.NamespaceID, group string, req CommitRequest) error {
	now := time.Now()
	w := &write{records: make([]record, 0, len(req.Offsets))}
	for id, offset := range req.Offsets {
		offset.TimeMs = now.UnixMilli()
		w.records = append(w.records, record{group: group, kind: kindOffset, partition: id, offset: offset})
	}
	sh, err := s.serve(ctx, namespace, group, func(sh *shard) error {
		switch known := sh.groups[group] != nil; {
		case !known && req.Generation >= 0:
			return ErrNotFound
		case !known:
			if err := sh.admitGroup(ErrOffsetsFull); err != nil {
				return err
			}
		}
		w.group = sh.obtain(group)
		defer sh.settle(w.group)
		if err := w.group.admitCommit(time.Now(), req); err != nil {
			return err
		}
		return sh.submitOffsets(w)
	})
	if err != nil {
		return err
	}
	if err = sh.await(ctx, w); err == nil {
		s.metrics.commits.Add(float64(len(req.Offsets)))
	}
	return err
}

// submitOffsets refuses only what needs more room, so a full coordinator's consumers carry on.
func (s *shard) submitOffsets(w *write) error {
	if err := s.checkBacklog(); err != nil {
		return err
	}
	size := recordsBytes(w.records)
	if size > maxCommitBytes {
		return fmt.Errorf("%w: one commit may take %d bytes", ErrOffsetsFull, maxCommitBytes)
	}
	growth := size
	for i := range w.records {
		if old, found := w.group.offsets[w.records[i].partition]; found {
			growth -= offsetBytes(w.group.id, old)
		}
	}
	if w.growth = max(growth, 0); growth > 0 && s.savedBytes+s.queuedGrowth+growth > maxSavedBytes {
		return s.seekRoom(fmt.Errorf("%w: a coordinator may keep %d bytes; delete unused groups", ErrOffsetsFull, maxSavedBytes))
	}
	if err := s.checkStorage(growth); err != nil {
		return err
	}
	s.submit(w)
	return nil
}

// Fetch returns the durable offsets that a group has for some partitions.
func (s *Service) Fetch(ctx context.Context, namespace tenancy.NamespaceID, group string, partitions []cluster.PartitionID) (Offsets, error) {
	return s.fetch(ctx, namespace, group, func(into, committed Offsets) {
		for _, id := range partitions {
			if offset, found := committed[id]; found {
				into[id] = offset
			}
		}
	})
}

// FetchAll returns all of a group's durable offsets. Those of deleted topics linger until the next
// sweep, so the caller passes over the topics that it cannot find.
func (s *Service) FetchAll(ctx context.Context, namespace tenancy.NamespaceID, group string) (Offsets, error) {
	return s.fetch(ctx, namespace, group, maps.Copy[Offsets, Offsets])
}

func (s *Service) fetch(ctx context.Context, namespace tenancy.NamespaceID, group string, pick func(into, committed Offsets)) (Offsets, error) {
	offsets := Offsets{}
	sh, err := s.serve(ctx, namespace, group, func(sh *shard) error {
		if g := sh.groups[group]; g != nil {
			pick(offsets, g.offsets)
		}
		return nil
	})
	// A coordinator that was deposed unawares would send a consumer back to older offsets.
	if err == nil && sh.partition.ConfirmOwnership(ctx) != nil {
		return nil, ErrNotCoordinator
	}
	return offsets, err
}

// Committed returns the durable offsets of every group in one partition of a namespace's topic,
// by group. As with FetchAll, those of deleted topics may be among them.
func (s *Service) Committed(ctx context.Context, namespace tenancy.NamespaceID, id cluster.PartitionID) (map[string]Offsets, error) {
	sh, err := s.shard(namespace, id)
	if err != nil {
		return nil, err
	}
	committed := map[string]Offsets{}
	err = sh.serve(ctx, func() error {
		for _, g := range sh.groups {
			if len(g.offsets) > 0 {
				committed[g.id] = maps.Clone(g.offsets)
			}
		}
		return nil
	})
	return committed, err
}
