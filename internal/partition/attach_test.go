package partition

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/offload"
)

func TestAttachStepsNeverLeaveAHole(t *testing.T) {
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		tile := func(start, end int64) Archived {
			archived, longest := Archived{Start: start}, []int64{1, 2, 200}[random.IntN(3)]
			for base := int64(0); base < end; {
				next := min(end, base+1+random.Int64N(longest))
				archived.Segments = append(archived.Segments, ArchivedSegment{Base: base, End: next, Object: offload.Object{Stem: fmt.Sprint(base, next)}})
				base = next
			}
			return archived
		}
		var c chain
		for _, archived := range []Archived{tile(0, 150), tile(random.Int64N(100), 150+random.Int64N(100))} {
			for _, step := range archived.steps(&c, 1) {
				before := c.SealedEnd
				c.apply(step, 1)
				next := int64(0)
				for _, s := range slices.Concat(c.kept, c.segments) {
					if s.Base != next {
						t.Fatalf("seed %d: offset %d is followed by %+v", seed, next, s)
					}
					next = s.End
				}
				if ops := len(step.ops("")); next != c.SealedEnd || next < before || ops >= meta.MaxTxnItems {
					t.Fatalf("seed %d: %d operations move the end from %d to %d, and the segments' to %d", seed, ops, before, c.SealedEnd, next)
				}
			}
			if got, want := slices.Concat(c.kept, c.segments), archived.segments(&c, 1); !slices.Equal(got, want) || len(archived.steps(&c, 2)) > 0 {
				t.Fatalf("seed %d: got %+v, want %+v", seed, got, want)
			}
		}
	}
}
