package archive

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/offload/internal/format"
)

// maxBlockReads bounds the ranged reads, of about 1 MiB each, that one iteration has under way.
const maxBlockReads = 8

// maxRelistings bounds how often one iteration looks for the replacement of a segment.
const maxRelistings = 10_000

// errStopped unwinds an iteration whose consumer has had enough.
var errStopped = errors.New("stopped")

// Filter selects records. Each From is included and each To is not. The zero value of a field
// is no bound. Times select record by record, since they need not rise with offsets.
type Filter struct {
	FromOffset, ToOffset int64
	FromTime, ToTime     time.Time
	// Aborted adds the records of aborted transactions, as a read_uncommitted consumer gets them.
	Aborted bool
	// Deleted adds the deleted records whose objects are still there.
	Deleted bool
	// SkipGaps passes over the partition's Gaps, each of which is otherwise an ErrDamaged.
	SkipGaps bool
}

// first returns the lowest offset of a partition that the filter admits.
func (f Filter) first(partition Partition) int64 {
	switch {
	case f.Deleted:
		return f.FromOffset
	case partition.Deleted:
		return math.MaxInt64
	}
	return max(f.FromOffset, partition.KeptFrom)
}

// Overlaps reports whether a segment's offsets, and its times from FirstTime to MaxTime, reach
// into the filter's bounds. A segment whose manifest cannot be read may, unless it begins later.
func (f Filter) Overlaps(s Segment) bool {
	if f.ToOffset != 0 && s.BaseOffset >= f.ToOffset {
		return false
	}
	return s.Err != nil || max(s.EndOffset, s.BaseOffset+1) > f.FromOffset &&
		s.manifest.MaxTimestamp >= f.fromMs() && (f.ToTime.IsZero() || s.FirstTime.Before(f.ToTime))
}

func (f Filter) admitsTime(t time.Time) bool {
	return (f.FromTime.IsZero() || !t.Before(f.FromTime)) && (f.ToTime.IsZero() || t.Before(f.ToTime))
}

// fromMs is at or below every timestamp that the filter admits.
func (f Filter) fromMs() int64 {
	if f.FromTime.IsZero() {
		return math.MinInt64
	}
	return f.FromTime.UnixMilli()
}

// Records yields the records of a partition that List returned, in the order of their offsets and
// each once. It leaves out aborted transactions and markers, as a read_committed consumer does,
// and deleted records.
// It downloads only the blocks that the filter can match, and ends after an error. Where a cluster
// replaces a segment meanwhile, it goes on with the replacement.
func (r *Reader) Records(ctx context.Context, partition Partition, filter Filter) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		next := filter.first(partition)
		visit := func(record Record, _ error) bool {
			next = record.Offset + 1
			return yield(record, nil)
		}
		spans := resolve(partition.Segments)
		if !filter.SkipGaps {
			for _, gap := range partition.Gaps() {
				spans = fill(spans, span{gap.From, gap.To, nil})
			}
		}
		for relistings := 0; len(spans) > 0; {
			s := spans[0]
			if s.from = max(s.from, next); filter.ToOffset != 0 {
				s.to = min(s.to, filter.ToOffset)
			}
			var err error
			if s.segment != nil {
				err = r.readSpan(ctx, s, filter, visit)
			} else if s.from < s.to {
				err = fmt.Errorf("%w: a segment of %s/%s/%s partition %d is missing",
					ErrDamaged, partition.Tenant, partition.Namespace, partition.Topic, partition.Index)
			}
			switch {
			case err == nil:
				spans = spans[1:]
			// A listing can miss both a merged segment and those that it replaced.
			case (errors.Is(err, ErrGone) || s.segment == nil) && relistings < maxRelistings:
				relistings++
				var rest []span
				if rest, err = r.replacement(ctx, partition, span{max(s.from, next), s.to, nil}, err); err == nil {
					spans = slices.Concat(rest, spans[1:])
				}
			}
			if err != nil {
				if !errors.Is(err, errStopped) {
					yield(Record{}, err)
				}
				return
			}
		}
	}
}

// replacement returns the spans that hold a range whose segment has gone, or else the cause.
func (r *Reader) replacement(ctx context.Context, partition Partition, lost span, cause error) ([]span, error) {
	partition, err := r.Relist(ctx, partition)
	if err != nil {
		return nil, err
	}
	var spans []span
	for _, s := range resolve(partition.Segments) {
		if lost.from < lost.to && s.from <= lost.from && lost.from < s.to {
			spans = append(spans, span{lost.from, min(s.to, lost.to), s.segment})
			lost.from = s.to
		}
	}
	if lost.from < lost.to {
		return nil, fmt.Errorf("%w, and nothing else holds offset %d", cause, lost.from)
	}
	return spans, nil
}

