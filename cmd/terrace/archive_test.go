package main

import (
	"context"
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/meta/metatest"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/offload"
)

// archiveFixture is a directory that the real uploader has written.
type archiveFixture struct {
	*testing.T
	dir     string
	service *offload.Service
	middle  string // The stem of the second of partition 0's three segments.
}

func newArchiveFixture(t *testing.T) *archiveFixture {
	f := &archiveFixture{T: t, dir: t.TempDir()}
	var err error
	if f.service, err = offload.Open(t.Context(), offload.Options{Store: metatest.NewStore(), LocalDir: f.dir}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(f.service.Close)
	f.upload("Orders", 1, 0, 0, archiveValues(0, "a", "b"))
	f.upload("Orders", 1, 0, 0, archiveValues(0, "a", "b"))
	f.middle = f.upload("Orders", 1, 0, 2, archiveValues(2, "c"))
	f.upload("Orders", 1, 0, 3, archiveValues(3, "d"))
	f.upload("Orders", 1, 1, 0, archiveValues(0, "x"))
	return f
}

// archiveValues gives each record the time 1000 plus its offset.
func archiveValues(offset int64, values ...string) (records []recordbatch.Record) {
	for i, value := range values {
		records = append(records, recordbatch.Record{Timestamp: 1000 + offset + int64(i), Value: []byte(value)})
	}
	return records
}

func (f *archiveFixture) upload(topic string, id byte, partition int32, base int64, records []recordbatch.Record) (stem string) {
	name := offload.SegmentName{Tenant: "acme", Namespace: "prod", Topic: topic, TopicID: uuid.UUID{id}, Partition: partition, BaseOffset: base}
	entries := []offload.Entry{{Batch: recordbatch.Build(records, recordbatch.BuildOptions{})}}
	entries[0].Batch.SetBaseOffset(base)
	object := f.service.NewObject(offload.LocalStore, name)
	_, err := f.service.Upload(f.Context(), offload.Terms{}, object, offload.SegmentInfo{Name: name, EndOffset: base + int64(len(records))},
		func(context.Context) (next []offload.Entry, _ error) {
			next, entries = entries, nil
			return next, nil
		})
	if err != nil {
		f.Fatal(err)
	}
	return object.Stem
}

// run runs `terrace archive`, with DIR standing for the directory. It returns standard output,
// once the status is as given and the two streams together have each phrase.
func (f *archiveFixture) run(line string, status int, phrases ...string) string {
	f.Helper()
	args := []string{"archive"}
	for word := range strings.FieldsSeq(line) {
		args = append(args, strings.ReplaceAll(word, "DIR", f.dir))
	}
	var stdout, stderr strings.Builder
	if got := run(f.Context(), args, nil, &stdout, &stderr); got != status {
		f.Errorf("%s: status %d\n%s%s", line, got, &stdout, &stderr)
	}
	for _, phrase := range phrases {
		if !strings.Contains(stdout.String()+stderr.String(), phrase) {
			f.Errorf("%s: no %q in\n%s%s", line, phrase, &stdout, &stderr)
		}
	}
	return stdout.String()
}

func TestArchiveCatSelects(t *testing.T) {
	f := newArchiveFixture(t)
	for line, want := range map[string]string{
		"cat DIR":                                         "a b c d x ",
		"cat file://DIR ACME/prod/Orders":                 "a b c d x ",
		"cat DIR acme --partition 1":                      "x ",
		"cat DIR --from-offset 1 --to-offset 3":           "b c ",
		"cat DIR --from-time 1003":                        "d ",
		"cat DIR --to-time 1970-01-01T00:00:01.001Z":      "a x ",
		"cat DIR acme/prod/Orders --from-time 2000-01-01": "",
	} {
		if got := f.run(line, 0); got != strings.ReplaceAll(want, " ", "\n") {
			t.Errorf("%s: got %q", line, got)
		}
	}

	f.upload("Orders", 0, 0, 0, archiveValues(0, "again"))
	if got := f.run("cat DIR --to-offset 1", 0, "deleted and created again"); got != "a\nx\nagain\n" {
		t.Errorf("two topics of one name: %q", got)
	}
	if got := f.run("cat DIR --topic-id "+uuid.Nil.String(), 0); got != "again\n" {
		t.Errorf("one of them: %q", got)
	}
}

func TestArchiveJSON(t *testing.T) {
	f := newArchiveFixture(t)
	f.upload("odd", 2, 0, 5, []recordbatch.Record{
		{Timestamp: -1, Key: []byte{}, Value: []byte("<é>\n"), Headers: []recordbatch.Header{{Key: "h", Value: []byte{0xff}}}},
		{Timestamp: math.MaxInt64 / 2, Key: []byte{0xff}},
	})
	const want = `{"topic":"acme/prod/odd","partition":0,"offset":5,"timestamp":-1,"key":"","value":"<é>\n","headers":[{"key":"h","value_base64":"/w=="}]}
{"topic":"acme/prod/odd","partition":0,"offset":6,"timestamp":4611686018427387903,"key_base64":"/w==","value":null,"headers":[]}
`
	if got := f.run("cat DIR acme/prod/odd --output json", 0); got != want {
		t.Errorf("got %s", got)
	}

	var rows []archiveRow
	if err := json.Unmarshal([]byte(f.run("ls DIR --output json", 0)), &rows); err != nil || len(rows) != 6 {
		t.Fatalf("%d rows, %v", len(rows), err)
	}
	if row := rows[2]; row.Stem != f.middle || row.BaseOffset != 2 || row.EndOffset != 3 || row.Records != 1 || row.State != "current" {
		t.Errorf("got %+v", row)
	}
	f.run("ls DIR", 0, "acme/prod/Orders  0          0-1", "superseded")
	f.run("verify DIR --output json", 0, `"ok": true`, `"segments": 6`, `"problems": []`)
}

func TestArchiveDamageFailsTheCommand(t *testing.T) {
	f := newArchiveFixture(t)
	f.run("verify DIR", 0, "5 segments intact")
	spoil := func(ext string) {
		if err := os.WriteFile(filepath.Join(f.dir, f.middle+ext), []byte("spoilt"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	spoil(".log")
	f.run("verify DIR", 1, f.middle+".log: damaged", "1 of 5 segments")
	f.run("verify DIR --output json", 1, `"ok": false`)
	if got := f.run("cat DIR", 1, f.middle+".log"); got != "a\nb\n" {
		t.Errorf("before the damage: %q", got)
	}
	spoil(".json")
	f.run("ls DIR", 1, "unreadable", f.middle+".json")

	if err := os.Remove(filepath.Join(f.dir, f.middle+".json")); err != nil {
		t.Fatal(err)
	}
	const gap = "partition 0: no segment holds offsets 2 to 2"
	f.run("verify DIR", 1, gap, "--allow-gaps", "no manifest")
	f.run("verify DIR --allow-gaps", 0, gap)
	if got := f.run("cat DIR", 1, gap, "--allow-gaps"); got != "a\nb\n" {
		t.Errorf("before the gap: %q", got)
	}
	f.run("cat DIR --allow-gaps", 0, gap)

	manifests, _ := filepath.Glob(filepath.Join(f.dir, "*/*/topics/*/*/*/*.json"))
	for _, path := range manifests {
		if err := os.Remove(path); err != nil {
			t.Fatal(err)
		}
	}
	for _, command := range []string{"ls", "cat", "verify"} {
		f.run(command+" DIR", 1, "has a manifest")
	}
}

func TestArchiveMistakesAreExplained(t *testing.T) {
	f := newArchiveFixture(t)
	for line, want := range map[string]string{
		"ls":                                    "an argument is missing",
		"ls DIR/absent":                         "there is no directory",
		"verify DIR/acme":                       "holds no archived segments",
		"cat DIR acme/prod/orders":              "holds nothing of acme/prod/orders; it has acme/prod/Orders",
		"cat DIR globex/prod":                   "holds nothing of globex/prod; it has acme/prod/Orders",
		"cat DIR ../x":                          "is not of the form",
		"cat DIR --partition 7":                 "nothing of partition 7",
		"cat DIR --topic-id x":                  "no archived topic here has the ID",
		"cat DIR --from-offset -1":              "cannot be negative",
		"cat DIR --to-offset 0":                 "exclusive",
		"cat DIR --from-time 5 --to-time 5":     "exclusive",
		"cat DIR --from-time yesterday":         "is not a time",
		"ls gs://bucket":                        "not a store's URL",
		"ls DIR --driver ftp":                   "choose aws, minio or file",
		"ls DIR --endpoint http://127.0.0.1:90": "a directory takes no endpoint",
	} {
		f.run(line, 1, want)
	}
}
