package txn

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/internal/statelog"
)

var errLost = errors.New("the call was lost")

func inBothProtocols(t *testing.T, test func(t *testing.T, bumping bool)) {
	for name, bumping := range map[string]bool{"older": false, "KIP-890": true} {
		t.Run(name, func(t *testing.T) { test(t, bumping) })
	}
}

// TestFailoverAtEachWrite kills whichever broker makes the nth write, before or after it is stored.
func TestFailoverAtEachWrite(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, bumping bool) {
		step := int32(0)
		for killed := true; killed && !t.Failed(); step++ {
			inWorld(t, 2, func(w *world) {
				w.logOf(testID)
				w.groupLog()
				var writes atomic.Int32
				w.onAdd.Store(new(func(b *broker, store func()) bool {
					if writes.Add(1) != step/2+1 {
						return false
					}
					b.dead.Store(true)
					w.killing.Go(func() {
						if b.kill(); step%2 == 1 {
							store()
						}
					})
					return true
				}))
				c := w.client(testID, bumping)
				c.writeAll("a", 1)
				c.end(true)
				c.writeAll("aborted", 2)
				c.end(false)
				time.Sleep(5 * time.Second)
				w.onAdd.Store(nil)
				killed = writes.Load() > step/2
				w.wantVisible("a", 1, false)
				equal(w.T, "state", w.state(testID), CompleteAbort)
				if w.Failed() {
					w.Logf("at step %d", step)
				}
			})
		}
		equal(t, "the writes were many", step > 40, true)
	})
}

func TestSuccessorEndsTransactionsUnasked(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, bumping bool) {
		inWorld(t, 3, func(w *world) {
			c := w.client(testID, bumping)
			c.writeAll("a", 1)
			w.onMarkers.Store(new(func(func() markersReply) error { return errLost }))
			c.end(true)
			equal(w.T, "state", w.state(testID), PrepareCommit)
			coordinator := w.ownerOf(w.logOf(testID))
			_, err := coordinator.txn.Init(w.Context(), w.namespace, testID, NoProducer, time.Minute)
			wantError(w.T, err, ErrConcurrent)
			coordinator.kill()
			w.onMarkers.Store(nil)
			time.Sleep(10 * time.Second)
			w.wantVisible("a", 1, false)

			c.writeAll("timed out", 2)
			w.ownerOf(w.logOf(testID)).kill()
			time.Sleep(59 * time.Second)
			w.wantVisible("a", 1, true)
			time.Sleep(2 * time.Second)
			w.wantVisible("a", 1, false)
		})
	})
}

func TestDelayedMarkersDoNotEndTheNextTransaction(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, bumping bool) {
		for _, coordinator := range []int32{1, 2} { // Only one of them has the group.
			inWorld(t, 2, func(w *world) {
				id := testID
				for w.ownerOf(w.logOf(id)) != w.brokers[coordinator] {
					id += "x"
				}
				c := w.client(id, bumping)
				c.writeAll("a", 1)
				delayed := make(chan func() markersReply, 1)
				w.onMarkers.Store(new(func(send func() markersReply) error {
					w.onMarkers.Store(nil)
					delayed <- send
					return errLost
				}))
				c.end(true)
				c.writeAll("aborted", 2)
				(<-delayed)()
				w.wantVisible("a", 1, true)
				c.end(false)
				time.Sleep(time.Second)
				w.wantVisible("a", 1, false)
			})
		}
	})
}

// A deposedLog belongs to a broker that has not heard of its successor.
type deposedLog struct{ statelog.Log }

func (deposedLog) ConfirmOwnership(context.Context) error { return partition.ErrNotOwner }

func TestDeposedCoordinatorNeitherFencesNorVouches(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		c, s := w.client(testID, false), w.brokers[1].txn
		e := c.enlistment(Participant{Partition: w.partition(0)})
		time.Sleep(time.Second)
		sh, err := s.shardOf(w.Context(), w.namespace, testID)
		check(w.T, err)
		synctest.Wait()
		sh.partition = deposedLog{sh.partition}
		_, err = s.Enlist(w.Context(), w.namespace, e)
		wantError(w.T, err, ErrNotCoordinator)
		_, err = s.End(w.Context(), w.namespace, testID, Producer{c.producer.ID, c.producer.Epoch + 1}, true, true)
		wantError(w.T, err, ErrNotCoordinator)
	})
}

func TestBusyProducerWritesTwiceToTheLogForEachCommit(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		const commits = 10
		c := w.client(testID, true)
		for range commits {
			c.write(0, "a")
			c.end(true)
		}
		time.Sleep(time.Second)
		log, err := w.brokers[1].Partitions.Lookup(w.logOf(testID))
		check(w.T, err)
		bounds, err := log.Offsets()
		check(w.T, err)
		equal(w.T, "records, with the first and the last completion", bounds.End, 2*commits+2)
	})
}

