package geo

import (
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/compat-tests/harness"
)

// producerCarriesOn moves a user's idempotent producer to the new primary, with its ID and a batch to repeat.
func producerCarriesOn(t *testing.T, a, b harness.Region) {
	o := newTopic(t, a, "acme/moving", "orders", "geo.clusters=a,b")
	login := func(r harness.Region, user string) *kgo.Client {
		r.Admin(t, "user", "create", user, "--role", "moving=produce", "--home", "moving")
		return harness.Client(t, r.Seeds(), o.clientID(), kgo.DialTLSConfig(r.Certs.TLS(t, r.Certs.UserDir(t, user))))
	}
	before, after, stranger := login(a, "acme/alice"), login(b, "acme/alice"), login(b, "acme/bob")
	id, _, err := before.ProducerID(t.Context())
	harness.Check(t, "getting a producer ID", err)
	send := func(client *kgo.Client, sequence int32, want error) {
		t.Helper()
		var got kmsg.ProduceResponseTopicPartition
		harness.Eventually(t, "an answer to the batch", func(ctx context.Context) (err error) {
			if got, err = sendSequence(ctx, client, o.name, id, sequence); err == nil && !errors.Is(kerr.ErrorForCode(got.ErrorCode), want) {
				err = errors.Join(errors.New("another outcome"), kerr.ErrorForCode(got.ErrorCode))
			}
			return err
		})
		if want == nil && got.BaseOffset != int64(sequence) {
			t.Errorf("batch %d is at offset %d", sequence, got.BaseOffset)
		}
	}
	send(before, 0, nil)
	send(before, 1, nil)
	b.Admin(t, "geo", "promote", o.namespace)
	send(after, 1, nil)
	send(after, 2, nil)
	send(stranger, 3, kerr.ClusterAuthorizationFailed)
}

// sendSequence writes one record to partition 0, in a cluster of one broker.
func sendSequence(ctx context.Context, client *kgo.Client, topic string, id int64, sequence int32) (reply kmsg.ProduceResponseTopicPartition, _ error) {
	metadata, err := (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}).RequestWith(ctx, client)
	if err != nil {
		return reply, err
	}
	record, now := kmsg.Record{Value: []byte("payment")}, time.Now().UnixMilli()
	record.Length = int32(len(record.AppendTo(nil)) - 1)
	batch := (&kmsg.RecordBatch{
		Magic: 2, NumRecords: 1, FirstTimestamp: now, MaxTimestamp: now, ProducerID: id, FirstSequence: sequence, Records: record.AppendTo(nil),
	}).AppendTo(nil)
	binary.BigEndian.PutUint32(batch[8:], uint32(len(batch)-12))
	binary.BigEndian.PutUint32(batch[17:], crc32.Checksum(batch[21:], crc32.MakeTable(crc32.Castagnoli)))
	response, err := (&kmsg.ProduceRequest{Acks: -1, TimeoutMillis: 10_000, Topics: []kmsg.ProduceRequestTopic{{
		Topic: topic, TopicID: metadata.Topics[0].TopicID, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch}},
	}}}).RequestWith(ctx, client.SeedBrokers()[0])
	if err != nil {
		return reply, err
	}
	return response.Topics[0].Partitions[0], nil
}
