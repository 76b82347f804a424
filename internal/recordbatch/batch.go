// Package recordbatch reads, checks and builds Kafka's record batches, format 2.
//
// A Batch is its bytes, so nothing is decoded until it is asked for. The package does no I/O.
// Everything is safe for concurrent use, except that Validate and the setters write to the
// batch, and so must not run beside any other use of it.
package recordbatch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
)

// Each error stands for one of Kafka's error codes.
var (
	// ErrCorrupt means that the framing or the checksum is wrong.
	ErrCorrupt = errors.New("corrupt record batch")
	// ErrInvalidRecord means that a batch arrived intact, but breaks a rule.
	ErrInvalidRecord = errors.New("invalid record")
	// ErrTooLarge means that a batch passes a size limit.
	ErrTooLarge = errors.New("record batch too large")
	// ErrInvalidTimestamp means that the topic does not take a record's timestamp.
	ErrInvalidTimestamp = errors.New("invalid timestamp")
	// ErrUnsupportedMagic means format 0 or 1. From Validate it is also an ErrInvalidRecord,
	// which is Kafka's answer.
	ErrUnsupportedMagic = errors.New("unsupported message format")
	// ErrUnsupportedCodec means that the attributes name no known compression.
	ErrUnsupportedCodec = errors.New("unsupported compression")
)

// The layout of a batch, big-endian. The records follow the header, compressed as a whole.
const (
	baseOffsetAt      = 0  // 8
	lengthAt          = 8  // 4  of all that follows this field
	leaderEpochAt     = 12 // 4
	magicAt           = 16 // 1  the format version
	crcAt             = 17 // 4  CRC-32C of all that follows this field
	attributesAt      = 21 // 2
	lastOffsetDeltaAt = 23 // 4
	firstTimestampAt  = 27 // 8
	maxTimestampAt    = 35 // 8
	producerIDAt      = 43 // 8
	producerEpochAt   = 51 // 2
	baseSequenceAt    = 53 // 4
	recordCountAt     = 57 // 4

	// HeaderBytes is the size of a batch without its records.
	HeaderBytes = 61

	prefixBytes = leaderEpochAt // What the length field leaves out.
	magic       = 2
)

// The bits of the attributes.
const (
	codecMask        = 0x07
	logAppendTimeBit = 0x08
	transactionalBit = 0x10
	controlBit       = 0x20
)

// NoTimestamp is the timestamp of a record that has none.
const NoTimestamp = -1

