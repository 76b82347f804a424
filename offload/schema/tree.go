package schema

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

const (
	// A number's exact value takes time and memory in proportion to its digits and its exponent.
	maxNumberBytes = 400
	maxExponent    = 999
)

// jsonKind is a bit, so that a set of them is one too.
type jsonKind uint8

const (
	jsonNull jsonKind = 1 << iota
	jsonBoolean
	jsonInteger // Only a schema says this. A value is a jsonNumber.
	jsonNumber
	jsonString
	jsonArray
	jsonObject
)

var jsonKindNames = []string{"null", "boolean", "integer", "number", "string", "array", "object"}

func (k jsonKind) String() string {
	var names []string
	for i, name := range jsonKindNames {
		if k&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, " or ")
}

// tree is a JSON value that keeps its members' order and its numbers' digits.
type tree struct {
	kind  jsonKind
	name  string // If it is a member of an object.
	text  string // A string's content, or another scalar as it was written.
	items []tree
}

// treeReader builds a tree from text that is known to be JSON.
type treeReader struct {
	rest         string
	open         []tree // The items of the unfinished arrays and objects.
	maxDepth     int
	values, most int
}

// readTree parses JSON. It adds to values, which may not pass most.
func readTree(data []byte, maxDepth int, values *int, most int) (tree, error) {
	if !json.Valid(data) {
		return tree{}, fmt.Errorf("it is not JSON: %w", json.Unmarshal(data, new(json.RawMessage)))
	}
	if !utf8.Valid(data) {
		return tree{}, errors.New("it is not UTF-8")
	}
	r := treeReader{rest: string(data), maxDepth: maxDepth, values: *values, most: most, open: make([]tree, 0, 16)}
	value, err := r.value(0)
	*values = r.values
	return value, err
}

// next passes over all that the order of the tokens already implies.
func (r *treeReader) next() byte {
	for {
		switch c := r.rest[0]; c {
		case ' ', '\t', '\r', '\n', ',', ':':
			r.rest = r.rest[1:]
		default:
			return c
		}
	}
}

func (r *treeReader) value(depth int) (tree, error) {
	if r.values++; r.values > r.most {
		return tree{}, fmt.Errorf("it has more than %d JSON values", r.most)
	}
	switch r.next() {
	case '{':
		return r.container(jsonObject, '}', depth)
	case '[':
		return r.container(jsonArray, ']', depth)
	case '"':
		return tree{kind: jsonString, text: r.quoted()}, nil
	case 'n':
		return tree{kind: jsonNull, text: r.take(len("null"))}, nil
	case 't':
		return tree{kind: jsonBoolean, text: r.take(len("true"))}, nil
	case 'f':
		return tree{kind: jsonBoolean, text: r.take(len("false"))}, nil
	}
	n := 0
	for n < len(r.rest) && strings.IndexByte("0123456789.-+eE", r.rest[n]) >= 0 {
		n++
	}
	number := r.take(n)
	if _, exponent := cutExponent(number); n > maxNumberBytes || exponent > maxExponent || exponent < -maxExponent {
		return tree{}, fmt.Errorf("a number has more than %d characters, or an exponent beyond %d", maxNumberBytes, maxExponent)
	}
	return tree{kind: jsonNumber, text: number}, nil
}

func (r *treeReader) take(n int) (taken string) {
	taken, r.rest = r.rest[:n], r.rest[n:]
	return taken
}

func (r *treeReader) quoted() string {
	end, escaped := 1, false
	for ; r.rest[end] != '"'; end++ {
		if r.rest[end] == '\\' {
			end, escaped = end+1, true
		}
	}
	literal := r.take(end + 1)
	if !escaped {
		return literal[1:end]
	}
	var text string
	_ = json.Unmarshal([]byte(literal), &text) // It is known to be valid.
	return text
}

