package kafkaproto

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/recordbatch"
)

func TestProduceAndFetchInEveryVersion(t *testing.T) {
	c := newTestBroker(t).dial(t, "app")
	topic := c.createTopic("orders", 1)
	var want []string
	for i, version := range servedVersions(kmsg.Produce) {
		want = append(want, fmt.Sprint("v", version))
		req := produceRequest(topic, 0, batchOf(want[i]))
		req.Version = version
		reply := c.tryProduce(req)
		wantCode(t, reply.ErrorCode, nil)
		equal(t, "offset and append time", fmt.Sprint(reply.BaseOffset, reply.LogAppendTime), fmt.Sprint(i, -1))
	}
	for _, version := range servedVersions(kmsg.Fetch) {
		req := fetchRequest(topic, 0)
		req.Version = version
		reply := c.fetchOne(req)
		equal(t, "values", fmt.Sprint(valuesIn(t, reply.RecordBatches)), fmt.Sprint(want))
		equal(t, "high watermark", reply.HighWatermark, int64(len(want)))
		equal(t, "preferred replica", reply.PreferredReadReplica, -1)
	}
}

func TestBadBatchFailsOnlyItsPartition(t *testing.T) {
	c := newTestBroker(t).dial(t, "app")
	plain := c.createTopic("plain", 1, "max.message.bytes", "1000")
	compacted, healthy := c.createTopic("compacted", 1, "cleanup.policy", "compact"), c.createTopic("healthy", 1)
	corrupt := batchOf("value")
	corrupt[len(corrupt)-2] ^= 1
	future := recordbatch.Build([]recordbatch.Record{{Timestamp: time.Now().Add(48 * time.Hour).UnixMilli()}}, recordbatch.BuildOptions{})
	producer := &recordbatch.Producer{ID: 1}

	for i, test := range []struct {
		topic testTopic
		index int32
		batch []byte
		want  *kerr.Error
	}{
		{plain, 0, corrupt, kerr.CorruptMessage},
		{plain, 0, nil, kerr.InvalidRecord},
		{plain, 0, slices.Concat(batchOf("a"), batchOf("b")), kerr.InvalidRecord},
		{plain, 0, batchWith(recordbatch.BuildOptions{Producer: producer, Control: true}, "a"), kerr.InvalidRecord},
		{plain, 0, batchWith(recordbatch.BuildOptions{Producer: producer, Transactional: true}, "a"), kerr.TransactionalIDAuthorizationFailed},
		{plain, 0, batchOf(strings.Repeat("x", 1000)), kerr.MessageTooLarge},
		{plain, 0, future, kerr.InvalidTimestamp},
		{compacted, 0, batchOf("no key"), kerr.InvalidRecord},
		{plain, 1, batchOf("a"), kerr.UnknownTopicOrPartition},
		{plain, -1, batchOf("a"), kerr.UnknownTopicOrPartition},
		{testTopic{name: "absent"}, 0, batchOf("a"), kerr.UnknownTopicOrPartition},
	} {
		req := produceRequest(test.topic, test.index, test.batch)
		req.Topics = append(req.Topics, produceRequest(healthy, 0, batchOf("good")).Topics...)
		resp := call[*kmsg.ProduceResponse](c, req)
		bad := resp.Topics[0].Partitions[0]
		wantCode(t, bad.ErrorCode, test.want)
		equal(t, "offset of a refused batch", bad.BaseOffset, -1)
		equal(t, "records blamed", len(bad.ErrorRecords) == 1, test.topic == compacted || test.want == kerr.InvalidTimestamp)
		equal(t, "offset beside it", resp.Topics[1].Partitions[0].BaseOffset, int64(i))
	}

	badAcks := produceRequest(plain, 0, batchOf("a"))
	badAcks.Acks = 2
	wantCode(t, c.tryProduce(badAcks).ErrorCode, kerr.InvalidRequiredAcks)
	oldZstd := produceRequest(plain, 0, batchWith(recordbatch.BuildOptions{Codec: recordbatch.Zstd}, "a"))
	oldZstd.Version = firstZstdProduce - 1
	wantCode(t, c.tryProduce(oldZstd).ErrorCode, kerr.UnsupportedCompressionType)
	equal(t, "end offset", c.listOffset("plain", 0, timeLatest).Offset, 0)
}

