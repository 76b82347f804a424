package archive

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/offload/internal/format"
)

// maxRelistings bounds how often one iteration looks for the replacement of a segment.
const maxRelistings = 10_000

// errStopped unwinds an iteration whose consumer has had enough.
var errStopped = errors.New("stopped")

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
