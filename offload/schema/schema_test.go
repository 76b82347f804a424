package schema

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
)

// subjects resolves each subject, in any version, to a text.
type subjects map[string]Source

var errNoSubject = errors.New("no such subject")

func (s subjects) resolve(subject string, _ int32) (Source, error) {
	if source, found := s[subject]; found {
		return source, nil
	}
	return Source{}, errNoSubject
}

// refs names each reference as its subject.
func refs(names ...string) (references []Reference) {
	for _, name := range names {
		references = append(references, Reference{name, name, 1})
	}
	return references
}

// parseWith also checks that both stored forms parse again to themselves.
func parseWith(t testing.TB, source Source, known subjects) *Schema {
	t.Helper()
	s, err := Parse(source, known.resolve)
	if err != nil {
		t.Fatalf("%s: %v", clip(source.Text, 300), err)
	}
	for _, form := range []func(*Schema) Source{(*Schema).Source, (*Schema).Normalized} {
		again, err := Parse(form(s), known.resolve)
		if err != nil || !reflect.DeepEqual(form(again), form(s)) {
			t.Fatalf("%s does not parse to itself: %v", form(s).Text, err)
		}
	}
	return s
}

func parse(t testing.TB, kind Type, text string) *Schema {
	t.Helper()
	s, err := Parse(Source{Type: kind, Text: text}, nil)
	if err != nil {
		t.Fatalf("%s: %v", clip(text, 300), err)
	}
	return s
}

// wantError wants none if phrase is empty.
func wantError(t *testing.T, what string, err error, phrase string) {
	t.Helper()
	if (err == nil) != (phrase == "") || err != nil && !strings.Contains(err.Error(), phrase) {
		t.Errorf("%s: got %v, want %q", clip(what, 300), err, phrase)
	}
}

func wantRefused(t *testing.T, kind Type, phrases map[string]string) {
	t.Helper()
	for text, phrase := range phrases {
		_, err := Parse(Source{Type: kind, Text: text}, nil)
		wantError(t, text, err, phrase)
	}
}

// change is an old and a new schema. The phrases are in the reasons why the new cannot read the
// old, and why the old cannot read the new. An empty one means that it can.
type change struct{ old, new, backward, forward string }

func wantVerdicts(t *testing.T, kind Type, whole func(string) string, changes []change) {
	t.Helper()
	for _, c := range changes {
		older, newer := parse(t, kind, whole(c.old)), parse(t, kind, whole(c.new))
		wantReasons(t, fmt.Sprintf("%s reading %s", c.new, c.old), newer.CanRead(older), c.backward)
		wantReasons(t, fmt.Sprintf("%s reading %s", c.old, c.new), older.CanRead(newer), c.forward)
		wantReasons(t, c.new+" reading itself", newer.CanRead(parse(t, kind, whole(c.new))), "")
	}
}

func wantReasons(t *testing.T, what string, reasons []string, phrase string) {
	t.Helper()
	if (len(reasons) == 0) != (phrase == "") || !strings.Contains(strings.Join(reasons, "\n"), phrase) {
		t.Errorf("%s: got %q, want %q", what, reasons, phrase)
	}
}

func asIs(text string) string { return text }

// wantJSON decodes a valid payload.
func wantJSON(t *testing.T, s *Schema, payload, want string) {
	t.Helper()
	got, err := s.AppendJSON([]byte(">"), []byte(payload))
	if err != nil || string(got) != ">"+want || !json.Valid(got[1:]) {
		t.Errorf("got %s and %v, want %s", got, err, want)
	}
	wantError(t, "validating", s.Validate([]byte(payload)), "")
}

func wantColumns(t *testing.T, s *Schema, payload, want string) {
	t.Helper()
	root, err := s.Root([]byte(payload))
	wantError(t, "the root", err, "")
	var got []string
	for _, c := range root.Columns() {
		kind := []string{"json", "boolean", "long", "double", "string", "bytes", "date", "timestamp", fmt.Sprint("decimal", c.Scale)}[c.Kind]
		got = append(got, strings.Join(c.Path, ".")+":"+kind)
	}
	if strings.Join(got, " ") != want {
		t.Errorf("got the columns %v, want %s", got, want)
	}
}

