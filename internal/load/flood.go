package load

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// floodBatchBytes is four times Java's default. With franz-go's own, one request would use up
	// several seconds of a small quota, and a round could fall between two.
	floodBatchBytes = 64 << 10
	// A slow consumer asks each broker for slowFetchBytes, and reads slowReadBytes of them every slowReadPause.
	slowFetchBytes = 8 << 20
	slowReadBytes  = 4 << 10
	slowReadPause  = 50 * time.Millisecond
)

// Flooders are clients that send 1 KiB records as fast as they are taken, and others that can hardly read them.
type Flooders struct {
	Producers int
	// BufferedRecords is for each producer. It bounds how long a throttled one takes to finish.
	BufferedRecords int
	SlowConsumers   int
}

// Flood runs the flooders for as long as beside runs. It gives beside a function that returns the bytes
// acknowledged so far.
func Flood(ctx context.Context, target Target, timing Timing, f Flooders, beside func(sentBytes func() int64) error) error {
	r := newRun(ctx, target, timing.Ramp+timing.Measure)
	defer r.close()
	if _, err := r.producers(1, 0); err != nil {
		return err
	}
	var producers []*kgo.Client
	for range f.Producers {
		producer, err := r.producer(bulkLinger, kgo.ProducerBatchMaxBytes(floodBatchBytes), kgo.MaxBufferedRecords(f.BufferedRecords))
		if err != nil {
			return err
		}
		producers = append(producers, producer)
	}
	slow := newRun(r.ctx, target, timing.Ramp+timing.Measure)
	defer slow.close()
	for range f.SlowConsumers {
		if err := slow.dawdle(); err != nil {
			return err
		}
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
	slow.close()
	senders.Wait()
	if err != nil {
		return err
	}
	return r.consume(nil)
}

// dawdle starts a consumer on slow connections. What it gets does not count, and the server may hang up on it.
func (r *run) dawdle() error {
	consumer, err := r.client(kgo.ConsumeTopics(r.Topic), kgo.FetchMaxBytes(slowFetchBytes),
		kgo.Dialer(func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, addr)
			return slowConn{conn}, err
		}))
	if err == nil {
		r.readers.Go(func() {
			for r.ctx.Err() == nil {
				consumer.PollFetches(r.ctx)
			}
		})
	}
	return err
}

type slowConn struct{ net.Conn }

func (c slowConn) Read(p []byte) (int, error) {
	time.Sleep(slowReadPause)
	return c.Conn.Read(p[:min(len(p), slowReadBytes)])
}
