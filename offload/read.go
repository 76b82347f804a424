package offload

import (
	"context"
	"math"
	"slices"
	"sort"

	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/offload/internal/format"
)

const anyTime = math.MinInt64

// Read returns batches in order, from the one that holds offset or else the next. It returns at
// least one unless offset is past the last, and more while they are at hand and fit maxBytes.
// They are shared, and must not be written to.
//
// The context bounds only the wait. Downloads go on, so a read that gave up finds its batches
// when it comes again, and a read with a cancelled context warms the cache. Reading ahead runs on
// into the objects that follow in the partition, if they are given.
func (s *Service) Read(ctx context.Context, object Object, offset int64, maxBytes int, following ...Object) ([]recordbatch.Batch, error) {
	r, err := s.readerOf(ctx, object)
	if err != nil {
		return nil, err
	}
	r.following = following
	index, err := r.index(ctx, func(got content) { r.readAhead(got.index, got.index.FindBlock(offset, anyTime), noDepth) })
	if err != nil {
		return nil, err
	}
	number := index.FindBlock(offset, anyTime)
	if number == len(index.Blocks) {
		return nil, nil
	}
	batches, err := r.block(ctx, index, number, true)
	if err != nil {
		return nil, err
	}
	batches = batches[sort.Search(len(batches), func(i int) bool { return batches[i].LastOffset() >= offset }):]

	var out []recordbatch.Batch
	for {
		for _, batch := range batches {
			if maxBytes -= len(batch); maxBytes < 0 && len(out) > 0 {
				return out, nil
			}
			out = append(out, batch)
		}
		number++
		p := s.cache.ready(pieceKey{object, number}, maxBytes)
		if p == nil {
			return out, nil
		}
		batches = p.batches(number)
		r.readAhead(index, number+1, p.depth)
	}
}

// ReadAtTime returns the first batch that ends at or after fromOffset and has a timestamp of
// timeMs or more, or nil.
func (s *Service) ReadAtTime(ctx context.Context, object Object, timeMs, fromOffset int64) (recordbatch.Batch, error) {
	r, err := s.readerOf(ctx, object)
	if err != nil {
		return nil, err
	}
	index, err := r.index(ctx, nil)
	if err != nil {
		return nil, err
	}
	for number := index.FindBlock(fromOffset, timeMs); number < len(index.Blocks); {
		batches, err := r.block(ctx, index, number, false)
		if err != nil {
			return nil, err
		}
		for _, batch := range batches {
			if batch.LastOffset() >= fromOffset && batch.MaxTimestamp() >= timeMs {
				return batch, nil
			}
		}
		number = index.FindBlock(index.Blocks[number].LastOffset+1, timeMs)
	}
	return nil, nil
}

// Aborted returns the aborted transactions that the segment was uploaded with.
func (s *Service) Aborted(ctx context.Context, object Object) ([]AbortedTxn, error) {
	index, err := s.cachedIndex(ctx, object)
	if err != nil {
		return nil, err
	}
	return slices.Clone(index.Aborted), nil
}

// Origins appends to dst the origin of each of some batches that were read from an object.
func (s *Service) Origins(ctx context.Context, object Object, batches []recordbatch.Batch, dst []Origin) ([]Origin, error) {
	index, err := s.cachedIndex(ctx, object)
	if err != nil {
		return nil, err
	}
	for _, batch := range batches {
		dst = append(dst, index.OriginOf(batch))
	}
	return dst, nil
}

func (s *Service) cachedIndex(ctx context.Context, object Object) (*format.Index, error) {
	r, err := s.readerOf(ctx, object)
	if err != nil {
		return nil, err
	}
	return r.index(ctx, nil)
}
