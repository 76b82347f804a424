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

// History is what a segment's index tells of how it was written.
type History struct {
	Epochs  []EpochRun
	Aborted []AbortedTxn // Those that overlap it.
	Spans   []Span
}

// History reads a listed segment's index past the cache, and fails as an archive.Reader does.
func (s *Service) History(ctx context.Context, object Object) (History, error) {
	index, err := s.listedIndex(ctx, object)
	if err != nil {
		return History{}, err
	}
	return History{index.Epochs, index.Aborted, spansOf(index)}, nil
}

func (s *Service) listedIndex(ctx context.Context, object Object) (index *format.Index, err error) {
	_, upload, err := format.ParseStem(object.Stem)
	if err != nil {
		return nil, err
	}
	data, err := s.getListed(ctx, object, format.IndexExt, 0, format.MaxIndexBytes)
	if err == nil {
		index, err = format.DecodeIndex(data, upload)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", object.Stem+format.IndexExt, err)
	}
	return index, nil
}

func (s *Service) getListed(ctx context.Context, object Object, ext string, offset, length int64) ([]byte, error) {
	bucket := s.Bucket(object.Store)
	data, err := bucket.Get(ctx, object.Stem+ext, offset, length)
	if errors.Is(err, fs.ErrNotExist) {
		// A cluster deletes the manifest first.
		if _, err = bucket.Get(ctx, object.Stem+format.ManifestExt, 0, 1); err == nil {
			err = fmt.Errorf("%w: it is missing", archive.ErrDamaged)
		} else if errors.Is(err, fs.ErrNotExist) {
			err = archive.ErrGone
		}
	}
	return data, err
}
