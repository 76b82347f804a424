package partition_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/partition/partitiontest"
	"github.com/terrace/terrace/internal/recordbatch"
)

// txnProducer writes transactions as a coordinator's client would.
type txnProducer struct {
	*fixture
	recordbatch.Producer
}

func (p *txnProducer) guard() partition.TxnGuard {
	guard, _, err := p.partition().TxnGuard(p.t.Context(), p.ID, p.Epoch)
	p.check(err)
	return guard
}

func (p *txnProducer) sendWith(guard partition.TxnGuard, record recordbatch.Record) (int64, error) {
	record.Timestamp = time.Now().UnixMilli()
	batch := recordbatch.Build([]recordbatch.Record{record}, recordbatch.BuildOptions{Producer: &p.Producer, Transactional: true})
	result, err := partition.Wait(p.t.Context(), func(done partition.AppendObserver) {
		p.partition().AppendTxn(batch, bookie.ClassNormal, guard, done)
	})
	if err == nil {
		p.Sequence++
	}
	return result.BaseOffset, err
}

func (p *txnProducer) send(value string) int64 {
	p.t.Helper()
	offset, err := p.sendWith(p.guard(), recordbatch.Record{Value: []byte(value)})
	p.check(err)
	return offset
}

func (f *fixture) mark(marker partition.Marker, bumped bool) error {
	_, err := partition.Wait(f.t.Context(), func(done partition.AppendObserver) { f.partition().AppendMarker(marker, bumped, done) })
	return err
}

func (p *txnProducer) end(commit bool) {
	p.t.Helper()
	p.check(p.mark(partition.Marker{ProducerID: p.ID, ProducerEpoch: p.Epoch, Commit: commit}, false))
}

// readCommitted filters as a Kafka client does, one read at a time.
func (f *fixture) readCommitted(offset int64, maxBytes int) (records []recordbatch.Record) {
	f.t.Helper()
	for end := f.offsets().LastStable; offset < end; {
		var aborted []partition.AbortedTxn
		batches, _, err := f.partition().Read(f.t.Context(), offset, partition.Limit{Bytes: maxBytes, AtLeastOne: true, Committed: true, Aborted: &aborted})
		if f.check(err); len(batches) == 0 {
			f.t.Fatalf("nothing at offset %d, below the last stable offset %d", offset, end)
		}
		hidden := map[int64]bool{}
		for _, batch := range batches {
			aborted = slices.DeleteFunc(aborted, func(txn partition.AbortedTxn) bool {
				begun := txn.FirstOffset <= batch.LastOffset()
				hidden[txn.ProducerID] = hidden[txn.ProducerID] || begun
				return begun
			})
			if marker, err := partition.ParseMarker(batch); err == nil && !marker.Commit {
				delete(hidden, marker.ProducerID)
			}
			for record, err := range batch.Records() {
				if f.check(err); !batch.IsControl() && !hidden[batch.ProducerID()] && record.Offset >= offset {
					records = append(records, record)
				}
			}
			offset = batch.LastOffset() + 1
		}
	}
	return records
}

func TestTransactionsAgainstModel(t *testing.T) {
	forEachLayout(t, func(f *fixture, random *rand.Rand, between func(*fixture)) {
		var (
			producers = []*txnProducer{{f, recordbatch.Producer{ID: 1}}, {f, recordbatch.Producer{ID: 2}}, {f, recordbatch.Producer{ID: 3}}}
			open      = make([][]int64, len(producers))
			committed []int64
		)
		for step := range 90 {
			if i := random.IntN(len(producers)); random.IntN(3) > 0 {
				open[i] = append(open[i], producers[i].send(fmt.Sprintf("%*d", random.IntN(24<<10), step)))
			} else {
				commit := random.IntN(2) == 0
				if producers[i].end(commit); commit {
					committed = append(committed, open[i]...)
				}
				open[i] = nil
			}
			if step%6 != 5 {
				continue
			}
			between(f)
			stable := slices.Min(append(slices.Concat(open...), f.offsets().End))
			if got := f.offsets().LastStable; got != stable {
				f.t.Fatalf("step %d: the last stable offset is %d, want %d", step, got, stable)
			}
			from := random.Int64N(stable + 1)
			want := slices.DeleteFunc(slices.Sorted(slices.Values(committed)), func(offset int64) bool { return offset < from || offset >= stable })
			got := f.readCommitted(from, random.IntN(100<<10))
			if !slices.EqualFunc(got, want, func(record recordbatch.Record, offset int64) bool { return record.Offset == offset }) {
				f.t.Fatalf("step %d, from offset %d: read %d records, want those at %v", step, from, len(got), want)
			}
		}
	})
}

