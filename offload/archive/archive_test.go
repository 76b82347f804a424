package archive_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/offload/archive"
	"github.com/terrace/terrace/offload/drivers/file"
	"github.com/terrace/terrace/offload/internal/format"
)

var update = flag.Bool("update", false, "rewrite the archive in testdata")

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fixture is an archive in a directory. Each of its uploads is a second newer than the last.
type fixture struct {
	*testing.T
	dir     string
	name    format.Name
	uploads int
	reads   atomic.Int64 // Of .log objects.
	archive.Bucket
}

func newFixture(t *testing.T) *fixture {
	dir := t.TempDir()
	return &fixture{T: t, dir: dir, Bucket: file.New(dir), name: format.Name{Tenant: "acme", Namespace: "prod", Topic: "orders", TopicID: uuid.UUID{1}}}
}

func (f *fixture) Get(ctx context.Context, key string, offset, length int64) ([]byte, error) {
	if strings.HasSuffix(key, format.LogExt) {
		f.reads.Add(1)
	}
	return f.Bucket.Get(ctx, key, offset, length)
}

// write adds a segment, and returns its stem.
func (f *fixture) write(base int64, info format.Info, batches ...recordbatch.Batch) string {
	f.Helper()
	f.uploads++
	info.Name, info.Name.BaseOffset = f.name, base
	upload := uuid.UUID{byte(255 - f.uploads)} // Falling, so that keys tell nothing of age.
	builder := format.NewBuilder(info, upload)
	for _, batch := range batches {
		must(f.T, builder.Add(batch, format.Origin{}))
	}
	index, manifest, err := builder.Finish(uuid.UUID{3}, time.Unix(int64(1_800_000_000+f.uploads), 0))
	must(f.T, err)
	encoded, err := manifest.Encode()
	must(f.T, err)
	stem := info.Name.Stem(upload)
	must(f.T, os.MkdirAll(filepath.Dir(filepath.Join(f.dir, stem)), 0o755))
	for ext, data := range map[string][]byte{".log": slices.Concat(batches...), ".idx": index, ".json": encoded} {
		must(f.T, os.WriteFile(filepath.Join(f.dir, stem+ext), data, 0o644))
	}
	return stem
}

// writeValues adds a segment that has a record for each word, or a hole for "-".
func (f *fixture) writeValues(base int64, values string, replaces ...string) string {
	var batches []recordbatch.Batch
	words := strings.Fields(values)
	for i, word := range words {
		if word != "-" {
			batches = append(batches, batchOf(base+int64(i), recordbatch.BuildOptions{}, word))
		}
	}
	return f.write(base, format.Info{EndOffset: base + int64(len(words)), Replaces: replaces}, batches...)
}

// batchOf gives each record the time 1000 plus its offset.
func batchOf(offset int64, options recordbatch.BuildOptions, values ...string) recordbatch.Batch {
	var records []recordbatch.Record
	for i, value := range values {
		records = append(records, recordbatch.Record{Timestamp: 1000 + offset + int64(i), Value: []byte(value)})
	}
	batch := recordbatch.Build(records, options)
	batch.SetBaseOffset(offset)
	return batch
}

func (f *fixture) partition() archive.Partition {
	f.Helper()
	partitions, err := archive.NewReader(f).List(f.Context(), "")
	if err != nil || len(partitions) != 1 {
		f.Fatalf("%d partitions, %v", len(partitions), err)
	}
	return partitions[0]
}

// read returns the records as "offset:value ...", and the error that ended them.
func (f *fixture) read(filter archive.Filter) (string, error) {
	var words []string
	for record, err := range archive.NewReader(f).Records(f.Context(), f.partition(), filter) {
		if err != nil {
			return strings.Join(words, " "), err
		}
		words = append(words, fmt.Sprintf("%d:%.8s", record.Offset, record.Value))
	}
	return strings.Join(words, " "), nil
}

func (f *fixture) want(filter archive.Filter, want string) {
	f.Helper()
	if got, err := f.read(filter); err != nil || got != want {
		f.Errorf("%+v: got %q, %v; want %q", filter, got, err, want)
	}
}

func (f *fixture) wantSuperseded(want ...string) {
	f.Helper()
	var got []string
	for _, segment := range f.partition().Segments {
		if segment.Superseded {
			got = append(got, segment.Stem)
		}
	}
	if slices.Sort(want); !slices.Equal(got, want) {
		f.Errorf("superseded: got %q, want %q", got, want)
	}
}

func TestEachOffsetComesOnce(t *testing.T) {
	f := newFixture(t)
	first := f.writeValues(0, "a b c")
	f.writeValues(0, "a b c")
	f.writeValues(3, "d e f g")
	f.write(4, format.Info{EndOffset: 6}, batchOf(4, recordbatch.BuildOptions{}, "E", "F"))
	f.writeValues(5, "ff")
	f.want(archive.Filter{}, "0:a 1:b 2:c 3:d 4:E 5:ff 6:g")
	f.wantSuperseded(first)
}

