package vfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	fileMode = 0o640
	dirMode  = 0o750
)

// OS is the operating system's file system.
type OS struct{}

// Open implements FS.
func (OS) Open(path string, flags Flags) (File, error) {
	mode := unix.O_RDWR | unix.O_CLOEXEC
	if flags&Create != 0 {
		mode |= unix.O_CREAT
	}
	if flags&Direct != 0 {
		file, err := openFile(path, mode|directMode)
		// EINVAL is how a file system says that it has no direct I/O.
		if !errors.Is(err, unix.EINVAL) {
			return file, err
		}
	}
	return openFile(path, mode)
}

// Remove implements FS.
func (OS) Remove(path string) error {
	return retry("remove", path, func() error { return unix.Unlink(path) })
}

// Rename implements FS.
func (OS) Rename(from, to string) error { return os.Rename(from, to) }

// List implements FS.
func (OS) List(dir string) ([]string, error) {
	var names []string
	err := withDir(dir, func(file *os.File) (err error) {
		names, err = file.Readdirnames(0)
		return err
	})
	slices.Sort(names)
	return names, err
}

// MakeDir implements FS.
func (o OS) MakeDir(dir string) error {
	dir = filepath.Clean(dir)
	info, err := os.Stat(dir)
	if err == nil && !info.IsDir() {
		return &fs.PathError{Op: "mkdir", Path: dir, Err: unix.ENOTDIR}
	}
	parent := filepath.Dir(dir)
	if !errors.Is(err, fs.ErrNotExist) || parent == dir {
		return err
	}
	if err := o.MakeDir(parent); err != nil {
		return err
	}
	if err := os.Mkdir(dir, dirMode); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return o.SyncDir(parent)
}

// SyncDir implements FS.
func (OS) SyncDir(dir string) error { return withDir(dir, (*os.File).Sync) }

// SyncVolume implements FS.
func (OS) SyncVolume(dir string) error {
	return withDir(dir, func(file *os.File) error {
		return retry("syncfs", dir, func() error { return syncVolume(int(file.Fd())) })
	})
}

// Lock implements FS.
func (OS) Lock(dir string) (io.Closer, error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	err = retry("lock", dir, func() error { return unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) })
	if errors.Is(err, unix.EWOULDBLOCK) {
		err = &fs.PathError{Op: "lock", Path: dir, Err: ErrLocked}
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// Volume implements FS.
func (OS) Volume(dir string) (Volume, error) {
	var stat unix.Stat_t
	if err := retry("stat", dir, func() error { return unix.Stat(dir, &stat) }); err != nil {
		return Volume{}, err
	}
	var space unix.Statfs_t
	if err := retry("statfs", dir, func() error { return unix.Statfs(dir, &space) }); err != nil {
		return Volume{}, err
	}
	unit := unitBytes(&space)
	return Volume{Device: device(&stat), TotalBytes: int64(space.Blocks) * unit, FreeBytes: int64(space.Bavail) * unit}, nil
}

func withDir(dir string, use func(*os.File) error) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(use(file), file.Close())
}

// retry repeats a system call that a signal interrupted, and names the path in its error.
func retry(op, path string, call func() error) error {
	for {
		err := call()
		if err == nil {
			return nil
		}
		if !errors.Is(err, unix.EINTR) {
			return &fs.PathError{Op: op, Path: path, Err: err}
		}
	}
}

// osFile is a bare descriptor: os.File spends several system calls on each open to learn that
// a file cannot be polled.
type osFile struct {
	fd   int
	path string
}

func openFile(path string, mode int) (File, error) {
	file := &osFile{path: path}
	err := retry("open", path, func() (err error) {
		file.fd, err = unix.Open(path, mode, fileMode)
		return err
	})
	if err != nil {
		return nil, err
	}
	return file, nil
}

func (f *osFile) ReadAt(p []byte, offset int64) (int, error) {
	for done := 0; done < len(p); {
		var n int
		err := retry("read", f.path, func() (err error) {
			n, err = unix.Pread(f.fd, p[done:], offset+int64(done))
			return err
		})
		// Direct I/O may refuse to go on from the unaligned end of a file.
		if err == nil && n == 0 || done%BlockBytes != 0 && errors.Is(err, unix.EINVAL) {
			err = io.EOF
		}
		if err != nil {
			return done, err
		}
		done += n
	}
	return len(p), nil
}

func (f *osFile) WriteAt(p []byte, offset int64) (int, error) {
	for done := 0; done < len(p); {
		var n int
		err := retry("write", f.path, func() (err error) {
			n, err = unix.Pwrite(f.fd, p[done:], offset+int64(done))
			return err
		})
		if err == nil && n == 0 {
			err = io.ErrShortWrite
		}
		if err != nil {
			return done, err
		}
		done += n
	}
	return len(p), nil
}

func (f *osFile) Sync() error {
	return retry("sync", f.path, func() error { return syncData(f.fd) })
}

func (f *osFile) Size() (int64, error) {
	var stat unix.Stat_t
	err := retry("stat", f.path, func() error { return unix.Fstat(f.fd, &stat) })
	return stat.Size, err
}

func (f *osFile) Truncate(size int64) error {
	return retry("truncate", f.path, func() error { return unix.Ftruncate(f.fd, size) })
}

func (f *osFile) Reserve(size int64) error {
	err := retry("reserve", f.path, func() error { return reserve(f.fd, size) })
	if errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}

func (f *osFile) Close() error {
	fd := f.fd
	f.fd = -1 // A use after Close must fail, not reach whichever file gets the number next.
	if err := unix.Close(fd); err != nil {
		return &fs.PathError{Op: "close", Path: f.path, Err: err}
	}
	return nil
}
