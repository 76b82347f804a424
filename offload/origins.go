package offload

import (
	"context"

	"github.com/terrace/terrace/internal/recordbatch"
)

// Origins appends to dst the origin of each of some batches that were read from an object.
func (s *Service) Origins(ctx context.Context, object Object, batches []recordbatch.Batch, dst []Origin) ([]Origin, error) {
	r, err := s.readerOf(ctx, object)
	if err != nil {
		return nil, err
	}
	index, err := r.index(ctx, nil)
	if err != nil {
		return nil, err
	}
	for _, batch := range batches {
		dst = append(dst, index.OriginOf(batch))
	}
	return dst, nil
}
