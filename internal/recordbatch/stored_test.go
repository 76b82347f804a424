package recordbatch

import (
	"errors"
	"reflect"
	"slices"
	"testing"
)

func storedSample(codec Codec) Batch {
	records := []Record{{Timestamp: 5, Key: []byte("a"), Headers: []Header{{Key: "own"}}}, {Timestamp: 3, Value: []byte("b")}, {Timestamp: 4}}
	return Build(records, BuildOptions{Codec: codec, Producer: &Producer{ID: 7, Epoch: 1, Sequence: 2}, Transactional: true})
}

func storedRecords(t *testing.T, data []byte) (records []Record) {
	t.Helper()
	batch, err := CheckStored(data)
	if err != nil {
		t.Fatal(err)
	}
	for record, err := range batch.Records() {
		if err != nil {
			t.Fatal(err)
		}
		records = append(records, record)
	}
	return records
}

func TestAStoredBatchKeepsItsRecords(t *testing.T) {
	header := Header{Key: "added", Value: []byte("value")}
	for codec := range Zstd + 1 {
		batch, err := storedSample(codec).Filter(func(r Record) bool { return r.Offset != 1 }, 99)
		if err != nil {
			t.Fatal(err)
		}
		want := storedRecords(t, batch)
		for i := range want {
			want[i].Headers = append(want[i].Headers, header)
		}
		if batch, err = batch.WithHeader(header); err != nil {
			t.Fatal(err)
		}
		batch.ClearProducer()
		if got := storedRecords(t, batch); !reflect.DeepEqual(got, want) || batch.Codec() != codec {
			t.Errorf("%s: got %+v, want %+v", codec, got, want)
		}
		if batch.IsTransactional() || batch.ProducerID() != -1 || batch.ProducerEpoch() != -1 || batch.BaseSequence() != -1 {
			t.Errorf("%s: the header is %x", codec, batch[:HeaderBytes])
		}
		storedRecords(t, batch.Emptied())
	}
}

func TestCheckStoredRefuses(t *testing.T) {
	for name, spoil := range map[string]func(Batch){
		"too many records":       func(b Batch) { be.PutUint32(b[recordCountAt:], 4) },
		"too few records":        func(b Batch) { be.PutUint32(b[recordCountAt:], 2) },
		"an offset out of range": func(b Batch) { b[HeaderBytes+3] = 8 },
		"an offset twice":        func(b Batch) { b[HeaderBytes+3] = 2 },
		"offsets that overflow":  func(b Batch) { be.PutUint32(b[lastOffsetDeltaAt:], 1<<31-1) },
		"a nameless transaction": func(b Batch) { b[producerIDAt] = 0xff },
		"a marker of three":      func(b Batch) { b[attributesAt+1] |= controlBit },
		"a wrong codec":          func(b Batch) { b[attributesAt+1] |= byte(Gzip) },
	} {
		batch := storedSample(None)
		spoil(batch)
		batch.seal()
		if _, err := CheckStored(batch); !errors.Is(err, ErrInvalidRecord) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	if _, err := CheckStored(slices.Concat(storedSample(None), storedSample(None))); !errors.Is(err, ErrCorrupt) {
		t.Errorf("two batches: got %v", err)
	}
}

func FuzzCheckStored(f *testing.F) {
	f.Add([]byte(storedSample(None)))
	f.Add([]byte(storedSample(Snappy)))
	f.Fuzz(func(t *testing.T, data []byte) {
		if len(data) < HeaderBytes {
			return
		}
		data = slices.Clone(data)
		Batch(data).seal()
		if batch, err := CheckStored(data); err == nil {
			if marked, err := batch.WithHeader(Header{Key: "k"}); err == nil && len(storedRecords(t, marked)) != int(batch.RecordCount()) {
				t.Errorf("%x lost records", data)
			}
		}
	})
}
