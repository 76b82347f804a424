package bookie

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync"

	"github.com/terrace/terrace/internal/bufpool"
	"github.com/terrace/terrace/internal/vfs"
)

const (
	catalogName = "catalog"
	// maxCatalogSlackBytes is set aside beyond the catalog's end, so that fences and deletions
	// can be recorded on a full disk. The catalog is rewritten once it has doubled and grown by this.
	maxCatalogSlackBytes = 2 << 20
	// catalogLedgerBytes is roughly what a ledger or a fence takes in a snapshot.
	catalogLedgerBytes = 32
)

// catalog durably records fences, deletions and checkpoints, in the order of enqueue. It is apart
// from the journal so that it outlives a checkpoint, and works when the journal has failed.
type catalog struct {
	disk        vfs.FS
	path        string
	secret      uint64
	slackBytes  int64
	noteFailure func(error) error

	// Owned by run.
	file                     vfs.File
	end                      catalogEnd
	rewriteAt, reservedBytes int64
	broken                   error

	mu      sync.Mutex
	pending *catalogCommit
	wake    chan struct{}
	running sync.WaitGroup
}

// catalogCommit is the records that share one frame and one sync.
type catalogCommit struct {
	records []byte
	done    chan struct{}
	err     error
}

func (c *catalogCommit) wait(ctx context.Context) error {
	select {
	case <-c.done:
		return c.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// openCatalog needs no free space.
func openCatalog(disk vfs.FS, dir string, secret uint64, slackBytes int64, noteFailure func(error) error) (*catalog, *catalogState, error) {
	c := &catalog{
		disk: disk, path: filepath.Join(dir, catalogName), secret: secret, slackBytes: slackBytes,
		noteFailure: noteFailure, wake: make(chan struct{}, 1),
	}
	var err error
	if c.file, err = disk.Open(c.path, vfs.Direct); errors.Is(err, fs.ErrNotExist) {
		return nil, nil, fmt.Errorf("%s is missing: %s", c.path, wipeRemedy)
	} else if err != nil {
		return nil, nil, err
	}
	var state *catalogState
	// A process that was killed may have left its last frame unsynced.
	if err = c.file.Sync(); err == nil {
		state, c.end, err = readCatalog(c.file, secret)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("read %s: %w", c.path, errors.Join(err, c.file.Close()))
	}
	c.rewriteAt = 2*int64(len(state.ledgers)+len(state.fences))*catalogLedgerBytes + slackBytes
	c.reserve()
	c.running.Go(c.run)
	return c, state, nil
}

// enqueue never blocks, so it may be called with the lock that orders the records.
func (c *catalog) enqueue(records []byte) *catalogCommit {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pending == nil {
		c.pending = &catalogCommit{done: make(chan struct{})}
		c.wake <- struct{}{} // Empty, since run takes the token before it takes the commit.
	}
	c.pending.records = append(c.pending.records, records...)
	return c.pending
}

func (c *catalog) run() {
	for range c.wake {
		c.mu.Lock()
		commit := c.pending
		c.pending = nil
		c.mu.Unlock()
		if commit.err = c.broken; commit.err == nil && len(commit.records) > 0 {
			commit.err = c.note(c.append(commit.records))
		}
		close(commit.done)
		if c.broken == nil && c.end.offset >= c.rewriteAt {
			// For want of space the old file simply goes on.
			if err := c.rewrite(); !isPassing(err) {
				_ = c.note(err)
			}
			c.rewriteAt = 2*c.end.offset + c.slackBytes
		}
		c.reserve()
	}
}

func (c *catalog) note(err error) error {
	if err == nil {
		return nil
	}
	noted := c.noteFailure(err)
	if !isPassing(err) {
		c.broken = noted
	}
	return noted
}

func (c *catalog) append(records []byte) error {
	end := c.end
	if err := writeCopy(c.file, end.appendFrame(nil, c.secret, records), c.end.offset); err != nil {
		return err
	}
	if err := c.file.Sync(); err != nil {
		return syncFailure(err)
	}
	c.end = end
	// The mark only sharpens the detection of damage, so it needs no sync and may fail.
	_ = writeCopy(c.file, end.appendEndMark(nil, c.secret), end.offset)
	return nil
}

// writeCopy writes whole blocks from memory that may not be aligned.
func writeCopy(file vfs.File, data []byte, offset int64) error {
	aligned := pooledCopy(data, len(data))
	defer bufpool.Put(aligned)
	_, err := file.WriteAt(aligned, offset)
	return err
}

func (c *catalog) reserve() {
	if c.broken == nil && c.reservedBytes < c.end.offset+c.slackBytes/2 && c.file.Reserve(c.end.offset+c.slackBytes) == nil {
		c.reservedBytes = c.end.offset + c.slackBytes
	}
}

// rewrite replaces the file with a snapshot of what it says.
func (c *catalog) rewrite() error {
	state, end, err := readCatalog(c.file, c.secret)
	if err == nil && end != c.end {
		err = fmt.Errorf("it ends at byte %d, and was written up to byte %d", end.offset, c.end.offset)
	}
	if err != nil {
		return fmt.Errorf("read %s: %w", c.path, err)
	}
	snapshot, end := state.snapshot(c.secret)
	draft := c.path + ".new"
	file, err := c.disk.Open(draft, vfs.Create|vfs.Direct)
	if err != nil {
		return err
	}
	if err = fillDraft(file, snapshot, end.offset+c.slackBytes); err == nil {
		err = c.disk.Rename(draft, c.path)
	}
	if err != nil {
		return errors.Join(err, file.Close(), c.disk.Remove(draft))
	}
	_ = c.file.Close() // It has been replaced.
	c.file, c.end, c.reservedBytes = file, end, end.offset+c.slackBytes
	if err := c.disk.SyncDir(filepath.Dir(c.path)); err != nil {
		// Whatever the cause, no record is safe in a file whose name may not be durable.
		return &fatalDiskError{err}
	}
	return nil
}

func fillDraft(file vfs.File, data []byte, reserveBytes int64) error {
	if err := file.Truncate(0); err != nil {
		return err
	}
	if err := file.Reserve(reserveBytes); err != nil {
		return err
	}
	if err := writeCopy(file, data, 0); err != nil {
		return err
	}
	return file.Sync()
}

// close is called when nothing more will be enqueued.
func (c *catalog) close() error {
	close(c.wake)
	c.running.Wait()
	_ = c.file.Sync() // Only the end mark is unsynced.
	return c.file.Close()
}
