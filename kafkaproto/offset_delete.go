package kafkaproto

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/tenancy/acl"
)

func serveOffsetDelete(ctx context.Context, s *scope, req *kmsg.OffsetDeleteRequest) *kmsg.OffsetDeleteResponse {
	if err := s.may(acl.Delete, acl.Group, req.Group); err != nil {
		return refuseOffsetDelete(req, err.Error())
	}
	resp := &kmsg.OffsetDeleteResponse{Topics: make([]kmsg.OffsetDeleteResponseTopic, len(req.Topics))}
	var ids []cluster.PartitionID
	var answers []*kmsg.OffsetDeleteResponseTopicPartition // One for each ID.
	for i, topic := range req.Topics {
		partitions := make([]kmsg.OffsetDeleteResponseTopicPartition, len(topic.Partitions))
		for j, p := range topic.Partitions {
			id, err := s.partitionID(ctx, topicRef{name: topic.Topic, need: acl.Read}, p.Partition)
			partitions[j] = kmsg.OffsetDeleteResponseTopicPartition{Partition: p.Partition, ErrorCode: errorCode(err)}
			if err == nil {
				ids, answers = append(ids, id), append(answers, &partitions[j])
			}
		}
		resp.Topics[i] = kmsg.OffsetDeleteResponseTopic{Topic: topic.Topic, Partitions: partitions}
	}
	spared, err := s.server.opts.Groups.DeleteOffsets(ctx, s.namespace.ID, req.Group, ids)
	if err != nil {
		return &kmsg.OffsetDeleteResponse{ErrorCode: errorCode(s.changedUnless(err, "deleted offsets of group %q", req.Group))}
	}
	deleted := len(ids)
	for i, id := range ids {
		if spared[id.Topic] {
			answers[i].ErrorCode = kerr.GroupSubscribedToTopic.Code
			deleted--
		}
	}
	if deleted > 0 {
		s.changed("deleted the offsets of group %q for %d partitions", req.Group, deleted)
	}
	return resp
}

func refuseOffsetDelete(*kmsg.OffsetDeleteRequest, string) *kmsg.OffsetDeleteResponse {
	return &kmsg.OffsetDeleteResponse{ErrorCode: errGroupRefused.Code}
}
