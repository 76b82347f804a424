package schemas

import (
	"encoding/binary"
	"hash/crc32"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/compat-tests/harness"
)

// refusal sends a batch of a good value and a bad one, and returns what the reply says of the bad.
// Java shows that to the application, and kgo does not.
func refusal(t *testing.T, client *kgo.Client, topic string, good, bad []byte) string {
	detail := got(kadm.NewClient(client).ListTopics(t.Context(), topic))(t)[topic]
	request := kmsg.NewPtrProduceRequest()
	request.Acks, request.TimeoutMillis = -1, int32(harness.Patience.Milliseconds())
	request.Topics = []kmsg.ProduceRequestTopic{{
		Topic: topic, TopicID: detail.ID, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batchOf(good, bad)}},
	}}
	reply := got(request.RequestWith(t.Context(), client.Broker(int(detail.Partitions[0].Leader))))(t).Topics[0].Partitions[0]
	if reply.ErrorCode != kerr.InvalidRecord.Code || len(reply.ErrorRecords) != 1 || reply.ErrorRecords[0].RelativeOffset != 1 {
		t.Fatalf("the reply is %+v", reply)
	}
	return *reply.ErrorRecords[0].ErrorMessage
}

func batchOf(values ...[]byte) []byte {
	count := int32(len(values))
	batch := kmsg.RecordBatch{Magic: 2, LastOffsetDelta: count - 1, NumRecords: count, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1}
	for i, value := range values {
		record := kmsg.Record{OffsetDelta: int32(i), Value: value}
		record.Length = int32(len(record.AppendTo(nil)) - 1)
		batch.Records = record.AppendTo(batch.Records)
	}
	const lengthAt, checksumAt = 8, 17
	data := batch.AppendTo(nil)
	binary.BigEndian.PutUint32(data[lengthAt:], uint32(len(data)-lengthAt-4))
	binary.BigEndian.PutUint32(data[checksumAt:], crc32.Checksum(data[checksumAt+4:], crc32.MakeTable(crc32.Castagnoli)))
	return data
}