func TestReplacementWinsWhateverTheClocksSay(t *testing.T) {
	f := newFixture(t)
	f.uploads = 100
	trimmed, merged := f.writeValues(0, "a b"), f.writeValues(2, "c d")
	f.uploads = 0
	f.writeValues(1, "- C -", trimmed, merged)
	f.want(archive.Filter{}, "0:a 2:C")
	f.wantSuperseded(merged)
}

func TestOnlyCommittedRecords(t *testing.T) {
	f := newFixture(t)
	txn := func(producer int64) recordbatch.BuildOptions {
		return recordbatch.BuildOptions{Producer: &recordbatch.Producer{ID: producer}, Transactional: true}
	}
	marker := txn(7)
	marker.Control = true
	// The first began in an earlier segment, and the second ends in a later one.
	aborted := []format.AbortedTxn{{ProducerID: 7, FirstOffset: 2, LastOffset: 13}, {ProducerID: 7, FirstOffset: 16, LastOffset: 99}}
	f.write(10, format.Info{EndOffset: 18, Aborted: aborted},
		batchOf(10, txn(7), "aborted", "aborted"), batchOf(12, txn(8), "other"), batchOf(13, marker, "abort"),
		batchOf(14, txn(7), "kept"), batchOf(15, marker, "commit"),
		batchOf(16, txn(7), "aborted"), batchOf(17, recordbatch.BuildOptions{}, "plain"))
	f.want(archive.Filter{}, "12:other 14:kept 17:plain")
}

func TestFiltersReadOnlyTheirBlocks(t *testing.T) {
	f := newFixture(t)
	var batches []recordbatch.Batch
	for offset := int64(0); offset < 8; offset += 2 {
		batches = append(batches, batchOf(offset, recordbatch.BuildOptions{}, "", strings.Repeat("x", format.BlockBytes/2)))
	}
	batches[0].SetLogAppendTime(1006)
	f.write(0, format.Info{EndOffset: 8}, batches...)
	for _, c := range []struct {
		filter archive.Filter
		want   string
		reads  int64
	}{
		{archive.Filter{FromOffset: 3, ToOffset: 5}, "3:xxxxxxxx 4:", 2},
		{archive.Filter{FromOffset: 2, ToOffset: 4}, "2: 3:xxxxxxxx", 1},
		{archive.Filter{FromTime: time.UnixMilli(1006), ToTime: time.UnixMilli(1007)}, "0: 1:xxxxxxxx 6:", 2},
		{archive.Filter{FromOffset: 8}, "", 0},
		{archive.Filter{FromTime: time.UnixMilli(1008)}, "", 0},
	} {
		f.reads.Store(0)
		if f.want(c.filter, c.want); f.reads.Load() != c.reads {
			t.Errorf("%+v took %d reads", c.filter, f.reads.Load())
		}
	}
	for range archive.NewReader(f).Records(t.Context(), f.partition(), archive.Filter{}) {
		break // The runtime panics if the iterator goes on.
	}
}

func TestListScopesAndOrder(t *testing.T) {
	f := newFixture(t)
	for _, name := range []format.Name{
		{Tenant: "acme", Namespace: "prod", Topic: "orders", TopicID: uuid.UUID{9}, Partition: 10},
		{Tenant: "acme", Namespace: "prod", Topic: "orders", TopicID: uuid.UUID{9}, Partition: 2},
		{Tenant: "acme", Namespace: "prod", Topic: "orders", TopicID: uuid.UUID{1}},
		{Tenant: "acme", Namespace: "prod", Topic: "orders2", TopicID: uuid.UUID{2}},
		{Tenant: "acme", Namespace: "test", Topic: "orders", TopicID: uuid.UUID{3}},
		{Tenant: "acme2", Namespace: "prod", Topic: "orders", TopicID: uuid.UUID{4}},
	} {
		f.name = name
		f.writeValues(0, "a")
	}
	must(t, os.WriteFile(filepath.Join(f.dir, "acme/prod/notes.json"), nil, 0o644))
	all := []string{"9/2", "9/10", "1/0", "2/0", "3/0", "4/0"}
	for scope, want := range map[string][]string{"": all, "acme": all[:5], "acme/prod": all[:4], "acme/prod/orders": all[:3], "acme/prod/Orders": nil} {
		partitions, err := archive.NewReader(f).List(t.Context(), scope)
		var got []string
		for _, p := range partitions {
			got = append(got, fmt.Sprintf("%d/%d", p.TopicID[0], p.Index))
		}
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("%q: got %q, %v", scope, got, err)
		}
	}
	for _, scope := range []string{"..", "acme//orders", "a/b/c/d"} {
		if _, err := archive.NewReader(f).List(t.Context(), scope); err == nil {
			t.Errorf("%q was taken", scope)
		}
	}
}

