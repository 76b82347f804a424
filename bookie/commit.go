package bookie

import (
	"context"
	"errors"
	"time"

	"github.com/terrace/terrace/internal/bufpool"
	"github.com/terrace/terrace/internal/vfs"
)

// commit is entries of one ledger on their way to the disk.
type commit struct {
	ledger *ledger
	adds   addList
}

// drained reports that the writers have nothing more to do, ever. The caller holds b.mu.
func (b *Bookie) drained() bool { return b.closed && b.queuedBytes == 0 }

// commitJournal writes all that arrived during the last sync with one write and one sync.
func (b *Bookie) commitJournal() {
	var commits []commit
	for {
		var err error
		if commits, err = b.takeJournalWork(commits[:0]); len(commits) == 0 {
			return
		}
		var written int64
		if err == nil {
			written, err = b.writeJournal(commits)
		}
		b.mu.Lock()
		b.applied = b.journal.position
		b.unsaved.journalBytes += written
		for _, c := range commits {
			b.committed(c)
		}
		b.mu.Unlock()
		b.answer(commits, err)
		clear(commits)
	}
}

// takeJournalWork waits for entries. It returns none once the bookie is closed, and an error
// if those returned must be refused.
func (b *Bookie) takeJournalWork(commits []commit) ([]commit, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for len(commits) == 0 && !b.drained() {
		// Full write buffers hold the journal back, and the bound on the queue then does the rest.
		if b.journalQueue.empty() || b.bufferBytes >= b.limits.bufferBytes && b.stopped() == nil && !b.closed {
			b.journalWake.Wait()
			continue
		}
		commits = b.shareJournal(commits, time.Now())
	}
	return commits, b.stopped()
}

func (b *Bookie) writeJournal(commits []commit) (int64, error) {
	for _, c := range commits {
		c.ledger.sift(c.adds)
	}
	started := time.Now()
	written, err := b.journal.append(commits)
	if err != nil {
		return 0, b.noteFailure(err)
	}
	b.metrics.journal.observe(written, started)
	for _, c := range commits {
		c.ledger.mu.Lock()
		for add := range c.adds.written {
			c.ledger.bufferEntry(&add.Entry)
		}
		c.ledger.mu.Unlock()
	}
	return written, nil
}

// committed does the accounts of a commit that has ended, well or not. The caller holds b.mu.
func (b *Bookie) committed(c commit) {
	b.countQueued(c.ledger.account, -c.adds.cost())
	b.markDirty(c.ledger)
	b.recount(c.ledger)
}

