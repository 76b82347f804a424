package kafkaproto

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/txn"
	"github.com/terrace/terrace/tenancy/acl"
)

const producerIDTimeout = 5 * time.Second

func serveInitProducerID(ctx context.Context, s *scope, req *kmsg.InitProducerIDRequest) *kmsg.InitProducerIDResponse {
	if err := mayInitProducerID(s, req); err != nil {
		return refuseInitProducerID(req, err.Error())
	}
	switch {
	case (req.ProducerID == -1) != (req.ProducerEpoch == -1), req.TransactionalID != nil && *req.TransactionalID == "":
		return noProducerID(kerr.InvalidRequest)
	case req.TransactionalID != nil:
		p, err := s.server.opts.Transactions.Init(ctx, s.namespace.ID, *req.TransactionalID,
			txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}, time.Duration(req.TransactionTimeoutMillis)*time.Millisecond)
		return &kmsg.InitProducerIDResponse{ErrorCode: txnCode(err, req.Version >= 4), ProducerID: p.ID, ProducerEpoch: p.Epoch}
	}
	ctx, cancel := context.WithTimeout(ctx, producerIDTimeout)
	defer cancel()
	id, err := s.server.opts.Cluster.NextProducerID(ctx)
	if err != nil {
		s.server.clientLog.Warn().Err(err).Msg("cannot reserve producer IDs")
		return noProducerID(kerr.CoordinatorLoadInProgress)
	}
	return &kmsg.InitProducerIDResponse{ProducerID: s.markProducerID(id)}
}

func mayInitProducerID(s *scope, req *kmsg.InitProducerIDRequest) error {
	if req.TransactionalID != nil {
		return s.may(acl.Write, acl.TransactionalID, *req.TransactionalID)
	}
	return s.mayBeIdempotent()
}

func refuseInitProducerID(req *kmsg.InitProducerIDRequest, _ string) *kmsg.InitProducerIDResponse {
	if req.TransactionalID != nil {
		return noProducerID(errTxnRefused)
	}
	return noProducerID(kerr.ClusterAuthorizationFailed)
}

func noProducerID(err error) *kmsg.InitProducerIDResponse {
	return &kmsg.InitProducerIDResponse{ErrorCode: errorCode(err), ProducerID: -1, ProducerEpoch: -1}
}
