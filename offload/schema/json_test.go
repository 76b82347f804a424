package schema

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

const draft2020 = `"$schema":"https://json-schema.org/draft/2020-12/schema",`

func TestJSONDecodes(t *testing.T) {
	s := parseWith(t, Source{Type: JSON, Text: `{ "type": "object", "required": ["id"], "properties": {
		"id": {"type":"integer"}, "rate": {"type":["number","null"]}, "tags": {"type":"array","items":{"type":"string"}},
		"buyer": {"oneOf":[{"type":"null"},{"$ref":"#/definitions/buyer"}]}, "next": {"$ref":"#"}},
		"definitions": {"buyer": {"allOf":[{"properties":{"name":{"type":"string","format":"email"}}},{"properties":{"vip":{"type":"boolean"}}}]}}}`}, nil)
	wantJSON(t, s, "{ \"id\": 12345678901234567890.0,\n \"buyer\": {\"name\": \"\\u00e9<\\t\"} }", `{"id":12345678901234567890.0,"buyer":{"name":"é<\t"}}`)
	wantColumns(t, s, "", "buyer.name:string buyer.vip:boolean id:long next.buyer.name:string next.buyer.vip:boolean next.id:long next.next:json "+
		"next.rate:double next.tags:json rate:double tags:json")
	for payload, phrase := range map[string]string{
		``: "not JSON", `{"id":1} x`: "not JSON", "{\"id\":1,\"a\":\"\xff\"}": "UTF-8", `{}`: `member "id" is missing`,
		`{"id":1.5}`: "at /id: got number, want integer", `{"id":1,"next":{"id":2,"tags":["a",1]}}`: "at /next/tags/1: got number",
		`{"id":"a","id":1}`: "at /id", `{"id":1e1000}`: "exponent", `{"id":1,"buyer":{"vip":1}}`: "at /buyer: it does not match exactly one",
		strings.Repeat("[", maxPayloadDepth+1) + strings.Repeat("]", maxPayloadDepth+1): "nested more than 100",
	} {
		wantError(t, payload, s.Validate([]byte(payload)), phrase)
	}
}

func TestJSONIdentity(t *testing.T) {
	s := parseWith(t, Source{Type: JSON, Text: `{ "type": "object", "properties": {"b": {"maximum": 1.50}, "a": {"enum": [2, 1]}} }`}, nil)
	if got := s.Source().Text + s.Normalized().Text; got != `{"type":"object","properties":{"b":{"maximum":1.50},"a":{"enum":[2,1]}}}`+
		`{"properties":{"a":{"enum":[2,1]},"b":{"maximum":1.50}},"type":"object"}` {
		t.Errorf("got %s", got)
	}
}

func TestJSONReferences(t *testing.T) {
	known := subjects{
		"types/id.json":              {JSON, `{"definitions":{"id":{"type":"integer"}}}`, nil},
		"https://example.com/a.json": {JSON, `{"properties":{"id":{"$ref":"types/id.json#/definitions/id"}}}`, refs("types/id.json")},
		"again.json":                 {JSON, `{"items":{"$ref":"deeper/again.json"}}`, nil},
	}
	for _, id := range []string{"", `"$id":"https://example.org/x/order.json",`} {
		s := parseWith(t, Source{JSON, `{` + id + `"items":{"$ref":"https://example.com/a.json"}}`, refs("https://example.com/a.json")}, known)
		wantError(t, "a valid payload", s.Validate([]byte(`[{"id":1}]`)), "")
		wantError(t, "an invalid one", s.Validate([]byte(`[{"id":"1"}]`)), "at /0/id")
	}
	_, err := Parse(Source{JSON, `{"$ref":"again.json"}`, refs("again.json")}, known.resolve)
	wantError(t, "a reference under ever longer URLs", err, "deeper")
}

