package differential

import (
	"github.com/twmb/franz-go/pkg/kmsg"
)

func (w *walk) either() bool { return w.dice.IntN(2) == 0 }

// discover asks what a client asks before it starts.
func (w *walk) discover() {
	switch w.dice.IntN(6) {
	case 0:
		w.send(kmsg.ApiVersions, fields{"ClientSoftwareName": w.pick("test", "two words"), "ClientSoftwareVersion": w.pick("1.0", "")})
	case 1, 2:
		topic := w.pick(w.topics[0], w.txnTopic, "no/slash")
		if w.version(kmsg.Metadata) >= 4 { // Earlier versions create what is missing.
			topic = w.pick(topic, w.pick(w.scratch...))
		}
		w.send(kmsg.Metadata, fields{"Topic": topic, "IncludeTopicAuthorizedOperations": w.either()})
	case 3:
		key := w.pick("orders", "billing", "")
		w.send(kmsg.FindCoordinator, fields{"CoordinatorType": w.pick(0, 1, 9), "CoordinatorKey": key, "CoordinatorKeys": key})
	case 4:
		w.send(kmsg.DescribeCluster, fields{"EndpointType": w.pick(1, 1, 2, 9), "IncludeClusterAuthorizedOperations": w.either()})
	default:
		w.send(kmsg.InitProducerID, fields{"ProducerEpoch": w.pick(-1, -1, 0)})
	}
}

// reshape makes, grows and deletes topics that nothing else uses.
func (w *walk) reshape() {
	topic := w.pick(w.scratch...).(string)
	switch w.dice.IntN(5) {
	case 0, 1:
		w.send(kmsg.CreateTopics, newTopic(topic, w.pick(-1, 0, 1, 2).(int), "retention.ms", w.pick("86400000", "-1", "soon").(string)),
			fields{"ValidateOnly": w.dice.IntN(4) == 0})
	case 2:
		w.send(kmsg.CreatePartitions, fields{"Topic": topic, "Count": w.dice.IntN(5), "TimeoutMillis": 60_000})
	default:
		w.send(kmsg.DeleteTopics, fields{"TopicNames": topic, "Topics": fields{"Topic": topic}})
	}
}

// operate sends what an operator's tools do.
func (w *walk) operate() {
	partitions := fields{"Topic": w.pick(w.txnTopic, w.name("missing")), "Partitions": w.pick(0, 1, 7, []int32{0, 1})}
	switch w.dice.IntN(6) {
	case 0:
		w.send(kmsg.DescribeLogDirs, fields{"Topic": w.pick(w.scratch...), "Partitions": w.dice.IntN(3)})
	case 1:
		w.send(kmsg.ElectLeaders, partitions, fields{"ElectionType": w.pick(0, 1, 9)})
	case 2:
		w.send(kmsg.AlterPartitionAssignments, w.partition(), fields{"Replicas": w.pick(1, 1, 7, nil, []int32{1, 1})})
	case 3:
		w.send(kmsg.ListPartitionReassignments, partitions)
	case 4:
		w.send(kmsg.ListConfigResources, fields{"ResourceTypes": w.pick([]int8{4}, []int8{16, 32}, []int8{3})})
	default:
		w.send(kmsg.WriteTxnMarkers, w.txn.producer, fields{"Topic": w.pick(w.txnTopic, w.name("missing")), "Partitions": 7})
	}
}

// secure sends the requests about logins, permissions and quotas.
func (w *walk) secure() {
	name := w.name("u")
	switch w.dice.IntN(10) {
	case 0:
		w.send(kmsg.SASLHandshake, fields{"Mechanism": w.pick("PLAIN", "SCRAM-SHA-256", "odd")})
	case 1:
		w.send(kmsg.SASLAuthenticate, fields{"SASLAuthBytes": w.pick([]byte{}, []byte("n,,n=alice,r=1"))})
	case 2:
		w.send(kmsg.AlterUserSCRAMCredentials, w.pick(
			upsertionOf(name).with(fields{"Iterations": w.pick(1, 4096, 5000)}),
			fields{"Upsertions": nil, "Name": name, "Mechanism": w.pick(1, 2, 9)},
		).(fields))
	case 3:
		w.send(kmsg.DescribeUserSCRAMCredentials, fields{"Name": w.pick(name, "missing")})
	case 4:
		w.send(kmsg.AlterClientQuotas, quotaOf(w.pick("user", "client-id", "odd"), name), fields{
			"Key": w.pick("producer_byte_rate", "consumer_byte_rate", "odd"), "Value": w.pick(1e9, 2e9, 0.0), "Remove": w.dice.IntN(3) == 0,
		})
	case 5:
		w.send(kmsg.DescribeClientQuotas, fields{"EntityType": w.pick("user", "client-id", "odd"), "Match": name, "Strict": w.either()})
	default:
		w.send(w.pick(kmsg.DescribeACLs, kmsg.CreateACLs, kmsg.DeleteACLs).(kmsg.Key), someACL,
			fields{"Operation": w.pick(kmsg.ACLOperationRead, kmsg.ACLOperationAll), "ResourceName": w.pick(w.topics...)})
	}
}

// mistake sends a transaction's requests in the name of another producer, and looks at transactions as a tool would.
func (w *walk) mistake() {
	wrong := w.txn.self().with(producerFaults[w.dice.IntN(len(producerFaults))])
	switch w.dice.IntN(6) {
	case 0:
		w.send(kmsg.AddPartitionsToTxn, wrong, fields{"Topic": w.txnTopic, "Partitions": w.dice.IntN(2)})
	case 1:
		w.send(kmsg.AddOffsetsToTxn, wrong, fields{"Group": w.txnGroup})
	case 2:
		w.send(kmsg.EndTxn, wrong, fields{"Commit": w.either()})
	case 3:
		w.send(kmsg.TxnOffsetCommit, w.txn.self(), producerFaults[0], commitOf(w.txnGroup, w.txnTopic, 1))
	case 4:
		w.send(kmsg.ListTransactions, fields{"ProducerIDFilters": w.txn.producer["ProducerID"], "StateFilters": w.pick(nil, "Ongoing", "Empty", "odd")})
	default:
		w.send(kmsg.DescribeTransactions, fields{"TransactionalIDs": w.pick(w.txn.id, "missing", "")})
	}
}
