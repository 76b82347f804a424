package txn

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/terrace/terrace/tenancy"
)

const methodEnlist = "txn.enlist.v1"

// An enlistCall is an Enlistment between brokers. Names are bytes, which JSON leaves as they are.
type enlistCall struct {
	Namespace       tenancy.NamespaceID `json:"namespace"`
	TransactionalID []byte              `json:"transactional_id"`
	Producer        Producer            `json:"producer"`
	Participants    []byte              `json:"participants"` // As in the log.
	VerifyOnly      bool                `json:"verify_only"`
}

type enlistReply struct {
	CoordinatorEpoch int32 `json:"coordinator_epoch"`
	// Refusal is zero, or a place in refusals, counted from 1.
	Refusal int    `json:"refusal,omitempty"`
	Message string `json:"message,omitempty"`
}

// refusals are sent by their place, so the list only grows. The first stands for any other error.
var refusals = []error{
	ErrNotAvailable, ErrNotCoordinator, ErrLoading, ErrConcurrent, ErrInvalidID, ErrWrongProducer, ErrFenced, ErrNotInTransaction, ErrFull,
}

// EnlistAnywhere is Enlist at whichever broker coordinates the transactional ID. A broker calls it
// before it takes a transaction's first records for a partition, or offsets for a group.
func (s *Service) EnlistAnywhere(ctx context.Context, namespace tenancy.NamespaceID, e Enlistment) (coordinatorEpoch int32, err error) {
	if err := checkID(e.TransactionalID); err != nil {
		return 0, err
	}
	broker, err := s.Find(ctx, namespace, e.TransactionalID)
	if err != nil {
		return 0, err
	}
	if broker == s.cluster.Self().ID {
		return s.Enlist(ctx, namespace, e)
	}
	var reply enlistReply
	err = s.router.Call(ctx, broker, methodEnlist, enlistCall{
		Namespace: namespace, TransactionalID: []byte(e.TransactionalID), Producer: e.Producer,
		Participants: appendParticipants(nil, e.Participants), VerifyOnly: e.VerifyOnly,
	}, &reply)
	switch {
	case err != nil:
		return 0, fmt.Errorf("%w: broker %d does not answer", ErrNotAvailable, broker)
	case reply.Refusal == 0:
		return reply.CoordinatorEpoch, nil
	case reply.Refusal < 0 || reply.Refusal > len(refusals):
		reply.Refusal = 1
	}
	return 0, tenancy.Errorf(refusals[reply.Refusal-1], "%s", reply.Message)
}

func (s *Service) serveEnlist(ctx context.Context, call enlistCall) (enlistReply, error) {
	participants, err := decodeParticipants(call.Participants)
	if err != nil {
		return enlistReply{}, err
	}
	epoch, err := s.Enlist(ctx, call.Namespace, Enlistment{string(call.TransactionalID), call.Producer, participants, call.VerifyOnly})
	if err != nil {
		place := slices.IndexFunc(refusals, func(known error) bool { return errors.Is(err, known) })
		return enlistReply{Refusal: max(place, 0) + 1, Message: err.Error()}, nil
	}
	return enlistReply{CoordinatorEpoch: epoch}, nil
}
