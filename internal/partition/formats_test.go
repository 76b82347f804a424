package partition

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/offload"
)

var update = flag.Bool("update", false, "rewrite the golden files")

func golden(t *testing.T, name string, got []byte) {
	t.Helper()
	path := "testdata/" + name
	if *update {
		if err := os.WriteFile(path, got, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile(path)
	if err != nil || !bytes.Equal(got, want) {
		t.Errorf("%s: got %q, want %q (%v)", path, got, want, err)
	}
}

func sampleState() logState {
	state := newLogState()
	for i := range int32(7) {
		state.apply(batchHeader{
			baseOffset: state.next, records: 3, leaderEpoch: i / 3, maxTimeMs: 1_700_000_000_000 + int64(i), bytes: 100,
			producerID: 1<<50 + int64(i/6), producerEpoch: 2, baseSequence: i % 6 * 3,
		}, 1_800_000_000_000)
	}
	for _, h := range []batchHeader{{producerID: 3}, {producerID: 4}, {producerID: 3, control: true, baseSequence: noSequence, coordinatorEpoch: 5}} {
		h.baseOffset, h.records, h.transactional = state.next, 1, true
		state.apply(h, 1_800_000_000_000)
	}
	state.settle(state.next)
	copied := batchHeader{
		baseOffset: state.next + 5, records: 2, leaderEpoch: 9, producerID: 8, transactional: true, origin: offload.Origin{Cluster: 77, Offset: state.next + 6},
	}
	if _, err := state.meetMirrored(Writer{77, 1 << 63}, copied, Writer{}); err != nil {
		panic(err)
	}
	state.apply(copied, 1_800_000_000_000)
	state.sentTo(78, 0)
	state.origins[0].rewound = 3
	return state
}

func TestSnapshotFormat(t *testing.T) {
	state := sampleState()
	encoded := state.encode()
	golden(t, "snapshot-v1.bin", encoded)
	if decoded, err := decodeSnapshot(encoded); err != nil || !reflect.DeepEqual(decoded, state) {
		t.Errorf("got %+v, %v; want %+v", decoded, err, state)
	}
	for n := range encoded {
		if _, err := decodeSnapshot(encoded[:n]); err == nil {
			t.Errorf("a snapshot cut to %d bytes was accepted", n)
		}
	}
	if _, err := decodeSnapshot(append([]byte{2}, encoded[1:]...)); err == nil || !strings.Contains(err.Error(), "version 2") {
		t.Errorf("unknown version: got %v", err)
	}
}

func FuzzSnapshot(f *testing.F) {
	state := sampleState()
	f.Add(state.encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		state, err := decodeSnapshot(data)
		if err != nil {
			return
		}
		encoded := state.encode()
		if again, err := decodeSnapshot(encoded); err != nil || !bytes.Equal(again.encode(), encoded) {
			t.Errorf("%x does not survive a round trip: %v", encoded, err)
		}
	})
}

var sampleWaypoint = waypoint{offset: 20, ownEnd: 12, foreignOffsets: 8, origins: []reach{{77, 300, 290}}}

func FuzzWaypoint(f *testing.F) {
	if got, ok := parseWaypoint(sampleWaypoint.text(), 20); !ok || !reflect.DeepEqual(got, sampleWaypoint) {
		f.Fatalf("got %+v, %v; want %+v", got, ok, sampleWaypoint)
	}
	f.Add(sampleWaypoint.text())
	f.Fuzz(func(t *testing.T, text string) {
		w, ok := parseWaypoint(text, 20)
		if again, _ := parseWaypoint(w.text(), 20); ok && !reflect.DeepEqual(again, w) {
			t.Errorf("%+v came back as %+v", w, again)
		}
	})
}

func sampleChange() change {
	object := offload.Object{Store: "cold", Stem: "acme/prod/topics/orders/id/0/00000000000000000010.upload"}
	return change{
		head:       head{Start: 10, SealedEnd: 30, Open: 9, OpenedMs: 1_800_000_000_000, Compacted: 20, Origins: sampleWaypoint.text()},
		checkpoint: &checkpoint{Snapshot: []byte{1, 2}},
		put: []segment{
			{Base: 10, End: 20, Bytes: 500, MaxTimeMs: 5, SealedMs: 6, Object: object, OffloadedMs: 7, OpenedMs: 4, Clean: 20, HorizonMs: 9},
			{Base: 20, End: 30, Bytes: 600, MaxTimeMs: 8, SealedMs: 9, Ledger: 8, Aborts: 2, OpenFrom: 15, Origins: sampleWaypoint.text()},
		},
		mark: []dead{{Object: object}, {Ledger: 7}},
	}
}

func recordsOf(ch change, prefix string) []meta.KV {
	var records []meta.KV
	for _, op := range ch.ops(prefix) {
		records = append(records, meta.KV{Key: op.Key, Value: op.Value, Revision: 4})
	}
	slices.SortFunc(records, func(a, b meta.KV) int { return strings.Compare(a.Key, b.Key) })
	return records
}

func TestChainFormat(t *testing.T) {
	const prefix = "chains/id/0/"
	ch := sampleChange()
	records := recordsOf(ch, prefix)
	var text bytes.Buffer
	for _, kv := range records {
		fmt.Fprintf(&text, "%s %d %s\n", kv.Key, kv.Value[0], kv.Value[1:])
	}
	golden(t, "chain-v1.txt", text.Bytes())

	var want chain
	want.apply(ch, 4)
	got, saved, err := parseChain(prefix, records)
	if err != nil || !reflect.DeepEqual(got, want) || !reflect.DeepEqual(&saved, ch.checkpoint) {
		t.Errorf("got %+v, %+v, %v; want %+v", got, saved, err, want)
	}
	records[0].Value[0] = 2
	if _, _, err := parseChain(prefix, records); err == nil || !strings.Contains(err.Error(), "version 2") {
		t.Errorf("unknown version: got %v", err)
	}
}

func TestRestoreDropsMarksOnObjects(t *testing.T) {
	var dropped []string
	for _, kv := range recordsOf(sampleChange(), "chains/id/0/") {
		value, err := RewriteForRestore(kv, meta.Identity{}, meta.Identity{})
		if err != nil {
			t.Fatal(err)
		}
		if !bytes.Equal(value, kv.Value) {
			dropped = append(dropped, kv.Key)
		}
	}
	if want := []string{"chains/id/0/dead/00000000000000000010.upload"}; !slices.Equal(dropped, want) {
		t.Errorf("dropped %q, want %q", dropped, want)
	}
}

func FuzzChain(f *testing.F) {
	const prefix = "chains/id/0/"
	records := recordsOf(sampleChange(), prefix)
	for i, kv := range records {
		f.Add(uint8(i), kv.Value)
	}
	f.Fuzz(func(t *testing.T, which uint8, value []byte) {
		damaged := slices.Clone(records)
		damaged[int(which)%len(damaged)].Value = value
		if _, _, err := parseChain(prefix, damaged); err == nil && value[0] != chainVersion {
			t.Errorf("version %d was read", value[0])
		}
	})
}

func FuzzMarker(f *testing.F) {
	f.Add([]byte(Marker{ProducerID: 7, ProducerEpoch: 2, Commit: true, CoordinatorEpoch: 3}.Batch()))
	f.Fuzz(func(t *testing.T, data []byte) {
		if len(data) < recordbatch.HeaderBytes {
			return
		}
		marker, err := ParseMarker(data)
		if err != nil {
			return
		}
		if again, err := ParseMarker(marker.Batch()); err != nil || again != marker {
			t.Errorf("%+v came back as %+v, %v", marker, again, err)
		}
	})
}
