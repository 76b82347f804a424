package differential

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/compat-tests/harness"
)

const (
	transactionalBit = 1 << 4
	controlBit       = 1 << 5
)

// pastMs is a time that no server's clock gives during the test.
func (s *script) pastMs(afterMs int) int64 {
	return s.startMs - time.Hour.Milliseconds() + int64(afterMs)
}

// batch encodes records, 10 ms apart. The header's fields and the records' own may be overridden.
func (s *script) batch(count int, parts ...fields) []byte {
	f := fields{}.with(parts...)
	var header kmsg.RecordBatch
	var records []byte
	fields{"FirstTimestamp": s.pastMs(0)}.with(f).fillValue(&header)
	for i := range count {
		var record kmsg.Record
		fields{"OffsetDelta": i, "TimestampDelta64": 10 * i, "Key": fmt.Sprint("k", i), "Value": "v", "Headers": nil}.
			with(f.without("Attributes")).fillValue(&record)
		record.Length = int32(len(record.AppendTo(nil)) - 1)
		records = record.AppendTo(records)
	}
	if codec := header.Attributes & 7; codec >= 1 && codec <= 4 {
		codecs := []kgo.CompressionCodec{kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()}
		compressor, err := kgo.DefaultCompressor(codecs[codec-1])
		harness.Check(s.t, "making a compressor", err)
		records, _ = compressor.Compress(new(bytes.Buffer), records)
	}
	fields{
		"Magic": 2, "PartitionLeaderEpoch": -1, "LastOffsetDelta": count - 1, "NumRecords": count, "Records": records,
		"FirstTimestamp": header.FirstTimestamp, "MaxTimestamp": header.FirstTimestamp + int64(10*(count-1)),
		"ProducerID": -1, "ProducerEpoch": -1, "FirstSequence": -1,
	}.with(f).fillValue(&header)
	header.Length = int32(batchHeaderEnd - batchLengthEnd + len(header.Records))
	data := header.AppendTo(nil)
	binary.BigEndian.PutUint32(data[batchCRCAt:], checksum(data))
	return data
}

func produceOf(topic string, partition int, records []byte) fields {
	return fields{"Acks": -1, "TimeoutMillis": 60_000, "Topic": topic, "Partition": partition, "Records": records}
}

func fetchOf(topic string, offset int) fields {
	return fields{
		"Topic": topic, "FetchOffset": offset, "PartitionMaxBytes": 1 << 20, "MaxBytes": 1 << 20, "SessionEpoch": -1, "ForgottenTopics": nil,
	}
}

// fill appends batches of two records, 100 ms apart.
func (s *script) fill(topic string, partition, batches int) {
	s.t.Helper()
	for i := range batches {
		s.newest().must(kmsg.Produce, produceOf(topic, partition, s.batch(2, fields{"FirstTimestamp": s.pastMs(100 * i)})))
	}
}

