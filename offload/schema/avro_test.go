package schema

import (
	"strings"
	"testing"
)

const (
	everyAvroType = `{"type":"record","name":"Order","namespace":"shop","fields":[
		{"name":"id","type":"long"}, {"name":"paid","type":"boolean"}, {"name":"count","type":"int"}, {"name":"rate","type":"float"},
		{"name":"weight","type":"double"}, {"name":"note","type":["null","string"]}, {"name":"photo","type":"bytes"},
		{"name":"state","type":{"type":"enum","name":"State","symbols":["NEW","SENT"]}},
		{"name":"price","type":{"type":"bytes","logicalType":"decimal","precision":9,"scale":2}},
		{"name":"day","type":{"type":"int","logicalType":"date"}}, {"name":"at","type":{"type":"long","logicalType":"timestamp-millis"}},
		{"name":"tags","type":{"type":"array","items":"string"}}, {"name":"extra","type":{"type":"map","values":"int"}},
		{"name":"buyer","type":{"type":"record","name":"Buyer","fields":[{"name":"key","type":{"type":"fixed","name":"Key","size":2}}]}},
		{"name":"next","type":["null","Order"]}]}`
	everyAvroValue = "\x01" + "\x01" + "\x80\x01" + "\x00\x00\xc0\x3f" + "\x00\x00\x00\x00\x00\x00\xf8\x7f" + "\x02\x08\"é\n" + "\x02\xff" + "\x02" +
		"\x02\xfb" + "\x02" + "\x01" + "\x02\x02a\x01\x04\x02b\x00" + "\x02\x02k\x06\x00" + "ab" + "\x00"
)

func avroRecord(fields string) string {
	return `{"type":"record","name":"R","fields":[` + fields + `]}`
}

func TestAvroDecodes(t *testing.T) {
	s := parseWith(t, Source{Type: Avro, Text: everyAvroType}, nil)
	wantJSON(t, s, everyAvroValue, `{"id":-1,"paid":true,"count":64,"rate":1.5,"weight":"NaN","note":"\"é\n","photo":"/w==","state":"SENT","price":-0.05,`+
		`"day":"1970-01-02","at":"1969-12-31T23:59:59.999Z","tags":["a","b"],"extra":{"k":3},"buyer":{"key":"YWI="},"next":null}`)
	wantColumns(t, s, "", "id:long paid:boolean count:long rate:double weight:double note:string photo:bytes state:string price:decimal2 "+
		"day:date at:timestamp tags:json extra:json buyer.key:bytes next:json")
	wantColumns(t, parse(t, Avro, `["string","null"]`), "", ":string")
	wantJSON(t, parse(t, Avro, `{"type":"long","logicalType":"timestamp-millis"}`), "\xfe\xff\xff\xff\xff\xff\xff\xff\xff\x01", "9223372036854775807")

	payload := []byte(everyAvroValue)
	for n := range payload {
		wantError(t, "a part of the payload", s.Validate(payload[:n]), "too soon")
	}
	if allocations := testing.AllocsPerRun(10, func() { _ = s.Validate(payload) }); allocations > 0 {
		t.Errorf("checking allocates %v times", allocations)
	}
}

func TestAvroPayloadsThatDoNotMatch(t *testing.T) {
	const huge = "\xfe\xff\xff\xff\xff\xff\xff\xff\x7f"
	doubling := `{"type":"record","name":"A0","fields":[]},` +
		repeat(60, `{"type":"record","name":"A<j>","fields":[{"name":"l","type":"A<i>"},{"name":"r","type":"A<i>"}]}`, ",")
	for _, c := range [][3]string{
		{`"int"`, "\x02\x00", "1 bytes after"},
		{`"int"`, "\x80\x80\x80\x80\x10", "too large for an int"},
		{`"long"`, strings.Repeat("\xff", 11), "64 bits"},
		{`"boolean"`, "\x02", "not a boolean"},
		{`"string"`, "\x02\xff", "UTF-8"},
		{`"bytes"`, "\x01", "negative"},
		{`"bytes"`, huge, "too soon"},
		{`["null","int"]`, "\x04", "no index 2"},
		{`{"type":"enum","name":"E","symbols":["A"]}`, "\x01", "no index -1"},
		{`{"type":"array","items":"int"}`, "\x01\x04\x00\x00", "a block says"},
		{avroRecord(`{"name":"m","type":{"type":"map","values":{"type":"array","items":"boolean"}}}`), "\x02\x02k\x04\x00\x07", "at /m/k/1: 7 is not"},
		{`{"type":"array","items":"null"}`, huge + "\x00", "steps"},
		{"[" + doubling + "]", "\x78", "steps"},
		{avroRecord(`{"name":"r","type":"R"}`), "", "nested more than 100"},
	} {
		wantError(t, c[0], parse(t, Avro, c[0]).Validate([]byte(c[1])), c[2])
	}
	long := parse(t, Avro, `{"type":"array","items":{"type":"enum","name":"E","symbols":["`+strings.Repeat("A", 50_000)+`"]}}`)
	_, err := long.AppendJSON(nil, []byte("\x40"+strings.Repeat("\x00", 33)))
	wantError(t, "long symbols", err, "too long as JSON")
	if columns := parse(t, Avro, avroRecord(repeat(300, `{"name":"f<i>","type":"int"}`, ","))).language.(*avroType).Columns(); len(columns) != maxColumns {
		t.Errorf("got %d columns", len(columns))
	}
}

