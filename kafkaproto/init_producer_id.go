package kafkaproto

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const producerIDTimeout = 5 * time.Second

// errNoTransactions has the one code on which every client stops instead of retrying.
var errNoTransactions = explain(kerr.TransactionalIDAuthorizationFailed,
	"this server has no transactions: unset transactional.id, and keep enable.idempotence")

func serveInitProducerID(ctx context.Context, s *scope, req *kmsg.InitProducerIDRequest) *kmsg.InitProducerIDResponse {
	switch {
	case (req.ProducerID == -1) != (req.ProducerEpoch == -1), req.TransactionalID != nil && *req.TransactionalID == "":
		return noProducerID(kerr.InvalidRequest)
	case req.TransactionalID != nil:
		return noProducerID(errNoTransactions)
	}
	ctx, cancel := context.WithTimeout(ctx, producerIDTimeout)
	defer cancel()
	id, err := s.server.opts.Cluster.NextProducerID(ctx)
	if err != nil {
		s.server.clientLog.Warn().Err(err).Msg("cannot reserve producer IDs")
		return noProducerID(kerr.CoordinatorLoadInProgress)
	}
	return &kmsg.InitProducerIDResponse{ProducerID: id}
}

func refuseInitProducerID(req *kmsg.InitProducerIDRequest, _ string) *kmsg.InitProducerIDResponse {
	if req.TransactionalID != nil {
		return noProducerID(kerr.TransactionalIDAuthorizationFailed)
	}
	return noProducerID(kerr.ClusterAuthorizationFailed)
}

func noProducerID(err error) *kmsg.InitProducerIDResponse {
	return &kmsg.InitProducerIDResponse{ErrorCode: errorCode(err), ProducerID: -1, ProducerEpoch: -1}
}
