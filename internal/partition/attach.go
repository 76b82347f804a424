package partition

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/offload"
)

const (
	// attachStride is how many boundaries of segments one transaction moves over.
	attachStride = 24
	// maxAttachConflicts bounds the tries while the partition moves between brokers.
	maxAttachConflicts = 10
)

// ErrEndsEarlier means that an archive lacks the last records that a partition had from it.
var ErrEndsEarlier = errors.New("the archive has lost its last records")

// Archived is a partition as an archive has it.
type Archived struct {
	KeptFrom, Start int64
	// Segments are in order, and do not overlap. Those that end by Start are kept ones.
	Segments []ArchivedSegment
	// Epochs are in the order of their offsets.
	Epochs []ArchivedEpoch
	// MaxEpoch is the greatest leader epoch that any client is known to have seen.
	MaxEpoch int32
	// ListedAt is a revision from before the archive was listed.
	ListedAt meta.Revision
	// MayEndEarlier lets the partition's end fall, so that a take-over gives those offsets out again.
	MayEndEarlier bool
	// LastCopied has the last batch from each other cluster.
	LastCopied map[uint32]offload.Entry
}

// ArchivedSegment is the offsets in [Base, End).
type ArchivedSegment struct {
	Object                                 offload.Object
	Base, End, Bytes, MaxTimeMs, CreatedMs int64
	// Aborts counts the aborted transactions that overlap it, which begin at OpenFrom or later.
	Aborts   int
	OpenFrom int64
	Spans    []offload.Span
}

// ArchivedEpoch is a leader epoch, and an offset that it wrote.
type ArchivedEpoch struct {
	Epoch  int32
	Offset int64
}

// End is the offset after the last segment, or the start.
func (a Archived) End() int64 {
	if len(a.Segments) == 0 {
		return a.Start
	}
	return max(a.Start, a.Segments[len(a.Segments)-1].End)
}

// Attach makes a read-only partition what an archive has, on any node, and has its owner load it
// again. If it is cut off, the partition is whole and lies between the two. The error is
// meta.ErrConflict if it has been attached since the listing, or is no longer read-only.
func Attach(ctx context.Context, store meta.Store, c *cluster.Cluster, id cluster.PartitionID, archived Archived) error {
	prefix := chainPrefix(id)
	records, _, err := store.List(ctx, prefix)
	if err != nil {
		return err
	}
	old, _, err := parseChain(prefix, records)
	if err != nil {
		return err
	}
	if old.revision > archived.ListedAt {
		return fmt.Errorf("%w: partition %s has been restored from a later listing", meta.ErrConflict, id)
	}
	if archived.End() < old.SealedEnd && !archived.MayEndEarlier {
		return fmt.Errorf("%w: it ends at offset %d, and was restored up to %d before", ErrEndsEarlier, archived.End(), old.SealedEnd)
	}
	steps := archived.steps(&old, nowMs())
	if len(steps) == 0 {
		if _, above, err := c.AttachedTxn(id, archived.MaxEpoch); err != nil || above {
			return err
		}
		steps = []change{archived.changeTo(nil, nil, archived.End())}
	}
	for i, step := range steps {
		txn := meta.Txn{If: []meta.Cond{old.unchanged(prefix)}, Then: step.ops(prefix)}
		if old.revision, err = commitAttached(ctx, store, c, id, archived.MaxEpoch, txn, i == len(steps)-1); err != nil {
			return err
		}
	}
	return nil
}

func commitAttached(
	ctx context.Context, store meta.Store, c *cluster.Cluster, id cluster.PartitionID, maxEpoch int32, txn meta.Txn, reload bool,
) (revision meta.Revision, err error) {
	for range maxAttachConflicts {
		var guard meta.Txn
		if guard, _, err = c.AttachedTxn(id, maxEpoch); err != nil {
			return 0, err
		}
		if !reload {
			guard.Then = nil
		}
		if revision, err = store.Commit(ctx, txn.And(guard)); !errors.Is(err, meta.ErrConflict) {
			break
		}
		if err := c.Sync(ctx); err != nil {
			return 0, err
		}
	}
	return revision, err
}

