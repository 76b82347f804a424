// Package file is the object store that is a directory.
//
// An object is written beside its place, synced, and renamed, and then every directory above it
// is synced: once a write returns nil, a power cut keeps it. No key or symbolic link leads out
// of the directory. Several processes may share it, as long as no two write the same key.
package file

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/terrace/terrace/offload/objectstore"
)

const (
	// partialExt marks an unfinished object.
	partialExt = ".partial"
	// maxCreateAttempts bounds a race with deletes, which remove directories that they find empty.
	maxCreateAttempts = 100

	dirMode  = 0o750
	fileMode = 0o640
)

// Driver is an objectstore.Driver. It holds nothing open between calls.
type Driver struct {
	dir  string
	sync func(*os.File) error // Tests watch what is synced.
}

// New returns the driver of a directory. The first write makes it, but not its parents: if they
// are missing, the path is mistyped or a volume is not mounted.
func New(dir string) *Driver { return &Driver{dir: filepath.Clean(dir), sync: (*os.File).Sync} }

// Close has nothing to release.
func (*Driver) Close() {}

// in runs one operation on a key, confined to the directory.
func (d *Driver) in(ctx context.Context, verb, key string, do func(*os.Root) error) (err error) {
	if err := errors.Join(ctx.Err(), objectstore.CheckKey(key)); err != nil {
		return err
	}
	root, err := os.OpenRoot(d.dir)
	if err == nil {
		err = errors.Join(do(root), root.Close())
	}
	if err != nil {
		return fmt.Errorf("%s %s: %w", verb, filepath.Join(d.dir, key), err)
	}
	return nil
}

