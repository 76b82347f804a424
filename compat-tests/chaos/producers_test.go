package chaos

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/terrace/terrace/compat-tests/harness"
)

const (
	// An idempotent producer sends a burst to one partition at each tick. A raw one sends a record.
	idempotentTick = 50 * time.Millisecond
	maxBurst       = 4
	rawTick        = 100 * time.Millisecond
	// One raw send in invalidEvery has a timestamp that must be refused.
	invalidEvery = 50
)

// ticks yields at a fixed rate until ctx ends, and drops the ticks that it is too late for.
func ticks(ctx context.Context, interval time.Duration) func(func() bool) {
	return func(yield func() bool) {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
				if !yield() {
					return
				}
			}
		}
	}
}

// idempotentProducer retries for ever, so none of its sends may fail.
type idempotentProducer struct {
	*workload
	name   string
	client *kgo.Client
}

func (w *workload) newProducer(namespace, name string, codec kgo.CompressionCodec) idempotentProducer {
	return idempotentProducer{w, name, harness.Client(w.t, w.seeds, clientID(namespace), append(impatience(),
		kgo.DefaultProduceTopic(topicName), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0),
		kgo.ProducerBatchCompression(codec), kgo.ProduceRequestTimeout(brokerTimeout), kgo.StopProducerOnDataLossDetected(),
	)...)}
}

func (ip idempotentProducer) send(p Partition) {
	record := ip.beginSend(ip.name, p)
	ip.client.Produce(ip.t.Context(), &kgo.Record{Partition: p.Index, Value: valueOf(record)}, func(sent *kgo.Record, err error) {
		if err == nil {
			ip.acknowledge(record, sent.Offset)
			return
		}
		ip.giveUp(record, Unknown, "idempotent send failed")
		ip.complain("%s failed a send to %s: %v", ip.name, p, err)
	})
}

func (ip idempotentProducer) close() {
	ctx, cancel := context.WithTimeout(ip.t.Context(), stallLimit)
	defer cancel()
	_ = ip.client.Flush(ctx) // Closing fails whatever is left.
	ip.client.Close()
}

func (w *workload) startIdempotentProducer(namespace, name string, codec kgo.CompressionCodec) {
	producer := w.newProducer(namespace, name, codec)
	w.producers.start(func(ctx context.Context) {
		defer producer.close()
		for range ticks(ctx, idempotentTick) {
			p := Partition{namespace, rand.Int32N(partitionCount)}
			for range 1 + rand.IntN(maxBurst) {
				producer.send(p)
			}
		}
	})
}

// sendAsNewcomers has a new client send one record to each partition. It has no connection, metadata or producer ID yet.
func (w *workload) sendAsNewcomers() {
	var newcomers sync.WaitGroup
	for _, p := range w.partitions {
		producer := w.newProducer(p.Namespace, "newcomer", kgo.NoCompression())
		producer.send(p)
		newcomers.Go(producer.close)
	}
	newcomers.Wait()
}

// produceRaw sends each record once. It stays with a broker until that one fails it, whatever the others would say.
func (w *workload) produceRaw(ctx context.Context, p Partition) {
	conn := w.wire(p.Namespace)
	defer conn.close()
	leader := ""
	for range ticks(ctx, rawTick) {
		if leader == "" {
			leader = conn.leader(topicName, p.Index)
			continue
		}
		at, invalid := time.Now(), rand.IntN(invalidEvery) == 0
		if invalid {
			at = at.AddDate(1, 0, 0)
		}
		record := w.beginSend(rawProducer, p)
		offset, err := conn.produce(leader, topicName, p.Index, valueOf(record), at)
		if err == nil {
			w.acknowledge(record, offset)
			continue
		}
		outcome, reason := judgeSend(err)
		w.giveUp(record, outcome, reason)
		if invalid && errors.Is(err, kerr.InvalidTimestamp) {
			continue
		}
		if code, ok := errors.AsType[*kerr.Error](err); ok && !code.Retriable {
			w.complain("a send to %s got %v, which clients do not retry", p, err)
		}
		leader = ""
	}
}

// judgeSend follows docs/compatibility.md: of the retriable errors, only NOT_ENOUGH_REPLICAS says that nothing was written.
func judgeSend(err error) (outcome Outcome, reason string) {
	code, answered := errors.AsType[*kerr.Error](err)
	switch {
	case errors.Is(err, errNotSent):
		return Failed, errNotSent.Error()
	case !answered:
		return Unknown, "no answer"
	case !code.Retriable || errors.Is(err, kerr.NotEnoughReplicas):
		return Failed, code.Message
	default:
		return Unknown, code.Message
	}
}
