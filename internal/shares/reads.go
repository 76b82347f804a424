package shares

import (
	"context"
	"errors"
	"slices"
	"sort"

	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/internal/statelog"
)

// A stretch is what one read has found, from an offset on.
type stretch struct {
	from    int64
	batches []recordbatch.Batch
	aborted []partition.AbortedTxn
}

// at returns the batch that holds an offset or else the next one, or nil.
func (s *stretch) at(offset int64) recordbatch.Batch {
	i := sort.Search(len(s.batches), func(i int) bool { return s.batches[i].LastOffset() >= offset })
	if offset < s.from || i == len(s.batches) {
		return nil
	}
	return s.batches[i]
}

// isAborted leaves out the transaction's marker.
func (s *stretch) isAborted(batch recordbatch.Batch) bool {
	return batch.IsTransactional() && slices.ContainsFunc(s.aborted, func(txn partition.AbortedTxn) bool {
		return txn.ProducerID == batch.ProducerID() && txn.FirstOffset <= batch.BaseOffset() && batch.BaseOffset() < txn.LastOffset
	})
}

// A reading is one call's place in the log.
type reading struct {
	stretch
	session   Session
	committed bool
	roomBytes int
	pending   bool
}

// A chunk is a read from the bookies or the archive, from which all of a queue's handles take.
// The queue's mu guards it.
type chunk struct {
	stretch
	committed bool
	done      bool
	err       error
	cancel    context.CancelFunc
}

// batchAt returns the batch for an offset if memory has it, and else sees that it is read. The caller holds mu.
func (q *queue) batchAt(offset int64, r *reading) (recordbatch.Batch, error) {
	if batch := r.at(offset); batch != nil {
		return batch, nil
	}
	for _, c := range q.chunks {
		if c.err != nil {
			q.dropChunk(c)
			return nil, c.err
		}
		if batch := c.at(offset); batch != nil && c.committed == r.committed {
			r.stretch = c.stretch
			return batch, nil
		}
	}

	r.stretch = stretch{from: offset}
	clear(q.scratch)
	batches, _, err := q.source.ReadTail(q.scratch[:0], offset, limitOf(tailReadBytes, r.committed, &r.aborted))
	q.scratch = batches
	switch {
	case err != nil && !errors.Is(err, partition.ErrNotInTail):
		return nil, err
	case err == nil && (len(batches) == 0 || len(batches[0]) <= r.roomBytes):
		r.batches = batches
		return r.at(offset), nil
	}
	// A reply keeps its batches after the cache drops them, so a large one also waits for memory.
	if r.pending = true; !slices.ContainsFunc(q.chunks, func(c *chunk) bool { return !c.done }) {
		q.startChunk(offset, r)
	}
	return nil, nil
}

func limitOf(bytes int, committed bool, aborted *[]partition.AbortedTxn) partition.Limit {
	limit := partition.Limit{Bytes: bytes, AtLeastOne: true, Committed: committed}
	if committed {
		limit.Aborted = aborted
	}
	return limit
}

func (q *queue) startChunk(offset int64, r *reading) {
	if len(q.chunks) == maxChunks {
		q.dropChunk(q.chunks[0])
	}
	ctx, cancel := context.WithCancel(q.ctx)
	c, session := &chunk{committed: r.committed, cancel: cancel}, r.session
	q.chunks = append(q.chunks, c)
	q.helpers.Go(func() {
		found, resize, err := q.readChunk(ctx, session, offset, c.committed)
		defer resize(0)
		q.mu.Lock()
		c.stretch, c.done = found, true
		if !errors.Is(err, partition.ErrOffsetOutOfRange) { // The next call finds the new start.
			c.err = err
		}
		q.mu.Unlock()
		q.notify()

		statelog.Pause(ctx, chunkLifetime)
		q.mu.Lock()
		defer q.mu.Unlock()
		q.dropChunk(c)
	})
}

// readChunk first waits for room for the partition's largest batch, since the first passes any limit.
func (q *queue) readChunk(ctx context.Context, session Session, offset int64, committed bool) (found stretch, resize func(int), err error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	if resize, err = session.Reserve(ctx, max(chunkBytes, q.source.LargestBatch())); err != nil {
		return found, func(int) {}, err
	}
	found.from = offset
	found.batches, _, err = q.source.Read(ctx, offset, limitOf(chunkBytes, committed, &found.aborted))
	bytes := 0
	for _, batch := range found.batches {
		bytes += len(batch)
	}
	resize(bytes)
	return found, resize, err
}

func (q *queue) dropChunk(c *chunk) {
	c.cancel()
	q.chunks = slices.DeleteFunc(q.chunks, func(other *chunk) bool { return other == c })
}

// dropChunks gives back the memory of those that have been delivered.
func (q *queue) dropChunks() {
	q.chunks = slices.DeleteFunc(q.chunks, func(c *chunk) bool {
		spent := len(c.batches) > 0 && !q.window.mayNeed(c.from, c.batches[len(c.batches)-1].LastOffset()+1)
		if spent {
			c.cancel()
		}
		return spent
	})
}
