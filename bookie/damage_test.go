package bookie

import (
	"slices"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/internal/vfs"
)

var firstJournalPath = journalPath(testJournalDir, 1)

func (r *rig) wantDamagedLedgers(want ...LedgerID) {
	r.t.Helper()
	if got := r.status().Damaged; !slices.Equal(got, want) {
		r.t.Fatalf("got damaged ledgers %v, want %v", got, want)
	}
}

func (r *rig) truncate(path string, size int64) {
	r.t.Helper()
	file, err := r.memory.Open(path, 0)
	must(r.t, err)
	must(r.t, file.Truncate(size))
	must(r.t, file.Close())
}

func TestDamagedEntryIsReportedAndRepaired(t *testing.T) {
	eachPath(t, func(t *testing.T, size int, _ string) {
		r := newRig(t, onlyDirect)
		r.write(1, Run{0, 5}, size)
		r.restart()
		r.flipPayload(testLedgerPath(1), testAdd(1, 2, size))
		for _, next := range []func(){r.restart, func() {}} {
			r.wantEntries(1, Run{0, 2}, size)
			r.wantDamaged(1, 2)
			r.wantEntries(1, Run{3, 5}, size)
			next()
			r.wantRuns(1, Run{0, 2}, Run{3, 5})
			r.wantDamagedLedgers(1)
		}
		must(t, r.try(ofClass(ClassRepair, testAdd(1, 2, size))))
		for _, next := range []func(){r.crashAndStart, r.restart, func() {}} {
			r.wantEntries(1, Run{0, 5}, size)
			r.wantRuns(1, Run{0, 5})
			r.wantDamagedLedgers()
			next()
		}
	})
}

func TestNoFlippedBitPassesForAnEntryOrAnAbsence(t *testing.T) { synctest.Test(t, flipEveryByte) }

func flipEveryByte(t *testing.T) {
	const entries, size = 4, 5
	r := newRig(t, func(l *limits) { l.directBytes = 1 })
	r.write(1, Run{0, 1}, size)
	r.adjust = nil
	r.restart()
	r.write(1, Run{1, entries}, size)
	r.restart()
	// Every byte of the second chunk: its header, its table and its entries.
	for offset := range int64(frameHeaderBytes + chunkTableBytes + chunkSpanBytes + (entries-1)*(EntryHeaderBytes+size)) {
		synctest.Wait() // The scrubber may be loading the index.
		must(t, r.memory.FlipBit(testLedgerPath(1), blockBytes+offset))
		r.indexes.drop(r.ledgers[1])
		damaged := 0
		for id := range EntryID(entries) {
			result, err := r.Read(t.Context(), ReadRequest{Ledger: 1, From: id, To: id + 1})
			if err != nil && id > 0 {
				wantError(t, err, ErrDamaged)
				damaged++
			} else if len(result.Entries) != 1 || !sameEntry(result.Entries[0], testAdd(1, id, size).Entry) {
				t.Fatalf("byte %d, entry %d: got %+v, %v", offset, id, result, err)
			}
		}
		if damaged == 0 {
			t.Fatalf("a flip in byte %d went unnoticed", offset)
		}
		must(t, r.memory.FlipBit(testLedgerPath(1), blockBytes+offset))
	}
}

func TestLostFileIsDamageNotAbsence(t *testing.T) {
	for name, harm := range map[string]func(*rig){
		"removed":    func(r *rig) { must(t, r.memory.Remove(testLedgerPath(1))) },
		"truncated":  func(r *rig) { r.truncate(testLedgerPath(1), 1000) },
		"unreadable": func(r *rig) { r.memory.SetFault(failOn(vfs.OpRead, ledgerSuffix, syscall.EIO)) },
	} {
		r := newRig(t, onlyDirect)
		r.write(1, Run{0, 3}, largeBytes)
		r.restart()
		harm(r)
		for id := range EntryID(3) {
			if result, err := r.read(1, id); err == nil {
				t.Fatalf("%s: entry %d: got %d entries and no error", name, id, len(result.Entries))
			}
		}
		r.wantAbsent(1, 3)
	}
}

func TestDamageBeforeTheLastWriteIsNotATornTail(t *testing.T) {
	eachPath(t, func(t *testing.T, size int, suffix string) {
		r := newRig(t, onlyDirect)
		r.write(1, Run{0, 4}, size)
		r.cutPower()
		path := map[string]string{journalSuffix: firstJournalPath, ledgerSuffix: testLedgerPath(1)}[suffix]
		r.flipPayload(path, testAdd(1, 1, size))
		r.flipPayload(path, testAdd(1, 3, size))
		r.start()
		for _, next := range []func(){r.restart, func() {}} {
			r.wantRuns(1, Run{0, 1}, Run{2, 3})
			r.wantDamaged(1, 1)
			r.wantEntries(1, Run{2, 3}, size)
			r.wantAbsent(1, 3) // The last write cannot be told from one that a power cut tore.
			next()
		}
	})
}

