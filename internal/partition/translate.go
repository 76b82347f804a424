package partition

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/offload"
)

// progressReigns is how many leader epochs a Progress carries. A copy that is further behind cannot place it yet.
const progressReigns = 8

// Progress is a consumer's offset in terms that hold in every cluster.
type Progress struct {
	// Offset and Reigns serve active-passive: the offset, and the history that leads to it.
	Offset int64   `json:"offset"`
	Reigns []Reign `json:"reigns,omitempty"`
	// Origins serve active-active: how far the consumer has read each cluster's records, in its offsets.
	// The first is the cluster's where it read them.
	Origins []Reached `json:"origins,omitempty"`
}

// Reached is the first offset of a writer's that a consumer may not have read.
type Reached struct {
	Writer
	Next int64 `json:"next"`
}

func (pr *Progress) of(writer Writer) int64 {
	if i := slices.IndexFunc(pr.Origins, func(r Reached) bool { return r.Writer == writer }); i >= 0 {
		return pr.Origins[i].Next
	}
	return 0
}

// Consumed describes what lies below an offset. It may read up to a segment, and keeps its place
// if the context ends.
func (p *Partition) Consumed(ctx context.Context, offset int64) (Progress, error) {
	var (
		settings = p.Settings()
		progress Progress
		marks    replicaState
		at       waypoint
	)
	err := p.whenLoaded(ctx, func() {
		progress.Offset = max(0, min(offset, p.end))
		if settings.Role != RoleActive {
			progress.Reigns = p.state.reigns(progress.Offset, progressReigns, settings.Self)
			return
		}
		marks = replicaState{ownEnd: p.state.ownEnd, origins: slices.Clone(p.state.origins)}
		at = joined(p.waypointsFrom(progress.Offset, true), progress.Offset)
		at.offset = max(at.offset, p.chain.Start)
	})
	if err != nil || settings.Role != RoleActive {
		return progress, err
	}
	var partly offload.Origin // The end of what is read of a batch that holds the offset.
	_, err = p.walkOrigins(ctx, &at, &marks, progress.Offset, false, func(batch recordbatch.Batch, origin offload.Origin) bool {
		unread := batch.LastOffset() + 1 - progress.Offset
		if unread > 0 && batch.BaseOffset() < progress.Offset {
			partly = offload.Origin{Cluster: origin.Cluster, Offset: origin.Offset + 1 - unread}
		}
		return unread <= 0
	})
	progress.Origins = []Reached{{settings.Self, min(progress.Offset, marks.ownEnd)}}
	for _, m := range marks.origins {
		next := at.reach(m.writer.Cluster).next
		if partly.Cluster == m.writer.Cluster {
			next = partly.Offset
		}
		if progress.Offset >= m.since {
			next = max(next, m.rewound)
		}
		if m.writer.Cluster != settings.Self.Cluster {
			progress.Origins = append(progress.Origins, Reached{m.writer, next})
		}
	}
	return progress, err
}

// joined returns the last waypoint up to an offset, with all that the earlier ones know.
func joined(waypoints []waypoint, offset int64) (last waypoint) {
	for _, w := range waypoints {
		if w.offset > offset {
			continue
		}
		last.offset, last.ownEnd = max(last.offset, w.offset), max(last.ownEnd, w.ownEnd)
		for _, r := range w.origins {
			own := last.reach(r.cluster)
			own.next, own.held = max(own.next, r.next), max(own.held, r.held)
		}
	}
	return last
}

