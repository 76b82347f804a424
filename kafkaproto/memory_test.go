package kafkaproto

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/tenancy"
)

// demand asks for bytes in the background. The grant arrives if it is made.
func demand(ctx context.Context, p *pool, account tenancy.NamespaceID, bytes int) chan grant {
	granted := make(chan grant, 1)
	go func() {
		if g, err := p.acquire(ctx, account, bytes); err == nil {
			granted <- g
		}
	}()
	synctest.Wait()
	return granted
}

func TestOneNamespaceCannotTakeAWholePool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &pool{limit: 100}
		giant := <-demand(t.Context(), p, 1, 1000)
		more := demand(t.Context(), p, 1, 1)
		equal(t, "grants past the share", len(more), 0)
		equal(t, "grants to another namespace", len(demand(t.Context(), p, 2, 25)), 1)

		giant.release()
		synctest.Wait()
		equal(t, "grants once there is room", len(more), 1)
		equal(t, "bytes used", p.usedBytes(), 26)
	})
}

func TestTheNamespaceThatHoldsLeastGoesFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &pool{limit: 100}
		<-demand(t.Context(), p, 1, 50)
		filler := <-demand(t.Context(), p, 2, 50)
		early, late := demand(t.Context(), p, 1, 20), demand(t.Context(), p, 3, 40)

		filler.resize(30)
		synctest.Wait()
		equal(t, "grants that overtake the waiter who holds least", len(early), 0)
		filler.release()
		synctest.Wait()
		equal(t, "grants to the one who holds least", len(late), 1)
		equal(t, "grants past the limit", len(early), 0)
	})
}

func TestAWaiterThatGivesUpMakesWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &pool{limit: 100}
		<-demand(t.Context(), p, 1, 70)
		ctx, cancel := context.WithCancel(t.Context())
		demand(ctx, p, 2, 60)
		behind := demand(t.Context(), p, 2, 10)
		equal(t, "grants out of order", len(behind), 0)

		cancel()
		synctest.Wait()
		equal(t, "grants", len(behind), 1)
		equal(t, "bytes used", p.usedBytes(), 80)
		equal(t, "contended", p.contended(), false)
	})
}

func TestRefreshesAreSharedAndNeverStale(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var written, seen, syncs atomic.Int64
		r := newRefresher(func(context.Context) error {
			syncs.Add(1)
			snapshot := written.Load()
			time.Sleep(time.Millisecond)
			seen.Store(snapshot)
			return nil
		})
		start := time.Now()
		var callers sync.WaitGroup
		for i := range 200 {
			callers.Go(func() {
				time.Sleep(time.Duration(i) * 300 * time.Microsecond)
				mine := written.Add(1)
				if r.refresh(t.Context()); seen.Load() < mine {
					t.Errorf("write %d is not seen after a refresh", mine)
				}
			})
		}
		callers.Wait()
		if most := int64(time.Since(start)/refreshInterval) + 1; syncs.Load() > most || most > 10 {
			t.Errorf("%d syncs in %v", syncs.Load(), time.Since(start))
		}
	})
}

func TestRefreshesPauseWhileTheStoreIsAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		syncs := 0
		r := newRefresher(func(ctx context.Context) error {
			syncs++
			<-ctx.Done()
			return errors.New("no store")
		})
		start := time.Now()
		for range 5 {
			r.refresh(t.Context())
		}
		equal(t, "time lost", time.Since(start), refreshTimeout)
		time.Sleep(refreshPause)
		r.refresh(t.Context())
		equal(t, "syncs", syncs, 2)
	})
}

func TestManyNamespacesThatFloodLeaveRoomForAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &pool{limit: 1000}
		for range 40 {
			for account := range tenancy.NamespaceID(4) {
				demand(t.Context(), p, account, 10)
			}
		}
		equal(t, "grants to a newcomer", len(demand(t.Context(), p, 9, 50)), 1)
	})
}

func TestReadersOfLargeCachedBatchesWaitForMemory(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		const readers, batchBytes = 6, 600 << 10
		tc.memoryBytes = 8 << 20 // A namespace has room for two such replies.
		b := tc.add(t, 1)
		c := b.dial(t, "app")
		topic := c.createTopic("orders", 1)
		c.produce(topic, 0, strings.Repeat("x", batchBytes))
		req := fetchRequest(topic, 0)
		req.MaxBytes = 1
		var clients []*rawClient
		for range readers {
			clients = append(clients, b.dial(t, "app"))
			clients[len(clients)-1].send(req)
			synctest.Wait()
		}
		equal(t, "replies in memory", b.server.memory.replies.usedBytes()/batchBytes, 2)
		for _, reader := range clients {
			equal(t, "records", len(valuesIn(t, receive[*kmsg.FetchResponse](reader).Topics[0].Partitions[0].RecordBatches)), 1)
		}
	})
}

func TestReadersOfLargeStoredBatchesTakeTurns(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		const readers, batchBytes = 6, 600 << 10
		tc.memoryBytes = 8 << 20 // A namespace has room for two such replies.
		tc.TailBytes = 1
		b := tc.add(t, 1)
		c := b.dial(t, "app")
		topic := c.createTopic("orders", 1)
		c.produce(topic, 0, strings.Repeat("x", batchBytes))
		c.evictTails()
		var reads atomic.Int64
		tc.disk.beforeReads(func(ctx context.Context, _ bookie.ReadRequest) error {
			reads.Add(1)
			return sleepUnlessDone(ctx, time.Millisecond)
		})

		req := fetchRequest(topic, 0)
		req.MaxBytes = 1 // The first batch passes any limit.
		var clients []*rawClient
		for range readers {
			clients = append(clients, b.dial(t, "app"))
			clients[len(clients)-1].send(req)
			time.Sleep(10 * time.Microsecond)
		}
		for i, reader := range clients {
			time.Sleep(time.Second)
			equal(t, "batches read", reads.Load(), int64(min(i+2, readers)))
			equal(t, "records", len(valuesIn(t, receive[*kmsg.FetchResponse](reader).Topics[0].Partitions[0].RecordBatches)), 1)
		}
	})
}
