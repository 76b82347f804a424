package kafkaproto

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/terrace/terrace/internal/txn"
)

// txnCode is errorCode for a coordinator's answer. Older versions lack PRODUCER_FENCED.
func txnCode(err error, knowsFenced bool) int16 {
	if errors.Is(err, txn.ErrFenced) && !knowsFenced {
		return kerr.InvalidProducerEpoch.Code
	}
	return errorCode(err)
}

// enlistError words a transaction coordinator's refusal for a client that asked someone else.
// Such a client would take NOT_COORDINATOR to be about the broker that it asked, so whatever
// may pass becomes the given code.
func enlistError(err error, retriable *kerr.Error, knowsAbortable bool) error {
	code := kerr.TypedErrorForCode(errorCode(err))
	switch {
	case err == nil:
		return nil
	case errors.Is(err, txn.ErrFenced):
		code = kerr.InvalidProducerEpoch
	case errors.Is(err, txn.ErrNotInTransaction) && !knowsAbortable:
		code = kerr.InvalidTxnState
	case code.Retriable || errors.Is(err, txn.ErrConcurrent):
		code = retriable
	}
	return explain(code, "%v", err)
}
