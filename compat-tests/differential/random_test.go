package differential

import (
	"math/rand/v2"
	"os"
	"strconv"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/compat-tests/harness"
)

const (
	defaultSeeds = 3
	randomSteps  = 1100
)

// seeds returns TERRACE_SEED alone, or as many as TERRACE_SEEDS says.
func seeds(t *testing.T) (list []uint64) {
	t.Helper()
	number := func(name string, fallback uint64) uint64 {
		if os.Getenv(name) == "" {
			return fallback
		}
		n, err := strconv.ParseUint(os.Getenv(name), 10, 64)
		harness.Check(t, "reading "+name, err)
		return n
	}
	if seed := number("TERRACE_SEED", 0); seed != 0 {
		return []uint64{seed}
	}
	for seed := range number("TERRACE_SEEDS", defaultSeeds) {
		list = append(list, seed+1)
	}
	return list
}

// A walk sends random requests in random versions. They are about few things, so that they meet.
type walk struct {
	*script
	dice              *rand.Rand
	topics            []any
	groups            []any
	trimmed           map[any]bool // By topic.
	idempotent        fields
	txn               *transactor
	txnTopic          string
	txnGroup          string
	inTxn             bool
	scratch           []any // Topics that come and go.
	classic, consumer lone
	queues            queueWalk
}

func random(s *script, seed uint64) {
	w := &walk{script: s, dice: rand.New(rand.NewPCG(seed, 0)), trimmed: map[any]bool{}}
	// Each step draws among the versions that the walks have sent least, so that they come to all.
	drawn := map[kmsg.Key]int16{}
	s.version = func(key kmsg.Key) int16 {
		if _, known := drawn[key]; !known {
			drawn[key] = w.rarestVersion(key)
		}
		return drawn[key]
	}
	first, second := s.topic("a", 2), s.topic("b", 1)
	w.topics, w.groups = []any{first, first, first, second, second, s.name("missing")}, []any{s.name("g"), s.name("h")}
	w.idempotent = producerOf(s.must(kmsg.InitProducerID, fields{}))
	w.txn, w.txnTopic, w.txnGroup = s.newest().at(kmsg.EndTxn, 4+int16(seed%2)).transactor("x"), s.topic("c", 2), s.name("i")
	for topic, partitions := range map[string]int{first: 2, second: 1} { // So that each knows the producer.
		for partition := range partitions {
			s.newest().must(kmsg.Produce, produceOf(topic, partition, s.batch(1, w.idempotent, fields{"FirstSequence": 0})))
		}
	}

	s.newest().must(kmsg.OffsetCommit, commitOf(w.txnGroup, barrierTopic, 0)) // The two differ on a group with no offsets.
	w.scratch, w.classic.group, w.consumer.group = []any{s.name("d"), s.name("e")}, s.name("j"), s.name("k")
	s.configureGroup(w.consumer.group, "consumer.session.timeout.ms", "1800000") // Or it would end during a later walk's listing.
	w.startQueues()

	steps := []func(){
		w.write, w.write, w.read, w.read, w.administer, w.commit, w.transact, w.mistake,
		w.classicMember, w.consumerMember, w.discover, w.reshape, w.operate, w.secure, w.shareMember, w.administerShares, w.work, w.work,
	}
	for i := 0; i < randomSteps && !s.t.Failed(); i++ { // After one difference the two may have parted for good.
		clear(drawn)
		steps[w.dice.IntN(len(steps))]()
	}
}

func (w *walk) rarestVersion(key kmsg.Key) int16 {
	versions := w.terrace.versions[key]
	rarest := versions.min + int16(w.dice.IntN(int(versions.max-versions.min)+1))
	for version := versions.min; version <= versions.max; version++ {
		if w.compared[key][version] < w.compared[key][rarest] {
			rarest = version
		}
	}
	return rarest
}

func (w *walk) pick(choices ...any) any { return choices[w.dice.IntN(len(choices))] }

func (w *walk) partition() fields {
	return fields{"Topic": w.pick(w.topics...), "Partition": w.pick(0, 0, 0, 1, 1, 7)}
}

func (w *walk) write() {
	header := fields{"Attributes": w.dice.IntN(4), "FirstTimestamp": w.pastMs(w.dice.IntN(1000)), "Key": w.pick("a", "b", "c", nil)}
	if w.dice.IntN(3) == 0 {
		header = header.with(w.idempotent, fields{"FirstSequence": w.dice.IntN(6), "ProducerEpoch": w.pick(0, 0, 0, 1)})
	}
	w.allowing("retry-time").send(kmsg.Produce, produceOf("", 0, w.batch(1+w.dice.IntN(3), header)),
		w.partition(), fields{"Acks": w.pick(-1, -1, -1, -1, 3)})
}

