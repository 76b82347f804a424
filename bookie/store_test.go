package bookie

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/terrace/terrace/internal/vfs"
)

// countOps counts one kind of operation on the files with a suffix.
func countOps(disk *vfs.Memory, kind vfs.Op, suffix string) *atomic.Int64 {
	count := new(atomic.Int64)
	disk.SetFault(func(op vfs.Op, path string) error {
		if op == kind && strings.HasSuffix(path, suffix) {
			count.Add(1)
		}
		return nil
	})
	return count
}

func TestOnRealDisk(t *testing.T) {
	dir := t.TempDir()
	registry := prometheus.NewRegistry()
	options := Options{JournalDir: filepath.Join(dir, "j"), LedgerDirs: []string{filepath.Join(dir, "l")}, Cluster: testCluster, Metrics: registry}
	b, err := Open(options)
	must(t, err)
	r := &rig{t: t, Bookie: b}
	r.write(1, Run{0, 3}, smallBytes)
	r.write(2, Run{0, 3}, 2*directBytes)
	r.wantEntries(1, Run{0, 3}, smallBytes)
	if families, err := registry.Gather(); err != nil || len(families) == 0 || !b.SharesDevice() {
		t.Fatalf("%d metrics, error %v, shares device: %v", len(families), err, b.SharesDevice())
	}
	options.Metrics = nil
	_, err = Open(options)
	wantError(t, err, vfs.ErrLocked)
	must(t, b.Close())

	r.Bookie, err = Open(options)
	must(t, err)
	defer r.Close()
	r.wantEntries(1, Run{0, 3}, smallBytes)
	r.wantEntries(2, Run{0, 3}, 2*directBytes)
	if r.ID() != b.ID() {
		t.Fatalf("identity changed from %s to %s", b.ID(), r.ID())
	}
}

func TestOneSyncServesAllThatArrivedDuringTheLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, nil)
		release := r.stallSyncs(journalSuffix)
		waiting := []outcomes{startAdd(r.Bookie, testAdd(1, 0, smallBytes))}
		synctest.Wait()
		for ledger := range LedgerID(100) {
			waiting = append(waiting, startAdd(r.Bookie, testAdd(ledger, 1, smallBytes)))
		}
		synctest.Wait()
		if len(waiting[0]) != 0 {
			t.Fatal("an entry was answered before its sync")
		}
		syncs := countOps(r.memory, vfs.OpSync, journalSuffix)
		release()
		for _, done := range waiting {
			must(t, <-done)
		}
		if syncs.Load() != 1 {
			t.Fatalf("100 entries took %d syncs", syncs.Load())
		}
	})
}

func TestLargeEntriesSkipOnlyAJournalOnTheirDevice(t *testing.T) {
	for _, shared := range []bool{true, false} {
		r := newRig(t, nil, func(_ *Options, disk *vfs.Memory) {
			if !shared {
				disk.Mount(testJournalDir)
			}
		})
		writes := countOps(r.memory, vfs.OpWrite, journalSuffix)
		r.write(1, Run{0, 2}, directBytes)
		if r.SharesDevice() != shared || (writes.Load() == 0) != shared {
			t.Fatalf("shared device %v: SharesDevice is %v, with %d journal writes", shared, r.SharesDevice(), writes.Load())
		}
	}
}

func TestLedgerFilesAreSyncedInParallelAndHoldUpNoSmallEntry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, onlyDirect)
		var syncing atomic.Int64
		gate := make(chan struct{})
		r.memory.SetFault(func(op vfs.Op, path string) error {
			if op == vfs.OpSync && strings.HasSuffix(path, ledgerSuffix) {
				syncing.Add(1)
				<-gate
			}
			return nil
		})
		for ledger := range LedgerID(24) {
			startAdd(r.Bookie, testAdd(ledger, 0, largeBytes))
		}
		r.write(99, Run{0, 1}, smallBytes)
		synctest.Wait()
		got := syncing.Load()
		close(gate)
		if got != 24 {
			t.Fatalf("%d of 24 files were being synced", got)
		}
	})
}

