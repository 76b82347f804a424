package recordbatch

import (
	"bytes"
	"errors"
	"math"
	"os"
	"reflect"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var allCodecs = []Codec{None, Gzip, Snappy, LZ4, Zstd}

// javaBatch returns a batch that Kafka's Java client 4.4.0 encoded, and what it was given.
func javaBatch(t testing.TB, codec Codec) (Batch, []Record) {
	t.Helper()
	data, err := os.ReadFile("testdata/java-" + codec.String() + ".batch")
	if err != nil {
		t.Fatal(err)
	}
	repeats := 20000 // More than one block of snappy or LZ4.
	if codec == None {
		repeats = 50
	}
	return data, []Record{
		{0, 1000, []byte("k"), []byte("first"), []Header{{"h", []byte("v")}, {"null", nil}}},
		{1, 3000, nil, nil, nil},
		{2, 2000, []byte{}, bytes.Repeat([]byte("abcd"), repeats), nil},
	}
}

func timed(timestamps ...int64) []Record {
	records := make([]Record, len(timestamps))
	for i, timestamp := range timestamps {
		records[i] = Record{Offset: int64(i), Timestamp: timestamp, Key: []byte("k"), Value: []byte("v")}
	}
	return records
}

func wantRecords(t *testing.T, batch Batch, want []Record) {
	t.Helper()
	if _, rest, err := Parse(batch); err != nil || len(rest) > 0 {
		t.Fatalf("Parse: %d bytes left, %v", len(rest), err)
	}
	var got []Record
	for record, err := range batch.Records() {
		if err != nil {
			t.Fatal(err)
		}
		got = append(got, record)
	}
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("records: got %.200v, want %.200v", got, want)
	}
}

func TestReadsJavasBatches(t *testing.T) {
	for _, codec := range allCodecs {
		t.Run(codec.String(), func(t *testing.T) {
			data, want := javaBatch(t, codec)
			b, err := Validate(bytes.Clone(data), Rules{})
			if err != nil || !bytes.Equal(b, data) {
				t.Fatalf("Validate changed or refused the batch: %v", err)
			}
			wantRecords(t, b, want)
			got := []any{b.Codec(), b.RecordCount(), b.LastOffset(), b.FirstTimestamp(), b.MaxTimestamp(),
				b.ProducerID(), b.ProducerEpoch(), b.BaseSequence(), b.LastSequence(), b.IsTransactional(), b.IsControl()}
			header := []any{codec, int32(3), int64(2), int64(1000), int64(3000), int64(7), int16(2), int32(40), int32(42), false, false}
			if !reflect.DeepEqual(got, header) {
				t.Errorf("header: got %v, want %v", got, header)
			}
		})
	}
}

func TestBuildsWhatJavaBuilds(t *testing.T) {
	want, records := javaBatch(t, None)
	if got := Build(records, BuildOptions{Producer: &Producer{ID: 7, Epoch: 2, Sequence: 40}}); !bytes.Equal(got, want) {
		t.Errorf("got  %x\nwant %x", got, want)
	}
}

func TestAnotherClientReadsEveryCodec(t *testing.T) {
	_, records := javaBatch(t, Gzip)
	want := Build(records, BuildOptions{})[HeaderBytes:]
	for _, codec := range allCodecs {
		var decoded kmsg.RecordBatch
		if err := decoded.ReadFrom(Build(records, BuildOptions{Codec: codec})); err != nil {
			t.Fatal(err)
		}
		got, err := kgo.DefaultDecompressor().Decompress(decoded.Records, kgo.CompressionCodecType(decoded.Attributes))
		if err != nil || !bytes.Equal(got, want) || Codec(decoded.Attributes) != codec {
			t.Errorf("%s: franz-go reads other records: %v", codec, err)
		}
	}
}

func TestSettersKeepTheBatchIntact(t *testing.T) {
	b := Build(timed(5, 6), BuildOptions{Codec: Gzip})
	b.SetBaseOffset(100)
	b.SetLeaderEpoch(9)
	b.SetLogAppendTime(777)
	want := timed(777, 777)
	want[0].Offset, want[1].Offset = 100, 101
	wantRecords(t, b, want)
	if b.LeaderEpoch() != 9 || !b.IsLogAppendTime() {
		t.Errorf("epoch %d, log append time %t", b.LeaderEpoch(), b.IsLogAppendTime())
	}
}

func TestSequenceWrapsInsideABatch(t *testing.T) {
	for base, want := range map[int32]int32{-1: -1, 0: 2, math.MaxInt32 - 2: math.MaxInt32, math.MaxInt32 - 1: 0, math.MaxInt32: 1} {
		if got := Build(timed(1, 1, 1), BuildOptions{Producer: &Producer{Sequence: base}}).LastSequence(); got != want {
			t.Errorf("three records from %d end at %d, want %d", base, got, want)
		}
	}
}

func TestParseRefusesEveryCutAndEveryCoveredFlip(t *testing.T) {
	b := Build(timed(1, 2), BuildOptions{})
	if got, rest, err := Parse(append(bytes.Clone(b), 1, 2)); err != nil || len(got) != len(b) || len(rest) != 2 {
		t.Fatalf("got %d and %d bytes, %v", len(got), len(rest), err)
	}
	for i := range b {
		if _, _, err := Parse(b[:i]); !errors.Is(err, ErrCorrupt) {
			t.Errorf("cut at %d: %v", i, err)
		}
		flipped := bytes.Clone(b)
		flipped[i] ^= 0x10
		covered := i >= magicAt || (i >= lengthAt && i < leaderEpochAt)
		if _, _, err := Parse(flipped); (err != nil) != covered {
			t.Errorf("flip at %d: %v", i, err)
		}
	}
}

func TestFindTime(t *testing.T) {
	for _, codec := range []Codec{None, Zstd} {
		b := Build(timed(30, 10, 50, 20), BuildOptions{Codec: codec})
		b.SetBaseOffset(100)
		for _, c := range []struct{ time, from, offset, timestamp int64 }{
			{0, 0, 100, 30}, {15, 0, 100, 30}, {15, 101, 102, 50}, {50, 0, 102, 50}, {20, 103, 103, 20},
			{51, 0, -1, -1}, {21, 103, -1, -1}, {0, 104, -1, -1},
		} {
			offset, timestamp, found, err := b.FindTime(c.time, c.from)
			if err != nil || offset != c.offset || timestamp != c.timestamp || found != (c.offset >= 0) {
				t.Errorf("%s %+v: got %d, %d, %t, %v", codec, c, offset, timestamp, found, err)
			}
		}
	}
}
