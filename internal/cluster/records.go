package cluster

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/tenancy"
)

// The keys of this package. Each value is recordVersion, then JSON.
//
//	cluster/controller                 claimRecord: who holds the role
//	cluster/challenge                  claimRecord: who doubts that the holder is alive
//	cluster/nodes/<node>               nodeRecord
//	cluster/catalogues/<namespace>     empty; changes with the namespace's names and partition counts
//	cluster/topics/<topic-id>          topicRecord
//	cluster/topics/<topic-id>/<index>  ownerRecord; it sorts after its topic
const (
	recordVersion = 1

	keyPrefix       = "cluster/"
	controllerKey   = keyPrefix + "controller"
	challengeKey    = keyPrefix + "challenge"
	nodePrefix      = keyPrefix + "nodes/"
	cataloguePrefix = keyPrefix + "catalogues/"
	topicPrefix     = keyPrefix + "topics/"

	producerSequenceKey = "sequences/producers"
)

// claimRecord names one run of one node.
type claimRecord struct {
	Node     NodeID    `json:"node"`
	Instance uuid.UUID `json:"instance"`
}

type nodeRecord struct {
	Node
	Instance uuid.UUID `json:"instance"` // New each time that the process starts.
	State    NodeState `json:"state"`
	Lapses   int       `json:"lapses,omitempty"` // How often this instance was marked down.
}

type topicRecord struct {
	Namespace  tenancy.NamespaceID `json:"namespace"`
	Name       string              `json:"name"`
	Partitions int32               `json:"partitions"`
	Configs    map[string]string   `json:"configs,omitempty"`
	Internal   bool                `json:"internal,omitempty"`
	ReadOnly   bool                `json:"read_only,omitempty"`
	Deleted    bool                `json:"deleted,omitempty"`

	CopyOf        TopicID `json:"copy_of,omitzero"`
	ConfigVersion int64   `json:"config_version,omitempty"`
}

type ownerRecord struct {
	Broker NodeID `json:"broker"`
	Epoch  int32  `json:"epoch"`

	ReassignedMs int64 `json:"reassigned_ms,omitempty"`
}

func nodeKey(id NodeID) string   { return nodePrefix + strconv.Itoa(int(id)) }
func topicKey(id TopicID) string { return topicPrefix + id.String() }

func catalogueKey(id tenancy.NamespaceID) string {
	return cataloguePrefix + strconv.FormatUint(uint64(id), 10)
}

func ownerKey(p PartitionID) string { return topicKey(p.Topic) + "/" + strconv.Itoa(int(p.Index)) }

func (n nodeRecord) claim() claimRecord { return claimRecord{Node: n.ID, Instance: n.Instance} }

func (n nodeRecord) put(state NodeState) meta.Op {
	if state == NodeDown && n.State != NodeDown {
		n.Lapses++
	}
	n.State = state
	return meta.Put(nodeKey(n.ID), recordVersion, n)
}

func (c claimRecord) put(key string) meta.Op { return meta.Put(key, recordVersion, c) }

func (o ownerRecord) put(p PartitionID) meta.Op { return meta.Put(ownerKey(p), recordVersion, o) }

func putTopic(t Topic) meta.Op {
	return meta.Put(topicKey(t.ID), recordVersion, topicRecord{
		Namespace: t.Namespace, Name: t.Name, Partitions: t.Partitions,
		Configs: t.Configs, Internal: t.Internal, ReadOnly: t.ReadOnly, Deleted: t.Deleted,
		CopyOf: t.CopyOf, ConfigVersion: t.ConfigVersion,
	})
}

// A change is a decoded event. For a deletion it has a zero revision, and only its key's fields.
type (
	change interface{ applyTo(*state) }

	controllerChange claim
	challengeChange  claim
	nodeChange       member
	catalogueChange  struct {
		namespace tenancy.NamespaceID
		revision  meta.Revision
	}
	topicChange struct {
		topic    *Topic
		revision meta.Revision
	}
	ownerChange struct {
		partition PartitionID
		ownership Ownership
	}
)

// decodeChange returns nil for a key that this release does not know.
func decodeChange(event meta.Event) (change, error) {
	d := decoder{KV: event.KV}
	if event.Deleted {
		d.Revision = 0
	}
	decoded := d.change()
	return decoded, d.err
}

// decoder keeps the first error in reading one key and its value.
type decoder struct {
	meta.KV
	err error
}

func (d *decoder) change() change {
	if rest, ok := strings.CutPrefix(d.Key, topicPrefix); ok {
		return d.topicOrOwner(rest)
	}
	if rest, ok := strings.CutPrefix(d.Key, cataloguePrefix); ok {
		d.record(&struct{}{})
		return catalogueChange{tenancy.NamespaceID(d.number(rest, 64)), d.Revision}
	}
	if rest, ok := strings.CutPrefix(d.Key, nodePrefix); ok {
		node := nodeChange{revision: d.Revision}
		d.record(&node.nodeRecord)
		node.ID = NodeID(d.number(rest, 31))
		return node
	}
	if d.Key != controllerKey && d.Key != challengeKey {
		return nil
	}
	holder := claim{revision: d.Revision}
	d.record(&holder.claimRecord)
	if d.Key == challengeKey {
		return challengeChange(holder)
	}
	return controllerChange(holder)
}

func (d *decoder) topicOrOwner(path string) change {
	name, index, isOwner := strings.Cut(path, "/")
	id, err := uuid.Parse(name)
	d.fail(err)
	if isOwner {
		var r ownerRecord
		d.record(&r)
		return ownerChange{PartitionID{id, int32(d.number(index, 31))}, Ownership{r.Broker, r.Epoch, d.Revision, r.ReassignedMs}}
	}
	var r topicRecord
	d.record(&r)
	if r.Partitions < 0 || r.Partitions > MaxTopicPartitions {
		d.fail(fmt.Errorf("%d is not a possible number of partitions", r.Partitions))
	}
	return topicChange{&Topic{
		ID: id, Namespace: r.Namespace, Name: r.Name, Partitions: r.Partitions,
		Configs: r.Configs, Internal: r.Internal, ReadOnly: r.ReadOnly, Deleted: r.Deleted,
		CopyOf: r.CopyOf, ConfigVersion: r.ConfigVersion,
	}, d.Revision}
}

func (d *decoder) record(into any) {
	if d.Revision != 0 && d.err == nil {
		d.err = meta.Decode(d.KV, recordVersion, into)
	}
}

func (d *decoder) number(text string, bits int) uint64 {
	number, err := strconv.ParseUint(text, 10, bits)
	d.fail(err)
	return number
}

func (d *decoder) fail(err error) {
	if err != nil && d.err == nil {
		d.err = fmt.Errorf("metadata record %s: %w", d.Key, err)
	}
}
