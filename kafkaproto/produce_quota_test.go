package kafkaproto

import (
	"encoding/binary"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/internal/usage"
)

func TestAPausedNamespaceIsToldWhyAndStillReads(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		tc.configure = func(b *testBroker, o *Options) {
			o.Storage = usage.New(usage.Options{
				Tenancy: b.Tenancy, Cluster: b.Cluster, Ledgers: b.Ledgers, Partitions: b.Partitions, Groups: o.Groups,
				Peers: b.Node.Server, Caller: b.Node.Caller,
			})
			t.Cleanup(o.Storage.Close)
		}
		b := tc.add(t, 1)
		b.namespace(t, "acme/prod", nil)
		c := b.dial(t, limitedClient)
		topic, id := c.createTopic("orders", 1), c.producerID()
		first, second := sequenced(topic, id, 0, 0, "a"), sequenced(topic, id, 0, 1, "b")
		time.Sleep(3 * time.Second) // For the first measurement.
		wantCode(t, c.tryProduce(first).ErrorCode, nil)

		b.setPolicies(t, map[string]string{"writes.paused": "on"})
		synctest.Wait()
		resp := call[*kmsg.ProduceResponse](c, second)
		if refused := resp.Topics[0].Partitions[0]; refused.ErrorCode == 0 || resp.ThrottleMillis == 0 {
			t.Fatalf("a paused namespace got the code %d, and a throttle time of %d", refused.ErrorCode, resp.ThrottleMillis)
		}
		wantMessage(t, resp.Topics[0].Partitions[0].ErrorMessage, "paused")
		wantAbout(t, "time for a retry of what is stored", timeOf(func() { wantCode(t, c.tryProduce(first).ErrorCode, nil) }), millis(resp.ThrottleMillis))
		c.wantFetch(fetchRequest(topic, 0), "0:a", millis(resp.ThrottleMillis))

		b.setPolicies(t, map[string]string{"writes.paused": "off"})
		time.Sleep(3 * time.Second)
		equal(t, "offset after the pause", c.tryProduce(second).BaseOffset, 1)
	})
}

func TestARestoredTopicRefusesRecordsUntilItIsTakenOver(t *testing.T) {
	withQuotas(t, nil, func(t *testing.T, b *testBroker) {
		namespace, topic := b.namespace(t, "acme/restored", nil), testTopic{"orders", [16]byte{1: 7}}
		check(t, b.Cluster.AttachTopic(t.Context(), topic.id, cluster.TopicSpec{Namespace: namespace.ID, Name: topic.name, Partitions: 1}))
		time.Sleep(time.Second)
		c := b.dial(t, "acme/restored/app")
		refused := c.tryProduce(produceRequest(topic, 0, batchOf("a")))
		wantCode(t, refused.ErrorCode, kerr.PolicyViolation)
		wantMessage(t, refused.ErrorMessage, "read-only")

		check(t, b.Cluster.TakeOverTopic(t.Context(), topic.id))
		time.Sleep(time.Second)
		equal(t, "offset", c.produce(topic, 0, "b"), 0)
	})
}

func TestCommitsAreFetchedInKafkasFormat(t *testing.T) {
	for _, tailBytes := range []int64{1 << 20, 1} {
		inBubble(t, func(t *testing.T, tc *testCluster) {
			tc.TailBytes = tailBytes
			c := tc.add(t, 1).dial(t, "app")
			topic := c.createTopic("orders", 1)
			c.findCoordinator(4, "readers")
			wantCode(t, c.commitOffset(9, commitRequest("readers", topic, 0, 41)), nil)
			if tailBytes == 1 {
				c.evictTails()
			}
			offsets := testTopic{name: "__consumer_offsets"}
			req := fetchRequest(offsets, make([]int64, len(c.metadata(offsets.name).Topics[0].Partitions))...)
			for range 2 { // The first reading must leave the cache as it was.
				var committed []int64
				for _, p := range call[*kmsg.FetchResponse](c, req).Topics[0].Partitions {
					for data := p.RecordBatches; len(data) > 0; {
						batch, rest, err := recordbatch.Parse(data)
						check(t, err)
						for record, err := range batch.Records() {
							check(t, err)
							var key kmsg.OffsetCommitKey
							var value kmsg.OffsetCommitValue
							if len(record.Key) > 2 && binary.BigEndian.Uint16(record.Key) == 1 {
								check(t, key.ReadFrom(record.Key))
								check(t, value.ReadFrom(record.Value))
								equal(t, "key", key.Group+" "+key.Topic, "readers orders")
								committed = append(committed, value.Offset)
							}
						}
						data = rest
					}
				}
				if len(committed) != 1 || committed[0] != 41 {
					t.Fatalf("the topic shows the commits %v", committed)
				}
			}
		})
	}
}
