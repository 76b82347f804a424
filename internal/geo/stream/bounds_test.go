package stream

import (
	"strings"
	"testing"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/recordbatch"
)

// The clock is fake, so an append that takes no time has waited for nothing but its own bookie.
func TestARemoteThatHangsCostsBoundedMemoryAndNoProducersTime(t *testing.T) {
	const (
		oneWay      = 40 * time.Millisecond
		memoryBytes = 2 << 20 // What the least --memory-limit gives.
		batches     = windowBytes>>19 + 4
	)
	inWorld(t, layout{clusters: two, oneWay: oneWay, memoryBytes: memoryBytes}, func(w *world) {
		a, b := w.sites["a"], w.sites["b"]
		w.putInTurn("a1")
		b.Bookies[0].SetHung(true)
		batch := recordbatch.Build([]recordbatch.Record{{Timestamp: time.Now().UnixMilli(), Value: make([]byte, 1<<19-100)}}, recordbatch.BuildOptions{})
		began := time.Now()
		for range batches {
			a.append(0, batch)
		}
		if took := time.Since(began); took > 0 {
			w.Errorf("the producer waited for %v", took)
		}
		time.Sleep(3 * oneWay)
		if sent := a.sentBytes.Load(); sent < windowBytes-readBytes || sent > windowBytes+maxMessageBytes {
			w.Errorf("%d bytes were sent with no credit", sent)
		}
		if held := b.any().Partitions.PendingBytes()[b.namespace]; held == 0 || held > memoryBytes/2 {
			w.Errorf("the receiver holds %d bytes", held)
		}

		// More than a window, through the least memory, in one round trip.
		b.Bookies[0].SetHung(false)
		time.Sleep(2*oneWay + time.Millisecond)
		if end := b.offsets(0).End; end != 1+batches {
			w.Errorf("the copy ends at %d, want %d", end, 1+batches)
		}
	})
}

func TestReceivedBatchesTakeNoRoomFromLocalOnes(t *testing.T) {
	l := activePair
	l.prepare = func(s *site) { s.PendingBytes = 64 << 10 }
	inWorld(t, l, func(w *world) {
		a, b := w.sites["a"], w.sites["b"]
		w.putInTurn("b1")
		b.Bookies[0].SetHung(true)
		a.put(strings.Repeat("x", 256<<10))
		w.eventually("it awaits the bookie", func() bool { return b.any().Partitions.PendingBytes()[b.namespace] > 0 })
		outcome := make(asideObserver, 1)
		b.must(0, func(p *partition.Partition) error {
			p.Append(batchOf(recordbatch.BuildOptions{}, "b2"), bookie.ClassNormal, outcome)
			return nil
		})
		b.Bookies[0].SetHung(false)
		w.check(outcome.await(w.Context(), 1))
	})
}

func TestAStalledStreamHoldsNoneOfItsRemotesReads(t *testing.T) {
	inWorld(t, layout{clusters: two, partitions: slowWorkers}, func(w *world) {
		a, b := w.sites["a"], w.sites["b"]
		w.cut("a", "b", true)
		value := strings.Repeat("x", 8<<10)
		for index := range w.partitions {
			a.append(index, batchOf(recordbatch.BuildOptions{}, value))
		}
		a.restart(1) // The tail cache has none of them now.
		stall := make(chan struct{})
		a.stall.Store(&stall)
		w.cut("a", "b", false)

		reads := func() int { return len(a.any().streams.allLinks()[0].reads) }
		w.eventually("reads wait for the stream", func() bool { return len(a.statuses()) > 0 && a.statuses()[0].Flowing > 0 && reads() > 0 })
		if time.Sleep(2 * turnPatience); reads() > 0 || a.statuses()[0].Records != slowWorkers {
			w.Errorf("the stream holds %d reads, and stands at %+v", reads(), a.statuses())
		}
		close(stall)
		w.settle()
		for index := range w.partitions {
			if got := b.read(index).values(); len(got) != 1 || got[0] != value {
				w.Errorf("partition %d has %d records", index, len(got))
			}
		}
	})
}
