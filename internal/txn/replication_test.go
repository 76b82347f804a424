package txn

import (
	"testing"
	"time"

	"github.com/terrace/terrace/tenancy"
)

// follow makes the namespace active-passive, in a cluster called here.
func (w *world) follow(primary, successor string) {
	state := &tenancy.GeoState{Self: "here", Successor: successor}
	state.Primary, state.Settings = primary, map[string]string{tenancy.KeyGeoClusters: "here,there"}
	check(w.T, w.anyBroker().Tenancy.SetGeo(w.Context(), w.namespace, func(*tenancy.Namespace) (*tenancy.GeoState, error) { return state, nil }))
	w.cluster.Sync()
}

func (w *world) unfinished() int {
	count, err := w.anyBroker().txn.Quiesce(w.Context(), w.namespace)
	check(w.T, err)
	return count
}

func TestAHandOverEndsEveryTransaction(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.follow("here", "")
		quick, idle := w.client(testID, true), w.client("idle", true)
		quick.writeAll("committed", 1)
		idle.write(0, "aborted")
		time.Sleep(3 * primaryCheckEvery / 2)
		w.follow("here", "there")
		equal(w.T, "unfinished", w.unfinished(), 2)
		quick.end(true)
		time.Sleep(primaryCheckEvery)
		equal(w.T, "unfinished", w.unfinished(), 0)
		w.wantVisible("committed", 1, false)
	})
}

func TestADeposedPrimaryCommitsNothing(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, bumping bool) {
		inWorld(t, 1, func(w *world) {
			w.follow("here", "")
			c := w.client(testID, bumping)
			c.writeAll("committed", 1)
			c.end(true)
			c.writeAll("late", 2)
			w.follow("there", "")
			_, err := w.anyBroker().txn.End(w.Context(), w.namespace, testID, c.producer, true, bumping)
			wantError(w.T, err, ErrFenced)
			time.Sleep(time.Second)
			equal(w.T, "state", w.state(testID), PrepareAbort)

			w.follow("here", "") // The other cluster never wrote a marker.
			time.Sleep(10 * time.Second)
			w.wantVisible("committed", 1, false)
		})
	})
}
