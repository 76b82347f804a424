package bookie

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"maps"
	"os"
	"path"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/uuid"
	"pgregory.net/rapid"

	"github.com/terrace/terrace/internal/vfs"
)

const (
	goldenStorePath = "testdata/store-v1.golden"
	goldenSecret    = 0x1122334455667788
)

// writeGoldenStore leaves a crashed store with every kind of frame and record in it.
func writeGoldenStore(t *testing.T) *vfs.Memory {
	r := &rig{t: t, memory: vfs.NewMemory(), options: testOptions(nil), adjust: func(l *limits) { l.directBytes, l.summaryChunks = 100, 3 }}
	fixed := identity{Cluster: testCluster, Bookie: uuid.MustParse("b00c1e00-0000-4000-8000-000000000001"), Secret: goldenSecret}
	snapshot, _ := newCatalogState().snapshot(goldenSecret)
	must(t, r.memory.MakeDir(testJournalDir))
	must(t, r.memory.MakeDir(testLedgerDir))
	must(t, writeIdentity(r.memory, testJournalDir, fixed, journalIndex, 1))
	must(t, writeIdentity(r.memory, testLedgerDir, fixed, 0, 0))
	must(t, vfs.WriteFile(r.memory, firstJournalPath, nil))
	must(t, vfs.WriteFile(r.memory, testLedgerDir+"/"+catalogName, snapshot))
	r.start()
	r.write(5, Run{0, 3}, 50)
	r.restart()
	r.write(6, Run{0, 2}, 4)
	r.write(7, Run{0, 1}, 50)
	r.write(8, Run{0, 1}, 4)
	r.fenceLedger(6)
	r.remove(4, 8)
	r.cutPower()
	return r.memory
}

// dumpStore has a line for each file, then one for each block: its offset and its bytes
// without the padding.
func dumpStore(t *testing.T, disk *vfs.Memory) string {
	var dump strings.Builder
	for _, dir := range []string{testJournalDir, testLedgerDir} {
		names, err := disk.List(dir)
		must(t, err)
		for _, name := range names {
			data, err := vfs.ReadFile(disk, dir+"/"+name)
			must(t, err)
			fmt.Fprintf(&dump, "%s/%s %d\n", dir, name, len(data))
			for i, block := range slices.Collect(slices.Chunk(data, blockBytes)) {
				fmt.Fprintf(&dump, "%d %x\n", i*blockBytes, bytes.TrimRight(block, "\x00"))
			}
		}
	}
	return dump.String()
}

func goldenFiles(t testing.TB) map[string][]byte {
	dump, err := os.ReadFile(goldenStorePath)
	must(t, err)
	files := map[string][]byte{}
	var file []byte
	for line := range strings.Lines(string(dump)) {
		first, second, _ := strings.Cut(strings.TrimSpace(line), " ")
		if path.IsAbs(first) {
			size, err := strconv.Atoi(second)
			must(t, err)
			file = make([]byte, size)
			files[first] = file
			continue
		}
		offset, err := strconv.Atoi(first)
		must(t, err)
		_, err = hex.Decode(file[offset:], []byte(second))
		must(t, err)
	}
	return files
}

func rigWithFiles(t *testing.T, files map[string][]byte) *rig {
	r := &rig{t: t, memory: vfs.NewMemory(), options: testOptions(nil)}
	for name, data := range files {
		must(t, r.memory.MakeDir(path.Dir(name)))
		must(t, vfs.WriteFile(r.memory, name, data))
	}
	return r
}

// A change of format gets a new version and a new golden file. This one stays, and must still open.
func TestStoreGolden(t *testing.T) {
	got := dumpStore(t, writeGoldenStore(t))
	if want, err := os.ReadFile(goldenStorePath); err != nil || got != string(want) {
		t.Fatalf("%s differs (%v); the store is:\n%s", goldenStorePath, err, got)
	}
	r := rigWithFiles(t, goldenFiles(t))
	r.start()
	defer r.Close()
	r.wantEntries(5, Run{0, 3}, 50)
	r.wantEntries(6, Run{0, 2}, 4)
	r.wantEntries(7, Run{0, 1}, 50)
	r.wantAbsent(8, 0)
	for _, fenced := range []LedgerID{3, 6, 8} {
		wantError(t, r.try(testAdd(fenced, 9, 1)), ErrFenced)
	}
}