func (w *walk) read() {
	options := w.partition().with(fields{"CurrentLeaderEpoch": w.pick(-1, -1, 0, 0, 1)})
	isolation := fields{"IsolationLevel": w.dice.IntN(2)}
	switch w.dice.IntN(5) {
	case 0, 1:
		w.send(kmsg.Fetch, fetchOf("", w.dice.IntN(40)-1), options, isolation, fields{"PartitionMaxBytes": w.pick(1, 1<<20)})
	case 2, 3:
		timeMs := w.pick(-5, -4, -3, -2, -1, w.pastMs(w.dice.IntN(1100)), w.pastMs(w.dice.IntN(1100)))
		s := w.script
		if timeMs == -3 && w.trimmed[options["Topic"]] {
			s = s.allowing("deleted-greatest")
		}
		s.send(kmsg.ListOffsets, options, isolation, fields{"ReplicaID": -1, "Timestamp": timeMs, "TimeoutMillis": 30_000})
	default:
		w.send(kmsg.OffsetForLeaderEpoch, options, fields{"ReplicaID": -1, "LeaderEpoch": w.pick(-1, 0, 0, 1)})
	}
}

func (w *walk) administer() {
	topic := w.pick(w.topics...).(string)
	config := w.pick(
		fields{"Name": "compression.type", "Value": w.pick("producer", "gzip", "uncompressed", "odd")},
		fields{"Name": "max.message.bytes", "Value": w.pick("50", "10000", "20000", "-1")},
		fields{"Name": "message.timestamp.before.max.ms", "Value": w.pick("1000", "86400000", "99999999")},
		fields{"Name": "cleanup.policy", "Value": w.pick("delete", "compact", "compact,delete")},
	).(fields)
	switch w.dice.IntN(7) {
	case 0:
		w.send(kmsg.IncrementalAlterConfigs, topicResource(topic), config, fields{"Op": w.dice.IntN(4)})
	case 1:
		w.send(kmsg.AlterConfigs, topicResource(topic), config, fields{"ValidateOnly": w.dice.IntN(2) == 0})
	case 2:
		w.send(kmsg.DescribeConfigs, topicResource(topic), fields{"IncludeSynonyms": w.dice.IntN(2) == 0})
	case 3:
		partition := w.partition()
		if get[int64](w.send(kmsg.DeleteRecords, partition, fields{"Offset": w.dice.IntN(20) - 2}), "LowWatermark") > 0 {
			w.trimmed[partition["Topic"]] = true
		}
	case 4:
		w.send(kmsg.DescribeProducers, fields{"Topic": topic, "Partitions": w.dice.IntN(3)})
	case 5:
		w.send(kmsg.DescribeTopicPartitions, fields{
			"Topics": []fields{{"Topic": topic}, {"Topic": w.pick(w.topics...)}}, "ResponsePartitionLimit": w.dice.IntN(4),
			"Cursor": w.pick(nil, fields{"Topic": w.pick(w.topics...), "Partition": w.dice.IntN(3)}),
		})
	default:
		w.send(kmsg.CreatePartitions, fields{"Topic": topic, "Count": w.dice.IntN(4), "ValidateOnly": true, "TimeoutMillis": 60_000})
	}
}

func (w *walk) commit() {
	group := w.pick(w.groups...).(string)
	switch w.dice.IntN(8) {
	case 0, 1, 2:
		w.send(kmsg.OffsetCommit, commitOf(group, "", w.dice.IntN(9)), w.partition(),
			fields{"Metadata": w.pick(nil, "", "note"), "LeaderEpoch": w.pick(-1, 0), "Generation": w.pick(-1, -1, -1, 1)})
	case 3, 4:
		w.send(kmsg.OffsetFetch, fields{"Group": group, "Topic": w.pick(w.topics...), "Partitions": []int32{0, 1}})
	case 5:
		w.must(kmsg.OffsetCommit, commitOf(group, barrierTopic, 0)) // The two differ on a group that loses its last offset.
		w.send(kmsg.OffsetDelete, fields{"Group": group}, w.partition())
	case 6:
		w.send(kmsg.DescribeGroups, fields{"Groups": group})
	default:
		w.send(kmsg.DeleteGroups, fields{"Groups": group})
	}
}

func (w *walk) transact() {
	switch choice := w.dice.IntN(8); {
	case choice < 3:
		w.txn.produce(w.txnTopic, w.dice.IntN(2))
		w.inTxn = true
	case choice == 3:
		w.txn.commitOffset(w.txnGroup, w.txnTopic, w.dice.IntN(9))
		w.inTxn = true
	case choice < 6:
		w.txn.end(w.dice.IntN(2) == 0)
		w.inTxn = false
	case choice == 6 && !w.inTxn:
		w.txn.init()
	default:
		w.txn.observe(w.txnTopic, w.txnGroup)
	}
}