func produce(s *script) {
	good := s.batch(2)
	if s.version(kmsg.Produce) < 3 { // Advertised and not served.
		s.send(kmsg.Produce, produceOf(barrierTopic, 0, good))
		return
	}
	topic := s.topic("t", 2, "max.message.bytes", "1000", "message.timestamp.before.max.ms", "86400000")
	s.each(kmsg.Produce, produceOf(topic, 0, good),
		fields{}, fields{"Acks": 1}, fields{"Acks": 2}, fields{"Partition": 9}, fields{"Partition": -1}, fields{"Topic": s.name("missing")},
		fields{"Topic": "no/slash"}, fields{"Partitions": []fields{{}, {"Partition": 1}, {"Partition": 9}}}, fields{"Topics": nil})

	damaged := slices.Clone(good)
	damaged[len(damaged)-2] ^= 1
	for _, records := range [][]byte{
		s.batch(3, fields{"Attributes": 1}), s.batch(3, fields{"Attributes": 2}), s.batch(3, fields{"Attributes": 3}),
		s.batch(3, fields{"Attributes": 4}), s.batch(1, fields{"Key": nil, "Value": nil}),
		s.batch(1, fields{"Headers": fields{"Key": "h"}}), s.batch(2, fields{"MaxTimestamp": -1}), s.batch(1, fields{"FirstTimestamp": -1}),
		damaged, good[:len(good)-1], good[:20], {}, slices.Concat(good, good), s.batch(0),
		s.batch(2, fields{"FirstOffset": 5}), s.batch(2, fields{"NumRecords": 3}), s.batch(2, fields{"LastOffsetDelta": 5}),
		s.batch(2, fields{"Magic": 1}), s.batch(2, fields{"Magic": 3}), s.batch(2, fields{"Attributes": controlBit}),
		s.batch(1, fields{"Value": strings.Repeat("x", 1000)}),
		s.batch(1, fields{"FirstTimestamp": 1}), s.batch(2, fields{"FirstTimestamp": s.pastMs(1e9)}),
		s.batch(1, fields{"ProducerID": 1 << 50, "ProducerEpoch": 0}),
	} {
		s.send(kmsg.Produce, produceOf(topic, 0, records))
	}
	s.newest().send(kmsg.Fetch, fetchOf(topic, 0))
	for codec := range 2 {
		s.allowing("record-offsets").send(kmsg.Produce, produceOf(topic, 1, s.batch(2, fields{"Attributes": codec, "OffsetDelta": 0})))
	}

	special := s.topic("u", 1, "cleanup.policy", "compact", "message.timestamp.type", "LogAppendTime", "compression.type", "lz4")
	for _, records := range [][]byte{good, s.batch(2, fields{"Key": nil}), s.batch(2, fields{"Attributes": 1}), s.batch(2, fields{"Attributes": 3})} {
		s.send(kmsg.Produce, produceOf(special, 0, records))
	}
	s.newest().send(kmsg.Fetch, fetchOf(special, 0))

	bounded := s.topic("v", 1, "max.decompressed.message.bytes", "20")
	for codec := range 2 {
		for length := 11; length <= 13; length++ { // The record has eight bytes more.
			s.send(kmsg.Produce, produceOf(bounded, 0, s.batch(1, fields{"Attributes": codec, "Value": strings.Repeat("x", length)})))
		}
	}
}

// producerOf returns the ID and epoch that a reply gives.
func producerOf(r reply) fields {
	return fields{"ProducerID": get[int64](r, "ProducerID"), "ProducerEpoch": get[int16](r, "ProducerEpoch")}
}

func idempotence(s *script) {
	s = s.allowing("retry-time")
	topic := s.topic("t", 2)
	producer := producerOf(s.must(kmsg.InitProducerID, fields{}))
	s.each(kmsg.InitProducerID, fields{}, producer, producer.with(fields{"ProducerEpoch": -1}), fields{"ProducerEpoch": 0})
	for _, step := range [][2]int{
		{0, 0}, {0, 0}, {0, 2}, {0, 5}, {0, 1}, {0, 4}, {0, 6}, {0, 8}, {0, 10}, {0, 2}, {0, 0}, {1, 2}, {1, 0}, {0, 12}, {1, 0},
	} {
		s.send(kmsg.Produce, produceOf(topic, 0, s.batch(2, producer, fields{"ProducerEpoch": step[0], "FirstSequence": step[1]})))
	}
	s.send(kmsg.Fetch, fetchOf(topic, 0))
	s.each(kmsg.DescribeProducers, fields{"Topic": topic}, fields{"Partitions": []int32{0, 1, 9}},
		fields{"Topic": s.name("missing"), "Partitions": 0}, fields{"Topic": "no/slash", "Partitions": 0})
	s.fill(topic, 1, 1)
	s.allowing("unknown-producer").send(kmsg.Produce, produceOf(topic, 1, s.batch(2, producer, fields{"FirstSequence": 7})))
}

