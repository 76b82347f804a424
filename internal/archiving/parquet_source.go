package archiving

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/offload/archive"
	"github.com/terrace/terrace/offload/parquet"
)

const exportReadBytes = 1 << 20

// committed reads a partition as a read_committed consumer does, and passes over what retention has dropped.
func committed(ctx context.Context, p *partition.Partition) parquet.Source {
	return func(from, to int64) iter.Seq2[archive.Record, error] {
		return func(yield func(archive.Record, error) bool) {
			for next := from; next < to; {
				var aborted []partition.AbortedTxn
				batches, offsets, err := p.Read(ctx, next, partition.Limit{Bytes: exportReadBytes, AtLeastOne: true, Committed: true, Aborted: &aborted})
				if errors.Is(err, partition.ErrOffsetOutOfRange) && offsets.Start > next {
					next = offsets.Start
					continue
				}
				if err == nil && len(batches) == 0 {
					err = fmt.Errorf("offset %d is not stable", next)
				}
				if err != nil {
					yield(archive.Record{}, err)
					return
				}
				for _, batch := range batches {
					if !batch.IsControl() && !isAborted(batch, aborted) && !yieldRecords(batch, next, to, yield) {
						return
					}
					next = batch.LastOffset() + 1
				}
			}
		}
	}
}

func isAborted(batch recordbatch.Batch, aborted []partition.AbortedTxn) bool {
	return batch.IsTransactional() && slices.ContainsFunc(aborted, func(txn partition.AbortedTxn) bool {
		return txn.ProducerID == batch.ProducerID() && txn.FirstOffset <= batch.LastOffset() && batch.BaseOffset() <= txn.LastOffset
	})
}

func yieldRecords(batch recordbatch.Batch, from, to int64, yield func(archive.Record, error) bool) bool {
	for stored, err := range batch.Records() {
		if err != nil {
			yield(archive.Record{}, err)
			return false
		}
		record := archive.Record{Offset: stored.Offset, Time: time.UnixMilli(stored.Timestamp), Key: stored.Key, Value: stored.Value}
		for _, header := range stored.Headers {
			record.Headers = append(record.Headers, archive.Header(header))
		}
		if stored.Offset >= to || stored.Offset >= from && !yield(record, nil) {
			return false
		}
	}
	return true
}
