package partition_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/partition/partitiontest"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/offload"
	"github.com/terrace/terrace/offload/drivers/file"
	"github.com/terrace/terrace/offload/objectstore"
)

func TestQuietTopicMovesThroughTheTiers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, policies{
			"ledger.max-age": "10s", "offload.store": "local", "offload.after-age": "10s", "offload.deletion-lag": "10s",
		})
		f.fill(3)
		time.Sleep(5 * time.Second)
		for _, want := range []string{"[open]", "[hot]", "[both]", "[cold]"} {
			if got := f.tiers(); got != want {
				t.Fatalf("got tiers %s, want %s", got, want)
			}
			time.Sleep(10 * time.Second)
		}
		f.restart()
		tiers, err := f.partition().Tiers(t.Context())
		if got := f.readFrom(0, 1); len(got) != 3 || f.ledgersOnBookies() != 0 || err != nil || tiers != (partition.Tiers{HotStart: 3, ArchivedEnd: 3}) {
			t.Errorf("read %d records, with %d ledgers on bookies and tiers %+v (%v)", len(got), f.ledgersOnBookies(), tiers, err)
		}
	})
}

func TestOffloadBySizeTakesTheOldest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, policies{
			"ledger.max-size": "64KiB", "offload.store": "local", "offload.after-age": "unlimited", "offload.after-size": "200KiB",
		})
		for range 4 {
			f.fill(2)
			time.Sleep(time.Second)
		}
		time.Sleep(10 * time.Second)
		if got, want := f.tiers(), "[both both hot hot]"; got != want {
			t.Errorf("got tiers %s, want %s", got, want)
		}
	})
}

func TestRequestedOffload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, policies{"ledger.max-size": "64KiB", "offload.after-age": "unlimited"})
		f.fill(3)
		remote := f.broker.Partitions.Remote()
		if _, err := remote.Offload(t.Context(), f.topic, false); !errors.Is(err, partition.ErrNoStore) {
			t.Fatalf("with no store: got %v, want ErrNoStore", err)
		}
		f.set(policies{"offload.store": "local"})
		done, err := remote.Offload(t.Context(), f.topic, false)
		if err != nil || done.Segments != 2 || done.FreedBytes != 0 || f.tiers() != "[both both]" {
			t.Fatalf("got %+v, %v, and tiers %s", done, err, f.tiers())
		}
		freed, err := remote.Offload(t.Context(), f.topic, true)
		if err != nil || freed != (partition.Offloaded{FreedBytes: done.Bytes}) || f.tiers() != "[cold cold]" {
			t.Fatalf("with free: got %+v, %v, and tiers %s", freed, err, f.tiers())
		}
		for store, want := range map[string]bool{"local": true, "other": false} {
			if used, err := remote.UsesStore(t.Context(), store); used != want || err != nil {
				t.Errorf("store %s: used is %v, %v", store, used, err)
			}
		}
	})
}

func TestRetentionEmptiesBothTiersAndKeepsTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, policies{"ledger.max-size": "64KiB", "offload.store": "local"})
		producer := &recordbatch.Producer{ID: 5}
		f.append(batchOf(producer, "a"))
		f.fill(5)
		f.awaitTiers("[both both open]")

		f.set(policies{"retention.size": "100KiB"})
		f.awaitTiers("[both open]")
		if _, _, err := f.partition().Read(t.Context(), 2, oneBatch); !errors.Is(err, partition.ErrOffsetOutOfRange) {
			t.Errorf("a dropped offset: got %v, want ErrOffsetOutOfRange", err)
		}
		f.set(policies{"retention.time": "10s"})
		f.eventually("nothing is left", func() bool { return f.ledgersOnBookies() == 0 && f.archivedFiles() == 0 })

		f.restart()
		if got, want := f.offsets(), (partition.Offsets{Start: 6, LastStable: 6, End: 6}); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
		if retried, next := f.append(batchOf(producer, "a")), f.append(batchOf(nil, "b")); retried != 0 || next != 6 {
			t.Errorf("a retry got offset %d and the next record %d, want 0 and 6", retried, next)
		}
	})
}

func TestRetentionReachesABatchThatWasSlowToConfirm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, policies{"retention.time": "10s"})
		f.gate.close()
		slow := start(f.partition(), batchOf(nil, "a"))
		time.Sleep(time.Second)
		f.gate.open()
		_, err := slow.wait(t.Context())
		f.check(err)
		f.eventually("the record has expired", func() bool { return f.offsets().Start == 1 })
	})
}

