package partition

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/offload"
)

const (
	// maxOrigins bounds the clusters that a partition has ever had records from.
	maxOrigins = 128
	// spareReigns is how many leader epochs below its start a replicated partition remembers, so that
	// it can tell a copy which is far behind from one that has diverged.
	spareReigns = 64
	// MaxReigns bounds the leader epochs that two clusters compare.
	MaxReigns = 256
	// maxEpochs bounds the leader epochs that another cluster can make a copy keep.
	maxEpochs = 1 << 16
	// maxOffset keeps sums of another cluster's offsets from overflowing.
	maxOffset = 1 << 62
)

// ErrOutOfPlace refuses what another cluster sent, because it does not follow what is here.
var ErrOutOfPlace = errors.New("the other cluster's records are out of place")

// Writer names the partition, in whichever cluster, that first took a record. A topic that is
// deleted and made again has another Log.
type Writer struct {
	Cluster uint32 `json:"cluster"`
	Log     uint64 `json:"log,string"`
}

// Reign is the batches of one leader epoch, which begin at Offset. No two writes ever share an
// epoch and a writer, so two partitions that have a reign in common agree on all that precedes it.
type Reign struct {
	Writer
	Epoch  int32 `json:"epoch"`
	Offset int64 `json:"offset"`
}

// originMark is how far a partition has another cluster's records, in that cluster's offsets.
type originMark struct {
	writer Writer
	epoch  int32 // The origin's leader epoch just before next, or restoredEpoch.
	next   int64 // Every record that it has committed below this is here, or was lost to its retention.
	held   int64 // The end of the last batch that is here. Invariant: held <= next.
	// since is an offset here. The cluster's batches before it are of a log that no longer exists.
	since int64
	// rewound, unless zero, is the origin's offset from which its log began again at since, having lost
	// its end. It may still have the batches before since.
	rewound int64
}

// sentMark is the offset below which another cluster has all that it is to get.
type sentMark struct {
	cluster uint32
	offset  int64
}

// replicaState is the part of a logState that replication needs.
type replicaState struct {
	ownEnd         int64 // The offset after the last records that were first written here.
	foreignOffsets int64 // Counts the offsets that other clusters' batches have taken.
	origins        []originMark
	// sent is not implied by the batches. It is saved with each snapshot, so a crash only sets it back.
	sent []sentMark
}

func (r *replicaState) origin(cluster uint32) *originMark {
	if i := slices.IndexFunc(r.origins, func(m originMark) bool { return m.writer.Cluster == cluster }); i >= 0 {
		return &r.origins[i]
	}
	return nil
}

// applyOrigin accounts for a batch. This is what makes progress atomic with the append: the
// entry that holds the batch also says where it came from.
func (r *replicaState) applyOrigin(h batchHeader) {
	if h.origin.Cluster == 0 {
		if !h.control {
			r.ownEnd = h.endOffset()
		}
		return
	}
	r.foreignOffsets += int64(h.records)
	if m := r.origin(h.origin.Cluster); m != nil { // A ledger that is read only for its aborts has none.
		m.next, m.held = h.origin.Offset+1, h.origin.Offset+1
	}
}

// meet prepares for a writer's records from one of its offsets on. It reports whether that has
// changed what entries do not tell, so that a snapshot must precede the next batch.
func (s *logState) meet(writer Writer, epoch int32, offset int64) (changed bool, err error) {
	fresh := originMark{writer: writer, epoch: epoch, next: offset, since: s.next}
	switch m := s.origin(writer.Cluster); {
	case writer.Cluster == 0 || epoch < 0 || offset < 0 || offset > maxOffset:
		return false, fmt.Errorf("%w: no log has origin %d, epoch %d and offset %d", ErrOutOfPlace, writer.Cluster, epoch, offset)
	case m == nil && len(s.origins) >= maxOrigins:
		return false, fmt.Errorf("%w: a partition takes records of %d clusters at most", ErrOutOfPlace, maxOrigins)
	case m == nil:
		s.origins = append(s.origins, fresh)
	case m.epoch == restoredEpoch && offset >= m.next:
		m.writer, m.epoch, m.next = writer, epoch, offset
	case m.writer != writer: // It was made again.
		*m = fresh
	case offset < m.next && epoch > m.epoch: // It was restored from a backup or an archive.
		*m = fresh
		m.rewound = offset
	case offset < m.next:
		return false, fmt.Errorf("%w: offset %d comes again, and %d is next", ErrOutOfPlace, offset, m.next)
	default:
		changed, m.epoch, m.next = m.epoch != epoch, epoch, offset
		return changed, nil
	}
	return true, nil
}