func TestJSONSchemaOpensNoFileAndNoURL(t *testing.T) {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		_, _ = w.Write([]byte("{}"))
	}))
	defer server.Close()
	dir := t.TempDir()
	t.Chdir(dir)
	wantError(t, "writing", os.WriteFile("there.json", []byte("{}"), 0o600), "")
	path := filepath.Join(dir, "there.json")
	for _, address := range []string{"there.json", path, "file://" + path, server.URL + "/there.json"} {
		wantRefused(t, JSON, map[string]string{
			fmt.Sprintf(`{"$ref":%q}`, address):                              "fetches nothing",
			fmt.Sprintf(`{"$id":%q,"items":{"$ref":"other.json"}}`, address): "fetches nothing",
			fmt.Sprintf(`{`+draft2020+`"$dynamicRef":%q}`, address):          "fetches nothing",
			fmt.Sprintf(`{"$schema":%q}`, address):                           "",
		})
	}
	wantRefused(t, JSON, map[string]string{fmt.Sprintf(`{"items":{"$id":"x","$schema":%q}}`, server.URL): "fetches nothing"})
	if requests.Load() != 0 {
		t.Errorf("the server had %d requests", requests.Load())
	}
}

func TestJSONSchemasThatAreRefused(t *testing.T) {
	wantRefused(t, JSON, map[string]string{
		`{"type":"text"}`:         "it is not a JSON Schema: at '/type'",
		`[]`:                      "not a JSON Schema",
		`{"$ref":"#/absent"}`:     "not found",
		`{"pattern":"(?=a)"}`:     "RE2",
		`{"pattern":"^\\u00e9$"}`: "",
		`{"maximum":1e999999}`:    "exponent",
		`{"$ref":"http://json-schema.org/draft-07/schema#"}`:                                               "",
		`{"pattern":"` + strings.Repeat("[ab]{1000}", 300) + `"}`:                                          "instructions",
		`{"anyOf":[` + repeat(maxSubschemas, "{}", ",") + `]}`:                                             "objects and booleans",
		`{"properties":{"` + strings.Repeat("n", 30_000) + `":{"anyOf":[` + repeat(99, "{}", ",") + `]}}}`: "bytes of paths",
		strings.Repeat(`{"not":`, maxTextDepth) + "{}" + strings.Repeat("}", maxTextDepth):                 "nested more than 64",
		`{` + draft2020 + `"$dynamicAnchor":"a","items":{"$id":"b","$dynamicAnchor":"a"}}`:                 "not supported",
	})
}

func TestJSONSchemasThatAreCostlyToCompile(t *testing.T) {
	patterns := func(n int, pattern string) string {
		return `{"anyOf":[` + repeat(n, `{"pattern":"`+pattern+`"}`, ",") + `]}`
	}
	lists := "[" + repeat(2000, "[<i>]", ",") + "]"
	wantRefused(t, JSON, map[string]string{
		patterns(1, "(?i)"+strings.Repeat(`[B-\\x{1e942}]`, 100)): "instructions",
		patterns(1, "["+strings.Repeat(`\\pL`, 1100)+"]"):         "instructions",
		patterns(100, `(?i)^<i>[a-z0-9-]+$`):                      "",
		`{"enum":` + lists + `}`:                                  "comparing the items",
		`{"dependencies":{"a":` + lists + `}}`:                    "comparing the items",
		`{"enum":[` + repeat(2000, "<i>", ",") + `]}`:             "",
		`{"enum":[` + repeat(100, `{"code":<i>}`, ",") + `]}`:     "",
	})

	// Each of these would otherwise keep 900 copies of the class, of 5 KiB each.
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	s := parse(t, JSON, patterns(10, `^<i>\\pL{900}$`))
	if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > 20<<20 {
		t.Errorf("parsing took %d bytes", after.TotalAlloc-before.TotalAlloc)
	}
	wantError(t, "letters", s.Validate([]byte(`"3`+strings.Repeat("é", 900)+`"`)), "")
	wantError(t, "more before them", s.Validate([]byte(`" 3`+strings.Repeat("é", 900)+`"`)), "none of anyOf")
}

