package archive

import (
	"context"
	"fmt"

	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/offload/internal/format"
)

// Verify reads every byte of a segment that List returned. It checks each checksum, decodes each
// record, and holds the manifest against what it finds. The error is an ErrDamaged if the segment
// is at fault, and any other if it could not be read or has a newer format.
func (r *Reader) Verify(ctx context.Context, segment Segment) error {
	index, err := r.readIndex(ctx, &segment)
	if err != nil {
		return err
	}
	manifest, key := segment.manifest, segment.Stem+format.LogExt
	damaged := func(err error) error { return objectError(key, fmt.Errorf("%w: %w", ErrDamaged, err)) }

	builder := format.NewBuilder(format.Info{Name: manifest.Name, EndOffset: manifest.EndOffset}, manifest.UploadID)
	err = r.eachBatch(ctx, key, index.Blocks, func(batch recordbatch.Batch) error {
		if err := builder.Add(batch, format.Origin{}); err != nil {
			return damaged(err)
		}
		if err := checkRecords(batch); err != nil {
			return damaged(fmt.Errorf("the batch at offset %d: %w", batch.BaseOffset(), err))
		}
		return nil
	})
	if err != nil {
		return err
	}
	if found := builder.Contents(); found != manifest.Contents {
		return damaged(fmt.Errorf("it holds %+v, and the manifest says %+v", found, manifest.Contents))
	}
	// From the last byte, since a range that begins past the end is an error to some servers.
	from := max(0, manifest.Log.Bytes-1)
	tail, err := r.get(ctx, key, from, 2)
	if err == nil && from+int64(len(tail)) > manifest.Log.Bytes {
		return damaged(fmt.Errorf("it is longer than the manifest's %d bytes", manifest.Log.Bytes))
	}
	return err
}

func checkRecords(batch recordbatch.Batch) error {
	next := batch.BaseOffset()
	for record, err := range batch.Records() {
		if err != nil {
			return err
		}
		if record.Offset < next || record.Offset > batch.LastOffset() {
			return fmt.Errorf("offset %d is out of order", record.Offset)
		}
		next = record.Offset + 1
	}
	return nil
}
