package meta

import (
	"testing"
	"time"
)

func producerID(t *testing.T, identity Identity, sequence uint64) int64 {
	t.Helper()
	id, err := identity.ProducerID(sequence)
	if err != nil {
		t.Fatal(err)
	}
	return id
}

func TestProducerIDsAreUniqueAndShowNoCount(t *testing.T) {
	const count = 4000
	identity := Identity{ProducerIncarnation: 1<<ProducerIncarnationBits - 1, ProducerSecret: "one"}
	other := Identity{ProducerIncarnation: identity.ProducerIncarnation, ProducerSecret: "two"}
	ids, gaps, rises := map[int64]bool{}, map[int64]bool{}, 0
	for sequence, last := uint64(1), int64(0); sequence <= count; sequence++ {
		id := producerID(t, identity, sequence)
		if uint64(id>>producerSequenceBits) != identity.ProducerIncarnation {
			t.Fatalf("ID %#x lacks the incarnation", id)
		}
		if id > last {
			rises++
		}
		ids[id], ids[producerID(t, other, sequence)], gaps[id-last], last = true, true, true, id
	}
	if len(ids) != 2*count || len(gaps) != count || rises < count*45/100 || rises > count*55/100 {
		t.Errorf("%d numbers under two secrets gave %d IDs, with %d different gaps and %d rises", count, len(ids), len(gaps), rises)
	}
	if _, err := identity.ProducerID(1 << producerSequenceBits); err == nil {
		t.Error("a number that would reach into the incarnation got an ID")
	}
}

// Another shuffle would give a running cluster's later numbers the IDs of its earlier ones.
func TestTheShuffleNeverChanges(t *testing.T) {
	if id := producerID(t, Identity{ProducerIncarnation: 77, ProducerSecret: "secret"}, 1); id != 0x4db8f03ed8f7 {
		t.Errorf("got %#x", id)
	}
}

func TestEachIncarnationHasItsOwnSecret(t *testing.T) {
	first, err := Identity{}.renewed(time.Now())
	second, again := first.renewed(time.Now())
	if err != nil || again != nil || first.ProducerSecret == "" || first.ProducerSecret == second.ProducerSecret {
		t.Errorf("got %+v, %v and then %+v, %v", first, err, second, again)
	}
}
