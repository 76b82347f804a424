package offload

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/terrace/terrace/internal/recordbatch"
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
			err = fmt.Errorf("%w: it is missing", format.ErrDamaged)
		} else if errors.Is(err, fs.ErrNotExist) {
			err = format.ErrGone
		}
	}
	return data, err
}

// maxSpans is more than the clusters that can write to a partition.
const maxSpans = 256

// Span sums up a segment's batches of one origin, where cluster 0 is the one that wrote the segment.
// The index does not tell where compaction has left gaps, so it gives only bounds.
type Span struct {
	Cluster uint32
	// The batches take at most Offsets offsets here, all below End.
	Offsets, End int64
	// The origin's offsets rise from First on, which is at Since here. If Fell, others come before.
	Since, First int64
	Fell         bool
	// The origin's offset after the last batch lies between these.
	LeastNext, MostNext int64
}

func spansOf(index *format.Index) (spans []Span) {
	runs := index.Origins
	if len(runs) == 0 || runs[0].FirstOffset > index.BaseOffset {
		runs = slices.Concat([]format.OriginRun{{FirstOffset: index.BaseOffset}}, runs)
	}
	for i, run := range runs {
		first, end := run.FirstOffset+run.Shift, runEnd(index, runs[i+1:])
		at := slices.IndexFunc(spans, func(s Span) bool { return s.Cluster == run.Cluster })
		switch {
		case at < 0 && len(spans) == maxSpans:
			continue
		case at < 0:
			at, spans = len(spans), append(spans, Span{Cluster: run.Cluster, Since: run.FirstOffset, First: first})
		case first < spans[at].LeastNext:
			spans[at].Since, spans[at].First, spans[at].Fell = run.FirstOffset, first, true
		}
		s := &spans[at]
		s.Offsets, s.End, s.LeastNext, s.MostNext = s.Offsets+end-run.FirstOffset, end, first+1, end+run.Shift
	}
	return spans
}

func runEnd(index *format.Index, later []format.OriginRun) int64 {
	if len(later) == 0 {
		return index.EndOffset
	}
	return later[0].FirstOffset
}

// LastCopied returns a listed segment's last batch with records from another cluster. The entry is
// zero if the two blocks that could hold that cluster's last batch have none. It reads as History does.
func (s *Service) LastCopied(ctx context.Context, object Object, cluster uint32) (Entry, error) {
	index, err := s.listedIndex(ctx, object)
	if err != nil {
		return Entry{}, err
	}
	last := len(index.Origins) - 1
	for last >= 0 && index.Origins[last].Cluster != cluster {
		last--
	}
	after := index.FindBlock(runEnd(index, index.Origins[last+1:]), anyTime)
	for _, block := range slices.Backward(index.Blocks[max(0, after-1):min(after+1, len(index.Blocks))]) {
		var batches []recordbatch.Batch
		data, err := s.getListed(ctx, object, format.LogExt, int64(block.Position), int64(block.Length))
		if err == nil {
			batches, err = block.Split(data)
		}
		if err != nil {
			return Entry{}, fmt.Errorf("%s: %w", object.Stem+format.LogExt, err)
		}
		for _, batch := range slices.Backward(batches) {
			if origin := index.OriginOf(batch); origin.Cluster == cluster && batch.RecordCount() > 0 {
				return Entry{Batch: slices.Clone(batch), Origin: origin}, nil
			}
		}
	}
	return Entry{}, nil
}
