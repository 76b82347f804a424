package recordbatch

import (
	"fmt"
	"math"
)

// Rules are a topic's demands on a produced batch. The zero value demands only what Kafka
// demands of every batch.
type Rules struct {
	// MaxBytes bounds the batch as it is sent, and again as it is stored. Zero is no bound.
	MaxBytes int
	// RequireKeys refuses null keys, as a compacted topic does.
	RequireKeys bool
	// LogAppendTime stamps the batch with NowMs, whatever times its records have.
	LogAppendTime bool
	// NowMs is the broker's clock. Unless it is zero, a record's timestamp may lie at most
	// MaxBeforeMs before it and MaxAfterMs after it.
	NowMs, MaxBeforeMs, MaxAfterMs int64
	// Codec is the compression to store. Nil keeps the producer's. See CodecFor.
	Codec *Codec
	// Level is that codec's compression.<codec>.level, for a batch that is encoded again. Zero is the default.
	Level int
	// MaxRecordBytes bounds each record of a compressed batch, once decompressed. Zero is no bound.
	MaxRecordBytes int
}

// minLegacyBytes is the size of an empty message of format 0. Nothing smaller is a message at all.
const minLegacyBytes = 26

// Validate checks the records of one partition of a Produce request as Kafka does, and returns
// the batch to store. That is data itself, with its greatest timestamp put right, unless the
// records had to be encoded again. Nothing is allocated per record.
//
// It is stricter than Kafka in three cases, where Kafka stores a batch that harms its readers or
// itself: uncompressed records whose offsets do not count up, a transaction without a producer
// ID, and records that expand past MaxDecompressedBytes.
func Validate(data []byte, rules Rules) (Batch, error) {
	batch, err := onlyBatch(data)
	if err != nil {
		return nil, err
	}
	if err := rules.checkHeader(batch); err != nil {
		return nil, err
	}

	codec := batch.Codec()
	if rules.Codec != nil {
		codec = *rules.Codec
	}
	stored := batch
	var found findings
	err = batch.withRecords(func(records []byte) (err error) {
		switch found, err = rules.checkRecords(batch, records); {
		case err != nil:
			return err
		case found.misnumbered < 0 && codec == batch.Codec():
			// The usual case: the producer's bytes stand.
		case found.misnumbered < 0:
			stored = batch.rebuilt(codec, rules.Level, records)
		case codec == None && batch.Codec() == None:
			return &RecordError{found.misnumbered, fmt.Errorf("%w: its offset is out of order", ErrInvalidRecord)}
		default:
			// Some old clients misnumber compressed records, and Kafka mends that.
			stored = batch.rebuilt(codec, rules.Level, renumbered(records))
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if err := rules.checkSize(stored); err != nil {
		return nil, err
	}
	if rules.LogAppendTime {
		stored.SetLogAppendTime(rules.NowMs)
	} else {
		stored.setMaxTimestamp(0, found.maxTimestamp)
	}
	return stored, nil
}

// onlyBatch finds the one batch that data must hold. Like Kafka, it drops bytes after that batch
// which are too few to make another.
func onlyBatch(data []byte) (Batch, error) {
	size, err := wholeBatchSize(data)
	switch {
	case err != nil:
		return nil, err
	case size == 0:
		return nil, fmt.Errorf("%w: the request holds no whole batch", ErrInvalidRecord)
	case data[magicAt] != magic:
		return nil, fmt.Errorf("%w: %w: version %d, where Produce takes only %d",
			ErrInvalidRecord, ErrUnsupportedMagic, data[magicAt], magic)
	case size < HeaderBytes:
		return nil, fmt.Errorf("%w: %d bytes are fewer than a header", ErrCorrupt, size)
	}
	switch second, err := wholeBatchSize(data[size:]); {
	case err != nil:
		return nil, err
	case second > 0:
		return nil, fmt.Errorf("%w: a request may hold only one batch for each partition", ErrInvalidRecord)
	}
	return Batch(data[:size:size]), nil
}

// wholeBatchSize returns the size of the batch that data begins with, or 0 if it is cut short.
func wholeBatchSize(data []byte) (int, error) {
	if len(data) < prefixBytes {
		return 0, nil
	}
	switch size := declaredSize(data); {
	case size < minLegacyBytes:
		return 0, fmt.Errorf("%w: it declares %d bytes", ErrCorrupt, size)
	case len(data) > magicAt && data[magicAt] > magic:
		return 0, fmt.Errorf("%w: no format has version %d", ErrCorrupt, data[magicAt])
	case size > int64(len(data)):
		return 0, nil
	default:
		return int(size), nil
	}
}

func (r *Rules) checkSize(b Batch) error {
	if r.MaxBytes > 0 && len(b) > r.MaxBytes {
		return fmt.Errorf("%w: it has %d bytes, and the topic's max.message.bytes is %d", ErrTooLarge, len(b), r.MaxBytes)
	}
	return nil
}

// checkHeader keeps Kafka's order of checks, so that a batch with two faults gets the same error.
func (r *Rules) checkHeader(b Batch) error {
	if b.BaseOffset() != 0 {
		return fmt.Errorf("%w: a produced batch begins at offset 0, not %d", ErrInvalidRecord, b.BaseOffset())
	}
	if err := r.checkSize(b); err != nil {
		return err
	}
	if err := b.checkCRC(); err != nil {
		return err
	}
	switch count, offsets := int64(b.RecordCount()), int64(b.LastOffsetDelta())+1; {
	case b.Codec() > Zstd:
		return fmt.Errorf("%w: %s", ErrUnsupportedCodec, b.Codec())
	case count <= 0 || count != offsets:
		return fmt.Errorf("%w: the batch declares %d records and %d offsets", ErrInvalidRecord, count, offsets)
	case b.IsControl():
		return fmt.Errorf("%w: only a broker writes control batches", ErrInvalidRecord)
	case b.ProducerID() >= 0 && b.BaseSequence() < 0:
		return fmt.Errorf("%w: producer %d sent sequence %d", ErrInvalidRecord, b.ProducerID(), b.BaseSequence())
	case b.ProducerID() < 0 && b.IsTransactional():
		return fmt.Errorf("%w: a transactional batch needs a producer ID", ErrInvalidRecord)
	}
	return nil
}

// findings is what a pass over acceptable records has learned.
type findings struct {
	maxTimestamp int64
	misnumbered  int // The first record whose offset delta is not its index, or -1.
}

func (r *Rules) checkRecords(b Batch, records []byte) (findings, error) {
	found := findings{maxTimestamp: NoTimestamp, misnumbered: -1}
	earliest, latest := r.timeWindow()
	first := b.FirstTimestamp()
	keyless, untimely, untimelyMs := -1, -1, int64(0)

	var raw rawRecord
	at := 0
	for i := range int(b.RecordCount()) {
		from := at
		if at = raw.read(records, at); at == failed {
			return found, &RecordError{i, errMalformed}
		}
		if at-from > r.MaxRecordBytes && r.MaxRecordBytes > 0 && b.Codec() != None {
			if body, _ := readBytes(records, from); len(body) > r.MaxRecordBytes {
				return found, fmt.Errorf("%w: record %d has %d bytes, and the topic's max.decompressed.message.bytes is %d",
					ErrInvalidRecord, i, len(body), r.MaxRecordBytes)
			}
		}
		if int(raw.offsetDelta) != i && found.misnumbered < 0 {
			found.misnumbered = i
		}
		timestamp := first + raw.timestampDelta
		found.maxTimestamp = max(found.maxTimestamp, timestamp)
		if r.RequireKeys && raw.key == nil {
			if keyless < 0 {
				keyless = i
			}
		} else if (timestamp < earliest || timestamp > latest) && timestamp != NoTimestamp && untimely < 0 {
			untimely, untimelyMs = i, timestamp
		}
	}

	switch {
	case at != len(records):
		return found, fmt.Errorf("%w: %d bytes follow the last record", ErrInvalidRecord, len(records)-at)
	case b.IsLogAppendTime() && (r.LogAppendTime || b.MaxTimestamp() == NoTimestamp):
		return found, &RecordError{0, fmt.Errorf("%w: only a broker sets the log append time", ErrInvalidTimestamp)}
	case untimely >= 0:
		return found, &RecordError{untimely,
			fmt.Errorf("%w: the topic takes %d to %d, not %d", ErrInvalidTimestamp, earliest, latest, untimelyMs)}
	case keyless >= 0:
		return found, &RecordError{keyless, fmt.Errorf("%w: a compacted topic needs a key", ErrInvalidRecord)}
	}
	return found, nil
}

// timeWindow returns the least and the greatest timestamp that a record may have.
func (r *Rules) timeWindow() (earliest, latest int64) {
	if r.LogAppendTime || r.NowMs <= 0 {
		return math.MinInt64, math.MaxInt64
	}
	return r.NowMs - r.MaxBeforeMs, r.NowMs + min(r.MaxAfterMs, math.MaxInt64-r.NowMs)
}
