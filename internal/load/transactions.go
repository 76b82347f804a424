package load

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	transactionalProducers = 8
	transactionPartitions  = 4
)

// Transactions has 8 clients each commit, one after another, transactions of a 100 B record on each of 4 partitions.
// It returns commits a second. The records are read back with read_committed.
func Transactions(ctx context.Context, target Target, timing Timing) (float64, error) {
	r := newRun(ctx, target, timing.Ramp+timing.Measure)
	defer r.close()
	r.isolation = kgo.ReadCommitted()
	if _, err := r.producers(1, 0); err != nil {
		return 0, err
	}

	var (
		over               atomic.Bool
		commits            atomic.Int64
		senders, connected sync.WaitGroup
	)
	defer senders.Wait()
	defer over.Store(true)
	for i := range transactionalProducers {
		producer, err := r.producer(0, kgo.TransactionalID(fmt.Sprintf("%s-%d", r.Topic, i)))
		if err != nil {
			return 0, err
		}
		connected.Add(1)
		senders.Go(func() {
			markConnected := sync.OnceFunc(connected.Done)
			defer markConnected()
			for first := i * transactionPartitions; !over.Load() && r.ctx.Err() == nil; first++ {
				if err := r.transact(producer, first); err != nil {
					r.fail(fmt.Errorf("committing: %w", err))
				}
				commits.Add(1)
				markConnected()
			}
		})
	}
	connected.Wait()
	rate := timing.hold(r.ctx, commits.Load)
	over.Store(true)
	senders.Wait()
	return rate, r.consume(nil)
}

func (r *run) transact(producer *kgo.Client, firstPartition int) error {
	if err := producer.BeginTransaction(); err != nil {
		return err
	}
	for i := range transactionPartitions {
		record := &kgo.Record{Partition: int32((firstPartition + i) % r.Partitions), Value: randomValue(smallValueBytes)}
		producer.Produce(r.ctx, record, r.onAcknowledged)
	}
	if err := r.flush(producer); err != nil {
		return err
	}
	return producer.EndTransaction(r.ctx, kgo.TryCommit)
}
