package partition

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/offload"
	"github.com/terrace/terrace/tenancy"
)

// settleCheckMs is how often tombstones that wait for another cluster are looked at.
const settleCheckMs = 5000

// Resume returns the offset from which to send to a partition at a position. If that is a copy
// which has diverged, it must first be cut back to the offset.
func (p *Partition) Resume(ctx context.Context, mirror bool, at Position) (offset int64, diverged bool, err error) {
	if !mirror && at.Restored() {
		offset, err = p.resumeRestored(ctx, at)
		return offset, false, err
	}
	self, known := p.Settings().Self, true
	err = p.whenLoaded(ctx, func() {
		switch {
		case mirror && at.Empty && len(at.Reigns) == 0 && at.End <= p.end:
			offset = at.End
		case mirror:
			offset = p.state.agreed(p.end, self, at.Reigns, at.End)
		case len(at.Reigns) == 1 && at.Reigns[0].Writer == self:
			_, end := p.state.epochEnd(at.Reigns[0].Epoch, p.end, p.ownership.Epoch)
			offset, known = min(at.End, end), end >= 0
		}
	})
	if err == nil && (offset < at.End || !known) {
		// What the other has beyond this broker's end may have come from a later owner.
		err = p.ConfirmOwnership(ctx)
	}
	if err == nil && (!known || offset < 0) {
		err = fmt.Errorf("%w: it claims offset %d of an epoch that has not begun here", ErrOutOfPlace, at.End)
	}
	return offset, mirror && offset < at.End, err
}

// Outgoing is what comes next for another cluster.
type Outgoing struct {
	// Batches are shared. Writers has one for each.
	Batches []recordbatch.Batch
	Writers []Writer
	// Next is the offset to go on from, and More says that there is something there.
	Next int64
	More bool
	// Missed, if above the offset asked for, is the end of what retention has taken from there on.
	// There are then no batches.
	Missed             int64
	Start, Purged, End int64
}

// ReadOutgoing reads for another cluster: every batch for a mirror, and otherwise the committed
// records that were first written here. Unless it may wait, it returns ErrNotInTail where it would.
func (p *Partition) ReadOutgoing(ctx context.Context, mirror bool, offset int64, maxBytes int, wait bool) (out Outgoing, err error) {
	p.mu.Lock()
	offsets, err := p.offsets()
	ownEnd := p.state.ownEnd
	if err == nil && !mirror {
		offset = p.pastForeign(offset, wait)
	}
	out = Outgoing{Next: offset, Start: offsets.Start, Purged: p.chain.Purged, End: offsets.End}
	p.mu.Unlock()

	var (
		aborted []AbortedTxn
		origins []offload.Origin
		batches []recordbatch.Batch
	)
	limit := Limit{Bytes: maxBytes, AtLeastOne: true}
	if !mirror {
		limit.Committed, limit.Aborted, limit.origins = true, &aborted, &origins
	}
	from := max(offset, offsets.Start)
	switch {
	case err != nil || offset >= limit.End(offsets):
		return out, err
	case wait:
		batches, offsets, err = p.Read(ctx, from, limit)
	case offset < from:
		return out, ErrNotInTail
	default:
		batches, offsets, err = p.ReadTail(nil, from, limit)
	}
	if err != nil {
		out.More = errors.Is(err, ErrOffsetOutOfRange) && from < offsets.Start // Retention has moved meanwhile.
		if out.More {
			err = nil
		}
		return out, err
	}
	if len(batches) > 0 {
		from = min(from, batches[0].BaseOffset()) // A start may lie inside a batch.
	} else if from < offsets.End {
		return out, nil // An open transaction hides whether it does.
	}
	if from > offset {
		out.Next, out.Missed, out.More = from, from, true
		if !mirror {
			out.Missed = min(from, ownEnd)
		}
		return out, nil
	}
	if len(batches) > 0 {
		out.Next = batches[len(batches)-1].LastOffset() + 1
		out.More = out.Next < limit.End(offsets)
	}
	if !mirror {
		batches = ownCommitted(batches, origins, aborted)
	}
	out.Batches, out.Writers = batches, p.writersOf(batches)
	return out, nil
}

// pastForeign passes, unread, over what is known to hold no record of this cluster's. The caller holds mu.
func (p *Partition) pastForeign(offset int64, thorough bool) int64 {
	if offset >= p.state.ownEnd {
		return max(offset, p.end)
	}
	if thorough {
		for _, w := range p.waypointsFrom(offset, false) {
			if w.ownEnd <= offset {
				offset = max(offset, w.offset)
			}
		}
	}
	return offset
}

func ownCommitted(batches []recordbatch.Batch, origins []offload.Origin, aborted []AbortedTxn) []recordbatch.Batch {
	own, aborts := make([]recordbatch.Batch, 0, len(batches)), newAbortIndex(aborted)
	for i, batch := range batches {
		if origins[i].Cluster == 0 && aborts.shows(batch) {
			own = append(own, batch)
		}
	}
	return own
}

