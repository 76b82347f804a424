package txn

import (
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/terrace/terrace/internal/cluster"
)

func sampleStates() []*state {
	id := cluster.PartitionID{Topic: cluster.TopicID{1, 2, 3}, Index: 7}
	return []*state{
		{producer: Producer{5, 0}, former: NoProducer, timeout: time.Minute, startMs: -1, changedMs: 1000},
		{
			producer: Producer{5, 2}, former: Producer{5, 1}, phase: phaseOngoing, timeout: time.Second, startMs: 2000, changedMs: 3000,
			participants: []Participant{{id, ""}, {id, "g\xff"}},
			ending:       &ending{producer: Producer{5, 2}, commit: true, bumped: true, participants: []Participant{{id, ""}}},
		},
		nil,
	}
}

func TestRecordsGolden(t *testing.T) {
	var got strings.Builder
	for _, s := range sampleStates() {
		key, value := encodeRecord("pay", s)
		fmt.Fprintf(&got, "key=%x value=%x\n", key, value)
		if id, decoded, err := decodeRecord(key, value); err != nil || id != "pay" || !reflect.DeepEqual(decoded, s) {
			t.Errorf("%+v came back as %+v, %v", s, decoded, err)
		}
		if size := len(key) + len(value); s != nil && size > recordBytes("pay", s) {
			t.Errorf("%+v takes %d bytes, more than its estimate", s, size)
		}
	}
	want, err := os.ReadFile("testdata/records-v1.golden")
	if err != nil || got.String() != string(want) {
		t.Errorf("the stored format changed (%v):\n%s", err, &got)
	}
}

func TestUnknownRecordsAreRefusedByName(t *testing.T) {
	key, value := encodeRecord("pay", sampleStates()[0])
	for want, parts := range map[string][2][]byte{"version 2": {{2}, value}, "version 3": {key, {3}}, "malformed": {key, value[:9]}} {
		if _, _, err := decodeRecord(parts[0], parts[1]); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzRecord(f *testing.F) {
	for _, s := range sampleStates() {
		key, value := encodeRecord("pay", s)
		f.Add(key, value)
	}
	f.Fuzz(func(t *testing.T, key, value []byte) {
		id, s, err := decodeRecord(key, value)
		if err != nil {
			return
		}
		if idAgain, again, err := decodeRecord(encodeRecord(id, s)); err != nil || idAgain != id || !reflect.DeepEqual(again, s) {
			t.Errorf("%+v came back as %+v, %v", s, again, err)
		}
	})
}
