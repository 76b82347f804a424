// Package vfs is the seam between storage code and the disk, so that the same code runs on the
// operating system's file system and on a disk in memory that can lose power.
//
// A file's bytes and size are durable once File.Sync returns. Its name is durable, or durably
// gone, once SyncDir of its directory returns. Nothing else is promised. Everything here is safe
// for concurrent use, except that a file must not be closed while it is in use.
package vfs

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"syscall"
)

// BlockBytes divides the offset, length and memory address of all direct I/O.
const BlockBytes = 4096

// ErrLocked means that a directory is in use by another process, or twice by this one.
var ErrLocked = errors.New("directory is in use")

// Flags say how a file is opened. It can always be read and written.
type Flags uint8

const (
	// Create makes the file if it is missing.
	Create Flags = 1 << iota
	// Direct bypasses the page cache where the file system allows it. All I/O must be aligned.
	Direct
)

// FS is a file system. A missing file is reported as fs.ErrNotExist.
type FS interface {
	Open(path string, flags Flags) (File, error)
	Remove(path string) error
	// Rename atomically moves a file within its directory, over any file of that name.
	Rename(from, to string) error
	// List returns the sorted names in a directory.
	List(dir string) ([]string, error)
	// MakeDir durably creates a directory and its parents, where they are missing.
	MakeDir(dir string) error
	SyncDir(dir string) error
	// SyncVolume makes every file and name on the directory's file system durable.
	// It returns errors.ErrUnsupported where each must be synced by itself.
	SyncVolume(dir string) error
	// Lock claims a directory until the result is closed or the process ends.
	Lock(dir string) (io.Closer, error)
	Volume(dir string) (Volume, error)
}

// File is an open file.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	// Sync makes the bytes and the size durable. After a failure, what was written before
	// may be lost although a second Sync succeeds.
	Sync() error
	Size() (int64, error)
	Truncate(size int64) error
	// Reserve sets space aside for the file's first size bytes, where the file system can.
	// It does not change the size.
	Reserve(size int64) error
}

// Volume describes the file system that holds a directory.
type Volume struct {
	// Device is equal for directories on one file system.
	Device                uint64
	TotalBytes, FreeBytes int64
}

// IsFull reports whether err means that the disk, or the user's share of it, is full.
func IsFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// ReadFile returns all of a small file.
func ReadFile(disk FS, path string) ([]byte, error) {
	file, err := disk.Open(path, 0)
	if err != nil {
		return nil, err
	}
	size, err := file.Size()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	data := make([]byte, size)
	_, err = io.ReadFull(io.NewSectionReader(file, 0, size), data)
	return data, errors.Join(err, file.Close())
}

// WriteFile durably replaces a file. After a crash it holds either the old bytes or the new.
func WriteFile(disk FS, path string, data []byte) error {
	draft := path + ".new"
	file, err := disk.Open(draft, Create)
	if err != nil {
		return err
	}
	if err := errors.Join(fill(file, data), file.Close()); err != nil {
		return fmt.Errorf("write %s: %w", path, errors.Join(err, disk.Remove(draft)))
	}
	if err := disk.Rename(draft, path); err != nil {
		return err
	}
	return disk.SyncDir(filepath.Dir(path))
}

func fill(file File, data []byte) error {
	if err := file.Truncate(0); err != nil {
		return err
	}
	if _, err := file.WriteAt(data, 0); err != nil {
		return err
	}
	return file.Sync()
}