// answer tells the observers, and only then lets the ledgers' next entries go, so that each
// ledger's answers keep their order.
func (b *Bookie) answer(commits []commit, err error) {
	for _, c := range commits {
		c.adds.answer(err)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, c := range commits {
		c.ledger.committing = false
		c.ledger.answered += uint64(c.adds.count)
		b.changed(c.ledger)
	}
	if b.drained() {
		b.wakeAll()
	}
}

// changed wakes whatever waits for the ledger. The caller holds b.mu.
func (b *Bookie) changed(l *ledger) {
	if l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
	b.schedule(l)
}

// await returns when ready does. The caller holds b.mu, which is released while it waits.
func (b *Bookie) await(ctx context.Context, l *ledger, ready func() bool) error {
	for !ready() {
		if err := ctx.Err(); err != nil {
			return err
		}
		if l.changed == nil {
			l.changed = make(chan struct{})
		}
		changed := l.changed
		b.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		b.mu.Lock()
	}
	return nil
}

// claimFile sets l.writing, ahead of the file writers. The caller holds b.mu.
func (b *Bookie) claimFile(ctx context.Context, l *ledger) error {
	l.claims++
	err := b.await(ctx, l, func() bool { return !l.writing })
	l.claims--
	if err != nil {
		b.schedule(l)
		return err
	}
	l.writing = true
	return nil
}

// releaseFile ends a claim. The caller holds b.mu.
func (b *Bookie) releaseFile(l *ledger) {
	l.writing = false
	b.recount(l)
	b.changed(l)
}

// writeFiles flushes full write buffers, and commits the entries that skip the journal.
func (b *Bookie) writeFiles() {
	for {
		c, err := b.takeFileWork()
		if c.ledger == nil {
			return
		}
		if err == nil && c.adds.head != nil {
			c.ledger.sift(c.adds)
			err = b.markDirect(c.ledger)
		}
		if err == nil {
			err = b.writeChunk(c.ledger, c.adds)
		}
		b.mu.Lock()
		b.unsaved.directBytes += c.adds.bytes
		b.committed(c)
		b.releaseFile(c.ledger)
		b.mu.Unlock()
		if c.adds.head != nil {
			b.answer([]commit{c}, err)
		}
	}
}

func (b *Bookie) takeFileWork() (commit, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for !b.drained() {
		if b.fileQueue.empty() {
			b.fileWake.Wait()
			continue
		}
		c := commit{ledger: b.fileQueue.pop()}
		c.ledger.inFileQueue = false
		if !b.needsFileWriter(c.ledger) {
			continue
		}
		if b.skipsJournal(c.ledger) {
			c.adds, c.ledger.committing = c.ledger.waiting.take(commitBytes), true
		}
		c.ledger.writing = true
		return c, b.stopped()
	}
	return commit{}, nil
}

// markDirect has the catalog say that a restart must look at the end of this file, where
// entries are about to have their only copy. The caller has set l.writing.
func (b *Bookie) markDirect(l *ledger) error {
	b.mu.Lock()
	marked, exists := l.direct, l.counted.fileBytes > 0
	b.mu.Unlock()
	if marked {
		return nil
	}
	// If a restart cut off the file's end, that must be durable before the end is trusted.
	if exists {
		if err := b.syncFile(l); err != nil {
			return b.noteFailure(err)
		}
	}
	if err := b.catalog.enqueue(appendDirectRecord(nil, l.id, l.account, l.dir.index)).wait(context.Background()); err != nil {
		return err
	}
	b.mu.Lock()
	l.direct = true
	b.mu.Unlock()
	return nil
}

// writeChunk appends the write buffer and adds to the ledger's file. With adds, it returns once
// they are durable. The caller has set l.writing.
func (b *Bookie) writeChunk(l *ledger, adds addList) error {
	c := l.buildChunk(adds, b.identity.Secret, b.limits.summaryChunks)
	if c.data == nil {
		return nil
	}
	defer bufpool.Put(c.data)
	started, path := time.Now(), &b.metrics.flush
	var err error
	switch {
	case adds.head != nil:
		path, err = &b.metrics.direct, b.writeDirect(l, c, true)
	case len(c.data) >= cachedWriteBytes:
		err = b.writeDirect(l, c, false)
	default:
		err = b.writeCached(l, c)
	}
	if err != nil {
		return b.noteFailure(err)
	}
	path.observe(c.size(), started)
	if x := l.appended(c, adds); x != nil {
		b.indexes.touch(l, x)
	}
	return nil
}

func (b *Bookie) writeDirect(l *ledger, c chunk, durable bool) error {
	file, err := b.files.acquire(l, true)
	if err != nil {
		return err
	}
	defer b.files.release(file)
	if err := appendChunk(file, c); err != nil || !durable {
		return err
	}
	if err := b.syncOpenFile(file); err != nil {
		return err
	}
	if !l.linked {
		if err := b.disk.SyncDir(l.dir.path); err != nil {
			return syncFailure(err)
		}
		l.linked = true
	}
	return nil
}

func (b *Bookie) writeCached(l *ledger, c chunk) error {
	file, err := b.disk.Open(l.path(), vfs.Create)
	if err != nil {
		return err
	}
	return errors.Join(appendChunk(file, c), file.Close())
}

func appendChunk(file vfs.File, c chunk) error {
	_, err := file.WriteAt(c.data, c.offset)
	if err != nil {
		// Gives back the space of a partial write. The next chunk would overwrite it anyway.
		_ = file.Truncate(c.offset)
	}
	return err
}
