package load

import (
	"context"
	"encoding/binary"
	"errors"
	"math"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/time/rate"
)

const (
	largeValueBytes = 1024
	smallValueBytes = 100
	// SmallProducers is how many records Small has on their way at a time.
	SmallProducers = 64
	// connectingRecords, to as many partitions in a row, open a client's connections before the clock starts.
	connectingRecords = 6
	bulkLinger        = 5 * time.Millisecond
)

// Bulk sends 1 KiB records as fast as they are taken, while one consumer follows. It returns bytes a second.
func Bulk(ctx context.Context, target Target, timing Timing) (float64, error) {
	perSecond, err := Stream(ctx, target, timing, func(int) []byte { return randomValue(largeValueBytes) })
	return perSecond * largeValueBytes, err
}

// Stream is Bulk with the values that a function gives. It returns records a second.
func Stream(ctx context.Context, target Target, timing Timing, value func(i int) []byte) (float64, error) {
	r := newRun(ctx, target, timing.Ramp+timing.Measure)
	defer r.close()
	r.firstValue = value(0)
	producers, err := r.producers(1, bulkLinger)
	if err == nil {
		err = r.consume(nil)
	}
	if err != nil {
		return 0, err
	}

	var over atomic.Bool
	var sender sync.WaitGroup
	sender.Go(func() {
		send := r.streamer(producers[0])
		for i := 0; !over.Load(); i++ {
			send(i, value(i))
		}
	})
	// A record counts once it is read too, so a server gains nothing by starving the consumer.
	perSecond := timing.hold(r.ctx, r.read.count.Load)
	over.Store(true)
	sender.Wait()
	if err := r.flush(producers[0]); err != nil {
		return 0, err
	}
	return perSecond, r.verify()
}

// streamer returns a function that sends a producer's i-th record, and does not wait for it.
func (r *run) streamer(producer *kgo.Client) func(i int, value []byte) {
	records := sync.Pool{New: func() any { return new(kgo.Record) }}
	recycle := func(record *kgo.Record, err error) {
		r.onAcknowledged(record, err)
		records.Put(record)
	}
	return func(i int, value []byte) {
		record := records.Get().(*kgo.Record)
		*record = kgo.Record{Partition: int32(i % r.Partitions), Value: value}
		producer.Produce(r.ctx, record, recycle)
	}
}

// Small has 64 clients each send a 100 B record and await its acknowledgement. It returns records a second.
func Small(ctx context.Context, target Target, timing Timing) (float64, error) {
	return Crowd(ctx, target, timing, SmallProducers, 0)
}

// Crowd is Small with more clients, which take turns, so that 64 records are still on their way at a time.
// Unless perSecond is zero, they send no more than that.
func Crowd(ctx context.Context, target Target, timing Timing, clients int, perSecond float64) (float64, error) {
	r := newRun(ctx, target, timing.Ramp+timing.Measure)
	defer r.close()
	producers, err := r.producers(clients, 0)
	if err != nil {
		return 0, err
	}

	var over atomic.Bool
	var senders, connected sync.WaitGroup
	pace := rate.NewLimiter(rate.Limit(perSecond), SmallProducers)
	connected.Add(SmallProducers)
	for i := range SmallProducers {
		senders.Go(func() {
			var turns []func(int)
			partition := i * r.Partitions / SmallProducers
			for _, producer := range producers[i*clients/SmallProducers : (i+1)*clients/SmallProducers] {
				send := r.awaiter(producer, smallValueBytes)
				for ahead := range connectingRecords {
					send((partition + ahead) % r.Partitions)
				}
				turns = append(turns, send)
			}
			connected.Done()
			for turn := 0; !over.Load() && r.ctx.Err() == nil; turn++ {
				if perSecond > 0 {
					_ = pace.Wait(r.ctx) // The loop ends with the context.
				}
				// Each client goes through all the partitions, whatever the number of clients.
				turns[turn%len(turns)]((partition + turn%len(turns) + turn/len(turns)) % r.Partitions)
			}
		})
	}
	connected.Wait()
	achieved := timing.hold(r.ctx, r.acknowledged.count.Load)
	over.Store(true)
	senders.Wait()
	return achieved, r.consume(nil)
}

// Latencies is a sorted, non-empty set of samples.
type Latencies []time.Duration

// Quantile returns the least sample that the fraction q of all samples do not exceed.
func (l Latencies) Quantile(q float64) time.Duration {
	return l[max(0, int(math.Ceil(q*float64(len(l))))-1)]
}

