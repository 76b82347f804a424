package load

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// replayTime bounds the filling of a topic, and one replay of it.
const replayTime = 20 * time.Minute

// Stored is a topic that has been filled, and the account of its records.
type Stored struct {
	Target
	Records int64
	Sum     uint64
}

// Fill writes that many bytes of 1 KiB records, as Bulk does.
func Fill(ctx context.Context, target Target, bytes int64) (*Stored, error) {
	r := newRun(ctx, target, replayTime)
	defer r.close()
	producer, err := r.producer(bulkLinger)
	if err != nil {
		return nil, err
	}
	promise := r.onAcknowledged
	for i := 0; int64(i) < bytes/largeValueBytes && r.ctx.Err() == nil; i++ {
		producer.Produce(r.ctx, &kgo.Record{Partition: int32(i % r.Partitions), Value: randomValue(largeValueBytes)}, promise)
	}
	err = r.flush(producer)
	return &Stored{Target: target, Records: r.acknowledged.count.Load(), Sum: r.acknowledged.sum.Load()}, err
}

// Count reads a topic that another program has filled, and fails unless it has that many records.
func Count(ctx context.Context, target Target, records int64) error {
	r := newRun(ctx, target, 0)
	defer r.close()
	consumer, err := r.client(kgo.ConsumeTopics(r.Topic))
	var read int64
	for err == nil && read < records {
		fetches := consumer.PollFetches(r.ctx)
		read, err = read+int64(fetches.NumRecords()), fetches.Err()
	}
	if err != nil || read != records {
		return errors.Join(fmt.Errorf("%d records of %d were read back", read, records), err)
	}
	return nil
}

// Replayed is how a replay went. Both figures count from the making of its consumer.
type Replayed struct {
	BytesPerSecond float64
	First          time.Duration // Until the first record.
}

// Replay reads all the records with one new consumer, and checks them. Above zero, bytesPerSecond holds it back.
// If the context ends first, it returns that error with the speed until then.
func (s *Stored) Replay(ctx context.Context, bytesPerSecond float64) (replayed Replayed, err error) {
	r := newRun(ctx, s.Target, replayTime)
	defer r.close()
	began := time.Now()
	consumer, err := r.client(kgo.ConsumeTopics(s.Topic), kgo.FetchMaxWait(500*time.Millisecond))
	if err != nil {
		return replayed, err
	}
	for err == nil && r.read.count.Load() < s.Records {
		fetches := consumer.PollFetches(r.ctx)
		if err = fetches.Err(); replayed.First == 0 && !fetches.Empty() {
			replayed.First = time.Since(began)
		}
		fetches.EachRecord(r.read.add)
		bytes := float64(r.read.count.Load() * largeValueBytes)
		if bytesPerSecond > 0 {
			sleep(r.ctx, time.Duration(bytes/bytesPerSecond*float64(time.Second))-time.Since(began))
		}
		replayed.BytesPerSecond = bytes / time.Since(began).Seconds()
	}
	if err == nil && (r.read.count.Load() != s.Records || r.read.sum.Load() != s.Sum) {
		err = fmt.Errorf("the %d records read back are not the %d that were acknowledged", r.read.count.Load(), s.Records)
	}
	return replayed, err
}