func TestTopicSettingsShapeWhatIsStored(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		c := tc.add(t, 1).dial(t, "app")
		topic := c.createTopic("orders", 1, "message.timestamp.type", "LogAppendTime", "compression.type", "gzip")
		req := produceRequest(topic, 0, batchOf("x"))
		time.Sleep(time.Second)
		now := time.Now().UnixMilli()
		equal(t, "append time", c.tryProduce(req).LogAppendTime, now)
		stored := recordbatch.Batch(c.fetchOne(fetchRequest(topic, 0)).RecordBatches)
		equal(t, "stored", fmt.Sprint(stored.MaxTimestamp(), stored.Codec()), fmt.Sprint(now, recordbatch.Gzip))
	})
}

func (c *rawClient) producerID() int64 {
	c.t.Helper()
	resp := call[*kmsg.InitProducerIDResponse](c, kmsg.NewPtrInitProducerIDRequest())
	wantCode(c.t, resp.ErrorCode, nil)
	return resp.ProducerID
}

func sequenced(topic testTopic, id int64, epoch int16, sequence int32, values ...string) *kmsg.ProduceRequest {
	options := recordbatch.BuildOptions{Producer: &recordbatch.Producer{ID: id, Epoch: epoch, Sequence: sequence}}
	return produceRequest(topic, 0, batchWith(options, values...))
}

func TestInitProducerID(t *testing.T) {
	c := newTestBroker(t).dial(t, "app")
	seen := map[int64]bool{}
	for _, version := range servedVersions(kmsg.InitProducerID) {
		req := kmsg.NewPtrInitProducerIDRequest()
		req.Version = version
		resp := call[*kmsg.InitProducerIDResponse](c, req)
		if resp.ErrorCode != 0 || resp.ProducerID < 0 || resp.ProducerEpoch != 0 || seen[resp.ProducerID] {
			t.Fatalf("v%d: %+v", version, resp)
		}
		seen[resp.ProducerID] = true

		req.TransactionalID = new("payments") // With no timeout.
		resp = call[*kmsg.InitProducerIDResponse](c, req)
		wantCode(t, resp.ErrorCode, kerr.InvalidTransactionTimeout)
		equal(t, "producer ID", resp.ProducerID, -1)
	}
	halfGiven := &kmsg.InitProducerIDRequest{Version: 5, ProducerID: 3, ProducerEpoch: -1}
	wantCode(t, call[*kmsg.InitProducerIDResponse](c, halfGiven).ErrorCode, kerr.InvalidRequest)
}

func TestIdempotentProducer(t *testing.T) {
	c := newTestBroker(t).dial(t, "app")
	topic, id := c.createTopic("orders", 1), c.producerID()
	for range 2 { // The second time they are all retries.
		for sequence := range int32(5) {
			reply := c.tryProduce(sequenced(topic, id, 0, sequence, "x"))
			wantCode(t, reply.ErrorCode, nil)
			equal(t, "offset", reply.BaseOffset, int64(sequence))
		}
	}
	wantCode(t, c.tryProduce(sequenced(topic, id, 0, 6, "gap")).ErrorCode, kerr.OutOfOrderSequenceNumber)
	equal(t, "offset in a new epoch", c.tryProduce(sequenced(topic, id, 1, 0, "x")).BaseOffset, 5)
	wantCode(t, c.tryProduce(sequenced(topic, id, 0, 5, "stale")).ErrorCode, kerr.InvalidProducerEpoch)

	stranger := c.producerID()
	wantCode(t, c.tryProduce(sequenced(topic, stranger, 0, 1, "may have overtaken")).ErrorCode, kerr.NotLeaderForPartition)
	equal(t, "offset of a stranger's retry", c.tryProduce(sequenced(topic, stranger, 0, 1, "may have overtaken")).BaseOffset, 6)
}

func TestProduceIsPipelinedAndKeepsItsOrder(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		c := tc.add(t, 1).dial(t, "app")
		topic := c.createTopic("orders", 1)
		c.produce(topic, 0, "opens the ledger")
		unacked := produceRequest(topic, 0, batchOf("c"))
		unacked.Acks = 0

		tc.disk.holdAdds()
		c.send(
			produceRequest(topic, 0, batchOf("a")),
			produceRequest(topic, 0, nil), // Ready at once, and must wait its turn.
			produceRequest(topic, 0, batchOf("b")),
			unacked,
			listOffsetsRequest("orders", 0, timeLatest),
		)
		synctest.Wait()
		equal(t, "batches at the disk before any is durable", tc.disk.heldAdds(), 3)
		c.wantSilence(100 * time.Millisecond)

		tc.disk.releaseAdds()
		for _, want := range []int64{1, -1, 2} {
			equal(t, "offset", receive[*kmsg.ProduceResponse](c).Topics[0].Partitions[0].BaseOffset, want)
		}
		equal(t, "end offset", receive[*kmsg.ListOffsetsResponse](c).Topics[0].Partitions[0].Offset, 4)
	})
}