// Latency sends 1 KiB records at a fixed rate with no linger. It returns the time from when each record was due until
// the consumer had it, so a stall counts against every record that it held up.
func Latency(ctx context.Context, target Target, timing Timing, perSecond int) (Latencies, error) {
	r := newRun(ctx, target, timing.Ramp+timing.Measure)
	defer r.close()
	epoch, interval := time.Now(), time.Second/time.Duration(perSecond)
	ramp, total := int(timing.Ramp/interval), int((timing.Ramp+timing.Measure)/interval)
	if total == ramp {
		return nil, errors.New("no record is due in so short a time")
	}

	// A measured record has a key: its due time, since epoch.
	samples := make(Latencies, 0, total-ramp)
	producers, err := r.producers(1, 0)
	if err == nil {
		err = r.consume(func(record *kgo.Record, arrived time.Time) {
			if len(record.Key) == 8 {
				samples = append(samples, arrived.Sub(epoch)-time.Duration(binary.BigEndian.Uint64(record.Key)))
			}
		})
	}
	if err != nil {
		return nil, err
	}

	var sender sync.WaitGroup
	sender.Go(func() {
		promise, due := r.onAcknowledged, time.Since(epoch)
		for i := 0; i < total && r.ctx.Err() == nil; i, due = i+1, due+interval {
			time.Sleep(due - time.Since(epoch))
			record := &kgo.Record{Partition: int32(i % r.Partitions), Value: randomValue(largeValueBytes)}
			if i >= ramp {
				record.Key = binary.BigEndian.AppendUint64(nil, uint64(due))
			}
			producers[0].Produce(r.ctx, record, promise)
		}
	})
	timing.hold(r.ctx, r.read.count.Load)
	sender.Wait()
	if err := r.flush(producers[0]); err != nil {
		return nil, err
	}
	if err := r.verify(); err != nil {
		return nil, err
	}
	slices.Sort(samples)
	return samples, nil
}

const (
	// probeInterval is the pause between one partition's records in Failover.
	probeInterval = 10 * time.Millisecond
	// steadyTime is how long Failover runs before the fault, and after the last partition has recovered.
	steadyTime = time.Second
)

// Failover keeps writing to every partition while it calls fault, and returns the longest time for which any one
// partition acknowledged nothing.
func Failover(ctx context.Context, target Target, fault func()) (time.Duration, error) {
	r := newRun(ctx, target, 2*steadyTime)
	defer r.close()
	producers, err := r.producers(1, 0)
	if err != nil {
		return 0, err
	}

	var faulted, over atomic.Bool
	var senders, recovered sync.WaitGroup
	defer senders.Wait()
	defer over.Store(true)
	gaps := make([]time.Duration, r.Partitions)
	recovered.Add(r.Partitions)
	for partition := range r.Partitions {
		senders.Go(func() {
			markRecovered := sync.OnceFunc(recovered.Done)
			defer markRecovered()
			send, last := r.awaiter(producers[0], smallValueBytes), time.Now()
			for !over.Load() && r.ctx.Err() == nil {
				sentAfterFault := faulted.Load()
				send(partition)
				now := time.Now()
				if faulted.Load() {
					gaps[partition] = max(gaps[partition], now.Sub(last))
				}
				if sentAfterFault {
					markRecovered()
				}
				last = now
				time.Sleep(probeInterval)
			}
		})
	}
	sleep(r.ctx, steadyTime)
	fault()
	faulted.Store(true)
	recovered.Wait()
	sleep(r.ctx, steadyTime)
	over.Store(true)
	senders.Wait()
	return slices.Max(gaps), r.consume(nil)
}

// FirstRecord sends one record to a server that is starting, and leaves it to create the topic. It returns when the
// record was acknowledged.
func FirstRecord(ctx context.Context, seed, topic string) (time.Time, error) {
	r := newRun(ctx, Target{Seeds: []string{seed}, Topic: topic, Partitions: 1}, 0)
	defer r.close()
	if err := awaitListener(r.ctx, seed); err != nil {
		return time.Time{}, err
	}
	producer, err := r.client(kgo.AllowAutoTopicCreation(), kgo.UnknownTopicRetries(-1), kgo.ProducerLinger(0),
		kgo.DefaultProduceTopic(topic), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	if err != nil {
		return time.Time{}, err
	}
	r.awaiter(producer, smallValueBytes)(0)
	acknowledged := time.Now()
	return acknowledged, r.consume(nil)
}

func awaitListener(ctx context.Context, addr string) error {
	for {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
		if err == nil {
			return conn.Close()
		}
		if ctx.Err() != nil {
			return err
		}
		time.Sleep(2 * time.Millisecond)
	}
}
