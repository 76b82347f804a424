package kafkaproto

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/tenancy/acl"
)

type (
	sharePositionsWanted = kmsg.DescribeShareGroupOffsetsRequestGroup
	sharePositions       = kmsg.DescribeShareGroupOffsetsResponseGroupTopic
	sharePosition        = kmsg.DescribeShareGroupOffsetsResponseGroupTopicPartition
)

func serveDescribeShareOffsets(ctx context.Context, s *scope, req *kmsg.DescribeShareGroupOffsetsRequest) *kmsg.DescribeShareGroupOffsetsResponse {
	resp := new(kmsg.DescribeShareGroupOffsetsResponse)
	for _, wanted := range distinctBy(req.Groups, func(g sharePositionsWanted) string { return g.GroupID }) {
		topics, err := s.describeShareOffsets(ctx, wanted)
		resp.Groups = append(resp.Groups, kmsg.DescribeShareGroupOffsetsResponseGroup{
			GroupID: wanted.GroupID, Topics: topics, ErrorCode: errorCode(err), ErrorMessage: errorMessage(err),
		})
	}
	return resp
}

func refuseDescribeShareOffsets(req *kmsg.DescribeShareGroupOffsetsRequest, reason string) *kmsg.DescribeShareGroupOffsetsResponse {
	resp := new(kmsg.DescribeShareGroupOffsetsResponse)
	for _, wanted := range req.Groups {
		resp.Groups = append(resp.Groups, kmsg.DescribeShareGroupOffsetsResponseGroup{
			GroupID: wanted.GroupID, ErrorCode: errGroupRefused.Code, ErrorMessage: &reason,
		})
	}
	return resp
}

// sharedTopics lists all that a group reads and the client may know of. A group that does not exist has none.
func (s *scope) sharedTopics(ctx context.Context, group string) (wanted []kmsg.DescribeShareGroupOffsetsRequestGroupTopic, err error) {
	topics, err := s.server.opts.Groups.ShareTopics(ctx, s.namespace.ID, group)
	if errors.Is(err, groups.ErrNotFound) {
		return nil, nil
	}
	for _, topic := range topics {
		if !s.mayKnow(topic.Name) {
			continue
		}
		all := kmsg.DescribeShareGroupOffsetsRequestGroupTopic{Topic: topic.Name}
		for index := range topic.Partitions {
			all.Partitions = append(all.Partitions, index)
		}
		wanted = append(wanted, all)
	}
	return wanted, err
}

// describeShareOffsets gives what has no state, unknown topics included, a start offset of -1 and no error.
func (s *scope) describeShareOffsets(ctx context.Context, wanted sharePositionsWanted) (topics []sharePositions, err error) {
	if err := s.may(acl.Describe, acl.Group, wanted.GroupID); err != nil {
		return nil, err
	}
	all := wanted.Topics == nil
	if all {
		if wanted.Topics, err = s.sharedTopics(ctx, wanted.GroupID); err != nil {
			return nil, err
		}
	}
	var ids []cluster.PartitionID
	var answers []*sharePosition // One for each ID.
	for _, topic := range wanted.Topics {
		answer := sharePositions{Topic: topic.Topic, Partitions: make([]sharePosition, len(topic.Partitions))}
		found, err := s.find(ctx, topicRef{name: topic.Topic, need: acl.Describe})
		if err == nil {
			answer.TopicID = found.ID
		} else if isUnknownTopic(err) {
			err = nil
		}
		for i, index := range topic.Partitions {
			answer.Partitions[i] = sharePosition{Partition: index, StartOffset: -1, Lag: -1, ErrorCode: errorCode(err), ErrorMessage: errorMessage(err)}
			if found != nil {
				ids, answers = append(ids, cluster.PartitionID{Topic: found.ID, Index: index}), append(answers, &answer.Partitions[i])
			}
		}
		topics = append(topics, answer)
	}
	positions, err := s.server.opts.Shares.Describe(ctx, s.namespace.ID, wanted.GroupID, ids)
	if err != nil {
		return nil, err
	}
	for i, p := range positions {
		a := answers[i]
		a.StartOffset, a.Lag, a.LeaderEpoch, a.ErrorMessage = p.Start, p.Lag, p.Epoch, nullIfEmpty(p.Held)
		if p.Err != nil {
			a.ErrorCode, a.ErrorMessage = errorCode(p.Err), errorMessage(p.Err)
		}
		if all && !p.Known {
			a.Partition = -1
		}
	}
	if all {
		for i := range topics {
			topics[i].Partitions = slices.DeleteFunc(topics[i].Partitions, func(p sharePosition) bool { return p.Partition < 0 })
		}
		topics = slices.DeleteFunc(topics, func(t sharePositions) bool { return len(t.Partitions) == 0 })
	}
	return topics, nil
}