var (
	be         = binary.BigEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// Batch is one whole batch, as Validate, Parse or Build returned it.
type Batch []byte

// Parse splits the first stored batch off data, and checks its framing and checksum.
// The batch aliases data.
func Parse(data []byte) (batch Batch, rest []byte, err error) {
	if len(data) < HeaderBytes {
		return nil, nil, fmt.Errorf("%w: %d bytes are fewer than a header", ErrCorrupt, len(data))
	}
	size := declaredSize(data)
	if size < HeaderBytes || size > int64(len(data)) {
		return nil, nil, fmt.Errorf("%w: it declares %d bytes, and %d are there", ErrCorrupt, size, len(data))
	}
	if data[magicAt] != magic {
		return nil, nil, fmt.Errorf("%w: version %d, where %d is read", ErrUnsupportedMagic, data[magicAt], magic)
	}
	batch = Batch(data[:size:size])
	if err := batch.checkCRC(); err != nil {
		return nil, nil, err
	}
	return batch, data[size:], nil
}

func declaredSize(data []byte) int64 { return int64(int32(be.Uint32(data[lengthAt:]))) + prefixBytes }

func (b Batch) int32At(at int) int32 { return int32(be.Uint32(b[at:])) }
func (b Batch) int64At(at int) int64 { return int64(be.Uint64(b[at:])) }
func (b Batch) attributes() uint16   { return be.Uint16(b[attributesAt:]) }

// BaseOffset is where the batch's range of offsets begins.
func (b Batch) BaseOffset() int64 { return b.int64At(baseOffsetAt) }

// LastOffset is the last offset of that range. Compaction may have removed its record.
func (b Batch) LastOffset() int64 { return b.BaseOffset() + int64(b.LastOffsetDelta()) }

// LastOffsetDelta is LastOffset less BaseOffset.
func (b Batch) LastOffsetDelta() int32 { return b.int32At(lastOffsetDeltaAt) }

// RecordCount is the number of records.
func (b Batch) RecordCount() int32 { return b.int32At(recordCountAt) }

// LeaderEpoch is the epoch of the broker that appended the batch.
func (b Batch) LeaderEpoch() int32 { return b.int32At(leaderEpochAt) }

// FirstTimestamp is the time, in milliseconds, from which the records count theirs.
func (b Batch) FirstTimestamp() int64 { return b.int64At(firstTimestampAt) }

// MaxTimestamp is the greatest timestamp of any record, in milliseconds.
func (b Batch) MaxTimestamp() int64 { return b.int64At(maxTimestampAt) }

// ProducerID is negative unless the producer is idempotent.
func (b Batch) ProducerID() int64 { return b.int64At(producerIDAt) }

// ProducerEpoch is the epoch of ProducerID.
func (b Batch) ProducerEpoch() int16 { return int16(be.Uint16(b[producerEpochAt:])) }

// BaseSequence is the sequence number at BaseOffset, or -1.
func (b Batch) BaseSequence() int32 { return b.int32At(baseSequenceAt) }

// LastSequence is the sequence number at LastOffset, or -1. Sequences wrap from 2^31-1 to 0.
func (b Batch) LastSequence() int32 {
	if b.BaseSequence() < 0 {
		return -1
	}
	return (b.BaseSequence() + b.LastOffsetDelta()) & math.MaxInt32
}

// Codec is the compression of the records.
func (b Batch) Codec() Codec { return Codec(b.attributes() & codecMask) }

// IsTransactional reports whether the batch belongs to a transaction.
func (b Batch) IsTransactional() bool { return b.attributes()&transactionalBit != 0 }

// IsControl reports whether the batch holds a marker, which applications never see.
func (b Batch) IsControl() bool { return b.attributes()&controlBit != 0 }

// IsLogAppendTime reports whether MaxTimestamp stands for the timestamp of every record.
func (b Batch) IsLogAppendTime() bool { return b.attributes()&logAppendTimeBit != 0 }

// SetBaseOffset moves the batch. The checksum does not cover the field.
func (b Batch) SetBaseOffset(offset int64) { be.PutUint64(b[baseOffsetAt:], uint64(offset)) }

// SetLeaderEpoch stamps the batch. The checksum does not cover the field.
func (b Batch) SetLeaderEpoch(epoch int32) { be.PutUint32(b[leaderEpochAt:], uint32(epoch)) }

// SetLogAppendTime gives every record the broker's time, and fixes the checksum.
func (b Batch) SetLogAppendTime(timeMs int64) { b.setMaxTimestamp(logAppendTimeBit, timeMs) }

func (b Batch) setMaxTimestamp(typeBit uint16, timeMs int64) {
	attributes := b.attributes()&^logAppendTimeBit | typeBit
	if attributes == b.attributes() && timeMs == b.MaxTimestamp() {
		return
	}
	be.PutUint16(b[attributesAt:], attributes)
	be.PutUint64(b[maxTimestampAt:], uint64(timeMs))
	b.seal()
}

// seal sets the length and the checksum, once all else is final.
func (b Batch) seal() {
	be.PutUint32(b[lengthAt:], uint32(len(b)-prefixBytes))
	be.PutUint32(b[crcAt:], crc32.Checksum(b[attributesAt:], castagnoli))
}

func (b Batch) checkCRC() error {
	stored, computed := be.Uint32(b[crcAt:]), crc32.Checksum(b[attributesAt:], castagnoli)
	if stored != computed {
		return fmt.Errorf("%w: its checksum is %08x, and its bytes give %08x", ErrCorrupt, stored, computed)
	}
	return nil
}
