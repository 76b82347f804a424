package kafkaproto

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"
)

// TestRealClientTransformsExactlyOnce copies a topic across two brokers, and aborts every other attempt.
func TestRealClientTransformsExactlyOnce(t *testing.T) {
	const count, perTransaction = 24, 6
	tc := newTestCluster(t)
	b := tc.add(t, 1)
	tc.add(t, 2)
	b.namespace(t, "acme/prod", map[string]string{"topics.partitions": "4"})

	for name, versions := range map[string]*kversion.Versions{"2.1": kversion.V2_1_0(), "3.7": kversion.V3_7_0(), "latest": kversion.Stable()} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
			defer cancel()
			in, out := "in-"+name, "out-"+name
			shared := []kgo.Opt{
				kgo.ClientID("acme/prod/app"), kgo.MaxVersions(versions), kgo.AllowAutoTopicCreation(), kgo.FetchMaxWait(50 * time.Millisecond),
				kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.SeedBrokers(b.addr), kgo.MetadataMinAge(10 * time.Millisecond),
			}
			plain := b.client(t, slices.Clone(shared)...)
			var want, got []string
			for i := range count {
				want = append(want, fmt.Sprintf("%02d", i))
				check(t, plain.ProduceSync(ctx, &kgo.Record{Topic: in, Key: []byte(want[i])}).FirstErr())
			}

			session, err := kgo.NewGroupTransactSession(append(shared, kgo.TransactionalID(name), kgo.ConsumerGroup(name), kgo.ConsumeTopics(in))...)
			check(t, err)
			defer session.Close()
			for copied, attempt := 0, 0; copied < count; attempt++ {
				fetches := session.PollRecords(ctx, perTransaction)
				check(t, fetches.Err())
				check(t, session.Begin())
				var copies []*kgo.Record
				for r := range fetches.RecordsAll() {
					copies = append(copies, &kgo.Record{Topic: out, Key: r.Key})
				}
				check(t, session.ProduceSync(ctx, copies...).FirstErr())
				committed, err := session.End(ctx, kgo.TransactionEndTry(attempt%2 == 1))
				check(t, err)
				if committed {
					copied += len(copies)
				}
			}

			plain.AddConsumeTopics(out)
			for len(got) < count {
				fetches := plain.PollFetches(ctx)
				check(t, fetches.Err())
				fetches.EachRecord(func(r *kgo.Record) { got = append(got, string(r.Key)) })
			}
			slices.Sort(got)
			equal(t, "copies", fmt.Sprint(got), fmt.Sprint(want))
			_, epoch, err := session.Client().ProducerID(ctx)
			check(t, err)
			equal(t, "each transaction has its own epoch", epoch > 0, name == "latest")
		})
	}
}
