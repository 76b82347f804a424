package bookie

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/vfs"
)

const (
	testJournalDir = "/journal"
	testLedgerDir  = "/ledgers"
	// An entry of largeBytes skips the journal under shrinkLimits, and one of smallBytes does not.
	smallBytes = 100
	largeBytes = 9000
)

var testCluster = uuid.MustParse("0f6c3a52-7d1e-4b89-a3c4-5e2f8d9b1a07")

// shrinkLimits makes rolls, flushes, summaries and checkpoints happen within a few entries.
func shrinkLimits(l *limits) {
	l.journalFileBytes, l.catalogSlackBytes = 32<<10, 16<<10
	l.directBytes, l.flushBytes = 8<<10, 16<<10
	l.maxFileSyncs, l.summaryChunks = 2, 3
}

// onlyDirect shrinks the one limit, so that nothing is flushed or saved unasked.
func onlyDirect(l *limits) { l.directBytes = 8 << 10 }

func testOptions(disk vfs.FS) Options {
	return Options{FS: disk, JournalDir: testJournalDir, LedgerDirs: []string{testLedgerDir}, Cluster: testCluster}
}

// rig is a bookie on a disk in memory.
type rig struct {
	*Bookie
	t       *testing.T
	memory  *vfs.Memory
	options Options
	adjust  func(*limits)
}

func newRig(t *testing.T, adjust func(*limits), configure ...func(*Options, *vfs.Memory)) *rig {
	t.Helper()
	r := &rig{t: t, memory: vfs.NewMemory(), options: testOptions(nil), adjust: adjust}
	for _, change := range configure {
		change(&r.options, r.memory)
	}
	r.start()
	t.Cleanup(func() {
		if r.Bookie != nil {
			_ = r.Close()
		}
	})
	return r
}

func (r *rig) open() (err error) {
	r.options.FS = r.memory
	r.Bookie, err = openBookie(r.options, r.adjust)
	return err
}

func (r *rig) start() {
	r.t.Helper()
	must(r.t, r.open())
}

func (r *rig) cutPower() {
	r.memory = r.memory.AfterPowerCut()
	_ = r.Close()
}

func (r *rig) crashAndStart() {
	r.t.Helper()
	r.cutPower()
	r.start()
}

func (r *rig) restart() {
	r.t.Helper()
	must(r.t, r.Close())
	r.start()
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func wantErrorText(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want one with %q", err, text)
	}
}

// noise is the source of payloads, which differ by where they start in it.
var noise = sync.OnceValue(func() []byte {
	data := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
})

// testAdd is a function of its arguments. Positions rise by ten, and times wander.
func testAdd(ledger LedgerID, id EntryID, payloadBytes int) AddRequest {
	start := (int(ledger)*7919 + int(id)*251) % (len(noise()) / 2)
	entry := Entry{
		Ledger: ledger, ID: id, Confirmed: id - 1, Kind: uint8(id), Position: int64(id) * 10, Time: int64(id) + int64(id)*37%100,
		Origin: Origin{Cluster: 3, Position: int64(id)}, Payload: noise()[start : start+payloadBytes],
	}
	entry.Seal()
	return AddRequest{Entry: entry, Account: Account(ledger % 3)}
}

func ofClass(class Class, request AddRequest) AddRequest {
	request.Class = class
	return request
}

func sameEntry(a, b Entry) bool {
	return bytes.Equal(a.appendHeader(nil), b.appendHeader(nil)) && bytes.Equal(a.Payload, b.Payload)
}

type outcomes chan error

func (o outcomes) Added(_ EntryID, err error) { o <- err }

func startAdd(b *Bookie, request AddRequest) outcomes {
	done := make(outcomes, 1)
	b.Add(request, done)
	return done
}

func (r *rig) try(request AddRequest) error { return <-startAdd(r.Bookie, request) }

// write adds the entries of a run, each in a write of its own.
func (r *rig) write(ledger LedgerID, run Run, payloadBytes int) {
	r.t.Helper()
	for id := run.From; id < run.To; id++ {
		must(r.t, r.try(testAdd(ledger, id, payloadBytes)))
	}
}

func (r *rig) read(ledger LedgerID, from EntryID) (ReadResult, error) {
	return r.Read(r.t.Context(), ReadRequest{Ledger: ledger, From: from, To: math.MaxInt64, MaxBytes: math.MaxInt})
}

// wantEntries checks that a read from the start of the run returns exactly the run.
func (r *rig) wantEntries(ledger LedgerID, run Run, payloadBytes int) {
	r.t.Helper()
	result, err := r.read(ledger, run.From)
	must(r.t, err)
	if result.Next != run.To || len(result.Entries) != int(run.To-run.From) {
		r.t.Fatalf("ledger %d: got %d entries up to %d, want %v", ledger, len(result.Entries), result.Next, run)
	}
	for i, entry := range result.Entries {
		if !sameEntry(entry, testAdd(ledger, run.From+EntryID(i), payloadBytes).Entry) {
			r.t.Fatalf("ledger %d: entry %d differs", ledger, run.From+EntryID(i))
		}
	}
}

