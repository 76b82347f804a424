package ledgers

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/terrace/terrace/bookie"
)

// copyBytes is how much recovery and repair read and write at a time.
const copyBytes = 1 << 20

// copy makes one attempt to store entries on the bookie, past any fence.
func (m *member) copy(ctx context.Context, account bookie.Account, entries []bookie.Entry) error {
	_, err := call(ctx, m, requestTimeout, func(ctx context.Context, s bookie.Service) (struct{}, error) {
		batch := &copyBatch{member: m, done: make(chan struct{})}
		batch.remaining.Store(int64(len(entries)))
		m.sent.Add(int64(len(entries)))
		for _, entry := range entries {
			s.Add(bookie.AddRequest{Entry: entry, Account: account, Class: bookie.ClassRepair}, batch)
		}
		select {
		case <-ctx.Done():
			return struct{}{}, ctx.Err()
		case <-batch.done:
		}
		if err := batch.err.Load(); err != nil {
			return struct{}{}, *err
		}
		return struct{}{}, nil
	})
	return err
}

// copyBatch waits for the answers to a run of entries.
type copyBatch struct {
	member    *member
	remaining atomic.Int64
	err       atomic.Pointer[error]
	done      chan struct{}
}

// Added implements bookie.AddObserver.
func (b *copyBatch) Added(_ bookie.EntryID, err error) {
	b.member.answered(err != nil && !errors.Is(err, bookie.ErrFenced))
	if err != nil {
		b.err.CompareAndSwap(nil, new(err))
	}
	if b.remaining.Add(-1) == 0 {
		close(b.done)
	}
}