func TestNoBlockOfALedgerFileIsWrittenTwice(t *testing.T) {
	r := newRig(t, shrinkLimits)
	var before []byte
	for id := range EntryID(12) {
		r.write(1, runOf(id), []int{smallBytes, largeBytes}[id%2])
		if id%2 == 0 {
			r.restart()
		}
		after, err := vfs.ReadFile(r.memory, testLedgerPath(1))
		must(t, err)
		if len(after) <= len(before) || len(after)%blockBytes != 0 || !slices.Equal(after[:len(before)], before) {
			t.Fatalf("entry %d changed the file's first %d bytes, or left it %d long", id, len(before), len(after))
		}
		before = after
	}
}

func TestQueueIsBoundedAndRefusalsDoNotWaitForTheDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, nil, func(o *Options, _ *vfs.Memory) { o.MemoryBytes = 64 << 10 })
		release := r.stallSyncs(journalSuffix)
		var all []outcomes
		for id := range EntryID(100) {
			all = append(all, startAdd(r.Bookie, testAdd(1, id, 1000)))
		}
		synctest.Wait()
		accepted := slices.IndexFunc(all, func(done outcomes) bool { return len(done) > 0 })
		if accepted < 16 || accepted > 32 {
			t.Fatalf("%d entries of 1,000 bytes were accepted into a queue of 32 KiB", accepted)
		}
		for _, done := range all[accepted:] {
			wantError(t, <-done, ErrUnavailable)
		}
		release()
		for _, done := range all[:accepted] {
			must(t, <-done)
		}
		r.write(1, Run{EntryID(accepted), 100}, 1000)
		r.wantEntries(1, Run{0, 100}, 1000)
		r.write(2, Run{0, 1}, 100<<10) // One entry may be larger than the whole queue.
	})
}

func TestFullWriteBuffersHoldTheJournalBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const bufferBytes = 16 << 10
		r := newRig(t, func(l *limits) { l.bufferBytes = bufferBytes })
		gate := make(chan struct{})
		r.memory.SetFault(func(op vfs.Op, path string) error {
			if op == vfs.OpWrite && strings.HasSuffix(path, ledgerSuffix) {
				<-gate
			}
			return nil
		})
		var last outcomes
		for ledger := range LedgerID(50) {
			last = startAdd(r.Bookie, testAdd(ledger, 0, 900))
			synctest.Wait()
		}
		r.mu.Lock()
		buffered, answered := r.bufferBytes, len(last) > 0
		r.mu.Unlock()
		deleted := make(chan error)
		go func() { deleted <- r.Delete(t.Context(), []LedgerID{3, 48}, 0) }()
		synctest.Wait()
		close(gate)
		must(t, errors.Join(<-last, <-deleted))
		if buffered > bufferBytes+1024 || answered {
			t.Fatalf("%d bytes buffered; the last entry was answered: %v", buffered, answered)
		}
	})
}

type lockingObserver struct {
	mu   *sync.Mutex
	done outcomes
}

func (o lockingObserver) Added(id EntryID, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.done.Added(id, err)
}

func TestBadEntriesAreRefusedOutsideAdd(t *testing.T) {
	r := newRig(t, nil)
	corrupt, huge := testAdd(1, 0, smallBytes), testAdd(1, 0, 0)
	corrupt.Entry.Time++
	huge.Entry.Payload = make([]byte, MaxPayloadBytes+1)
	observer := lockingObserver{new(sync.Mutex), make(outcomes, 1)}
	add := func(request AddRequest) error {
		observer.mu.Lock()
		r.Add(request, observer)
		observer.mu.Unlock()
		return <-observer.done
	}
	wantError(t, add(corrupt), ErrDamaged)
	wantErrorText(t, add(huge), "over the limit")
	wantErrorText(t, add(testAdd(1, -1, 1)), "out of range")
	wantErrorText(t, add(ofClass(9, testAdd(1, 0, 1))), "class 9")
	r.wantAbsent(1, 0)
	must(t, r.Close())
	wantError(t, add(testAdd(1, 0, 1)), ErrUnavailable)
	_, err := r.read(1, 0)
	wantError(t, err, ErrUnavailable)
}

