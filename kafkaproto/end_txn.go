package kafkaproto

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/txn"
	"github.com/terrace/terrace/tenancy/acl"
)

// firstBumpingEndTxn gives each transaction an epoch of its own (KIP-890).
const firstBumpingEndTxn = 5

func serveEndTxn(ctx context.Context, s *scope, req *kmsg.EndTxnRequest) *kmsg.EndTxnResponse {
	if err := s.may(acl.Write, acl.TransactionalID, req.TransactionalID); err != nil {
		return refuseEndTxn(req, err.Error())
	}
	next, err := s.server.opts.Transactions.End(ctx, s.namespace.ID, req.TransactionalID,
		txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}, req.Commit, req.Version >= firstBumpingEndTxn)
	return &kmsg.EndTxnResponse{ErrorCode: txnCode(err, req.Version >= 2), ProducerID: next.ID, ProducerEpoch: next.Epoch}
}

func refuseEndTxn(*kmsg.EndTxnRequest, string) *kmsg.EndTxnResponse {
	return &kmsg.EndTxnResponse{ErrorCode: errTxnRefused.Code, ProducerID: -1, ProducerEpoch: -1}
}
