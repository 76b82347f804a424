package etcd

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/terrace/terrace/internal/meta"
)

const (
	// maxBatchCommits is what etcd's limit leaves, after the lane's key and the largest member.
	maxBatchCommits = maxTxnOps - meta.MaxTxnItems - 1
	// A batch's keys and values, with itemOverheadBytes for each, stay within maxBatchBytes unless
	// it has one member. Either way it is below etcd's limit of 1.5 MiB.
	maxBatchBytes     = 1 << 20
	itemOverheadBytes = 32
)

// commit is a transaction that waits for its batch.
type commit struct {
	request *pb.TxnRequest
	bytes   int
	// claimed is set by whichever comes first: the batch that takes it, or its caller giving up.
	claimed atomic.Bool
	gone    atomic.Bool // Its caller has given up.

	done     chan struct{} // Closed once the fields below are set.
	revision meta.Revision
	err      error
}

func newCommit(txn meta.Txn) *commit {
	return &commit{
		request: toEtcd(txn), done: make(chan struct{}),
		bytes: txn.Size() + itemOverheadBytes*(len(txn.If)+len(txn.Then)),
	}
}

// Commit implements meta.Store. Transactions that share a batch share a revision.
func (s *Store) Commit(ctx context.Context, txn meta.Txn) (meta.Revision, error) {
	if err := txn.Validate(); err != nil {
		return 0, err
	}
	c := newCommit(txn)
	if err := enqueue(ctx, s, s.commits, c); err != nil {
		return 0, err
	}
	select {
	case <-c.done:
		return c.revision, c.err
	case <-ctx.Done():
	case <-s.ctx.Done():
	}
	c.gone.Store(true)
	if c.claimed.CompareAndSwap(false, true) {
		return 0, s.interruption(ctx)
	}
	return 0, fmt.Errorf("%w: %w", meta.ErrUnknownOutcome, s.interruption(ctx))
}

func (s *Store) serveCommits() {
	var batch, waiting []*commit
	for s.ctx.Err() == nil {
		batch, waiting = nextBatch(gather(s.ctx, s.commits, waiting, queueLength))
		if len(batch) == 0 {
			continue
		}
		started := time.Now()
		outcome, err := s.sendBatch(batch)
		if err == nil {
			s.noteAnswer()
			s.latency.Observe(time.Since(started).Seconds())
		}
		for i, c := range batch {
			switch {
			case err != nil:
				c.err = err
			case outcome.conflicts[i]:
				c.err = meta.ErrConflict
			default:
				c.revision = meta.Revision(outcome.revision)
			}
			close(c.done)
		}
	}
}

// nextBatch claims commits that fit one request and are independent. etcd judges every condition
// of a request before it applies any operation, so no member may write a key that another names.
// The oldest commit always gets in.
func nextBatch(waiting []*commit) (batch, rest []*commit) {
	keys, bytes := batchKeys{}, 0
	for i, c := range waiting {
		switch {
		case len(batch) == maxBatchCommits:
			return batch, append(rest, waiting[i:]...)
		case c.gone.Load():
		case len(batch) > 0 && (bytes+c.bytes > maxBatchBytes || keys.clash(c.request)):
			rest = append(rest, c)
		case c.claimed.CompareAndSwap(false, true):
			keys.add(c.request)
			batch, bytes = append(batch, c), bytes+c.bytes
		}
	}
	return batch, rest
}

// batchKeys holds the keys that a batch names, and for each whether the batch writes it.
type batchKeys map[string]bool

func (k batchKeys) clash(txn *pb.TxnRequest) bool {
	return slices.ContainsFunc(txn.Compare, func(c *pb.Compare) bool { return k[string(c.Key)] }) ||
		slices.ContainsFunc(txn.Success, func(op *pb.RequestOp) bool {
			_, named := k[string(writtenKey(op))]
			return named
		})
}

func (k batchKeys) add(txn *pb.TxnRequest) {
	for _, c := range txn.Compare {
		k[string(c.Key)] = false
	}
	for _, op := range txn.Success {
		k[string(writtenKey(op))] = true
	}
}

func writtenKey(op *pb.RequestOp) []byte {
	if put := op.GetRequestPut(); put != nil {
		return put.Key
	}
	return op.GetRequestDeleteRange().Key
}
