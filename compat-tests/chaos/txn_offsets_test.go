package chaos

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const offsetsRetryTick = 100 * time.Millisecond

// persist repeats a request while its answer is retriable, as a client's own calls are.
func persist(ctx context.Context, request func() (code int16, err error)) error {
	for {
		code, err := request()
		if err != nil {
			return err
		}
		if err = kerr.ErrorForCode(code); !kerr.IsRetriable(err) && !errors.Is(err, kerr.ConcurrentTransactions) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(offsetsRetryTick):
		}
	}
}

// stableOffset returns the offset of the producer's group, once no transaction holds one.
func (tp *txnProducer) stableOffset(ctx context.Context) (offset int64, err error) {
	err = persist(ctx, func() (int16, error) {
		reply, err := (&kmsg.OffsetFetchRequest{RequireStable: true, Groups: []kmsg.OffsetFetchRequestGroup{{
			Group: tp.name, MemberEpoch: -1, Topics: []kmsg.OffsetFetchRequestGroupTopic{{Topic: paymentsTopic, Partitions: []int32{0}}},
		}}}).RequestWith(ctx, tp.client)
		switch {
		case err != nil:
			return 0, err
		case reply.Groups[0].ErrorCode != 0:
			return reply.Groups[0].ErrorCode, nil
		}
		partition := reply.Groups[0].Topics[0].Partitions[0]
		offset = partition.Offset
		return partition.ErrorCode, nil
	})
	return offset, err
}

// sendOffset commits a transaction's own index as the offset of the producer's group.
func (tp *txnProducer) sendOffset(ctx context.Context, txn int) error {
	id, epoch, err := tp.client.ProducerID(ctx)
	if err == nil && tp.classic {
		err = persist(ctx, func() (int16, error) {
			reply, err := (&kmsg.AddOffsetsToTxnRequest{
				TransactionalID: tp.transactionalID(), ProducerID: id, ProducerEpoch: epoch, Group: tp.name,
			}).RequestWith(ctx, tp.client)
			if err != nil {
				return 0, err
			}
			return reply.ErrorCode, nil
		})
	}
	if err != nil {
		return err
	}
	return persist(ctx, func() (int16, error) {
		reply, err := (&kmsg.TxnOffsetCommitRequest{
			TransactionalID: tp.transactionalID(), ProducerID: id, ProducerEpoch: epoch, Group: tp.name, Generation: -1,
			Topics: []kmsg.TxnOffsetCommitRequestTopic{{
				Topic: paymentsTopic, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: int64(txn), LeaderEpoch: -1}},
			}},
		}).RequestWith(ctx, tp.client)
		if err != nil {
			return 0, err
		}
		return reply.Topics[0].Partitions[0].ErrorCode, nil
	})
}
