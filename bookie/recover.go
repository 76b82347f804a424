package bookie

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/terrace/terrace/internal/vfs"
)

// load rebuilds the bookie's state from the catalog, the ends of the files that skipped the
// journal, and the journal. It needs no free space, and may be interrupted at any point.
func (b *Bookie) load(options Options, adjust func(*limits)) error {
	dirs, err := b.claimDirs(options)
	if err != nil {
		return err
	}
	if err := b.mount(options, dirs, adjust); err != nil {
		return err
	}
	// A process that was killed may have left names unsynced, the catalog's among them.
	if err := errors.Join(b.syncLedgerDirs(), b.disk.SyncDir(options.JournalDir)); err != nil {
		return err
	}
	var state *catalogState
	if b.catalog, state, err = openCatalog(b.disk, dirs[0], b.identity.Secret, b.limits.catalogSlackBytes, b.noteFailure); err != nil {
		return err
	}
	if err := b.restore(state); err != nil {
		return err
	}
	b.journal = &journal{
		disk: b.disk, dir: options.JournalDir, secret: b.identity.Secret, fileBytes: b.limits.journalFileBytes,
		position: state.checkpoint, wanted: make(chan uint64, 1), next: make(chan vfs.File, 1),
	}
	b.journal.keepFrom.Store(state.checkpoint.file)
	b.applied = state.checkpoint
	replay := journalReplay{bookie: b, deleted: state.deleted, touched: map[LedgerID]bool{}}
	if err := b.journal.replay(replay.frame); err != nil {
		return err
	}
	if len(replay.touched)+len(state.deleted) > 0 {
		if err := b.syncLedgerDirs(); err != nil {
			return err
		}
	}
	b.measureSpace()
	b.log.Debug().Stringer("bookie", b.ID()).Int("ledgers", len(b.ledgers)).Int("scanned", len(state.direct)).
		Uint64("replayed_frames", b.applied.number-state.checkpoint.number).Msg("bookie storage is open")
	return nil
}

func (b *Bookie) mount(options Options, dirs []string, adjust func(*limits)) error {
	b.space = space{limitBytes: options.DiskLimitBytes, accountBytes: map[Account]int64{}}
	journalVolume, totalBytes, err := b.volumeOf(options.JournalDir)
	if err != nil {
		return err
	}
	for index, path := range dirs {
		v, _, err := b.volumeOf(path)
		if err != nil {
			return err
		}
		v.holdsLedgers = true
		b.dirs = append(b.dirs, &ledgerDir{path: path, index: index, volume: v, sharesDevice: v == journalVolume})
	}
	if b.limits = newLimits(options, totalBytes); adjust != nil {
		adjust(&b.limits)
	}
	b.files, b.indexes = newFileCache(b.disk), newIndexCache(b.limits.indexBytes)
	return nil
}

// restore opens no ledger file but those that the catalog marks as direct.
func (b *Bookie) restore(state *catalogState) error {
	b.fences, b.floor, b.savedFloor = state.fences, state.floor, state.floor
	for id := range state.deleted {
		if _, repaired := state.ledgers[id]; !repaired {
			if err := b.removeFiles(id); err != nil {
				return err
			}
		}
	}
	for id, content := range state.ledgers {
		if content.dir < 0 || content.dir >= len(b.dirs) {
			return fmt.Errorf("ledger %d is in ledger directory number %d, which is missing: %s", id, content.dir+1, wipeRemedy)
		}
		l := newLedger(id, content.account, b.dirs[content.dir])
		l.held, l.stored, l.damaged = slices.Clone(content.stored), content.stored, content.damaged
		l.length, l.synced, l.lastChunk, l.confirmed = content.length, content.length, content.lastChunk, content.confirmed
		if l.direct = state.direct[id]; l.direct {
			if err := b.recoverTail(l); err != nil {
				return fmt.Errorf("recover %s: %w", l.path(), err)
			}
		}
		b.mu.Lock()
		b.ledgers[id] = l
		if l.direct {
			b.markDirty(l)
		}
		b.recount(l)
		b.mu.Unlock()
	}
	return nil
}

// journalReplay applies the journal's frames to the ledgers.
type journalReplay struct {
	bookie  *Bookie
	deleted map[LedgerID]uint64
	touched map[LedgerID]bool
}

func (r journalReplay) frame(number uint64, records []journalRecord) error {
	b := r.bookie
	for i := range records {
		if record := &records[i]; number >= r.deleted[record.entry.Ledger] {
			if err := r.record(record); err != nil {
				return err
			}
		}
	}
	b.mu.Lock()
	b.unsaved.journalBytes += max(blockBytes, b.journal.position.offset-b.applied.offset)
	b.applied = b.journal.position
	overBound := b.bufferBytes >= b.limits.bufferBytes && b.stopped() == nil
	b.mu.Unlock()
	if overBound {
		// On a full disk the entries stay in memory, so that the bookie can start and be freed.
		if err := b.checkpoint(); !isPassing(err) {
			return err
		}
	}
	return nil
}

func (r journalReplay) record(record *journalRecord) error {
	b, entry := r.bookie, &record.entry
	l, err := r.ledger(entry.Ledger, record.account)
	if err != nil {
		return err
	}
	l.mu.Lock()
	switch {
	case record.damaged:
		l.holdLost(runOf(entry.ID))
		l.confirmed = max(l.confirmed, entry.Confirmed)
	case record.replaces || !l.hasIntact(entry.ID):
		l.bufferEntry(entry)
	}
	l.mu.Unlock()
	if record.damaged {
		b.metrics.damagedEntries.Inc()
		b.log.Error().Uint64("ledger", uint64(l.id)).Int64("entry", int64(entry.ID)).Msg("an entry is damaged in the journal")
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.markDirty(l)
	b.recount(l)
	return nil
}

// ledger returns a ledger that the journal mentions. The first time, it discards what was
// flushed after the checkpoint, which may be torn and is all in the journal.
func (r journalReplay) ledger(id LedgerID, account Account) (*ledger, error) {
	b := r.bookie
	b.mu.Lock()
	l := b.ledgers[id]
	if l == nil {
		l = newLedger(id, account, b.chooseDir())
		b.ledgers[id] = l
	}
	b.mu.Unlock()
	if r.touched[id] {
		return l, nil
	}
	r.touched[id] = true
	if l.length == 0 {
		return l, b.removeFiles(id)
	}
	file, err := b.disk.Open(l.path(), 0)
	if errors.Is(err, fs.ErrNotExist) {
		return l, nil // Reads report the loss.
	}
	if err != nil {
		return nil, err
	}
	return l, errors.Join(cutFile(file, l.length), file.Close())
}

func cutFile(file vfs.File, length int64) error {
	size, err := file.Size()
	if err != nil || size <= length {
		return err
	}
	return file.Truncate(length)
}
