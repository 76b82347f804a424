package file

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func TestBytesAreSyncedBeforeTheNameAndTheNameBeforeTheReturn(t *testing.T) {
	parent := t.TempDir()
	driver := New(filepath.Join(parent, "store"))
	var synced []string
	driver.sync = func(f *os.File) error {
		name, err := filepath.Rel(parent, f.Name())
		if exists(filepath.Join(parent, "store/a/b/key")) {
			name += ", key in place"
		}
		synced = append(synced, name)
		return err
	}
	must(t, driver.Put(t.Context(), "a/b/key", []byte("x")))
	must(t, driver.Delete(t.Context(), "a/b/key"))
	want := []string{".", "store/a/b/key.partial", "store/a/b, key in place", "store/a, key in place", "store, key in place", "store"}
	if !slices.Equal(synced, want) {
		t.Errorf("synced %q, want %q", synced, want)
	}
}

func TestFailedSyncFailsTheWriteAndLeavesNothing(t *testing.T) {
	dir, failure := t.TempDir(), errors.New("I/O error")
	driver := New(dir)
	driver.sync = func(*os.File) error { return failure }
	if err := driver.Put(t.Context(), "a/key", []byte("x")); !errors.Is(err, failure) || exists(filepath.Join(dir, "a")) {
		t.Errorf("got %v", err)
	}
}

func TestEmptiedDirectoriesGo(t *testing.T) {
	dir := t.TempDir()
	driver := New(dir)
	must(t, driver.Put(t.Context(), "a/b/c/1", nil))
	_, err := driver.Begin(t.Context(), "a/d/2")
	must(t, err)
	must(t, driver.Delete(t.Context(), "a/b/c/1"))
	if exists(filepath.Join(dir, "a/b")) || !exists(filepath.Join(dir, "a/d")) {
		t.Error("a/b should have gone, and a/d stayed")
	}
	must(t, driver.Delete(t.Context(), "a/d/2")) // As after a crash in the middle of a Put.
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("left %v, %v", left, err)
	}
}

func TestLinksDoNotLeadOut(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	must(t, os.WriteFile(filepath.Join(outside, "theirs"), []byte("x"), 0o600))
	must(t, os.Symlink(outside, filepath.Join(dir, "link")))
	driver := New(dir)
	_, getErr := driver.Get(t.Context(), "link/theirs", 0, 1)
	for i, err := range []error{getErr, driver.Put(t.Context(), "link/ours", nil), driver.Delete(t.Context(), "link/theirs")} {
		if err == nil {
			t.Errorf("call %d followed the link", i)
		}
	}
	if left, err := os.ReadDir(outside); err != nil || len(left) != 1 || left[0].Name() != "theirs" {
		t.Errorf("outside: %v, %v", left, err)
	}
}

func TestMissingParentIsNotMade(t *testing.T) {
	mount := filepath.Join(t.TempDir(), "unmounted")
	if err := New(filepath.Join(mount, "store")).Put(t.Context(), "key", nil); !errors.Is(err, fs.ErrNotExist) || exists(mount) {
		t.Errorf("got %v", err)
	}
}