func TestJSONWorkIsBounded(t *testing.T) {
	doubling := `"definitions":{` + repeat(60, `"<i>":{"allOf":[{"$ref":"#/definitions/<j>"},{"$ref":"#/definitions/<j>"}]}`, ",") + `,"60":{"type":"string"}}`
	for _, c := range [][3]string{
		{`{"allOf":[{"$ref":"#/definitions/0"}],` + doubling + `}`, `"a"`, "steps"},
		{`{"not":{"$ref":"#/definitions/0"},` + doubling + `}`, `"a"`, "steps"},
		{`{"anyOf":[{"$ref":"#"},{"$ref":"#"}]}`, `1`, "steps"},
		{`{"pattern":"a.{999}b"}`, `"` + strings.Repeat("a", 9000) + `"`, "steps"},
		// What is usual stays well within the bound.
		{`{"pattern":"^.{1,1000}$"}`, `"` + strings.Repeat("a", 1000) + `"`, ""},
		{`{"items":{"type":"integer","minimum":0,"multipleOf":1}}`, "[" + repeat(2000, "0", ",") + "]", ""},
		{`{"oneOf":[` + repeat(500, `{"const":<i>}`, ",") + `]}`, `499`, ""},
		{`{"oneOf":[` + repeat(4, `{"properties":{"arg":{"$ref":"#"},"op":{"const":<i>}}}`, ",") + `]}`,
			strings.Repeat(`{"arg":`, 50) + `{"op":1}` + strings.Repeat(`,"op":3}`, 50), ""},
	} {
		wantError(t, c[0], parse(t, JSON, c[0]).Validate([]byte(c[1])), c[2])
	}
	wantReasons(t, "shared subschemas", parse(t, JSON, `{"$ref":"#/definitions/0",`+doubling+`}`).CanRead(parse(t, JSON, `{"type":"string"}`)), "")
	wide := parse(t, JSON, `{"anyOf":[`+repeat(1000, `{"const":<i>}`, ",")+`]}`)
	wantReasons(t, "a wide choice", wide.CanRead(wide), "")
	spent := jsonComparison{effort: effort{steps: maxCompareSteps - 100}, terms: map[*jsonNode]*term{}, verdicts: map[[2]*term]reasons{}}
	root := wide.language.(*jsonNode)
	wantReasons(t, "a comparison that is cut short", spent.verdict(spent.nodes(root, root)), "cannot be compared")
}

// randomSchema draws from every keyword that asserts, with few enough values that they meet.
func randomSchema(random *rand.Rand, modern bool, depth int) string {
	keywords := []string{
		`"type":"integer"`, `"type":["object","array"]`, `"type":["string","null","number"]`, `"enum":[1.0,"a",[1],{"a":1,"b":2}]`, `"const":1`,
		`"minimum":1`, `"exclusiveMinimum":1`, `"maximum":1.5`, `"exclusiveMaximum":9007199254740993`, `"multipleOf":0.5`, `"minLength":2`, `"maxLength":1`,
		`"pattern":"^a"`, `"minItems":1`, `"maxItems":2`, `"uniqueItems":true`, `"minProperties":2`, `"maxProperties":1`, `"required":["a"]`,
		`"items":S`, `"contains":S`, `"properties":{"a":S,"b":S}`, `"patternProperties":{"^a":S}`, `"additionalProperties":S`, `"propertyNames":S`,
		`"allOf":[S,S]`, `"anyOf":[S,S]`, `"oneOf":[S,S]`, `"not":S`, `"if":S,"then":S,"else":S`,
	}
	if modern {
		keywords = append(keywords, `"prefixItems":[S]`, `"unevaluatedItems":S`, `"unevaluatedProperties":S`, `"unevaluatedProperties":false`,
			`"contains":S,"minContains":0,"maxContains":1`, `"dependentRequired":{"a":["b"]}`, `"dependentSchemas":{"a":S}`)
	} else {
		keywords = append(keywords, `"items":[S],"additionalItems":S`, `"dependencies":{"a":["b"],"b":S}`)
	}
	if depth == 0 {
		return []string{"true", "false", "{}"}[random.IntN(3)]
	}
	var chosen []string
	for range 1 + random.IntN(3) {
		chosen = append(chosen, keywords[random.IntN(len(keywords))])
	}
	parts := strings.Split(strings.ReplaceAll(strings.ReplaceAll(strings.ReplaceAll(strings.Join(chosen, ","), ":S", ":?"), "[S", "[?"), ",S", ",?"), "?")
	text := "{" + parts[0]
	for _, part := range parts[1:] {
		text += randomSchema(random, modern, depth-1) + part
	}
	return text + "}"
}

