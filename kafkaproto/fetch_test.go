package kafkaproto

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/bookie"
)

// summary lists a reply's partitions in order, each with the first letters of its values or its error.
func summary(t testing.TB, resp *kmsg.FetchResponse) string {
	t.Helper()
	wantCode(t, resp.ErrorCode, nil)
	var parts []string
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			text := fmt.Sprintf("%d:", p.Partition)
			if p.RecordBatches == nil {
				t.Errorf("partition %d has null records, which librdkafka rejects", p.Partition)
			}
			for _, value := range valuesIn(t, p.RecordBatches) {
				text += value[:1]
			}
			if p.ErrorCode != 0 {
				equal(t, "high watermark beside an error", p.HighWatermark, -1)
				text += kerr.TypedErrorForCode(p.ErrorCode).Message
			}
			parts = append(parts, text)
		}
	}
	return strings.Join(parts, " ")
}

// wantFetch checks a reply, and how long it took. It is for tests in a bubble.
func (c *rawClient) wantFetch(req *kmsg.FetchRequest, want string, wait time.Duration) *kmsg.FetchResponse {
	c.t.Helper()
	start := time.Now()
	resp := call[*kmsg.FetchResponse](c, req)
	equal(c.t, "reply", summary(c.t, resp), want)
	equal(c.t, "wait", time.Since(start), wait)
	return resp
}

// evictTails pushes everything out of a tail cache that has the least possible size.
func (c *rawClient) evictTails() {
	c.t.Helper()
	c.produce(c.createTopic(fmt.Sprint("evict", c.sent), 1), 0, "x")
	synctest.Wait()
}

func TestFetchLimitsInMemoryAndFromStorage(t *testing.T) {
	for name, tailBytes := range map[string]int64{"tail": 0, "stored": 1} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, tc *testCluster) {
				tc.TailBytes = tailBytes
				b := tc.add(t, 1)
				c := b.dial(t, "app")
				topic := c.createTopic("orders", 3)
				c.produce(topic, 1, "a", "b")
				c.produce(topic, 1, "c", "d")
				c.produce(topic, 2, "e", "f")
				c.evictTails()
				size := int32(len(batchOf("a", "b")))

				limited := func(total, each int32, offsets ...int64) *kmsg.FetchRequest {
					req := fetchRequest(topic, offsets...)
					req.MaxBytes, req.MaxWaitMillis = total, 0
					for i := range req.Topics[0].Partitions {
						req.Topics[0].Partitions[i].PartitionMaxBytes = each
					}
					return req
				}
				// A connection keeps a read that did not fit, and its next fetch would take that first.
				fresh := func() *rawClient { return b.dial(t, "app") }
				fresh().wantFetch(limited(1<<20, 1000, 0, 0, 0), "0: 1:abcd 2:ef", 0)
				fresh().wantFetch(limited(1<<20, 1000, 0, 3, 2), "0: 1:cd 2:", 0) // An offset inside a batch.
				fresh().wantFetch(limited(1<<20, size, 0, 0, 0), "0: 1:ab 2:ef", 0)
				fresh().wantFetch(limited(3*size-1, 1000, 0, 0, 0), "0: 1:abcd 2:", 0)
				fresh().wantFetch(limited(1, 1000, 0, 0, 0), "0: 1:ab 2:", 0) // Only the first may pass the limit.
				fresh().wantFetch(limited(0, 0, 0, 4, 0), "0: 1: 2:ef", 0)
				fresh().wantFetch(limited(1<<20, 1000, 1, -1, 0, 0),
					"0:OFFSET_OUT_OF_RANGE 1:OFFSET_OUT_OF_RANGE 2:ef 3:UNKNOWN_TOPIC_OR_PARTITION", 0)
			})
		})
	}
}

