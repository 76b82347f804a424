package kafkaproto

import (
	"context"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestRealClientReadsACompactedTopic(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		b := tc.add(t, 1)
		b.namespace(t, "acme/prod", nil)
		b.dial(t, "acme/prod/admin").createTopic("state", 1, "cleanup.policy", "compact", "segment.ms", "100", "delete.retention.ms", "10000")
		client := func(options ...kgo.Opt) *kgo.Client {
			dial := func(ctx context.Context, _, addr string) (net.Conn, error) { return tc.Network.Dial(ctx, addr) }
			return b.client(t, append(options, kgo.ClientID("acme/prod/app"), kgo.Dialer(dial), kgo.DefaultProduceTopic("state"))...)
		}
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
		defer cancel()
		producer, sentAt := client(kgo.ProducerBatchCompression(kgo.SnappyCompression())), time.Now()
		value := fmt.Appendf(nil, "%500d", 1)
		record := func(key string, value []byte) *kgo.Record {
			return &kgo.Record{Key: []byte(key), Value: value, Timestamp: sentAt}
		}
		check(t, producer.ProduceSync(ctx, record("a", value), record("b", value), record("c", value), record("a", value), record("c", nil)).FirstErr())
		check(t, producer.ProduceSync(ctx, record("d", nil)).FirstErr())

		consume := func(from int64, count int) (got string) {
			consumer := client(kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{"state": {0: kgo.NewOffset().At(from)}}))
			for count > 0 {
				fetches := consumer.PollFetches(ctx)
				check(t, fetches.Err())
				for r := range fetches.RecordsAll() {
					got, count = got+fmt.Sprintf("%s@%d ", r.Key, r.Offset), count-1
					equal(t, "timestamp", r.Timestamp.UnixMilli(), sentAt.UnixMilli())
				}
			}
			return got
		}
		time.Sleep(3 * time.Second)
		equal(t, "with tombstones", consume(0, 4), "b@1 a@3 c@4 d@5 ")
		time.Sleep(15 * time.Second)
		check(t, producer.ProduceSync(ctx, record("e", value)).FirstErr())
		equal(t, "past the horizon", consume(2, 2), "a@3 e@6 ")
		equal(t, "from an emptied end", consume(4, 1), "e@6 ")
	})
}
