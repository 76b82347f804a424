package format

import (
	"bytes"
	"encoding/binary"
	"errors"
	"flag"
	"hash/crc32"
	"math"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/recordbatch"
)

var update = flag.Bool("update", false, "rewrite the golden files")

var (
	testName   = Name{"acme", "prod", "orders", uuid.UUID{1}, 3, 100}
	testUpload = uuid.UUID{2}
	testStem   = testName.Stem(testUpload)
)

func batchAt(offset, timestamp int64, epoch int32, valueBytes int) recordbatch.Batch {
	record := recordbatch.Record{Timestamp: timestamp, Value: make([]byte, valueBytes)}
	batch := recordbatch.Build([]recordbatch.Record{record, record}, recordbatch.BuildOptions{})
	batch.SetBaseOffset(offset)
	batch.SetLeaderEpoch(epoch)
	return batch
}

// sample returns the three objects of a segment that has rows in every table.
func sample(t testing.TB) (log, index, manifest []byte) {
	t.Helper()
	builder := NewBuilder(Info{
		Name: testName, EndOffset: 120, Aborted: []AbortedTxn{{7, 90, 130}}, Replaces: []string{testName.Stem(uuid.UUID{9})},
	}, testUpload)
	for _, entry := range []struct {
		batch  recordbatch.Batch
		origin Origin
	}{
		{batchAt(100, 5000, 1, 10), Origin{}},
		{batchAt(102, 9000, 1, 10), Origin{4, 1003}},
		{batchAt(104, 6000, 2, 10), Origin{4, 1005}},
		{batchAt(110, 7000, 2, BlockBytes/2), Origin{4, 1007}},
		{batchAt(112, 8000, 2, 10), Origin{}},
	} {
		if err := builder.Add(entry.batch, entry.origin); err != nil {
			t.Fatal(err)
		}
		log = append(log, entry.batch...)
	}
	index, m, err := builder.Finish(uuid.UUID{3}, time.Unix(1_800_000_000, 0))
	if err != nil {
		t.Fatal(err)
	}
	if manifest, err = m.Encode(); err != nil {
		t.Fatal(err)
	}
	return log, index, manifest
}

func TestGoldenFiles(t *testing.T) {
	_, index, manifest := sample(t)
	for name, got := range map[string][]byte{"testdata/v1.idx": index, "testdata/v1.json": manifest} {
		if *update {
			if err := os.WriteFile(name, got, 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if want, err := os.ReadFile(name); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s has changed: %v\n%q", name, err, got)
		}
	}
}

func TestIndexAndManifestDescribeTheLog(t *testing.T) {
	log, encoded, manifest := sample(t)
	x, err := DecodeIndex(encoded, testUpload)
	if err != nil {
		t.Fatal(err)
	}
	got := []any{x.Epochs, x.Origins, x.Aborted}
	want := []any{[]EpochRun{{100, 1}, {104, 2}}, []OriginRun{{102, 4, 900}, {110, 4, 896}, {112, 0, 0}}, []AbortedTxn{{7, 90, 130}}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	for i, want := range []int{3, 1, 1} {
		block := x.Blocks[i]
		if batches, err := block.Split(log[block.Position:block.End()]); err != nil || len(batches) != want {
			t.Errorf("block %d: %d batches, %v", i, len(batches), err)
		}
	}
	for _, c := range [][3]int64{{0, math.MinInt64, 0}, {105, 0, 0}, {106, 0, 1}, {106, 7001, 2}, {0, 9000, 0}, {0, 9001, 3}, {114, 0, 3}} {
		if got := x.FindBlock(c[0], c[1]); int64(got) != c[2] {
			t.Errorf("offset %d, time %d: block %d, want %d", c[0], c[1], got, c[2])
		}
	}
	m, err := DecodeManifest(manifest, testStem)
	if want := (Contents{5000, 9000, 5, 10, DigestOf(log)}); err != nil || m.Contents != want || m.Index != DigestOf(encoded) {
		t.Errorf("got %+v, %v", m, err)
	}
}

func TestEveryFlipAndCutIsNoticed(t *testing.T) {
	log, index, manifest := sample(t)
	x, _ := DecodeIndex(index, testUpload)
	for name, c := range map[string]struct {
		data   []byte
		decode func([]byte) error
	}{
		"index":    {index, func(data []byte) error { _, err := DecodeIndex(data, testUpload); return err }},
		"manifest": {bytes.TrimSpace(manifest), func(data []byte) error { _, err := DecodeManifest(data, testStem); return err }},
		"block":    {log[:x.Blocks[0].Length], func(data []byte) error { _, err := x.Blocks[0].Split(data); return err }},
	} {
		if err := c.decode(c.data); err != nil {
			t.Fatal(err)
		}
		for i := range c.data {
			flipped := bytes.Clone(c.data)
			flipped[i] ^= 1
			if c.decode(flipped) == nil || !errors.Is(c.decode(c.data[:i]), ErrDamaged) {
				t.Errorf("%s: byte %d", name, i)
			}
		}
	}
}

func TestOtherVersionsAndOtherUploadsAreRefused(t *testing.T) {
	_, index, manifest := sample(t)
	_, indexErr := DecodeIndex(append([]byte{2}, index[1:]...), testUpload)
	_, manifestErr := DecodeManifest([]byte(`{"version": 2, "partition": "anything"}`), testStem)
	for _, err := range []error{indexErr, manifestErr} {
		if err == nil || errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), "format version 2") {
			t.Errorf("a newer version: %v", err)
		}
	}
	_, indexErr = DecodeIndex(index, uuid.UUID{8})
	_, manifestErr = DecodeManifest(manifest, testName.Stem(uuid.UUID{8}))
	if !errors.Is(indexErr, ErrDamaged) || !errors.Is(manifestErr, ErrDamaged) {
		t.Errorf("another upload's: %v, %v", indexErr, manifestErr)
	}
}