func serveAlterShareOffsets(ctx context.Context, s *scope, req *kmsg.AlterShareGroupOffsetsRequest) *kmsg.AlterShareGroupOffsetsResponse {
	if err := s.may(acl.Read, acl.Group, req.GroupID); err != nil {
		return refuseAlterShareOffsets(req, err.Error())
	}
	resp := new(kmsg.AlterShareGroupOffsetsResponse)
	starts := map[cluster.PartitionID]int64{}
	var topics []groups.ShareTopic
	for _, topic := range req.Topics {
		answer, ref := kmsg.AlterShareGroupOffsetsResponseTopic{Topic: topic.Topic}, topicRef{name: topic.Topic, need: acl.Read}
		for _, p := range topic.Partitions {
			id, err := s.partitionID(ctx, ref, p.Partition)
			if err == nil {
				starts[id] = p.StartOffset
			}
			answer.Partitions = append(answer.Partitions, kmsg.AlterShareGroupOffsetsResponseTopicPartition{
				Partition: p.Partition, ErrorCode: errorCode(err), ErrorMessage: errorMessage(err),
			})
		}
		if found, exists := s.server.opts.Cluster.Topic(s.namespace.ID, topic.Topic); exists && s.visible(found) && s.allowed(acl.Read, acl.Topic, topic.Topic) {
			answer.TopicID = found.ID
			topics = append(topics, groups.ShareTopic{Name: found.Name, ID: found.ID, Partitions: found.Partitions})
		}
		resp.Topics = append(resp.Topics, answer)
	}
	if len(topics) == 0 && req.GroupID != "" { // A misspelt topic makes no group.
		return resp
	}
	err := s.server.opts.Groups.AlterShareOffsets(ctx, s.namespace.ID, req.GroupID, topics, starts, func(ctx context.Context, stamp int64) error {
		return s.server.opts.Shares.Alter(ctx, s.namespace.ID, req.GroupID, stamp, starts)
	})
	if s.changedUnless(err, "set the start offsets of share group %q for %d partitions", req.GroupID, len(starts)) != nil {
		return &kmsg.AlterShareGroupOffsetsResponse{ErrorCode: errorCode(err), ErrorMessage: errorMessage(err)}
	}
	return resp
}

func refuseAlterShareOffsets(_ *kmsg.AlterShareGroupOffsetsRequest, reason string) *kmsg.AlterShareGroupOffsetsResponse {
	return &kmsg.AlterShareGroupOffsetsResponse{ErrorCode: errGroupRefused.Code, ErrorMessage: &reason}
}

func serveDeleteShareOffsets(ctx context.Context, s *scope, req *kmsg.DeleteShareGroupOffsetsRequest) *kmsg.DeleteShareGroupOffsetsResponse {
	if err := s.may(acl.Delete, acl.Group, req.GroupID); err != nil {
		return refuseDeleteShareOffsets(req, err.Error())
	}
	wanted := distinctBy(req.Topics, func(t kmsg.DeleteShareGroupOffsetsRequestTopic) string { return t.Topic })
	found, errs := make([]*cluster.Topic, len(wanted)), make([]error, len(wanted))
	var ids []cluster.TopicID
	for i, topic := range wanted {
		if found[i], errs[i] = s.find(ctx, topicRef{name: topic.Topic, need: acl.Read}); errs[i] == nil {
			ids = append(ids, found[i].ID)
		}
	}
	known, err := s.server.opts.Groups.DeleteShareOffsets(ctx, s.namespace.ID, req.GroupID, ids)
	if s.changedUnless(err, "deleted the offsets of share group %q for %d topics", req.GroupID, len(ids)) != nil {
		return &kmsg.DeleteShareGroupOffsetsResponse{ErrorCode: errorCode(err), ErrorMessage: errorMessage(err)}
	}
	resp := new(kmsg.DeleteShareGroupOffsetsResponse)
	for i, topic := range wanted {
		answer, err := kmsg.DeleteShareGroupOffsetsResponseTopic{Topic: topic.Topic}, errs[i]
		switch {
		case err != nil:
		case known[found[i].ID]:
			answer.TopicID = found[i].ID
		default:
			err = explain(kerr.UnknownTopicOrPartition, "the share group has no offsets for this topic")
		}
		answer.ErrorCode, answer.ErrorMessage = errorCode(err), errorMessage(err)
		resp.Topics = append(resp.Topics, answer)
	}
	return resp
}

func refuseDeleteShareOffsets(_ *kmsg.DeleteShareGroupOffsetsRequest, reason string) *kmsg.DeleteShareGroupOffsetsResponse {
	return &kmsg.DeleteShareGroupOffsetsResponse{ErrorCode: errGroupRefused.Code, ErrorMessage: &reason}
}
