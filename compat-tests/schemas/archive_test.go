package schemas

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/terrace/terrace/compat-tests/harness"
)

// evolve gives "orders" three Parquet files: one from before it had schemas, and two in which
// fields come and go, and change their types in compatible and incompatible ways.
func evolve(t *testing.T, s site) {
	registry, client := s.registry(t, 0), s.client(t)
	harness.Check(t, "setting the level", registry.SetCompatibility(t.Context(), sr.SetCompatibility{Level: sr.CompatNone}, "orders-value")[0].Err)
	register := func(fields string) int {
		return got(registry.CreateSchema(t.Context(), "orders-value", record(fields)))(t).ID
	}
	first := register(`{"name":"id","type":"int"},{"name":"placed","type":"long"},{"name":"note","type":"boolean"},{"name":"rate","type":"int"}`)
	second := register(`{"name":"id","type":"long"},{"name":"placed","type":{"type":"long","logicalType":"timestamp-millis"}},
		{"name":"note","type":"string"},{"name":"rate","type":"float"},{"name":"buyer","type":{"type":"record","name":"B","fields":[{"name":"name","type":"string"}]}}`)
	for _, values := range [][][]byte{
		{[]byte("plain")},
		{framed(t, first, "\x02\x04\x01\x06")},
		{framed(t, second, "\x04\xd0\x0f\x04é\x00\x00\xc0\x3f\x02b"), framed(t, second, "\x06"), nil},
	} {
		for _, value := range values {
			harness.Check(t, "producing", client.ProduceSync(t.Context(), &kgo.Record{Topic: "orders", Value: value}).FirstErr())
		}
		s.Admin(t, "offload", "run", namespace)
	}
}

func wantLines(t *testing.T, what, got string, lines ...string) {
	t.Helper()
	if want := strings.Join(lines, "\n") + "\n"; got != want {
		t.Errorf("%s gives\n%swant\n%s", what, got, want)
	}
}

func decodesArchive(t *testing.T, s3 *harness.MinIO) {
	cat := func(topic string) harness.Command {
		return s3.Archive(t, "minio", "cat", namespace+"/"+topic, "--decode")
	}
	wantLines(t, "Avro", cat("avro").Run(t), `{"id":1,"buyer":{"name":"Zoë"},"price":-12.30,"placed":"2026-03-01T12:00:00Z","tags":["gift"]}`)
	wantLines(t, "JSON Schema", cat("json").Run(t), `{"id":3,"buyer":{"name":"Zoë"}}`)
	wantLines(t, "Protobuf", cat("protobuf").Run(t),
		`{"id":2,"buyer":{"name":"Zoë"},"placed":"2026-03-01T12:00:00Z","price":{"currency_code":"EUR","units":12,"nanos":0},"tags":{"gift":true}}`, `{"count":-4}`)
	wantLines(t, "schemas in headers", cat("headed").Run(t), `{"id":3,"buyer":{"name":"Zoë"}}`, `{"count":-4}`)
	if out, err := cat("orders").Output(t.Context()); !strings.HasPrefix(out, "plain\n{\"id\":1,") || !strings.Contains(fmt.Sprint(err), "2 values as written") {
		t.Errorf("a mixed topic gives %q and %v", out, err)
	}
}

// wantColumns queries a directory that stands for the store, first as docs/archive.md does.
func wantColumns(t *testing.T, dir string) {
	page := string(got(os.ReadFile(filepath.Join(harness.Root(t), "docs", "archive.md")))(t))
	_, section, _ := strings.Cut(page, "### Typed columns")
	_, documented, _ := strings.Cut(section, "```sql\n")
	documented, _, _ = strings.Cut(documented, "```")
	query := func(topic, columns string) string {
		return fmt.Sprintf(`SELECT %s FROM read_parquet('%s/%s/parquet/%s/*/*.parquet', union_by_name = true) ORDER BY "offset"`, columns, dir, namespace, topic)
	}
	wantLines(t, "DuckDB", python(t, "query.py", strings.ReplaceAll(documented, "s3://archive/terrace", dir),
		query("orders", `"offset" o, octet_length(value) n, if(schema_id IS NULL, NULL, decode_error[:10]) e, value_placed p, value_note, value_rate`),
		query("avro", `value_price__decimal2::VARCHAR price, value_placed__timestamp placed, value_tags__json->>0 tag`),
		query("protobuf", `value_price_units + 1 units, value_tags__json tags, value_count`), query("json", `value_id, value_buyer_name`),
		query("headed", `value_id, value_count`)),
		`{"offset":1,"value_id":1,"value_buyer_name":null,"value_placed__timestamp":null}`,
		`{"offset":2,"value_id":2,"value_buyer_name":"b","value_placed__timestamp":"1970-01-01 00:00:01+00"}`,

		`{"o":0,"n":5,"e":null,"p":null,"value_note":null,"value_rate":null}`,
		`{"o":1,"n":9,"e":null,"p":2,"value_note":"true","value_rate":3.0}`,
		`{"o":2,"n":17,"e":null,"p":null,"value_note":"é","value_rate":1.5}`,
		`{"o":3,"n":6,"e":"at /placed","p":null,"value_note":null,"value_rate":null}`,
		`{"o":4,"n":null,"e":null,"p":null,"value_note":null,"value_rate":null}`,

		`{"price":"-12.30","placed":"2026-03-01 12:00:00+00","tag":"gift"}`,
		`{"units":13,"tags":{"gift":true},"value_count":null}`, `{"units":null,"tags":null,"value_count":-4}`,
		`{"value_id":3,"value_buyer_name":"Zoë"}`,
		`{"value_id":3,"value_count":null}`, `{"value_id":null,"value_count":-4}`)
}

func allSchemas(t *testing.T, s site) []sr.SubjectSchema {
	all := got(s.registry(t, 0).AllSchemas(sr.WithParams(t.Context(), sr.ShowDeleted)))(t)
	slices.SortFunc(all, func(a, b sr.SubjectSchema) int {
		return cmp.Or(strings.Compare(a.Subject, b.Subject), a.Version-b.Version)
	})
	return all
}

func restores(t *testing.T, fresh site, saved []sr.SubjectSchema) {
	fresh.Admin(t, "archive", "restore", "cold", namespace, "--take-over")
	want(t, "the restored schemas", allSchemas(t, fresh), saved)
	registry := fresh.registry(t, 0)
	want(t, "a restored level", registry.Compatibility(t.Context(), "orders-value")[0].Level, sr.CompatNone)
	fresh.serializers(t, "consume", 0)

	id := got(registry.CreateSchema(t.Context(), "later", sr.Schema{Schema: `"boolean"`}))(t).ID
	if slices.ContainsFunc(saved, func(s sr.SubjectSchema) bool { return s.ID == id }) {
		t.Errorf("the ID %d is given out again", id)
	}
	client := fresh.client(t)
	harness.Check(t, "producing", client.ProduceSync(t.Context(), &kgo.Record{Topic: "strict", Value: framed(t, id, "\x01")}).FirstErr())
	want(t, "a refusal", strings.Contains(refusal(t, client, "strict", framed(t, id, "\x01"), framed(t, id, "\x02")), "not a boolean"), true)
}
