package partition_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/partition/partitiontest"
	"github.com/terrace/terrace/internal/recordbatch"
)

// dropFromBookies leaves a ledger as a restored backup may name it: deleted long since.
func (f *fixture) dropFromBookies(id bookie.LedgerID) {
	f.t.Helper()
	for _, b := range f.Bookies {
		f.check(b.Delete(f.t.Context(), []bookie.LedgerID{id}, 0))
	}
}

func TestUnreadableSegmentHoldsUpNoOtherOffload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, policies{"ledger.max-size": "64KiB"})
		f.fill(6)
		f.awaitTiers("[hot hot hot]")
		f.dropFromBookies(f.Bookies[0].Ledgers()[0])
		f.set(policies{"offload.store": "local"})
		f.awaitTiers("[hot both both]")
	})
}

func TestPartitionLoadsWithoutAVanishedCheckpoint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, nil)
		const producers = 300
		for id := range int64(producers) {
			f.append(batchOf(&recordbatch.Producer{ID: id}, "a"))
		}
		f.restart()
		f.append(batchOf(nil, "b"))
		synctest.Wait()
		held := f.Bookies[0].Ledgers() // The segment's, the checkpoint's, and the open one.
		loads := func() bool {
			ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
			defer cancel()
			return f.partition().Ready(ctx) == nil
		}

		// The bookie that is away may have the only copy.
		f.dropFromBookies(held[1])
		f.Bookies[0].SetDown(true)
		if f.restart(); loads() {
			t.Fatal("it gave the checkpoint up while a bookie was down")
		}
		f.Bookies[0].SetDown(false)
		if !loads() {
			t.Fatal("it never loads")
		}
		if next, read := f.append(batchOf(nil, "c")), f.readFrom(0, 1<<20); next != producers+1 || len(read) != producers+2 {
			t.Errorf("the next record got offset %d, and %d are read", next, len(read))
		}
		f.eventually("the checkpoint's record is gone", func() bool {
			return f.keys("ledgers/") == 3 && !slices.Contains(f.Bookies[0].Ledgers(), held[1])
		})
	})
}

func TestCoordinatorsOpenLedgersOnFullDisks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var full atomic.Bool
		full.Store(true)
		f := newFixture(t, nil, func(c *partitiontest.Cluster) {
			c.Wrap = func(service bookie.Service) bookie.Service { return fullDisk{service, &full} }
		})
		var err error
		f.topic, err = f.broker.Cluster.CreateTopic(t.Context(), cluster.TopicSpec{
			Namespace: f.topic.Namespace, Name: cluster.OffsetsTopic, Partitions: 1, Internal: true,
		})
		f.check(err)
		if _, err := f.partition().AppendWait(t.Context(), batchOf(nil, "commit"), bookie.ClassDrain); err != nil {
			t.Errorf("a commit: got %v", err)
		}
	})
}

func TestOnlyACoordinatorsLogPassesOverAVanishedSegment(t *testing.T) {
	for _, internal := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t, nil)
			var err error
			f.topic, err = f.broker.Cluster.CreateTopic(t.Context(), cluster.TopicSpec{
				Namespace: f.topic.Namespace, Name: "log", Partitions: 1, Internal: internal,
			})
			f.check(err)
			// The first is too large for the others to make compaction due.
			write := func(key string, valueBytes int) {
				f.append(recordbatch.Build([]recordbatch.Record{{Key: []byte(key), Value: make([]byte, valueBytes), Timestamp: time.Now().UnixMilli()}}, recordbatch.BuildOptions{}))
				f.check(f.partition().Seal(t.Context()))
				time.Sleep(time.Second)
			}
			write("a", 1000)
			write("b", 1)
			write("c", 1)
			f.restart()
			f.dropFromBookies(bookie.LedgerID(f.describe().Segments[1].Ledger))
			if !internal {
				if _, _, err = f.partition().Read(t.Context(), 1, oneBatch); err == nil || errors.Is(err, partition.ErrOffsetOutOfRange) {
					t.Errorf("a user's topic: got %v", err)
				}
				return
			}
			if got := offsetsOf(f.readCommitted(0, 1)); !slices.Equal(got, []int64{0, 2}) {
				t.Errorf("read the offsets %v", got)
			}
			write("d", 2000)
			f.awaitTiers("[hot]")
			if got := offsetsOf(f.readCommitted(0, 1)); !slices.Equal(got, []int64{0, 2, 3}) {
				t.Errorf("after compaction, read the offsets %v", got)
			}
		})
	}
}