// repeat joins count copies of a format, in which <i> counts from 0 and <j> from 1.
func repeat(count int, format, separator string) string {
	var parts []string
	for i := range count {
		parts = append(parts, strings.NewReplacer("<i>", fmt.Sprint(i), "<j>", fmt.Sprint(i+1)).Replace(format))
	}
	return strings.Join(parts, separator)
}

func TestSplitID(t *testing.T) {
	if id, payload, err := splitID([]byte("\x00\x00\x00\x01\x02rest")); id != 258 || string(payload) != "rest" || err != nil {
		t.Errorf("got %d, %q and %v", id, payload, err)
	}
	for value, phrase := range map[string]string{"": "shorter", "\x00\x00\x00\x01": "shorter", "plain text": "zero byte", "\x00\x00\x00\x00\x01": ""} {
		_, _, err := splitID([]byte(value))
		wantError(t, value, err, phrase)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	for kind, text := range map[Type]string{Avro: "{\n\"type\": \"int\"\n}\n", JSON: "{\n}\n", Protobuf: "// A.\nsyntax = \"proto3\";\nmessage A {}\n"} {
		for _, end := range []string{"\r\n", "\r"} {
			saved := "\uFEFF" + end + strings.ReplaceAll(text, "\n", end)
			if got, want := parse(t, kind, saved).Source(), parse(t, kind, text).Source(); got.Text != want.Text {
				t.Errorf("got %q, want %q", got.Text, want.Text)
			}
		}
		wantRefused(t, kind, map[string]string{"\t \n": "empty", "\xff": "UTF-8", strings.Repeat(" ", MaxBytes) + text: "limit"})
	}
	wantRefused(t, "XML", map[string]string{"<a/>": "AVRO, PROTOBUF or JSON"})
	wantReasons(t, "two types", parse(t, Avro, `"int"`).CanRead(parse(t, JSON, `{}`)), "the writer's is JSON")
}

func TestLimitsOnReferences(t *testing.T) {
	chain := func(length int, text string) error {
		_, err := Parse(Source{JSON, "{}", []Reference{{"1", "s", 1}}}, func(_ string, version int32) (Source, error) {
			if int(version) == length {
				return Source{JSON, text, nil}, nil
			}
			return Source{JSON, text, []Reference{{fmt.Sprint(version + 1), "s", version + 1}}}, nil
		})
		return err
	}
	wantError(t, "the longest chain", chain(MaxReferences, "{}"), "")
	wantError(t, "a longer one", chain(MaxReferences+1, "{}"), "more than 100")
	wantError(t, "large references", chain(5, "{}"+strings.Repeat(" ", MaxBytes-2)), "bytes together")

	known := subjects{"circle": {JSON, "{}", refs("circle")}, "avro": {Avro, `"int"`, nil}}
	for name, phrase := range map[string]string{"circle": "", "avro": "it is AVRO", "absent": `"absent": no such subject`, "": "needs a name"} {
		_, err := Parse(Source{JSON, "{}", refs(name)}, known.resolve)
		if wantError(t, name, err, phrase); errors.Is(err, errNoSubject) != (name == "absent") {
			t.Errorf("%s: the resolver's error is not wrapped: %v", name, err)
		}
	}
}

func TestNormalizingSortsReferences(t *testing.T) {
	s := parseWith(t, Source{JSON, "{}", refs("b", "a", "b")}, subjects{"a": {JSON, "{}", nil}, "b": {JSON, "{}", nil}})
	if !reflect.DeepEqual(s.Normalized().References, refs("a", "b")) || !reflect.DeepEqual(s.Source().References, refs("b", "a", "b")) {
		t.Errorf("got %v and %v", s.Normalized(), s.Source())
	}
}

// One tenant's names must not resolve, or clash, in another's schema.
func TestParsesShareNoNames(t *testing.T) {
	parse(t, Avro, `{"type":"fixed","name":"a.Secret","size":1}`)
	wantRefused(t, Avro, map[string]string{`["a.Secret"]`: "not defined", `{"type":"enum","name":"a.Secret","symbols":["A"]}`: ""})
	parse(t, Protobuf, `package a; message Secret {}`)
	wantRefused(t, Protobuf, map[string]string{`message B { optional a.Secret s = 1; }`: "unknown type", `package a; enum Secret { A = 0; }`: ""})
	parse(t, JSON, `{"$id":"urn:secret"}`)
	wantRefused(t, JSON, map[string]string{`{"$ref":"urn:secret"}`: "no reference"})
}

func TestCatalogue(t *testing.T) {
	c := NewCatalogue([]Entry{
		{1, [16]byte{1}, Source{Avro, `{"type":"fixed","name":"F","size":1}`, nil}, nil},
		{2, [16]byte{2}, Source{Avro, `["null","F"]`, refs("F")}, []int32{1}},
		{3, [16]byte{3}, Source{Avro, `"G"`, refs("G")}, []int32{9}},
	})
	s, _, err := c.Find(Name{ID: 2})
	wantError(t, "a schema with a reference", err, "")
	wantJSON(t, s, "\x02a", `"YQ=="`)
	if again, id, _ := c.Find(Name{GUID: [16]byte{2}}); again != s || id != 2 {
		t.Errorf("its GUID gives the ID %d, or it was parsed twice", id)
	}
	_, _, err = c.Find(Name{ID: 3})
	wantError(t, "a lost reference", err, `version 1 of "G" was not saved`)
	for _, name := range []Name{{ID: 4}, {GUID: [16]byte{4}}} {
		if s, _, err := c.Find(name); s != nil || err != nil {
			t.Errorf("the unknown %s gives %v and %v", name, s, err)
		}
	}
}

func BenchmarkValidate(b *testing.B) {
	for kind, c := range map[Type][2]string{
		Avro: {everyAvroType, everyAvroValue}, Protobuf: {everyProtoType, everyProtoValue},
		JSON: {`{"properties":{"id":{"type":"integer"},"tags":{"items":{"type":"string"}}},"required":["id"]}`, `{"id":1234,"note":"by noon","tags":["a","b"]}`},
	} {
		b.Run(string(kind), func(b *testing.B) {
			s, payload := parse(b, kind, c[0]), []byte(c[1])
			b.ReportAllocs()
			b.SetBytes(int64(len(payload)))
			for b.Loop() {
				if err := s.Validate(payload); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

// FuzzSchema holds that what parses is stable and reads itself, and that checking and decoding agree.
func FuzzSchema(f *testing.F) {
	f.Add(uint8(0), everyAvroType, []byte(everyAvroValue))
	f.Add(uint8(1), everyProtoType, []byte(everyProtoValue))
	f.Add(uint8(1), elaborateProto, []byte{0})
	f.Add(uint8(2), `{"type":"object","properties":{"a":{"oneOf":[{"$ref":"#"},{"enum":[1,"x"]}]}},"required":["a"]}`, []byte(`{"a":{"a":1.0}}`))
	f.Fuzz(func(t *testing.T, kind uint8, text string, payload []byte) {
		source := Source{Type: []Type{Avro, Protobuf, JSON}[kind%3], Text: text}
		if _, err := Parse(source, nil); err != nil {
			return
		}
		s := parseWith(t, source, nil)
		if reasons := s.CanRead(s); len(reasons) > 0 && reasons[0] != tooHardToCompare {
			t.Errorf("it cannot read itself: %q", reasons)
		}
		out, err := s.AppendJSON(nil, payload)
		if valid := s.Validate(payload) == nil; valid != (err == nil) && !errors.Is(err, errTooLongAsText) || err == nil && !json.Valid(out) {
			t.Errorf("valid is %t, and decoding gives %s and %v", valid, out, err)
		}
		if root, err := s.Root(payload); err == nil && len(root.Columns()) > maxColumns {
			t.Error("too many columns")
		}
	})
}