func (r *Reader) readSpan(ctx context.Context, s span, filter Filter, yield func(Record, error) bool) error {
	if s.from >= s.to || (s.segment.Err == nil && s.segment.manifest.MaxTimestamp < filter.fromMs()) {
		return nil
	}
	index, err := r.readIndex(ctx, s.segment)
	if err != nil {
		return err
	}
	var blocks []format.Block
	for offset := s.from; offset < s.to; offset = blocks[len(blocks)-1].LastOffset + 1 {
		i := index.FindBlock(offset, filter.fromMs())
		if i == len(index.Blocks) || (i > 0 && index.Blocks[i-1].LastOffset+1 >= s.to) {
			break
		}
		blocks = append(blocks, index.Blocks[i])
	}

	aborted := abortedByProducer(index.Aborted)
	key := s.segment.Stem + format.LogExt
	return r.eachBatch(ctx, key, blocks, func(batch recordbatch.Batch) error {
		isAborted := aborted.covers(batch)
		if batch.LastOffset() < s.from || batch.BaseOffset() >= s.to || batch.IsControl() || isAborted && !filter.Aborted {
			return nil
		}
		for stored, err := range batch.Records() {
			if err != nil {
				return objectError(key, fmt.Errorf("%w: the batch at offset %d: %w", ErrDamaged, batch.BaseOffset(), err))
			}
			record := publicRecord(stored)
			record.Aborted = isAborted
			if record.Offset >= s.from && record.Offset < s.to && filter.admitsTime(record.Time) && !yield(record, nil) {
				return errStopped
			}
		}
		return nil
	})
}

func publicRecord(stored recordbatch.Record) Record {
	record := Record{Offset: stored.Offset, Time: timeOf(stored.Timestamp), Key: stored.Key, Value: stored.Value}
	for _, header := range stored.Headers {
		record.Headers = append(record.Headers, Header(header))
	}
	return record
}

type abortedTxns map[int64][]format.AbortedTxn

func abortedByProducer(txns []format.AbortedTxn) abortedTxns {
	byProducer := abortedTxns{}
	for _, txn := range txns {
		byProducer[txn.ProducerID] = append(byProducer[txn.ProducerID], txn)
	}
	return byProducer
}

func (a abortedTxns) covers(batch recordbatch.Batch) bool {
	return batch.IsTransactional() && slices.ContainsFunc(a[batch.ProducerID()], func(txn format.AbortedTxn) bool {
		return txn.FirstOffset <= batch.LastOffset() && batch.BaseOffset() <= txn.LastOffset
	})
}

func (r *Reader) readIndex(ctx context.Context, segment *Segment) (*format.Index, error) {
	if segment.Err != nil {
		return nil, segment.Err
	}
	key := segment.Stem + format.IndexExt
	data, err := r.get(ctx, key, 0, format.MaxIndexBytes)
	if err != nil {
		return nil, err
	}
	if format.DigestOf(data) != segment.manifest.Index {
		return nil, objectError(key, fmt.Errorf("%w: its size or SHA-256 is not the manifest's", ErrDamaged))
	}
	index, err := format.DecodeIndex(data, segment.manifest.UploadID)
	if err != nil {
		return nil, objectError(key, err)
	}
	return index, nil
}

// eachBatch visits the batches of some blocks in order, while it downloads the blocks that follow.
func (r *Reader) eachBatch(ctx context.Context, key string, blocks []format.Block, visit func(recordbatch.Batch) error) error {
	type download struct {
		batches []recordbatch.Batch
		err     error
	}
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	var queue []chan download
	for len(blocks) > 0 || len(queue) > 0 {
		for ; len(blocks) > 0 && len(queue) < maxBlockReads; blocks = blocks[1:] {
			block, result := blocks[0], make(chan download, 1)
			queue = append(queue, result)
			running.Go(func() {
				batches, err := r.readBlock(ctx, key, block)
				result <- download{batches, err}
			})
		}
		got := <-queue[0]
		if queue = queue[1:]; got.err != nil {
			return got.err
		}
		for _, batch := range got.batches {
			if err := visit(batch); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *Reader) readBlock(ctx context.Context, key string, block format.Block) ([]recordbatch.Batch, error) {
	data, err := r.get(ctx, key, int64(block.Position), int64(block.Length))
	if err != nil {
		return nil, err
	}
	r.bytes.Add(int64(len(data)))
	batches, err := block.Split(data)
	if err != nil {
		return nil, objectError(key, err)
	}
	return batches, nil
}
