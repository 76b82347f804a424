package bookie

import (
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/internal/vfs"
)

// fill adds entries until one is refused for want of space, and returns how many were not.
func (r *rig) fill(ledger LedgerID, class Class, payloadBytes int) EntryID {
	r.t.Helper()
	for id := range EntryID(10000) {
		if err := r.try(ofClass(class, testAdd(ledger, id, payloadBytes))); err != nil {
			wantError(r.t, err, ErrReadOnly)
			return id
		}
	}
	r.t.Fatal("the disk never filled")
	return 0
}

func (r *rig) wantReadOnly(want bool) {
	r.t.Helper()
	if status := r.status(); (status.ReadOnly != "") != want {
		r.t.Fatalf("want read-only %v, got %+v", want, status)
	}
}

func (r *rig) diskBytes() int64 {
	volume, err := r.memory.Volume("/")
	must(r.t, err)
	return volume.TotalBytes - volume.FreeBytes
}

func TestLimitKeepsAReserveForDrainAndRepair(t *testing.T) {
	for name, limit := range map[string]func(*Options, *vfs.Memory){
		"disk limit":  func(o *Options, _ *vfs.Memory) { o.DiskLimitBytes = minDiskLimitBytes },
		"file system": func(_ *Options, disk *vfs.Memory) { disk.SetCapacity(minDiskLimitBytes) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, nil, limit)
			written := r.fill(1, ClassNormal, directBytes)
			r.wantReadOnly(true)
			must(t, r.try(ofClass(ClassRepair, testAdd(2, 0, smallBytes))))
			if drained := r.fill(3, ClassDrain, directBytes); written < 40 || drained == 0 || r.diskBytes() >= minDiskLimitBytes {
				t.Fatalf("%d normal and %d drain entries took %d bytes", written, drained, r.diskBytes())
			}
			r.fenceLedger(1)
			r.wantEntries(1, Run{0, written}, directBytes)
			r.remove(0, 1)
			r.wantReadOnly(false)
			r.write(4, Run{0, 1}, directBytes)
		})
	}
}

func TestSetDiskLimit(t *testing.T) {
	r := newRig(t, nil)
	r.SetDiskLimit(-5)
	wantError(t, r.try(testAdd(1, 0, 1)), ErrReadOnly)
	r.SetDiskLimit(0)
	r.write(1, Run{0, 1}, 1)
}

func TestDiskFilledByAnotherProgram(t *testing.T) {
	eachPath(t, func(t *testing.T, size int, _ string) {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, onlyDirect)
			r.write(1, Run{0, 3}, size)
			r.write(2, Run{0, 3}, size)
			r.write(3, Run{0, 3}, size)
			r.memory.SetCapacity(0)
			wantError(t, r.try(testAdd(1, 3, size)), ErrReadOnly)
			time.Sleep(2 * checkpointInterval)
			r.wantReadOnly(true)
			r.fenceLedger(2)
			r.crashAndStart() // Starting takes no space.
			r.wantReadOnly(true)
			r.wantEntries(1, Run{0, 3}, size)
			r.remove(0, 3)

			r.memory.SetCapacity(1 << 30)
			time.Sleep(2 * spaceInterval)
			r.wantReadOnly(false)
			r.write(1, Run{3, 5}, size)
			r.crashAndStart()
			r.wantEntries(1, Run{0, 5}, size)
			wantError(t, r.try(testAdd(2, 3, size)), ErrFenced)
			r.wantRuns(3)
		})
	})
}

func TestWritesResumeAfterAShortage(t *testing.T) {
	for _, fault := range []func(vfs.Op, string) error{
		failOn(vfs.OpWrite, ledgerSuffix, syscall.ENOSPC), failOn(vfs.OpOpen, ledgerSuffix, syscall.EMFILE),
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, shrinkLimits)
			r.memory.SetFault(fault)
			written := r.fill(1, ClassNormal, 2000) // Until a flush of acknowledged entries fails.
			time.Sleep(2 * checkpointInterval)
			r.wantEntries(1, Run{0, written}, 2000)
			r.memory.SetFault(nil)
			time.Sleep(2 * spaceInterval)
			r.write(1, Run{written, written + 50}, 2000)
			r.crashAndStart()
			r.wantEntries(1, Run{0, written + 50}, 2000)
		})
	}
}

func TestDeleteMakesRoomForItsOwnRecord(t *testing.T) {
	r := newRig(t, shrinkLimits)
	r.write(1, Run{0, 5}, largeBytes)
	r.memory.SetCapacity(r.diskBytes())
	for id := LedgerID(100); ; id++ {
		if _, err := r.Fence(t.Context(), id); err != nil {
			wantError(t, err, ErrReadOnly)
			break
		}
	}
	r.remove(0, 1)
	r.crashAndStart()
	r.wantAbsent(1, 0)
}

func TestFailedSyncStopsWritesForGood(t *testing.T) {
	eachPath(t, func(t *testing.T, size int, suffix string) {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, onlyDirect)
			r.write(1, Run{0, 2}, size)
			r.write(2, Run{0, 2}, size)
			// Even ENOSPC, which passes when a write reports it.
			r.memory.SetFault(failOn(vfs.OpSync, suffix, syscall.ENOSPC))
			wantError(t, r.try(testAdd(1, 2, size)), ErrReadOnly)
			r.memory.SetFault(nil)
			time.Sleep(2 * checkpointInterval)
			r.wantReadOnly(true)
			for _, size := range []int{smallBytes, largeBytes} {
				wantError(t, r.try(ofClass(ClassRepair, testAdd(3, 0, size))), ErrReadOnly)
			}
			r.wantEntries(1, Run{0, 2}, size)
			r.fenceLedger(1)
			r.remove(0, 2)

			r.crashAndStart()
			r.wantEntries(1, Run{0, 2}, size)
			wantError(t, r.try(testAdd(1, 2, size)), ErrFenced)
			r.wantRuns(2)
			r.write(3, Run{0, 1}, size)
		})
	})
}

func TestCheckpointNeverPassesADirectoryThatFailedToSync(t *testing.T) {
	for _, op := range []vfs.Op{vfs.OpSync, vfs.OpSyncDir} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, nil, func(o *Options, disk *vfs.Memory) {
				o.LedgerDirs = append(o.LedgerDirs, "/other")
				disk.Mount("/other")
			})
			r.write(1, Run{0, 2}, smallBytes)
			r.write(2, Run{0, 2}, smallBytes)
			failing := map[vfs.Op]string{vfs.OpSync: r.ledgers[1].path(), vfs.OpSyncDir: "/other"}[op]
			if r.ledgers[1].dir.path != "/other" || r.ledgers[2].dir.path == "/other" {
				t.Fatal("the ledgers are not spread over the directories")
			}
			r.memory.SetFault(failOn(op, failing, syscall.EIO))
			time.Sleep(checkpointInterval + time.Second)
			r.wantReadOnly(true)
			r.memory.SetFault(nil)
			must(t, r.Close()) // A second sync would succeed, with the data dropped.
			r.crashAndStart()
			r.wantEntries(1, Run{0, 2}, smallBytes)
			r.wantEntries(2, Run{0, 2}, smallBytes)
		})
	}
}

func TestFenceIsRefusedWhenItCannotBeDurable(t *testing.T) {
	r := newRig(t, nil)
	r.memory.SetFault(failOn(vfs.OpSync, catalogName, syscall.EIO))
	for range 2 {
		_, err := r.Fence(t.Context(), 1)
		wantError(t, err, ErrReadOnly)
		r.memory.SetFault(nil)
	}
}
