package meta

import (
	"errors"
	"fmt"
)

// MaxTxnBytes bounds the keys and values of one transaction. etcd takes 1.5 MiB a request.
const MaxTxnBytes = 1 << 20

// ErrInvalidTxn means that a transaction breaks a limit of the store, and was not sent.
var ErrInvalidTxn = errors.New("invalid metadata transaction")

// Size returns the bytes of the transaction's keys and values.
func (t Txn) Size() int {
	size := 0
	for _, cond := range t.If {
		size += len(cond.Key)
	}
	for _, op := range t.Then {
		size += len(op.Key) + len(op.Value)
	}
	return size
}

// Validate checks the limits that every Store applies.
func (t Txn) Validate() error {
	if len(t.If) > MaxTxnItems || len(t.Then) > MaxTxnItems {
		return fmt.Errorf("%w: %d conditions and %d operations, and the limit is %d of each",
			ErrInvalidTxn, len(t.If), len(t.Then), MaxTxnItems)
	}
	if size := t.Size(); size > MaxTxnBytes {
		return fmt.Errorf("%w: %d bytes, and the limit is %d", ErrInvalidTxn, size, MaxTxnBytes)
	}
	written := make(map[string]struct{}, len(t.Then))
	for _, op := range t.Then {
		if op.Key == "" {
			return fmt.Errorf("%w: a key is empty", ErrInvalidTxn)
		}
		if _, twice := written[op.Key]; twice {
			return fmt.Errorf("%w: key %q is written twice", ErrInvalidTxn, op.Key)
		}
		written[op.Key] = struct{}{}
	}
	return nil
}
