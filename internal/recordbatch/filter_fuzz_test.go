package recordbatch

import (
	"bytes"
	"slices"
	"testing"
)

// FuzzFilter checks that compaction can rewrite whatever batch a producer got past Validate.
func FuzzFilter(f *testing.F) {
	_, records := javaBatch(f, None)
	for _, codec := range allCodecs {
		f.Add([]byte(Build(records, BuildOptions{Codec: codec})), uint64(0b101))
	}
	f.Fuzz(func(t *testing.T, data []byte, mask uint64) {
		if data = bytes.Clone(data); len(data) >= HeaderBytes {
			Batch(data).seal()
		}
		b, err := Validate(data, Rules{})
		if err != nil {
			return
		}
		var want, got []int64
		filtered, err := b.Filter(func(r Record) bool {
			keep := mask>>(r.Offset%64)&1 == 1
			if keep {
				want = append(want, r.Offset)
			}
			return keep
		}, 0)
		if err != nil {
			t.Fatal(err)
		}
		if len(want) == 0 {
			return
		}
		if _, _, err := Parse(filtered); err != nil {
			t.Fatal(err)
		}
		for record, err := range filtered.Records() {
			if err != nil {
				t.Fatal(err)
			}
			got = append(got, record.Offset)
		}
		if !slices.Equal(got, want) {
			t.Errorf("kept offsets %v, want %v", got, want)
		}
	})
}