// resealFrame corrects the checksums of the frame that starts a block, so that a change in it
// reaches the code behind them.
func resealFrame(data []byte) {
	le := binary.LittleEndian
	if end := frameHeaderBytes + int(le.Uint32(data[32:])); end <= len(data) {
		le.PutUint32(data[4:], crc32.Checksum(data[frameHeaderBytes:end], castagnoli))
	}
	le.PutUint32(data[40:], crc32.Checksum(data[:40], castagnoli))
}

func TestUnknownFrameVersionIsRefusedByName(t *testing.T) {
	for _, name := range []string{firstJournalPath, testLedgerDir + "/" + catalogName, testLedgerPath(7)} {
		files := goldenFiles(t)
		files[name][0] = 2
		resealFrame(files[name])
		wantErrorText(t, rigWithFiles(t, files).open(), "frame version 2 is unknown")
	}
}

// FuzzStore overwrites part of a real store. Whatever opens must serve only what was written.
func FuzzStore(f *testing.F) {
	golden := goldenFiles(f)
	names := slices.Sorted(maps.Keys(golden))
	for file := range names {
		f.Add(uint8(file), uint8(0), uint8(frameHeaderBytes+1), []byte{0xff, 0xff}, true)
	}
	f.Fuzz(func(t *testing.T, file, block, offset uint8, patch []byte, reseal bool) {
		files, name := maps.Clone(golden), names[int(file)%len(names)]
		files[name] = slices.Clone(files[name])
		data := files[name][int(block)%max(1, len(files[name])/blockBytes)*blockBytes:]
		copy(data[int(offset)%len(data):], patch)
		if reseal && len(data) >= blockBytes {
			resealFrame(data)
		}
		r := rigWithFiles(t, files)
		if r.open() != nil {
			return
		}
		defer r.Close()
		for ledger, size := range map[LedgerID]int{5: 50, 6: 4, 7: 50} {
			result, _ := r.read(ledger, 0)
			for i, entry := range result.Entries {
				if !sameEntry(entry, testAdd(ledger, EntryID(i), size).Entry) {
					t.Fatalf("ledger %d: entry %d is %+v", ledger, i, entry)
				}
			}
		}
	})
}

func FuzzCatalogRecords(f *testing.F) {
	f.Add(appendContentRecord(nil, 5, ledgerContent{account: 2, length: blockBytes, stored: runSet{{0, 3}, {5, 6}}, damaged: runSet{{1, 2}}}))
	f.Add(appendRecord(appendDirectRecord(nil, 7, 1, 0), recordDelete, 8, 3))
	f.Fuzz(func(t *testing.T, records []byte) {
		state := newCatalogState()
		if state.apply(records) != nil {
			return
		}
		state.prune()
		snapshot, _ := state.snapshot(goldenSecret)
		file, err := rigWithFiles(t, map[string][]byte{"/catalog": snapshot}).memory.Open("/catalog", 0)
		must(t, err)
		again, _, err := readCatalog(file, goldenSecret)
		if err != nil || !reflect.DeepEqual(again, state) {
			t.Fatalf("%+v came back from a snapshot as %+v: %v", state, again, err)
		}
	})
}

func FuzzChunkTable(f *testing.F) {
	f.Add(chunkTable{previous: noChunk, end: 2, spans: []span{{Run: Run{0, 2}, offset: 108, length: 200}}}.append(nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		table, err := parseChunkTable(frame{offset: 4 * blockBytes, tableBytes: len(data), bodyBytes: 1000}, data)
		if err == nil && !bytes.Equal(table.append(nil), data) {
			t.Fatalf("%x was read as %+v", data, table)
		}
	})
}

func TestRunSetMatchesAModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const size = 24
		var set runSet
		var model [size + 1]bool
		for range 12 {
			run := Run{EntryID(rapid.IntRange(0, size).Draw(t, "from")), EntryID(rapid.IntRange(0, size).Draw(t, "to"))}
			adding := rapid.Bool().Draw(t, "adding")
			if adding {
				set.add(run)
			} else {
				set.remove(run)
			}
			for id := run.From; id < run.To; id++ {
				model[id] = adding
			}
			for id := range EntryID(size) {
				if want := id + EntryID(slices.Index(model[id:], false)); set.endOfRun(id) != want {
					t.Fatalf("%v: the run from %d ends at %d, want %d", set, id, set.endOfRun(id), want)
				}
			}
		}
	})
}
