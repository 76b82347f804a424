package partition_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/cluster/clustertest"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/partition/partitiontest"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/offload"
	"github.com/terrace/terrace/offload/drivers/file"
	"github.com/terrace/terrace/offload/objectstore"
)

// keyed makes a record of "key=value", or a tombstone of "key".
func keyed(pair string) recordbatch.Record {
	key, value, found := strings.Cut(pair, "=")
	record := recordbatch.Record{Timestamp: time.Now().UnixMilli(), Key: []byte(key)}
	if found {
		record.Value = []byte(value)
	}
	return record
}

// put appends a batch for each pair.
func (f *fixture) put(pairs ...string) {
	f.t.Helper()
	for _, pair := range pairs {
		f.append(recordbatch.Build([]recordbatch.Record{keyed(pair)}, recordbatch.BuildOptions{}))
	}
}

func (p *txnProducer) put(pair string) {
	p.t.Helper()
	_, err := p.sendWith(p.guard(), keyed(pair))
	p.check(err)
}

// wantAfter waits, and compares the offsets of all records and markers.
func (f *fixture) wantAfter(wait time.Duration, want ...int64) {
	f.t.Helper()
	time.Sleep(wait)
	var got []int64
	for _, batch := range f.batches() {
		for record, err := range batch.Records() {
			f.check(err)
			got = append(got, record.Offset)
		}
	}
	if !slices.Equal(got, want) {
		f.t.Fatalf("got records at %v in %s, want %v", got, f.tiers(), want)
	}
}

func compactionTest(t *testing.T, set policies, test func(*fixture), prepare ...func(*partitiontest.Cluster)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(newFixture(t, set, prepare...)) })
}

func TestTombstoneStaysUntilItsHorizon(t *testing.T) {
	compactionTest(t, nil, func(f *fixture) {
		f.configure(eager)
		f.put("a=1", "b=1", "a")
		f.wantAfter(3*time.Second, 1, 2)
		f.put("b=2", "b")
		f.wantAfter(10*time.Second, 2, 4)
		f.restart()
		f.wantAfter(7*time.Second, 2, 4)
		f.wantAfter(2*time.Second, 4) // Merging has not put its horizon off.
		f.wantAfter(5 * time.Second)
		if found, err := f.partition().OffsetOfMaxTime(f.t.Context()); err != nil || found != partition.NotFound || f.offsets().End != 5 {
			f.t.Errorf("in an emptied partition: found %+v, %v, with %+v", found, err, f.offsets())
		}
	})
}

func TestProducerCannotSetAHorizon(t *testing.T) {
	compactionTest(t, nil, func(f *fixture) {
		f.configure(eager)
		batch, err := recordbatch.Build([]recordbatch.Record{keyed("a")}, recordbatch.BuildOptions{}).Filter(func(recordbatch.Record) bool { return true }, 1)
		f.check(err)
		f.append(batch)
		f.wantAfter(10*time.Second, 0)
	})
}

func TestMarkerOutlivesItsRecords(t *testing.T) {
	compactionTest(t, nil, func(f *fixture) {
		f.configure(eager)
		p := &txnProducer{f, recordbatch.Producer{ID: 1}}
		f.put("a=1")
		p.put("a=2")
		f.put("b=1", "b=2")
		f.wantAfter(time.Minute, 0, 1, 2, 3) // The transaction is open.
		p.end(true)
		p.put("a=aborted")
		p.end(false)
		f.wantAfter(3*time.Second, 1, 3, 4, 6)
		f.wantAfter(time.Minute, 1, 3, 4)
		f.put("a=3")
		f.wantAfter(3*time.Second, 3, 4, 7)
		f.wantAfter(time.Minute, 3, 7)

		f.restart()
		p.put("c=1") // Its sequence is remembered, though its batches are gone.
		if found, err := f.partition().OffsetForTime(f.t.Context(), 0); err != nil || found.Offset != 3 {
			f.t.Errorf("the first record by time: got %+v, %v", found, err)
		}
	})
}

func TestDirtyRatioAndLags(t *testing.T) {
	compactionTest(t, nil, func(f *fixture) {
		f.configure(policies{"cleanup.policy": "compact", "segment.ms": "100", "min.compaction.lag.ms": "30000"})
		f.put("a=1", "a=2", "b=1", "c=1")
		f.wantAfter(29*time.Second, 0, 1, 2, 3)
		f.wantAfter(2*time.Second, 1, 2, 3)
		f.put("a=3")
		f.wantAfter(time.Minute, 1, 2, 3, 4) // A quarter is dirty.
		f.configure(policies{"max.compaction.lag.ms": "90000"})
		f.wantAfter(29*time.Second, 1, 2, 3, 4)
		f.wantAfter(2*time.Second, 2, 3, 4)
	})
}