func TestJSONValidationAgreesWithTheLibrary(t *testing.T) {
	const seed = 8
	random := rand.New(rand.NewPCG(seed, 0))
	payloads := strings.Fields(`null true 0 1 10e-1 1.5 1.25 -2 9007199254740992 9007199254740993 "" "a" "é" "ba" [] [1] [1,1.0] ["a",2] [[1],{},null] ` +
		`{} {"a":1} {"b":"a"} {"b":2,"a":1} {"a":{"a":1},"ab":[1],"c":null}`)
	verdicts := map[bool]int{}
	for i := range 150 {
		text := randomSchema(random, i%2 == 0, 3)
		if i%2 == 0 {
			text = "{" + draft2020 + text[1:]
		}
		document, _ := jsonschema.UnmarshalJSON(strings.NewReader(text))
		compiler := jsonschema.NewCompiler()
		compiler.DefaultDraft(jsonschema.Draft7)
		wantError(t, "adding", compiler.AddResource(rootURL, document), "")
		library, ours := compiler.MustCompile(rootURL), parse(t, JSON, text)
		wantReasons(t, text+" reading itself", ours.CanRead(ours), "")
		for _, payload := range payloads {
			value, _ := jsonschema.UnmarshalJSON(strings.NewReader(payload))
			want, got := library.Validate(value), ours.Validate(json.RawMessage(payload))
			if verdicts[got == nil]++; (got == nil) != (want == nil) {
				t.Fatalf("seed %d: %s against %s: got %v, want %v", seed, payload, text, got, want)
			}
		}
	}
	if verdicts[true] < 500 || verdicts[false] < 500 {
		t.Errorf("the verdicts are lopsided: %v", verdicts)
	}
}

