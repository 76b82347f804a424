package bookie

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/terrace/terrace/internal/vfs"
)

const (
	crashesPerSeed = 4
	stepsPerCrash  = 40
)

// errBrokenPromise is what the checker says when something acknowledged is gone.
var errBrokenPromise = errors.New("broken promise")

// promises is what the bookie has been sent, and has acknowledged, of one ledger.
type promises struct {
	sent   map[EntryID]AddRequest
	acked  map[EntryID]bool
	next   EntryID
	fenced bool
	// doomed means that a deletion was asked for, and deleted that it was acknowledged.
	doomed, deleted bool
}

// crashRun drives a bookie through a seeded workload on a disk that keeps losing power.
type crashRun struct {
	ctx     context.Context
	random  *rand.Rand
	disk    *vfs.Memory
	options Options
	sizes   []int
	bookie  *Bookie
	pending sync.WaitGroup

	mu      sync.Mutex // Guards acked, which observers write.
	ledgers map[LedgerID]*promises
	open    []LedgerID
	floor   LedgerID
}

func newCrashRun(ctx context.Context, seed uint64, sizes []int) *crashRun {
	r := &crashRun{
		ctx: ctx, random: rand.New(rand.NewPCG(seed, 1)), disk: vfs.NewMemory(), options: testOptions(nil),
		sizes: sizes, ledgers: map[LedgerID]*promises{},
	}
	r.disk.SetSeed(seed)
	if r.random.IntN(3) == 0 {
		r.options.LedgerDirs = append(r.options.LedgerDirs, "/other")
		r.disk.Mount("/other")
	}
	return r
}

func (r *crashRun) run() error {
	for range crashesPerSeed {
		if err := r.start(); err != nil {
			return err
		}
		err := r.check()
		if err == nil {
			r.disk.CutPowerAfter(r.random.IntN(6 * stepsPerCrash))
			r.work()
		}
		if r.random.IntN(5) == 0 {
			_ = r.bookie.Close() // The power may go during a clean stop too.
		}
		r.crash()
		_ = r.bookie.Close()
		r.pending.Wait()
		if err != nil {
			return err
		}
	}
	return r.finish()
}

func (r *crashRun) crash() {
	if r.random.IntN(4) == 0 {
		r.disk = r.disk.AfterKill()
	} else {
		r.disk = r.disk.AfterPowerCut()
	}
}

func (r *crashRun) openBookie() (err error) {
	// Small write buffers make replay itself flush and take checkpoints.
	bufferBytes := int64(8<<10) << r.random.IntN(8)
	r.options.FS = r.disk
	r.bookie, err = openBookie(r.options, func(l *limits) {
		shrinkLimits(l)
		l.bufferBytes, l.indexBytes = bufferBytes, 2*indexOverheadBytes
	})
	return err
}

// start cuts the power during some starts before it lets one finish.
func (r *crashRun) start() error {
	for r.random.IntN(2) == 0 {
		r.disk.CutPowerAfter(r.random.IntN(30))
		err := r.openBookie()
		if err != nil && !errors.Is(err, vfs.ErrPowerCut) {
			return err
		}
		r.crash()
		if err == nil {
			_ = r.bookie.Close()
		}
	}
	return r.openBookie()
}

func (r *crashRun) work() {
	for range stepsPerCrash {
		for len(r.open) < 4 {
			id := LedgerID(len(r.ledgers) + 1)
			r.ledgers[id] = &promises{sent: map[EntryID]AddRequest{}, acked: map[EntryID]bool{}}
			r.open = append(r.open, id)
		}
		id := r.open[r.random.IntN(len(r.open))]
		switch choice := r.random.IntN(40); {
		case choice == 0:
			r.fence(id)
		case choice == 1:
			r.remove(LedgerID(r.random.IntN(len(r.ledgers)) + 1))
		case choice < 6:
			r.repair(LedgerID(r.random.IntN(len(r.ledgers)) + 1))
		default:
			for range 1 + r.random.IntN(3) {
				p := r.ledgers[id]
				p.next += EntryID(r.random.IntN(20) / 19) // Sometimes a gap.
				r.add(id, p.next, ClassNormal)
				p.next++
			}
		}
		if r.random.IntN(3) > 0 {
			r.pending.Wait()
		}
	}
}

type ackRecorder struct {
	run      *crashRun
	promises *promises
}

