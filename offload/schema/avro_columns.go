package schema

import (
	"iter"

	"github.com/hamba/avro/v2"
)

func (t *avroType) root([]byte) (Root, error) { return t, nil }

// Columns implements Root.
func (t *avroType) Columns() []Column { return flatten(t.withoutNull(), (*avroType).describe) }

// withoutNull returns the one type besides null that a union has, if so.
func (t *avroType) withoutNull() *avroType {
	switch b := t.branches; {
	case len(b) == 1 || len(b) == 2 && b[1].kind == avro.Null:
		return b[0]
	case len(b) == 2 && b[0].kind == avro.Null:
		return b[1]
	}
	return t
}

var avroKinds = map[avro.Type]Kind{
	avro.Boolean: KindBoolean, avro.Int: KindLong, avro.Long: KindLong, avro.Float: KindDouble, avro.Double: KindDouble,
	avro.String: KindString, avro.Enum: KindString, avro.Bytes: KindBytes, avro.Fixed: KindBytes,
}

func (t *avroType) describe() (Column, iter.Seq2[string, *avroType]) {
	switch {
	case t.kind == avro.Record:
		return Column{}, func(yield func(string, *avroType) bool) {
			for _, field := range t.fields {
				if !yield(field.name, field.of.withoutNull()) {
					return
				}
			}
		}
	case t.precision > MaxDecimalDigits:
		return Column{Kind: KindString}, nil
	case t.precision > 0:
		return Column{Kind: KindDecimal, Scale: t.scale}, nil
	case t.logical == string(avro.Date):
		return Column{Kind: KindDate}, nil
	case t.ticksPerSecond() > 0:
		return Column{Kind: KindTimestamp}, nil
	}
	return Column{Kind: avroKinds[t.kind]}, nil
}
