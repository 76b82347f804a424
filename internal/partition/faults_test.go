package partition_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/cluster/clustertest"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/partition/partitiontest"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/offload"
	"github.com/terrace/terrace/offload/drivers/file"
	"github.com/terrace/terrace/offload/objectstore"
)

func TestMuchRetentionAndFreeingFallDueTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, policies{"ledger.max-size": "64KiB", "offload.store": "local", "offload.deletion-lag": "1h"})
		f.fill(2 * 32)
		f.eventually("all is archived", func() bool { return strings.Count(f.tiers(), "both") == 32 })
		f.set(policies{"retention.size": "1280KiB", "offload.deletion-lag": "0"})
		f.awaitTiers("[" + strings.TrimSpace(strings.Repeat("cold ", 16)) + "]")
	})
}

func TestBatchThatNoBookieTakesIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, nil)
		f.gate.close()
		oversized := make(recordbatch.Batch, bookie.MaxPayloadBytes+1)
		copy(oversized, batchOf(nil, "a"))
		if a := start(f.partition(), oversized); !a.answered() || !errors.Is(a.err, recordbatch.ErrTooLarge) {
			t.Errorf("answered %v with %v, want ErrTooLarge", a.answered(), a.err)
		}
	})
}

// flood appends to a partition that cannot write until it refuses.
func flood(t *testing.T, p *partition.Partition, batch recordbatch.Batch) {
	t.Helper()
	for range 1000 {
		if a := start(p, batch); a.answered() {
			return
		}
	}
	t.Fatal("the backlog has no bound")
}

func TestStuckPartitionsLeaveRoomForOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, policies{"ledger.replicas": "5"}) // Its quorum of three has two bookies.
		f.Bookies[0].SetDown(true)
		time.Sleep(5 * time.Second)
		partitionsOf := func(spec cluster.TopicSpec) (all []*partition.Partition) {
			topic, err := f.broker.Cluster.CreateTopic(t.Context(), spec)
			f.check(err)
			synctest.Wait()
			for index := range topic.Partitions {
				p, err := f.broker.Partitions.Lookup(cluster.PartitionID{Topic: topic.ID, Index: index})
				f.check(err)
				all = append(all, p)
			}
			return all
		}
		stuck := partitionsOf(cluster.TopicSpec{Namespace: f.topic.Namespace, Name: "wide", Partitions: 80})
		other, err := f.broker.Tenancy.CreateNamespace(t.Context(), "acme/other", nil)
		f.check(err)
		healthy := partitionsOf(cluster.TopicSpec{Namespace: other.ID, Name: "orders", Partitions: 1})[0]

		large := batchOf(nil, string(make([]byte, 1<<20))) // Nothing is written, so they can share their bytes.
		flood(t, f.partition(), large)
		if a := start(stuck[0], large); a.answered() {
			t.Errorf("beside one stuck partition: got %v", a.err)
		}
		for _, p := range stuck {
			flood(t, p, large)
		}
		if _, err := start(healthy, batchOf(nil, "a")).wait(t.Context()); err != nil {
			t.Errorf("beside a stuck namespace: got %v", err)
		}
	})
}

func TestRefusedFirstBatchIsNotOvertaken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, nil, func(c *partitiontest.Cluster) { c.PendingBytes = 64 << 10 })
		f.fill(1)
		p := f.partition()
		first, second := &recordbatch.Producer{ID: 5}, &recordbatch.Producer{ID: 5, Sequence: 1}
		sendSecond := func() {
			t.Helper()
			if _, err := start(p, batchOf(second, "second")).wait(t.Context()); !errors.Is(err, partition.ErrSendAgain) {
				t.Fatalf("the second batch: got %v, want ErrSendAgain", err)
			}
		}
		sendSecond()

		// The retry of the first meets a backlog, which is gone when that of the second arrives.
		f.gate.close()
		large := start(p, batchOf(nil, string(make([]byte, 64<<10))))
		if a := start(p, batchOf(first, "first")); !a.answered() || !errors.Is(a.err, partition.ErrUnavailable) {
			t.Fatalf("the first batch: answered %v with %v, want ErrUnavailable", a.answered(), a.err)
		}
		f.gate.open()
		_, err := large.wait(t.Context())
		f.check(err)
		sendSecond()
		if one, two := f.append(batchOf(first, "first")), f.append(batchOf(second, "second")); two != one+1 {
			t.Errorf("the batches got offsets %d and %d", one, two)
		}
	})
}

// fullDisk keeps a reserve for recovery, as a bookie does.
type fullDisk struct {
	bookie.Service
	full *atomic.Bool
}

