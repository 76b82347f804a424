package differential

import (
	"reflect"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/compat-tests/harness"
)

// A letter is what a consumer sees of a record in a dead-letter topic.
type letter struct {
	Offset          int64
	Key, Value      []byte
	TimestampMillis int64
	Headers         []kgo.RecordHeader
}

func deadLetters(s *script) {
	for _, copied := range []string{"false", "true"} {
		letters := "dlq." + s.name(copied)
		created := s.must(kmsg.CreateTopics, newTopic(letters, 2, "errors.deadletterqueue.group.enable", "true"))
		s.topicIDs[letters] = get[[16]byte](created, "TopicID")
		c, topic := s.queue(copied, 0, "errors.deadletterqueue.topic.name", letters, "errors.deadletterqueue.copy.record.enable", copied,
			"share.delivery.count.limit", "2")
		headers := fields{"Headers": []kmsg.Header{{Key: "trace", Value: []byte("7")}}}
		s.must(kmsg.Produce, produceOf(topic, 0, s.batch(3, headers, fields{"Attributes": 1})))
		s.must(kmsg.Produce, produceOf(topic, 0, s.batch(2, fields{"Key": nil, "Value": nil})))

		c.fetch()
		c.acknowledge(acking(0, 4, accept, reject, release, gap, release))
		s.compareLetters(letters, 0, 1)
		c.fetch(fields{"MaxRecords": 1}, strictly)
		c.acknowledge(acking(2, 2, release))
		s.compareLetters(letters, 0, 2)
		c.fetch()
		c.close() // On its last delivery.
		s.compareLetters(letters, 0, 3)

		s.fill(topic, 1, 1)
		c.partition = c.partition.with(fields{"Partition": 1})
		c.fetch()
		c.close(acking(0, 1, reject))
		s.compareLetters(letters, 1, 2)
		s.await(kmsg.DescribeShareGroupOffsets, fields{"GroupID": c.self["GroupID"], "Topics": nil}, func(r reply) bool { return get[int64](r, "Lag") == 0 })
		c.observe()
	}
}

// compareLetters waits for a partition to have count records. How they are batched is not compared.
func (s *script) compareLetters(topic string, partition int, count int64) {
	s.t.Helper()
	request := fetchOf(topic, 0).with(fields{"Partition": partition})
	s.await(kmsg.Fetch, request, func(r reply) bool { return get[int64](r, "HighWatermark") >= count })
	read := func(from *server, req kmsg.Request) reflect.Value {
		fetched := &from.call(s.t, req).(*kmsg.FetchResponse).Topics[0].Partitions[0]
		decoded, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{}, fetched, kgo.DefaultDecompressor(), nil)
		harness.Check(s.t, "decoding dead letters", decoded.Err)
		var letters []letter
		for _, r := range decoded.Records {
			letters = append(letters, letter{r.Offset, r.Key, r.Value, r.Timestamp.UnixMilli(), r.Headers})
		}
		return reflect.ValueOf(letters)
	}
	toKafka, toTerrace := s.newest().requests(kmsg.Fetch, request)
	c := comparison{ids: s.ids, startMs: s.startMs}
	c.elements("DeadLetters", read(s.kafka, toKafka), read(s.terrace, toTerrace))
	s.judge(toTerrace, request, c.differences)
}
