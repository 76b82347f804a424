package partition

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"

	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/offload"
)

// An archive tells how far a partition had each other cluster's records, but not of which log: the
// topic there may have been made again since. So a restored originMark has restoredEpoch, and for a
// Log the fingerprint of its last batch. The other cluster goes on from there only if it has that batch.
const restoredEpoch = -1

// Restored reports whether the position comes from an archive, and awaits the source's word on its log.
func (at Position) Restored() bool { return len(at.Reigns) == 1 && at.Reigns[0].Epoch == restoredEpoch }

// fingerprint is the same for a batch and its replica, which has other offsets and may have another header.
func fingerprint(batch recordbatch.Batch) (sum uint64, ok bool) {
	var last recordbatch.Record
	for record, err := range batch.Records() {
		if err != nil {
			return 0, false
		}
		last, ok = record, true
	}
	hash := fnv.New64a()
	fmt.Fprintln(hash, batch.LastOffsetDelta(), last.Offset-batch.BaseOffset(), last.Timestamp, len(last.Key))
	hash.Write(last.Key)
	hash.Write(last.Value)
	return hash.Sum64(), ok
}

// resumeRestored is Resume for a restored position. In doubt it sends records again, and skips none.
func (p *Partition) resumeRestored(ctx context.Context, at Position) (int64, error) {
	batches, offsets, err := p.Read(ctx, at.End-1, Limit{AtLeastOne: true})
	switch {
	case errors.Is(err, ErrOffsetOutOfRange) && at.End <= offsets.Start:
		return max(0, at.End), nil // All that is here is sent either way.
	case errors.Is(err, ErrOffsetOutOfRange):
		return 0, nil
	case err != nil:
		return 0, err
	case len(batches) == 0: // The offset is this broker's end, but may not be a later owner's.
		return 0, p.ConfirmOwnership(ctx)
	}
	if sum, ok := fingerprint(batches[0]); ok && sum == at.Reigns[0].Log && batches[0].LastOffset() == at.End-1 {
		return at.End, nil
	}
	return 0, nil
}

// origins returns the waypoint at each segment's base, as text, and the state of replication at the
// end. Compaction blurs the waypoints, always so that a consumer which moves reads more.
func (a Archived) origins() (waypoints []string, state replicaState) {
	var w waypoint
	since := map[uint32]int64{}
	for _, s := range a.Segments {
		waypoints = append(waypoints, w.text())
		for _, span := range s.Spans {
			if _, known := since[span.Cluster]; span.Cluster == 0 {
				w.ownEnd = span.End
			} else if known || len(since) < maxOrigins {
				r := w.reach(span.Cluster)
				if !known || span.Fell || span.First < r.next {
					since[span.Cluster] = span.Since
				}
				r.next, r.held, w.foreignOffsets = span.LeastNext, span.MostNext, w.foreignOffsets+span.Offsets
			}
		}
	}
	for _, r := range w.origins {
		last, found := a.LastCopied[r.cluster]
		if !found || last.Origin.Offset < 0 || last.Origin.Offset >= maxOffset {
			continue
		}
		if sum, ok := fingerprint(last.Batch); ok {
			state.origins = append(state.origins, restoredMark(last.Origin, sum, since[r.cluster]))
		}
	}
	if state.ownEnd = a.End(); len(state.origins) > 0 {
		state.ownEnd, state.foreignOffsets = w.ownEnd, w.foreignOffsets
	}
	return waypoints, state
}

func restoredMark(last offload.Origin, sum uint64, since int64) originMark {
	return originMark{writer: Writer{last.Cluster, sum}, epoch: restoredEpoch, next: last.Offset + 1, held: last.Offset + 1, since: since}
}
