package schema

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/structpb"
)

const (
	proto3 = `syntax = "proto3"; `

	everyProtoType = proto3 + `package shop; import "google/protobuf/timestamp.proto"; import "google/protobuf/wrappers.proto";
		import "confluent/type/decimal.proto";
		message Order {
			sint64 id = 1; string note = 2; optional bool paid = 3; repeated int32 counts = 4; map<string, Buyer> by = 5; State state = 6;
			google.protobuf.Timestamp at = 7; google.protobuf.Int32Value rank = 8; confluent.type.Decimal price = 9; Buyer buyer = 10;
			uint64 big = 11; bytes photo = 12; Order next = 13; float rate = 100;
			message Buyer { string name = 1; }
			enum State { NEW = 0; SENT = 1; }
		}
		message Refund { fixed32 amount = 1; }`
	everyProtoValue = "\x00" + "\x08\x01" + "\x22\x02\x01\x02\x20\x03" + "\x2a\x08\x0a\x01k\x12\x03\x0a\x01n" + "\x30\x01" + "\x3a\x02\x08\x3c" + "\x42\x00" +
		"\x4a\x05\x0a\x01\x7b\x18\x01" + "\x58\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01" + "\x62\x01\xff" + "\xa5\x06\x00\x00\xc0\x3f" + "\x78\x05"

	elaborateProto = `// A comment { with a bracket.
		syntax = "proto2"; package a.b; import "google/protobuf/descriptor.proto"; import public "confluent/meta.proto";
		option java_package = "x\"y";
		enum E { option allow_alias = true; Z = 3; Y = 1 [deprecated = true]; X = 1; reserved 5 to 6; }
		message M {
			option (mark) = -inf;
			oneof o { int32 x = 9; string y = 8; }
			required E e = 2 [default = Y, json_name = "E"];
			map<int32, N> m = 3;
			optional bytes raw = 1 [default = "\xff\n", (confluent.field_meta) = {tags: ["p", "q"] params: {key: "k" value: "v"}}];
			message N { repeated double d = 1 [packed = true]; }
			extensions 100 to max; reserved 20, 10 to 12; reserved "old";
		}
		extend google.protobuf.MessageOptions { optional double mark = 5000; }
		service S { rpc Call (stream M) returns (M.N) { option deprecated = true; } rpc Other (M) returns (M); }`
	elaborateCanonical = `syntax = "proto2";
package a.b;

import "google/protobuf/descriptor.proto";
import public "confluent/meta.proto";

option java_package = "x\"y";

message M {
  reserved 20;
  reserved 10 to 12;
  reserved "old";
  option (.a.b.mark) = -inf;

  required E e = 2 [default = Y, json_name = "E"];
  map<int32, N> m = 3;
  optional bytes raw = 1 [default = "\377\012", (.confluent.field_meta) = { params: { key: "k", value: "v" }, tags: "p", tags: "q" }];

  oneof o {
    int32 x = 9;
    string y = 8;
  }

  extensions 100 to 536870911;

  message N {
    repeated double d = 1 [packed = true];
  }
}
enum E {
  reserved 5 to 6;
  option allow_alias = true;
  Z = 3;
  Y = 1 [deprecated = true];
  X = 1;
}
extend google.protobuf.MessageOptions {
  optional double mark = 5000;
}

service S {
  rpc Call (stream M) returns (M.N) {
    option deprecated = true;
  }
  rpc Other (M) returns (M);
}
`
)

func encodeFile(t *testing.T, file *descriptorpb.FileDescriptorProto) string {
	data, err := proto.Marshal(file)
	wantError(t, "encoding", err, "")
	return base64.StdEncoding.EncodeToString(data)
}

func decodeFile(t *testing.T, s *Schema) *descriptorpb.FileDescriptorProto {
	data, err := base64.StdEncoding.DecodeString(s.Serialized())
	wantError(t, "decoding", err, "")
	file := &descriptorpb.FileDescriptorProto{}
	wantError(t, "decoding", proto.Unmarshal(data, file), "")
	return file
}