func TestBuilderRefusesWhatIsNoSegment(t *testing.T) {
	corrupt := batchAt(104, 0, 0, 1)
	corrupt[len(corrupt)-2]++
	for name, batch := range map[string]recordbatch.Batch{
		"overlap": batchAt(103, 0, 0, 1), "past the end": batchAt(109, 0, 0, 1), "corrupt": corrupt,
		"two": append(batchAt(104, 0, 0, 1), batchAt(106, 0, 0, 1)...), "nothing": nil, "2 GiB": batchAt(104, 0, 0, 1000),
	} {
		builder := NewBuilder(Info{Name: testName, EndOffset: 110}, testUpload)
		builder.contents.Log.Bytes = MaxLogBytes - 1000
		if err := builder.Add(batchAt(102, 0, 0, 1), Origin{}); err != nil {
			t.Fatal(err)
		}
		if builder.Add(batch, Origin{}) == nil {
			t.Errorf("%s was taken", name)
		}
	}
}

func TestStems(t *testing.T) {
	const want = "acme/prod/topics/orders/01000000-0000-0000-0000-000000000000/3/00000000000000000100.02000000-0000-0000-0000-000000000000"
	if testStem != want {
		t.Errorf("got %s", testStem)
	}
	for topic, legal := range map[string]bool{
		"...": true, ".a": true, "topics": true, "A_b-c.json": true, strings.Repeat("x", 249): true,
		"": false, ".": false, "..": false, "a/b": false, "a b": false, "a\n": false, strings.Repeat("x", 250): false,
	} {
		name := testName
		name.Topic = topic
		got, upload, err := ParseStem(name.Stem(testUpload))
		if (err == nil) != legal || (legal && (got != name || upload != testUpload)) {
			t.Errorf("%q: got %+v, %v", topic, got, err)
		}
	}
	for _, stem := range []string{strings.Replace(want, "/3/", "/03/", 1), strings.Replace(want, "topics", "state", 1), want + ".log"} {
		if _, _, err := ParseStem(stem); err == nil {
			t.Errorf("%s was taken", stem)
		}
	}
}

// FuzzDecodeIndex adds the trailer itself, or the checksum would stop nearly all input.
func FuzzDecodeIndex(f *testing.F) {
	_, index, _ := sample(f)
	f.Add(index[:len(index)-trailerBytes])
	f.Fuzz(func(t *testing.T, body []byte) {
		data := binary.BigEndian.AppendUint32(bytes.Clone(body), crc32.Checksum(body, castagnoli))
		if x, err := DecodeIndex(data, testUpload); err == nil {
			if again, err := x.Encode(); err != nil || !bytes.Equal(again, data) {
				t.Fatalf("it encodes as %x, %v", again, err)
			}
		}
	})
}

func FuzzDecodeManifest(f *testing.F) {
	_, _, manifest := sample(f)
	f.Add(manifest[:bytes.LastIndex(manifest, []byte(checksumMember))])
	f.Fuzz(func(t *testing.T, body []byte) {
		m, err := DecodeManifest([]byte(string(body)+checksumMember+`:"`+checksumText(body)+`"}`), testStem)
		if err == nil && (m.UploadID != testUpload || m.BaseOffset != testName.BaseOffset || m.EndOffset < m.BaseOffset) {
			t.Fatalf("took %+v", m)
		}
	})
}