func (r *treeReader) container(kind jsonKind, closing byte, depth int) (tree, error) {
	if depth == r.maxDepth {
		return tree{}, fmt.Errorf("it is nested more than %d deep", r.maxDepth)
	}
	first := len(r.open)
	for r.take(1); r.next() != closing; {
		var name string
		if kind == jsonObject {
			name = r.quoted()
		}
		item, err := r.value(depth + 1)
		if err != nil {
			return tree{}, err
		}
		item.name = name
		r.open = append(r.open, item)
	}
	r.take(1)
	items := slices.Clone(r.open[first:])
	r.open = r.open[:first]
	return tree{kind: kind, items: items}, nil
}

func cutExponent(number string) (mantissa string, exponent int) {
	for i := range len(number) {
		if number[i]|0x20 == 'e' {
			exponent, _ = strconv.Atoi(number[i+1:]) // Out of range, it is the nearest int.
			return number[:i], exponent
		}
	}
	return number, 0
}

// significant returns a number as digits times a power of ten, with no zero at either end.
func significant(number string) (digits string, exponent int) {
	mantissa, exponent := cutExponent(strings.TrimPrefix(number, "-"))
	whole, fraction, _ := strings.Cut(mantissa, ".")
	all := strings.TrimLeft(whole+fraction, "0")
	if digits = strings.TrimRight(all, "0"); digits == "" {
		return "", 0
	}
	return digits, exponent - len(fraction) + len(all) - len(digits)
}

func (t *tree) isInteger() bool {
	if t.kind != jsonNumber {
		return false
	}
	_, exponent := significant(t.text)
	return exponent >= 0
}

// member returns the last member of a name, or nil. A nil tree has none.
func (t *tree) member(name string) *tree {
	if t != nil && t.kind == jsonObject {
		for i := len(t.items) - 1; i >= 0; i-- {
			if t.items[i].name == name {
				return &t.items[i]
			}
		}
	}
	return nil
}

// stringMember returns a member that is a string, and whether there is one.
func (t *tree) stringMember(name string) (string, bool) {
	if member := t.member(name); member != nil && member.kind == jsonString {
		return member.text, true
	}
	return "", false
}

// treeStyle is how a tree is written. None has spaces.
type treeStyle int

const (
	asWritten treeStyle = iota
	sortedMembers
	// byValue also writes equal numbers alike, so that texts are equal where JSON Schema calls values so.
	byValue
)

func sortedByName(items []tree) []tree {
	return slices.SortedStableFunc(slices.Values(items), func(a, b tree) int { return strings.Compare(a.name, b.name) })
}

func (t *tree) appendTo(dst []byte, style treeStyle) []byte {
	switch {
	case t.kind == jsonString:
		return appendString(dst, t.text)
	case t.kind == jsonNumber && style == byValue:
		digits, exponent := significant(t.text)
		if digits != "" && t.text[0] == '-' {
			dst = append(dst, '-')
		}
		return strconv.AppendInt(append(append(dst, digits...), 'e'), int64(exponent), 10)
	case t.kind < jsonArray:
		return append(dst, t.text...)
	}
	items, brackets := t.items, "[]"
	if t.kind == jsonObject {
		if brackets = "{}"; style != asWritten {
			items = sortedByName(items)
		}
	}
	dst = append(dst, brackets[0])
	for i := range items {
		if i > 0 {
			dst = append(dst, ',')
		}
		if t.kind == jsonObject {
			dst = append(appendString(dst, items[i].name), ':')
		}
		dst = items[i].appendTo(dst, style)
	}
	return append(dst, brackets[1])
}

// plain returns the value as encoding/json would with UseNumber.
func (t *tree) plain() any {
	switch t.kind {
	case jsonObject:
		members := make(map[string]any, len(t.items))
		for i := range t.items {
			members[t.items[i].name] = t.items[i].plain()
		}
		return members
	case jsonArray:
		items := make([]any, len(t.items))
		for i := range t.items {
			items[i] = t.items[i].plain()
		}
		return items
	case jsonString:
		return t.text
	case jsonNumber:
		return json.Number(t.text)
	case jsonBoolean:
		return t.text == "true"
	}
	return nil
}
