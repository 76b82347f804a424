package kafkaproto

import (
	"encoding/binary"
	"errors"
	"math"
)

var (
	errMalformed       = errors.New("a field runs past the end of the frame")
	errTooManyElements = errors.New("too many array elements and tagged fields")
)

// A layout is just enough of a request's schema to count its elements without
// decoding it. kmsg allocates for every element and tag that a request claims,
// up to a hundred times their size on the wire.
type layout []field

type fieldKind uint8

const (
	kindFixed    fieldKind = iota // size bytes.
	kindString                    // Nullable or not.
	kindBytes                     // Nullable or not.
	kindValues                    // An array of inner[0], with no tags of their own.
	kindStructs                   // An array of inner.
	kindNullable                  // A struct of inner, after a byte that says whether it is there.
	kindTagged                    // A tagged struct, whose own tags kmsg also decodes. size is the tag.
)

type field struct {
	kind        fieldKind
	size        int
	first, last int16 // The versions that have the field.
	inner       layout
}

var (
	fieldInt8   = newField(kindFixed, 1)
	fieldInt16  = newField(kindFixed, 2)
	fieldInt32  = newField(kindFixed, 4)
	fieldInt64  = newField(kindFixed, 8)
	fieldUUID   = newField(kindFixed, 16)
	fieldString = newField(kindString, 0)
	fieldBytes  = newField(kindBytes, 0)
)

func newField(kind fieldKind, size int, inner ...field) field {
	return field{kind: kind, size: size, last: math.MaxInt16, inner: inner}
}

func valuesOf(value field) field           { return newField(kindValues, 0, value) }
func structsOf(inner ...field) field       { return newField(kindStructs, 0, inner...) }
func nullable(inner ...field) field        { return newField(kindNullable, 0, inner...) }
func tagged(tag int, inner ...field) field { return newField(kindTagged, tag, inner...) }

func (f field) since(version int16) field { f.first = version; return f }
func (f field) until(version int16) field { f.last = version; return f }

// A walker steps over a request. After the first error every step does nothing.
type walker struct {
	rest     []byte
	version  int16
	flexible bool
	elements int
	limit    int
	err      error
}

func (w *walker) fail(err error) {
	if w.err == nil {
		w.err = err
	}
	w.rest = nil
}

func (w *walker) take(n int) []byte {
	if n > len(w.rest) {
		w.fail(errMalformed)
		return nil
	}
	taken := w.rest[:n]
	w.rest = w.rest[n:]
	return taken
}

func (w *walker) uvarint() int {
	value, n := binary.Uvarint(w.rest)
	if n <= 0 || n > binary.MaxVarintLen32 || value > math.MaxInt32 {
		w.fail(errMalformed)
		return 0
	}
	w.rest = w.rest[n:]
	return int(value)
}

// length reads a length that takes width bytes unless it is compact. Null is 0.
func (w *walker) length(width int) int {
	if w.flexible {
		return max(w.uvarint()-1, 0)
	}
	switch b := w.take(width); len(b) {
	case 2:
		return max(int(int16(binary.BigEndian.Uint16(b))), 0)
	case 4:
		return max(int(int32(binary.BigEndian.Uint32(b))), 0)
	}
	return 0
}

// count adds n elements, and returns how many of them are to be walked.
func (w *walker) count(n int) int {
	if n > len(w.rest) {
		w.fail(errMalformed)
	} else if w.elements += n; w.elements > w.limit {
		w.fail(errTooManyElements)
	}
	if w.err != nil {
		return 0
	}
	return n
}

// walk steps over one struct and its tags.
func (w *walker) walk(fields layout) {
	for i := range fields {
		if f := &fields[i]; f.first <= w.version && w.version <= f.last {
			w.step(f)
		}
	}
	if w.flexible {
		w.walkTags(fields)
	}
}

func (w *walker) step(f *field) {
	switch f.kind {
	case kindFixed:
		w.take(f.size)
	case kindString:
		w.take(w.length(2))
	case kindBytes:
		w.take(w.length(4))
	case kindValues:
		for n := w.count(w.length(4)); n > 0 && w.err == nil; n-- {
			w.step(&f.inner[0])
		}
	case kindStructs:
		for n := w.count(w.length(4)); n > 0 && w.err == nil; n-- {
			w.walk(f.inner)
		}
	case kindNullable:
		if present := w.take(1); len(present) == 1 && int8(present[0]) != -1 {
			w.walk(f.inner)
		}
	case kindTagged:
	}
}

func (w *walker) walkTags(fields layout) {
	for n := w.count(w.uvarint()); n > 0 && w.err == nil; n-- {
		tag := w.uvarint()
		value := w.take(w.uvarint())
		for i := range fields {
			if f := &fields[i]; f.kind == kindTagged && f.size == tag {
				after := w.rest
				w.rest = value
				w.walk(f.inner)
				w.rest = after
			}
		}
	}
}
