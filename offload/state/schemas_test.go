package state

import (
	"bytes"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/terrace/terrace/offload/drivers/file"
	"github.com/terrace/terrace/offload/internal/format"
	"github.com/terrace/terrace/offload/schema"
)

func sampleSchemas() *Schemas {
	return &Schemas{
		Version: formatVersion, LastIDs: []int32{2},
		Entries: []SchemaEntry{
			{ID: 1, GUID: uuid.UUID{1}, Source: schema.Source{Type: schema.Avro, Text: `{"type":"fixed","name":"Id","size":4}`}},
			{ID: 2, GUID: uuid.UUID{2}, Targets: []int32{1}, Metadata: []byte(`{"properties":{"owner":"alice"}}`), Source: schema.Source{
				Type: schema.Avro, Text: `["null","Id"]`, References: []schema.Reference{{Name: "Id", Subject: "ids", Version: 2}},
			}},
		},
		Versions: []SchemaVersion{
			{Subject: "ids", Version: 1, ID: 9, Gone: true, ChangedMs: 1},
			{Subject: "ids", Version: 2, Claimed: 1, ID: 1, ChangedMs: 2},
			{Subject: "orders-value", Version: 1, ID: 2, Deleted: true, ChangedMs: 3},
		},
		Settings: []SchemaSetting{{Subject: "ids", Name: "compatibility", Value: "FULL", ChangedMs: 4}},
	}
}

func TestSchemasGoldenFile(t *testing.T) {
	const path = "testdata/schemas-v1.json"
	sealed, err := sampleSchemas().Seal()
	if must(t, err); *update {
		must(t, os.WriteFile(path, sealed.data, 0o644))
	}
	golden, err := os.ReadFile(path)
	if must(t, err); !bytes.Equal(sealed.data, golden) {
		t.Errorf("the schemas are now %s", sealed.data)
	}
	store, s := file.New(t.TempDir()), sampleState()
	s.Schemas = sealed.Digest
	must(t, prod.SaveSchemas(t.Context(), store, State{}, s, sealed))
	saved, err := prod.Schemas(t.Context(), store, s)
	if must(t, err); !reflect.DeepEqual(saved, sampleSchemas()) {
		t.Errorf("got %+v", saved)
	}

	s.Schemas = "ab"
	must(t, store.Put(t.Context(), prod.schemasKey(s), bytes.Replace(golden, []byte(`"version":1`), []byte(`"version":2`), 1)))
	if _, err := prod.Schemas(t.Context(), store, s); err == nil || !strings.Contains(err.Error(), "version 2") {
		t.Errorf("newer schemas give %v", err)
	}
	s.Schemas = "../../../../globex/prod/x"
	if _, err := prod.Schemas(t.Context(), store, s); err == nil || !strings.Contains(err.Error(), "impossible") {
		t.Errorf("a name that leaves the directory gives %v", err)
	}
}

func FuzzSchemas(f *testing.F) {
	sealed, _ := sampleSchemas().Seal()
	f.Add(sealed.data[:bytes.LastIndex(sealed.data, []byte(","))])
	f.Fuzz(func(t *testing.T, members []byte) {
		var saved Schemas
		if format.Unseal(format.Seal(members), formatVersion, &saved) != nil {
			return
		}
		if _, err := saved.Seal(); err != nil {
			t.Errorf("%q cannot be saved again: %v", members, err)
		}
	})
}
