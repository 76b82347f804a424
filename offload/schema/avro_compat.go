package schema

import (
	"cmp"
	"slices"

	"github.com/hamba/avro/v2"
)

// avroPromotions has what a reader may take each of a writer's types as.
var avroPromotions = map[avro.Type][]avro.Type{
	avro.Int:    {avro.Long, avro.Float, avro.Double},
	avro.Long:   {avro.Float, avro.Double},
	avro.Float:  {avro.Double},
	avro.String: {avro.Bytes},
	avro.Bytes:  {avro.String},
}

// avroResolution applies the specification's "Schema Resolution" to every value that a writer may
// write. The library's checker is not used: it takes types that differ only in defaults or aliases
// for the same, ignores decimals, and tries branches of a union that a reader would not.
type avroResolution struct {
	effort
	reasons
	begun map[[2]*avroType]bool
}

func (t *avroType) canRead(writer language) []string {
	r := avroResolution{begun: map[[2]*avroType]bool{}}
	r.resolve(cmp.Or(t.name, "the schema"), t, writer.(*avroType))
	return r.verdict(r.reasons)
}

func (r *avroResolution) resolve(where string, reader, writer *avroType) {
	pair := [2]*avroType{reader, writer}
	if !r.spend(1) || r.begun[pair] {
		return
	}
	r.begun[pair] = true
	r.depth++
	defer func() { r.depth-- }()
	switch {
	case writer.kind == avro.Union:
		for _, branch := range writer.branches {
			r.resolve(where, reader, branch)
		}
	case reader.kind == avro.Union:
		if branch := r.branchFor(reader, writer); branch != nil {
			r.resolve(where, branch, writer)
		} else {
			r.addf(where, "the reader's union has no branch for the writer's %s", writer)
		}
	case !r.matches(reader, writer):
		if reader.kind == avro.Fixed && writer.kind == avro.Fixed && reader.size != writer.size {
			r.addf(where, "the reader's %s has %d bytes, and the writer's has %d", reader, reader.size, writer.size)
		} else {
			r.addf(where, "the reader's %s cannot read the writer's %s", reader, writer)
		}
	case reader.items != nil:
		r.resolve(where, reader.items, writer.items)
	case reader.kind == avro.Enum && !reader.enumDefault:
		r.symbols(where, reader, writer)
	case reader.kind == avro.Record:
		r.fields(reader, writer)
	}
}

// branchFor picks the first branch that matches. As readers do, it prefers the writer's own type.
func (r *avroResolution) branchFor(union, writer *avroType) (first *avroType) {
	r.spend(len(union.branches) / 16)
	for _, branch := range union.branches {
		if r.matches(branch, writer) {
			if branch.kind == writer.kind && branch.name == writer.name {
				return branch
			}
			first = cmp.Or(first, branch)
		}
	}
	return first
}

// matches leaves the items of arrays and maps to the caller.
func (r *avroResolution) matches(reader, writer *avroType) bool {
	switch {
	case reader.kind != writer.kind:
		return slices.Contains(avroPromotions[writer.kind], reader.kind)
	case reader.size != writer.size:
		return false
	case reader.precision > 0 && writer.precision > 0 && (reader.precision != writer.precision || reader.scale != writer.scale):
		return false
	}
	namespace, name := splitName(reader.name)
	_, written := splitName(writer.name)
	return name == written || r.spend(len(reader.aliases)) && slices.ContainsFunc(reader.aliases, func(alias string) bool {
		return qualify(alias, namespace) == writer.name
	})
}

func (r *avroResolution) symbols(where string, reader, writer *avroType) {
	r.spend(len(reader.symbols) + len(writer.symbols))
	known := make(map[string]bool, len(reader.symbols))
	for _, symbol := range reader.symbols {
		known[symbol] = true
	}
	for _, symbol := range writer.symbols {
		if !known[symbol] {
			r.addf(where, "the reader's %s lacks the symbol %s, and has no default", reader, symbol)
		}
	}
}

func (r *avroResolution) fields(reader, writer *avroType) {
	r.spend(len(writer.fields))
	written := make(map[string]*avroType, len(writer.fields))
	for _, field := range writer.fields {
		written[field.name] = field.of
	}
	for _, field := range reader.fields {
		if !r.spend(1 + len(field.aliases) + len(field.name)/64) {
			return
		}
		source := written[field.name]
		for _, alias := range field.aliases {
			source = cmp.Or(source, written[alias])
		}
		if where := reader.name + "." + field.name; source != nil {
			r.resolve(where, field.of, source)
		} else if !field.hasDefault {
			r.addf(where, "the reader's field has no default, and the writer lacks it")
		}
	}
}