func (a ackRecorder) Added(id EntryID, err error) {
	defer a.run.pending.Done()
	if err == nil {
		a.run.mu.Lock()
		defer a.run.mu.Unlock()
		a.promises.acked[id] = true
	}
}

func (r *crashRun) add(ledger LedgerID, id EntryID, class Class) {
	p := r.ledgers[ledger]
	if _, sent := p.sent[id]; !sent {
		p.sent[id] = testAdd(ledger, id, r.sizes[r.random.IntN(len(r.sizes))])
	}
	r.pending.Add(1)
	r.bookie.Add(ofClass(class, p.sent[id]), ackRecorder{r, p})
}

// repair repeats an entry or fills a gap, also in a ledger that has been deleted.
func (r *crashRun) repair(id LedgerID) {
	p := r.ledgers[id]
	if p.next == 0 || p.doomed && !p.deleted {
		return
	}
	if p.deleted {
		r.pending.Wait()
		// A fresh record, so that anything from before the deletion counts as never sent.
		p = &promises{sent: map[EntryID]AddRequest{}, acked: map[EntryID]bool{}, next: p.next, fenced: true}
		r.ledgers[id] = p
	}
	r.add(id, EntryID(r.random.Int64N(int64(p.next))), ClassRepair)
}

func (r *crashRun) retire(id LedgerID) {
	r.open = slices.DeleteFunc(r.open, func(open LedgerID) bool { return open == id })
}

func (r *crashRun) fence(id LedgerID) {
	r.retire(id)
	if _, err := r.bookie.Fence(r.ctx, id); err == nil {
		r.ledgers[id].fenced = true
	}
}

func (r *crashRun) remove(id LedgerID) {
	r.retire(id)
	floor := slices.Min(r.open)
	p := r.ledgers[id]
	p.doomed = true
	if r.bookie.Delete(r.ctx, []LedgerID{id}, floor) == nil {
		p.deleted, p.fenced, r.floor = true, true, floor
	}
}

func (r *crashRun) check() error {
	for _, id := range slices.Sorted(maps.Keys(r.ledgers)) {
		if err := r.checkLedger(id, r.ledgers[id]); err != nil {
			return fmt.Errorf("%w: ledger %d: %w", errBrokenPromise, id, err)
		}
	}
	return nil
}

func (r *crashRun) checkLedger(id LedgerID, p *promises) error {
	if p.fenced || id < r.floor {
		if err := <-startAdd(r.bookie, testAdd(id, p.next, 1)); !errors.Is(err, ErrFenced) {
			return errors.Join(errors.New("its writer is not fenced"), err)
		}
	}
	if p.doomed && !p.deleted {
		return nil
	}
	found := map[EntryID]bool{}
	for from := EntryID(0); from <= p.next; {
		result, err := r.bookie.Read(r.ctx, ReadRequest{Ledger: id, From: from, To: p.next + 1, MaxBytes: 64 << 10})
		if err != nil {
			return err // A torn write is not damage.
		}
		for _, entry := range result.Entries {
			if sent, ok := p.sent[entry.ID]; !ok || p.deleted || !sameEntry(entry, sent.Entry) {
				return fmt.Errorf("entry %d should not be here", entry.ID)
			}
			found[entry.ID] = true
		}
		from = max(result.Next, from+1)
	}
	for entry := range p.acked {
		if !found[entry] && !p.deleted {
			return fmt.Errorf("acknowledged entry %d is gone", entry)
		}
	}
	// Recovery builds on what it reads, so from here on that is promised too.
	p.acked = found
	return nil
}

// finish checks that, after a clean stop, the accounts equal the files to the byte.
func (r *crashRun) finish() error {
	if err := r.start(); err != nil {
		return err
	}
	for id, p := range r.ledgers {
		if p.doomed && !p.deleted {
			if err := r.bookie.Delete(r.ctx, []LedgerID{id}, 0); err != nil {
				return errors.Join(err, r.bookie.Close())
			}
			p.deleted = true
		}
	}
	if err := errors.Join(r.bookie.Close(), r.openBookie()); err != nil {
		return err
	}
	status, err := r.bookie.Status(r.ctx)
	if err := errors.Join(err, r.check(), r.bookie.Close()); err != nil {
		return err
	}
	onDisk := map[Account]int64{}
	for _, dir := range r.options.LedgerDirs {
		for id := range r.ledgers {
			if data, _ := vfs.ReadFile(r.disk, (&ledgerDir{path: dir}).file(id)); len(data) > 0 {
				onDisk[testAdd(id, 0, 0).Account] += int64(len(data))
			}
		}
	}
	if !maps.Equal(onDisk, status.AccountBytes) || r.disk.OpenFiles() != 0 {
		return fmt.Errorf("accounts %v, files %v, %d files left open", status.AccountBytes, onDisk, r.disk.OpenFiles())
	}
	return nil
}

