package doctor

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"github.com/terrace/terrace/internal/vfs"
)

const (
	// The measurement ends at whichever of these comes first, so a running node barely feels it.
	maxSyncs    = 200
	maxSyncTime = 3 * time.Second
	// slowMedian and slowTail are the times of a sync from which it is reported.
	slowMedian = 10 * time.Millisecond
	slowTail   = 50 * time.Millisecond
	// lowFreePercent of a file system is where its space is reported.
	lowFreePercent = 10

	howToMove = "To move a directory, stop the node, move all of its files, and then change the flag."
)

// nearest returns the path or, if a node has yet to make it, the closest thing above it that exists.
func nearest(path string) string {
	for {
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) || path == filepath.Dir(path) {
			return path
		}
		path = filepath.Dir(path)
	}
}

func (e *exam) directories(context.Context) {
	dirs := []string{e.node.DataDir}
	if e.node.Roles.Meta {
		dirs = append(dirs, e.node.MetaDir)
	}
	if e.node.Roles.Bookie {
		dirs = append(append(dirs, e.node.JournalDir), e.node.LedgerDirs...)
	}
	measured, usable := map[uint64]bool{}, true
	for _, dir := range dirs {
		existing := nearest(dir)
		volume, err := e.Machine.Disk.Volume(existing)
		if err = errors.Join(writable(existing), err); err != nil {
			e.report(Failure, "Make it a directory that the node's user owns, and run the doctor as that user.", "%s cannot be written: %v", dir, err)
			usable = false
			continue
		}
		if measured[volume.Device] {
			continue
		}
		measured[volume.Device] = true
		space := fmt.Sprintf("%s has %s free of %s", dir, humanize.IBytes(uint64(volume.FreeBytes)), humanize.IBytes(uint64(volume.TotalBytes)))
		if volume.FreeBytes < volume.TotalBytes/100*lowFreePercent {
			e.report(Warning, "Free some space, or add a disk. `terrace usage` shows which namespaces hold it.", "%s", space)
		} else {
			e.ok("%s", space)
		}
		if kind := e.Machine.FileSystem(existing); kind != "" {
			e.report(Warning, "Put it on a volume with a local file system, such as ext4 or XFS.",
				"%s is on %s, where records may not outlast a restart", dir, kind)
		}
	}
	if err := e.node.CheckDirs(e.Machine.Disk); err != nil && usable {
		e.report(Failure, "Correct that, since `terrace serve` would refuse it. "+howToMove, "%v", err)
	}
}

func writable(dir string) error {
	info, err := os.Stat(dir)
	switch {
	case err != nil:
		return err
	case !info.IsDir():
		return fmt.Errorf("%s is no directory", dir)
	}
	return unix.Access(dir, unix.W_OK|unix.X_OK)
}

// fsync measures the journal's disk or, on a node that is no bookie, etcd's.
func (e *exam) fsync(ctx context.Context) {
	dir, flag := e.node.JournalDir, "--journal-dir"
	if !e.node.Roles.Bookie {
		if dir, flag = e.node.MetaDir, "--data-dir"; !e.node.Roles.Meta {
			e.ok("a broker syncs nothing to its own disks")
			return
		}
	}
	times, err := timeSyncs(ctx, e.Machine.Disk, nearest(dir))
	if err != nil {
		e.report(Failure, "Check the directory's owner, its free space, and the kernel's log for disk errors.", "a write and a sync for %s failed: %v", dir, err)
		return
	}
	median, tail := times[len(times)/2], times[len(times)*99/100]
	detail := fmt.Sprintf("%d syncs of 4 KiB on the disk of %s: median %v, p99 %v", len(times), dir, brief(median), brief(tail))
	if median >= slowMedian || tail >= slowTail {
		e.report(Warning, "Acknowledgements wait for this. Put "+flag+" on an SSD that nothing else writes to. "+howToMove, "%s", detail)
		return
	}
	e.ok("%s", detail)
}

// timeSyncs appends and syncs blocks, and returns their times in order. The file loses its name
// before the first write, so the node never meets it, even if this process is killed meanwhile.
func timeSyncs(ctx context.Context, disk vfs.FS, dir string) (times []time.Duration, err error) {
	path := filepath.Join(dir, ".doctor-"+rand.Text())
	file, err := disk.Open(path, vfs.Create)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	if err := disk.Remove(path); err != nil {
		return nil, err
	}
	block := make([]byte, vfs.BlockBytes)
	_, _ = rand.Read(block) // It cannot fail. Zeros might never reach the device.
	for began := time.Now(); len(times) == 0 || len(times) < maxSyncs && time.Since(began) < maxSyncTime && ctx.Err() == nil; {
		start := time.Now()
		if _, err := file.WriteAt(block, int64(len(times)*len(block))); err != nil {
			return nil, err
		}
		if err := file.Sync(); err != nil {
			return nil, err
		}
		times = append(times, time.Since(start))
	}
	slices.Sort(times)
	return times, nil
}

func (e *exam) devices(context.Context) {
	if !e.node.Roles.Bookie {
		e.ok("the node is no bookie, and has no journal")
		return
	}
	journal, known := e.diskOf(e.node.JournalDir)
	for _, dir := range e.node.LedgerDirs {
		switch disk, found := e.diskOf(dir); {
		case !known || !found:
			e.report(Skipped, "Mend the directories first.", "the devices of %s and %s are not known", e.node.JournalDir, dir)
		case disk == journal:
			e.report(Warning, "For production, put --journal-dir on a device of its own, so that reads and flushes do not delay its syncs. "+howToMove,
				"the journal, %s, and the ledgers in %s share a device", e.node.JournalDir, dir)
		}
	}
	e.okIfSilent("the journal shares no device with the ledgers")
}

// diskOf identifies the device under a directory. Two partitions of one disk are one device.
func (e *exam) diskOf(dir string) (id string, known bool) {
	volume, err := e.Machine.Disk.Volume(nearest(dir))
	if err != nil {
		return "", false
	}
	id = fmt.Sprintf("%d:%d", unix.Major(volume.Device), unix.Minor(volume.Device))
	block, err := filepath.EvalSymlinks(filepath.Join(e.Machine.Root, "sys/dev/block", id))
	if err != nil {
		return id, true
	}
	if _, err := os.Stat(filepath.Join(block, "partition")); err == nil {
		block = filepath.Dir(block)
	}
	return block, true
}