func TestSegmentWithoutManifestLeavesAGap(t *testing.T) {
	f := newFixture(t)
	f.writeValues(0, "a -")
	stem := f.writeValues(2, "c d")
	f.writeValues(4, "e")
	if gaps := f.partition().Gaps(); len(gaps) > 0 {
		t.Errorf("compaction made gaps: %v", gaps)
	}
	must(t, os.Remove(filepath.Join(f.dir, stem+".json")))
	if got, err := f.read(archive.Filter{}); got != "0:a" || !errors.Is(err, archive.ErrDamaged) || !strings.Contains(err.Error(), "offset 2") {
		t.Errorf("reading across the gap gives %q, %v", got, err)
	}
	f.want(archive.Filter{SkipGaps: true}, "0:a 4:e")
	f.want(archive.Filter{ToOffset: 2}, "0:a")
	f.want(archive.Filter{FromOffset: 4}, "4:e")
	if p := f.partition(); !reflect.DeepEqual(p.Gaps(), []archive.Gap{{From: 2, To: 4}}) || !slices.Equal(p.Unfinished, []string{stem + ".idx", stem + ".log"}) {
		t.Errorf("gaps %v, unfinished %q", p.Gaps(), p.Unfinished)
	}
}

func TestDamageIsNamedAndNeverSkipped(t *testing.T) {
	flip := func(at int) func([]byte) []byte { return func(data []byte) []byte { data[at]++; return data } }
	cut := func(data []byte) []byte { return data[:len(data)/2] }
	for _, c := range []struct {
		ext  string
		harm func([]byte) []byte // Nil removes the object.
	}{
		{".log", flip(7)}, {".log", flip(66)}, {".log", cut}, {".log", nil},
		{".idx", flip(60)}, {".idx", cut}, {".idx", nil}, {".json", flip(30)}, {".json", cut},
	} {
		f := newFixture(t)
		f.writeValues(0, "a")
		key := f.writeValues(1, "b c") + c.ext
		f.writeValues(3, "d")
		f.edit(key, c.harm)

		got, readErr := f.read(archive.Filter{})
		verifyErr := archive.NewReader(f).Verify(t.Context(), f.partition().Segments[1])
		for _, err := range []error{readErr, verifyErr} {
			if !errors.Is(err, archive.ErrDamaged) || !strings.Contains(err.Error(), key) || got != "0:a" {
				t.Errorf("%s: read %q, %v", c.ext, got, err)
			}
		}
		f.want(archive.Filter{FromOffset: 3}, "3:d")
		must(t, archive.NewReader(f).Verify(t.Context(), f.partition().Segments[0]))
	}
}

func (f *fixture) edit(key string, change func([]byte) []byte) {
	path := filepath.Join(f.dir, key)
	data, err := os.ReadFile(path)
	must(f.T, errors.Join(err, os.Remove(path)))
	if change != nil {
		must(f.T, os.WriteFile(path, change(data), 0o644))
	}
}

func TestVerifyFindsWhatNoBlockChecksumCan(t *testing.T) {
	f := newFixture(t)
	f.edit(f.writeValues(0, "a")+".log", func(data []byte) []byte { return append(data, 0) })

	stem := f.writeValues(1, "b")
	f.edit(stem+".json", func(data []byte) []byte {
		manifest, err := format.DecodeManifest(data, stem)
		manifest.Records++
		data, encodeErr := manifest.Encode()
		must(t, errors.Join(err, encodeErr))
		return data
	})

	garbled := batchOf(2, recordbatch.BuildOptions{}, "c")
	garbled[recordbatch.HeaderBytes] += 2
	garbled.SetLogAppendTime(1) // Which puts its checksum right.
	f.write(2, format.Info{EndOffset: 3}, garbled)

	for i, segment := range f.partition().Segments {
		if err := archive.NewReader(f).Verify(t.Context(), segment); !errors.Is(err, archive.ErrDamaged) {
			t.Errorf("segment %d: %v", i, err)
		}
	}
}

// TestStoredArchiveStaysReadable holds the reader to an archive of format 1, which the examples
// read too.
func TestStoredArchiveStaysReadable(t *testing.T) {
	f := newFixture(t)
	f.dir, f.Bucket = "testdata/v1", file.New("testdata/v1")
	if *update {
		must(t, os.RemoveAll(f.dir))
		f.write(0, format.Info{EndOffset: 2}, batchOf(0, recordbatch.BuildOptions{}, "placed", "paid"))
		f.write(2, format.Info{EndOffset: 4}, batchOf(2, recordbatch.BuildOptions{Codec: recordbatch.Zstd}, "packed", "shipped"))
	}
	f.want(archive.Filter{}, "0:placed 1:paid 2:packed 3:shipped")
}
