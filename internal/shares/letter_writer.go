package shares

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"
	"strconv"
	"strings"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/tenancy"
)

// A dead letter's headers, and its two messages, are Kafka's, since applications compare them.
const (
	headerPrefix     = "__dlq."
	headerTopic      = "__dlq.errors.topic"
	headerPartition  = "__dlq.errors.partition"
	headerOffset     = "__dlq.errors.offset"
	headerGroup      = "__dlq.errors.group"
	headerDeliveries = "__dlq.errors.delivery.count"
	headerMessage    = "__dlq.errors.message"

	messageRejected  = "Offset rejected by client."
	messageExhausted = "Offset delivery count exceeded the threshold."

	// headerPath is on the dead letter of a dead letter, and lists the topics before headerTopic.
	headerPath = "__dlq.terrace.path"
	// headerMissing says that the record was to be copied, and had left its topic.
	headerMissing = "__dlq.terrace.record.missing"
)

// A mailing is one batch of dead letters.
type mailing struct {
	batch   recordbatch.Batch // Nil if there is none.
	offsets []int64           // Of the records that it stands for.
	empty   int               // How many of those were to be copied, and were gone.
	next    int64             // The offset after the last debt that was looked at.
	unfit   error             // Why the first of those that were passed over was.
	wasted  time.Duration     // On those.
}

// A letterWriter makes one mailing.
type letterWriter struct {
	queue          *queue
	source, target *partition.Settings
	copies         bool
	chained        bool // The source has dead letters itself.

	// The last read, and the records of one of its batches, which end at decodedEnd.
	read       stretch
	decoded    []recordbatch.Record
	decodedEnd int64
}

// write checks each letter by itself, so that it knows which to pass over.
func (lw *letterWriter) write(ctx context.Context, debts []debt) (m mailing, err error) {
	var letters []recordbatch.Record
	mostBytes, bytes := min(lw.target.MaxMessageBytes, bookie.MaxPayloadBytes), 0
	for _, d := range debts {
		began := time.Now()
		original, err := lw.original(ctx, d.offset)
		if err != nil { // The cause names ledgers and objects, and so is not for the tenant.
			lw.queue.service.troubles.Warn().Err(err).Stringer("partition", lw.queue.partition).Msg("cannot read a record for its dead letter")
			return m, fmt.Errorf("offset %d cannot be read at the moment", d.offset)
		}
		letter, err := lw.letter(d, original)
		var alone recordbatch.Batch
		if err == nil {
			alone, err = lw.seal(ctx, mostBytes, letter)
		}
		size := max(len(alone), plainBytes(letter))
		switch {
		case err != nil:
			if m.wasted += time.Since(began); m.unfit == nil {
				m.unfit = fmt.Errorf("topic %s does not take that of offset %d: %w", lw.target.Topic.Name, d.offset, err)
			}
		case len(letters) > 0 && bytes+size > min(mostBytes, maxPostBytes):
			return lw.finish(ctx, m, mostBytes, letters)
		default:
			m.batch, m.offsets, letters, bytes = alone, append(m.offsets, d.offset), append(letters, letter), bytes+size
			if lw.copies && original == nil {
				m.empty++
			}
		}
		m.next = d.offset + 1
	}
	return lw.finish(ctx, m, mostBytes, letters)
}

// plainBytes is at least what a record takes in an uncompressed batch.
func plainBytes(r recordbatch.Record) int {
	const framingBytes, headerFramingBytes = 40, 10
	bytes := framingBytes + len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		bytes += headerFramingBytes + len(h.Key) + len(h.Value)
	}
	return bytes
}

func (lw *letterWriter) finish(ctx context.Context, m mailing, mostBytes int, letters []recordbatch.Record) (_ mailing, err error) {
	if len(letters) > 1 {
		m.batch, err = lw.seal(ctx, mostBytes, letters...)
	}
	return m, err
}