func TestPowerCutsLoseNothingAcknowledged(t *testing.T) {
	sizes := map[string][]int{
		"journal": {0, smallBytes, 1500},
		"direct":  {largeBytes},
		"both":    {0, smallBytes, 1500, 5000, largeBytes},
	}
	for name, sizes := range sizes {
		t.Run(name, func(t *testing.T) {
			for _, seed := range testSeeds(t, 8) {
				if err := newCrashRun(t.Context(), seed, sizes).run(); err != nil {
					t.Fatalf("TERRACE_SEED=%d: %v", seed, err)
				}
			}
		})
	}
}

// Without this, the test above might pass because it cannot fail.
func TestPowerCutCheckerNoticesMissingSync(t *testing.T) {
	const maxSeeds = 200
	for _, c := range []struct {
		name, suffix string
		size         int
	}{
		{"journal", journalSuffix, smallBytes},
		{"ledger file", ledgerSuffix, largeBytes},
		{"checkpoint", ledgerSuffix, smallBytes},
		{"catalog", catalogName, smallBytes},
	} {
		t.Run(c.name, func(t *testing.T) {
			for seed := range uint64(maxSeeds) {
				run := newCrashRun(t.Context(), seed+1, []int{c.size})
				run.disk.IgnoreSyncs(func(path string) bool { return strings.HasSuffix(path, c.suffix) })
				if err := run.run(); errors.Is(err, errBrokenPromise) {
					t.Log(err)
					return
				}
			}
			t.Fatalf("%d seeds lost nothing without the sync", maxSeeds)
		})
	}
}

func TestPowerCutDuringFirstStart(t *testing.T) {
	for operations := 0; ; operations++ {
		r := &rig{t: t, memory: vfs.NewMemory(), options: testOptions(nil)}
		r.memory.SetSeed(uint64(operations))
		r.memory.CutPowerAfter(operations)
		if err := r.open(); err == nil {
			must(t, r.Close())
			return
		}
		r.memory = r.memory.AfterPowerCut()
		r.start()
		r.write(1, Run{0, 1}, smallBytes)
		r.crashAndStart()
		r.wantEntries(1, Run{0, 1}, smallBytes)
		must(t, r.Close())
	}
}

func TestEntryFoundAfterAKillSurvivesAPowerCut(t *testing.T) {
	eachPath(t, func(t *testing.T, size int, suffix string) {
		r := newRig(t, onlyDirect)
		disk, killed := r.memory, make(chan *vfs.Memory, 1)
		disk.SetFault(func(op vfs.Op, path string) error {
			if op == vfs.OpSync && strings.HasSuffix(path, suffix) {
				killed <- disk.AfterKill()
			}
			return nil
		})
		wantError(t, r.try(testAdd(1, 0, size)), vfs.ErrPowerCut)
		r.memory = <-killed
		_ = r.Close()
		r.start()
		r.wantEntries(1, Run{0, 1}, size)
		r.crashAndStart()
		r.wantEntries(1, Run{0, 1}, size)
	})
}

func TestDiscardedChunksStayGoneOnceTheFileEndIsTrusted(t *testing.T) {
	r := newRig(t, onlyDirect)
	r.write(1, Run{0, 1}, smallBytes)
	r.restart()
	r.write(1, Run{1, 2}, smallBytes)
	must(t, errors.Join(r.flush(r.ledgers[1]), r.memory.SyncVolume("/")))
	r.crashAndStart() // Discards the chunk beyond the checkpoint.
	r.memory.SetFault(failOn(vfs.OpWrite, ledgerSuffix, vfs.ErrPowerCut))
	wantError(t, r.try(testAdd(1, 2, largeBytes)), vfs.ErrPowerCut)
	r.cutPower()
	if data, err := vfs.ReadFile(r.memory, testLedgerPath(1)); err != nil || len(data) != blockBytes {
		t.Fatalf("the file has %d bytes, want one block: %v", len(data), err)
	}
}