// steps leads from a chain to the archive's, from the front. After each step the chain has the new
// segments before some offset and the old ones from there, so it never has a hole that a consumer
// would pass over. It does no I/O.
func (a Archived) steps(old *chain, nowMs int64) []change {
	before, after := slices.Concat(old.kept, old.segments), a.segments(old, nowMs)
	var cuts []int64
	for _, s := range slices.Concat(before, after) {
		cuts = append(cuts, s.End)
	}
	slices.Sort(cuts)
	var steps []change
	current := before
	for stride := range slices.Chunk(cuts, attachStride) {
		cut := stride[len(stride)-1]
		next, end := spliced(after, before, cut), a.Start
		if len(next) > 0 {
			end = max(end, next[len(next)-1].End)
		}
		if step := a.changeTo(current, next, end); len(step.put)+len(step.drop) > 0 {
			steps = append(steps, step)
		}
		current = next
	}
	if last := a.changeTo(nil, nil, a.End()); len(steps) == 0 && last.head != old.head {
		return []change{last}
	}
	return steps
}

func (a Archived) segments(old *chain, nowMs int64) []segment {
	dropped := make(map[offload.Object]int64, len(old.kept))
	for _, s := range old.kept {
		dropped[s.Object] = s.DroppedMs
	}
	segments := make([]segment, len(a.Segments))
	waypoints, _ := a.origins()
	for i, s := range a.Segments {
		segments[i] = segment{
			Base: s.Base, End: s.End, Bytes: s.Bytes, MaxTimeMs: s.MaxTimeMs, Object: s.Object, Aborts: s.Aborts, OpenFrom: s.OpenFrom,
			OpenedMs: s.CreatedMs, SealedMs: s.CreatedMs, OffloadedMs: s.CreatedMs, Origins: waypoints[i],
		}
		if s.End <= a.Start {
			segments[i].DroppedMs = cmp.Or(dropped[s.Object], nowMs)
		}
	}
	return segments
}

// spliced takes the offsets before a cut from one list of segments, and the rest from another.
func spliced(front, back []segment, cut int64) []segment {
	var segments []segment
	for _, s := range front {
		if s.End = min(s.End, cut); s.Base < s.End {
			segments = append(segments, s)
		}
	}
	for _, s := range back {
		if s.Base = max(s.Base, cut); s.Base < s.End {
			segments = append(segments, s)
		}
	}
	// A segment that both have stays in one piece.
	for i := 1; i < len(segments); i++ {
		if a, b := &segments[i-1], segments[i]; a.Object == b.Object && a.End == b.Base {
			a.End = b.End
			return slices.Delete(segments, i, i+1)
		}
	}
	return segments
}

func (a Archived) changeTo(current, next []segment, end int64) change {
	state := newLogState()
	if state.next, state.ownEnd = end, end; end == a.End() {
		_, state.replicaState = a.origins()
	}
	for _, e := range a.Epochs {
		if n := len(state.epochs); e.Offset < end && (n == 0 || state.epochs[n-1].epoch < e.Epoch) {
			state.epochs = append(state.epochs, epochStart{epoch: e.Epoch, offset: e.Offset})
		}
	}
	ch := change{
		head:       head{Start: a.Start, SealedEnd: end, OpenFrom: end, Purged: a.KeptFrom, Origins: state.waypoint().text()},
		checkpoint: &checkpoint{Snapshot: state.encode()},
	}
	type place struct {
		base int64
		kept bool
	}
	stale := make(map[place]segment, len(current))
	for _, s := range current {
		stale[place{s.Base, s.isKept()}] = s
	}
	for _, s := range next {
		at := place{s.Base, s.isKept()}
		if stale[at] != s {
			ch.put = append(ch.put, s)
		}
		delete(stale, at)
	}
	for _, s := range stale {
		ch.drop = append(ch.drop, s)
	}
	return ch
}
