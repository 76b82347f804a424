package bookie

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// recordsPerLock bounds how long a checkpoint of many ledgers holds up Add.
	recordsPerLock = 1024
	// concurrentSyncs lets the file system commit several files' syncs together.
	concurrentSyncs = 8
)

// savedLedger is a ledger as a checkpoint found it.
type savedLedger struct {
	ledger   *ledger
	content  ledgerContent
	unsynced bool
}

// markDirty has the next checkpoint save the ledger. The caller holds b.mu.
func (b *Bookie) markDirty(l *ledger) {
	if !l.dirty {
		l.dirty = true
		b.dirty = append(b.dirty, l)
	}
}

// checkpointIsDue is called with b.mu held.
func (b *Bookie) checkpointIsDue() bool {
	return b.stopped() == nil && (b.unsaved.journalBytes >= b.limits.journalFileBytes*journalFiles/2 ||
		b.unsaved.directBytes >= checkpointDirectBytes || b.bufferBytes > b.limits.bufferBytes/2)
}

func (b *Bookie) wakeCheckpoint() {
	select {
	case b.checkpointWanted <- struct{}{}:
	default:
	}
}

func (b *Bookie) checkpointWhenDue(ctx context.Context) {
	timer := time.NewTimer(checkpointInterval)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
		case <-b.checkpointWanted:
			b.mu.Lock()
			due := b.checkpointIsDue()
			b.mu.Unlock()
			if !due {
				continue
			}
		}
		_ = b.checkpoint() // A failure has turned the bookie read-only, and was logged there.
		timer.Reset(checkpointInterval)
	}
}

// checkpoint moves all that the journal holds into ledger files, and records that in the catalog.
// Writes go on meanwhile. One goroutine calls it at a time, so it never moves back.
func (b *Bookie) checkpoint() error {
	b.mu.Lock()
	if b.failure != nil {
		defer b.mu.Unlock()
		return b.failure
	}
	settled := b.coolIdleLedgers()
	position, dirty := b.applied, b.dirty
	b.dirty, b.unsaved.journalBytes, b.unsaved.directBytes = nil, 0, 0
	for _, l := range dirty {
		l.dirty = false
	}
	b.mu.Unlock()

	var err error
	if len(dirty) > 0 {
		err = b.save(dirty, position)
	}
	if err != nil {
		b.mu.Lock()
		for _, l := range dirty {
			b.markDirty(l)
		}
		b.mu.Unlock()
	}
	if settled != nil {
		err = errors.Join(err, settled.wait(context.Background()))
	}
	return err
}

// coolIdleLedgers finds the ledgers that the last checkpoint saved whole, so that a restart need
// not open their files. The caller holds b.mu.
func (b *Bookie) coolIdleLedgers() *catalogCommit {
	var records []byte
	for l := range b.warm {
		if l.dirty || l.writing {
			continue
		}
		if l.direct && !l.deleted {
			l.direct = false
			records = appendRecord(records, recordSettled, int64(l.id))
		}
		l.mu.Lock()
		l.unsummarised = nil
		l.mu.Unlock()
		delete(b.warm, l)
	}
	if len(records) == 0 {
		return nil
	}
	return b.catalog.enqueue(records)
}

func (b *Bookie) save(dirty []*ledger, position journalPosition) error {
	started := time.Now()
	saved := make([]savedLedger, len(dirty))
	for i, l := range dirty {
		if err := b.flush(l); err != nil {
			return err
		}
		saved[i].ledger = l
		saved[i].content, saved[i].unsynced = l.content()
	}
	for _, dir := range b.dirs {
		if err := b.syncLedgers(dir, saved); err != nil {
			return b.noteFailure(err)
		}
	}
	var commits []*catalogCommit
	for some := range slices.Chunk(saved, recordsPerLock) {
		commits = append(commits, b.recordContents(some))
	}
	for _, commit := range commits {
		if err := commit.wait(context.Background()); err != nil {
			return err
		}
	}
	if err := b.recordPosition(position); err != nil {
		return err
	}
	b.metrics.checkpoints.Observe(time.Since(started).Seconds())
	return nil
}

// flush empties the ledger's write buffer into its file, without a sync.
func (b *Bookie) flush(l *ledger) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if l.counted.bufferedBytes == 0 {
		return nil
	}
	if err := b.claimFile(context.Background(), l); err != nil {
		return err
	}
	defer b.releaseFile(l)
	if b.failure != nil || l.deleted {
		return b.failure
	}
	b.mu.Unlock()
	defer b.mu.Lock()
	return b.writeChunk(l, addList{})
}

// syncLedgers makes the flushed files of one directory durable, names included.
func (b *Bookie) syncLedgers(dir *ledgerDir, saved []savedLedger) error {
	var unsynced []*ledger
	for _, s := range saved {
		if s.unsynced && s.ledger.dir == dir {
			unsynced = append(unsynced, s.ledger)
		}
	}
	if len(unsynced) == 0 {
		return nil
	}
	if len(unsynced) > b.limits.maxFileSyncs {
		if err := b.disk.SyncVolume(dir.path); !errors.Is(err, errors.ErrUnsupported) {
			return syncFailure(err)
		}
	}
	var group errgroup.Group
	group.SetLimit(concurrentSyncs)
	for _, l := range unsynced {
		group.Go(func() error { return b.syncFile(l) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return syncFailure(b.disk.SyncDir(dir.path))
}

func (b *Bookie) syncFile(l *ledger) error {
	file, err := b.files.acquire(l, false)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // Deleted, or lost, which reads report as damage.
	}
	if err != nil {
		return err
	}
	defer b.files.release(file)
	return b.syncOpenFile(file)
}

// syncOpenFile lets one sync of a file run at a time. The kernel reports a failed write to only
// one of them, and no sync after that one may be believed.
func (b *Bookie) syncOpenFile(file *ledgerFile) error {
	file.ledger.syncing.Lock()
	defer file.ledger.syncing.Unlock()
	if err := file.Sync(); err != nil {
		return b.noteFailure(syncFailure(err))
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.failure
}

func (b *Bookie) recordContents(saved []savedLedger) *catalogCommit {
	b.mu.Lock()
	defer b.mu.Unlock()
	var records []byte
	for _, s := range saved {
		// After a failed sync a later one proves nothing.
		if l := s.ledger; !l.deleted && b.failure == nil {
			records = appendContentRecord(records, l.id, s.content)
			b.warm[l] = struct{}{}
			l.mu.Lock()
			l.synced = max(l.synced, s.content.length)
			l.mu.Unlock()
		}
	}
	return b.catalog.enqueue(records)
}

func (b *Bookie) recordPosition(position journalPosition) error {
	b.mu.Lock()
	failure := b.failure
	b.mu.Unlock()
	if failure != nil {
		return failure
	}
	if err := b.catalog.enqueue(appendCheckpointRecord(nil, position)).wait(context.Background()); err != nil {
		return err
	}
	b.journal.keepFrom.Store(position.file)
	return nil
}
