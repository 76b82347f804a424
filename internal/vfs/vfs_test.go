package vfs

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/terrace/terrace/internal/bufpool"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func blocks(count int, fill byte) []byte {
	return append(bufpool.New(count * BlockBytes)[:0], bytes.Repeat([]byte{fill}, count*BlockBytes)...)
}

func write(t *testing.T, disk FS, path string, data []byte, offset int64) File {
	t.Helper()
	file, err := disk.Open(path, Create)
	must(t, err)
	_, err = file.WriteAt(data, offset)
	must(t, err)
	return file
}

func wantFile(t *testing.T, disk FS, path string, want []byte) {
	t.Helper()
	if got, err := ReadFile(disk, path); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("%s: got %d bytes that differ from the %d wanted: %v", path, len(got), len(want), err)
	}
}

func TestContract(t *testing.T) {
	for name, disk := range map[string]FS{"os": OS{}, "memory": NewMemory()} {
		t.Run(name, func(t *testing.T) {
			dir := filepath.Join(t.TempDir(), "a", "b")
			must(t, disk.MakeDir(dir))
			must(t, disk.MakeDir(dir))
			testFiles(t, disk, filepath.Join(dir, "f"))
			testNames(t, disk, dir)
		})
	}
}

func testFiles(t *testing.T, disk FS, path string) {
	_, err := disk.Open(path, 0)
	wantError(t, err, fs.ErrNotExist)
	file, err := disk.Open(path, Create|Direct)
	must(t, err)
	must(t, file.Reserve(1<<20))
	_, err = file.WriteAt(blocks(2, 7), BlockBytes)
	must(t, errors.Join(err, file.Sync(), file.Truncate(2*BlockBytes+5)))
	got := blocks(4, 1)
	n, err := file.ReadAt(got, 0)
	wantError(t, err, io.EOF)
	want := slices.Concat(blocks(1, 0), blocks(2, 7))[:2*BlockBytes+5]
	if !bytes.Equal(got[:n], want) {
		t.Fatalf("read %d bytes that differ from the %d wanted", n, len(want))
	}
	must(t, file.Close())
	if file.Sync() == nil {
		t.Fatal("a closed file was synced")
	}
	wantFile(t, disk, path, want)
}

func testNames(t *testing.T, disk FS, dir string) {
	must(t, WriteFile(disk, filepath.Join(dir, "g"), []byte("new")))
	must(t, disk.Rename(filepath.Join(dir, "g"), filepath.Join(dir, "f")))
	wantFile(t, disk, filepath.Join(dir, "f"), []byte("new"))
	wantError(t, disk.Remove(filepath.Join(dir, "g")), fs.ErrNotExist)
	wantError(t, disk.MakeDir(filepath.Join(dir, "f")), syscall.ENOTDIR)
	if names, err := disk.List(dir); err != nil || !slices.Equal(names, []string{"f"}) {
		t.Fatalf("listed %v: %v", names, err)
	}
	if err := disk.SyncVolume(dir); !errors.Is(err, errors.ErrUnsupported) {
		must(t, err)
	}
	if volume, err := disk.Volume(dir); err != nil || volume.FreeBytes <= 0 || volume.FreeBytes > volume.TotalBytes {
		t.Fatalf("got %+v: %v", volume, err)
	}
	for range 2 {
		lock, err := disk.Lock(dir)
		must(t, err)
		_, err = disk.Lock(dir)
		wantError(t, err, ErrLocked)
		must(t, lock.Close())
	}
}

func TestPowerCutKeepsOnlyWhatWasSynced(t *testing.T) {
	disk := NewMemory()
	must(t, WriteFile(disk, "/kept", []byte("old")))
	must(t, WriteFile(disk, "/removed", nil))
	file := write(t, disk, "/kept", []byte("newer"), 0)
	must(t, write(t, disk, "/unnamed", []byte("synced"), 0).Sync())
	must(t, disk.Remove("/removed"))

	killed := disk.AfterKill()
	wantError(t, file.Sync(), ErrPowerCut)
	wantFile(t, killed, "/kept", []byte("newer"))
	after := killed.AfterPowerCut()
	wantFile(t, after, "/kept", []byte("old"))
	if names, _ := after.List("/"); !slices.Equal(names, []string{"kept", "removed"}) {
		t.Fatalf("found %v", names)
	}
}

func TestPowerCutReordersAndTearsSectorsBySeed(t *testing.T) {
	cut := func(seed uint64) []byte {
		disk := NewMemory()
		disk.SetSeed(seed)
		must(t, WriteFile(disk, "/f", blocks(2, 'o')))
		write(t, disk, "/f", blocks(1, 'n'), BlockBytes)
		data, err := ReadFile(disk.AfterPowerCut(), "/f")
		must(t, err)
		return data
	}
	var reordered, torn, whole bool
	for seed := range uint64(50) {
		data := cut(seed)
		if !bytes.Equal(data[:BlockBytes], blocks(1, 'o')) || !bytes.Equal(data, cut(seed)) {
			t.Fatalf("seed %d harmed a synced block, or gave two results", seed)
		}
		data = data[BlockBytes:]
		reordered = reordered || bytes.Contains(data, []byte("oonn"))
		torn = torn || len(bytes.Trim(data, "on")) > 0
		whole = whole || bytes.Equal(data, blocks(1, 'n'))
	}
	if !reordered || !torn || !whole {
		t.Fatalf("reordered %v, torn %v, whole %v", reordered, torn, whole)
	}
}

func TestSecondSyncDoesNotSaveWhatAFailedOneDropped(t *testing.T) {
	disk := NewMemory()
	must(t, WriteFile(disk, "/f", []byte("old")))
	file := write(t, disk, "/f", []byte("new"), 0)
	disk.SetFault(func(Op, string) error { return syscall.EIO })
	wantError(t, file.Sync(), syscall.EIO)
	disk.SetFault(nil)
	must(t, file.Sync())
	wantFile(t, disk, "/f", []byte("new"))
	wantFile(t, disk.AfterPowerCut(), "/f", []byte("old"))
}

func TestSyncVolumeStopsAtAMountAndAtIgnoredFiles(t *testing.T) {
	disk := NewMemory()
	disk.Mount("/m")
	must(t, disk.MakeDir("/m"))
	disk.IgnoreSyncs(func(path string) bool { return path == "/ignored" })
	for _, path := range []string{"/f", "/ignored", "/m/f"} {
		write(t, disk, path, []byte("x"), 0)
	}
	must(t, disk.SyncVolume("/"))
	disk = disk.AfterPowerCut()
	wantFile(t, disk, "/f", []byte("x"))
	wantFile(t, disk, "/ignored", nil)
	_, err := disk.Open("/m/f", 0)
	wantError(t, err, fs.ErrNotExist)
}

func TestMemoryFaults(t *testing.T) {
	disk := NewMemory()
	file, err := disk.Open("/f", Create|Direct)
	must(t, errors.Join(err, file.Reserve(BlockBytes)))
	_, err = file.WriteAt(blocks(1, 2), 1)
	wantError(t, err, syscall.EINVAL)

	disk.SetCapacity(0)
	if n, err := file.WriteAt(blocks(2, 2), 0); n != BlockBytes || !IsFull(err) {
		t.Fatalf("wrote %d bytes to a full disk: %v", n, err)
	}
	must(t, disk.FlipBit("/f", 0))
	wantFile(t, disk, "/f", append([]byte{3}, blocks(1, 2)[1:]...))

	disk.CutPowerAfter(1)
	must(t, file.Sync())
	wantError(t, file.Sync(), ErrPowerCut)
}
