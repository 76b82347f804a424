package recordbatch

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"iter"
	"math"
)

// Record is one record. A nil Key or Value is null, which differs from empty.
type Record struct {
	Offset    int64
	Timestamp int64 // Milliseconds, or NoTimestamp.
	Key       []byte
	Value     []byte
	Headers   []Header
}

// Header is one of a record's headers. A nil Value is null.
type Header struct {
	Key   string
	Value []byte
}

// RecordError names the first record of a batch that is at fault.
type RecordError struct {
	Index int // From 0.
	Err   error
}

func (e *RecordError) Error() string { return fmt.Sprintf("record %d: %v", e.Index, e.Err) }

// Unwrap returns the cause, which is an ErrInvalidRecord or an ErrInvalidTimestamp.
func (e *RecordError) Unwrap() error { return e.Err }

// rawRecord is a record that has been checked but not copied. Numbers are zigzag varints, and
// a length of -1 means null:
//
//	length of the rest, attributes (1 byte), timestamp delta, offset delta,
//	key length, key, value length, value,
//	header count, and for each: key length, key, value length, value
type rawRecord struct {
	timestampDelta int64
	offsetDelta    int32
	key, value     []byte
	headerCount    int
	headers        []byte
}

var errMalformed = fmt.Errorf("%w: its fields do not add up to its length", ErrInvalidRecord)

// The readers below take a position and return the next. A position past the end of the data
// means failure, and stays so, which lets a caller check once after many fields.
const failed = math.MaxInt

func readVarlong(data []byte, at int) (value int64, next int) {
	if at >= len(data) {
		return 0, failed
	}
	if first := data[at]; first < 0x80 {
		return int64(first>>1) ^ -int64(first&1), at + 1
	}
	value, n := binary.Varint(data[at:])
	if n <= 0 {
		return 0, failed
	}
	return value, at + n
}

func readVarint(data []byte, at int) (value, next int) {
	if at < len(data) && data[at] < 0x80 {
		return int(data[at]>>1) ^ -int(data[at]&1), at + 1
	}
	wide, next := readVarlong(data, at)
	if next-at > binary.MaxVarintLen32 || wide != int64(int32(wide)) {
		return 0, failed
	}
	return int(wide), next
}

func readBytes(data []byte, at int) (field []byte, next int) {
	size, at := readVarint(data, at)
	if size < 0 {
		return nil, at
	}
	if size > len(data)-at {
		return nil, failed
	}
	return data[at : at+size : at+size], at + size
}

// read decodes the record at a position, and returns the position of the next one, or failed.
func (r *rawRecord) read(records []byte, at int) (next int) {
	body, next := readBytes(records, at)
	r.timestampDelta, at = readVarlong(body, 1)
	offsetDelta, at := readVarint(body, at)
	r.offsetDelta = int32(offsetDelta)
	r.key, at = readBytes(body, at)
	r.value, at = readBytes(body, at)
	r.headerCount, at = readVarint(body, at)
	if at == failed || r.headerCount < 0 {
		return failed
	}
	r.headers = body[at:]
	for range r.headerCount {
		var key []byte
		if key, at = readBytes(body, at); key == nil {
			return failed
		}
		_, at = readBytes(body, at)
	}
	if at != len(body) {
		return failed
	}
	return next
}

func (b Batch) timestampOf(r *rawRecord) int64 {
	if b.IsLogAppendTime() {
		return b.MaxTimestamp()
	}
	return b.FirstTimestamp() + r.timestampDelta
}

func (b Batch) decode(r *rawRecord) Record {
	record := Record{
		Offset:    b.BaseOffset() + int64(r.offsetDelta),
		Timestamp: b.timestampOf(r),
		Key:       r.key,
		Value:     r.value,
	}
	if r.headerCount > 0 {
		record.Headers = make([]Header, r.headerCount)
	}
	at := 0
	for i := range record.Headers {
		var key []byte
		key, at = readBytes(r.headers, at)
		record.Headers[i].Key = string(key)
		record.Headers[i].Value, at = readBytes(r.headers, at)
	}
	return record
}

// Records yields the records in order, and ends after an error. They may be kept, but not
// written to: keys and values alias the batch, or one decompressed copy of it.
func (b Batch) Records() iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		records := []byte(b[HeaderBytes:])
		if b.Codec() != None {
			err := b.withRecords(func(scratch []byte) error {
				records = bytes.Clone(scratch)
				return nil
			})
			if err != nil {
				yield(Record{}, err)
				return
			}
		}
		var raw rawRecord
		at := 0
		for i := range int(b.RecordCount()) {
			if at = raw.read(records, at); at == failed {
				yield(Record{}, &RecordError{Index: i, Err: errMalformed})
				return
			}
			if !yield(b.decode(&raw), nil) {
				return
			}
		}
	}
}

// FindTime returns the first record, from fromOffset on, whose timestamp is timeMs or greater.
func (b Batch) FindTime(timeMs, fromOffset int64) (offset, timestampMs int64, found bool, err error) {
	offset, timestampMs = -1, NoTimestamp
	if b.MaxTimestamp() < timeMs || b.LastOffset() < fromOffset {
		return offset, timestampMs, false, nil
	}
	err = b.withRecords(func(records []byte) error {
		var raw rawRecord
		at := 0
		for i := range int(b.RecordCount()) {
			if at = raw.read(records, at); at == failed {
				return &RecordError{Index: i, Err: errMalformed}
			}
			if own := b.BaseOffset() + int64(raw.offsetDelta); own >= fromOffset && b.timestampOf(&raw) >= timeMs {
				offset, timestampMs, found = own, b.timestampOf(&raw), true
				break
			}
		}
		return nil
	})
	return offset, timestampMs, found, err
}
