package kafkaproto

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/txn"
	"github.com/terrace/terrace/tenancy/acl"
)

type (
	partitionsToAdd = kmsg.AddPartitionsToTxnRequestTransaction
	// A partitionJudge gives the code of each partition of one transaction.
	partitionJudge = func(topic string, index int32) int16
)

func serveAddPartitionsToTxn(ctx context.Context, s *scope, req *kmsg.AddPartitionsToTxnRequest) *kmsg.AddPartitionsToTxnResponse {
	if err := mayAddPartitions(s, req); err != nil {
		return refuseAddPartitionsToTxn(req, err.Error())
	}
	refTo := func(topic string) topicRef { return topicRef{name: topic, need: acl.Write, cleared: req.Version >= 4} }
	var unavailable error // One failure stands for all transactions, since each may take seconds.
	return addPartitionsReply(req, func(asked partitionsToAdd) partitionJudge {
		e := txn.Enlistment{
			TransactionalID: asked.TransactionalID, VerifyOnly: asked.VerifyOnly,
			Producer: txn.Producer{ID: asked.ProducerID, Epoch: asked.ProducerEpoch},
		}
		var err error
		for _, topic := range asked.Topics {
			for _, index := range topic.Partitions {
				id, unknown := s.partitionID(ctx, refTo(topic.Topic), index)
				if e.Participants = append(e.Participants, txn.Participant{Partition: id}); unknown != nil {
					err = kerr.OperationNotAttempted
				}
			}
		}
		if err == nil {
			if err = unavailable; err == nil {
				_, err = s.server.opts.Transactions.Enlist(ctx, s.namespace.ID, e)
			}
		}
		var enlisted []txn.Participant
		switch {
		case errors.Is(err, txn.ErrNotAvailable), errors.Is(err, txn.ErrLoading), errors.Is(err, txn.ErrConcurrent):
			unavailable = err
		case errors.Is(err, txn.ErrNotInTransaction):
			if d, err := s.server.opts.Transactions.Describe(ctx, s.namespace.ID, e.TransactionalID); err == nil && d.State == txn.Ongoing {
				enlisted = d.Participants
			}
		}
		return func(topic string, index int32) int16 {
			switch id, unknown := s.partitionID(ctx, refTo(topic), index); {
			case unknown != nil:
				return errorCode(unknown)
			case slices.Contains(enlisted, txn.Participant{Partition: id}):
				return 0
			}
			return txnCode(err, req.Version >= 2)
		}
	})
}

// mayAddPartitions takes versions from 4 for a broker's, as Kafka does.
func mayAddPartitions(s *scope, req *kmsg.AddPartitionsToTxnRequest) error {
	if req.Version >= 4 {
		return s.mayOnCluster(acl.ClusterAction)
	}
	return s.may(acl.Write, acl.TransactionalID, req.TransactionalID)
}

func refuseAddPartitionsToTxn(req *kmsg.AddPartitionsToTxnRequest, _ string) *kmsg.AddPartitionsToTxnResponse {
	if req.Version >= 4 {
		return &kmsg.AddPartitionsToTxnResponse{ErrorCode: kerr.ClusterAuthorizationFailed.Code}
	}
	return addPartitionsReply(req, func(partitionsToAdd) partitionJudge {
		return func(string, int32) int16 { return errTxnRefused.Code }
	})
}

// addPartitionsReply has each transaction answered in the newest layout, and converts for older versions.
func addPartitionsReply(req *kmsg.AddPartitionsToTxnRequest, add func(partitionsToAdd) partitionJudge) *kmsg.AddPartitionsToTxnResponse {
	transactions := req.Transactions
	if req.Version < 4 {
		transactions = []partitionsToAdd{{TransactionalID: req.TransactionalID, ProducerID: req.ProducerID, ProducerEpoch: req.ProducerEpoch}}
		for _, topic := range req.Topics {
			transactions[0].Topics = append(transactions[0].Topics, kmsg.AddPartitionsToTxnRequestTransactionTopic(topic))
		}
	}
	resp := new(kmsg.AddPartitionsToTxnResponse)
	for _, asked := range transactions {
		judge, answered := add(asked), kmsg.AddPartitionsToTxnResponseTransaction{TransactionalID: asked.TransactionalID}
		for _, topic := range asked.Topics {
			newer, older := kmsg.AddPartitionsToTxnResponseTransactionTopic{Topic: topic.Topic}, kmsg.AddPartitionsToTxnResponseTopic{Topic: topic.Topic}
			for _, index := range topic.Partitions {
				p := kmsg.AddPartitionsToTxnResponseTopicPartition{Partition: index, ErrorCode: judge(topic.Topic, index)}
				older.Partitions = append(older.Partitions, p)
				newer.Partitions = append(newer.Partitions, kmsg.AddPartitionsToTxnResponseTransactionTopicPartition(p))
			}
			answered.Topics, resp.Topics = append(answered.Topics, newer), append(resp.Topics, older)
		}
		resp.Transactions = append(resp.Transactions, answered)
	}
	return resp
}

func serveAddOffsetsToTxn(ctx context.Context, s *scope, req *kmsg.AddOffsetsToTxnRequest) *kmsg.AddOffsetsToTxnResponse {
	if err := s.may(acl.Write, acl.TransactionalID, req.TransactionalID); err != nil {
		return refuseAddOffsetsToTxn(req, err.Error())
	}
	if err := s.may(acl.Read, acl.Group, req.Group); err != nil {
		return &kmsg.AddOffsetsToTxnResponse{ErrorCode: errorCode(err)}
	}
	id, err := s.server.opts.Groups.Locate(ctx, s.namespace.ID, req.Group)
	if err == nil {
		_, err = s.server.opts.Transactions.Enlist(ctx, s.namespace.ID, txn.Enlistment{
			TransactionalID: req.TransactionalID, Producer: txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch},
			Participants: []txn.Participant{{Partition: id, Group: req.Group}},
		})
	}
	return &kmsg.AddOffsetsToTxnResponse{ErrorCode: txnCode(err, req.Version >= 2)}
}

func refuseAddOffsetsToTxn(*kmsg.AddOffsetsToTxnRequest, string) *kmsg.AddOffsetsToTxnResponse {
	return &kmsg.AddOffsetsToTxnResponse{ErrorCode: errTxnRefused.Code}
}
