package clients

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"

	"github.com/terrace/terrace/compat-tests/harness"
)

// saramaSession is sarama set to one Kafka version. It picks its requests' versions by that, and keeps its default of
// three quick retries.
type saramaSession struct {
	server
	version sarama.KafkaVersion
}

func TestSarama(t *testing.T) {
	t.Parallel()
	s := startServer(t, 3, "")
	for _, version := range []sarama.KafkaVersion{sarama.DefaultVersion, sarama.MaxVersion} {
		t.Run(version.String(), func(t *testing.T) {
			session := saramaSession{s, version}
			t.Run("codecs", session.codecs)
			t.Run("groups", session.groups)
			t.Run("transactions", session.transactions)
			t.Run("admin", session.administer)
		})
	}
	s.expectInNamespace(t)
}

func (s saramaSession) config() *sarama.Config {
	c := sarama.NewConfig()
	c.Version, c.ClientID = s.version, s.clientID
	c.Admin.Timeout = 25 * time.Second
	c.Net.MaxOpenRequests = 1
	c.Producer.Idempotent, c.Producer.RequiredAcks = true, sarama.WaitForAll
	c.Producer.Return.Successes = true
	c.Producer.Partitioner = sarama.NewManualPartitioner
	c.Consumer.Offsets.Initial = sarama.OffsetOldest
	c.Consumer.Group.Heartbeat.Interval = 200 * time.Millisecond
	c.Consumer.MaxWaitTime = 100 * time.Millisecond
	return c
}

// open makes one of sarama's clients, and closes it when t ends.
func open[C interface{ Close() error }](t *testing.T, s saramaSession, c *sarama.Config, constructor func([]string, *sarama.Config) (C, error)) C {
	t.Helper()
	client, err := constructor(s.seeds, c)
	harness.Check(t, "making a sarama client", err)
	t.Cleanup(func() { client.Close() })
	return client
}

func send(t *testing.T, producer sarama.SyncProducer, topic string, partition int32, values ...string) {
	t.Helper()
	var messages []*sarama.ProducerMessage
	for _, value := range values {
		messages = append(messages, &sarama.ProducerMessage{Topic: topic, Partition: partition, Value: sarama.StringEncoder(value)})
	}
	harness.Check(t, "sending", producer.SendMessages(messages))
}

func (s saramaSession) expectValues(t *testing.T, c *sarama.Config, topic string, partition int32, want ...string) {
	t.Helper()
	reader, err := open(t, s, c, sarama.NewConsumer).ConsumePartition(topic, partition, sarama.OffsetOldest)
	harness.Check(t, "consuming", err)
	defer reader.Close()
	for i, value := range want {
		select {
		case message := <-reader.Messages():
			expectText(t, fmt.Sprintf("record %d of %s", i, topic), string(message.Value), value)
		case <-time.After(harness.Patience):
			t.Fatalf("%s has %d records, want %d", topic, i, len(want))
		}
	}
}

func (s saramaSession) codecs(t *testing.T) {
	var values []string
	for _, number := range numbers(0, 50) {
		values = append(values, strings.Repeat("compressible ", 50)+number)
	}
	for number, codec := range codecs {
		topic, c := topicFor(t)+"-"+codec, s.config()
		s.createTopic(t, topic, 1)
		c.Producer.Compression = sarama.CompressionCodec(number)
		send(t, open(t, s, c, sarama.NewSyncProducer), topic, 0, values...)
		s.expectValues(t, c, topic, 0, values...)
	}
	s.expectCompressed(t, topicFor(t))
}

