package kafkaproto

import (
	"cmp"
	"context"
	"regexp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/tenancy/acl"
)

// The types of coordinator that a client may ask for.
const (
	groupCoordinator       = 0
	transactionCoordinator = 1
	shareCoordinator       = 2
)

const firstShareCoordinatorVersion = 6

// sharePartitionKey is a group, a topic's ID and a partition.
var sharePartitionKey = regexp.MustCompile(`(?s)^(.*\S.*):[\w-]{22}:-?\d{1,10}$`)

// groupOfSharePartition reads a key that only Kafka's brokers ask for. Here share state travels on the
// peer port, so the answer is the coordinator that serves the group's offsets.
func (s *scope) groupOfSharePartition(key string) (string, error) {
	if err := s.mayOnCluster(acl.ClusterAction); err != nil {
		return "", err
	}
	parts := sharePartitionKey.FindStringSubmatch(key)
	if parts == nil {
		return "", explain(kerr.InvalidRequest, "a share coordinator's key is group:topic ID:partition")
	}
	return parts[1], nil
}

func serveFindCoordinator(ctx context.Context, s *scope, req *kmsg.FindCoordinatorRequest) *kmsg.FindCoordinatorResponse {
	brokers, kind, find := s.brokers(), acl.Group, s.server.opts.Groups.Find
	if req.CoordinatorType == transactionCoordinator {
		kind, find = acl.TransactionalID, s.server.opts.Transactions.Find
	}
	var unavailable error // One failure stands for all keys, since each may take seconds.
	return coordinatorsReply(req, func(key string) (endpoint, error) {
		var refusal error
		switch {
		case req.CoordinatorType == groupCoordinator || req.CoordinatorType == transactionCoordinator:
			refusal = s.may(acl.Describe, kind, key)
		case req.CoordinatorType == shareCoordinator && req.Version >= firstShareCoordinatorVersion:
			key, refusal = s.groupOfSharePartition(key)
		default:
			refusal = explain(kerr.InvalidRequest, "unknown coordinator type %d", req.CoordinatorType)
		}
		if err := cmp.Or(refusal, unavailable); err != nil {
			return endpoint{}, err
		}
		id, err := find(ctx, s.namespace.ID, key)
		if unavailable = err; err != nil {
			return endpoint{}, err
		}
		for _, broker := range brokers {
			if broker.id == id {
				return broker, nil
			}
		}
		return endpoint{}, explain(kerr.CoordinatorNotAvailable, "broker %d is down, or lacks the listener %q", id, s.listener)
	})
}

func refuseFindCoordinator(req *kmsg.FindCoordinatorRequest, reason string) *kmsg.FindCoordinatorResponse {
	code := errGroupRefused
	if req.CoordinatorType == transactionCoordinator {
		code = errTxnRefused
	}
	refusal := explain(code, "%s", reason)
	return coordinatorsReply(req, func(string) (endpoint, error) { return endpoint{}, refusal })
}

func coordinatorsReply(req *kmsg.FindCoordinatorRequest, find func(key string) (endpoint, error)) *kmsg.FindCoordinatorResponse {
	answer := func(key string) kmsg.FindCoordinatorResponseCoordinator {
		found, err := find(key)
		if err != nil {
			found = endpoint{id: -1, port: -1}
		}
		return kmsg.FindCoordinatorResponseCoordinator{
			Key: key, NodeID: found.id, Host: found.host, Port: found.port,
			ErrorCode: errorCode(err), ErrorMessage: errorMessage(err),
		}
	}
	if req.Version < 4 {
		one := answer(req.CoordinatorKey)
		return &kmsg.FindCoordinatorResponse{
			ErrorCode: one.ErrorCode, ErrorMessage: one.ErrorMessage, NodeID: one.NodeID, Host: one.Host, Port: one.Port,
		}
	}
	resp := new(kmsg.FindCoordinatorResponse)
	for _, key := range req.CoordinatorKeys {
		resp.Coordinators = append(resp.Coordinators, answer(key))
	}
	return resp
}
