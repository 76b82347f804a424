package groups

import (
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
)

func (w *world) wantOffsets(want string) {
	w.Helper()
	synctest.Wait()
	wantEqual(w.T, show(slices.Collect(maps.Keys(w.committed("g")))), want)
}

func TestOffsetsExpire(t *testing.T) {
	const step = 40 * time.Second // Within a session.
	for name, join := range map[string]func(w *world) (heartbeat func() error){
		"consumer": func(w *world) func() error {
			w.wantBeat(beatOf("x", 0, ""), "2: a0")
			return func() error { return w.tryBeat(beatOf("x", 2, "a0")) }
		},
		"classic": func(w *world) func() error {
			req := classicJoinOf(Identity{}, []string{"a"}, nil)
			req.SessionTimeout = consumerSessionTimeout
			joined, _ := w.Join(w.Context(), testNamespace, "g", req)
			wantError(w.T, w.assign("g", joined), nil)
			return func() error {
				return w.Heartbeat(w.Context(), testNamespace, "g", Identity{MemberID: joined.MemberID}, 1)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.setTopic("a", 1)
				w.setTopic("b", 1)
				wantError(w.T, w.commitAs("", -1, "a0 b0"), nil)
				time.Sleep(offsetRetention - time.Hour)
				w.wantOffsets("a0 b0")
				heartbeat := join(w)
				for range 2 * time.Hour / step {
					time.Sleep(step)
					wantError(w.T, heartbeat(), nil)
				}
				w.wantOffsets("a0") // It is subscribed to.
				time.Sleep(offsetRetention - time.Hour)
				w.failOver()
				w.wantOffsets("a0")
				time.Sleep(2 * time.Hour)
				w.wantOffsets("")
				w.failOver()
				wantEqual(w.T, w.summary(), "missing")
			})
		})
	}
}

func TestOffsetsOfASimpleGroupExpireOneByOne(t *testing.T) {
	inWorld(t, func(w *world) {
		w.setTopic("a", 2)
		wantError(w.T, w.commitAs("", -1, "a0 a1"), nil)
		time.Sleep(offsetRetention / 2)
		wantError(w.T, w.commitAs("", -1, "a1"), nil)
		time.Sleep(offsetRetention/2 + time.Hour)
		w.wantOffsets("a1")
		w.failOver()
		time.Sleep(offsetRetention) // Nothing loads the log meanwhile.
		w.committed("g")
		w.wantOffsets("")
		wantEqual(w.T, w.summary(), "missing")
	})
}

func TestDeleteOffsets(t *testing.T) {
	inBothWorlds(t, func(w *world, step func()) {
		w.setTopic("a", 1)
		w.setTopic("b", 2)
		remove := func(partitions string, wantSpared int, want error) {
			w.Helper()
			spared, err := w.DeleteOffsets(w.Context(), testNamespace, "g", parts(partitions))
			wantError(w.T, err, want)
			wantEqual(w.T, len(spared), wantSpared)
			step()
		}
		remove("a0", 0, ErrNotFound)
		wantError(w.T, w.commitAs("", -1, "a0 b0 b1"), nil)
		w.wantBeat(beatOf("x", 0, ""), "2: a0")
		remove("a0 b0", 1, nil)
		w.wantOffsets("a0 b1")
		w.wantBeat(beatOf("x", -1, ""), "-1: -")
		remove("a0", 0, nil)
		w.wantOffsets("b1")

		worker := joinAs("", "")
		worker.ProtocolType = "connect"
		joined, _ := w.Join(w.Context(), testNamespace, "g", worker)
		wantError(w.T, w.assign("g", joined), nil)
		remove("b1", 0, ErrNotEmpty)
	})
}

func TestOpenTransactionHoldsOffExpiry(t *testing.T) {
	inWorld(t, func(w *world) {
		w.setTopic("a", 2)
		wantError(w.T, w.commitAs("", -1, "a0"), nil)
		wantError(w.T, w.CommitTxn(w.Context(), testNamespace, "g", TxnCommitRequest{
			CommitRequest: CommitRequest{Generation: NoGeneration, Offsets: Offsets{parts("a0")[0]: {Offset: 2}}},
			ProducerID:    7, Enlist: func(cluster.PartitionID) (int32, error) { return 0, nil },
		}), nil)
		time.Sleep(offsetRetention + time.Hour)
		w.wantOffsets("a0")
		wantError(w.T, w.EndTxn(w.Context(), testNamespace, "g", partition.Marker{ProducerID: 7}, false, func() bool { return true }), nil)
		time.Sleep(sweepInterval)
		w.wantOffsets("")
	})
}