func TestGapsDisorderAndRepeats(t *testing.T) {
	eachPath(t, func(t *testing.T, size int, _ string) {
		r := newRig(t, onlyDirect)
		for _, id := range []EntryID{5, 6, 0, 2, 1, 9, 6} {
			r.write(1, runOf(id), size)
		}
		for _, next := range []func(){r.crashAndStart, r.restart, func() {}} {
			r.wantRuns(1, Run{0, 3}, Run{5, 7}, Run{9, 10})
			r.wantEntries(1, Run{0, 3}, size)
			r.wantEntries(1, Run{5, 7}, size)
			r.wantAbsent(1, 3)
			r.wantAbsent(1, 10)
			next()
		}
		before := r.holding(1).Bytes
		r.write(1, Run{0, 3}, size)
		if after := r.holding(1).Bytes; after != before {
			t.Fatalf("resent entries grew the ledger from %d to %d bytes", before, after)
		}
		r.write(1, Run{3, 5}, size)
		r.wantEntries(1, Run{0, 7}, size)
	})
}

// modelRead is Read on a map.
func modelRead(entries map[EntryID]Entry, request ReadRequest) ReadResult {
	result, room := ReadResult{Next: request.From}, request.MaxBytes
	for ; result.Next < request.To; result.Next++ {
		entry, ok := entries[result.Next]
		if !ok || len(result.Entries) > 0 && len(entry.Payload) > room {
			break
		}
		if len(result.Entries) > 0 || request.Seek.Selects(&entry) {
			result.Entries, room = append(result.Entries, entry), room-len(entry.Payload)
		}
	}
	return result
}

func TestReadsAndSeeksMatchAModel(t *testing.T) {
	const entries = 120
	for _, seed := range testSeeds(t, 3) {
		random := rand.New(rand.NewPCG(seed, 2))
		r := newRig(t, func(l *limits) { shrinkLimits(l); l.indexBytes = int64(seed%2) << 20 })
		model, next := map[EntryID]Entry{}, EntryID(0)
		add := func(id EntryID, class Class) outcomes {
			request := testAdd(1, id, []int{0, 10, 700, 700, 3000, 3000, largeBytes, spanBytes}[id*id%13%8])
			model[id] = request.Entry
			return startAdd(r.Bookie, ofClass(class, request))
		}
		for next < entries {
			waiting := []outcomes{add(EntryID(random.Int64N(int64(next)+1)), ClassRepair)}
			for range random.IntN(8) {
				next += EntryID(random.IntN(30) / 29)
				waiting, next = append(waiting, add(next, ClassNormal)), next+1
			}
			for _, done := range waiting {
				must(t, <-done)
			}
			if random.IntN(10) == 0 {
				r.crashAndStart()
			}
			r.write(2, runOf(next), largeBytes)
			r.wantEntries(2, runOf(next), largeBytes) // Evicts the other index, if the cache is tiny.
			for range 5 {
				request := ReadRequest{
					Ledger: 1, From: EntryID(random.Int64N(int64(next) + 1)), To: EntryID(random.IntN(2 * entries)), MaxBytes: 1 << random.IntN(18),
					Seek: Seek{random.IntN(3) == 0, random.IntN(3) == 0, random.Int64N(10*int64(next) + 1), random.Int64N(int64(next) + 100)},
				}
				got, err := r.Read(t.Context(), request)
				must(t, err)
				if want := modelRead(model, request); got.Next != want.Next || !slices.EqualFunc(got.Entries, want.Entries, sameEntry) {
					t.Fatalf("TERRACE_SEED=%d: %+v: got %d entries up to %d, want %d up to %d",
						seed, request, len(got.Entries), got.Next, len(want.Entries), want.Next)
				}
			}
		}
		must(t, r.Close())
	}
}

func TestSeekReadsLittleOfALongLedger(t *testing.T) {
	const chunks = 5*summaryChunks + 3
	r := newRig(t, func(l *limits) { l.directBytes = 1 })
	r.write(1, Run{0, chunks}, smallBytes)
	r.restart()
	reads := countOps(r.memory, vfs.OpRead, ledgerSuffix)
	result, err := r.Read(t.Context(), ReadRequest{Ledger: 1, To: math.MaxInt64, Seek: Seek{ByPosition: true, Position: 2995}})
	must(t, err)
	if len(result.Entries) != 1 || result.Entries[0].ID != 300 || reads.Load() > 12 {
		t.Fatalf("got %d entries up to %d, with %d reads", len(result.Entries), result.Next, reads.Load())
	}
}

