package differential

import (
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A transactor is a transactional producer. It speaks KIP-890 if its script has the EndTxn for that.
type transactor struct {
	*script
	id       string
	producer fields
	sequence map[int]int // By partition.
}

func (s *script) transactor(suffix string) *transactor {
	s.t.Helper()
	if s.version(kmsg.EndTxn) < 5 {
		s = s.at(kmsg.Produce, 11).at(kmsg.TxnOffsetCommit, min(s.version(kmsg.TxnOffsetCommit), 4))
	} else {
		s = s.at(kmsg.Produce, max(s.version(kmsg.Produce), 12))
	}
	x := &transactor{script: s.at(kmsg.AddPartitionsToTxn, min(s.version(kmsg.AddPartitionsToTxn), 3)), id: s.name(suffix)}
	x.init()
	return x
}

func (x *transactor) initRequest() fields {
	return fields{"TransactionalID": x.id, "TransactionTimeoutMillis": 600_000}
}

func (x *transactor) init() {
	x.t.Helper()
	x.producer, x.sequence = producerOf(x.must(kmsg.InitProducerID, x.initRequest())), map[int]int{}
}

func (x *transactor) self() fields { return x.producer.with(fields{"TransactionalID": x.id}) }

func (x *transactor) produceRequest(topic string, partition int, parts ...fields) fields {
	header := x.producer.with(fields{"Attributes": transactionalBit, "FirstSequence": x.sequence[partition]})
	return produceOf(topic, partition, x.batch(2, header.with(parts...))).with(fields{"TransactionID": x.id})
}

func (x *transactor) produce(topic string, partition int) {
	x.t.Helper()
	if x.version(kmsg.EndTxn) < 5 {
		x.must(kmsg.AddPartitionsToTxn, x.self(), fields{"Topic": topic, "Partitions": partition})
	}
	x.must(kmsg.Produce, x.produceRequest(topic, partition))
	x.sequence[partition] += 2
}

func (x *transactor) commitOffset(group, topic string, offset int) {
	x.t.Helper()
	if x.version(kmsg.TxnOffsetCommit) < 5 {
		x.must(kmsg.AddOffsetsToTxn, x.self(), fields{"Group": group})
	}
	x.must(kmsg.TxnOffsetCommit, x.self(), commitOf(group, topic, offset))
}

func (x *transactor) end(commit bool) {
	x.t.Helper()
	if r := x.send(kmsg.EndTxn, x.self(), fields{"Commit": commit}); r.code() == 0 && x.version(kmsg.EndTxn) >= 5 {
		x.producer, x.sequence = producerOf(r), map[int]int{}
	}
}

// observe compares all that a transaction may have changed.
func (x *transactor) observe(topic, group string) {
	x.t.Helper()
	s := x.newest()
	for isolation := range 2 {
		s.send(kmsg.Fetch, fetchOf(topic, 0), fields{"IsolationLevel": isolation, "Partitions": []fields{{}, {"Partition": 1}}})
		s.send(kmsg.ListOffsets, fields{"ReplicaID": -1, "Topic": topic, "Timestamp": -1, "IsolationLevel": isolation})
		s.send(kmsg.OffsetFetch, fields{"Group": group, "Topic": topic, "Partitions": 0, "RequireStable": isolation == 1})
	}
	s.send(kmsg.DescribeProducers, fields{"Topic": topic, "Partitions": []int32{0, 1}})
	s.send(kmsg.DescribeTransactions, fields{"TransactionalIDs": x.id})
}

var producerFaults = []fields{{"ProducerID": 1 << 50}, {"ProducerEpoch": 99}, {"TransactionalID": "missing"}, {"TransactionalID": ""}}

func transactions(s *script) {
	s = s.at(kmsg.EndTxn, min(s.version(kmsg.TxnOffsetCommit), 5)) // Both come to KIP-890 at version 5.
	topic, group := s.topic("t", 3), s.name("g")
	x := s.transactor("x")
	x.each(kmsg.InitProducerID, x.initRequest(),
		fields{"TransactionalID": ""}, fields{"TransactionTimeoutMillis": 0}, fields{"TransactionTimeoutMillis": 900_001})
	x.observe(topic, group)
	x.end(true)
	x.end(false)

	x.each(kmsg.AddPartitionsToTxn, x.self().with(fields{"Topic": topic, "Partitions": 0}),
		append(producerFaults, fields{"Partitions": []int32{0, 9}}, fields{"Topic": s.name("missing")})...)
	x.each(kmsg.AddOffsetsToTxn, x.self().with(fields{"Group": group}), producerFaults...)
	if x.version(kmsg.EndTxn) < 5 { // Neither was added to the transaction.
		x.send(kmsg.Produce, x.produceRequest(topic, 0))
		x.send(kmsg.TxnOffsetCommit, x.self(), commitOf(group, topic, 1))
	}
	x.produce(topic, 0)
	x.produce(topic, 1)
	x.commitOffset(group, topic, 2)
	x.each(kmsg.TxnOffsetCommit, x.self().with(commitOf(group, topic, 2)),
		producerFaults[0], producerFaults[1], fields{"Partition": 9}, fields{"Topic": s.name("missing")}, fields{"Generation": 3, "MemberID": "stranger"})
	x.allowing("checked-commit").send(kmsg.TxnOffsetCommit, x.self(), commitOf(group, topic, 2), fields{"TransactionalID": "missing"})
	x.send(kmsg.Produce, x.produceRequest(topic, 0), fields{"TransactionID": nil})
	x.send(kmsg.Produce, x.produceRequest(topic, 0, fields{"Attributes": 0}))
	x.send(kmsg.Produce, x.produceRequest(topic, 0, fields{"FirstSequence": 9}))
	x.send(kmsg.Produce, x.produceRequest(topic, 2, fields{"ProducerEpoch": 99}))
	x.each(kmsg.EndTxn, x.self(), producerFaults...)
	x.observe(topic, group)
	x.each(kmsg.ListTransactions, fields{}, fields{}, fields{"StateFilters": []string{"Ongoing", "odd"}},
		fields{"ProducerIDFilters": x.producer["ProducerID"]}, fields{"DurationFilterMillis": 3_600_000, "StateFilters": "Ongoing"},
		fields{"TransactionalIDPattern": s.prefix + ".*"}, fields{"TransactionalIDPattern": "("})
	x.each(kmsg.DescribeTransactions, fields{}, fields{"TransactionalIDs": "missing"}, fields{"TransactionalIDs": ""})

	ended := x.self()
	x.end(true)
	x.send(kmsg.EndTxn, ended, fields{"Commit": true})
	x.send(kmsg.EndTxn, ended, fields{"Commit": false})
	x.observe(topic, group)

	x.produce(topic, 0)
	x.commitOffset(group, topic, 4)
	x.end(false)
	x.observe(topic, group)
	fencing(x, topic, group)
}

// fencing starts a producer's successor in the middle of a transaction.
func fencing(x *transactor, topic, group string) {
	x.produce(topic, 0)
	old, late := x.self(), x.produceRequest(topic, 0)
	x.await(kmsg.InitProducerID, x.initRequest(), func(r reply) bool { return r.code() == 0 })
	x.init()
	x.send(kmsg.Produce, late)
	x.send(kmsg.AddPartitionsToTxn, old, fields{"Topic": topic, "Partitions": 0})
	x.send(kmsg.AddOffsetsToTxn, old, fields{"Group": group})
	x.send(kmsg.TxnOffsetCommit, old, commitOf(group, topic, 9))
	x.send(kmsg.EndTxn, old)
	x.send(kmsg.InitProducerID, x.initRequest(), old)
	x.each(kmsg.InitProducerID, x.initRequest().with(x.producer), fields{}, fields{})
	x.observe(topic, group)
}

// heldGroups describes transactions that hold groups of many names.
func heldGroups(s *script) {
	x := s.at(kmsg.EndTxn, 4).transactor("x")
	for _, group := range []string{"billing", "orders", "audit-log", "search", "ledger-7", "mail"} {
		x.commitOffset(s.name(group), barrierTopic, 0)
		x.send(kmsg.DescribeTransactions, fields{"TransactionalIDs": x.id})
		x.end(true) // The two differ on a group with no offsets, which later listings would show.
	}
}

// markers sends what only brokers and Kafka's transaction tool do.
func markers(s *script) {
	topic := s.topic("t", 2)
	x := s.at(kmsg.EndTxn, 4).transactor("x")
	x.produce(topic, 0)
	if s.version(kmsg.AddPartitionsToTxn) >= 4 {
		s.send(kmsg.AddPartitionsToTxn, x.self(), fields{"Topic": topic, "Partitions": []int32{0, 1}, "VerifyOnly": true})
	}
	abort := x.producer.with(fields{"Topic": topic, "Partitions": 0})
	s.each(kmsg.WriteTxnMarkers, abort, fields{"Partitions": 9}, fields{"Topic": s.name("missing")}, fields{})
	x.script = x.allowing("forced-abort")
	x.observe(topic, s.name("g"))
}
