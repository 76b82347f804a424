package inspect

import (
	"context"
	"errors"
	"slices"
)

// fillBackwards grows a page from its end, so that one which is cut short lacks its oldest records.
// A log is only read forwards, so it takes stretches that double.
func (r *reading) fillBackwards(ctx context.Context, scanBytes int) error {
	floor := max(r.page.StartOffset, r.page.NextOffset-int64(r.query.Limit))
	for span := int64(1); r.page.FromOffset > floor && !r.full(); span *= 2 {
		from := max(floor, r.page.FromOffset-span)
		batches, whole, err := r.readStretch(ctx, from, scanBytes)
		if err != nil || !whole {
			return err
		}
		for _, batch := range slices.Backward(batches) {
			if err := r.prepend(ctx, batch, floor); err != nil || r.full() {
				return err
			}
		}
		r.page.FromOffset = min(r.page.FromOffset, from)
	}
	return nil
}

// readStretch returns the batches from an offset to the page's beginning, and whether it got that far.
func (r *reading) readStretch(ctx context.Context, from int64, scanBytes int) (stretch []markedBatch, whole bool, err error) {
	for from < r.page.FromOffset {
		if r.scannedBytes >= scanBytes {
			return nil, false, nil
		}
		batches, err := r.read(ctx, from, scanBytes)
		if err != nil || len(batches) == 0 {
			return stretch, true, err
		}
		for _, batch := range batches {
			if batch.BaseOffset() >= r.page.FromOffset {
				return stretch, true, nil
			}
			r.charge(batch)
			stretch, from = append(stretch, batch), batch.LastOffset()+1
		}
	}
	return stretch, true, nil
}

// prepend adds as many of a batch's last records as fit, down to the offset floor.
func (r *reading) prepend(ctx context.Context, batch markedBatch, floor int64) error {
	from := max(floor, batch.BaseOffset())
	var kept []Record
	var sizes []int
	if r.shows(batch) {
		for record, err := range batch.Records() {
			if err != nil || ctx.Err() != nil {
				return errors.Join(err, ctx.Err())
			}
			if record.Offset < floor || record.Offset >= r.page.FromOffset {
				continue
			}
			shown, bytes := r.show(ctx, batch, record)
			kept, sizes, r.pageBytes = append(kept, shown), append(sizes, bytes), r.pageBytes+bytes
			for r.pageBytes-sizes[0] >= maxPageBytes {
				from, r.pageBytes = kept[0].Offset+1, r.pageBytes-sizes[0]
				kept, sizes = slices.Delete(kept, 0, 1), sizes[1:]
			}
		}
	}
	r.page.Records, r.page.FromOffset = slices.Insert(r.page.Records, 0, kept...), from
	return nil
}
