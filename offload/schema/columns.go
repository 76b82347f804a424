package schema

import (
	"iter"
	"slices"
)

const (
	// maxColumns bounds a Root's columns. Later fields get none.
	maxColumns = 256
	// maxColumnDepth is how many records deep fields become columns of their own.
	maxColumnDepth = 4
	// MaxDecimalDigits is what a decimal column holds.
	MaxDecimalDigits = 38
)

// Kind is the type of a column.
type Kind int

// The kinds, with what [Schema.AppendJSON] writes for each besides null.
const (
	KindJSON      Kind = iota // Anything: lists, maps, unions, and records that recur or lie deep.
	KindBoolean               // true or false.
	KindLong                  // An integer.
	KindDouble                // A number, "NaN", "Infinity" or "-Infinity".
	KindString                // A string.
	KindBytes                 // A string of base64.
	KindDate                  // "2006-01-02".
	KindTimestamp             // A string in RFC 3339.
	KindDecimal               // A number with Scale digits after its point.
)

// Column is one field of the values of a schema, seen as a table.
type Column struct {
	// Path leads through the objects of a value's JSON. It is empty if that is no object.
	Path  []string
	Kind  Kind
	Scale int
}

// Root is the type of a payload: the schema or, in Protobuf, one of its messages. Roots can be
// compared, and be the keys of a map.
type Root interface {
	Columns() []Column
}

// Root returns a payload's type, without checking the payload.
func (s *Schema) Root(payload []byte) (Root, error) { return s.root(payload) }

// flatten makes columns of a type. describe gives a type's column, or the fields of a record.
func flatten[T comparable](root T, describe func(T) (Column, iter.Seq2[string, T])) (columns []Column) {
	var walk func(t T, path []string, within []T)
	walk = func(t T, path []string, within []T) {
		column, fields := describe(t)
		before := len(columns)
		if fields != nil && len(path) < maxColumnDepth && !slices.Contains(within, t) {
			for name, field := range fields {
				if len(columns) == maxColumns {
					return
				}
				walk(field, append(slices.Clip(path), name), append(within, t))
			}
		}
		if len(columns) == before {
			column.Path = path
			columns = append(columns, column)
		}
	}
	walk(root, nil, nil)
	return columns
}
