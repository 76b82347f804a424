package partition_test

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/internal/cluster/clustertest"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/recordbatch"
)

var oneBatch = partition.Limit{AtLeastOne: true}

type changes chan struct{}

func (c changes) Changed() { c <- struct{}{} }

func TestNothingIsSeenOrAnsweredBeforeItIsDurable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, nil)
		f.append(batchOf(nil, "a"))
		p, watcher := f.partition(), make(changes, 16)
		p.Watch(watcher)
		f.gate.close()
		producer := &recordbatch.Producer{ID: 5}
		first, retry := start(p, batchOf(producer, "b")), start(p, batchOf(producer, "b"))
		synctest.Wait()
		batches, offsets, err := p.ReadTail(nil, 1, oneBatch)
		if first.answered() || retry.answered() || len(batches) > 0 || offsets.End != 1 || err != nil || len(watcher) > 0 {
			t.Fatalf("before the fsync: answered %v and %v, read %d batches to %d, %v",
				first.answered(), retry.answered(), len(batches), offsets.End, err)
		}
		f.gate.open()
		for _, a := range []*pending{first, retry} {
			if offset, err := a.wait(t.Context()); offset != 1 || err != nil {
				t.Errorf("got offset %d, %v; want 1", offset, err)
			}
		}
		if end := f.offsets().End; end != 2 || len(watcher) == 0 {
			t.Errorf("the end is %d, and the watcher heard %d changes", end, len(watcher))
		}
	})
}

func TestReadLimits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, nil)
		size := len(batchOf(nil, "a", "b"))
		for range 3 {
			f.append(batchOf(nil, "a", "b"))
		}
		for _, from := range []string{"the tail", "bookies"} {
			for limit, want := range map[partition.Limit]int{
				{Bytes: size - 1}: 0, {Bytes: size - 1, AtLeastOne: true}: 1, {Bytes: 3*size - 1}: 2, {Bytes: 3 * size}: 3,
			} {
				batches, _, err := f.partition().Read(t.Context(), 1, limit)
				if err != nil || len(batches) != want || want > 0 && batches[0].BaseOffset() != 0 {
					t.Errorf("%+v from %s: got %d batches, %v; want %d from offset 0", limit, from, len(batches), err, want)
				}
			}
			time.Sleep(61 * time.Second)
			if _, _, err := f.partition().ReadTail(nil, 5, oneBatch); !errors.Is(err, partition.ErrNotInTail) {
				t.Errorf("an idle partition's tail: got %v, want ErrNotInTail", err)
			}
		}
		for _, offset := range []int64{-1, 7} {
			if _, _, err := f.partition().Read(t.Context(), offset, oneBatch); !errors.Is(err, partition.ErrOffsetOutOfRange) {
				t.Errorf("offset %d: got %v, want ErrOffsetOutOfRange", offset, err)
			}
		}
	})
}

func TestProducersSurviveInSnapshotsAndLargeCheckpoints(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, nil)
		const producers = 300
		send := func() {
			for id := range int64(producers) {
				if offset := f.append(batchOf(&recordbatch.Producer{ID: id}, "a")); offset != id {
					t.Fatalf("producer %d: got offset %d", id, offset)
				}
			}
		}
		send()
		// These push the producers' batches behind a snapshot.
		for range 5 {
			f.append(batchOf(nil, fmt.Sprintf("%1000000d", 0)))
		}
		f.append(batchOf(nil, "last"))
		for range 2 { // From the open ledger, and then from the checkpoint.
			f.restart()
			send()
		}
		f.append(batchOf(nil, "more"))
		f.restart()
		if got := f.readFrom(0, 1<<20); len(got) != producers+7 {
			t.Errorf("read %d records, want %d", len(got), producers+7)
		}
		f.eventually("only two segments and the last checkpoint have ledgers", func() bool { return f.keys("ledgers/") == 3 })
	})
}

func TestFormerOwnerAcknowledgesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, nil)
		producer := &recordbatch.Producer{ID: 5}
		f.append(batchOf(producer, "a"))
		old, stale := f.broker, f.partition()
		f.broker = f.AddBroker(clustertest.Broker(2))
		f.Sync()

		// The old owner is cut off from etcd and the other broker, with an entry on its way.
		f.gate.close()
		late := start(stale, batchOf(nil, "late"))
		old.Store.SetAvailable(false)
		f.Cut(f.broker.Node, old.Node, true)
		if end := f.offsets().End; end != 1 {
			t.Fatalf("the new owner's end is %d, want 1", end)
		}
		f.gate.open()
		if offset := f.append(batchOf(producer, "a")); offset != 0 {
			t.Errorf("a retry at the new owner got offset %d, want 0", offset)
		}
		f.append(batchOf(nil, "b", "c"))
		if _, err := late.wait(t.Context()); !errors.Is(err, partition.ErrNotOwner) {
			t.Errorf("append at the old owner: got %v, want ErrNotOwner", err)
		}
		if _, err := old.Partitions.Lookup(f.id()); !errors.Is(err, partition.ErrNotOwner) {
			t.Errorf("look-up at the old owner: got %v, want ErrNotOwner", err)
		}
		if epoch, end, err := f.partition().EpochEnd(t.Context(), 0); epoch != 0 || end != 1 || err != nil || f.partition().EpochAt(1) != 1 {
			t.Errorf("epoch 0 ends at %d (epoch %d, %v), and offset 1 has epoch %d", end, epoch, err, f.partition().EpochAt(1))
		}
	})
}

func TestFormerOwnerStrandsNoConsumer(t *testing.T) {
	for name, written := range map[string]int{"open ledger": 1, "idle": 0} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFixture(t, nil)
				f.fill(written)
				f.offsets()
				old, stale := f.broker, f.partition()
				f.broker = f.AddBroker(clustertest.Broker(2))
				f.Sync()
				old.Store.SetAvailable(false)
				f.Cut(f.broker.Node, old.Node, true)
				f.fill(2)
				if _, _, err := stale.Read(t.Context(), int64(written)+1, oneBatch); !errors.Is(err, partition.ErrNotOwner) {
					t.Errorf("an offset that only the new owner has: got %v, want ErrNotOwner", err)
				}
				f.eventually("the old owner gives up", func() bool {
					_, err := stale.Offsets()
					return errors.Is(err, partition.ErrNotOwner)
				})
			})
		})
	}
}

func TestOpenLedgerGrowsWhileEtcdIsAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, policies{"ledger.max-size": "64KiB"})
		f.fill(1)
		f.Store.SetAvailable(false)
		for range 4 {
			time.Sleep(20 * time.Second)
			f.fill(1)
		}
		if got := f.readFrom(0, 1); len(got) != 5 {
			t.Errorf("read %d records, want 5", len(got))
		}
		f.Store.SetAvailable(true)
		f.fill(2)
		f.awaitTiers("[hot open]")
	})
}

func TestBacklogIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, nil)
		p := f.partition()
		f.Store.SetAvailable(false)
		large := batchOf(nil, string(make([]byte, 1<<20)))
		var last *pending
		for range 70 {
			last = start(p, large) // Nothing is written, so they can share their bytes.
		}
		if !last.answered() || !errors.Is(last.err, partition.ErrUnavailable) {
			t.Errorf("past the limit: answered %v with %v, want ErrUnavailable", last.answered(), last.err)
		}
	})
}