// Get implements objectstore.Driver.
func (d *Driver) Get(ctx context.Context, key string, offset, length int64) (data []byte, err error) {
	err = d.in(ctx, "reading", key, func(root *os.Root) error {
		return withFile(root, key, os.O_RDONLY, func(f *os.File) error {
			info, err := f.Stat()
			if err != nil {
				return err
			}
			data = make([]byte, max(0, min(length, info.Size()-offset)))
			_, err = f.ReadAt(data, offset)
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	return data, nil
}

// List implements objectstore.Driver.
func (d *Driver) List(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return d.keys(ctx, prefix, false)
}

// Unfinished implements objectstore.Driver.
func (d *Driver) Unfinished(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return d.keys(ctx, prefix, true)
}

func (d *Driver) keys(ctx context.Context, prefix string, unfinished bool) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		err := d.walk(ctx, prefix, func(name string, _ fs.DirEntry) bool {
			key, partial := strings.CutSuffix(name, partialExt)
			return partial != unfinished || yield(key, nil)
		})
		if err != nil {
			yield("", fmt.Errorf("listing %s: %w", filepath.Join(d.dir, prefix), err))
		}
	}
}

// Measure implements objectstore.Measurer.
func (d *Driver) Measure(ctx context.Context, prefix string) (holdings objectstore.Holdings, err error) {
	err = d.walk(ctx, prefix, func(name string, entry fs.DirEntry) bool {
		// A file that cannot be looked at has just been deleted.
		if info, err := entry.Info(); err == nil && !strings.HasSuffix(name, partialExt) {
			holdings.Count(info.Size(), true)
		}
		return true
	})
	return holdings, err
}

func (d *Driver) walk(ctx context.Context, prefix string, visit func(name string, entry fs.DirEntry) bool) error {
	if err := objectstore.CheckPrefix(prefix); err != nil {
		return err
	}
	root, err := os.OpenRoot(d.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return fs.WalkDir(root.FS(), path.Clean(prefix), func(key string, entry fs.DirEntry, err error) error {
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return nil // Nothing was written there, or it has just been deleted.
		case key == "lost+found":
			return fs.SkipDir // The directory is a volume's root, and only its owner may look.
		case err != nil:
			return err
		case entry.IsDir() || !strings.HasPrefix(key, prefix):
			return ctx.Err()
		case !visit(key, entry):
			return fs.SkipAll
		}
		return nil
	})
}

// Put implements objectstore.Driver.
func (d *Driver) Put(ctx context.Context, key string, data []byte) error {
	return objectstore.PutInOnePart(ctx, d, key, data)
}

// Begin implements objectstore.Driver.
func (d *Driver) Begin(ctx context.Context, key string) (objectstore.Upload, error) {
	if err := d.makeRoot(); err != nil {
		return nil, fmt.Errorf("making the store's directory: %w", err)
	}
	err := d.in(ctx, "writing", key, func(root *os.Root) (err error) {
		for range maxCreateAttempts {
			if err = root.MkdirAll(path.Dir(key), dirMode); err == nil {
				err = root.WriteFile(key+partialExt, nil, fileMode)
			}
			if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrExist) {
				break
			}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return d.Resume(key), nil
}

// Resume continues what Begin started: all that an upload knows is in its file.
func (d *Driver) Resume(key string) objectstore.Upload { return &upload{driver: d, key: key} }

func (d *Driver) makeRoot() error {
	switch err := os.Mkdir(d.dir, dirMode); {
	case errors.Is(err, fs.ErrExist):
		return nil
	case err != nil:
		return err
	}
	parent, err := os.Open(filepath.Dir(d.dir))
	if err != nil {
		return err
	}
	return errors.Join(d.sync(parent), parent.Close())
}

type upload struct {
	driver *Driver
	key    string
}

// Put syncs each part, so that a journal on the same disk never waits behind a whole segment.
func (u *upload) Put(ctx context.Context, part objectstore.Part) error {
	return u.driver.in(ctx, "writing", u.key, func(root *os.Root) error {
		return withFile(root, u.key+partialExt, os.O_WRONLY, func(f *os.File) error {
			if _, err := f.WriteAt(part.Data, part.Offset); err != nil {
				return err
			}
			return u.driver.sync(f)
		})
	})
}

func (u *upload) Complete(ctx context.Context) error {
	return u.driver.in(ctx, "writing", u.key, func(root *os.Root) error {
		if err := root.Rename(u.key+partialExt, u.key); err != nil {
			return err
		}
		// Each of them, since whoever made one may not have synced it yet.
		for dir := path.Dir(u.key); ; dir = path.Dir(dir) {
			if err := withFile(root, dir, os.O_RDONLY, u.driver.sync); err != nil || dir == "." {
				return err
			}
		}
	})
}

// Abort implements objectstore.Driver.
func (d *Driver) Abort(ctx context.Context, key string) error { return d.remove(ctx, key, partialExt) }

// Delete implements objectstore.Driver. It also removes what a crash left of a Put, and the
// directories that it leaves empty.
func (d *Driver) Delete(ctx context.Context, key string) error {
	return d.remove(ctx, key, partialExt, "")
}

func (d *Driver) remove(ctx context.Context, key string, extensions ...string) error {
	err := d.in(ctx, "deleting", key, func(root *os.Root) error {
		for _, ext := range extensions {
			if err := root.Remove(key + ext); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		for dir := path.Dir(key); ; dir = path.Dir(dir) {
			if dir != "." && removeIfEmpty(root, dir) {
				continue
			}
			// Another delete may have taken this directory meanwhile. Its parent then has the change.
			if err := withFile(root, dir, os.O_RDONLY, d.sync); dir == "." || !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil // Nothing was ever written to the store.
	}
	return err
}

// removeIfEmpty reports whether a directory is gone. It leaves a symbolic link to one alone.
func removeIfEmpty(root *os.Root, dir string) bool {
	info, err := root.Lstat(dir)
	if err == nil && info.IsDir() {
		err = root.Remove(dir)
		return err == nil || errors.Is(err, fs.ErrNotExist)
	}
	return errors.Is(err, fs.ErrNotExist)
}

func withFile(root *os.Root, name string, flag int, use func(*os.File) error) error {
	// Without O_NONBLOCK, a pipe in an object's place would block the open for good.
	f, err := root.OpenFile(name, flag|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	return errors.Join(use(f), f.Close())
}