func (s saramaSession) transactions(t *testing.T) {
	topic := topicFor(t)
	s.createTopic(t, topic, 2)
	c := s.config()
	c.Producer.Transaction.ID = topic
	begin := func(producer sarama.SyncProducer, value string, offset int64) {
		harness.Check(t, "beginning", producer.BeginTxn())
		send(t, producer, topic, 0, value)
		send(t, producer, topic, 1, value)
		offsets := map[string][]*sarama.PartitionOffsetMetadata{topic: {{Offset: offset, LeaderEpoch: -1}}}
		harness.Check(t, "adding offsets", producer.AddOffsetsToTxn(offsets, topic))
	}
	producer := open(t, s, c, sarama.NewSyncProducer)
	begin(producer, "committed", 1)
	harness.Check(t, "committing", producer.CommitTxn())
	begin(producer, "aborted", 2)
	harness.Check(t, "aborting", producer.AbortTxn())
	s.awaitCommit(t, topic, 1)

	begin(producer, "fenced", 3)
	successor := open(t, s, c, sarama.NewSyncProducer)
	if err := producer.CommitTxn(); !errors.Is(err, sarama.ErrProducerFenced) && !errors.Is(err, sarama.ErrInvalidProducerEpoch) {
		t.Errorf("a fenced producer's commit: got %v", err)
	}
	begin(successor, "last", 4)
	harness.Check(t, "committing", successor.CommitTxn())
	s.awaitCommit(t, topic, 4)

	committed := s.config()
	committed.Consumer.IsolationLevel = sarama.ReadCommitted
	for partition := range int32(2) {
		s.expectValues(t, committed, topic, partition, "committed", "last")
		s.expectValues(t, s.config(), topic, partition, "committed", "aborted", "fenced", "last")
	}
}

// awaitCommit waits until the group that is named after a topic has this offset in its first partition.
func (s saramaSession) awaitCommit(t *testing.T, topic string, want int64) {
	t.Helper()
	admin := open(t, s, s.config(), sarama.NewClusterAdmin)
	harness.Eventually(t, "the commit", func(context.Context) error {
		offsets, err := admin.ListConsumerGroupOffsets(topic, map[string][]int32{topic: {0}})
		if err != nil {
			return err
		}
		if commit := offsets.GetBlock(topic, 0); commit == nil || commit.Offset != want {
			return fmt.Errorf("got %+v, want offset %d", commit, want)
		}
		return nil
	})
}

// saramaMember is a member of a group, which commits each record.
type saramaMember struct {
	leave func()

	mu     sync.Mutex
	owned  []int32
	values []string
}

func (s saramaSession) join(t *testing.T, topic string) *saramaMember {
	group, err := sarama.NewConsumerGroup(s.seeds, topic, s.config())
	harness.Check(t, "making a group's member", err)
	m := &saramaMember{}
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	wg.Go(func() {
		for ctx.Err() == nil { // Each rebalance ends a call.
			if err := group.Consume(ctx, []string{topic}, m); err != nil && ctx.Err() == nil {
				t.Errorf("consuming: %v", err)
				return
			}
		}
	})
	m.leave = sync.OnceFunc(func() {
		cancel()
		wg.Wait()
		group.Close()
	})
	t.Cleanup(m.leave)
	return m
}

func (*saramaMember) Setup(sarama.ConsumerGroupSession) error { return nil }

func (m *saramaMember) Cleanup(sarama.ConsumerGroupSession) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.owned = nil
	return nil
}

func (m *saramaMember) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	m.mu.Lock()
	m.owned = append(m.owned, claim.Partition())
	m.mu.Unlock()
	for message := range claim.Messages() {
		session.MarkMessage(message, "")
		session.Commit()
		m.mu.Lock()
		m.values = append(m.values, string(message.Value))
		m.mu.Unlock()
	}
	return nil
}

// await waits until the member has so many partitions, and has been given just these values, in any order.
func (m *saramaMember) await(t *testing.T, partitions int, values ...string) (owned []int32) {
	t.Helper()
	harness.Eventually(t, "a member", func(context.Context) error {
		m.mu.Lock()
		defer m.mu.Unlock()
		owned = slices.Clone(m.owned)
		if slices.Sort(m.values); len(owned) != partitions || !slices.Equal(m.values, slices.Sorted(slices.Values(values))) {
			return fmt.Errorf("it has the partitions %v and the values %q, want %d and %q", owned, m.values, partitions, values)
		}
		return nil
	})
	return owned
}

