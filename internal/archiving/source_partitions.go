package archiving

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/offload"
	"github.com/terrace/terrace/offload/archive"
	"github.com/terrace/terrace/offload/state"
)

// maxIndexReads bounds the indexes that a restore reads at once.
const maxIndexReads = 16

func (s *source) readPartitions(ctx context.Context, stores *offload.Service, request Request, listed []archive.Partition, listedAt meta.Revision) error {
	byID := map[cluster.TopicID]*sourceTopic{}
	for _, t := range s.topics {
		byID[t.ID] = t
		for i := range t.StartOffsets {
			t.partitions[i].Start, t.partitions[i].KeptFrom = t.StartOffsets[i], t.KeptFrom[i]
		}
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(maxIndexReads)
	var finish []func() []error
	for _, p := range listed {
		t := byID[p.TopicID]
		if t == nil || int(p.Index) >= len(t.partitions) {
			if slices.ContainsFunc(s.Deleted, func(d state.DeletedTopic) bool { return d.ID == p.TopicID }) {
				s.leave(p, nil)
			}
			continue
		}
		into := &t.partitions[p.Index]
		p.Start, p.KeptFrom = into.Start, into.KeptFrom
		chain := chainOf(p)
		if err := s.checkChain(p, chain, request.AllowGaps); err != nil {
			return errors.Join(err, group.Wait())
		}
		s.leave(p, chain)
		finish = append(finish, readChain(groupCtx, group, stores, request.Store, chain, into))
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for _, f := range finish {
		for _, damage := range f() {
			if !request.AllowGaps {
				return refusef("%v; `terrace archive verify` lists all damage, and with --allow-gaps only the reads of that segment fail", damage)
			}
			s.warn("%v", damage)
		}
	}
	for _, t := range s.topics {
		for i := range t.partitions {
			t.partitions[i].MaxEpoch, t.partitions[i].ListedAt = max(t.partitions[i].MaxEpoch, s.LeaderEpoch), listedAt
			t.partitions[i].MayEndEarlier = request.AllowGaps
		}
	}
	return nil
}

func (s *source) leave(p archive.Partition, chain []archive.Segment) {
	taken := make(map[string]bool, len(chain))
	for _, segment := range chain {
		taken[segment.Stem] = true
	}
	for _, segment := range p.Segments {
		// One that cannot be read, or that the chain does not cover, may hold what no other does.
		if !taken[segment.Stem] && segment.Err == nil && (p.Deleted || covers(chain, max(segment.BaseOffset, p.KeptFrom), segment.EndOffset)) {
			s.leftovers = append(s.leftovers, segment.Stem)
		}
	}
}

// checkChain refuses what consumers would pass over unawares.
func (s *source) checkChain(p archive.Partition, chain []archive.Segment, allowGaps bool) error {
	var problems []string
	for _, segment := range p.Segments {
		if segment.Err != nil && !segment.Superseded {
			problems = append(problems, segment.Err.Error())
		}
	}
	for i, segment := range chain {
		switch {
		case i == 0 && segment.BaseOffset > p.Start:
			s.warn("%s partition %d begins at offset %d: what was before has expired, or lies in another store", p.Topic, p.Index, segment.BaseOffset)
		case i > 0 && segment.BaseOffset > max(chain[i-1].EndOffset, p.Start):
			problems = append(problems, fmt.Sprintf("%s partition %d: no segment holds offsets %d to %d",
				p.Topic, p.Index, max(chain[i-1].EndOffset, p.Start), segment.BaseOffset-1))
		}
	}
	end := p.Start
	if len(chain) > 0 {
		end = max(end, chain[len(chain)-1].EndOffset)
	}
	for _, key := range p.Unfinished {
		// A key's last element begins with its base offset, in digits that sort.
		if path.Ext(key) == ".log" && path.Base(key) >= fmt.Sprintf("%020d", end) {
			s.warn("%s partition %d ends at offset %d, before %s: that upload was not finished, or its manifest is lost", p.Topic, p.Index, end, key)
		}
	}
	if len(problems) > 0 && !allowGaps {
		return refusef("%s; `terrace archive verify` lists all damage, and --allow-gaps restores without those records", problems[0])
	}
	s.warnings = append(s.warnings, problems...)
	return nil
}

// readChain has a group read the segments' indexes. The function that it returns completes the
// partition, once the group has succeeded, and names the indexes that are damaged.
func readChain(
	ctx context.Context, group *errgroup.Group, stores *offload.Service, store string, chain []archive.Segment, into *partition.Archived,
) func() []error {
	into.Segments = make([]partition.ArchivedSegment, len(chain))
	epochs, damage := make([][]offload.EpochRun, len(chain)), make([]error, len(chain))
	var read atomic.Int64
	for i, segment := range chain {
		group.Go(func() error {
			object := offload.Object{Store: store, Stem: segment.Stem}
			history, err := stores.History(ctx, object)
			aborted := history.Aborted
			epochs[i] = history.Epochs
			s := partition.ArchivedSegment{
				Object: object, Base: segment.BaseOffset, End: segment.EndOffset, Spans: history.Spans,
				Bytes: segment.Bytes, MaxTimeMs: -1, CreatedMs: segment.Created.UnixMilli(), Aborts: len(aborted), OpenFrom: segment.BaseOffset,
			}
			if !segment.MaxTime.IsZero() {
				s.MaxTimeMs = segment.MaxTime.UnixMilli()
			}
			for _, txn := range aborted {
				s.OpenFrom = min(s.OpenFrom, txn.FirstOffset)
			}
			if errors.Is(err, archive.ErrDamaged) {
				s.Aborts, damage[i], err = 1, err, nil // If it is ever mended, its aborts are looked up.
			}
			if into.Segments[i] = s; err == nil && read.Add(1) == int64(len(chain)) {
				return readLastCopied(ctx, stores, into, damage)
			}
			return err
		})
	}
	return func() []error {
		for _, run := range slices.Concat(epochs...) {
			if len(into.Epochs) == 0 || run.Epoch > into.MaxEpoch {
				into.Epochs, into.MaxEpoch = append(into.Epochs, partition.ArchivedEpoch{Epoch: run.Epoch, Offset: run.FirstOffset}), run.Epoch
			}
		}
		if i := slices.IndexFunc(into.Segments, func(s partition.ArchivedSegment) bool { return s.End > into.Start }); i >= 0 {
			into.Start = max(into.Start, into.Segments[i].Base)
		}
		return slices.DeleteFunc(damage, func(err error) bool { return err == nil })
	}
}

// readLastCopied finds where each other cluster is to go on, once a partition's indexes are read.
func readLastCopied(ctx context.Context, stores *offload.Service, into *partition.Archived, damage []error) error {
	into.LastCopied = map[uint32]offload.Entry{}
	for i, s := range slices.Backward(into.Segments) {
		for _, span := range s.Spans {
			if _, found := into.LastCopied[span.Cluster]; found || span.Cluster == 0 {
				continue
			}
			switch last, err := stores.LastCopied(ctx, s.Object, span.Cluster); {
			case errors.Is(err, archive.ErrDamaged):
				damage[i] = err
			case err != nil:
				return err
			case last.Batch != nil:
				into.LastCopied[span.Cluster] = last
			}
		}
	}
	return nil
}