func TestProtobufDecodes(t *testing.T) {
	s := parseWith(t, Source{Type: Protobuf, Text: everyProtoType}, nil)
	wantJSON(t, s, everyProtoValue, `{"id":-1,"note":"","paid":null,"counts":[1,2,3],"by":{"k":{"name":"n"}},"state":"SENT","at":"1970-01-01T00:01:00Z",`+
		`"rank":0,"price":12.3,"buyer":null,"big":18446744073709551615,"photo":"/w==","next":null,"rate":1.5}`)
	wantColumns(t, s, "\x00", "id:long note:string paid:boolean counts:json by:json state:string at:timestamp rank:long price:string "+
		"buyer.name:string big:decimal0 photo:bytes next:json rate:double")
	wantJSON(t, s, "\x02\x02"+"\x0d\x07\x00\x00\x00", `{"amount":7}`)
	wantJSON(t, s, "\x04\x00\x00"+"\x0a\x01n", `{"name":"n"}`)
	wantColumns(t, s, "\x02\x02", "amount:long")

	payload := []byte(everyProtoValue)
	if allocations := testing.AllocsPerRun(10, func() { _ = s.Validate(payload) }); allocations > 0 {
		t.Errorf("checking allocates %v times", allocations)
	}
	deep := ""
	for range maxPayloadDepth {
		deep = "\x6a" + string([]byte{byte(len(deep)) | 0x80, byte(len(deep) >> 7)}) + deep
	}
	for payload, phrase := range map[string]string{
		"": "message indexes", "\x01": "message indexes", "\x02": "too soon", "\x02\x04": "no message with the index 2", "\x04\x02\x00": "at depth 1",
		"\x00": "", "\x00\x08": "ends too soon", "\x00\x08\x01\x00": "encoding", "\x00\x7b\x7c": "encoding", "\x00\x22\x01\x80": "at /counts",
		"\x00\x0a\x00": "at /id: it has the wire type 2", "\x00\x52\x03\x0a\x01\xff": "at /buyer/name: the string is not UTF-8",
		"\x00" + deep: "nested more than 100", "\x00" + deep[3:]: "",
	} {
		wantError(t, fmt.Sprintf("%q", payload), s.Validate([]byte(payload)), phrase)
	}
	_, err := s.AppendJSON(nil, []byte("\x00\x22\x80\x80\x80\x01"+strings.Repeat("\x00", 2<<20)))
	wantError(t, "two million numbers", err, "too long as JSON")
	required := parse(t, Protobuf, `message M { required int32 a = 1; required int32 b = 2; }`)
	wantError(t, "one field twice", required.Validate([]byte("\x00\x08\x01\x08\x01")), "required field b")
	wantError(t, "both fields", required.Validate([]byte("\x00\x10\x01\x08\x01")), "")
}

func TestProtobufIdentity(t *testing.T) {
	s := parseWith(t, Source{Type: Protobuf, Text: elaborateProto}, nil)
	if s.Source().Text != elaborateCanonical {
		t.Errorf("got\n%s", s.Source().Text)
	}
	fromBytes := parseWith(t, Source{Type: Protobuf, Text: s.Serialized()}, nil)
	if fromBytes.Normalized().Text != s.Normalized().Text || fromBytes.Serialized() != s.Serialized() {
		t.Errorf("base64 gives\n%s", fromBytes.Normalized().Text)
	}
	generated := decodeFile(t, parse(t, Protobuf, everyProtoType))
	for _, field := range generated.GetMessageType()[0].GetField() {
		field.JsonName = nil
	}
	if got, want := parse(t, Protobuf, encodeFile(t, generated)), parse(t, Protobuf, everyProtoType); got.Serialized() != want.Serialized() {
		t.Errorf("without JSON names it is\n%s", got.Source().Text)
	}
	one := parse(t, Protobuf, proto3+`import "google/type/date.proto"; import "google/type/money.proto"; message B { A a = 1; int32 n = 2; } message A {}`)
	other := parse(t, Protobuf, proto3+`import "google/type/money.proto"; import "google/type/date.proto"; message B { int32 n = 2; .A a = 1; } message A {}`)
	if one.Source().Text == other.Source().Text || one.Normalized().Text != other.Normalized().Text {
		t.Errorf("got\n%s\nand\n%s", one.Normalized().Text, other.Normalized().Text)
	}
	wantJSON(t, parse(t, Protobuf, one.Normalized().Text), "\x00", `{"a":null,"n":0}`)
	parseWith(t, Source{Type: Protobuf, Text: `edition = "2023"; message M { int32 a = 1 [features.field_presence = IMPLICIT]; repeated M b = 2; reserved c; }`}, nil)
	parseWith(t, Source{Type: Protobuf, Text: encodeFile(t, protodesc.ToFileDescriptorProto(structpb.File_google_protobuf_struct_proto))}, nil)
}

