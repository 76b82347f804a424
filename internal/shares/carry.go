package shares

import (
	"context"
	"errors"
	"hash/maphash"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/tenancy"
)

// The archive and other clusters carry a share group's start offsets as they do a consumer group's
// commits, and these methods are like those of groups.Service. What is finished beyond a start offset
// is not carried, and so is delivered again.

// carried is the offset from which another cluster skips nothing, dead letters that are owed included.
func (s *state) carried() int64 {
	if s.doomed {
		return s.first
	}
	return s.start()
}

// yieldsTo reports whether another cluster's start offset is the later one.
func (k summary) yieldsTo(offset, movedMs int64) bool {
	switch k.Start {
	case unset:
		return true
	case offset:
		return false
	}
	// At the same time it is the same start, once more data is here.
	return movedMs > k.MovedMs || k.Followed && movedMs == k.MovedMs && offset > k.Start
}

// inLog serves an event in one partition of a namespace's log.
func (s *Service) inLog(ctx context.Context, namespace tenancy.NamespaceID, id cluster.PartitionID, event func(*shard)) error {
	s.mu.RLock()
	sh := s.shards[id]
	s.mu.RUnlock()
	if sh == nil || sh.namespace != namespace {
		return errNotKeeper
	}
	return sh.serve(ctx, func() error {
		event(sh)
		return nil
	})
}

// Committed returns the durable start offsets in one partition of a namespace's log, by group. Each has
// the time at which it last moved. Those of deleted topics may be among them.
func (s *Service) Committed(ctx context.Context, namespace tenancy.NamespaceID, id cluster.PartitionID) (map[string]groups.Offsets, error) {
	all := map[string]groups.Offsets{}
	err := s.inLog(ctx, namespace, id, func(sh *shard) {
		for key, known := range sh.states {
			if known.first == unset {
				continue
			}
			if all[key.group] == nil {
				all[key.group] = groups.Offsets{}
			}
			all[key.group][key.partition] = groups.Offset{Offset: known.carried(), LeaderEpoch: -1, TimeMs: known.movedMs, Followed: known.followed}
		}
	})
	if err != nil {
		return nil, err
	}
	return all, nil
}

// Digest is for a caller that polls Committed.
func (s *Service) Digest(ctx context.Context, namespace tenancy.NamespaceID, id cluster.PartitionID) (groups.Digest, error) {
	type entry struct {
		queueKey
		offset, movedMs int64
	}
	digest := groups.Digest{OpenMs: math.MaxInt64}
	err := s.inLog(ctx, namespace, id, func(sh *shard) {
		for key, known := range sh.states {
			digest.Sum += maphash.Comparable(s.seed, entry{key, known.carried(), known.movedMs})
		}
	})
	return digest, err
}

// Restore durably sets a group's start offsets, on its coordinator. It makes the group if there is none.
// It never touches one that has members or is of another type, and reports busy instead.
func (s *Service) Restore(ctx context.Context, namespace tenancy.NamespaceID, group string, offsets groups.Offsets) (busy bool, err error) {
	return s.impose(ctx, editAlter, groupRef{namespace, []byte(group)}, offsets)
}

// Follow is Restore for those of another cluster's start offsets that have moved later than the group's own.
func (s *Service) Follow(ctx context.Context, namespace tenancy.NamespaceID, group string, offsets groups.Offsets) (busy bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	// Most have been seen before, and those are to cost no write and keep no member out.
	of, later, nowMs := groupRef{namespace, []byte(group)}, groups.Offsets{}, time.Now().UnixMilli()
	for part := range slices.Chunk(slices.Collect(maps.Keys(offsets)), maxLookEntries) {
		summaries, err := s.look(ctx, of, part)
		if err != nil {
			return false, err
		}
		for i, id := range part {
			theirs := offsets[id]
			if theirs.TimeMs = min(theirs.TimeMs, nowMs); theirs.Offset >= 0 && summaries[i].yieldsTo(theirs.Offset, theirs.TimeMs) {
				later[id] = theirs
			}
		}
	}
	return s.impose(ctx, editFollow, of, later)
}

// impose goes by way of the coordinator, which then knows the topics. So it starts their other partitions
// at the first record, whatever share.auto.offset.reset says.
func (s *Service) impose(ctx context.Context, kind editKind, of groupRef, offsets groups.Offsets) (busy bool, err error) {
	starts, topics := map[cluster.PartitionID]int64{}, map[cluster.TopicID]groups.ShareTopic{}
	for id, o := range offsets {
		topic, found := s.options.Cluster.TopicByID(id.Topic)
		if !found || topic.Namespace != of.Namespace || id.Index >= topic.Partitions {
			return false, cluster.ErrUnknownTopic // The caller may have heard of it first, and tries again.
		}
		starts[id], topics[id.Topic] = o.Offset, groups.ShareTopic{Name: topic.Name, ID: topic.ID, Partitions: topic.Partitions}
	}
	if len(starts) == 0 {
		return false, nil
	}
	alter := func(ctx context.Context, stamp int64) error { return s.edit(ctx, kind, of, stamp, offsets) }
	err = s.options.Groups.AlterShareOffsets(ctx, of.Namespace, string(of.Group), slices.Collect(maps.Values(topics)), starts, alter)
	if errors.Is(err, groups.ErrNotEmpty) || errors.Is(err, groups.ErrNotFound) {
		return true, nil
	}
	return false, err
}

// Rewind durably forgets what the groups in one partition of a namespace's log know of a partition's
// offsets from end on, which other records are about to take. Their queues end with their next save, and
// any other cluster's start offset then takes the place of theirs.
func (s *Service) Rewind(ctx context.Context, namespace tenancy.NamespaceID, id, partition cluster.PartitionID, end int64) error {
	var failure error
	err := s.inLog(ctx, namespace, id, func(sh *shard) {
		for key, known := range sh.states {
			if key.partition != partition {
				continue
			}
			next, err := known.before(end)
			if failure = errors.Join(failure, err); err == nil {
				sh.propose(key, next)
			}
		}
	})
	return errors.Join(err, failure)
}

// before returns the state without the offsets from end on. It is in no term, since a queue may know more.
func (s state) before(end int64) (*state, error) {
	p, err := decodeProgress(s.encoded)
	if err != nil {
		return nil, err
	}
	if s.term, s.change, s.floor = 0, 0, min(s.floor, end); p.end > end {
		w := window{spans: p.spans}
		kept := w.cut(end)
		p.spans, p.end = w.spans[:kept], end
		s.movedMs, s.followed = 0, true
	}
	return s.withProgress(p.encode())
}