func TestFullKeyMapTakesSeveralPasses(t *testing.T) {
	compactionTest(t, nil, func(f *fixture) {
		var records []recordbatch.Record
		for _, pair := range strings.Fields("a=1 b=1 c=1 d=1 e=1 a f=1 g=1 b=2 h=1 c e=2 i=1 d=2") {
			records = append(records, keyed(pair))
		}
		f.append(recordbatch.Build(records, recordbatch.BuildOptions{Codec: recordbatch.LZ4}))
		f.configure(policies{"cleanup.policy": "compact", "segment.ms": "1", "delete.retention.ms": "0"})
		f.wantAfter(10*time.Second, 6, 7, 8, 9, 11, 12, 13)
	}, func(c *partitiontest.Cluster) { c.CompactionBytes = 1 })
}

func TestCompactionTurnsOnAndOff(t *testing.T) {
	compactionTest(t, nil, func(f *fixture) {
		f.append(batchOf(nil, "no key"))
		f.put("a=1", "a=2", "=empty key")
		f.wantAfter(time.Minute, 0, 1, 2, 3)
		f.configure(eager)
		f.wantAfter(2*time.Second, 2, 3)
		f.configure(policies{"cleanup.policy": "delete"})
		f.put("a=3")
		f.restart()
		f.wantAfter(time.Minute, 2, 3, 4)
		f.configure(eager)
		f.wantAfter(2*time.Second, 3, 4)
	})
}

func TestSmallSegmentMsKeepsTheChainShort(t *testing.T) {
	for name, configs := range map[string]policies{"compacting": {}, "held back": {"min.compaction.lag.ms": "3600000"}} {
		t.Run(name, func(t *testing.T) {
			compactionTest(t, nil, func(f *fixture) {
				f.configure(policies{"cleanup.policy": "compact", "segment.ms": "1"}, configs)
				for i := range 100 {
					f.put(fmt.Sprintf("%d=1", i%40))
					time.Sleep(1500 * time.Millisecond)
					if n := f.keys("chains/" + f.id().String() + "/segments/"); n > 12 {
						f.t.Fatalf("after %d records there are %d segments", i, n)
					}
				}
				if n := len(f.batches()); len(configs) == 0 && n > 80 {
					f.t.Errorf("%d records are left of 40 keys", n)
				}
			})
		})
	}
}

func TestMergingDoesNotDefeatRetentionOrTrim(t *testing.T) {
	compactionTest(t, nil, func(f *fixture) {
		f.configure(eager, policies{"cleanup.policy": "compact,delete", "retention.ms": "40000"})
		for i := range 30 {
			f.put(fmt.Sprintf("%d=1", i))
			time.Sleep(2 * time.Second)
		}
		if start := f.offsets().Start; start < 7 || start > 11 {
			f.t.Errorf("the start is %d, and offset 10 has just expired", start)
		}
		f.put("x=1", "x=2", "y=1")
		f.check(f.partition().Trim(f.t.Context(), 32))
		f.wantAfter(3*time.Second, 32)
		f.nothingLeftOver()
	})
}

// hookedBookie calls a hook before each read, and counts the entries that it is sent.
type hookedBookie struct {
	bookie.Service
	hooks *bookieHooks
}

type bookieHooks struct {
	adds atomic.Int64
	read atomic.Pointer[func(*bookie.ReadResult)]
}

func (h *bookieHooks) install(c *partitiontest.Cluster) {
	c.Wrap, c.TailBytes = func(s bookie.Service) bookie.Service { return hookedBookie{s, h} }, 1
}

func (b hookedBookie) Add(request bookie.AddRequest, done bookie.AddObserver) {
	b.hooks.adds.Add(1)
	b.Service.Add(request, done)
}

func (b hookedBookie) Read(ctx context.Context, request bookie.ReadRequest) (bookie.ReadResult, error) {
	result, err := b.Service.Read(ctx, request)
	if hook := b.hooks.read.Load(); hook != nil {
		(*hook)(&result)
	}
	return result, err
}

