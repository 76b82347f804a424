package archive

import (
	"cmp"
	"math"
	"slices"
	"sort"
)

// span is a range of offsets, and the segment that is read for them.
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

// Gaps returns the ranges between segments that none covers. Their records are lost, or lie in
// another store, or have yet to be uploaded. Offsets that compaction removed are not gaps, and
// nor are those that are deleted.
func (p Partition) Gaps() []Gap {
	var gaps []Gap
	spans := resolve(p.Segments)
	for i := 1; i < len(spans); i++ {
		if from := max(spans[i-1].to, p.KeptFrom); from < spans[i].from && !p.Deleted {
			gaps = append(gaps, Gap{From: from, To: spans[i].from})
		}
	}
	return gaps
}

// End is the offset after the last segment that can be read, or zero.
func (p Partition) End() (end int64) {
	for _, segment := range p.Segments {
		if !segment.Disowned {
			end = max(end, segment.EndOffset)
		}
	}
	return end
}

// Chain returns whole segments, in order and with no overlap, that cover as many offsets from
// KeptFrom on as can be covered. Where there is a choice, it takes those that Records prefers.
func (p Partition) Chain() []Segment {
	// A link is a segment, and the best chain that ends with it or before it.
	type link struct {
		segment *Segment
		rank    int
		covered int64
		cost    float64 // Each offset costs the rank of its segment.
		taken   bool
		before  int // How many links end at or before its base.
	}
	links := []link{{}}
	for rank, s := range byPreference(p.Segments) {
		if s.Err == nil && s.EndOffset > max(s.BaseOffset, p.KeptFrom) {
			links = append(links, link{segment: s, rank: rank})
		}
	}
	slices.SortStableFunc(links[1:], func(a, b link) int { return cmp.Compare(a.segment.EndOffset, b.segment.EndOffset) })
	for i := 1; i < len(links); i++ {
		l, without := &links[i], links[i-1]
		l.before = sort.Search(i-1, func(j int) bool { return links[j+1].segment.EndOffset > l.segment.BaseOffset })
		length := l.segment.EndOffset - max(l.segment.BaseOffset, p.KeptFrom)
		l.covered, l.cost = links[l.before].covered+length, links[l.before].cost+float64(l.rank)*float64(length)
		if l.taken = cmp.Or(cmp.Compare(without.covered, l.covered), cmp.Compare(l.cost, without.cost)) < 0; !l.taken {
			l.covered, l.cost = without.covered, without.cost
		}
	}
	var chain []Segment
	for i := len(links) - 1; i > 0; i-- {
		if links[i].taken {
			chain = append(chain, *links[i].segment)
			i = links[i].before + 1
		}
	}
	slices.Reverse(chain)
	return chain
}
