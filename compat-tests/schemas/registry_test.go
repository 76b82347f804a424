package schemas

import (
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/terrace/terrace/compat-tests/harness"
)

var patientHTTP = &http.Client{Timeout: harness.Patience}

func record(fields string) sr.Schema {
	return sr.Schema{Schema: `{"type":"record","name":"Order","fields":[` + fields + `]}`}
}

// got unwraps a result that must have no error: got(call())(t).
func got[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		harness.Check(t, "calling the registry", err)
		return value
	}
}

func failure[T any](_ T, err error) error { return err }

func want[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

func wantCode(t *testing.T, what string, err error, code *sr.Error) {
	t.Helper()
	var refusal *sr.ResponseError
	if !errors.As(err, &refusal) || refusal.ErrorCode != code.Code {
		t.Errorf("%s: got %v, want %s", what, err, code.Name)
	}
}

// managesSubjects writes through one node, and at once reads through another.
func managesSubjects(t *testing.T, s site) {
	ctx, writer, reader := t.Context(), s.registry(t, 1), s.registry(t, 2)
	const subject, id = "a subject/with é", `{"name":"id","type":"int"}`
	first := got(writer.CreateSchema(ctx, subject, record(id)))(t)
	want(t, "the schema by its ID", got(reader.SchemaByID(ctx, first.ID))(t).Schema, record(id).Schema)
	want(t, "the same schema with spaces", got(reader.CreateSchema(ctx, subject, record(`{ "type": {"type":"int"}, "name": "id" }`)))(t).ID, first.ID)
	want(t, "its ID in another subject", got(reader.CreateSchema(ctx, "twin", record(id)))(t).ID, first.ID)
	want(t, "its subjects", len(got(writer.SubjectsByID(ctx, first.ID))(t)), 2)
	want(t, "the types", len(got(reader.SupportedTypes(ctx))(t)), 3)
	wantCode(t, "an invalid schema", failure(writer.CreateSchema(ctx, subject, record(`{"name":"id"}`))), sr.ErrInvalidSchema)
	wantCode(t, "an unknown ID", failure(reader.SchemaByID(ctx, 1<<30)), sr.ErrSchemaNotFound)

	breaking := record(id + `,{"name":"more","type":"int"}`)
	verdict := got(reader.CheckCompatibility(sr.WithParams(ctx, sr.Verbose), subject, -1, breaking))(t)
	if verdict.Is || !strings.Contains(strings.Join(verdict.Messages, ""), "Order.more") {
		t.Errorf("the verdict is %+v", verdict)
	}
	wantCode(t, "an incompatible schema", failure(writer.CreateSchema(ctx, subject, breaking)), sr.ErrIncompatibleSchema)
	harness.Check(t, "setting the level", writer.SetCompatibility(ctx, sr.SetCompatibility{Level: sr.CompatForwardTransitive}, subject)[0].Err)
	want(t, "the level", reader.Compatibility(ctx, subject)[0].Level, sr.CompatForwardTransitive)
	want(t, "the next version", got(reader.CreateSchema(ctx, subject, breaking))(t).Version, 2)

	wantCode(t, "deleting an unknown version", writer.DeleteSchema(ctx, "twin", 2, sr.SoftDelete), sr.ErrVersionNotFound)
	harness.Check(t, "deleting a version", writer.DeleteSchema(ctx, subject, 1, sr.SoftDelete))
	want(t, "the versions", got(reader.SubjectVersions(ctx, subject))(t), []int{2})
	want(t, "with the deleted", got(reader.SubjectVersions(sr.WithParams(ctx, sr.ShowDeleted), subject))(t), []int{1, 2})
	want(t, "a soft delete", got(writer.DeleteSubject(ctx, "twin", sr.SoftDelete))(t), []int{1})
	want(t, "a hard delete", got(writer.DeleteSubject(ctx, "twin", sr.HardDelete))(t), []int{1})
	wantCode(t, "a deleted subject", failure(reader.SubjectVersions(sr.WithParams(ctx, sr.ShowDeleted), "twin")), sr.ErrSubjectNotFound)

	managesReferences(t, writer, reader)
	harness.Check(t, "setting the mode", writer.SetMode(ctx, sr.ModeImport, "imported")[0].Err)
	imported := got(reader.CreateSchemaWithIDAndVersion(ctx, "imported", sr.Schema{Schema: `"double"`}, 5000, 7))(t)
	want(t, "an imported ID and version", [2]int{imported.ID, imported.Version}, [2]int{5000, 7})

	elsewhere := got(sr.NewClient(sr.URLs(s.Nodes[0].URL()+"/registry"), sr.HTTPClient(patientHTTP)))(t)
	wantCode(t, "the ID in the default namespace", failure(elsewhere.SchemaByID(ctx, first.ID)), sr.ErrSchemaNotFound)
}

func managesReferences(t *testing.T, writer, reader *sr.Client) {
	ctx := t.Context()
	got(writer.CreateSchema(ctx, "point", sr.Schema{Type: sr.TypeProtobuf, Schema: `syntax = "proto3"; package geo; message Point { int32 x = 1; }`}))(t)
	route := func(fields string) sr.Schema {
		return sr.Schema{
			Type: sr.TypeProtobuf, Schema: `syntax = "proto3"; import "point.proto"; message Route { ` + fields + ` }`,
			References: []sr.SchemaReference{{Name: "point.proto", Subject: "point", Version: 1}},
		}
	}
	normalizing := sr.WithParams(ctx, sr.Normalize)
	made := got(reader.CreateSchema(normalizing, "route", route(`geo.Point to = 2; geo.Point from = 1;`)))(t)
	want(t, "an equal schema", got(writer.LookupSchema(normalizing, "route", route(`.geo.Point from = 1; geo.Point to = 2;`)))(t).ID, made.ID)
	serialized := got(writer.SchemaByID(sr.WithParams(ctx, sr.Format("serialized")), made.ID))(t)
	want(t, "whether the serialized form is text", strings.Contains(serialized.Schema, " "), false)
	want(t, "the serialized form's ID", got(reader.LookupSchema(ctx, "route", serialized))(t).ID, made.ID)
	want(t, "who refers to it", got(writer.SchemaReferences(ctx, "point", 1))(t)[0].ID, made.ID)
	wantCode(t, "deleting it", failure(writer.DeleteSubject(ctx, "point", sr.SoftDelete)), sr.ErrReferenceExists)
}

// registersConcurrently has every node register the same schemas, in one subject, beside some of its own.
func registersConcurrently(t *testing.T, s site) {
	const writers, each = 6, 5
	field := func(name string) sr.Schema { return record(`{"name":"` + name + `","type":"int","default":0}`) }
	var (
		group sync.WaitGroup
		mu    sync.Mutex
		texts = map[int]string{}
	)
	for w := range writers {
		client := s.registry(t, w)
		group.Go(func() {
			for i := range 2 * each {
				schema := field([]string{fmt.Sprint("shared", i), fmt.Sprint("own", w, "_", i)}[i%2])
				id, err := client.RegisterSchema(t.Context(), "contended", schema, -1, -1)
				mu.Lock()
				if known, taken := texts[id]; err != nil || taken && known != schema.Schema {
					t.Errorf("%s has the ID %d of %s: %v", schema.Schema, id, known, err)
				}
				texts[id] = schema.Schema
				mu.Unlock()
			}
		})
	}
	group.Wait()
	want(t, "the IDs", len(texts), each+writers*each)
	for node := range s.Nodes {
		versions := got(s.registry(t, node).Schemas(t.Context(), "contended"))(t)
		slices.SortFunc(versions, func(a, b sr.SubjectSchema) int { return a.Version - b.Version })
		want(t, "the versions", len(versions), len(texts))
		for i, v := range versions {
			if v.Version != i+1 || v.Schema.Schema != texts[v.ID] {
				t.Errorf("node %d has %+v", node, v)
			}
		}
	}
}

func framed(t *testing.T, id int, payload string, indexes ...int) []byte {
	return append(got(new(sr.ConfluentHeader).AppendEncode(nil, id, indexes))(t), payload...)
}

func refusesRecords(t *testing.T, s site) {
	schema := sr.Schema{Type: sr.TypeProtobuf, Schema: `syntax = "proto3"; message A {} message B { string name = 1; }`}
	id, client := got(s.registry(t, 2).CreateSchema(t.Context(), "strict-value", schema))(t).ID, s.client(t)
	valid, mismatched := framed(t, id, "\x0a\x01a", 1), framed(t, id, "\x08\x01", 1)
	accepted := map[string]int64{}
	for _, c := range []struct {
		topic  string
		value  []byte
		reason string
	}{
		{"strict", valid, ""}, {"strict", mismatched, "at /name"}, {"strict", framed(t, id, "", 2), "no message with the index 2"},
		{"strict", []byte("plain text"), "zero byte"}, {"strict", nil, ""},
		{"by-id", mismatched, ""}, {"by-id", framed(t, 1<<30, ""), "1073741824"}, {"by-id", valid, ""},
	} {
		produced, err := client.ProduceSync(t.Context(), &kgo.Record{Topic: c.topic, Value: c.value}).First()
		if c.reason == "" {
			harness.Check(t, "producing", err)
			want(t, "the offset", produced.Offset, accepted[c.topic])
			accepted[c.topic]++
			continue
		}
		if !errors.Is(err, kerr.InvalidRecord) {
			t.Errorf("%q to %s: got %v", c.value, c.topic, err)
		}
		if message := refusal(t, client, c.topic, valid, c.value); !strings.Contains(message, c.reason) {
			t.Errorf("%q to %s: the reason is %q", c.value, c.topic, message)
		}
	}
}
