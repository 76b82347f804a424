package partition_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/cluster/clustertest"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/partition/partitiontest"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/tenancy"
)

// fixture is one topic in acme/prod, on one broker unless the test adds more. Tests run in a
// synctest bubble, where sleeping costs nothing.
type fixture struct {
	*partitiontest.Cluster
	t      *testing.T
	broker *partitiontest.Broker
	topic  *cluster.Topic
	gate   *gate
}

type policies = map[string]string

func newFixture(t *testing.T, set policies, prepare ...func(*partitiontest.Cluster)) *fixture {
	t.Helper()
	f := &fixture{Cluster: partitiontest.NewCluster(t, 3), t: t, gate: &gate{}}
	f.Wrap = func(service bookie.Service) bookie.Service { return gated{service, f.gate} }
	for _, do := range prepare {
		do(f.Cluster)
	}
	f.broker = f.AddBroker(clustertest.Broker(1))
	t.Cleanup(f.gate.open)
	f.check(f.broker.Tenancy.CreateTenant(t.Context(), "acme", nil))
	namespace, err := f.broker.Tenancy.CreateNamespace(t.Context(), "acme/prod", set)
	f.check(err)
	f.topic, err = f.broker.Cluster.CreateTopic(t.Context(), cluster.TopicSpec{Namespace: namespace.ID, Name: "orders", Partitions: 1})
	f.check(err)
	return f
}

func (f *fixture) check(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) id() cluster.PartitionID { return cluster.PartitionID{Topic: f.topic.ID} }

func (f *fixture) set(set policies) {
	f.t.Helper()
	f.check(f.broker.Tenancy.SetPolicies(f.t.Context(), tenancy.Scope{Tenant: "acme", Namespace: "prod"}, tenancy.Change{Set: set}))
}

func (f *fixture) partition() *partition.Partition {
	f.t.Helper()
	var p *partition.Partition
	f.eventually("the broker owns the partition", func() bool {
		p, _ = f.broker.Partitions.Lookup(f.id())
		return p != nil
	})
	return p
}

func (f *fixture) restart() {
	f.broker.Kill()
	f.broker = f.AddBroker(clustertest.Broker(f.broker.Cluster.Self().ID))
}

func (f *fixture) eventually(what string, holds func() bool) {
	f.t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.t.Fatalf("never so: %s", what)
		}
	}
}

// batchOf has one record for each value, stamped with the time now.
func batchOf(producer *recordbatch.Producer, values ...string) recordbatch.Batch {
	records := make([]recordbatch.Record, len(values))
	for i, value := range values {
		records[i] = recordbatch.Record{Timestamp: time.Now().UnixMilli(), Value: []byte(value)}
	}
	return recordbatch.Build(records, recordbatch.BuildOptions{Producer: producer})
}

func (f *fixture) append(batch recordbatch.Batch) int64 {
	f.t.Helper()
	result, err := f.partition().AppendWait(f.t.Context(), batch, bookie.ClassNormal)
	f.check(err)
	return result.BaseOffset
}

// fill appends that many records of 40 KiB: two make a ledger of the smallest size.
func (f *fixture) fill(records int) {
	f.t.Helper()
	for i := range records {
		f.append(batchOf(nil, fmt.Sprintf("%40960d", i)))
	}
}

func (f *fixture) offsets() partition.Offsets {
	f.t.Helper()
	p := f.partition()
	f.check(p.Ready(f.t.Context()))
	offsets, err := p.Offsets()
	f.check(err)
	return offsets
}

func (f *fixture) readFrom(offset int64, maxBytes int) []recordbatch.Record {
	f.t.Helper()
	var records []recordbatch.Record
	for end := f.offsets().End; offset < end; {
		batches, _, err := f.partition().Read(f.t.Context(), offset, partition.Limit{Bytes: maxBytes, AtLeastOne: true})
		f.check(err)
		if len(batches) == 0 {
			f.t.Fatalf("nothing at offset %d, below the end %d", offset, end)
		}
		for _, batch := range batches {
			for record, err := range batch.Records() {
				f.check(err)
				if record.Offset >= offset {
					records, offset = append(records, record), record.Offset+1
				}
			}
		}
	}
	return records
}

func (f *fixture) tiers() string {
	f.t.Helper()
	descriptions, err := f.broker.Partitions.Remote().Describe(f.t.Context(), f.topic)
	f.check(err)
	tiers := []partition.Tier{}
	for _, s := range descriptions[0].Segments {
		tiers = append(tiers, s.Tier)
	}
	return fmt.Sprint(tiers)
}

func (f *fixture) awaitTiers(want string) {
	f.t.Helper()
	f.eventually("the tiers are "+want, func() bool { return f.tiers() == want })
}

func (f *fixture) ledgersOnBookies() (count int) {
	for _, b := range f.Bookies {
		count += len(b.Ledgers())
	}
	return count
}

func (f *fixture) archivedFiles() (count int) {
	err := filepath.WalkDir(f.ArchiveDir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			count++
		}
		return err
	})
	if !errors.Is(err, fs.ErrNotExist) {
		f.check(err)
	}
	return count
}

func (f *fixture) keys(prefix string) int {
	records, _, err := f.Store.List(f.t.Context(), prefix)
	f.check(err)
	return len(records)
}

// gate holds writers' entries back from the bookies while it is shut.
type gate struct {
	mu   sync.Mutex
	shut bool
	held []func()
}

func (g *gate) close() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.shut = true
}

func (g *gate) open() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, add := range g.held {
		add()
	}
	g.shut, g.held = false, nil
}

type gated struct {
	bookie.Service
	gate *gate
}

func (g gated) Add(request bookie.AddRequest, done bookie.AddObserver) {
	g.gate.mu.Lock()
	defer g.gate.mu.Unlock()
	if g.gate.shut && request.Class != bookie.ClassRepair {
		g.gate.held = append(g.gate.held, func() { g.Service.Add(request, done) })
		return
	}
	g.Service.Add(request, done)
}

// pending is an append that is under way.
type pending struct {
	done   chan struct{}
	result partition.Appended
	err    error
}

func start(p *partition.Partition, batch recordbatch.Batch) *pending {
	a := &pending{done: make(chan struct{})}
	p.Append(batch, bookie.ClassNormal, a)
	return a
}

func (a *pending) Appended(result partition.Appended, err error) {
	a.result, a.err = result, err
	close(a.done)
}

func (a *pending) answered() bool {
	select {
	case <-a.done:
		return true
	default:
		return false
	}
}

func (a *pending) wait(ctx context.Context) (int64, error) {
	select {
	case <-a.done:
		return a.result.BaseOffset, a.err
	case <-ctx.Done():
		return -1, ctx.Err()
	}
}
