package groups

import (
	"testing"
	"time"

	"github.com/terrace/terrace/internal/cluster"
)

func (w *world) wantFollowed(id cluster.PartitionID, theirs Offset, wantBusy bool, want int64) {
	w.Helper()
	busy, err := w.Follow(w.Context(), testNamespace, "g", Offsets{id: theirs})
	if got := w.committed("g")[id]; err != nil || busy != wantBusy || got != want {
		w.Errorf("following %+v: busy is %v and the offset %d (%v), want %v and %d", theirs, busy, got, err, wantBusy, want)
	}
}

func TestTheLaterCommitOfAnyClusterStands(t *testing.T) {
	inWorld(t, func(w *world) {
		id := w.newTopic()
		later := func() int64 {
			time.Sleep(time.Second)
			return time.Now().UnixMilli()
		}
		first := later()
		w.wantFollowed(id, Offset{Offset: 5, TimeMs: first}, false, 5)
		w.wantFollowed(id, Offset{Offset: 8, TimeMs: first}, false, 8) // More of its data has come.
		w.wantFollowed(id, Offset{Offset: 6, TimeMs: first}, false, 8)
		w.wantFollowed(id, Offset{Offset: 2, TimeMs: later()}, false, 2) // The group was reset there.

		before := later()
		later()
		wantError(t, w.commit("g", id, 3), nil)
		w.wantFollowed(id, Offset{Offset: 9, TimeMs: before}, false, 3)

		w.lead("g")
		w.wantFollowed(id, Offset{Offset: 9, TimeMs: later()}, true, 3)
		wantError(t, w.Rewind(w.Context(), testNamespace, w.logID(), id, 1), nil)
		w.failOver()
		if offsets, err := w.FetchAll(w.Context(), testNamespace, "g"); err != nil || offsets[id].Offset != 1 || !offsets[id].Followed {
			t.Errorf("after a rewind and a replay: %+v, %v", offsets, err)
		}
	})
}

func TestAFollowedOffsetLastsWhileItsSourceHasIt(t *testing.T) {
	inWorld(t, func(w *world) {
		id, theirs := w.newTopic(), Offset{Offset: 5, TimeMs: time.Now().Add(-2 * offsetRetention).UnixMilli()}
		for range 4 {
			w.wantFollowed(id, theirs, false, 5)
			if time.Sleep(2 * followedRefresh); w.committed("g")[id] != 5 {
				t.Fatal("it has expired")
			}
		}
	})
}
