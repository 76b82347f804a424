// Package load puts the benchmarks' workloads on any Kafka-compatible server.
//
// Producers are idempotent, wait for all replicas, and send uncompressed values, by default random, to the partitions in turn.
// Every workload wants a fresh topic, writes to each partition once before its clock starts, and returns an error
// unless every record was acknowledged and then read back, intact and at its offset.
//
// The generator shares its cores with the servers, so values are windows onto one pool of random bytes, and the
// records are compared by running sums instead of being kept.
package load

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"hash/crc32"
	mathrand "math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// ClientID is that of every client here, unless its Target has another.
const ClientID = "bench"

const (
	poolBytes = 8 << 20
	// graceTime bounds all that a workload does outside its measured time: priming, draining and reading back.
	graceTime = 2 * time.Minute
)

// Target is a topic to put load on.
type Target struct {
	Seeds      []string
	Topic      string
	Partitions int
	ClientID   string
	Options    []kgo.Opt `json:"-"` // For every client: TLS, a login.
}

// Timing says how long a workload runs.
type Timing struct {
	Ramp    time.Duration // Under load, before measuring begins.
	Measure time.Duration
	// Mark, if set, is called as measuring begins and again as it ends.
	Mark func()
}

// hold waits out the ramp and the measured time, and returns by how much the count rose for each second of the latter.
func (t Timing) hold(ctx context.Context, count func() int64) float64 {
	edge := func(after time.Duration) (time.Time, int64) {
		sleep(ctx, after)
		if t.Mark != nil {
			t.Mark()
		}
		return time.Now(), count()
	}
	opened, first := edge(t.Ramp)
	closed, last := edge(t.Measure)
	return float64(last-first) / closed.Sub(opened).Seconds()
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

var pool = sync.OnceValue(func() []byte {
	bytes := make([]byte, poolBytes)
	_, _ = rand.Read(bytes) // It never fails.
	return bytes
})

// randomValue returns shared bytes, which must not be changed.
func randomValue(size int) []byte {
	start := mathrand.IntN(poolBytes - size)
	return pool()[start : start+size : start+size]
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// tally sums up a set of records in a way that does not depend on their order.
type tally struct {
	count atomic.Int64
	sum   atomic.Uint64
}

func (t *tally) add(record *kgo.Record) {
	// A generator's first number mixes its seeds well, and is the same in every process.
	place := uint64(record.Partition)<<40 ^ uint64(record.Offset)
	t.sum.Add(mathrand.NewPCG(place, uint64(crc32.Checksum(record.Value, castagnoli))).Uint64())
	t.count.Add(1)
}

// run is the clients and accounts of one workload. The first error ends its context.
type run struct {
	Target
	ctx  context.Context
	fail context.CancelCauseFunc

	firstValue         []byte // What each partition gets before the clock starts.
	isolation          kgo.IsolationLevel
	acknowledged, read tally
	clients            []*kgo.Client
	readers            sync.WaitGroup
	stopTimer          context.CancelFunc
}

func newRun(ctx context.Context, target Target, length time.Duration) *run {
	r := &run{Target: target, firstValue: randomValue(1)}
	ctx, r.stopTimer = context.WithTimeout(ctx, length+graceTime)
	r.ctx, r.fail = context.WithCancelCause(ctx)
	return r
}

func (r *run) close() {
	r.stopTimer()
	r.readers.Wait()
	for _, client := range r.clients {
		client.Close()
	}
	r.clients = nil
}

func (r *run) client(options ...kgo.Opt) (*kgo.Client, error) {
	client, err := kgo.NewClient(append(slices.Concat(r.Options, options),
		kgo.SeedBrokers(r.Seeds...), kgo.ClientID(cmp.Or(r.ClientID, ClientID)), kgo.DisableClientMetrics(),
		// franz-go's own pauses would otherwise be most of a failover.
		kgo.MetadataMinAge(50*time.Millisecond), kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }),
	)...)
	if err == nil {
		r.clients = append(r.clients, client)
	}
	return client, err
}

func (r *run) producer(linger time.Duration, options ...kgo.Opt) (*kgo.Client, error) {
	return r.client(append(options, kgo.DefaultProduceTopic(r.Topic), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerLinger(linger), kgo.UnknownTopicRetries(-1))...)
}

// producers returns count clients, the first of which has written to every partition.
func (r *run) producers(count int, linger time.Duration) ([]*kgo.Client, error) {
	producers := make([]*kgo.Client, count)
	for i := range producers {
		var err error
		if producers[i], err = r.producer(linger); err != nil {
			return nil, err
		}
	}
	for partition := range r.Partitions {
		producers[0].Produce(r.ctx, &kgo.Record{Partition: int32(partition), Value: r.firstValue}, r.onAcknowledged)
	}
	return producers, r.flush(producers[0])
}

func (r *run) flush(producer *kgo.Client) error {
	_ = producer.Flush(r.ctx) // It fails only when the context has ended.
	return context.Cause(r.ctx)
}

func (r *run) onAcknowledged(record *kgo.Record, err error) {
	if err != nil {
		r.fail(fmt.Errorf("producing to partition %d: %w", record.Partition, err))
		return
	}
	r.acknowledged.add(record)
}

// awaiter returns a function that sends one record and waits for its acknowledgement, for use by one goroutine.
func (r *run) awaiter(producer *kgo.Client, valueBytes int) func(partition int) {
	done := make(chan struct{}, 1)
	promise := func(record *kgo.Record, err error) {
		r.onAcknowledged(record, err)
		done <- struct{}{}
	}
	return func(partition int) {
		producer.Produce(r.ctx, &kgo.Record{Partition: int32(partition), Value: randomValue(valueBytes)}, promise)
		select {
		case <-done:
		case <-r.ctx.Done():
		}
	}
}

// consume reads the topic from its start until the run is closed, and returns once it has caught up. It calls seen,
// if set, with each record and the time of its arrival.
func (r *run) consume(seen func(*kgo.Record, time.Time)) error {
	consumer, err := r.client(kgo.ConsumeTopics(r.Topic), kgo.FetchMaxWait(500*time.Millisecond), kgo.FetchIsolationLevel(r.isolation))
	if err != nil {
		return err
	}
	r.follow(consumer, seen)
	return r.verify()
}

// follow counts what a consumer gets, until the run or the consumer is closed.
func (r *run) follow(consumer *kgo.Client, seen func(*kgo.Record, time.Time)) {
	r.readers.Go(func() {
		for r.ctx.Err() == nil {
			fetches := consumer.PollFetches(r.ctx)
			now := time.Now()
			if fetches.IsClientClosed() {
				return
			}
			if err := fetches.Err(); err != nil {
				r.fail(fmt.Errorf("consuming: %w", err))
			}
			for record := range fetches.RecordsAll() {
				if seen != nil {
					seen(record, now)
				}
				r.read.add(record)
			}
		}
	})
}

// verify waits for the consumer to reach the producers, which must have stopped, and compares their accounts.
func (r *run) verify() error {
	sent := r.acknowledged.count.Load()
	for r.read.count.Load() < sent && r.ctx.Err() == nil {
		sleep(r.ctx, 10*time.Millisecond)
	}
	read := r.read.count.Load()
	if err := context.Cause(r.ctx); err != nil {
		return fmt.Errorf("with %d records acknowledged and %d read back: %w", sent, read, err)
	}
	if read != sent || r.read.sum.Load() != r.acknowledged.sum.Load() {
		return fmt.Errorf("the %d records read back are not the %d that were acknowledged", read, sent)
	}
	return nil
}
