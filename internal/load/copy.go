package load

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Replication is a topic and its copy in another cluster, which has the same offsets.
type Replication struct {
	Source    Target
	CopySeeds []string
}

// Copied is what a consumer of the copy saw.
type Copied struct {
	BytesPerSecond float64
	// Lags are the times from each record's acknowledgement at the source until the consumer had it.
	Lags Latencies
	// Growth is the share of the offered rate that went into a backlog, between the first and the last third of the
	// time. It counts from when records were due, so a source that falls behind shows too.
	Growth float64
}

// BulkAcross is Bulk at a fixed rate, with its consumer on the copy.
func BulkAcross(ctx context.Context, across Replication, timing Timing, bytesPerSecond float64) (Copied, error) {
	return across.run(ctx, timing, bytesPerSecond/largeValueBytes, bulkLinger)
}

// LatencyAcross is Latency with its consumer on the copy.
func LatencyAcross(ctx context.Context, across Replication, timing Timing, perSecond int) (Copied, error) {
	return across.run(ctx, timing, float64(perSecond), 0)
}

// journey is when a record reached each point, since the run's start.
type journey struct{ due, acknowledged, arrived time.Duration }

func (across Replication) run(ctx context.Context, timing Timing, perSecond float64, linger time.Duration) (Copied, error) {
	const parts = 3
	ramp, total := int(timing.Ramp.Seconds()*perSecond), int((timing.Ramp+timing.Measure).Seconds()*perSecond)
	if total-ramp < parts {
		return Copied{}, errors.New("too few records are due in so short a time")
	}
	r := newRun(ctx, across.Source, timing.Ramp+timing.Measure)
	defer r.close()
	producers, err := r.producers(1, linger)
	if err != nil {
		return Copied{}, err
	}
	// A record's key is its index here. The producer and the consumer each write fields of their own.
	epoch, journeys := time.Now(), make([]journey, total)
	journeyOf := func(record *kgo.Record) *journey {
		if len(record.Key) == 4 && int(binary.BigEndian.Uint32(record.Key)) < total {
			return &journeys[binary.BigEndian.Uint32(record.Key)]
		}
		return &journey{}
	}
	r.Seeds = across.CopySeeds
	if err := r.consume(func(record *kgo.Record, at time.Time) { journeyOf(record).arrived = at.Sub(epoch) }); err != nil {
		return Copied{}, err
	}

	var sender sync.WaitGroup
	sender.Go(func() {
		promise := func(record *kgo.Record, err error) {
			journeyOf(record).acknowledged = time.Since(epoch)
			r.onAcknowledged(record, err)
		}
		began := time.Since(epoch)
		for i := 0; i < total && r.ctx.Err() == nil; i++ {
			journeys[i].due = began + time.Duration(float64(i)/perSecond*float64(time.Second))
			time.Sleep(journeys[i].due - time.Since(epoch))
			key := binary.BigEndian.AppendUint32(nil, uint32(i))
			producers[0].Produce(r.ctx, &kgo.Record{Partition: int32(i % r.Partitions), Key: key, Value: randomValue(largeValueBytes)}, promise)
		}
	})
	rate := timing.hold(r.ctx, r.read.count.Load)
	sender.Wait()
	if err := r.flush(producers[0]); err != nil {
		return Copied{}, err
	}
	if err := r.verify(); err != nil {
		return Copied{}, err
	}

	measured := journeys[ramp:]
	first, last := measured[:len(measured)/parts], measured[len(measured)-len(measured)/parts:]
	lateness := func(j journey) time.Duration { return j.arrived - j.due }
	gained := latenciesOf(last, lateness).Quantile(0.5) - latenciesOf(first, lateness).Quantile(0.5)
	return Copied{
		BytesPerSecond: rate * largeValueBytes,
		Lags:           latenciesOf(measured, func(j journey) time.Duration { return j.arrived - j.acknowledged }),
		Growth:         gained.Seconds() / (last[0].due - first[0].due + max(gained, 0)).Seconds(),
	}, nil
}

func latenciesOf(journeys []journey, span func(journey) time.Duration) Latencies {
	samples := make(Latencies, len(journeys))
	for i, j := range journeys {
		samples[i] = span(j)
	}
	slices.Sort(samples)
	return samples
}
