// Package meta is the metadata store as the rest of Terrace sees it: versioned records,
// guarded transactions and watches. A commit that returns nil is durable on a majority of
// etcd's members. Everything here is safe for concurrent use.
package meta

import (
	"context"
	"errors"
)

// MaxTxnItems bounds the conditions of one transaction, and likewise its operations.
const MaxTxnItems = 64

var (
	// ErrConflict means that a condition did not hold, and that nothing was or will be applied.
	ErrConflict = errors.New("metadata changed meanwhile")
	// ErrUnknownOutcome means that the context ended after a transaction was sent. It may have
	// been applied, or may still be.
	ErrUnknownOutcome = errors.New("outcome of the metadata change is unknown")
	// ErrCompacted ends a watch that has fallen too far behind: list again.
	ErrCompacted = errors.New("metadata history is compacted")
)

// Revision orders all changes to the store.
type Revision int64

// KV is a key with its value. Revision is that of its last change, or zero if it is absent.
type KV struct {
	Key      string
	Value    []byte
	Revision Revision
}

// Event is one change. For a deletion, Revision is that of the deletion.
type Event struct {
	KV
	Deleted bool
}

// Cond holds when the key last changed at Revision or, for zero, when it is absent.
type Cond struct {
	Key      string
	Revision Revision
}

// Op writes or deletes one key.
type Op struct {
	Key    string
	Value  []byte
	Delete bool
}

// Txn applies all its operations if all its conditions hold. No key is written twice.
type Txn struct {
	If   []Cond
	Then []Op
}

// And returns the transaction that has the conditions and operations of both.
func (t Txn) And(other Txn) Txn {
	return Txn{
		If:   append(t.If[:len(t.If):len(t.If)], other.If...),
		Then: append(t.Then[:len(t.Then):len(t.Then)], other.Then...),
	}
}

// Store is etcd. Calls retry in short attempts until they have an answer or their context ends.
// Concurrent calls are batched, so many partitions cost few round trips.
type Store interface {
	// Get is a linearizable read of one key.
	Get(ctx context.Context, key string) (KV, error)

	// List is a linearizable read of all keys under a prefix, in order, at one revision.
	List(ctx context.Context, prefix string) ([]KV, Revision, error)

	// Commit applies a transaction at most once, and returns the revision of the keys that it
	// wrote. A lost reply is settled before it returns: nil and ErrConflict are both certain.
	Commit(ctx context.Context, txn Txn) (Revision, error)

	// Watch hands over the changes under a prefix after a revision, in order and never splitting
	// a transaction, until the context ends or it returns ErrCompacted.
	Watch(ctx context.Context, prefix string, after Revision, apply func([]Event)) error

	// Available reports, without waiting, whether the store has answered lately.
	Available() bool
}