func fetch(s *script) {
	topic := s.topic("t", 3)
	s.fill(topic, 0, 3)
	s.fill(topic, 1, 1)
	size, all := len(s.batch(2)), []fields{{"Partition": 2}, {"Partition": 0}, {"Partition": 1}}
	s.each(kmsg.Fetch, fetchOf(topic, 0),
		fields{}, fields{"FetchOffset": 3}, fields{"FetchOffset": 6}, fields{"FetchOffset": 7}, fields{"FetchOffset": -1},
		fields{"IsolationLevel": 1}, fields{"IsolationLevel": 1, "FetchOffset": 6}, fields{"IsolationLevel": 1, "FetchOffset": 7},
		fields{"FetchOffset": 6, "MinBytes": 1, "MaxWaitMillis": 5}, fields{"Partition": 9}, fields{"Topic": s.name("missing")},
		fields{"PartitionMaxBytes": 1}, fields{"PartitionMaxBytes": 2 * size}, fields{"PartitionMaxBytes": size + 30},
		fields{"Partitions": all}, fields{"Partitions": all, "MaxBytes": 1}, fields{"Partitions": all, "PartitionMaxBytes": 0},
		fields{"CurrentLeaderEpoch": 0}, fields{"CurrentLeaderEpoch": 1}, fields{"CurrentLeaderEpoch": -2},
		fields{"LastFetchedEpoch": 0, "FetchOffset": 4}, fields{"LastFetchedEpoch": 0, "FetchOffset": 9}, fields{"LastFetchedEpoch": 3},
		fields{"Rack": "r1"}, fields{"Topics": nil}, fields{"SessionID": 12345, "SessionEpoch": 1})

	s.newest().must(kmsg.Produce, produceOf(topic, 2, s.batch(2, fields{"Attributes": 4})))
	s.send(kmsg.Fetch, fetchOf(topic, 0), fields{"Partition": 2})
	if s.version(kmsg.Fetch) < 7 {
		return
	}
	opened := s.must(kmsg.Fetch, fetchOf(topic, 0), fields{"SessionEpoch": 0, "Partitions": all[1:]})
	session := fetchOf(topic, 0).with(fields{"SessionID": get[int32](opened, "SessionID"), "Topics": nil})
	s.send(kmsg.Fetch, session.without("Topics"), fields{"SessionEpoch": 1, "FetchOffset": 6})
	s.each(kmsg.Fetch, session, fields{"SessionEpoch": 1}, fields{"SessionEpoch": 2, "ForgottenTopics": fields{"Partitions": 1}}, fields{"SessionEpoch": 3})
	s.fill(topic, 0, 1)
	s.each(kmsg.Fetch, session, fields{"SessionEpoch": 4}, fields{"SessionEpoch": -1}, fields{"SessionEpoch": 5})
}

func lookups(s *script) {
	topic := s.topic("t", 2)
	s.fill(topic, 0, 3)
	s.fill(topic, 0, 1) // Times need not rise.
	base := fields{"ReplicaID": -1, "Topic": topic, "Timestamp": -1, "TimeoutMillis": 30_000}
	for _, timeMs := range []int64{-7, -6, -5, -4, -3, -2, -1, 0, s.pastMs(5), s.pastMs(110), s.pastMs(111), s.pastMs(999)} {
		s.each(kmsg.ListOffsets, base.with(fields{"Timestamp": timeMs}), fields{}, fields{"Partition": 1}, fields{"IsolationLevel": 1})
	}
	faults := []fields{
		{"Partition": 9}, {"Topic": s.name("missing")}, {"CurrentLeaderEpoch": 0}, {"CurrentLeaderEpoch": 1}, {"CurrentLeaderEpoch": -2},
		{"Partitions": []fields{{}, {}}}, {"Topics": nil},
	}
	s.each(kmsg.ListOffsets, base, faults...)
	s.each(kmsg.OffsetForLeaderEpoch, fields{"ReplicaID": -1, "Topic": topic, "LeaderEpoch": 0},
		append(faults, fields{}, fields{"Partition": 1}, fields{"LeaderEpoch": 1}, fields{"LeaderEpoch": -1})...)
}
