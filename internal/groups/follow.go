package groups

import (
	"context"
	"hash/maphash"
	"math"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/tenancy"
)

// A followed offset is stamped at most followedAge ago, and again once it is followedRefresh older,
// so that it does not expire here while the other cluster still has it.
const (
	followedAge     = offsetRetention / 2
	followedRefresh = 24 * time.Hour
)

var digestSeed = maphash.MakeSeed()

// Digest sums up the offsets in one partition of a namespace's topic.
type Digest struct {
	// Sum changes when they do, and with the broker.
	Sum uint64
	// OpenMs is the time of the oldest commit that an open transaction holds, or math.MaxInt64.
	OpenMs int64
}

// Digest is for a caller that polls Committed.
func (s *Service) Digest(ctx context.Context, namespace tenancy.NamespaceID, id cluster.PartitionID) (Digest, error) {
	sh, err := s.shard(namespace, id)
	if err != nil {
		return Digest{}, err
	}
	type entry struct {
		group          string
		partition      cluster.PartitionID
		offset, timeMs int64
	}
	digest := Digest{OpenMs: math.MaxInt64}
	err = sh.serve(ctx, func() error {
		for _, g := range sh.groups {
			for partition, o := range g.offsets {
				digest.Sum += maphash.Comparable(digestSeed, entry{g.id, partition, o.Offset, o.TimeMs})
			}
			for _, p := range g.pending {
				digest.OpenMs = min(digest.OpenMs, p.TimeMs)
			}
		}
		return nil
	})
	return digest, err
}

// Follow durably takes those of another cluster's commits that are later than the group's own. It
// never touches a group that has members: it reports busy instead, if it would have.
func (s *Service) Follow(ctx context.Context, namespace tenancy.NamespaceID, group string, offsets Offsets) (bool, error) {
	var (
		w    *write
		busy bool // The shard may still set it after a failure has been returned.
	)
	sh, err := s.serve(ctx, namespace, group, func(sh *shard) error {
		if sh.groups[group] == nil {
			if err := sh.admitGroup(ErrOffsetsFull); err != nil {
				return err
			}
		}
		g := sh.obtain(group)
		defer sh.settle(g)
		plan := func() []record {
			records := g.follows(offsets, time.Now())
			if busy = len(records) > 0 && g.admitCommit(time.Now(), CommitRequest{Generation: NoGeneration}) != nil; busy {
				return nil
			}
			return records
		}
		records := plan()
		if len(records) == 0 {
			return nil
		}
		// Planned again in its turn, so that it cannot undo a commit that is on its way.
		w = &write{group: g, records: records, plan: plan}
		return sh.submitOffsets(w)
	})
	if err == nil {
		err = sh.await(ctx, w)
	}
	if err != nil {
		return false, err
	}
	return busy, nil
}

func (g *group) follows(offsets Offsets, now time.Time) (records []record) {
	floorMs := now.Add(-followedAge).UnixMilli()
	for id, theirs := range offsets {
		ours, found := g.offsets[id]
		stampMs := min(max(theirs.TimeMs, floorMs), now.UnixMilli())
		switch {
		case !found:
		case ours.Offset == theirs.Offset && ours.Metadata == theirs.Metadata:
			if !ours.Followed || ours.TimeMs > floorMs-followedRefresh.Milliseconds() {
				continue
			}
		case theirs.TimeMs > ours.TimeMs:
		case ours.Followed && stampMs >= ours.TimeMs && theirs.Offset > ours.Offset: // The same commit, once more data is here.
		default:
			continue
		}
		// The other cluster's leader epochs mean nothing here, and could make a client ignore this one's.
		theirs.LeaderEpoch, theirs.TimeMs, theirs.Followed = -1, stampMs, true
		records = append(records, record{group: g.id, kind: kindOffset, partition: id, offset: theirs})
	}
	return records
}

// Rewind durably lowers to end the offsets that the groups in one partition of a namespace's topic
// have beyond it. Any other cluster's commit then takes their place.
func (s *Service) Rewind(ctx context.Context, namespace tenancy.NamespaceID, id, partition cluster.PartitionID, end int64) error {
	sh, err := s.shard(namespace, id)
	if err != nil {
		return err
	}
	var last *write
	err = sh.serve(ctx, func() error {
		if err := sh.checkBacklog(); err != nil {
			return err
		}
		for _, g := range sh.groups {
			plan := func() []record {
				if g.offsets[partition].Offset <= end {
					return nil
				}
				rewound := Offset{Offset: end, LeaderEpoch: -1, TimeMs: time.Now().Add(-followedAge).UnixMilli(), Followed: true}
				return []record{{group: g.id, kind: kindOffset, partition: partition, offset: rewound}}
			}
			if g.unsettled > 0 || plan() != nil {
				last = sh.submit(&write{group: g, plan: plan})
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return sh.await(ctx, last)
}
