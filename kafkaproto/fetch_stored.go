package kafkaproto

import (
	"context"
	"maps"
	"sync/atomic"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/tenancy"
)

const (
	// Of one connection's reads from bookies and archives, maxRunningReads may be
	// running, and maxKeptReads running or waiting to be collected.
	maxRunningReads = 32
	maxKeptReads    = 256
	maxReadBytes    = 4 << 20

	storedReadTimeout = time.Minute
	// storedReadLifetime is how long a result waits for a fetch to collect it.
	storedReadLifetime = 5 * time.Second
)

// storedReads are a connection's reads of what the tail cache lacks. They outlive the fetch
// that starts them, so a slow partition neither holds up the others nor starts over each time.
type storedReads struct {
	fetcher     *fetcher
	byPartition map[cluster.PartitionID]*storedRead
	running     atomic.Int32
}

type storedRead struct {
	source             *partition.Partition
	offset             int64
	inRange, committed bool
	// reserved is the room that the current fetch keeps for it. Only its own fetch does.
	reserved int
	fresh    bool

	cancel  context.CancelFunc
	waiter  atomic.Pointer[fetchEntry]
	outcome atomic.Pointer[readOutcome] // Nil while it runs.
	ended   atomic.Bool                 // Its outcome is gone.
}

type readOutcome struct {
	batches []recordbatch.Batch
	aborted []partition.AbortedTxn
	offsets partition.Offsets
	err     error
	memory  grant
	taken   atomic.Bool
}

// begin forgets the reads that have ended, and takes the rest for an earlier fetch's.
func (rs *storedReads) begin() {
	maps.DeleteFunc(rs.byPartition, func(_ cluster.PartitionID, r *storedRead) bool {
		r.fresh, r.reserved = false, 0
		return r.ended.Load()
	})
}

func (rs *storedReads) start(e *fetchEntry, account tenancy.NamespaceID, bytes int, inRange, committed bool) *storedRead {
	c := rs.fetcher.conn
	r := &storedRead{source: e.source, offset: e.offset, inRange: inRange, committed: committed, reserved: bytes, fresh: true}
	r.waiter.Store(e)
	ctx, cancel := context.WithCancel(c.ctx)
	r.cancel = cancel
	rs.byPartition[e.id] = r
	rs.running.Add(1)
	c.helpers.Go(func() {
		defer cancel()
		if err := c.server.guarded(func() error { rs.run(ctx, r, account, bytes); return nil }); err != nil {
			c.abort(err)
		}
	})
	return r
}

// run reads, and holds the memory until a fetch takes it over or the outcome has grown old.
func (rs *storedReads) run(ctx context.Context, r *storedRead, account tenancy.NamespaceID, bytes int) {
	outcome := &readOutcome{}
	defer func() {
		r.ended.Store(true)
		r.outcome.Store(nil)
		memory := outcome.takeMemory()
		memory.release()
	}()
	outcome.err = outcome.read(ctx, rs.fetcher.conn.server, r, account, bytes)
	r.outcome.Store(outcome)
	rs.running.Add(-1)
	r.waiter.Load().Changed()
	rs.fetcher.signal() // A blocked entry can start its read.

	select {
	case <-ctx.Done():
	case <-time.After(storedReadLifetime):
	}
}

// read first waits for room for the partition's largest batch, since the first passes any limit.
func (o *readOutcome) read(ctx context.Context, s *Server, r *storedRead, account tenancy.NamespaceID, bytes int) (err error) {
	ctx, cancel := context.WithTimeout(ctx, storedReadTimeout)
	defer cancel()
	worstBytes := bytes
	if r.inRange {
		worstBytes = max(bytes, r.source.LargestBatch())
	}
	if o.memory, err = s.memory.replies.acquire(ctx, account, worstBytes); err != nil {
		return err
	}
	limit := partition.Limit{Bytes: bytes, AtLeastOne: true, Committed: r.committed}
	if r.committed {
		limit.Aborted = &o.aborted
	}
	if o.batches, o.offsets, err = r.source.Read(ctx, r.offset, limit); err == nil {
		err = s.translate(r.source, o.batches)
	}
	size := 0
	for _, batch := range o.batches {
		size += len(batch)
	}
	o.memory.resize(size)
	return err
}

// takeMemory returns the outcome's memory to the first who asks.
func (o *readOutcome) takeMemory() grant {
	if o.taken.Swap(true) {
		return grant{}
	}
	return o.memory
}

func (p *poll) discard(id cluster.PartitionID, r *storedRead) {
	r.cancel()
	p.reserved -= r.reserved
	delete(p.fetcher.reads.byPartition, id)
}

// examineStored collects an entry's read, or starts it.
func (p *poll) examineStored(e *fetchEntry) (entryState, error) {
	reads := &p.fetcher.reads
	inRange := e.offsets.Start <= e.offset && e.offset <= e.offsets.End
	if r := reads.byPartition[e.id]; r != nil {
		r.waiter.Store(e)
		outcome := r.outcome.Load()
		switch {
		case r.source != e.source || r.offset != e.offset || r.inRange != inRange || r.committed != p.committed() || r.ended.Load():
			p.discard(e.id, r)
		case outcome != nil:
			return p.collect(e, r, outcome)
		case r.fresh:
			return entryReading, nil
		default:
			return entryLagging, nil
		}
	}

	bytes := 0 // The partition is asked about an offset out of range only to confirm it.
	if inRange {
		bytes = min(e.maxBytes, p.maxBytes-p.bytes-p.reserved, maxReadBytes)
		if bytes <= 0 && p.bytes > 0 {
			return entryCut, nil
		}
		if bytes <= 0 && p.reserved > 0 {
			return entryBlocked, nil
		}
		bytes = max(bytes, 1)
	}
	if reads.running.Load() >= maxRunningReads || len(reads.byPartition) >= maxKeptReads {
		return entryBlocked, nil
	}
	p.reserved += reads.start(e, p.scope.namespace.ID, bytes, inRange, p.committed()).reserved
	return entryReading, nil
}

// collect takes what fits of a finished read. If nothing does, the read is kept for the next fetch.
func (p *poll) collect(e *fetchEntry, r *storedRead, outcome *readOutcome) (entryState, error) {
	if outcome.err != nil {
		p.discard(e.id, r)
		return 0, outcome.err
	}
	limit := p.limit(e)
	for _, batch := range outcome.batches {
		if len(batch) > limit.Bytes && !limit.AtLeastOne {
			break
		}
		limit.Bytes, limit.AtLeastOne = limit.Bytes-len(batch), false
		e.batches = append(e.batches, batch)
	}
	if len(e.batches) == 0 && len(outcome.batches) > 0 {
		return entryCut, nil
	}
	p.memory.absorb(outcome.takeMemory())
	p.discard(e.id, r)
	p.count(e, e.batches)
	e.aborted = outcome.aborted
	if outcome.offsets.End > e.offsets.End {
		e.offsets = outcome.offsets
	}
	if e.next() < limit.End(e.offsets) {
		return entryCut, nil
	}
	return entryCaughtUp, nil
}
