// Package bookie is the storage node: it keeps ledger entries on disk and serves them, in this
// process or across the network. It is not offered to other programs.
//
// An entry is durable and readable when its Add is answered, and a fence or a deletion is durable
// when its call returns. An entry that cannot be read is reported as damaged, never as absent.
// Everything is safe for concurrent use. docs/bookie-storage.md describes the files.
package bookie

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/terrace/terrace/internal/vfs"
)

// Options configures a bookie's storage.
type Options struct {
	// FS is the disk. Nil means the operating system's.
	FS         vfs.FS
	JournalDir string
	// LedgerDirs may be reordered or added to between starts, but none may be left out.
	LedgerDirs []string
	Cluster    uuid.UUID
	// MemoryBytes bounds queued entries, write buffers and indexes together. Zero means 256 MiB.
	MemoryBytes int64
	// DiskLimitBytes bounds the journal and the ledgers. Zero leaves that to the file systems.
	DiskLimitBytes int64
	// ScrubInterval is the pause before each pass over all ledgers. Zero means 10 minutes.
	ScrubInterval time.Duration
	// ScrubBytesPerSecond is the pace of a pass. Zero means 4 MiB.
	ScrubBytesPerSecond int64
	Log                 zerolog.Logger
	Metrics             prometheus.Registerer
}

// Bookie stores entries in a journal directory and ledger directories.
type Bookie struct {
	disk     vfs.FS
	log      zerolog.Logger
	limits   limits
	identity identity
	dirs     []*ledgerDir // By the index in their identity files.
	locks    []io.Closer
	metrics  *storageMetrics

	journal *journal
	catalog *catalog
	files   *fileCache
	indexes *indexCache

	readSlots        chan struct{}
	deleteSlot       chan struct{}
	checkpointWanted chan struct{}
	suspects         chan LedgerID // Ledgers to scrub out of turn.

	stop      context.CancelFunc
	running   sync.WaitGroup // Goroutines, and calls that use the disk.
	closeOnce sync.Once
	closeErr  error

	// mu is never held during I/O or while an observer is called. It is taken before a ledger's.
	mu      sync.Mutex
	closed  bool
	failure error // Stops writes for good.
	pause   error // Stops writes until space or descriptors return.
	ledgers map[LedgerID]*ledger
	// fences holds the fenced and deleted ledgers from savedFloor up, and whether each is durable.
	fences            map[LedgerID]bool
	floor, savedFloor LedgerID
	damaged           map[LedgerID]struct{}
	space             space

	queuedBytes  int64 // Of entries that are accepted and not answered.
	bufferBytes  int64 // Of all write buffers.
	shares       shares
	journalQueue fairQueue
	fileQueue    fairQueue
	journalWake  sync.Cond
	fileWake     sync.Cond
	refusals     refusalQueue

	// applied is where the journal ends: all before it is in write buffers or ledger files.
	applied journalPosition
	// dirty lists the ledgers that changed, and unsaved counts the bytes that a restart would
	// have to read, since the last checkpoint began.
	dirty   []*ledger
	unsaved struct{ journalBytes, directBytes int64 }
	// warm holds the ledgers that have not been idle for a whole checkpoint interval.
	warm map[*ledger]struct{}
}

var _ Service = (*Bookie)(nil)

var errBookieClosed = fmt.Errorf("%w: it is closed", ErrUnavailable)

// Open starts a bookie, with a new identity if the directories are empty. It refuses
// directories of another cluster or bookie, and any state in which it might have forgotten
// something that it acknowledged.
func Open(options Options) (*Bookie, error) {
	return openBookie(options, nil)
}

func openBookie(options Options, adjust func(*limits)) (*Bookie, error) {
	if err := options.check(); err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	b := &Bookie{
		disk: cmp.Or[vfs.FS](options.FS, vfs.OS{}), log: options.Log, stop: stop,
		readSlots: make(chan struct{}, maxConcurrentReads), deleteSlot: make(chan struct{}, 1),
		checkpointWanted: make(chan struct{}, 1), suspects: make(chan LedgerID, maxListedDamaged),
		ledgers: map[LedgerID]*ledger{}, fences: map[LedgerID]bool{}, damaged: map[LedgerID]struct{}{},
		warm: map[*ledger]struct{}{}, metrics: newStorageMetrics(), shares: shares{queuedBytes: map[Account]int64{}},
	}
	b.journalWake.L, b.fileWake.L = &b.mu, &b.mu
	if err := b.load(options, adjust); err != nil {
		stop()
		return nil, fmt.Errorf("open bookie: %w", errors.Join(err, b.release()))
	}
	if err := b.metrics.register(options.Metrics, b); err != nil {
		stop()
		return nil, fmt.Errorf("register bookie metrics: %w", errors.Join(err, b.release()))
	}
	b.running.Go(b.commitJournal)
	for range fileWriters {
		b.running.Go(b.writeFiles)
	}
	b.running.Go(func() { b.journal.prepareFiles(ctx, b.noteFailure) })
	b.running.Go(func() { b.checkpointWhenDue(ctx) })
	b.running.Go(func() { b.watchSpace(ctx) })
	b.running.Go(func() { b.scrub(ctx) })
	return b, nil
}

func (o Options) check() error {
	switch {
	case o.JournalDir == "" || len(o.LedgerDirs) == 0:
		return errors.New("a bookie needs a journal directory and at least one ledger directory")
	case o.MemoryBytes < 0 || o.ScrubInterval < 0 || o.ScrubBytesPerSecond < 0:
		return errors.New("a bookie's memory limit and scrub settings cannot be negative")
	case o.DiskLimitBytes != 0 && o.DiskLimitBytes < minDiskLimitBytes:
		return fmt.Errorf("a disk limit of %d bytes is too small: a bookie needs at least %d", o.DiskLimitBytes, minDiskLimitBytes)
	}
	return nil
}

// ID returns the bookie's identity.
func (b *Bookie) ID() ID { return b.identity.Bookie }

// SharesDevice reports whether the journal is on the same device as a ledger directory.
func (b *Bookie) SharesDevice() bool {
	for _, dir := range b.dirs {
		if dir.sharesDevice {
			return true
		}
	}
	return false
}

// Close finishes the accepted entries and takes a checkpoint, so that the next start replays
// nothing. An observer must not call it.
func (b *Bookie) Close() error {
	b.closeOnce.Do(func() {
		b.mu.Lock()
		b.closed = true
		b.wakeAll()
		b.mu.Unlock()
		b.stop()
		b.running.Wait()
		// The second checkpoint finds every ledger idle, and records that no file needs a scan.
		err := b.checkpoint()
		if err == nil {
			err = b.checkpoint()
		}
		if err != nil {
			// Nothing is lost, and the failure has been logged.
			b.log.Warn().Err(err).Msg("bookie closed without a checkpoint; the next start replays the journal")
		}
		b.closeErr = b.release()
	})
	return b.closeErr
}

func (b *Bookie) wakeAll() {
	b.journalWake.Broadcast()
	b.fileWake.Broadcast()
}

// release closes whatever has been opened.
func (b *Bookie) release() error {
	var errs []error
	if b.catalog != nil {
		errs = append(errs, b.catalog.close())
	}
	if b.journal != nil {
		errs = append(errs, b.journal.close())
	}
	if b.files != nil {
		b.files.close()
	}
	for _, lock := range b.locks {
		errs = append(errs, lock.Close())
	}
	return errors.Join(errs...)
}

// enter admits a call, which must end with b.running.Done.
func (b *Bookie) enter(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return errBookieClosed
	}
	b.running.Add(1)
	return nil
}