func (r *rig) wantAbsent(ledger LedgerID, id EntryID) {
	r.t.Helper()
	r.wantEntries(ledger, Run{id, id}, 0)
}

func (r *rig) wantDamaged(ledger LedgerID, id EntryID) {
	r.t.Helper()
	_, err := r.read(ledger, id)
	wantError(r.t, err, ErrDamaged)
}

func (r *rig) holding(ledger LedgerID) Holding {
	r.t.Helper()
	holdings, err := r.Inspect(r.t.Context(), []LedgerID{ledger})
	must(r.t, err)
	return holdings[0]
}

func (r *rig) wantRuns(ledger LedgerID, want ...Run) {
	r.t.Helper()
	if got := r.holding(ledger).Runs; !slices.Equal(got, want) {
		r.t.Fatalf("ledger %d: got runs %v, want %v", ledger, got, want)
	}
}

func (r *rig) status() Status {
	r.t.Helper()
	status, err := r.Status(r.t.Context())
	must(r.t, err)
	return status
}

func (r *rig) fenceLedger(ledger LedgerID) EntryID {
	r.t.Helper()
	confirmed, err := r.Fence(r.t.Context(), ledger)
	must(r.t, err)
	return confirmed
}

func (r *rig) remove(floor LedgerID, ledgers ...LedgerID) {
	r.t.Helper()
	must(r.t, r.Delete(r.t.Context(), ledgers, floor))
}

func testLedgerPath(ledger LedgerID) string { return (&ledgerDir{path: testLedgerDir}).file(ledger) }

// find returns where a file holds these bytes.
func (r *rig) find(path string, data []byte) int64 {
	r.t.Helper()
	file, err := vfs.ReadFile(r.memory, path)
	must(r.t, err)
	at := bytes.Index(file, data)
	if at < 0 {
		r.t.Fatalf("%s does not hold the bytes", path)
	}
	return int64(at)
}

// flipPayload damages an entry's payload in a file.
func (r *rig) flipPayload(path string, request AddRequest) {
	r.t.Helper()
	must(r.t, r.memory.FlipBit(path, r.find(path, request.Entry.Payload)+1))
}

// flipFrameOf damages the header of the frame whose first block has the start of the entry's payload.
func (r *rig) flipFrameOf(path string, request AddRequest) {
	r.t.Helper()
	must(r.t, r.memory.FlipBit(path, r.find(path, request.Entry.Payload)&^(blockBytes-1)+16))
}

// failOn makes one kind of operation fail on the files with a suffix.
func failOn(kind vfs.Op, suffix string, err error) func(vfs.Op, string) error {
	return func(op vfs.Op, path string) error {
		if op == kind && strings.HasSuffix(path, suffix) {
			return err
		}
		return nil
	}
}

// stallSyncs holds every sync of the files with a suffix, until release is called.
func (r *rig) stallSyncs(suffix string) (release func()) {
	gate := make(chan struct{})
	r.memory.SetFault(func(op vfs.Op, path string) error {
		if op == vfs.OpSync && strings.HasSuffix(path, suffix) {
			<-gate
		}
		return nil
	})
	release = sync.OnceFunc(func() { close(gate) })
	r.t.Cleanup(release)
	return release
}

// eachPath runs a test with entries that take the journal, and with entries that skip it.
// The suffix is that of the file whose sync acknowledges them.
func eachPath(t *testing.T, test func(t *testing.T, payloadBytes int, suffix string)) {
	t.Run("journal", func(t *testing.T) { test(t, smallBytes, journalSuffix) })
	t.Run("direct", func(t *testing.T) { test(t, largeBytes, ledgerSuffix) })
}

// testSeeds returns TERRACE_SEED alone, or as many seeds as TERRACE_SEEDS or count says.
func testSeeds(t *testing.T, count uint64) []uint64 {
	number := func(name string, fallback uint64) uint64 {
		text := os.Getenv(name)
		if text == "" {
			return fallback
		}
		value, err := strconv.ParseUint(text, 10, 64)
		if err != nil {
			t.Fatal(fmt.Errorf("%s: %w", name, err))
		}
		return value
	}
	if os.Getenv("TERRACE_SEED") != "" {
		return []uint64{number("TERRACE_SEED", 0)}
	}
	var seeds []uint64
	for seed := range number("TERRACE_SEEDS", count) {
		seeds = append(seeds, seed+1)
	}
	return seeds
}
