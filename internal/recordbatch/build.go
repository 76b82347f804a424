package recordbatch

import "encoding/binary"

// Producer identifies an idempotent producer, and the sequence number of a batch's first record.
type Producer struct {
	ID       int64
	Epoch    int16
	Sequence int32
}

// BuildOptions says what a built batch's header holds besides offsets and times.
type BuildOptions struct {
	Codec         Codec
	Producer      *Producer // Nil for none.
	Transactional bool
	Control       bool
}

// Build encodes records as one batch. It ignores their offsets, and numbers them from 0.
func Build(records []Record, options BuildOptions) Batch {
	first, greatest := int64(NoTimestamp), int64(NoTimestamp)
	if len(records) > 0 {
		first = records[0].Timestamp
	}
	var body, headers []byte
	for i, record := range records {
		headers = headers[:0]
		for _, header := range record.Headers {
			headers = append(binary.AppendVarint(headers, int64(len(header.Key))), header.Key...)
			headers = appendBytes(headers, header.Value)
		}
		body = appendRecord(body, &rawRecord{
			timestampDelta: record.Timestamp - first,
			offsetDelta:    int32(i),
			key:            record.Key,
			value:          record.Value,
			headerCount:    len(record.Headers),
			headers:        headers,
		})
		greatest = max(greatest, record.Timestamp)
	}

	producer := Producer{ID: -1, Epoch: -1, Sequence: -1}
	if options.Producer != nil {
		producer = *options.Producer
	}
	var attributes uint16
	if options.Transactional {
		attributes |= transactionalBit
	}
	if options.Control {
		attributes |= controlBit
	}
	header := make(Batch, HeaderBytes)
	header.SetLeaderEpoch(-1)
	header[magicAt] = magic
	be.PutUint16(header[attributesAt:], attributes)
	be.PutUint32(header[lastOffsetDeltaAt:], uint32(len(records)-1))
	be.PutUint64(header[firstTimestampAt:], uint64(first))
	be.PutUint64(header[maxTimestampAt:], uint64(greatest))
	be.PutUint64(header[producerIDAt:], uint64(producer.ID))
	be.PutUint16(header[producerEpochAt:], uint16(producer.Epoch))
	be.PutUint32(header[baseSequenceAt:], uint32(producer.Sequence))
	be.PutUint32(header[recordCountAt:], uint32(len(records)))
	return header.rebuilt(options.Codec, defaultLevel, body)
}

// rebuilt returns a new batch with b's header and the given records.
func (b Batch) rebuilt(codec Codec, level int, records []byte) Batch {
	out := Batch(appendCompressed(b[:HeaderBytes:HeaderBytes], codec, level, records))
	be.PutUint16(out[attributesAt:], b.attributes()&^codecMask|uint16(codec))
	out.seal()
	return out
}

// renumbered returns well-formed records again, with offset deltas that count from 0.
func renumbered(records []byte) []byte {
	out := make([]byte, 0, len(records))
	var raw rawRecord
	for i, at := int32(0), 0; at < len(records); i++ {
		at = raw.read(records, at)
		raw.offsetDelta = i
		out = appendRecord(out, &raw)
	}
	return out
}

func appendRecord(dst []byte, r *rawRecord) []byte {
	size := 1 + varintSize(r.timestampDelta) + varintSize(int64(r.offsetDelta)) +
		bytesSize(r.key) + bytesSize(r.value) + varintSize(int64(r.headerCount)) + len(r.headers)
	dst = append(binary.AppendVarint(dst, int64(size)), 0)
	dst = binary.AppendVarint(dst, r.timestampDelta)
	dst = binary.AppendVarint(dst, int64(r.offsetDelta))
	dst = appendBytes(appendBytes(dst, r.key), r.value)
	return append(binary.AppendVarint(dst, int64(r.headerCount)), r.headers...)
}

func appendBytes(dst, field []byte) []byte {
	if field == nil {
		return binary.AppendVarint(dst, -1)
	}
	return append(binary.AppendVarint(dst, int64(len(field))), field...)
}

// bytesSize also holds for null, whose length takes one byte as that of an empty field does.
func bytesSize(field []byte) int { return varintSize(int64(len(field))) + len(field) }

func varintSize(value int64) int {
	var scratch [binary.MaxVarintLen64]byte
	return binary.PutVarint(scratch[:], value)
}
