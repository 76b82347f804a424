package kafkaproto

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/txn"
)

const (
	firstAbortableProduce = 11
	// firstEnlistingProduce adds its partitions to the transaction, which has an epoch of its own.
	firstEnlistingProduce = 12
)

var (
	errNoTransactionalID = explain(kerr.TransactionalIDAuthorizationFailed, "a transactional batch needs a transactional ID in its request")
	errSecondProducer    = explain(kerr.InvalidProducerIDMapping, "the transactional batches of a request must be of one producer and epoch")
)

// enlist has the coordinator vouch for the batches that are the first of their transaction in
// their partition, and refuses them otherwise. It holds up the connection's later requests, so
// that batches keep their order.
func (call *produceCall) enlist(ctx context.Context, transactionalID *string) {
	var transactional []*produceAppend
	for i := range call.appends {
		if a := &call.appends[i]; a.target != nil && a.batch.IsTransactional() {
			transactional = append(transactional, a)
		}
	}
	if len(transactional) == 0 {
		return
	}
	ctx, cancel := context.WithDeadline(ctx, call.deadline)
	defer cancel()
	r, producer := &call.request, transactional[0].producer()
	e := txn.Enlistment{TransactionalID: emptyIfNull(transactionalID), Producer: producer, VerifyOnly: r.version < firstEnlistingProduce}
	var firsts []*produceAppend
	for _, a := range transactional {
		switch {
		case transactionalID == nil:
			a.refuse(errNoTransactionalID)
		case a.producer() != producer:
			a.refuse(errSecondProducer)
		case a.takeGuard(ctx) || a.target != nil && !r.scope.isVouched(e.TransactionalID, producer.ID):
			firsts, e.Participants = append(firsts, a), append(e.Participants, txn.Participant{Partition: a.id})
		}
	}
	if len(firsts) == 0 {
		return
	}
	_, err := r.scope.server.opts.Transactions.EnlistAnywhere(ctx, r.scope.namespace.ID, e)
	if err == nil {
		r.scope.vouch(e.TransactionalID, producer.ID)
	}
	for _, a := range firsts {
		if err != nil {
			a.refuse(enlistError(err, kerr.NotEnoughReplicas, r.version >= firstAbortableProduce))
		} else if !e.VerifyOnly {
			// The previous transaction's marker may have landed meanwhile. This one's cannot be
			// missed, since its epoch refuses the batch.
			a.takeGuard(ctx)
		}
	}
}

func (a *produceAppend) producer() txn.Producer {
	return txn.Producer{ID: a.batch.ProducerID(), Epoch: a.batch.ProducerEpoch()}
}

// takeGuard reports whether the coordinator has to be asked.
func (a *produceAppend) takeGuard(ctx context.Context) (ask bool) {
	guard, ongoing, err := a.target.TxnGuard(ctx, a.batch.ProducerID(), a.batch.ProducerEpoch())
	if errors.Is(err, context.Canceled) { // The server is closing.
		err = partition.ErrNotOwner
	}
	if a.guard = guard; err != nil {
		a.refuse(err)
	}
	return err == nil && !ongoing
}

// refuse settles a batch that was admitted and is not to be appended.
func (a *produceAppend) refuse(err error) {
	a.target, a.batch = nil, nil
	a.Appended(partition.Appended{}, err)
}
