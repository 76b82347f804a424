package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/offload/drivers/file"
	"github.com/terrace/terrace/offload/schema"
	"github.com/terrace/terrace/offload/state"
)

// saveSchema saves the state of a cluster that has one topic, and one Avro schema with the ID 1.
func (f *archiveFixture) saveSchema(cluster, topic byte, text string) {
	store := file.New(f.dir)
	defer store.Close()
	schemas := state.Schemas{Entries: []state.SchemaEntry{{ID: 1, GUID: uuid.UUID{cluster}, Source: schema.Source{Type: schema.Avro, Text: text}}}}
	sealed, err := schemas.Seal()
	saved := state.State{Writer: state.Writer{ClusterID: uuid.UUID{cluster}, NamespaceID: 1}, Saved: time.UnixMilli(int64(cluster))}
	saved.Schemas = sealed.Digest
	saved.Topics = []state.Topic{{Name: "typed", ID: uuid.UUID{topic}, StartOffsets: []int64{0}, KeptFrom: []int64{0}}}
	dir := state.Dir{Tenant: "acme", Namespace: "prod"}
	if err == nil {
		err = dir.SaveSchemas(f.Context(), store, state.State{}, saved, sealed)
	}
	if err == nil {
		err = dir.Save(f.Context(), store, saved)
	}
	if err != nil {
		f.Fatal(err)
	}
}

func TestArchiveCatDecodes(t *testing.T) {
	f := newArchiveFixture(t)
	const seven = "\x00\x00\x00\x00\x01\x0e"
	f.upload("typed", 2, 0, 0, []recordbatch.Record{
		{Key: []byte("k"), Value: []byte(seven)}, {Key: []byte(seven)}, {Value: []byte("plain")}, {Value: []byte(seven + "!")}, {Value: []byte(seven)},
	})
	const cat = "cat DIR acme/prod/typed --decode "
	f.run(cat, 1, "no saved schemas", "4 values as written", "no saved schema has the ID 1")

	f.saveSchema(1, 2, `{"type":"record","name":"R","fields":[{"name":"n","type":"int"}]}`)
	f.saveSchema(2, 3, `"long"`) // A later cluster, which never had this topic.
	if got := f.run(cat+`--to-offset 2 --format %k=%v;`, 0); got != `k={"n":7};{"n":7}=;` {
		t.Errorf("got %q", got)
	}
	if got := f.run(cat, 1, "2 values as written", "offset 2 of partition 0"); got != "{\"n\":7}\n\nplain\n"+seven+"!\n{\"n\":7}\n" {
		t.Errorf("got %q", got)
	}
	f.run(cat+"--output json", 1, `"key":"k","value":{"n":7},"headers":[],"value_schema_id":1}`,
		`"key":{"n":7},"value":null,"headers":[],"key_schema_id":1}`, `"decode_error":"the payload has 1 bytes after its value"`)

	guid := []byte{1, 2, 16: 0}
	f.upload("headed", 3, 0, 0, []recordbatch.Record{{Key: []byte{2}, Value: []byte{14}, Headers: []recordbatch.Header{
		{Key: schema.KeyHeader, Value: guid}, {Key: schema.ValueHeader, Value: guid},
	}}})
	f.run("cat DIR acme/prod/headed --decode --output json", 0, `"key":1,"value":7,`, `"key_schema_id":1,"value_schema_id":1}`)

	f.run("export DIR acme/prod/typed --to DIR/lake", 0, "5 new records")
	files, _ := filepath.Glob(f.dir + "/lake/acme/prod/parquet/typed/*/*.parquet")
	if data, err := os.ReadFile(files[0]); err != nil || !strings.Contains(string(data), "value_n") {
		t.Errorf("the export has no typed column: %v", err)
	}

	objects, _ := filepath.Glob(f.dir + "/acme/prod/state/01*/schemas/*.json")
	if err := os.WriteFile(objects[0], []byte("{}"), 0o600); err != nil {
		t.Fatal(err)
	}
	f.run(cat, 1, filepath.Base(objects[0]))
	f.run("export DIR acme/prod/typed --to DIR/other", 1, filepath.Base(objects[0]))
	f.run("verify DIR", 1, filepath.Base(objects[0]))
	f.run("cat DIR acme/prod/typed", 0)
}
