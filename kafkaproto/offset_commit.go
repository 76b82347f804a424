package kafkaproto

import (
	"context"
	"errors"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/tenancy/acl"
)

func serveOffsetCommit(ctx context.Context, s *scope, req *kmsg.OffsetCommitRequest) *kmsg.OffsetCommitResponse {
	if err := s.may(acl.Read, acl.Group, req.Group); err != nil {
		return refuseOffsetCommit(req, err.Error())
	}
	commit := groups.CommitRequest{
		Identity: memberIdentity(req.MemberID, req.InstanceID), Generation: req.Generation, Offsets: groups.Offsets{},
		PredatesEpochs: req.Version < 9,
	}
	resp := offsetCommitReply(req, func(topic topicRef, p *kmsg.OffsetCommitRequestTopicPartition) error {
		return s.admitOffset(ctx, commit.Offsets, topic, p.Partition, groups.Offset{Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: emptyIfNull(p.Metadata)})
	})
	if len(commit.Offsets) == 0 {
		return resp
	}
	err := s.server.opts.Groups.Commit(ctx, s.namespace.ID, req.Group, commit)
	if errors.Is(err, groups.ErrNotFound) && req.Version < 9 {
		err = groups.ErrIllegalGeneration
	}
	code := errorCode(err)
	for _, topic := range resp.Topics {
		for i := range topic.Partitions {
			if p := &topic.Partitions[i]; p.ErrorCode == 0 {
				p.ErrorCode = code
			}
		}
	}
	return resp
}

// admitOffset adds an offset to a commit, unless its partition alone is to be refused.
func (s *scope) admitOffset(ctx context.Context, into groups.Offsets, topic topicRef, index int32, offset groups.Offset) error {
	id, err := s.partitionID(ctx, topic, index)
	switch {
	case err != nil:
		return err
	case utf8.RuneCountInString(offset.Metadata) > groups.MaxOffsetMetadataChars:
		return kerr.OffsetMetadataTooLarge
	}
	into[id] = offset
	return nil
}

func refuseOffsetCommit(req *kmsg.OffsetCommitRequest, _ string) *kmsg.OffsetCommitResponse {
	return offsetCommitReply(req, func(topicRef, *kmsg.OffsetCommitRequestTopicPartition) error { return errGroupRefused })
}

func offsetCommitReply(req *kmsg.OffsetCommitRequest, judge func(topicRef, *kmsg.OffsetCommitRequestTopicPartition) error) *kmsg.OffsetCommitResponse {
	resp := new(kmsg.OffsetCommitResponse)
	for _, topic := range req.Topics {
		ref := topicRef{name: topic.Topic, id: topic.TopicID, byID: req.Version >= 10, need: acl.Read}
		answered := kmsg.OffsetCommitResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID}
		for i := range topic.Partitions {
			answered.Partitions = append(answered.Partitions, kmsg.OffsetCommitResponseTopicPartition{
				Partition: topic.Partitions[i].Partition, ErrorCode: errorCode(judge(ref, &topic.Partitions[i])),
			})
		}
		resp.Topics = append(resp.Topics, answered)
	}
	return resp
}
