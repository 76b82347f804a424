package load

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	floodProducers = 8
	// floodBatchBytes is four times Java's default. With franz-go's own, one request would use up
	// several seconds of a small quota, and a round could fall between two.
	floodBatchBytes = 64 << 10
	// floodBufferedRecords bounds how long a throttled producer takes to finish.
	floodBufferedRecords = 1000
)

// Flood has 8 clients send 1 KiB records as fast as they are taken, for as long as beside runs. It gives beside a
// function that returns the bytes acknowledged so far.
func Flood(ctx context.Context, target Target, timing Timing, beside func(sentBytes func() int64) error) error {
	r := newRun(ctx, target, timing.Ramp+timing.Measure)
	defer r.close()
	if _, err := r.producers(1, 0); err != nil {
		return err
	}
	var producers []*kgo.Client
	for range floodProducers {
		producer, err := r.producer(bulkLinger, kgo.ProducerBatchMaxBytes(floodBatchBytes), kgo.MaxBufferedRecords(floodBufferedRecords))
		if err != nil {
			return err
		}
		producers = append(producers, producer)
	}

	var over atomic.Bool
	var senders sync.WaitGroup
	for _, producer := range producers {
		senders.Go(func() {
			promise := r.onAcknowledged
			for i := 0; !over.Load() && r.ctx.Err() == nil; i++ {
				producer.Produce(r.ctx, &kgo.Record{Partition: int32(i % r.Partitions), Value: randomValue(largeValueBytes)}, promise)
			}
			_ = r.flush(producer) // Reading back reports a failure.
		})
	}
	sleep(r.ctx, 2*timing.Ramp) // The producers fill their buffers, and the brokers divide the quota.
	err := beside(func() int64 { return r.acknowledged.count.Load() * largeValueBytes })
	over.Store(true)
	senders.Wait()
	if err != nil {
		return err
	}
	return r.consume(nil)
}
