package kafkaproto

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"
)

func (b *testBroker) client(t *testing.T, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(b.addr), kgo.MetadataMinAge(10*time.Millisecond))...)
	check(t, err)
	t.Cleanup(client.Close)
	return client
}

func describeRecord(r *kgo.Record) string {
	return fmt.Sprintf("%q %v %q %v %v", r.Key, r.Key == nil, r.Value, r.Value == nil, r.Headers)
}

// TestRealClientRoundTrip has two brokers, and a tail cache so small that most reads are from the bookie.
func TestRealClientRoundTrip(t *testing.T) {
	const partitions, count = 4, 400
	tc := newTestCluster(t)
	tc.TailBytes = 16 << 10
	b := tc.add(t, 1)
	tc.add(t, 2)
	b.namespace(t, "acme/prod", map[string]string{"topics.partitions": fmt.Sprint(partitions)})

	for topic, test := range map[string]struct {
		codec    kgo.CompressionCodec
		versions *kversion.Versions
	}{
		"none": {kgo.NoCompression(), kversion.Stable()}, "gzip": {kgo.GzipCompression(), kversion.V0_11_0()},
		"snappy": {kgo.SnappyCompression(), kversion.V2_1_0()}, "lz4": {kgo.Lz4Compression(), kversion.V2_8_0()},
		"zstd": {kgo.ZstdCompression(), kversion.V3_7_0()},
	} {
		t.Run(topic, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
			defer cancel()
			client := b.client(t, kgo.ClientID("acme/prod/app"), kgo.MaxVersions(test.versions), kgo.AllowAutoTopicCreation(),
				kgo.ProducerBatchCompression(test.codec), kgo.ProducerBatchMaxBytes(16<<10), kgo.RecordPartitioner(kgo.ManualPartitioner()))
			var sent []*kgo.Record
			var want [partitions][]string
			for i := range count {
				r := &kgo.Record{Topic: topic, Partition: int32(i % partitions)}
				if i%3 > 0 {
					r.Key, r.Value = []byte(strings.Repeat("k", i%2)), []byte(strings.Repeat(fmt.Sprint(i), i))
					r.Headers = []kgo.RecordHeader{{Key: "n", Value: []byte{byte(i)}}}
				}
				sent, want[r.Partition] = append(sent, r), append(want[r.Partition], describeRecord(r))
			}
			check(t, client.ProduceSync(ctx, sent...).FirstErr())

			client.AddConsumeTopics(topic)
			var next [partitions]int64
			for received := 0; received < count; {
				fetches := client.PollFetches(ctx)
				check(t, fetches.Err())
				for r := range fetches.RecordsAll() {
					equal(t, "offset", r.Offset, next[r.Partition])
					equal(t, "record", describeRecord(r), want[r.Partition][r.Offset])
					next[r.Partition]++
					received++
				}
			}
		})
	}
}
