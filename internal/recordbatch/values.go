package recordbatch

import (
	"bytes"
	"errors"
	"sync"
)

var (
	copies = sync.Pool{New: func() any { return new([]byte) }}
	// holdingLarge is the one place for a copy of more than ordinaryBytes.
	holdingLarge = make(chan struct{}, 1)
)

// Values calls use with each record's index, its value and its last header of that name, which is
// nil if it has none. They last until use returns. It may take its time, because it holds no place
// among the decoders: so the caller bounds how many calls run at once. Nothing is allocated per record.
func (b Batch) Values(header string, use func(index int, value, header []byte) error) error {
	if b.Codec() == None {
		return b.values(b[HeaderBytes:], header, use)
	}
	records := copies.Get().(*[]byte)
	defer func() {
		if cap(*records) <= maxPooledBytes {
			copies.Put(records)
		}
	}()
	keep := func(scratch []byte) error {
		*records = append((*records)[:0], scratch...)
		return nil
	}
	err := b.withOrdinaryRecords(keep)
	if errors.Is(err, errExpandsTooFar) {
		holdingLarge <- struct{}{}
		defer func() { <-holdingLarge }()
		err = b.withRecords(keep)
	}
	if err != nil {
		return err
	}
	return b.values(*records, header, use)
}

func (b Batch) values(records []byte, header string, use func(index int, value, header []byte) error) error {
	var raw rawRecord
	at := 0
	for i := range int(b.RecordCount()) {
		if at = raw.read(records, at); at == failed {
			return &RecordError{Index: i, Err: errMalformed}
		}
		if err := use(i, raw.value, raw.header(header)); err != nil {
			return err
		}
	}
	return nil
}

func (r *rawRecord) header(name string) (found []byte) {
	at := 0
	for range r.headerCount {
		var key, value []byte
		key, at = readBytes(r.headers, at)
		if value, at = readBytes(r.headers, at); bytes.Equal(key, []byte(name)) {
			found = value
		}
	}
	return found
}
