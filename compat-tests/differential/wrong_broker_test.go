package differential

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/compat-tests/harness"
)

// TestAtTheWrongBroker sends broker 2 every version of each request that only a leader or a coordinator serves, about
// what belongs to broker 1.
func TestAtTheWrongBroker(t *testing.T) {
	kafka := harness.StartKafka(t, harness.KafkaOptions{Nodes: 2, Settings: append([]string{
		// With no followers, a broker holds only what it leads, as Terrace's do.
		"default.replication.factor=1", "min.insync.replicas=1", "offsets.topic.replication.factor=1",
		"transaction.state.log.replication.factor=1", "transaction.state.log.min.isr=1",
	}, kafkaSettings...)})
	terrace := harness.StartTerrace(t, harness.Layout{Roles: []string{"", "", "bookie,meta"}})
	p := newPair(t, kafka.Seeds()[1], terrace.Seeds()[1], terrace.CreateNamespace(t, "acme/prod"))
	s := (&script{pair: p, t: t, prefix: "elsewhere"}).newest()

	topic := s.ofBrokerOne(func(name string) (kmsg.Key, fields, string) {
		s.await(kmsg.CreateTopics, newTopic(name, 1), func(reply) bool { return true })
		return kmsg.Metadata, fields{"Topic": name}, "Leader"
	})
	s.topicIDs[topic] = get[[16]byte](s.must(kmsg.DescribeTopicPartitions, fields{"Topics": fields{"Topic": topic}, "Cursor": nil, "ResponsePartitionLimit": 1}), "TopicID")
	coordinated := func(kind int) string {
		return s.ofBrokerOne(func(name string) (kmsg.Key, fields, string) {
			return kmsg.FindCoordinator, fields{"CoordinatorType": kind, "CoordinatorKeys": name}, "NodeID"
		})
	}
	group, id := coordinated(0), coordinated(1)

	member := fields{"Group": group, "MemberID": "a"}
	producer := fields{"TransactionalID": id, "ProducerID": 1 << 50}
	partitions := fields{"Topic": topic, "Partitions": 0}
	for key, request := range map[kmsg.Key]fields{
		kmsg.Produce:              produceOf(topic, 0, s.batch(1)),
		kmsg.Fetch:                fetchOf(topic, 0),
		kmsg.ListOffsets:          {"ReplicaID": -1, "Topic": topic, "Timestamp": -1},
		kmsg.OffsetForLeaderEpoch: {"ReplicaID": -1, "Topic": topic, "LeaderEpoch": 0},
		kmsg.DeleteRecords:        {"Topic": topic, "Offset": 0},
		kmsg.DescribeProducers:    partitions,
		kmsg.DescribeLogDirs:      partitions,
		kmsg.WriteTxnMarkers:      partitions,

		kmsg.JoinGroup:              joinOf(group, topic),
		kmsg.SyncGroup:              member.with(noAssignment),
		kmsg.Heartbeat:              member,
		kmsg.LeaveGroup:             member,
		kmsg.DescribeGroups:         {"Groups": group},
		kmsg.DeleteGroups:           {"Groups": group},
		kmsg.OffsetCommit:           commitOf(group, topic, 1),
		kmsg.OffsetFetch:            partitions.with(fields{"Group": group}),
		kmsg.OffsetDelete:           {"Group": group, "Topic": topic},
		kmsg.ConsumerGroupHeartbeat: member.with(consumerJoinOf(topic)),
		kmsg.ConsumerGroupDescribe:  {"Groups": group},

		kmsg.ShareGroupHeartbeat:       shareJoinOf(topic).with(fields{"GroupID": group, "MemberID": "a"}),
		kmsg.ShareGroupDescribe:        {"GroupIDs": group},
		kmsg.DescribeShareGroupOffsets: {"GroupID": group, "Topics": nil},
		kmsg.AlterShareGroupOffsets:    startsOf(group, topic, 0, 1),
		kmsg.DeleteShareGroupOffsets:   {"GroupID": group, "Topic": topic},

		kmsg.InitProducerID:       {"TransactionalID": id, "TransactionTimeoutMillis": 60_000},
		kmsg.AddPartitionsToTxn:   producer.with(partitions),
		kmsg.AddOffsetsToTxn:      producer.with(fields{"Group": group}),
		kmsg.TxnOffsetCommit:      producer.with(commitOf(group, topic, 1)),
		kmsg.EndTxn:               producer,
		kmsg.DescribeTransactions: {"TransactionalIDs": id},
	} {
		for version := p.terrace.versions[key].min; version <= p.terrace.versions[key].max; version++ {
			s.at(key, version).send(key, request)
		}
	}
	for version := p.terrace.versions[kmsg.ShareFetch].min; version <= p.terrace.versions[kmsg.ShareFetch].max; version++ {
		c := s.at(kmsg.ShareFetch, version).at(kmsg.ShareAcknowledge, version).sharer(group, fmt.Sprint(version), topic)
		c.fetch()
		c.script = c.allowing(atTheWrongBroker)
		c.acknowledge(acking(0, 0, accept))
		c.close()
	}
	if !p.needed[atTheWrongBroker] {
		t.Errorf("the difference %q never showed: remove it, here and in %s", atTheWrongBroker, compatibilityPage)
	}
}

// ofBrokerOne returns a name that both clusters give to broker 1. ask says which request and field show a name's broker.
func (s *script) ofBrokerOne(ask func(name string) (key kmsg.Key, request fields, field string)) string {
	s.t.Helper()
	const attempts = 200
	for i := range attempts {
		name, ours := s.name(fmt.Sprint(i)), 0
		key, request, field := ask(name)
		s.await(key, request, func(r reply) bool {
			if r.code() == 0 && get[int32](r, field) == 1 {
				ours++
			}
			return r.code() == 0
		})
		if ours == 2 {
			return name
		}
	}
	s.t.Fatalf("none of %d names is broker 1's in both clusters", attempts)
	return ""
}
