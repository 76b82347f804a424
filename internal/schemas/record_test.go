package schemas

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/terrace/terrace/offload/schema"
	"github.com/terrace/terrace/offload/state"
)

var update = flag.Bool("update", false, "rewrite the golden file")

func sampleChanges() (changes []change) {
	entry := &state.SchemaEntry{
		ID: 7, Targets: []int32{3}, Metadata: json.RawMessage(`{"properties":{"owner":"alice"}}`),
		Source: schema.Source{Type: schema.Avro, Text: `["null","Order"]`, References: []schema.Reference{{Name: "Order", Subject: "orders", Version: 2}}},
	}
	entry.GUID = newTable().with(map[string]*record{"": {Schema: &state.SchemaEntry{ID: 3}}}, 0).guidOf(entry)
	for _, r := range []*record{
		{Schema: entry}, {LastID: 7}, {LastID: sharedIDs + blockIDs},
		{Version: &state.SchemaVersion{Subject: "a/b <c>", Version: 1, ID: 7, Deleted: true, Gone: true, ChangedMs: 1000}},
		{Setting: &state.SchemaSetting{Name: settingMode, Value: modeImport, ChangedMs: 2000}},
	} {
		changes = append(changes, change{r.key(), r})
	}
	return append(changes, change{key: settingKey("orders", settingAlias)})
}

func TestRecordsGolden(t *testing.T) {
	const path = "testdata/records-v1.golden"
	var got strings.Builder
	for _, c := range sampleChanges() {
		key, value, _ := c.encode()
		fmt.Fprintf(&got, "%q %q\n", key, value)
		if decoded, err := decodeChange(key, value); err != nil || decoded.key != c.key || !decoded.record.same(c.record) {
			t.Errorf("%s came back as %+v, %v", c.key, decoded, err)
		}
	}
	if *update {
		if err := os.WriteFile(path, []byte(got.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if want, err := os.ReadFile(path); err != nil || got.String() != string(want) {
		t.Errorf("the stored format changed (%v):\n%s", err, &got)
	}
}

func TestUnknownRecordsAreRefusedByName(t *testing.T) {
	key, value, _ := sampleChanges()[0].encode()
	for want, parts := range map[string][2][]byte{"version 2": {{2}, value}, "version 3": {key, {3}}, "malformed": {key[:5], value}} {
		if _, err := decodeChange(parts[0], parts[1]); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzRecord(f *testing.F) {
	for _, c := range sampleChanges() {
		key, value, _ := c.encode()
		f.Add(key, value)
	}
	f.Fuzz(func(t *testing.T, key, value []byte) {
		c, err := decodeChange(key, value)
		if err != nil {
			return
		}
		if _, err := tableOf(newTable().with(map[string]*record{c.key: c.record}, 1).snapshot()); err != nil {
			t.Errorf("%q cannot be copied: %v", value, err)
		}
	})
}