func TestCompactedLogReplaysToTheSameState(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		open := w.client(testID, false)
		open.writeAll("a", 1)
		var clients sync.WaitGroup
		for i := range 12 {
			clients.Go(func() {
				for range 10 {
					w.client(fmt.Sprint("id", i), true).end(false)
				}
			})
		}
		clients.Wait()
		time.Sleep(time.Second)
		before, err := w.brokers[1].txn.List(w.Context(), w.namespace)
		check(w.T, err)
		for range 2 { // The first restart seals the ledgers, and the second replays them compacted.
			w.brokers[1].kill()
			w.start(1)
			time.Sleep(5 * time.Second)
		}
		records := 0
		for index := range int32(logPartitions) {
			log, err := w.brokers[1].Partitions.Lookup(cluster.PartitionID{Topic: w.logOf(testID).Topic, Index: index})
			check(w.T, err)
			check(w.T, statelog.Replay(w.Context(), log, func(batch recordbatch.Batch) error {
				records += int(batch.RecordCount())
				return nil
			}))
		}
		equal(w.T, "records in the log", records, 13)
		after, err := w.brokers[1].txn.List(w.Context(), w.namespace)
		check(w.T, err)
		equal(w.T, "IDs", len(after), 13)
		equal(w.T, "states", fmt.Sprint(after), fmt.Sprint(before))
		open.end(true)
		time.Sleep(time.Second)
		w.wantVisible("a", 1, false)
	})
}

func TestTransactionsGoRoundACutBetweenTwoBrokers(t *testing.T) {
	inWorld(t, 3, func(w *world) {
		c := w.client(testID, true)
		owner, _ := w.brokers[1].Cluster.Owner(w.logOf(testID))
		w.estranged.Store(&[2]cluster.NodeID{owner.Broker, owner.Broker%3 + 1})
		began := time.Now()
		c.writeAll("a", 3)
		c.end(true)
		time.Sleep(2 * time.Second)
		w.wantVisible("a", 3, false)
		equal(w.T, "no call waited for its timeout", time.Since(began) < callTimeout, true)

		w.estranged.Store(nil)
		for range 2 {
			c.writeAll("b", 3)
			c.end(false)
			time.Sleep(time.Second)
		}
		via, _ := w.brokers[owner.Broker].txn.router.Route(owner.Broker%3 + 1)
		equal(w.T, "the route once the cut has healed", via, owner.Broker%3+1)
	})
}

func TestIdleIDsCostNoGoroutineAndExpire(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		c := w.client(testID, true)
		c.write(0, "a")
		c.end(true)
		time.Sleep(time.Second)
		synctest.Wait()
		stacks := make([]byte, 1<<20)
		for _, goroutine := range []string{"txn.(*shard)", "txn.(*Service)"} {
			equal(w.T, goroutine+" runs", strings.Contains(string(stacks[:runtime.Stack(stacks, true)]), goroutine), false)
		}

		// Days of heartbeats would be slow, so the ID is made older instead.
		sh, err := w.brokers[1].txn.shardOf(w.Context(), w.namespace, testID)
		check(w.T, err)
		sh.mu.Lock()
		e := sh.entries[testID]
		sh.propose(e, e.latest.at(input{nowMs: time.Now().Add(2*time.Second - idExpiry).UnixMilli()}))
		sh.mu.Unlock()
		time.Sleep(time.Second)
		equal(w.T, "state", w.state(testID), CompleteCommit)
		time.Sleep(2 * time.Second)
		equal(w.T, "state", w.state(testID), "missing")
		w.brokers[1].kill()
		w.start(1)
		equal(w.T, "state after a replay", w.state(testID), "missing")
		equal(w.T, "the producer ID is new", w.client(testID, true).producer.ID != c.producer.ID, true)
	})
}

func TestLimits(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		c, s := w.client(testID, true), w.brokers[1].txn
		init := func(id string, timeout time.Duration) error {
			_, err := s.Init(w.Context(), w.namespace, id, NoProducer, timeout)
			return err
		}
		wantError(w.T, init(strings.Repeat("x", maxIDBytes+1), time.Second), ErrInvalidID)
		wantError(w.T, init("x", maxTimeout+time.Millisecond), ErrInvalidTimeout)
		check(w.T, init(strings.Repeat("x", maxIDBytes), maxTimeout))

		c.write(0, "a")
		sh, err := s.shardOf(w.Context(), w.namespace, testID)
		check(w.T, err)
		sh.mu.Lock()
		sh.savedBytes += maxSavedBytes
		sh.mu.Unlock()
		neighbour := "x"
		for w.logOf(neighbour) != sh.id {
			neighbour += "x"
		}
		wantError(w.T, init(neighbour, time.Second), ErrFull)
		c.end(true)
	})
}
