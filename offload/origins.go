package offload

import (
	"context"
	"fmt"
	"slices"

	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/offload/internal/format"
)

// maxSpans is more than the clusters that can write to a partition.
const maxSpans = 256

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
