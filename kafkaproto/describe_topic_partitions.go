package kafkaproto

import (
	"context"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/tenancy/acl"
)

// maxPartitionsPerPage is Kafka's default for max.request.partition.size.limit.
const maxPartitionsPerPage = 2000

func serveDescribeTopicPartitions(
	ctx context.Context, s *scope, req *kmsg.DescribeTopicPartitionsRequest,
) *kmsg.DescribeTopicPartitionsResponse {
	var cursor kmsg.DescribeTopicPartitionsRequestCursor
	names := pagedTopicNames(s, req)
	if req.Cursor != nil {
		if cursor = *req.Cursor; cursor.Partition < 0 || len(req.Topics) > 0 && !slices.Contains(names, cursor.Topic) {
			return topicPartitionsError(req, kerr.InvalidRequest)
		}
	}
	first, _ := slices.BinarySearch(names, cursor.Topic)

	resp := kmsg.NewPtrDescribeTopicPartitionsResponse()
	view := ownerView{scope: s, reachable: s.brokers()}
	room := max(min(req.ResponsePartitionLimit, maxPartitionsPerPage), 1)
	for _, name := range names[first:] {
		if room == 0 {
			resp.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name}
			break
		}
		reply := kmsg.DescribeTopicPartitionsResponseTopic{Topic: &name, AuthorizedOperations: s.authorizedOperations(acl.Topic, name)}
		topic, err := s.find(ctx, topicRef{name: name, need: acl.Describe})
		if err != nil {
			if invalid := cluster.ValidateTopicName(name); !isUnknownTopic(err) {
				reply.AuthorizedOperations = math.MinInt32
			} else if invalid != nil {
				err = invalid
			}
			if reply.ErrorCode = errorCode(err); len(req.Topics) > 0 {
				resp.Topics = append(resp.Topics, reply)
			}
			continue
		}
		var from int32
		if name == cursor.Topic {
			from = min(cursor.Partition, topic.Partitions)
		}
		to := min(from+room, topic.Partitions)
		room -= to - from
		reply.TopicID, reply.IsInternal, reply.Partitions = topic.ID, topic.Internal, view.page(topic, from, to)
		resp.Topics = append(resp.Topics, reply)
		if to < topic.Partitions {
			resp.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name, Partition: to}
			break
		}
	}
	return resp
}

// pagedTopicNames returns the topics that a request is about, sorted and each once.
func pagedTopicNames(s *scope, req *kmsg.DescribeTopicPartitionsRequest) []string {
	var names []string
	for _, topic := range req.Topics {
		names = append(names, topic.Topic)
	}
	if len(names) == 0 {
		for _, topic := range s.describableTopics() {
			names = append(names, topic.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// page describes the partitions in [from, to). Unlike in Metadata, one with no leader has no error.
func (v ownerView) page(topic *cluster.Topic, from, to int32) []kmsg.DescribeTopicPartitionsResponseTopicPartition {
	var page []kmsg.DescribeTopicPartitionsResponseTopicPartition
	for _, p := range v.partitions(topic)[from:to] {
		page = append(page, kmsg.DescribeTopicPartitionsResponseTopicPartition{
			Partition: p.Partition, LeaderID: p.Leader, LeaderEpoch: p.LeaderEpoch, Replicas: p.Replicas, ISR: p.ISR,
			OfflineReplicas: p.OfflineReplicas, EligibleLeaderReplicas: []int32{}, LastKnownELR: []int32{},
		})
	}
	return page
}

func refuseDescribeTopicPartitions(req *kmsg.DescribeTopicPartitionsRequest, _ string) *kmsg.DescribeTopicPartitionsResponse {
	return topicPartitionsError(req, kerr.TopicAuthorizationFailed)
}

func topicPartitionsError(req *kmsg.DescribeTopicPartitionsRequest, err error) *kmsg.DescribeTopicPartitionsResponse {
	resp := kmsg.NewPtrDescribeTopicPartitionsResponse()
	for _, topic := range req.Topics {
		reply := kmsg.NewDescribeTopicPartitionsResponseTopic()
		reply.Topic, reply.ErrorCode = &topic.Topic, errorCode(err)
		resp.Topics = append(resp.Topics, reply)
	}
	return resp
}