func (d fullDisk) Add(request bookie.AddRequest, done bookie.AddObserver) {
	if d.full.Load() && request.Class == bookie.ClassNormal {
		go done.Added(request.Entry.ID, bookie.ErrReadOnly)
		return
	}
	d.Service.Add(request, done)
}

func (d fullDisk) Status(ctx context.Context) (bookie.Status, error) {
	status, err := d.Service.Status(ctx)
	if d.full.Load() {
		status.ReadOnly, status.FreeBytes = "full", 0
	}
	return status, err
}

func TestRetentionFreesFullDisks(t *testing.T) {
	for name, c := range map[string]struct{ producers, unconfirmed int }{
		"an append is stuck": {1, 1}, "the checkpoint is large": {300, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var full atomic.Bool
				f := newFixture(t, nil, func(c *partitiontest.Cluster) {
					c.Wrap = func(service bookie.Service) bookie.Service { return fullDisk{service, &full} }
				})
				for id := range int64(c.producers) {
					f.append(batchOf(&recordbatch.Producer{ID: id}, "a"))
				}
				full.Store(true)
				for range c.unconfirmed {
					start(f.partition(), batchOf(nil, "stuck"))
				}
				f.set(policies{"retention.time": "10s"})
				f.eventually("the bookies are empty", func() bool { return f.ledgersOnBookies() == 0 })

				full.Store(false)
				f.restart()
				retried, next := f.append(batchOf(&recordbatch.Producer{}, "a")), f.append(batchOf(nil, "b"))
				if retried != 0 || next != int64(c.producers) {
					t.Errorf("a retry got offset %d and the next record %d, want 0 and %d", retried, next, c.producers)
				}
			})
		})
	}
}

func TestLedgerTooLargeForAnObjectIsOffloadedInPieces(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, policies{"offload.store": "local"})
		f.broker.Partitions.SetMaxObjectBytes(100 << 10)
		var times []int64
		for range 5 {
			times = append(times, time.Now().UnixMilli())
			f.fill(1)
			time.Sleep(time.Second)
		}
		f.set(policies{"offload.after-age": "unlimited"})
		done, err := f.broker.Partitions.Remote().Offload(t.Context(), f.topic, false)
		if err != nil || f.tiers() != "[cold cold both]" {
			t.Fatalf("got %+v, %v, and tiers %s", done, err, f.tiers())
		}
		for _, lag := range []string{"1h", "0"} {
			f.set(policies{"offload.deletion-lag": lag})
			f.restart()
			time.Sleep(10 * time.Second)
			if got := f.readFrom(0, 1<<20); len(got) != len(times) {
				t.Errorf("from %s: read %d records, want %d", f.tiers(), len(got), len(times))
			}
			for offset, timeMs := range times {
				if found, err := f.partition().OffsetForTime(t.Context(), timeMs); found.Offset != int64(offset) || err != nil {
					t.Errorf("from %s: the time of offset %d finds %+v, %v", f.tiers(), offset, found, err)
				}
			}
		}
		if ledgers, files := f.ledgersOnBookies(), f.archivedFiles(); ledgers != 0 || files != 9 {
			t.Errorf("%d ledgers and %d files are left, want 0 and 9", ledgers, files)
		}
	})
}

// lateStore holds the first manifest back, whatever becomes of its context.
type lateStore struct {
	objectstore.Driver
	held    *atomic.Bool
	release chan struct{}
}

func (s lateStore) Put(ctx context.Context, key string, data []byte) error {
	if strings.HasSuffix(key, ".json") && s.held.CompareAndSwap(false, true) {
		<-s.release
		ctx = context.WithoutCancel(ctx)
	}
	return s.Driver.Put(ctx, key, data)
}

func TestFormerOwnersLateUploadLeavesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var held atomic.Bool
		release := make(chan struct{})
		f := newFixture(t, policies{"ledger.max-size": "64KiB", "offload.store": "local"}, func(c *partitiontest.Cluster) {
			c.OpenDriver = func(context.Context, offload.StoreConfig) (objectstore.Driver, error) {
				return lateStore{file.New(c.ArchiveDir), &held, release}, nil
			}
		})
		f.fill(2)
		f.eventually("the manifest is on its way", held.Load)
		old := f.broker
		f.broker = f.AddBroker(clustertest.Broker(2))
		f.Sync()
		f.check(old.Cluster.Handover(t.Context()))
		f.awaitTiers("[both]")
		close(release)
		time.Sleep(10 * time.Second)
		if files := f.archivedFiles(); files != 3 {
			t.Errorf("the archive has %d files, want the 3 of one segment", files)
		}
	})
}