func TestAbortedTransactionsAreListedForReadCommittedOnly(t *testing.T) {
	c := newTestBroker(t).dial(t, "app")
	topic := c.createTopic("orders", 1)
	c.produce(topic, 0, "a", "b")
	req := fetchRequest(topic, 0)
	equal(t, "listed for read_uncommitted", c.fetchOne(req).AbortedTransactions != nil, false)
	req.IsolationLevel = readCommitted
	reply := c.fetchOne(req)
	equal(t, "listed for read_committed", reply.AbortedTransactions != nil, true)
	equal(t, "last stable offset", reply.LastStableOffset, 2)
}

func TestLongPoll(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		b := tc.add(t, 1)
		consumer, producer := b.dial(t, "app"), b.dial(t, "app")
		topic := producer.createTopic("orders", 2)

		req := fetchRequest(topic, 0, 0)
		req.MaxWaitMillis = 500
		consumer.wantFetch(req, "0: 1:", 500*time.Millisecond)
		req.MinBytes = 0
		consumer.wantFetch(req, "0: 1:", 0)
		consumer.wantFetch(fetchRequest(topic), "", 0)

		req.MinBytes, req.MaxWaitMillis = int32(2*len(batchOf("a"))+1), 10_000
		consumer.send(req)
		for _, value := range []string{"a", "b"} {
			producer.produce(topic, 1, value)
			consumer.wantSilence(time.Second)
		}
		start := time.Now()
		producer.produce(topic, 0, "c")
		equal(t, "reply", summary(t, receive[*kmsg.FetchResponse](consumer)), "0:c 1:ab")
		equal(t, "wait after the last produce", time.Since(start), 0)

		req.MinBytes = 1 << 20
		consumer.wantFetch(req, "0:c 1:ab", 10*time.Second)

		consumer.send(fetchRequest(topic, 1))
		synctest.Wait()
		check(t, b.Cluster.DeleteTopic(t.Context(), topic.id))
		equal(t, "reply", summary(t, receive[*kmsg.FetchResponse](consumer)), "0:UNKNOWN_TOPIC_OR_PARTITION")
	})
}

// A sessionClient numbers the requests of one fetch session.
type sessionClient struct {
	*rawClient
	topic     testTopic
	id, epoch int32
}

func (c *rawClient) openSession(req *kmsg.FetchRequest, topic testTopic, want string) *sessionClient {
	c.t.Helper()
	req.SessionEpoch, req.MaxWaitMillis = initialEpoch, 0
	return &sessionClient{rawClient: c, topic: topic, id: c.wantFetch(req, want, 0).SessionID}
}

// next moves the given partitions to new offsets.
func (s *sessionClient) next(offsets map[int32]int64) *kmsg.FetchRequest {
	s.epoch++
	req := fetchRequest(s.topic)
	req.SessionID, req.SessionEpoch, req.MaxWaitMillis = s.id, s.epoch, 100
	for index, offset := range offsets {
		topic := fetchRequest(s.topic, offset).Topics[0]
		topic.Partitions[0].Partition = index
		req.Topics = append(req.Topics, topic)
	}
	return req
}

