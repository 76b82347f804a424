package kafkaproto

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/internal/txn"
	"github.com/terrace/terrace/tenancy/acl"
)

const (
	firstAbortableOffsetCommit = 4
	firstEnlistingOffsetCommit = 5
	// firstByIDTxnOffsetCommit also has the errors of KIP-848 groups.
	firstByIDTxnOffsetCommit = 6
)

func serveTxnOffsetCommit(ctx context.Context, s *scope, req *kmsg.TxnOffsetCommitRequest) *kmsg.TxnOffsetCommitResponse {
	if err := s.may(acl.Write, acl.TransactionalID, req.TransactionalID); err != nil {
		return refuseTxnOffsetCommit(req, err.Error())
	}
	if err := s.may(acl.Read, acl.Group, req.Group); err != nil {
		return txnOffsetCommitReply(req, func(topicRef, *kmsg.TxnOffsetCommitRequestTopicPartition) error { return err })
	}
	commit := groups.TxnCommitRequest{
		CommitRequest: groups.CommitRequest{
			Identity: memberIdentity(req.MemberID, req.InstanceID), Generation: req.Generation, Offsets: groups.Offsets{},
		},
		ProducerID: req.ProducerID, ProducerEpoch: req.ProducerEpoch,
		Enlist: func(id cluster.PartitionID) (int32, error) {
			epoch, err := s.server.opts.Transactions.EnlistAnywhere(ctx, s.namespace.ID, txn.Enlistment{
				TransactionalID: req.TransactionalID, Producer: txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch},
				Participants: []txn.Participant{{Partition: id, Group: req.Group}}, VerifyOnly: req.Version < firstEnlistingOffsetCommit,
			})
			return epoch, enlistError(err, kerr.CoordinatorLoadInProgress, req.Version >= firstAbortableOffsetCommit)
		},
	}
	resp := txnOffsetCommitReply(req, func(topic topicRef, p *kmsg.TxnOffsetCommitRequestTopicPartition) error {
		return s.admitOffset(ctx, commit.Offsets, topic, p.Partition, groups.Offset{Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: emptyIfNull(p.Metadata)})
	})
	if len(commit.Offsets) == 0 {
		return resp
	}
	code := errorCode(s.server.opts.Groups.CommitTxn(ctx, s.namespace.ID, req.Group, commit))
	if req.Version < firstByIDTxnOffsetCommit && (code == kerr.GroupIDNotFound.Code || code == kerr.StaleMemberEpoch.Code) {
		code = kerr.IllegalGeneration.Code
	}
	for _, topic := range resp.Topics {
		for i := range topic.Partitions {
			if p := &topic.Partitions[i]; p.ErrorCode == 0 {
				p.ErrorCode = code
			}
		}
	}
	return resp
}

func refuseTxnOffsetCommit(req *kmsg.TxnOffsetCommitRequest, _ string) *kmsg.TxnOffsetCommitResponse {
	return txnOffsetCommitReply(req, func(topicRef, *kmsg.TxnOffsetCommitRequestTopicPartition) error { return errTxnRefused })
}

func txnOffsetCommitReply(req *kmsg.TxnOffsetCommitRequest, judge func(topicRef, *kmsg.TxnOffsetCommitRequestTopicPartition) error) *kmsg.TxnOffsetCommitResponse {
	resp := new(kmsg.TxnOffsetCommitResponse)
	for _, topic := range req.Topics {
		ref := topicRef{name: topic.Topic, id: topic.TopicID, byID: req.Version >= firstByIDTxnOffsetCommit, need: acl.Read}
		answered := kmsg.TxnOffsetCommitResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID}
		for i := range topic.Partitions {
			answered.Partitions = append(answered.Partitions, kmsg.TxnOffsetCommitResponseTopicPartition{
				Partition: topic.Partitions[i].Partition, ErrorCode: errorCode(judge(ref, &topic.Partitions[i])),
			})
		}
		resp.Topics = append(resp.Topics, answered)
	}
	return resp
}
