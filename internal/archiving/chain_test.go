package archiving

import (
	"slices"
	"testing"
	"time"

	"github.com/terrace/terrace/offload/archive"
)

func TestChainTakesWholeSegments(t *testing.T) {
	segments := []archive.Segment{ // In the order of their uploads.
		{Stem: "a", BaseOffset: 0, EndOffset: 1, Superseded: true},
		{Stem: "b", BaseOffset: 1, EndOffset: 2, Superseded: true},
		{Stem: "c", BaseOffset: 2, EndOffset: 3, Superseded: true},
		{Stem: "never adopted", BaseOffset: 1, EndOffset: 3},
		{Stem: "ab", BaseOffset: 0, EndOffset: 2},
		{Stem: "compacted on a slow clock", BaseOffset: 4, EndOffset: 5},
		{Stem: "e", BaseOffset: 4, EndOffset: 5, Superseded: true},
		{Stem: "late", BaseOffset: 5, EndOffset: 6, Superseded: true, Disowned: true},
	}
	for i := range segments {
		segments[i].Created = time.Unix(int64(i), 0)
	}
	var got []string
	for _, segment := range chainOf(archive.Partition{Segments: segments}) {
		got = append(got, segment.Stem)
	}
	if want := []string{"ab", "c", "compacted on a slow clock"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
