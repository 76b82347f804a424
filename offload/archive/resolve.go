package archive

import (
	"cmp"
	"math"
	"slices"
	"sort"
)

// span is a range of offsets, and the segment that is read for them, which is nil for a gap.
type span struct {
	from, to int64
	segment  *Segment
}

// resolve gives each offset to one of the segments that cover it, and returns the spans in order.
// A replaced segment still serves the offsets that nothing else covers, so no record is hidden.
func resolve(segments []Segment) []span {
	var spans []span
	for _, segment := range byPreference(segments) {
		to := segment.EndOffset
		if segment.Err != nil {
			to = presumedEnd(segments, segment.BaseOffset)
		}
		spans = fill(spans, span{segment.BaseOffset, to, segment})
	}
	return spans
}

// byPreference puts first what nothing replaces, and last what cannot be read. Among equals,
// the later upload wins.
func byPreference(segments []Segment) []*Segment {
	replaced := map[string]bool{}
	ordered := make([]*Segment, 0, len(segments))
	for i := range segments {
		if segments[i].Disowned {
			continue
		}
		ordered = append(ordered, &segments[i])
		for _, stem := range segments[i].manifest.Replaces {
			replaced[stem] = true
		}
	}
	rank := func(s *Segment) int {
		switch {
		case s.Err != nil:
			return 2
		case replaced[s.Stem]:
			return 1
		}
		return 0
	}
	slices.SortFunc(ordered, func(a, b *Segment) int {
		return cmp.Or(rank(a)-rank(b), b.Created.Compare(a.Created), cmp.Compare(b.Stem, a.Stem))
	})
	return ordered
}

// presumedEnd takes a segment whose manifest cannot be read to reach to the next one.
func presumedEnd(segments []Segment, base int64) int64 {
	end := int64(math.MaxInt64)
	for _, segment := range segments {
		if segment.BaseOffset > base {
			end = min(end, segment.BaseOffset)
		}
	}
	return end
}

// fill adds those parts of a span that the sorted, disjoint spans leave open.
func fill(spans []span, add span) []span {
	i := sort.Search(len(spans), func(i int) bool { return spans[i].to > add.from })
	for ; add.from < add.to; i++ {
		if i == len(spans) {
			return append(spans, add)
		}
		if add.from < spans[i].from {
			spans = slices.Insert(spans, i, span{add.from, min(add.to, spans[i].from), add.segment})
		}
		add.from = spans[i].to
	}
	return spans
}

func markSuperseded(segments []Segment) {
	for i := range segments {
		segments[i].Superseded = segments[i].Err != nil || segments[i].EndOffset > segments[i].BaseOffset
	}
	for _, s := range resolve(segments) {
		s.segment.Superseded = false
	}
}
