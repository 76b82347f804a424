package kafkaproto

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/recordbatch"
)

// Tests of small requests that ask for much memory or time.

func repeatedProduce(topic testTopic, batch []byte, times int) *kmsg.ProduceRequest {
	req := produceRequest(topic, 0, batch)
	for range times - 1 {
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, req.Topics[0].Partitions[0])
	}
	return req
}

func zstdBatch(valueBytes int) recordbatch.Batch {
	return batchWith(recordbatch.BuildOptions{Codec: recordbatch.Zstd}, strings.Repeat("x", valueBytes))
}

func TestBatchesThatGrowCountAsTheirRequestsMemory(t *testing.T) {
	tc := newTestCluster(t)
	tc.memoryBytes = 2 << 20 // A namespace's share of Produce is then 384 KiB.
	c := tc.add(t, 1).dial(t, "app")
	topic := c.createTopic("plain", 1, "compression.type", "uncompressed")

	replies := call[*kmsg.ProduceResponse](c, repeatedProduce(topic, zstdBatch(100<<10), 6)).Topics[0].Partitions
	for i, want := range []*kerr.Error{nil, nil, nil, kerr.NotEnoughReplicas, kerr.NotEnoughReplicas, kerr.NotEnoughReplicas} {
		wantCode(t, replies[i].ErrorCode, want)
	}
	alone := c.tryProduce(produceRequest(topic, 0, zstdBatch(500<<10)))
	wantCode(t, alone.ErrorCode, nil)
	equal(t, "offset of a batch larger than the share", alone.BaseOffset, 3)
}

func TestNothingIsDecompressedForAnOverdueRequest(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		b := tc.add(t, 1)
		c := b.dial(t, "app")
		topic := c.createTopic("orders", 1)
		namespace, err := b.Tenancy.Route(cluster.DefaultListener, "app")
		check(t, err)
		all, err := b.server.memory.produce.acquire(t.Context(), namespace.ID, 1<<30)
		check(t, err)

		// Its elements pass the allowance, so it waits for memory with its clock running.
		req := repeatedProduce(topic, []byte{}, 300)
		req.Topics[0].Partitions[0].Records, req.TimeoutMillis = zstdBatch(100), 1000
		c.send(req)
		time.Sleep(2 * time.Second)
		all.release()
		wantCode(t, receive[*kmsg.ProduceResponse](c).Topics[0].Partitions[0].ErrorCode, kerr.RequestTimedOut)
		equal(t, "next offset", c.produce(topic, 0, "first"), 0)
	})
}

func TestProduceReplyExplainsOnlyItsFirstFailures(t *testing.T) {
	c := newTestBroker(t).dial(t, "nobody/nowhere/"+strings.Repeat("x", 900))
	explained := 0
	for _, p := range call[*kmsg.ProduceResponse](c, repeatedProduce(testTopic{}, nil, 1000)).Topics[0].Partitions {
		wantCode(t, p.ErrorCode, kerr.TopicAuthorizationFailed)
		if p.ErrorMessage != nil {
			explained++
		}
	}
	equal(t, "messages", explained, maxExplained)
}

func TestLargeRepliesWaitForMemory(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		b := tc.add(t, 1)
		m := b.server.memory
		m.waitingReplies.limit = 4 // A share of 3.
		unread, err := m.replies.acquire(t.Context(), 0, 1<<30)
		check(t, err)

		req := &kmsg.FindCoordinatorRequest{Version: 4, CoordinatorKeys: make([]string, 4000)}
		ask := func() *rawClient {
			c := b.dial(t, "nobody/nowhere/app") // Each key gets the reason for its refusal.
			c.send(req)
			time.Sleep(time.Second)
			return c
		}
		waiting := []*rawClient{ask(), ask(), ask()}
		equal(t, "memory of replies", m.replies.usedBytes(), m.replies.share())
		ask().wantClosed()
		b.dial(t, "nobody/nowhere/app").metadata("small")

		unread.release()
		for _, c := range waiting {
			equal(t, "answers", len(receive[*kmsg.FindCoordinatorResponse](c).Coordinators), len(req.CoordinatorKeys))
		}
	})
}
