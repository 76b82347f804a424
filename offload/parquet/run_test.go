package parquet

import (
	"bytes"
	"flag"
	"io"
	"iter"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	parquetgo "github.com/parquet-go/parquet-go"

	"github.com/terrace/terrace/offload/archive"
	"github.com/terrace/terrace/offload/drivers/file"
	"github.com/terrace/terrace/offload/internal/format"
	"github.com/terrace/terrace/offload/state"
)

var (
	update = flag.Bool("update", false, "rewrite the golden files")

	orders = Partition{state.Dir{Tenant: "acme", Namespace: "prod"}, "orders", uuid.UUID{9}, 3}
	noon   = time.Date(2026, time.March, 1, 12, 0, 0, 0, time.UTC)
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func golden(t *testing.T, name string, data []byte) []byte {
	path := filepath.Join("testdata", name)
	if *update {
		must(t, os.WriteFile(path, data, 0o644))
	}
	stored, err := os.ReadFile(path)
	must(t, err)
	return stored
}

// generated has a record at every offset.
func generated(record func(offset int64) archive.Record) Source {
	return func(from, to int64) iter.Seq2[archive.Record, error] {
		return func(yield func(archive.Record, error) bool) {
			for offset := from; offset < to; offset++ {
				r := record(offset)
				if r.Offset = offset; !yield(r, nil) {
					return
				}
			}
		}
	}
}

// The library may change a file's bytes, so the schema and the cells are what is pinned.
func TestFileKeepsNullApartFromEmpty(t *testing.T) {
	data, err := encodeFile(3, []archive.Record{
		{Offset: 5, Time: noon, Key: []byte{}, Value: []byte{0xff}, Headers: []archive.Header{{Key: "a"}, {Key: "a", Value: []byte{}}}},
		{Offset: 9},
	}, nil)
	must(t, err)
	describe := func(data []byte) (schema string, cells []string) {
		reader := parquetgo.NewReader(bytes.NewReader(data))
		rows := make([]parquetgo.Row, 3)
		n, err := reader.ReadRows(rows)
		if err != io.EOF { //nolint:errorlint // Readers return it bare.
			must(t, err)
		}
		for _, value := range slices.Concat(rows[:n]...) {
			cells = append(cells, value.String())
		}
		return reader.Schema().String(), cells
	}
	schema, cells := describe(data)
	storedSchema, storedCells := describe(golden(t, "v1.parquet", data))
	want := []string{"3", "5", "1772366400000", "", "\xff", "a", "a", "<null>", "", "3", "9", "<null>", "<null>", "<null>", "<null>", "<null>"}
	if schema != storedSchema || !slices.Equal(cells, want) || !slices.Equal(storedCells, want) {
		t.Errorf("got %q in %s, and %q in %s", cells, schema, storedCells, storedSchema)
	}
}

func TestRunsAreBoundedWhateverTheRecords(t *testing.T) {
	large := make([]byte, 4<<20)
	for name, c := range map[string]struct {
		record func(int64) archive.Record
		to     int64
	}{
		"a day each": {func(offset int64) archive.Record { return archive.Record{Time: noon.AddDate(0, 0, int(offset))} }, maxRunDates},
		"large":      {func(int64) archive.Record { return archive.Record{Value: large} }, maxRunBytes / (4 << 20)},
	} {
		run, err := orders.Gather(generated(c.record), Position{}, math.MaxInt64)
		if must(t, err); run.To != c.to || run.Records != c.to {
			t.Errorf("%s: a run has %d records up to %d, want %d", name, run.Records, run.To, c.to)
		}
		if _, err := orders.Gather(generated(c.record), Position{Pending: c.to}, 0); err != nil {
			t.Errorf("%s: finishing that run: %v", name, err)
		}
		if _, err := orders.Gather(generated(c.record), Position{Pending: math.MaxInt64}, 0); err == nil {
			t.Errorf("%s: a file's name made a run unbounded", name)
		}
	}
}

func TestCutOffRunIsFinishedUnderTheSameKeys(t *testing.T) {
	dir := t.TempDir()
	store := file.New(dir)
	times := []time.Time{noon, {}, time.UnixMilli(math.MaxInt64), time.UnixMilli(-5), noon}
	source := generated(func(offset int64) archive.Record { return archive.Record{Time: times[offset%5]} })
	position := func() Position {
		survey, err := SurveyTopic(t.Context(), store, orders.Dir, "orders")
		must(t, err)
		at, err := survey.Position(t.Context(), store, orders)
		must(t, err)
		return at
	}
	write := func(end int64) int64 {
		run, err := orders.Gather(source, position(), end)
		must(t, err)
		files, _, err := run.Write(t.Context(), store, Author{})
		must(t, err)
		return files
	}
	write(5)
	must(t, store.Delete(t.Context(), orders.markerKey()))
	must(t, store.Delete(t.Context(), orders.fileKey("2026-03-01", 0, 5)))
	if files, at := write(100), position(); files != 1 || at != (Position{Done: 5, Pending: 5}) {
		t.Errorf("it wrote %d files, and is at %+v", files, at)
	}
	paths, err := filepath.Glob(filepath.Join(dir, "acme/prod/parquet/orders/*/*.parquet"))
	if want := []string{filepath.Join(dir, orders.fileKey("1970-01-01", 0, 5)), filepath.Join(dir, orders.fileKey("2026-03-01", 0, 5))}; !slices.Equal(paths, want) {
		t.Errorf("got %q, %v", paths, err)
	}
}

func TestMarkerGoldenFile(t *testing.T) {
	marker := Marker{markerVersion, orders.TopicID, 3, 500, noon, Author{state.Writer{ClusterID: uuid.UUID{1}, NamespaceID: 7}, 41}}
	data, err := marker.encode()
	must(t, err)
	store := file.New(t.TempDir())
	stored := golden(t, "marker-v1.json", data)
	must(t, store.Put(t.Context(), orders.markerKey(), stored))
	if got, err := orders.Marker(t.Context(), store); err != nil || !reflect.DeepEqual(got, marker) || !bytes.Equal(data, stored) {
		t.Errorf("got %+v, %v, from %s", got, err, data)
	}
	must(t, store.Put(t.Context(), orders.markerKey(), bytes.Replace(stored, []byte(": 1,"), []byte(": 2,"), 1)))
	if _, err := orders.Marker(t.Context(), store); err == nil || !strings.Contains(err.Error(), "version 2") {
		t.Errorf("a newer marker gives %v", err)
	}
}

func FuzzKeysAndMarkers(f *testing.F) {
	f.Add(orders.fileKey("2026-03-01", 0, 5))
	f.Add(orders.markerKey())
	f.Add(`{"version":1,"complete_to":5}`)
	f.Fuzz(func(t *testing.T, text string) {
		if o, ok := parseKey(orders.Dir, text); ok && (!strings.HasPrefix(text, "acme/prod/parquet/"+o.Topic+"/") || !o.IsMarker && o.From >= o.To) {
			t.Fatalf("took %+v", o)
		}
		var marker Marker
		if format.Unseal(format.Seal([]byte(text)), markerVersion, &marker) == nil && marker.Version != markerVersion {
			t.Fatalf("took %+v", marker)
		}
	})
}