func TestDamagedChunkHeaderBeyondTheCheckpoint(t *testing.T) {
	r := newRig(t, onlyDirect)
	r.write(1, Run{0, 4}, largeBytes)
	r.cutPower()
	r.flipFrameOf(testLedgerPath(1), testAdd(1, 1, largeBytes))
	r.start()
	r.wantEntries(1, Run{0, 1}, largeBytes)
	r.wantDamaged(1, 1)
	r.wantEntries(1, Run{2, 4}, largeBytes)
}

func TestUnreadableJournalFrameInTheMiddleRefusesTheStart(t *testing.T) {
	// Each frame is a block, so these entries lie on both sides of a change of file.
	for id := range EntryID(7) {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, shrinkLimits)
			for id := range EntryID(8) {
				r.write(1, runOf(id), smallBytes)
				synctest.Wait()
			}
			r.cutPower()
			r.flipFrameOf(journalPath(testJournalDir, 1+uint64(id/5)), testAdd(1, id, smallBytes))
			wantErrorText(t, r.open(), "acknowledged entries follow it")
		})
	}
}

func TestLostJournalFileRefusesTheStart(t *testing.T) {
	r := newRig(t, nil)
	r.write(1, Run{0, 1}, smallBytes)
	r.cutPower()
	must(t, r.memory.Remove(firstJournalPath))
	wantErrorText(t, r.open(), "the file is missing")
}

func TestDamagedFenceRefusesTheStart(t *testing.T) {
	for frame := range int64(3) {
		r := newRig(t, nil)
		r.fenceLedger(1)
		r.fenceLedger(2)
		must(t, r.Close())
		must(t, r.memory.FlipBit(testLedgerDir+"/"+catalogName, frame*blockBytes+frameHeaderBytes))
		wantErrorText(t, r.open(), "is damaged")
	}
}

// A user may well store a copy of a journal, of this bookie or of another.
func TestPayloadIsNeverTakenForAFrame(t *testing.T) {
	other := newRig(t, nil)
	other.write(9, Run{0, 4}, smallBytes)
	foreign, err := vfs.ReadFile(other.memory, firstJournalPath)
	must(t, err)
	r := newRig(t, nil)
	r.write(1, Run{0, 1}, smallBytes)
	own, err := vfs.ReadFile(r.memory, firstJournalPath)
	must(t, err)

	// Blocks 2 and 3 of the journal get the other bookie's frames 3 and 4, which have the right
	// numbers and offsets. Block 4 gets this bookie's own first frame.
	request := testAdd(1, 1, 0)
	request.Entry.Payload = slices.Concat(make([]byte, blockBytes-frameHeaderBytes-journalRecordBytes), foreign[2*blockBytes:], own)
	request.Entry.Seal()
	must(t, r.try(request))
	r.cutPower()
	r.flipFrameOf(firstJournalPath, request) // As if it were torn, which exposes the payload.
	r.start()
	r.write(1, Run{1, 2}, smallBytes)
	r.crashAndStart()
	r.wantEntries(1, Run{0, 2}, smallBytes)
	r.wantRuns(9)
}

func TestScrubberFindsDamageAtItsPace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const entries, size = 20, 100 << 10
		r := newRig(t, nil, func(o *Options, _ *vfs.Memory) { o.ScrubInterval, o.ScrubBytesPerSecond = time.Hour, size })
		r.write(1, Run{0, entries}, size)
		r.write(2, Run{0, 1}, smallBytes)
		r.wantEntries(1, Run{0, entries}, size)
		r.flipFrameOf(testLedgerPath(1), testAdd(1, 15, size))
		r.flipPayload(testLedgerPath(1), testAdd(1, 18, size))
		time.Sleep(time.Hour + 5*time.Second)
		r.wantDamagedLedgers()
		time.Sleep(time.Minute)
		r.wantDamagedLedgers(1)
		r.wantRuns(1, Run{0, 15}, Run{16, 18}, Run{19, entries})
	})
}

func TestScrubberClearsAPassingReadError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, onlyDirect)
		r.write(1, Run{0, 3}, largeBytes)
		r.wantEntries(1, Run{0, 3}, largeBytes)
		r.memory.SetFault(failOn(vfs.OpRead, ledgerSuffix, syscall.EIO))
		r.wantDamaged(1, 1)
		synctest.Wait()
		r.wantDamagedLedgers(1)
		r.memory.SetFault(nil)
		time.Sleep(2 * defaultScrubInterval)
		r.wantDamagedLedgers()
		r.wantRuns(1, Run{0, 3})
	})
}
