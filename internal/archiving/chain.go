package archiving

import (
	"cmp"
	"slices"
	"sort"

	"github.com/terrace/terrace/offload/archive"
)

// chainOf returns whole segments, in order and with no overlap, that cover as many offsets from
// KeptFrom on as can be covered. Where there is a choice, it takes those that readers prefer.
func chainOf(p archive.Partition) []archive.Segment {
	// A link is a segment, and the best chain that ends with it or before it.
	type link struct {
		segment *archive.Segment
		rank    int
		covered int64
		cost    float64 // Each offset costs the rank of its segment.
		taken   bool
		before  int // How many links end at or before its base.
	}
	links := []link{{}}
	for rank, s := range byPreference(p.Segments) {
		if s.EndOffset > max(s.BaseOffset, p.KeptFrom) {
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
	var chain []archive.Segment
	for i := len(links) - 1; i > 0; i-- {
		if links[i].taken {
			chain = append(chain, *links[i].segment)
			i = links[i].before + 1
		}
	}
	slices.Reverse(chain)
	return chain
}

// byPreference returns the segments that may be read: those that readers use first, then the later.
func byPreference(segments []archive.Segment) []*archive.Segment {
	var used, superseded []*archive.Segment
	for i := range segments {
		switch s := &segments[i]; {
		case s.Err != nil || s.Disowned:
		case s.Superseded:
			superseded = append(superseded, s)
		default:
			used = append(used, s)
		}
	}
	later := func(a, b *archive.Segment) int {
		return cmp.Or(b.Created.Compare(a.Created), cmp.Compare(b.Stem, a.Stem))
	}
	slices.SortFunc(used, later)
	slices.SortFunc(superseded, later)
	return append(used, superseded...)
}

func covers(chain []archive.Segment, from, to int64) bool {
	for _, segment := range chain {
		if segment.BaseOffset <= from {
			from = max(from, segment.EndOffset)
		}
	}
	return from >= to
}
