package recordbatch

import (
	"reflect"
	"testing"
)

func TestFilterKeepsAllButTheRemovedRecords(t *testing.T) {
	const horizonMs = 1_900_000_000_000
	decode := func(batch Batch) (records []Record) {
		t.Helper()
		if _, _, err := Parse(batch); err != nil {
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
	identity := func(b Batch) [8]any {
		return [...]any{b.BaseOffset(), b.LastOffset(), b.LeaderEpoch(), b.ProducerID(), b.ProducerEpoch(), b.LastSequence(), b.Codec(), b.IsTransactional()}
	}
	for codec := None; codec <= Zstd; codec++ {
		batch := Build([]Record{
			{Timestamp: 900, Key: []byte("a"), Value: []byte("1")},
			{Timestamp: 100, Key: []byte("b"), Value: []byte{}, Headers: []Header{{Key: "h"}}},
			{Timestamp: 300, Key: []byte("c")},
			{Timestamp: 800, Key: []byte("d"), Value: []byte("2")},
		}, BuildOptions{Codec: codec, Producer: &Producer{7, 2, 40}, Transactional: true})
		batch.SetBaseOffset(10)
		batch.SetLeaderEpoch(3)
		all, greatestMs := func(Record) bool { return true }, int64(300)
		if codec == Gzip {
			greatestMs = 5000
			batch.SetLogAppendTime(greatestMs)
		}
		records := decode(batch)

		middle, err := batch.Filter(func(r Record) bool { return r.Offset == 11 || r.Offset == 12 }, horizonMs)
		if err != nil || !reflect.DeepEqual(decode(middle), records[1:3]) || identity(middle) != identity(batch) ||
			middle.DeleteHorizon() != horizonMs || middle.MaxTimestamp() != greatestMs {
			t.Fatalf("%s: got %+v in %x, %v", codec, decode(middle), middle[:HeaderBytes], err)
		}
		if same, _ := middle.Filter(all, horizonMs); &same[0] != &middle[0] {
			t.Errorf("%s: a batch that did not change was encoded again", codec)
		}
		live, _ := middle.Filter(func(r Record) bool { return r.Value != nil }, horizonMs)
		if !reflect.DeepEqual(decode(live), records[1:2]) || live.DeleteHorizon() != NoHorizon {
			t.Errorf("%s: without the tombstone: got %+v, with horizon %d", codec, decode(live), live.DeleteHorizon())
		}
		if none, err := batch.Filter(func(Record) bool { return false }, horizonMs); none != nil || err != nil {
			t.Errorf("%s: with no record: got %x, %v", codec, none, err)
		}
		if empty := middle.Emptied(); decode(empty) != nil || empty.LastOffset() != 13 || empty.IsTransactional() || len(empty) != HeaderBytes {
			t.Errorf("%s: emptied: got %x", codec, empty)
		}
	}
}