// shows reports whether a batch has records for a consumer that reads what is committed.
func (a abortIndex) shows(batch recordbatch.Batch) bool {
	return !batch.IsControl() && batch.RecordCount() > 0 && !a.covers(batch)
}

func (p *Partition) writersOf(batches []recordbatch.Batch) []Writer {
	self, writers := p.Settings().Self, make([]Writer, len(batches))
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, batch := range batches {
		if at, found := p.state.findEpoch(batch.LeaderEpoch()); found {
			writers[i] = p.state.epochs[at].writer
		}
		writers[i] = cmp.Or(writers[i], self)
	}
	return writers
}

// Reigns returns the last of those that begin below an offset.
func (p *Partition) Reigns(below int64) []Reign {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.state.reigns(below, spareReigns, p.Settings().Self)
}

// Sent returns the offset below which a remote is known to have what it is to get, or ErrLoading.
func (p *Partition) Sent(remote string) (int64, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, err := p.offsets(); err != nil {
		return 0, err
	}
	return p.state.sentTo(tenancy.OriginOf(remote), p.chain.Start).offset, nil
}

// SetSent records that offset, for a loaded partition. What lies above it counts as backlog, and
// keeps its tombstones and markers.
func (p *Partition) SetSent(remote string, offset int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.state.sentTo(tenancy.OriginOf(remote), p.chain.Start).offset = min(offset, p.end)
}

// unsent returns the first offset that any of some remotes lacks, or the end. The caller holds mu.
func (p *Partition) unsent(role Role, remotes ...string) int64 {
	first := p.end
	if !role.Sends() {
		return first
	}
	for _, remote := range remotes {
		if sent := p.state.sentTo(tenancy.OriginOf(remote), p.chain.Start).offset; role != RoleActive || sent < p.state.ownEnd {
			first = min(first, max(sent, p.chain.Start))
		}
	}
	return first
}

// Frozen returns the end of a partition that refuses writes, once no append or marker can move it.
func (p *Partition) Frozen() (end int64, frozen bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.end, p.loaded && !p.stopped && p.Settings().Role.Passive() && p.end == p.state.next && len(p.state.unstable) == 0
}

// Lag is what a remote lacks of a partition. Records counts offsets, so markers and aborted records
// too. Within a segment, Bytes and Since are estimates.
type Lag struct {
	Records, Bytes int64
	Since          time.Time // When the oldest was appended.
}

// A Gauge measures one partition's Lag, better the more often it does. It is for one goroutine.
type Gauge struct{ trail trail }

// Measure does no I/O.
func (g *Gauge) Measure(p *Partition, remote string) (Lag, error) {
	role := p.Settings().Role
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, err := p.offsets(); err != nil {
		return Lag{}, err
	}
	from := p.unsent(role, remote)
	g.trail.note(mark{point{p.state.next, p.state.openBytes, time.Now().UnixMicro()}, p.chain.SealedEnd}, from)
	records := p.end - from
	if role == RoleActive && records > 0 {
		records = min(records, p.state.ownEnd-from)
		for _, w := range p.waypointsFrom(from, false) {
			if w.offset <= from {
				records = min(records, max(1, p.state.next-w.offset-(p.state.foreignOffsets-w.foreignOffsets)))
			}
		}
	}
	if records <= 0 {
		return Lag{}, nil
	}
	line := g.trail.timeline(p, from)
	first, share := line.at(byOffset, from), float64(records)/float64(p.end-from)
	return Lag{records, int64(share * float64(line.at(byOffset, p.end).bytes-first.bytes)), time.UnixMicro(first.us)}, nil
}

// settlement is a time before which nothing is under way between the clusters, once all below an
// offset has been sent and compacted.
type settlement struct{ ms, offset int64 }

// settledMs returns the time through which tombstones and markers may expire. A cluster that
// missed a tombstone would keep the key, one that missed a marker would never end the transaction,
// and a record that loses to a tombstone must find it still there. The caller holds mu.
func (p *Partition) settledMs(settings *Settings, nowMs int64) int64 {
	if settings.Role == RoleNone {
		return math.MaxInt64
	}
	reached := p.unsent(settings.Role, settings.Remotes...)
	if settings.Role == RoleActive {
		cleanEnd := p.chain.SealedEnd
		if i := slices.IndexFunc(p.chain.segments, segment.dirty); i >= 0 {
			cleanEnd = p.chain.segments[i].Base
		}
		reached = min(reached, max(cleanEnd, p.chain.Start))
	}
	if reached >= p.settling.offset {
		p.settled, p.settling = max(p.settled, p.settling.ms), settlement{p.heardThroughMs(settings, nowMs), p.end}
	}
	if reached >= p.settling.offset {
		p.settled = max(p.settled, p.settling.ms)
	}
	return p.settled
}

func (p *Partition) heardThroughMs(settings *Settings, throughMs int64) int64 {
	for _, remote := range settings.Remotes {
		if settings.Role == RoleActive || settings.Role == RoleCopy && remote == settings.Namespace.Geo().Primary {
			in := p.intakes[remote]
			if in == nil {
				return 0
			}
			throughMs = min(throughMs, in.settledMs.Load())
		}
	}
	return throughMs
}
