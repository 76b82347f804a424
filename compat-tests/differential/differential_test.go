package differential

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/compat-tests/harness"
)

const barrierTopic = "setup-barrier"

// kafkaSettings make Kafka quick, and its answers independent of timing.
var kafkaSettings = []string{
	"controller.quorum.append.linger.ms=0",
	"group.coordinator.append.linger.ms=0",
	"group.consumer.assignment.interval.ms=0",
	"group.consumer.assignor.offload.enable=false",
	"group.share.assignment.interval.ms=0",
	"group.share.assignor.offload.enable=false",
	"share.coordinator.append.linger.ms=0",
	"share.coordinator.state.topic.num.partitions=1",
	"offsets.topic.num.partitions=4",
	"transaction.state.log.num.partitions=4",
	"log.initial.task.delay.ms=3600000", // Retention and compaction do not begin.
	"log.cleaner.backoff.ms=3600000",
}

// groupBounds are Terrace's bounds on group configs. In Kafka they are the operator's choice.
var groupBounds = []string{
	"group.consumer.min.heartbeat.interval.ms=100", "group.consumer.max.heartbeat.interval.ms=60000",
	"group.consumer.min.session.timeout.ms=1000", "group.consumer.max.session.timeout.ms=1800000",
	"group.share.min.heartbeat.interval.ms=100", "group.share.max.heartbeat.interval.ms=60000",
	"group.share.min.session.timeout.ms=1000", "group.share.max.session.timeout.ms=1800000",
	"group.share.min.record.lock.duration.ms=1000", "group.share.max.record.lock.duration.ms=3600000",
	"group.share.max.delivery.count.limit=25", "group.share.max.partition.max.record.locks=10000",
}

// A scenario runs first with every API at its highest version, then one lower, and so on until those that it is about
// have reached their lowest.
type scenario struct {
	name  string
	run   func(*script)
	about []kmsg.Key
}

func about(keys ...kmsg.Key) []kmsg.Key { return keys }

var scenarios = []scenario{
	{"listings", listings, about(kmsg.Metadata)}, // First, while there is little to list.
	{"cluster", clusterAPIs, about(kmsg.ApiVersions, kmsg.FindCoordinator, kmsg.DescribeCluster, kmsg.DescribeACLs)},
	{"metadata", metadata, about(kmsg.Metadata)},
	{"topics", topics, about(kmsg.CreateTopics, kmsg.DeleteTopics, kmsg.CreatePartitions)},
	{"configs", configs, about(kmsg.DescribeConfigs, kmsg.AlterConfigs, kmsg.IncrementalAlterConfigs)},
	{"config-values", configValues, nil},
	{"partitions", partitionAdmin, about(kmsg.DescribeLogDirs, kmsg.ElectLeaders, kmsg.DeleteRecords)},
	{"produce", produce, about(kmsg.Produce)},
	{"idempotence", idempotence, about(kmsg.InitProducerID)},
	{"fetch", fetch, about(kmsg.Fetch)},
	{"lookups", lookups, about(kmsg.ListOffsets, kmsg.OffsetForLeaderEpoch)},
	{"offsets", offsets, about(kmsg.OffsetCommit, kmsg.OffsetFetch)},
	{"classic-group", classicGroup, about(kmsg.JoinGroup, kmsg.SyncGroup, kmsg.DescribeGroups)},
	{"static-group", staticGroup, about(kmsg.Heartbeat)},
	{"consumer-group", consumerGroup, about(kmsg.ConsumerGroupHeartbeat, kmsg.ConsumerGroupDescribe)},
	{"transactions", transactions, about(kmsg.EndTxn, kmsg.TxnOffsetCommit, kmsg.InitProducerID)},
	{"sasl", sasl, about(kmsg.SASLAuthenticate)},
	{"scram-users", scramUsers, nil},
	{"client-quotas", clientQuotas, about(kmsg.AlterClientQuotas)},
	{"held-groups", heldGroups, nil},
	{"markers", markers, about(kmsg.WriteTxnMarkers, kmsg.AddPartitionsToTxn)},
	{"group-configs", groupConfigs, about(kmsg.DescribeConfigs, kmsg.AlterConfigs, kmsg.IncrementalAlterConfigs)},
	{"group-config-values", groupConfigValues, nil},
	{"share-members", shareMembers, about(kmsg.ShareGroupHeartbeat, kmsg.ShareGroupDescribe)},
	{"share-among-groups", mixedGroups, nil},
	{"share-offsets", shareOffsets, about(kmsg.DescribeShareGroupOffsets, kmsg.AlterShareGroupOffsets, kmsg.DeleteShareGroupOffsets)},
	{"share-sessions", shareSessions, about(kmsg.ShareFetch, kmsg.ShareAcknowledge)},
	{"share-acknowledgements", shareAcknowledgements, about(kmsg.ShareFetch, kmsg.ShareAcknowledge)},
	{"share-renewals", shareRenewals, nil},
	{"share-limits", shareLimits, about(kmsg.ShareFetch)},
	{"share-deliveries", shareDeliveries, nil},
	{"share-starts", shareStarts, nil},
	{"share-transactions", shareTransactions, nil},
	{"share-dead-letters", deadLetters, nil},
}

