package vfs

import (
	"errors"

	"golang.org/x/sys/unix"
)

const directMode = 0

// syncData asks for a full sync, because fsync on macOS leaves the data in the drive's cache.
func syncData(fd int) error {
	_, err := unix.FcntlInt(uintptr(fd), unix.F_FULLFSYNC, 0)
	if errors.Is(err, unix.ENOTSUP) {
		return unix.Fsync(fd) // Network file systems have nothing stronger.
	}
	return err
}

func syncVolume(int) error { return errors.ErrUnsupported }

func reserve(int, int64) error { return errors.ErrUnsupported }

func device(stat *unix.Stat_t) uint64 { return uint64(stat.Dev) }

func unitBytes(space *unix.Statfs_t) int64 { return int64(space.Bsize) }