// wantSilence is for tests in a bubble.
func (c *rawClient) wantSilence(duration time.Duration) {
	c.t.Helper()
	check(c.t, c.socket.SetReadDeadline(time.Now().Add(duration)))
	if n, err := c.socket.Read(make([]byte, 1)); !isTimeout(err) {
		c.t.Fatalf("read %d bytes and error %v, where no reply is due", n, err)
	}
	check(c.t, c.socket.SetReadDeadline(time.Now().Add(idleTimeout)))
}

func TestPipelineIsBounded(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		c := tc.add(t, 1).dial(t, "app")
		topic := c.createTopic("orders", 1)
		c.produce(topic, 0, "opens the ledger")
		tc.disk.holdAdds()
		const sent = maxPipelined + 10
		var frames []byte
		for range sent {
			frames = append(frames, c.frame(produceRequest(topic, 0, batchOf("x")))...)
		}
		go func() { _, _ = c.socket.Write(frames) }() // A failure shows as a missing reply.
		synctest.Wait()
		equal(t, "batches at the disk", tc.disk.heldAdds(), maxPipelined)
		tc.disk.releaseAdds()
		for i := range int64(sent) {
			equal(t, "offset", receive[*kmsg.ProduceResponse](c).Topics[0].Partitions[0].BaseOffset, i+1)
		}
	})
}

func TestUnknownOutcomeIsRetriableAndARetryWaitsForTheFirstCopy(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		c := tc.add(t, 1).dial(t, "app")
		topic, id := c.createTopic("orders", 1), c.producerID()
		c.produce(topic, 0, "opens the ledger")
		tc.disk.holdAdds()

		req := sequenced(topic, id, 0, 0, "payment")
		req.TimeoutMillis = 1500
		start := time.Now()
		reply := c.tryProduce(req)
		wantCode(t, reply.ErrorCode, kerr.RequestTimedOut)
		equal(t, "offset and time", fmt.Sprint(reply.BaseOffset, time.Since(start)), "-1 1.5s")

		c.send(sequenced(topic, id, 0, 0, "payment"))
		c.wantSilence(time.Second)
		tc.disk.releaseAdds()
		equal(t, "offset of the retry", receive[*kmsg.ProduceResponse](c).Topics[0].Partitions[0].BaseOffset, 1)
		equal(t, "end offset", c.listOffset("orders", 0, timeLatest).Offset, 2)
	})
}

func TestErrorWithoutAcksClosesTheConnection(t *testing.T) {
	b := newTestBroker(t)
	c := b.dial(t, "app")
	topic := c.createTopic("orders", 1)
	lost := produceRequest(topic, 9, batchOf("a", "b", "c"))
	lost.Acks = 0
	c.send(produceRequest(topic, 0, batchOf("kept")), lost)
	wantCode(t, receive[*kmsg.ProduceResponse](c).Topics[0].Partitions[0].ErrorCode, nil)
	c.wantClosed()
	equal(t, "dropped records", testutil.ToFloat64(b.server.metrics.droppedRecords), 3)
}

func TestStoredBatchIsTheFrameItselfUnlessItWouldPinMuchMore(t *testing.T) {
	const batchBytes = 1000
	for _, test := range []struct {
		frameBytes, acceptedBytes int
		copied                    bool
	}{
		{1100, batchBytes, false},
		{24_500, 24 * batchBytes, false},
		{24_500, batchBytes, true}, // The others were refused.
		{1 << 20, 1 << 20, true},
	} {
		equal(t, fmt.Sprintf("%+v", test), pinsTooMuch(batchBytes, test.acceptedBytes, test.frameBytes), test.copied)
	}
}

