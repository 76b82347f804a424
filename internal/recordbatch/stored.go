package recordbatch

import (
	"encoding/binary"
	"fmt"
	"math"
)

// CheckStored checks a batch that another cluster has stored: it is Parse for data that holds one
// batch, and also reads every record. Compaction may have removed any of them.
func CheckStored(data []byte) (Batch, error) {
	b, rest, err := Parse(data)
	if err != nil {
		return nil, err
	}
	switch count, offsets := int64(b.RecordCount()), int64(b.LastOffsetDelta())+1; {
	case len(rest) > 0:
		return nil, fmt.Errorf("%w: %d bytes follow it", ErrCorrupt, len(rest))
	case count < 0 || offsets < max(count, 1) || offsets > math.MaxInt32:
		return nil, fmt.Errorf("%w: the batch declares %d records and %d offsets", ErrInvalidRecord, count, offsets)
	case b.IsTransactional() && b.ProducerID() < 0, b.IsControl() && (!b.IsTransactional() || count != 1 || offsets != 1):
		return nil, fmt.Errorf("%w: a transaction needs a producer ID, and a marker is one record of a transaction", ErrInvalidRecord)
	}
	err = b.withRecords(func(records []byte) error {
		var raw rawRecord
		at, last := 0, int32(-1)
		for i := range int(b.RecordCount()) {
			if at = raw.read(records, at); at == failed {
				return &RecordError{i, errMalformed}
			}
			if raw.offsetDelta <= last || raw.offsetDelta > b.LastOffsetDelta() {
				return &RecordError{i, fmt.Errorf("%w: its offset is out of order", ErrInvalidRecord)}
			}
			last = raw.offsetDelta
		}
		if at != len(records) {
			return fmt.Errorf("%w: %d bytes follow the last record", ErrInvalidRecord, len(records)-at)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return b, nil
}

// ClearProducer makes the batch one of no producer and no transaction, and fixes the checksum.
func (b Batch) ClearProducer() {
	if b.ProducerID() < 0 {
		return
	}
	be.PutUint16(b[attributesAt:], b.attributes()&^transactionalBit)
	for at := producerIDAt; at < recordCountAt; at++ {
		b[at] = 0xff // The ID, the epoch and the sequence are each -1.
	}
	b.seal()
}

// WithHeader returns a new batch in which each record has one more header, after its own. The error
// is ErrTooLarge if the records would then expand past MaxDecompressedBytes.
func (b Batch) WithHeader(header Header) (Batch, error) {
	added := appendBytes(append(binary.AppendVarint(nil, int64(len(header.Key))), header.Key...), header.Value)
	var grown Batch
	err := b.withRecords(func(records []byte) error {
		count := int(b.RecordCount())
		most := len(records) + count*(len(added)+2) // A record's length and its count of headers may each take another byte.
		if most > MaxDecompressedBytes {
			return errExpandsTooFar
		}
		var (
			raw     rawRecord
			headers []byte
		)
		body := make([]byte, 0, most)
		for i, at := 0, 0; i < count; i++ {
			if at = raw.read(records, at); at == failed {
				return &RecordError{i, errMalformed}
			}
			headers = append(append(headers[:0], raw.headers...), added...)
			raw.headers, raw.headerCount = headers, raw.headerCount+1
			body = appendRecord(body, &raw)
		}
		grown = b.rebuilt(b.Codec(), defaultLevel, body)
		return nil
	})
	return grown, err
}
