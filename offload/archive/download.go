package archive

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"
	"sync"

	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/offload/internal/format"
)

// maxBlockReads bounds the ranged reads, of about 1 MiB each, that one iteration has under way.
const maxBlockReads = 8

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

// get reads an object that a manifest vouches for, so that its absence is damage.
func (r *Reader) get(ctx context.Context, key string, offset, length int64) ([]byte, error) {
	data, err := r.bucket.Get(ctx, key, offset, length)
	if !errors.Is(err, fs.ErrNotExist) {
		return data, err
	}
	// A cluster deletes the manifest first.
	manifest := strings.TrimSuffix(key, path.Ext(key)) + format.ManifestExt
	if _, err := r.bucket.Get(ctx, manifest, 0, 1); errors.Is(err, fs.ErrNotExist) {
		return nil, objectError(key, ErrGone)
	}
	return nil, objectError(key, fmt.Errorf("%w: it is missing", ErrDamaged))
}

func objectError(key string, err error) error { return fmt.Errorf("%s: %w", key, err) }