func TestReadThatCompactionOvertakesShowsNothingAborted(t *testing.T) {
	hooks := &bookieHooks{}
	compactionTest(t, nil, func(f *fixture) {
		p := &txnProducer{f, recordbatch.Producer{ID: 1}}
		p.put("a=aborted")
		p.end(false)
		f.restart()
		f.awaitTiers("[hot]")
		// Every replica is slow for this one read, which has its batches already.
		var slowed atomic.Int32
		compacted := make(chan struct{})
		hooks.read.Store(new(func(*bookie.ReadResult) {
			if slowed.Add(1) <= 3 {
				<-compacted
			}
		}))
		got := make(chan []recordbatch.Record, 1)
		go func() { got <- f.readCommitted(0, 1<<20) }()
		time.Sleep(500 * time.Millisecond)
		f.configure(eager)
		f.wantAfter(time.Second, 1)
		close(compacted)
		if records := <-got; len(records) > 0 {
			f.t.Errorf("read %q", records[0].Value)
		}
	}, hooks.install)
}

func TestCompactionRefusesASegmentThatEndsEarly(t *testing.T) {
	hooks := &bookieHooks{}
	compactionTest(t, nil, func(f *fixture) {
		f.put("a=1", "a=2", "b=1")
		f.restart()
		f.awaitTiers("[hot]")
		hooks.read.Store(new(func(result *bookie.ReadResult) {
			if n := len(result.Entries); n > 1 {
				result.Entries, result.Next = result.Entries[:n-1], result.Next-1
			} else {
				result.Entries = nil
			}
		}))
		f.configure(eager)
		time.Sleep(10 * time.Second)
		if _, _, err := f.partition().Read(f.t.Context(), 2, partition.Limit{AtLeastOne: true}); err == nil {
			f.t.Error("the damage passed for a gap")
		}
		hooks.read.Store(nil)
		f.wantAfter(5*time.Second, 1, 2)
	}, hooks.install)
}

func TestColdSegmentsAreCompactedInTheStore(t *testing.T) {
	var down atomic.Bool
	hooks := &bookieHooks{}
	compactionTest(t, policies{"offload.store": "local", "offload.deletion-lag": "0"}, func(f *fixture) {
		for i := range 3 {
			f.put("a=1", fmt.Sprintf("%d=1", i))
			f.restart()
		}
		f.awaitTiers("[cold cold cold]")
		adds := hooks.adds.Load()
		down.Store(true)
		f.configure(eager)
		f.wantAfter(time.Minute, 0, 1, 2, 3, 4, 5)
		if marks := f.keys("chains/" + f.id().String() + "/dead/"); marks != 1 {
			f.t.Errorf("an outage left %d marks, want 1", marks)
		}
		down.Store(false)
		f.wantAfter(10*time.Second, 1, 3, 4, 5)
		f.nothingLeftOver()
		if got := f.archived(); !slices.Equal(got, []int64{1, 3, 4, 5}) || f.tiers() != "[cold]" || hooks.adds.Load() != adds {
			f.t.Errorf("the archive has %v in %s, after %d writes to bookies", got, f.tiers(), hooks.adds.Load()-adds)
		}
	}, hooks.install, func(c *partitiontest.Cluster) {
		c.OpenDriver = func(context.Context, offload.StoreConfig) (objectstore.Driver, error) {
			return flakyStore{file.New(c.ArchiveDir), &down}, nil
		}
	})
}

func TestRewriteThatIsOvertakenLeavesNothing(t *testing.T) {
	for name, test := range map[string]struct {
		overtake func(*fixture)
		want     []int64
	}{
		"trim":       {func(f *fixture) { f.check(f.partition().Trim(f.t.Context(), 3)) }, nil},
		"offload":    {func(f *fixture) { f.set(policies{"offload.store": "local", "offload.deletion-lag": "0"}) }, []int64{1, 2}},
		"turned off": {func(f *fixture) { f.configure(policies{"cleanup.policy": "delete"}) }, []int64{0, 1, 2}},
		"new owner": {func(f *fixture) {
			next := f.AddBroker(clustertest.Broker(2))
			f.Sync()
			f.check(f.broker.Cluster.Handover(f.t.Context()))
			f.broker = next
		}, []int64{1, 2}},
	} {
		t.Run(name, func(t *testing.T) {
			compactionTest(t, nil, func(f *fixture) {
				f.put("a=1", "a=2", "b=1")
				f.restart()
				f.awaitTiers("[hot]")
				f.gate.close()
				f.configure(eager)
				f.eventually("a rewrite has begun", func() bool { return f.keys("chains/"+f.id().String()+"/dead/") == 1 })
				test.overtake(f)
				time.Sleep(time.Second)
				f.gate.open()
				f.wantAfter(time.Minute, test.want...)
				f.nothingLeftOver()
			})
		})
	}
}
