package kafkaproto

import (
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/tenancy/acl"
)

func serveDescribeProducers(ctx context.Context, s *scope, req *kmsg.DescribeProducersRequest) *kmsg.DescribeProducersResponse {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	resp := describeProducersError(req, nil)
	// Each partition once, so that a reply cannot be far larger than the state that it shows.
	seen := make(map[*partition.Partition]bool)
	for _, topic := range resp.Topics {
		for i := range topic.Partitions {
			reply := &topic.Partitions[i]
			p, _, err := s.partition(ctx, topicRef{name: topic.Topic, need: acl.Read}, reply.Partition, noEpoch)
			if invalid := cluster.ValidateTopicName(topic.Topic); invalid != nil {
				err = invalid
			}
			if err == nil && seen[p] {
				err = explain(kerr.InvalidRequest, "the partition is named twice")
			}
			var states []partition.ProducerState
			if err == nil {
				seen[p] = true
				states, err = p.Producers(ctx)
			}
			reply.ErrorCode, reply.ErrorMessage = errorCode(err), errorMessage(err)
			slices.SortFunc(states, func(a, b partition.ProducerState) int { return cmp.Compare(a.ID, b.ID) })
			for _, state := range states {
				reply.ActiveProducers = append(reply.ActiveProducers, kmsg.DescribeProducersResponseTopicPartitionActiveProducer{
					ProducerID: state.ID, ProducerEpoch: int32(state.Epoch), LastSequence: state.LastSequence,
					LastTimestamp: state.LastTimeMs, CoordinatorEpoch: state.CoordinatorEpoch, CurrentTxnStartOffset: state.TxnFirstOffset,
				})
			}
		}
	}
	return resp
}

func refuseDescribeProducers(req *kmsg.DescribeProducersRequest, reason string) *kmsg.DescribeProducersResponse {
	return describeProducersError(req, topicRefusal(reason))
}

// describeProducersError returns a reply with no producer for any partition.
func describeProducersError(req *kmsg.DescribeProducersRequest, err error) *kmsg.DescribeProducersResponse {
	resp := kmsg.NewPtrDescribeProducersResponse()
	for _, topic := range req.Topics {
		reply := kmsg.DescribeProducersResponseTopic{Topic: topic.Topic}
		for _, index := range topic.Partitions {
			reply.Partitions = append(reply.Partitions, kmsg.DescribeProducersResponseTopicPartition{
				Partition: index, ErrorCode: errorCode(err), ErrorMessage: errorMessage(err),
			})
		}
		resp.Topics = append(resp.Topics, reply)
	}
	return resp
}
