package vfs

import "golang.org/x/sys/unix"

const directMode = unix.O_DIRECT

func syncData(fd int) error { return unix.Fdatasync(fd) }

func syncVolume(fd int) error { return unix.Syncfs(fd) }

func reserve(fd int, size int64) error { return unix.Fallocate(fd, unix.FALLOC_FL_KEEP_SIZE, 0, size) }

func device(stat *unix.Stat_t) uint64 { return stat.Dev }

func unitBytes(space *unix.Statfs_t) int64 { return space.Frsize }