func TestDifferential(t *testing.T) {
	p, complete := startPair(t), 0
	for _, sc := range scenarios {
		t.Run(sc.name, func(t *testing.T) {
			for back := range p.rounds(sc.about) {
				sc.run(&script{pair: p, t: t, prefix: fmt.Sprint(sc.name, back), version: func(key kmsg.Key) int16 {
					return max(p.terrace.versions[key].max-back, p.terrace.versions[key].min)
				}})
			}
			complete++
		})
	}
	if complete == len(scenarios) { // Not under -run.
		p.checkCoverage(t, "scenario")
	}
	clear(p.compared)
	everyScenario, complete := complete == len(scenarios), 0
	for _, seed := range seeds(t) {
		t.Run(fmt.Sprint("random-", seed), func(t *testing.T) {
			random(&script{pair: p, t: t, prefix: fmt.Sprint("random", seed)}, seed)
			complete++
		})
	}
	if complete >= defaultSeeds && !t.Failed() {
		p.checkCoverage(t, "random walk")
		if everyScenario {
			p.checkAllowances(t)
		}
	}
}

func (p *pair) rounds(keys []kmsg.Key) int16 {
	var span int16
	for _, key := range keys {
		span = max(span, p.terrace.versions[key].max-p.terrace.versions[key].min)
	}
	return span + 1
}

func (p *pair) checkCoverage(t *testing.T, sender string) {
	t.Helper()
	for key, versions := range p.terrace.versions {
		for version := versions.min; version <= versions.max; version++ {
			if p.compared[key][version] == 0 {
				t.Errorf("%s v%d is advertised, and no %s sends it", key.Name(), version, sender)
			}
		}
	}
}

func (p *pair) checkAllowances(t *testing.T) {
	t.Helper()
	for _, a := range allowances {
		if !p.needed[a.name] && a.name != atTheWrongBroker {
			t.Errorf("the difference %q never showed: remove it, here and in %s", a.name, compatibilityPage)
		}
	}
}

func newPair(t *testing.T, kafka, terrace, clientID string) *pair {
	t.Helper()
	return &pair{
		kafka: connect(t, kafka, clientID), terrace: connect(t, terrace, clientID),
		ids: idMap{map[id]id{}, map[id]id{}}, startMs: time.Now().UnixMilli(), topicIDs: map[string][16]byte{},
		compared: map[kmsg.Key]map[int16]int{}, needed: map[string]bool{}, reported: map[string]bool{},
	}
}

func startPair(t *testing.T) *pair {
	t.Helper()
	kafka := harness.StartKafka(t, harness.KafkaOptions{
		Nodes: 1, Settings: slices.Concat(kafkaSettings, groupBounds), Unset: []string{"log.segment.delete.delay.ms", "min.insync.replicas"},
	})
	// Three nodes hold the records and the metadata. One is the broker, so that requests need not be split among leaders.
	terrace := harness.StartTerrace(t, harness.Layout{Roles: []string{"", "bookie,meta", "bookie,meta"}})
	p := newPair(t, kafka.Seeds()[0], terrace.Seeds()[0], terrace.CreateNamespace(t, "acme/prod"))
	s := (&script{pair: p, t: t, prefix: "setup"}).newest()
	s.topic("barrier", 1)

	// Both make their coordinators' topics on first use. These names reach every partition of them.
	succeeds := func(r reply) bool { return r.code() == 0 }
	for kind := range 2 {
		s.await(kmsg.FindCoordinator, fields{"CoordinatorType": kind, "CoordinatorKeys": "setup"}, succeeds)
	}
	s.awaitMetadata()
	for i := range 32 {
		name := fmt.Sprint("setup", i)
		s.await(kmsg.OffsetFetch, fields{"Group": name}, succeeds)
		s.await(kmsg.DescribeTransactions, fields{"TransactionalIDs": name}, func(r reply) bool { return r.code() == kerr.TransactionalIDNotFound.Code })
	}
	s.await(kmsg.InitProducerID, fields{}, succeeds)
	return p
}
