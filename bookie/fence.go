package bookie

import "context"

// Fence implements Service.
func (b *Bookie) Fence(ctx context.Context, id LedgerID) (EntryID, error) {
	if err := b.enter(ctx); err != nil {
		return NoEntry, err
	}
	defer b.running.Done()
	return b.fence(ctx, id)
}

func (b *Bookie) fence(ctx context.Context, id LedgerID) (EntryID, error) {
	b.mu.Lock()
	var commit *catalogCommit
	if id >= b.savedFloor && !b.fences[id] {
		b.fences[id] = false
		commit = b.catalog.enqueue(appendRecord(nil, recordFence, int64(id)))
	}
	l := b.ledgers[id]
	var err error
	if l != nil {
		err = b.awaitAccepted(ctx, l)
	}
	b.mu.Unlock()
	if err == nil && commit != nil {
		if err = commit.wait(ctx); err == nil {
			b.fenceIsDurable(id)
		}
	}
	if err != nil || l == nil {
		return NoEntry, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.confirmed, nil
}

// awaitAccepted waits for the answers to the entries accepted so far. The caller holds b.mu.
func (b *Bookie) awaitAccepted(ctx context.Context, l *ledger) error {
	accepted := l.accepted
	return b.await(ctx, l, func() bool { return l.answered >= accepted })
}

func (b *Bookie) fenceIsDurable(id LedgerID) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if id >= b.savedFloor {
		b.fences[id] = true
	}
}
