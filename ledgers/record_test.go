package ledgers

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/meta"
)

var update = flag.Bool("update", false, "rewrite the golden file")

const sampleID = 5<<sequenceBits | 42

func sampleLedger() *ledger {
	return &ledger{id: sampleID, ledgerRecord: ledgerRecord{
		State: stateClosed, Account: 9, AckQuorum: 2, Auto: true, Pools: []string{"gold", ""}, Last: 99,
		Fragments: []fragment{
			{First: 0, Ensemble: []bookie.ID{named(1), named(2), vacant}},
			{First: 40, Ensemble: []bookie.ID{named(3), named(2), vacant}},
		},
		Others: []bookie.ID{named(4)},
	}}
}

func sampleRecords() []meta.Op {
	return []meta.Op{
		sampleLedger().save().Then[0],
		deadMark{id: sampleID, holders: []bookie.ID{named(1), named(2)}}.save().Then[0],
		meta.Put(floorKey, recordVersion, floorRecord{Floor: sampleID}),
		meta.Put(bookiePrefix+named(1).String(), recordVersion,
			bookieRecord{Node: 1, Addr: "127.0.0.1:3181", Rack: "a", Pool: "gold", State: BookieDraining}),
		meta.Put(replicatedKey, recordVersion, struct{}{}),
	}
}

func TestRecordsAreStable(t *testing.T) {
	const path = "testdata/records.golden"
	var got bytes.Buffer
	for _, op := range sampleRecords() {
		fmt.Fprintf(&got, "%s %d %s\n", op.Key, op.Value[0], op.Value[1:])
	}
	if *update {
		if err := os.WriteFile(path, got.Bytes(), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if want, err := os.ReadFile(path); err != nil || !bytes.Equal(got.Bytes(), want) {
		t.Fatalf("got\n%swant\n%s(%v)", got.Bytes(), want, err)
	}
	op := sampleRecords()[0]
	if l, err := decodeLedger(meta.KV{Key: op.Key, Value: op.Value}); err != nil || !reflect.DeepEqual(l, sampleLedger()) {
		t.Fatalf("decoded as %+v, %v", l, err)
	}
}

func TestBadRecordsAreRefusedByName(t *testing.T) {
	op := sampleRecords()[0]
	for _, c := range []struct{ old, with, want string }{
		{"\x01", "\x02", "format version 2"},
		{`"closed"`, `"ajar"`, `unknown state "ajar"`},
		{`"first":40`, `"first":0`, "out of order"},
		{`"ackQuorum":2`, `"ackQuorum":4`, "has 3 replicas"},
		{`"fragments"`, `"other"`, "no fragments"},
	} {
		_, err := decodeLedger(meta.KV{Key: op.Key, Value: bytes.Replace(op.Value, []byte(c.old), []byte(c.with), 1)})
		if err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), op.Key) {
			t.Errorf("with %q: got %v, want %q and the key", c.with, err, c.want)
		}
	}
}

func FuzzRecords(f *testing.F) {
	for _, op := range sampleRecords() {
		f.Add(op.Key, op.Value)
	}
	f.Fuzz(func(t *testing.T, key string, value []byte) {
		kv := meta.KV{Key: key, Value: value, Revision: 1}
		if info, err := decodeBookie(kv); err == nil && info.ID == vacant {
			t.Fatal("a bookie without an identity was accepted")
		}
		var all catalogue
		if all.Reset([]meta.KV{kv}) != nil {
			return
		}
		for _, l := range all.allLedgers() {
			if l.Last >= 0 && l.span(l.fragmentOf(l.Last), l.Last).From > l.Last {
				t.Fatalf("no fragment holds the last entry of %+v", l)
			}
			if _, err := decodeLedger(meta.KV{Key: key, Value: l.save().Then[0].Value}); err != nil {
				t.Fatalf("an accepted record does not survive being saved: %v", err)
			}
		}
	})
}