func TestAvroIdentity(t *testing.T) {
	s := parseWith(t, Source{Type: Avro, Text: `{ "z": {"b":1,"a":2}, "aliases": ["Y","X"], "a": 1, "fields": [
		{"default": 9007199254740993, "type": {"type":"long"}, "name": "n", "order": "ascending", "doc": "<é>"},
		{"name": "e", "type": {"name":"shop.E","symbols":["B","A"],"type":"enum"}}, {"name": "f", "type": "shop.E"},
		{"name": "g", "type": {"type":"fixed","size":1,"name":"E","namespace":""}}], "name": "shop.R", "type": "record" }`}, nil)
	const common = `{"type":"record","name":"R","namespace":"shop","fields":[{"name":"n","type":"long","doc":"<é>","default":9007199254740993},` +
		`{"name":"e","type":{"type":"enum","name":"E","symbols":["B","A"]}},{"name":"f","type":"E"},` +
		`{"name":"g","type":{"type":"fixed","name":"E","namespace":"","size":1}}],`
	if want := common + `"z":{"b":1,"a":2},"a":1,"aliases":["Y","X"]}`; s.Source().Text != want || s.Serialized() != want {
		t.Errorf("got %s", s.Source().Text)
	}
	if s.Normalized().Text != common+`"a":1,"z":{"a":2,"b":1},"aliases":["X","Y"]}` {
		t.Errorf("got %s", s.Normalized().Text)
	}
}

func TestAvroReferences(t *testing.T) {
	known := subjects{
		"geo.Point": {Avro, `{"type":"record","name":"Point","namespace":"geo","fields":[{"name":"x","type":"int"}]}`, nil},
		"Home":      {Avro, `{"type":"record","name":"Home","fields":[{"name":"at","type":"geo.Point"}]}`, refs("geo.Point")},
	}
	text := `{"type":"record","name":"R","namespace":"shop","fields":[{"name":"home","type":"Home"},{"name":"at","type":"geo.Point"}]}`
	s := parseWith(t, Source{Avro, text, refs("Home", "geo.Point")}, known)
	if wantJSON(t, s, "\x02\x04", `{"home":{"at":{"x":1}},"at":{"x":2}}`); s.Source().Text != text {
		t.Errorf("got %s", s.Source().Text)
	}
	known["geo.Point"] = Source{Avro, strings.Replace(known["geo.Point"].Text, `"int"`, `"long"`, 1), nil}
	wantReasons(t, "a changed reference", s.CanRead(parseWith(t, s.Source(), known)), "geo.Point.x: the reader's int cannot read the writer's long")
}

func TestAvroSchemasThatAreRefused(t *testing.T) {
	// Were defaults expanded, the last record's would have 2^40 values.
	expanding := `[{"type":"record","name":"A0","fields":[]},` + repeat(40,
		`{"type":"record","name":"A<j>","fields":[{"name":"l","type":"A<i>","default":{}},{"name":"r","type":"A<i>","default":{}}]}`, ",") + "]"
	wantRefused(t, Avro, map[string]string{
		`{"type":`:                               "not JSON",
		`"Thing"`:                                `"Thing" is not defined`,
		`42`:                                     "a type is",
		`{"type":"record","name":"R"}`:           `"fields"`,
		`{"type":"enum","symbols":["A"]}`:        "needs a name",
		`{"type":"fixed","name":"a-b","size":1}`: "invalid name",
		`["int",{"type":"int","logicalType":"date"}]`:                                                    "int twice",
		avroRecord(`{"name":"a","type":"int"},{"name":"a","type":"int"}`):                                "duplicate",
		avroRecord(`{"name":"a","type":"int","default":"1"}`):                                            "default of R.a",
		avroRecord(`{"name":"a","type":"int","default":3000000000}`):                                     "default of R.a",
		avroRecord(`{"name":"a","type":["null","int"],"default":1}`):                                     "",
		avroRecord(`{"name":"a","type":["null","R"],"default":{"a":null}}`):                              "",
		avroRecord(`{"name":"a","type":{"type":"fixed","name":"F","size":1000000000000},"default":"a"}`): "",
		expanding: "",
		`{"type":"fixed","size":1,"name":"` + strings.Repeat("n", maxNameBytes+1) + `"}`:                           "at most 1024",
		strings.Repeat(`{"type":"array","items":`, maxTextDepth) + `"int"` + strings.Repeat("}", maxTextDepth):     "",
		strings.Repeat(`{"type":"array","items":`, maxTextDepth+1) + `"int"` + strings.Repeat("}", maxTextDepth+1): "nested more than 64",
	})
}