// The cases follow the rules that Confluent documents for JSON Schema.
func TestJSONCompatibility(t *testing.T) {
	const (
		stricter, wants, open, closed = "stricter", "the reader wants", "model is open", "model is closed"

		text, number = `{"type":"string"}`, `{"type":"number"}`
		a, ab        = `"type":"object","properties":{"a":` + text + `}`, `"type":"object","properties":{"a":` + text + `,"b":` + number + `}`
		shut         = `,"additionalProperties":false`
		one, two     = `"type":"array","items":[` + text + `]`, `"type":"array","items":[` + text + `,` + number + `]`
	)
	list := func(value string) string {
		return `"$ref":"#/definitions/l","definitions":{"l":{"properties":{"next":{"anyOf":[{"type":"null"},{"$ref":"#/definitions/l"}]},"v":{"type":"` + value + `"}}}}`
	}
	changes := []change{
		{`"type":"integer"`, `"type":"number"`, "", wants},
		{`"type":"string"`, `"type":"number"`, wants, wants},
		{`"type":"string"`, `"type":["string","null"]`, "", wants},
		{`"type":"string"`, ``, "", wants},
		{`"type":"string","title":"a","default":"a","format":"email"`, `"type":"string","description":"b"`, "", ""},
		{`"type":"string","pattern":"a"`, `"type":"string"`, "", "pattern"},
		{`"type":"string","pattern":"a"`, `"type":"string","pattern":"b"`, "pattern", "pattern"},
		{`"type":"number","multipleOf":0.2`, `"type":"number","multipleOf":0.1`, "", "multipleOf"},
		{`"type":"number","multipleOf":2`, `"type":"number"`, "", "multipleOf"},
		{`"type":"number","exclusiveMinimum":1`, `"type":"number","minimum":1`, "", stricter},
		{`"enum":["a"]`, `"enum":["b","a"]`, "", "lacks a value"},
		{`"type":"string","enum":["a"]`, `"type":"string"`, "", wants},
		{`"const":1`, `"const":2`, "lacks a value", "lacks a value"},

		// Open, closed and partly open content models.
		{a, ab, open, ""},
		{a, `"type":"object","properties":{"a":` + text + `,"b":true}`, "", ""},
		{a + shut, ab + shut, "", closed},
		{a + shut, `"type":"object","properties":{"a":` + text + `,"b":false}` + shut, "", ""},
		{a + shut, a, "", closed},
		{a + shut, ab, "", closed},
		{a + `,"additionalProperties":` + number, ab + `,"additionalProperties":` + number, "", ""},
		{a + `,"additionalProperties":` + text, ab + `,"additionalProperties":` + text, wants, wants},
		{a + `,"additionalProperties":` + text, a, "", open},
		{a + shut + `,"patternProperties":{"^b":` + number + `}`, ab + shut + `,"patternProperties":{"^b":` + number + `}`, "", ""},
		{a + shut + `,"patternProperties":{"^b":` + text + `}`, ab + shut + `,"patternProperties":{"^b":` + text + `}`, wants, wants},
		{draft2020 + a + `,"unevaluatedProperties":false`, draft2020 + ab + `,"unevaluatedProperties":false`, "", closed},
		{a + `,"required":["a"]`, a, "", "requires the property a"},
		{a, a + `,"required":["undeclared"]`, "requires the property undeclared", ""},
		{a + shut, ab + shut + `,"required":["b"]`, "requires the property b", closed},
		{a + shut, `"type":"object","properties":{"a":` + text + `,"b":{"default":1}},"required":["b"]` + shut, "", closed},
		{ab + `,"dependencies":{"a":["b"]}`, ab, "", "depends on b"},
		{ab + `,"dependencies":{"a":{"required":["b"]}}`, ab, "", wants},

		{`"type":"array","items":{"type":"integer"}`, `"type":"array","items":` + number, "", "#/items"},
		{`"type":"array","items":` + text, `"type":"array"`, "", open},
		{`"type":"array","uniqueItems":true`, `"type":"array"`, "", "uniqueItems"},
		{`"type":"array"`, `"type":"array","additionalItems":false`, "", ""},
		{one, two, open, ""},
		{one + `,"additionalItems":false`, two + `,"additionalItems":false`, "", closed},
		{one + `,"additionalItems":` + number, two + `,"additionalItems":` + number, "", ""},
		{one + `,"additionalItems":false`, draft2020 + `"type":"array","prefixItems":[` + text + `],"items":false`, "", ""},

		{`"oneOf":[` + text + `]`, `"oneOf":[` + number + `,` + text + `]`, "", wants},
		{`"type":"string"`, `"anyOf":[` + number + `,` + text + `]`, "", wants},
		{`"oneOf":[` + text + `,` + number + `]`, `"anyOf":[` + number + `,` + text + `]`, "", "match several"},
		{`"allOf":[` + text + `,{"enum":["a"]}]`, `"allOf":[` + text + `]`, "", wants},
		{`"allOf":[` + text + `,{"enum":["a"]}]`, `"anyOf":[` + text + `,` + number + `]`, "", wants},
		{`"oneOf":[{"type":"null"},{` + a + shut + `}]`, `"oneOf":[{"type":"null"},{` + ab + shut + `}]`, "", closed},
		{`"oneOf":[{"type":"null"},{"anyOf":[` + text + `,` + number + `]}]`, `"oneOf":[{"anyOf":[` + text + `,` + number + `]},{"type":"null"}]`, "", ""},
		{`"not":` + number, `"not":{"type":"integer"}`, "", "forbids more"},
		{`"if":` + text + `,"then":{"maxLength":1}`, `"if":` + text + `,"then":{"maxLength":2}`, "", stricter},

		{`"$ref":"#/definitions/x","definitions":{"x":` + text + `}`, `"type":"string"`, "", ""},
		{list("integer"), list("number"), "", "#/definitions/l/properties/v"},
	}
	for _, bound := range [][3]string{
		{"string", "minLength", "maxLength"}, {"number", "minimum", "maximum"}, {"integer", "exclusiveMinimum", "exclusiveMaximum"},
		{"array", "minItems", "maxItems"}, {"object", "minProperties", "maxProperties"},
	} {
		plain := `"type":"` + bound[0] + `"`
		low, high := plain+`,"`+bound[1]+`":`, plain+`,"`+bound[2]+`":`
		changes = append(changes, change{low + "2", low + "1", "", stricter}, change{low + "2", plain, "", stricter},
			change{high + "1", high + "2", "", stricter}, change{high + "1", plain, "", stricter})
	}
	wantVerdicts(t, JSON, func(keywords string) string { return "{" + keywords + "}" }, changes)
}

// While x is compared, y is found readable if x is. It must be compared again once x is not.
func TestJSONCompatibilityForgetsWhatRestedOnAFailure(t *testing.T) {
	schema := func(kind, first string) *Schema {
		return parse(t, JSON, `{"properties":{"a":{"anyOf":[{"$ref":"#/definitions/x"}`+first+`]},"b":{"$ref":"#/definitions/y"}},"definitions":{
			"x":{"properties":{"p":{"$ref":"#/definitions/y"},"q":{"type":"`+kind+`"}}},"y":{"properties":{"x":{"$ref":"#/definitions/x"}}}}}`)
	}
	wantReasons(t, "the circle", schema("string", `,{"type":"object"}`).CanRead(schema("number", "")), "#/definitions/x/properties/q")
}
