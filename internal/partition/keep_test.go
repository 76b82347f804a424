package partition_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/cluster/clustertest"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/partition/partitiontest"
	"github.com/terrace/terrace/offload"
	"github.com/terrace/terrace/offload/drivers/file"
	"github.com/terrace/terrace/offload/objectstore"
)

// newKept has two segments that retention has dropped before their time to be offloaded.
func newKept(t *testing.T) *fixture {
	f := newFixture(t, policies{
		"ledger.max-size": "64KiB", "offload.store": "local", "offload.after-age": "1h", "offload.keep": "1m", "retention.time": "2s",
	})
	f.fill(4)
	f.eventually("all is kept", func() bool { return len(f.describe().Kept) == 2 && f.ledgersOnBookies() == 0 })
	f.restart()
	if d := f.describe(); d.StartOffset != 4 || d.ArchiveStart != 0 || len(f.archived()) != 4 || f.sweep().Unreferenced != 0 {
		t.Fatalf("the partition is %+v, and the archive has %v", d, f.archived())
	}
	return f
}

func TestKeptObjectsGo(t *testing.T) {
	for when, do := range map[string]func(*fixture){
		"after their time": func(f *fixture) {
			if time.Sleep(50 * time.Second); f.archivedFiles() != 6 {
				f.t.Error("they went early")
			}
			time.Sleep(10 * time.Second)
		},
		"when keep is lowered":  func(f *fixture) { f.set(policies{"offload.keep": "0"}) },
		"past the time to live": func(f *fixture) { f.set(policies{"retention.max-time": "1s"}) },
		"with their topic":      func(f *fixture) { f.check(f.broker.Cluster.DeleteTopic(f.t.Context(), f.topic.ID)) },
		"on request": func(f *fixture) {
			f.check(f.partition().Trim(f.t.Context(), 3))
			time.Sleep(2 * time.Second)
			if d := f.describe(); d.StartOffset != 4 || d.ArchiveStart != 3 || f.archivedFiles() != 3 {
				f.t.Errorf("the partition is %+v, with %d files", d, f.archivedFiles())
			}
			f.check(f.partition().Trim(f.t.Context(), 4))
		},
	} {
		t.Run(when, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newKept(t)
				do(f)
				if time.Sleep(3 * time.Second); f.archivedFiles() > 0 {
					t.Errorf("%d files are left", f.archivedFiles())
				}
			})
		})
	}
}

func TestDeletedRecordsAreNotKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, policies{"ledger.max-size": "64KiB", "offload.store": "local", "offload.keep": "unlimited"})
		f.fill(4)
		f.awaitTiers("[both both]")
		f.check(f.partition().Trim(t.Context(), 2))
		f.eventually("the first object has gone", func() bool { return f.archivedFiles() == 3 })
	})
}

func TestKeptObjectsMerge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, _ := newFusedFixture(t, policies{"offload.store": "local", "offload.keep": "unlimited", "retention.time": "1s"})
		m := newKeyedModel(f, rand.New(rand.NewPCG(2, 0)), 3)
		m.writeSegments(16)
		f.eventually("one object is kept", func() bool { return f.tiers() == "[]" && len(f.describe().Kept) == 1 && f.archivedFiles() == 3 })
		if got, want := f.archived(), offsetsOf(m.records()); !slices.Equal(got, want) {
			t.Errorf("the archive has %v, want %v", got, want)
		}
	})
}

func TestSweepAfterARestoreLeavesWhatTheBackupNeverKnew(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, coldAtOnce)
		f.fill(2)
		f.awaitTiers("[cold]")
		f.fill(2)
		f.awaitTiers("[cold cold]")
		later := f.describe().Segments[1]
		_, err := f.Store.Commit(t.Context(), meta.Txn{Then: []meta.Op{
			meta.Delete("chains/" + f.id().String() + "/segments/00000000000000000002"),
		}})
		f.check(err)
		want := []offload.Finding{{Kind: offload.FoundUnreferenced, Key: later.Object}}
		if swept := f.sweep(); !slices.Equal(swept.Findings, want) || f.archivedFiles() != 6 {
			t.Errorf("the sweep found %+v, and left %d files", swept, f.archivedFiles())
		}
	})
}

func TestTheFirstBrokerSweepsDaily(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, nil)
		second := f.AddBroker(clustertest.Broker(2))
		f.Sync()
		old := f.broker.Offload.NewUploadID()
		old[1]-- // The second byte of its time counts in 50 days.
		for _, id := range []uuid.UUID{old, f.broker.Offload.NewUploadID()} {
			name := offload.SegmentName{Tenant: "acme", Namespace: "prod", Topic: "orders", TopicID: f.topic.ID}
			f.check(f.broker.Offload.Bucket(offload.LocalStore).Put(t.Context(), name.Stem(id)+".log", []byte("x")))
		}
		second.Partitions.SweepIfDue(time.Time{})
		if f.broker.Partitions.SweepIfDue(time.Now().Add(-23 * time.Hour)); f.archivedFiles() != 2 {
			t.Error("a sweep came out of turn")
		}
		swept := f.broker.Partitions.SweepIfDue(time.Now().Add(time.Millisecond - 24*time.Hour))
		if !swept.Equal(time.Now()) || f.archivedFiles() != 1 {
			t.Errorf("the sweep of %v left %d files, want the young one", swept, f.archivedFiles())
		}
	})
}

