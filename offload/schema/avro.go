package schema

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/hamba/avro/v2"
)

// avroType is a type with its names resolved, so it may contain itself.
type avroType struct {
	kind    avro.Type // Never Ref or Error.
	name    string    // The full name of a record, an enum or a fixed.
	aliases []string  // As they were written.

	fields      []avroField
	branches    []*avroType // Of a union.
	items       *avroType   // Of an array or a map.
	symbols     []string
	enumDefault bool
	size        int // Of a fixed.

	logical          string
	precision, scale int // Of a decimal.
}

type avroField struct {
	name       string
	aliases    []string
	of         *avroType
	hasDefault bool
}

// avroParser parses a schema's references and then the schema, with names that only they share.
type avroParser struct {
	cache    avro.SchemaCache
	defined  map[string]*tree
	built    map[avro.Schema]*avroType
	defaults []avroDefault
	values   int
	effort   effort
}

type avroDefault struct {
	record *avroType
	field  int
	value  *tree
}

func parseAvro(text string, imports []imported) (parsed, error) {
	p := &avroParser{defined: map[string]*tree{}, built: map[avro.Schema]*avroType{}}
	for _, i := range imports {
		if _, _, err := p.parse(i.text); err != nil {
			return parsed{}, i.wrap(err)
		}
	}
	inherited := maps.Clone(p.defined)
	root, document, err := p.parse(text)
	if err != nil {
		return parsed{}, err
	}
	// Neither can fail where the bare form did not.
	canonical, _ := (&avroWriter{form: avroCanonical, defined: maps.Clone(inherited)}).text(document)
	normalized, _ := (&avroWriter{form: avroNormalized, defined: inherited}).text(document)
	return parsed{language: root, canonical: canonical, normalized: normalized}, nil
}

func (p *avroParser) parse(text string) (*avroType, *tree, error) {
	document, err := readTree([]byte(text), maxTextDepth, &p.values, maxElements)
	if err != nil {
		return nil, nil, err
	}
	bare, err := (&avroWriter{form: avroBare, defined: p.defined}).text(&document)
	if err != nil {
		return nil, nil, err
	}
	schema, err := avro.ParseWithCache(bare, "", &p.cache)
	if err != nil {
		return nil, nil, errors.New(strings.NewReplacer("avro: ", "", `"`+noNamespace, `"`).Replace(err.Error()))
	}
	p.defaults = nil
	root, err := p.build(schema)
	if err != nil {
		return nil, nil, err
	}
	for _, d := range p.defaults {
		if field := d.record.fields[d.field]; !p.isValue(d.value, field.of) {
			if !p.effort.spend(0) {
				return nil, nil, fmt.Errorf("checking the defaults takes more than %d steps", maxCompareSteps)
			}
			return nil, nil, fmt.Errorf("the default of %s.%s is not a value of its type, %s", d.record.name, field.name, field.of)
		}
	}
	return root, &document, nil
}

func (p *avroParser) build(schema avro.Schema) (t *avroType, err error) {
	if ref, ok := schema.(*avro.RefSchema); ok {
		schema = ref.Schema()
	}
	if t = p.built[schema]; t != nil {
		return t, nil
	}
	t = &avroType{kind: schema.Type()}
	if named, ok := schema.(avro.NamedSchema); ok {
		p.built[schema] = t
		if t.name = named.FullName(); p.defined[t.name] == nil {
			t.name = strings.TrimPrefix(t.name, noNamespace)
		}
		t.aliases = texts(p.defined[t.name].member("aliases"))
	}
	t.setLogical(schema)
	switch s := schema.(type) {
	case *avro.RecordSchema:
		err = p.buildFields(t, s)
	case *avro.UnionSchema:
		err = p.buildBranches(t, s)
	case *avro.ArraySchema:
		t.items, err = p.build(s.Items())
	case *avro.MapSchema:
		t.items, err = p.build(s.Values())
	case *avro.EnumSchema:
		t.symbols, t.enumDefault = s.Symbols(), s.HasDefault()
	case *avro.FixedSchema:
		t.size = s.Size()
	}
	return t, err
}

