package kafkaproto

import (
	"context"
	"fmt"
	"math"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/terrace/terrace/tenancy"
)

// franz-go's default request has a batch of 1 MB for each partition, so one to each broker is half
// a minute of this quota. The clock is the test's own, so the rate is checked from both sides.
func TestARateHoldsForLargeBatchesAcrossBrokers(t *testing.T) {
	const quotaBytes, partitions, valueBytes = 200_000, 6, 10_000
	const span = 50 * time.Second
	withQuotas(t, nil, func(t *testing.T, b *testBroker) {
		b.cluster.add(t, 2)
		b.cluster.add(t, 3)
		c, records := b.dial(t, limitedClient), int(span.Seconds())*quotaBytes/valueBytes
		c.createTopic("in", partitions)
		c.createTopic("out", partitions)
		ctx, cancel := context.WithTimeout(t.Context(), 3*span)
		defer cancel()
		dialer := kgo.Dialer(func(ctx context.Context, _, addr string) (net.Conn, error) { return b.cluster.Network.Dial(ctx, addr) })
		// They are two clients, since one that waits out a throttle sends that broker nothing else.
		producer := b.client(t, dialer, kgo.ClientID(limitedClient),
			kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()))
		consumer := b.client(t, dialer, kgo.ClientID(limitedClient))
		produce := func(topic string) error {
			sent, value := make([]*kgo.Record, records), make([]byte, valueBytes)
			for i := range sent {
				sent[i] = &kgo.Record{Topic: topic, Partition: int32(i % partitions), Value: value}
			}
			return producer.ProduceSync(ctx, sent...).FirstErr()
		}
		consume := func() (err error) {
			consumer.AddConsumeTopics("in")
			for left := records; left > 0 && err == nil; {
				fetches := consumer.PollFetches(ctx)
				left, err = left-fetches.NumRecords(), fetches.Err()
			}
			return err
		}
		check(t, produce("in"))
		b.setPolicies(t, map[string]string{"quota.produce-bytes": fmt.Sprint(quotaBytes), "quota.fetch-bytes": fmt.Sprint(quotaBytes)})
		time.Sleep(2 * time.Second)

		var running sync.WaitGroup
		for what, work := range map[string]func() error{"produced": func() error { return produce("out") }, "consumed": consume} {
			running.Go(func() {
				var err error
				rate := float64(span) / float64(timeOf(func() { err = work() }))
				t.Logf("%s at %.3f of the quota", what, rate)
				if err != nil || math.Abs(rate-1) > 0.1 {
					t.Errorf("%s: that is not within 10%%, or it failed: %v", what, err)
				}
			})
		}
		running.Wait()
	})
}

func (b *testBroker) setPolicies(t *testing.T, set map[string]string) {
	t.Helper()
	scope, err := tenancy.ParseNamespace("acme/prod")
	check(t, err)
	check(t, b.Tenancy.SetPolicies(t.Context(), scope, tenancy.Change{Set: set}))
}
