package cluster

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/meta"
)

func sampleRecords() []meta.Op {
	node := nodeRecord{Instance: uuid.UUID{15: 0xaa}, Node: Node{
		ID: 2, Roles: Roles{true, true, true}, PeerAddr: "b:3181", HTTPAddr: "b:9680",
		Listeners: map[string]string{DefaultListener: "b:9092"}, Rack: "r1", Pool: "p1",
	}}
	topic := Topic{uuid.UUID{15: 0xbb}, 7, "orders", 4, map[string]string{"retention.ms": "1"}, true, false, true, uuid.Nil, 0}
	return []meta.Op{
		node.claim().put(controllerKey), node.put(NodeDown), newState().editNames(7, 1).Then[0],
		putTopic(topic), ownerRecord{Broker: 2, Epoch: 9, ReassignedMs: 5}.put(PartitionID{topic.ID, 3}),
	}
}

func TestRecordsArePinned(t *testing.T) {
	var got strings.Builder
	for _, op := range sampleRecords() {
		fmt.Fprintf(&got, "%s %d %s\n", op.Key, op.Value[0], op.Value[1:])
		op.Value[0] = 2
		_, err := decodeChange(meta.Event{KV: meta.KV{Key: op.Key, Value: op.Value, Revision: 1}})
		if err == nil || !strings.Contains(err.Error(), "format version 2") {
			t.Errorf("another version of %s gives %v", op.Key, err)
		}
	}
	if want, err := os.ReadFile("testdata/records.golden"); got.String() != string(want) {
		t.Errorf("got\n%swant\n%s%v", got.String(), want, err)
	}
}

func TestRestoreLiftsEpochsAboveThoseOfEarlierRestores(t *testing.T) {
	restore := func(minutesLater uint64) *state {
		s := newState()
		for _, op := range sampleRecords() {
			value, err := RewriteForRestore(meta.KV{Key: op.Key, Value: op.Value},
				meta.Identity{LedgerIncarnation: 100}, meta.Identity{LedgerIncarnation: 100 + minutesLater})
			if err != nil {
				t.Fatal(err)
			}
			if value != nil {
				applyOps(t, s, 1, meta.Op{Key: op.Key, Value: value})
			}
		}
		return s
	}
	partition := PartitionID{uuid.UUID{15: 0xbb}, 3}
	s := restore(1)
	first, _ := s.owner(partition)
	second, _ := restore(60).owner(partition)
	if first.Epoch < 100_000 || second.Epoch < first.Epoch+1000 || len(s.nodes) != 0 || s.controller.revision != 0 {
		t.Errorf("epoch 9 became %d, and an hour later %d; nodes %v", first.Epoch, second.Epoch, s.nodes)
	}
}

func FuzzRecords(f *testing.F) {
	for _, op := range sampleRecords() {
		f.Add(op.Key, op.Value)
	}
	f.Fuzz(func(t *testing.T, key string, value []byte) {
		s := newState()
		applyOps(t, s, 1, sampleRecords()...)
		decoded, err := decodeChange(meta.Event{KV: meta.KV{Key: key, Value: value, Revision: 2}})
		if err != nil || decoded == nil {
			return
		}
		decoded.applyTo(s)
		for _, m := range planAssignments(s, nil) {
			if s.nodes[m.to].State != NodeLive {
				t.Fatalf("a partition goes to node %d, which is not live", m.to)
			}
		}
	})
}