func TestWrongBrokerPointsToTheOwner(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		first, second := tc.add(t, 1), tc.add(t, 2)
		c := first.dial(t, "app")
		topic := c.createTopic("orders", 1)
		before := c.metadata("orders").Topics[0].Partitions[0]
		if before.Leader != 1 {
			first, second = second, first
		}
		old, next := first.dial(t, "app"), second.dial(t, "app")
		old.produce(topic, 0, "a", "b")
		old.send(fetchRequest(topic, 2))
		synctest.Wait()

		check(t, first.Cluster.Handover(t.Context()))
		wantCode(t, receive[*kmsg.FetchResponse](old).Topics[0].Partitions[0].ErrorCode, kerr.NotLeaderForPartition)
		tc.Sync()
		after := next.metadata("orders").Topics[0].Partitions[0]
		owner := second.Cluster.Self().ID
		equal(t, "leader and epoch", fmt.Sprint(after.Leader, after.LeaderEpoch), fmt.Sprint(owner, before.LeaderEpoch+1))
		hint := fmt.Sprintf("%d %d default.node%d.test", owner, after.LeaderEpoch, owner)

		produced := call[*kmsg.ProduceResponse](old, produceRequest(topic, 0, batchOf("x")))
		p := produced.Topics[0].Partitions[0]
		wantCode(t, p.ErrorCode, kerr.NotLeaderForPartition)
		equal(t, "hint", fmt.Sprintf("%d %d %s", p.CurrentLeader.LeaderID, p.CurrentLeader.LeaderEpoch, produced.Brokers[0].Host), hint)

		stale := fetchRequest(topic, 0)
		stale.Version, stale.Topics[0].Partitions[0].CurrentLeaderEpoch = firstHintingFetch, before.LeaderEpoch
		for c, want := range map[*rawClient]*kerr.Error{old: kerr.NotLeaderForPartition, next: kerr.FencedLeaderEpoch} {
			fetched := call[*kmsg.FetchResponse](c, stale)
			f := fetched.Topics[0].Partitions[0]
			wantCode(t, f.ErrorCode, want)
			equal(t, "hint", fmt.Sprintf("%d %d %s", f.CurrentLeader.LeaderID, f.CurrentLeader.LeaderEpoch, fetched.Brokers[0].Host), hint)
		}

		equal(t, "offset on the new owner", next.produce(topic, 0, "c"), 2)
		wantEpochsToAgree(t, next, topic, before.LeaderEpoch, after.LeaderEpoch)
	})
}

// wantEpochsToAgree takes a partition with offsets 0 and 1 from one epoch, and 2 from the current one.
func wantEpochsToAgree(t *testing.T, c *rawClient, topic testTopic, old, current int32) {
	t.Helper()
	equal(t, "epoch of the old batch", recordbatch.Batch(c.fetchOne(fetchRequest(topic, 0)).RecordBatches).LeaderEpoch(), old)
	equal(t, "epoch of the new batch", recordbatch.Batch(c.fetchOne(fetchRequest(topic, 2)).RecordBatches).LeaderEpoch(), current)
	equal(t, "epoch of the start", c.listOffset(topic.name, 0, timeEarliest).LeaderEpoch, old)
	equal(t, "epoch of the end", c.listOffset(topic.name, 0, timeLatest).LeaderEpoch, current)

	epochEnd := func(version int16, believed, asked int32) kmsg.OffsetForLeaderEpochResponseTopicPartition {
		return call[*kmsg.OffsetForLeaderEpochResponse](c, &kmsg.OffsetForLeaderEpochRequest{
			Version: version, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{
				Topic: topic.name, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: believed, LeaderEpoch: asked}},
			}},
		}).Topics[0].Partitions[0]
	}
	for _, version := range servedVersions(kmsg.OffsetForLeaderEpoch) {
		for epoch, want := range map[int32]int64{old: 2, current: 3, current + 1: -1} {
			equal(t, fmt.Sprint("end of epoch ", epoch), epochEnd(version, current, epoch).EndOffset, want)
		}
	}
	wantCode(t, epochEnd(4, old, old).ErrorCode, kerr.FencedLeaderEpoch)
	wantCode(t, epochEnd(4, current+1, old).ErrorCode, kerr.UnknownLeaderEpoch)

	diverged := fetchRequest(topic, 3)
	diverged.Topics[0].Partitions[0].LastFetchedEpoch = old
	reply := c.fetchOne(diverged)
	equal(t, "divergence", fmt.Sprint(reply.DivergingEpoch.Epoch, reply.DivergingEpoch.EndOffset), fmt.Sprint(old, 2))
	diverged.Topics[0].Partitions[0].FetchOffset = 2
	equal(t, "values with no divergence", fmt.Sprint(valuesIn(t, c.fetchOne(diverged).RecordBatches)), "[c]")
}