// withOtherStore adds the store "other", whose driver is wrapped.
func withOtherStore(t *testing.T, set policies, wrap func(objectstore.Driver) objectstore.Driver) *fixture {
	dir := t.TempDir()
	f := newFixture(t, set, func(c *partitiontest.Cluster) {
		c.OpenDriver = func(_ context.Context, config offload.StoreConfig) (objectstore.Driver, error) {
			if config.Name == offload.LocalStore {
				return file.New(c.ArchiveDir), nil
			}
			return wrap(file.New(dir)), nil
		}
	})
	f.check(f.broker.Offload.CreateStore(t.Context(), offload.StoreConfig{Name: "other", URL: objectstore.DirURL(dir)}))
	return f
}

func TestChangingTheStoreLeavesOlderSegmentsReadable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := withOtherStore(t, coldAtOnce, func(d objectstore.Driver) objectstore.Driver { return d })
		f.fill(2)
		f.awaitTiers("[cold]")
		f.set(policies{"offload.store": "other"})
		f.fill(2)
		f.awaitTiers("[cold cold]")
		f.set(policies{"offload.store": "none"})
		f.restart()
		if s := f.describe().Segments; s[0].Store != "local" || s[1].Store != "other" || len(f.readFrom(0, 1)) != 4 {
			t.Errorf("the segments are %+v", s)
		}
	})
}

func TestMarksOnADeletedStoreClear(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var down atomic.Bool
		f := withOtherStore(t, coldAtOnce, func(d objectstore.Driver) objectstore.Driver { return flakyStore{d, &down} })
		f.set(policies{"offload.store": "other"})
		f.fill(2)
		f.awaitTiers("[cold]")
		down.Store(true)
		f.check(f.broker.Cluster.DeleteTopic(t.Context(), f.topic.ID))
		time.Sleep(10 * time.Second)
		if read, err := partition.ReadsStore(t.Context(), f.Store, "other"); read || err != nil || f.keys("chains/") == 0 {
			t.Fatalf("consumers need the store: %t, %v; %d records", read, err, f.keys("chains/"))
		}
		f.check(f.broker.Offload.DeleteStore(t.Context(), "other", true))
		f.eventually("the topic's records have gone", func() bool { return f.keys("chains/") == 0 })
	})
}

// hungStore answers no upload of a segment.
type hungStore struct{ objectstore.Driver }

func (s hungStore) Put(ctx context.Context, key string, data []byte) error {
	if strings.HasSuffix(key, ".log") {
		<-ctx.Done()
	}
	return s.Driver.Put(ctx, key, data)
}

func TestHungStoreHoldsUpNoOtherNamespace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := withOtherStore(t, coldAtOnce, func(d objectstore.Driver) objectstore.Driver { return hungStore{d} })
		stuck, err := f.broker.Tenancy.CreateNamespace(t.Context(), "acme/stuck", policies{"offload.store": "other"})
		f.check(err)
		topic, err := f.broker.Cluster.CreateTopic(t.Context(), cluster.TopicSpec{Namespace: stuck.ID, Name: "many", Partitions: 30})
		f.check(err)
		time.Sleep(2 * time.Second)
		for index := range topic.Partitions {
			p, err := f.broker.Partitions.Lookup(cluster.PartitionID{Topic: topic.ID, Index: index})
			f.check(err)
			_, err = p.AppendWait(t.Context(), batchOf(nil, "a"), bookie.ClassNormal)
			f.check(err)
			f.check(p.Seal(t.Context()))
		}
		time.Sleep(2 * time.Second)
		f.fill(2)
		f.awaitTiers("[cold]")
	})
}

func TestOffloadKeepsToTheNamespacesRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, policies{"offload.store": "local", "offload.rate": "64KiB"})
		f.fill(64) // 2.5 MiB, of which the first passes as a burst.
		began := time.Now()
		_, err := f.broker.Partitions.Remote().Offload(t.Context(), f.topic, false)
		if took := time.Since(began).Round(time.Second); err != nil || took != 24*time.Second {
			t.Errorf("it took %v, %v", took, err)
		}
	})
}

func TestKeepHoldsAnExpiredSegmentOnlyWhileTheStoreIsDown(t *testing.T) {
	for name, end := range map[string]func(*fixture, *atomic.Bool){
		"the store returns":     func(_ *fixture, down *atomic.Bool) { down.Store(false) },
		"the time to live ends": func(f *fixture, _ *atomic.Bool) { f.set(policies{"retention.max-time": "5s"}) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var down atomic.Bool
				f := withOtherStore(t, nil, func(d objectstore.Driver) objectstore.Driver { return flakyStore{d, &down} })
				down.Store(true)
				f.set(policies{
					"ledger.max-size": "64KiB", "offload.store": "other", "offload.after-age": "unlimited", "offload.keep": "1h", "retention.time": "2s",
				})
				f.fill(2)
				if time.Sleep(10 * time.Second); f.tiers() != "[hot]" {
					t.Fatalf("with the store down the tiers are %s", f.tiers())
				}
				end(f, &down)
				f.eventually("the bookies hold nothing", func() bool { return f.tiers() == "[]" && f.ledgersOnBookies() == 0 })
				if kept := f.describe().Kept; (len(kept) == 0) != down.Load() {
					t.Errorf("it keeps %+v", kept)
				}
			})
		})
	}
}
