package recordbatch

import (
	"errors"
	"fmt"
	"testing"
)

func TestValuesHoldsNoDecoder(t *testing.T) {
	errStop := errors.New("stop")
	for codec, size := range map[Codec]int{None: 1, Gzip: 2, Snappy: ordinaryBytes} {
		batch := Build([]Record{
			{Value: make([]byte, size), Headers: []Header{{"id", []byte("first")}, {"id", []byte("last")}, {"other", []byte("x")}}}, {}, {}, {},
		}, BuildOptions{Codec: codec})
		got := ""
		err := batch.Values("id", func(index int, value, header []byte) error {
			if got += fmt.Sprintf("%d:%d:%s ", index, len(value), header); len(decoding)+len(decodingLarge) > 0 {
				t.Errorf("%s: a decoder is held", codec)
			}
			if index == 2 {
				return errStop
			}
			return nil
		})
		if want := fmt.Sprintf("0:%d:last 1:0: 2:0: ", size); got != want || !errors.Is(err, errStop) {
			t.Errorf("%s: got %q, %v", codec, got, err)
		}
	}
}
