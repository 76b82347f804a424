package kafkaproto

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/tenancy/acl"
)

func serveOffsetForLeaderEpoch(ctx context.Context, s *scope, req *kmsg.OffsetForLeaderEpochRequest) *kmsg.OffsetForLeaderEpochResponse {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	resp := epochEndError(req, nil)
	asBroker := s.allowed(acl.ClusterAction, acl.Cluster, acl.ClusterName)
	pending := newLookups(s.server)
	defer pending.wait()
	for i, topic := range req.Topics {
		for j, wanted := range topic.Partitions {
			reply := &resp.Topics[i].Partitions[j]
			ref := topicRef{name: topic.Topic, need: acl.Describe, cleared: asBroker}
			p, _, err := s.partition(ctx, ref, wanted.Partition, wanted.CurrentLeaderEpoch)
			if err != nil {
				reply.ErrorCode = errorCode(err)
				continue
			}
			pending.start(func() {
				epoch, end, err := p.EpochEnd(ctx, wanted.LeaderEpoch)
				if reply.ErrorCode = readCode(err); err == nil {
					reply.LeaderEpoch, reply.EndOffset = epoch, end
				}
			})
		}
	}
	return resp
}

func refuseOffsetForLeaderEpoch(req *kmsg.OffsetForLeaderEpochRequest, _ string) *kmsg.OffsetForLeaderEpochResponse {
	return epochEndError(req, kerr.TopicAuthorizationFailed)
}

// epochEndError returns a reply with no offset for any partition.
func epochEndError(req *kmsg.OffsetForLeaderEpochRequest, err error) *kmsg.OffsetForLeaderEpochResponse {
	resp := kmsg.NewPtrOffsetForLeaderEpochResponse()
	for _, topic := range req.Topics {
		reply := kmsg.OffsetForLeaderEpochResponseTopic{Topic: topic.Topic}
		for _, wanted := range topic.Partitions {
			reply.Partitions = append(reply.Partitions, kmsg.OffsetForLeaderEpochResponseTopicPartition{
				Partition: wanted.Partition, ErrorCode: errorCode(err), LeaderEpoch: noEpoch, EndOffset: -1,
			})
		}
		resp.Topics = append(resp.Topics, reply)
	}
	return resp
}
