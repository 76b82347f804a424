package bookie

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/terrace/terrace/internal/vfs"
)

// fatalDiskError stops writes for good, whatever its cause.
type fatalDiskError struct{ cause error }

func (e *fatalDiskError) Error() string { return e.cause.Error() }

func (e *fatalDiskError) Unwrap() error { return e.cause }

// syncFailure marks the error of a sync as fatal: the kernel may have dropped the data, and a
// second sync would succeed without it. A directory that could not be opened was not synced at all.
func syncFailure(err error) error {
	if err == nil || lacksDescriptors(err) {
		return err
	}
	return &fatalDiskError{err}
}

func lacksDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

// isPassing reports whether the failed operation may safely be tried again.
func isPassing(err error) bool {
	_, fatal := errors.AsType[*fatalDiskError](err)
	return !fatal && (vfs.IsFull(err) || lacksDescriptors(err))
}

// stopped returns why no entry is written, or nil. The caller holds b.mu.
func (b *Bookie) stopped() error {
	if b.failure != nil {
		return b.failure
	}
	return b.pause
}

// noteFailure turns the bookie read-only after a failed write, and returns the error for callers.
func (b *Bookie) noteFailure(cause error) error {
	if errors.Is(cause, ErrReadOnly) {
		return cause // Noted already.
	}
	err := fmt.Errorf("%w: %w", ErrReadOnly, cause)
	b.mu.Lock()
	passing := isPassing(cause)
	first := b.failure == nil && (!passing || b.pause == nil)
	if first && passing {
		b.pause = err
	} else if first {
		b.failure = err
	}
	b.wakeAll()
	b.mu.Unlock()
	if first && passing {
		b.log.Warn().Err(cause).Msg("bookie is read-only until the shortage ends")
	} else if first {
		b.log.Error().Err(cause).Msg("bookie is read-only after a disk failure; check the disk, then restart the node")
	}
	return err
}