func (t *avroType) setLogical(schema avro.Schema) {
	if s, ok := schema.(avro.LogicalTypeSchema); ok && s.Logical() != nil {
		t.logical = string(s.Logical().Type())
		if decimal, ok := s.Logical().(*avro.DecimalLogicalSchema); ok {
			t.precision, t.scale = decimal.Precision(), decimal.Scale()
		}
	} else if s, ok := schema.(avro.PropertySchema); ok && t.kind == avro.Long && s.Prop("logicalType") == "timestamp-nanos" {
		t.logical = "timestamp-nanos"
	}
}

func (p *avroParser) buildFields(t *avroType, record *avro.RecordSchema) error {
	t.kind = avro.Record
	written := p.defined[t.name].member("fields").items
	for i, field := range record.Fields() {
		of, err := p.build(field.Type())
		if err != nil {
			return err
		}
		value := written[i].member("default")
		if value != nil {
			p.defaults = append(p.defaults, avroDefault{t, i, value})
		}
		t.fields = append(t.fields, avroField{field.Name(), texts(written[i].member("aliases")), of, value != nil})
	}
	return nil
}

func (p *avroParser) buildBranches(t *avroType, union *avro.UnionSchema) error {
	unnamed := map[avro.Type]bool{}
	for _, schema := range union.Types() {
		branch, err := p.build(schema)
		if err != nil {
			return err
		}
		// The parser lets logical types tell two apart, which the specification does not.
		if branch.name == "" && unnamed[branch.kind] {
			return fmt.Errorf("a union has %s twice", branch.kind)
		}
		unnamed[branch.kind] = true
		t.branches = append(t.branches, branch)
	}
	return nil
}

// texts copies the strings of a list, which would otherwise keep the whole text in memory.
func texts(list *tree) (all []string) {
	if list != nil {
		for _, item := range list.items {
			all = append(all, strings.Clone(item.text))
		}
	}
	return all
}

// isValue reports whether JSON is a default for a type.
func (p *avroParser) isValue(v *tree, t *avroType) bool {
	if !p.effort.spend(1 + len(t.symbols)/16 + len(t.fields)*(1+len(v.items)/16) + len(v.text)/256) {
		return false
	}
	switch t.kind {
	case avro.Null:
		return v.kind == jsonNull
	case avro.Boolean:
		return v.kind == jsonBoolean
	case avro.Int, avro.Long:
		n, err := strconv.ParseInt(v.text, 10, 64)
		return v.kind == jsonNumber && err == nil && (t.kind == avro.Long || n == int64(int32(n)))
	case avro.Float, avro.Double:
		return v.kind == jsonNumber || v.kind == jsonString && slices.Contains([]string{"NaN", "Infinity", "-Infinity"}, v.text)
	case avro.Enum:
		return v.kind == jsonString && slices.Contains(t.symbols, v.text)
	case avro.Union:
		return slices.ContainsFunc(t.branches, func(branch *avroType) bool { return p.isValue(v, branch) })
	case avro.Array, avro.Map:
		return (t.kind == avro.Array && v.kind == jsonArray || t.kind == avro.Map && v.kind == jsonObject) &&
			!slices.ContainsFunc(v.items, func(item tree) bool { return !p.isValue(&item, t.items) })
	case avro.Record:
		return v.kind == jsonObject && !slices.ContainsFunc(t.fields, func(f avroField) bool {
			member := v.member(f.name)
			return member == nil && !f.hasDefault || member != nil && !p.isValue(member, f.of)
		})
	}
	return v.kind == jsonString
}

func (t *avroType) String() string {
	switch {
	case t.precision > 0:
		return fmt.Sprintf("%s decimal(%d,%d)", t.kind, t.precision, t.scale)
	case t.name != "":
		return fmt.Sprintf("%s %s", t.kind, t.name)
	}
	return string(t.kind)
}

// ticksPerSecond is zero unless the type is an instant.
func (t *avroType) ticksPerSecond() int64 {
	switch t.logical {
	case "timestamp-millis":
		return 1e3
	case "timestamp-micros":
		return 1e6
	case "timestamp-nanos":
		return 1e9
	}
	return 0
}