func TestFetchSession(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		const maxWait = 100 * time.Millisecond
		b := tc.add(t, 1)
		producer := b.dial(t, "app")
		topic := producer.createTopic("orders", 4)
		producer.produce(topic, 0, "a")
		s := b.dial(t, "app").openSession(fetchRequest(topic, 0, 0, 0), topic, "0:a 1: 2:")

		s.wantFetch(s.next(nil), "0:a", 0) // It has not moved on.
		s.wantFetch(s.next(map[int32]int64{0: 1}), "", maxWait)
		producer.produce(topic, 2, "b") // Between two fetches.
		s.wantFetch(s.next(nil), "2:b", 0)

		s.send(s.next(map[int32]int64{2: 1}))
		synctest.Wait()
		producer.produce(topic, 1, "c") // During one.
		equal(t, "reply", summary(t, receive[*kmsg.FetchResponse](s.rawClient)), "1:c")

		forget := s.next(map[int32]int64{3: 0})
		forget.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: "orders", Partitions: []int32{1}}}
		s.wantFetch(forget, "3:", maxWait)
		producer.produce(topic, 1, "d")
		s.wantFetch(s.next(nil), "", maxWait)

		s.wantFetch(s.next(map[int32]int64{3: 9}), "3:OFFSET_OUT_OF_RANGE", 0)
		s.wantFetch(s.next(nil), "3:OFFSET_OUT_OF_RANGE", 0)
		s.wantFetch(s.next(map[int32]int64{3: 0}), "3:", maxWait) // The client hears that the error is over.

		wrong := s.next(nil)
		wrong.Version = 13
		wantCode(t, call[*kmsg.FetchResponse](s.rawClient, wrong).ErrorCode, kerr.FetchSessionTopicIDError)
		wantCode(t, call[*kmsg.FetchResponse](s.rawClient, s.next(nil)).ErrorCode, kerr.InvalidFetchSessionEpoch)

		closing := s.next(nil)
		closing.SessionEpoch = finalEpoch
		equal(t, "session ID", s.wantFetch(closing, "", 0).SessionID, noSession)
		wantCode(t, call[*kmsg.FetchResponse](s.rawClient, s.next(nil)).ErrorCode, kerr.FetchSessionIDNotFound)
		equal(t, "memory of sessions", b.server.memory.sessions.usedBytes(), 0)
	})
}

func TestIncrementalFetchLooksOnlyAtWhatChanged(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		const partitions = 50
		b := tc.add(t, 1)
		c := b.dial(t, "app")
		topic := c.createTopic("orders", partitions)
		open := fetchRequest(topic, make([]int64, partitions)...)
		open.SessionEpoch, open.MaxWaitMillis = initialEpoch, 100
		s := &sessionClient{rawClient: c, topic: topic, id: call[*kmsg.FetchResponse](c, open).SessionID}
		synctest.Wait()
		var session *fetchSession
		for conn := range b.server.conns {
			session = conn.fetcher.sessions[0]
		}
		before := session.passes

		c.produce(topic, 17, "a")
		s.wantFetch(s.next(nil), "17:a", 0)
		synctest.Wait()
		for key, e := range session.entries {
			equal(t, fmt.Sprint("looked at partition ", key.index), e.pass > before, key.index == 17)
		}
	})
}

func TestSessionSharesASmallReplyBetweenPartitions(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		c := tc.add(t, 1).dial(t, "app")
		topic := c.createTopic("orders", 3)
		for _, value := range []string{"a", "b"} {
			for index := range int32(3) {
				c.produce(topic, index, value)
			}
		}
		open := fetchRequest(topic, 0, 0, 0)
		open.MaxBytes = 1
		s := c.openSession(open, topic, "0:a 1: 2:")
		for i, want := range []string{"1:a", "2:a", "0:b"} {
			req := s.next(map[int32]int64{int32(i): 1})
			req.MaxBytes = 1
			s.wantFetch(req, want, 0)
		}
	})
}

func TestSessionsAreBounded(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		tc.memoryBytes = 8 * 8 * (sessionEntryBytes + 1) // A namespace's share is six entries.
		b := tc.add(t, 1)
		b.namespace(t, "acme/prod", nil)
		c := b.dial(t, "app")
		topic := c.createTopic("t", 3)
		oldest := c.openSession(fetchRequest(topic, 0), topic, "0:")
		var newest *sessionClient
		for range maxSessionsPerConn {
			newest = c.openSession(fetchRequest(topic, 0), topic, "0:")
		}
		wantCode(t, call[*kmsg.FetchResponse](c, oldest.next(nil)).ErrorCode, kerr.FetchSessionIDNotFound)

		equal(t, "session past the share", b.dial(t, "app").openSession(fetchRequest(topic, 0, 0, 0), topic, "0: 1: 2:").id, noSession)
		other := b.dial(t, "acme/prod/app")
		if theirs := other.createTopic("t", 1); other.openSession(fetchRequest(theirs, 0), theirs, "0:").id == noSession {
			t.Error("another namespace got no session")
		}
		grown := newest.next(map[int32]int64{1: 0, 2: 0, 3: 0})
		wantCode(t, call[*kmsg.FetchResponse](c, grown).ErrorCode, kerr.FetchSessionIDNotFound)
	})
}

