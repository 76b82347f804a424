package recordbatch

import "slices"

const (
	// deleteHorizonBit says that the first timestamp is the batch's delete horizon.
	deleteHorizonBit = 0x40
	// NoHorizon is the delete horizon of a batch that has none.
	NoHorizon = -1
)

// DeleteHorizon is when compaction may remove the batch's tombstones or its marker, or NoHorizon.
func (b Batch) DeleteHorizon() int64 {
	if b.attributes()&deleteHorizonBit == 0 {
		return NoHorizon
	}
	return b.FirstTimestamp()
}

// Filter returns the batch with only the records that keep accepts: nil if there are none, and b
// itself if nothing changes. The range of offsets, the producer, the codec and each record stay as
// they are. The result has the given delete horizon if a tombstone or a marker is left in it.
//
// Keep is not shown headers, and must neither block nor hold on to a record.
func (b Batch) Filter(keep func(Record) bool, horizonMs int64) (filtered Batch, err error) {
	err = b.withRecords(func(records []byte) error {
		var (
			raw       rawRecord
			kept      []int32 // Positions.
			deletable = b.IsControl()
		)
		for i, at := 0, 0; i < int(b.RecordCount()); i++ {
			next := raw.read(records, at)
			if next == failed {
				return &RecordError{Index: i, Err: errMalformed}
			}
			if keep(Record{Offset: b.BaseOffset() + int64(raw.offsetDelta), Timestamp: b.timestampOf(&raw), Key: raw.key, Value: raw.value}) {
				kept, deletable = append(kept, int32(at)), deletable || raw.value == nil
			}
			at = next
		}
		if !deletable {
			horizonMs = NoHorizon
		}
		switch {
		case len(kept) == 0:
		case len(kept) == int(b.RecordCount()) && horizonMs == b.DeleteHorizon():
			filtered = b
		default:
			filtered = b.withOnly(records, kept, horizonMs)
		}
		return nil
	})
	return filtered, err
}

// withOnly encodes the records at some positions again, with their times counted from a new base.
func (b Batch) withOnly(records []byte, positions []int32, horizonMs int64) Batch {
	var raw rawRecord
	baseMs, attributes := horizonMs, b.attributes()|deleteHorizonBit
	if horizonMs == NoHorizon {
		raw.read(records, int(positions[0]))
		baseMs, attributes = b.FirstTimestamp()+raw.timestampDelta, attributes&^deleteHorizonBit
	}
	var body []byte
	greatestMs := int64(NoTimestamp)
	for _, at := range positions {
		raw.read(records, int(at))
		greatestMs = max(greatestMs, b.timestampOf(&raw))
		raw.timestampDelta += b.FirstTimestamp() - baseMs
		body = appendRecord(body, &raw)
	}
	return b.headerWith(attributes, baseMs, greatestMs, len(positions)).rebuilt(b.Codec(), defaultLevel, body)
}

// Emptied returns a batch with b's range of offsets and no records, which tells a consumer to move
// past them. It belongs to no transaction, since some clients fail on a marker with no record.
func (b Batch) Emptied() Batch {
	empty := b.headerWith(0, NoTimestamp, NoTimestamp, 0)
	empty.seal()
	return empty
}

// Holding returns an uncompressed batch with b's range of offsets and other records, which have
// their own offsets in that range, and no headers.
func (b Batch) Holding(records []Record) Batch {
	if len(records) == 0 {
		return b.Emptied()
	}
	var body []byte
	firstMs, greatestMs := records[0].Timestamp, int64(NoTimestamp)
	for _, record := range records {
		greatestMs = max(greatestMs, record.Timestamp)
		body = appendRecord(body, &rawRecord{
			timestampDelta: record.Timestamp - firstMs, offsetDelta: int32(record.Offset - b.BaseOffset()), key: record.Key, value: record.Value,
		})
	}
	return b.headerWith(0, firstMs, greatestMs, len(records)).rebuilt(None, defaultLevel, body)
}

func (b Batch) headerWith(attributes uint16, firstMs, greatestMs int64, records int) Batch {
	header := slices.Clone(b[:HeaderBytes])
	be.PutUint16(header[attributesAt:], attributes)
	be.PutUint64(header[firstTimestampAt:], uint64(firstMs))
	be.PutUint64(header[maxTimestampAt:], uint64(greatestMs))
	be.PutUint32(header[recordCountAt:], uint32(records))
	return header
}
