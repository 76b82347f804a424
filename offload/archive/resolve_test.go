package archive

import (
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestResolveMatchesAModel(t *testing.T) {
	const offsets = 20
	rapid.Check(t, func(t *rapid.T) {
		segments := make([]Segment, rapid.IntRange(0, 8).Draw(t, "segments"))
		var got, want [offsets]*Segment
		for i := range segments {
			base := rapid.Int64Range(0, offsets).Draw(t, "base")
			segments[i] = Segment{BaseOffset: base, EndOffset: rapid.Int64Range(base, offsets).Draw(t, "end"), Created: time.Unix(int64(i), 0)}
			for offset := base; offset < segments[i].EndOffset; offset++ {
				want[offset] = &segments[i]
			}
		}
		next := int64(0)
		for _, s := range resolve(segments) {
			if s.from < next || s.to <= s.from {
				t.Fatalf("span %d to %d follows offset %d", s.from, s.to, next)
			}
			for next = s.from; next < s.to; next++ {
				got[next] = s.segment
			}
		}
		if got != want {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}