// meetMirrored is meet for a batch that keeps its offsets and its epoch.
func (s *logState) meetMirrored(writer Writer, h batchHeader, self Writer) (changed bool, err error) {
	last := epochStart{epoch: -1}
	if n := len(s.epochs); n > 0 {
		last = s.epochs[n-1]
	}
	switch {
	case h.baseOffset < s.next:
		return false, fmt.Errorf("%w: offset %d comes again, and %d is next", ErrOutOfPlace, h.baseOffset, s.next)
	case h.leaderEpoch < last.epoch || h.leaderEpoch == last.epoch && cmp.Or(last.writer, self) != writer:
		return false, fmt.Errorf("%w: epoch %d of origin %d cannot follow epoch %d", ErrOutOfPlace, h.leaderEpoch, writer.Cluster, last.epoch)
	case len(s.epochs) > maxEpochs || len(s.unstable) > maxProducers && !h.control:
		return false, fmt.Errorf("%w: they have too many leader epochs or open transactions", ErrOutOfPlace)
	}
	if changed, err = s.meet(writer, h.leaderEpoch, h.baseOffset); err == nil && h.leaderEpoch > last.epoch {
		s.epochs, s.sent, changed = append(s.epochs, epochStart{h.leaderEpoch, h.baseOffset, writer}), nil, true
	}
	return changed, err
}

// dropEpochsFrom forgets the epochs that have no batch below an offset.
func (s *logState) dropEpochsFrom(offset int64) {
	s.epochs = slices.DeleteFunc(s.epochs, func(e epochStart) bool { return e.offset >= offset })
}

// reigns returns the last few that begin below an offset.
func (s *logState) reigns(below int64, most int, self Writer) []Reign {
	epochs := s.epochs[:s.epochIndex(below-1)+1]
	epochs = epochs[max(0, len(epochs)-most):]
	reigns := make([]Reign, len(epochs))
	for i, e := range epochs {
		reigns[i] = Reign{cmp.Or(e.writer, self), e.epoch, e.offset}
	}
	return reigns
}

// agreed returns the offset up to which this log, as far as end, is the same as another, which
// has those reigns and ends at otherEnd.
func (s *logState) agreed(end int64, self Writer, other []Reign, otherEnd int64) int64 {
	for _, reign := range slices.Backward(other) {
		i, found := s.findEpoch(reign.Epoch)
		if found && cmp.Or(s.epochs[i].writer, self) == reign.Writer {
			if i+1 < len(s.epochs) {
				end = min(end, s.epochs[i+1].offset)
			}
			return max(0, min(end, otherEnd))
		}
		otherEnd = min(otherEnd, reign.Offset)
	}
	return 0
}

func (s *logState) findEpoch(epoch int32) (int, bool) {
	return slices.BinarySearchFunc(s.epochs, epoch, func(e epochStart, epoch int32) int { return cmp.Compare(e.epoch, epoch) })
}

// sentTo returns the mark of a remote. One that has none is taken to have what came from another
// primary, and what retention has dropped already.
func (s *logState) sentTo(remote uint32, start int64) *sentMark {
	i := slices.IndexFunc(s.sent, func(m sentMark) bool { return m.cluster == remote })
	if i < 0 {
		own := s.next
		for j := len(s.epochs) - 1; j >= 0 && s.epochs[j].writer == (Writer{}); j-- {
			own = s.epochs[j].offset
		}
		i, s.sent = len(s.sent), append(s.sent, sentMark{remote, max(start, own)})
	}
	return &s.sent[i]
}

func originOf(entry *bookie.Entry) offload.Origin {
	return offload.Origin{Cluster: entry.Origin.Cluster, Offset: entry.Origin.Position}
}

func entryOrigin(origin offload.Origin) bookie.Origin {
	return bookie.Origin{Cluster: origin.Cluster, Position: origin.Offset}
}
