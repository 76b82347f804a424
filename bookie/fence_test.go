package bookie

import (
	"context"
	"io/fs"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/internal/vfs"
)

func TestFenceOfUnknownLedgerSurvivesPowerCut(t *testing.T) {
	r := newRig(t, nil)
	if confirmed := r.fenceLedger(7); confirmed != NoEntry {
		t.Fatalf("confirmed is %d", confirmed)
	}
	r.crashAndStart()
	wantError(t, r.try(testAdd(7, 0, 1)), ErrFenced)
	wantError(t, r.try(ofClass(ClassDrain, testAdd(7, 0, 1))), ErrFenced)
	must(t, r.try(ofClass(ClassRepair, testAdd(7, 0, 1))))
	if !r.holding(7).Fenced || r.holding(8).Fenced {
		t.Fatal("Inspect is wrong about which ledger is fenced")
	}
	r.write(8, Run{0, 1}, 1)
}

func TestRecoveryReadFences(t *testing.T) {
	r := newRig(t, nil)
	result, err := r.Read(t.Context(), ReadRequest{Ledger: 7, To: 1, Fence: true})
	if err != nil || result.Next != 0 {
		t.Fatalf("got %+v, %v", result, err)
	}
	r.crashAndStart()
	wantError(t, r.try(testAdd(7, 0, 1)), ErrFenced)
}

func TestEveryFenceWaitsUntilTheFirstIsDurable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, nil)
		release := r.stallSyncs(catalogName)
		for range 2 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			_, err := r.Fence(ctx, 7)
			cancel()
			wantError(t, err, context.DeadlineExceeded)
		}
		release()
		r.fenceLedger(7)
	})
}

func TestFenceWaitsForAcceptedEntries(t *testing.T) {
	eachPath(t, func(t *testing.T, size int, suffix string) {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, onlyDirect)
			release := r.stallSyncs(suffix)
			for id := range EntryID(3) {
				startAdd(r.Bookie, testAdd(1, id, size))
				synctest.Wait()
			}
			r.wantAbsent(1, 0) // Not durable yet, so not readable either.
			fenced := make(chan EntryID, 1)
			go func() {
				confirmed, err := r.Fence(t.Context(), 1)
				if err != nil {
					t.Error(err)
				}
				fenced <- confirmed
			}()
			synctest.Wait()
			wantError(t, r.try(testAdd(1, 3, size)), ErrFenced)
			if len(fenced) > 0 {
				t.Fatal("the fence was answered before the entries were durable")
			}
			release()
			if confirmed := <-fenced; confirmed != 1 {
				t.Fatalf("confirmed is %d, want 1", confirmed)
			}
			r.wantEntries(1, Run{0, 3}, size)
			for _, next := range []func(){r.crashAndStart, r.restart} {
				if next(); r.fenceLedger(1) != 1 {
					t.Fatalf("confirmed is %d after a restart", r.fenceLedger(1))
				}
			}
		})
	})
}

func TestDeleteFreesSpaceAndOutlivesTheJournal(t *testing.T) {
	eachPath(t, func(t *testing.T, size int, _ string) {
		r := newRig(t, onlyDirect)
		r.write(1, Run{0, 2}, size)
		r.restart()
		r.write(1, Run{2, 4}, size)
		r.write(2, Run{0, 1}, size)
		r.wantEntries(1, Run{0, 4}, size)
		open := r.memory.OpenFiles()
		r.remove(0, 1, 1, 9)
		if r.memory.OpenFiles() != open-1 {
			t.Fatal("the deleted file is still open")
		}
		for _, next := range []func(){r.crashAndStart, r.restart, func() {}} {
			_, err := r.memory.Open(testLedgerPath(1), 0)
			wantError(t, err, fs.ErrNotExist)
			r.wantAbsent(1, 2)
			wantError(t, r.try(testAdd(1, 4, size)), ErrFenced)
			wantError(t, r.try(testAdd(9, 0, size)), ErrFenced)
			if status := r.status(); status.Ledgers != 1 || len(status.AccountBytes) != 1 || status.UsedBytes != r.holding(2).Bytes {
				t.Fatalf("got %+v", status)
			}
			next()
		}
	})
}

func TestRepairAfterDeleteKeepsOnlyTheNewCopy(t *testing.T) {
	r := newRig(t, nil)
	r.write(1, Run{0, 3}, smallBytes)
	r.remove(5, 1)
	must(t, r.try(ofClass(ClassRepair, testAdd(1, 1, smallBytes))))
	r.crashAndStart()
	r.wantRuns(1, Run{1, 2})
}

func TestFloorReplacesTombstonesAndNeverFalls(t *testing.T) {
	r := newRig(t, shrinkLimits)
	r.write(3, Run{0, 1}, smallBytes)
	for id := LedgerID(10); id < 60; id++ {
		r.remove(0, id)
	}
	r.remove(59)
	r.remove(4)
	for _, next := range []func(){r.crashAndStart, func() {}} {
		if len(r.fences) != 1 {
			t.Fatalf("%d tombstones are kept, want only that of ledger 59", len(r.fences))
		}
		for _, id := range []LedgerID{3, 5, 58, 59} {
			wantError(t, r.try(testAdd(id, 1, 1)), ErrFenced)
		}
		r.write(60, Run{0, 1}, 1)
		r.wantEntries(3, Run{0, 1}, smallBytes)
		next()
	}
	data, err := vfs.ReadFile(r.memory, testLedgerDir+"/"+catalogName)
	if err != nil || len(data) > 20*blockBytes {
		t.Fatalf("the catalog has grown to %d bytes: %v", len(data), err)
	}
}