// A compiler puts a map's entry type where the field is, and a serializer counts it in its indexes.
func TestProtobufKeepsTheIndexesOfACompiledFile(t *testing.T) {
	file := decodeFile(t, parse(t, Protobuf, proto3+`message M { map<string, int32> tags = 1; message Inner { int32 n = 1; } }`))
	nested := file.GetMessageType()[0].GetNestedType()
	nested[0], nested[1] = nested[1], nested[0]
	s := parseWith(t, Source{Type: Protobuf, Text: encodeFile(t, file)}, nil)
	wantJSON(t, s, "\x04\x00\x02\x08\x05", `{"n":5}`)
	wantJSON(t, s, "\x00\x0a\x05\x0a\x01k\x10\x01", `{"tags":{"k":1}}`)
	if !proto.Equal(decodeFile(t, s), file) || !strings.Contains(s.Source().Text, "option map_entry = true;") || !strings.Contains(s.Normalized().Text, "map<string, int32>") {
		t.Errorf("got\n%s", s.Source().Text)
	}
}

func TestProtobufImports(t *testing.T) {
	imports := ""
	for path := range builtInBodies {
		imports += fmt.Sprintf("import %q;", path)
	}
	parse(t, Protobuf, proto3+imports+`import "google/protobuf/api.proto"; import "google/protobuf/any.proto"; message M { google.protobuf.Any any = 1; }`)

	known := subjects{
		"geo/point.proto": {Protobuf, parse(t, Protobuf, proto3+`package geo; message Point { int32 x = 1; }`).Serialized(), nil},
		"home.proto":      {Protobuf, proto3 + `import public "geo/point.proto";`, refs("geo/point.proto")},
		"circle.proto":    {Protobuf, `import "circle.proto";`, nil},
	}
	s := parseWith(t, Source{Protobuf, proto3 + `import "home.proto"; message M { geo.Point at = 1; }`, refs("home.proto")}, known)
	wantJSON(t, s, "\x00\x0a\x02\x08\x01", `{"at":{"x":1}}`)
	wantJSON(t, parseWith(t, known["home.proto"], known), "\x00\x08\x01", `{"x":1}`)
	known["geo/point.proto"] = Source{Protobuf, proto3 + `package geo; message Point { string x = 1; }`, nil}
	wantReasons(t, "a changed reference", parseWith(t, s.Source(), known).CanRead(s), "geo.Point.x")
	_, err := Parse(Source{Protobuf, `import "circle.proto";`, refs("circle.proto")}, known.resolve)
	wantError(t, "a circle", err, "imports itself")
}

func TestProtobufOpensNoFile(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	wantError(t, "writing", os.WriteFile("there.proto", []byte("message There {}"), 0o600), "")
	for _, path := range []string{"there.proto", filepath.Join(dir, "there.proto")} {
		wantRefused(t, Protobuf, map[string]string{fmt.Sprintf("import %q;", path): "is not built in"})
	}
}

func TestProtobufSchemasThatAreRefused(t *testing.T) {
	field := &descriptorpb.FieldDescriptorProto{Name: new("a"), Number: new(int32(1)), OneofIndex: new(int32(7)), Type: descriptorpb.FieldDescriptorProto_TYPE_BOOL.Enum()}
	wantRefused(t, Protobuf, map[string]string{
		`message M {`: "syntax error",
		"AAAA":        "neither a .proto file nor",
		proto3 + `message M { int32 a = 1; int32 b = 1; }`:                                                                            "same tag",
		proto3 + `message M { required int32 a = 1; }`:                                                                                "required",
		`message M { optional group G = 1 {} }`:                                                                                       "groups are not supported",
		`message ` + strings.Repeat("n", maxNameBytes+1) + ` {}`:                                                                      "more than 1024",
		`option (a) = ` + strings.Repeat("{a:", maxTextDepth+1):                                                                       "nested more than 64",
		`option java_package = "` + strings.Repeat("{", 99) + `"; /* ` + strings.Repeat("{", 99) + ` */`:                              "",
		strings.Repeat(";", maxElements+1):                                                                                            "tokens",
		encodeFile(t, &descriptorpb.FileDescriptorProto{MessageType: []*messageProto{{Name: new("M {} message N")}}}):                 "invalid",
		encodeFile(t, &descriptorpb.FileDescriptorProto{MessageType: []*messageProto{{Name: new("M"), Field: []*fieldProto{field}}}}): " ",
	})
}