func TestIdlePartitionIsTendedOnlyForItsOwnSettings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, policies{"retention.size": "1GiB"})
		f.fill(1)
		tendedFor := func(change func()) bool {
			time.Sleep(5 * time.Second)
			return f.partition().TendedDuring(func() {
				change()
				time.Sleep(5 * time.Second)
			})
		}
		if tendedFor(func() {}) {
			t.Error("it is tended with nothing to do")
		}
		if tendedFor(func() { f.check(f.broker.Tenancy.CreateTenant(t.Context(), "other", nil)) }) {
			t.Error("it is tended for another tenant's change")
		}
		if !tendedFor(func() { f.set(policies{"retention.time": "1h"}) }) {
			t.Error("it is not tended for its namespace's change")
		}
		if !tendedFor(func() {
			f.check(f.broker.Cluster.UpdateTopicConfigs(t.Context(), f.topic.ID, func(configs map[string]string) error {
				configs["retention.ms"] = "7200000"
				return nil
			}))
		}) {
			t.Error("it is not tended for its topic's change")
		}
	})
}

func TestTrim(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, policies{"ledger.max-size": "64KiB"})
		f.fill(5)
		if err := f.partition().Trim(t.Context(), 6); !errors.Is(err, partition.ErrOffsetOutOfRange) {
			t.Errorf("past the end: got %v, want ErrOffsetOutOfRange", err)
		}
		f.check(f.partition().Trim(t.Context(), 3))
		f.check(f.partition().Trim(t.Context(), 1))
		f.awaitTiers("[hot open]")
		f.restart()
		if found, err := f.partition().OffsetForTime(t.Context(), 0); f.offsets().Start != 3 || found.Offset != 3 || err != nil {
			t.Errorf("the start is %d, and the first record %+v (%v); want 3", f.offsets().Start, found, err)
		}
	})
}

func TestDeletedTopicLeavesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, policies{"ledger.max-size": "64KiB", "offload.store": "local"})
		f.fill(41)
		f.eventually("some is archived", func() bool { return f.archivedFiles() > 0 })
		p := f.partition()
		f.check(f.broker.Cluster.DeleteTopic(t.Context(), f.topic.ID))
		if _, err := start(p, batchOf(nil, "a")).wait(t.Context()); !errors.Is(err, partition.ErrNotOwner) {
			t.Errorf("append: got %v, want ErrNotOwner", err)
		}
		f.restart()
		f.eventually("nothing is left", func() bool {
			_, known := f.broker.Cluster.TopicByID(f.topic.ID)
			return !known && f.ledgersOnBookies()+f.archivedFiles()+f.keys("chains/")+f.keys("ledgers/") == 0
		})
	})
}

var errStoreDown = errors.New("the store is down")

// flakyStore applies writes while it is down, but reports them as failed.
type flakyStore struct {
	objectstore.Driver
	down *atomic.Bool
}

func (s flakyStore) Put(ctx context.Context, key string, data []byte) error {
	if err := s.Driver.Put(ctx, key, data); err != nil || !s.down.Load() {
		return err
	}
	return errStoreDown
}

func (s flakyStore) Delete(ctx context.Context, key string) error {
	if s.down.Load() {
		return errStoreDown
	}
	return s.Driver.Delete(ctx, key)
}

func TestStoreOutageLosesAndLeavesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var down atomic.Bool
		down.Store(true)
		set := policies{"ledger.max-size": "64KiB", "offload.store": "local", "offload.deletion-lag": "0"}
		f := newFixture(t, set, func(c *partitiontest.Cluster) {
			c.OpenDriver = func(context.Context, offload.StoreConfig) (objectstore.Driver, error) {
				return flakyStore{file.New(c.ArchiveDir), &down}, nil
			}
		})
		f.fill(4)
		time.Sleep(time.Minute)
		if tiers, marks := f.tiers(), f.keys("chains/"+f.id().String()+"/dead/"); tiers != "[hot hot]" || marks != 1 {
			t.Errorf("during the outage: tiers %s and %d marks, want both hot and 1", tiers, marks)
		}
		f.restart()
		down.Store(false)
		f.awaitTiers("[cold cold]")
		if got := f.readFrom(0, 1); len(got) != 4 || f.archivedFiles() != 6 {
			t.Errorf("read %d records from %d files, want 4 from 6", len(got), f.archivedFiles())
		}
	})
}