func TestOpenTransactionHoldsBackOffload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		set := policies{"ledger.max-size": "64KiB", "offload.store": "local", "offload.deletion-lag": "0"}
		f := newFixture(t, set, func(c *partitiontest.Cluster) { c.TailBytes = 1 })
		p := &txnProducer{f, recordbatch.Producer{ID: 1}}
		f.fill(3)
		p.send("aborted")
		f.fill(3)
		_, err := f.broker.Partitions.Remote().Offload(t.Context(), f.topic, true)
		if time.Sleep(time.Minute); err != nil || f.tiers() != "[cold hot hot]" {
			t.Fatalf("got tiers %s, %v", f.tiers(), err)
		}
		p.end(false)
		f.awaitTiers("[cold cold cold open]")
		if got := f.readCommitted(0, 1); len(got) != 6 {
			t.Errorf("read %d records, want 6", len(got))
		}
	})
}

func TestTransactionIsStableOnlyOnceItsMarkerIsDurable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, nil)
		(&txnProducer{f, recordbatch.Producer{ID: 1}}).send("a")
		f.gate.close()
		marker := &pending{done: make(chan struct{})}
		f.partition().AppendMarker(partition.Marker{ProducerID: 1, Commit: true}, false, marker)
		synctest.Wait()
		if batches, offsets, err := f.partition().ReadTail(nil, 0, partition.Limit{AtLeastOne: true, Committed: true}); len(batches) > 0 || offsets.LastStable != 0 || err != nil {
			t.Errorf("before the fsync: read %d batches, with %+v, %v", len(batches), offsets, err)
		}
		f.gate.open()
		if _, err := marker.wait(t.Context()); err != nil || f.offsets().LastStable != 2 {
			t.Errorf("after it: %+v, %v", f.offsets(), err)
		}
	})
}

func TestStragglersCannotJoinOrEndTheNextTransaction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, nil)
		p := &txnProducer{f, recordbatch.Producer{ID: 1}}
		want := func(what string, got, want error) {
			t.Helper()
			if !errors.Is(got, want) {
				t.Errorf("%s: got %v, want %v", what, got, want)
			}
		}
		_, err := p.sendWith(partition.TxnGuard{}, recordbatch.Record{})
		want("a batch with no guard", err, partition.ErrInvalidTxnState)
		early := p.guard()
		p.send("a")
		_, err = f.partition().AppendWait(t.Context(), batchOf(&p.Producer, "plain"), bookie.ClassNormal)
		want("a plain batch in a transaction", err, partition.ErrInvalidTxnState)
		p.end(false)
		_, err = p.sendWith(early, recordbatch.Record{})
		want("a batch verified before the abort", err, partition.ErrInvalidTxnState)

		p.send("b")
		bump := partition.Marker{ProducerID: 1, ProducerEpoch: 1, Commit: true, CoordinatorEpoch: 4}
		want("a bumped marker", f.mark(bump, true), nil)
		_, err = p.sendWith(p.guard(), recordbatch.Record{})
		want("a batch of the old epoch", err, partition.ErrStaleProducerEpoch)
		p.Epoch, p.Sequence = 1, 0
		next := p.guard()
		want("its copy, between transactions", f.mark(bump, true), nil)
		first, err := p.sendWith(next, recordbatch.Record{})
		want("the next transaction", err, nil)

		f.restart()
		want("its copy, inside the next", f.mark(bump, true), partition.ErrStaleProducerEpoch)
		want("an old coordinator", f.mark(partition.Marker{ProducerID: 1, ProducerEpoch: 2, CoordinatorEpoch: 3}, true), partition.ErrCoordinatorFenced)
		states, err := f.partition().Producers(t.Context())
		if err != nil || len(states) != 1 || states[0].TxnFirstOffset != first || states[0].CoordinatorEpoch != 4 || f.offsets().LastStable != first {
			t.Errorf("got %+v, %v, with %+v; want a transaction open from %d", states, err, f.offsets(), first)
		}
	})
}
