package recordbatch

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
)

func prose(bytes int) []byte {
	dice := rand.New(rand.NewPCG(1, 2))
	var text []byte
	for len(text) < bytes {
		text = fmt.Appendf(text, "account %d paid %d to account %d; ", dice.IntN(40), dice.IntN(300), dice.IntN(40))
	}
	return text[:bytes]
}

func TestAHigherLevelStoresFewerBytes(t *testing.T) {
	value := prose(64 << 10)
	for codec, levels := range map[Codec][2]int{Gzip: {1, 9}, LZ4: {fastLZ4Level, maxLZ4Level}, Zstd: {-131072, 22}} {
		var sizes [2]int
		for i, level := range levels {
			stored, err := Validate(Build([]Record{{Value: value}}, BuildOptions{}), Rules{Codec: &codec, Level: level})
			if err != nil {
				t.Fatal(err)
			}
			for record, err := range stored.Records() {
				if err != nil || string(record.Value) != string(value) {
					t.Errorf("%s at level %d does not read back: %v", codec, level, err)
				}
			}
			sizes[i] = len(stored)
		}
		if sizes[1] >= sizes[0] {
			t.Errorf("%s stores %v bytes at levels %v", codec, sizes, levels)
		}
	}
}

func TestEveryLevelHasAWriter(t *testing.T) {
	for codec, levels := range map[Codec][2]int{Gzip: {-1, 9}, LZ4: {0, maxLZ4Level}} {
		for level := levels[0]; level <= levels[1]; level++ {
			if len(appendCompressed(nil, codec, level, []byte("x"))) == 0 {
				t.Errorf("%s at level %d wrote nothing", codec, level)
			}
		}
	}
}

func TestOnlyACompressedRecordIsHeldToItsLimit(t *testing.T) {
	const bodyBytes = 50 + 6 // Attributes, two deltas, two lengths and the count of headers.
	records := []Record{{}, {Value: prose(50)}}
	for _, c := range []struct {
		codec Codec
		limit int
		want  error
	}{{Gzip, bodyBytes, nil}, {Gzip, bodyBytes - 1, ErrInvalidRecord}, {None, 1, nil}} {
		_, err := Validate(Build(records, BuildOptions{Codec: c.codec}), Rules{MaxRecordBytes: c.limit})
		if !errors.Is(err, c.want) {
			t.Errorf("%s with a limit of %d: got %v, want %v", c.codec, c.limit, err, c.want)
		}
	}
}
