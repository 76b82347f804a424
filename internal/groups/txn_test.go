package groups

import (
	"strings"
	"testing"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
)

// commitTxn has the transaction coordinator of epoch 5 vouch, after whatever happens meanwhile.
func (w *world) commitTxn(producerID int64, epoch int16, id cluster.PartitionID, offset int64, meanwhile ...func()) error {
	return w.CommitTxn(w.Context(), testNamespace, "g", TxnCommitRequest{
		CommitRequest: CommitRequest{Generation: NoGeneration, Offsets: Offsets{id: {Offset: offset}}},
		ProducerID:    producerID, ProducerEpoch: epoch,
		Enlist: func(cluster.PartitionID) (int32, error) {
			for _, event := range meanwhile {
				event()
			}
			return 5, nil
		},
	})
}

func (w *world) mark(marker partition.Marker, bumped bool) {
	w.Helper()
	wantError(w.T, w.EndTxn(w.Context(), testNamespace, "g", marker, bumped, func() bool { return true }), nil)
}

func commitMarker(producerID int64, epoch int16) partition.Marker {
	return partition.Marker{ProducerID: producerID, ProducerEpoch: epoch, Commit: true, CoordinatorEpoch: 5}
}

func (w *world) wantOffset(id cluster.PartitionID, offset int64, unstable bool) {
	w.Helper()
	got, err := w.Unstable(w.Context(), testNamespace, "g")
	wantError(w.T, err, nil)
	if committed := w.committed("g")[id]; committed != offset || got[id] != unstable {
		w.Fatalf("got offset %d and unstable %v, want %d and %v", committed, got[id], offset, unstable)
	}
}

func TestPendingOffsetsSurviveCompactionAndReplay(t *testing.T) {
	inWorld(t, func(w *world) {
		id, other := w.newTopic(), w.newTopic()
		wantError(t, w.commitTxn(1, 0, id, 10), nil)
		for offset := range int64(50) {
			wantError(t, w.commit("other", other, offset), nil)
		}
		w.failOver()
		wantEqual(t, len(w.term().batches), 2)
		w.wantOffset(id, 0, true)
		w.mark(commitMarker(1, 1), true)
		wantError(t, w.commitTxn(1, 1, id, 20), nil)
		w.mark(partition.Marker{ProducerID: 1, ProducerEpoch: 2, CoordinatorEpoch: 5}, true)
		w.wantOffset(id, 10, false)
		w.failOver()
		w.wantOffset(id, 10, false)
	})
}

func TestMarkersOfOtherTransactionsLeavePendingOffsets(t *testing.T) {
	inWorld(t, func(w *world) {
		id := w.newTopic()
		wantError(t, w.commitTxn(1, 3, id, 10, func() { w.mark(commitMarker(1, 3), true) }), nil)
		w.mark(commitMarker(2, 3), false)
		w.mark(commitMarker(1, 3), true)
		w.mark(partition.Marker{ProducerID: 1, ProducerEpoch: 3, Commit: true, CoordinatorEpoch: 4}, false)
		w.wantOffset(id, 0, true)
		w.mark(commitMarker(1, 9), false) // What an earlier epoch left behind is not committed.
		w.wantOffset(id, 0, false)
	})
}

func TestMarkerDuringVerificationRefusesTheCommit(t *testing.T) {
	inWorld(t, func(w *world) {
		id := w.newTopic()
		wantError(t, w.commitTxn(1, 0, id, 10, func() { w.mark(commitMarker(1, 0), false) }), partition.ErrInvalidTxnState)
		wantError(t, w.commitTxn(1, 0, id, 10, w.failOver), ErrNotCoordinator)
		w.wantOffset(id, 0, false)
	})
}

func TestLaterCommitStandsWhicheverEndsFirst(t *testing.T) {
	inWorld(t, func(w *world) {
		id := w.newTopic()
		wantError(t, w.commitTxn(1, 0, id, 10), nil)
		wantError(t, w.commitTxn(2, 0, id, 20), nil)
		w.mark(commitMarker(2, 0), false)
		w.mark(commitMarker(1, 0), false)
		w.wantOffset(id, 20, false)
		wantError(t, w.commitTxn(1, 0, id, 30), nil)
		time.Sleep(time.Second)
		wantError(t, w.commit("g", id, 40), nil)
		w.mark(commitMarker(1, 0), false)
		w.wantOffset(id, 40, false)
	})
}

func TestStableFetchWaitsForACommitThatIsNotDurableYet(t *testing.T) {
	inWorld(t, func(w *world) {
		id, release := w.newTopic(), w.hold("append")
		committed := start(func() error { return w.commitTxn(1, 0, id, 10) })
		time.AfterFunc(time.Second, release)
		w.wantOffset(id, 0, true)
		wantError(t, <-committed, nil)

		wantError(t, w.Delete(w.Context(), testNamespace, []string{"g"})[0], nil)
		w.mark(commitMarker(1, 0), false)
		w.wantOffset(id, 0, false)
	})
}

func TestPendingOffsetsAreBounded(t *testing.T) {
	inWorld(t, func(w *world) {
		id := w.newTopic()
		wantError(t, w.commit("g", id, 1), nil)
		commit := func(producerID int64) error {
			return w.CommitTxn(w.Context(), testNamespace, "g", TxnCommitRequest{
				CommitRequest: CommitRequest{Generation: NoGeneration, Offsets: Offsets{id: {Metadata: strings.Repeat("m", maxPendingBytes/2)}}},
				ProducerID:    producerID, Enlist: func(cluster.PartitionID) (int32, error) { return 0, nil },
			})
		}
		wantError(t, commit(1), nil)
		wantError(t, commit(2), ErrOffsetsFull)
		w.mark(partition.Marker{ProducerID: 1}, false)
		wantError(t, commit(2), nil)
	})
}
