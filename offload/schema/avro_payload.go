package schema

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/hamba/avro/v2"
)

// avroReader walks Avro's binary encoding, and writes it as JSON if asked to.
type avroReader struct {
	rest  []byte
	steps int

	writing bool
	out     []byte
	maxOut  int
}

func (t *avroType) validate(payload []byte) error {
	r := avroReader{rest: payload, steps: stepsFor(payload)}
	return r.whole(t)
}

func (t *avroType) appendJSON(dst, payload []byte) ([]byte, error) {
	r := avroReader{rest: payload, steps: stepsFor(payload), writing: true, out: dst, maxOut: len(dst) + jsonBytesFor(payload)}
	err := r.whole(t)
	return r.out, err
}

func (r *avroReader) whole(t *avroType) error {
	if err := r.value(t, 0); err != nil {
		return err
	}
	if len(r.rest) > 0 {
		return fmt.Errorf("the payload has %d bytes after its value", len(r.rest))
	}
	return nil
}

func (r *avroReader) write(text string) {
	if r.writing {
		r.out = append(r.out, text...)
	}
}

func (r *avroReader) long() (int64, error) {
	n, size := binary.Varint(r.rest)
	switch {
	case size == 0:
		return 0, errTruncated
	case size < 0:
		return 0, errors.New("a number has more than 64 bits")
	}
	r.rest = r.rest[size:]
	return n, nil
}

func (r *avroReader) take(n int64) (taken []byte, err error) {
	switch {
	case n < 0:
		return nil, errors.New("a length is negative")
	case n > int64(len(r.rest)):
		return nil, errTruncated
	}
	taken, r.rest = r.rest[:n], r.rest[n:]
	return taken, nil
}

func (r *avroReader) sized() ([]byte, error) {
	n, err := r.long()
	if err != nil {
		return nil, err
	}
	return r.take(n)
}

func (r *avroReader) index(t *avroType, count int) (int64, error) {
	n, err := r.long()
	if err == nil && (n < 0 || n >= int64(count)) {
		err = fmt.Errorf("the %s has no index %d", t, n)
	}
	return n, err
}

func (r *avroReader) value(t *avroType, depth int) error {
	switch r.steps--; {
	case r.steps < 0:
		return errTooMuchWork
	case len(r.out) > r.maxOut:
		return errTooLongAsText
	}
	switch t.kind {
	case avro.Null:
		r.write("null")
		return nil
	case avro.String:
		_, err := r.text()
		return err
	case avro.Int, avro.Long:
		return r.integer(t)
	case avro.Union:
		n, err := r.index(t, len(t.branches))
		if err != nil {
			return err
		}
		return r.value(t.branches[n], depth)
	case avro.Enum:
		n, err := r.index(t, len(t.symbols))
		if err == nil && r.writing {
			r.out = appendString(r.out, t.symbols[n])
		}
		return err
	case avro.Boolean, avro.Float, avro.Double:
		return r.fixedWidth(t.kind)
	case avro.Bytes, avro.Fixed:
		return r.binary(t)
	}
	if depth == maxPayloadDepth {
		return errTooDeep
	}
	if t.kind == avro.Record {
		return r.record(t, depth+1)
	}
	return r.blocks(t, depth+1)
}

func (r *avroReader) text() ([]byte, error) {
	text, err := r.sized()
	switch {
	case err != nil:
		return nil, err
	case !utf8.Valid(text):
		return nil, errNotUTF8
	case r.writing:
		r.out = appendString(r.out, text)
	}
	return text, nil
}

func (r *avroReader) integer(t *avroType) error {
	n, err := r.long()
	if err == nil && t.kind == avro.Int && n != int64(int32(n)) {
		err = fmt.Errorf("%d is too large for an int", n)
	}
	if err != nil || !r.writing {
		return err
	}
	written := false
	if ticks := t.ticksPerSecond(); ticks > 0 {
		r.out, written = appendTime(r.out, n/ticks, n%ticks*(1e9/ticks), time.RFC3339Nano)
	} else if t.logical == string(avro.Date) {
		r.out, written = appendTime(r.out, n*secondsPerDay, 0, time.DateOnly)
	}
	if !written {
		r.out = strconv.AppendInt(r.out, n, 10)
	}
	return nil
}

func (r *avroReader) fixedWidth(kind avro.Type) error {
	width := int64(1)
	switch kind {
	case avro.Float:
		width = 4
	case avro.Double:
		width = 8
	}
	data, err := r.take(width)
	switch {
	case err != nil:
	case width == 1 && data[0] > 1:
		err = fmt.Errorf("%d is not a boolean", data[0])
	case !r.writing:
	case width == 1:
		r.out = strconv.AppendBool(r.out, data[0] == 1)
	case width == 4:
		r.out = appendFloat(r.out, float64(math.Float32frombits(binary.LittleEndian.Uint32(data))), 32)
	default:
		r.out = appendFloat(r.out, math.Float64frombits(binary.LittleEndian.Uint64(data)), 64)
	}
	return err
}

func (r *avroReader) binary(t *avroType) (err error) {
	var data []byte
	if t.kind == avro.Fixed {
		data, err = r.take(int64(t.size))
	} else {
		data, err = r.sized()
	}
	switch {
	case err != nil || !r.writing:
	case t.precision > 0:
		r.out = appendDecimal(r.out, data, t.scale)
	default:
		r.out = appendBytes(r.out, data)
	}
	return err
}

func (r *avroReader) record(t *avroType, depth int) error {
	r.write("{")
	for i := range t.fields {
		field := &t.fields[i]
		if r.writing {
			if i > 0 {
				r.write(",")
			}
			r.out = append(appendString(r.out, field.name), ':')
		}
		if err := r.value(field.of, depth); err != nil {
			return inside(field.name, err)
		}
	}
	r.write("}")
	return nil
}

// blocks reads an array or a map. A block with a negative count also says how many bytes it has.
func (r *avroReader) blocks(t *avroType, depth int) error {
	brackets := "[]"
	if t.kind == avro.Map {
		brackets = "{}"
	}
	r.write(brackets[:1])
	for index := 0; ; {
		count, err := r.long()
		if err != nil || count == 0 {
			r.write(brackets[1:])
			return err
		}
		sized, size := count < 0, int64(0)
		if sized {
			if size, err = r.long(); err != nil {
				return err
			}
			count = -max(count, -math.MaxInt64)
		}
		before := len(r.rest)
		for range count {
			if err := r.item(t, index, depth); err != nil {
				return err
			}
			index++
		}
		if sized && size != int64(before-len(r.rest)) {
			return fmt.Errorf("a block says that it has %d bytes, and has %d", size, before-len(r.rest))
		}
	}
}

func (r *avroReader) item(t *avroType, index, depth int) error {
	if index > 0 {
		r.write(",")
	}
	if t.kind == avro.Array {
		if err := r.value(t.items, depth); err != nil {
			return insideItem(index, err)
		}
		return nil
	}
	key, err := r.text()
	if err != nil {
		return err
	}
	r.write(":")
	if err := r.value(t.items, depth); err != nil {
		return inside(string(key), err)
	}
	return nil
}