// seal makes a batch, and holds it to the topic's settings as Produce would.
func (lw *letterWriter) seal(ctx context.Context, mostBytes int, letters ...recordbatch.Record) (recordbatch.Batch, error) {
	batch := recordbatch.Build(letters, recordbatch.BuildOptions{})
	if len(batch) > mostBytes { // The record may have fitted its own topic only compressed.
		batch = recordbatch.Build(letters, recordbatch.BuildOptions{Codec: recordbatch.Gzip})
	}
	t := lw.target
	batch, err := recordbatch.Validate(batch, recordbatch.Rules{
		MaxBytes: max(mostBytes, 1), LogAppendTime: t.LogAppendTime, NowMs: letters[0].Timestamp, MaxBeforeMs: never, MaxAfterMs: never,
		Codec: recordbatch.CodecFor(t.Compression), Level: t.CompressionLevel, MaxRecordBytes: t.MaxDecompressedBytes,
	})
	if check := lw.queue.service.options.CheckSchemas; err == nil && check != nil && t.Validate != tenancy.ValidateOff {
		err = check(ctx, t, batch)
	}
	return batch, err
}

// letter takes the original if it was needed and is still there.
func (lw *letterWriter) letter(d debt, original *recordbatch.Record) (recordbatch.Record, error) {
	message := messageRejected
	if d.why == exhausted {
		message = messageExhausted
	}
	letter := recordbatch.Record{Timestamp: time.Now().UnixMilli()}
	if lw.copies && original != nil { // Unlike Kafka's, a copy keeps the headers, which may name its schema.
		letter.Key, letter.Value = original.Key, original.Value
		letter.Headers = slices.DeleteFunc(slices.Clone(original.Headers), func(h recordbatch.Header) bool { return strings.HasPrefix(h.Key, headerPrefix) })
	}
	add := func(key, value string) {
		letter.Headers = append(letter.Headers, recordbatch.Header{Key: key, Value: []byte(value)})
	}
	add(headerTopic, lw.source.Topic.Name)
	add(headerPartition, strconv.Itoa(int(lw.queue.partition.Index)))
	add(headerOffset, strconv.FormatInt(d.offset, 10))
	add(headerGroup, lw.queue.group)
	add(headerDeliveries, strconv.Itoa(int(d.deliveries)))
	add(headerMessage, message)

	var path []string
	if original != nil && lw.chained {
		path = pathOf(original.Headers)
	}
	switch target := lw.target.Topic.Name; {
	case target == lw.source.Topic.Name || slices.Contains(path, target):
		return letter, errors.New("the record has been there already, and would go round for ever: give the group another topic")
	case len(path) >= maxHops:
		return letter, fmt.Errorf("the record has been through %d dead-letter topics", maxHops)
	case len(path) > 0:
		add(headerPath, strings.Join(path, ","))
	}
	if lw.copies && original == nil {
		add(headerMissing, "true")
	}
	return letter, nil
}

// pathOf lists the topics that a dead letter has come through, from the first.
func pathOf(headers []recordbatch.Header) []string {
	var earlier, last []string
	for _, h := range headers {
		switch h.Key {
		case headerPath:
			earlier = strings.SplitN(string(h.Value), ",", maxHops)
		case headerTopic:
			last = []string{string(h.Value)}
		}
	}
	return append(earlier, last...)
}

// original returns nil unless the letter needs its record, and retention and compaction have left it.
// Offsets come in order.
func (lw *letterWriter) original(ctx context.Context, offset int64) (*recordbatch.Record, error) {
	if !lw.copies && !lw.chained {
		return nil, nil
	}
	if offset >= lw.decodedEnd {
		if err := lw.decode(ctx, offset); err != nil {
			return nil, err
		}
	}
	i := sort.Search(len(lw.decoded), func(i int) bool { return lw.decoded[i].Offset >= offset })
	if i == len(lw.decoded) || lw.decoded[i].Offset != offset {
		return nil, nil
	}
	return &lw.decoded[i], nil
}

func (lw *letterWriter) decode(ctx context.Context, offset int64) error {
	lw.decoded = nil
	if lw.read.at(offset) == nil {
		ctx, cancel := context.WithTimeout(ctx, readTimeout)
		defer cancel()
		batches, offsets, err := lw.queue.source.Read(ctx, offset, partition.Limit{Bytes: chunkBytes, AtLeastOne: true})
		switch {
		case errors.Is(err, partition.ErrOffsetOutOfRange) && offset < offsets.Start:
			return nil
		case err != nil:
			return err
		case len(batches) == 0:
			return partition.ErrOffsetOutOfRange
		}
		lw.read = stretch{from: offset, batches: batches}
	}
	batch := lw.read.at(offset)
	for record, err := range batch.Records() {
		if err != nil {
			return err
		}
		if record.Offset >= offset && len(lw.decoded) < maxWindowRecords {
			lw.decoded, lw.decodedEnd = append(lw.decoded, record), record.Offset+1
		}
	}
	return nil
}
