package bookie

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"
)

// concurrentUnlinks hides the wait of a file system that discards blocks as it frees them.
const concurrentUnlinks = 8

// Delete implements Service. After an error the ledgers refuse even repairs, until it is repeated.
func (b *Bookie) Delete(ctx context.Context, ids []LedgerID, floor LedgerID) error {
	if err := b.enter(ctx); err != nil {
		return err
	}
	defer b.running.Done()
	select {
	case b.deleteSlot <- struct{}{}:
		defer func() { <-b.deleteSlot }()
	case <-ctx.Done():
		return ctx.Err()
	}
	doomed, records, err := b.condemn(ctx, ids, floor)
	if err != nil || len(records) == 0 {
		return err
	}
	// From here on ctx is ignored, since the files must go whatever the catalog says:
	// a disk too full for the records has room for them afterwards.
	recorded := b.catalog.enqueue(records).wait(context.WithoutCancel(ctx))
	if err := b.unlink(doomed); err != nil {
		return errors.Join(recorded, b.noteFailure(err))
	}
	if recorded != nil {
		if err := b.catalog.enqueue(records).wait(context.WithoutCancel(ctx)); err != nil {
			return err
		}
	}
	b.bury(doomed, floor)
	if len(doomed) > 0 {
		b.measureSpace()
	}
	return nil
}

// condemn stops all writes to the ledgers, claims their files, and returns the catalog's records.
func (b *Bookie) condemn(ctx context.Context, ids []LedgerID, floor LedgerID) ([]*ledger, []byte, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.floor = max(b.floor, floor)
	var doomed []*ledger
	for _, id := range slices.Compact(slices.Sorted(slices.Values(ids))) {
		if _, fenced := b.fences[id]; !fenced && id >= b.savedFloor {
			b.fences[id] = false
		}
		if b.ledgers[id] == nil {
			b.ledgers[id] = newLedger(id, 0, b.dirs[0]) // Keeps repairs out while files are removed.
		}
		b.ledgers[id].deleting = true
		doomed = append(doomed, b.ledgers[id])
	}
	// No claim is held while entries are awaited: they may be waiting for a checkpoint that needs it.
	for _, l := range doomed {
		if err := b.awaitAccepted(ctx, l); err != nil {
			return nil, nil, err
		}
	}
	for i, l := range doomed {
		if err := b.claimFile(ctx, l); err != nil {
			for _, claimed := range doomed[:i] {
				b.releaseFile(claimed)
			}
			return nil, nil, err
		}
	}
	var records []byte
	for _, l := range doomed {
		l.deleted = true
		records = appendRecord(records, recordDelete, int64(l.id), int64(b.applied.number))
	}
	if floor > b.savedFloor {
		records = appendRecord(records, recordFloor, int64(floor))
	}
	return doomed, records, nil
}

// unlink frees the ledgers' memory and files, and ends the claims on them.
func (b *Bookie) unlink(doomed []*ledger) error {
	if len(doomed) == 0 {
		return nil
	}
	var group errgroup.Group
	group.SetLimit(concurrentUnlinks)
	for _, l := range doomed {
		group.Go(func() error {
			b.files.drop(l)
			b.indexes.drop(l)
			l.forget()
			err := b.removeFiles(l.id)
			b.mu.Lock()
			defer b.mu.Unlock()
			b.releaseFile(l)
			return err
		})
	}
	return errors.Join(group.Wait(), b.syncLedgerDirs())
}

// removeFiles looks in every directory, since a crash can leave a file that no record mentions.
func (b *Bookie) removeFiles(id LedgerID) error {
	for _, dir := range b.dirs {
		if err := b.disk.Remove(dir.file(id)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (b *Bookie) syncLedgerDirs() error {
	for _, dir := range b.dirs {
		if err := b.disk.SyncDir(dir.path); err != nil {
			return syncFailure(err)
		}
	}
	return nil
}

// bury forgets ledgers whose deletion is durable, and the fences that the floor covers.
func (b *Bookie) bury(doomed []*ledger, floor LedgerID) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if floor > b.savedFloor {
		b.savedFloor = floor
		maps.DeleteFunc(b.fences, func(id LedgerID, _ bool) bool { return id < floor })
	}
	for _, l := range doomed {
		delete(b.ledgers, l.id)
		delete(b.damaged, l.id)
		delete(b.warm, l)
		if l.id >= b.savedFloor {
			b.fences[l.id] = true
		}
	}
}