// Translate returns the greatest offset here from which a consumer with that progress skips
// nothing. Unless it is final, records that the consumer has read may still arrive, and move it up.
// It reads as Consumed does.
func (p *Partition) Translate(ctx context.Context, progress Progress) (offset int64, final bool, err error) {
	var (
		settings = p.Settings()
		marks    replicaState
		at       waypoint
		end      int64
		ceiling  int64
	)
	consumed := func(cluster uint32) int64 {
		if m := marks.origin(cluster); m != nil {
			return progress.of(m.writer)
		}
		return progress.of(settings.Self)
	}
	err = p.whenLoaded(ctx, func() {
		if end = p.end; settings.Role != RoleActive {
			offset, final = p.locate(progress, settings)
			return
		}
		marks.origins, at, ceiling = slices.Clone(p.state.origins), waypoint{offset: p.chain.Start}, p.ceiling(progress)
		for _, w := range p.waypointsFrom(p.chain.Start, true) {
			unread := func(r reach) bool { return r.held > consumed(r.cluster) }
			if w.offset >= at.offset && w.ownEnd <= consumed(0) && !slices.ContainsFunc(w.origins, unread) {
				at = w
			}
		}
	})
	if err != nil || settings.Role != RoleActive {
		return offset, final, err
	}
	final, err = p.walkOrigins(ctx, &at, &marks, end, true, func(batch recordbatch.Batch, origin offload.Origin) bool {
		last := batch.LastOffset()
		if origin.Cluster != 0 {
			last = origin.Offset
		}
		unread := last + 1 - max(0, consumed(origin.Cluster))
		offset = max(batch.BaseOffset(), batch.LastOffset()+1-unread)
		return unread <= 0
	})
	if final {
		return min(max(offset, at.offset), ceiling), true, err
	}
	if ceiling < at.offset {
		return ceiling, true, err
	}
	return at.offset, at.offset >= end && !slices.ContainsFunc(progress.Origins, func(r Reached) bool {
		m := marks.origin(r.Cluster)
		return r.Cluster != settings.Self.Cluster && r.Next > 0 && (m == nil || m.writer != r.Writer || m.next < r.Next)
	}), err
}

// ceiling keeps a consumer from passing what it may not have read of a log before that was rewound.
// Those batches have offsets that were given out again, so only waypoints place it. The caller holds mu.
func (p *Partition) ceiling(progress Progress) int64 {
	ceiling := int64(math.MaxInt64)
	for _, m := range p.state.origins {
		read := progress.of(m.writer)
		if len(progress.Origins) > 0 && progress.Origins[0].Writer == m.writer {
			read = progress.Offset
		}
		if m.rewound == 0 || read >= m.rewound || m.since <= p.chain.Start {
			continue
		}
		safe, unread := p.chain.Start, func(r reach) bool { return r.cluster == m.writer.Cluster && r.next > read }
		for _, w := range p.wholeWaypointsFrom(safe, false) {
			if w.offset < m.since && !slices.ContainsFunc(w.origins, unread) {
				safe = max(safe, w.offset)
			}
		}
		ceiling = min(ceiling, safe)
	}
	return ceiling
}

// locate is Translate for active-passive. The caller holds mu.
func (p *Partition) locate(progress Progress, settings *Settings) (offset int64, final bool) {
	// Below the start there is nothing to skip.
	offset = max(p.state.agreed(p.end, settings.Self, progress.Reigns, progress.Offset), min(p.chain.Start, progress.Offset))
	return offset, offset == progress.Offset || settings.Role != RoleCopy
}

// walkOrigins moves a waypoint towards an offset for as long as passes agrees, and reports whether
// that stopped it. Passes is not asked about batches of logs that no longer exist, nor, if only
// what is committed counts, about those that show a consumer nothing.
func (p *Partition) walkOrigins(
	ctx context.Context, at *waypoint, marks *replicaState, end int64, committed bool, passes func(recordbatch.Batch, offload.Origin) bool,
) (stopped bool, err error) {
	var readBytes float64
	defer func() {
		if readBytes > waypointEveryBytes {
			p.bookmark(*at)
		}
	}()
	for maxBytes := waypointEveryBytes; at.offset < end; maxBytes = scanBytes {
		var (
			aborted []AbortedTxn
			origins []offload.Origin
		)
		limit := Limit{Bytes: maxBytes, AtLeastOne: true, Committed: committed, origins: &origins}
		if committed {
			limit.Aborted = &aborted
		}
		batches, offsets, err := p.Read(ctx, at.offset, limit)
		if errors.Is(err, ErrOffsetOutOfRange) && at.offset < offsets.Start {
			at.offset = offsets.Start
			continue
		}
		if err != nil {
			return false, fmt.Errorf("read the origins from offset %d: %w", at.offset, err)
		}
		if len(batches) == 0 {
			break
		}
		aborts := newAbortIndex(aborted)
		for i, batch := range batches {
			m := marks.origin(origins[i].Cluster)
			switch readBytes += float64(len(batch)); {
			case batch.BaseOffset() >= end:
				return false, nil
			case origins[i].Cluster != 0 && (m == nil || batch.BaseOffset() < m.since), committed && !aborts.shows(batch):
				at.offset = batch.LastOffset() + 1
			case !passes(batch, origins[i]):
				return true, nil
			default:
				at.pass(batch, origins[i])
			}
		}
	}
	return false, nil
}