// The cases follow "Schema Resolution" in the Avro specification.
func TestAvroResolution(t *testing.T) {
	const (
		cannot = "cannot read"
		a, b   = `{"name":"a","type":"int"}`, `{"name":"b","type":"int"}`
	)
	enum := func(rest string) string { return `{"type":"enum","name":"E",` + rest + `}` }
	decimal := func(rest string) string { return `{"type":"bytes","logicalType":"decimal",` + rest + `}` }
	named := func(name, fields string) string { return strings.Replace(avroRecord(fields), `"R"`, name, 1) }
	wantVerdicts(t, Avro, asIs, []change{
		{`"int"`, `"long"`, "", cannot}, {`"int"`, `"float"`, "", cannot}, {`"int"`, `"double"`, "", cannot},
		{`"long"`, `"float"`, "", cannot}, {`"long"`, `"double"`, "", cannot}, {`"float"`, `"double"`, "", cannot},
		{`"string"`, `"bytes"`, "", ""}, {`"int"`, `"string"`, cannot, cannot}, {`"boolean"`, `"int"`, cannot, cannot}, {`"null"`, `"int"`, cannot, cannot},
		{`{"type":"array","items":"int"}`, `{"type":"array","items":"long"}`, "", cannot},
		{`{"type":"map","values":"int"}`, `{"type":"map","values":"long"}`, "", cannot},
		{`{"type":"map","values":"int"}`, `{"type":"array","items":"int"}`, cannot, cannot},

		{avroRecord(a), avroRecord(a + "," + b), "R.b: the reader's field has no default", ""},
		{avroRecord(a), avroRecord(a + `,{"name":"b","type":["null","int"],"default":null}`), "", ""},
		{avroRecord(a + "," + b), avroRecord(b + "," + a), "", ""},
		{avroRecord(a), avroRecord(`{"name":"b","type":"int","aliases":["a"]}`), "", "R.a"},
		{avroRecord(a + `,{"name":"b","type":"string"}`), avroRecord(`{"name":"b","type":"string","aliases":["a"]}`), "", "R.a"},
		{avroRecord(a), avroRecord(`{"name":"a","type":"string","default":""}`), "R.a: the reader's string", cannot},
		{avroRecord(a), named(`"S"`, a), cannot, cannot},
		{avroRecord(a), named(`"other.R"`, a), "", ""},
		{named(`"x.R"`, a), named(`"x.S","aliases":["R"]`, a), "", cannot},
		{named(`"x.R"`, a), named(`"y.S","aliases":["R"]`, a), cannot, cannot},
		{named(`"x.R"`, a), named(`"y.S","aliases":["x.R"]`, a), "", cannot},
		{avroRecord(`{"name":"r","type":["null","R"]},` + a), avroRecord(`{"name":"r","type":["null","R"]},{"name":"a","type":"long"}`), "", "R.a"},

		{enum(`"symbols":["A"]`), enum(`"symbols":["B","A"]`), "", "lacks the symbol B"},
		{enum(`"symbols":["A"],"default":"A"`), enum(`"symbols":["B","A"]`), "", ""},
		{enum(`"symbols":["A"]`), `"string"`, cannot, cannot},
		{`{"type":"fixed","name":"F","size":1}`, `{"type":"fixed","name":"F","size":2}`, "has 2 bytes", "has 1 bytes"},
		{`{"type":"fixed","name":"F","size":1}`, `{"type":"fixed","name":"G","size":1}`, cannot, cannot},

		{`"int"`, `["null","long"]`, "", "the writer's null"},
		{`["int","string"]`, `["string","null","int"]`, "", "no branch for the writer's null"},
		{`["int","float"]`, `"double"`, "", "no branch"},
		{`["int"]`, `"int"`, "", ""},
		// A reader takes the branch of the same name, and does not go on to another when that fails.
		{named(`"x.R"`, a), "[" + named(`"y.R"`, a) + "," + named(`"x.R"`, b) + "]", "x.R.b", "x.R.a"},

		{decimal(`"precision":4,"scale":2`), decimal(`"precision":4,"scale":3`), "decimal(4,3) cannot", cannot},
		{decimal(`"precision":4`), decimal(`"precision":5`), cannot, cannot},
		{decimal(`"precision":4`), `"bytes"`, "", ""},
		{`"long"`, `{"type":"long","logicalType":"timestamp-millis"}`, "", ""},
	})
}