// The cases follow the rules that Confluent documents for Protobuf.
func TestProtobufCompatibility(t *testing.T) {
	const differs = "for the writer"
	changes := []change{
		{`int32 a = 1;`, `int32 a = 1; string b = 2;`, "", ""},
		{`int32 a = 1;`, `int32 renamed = 1;`, "", ""},
		{`int32 a = 1;`, `string a = 2;`, "", ""},
		{`int32 a = 1;`, `optional int32 a = 1;`, "", ""},
		{`optional int32 a = 1;`, ``, "", ""},
		{`string a = 1;`, `repeated string a = 1;`, "", ""},
		{`M a = 1;`, `repeated M a = 1;`, "", ""},
		{`int32 a = 1;`, `repeated int32 a = 1;`, "only one side repeats", "only one side repeats"},
		{`M a = 1;`, `bytes a = 1;`, differs, differs},
		{`N a = 1; message N {} message O {}`, `O a = 1; message N {} message O {}`, "M.O for the reader", differs},
		{`message N { int32 a = 1; }`, `message N { string a = 1; }`, "M.N.a", differs},
		{``, `message N {}`, "", "M.N: the reader lacks the message"},
		{`message N {} message O {}`, `message O {} message N {}`, "", ""},
		{`enum F { A = 0; }`, `enum F { B = 0; C = 1; } enum G { D = 0; }`, "", ""},
		{``, `map<string, int32> a = 1;`, "", ""},
		{`map<string, int32> a = 1;`, `map<string, int64> b = 1;`, "", ""},
		{`map<string, int32> a = 1;`, `map<int32, int32> a = 1;`, differs, differs},
		{`map<string, int32> a = 1;`, `repeated M a = 1;`, "a map for the writer", "a map for the reader"},

		{`int32 a = 1;`, `oneof o { int32 a = 1; }`, "", ""},
		{`oneof o { int32 a = 1; }`, `oneof o { int32 a = 1; int32 b = 2; }`, "", "lacks field 2 of the writer's oneof"},
		{`int32 a = 1; int32 b = 2;`, `oneof o { int32 a = 1; int32 b = 2; }`, "may set both", ""},
		{`oneof o { int32 a = 1; } int32 b = 2;`, `oneof o { int32 a = 1; int32 b = 2; }`, "may set both", ""},
		{`oneof o { int32 a = 1; int32 b = 2; }`, `oneof renamed { int32 a = 1; int32 b = 2; }`, "", ""},
		{`oneof o { int32 a = 1; }`, `oneof renamed { string a = 1; }`, differs, differs},
		{``, `oneof o { int32 a = 1; int32 b = 2; }`, "", ""},
	}
	families := [][]string{{"int32", "uint32", "int64", "uint64", "bool", "E"}, {"sint32", "sint64"}, {"string", "bytes"}, {"fixed32", "sfixed32"}, {"fixed64", "sfixed64"}, {"float"}, {"double"}}
	for i, family := range families {
		for _, kind := range family[1:] {
			changes = append(changes, change{family[0] + " a = 1;", kind + " a = 1;", "", ""})
		}
		for _, other := range families[:i] {
			changes = append(changes, change{family[0] + " a = 1;", other[0] + " a = 1;", differs, differs})
		}
	}
	wantVerdicts(t, Protobuf, func(body string) string { return proto3 + "enum E { ZERO = 0; } message M { " + body + " }" }, changes)
	wantVerdicts(t, Protobuf, asIs, []change{
		{`package a; message M {}`, `package b; message M {}`, "package", "package"},
		{`message M {}`, `message M { required int32 a = 1; }`, "requires field 1", "lacks the required field 1"},
		{`message M { optional int32 a = 1; }`, `message M { required int32 a = 1; }`, "requires field 1", ""},
	})
}
