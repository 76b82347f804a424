package kafkaproto

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/txn"
	"github.com/terrace/terrace/tenancy/acl"
)

type describedTransaction = kmsg.DescribeTransactionsResponseTransactionState

func serveDescribeTransactions(ctx context.Context, s *scope, req *kmsg.DescribeTransactionsRequest) *kmsg.DescribeTransactionsResponse {
	resp := new(kmsg.DescribeTransactionsResponse)
	for _, id := range distinctIDs(req.TransactionalIDs) {
		described := describedTransaction{TransactionalID: id}
		var d txn.Description
		err := s.may(acl.Describe, acl.TransactionalID, id)
		if err == nil {
			d, err = s.server.opts.Transactions.Describe(ctx, s.namespace.ID, id)
		}
		if described.ErrorCode = errorCode(err); err == nil {
			described.State, described.ProducerID, described.ProducerEpoch = string(d.State), d.Producer.ID, d.Producer.Epoch
			described.TimeoutMillis, described.StartTimestamp = int32(d.Timeout.Milliseconds()), d.StartMs
			described.Topics = s.participantTopics(d.Participants)
		}
		resp.TransactionStates = append(resp.TransactionStates, described)
	}
	return resp
}

// participantTopics shows a group as the partition that holds its offsets, and no topic that is deleted or hidden.
func (s *scope) participantTopics(sorted []txn.Participant) (topics []kmsg.DescribeTransactionsResponseTransactionStateTopic) {
	for _, p := range sorted {
		topic, found := s.server.opts.Cluster.TopicByID(p.Partition.Topic)
		if !found || topic.Deleted || !s.mayKnow(topic.Name) {
			continue
		}
		if len(topics) == 0 || topics[len(topics)-1].Topic != topic.Name {
			topics = append(topics, kmsg.DescribeTransactionsResponseTransactionStateTopic{Topic: topic.Name})
		}
		last := &topics[len(topics)-1]
		last.Partitions = append(last.Partitions, p.Partition.Index)
	}
	for i := range topics {
		topics[i].Partitions = slices.Compact(topics[i].Partitions)
	}
	return topics
}

func refuseDescribeTransactions(req *kmsg.DescribeTransactionsRequest, _ string) *kmsg.DescribeTransactionsResponse {
	resp := new(kmsg.DescribeTransactionsResponse)
	for _, id := range req.TransactionalIDs {
		resp.TransactionStates = append(resp.TransactionStates, describedTransaction{TransactionalID: id, ErrorCode: errTxnRefused.Code})
	}
	return resp
}