func TestManyLedgersCostFewFilesSyncsAndIndexes(t *testing.T) {
	const ledgers = 3 * maxIdleFiles
	r := newRig(t, func(l *limits) { l.indexBytes = 10 * indexOverheadBytes })
	done := make(outcomes, ledgers)
	for ledger := range LedgerID(ledgers) {
		r.Add(testAdd(ledger, 0, smallBytes), done)
	}
	for range ledgers {
		must(t, <-done)
	}
	r.write(ledgers, Run{0, 1}, directBytes)
	syncs := countOps(r.memory, vfs.OpSync, ledgerSuffix)
	must(t, r.Close())
	opens := countOps(r.memory, vfs.OpOpen, ledgerSuffix)
	r.start()
	if syncs.Load() != 0 || opens.Load() != 0 || r.status().Ledgers != ledgers+1 {
		t.Fatalf("%d ledger files were synced one by one, %d were opened at the start, and %d ledgers are known",
			syncs.Load(), opens.Load(), r.status().Ledgers)
	}
	for ledger := range LedgerID(ledgers) {
		r.wantEntries(ledger, Run{0, 1}, smallBytes)
	}
	if open, indexes := r.memory.OpenFiles(), r.indexes.order.Len(); open > maxIdleFiles+3 || indexes > 10 {
		t.Fatalf("%d files are open and %d indexes are loaded", open, indexes)
	}
}

func TestJournalFilesAreRecycled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, shrinkLimits)
		if volume, _ := r.memory.Volume("/"); volume.TotalBytes-volume.FreeBytes > 64<<10 {
			t.Fatalf("a new bookie takes %d bytes", volume.TotalBytes-volume.FreeBytes)
		}
		renames := countOps(r.memory, vfs.OpRename, journalSuffix)
		for id := range EntryID(200) {
			r.write(1, runOf(id), smallBytes)
			synctest.Wait()
		}
		files, err := r.journal.list()
		must(t, err)
		if len(files) > journalFiles || renames.Load() < 15 {
			t.Fatalf("%d files after %d renames", len(files), renames.Load())
		}
		r.crashAndStart()
		r.wantEntries(1, Run{0, 200}, smallBytes)
	})
}

// discardingDisk drops what is written to the journal, since a disk in memory allocates.
type discardingDisk struct{ vfs.FS }

type discardingFile struct{ vfs.File }

func (d discardingDisk) Open(path string, flags vfs.Flags) (vfs.File, error) {
	file, err := d.FS.Open(path, flags)
	if err == nil && strings.HasSuffix(path, journalSuffix) {
		file = discardingFile{file}
	}
	return file, err
}

func (discardingFile) WriteAt(p []byte, _ int64) (int, error) { return len(p), nil }

func TestAddDoesNotAllocate(t *testing.T) {
	b, err := Open(testOptions(discardingDisk{vfs.NewMemory()}))
	must(t, err)
	defer b.Close()
	done, id := make(outcomes, 1), EntryID(0)
	// AllocsPerRun rounds down, which leaves room for the pools' misses under the race detector.
	allocations := testing.AllocsPerRun(500, func() {
		b.Add(testAdd(1, id, 10), done)
		err = errors.Join(err, <-done)
		id++
	})
	if err != nil || allocations > 0 {
		t.Fatalf("%v allocations for each entry; error %v", allocations, err)
	}
}

func TestCloseFinishesAcceptedEntries(t *testing.T) {
	r := newRig(t, shrinkLimits)
	done := make(outcomes, 40)
	for id := range EntryID(20) {
		r.Add(testAdd(1, id, smallBytes), done)
		r.Add(testAdd(2, id, largeBytes), done)
	}
	must(t, r.Close())
	if len(done) != cap(done) {
		t.Fatalf("%d of %d entries were answered", len(done), cap(done))
	}
	_, err := r.Fence(context.Background(), 1)
	wantError(t, err, ErrUnavailable)
	r.crashAndStart()
	r.wantEntries(1, Run{0, 20}, smallBytes)
	r.wantEntries(2, Run{0, 20}, largeBytes)
}
