package ledgers

import (
	"context"
	"fmt"
	"sync"

	"github.com/terrace/terrace/internal/meta"
)

// Bookies refuse the writers of all ledgers below a floor, so that they need no tombstones there.
// No ledger below it may be open, or ever be created. But IDs come from blocks that were reserved
// earlier, so an old ID can turn up at any time. The floor therefore rises in two steps:
//
//  1. The controller stores a floor. Every creation is conditional on that record, and has an ID
//     at or above it.
//  2. It then looks at all ledgers again, and tells the bookies the lesser of that floor and the
//     lowest ledger that is not closed.

const (
	sequenceBits = 38
	idBlockSize  = 1024
)

// allocator hands out the IDs of new ledgers.
type allocator struct {
	store       meta.Store
	incarnation uint64
	sequence    *meta.Sequence

	mu    sync.Mutex
	floor floor // The latest that this client has seen.
}

// floor is the floor record at a revision. The zero floor is the absent record.
type floor struct {
	id       ID
	revision meta.Revision
}

func decodeFloor(kv meta.KV) (floor, error) {
	var record floorRecord
	if kv.Revision != 0 {
		if err := meta.Decode(kv, recordVersion, &record); err != nil {
			return floor{}, err
		}
	}
	return floor{id: record.Floor, revision: kv.Revision}, nil
}

// ticket is an ID that may be created while its guard holds.
type ticket struct {
	id    ID
	guard meta.Cond
}

func newAllocator(store meta.Store, incarnation uint64) *allocator {
	return &allocator{store: store, incarnation: incarnation, sequence: meta.NewSequence(store, sequenceKey, idBlockSize)}
}

func (a *allocator) next(ctx context.Context) (ticket, error) {
	a.mu.Lock()
	floor := a.floor
	a.mu.Unlock()
	if uint64(floor.id)>>sequenceBits > a.incarnation {
		return ticket{}, fmt.Errorf("the metadata was restored after this node started with ledger incarnation %d: restart it",
			a.incarnation)
	}
	// The floor is at most one above an ID that was used, so the next block at the latest will do.
	for {
		number, err := a.sequence.Next(ctx)
		if err != nil {
			return ticket{}, fmt.Errorf("reserving a ledger ID: %w", err)
		}
		if number >= 1<<sequenceBits {
			return ticket{}, fmt.Errorf("ledger incarnation %d has run out of IDs", a.incarnation)
		}
		if id := ID(a.incarnation<<sequenceBits | number); id >= floor.id {
			return ticket{id: id, guard: meta.Cond{Key: floorKey, Revision: floor.revision}}, nil
		}
	}
}

// stale reports whether a ticket could have caused a conflict, and learns the current floor.
func (a *allocator) stale(ctx context.Context, t ticket) (bool, error) {
	kv, err := a.store.Get(ctx, floorKey)
	if err != nil {
		return false, fmt.Errorf("reading the ledger floor: %w", err)
	}
	current, err := decodeFloor(kv)
	if err != nil {
		return false, err
	}
	a.mu.Lock()
	if current.revision > a.floor.revision {
		a.floor = current
	}
	a.mu.Unlock()
	if current.revision != t.guard.Revision {
		return true, nil
	}
	if kv, err = a.store.Get(ctx, ledgerKey(t.id)); err != nil {
		return false, fmt.Errorf("reading the record of ledger %d: %w", t.id, err)
	}
	return kv.Revision != 0, nil
}
