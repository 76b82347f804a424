package offload

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/terrace/terrace/offload/archive"
	"github.com/terrace/terrace/offload/internal/format"
)

// EpochRun gives the leader epoch of the batches from FirstOffset to the next run.
type EpochRun = format.EpochRun

// History returns the leader epochs that wrote a listed segment, and the aborted transactions that
// overlap it. It reads the index past the cache, and fails as an archive.Reader does.
func (s *Service) History(ctx context.Context, object Object) ([]EpochRun, []AbortedTxn, error) {
	_, upload, err := format.ParseStem(object.Stem)
	if err != nil {
		return nil, nil, err
	}
	bucket, key := s.Bucket(object.Store), object.Stem+format.IndexExt
	data, err := bucket.Get(ctx, key, 0, format.MaxIndexBytes)
	if errors.Is(err, fs.ErrNotExist) {
		// A cluster deletes the manifest first.
		if _, err = bucket.Get(ctx, object.Stem+format.ManifestExt, 0, 1); err == nil {
			err = fmt.Errorf("%w: it is missing", archive.ErrDamaged)
		} else if errors.Is(err, fs.ErrNotExist) {
			err = archive.ErrGone
		}
	}
	var index *format.Index
	if err == nil {
		index, err = format.DecodeIndex(data, upload)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", key, err)
	}
	return index.Epochs, index.Aborted, nil
}
