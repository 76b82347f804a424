package shares

import (
	"errors"
	"hash/maphash"
	"sort"

	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/recordbatch"
)

// An acquisition is one call's way through the log.
type acquisition struct {
	taking
	reading
	delivery Delivery
	counts   []int // Of the records taken from each batch.
	// starved says that the window was full, and more that the call stopped for its own sake.
	starved, more bool
}

// Acquire locks records for the handle's member, as many as are at hand. It never waits. After an error
// it has none, and the handle is of no more use.
func (h *Handle) Acquire(d Demand) (Delivery, error) {
	q := h.queue
	a := acquisition{taking: taking{Demand: d, member: h.member}, reading: reading{session: h.session, roomBytes: d.RoomBytes}}
	q.mu.Lock()
	err := q.enter()
	switch {
	case err != nil:
	case h.superseded:
		err = ErrStale
	default:
		err = q.acquire(&a)
	}
	ordered := q.window.ordered
	q.mu.Unlock()

	switch {
	case errors.Is(err, errLoading):
		return Delivery{Pending: true}, nil
	case a.taken == 0:
		if a.more {
			h.session.Changed()
		}
		return Delivery{Pending: a.pending || a.more}, err
	}
	// An error that came after some records comes again.
	q.service.metrics.delivered.Add(float64(a.taken))
	a.delivery.Acquired, a.delivery.Records = a.ranges, a.taken
	if ordered {
		a.thin()
	}
	return a.delivery, nil
}

// Ready reports how many bytes Acquire could find, up to a most, without locking any. It may overstate.
func (h *Handle) Ready(mostBytes int) (bytes int) {
	q := h.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.enter() != nil {
		return mostBytes // Acquire says why.
	}
	from, found := q.window.wanted(0, &taking{member: h.member, nowMs: q.service.nowMs(), mostRecords: q.mostRecords()})
	if !found {
		q.starved = true
		return 0
	}
	limit := partition.Limit{Bytes: mostBytes, AtLeastOne: true, Committed: q.config().ReadCommitted}
	batches, offsets, err := q.source.ReadTail(nil, from, limit)
	if err != nil || len(batches) > 0 && batches[len(batches)-1].LastOffset()+1 < limit.End(offsets) {
		return mostBytes
	}
	for _, batch := range batches {
		bytes += len(batch)
	}
	return bytes
}

// acquire runs under mu.
func (q *queue) acquire(a *acquisition) error {
	offsets, err := q.source.Offsets()
	if err != nil {
		return err
	}
	w, before := &q.window, q.window.changes
	a.nowMs, a.mostRecords, a.committed = q.service.nowMs(), q.mostRecords(), q.config().ReadCommitted
	if offsets.End < q.sourceEnd { // A copy was cut back, and a save finds out what that has done to the state.
		w.changes++
	}
	if q.sourceEnd = offsets.End; w.raiseFloor(offsets.Start) {
		w.tidy(a.nowMs)
	}
	limit := partition.Limit{Committed: a.committed}
	err = q.walk(a, limit.End(offsets))
	clear(q.scratch)

	if w.changes != before {
		a.delivery.Ticket = q.ticket()
		q.takeStock(a.nowMs)
		q.dropChunks()
		prod(q.prodded)
		// Finishing what the log no longer has may have made room, or freed a key.
		a.more = a.more || a.taken == 0
	}
	q.starved = q.starved || a.starved
	return err
}

// walk goes from each offset that the window wants to the next. It reads one more than it needs, so that
// a read from the bookies or the archive runs while the member works.
func (q *queue) walk(a *acquisition, end int64) error {
	w, scannedBytes := &q.window, 0
	for cursor := int64(0); ; {
		from, found := w.wanted(cursor, &a.taking)
		if a.starved = !found; !found || from >= end {
			return nil
		}
		batch, err := q.batchAt(from, &a.reading)
		if batch == nil || a.satisfied() {
			return err
		}
		if a.delivery.Bytes+len(batch) > a.Bytes && (a.taken > 0 || !a.AtLeastOne) {
			return nil
		}
		e, err := q.extentOf(batch, &a.reading)
		if err != nil {
			return err
		}
		w.learn(from, e, a.mostRecords)
		if taken := w.take(e, &a.taking); taken > 0 {
			a.delivery.Batches, a.counts = append(a.delivery.Batches, batch), append(a.counts, taken)
			a.delivery.Bytes += len(batch)
		} else if scannedBytes += len(batch); scannedBytes > maxScanBytes {
			a.more = true
			return nil
		}
		cursor = e.end
	}
}

// extentOf decodes a batch only if compaction has left holes in it, or its keys are needed.
func (q *queue) extentOf(batch recordbatch.Batch, r *reading) (extent, error) {
	w := &q.window
	e := extent{first: batch.BaseOffset(), end: batch.LastOffset() + 1, marker: batch.IsControl()}
	switch {
	case batch.RecordCount() == 0 || r.isAborted(batch) || e.marker && w.ordered:
		e.listed = true
	case !e.marker && (w.needsKeys(e.end) || int64(batch.RecordCount()) < e.end-e.first):
		e.listed = true
		for record, err := range batch.Records() {
			if err != nil {
				return e, err
			}
			found := keyed{offset: record.Offset}
			if w.ordered && record.Key != nil {
				found.key = maphash.Bytes(q.service.seed, record.Key) | 1
			}
			if record.Offset >= w.first() {
				e.records = append(e.records, found)
			}
		}
	}
	return e, nil
}

// thin cuts batches down to what was taken of them, where that is little. Under order by key a batch
// would otherwise be sent whole for each record of its busiest key.
func (a *acquisition) thin() {
	taken := func(record recordbatch.Record) bool {
		i := sort.Search(len(a.ranges), func(i int) bool { return a.ranges[i].Last >= record.Offset })
		return i < len(a.ranges) && a.ranges[i].First <= record.Offset
	}
	for i, batch := range a.delivery.Batches {
		if 2*a.counts[i] > int(batch.RecordCount()) {
			continue
		}
		if thinned, err := batch.Filter(taken, batch.DeleteHorizon()); err == nil && thinned != nil {
			a.delivery.Batches[i] = thinned
			a.delivery.Bytes += len(thinned) - len(batch)
		}
	}
}