// storedTopic has one batch in each partition, and none in the tail cache.
func storedTopic(t *testing.T, tc *testCluster, values ...string) (*rawClient, testTopic) {
	t.Helper()
	tc.TailBytes = 1
	c := tc.add(t, 1).dial(t, "app")
	topic := c.createTopic("orders", int32(len(values)))
	for i, value := range values {
		c.produce(topic, int32(i), value)
	}
	c.evictTails()
	return c, topic
}

func sleepUnlessDone(ctx context.Context, duration time.Duration) error {
	select {
	case <-time.After(duration):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func TestStoredPartitionsAreReadInParallel(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		const readTime = storedPatience / 2
		c, topic := storedTopic(t, tc, "a", "b", "c", "d")
		tc.disk.beforeReads(func(ctx context.Context, _ bookie.ReadRequest) error { return sleepUnlessDone(ctx, readTime) })
		c.wantFetch(fetchRequest(topic, 0, 0, 0, 0), "0:a 1:b 2:c 3:d", readTime)
	})
}

func TestSlowPartitionNeitherHoldsUpOthersNorStartsOver(t *testing.T) {
	// With the smaller limit, the slow read at first takes all the room in the reply.
	for _, maxBytes := range []int32{10 << 20, 1 << 20} {
		inBubble(t, func(t *testing.T, tc *testCluster) {
			const slowTime = 800 * time.Millisecond
			c, topic := storedTopic(t, tc, "slow", "quick")
			var slowLedger, slowReads atomic.Uint64
			tc.disk.beforeReads(func(_ context.Context, request bookie.ReadRequest) error {
				slowLedger.Store(uint64(request.Ledger))
				return nil
			})
			c.wantFetch(fetchRequest(topic, 0), "0:s", 0)
			tc.disk.beforeReads(func(ctx context.Context, request bookie.ReadRequest) error {
				if uint64(request.Ledger) != slowLedger.Load() {
					return nil
				}
				slowReads.Add(1)
				return sleepUnlessDone(ctx, slowTime)
			})

			req := fetchRequest(topic, 0, 0)
			req.MaxBytes = maxBytes
			c.wantFetch(req, "0: 1:q", storedPatience)
			c.wantFetch(req, "0: 1:q", 0)
			c.wantFetch(fetchRequest(topic, 0, 1), "0:s 1:", slowTime-storedPatience)
			equal(t, "slow reads", slowReads.Load(), 1)
		})
	}
}

func TestFailedReadIsRetriable(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		c, topic := storedTopic(t, tc, "a")
		tc.disk.beforeReads(func(context.Context, bookie.ReadRequest) error { return errors.New("bad sector") })
		req := fetchRequest(topic, 0)
		wantCode(t, c.fetchOne(req).ErrorCode, kerr.KafkaStorageError)
		req.Version = 5
		wantCode(t, c.fetchOne(req).ErrorCode, kerr.NotLeaderForPartition)
		tc.disk.beforeReads(nil)
		equal(t, "reply", summary(t, call[*kmsg.FetchResponse](c, req)), "0:a")
	})
}

func TestConsumerThatDoesNotReadCannotStopOthers(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		tc.memoryBytes = 4 << 20
		c, topic := storedTopic(t, tc, strings.Repeat("x", 900<<10))
		stalled := &rawClient{t: t, clientID: "app"}
		var err error
		stalled.socket, err = tc.Network.Dial(t.Context(), "default.node1.test:9092")
		check(t, err)
		defer stalled.socket.Close()
		stalled.send(fetchRequest(topic, 0))
		synctest.Wait()
		c.wantFetch(fetchRequest(topic, 0), "0:x", contendedWriteTimeout)
		stalled.wantClosed()
	})
}
