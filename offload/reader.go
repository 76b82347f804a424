package offload

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"
	"unsafe"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/offload/internal/format"
	"github.com/terrace/terrace/offload/objectstore"
)

// downloadTimeout bounds a download with its retries, since no caller's context does.
const downloadTimeout = 2 * time.Minute

// reader turns the pieces of one object into jobs for the cache.
type reader struct {
	service *Service
	store   *store
	object  Object
	upload  uuid.UUID

	following []Object
}

func (s *Service) readerOf(ctx context.Context, object Object) (*reader, error) {
	st, upload, err := s.storeOf(ctx, object)
	if err != nil {
		return nil, err
	}
	return &reader{service: s, store: st, object: object, upload: upload}, nil
}

// index returns the object's index. If it has to be downloaded, then follows, also when the
// caller has stopped waiting.
func (r *reader) index(ctx context.Context, then func(content)) (_ *format.Index, err error) {
	c := r.service.cache
	p := c.get(pieceKey{r.object, indexPiece})
	if p == nil {
		if p, err = c.demand(ctx, r.indexJob(then)); err != nil {
			return nil, err
		}
	}
	got, err := c.wait(ctx, p)
	return got.index, err
}

func (r *reader) indexJob(then func(content)) job {
	return job{
		key: pieceKey{r.object, indexPiece}, count: 1, slots: &r.store.downloads, then: then,
		run: func(ctx context.Context) (content, error) {
			return r.download(ctx, format.IndexExt, 0, format.MaxIndexBytes, func(data []byte) (content, error) {
				index, err := format.DecodeIndex(data, r.upload)
				// Rows are padded in memory, by a third at most.
				return content{index: index, bytes: int64(len(data)) * 4 / 3}, err
			})
		},
	}
}

// block returns a block's batches, and may have the next ones downloaded beside it.
func (r *reader) block(ctx context.Context, index *format.Index, number int, ahead bool) (_ []recordbatch.Batch, err error) {
	c := r.service.cache
	p := c.get(pieceKey{r.object, number})
	if p == nil {
		depth := 0
		if number > 0 && c.has(pieceKey{r.object, number - 1}) {
			depth = 1 // The reader has come through the block before, and there was no room to read ahead.
		}
		if p, err = c.demand(ctx, r.blocksJob(index, number, number+1, depth)); err != nil {
			return nil, err
		}
	}
	if ahead && p.depth > 0 {
		r.readAhead(index, number+1, p.depth)
	}
	switch _, err = c.wait(ctx, p); {
	case err == nil:
		if ahead && p.depth == 0 { // After a jump, nothing competes with the first records.
			r.readAhead(index, number+1, 0)
		}
		return p.batches(number), nil
	case p.count > 1 && errors.Is(err, ErrDamaged):
		return r.block(ctx, index, number, false) // The damage may lie in a neighbour.
	}
	return nil, err
}

// blocksJob reads the blocks in [from, to) with one request. Their batches alias its one buffer,
// and go to the consumer's socket from there.
func (r *reader) blocksJob(index *format.Index, from, to, depth int) job {
	blocks := index.Blocks[from:to]
	position := int64(blocks[0].Position)
	length := blocks[len(blocks)-1].End() - position
	split := func(data []byte) (content, error) {
		got := content{blocks: make([][]recordbatch.Batch, len(blocks)), bytes: int64(cap(data))}
		for i, block := range blocks {
			n := min(int(block.Length), len(data))
			batches, err := block.Split(data[:n])
			if err != nil {
				return content{}, err
			}
			got.blocks[i], data = batches, data[n:]
			got.bytes += int64(cap(batches)) * int64(unsafe.Sizeof(data))
		}
		return got, nil
	}
	return job{
		key: pieceKey{r.object, from}, count: len(blocks), bytes: length, depth: depth, slots: &r.store.downloads,
		run: func(ctx context.Context) (content, error) {
			return r.download(ctx, format.LogExt, position, length, split)
		},
	}
}

// download reads a range and decodes it. A missing object is damage too: the caller knows that
// it was uploaded.
func (r *reader) download(ctx context.Context, ext string, offset, length int64, decode func([]byte) (content, error)) (content, error) {
	ctx, cancel := context.WithTimeout(ctx, downloadTimeout)
	defer cancel()
	metrics, key, began := r.service.metrics, r.object.Stem+ext, time.Now()

	var got content
	err := r.store.use(ctx, func(driver objectstore.Driver) error {
		data, err := driver.Get(ctx, key, offset, length)
		if errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%w: %s is missing: %w", ErrDamaged, key, err)
		} else if err != nil {
			return err
		}
		metrics.downloadSeconds.WithLabelValues(r.object.Store).Observe(time.Since(began).Seconds())
		metrics.downloadedBytes.WithLabelValues(r.object.Store).Add(float64(len(data)))
		if got, err = decode(data); errors.Is(err, format.ErrDamaged) {
			return fmt.Errorf("%w: %s is %w", ErrDamaged, key, err)
		} else if err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
		return nil
	})
	if err != nil {
		r.service.countFailure(ctx, r.object.Store, "download")
		if errors.Is(err, ErrDamaged) {
			r.service.countFailure(ctx, r.object.Store, "damage")
			if r.service.damage.isNews(key) {
				r.service.options.Log.Error().Err(err).Msg("archived records cannot be read; `terrace archive verify` lists all damage")
			}
		}
		return content{}, err
	}
	return got, nil
}