func (s saramaSession) groups(t *testing.T) {
	topic := topicFor(t)
	s.createTopic(t, topic, 2)
	producer := open(t, s, s.config(), sarama.NewSyncProducer)
	first := s.join(t, topic)
	first.await(t, 2)
	second := s.join(t, topic)
	moved, kept := second.await(t, 1)[0], first.await(t, 1)[0]
	send(t, producer, topic, kept, "kept")
	send(t, producer, topic, moved, "moved")
	first.await(t, 1, "kept")
	second.await(t, 1, "moved")

	admin := open(t, s, s.config(), sarama.NewClusterAdmin)
	groups, err := admin.DescribeConsumerGroups([]string{topic})
	harness.Check(t, "describing the group", err)
	expectText(t, "the group", fmt.Sprintf("%s %s %d", groups[0].State, groups[0].Protocol, len(groups[0].Members)), "Stable range 2")
	expectError(t, "deleting a live group", admin.DeleteConsumerGroup(topic), sarama.ErrNonEmptyGroup)

	second.leave()
	send(t, producer, topic, moved, "returned")
	first.await(t, 2, "kept", "returned")
	first.leave()
	harness.Check(t, "deleting an offset", admin.DeleteConsumerGroupOffset(topic, topic, 0))
	s.awaitCommit(t, topic, -1)
	harness.Check(t, "deleting the group", admin.DeleteConsumerGroup(topic))
	listed, err := admin.ListConsumerGroups()
	harness.Check(t, "listing groups", err)
	if _, found := listed[topic]; found {
		t.Error("the deleted group is listed")
	}
}

func (s saramaSession) administer(t *testing.T) {
	topic, admin := topicFor(t), open(t, s, s.config(), sarama.NewClusterAdmin)
	awaitTopic := func(want string) {
		t.Helper()
		harness.Eventually(t, "the topic's description", func(context.Context) error {
			topics, err := admin.ListTopics()
			got := "absent"
			if detail, found := topics[topic]; found {
				got = fmt.Sprint(detail.NumPartitions, " partitions")
				if retention := detail.ConfigEntries["retention.ms"]; retention != nil {
					got += " for " + *retention
				}
			}
			if err == nil && got != want {
				err = fmt.Errorf("got %s, want %s", got, want)
			}
			return err
		})
	}
	detail := &sarama.TopicDetail{NumPartitions: 1, ReplicationFactor: 1, ConfigEntries: map[string]*string{"retention.ms": new("3600000")}}
	harness.Check(t, "creating", admin.CreateTopic(topic, detail, false))
	expectError(t, "creating twice", admin.CreateTopic(topic, detail, false), sarama.ErrTopicAlreadyExists)
	harness.Check(t, "growing", admin.CreatePartitions(topic, 2, nil, false))
	awaitTopic("2 partitions for 3600000")
	harness.Check(t, "replacing configs", admin.AlterConfig(sarama.TopicResource, topic, map[string]*string{"retention.ms": new("7200000")}, false))
	awaitTopic("2 partitions for 7200000")
	unset := map[string]sarama.IncrementalAlterConfigsEntry{"retention.ms": {Operation: sarama.IncrementalAlterConfigsOperationDelete}}
	harness.Check(t, "deleting a config", admin.IncrementalAlterConfig(sarama.TopicResource, topic, unset, false))
	awaitTopic("2 partitions")

	send(t, open(t, s, s.config(), sarama.NewSyncProducer), topic, 0, numbers(0, 10)...)
	harness.Check(t, "deleting records", admin.DeleteRecords(topic, map[int32]int64{0: 4}))
	s.expectValues(t, s.config(), topic, 0, numbers(4, 6)...)

	harness.Check(t, "deleting", admin.DeleteTopic(topic))
	awaitTopic("absent")
	expectError(t, "deleting twice", admin.DeleteTopic(topic), sarama.ErrUnknownTopicOrPartition)
}

func expectError(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
