package cluster

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/tenancy"
)

// Errors on which callers branch. Each is returned wrapped, with the details.
var (
	ErrTopicExists       = errors.New("topic already exists")
	ErrUnknownTopic      = errors.New("unknown topic")
	ErrUnknownNamespace  = errors.New("unknown namespace")
	ErrInvalidTopic      = errors.New("invalid topic name")
	ErrInvalidPartitions = errors.New("invalid number of partitions")
	ErrQuota             = errors.New("quota exceeded")
	ErrNotOwner          = errors.New("this broker does not own the partition")
	ErrNodeIDTaken       = errors.New("node ID is in use")
	ErrReadOnly          = errors.New("the namespace is a read-only restore of an archive: `terrace archive restore --take-over` makes it writable")
)

// NodeID names a node. It is also the Kafka broker ID.
type NodeID = int32

// NoNode stands where there is no node, as in Kafka's protocol.
const NoNode NodeID = -1

// DefaultListener is the name of a broker's main Kafka listener.
const DefaultListener = "default"

// Roles says what a process runs.
type Roles struct {
	Broker bool `json:"broker,omitempty"`
	Bookie bool `json:"bookie,omitempty"`
	Meta   bool `json:"meta,omitempty"`
}

// Names lists the roles as --roles spells them.
func (r Roles) Names() []string {
	var names []string
	if r.Broker {
		names = append(names, "broker")
	}
	if r.Bookie {
		names = append(names, "bookie")
	}
	if r.Meta {
		names = append(names, "meta")
	}
	return names
}

func (r Roles) String() string { return strings.Join(r.Names(), ",") }

// Node is what a process tells the cluster about itself. Its map is shared: do not change it.
type Node struct {
	ID        NodeID            `json:"id"`
	Roles     Roles             `json:"roles"`
	PeerAddr  string            `json:"peer_addr"`
	HTTPAddr  string            `json:"http_addr,omitempty"`
	Listeners map[string]string `json:"listeners,omitempty"` // Name to advertised host:port.
	Rack      string            `json:"rack,omitempty"`
	Pool      string            `json:"pool,omitempty"`
}

// NodeState is where a node stands, as all nodes agree.
type NodeState string

// The states of a node. It enters as live each time it starts.
const (
	NodeLive    NodeState = "live"
	NodeLeaving NodeState = "leaving" // It still serves, while its partitions move away.
	NodeStopped NodeState = "stopped" // It has handed everything over.
	NodeDown    NodeState = "down"    // It stopped answering, and is live again once it answers.
)

func (s NodeState) serving() bool { return s == NodeLive || s == NodeLeaving }

// NodeStatus describes a node to the operator.
type NodeStatus struct {
	Node
	State      NodeState
	Controller bool
	Partitions int // How many it owns.
}

// TopicID is random and never reused.
type TopicID = uuid.UUID

// PartitionID names a partition across all namespaces.
type PartitionID struct {
	Topic TopicID
	Index int32
}

func (p PartitionID) String() string { return fmt.Sprintf("%s/%d", p.Topic, p.Index) }

// Topic is an immutable snapshot: a change makes a new pointer.
type Topic struct {
	ID         TopicID
	Namespace  tenancy.NamespaceID
	Name       string
	Partitions int32
	Configs    map[string]string
	Internal   bool
	ReadOnly   bool // It is attached to another cluster's archive.
	// Deleted means that the name is free, and that the owners are removing the data.
	Deleted bool
	// CopyOf is zero, or the Lineage of the topic in another cluster that this one is a copy of.
	CopyOf TopicID
	// ConfigVersion rises with each edit of Configs, in any of the namespace's clusters.
	ConfigVersion int64
}

// TopicSpec describes a topic to create.
type TopicSpec struct {
	Namespace  tenancy.NamespaceID
	Name       string
	Partitions int32
	Configs    map[string]string // The caller has validated them.
	// Internal topics may take the reserved names, and do not count against the namespace's quota.
	Internal bool
}

// Ownership is one broker's term as the owner of a partition. It outlives a quick restart of the
// broker.
type Ownership struct {
	Broker   NodeID        // NoNode while the namespace's pools have no broker.
	Epoch    int32         // Kafka's leader epoch. It starts at 0, and rises with each new owner.
	Revision meta.Revision // Of the ownership's key. It is never zero.
	// ReassignedMs is when Reassign chose this owner, or zero if the controller did.
	ReassignedMs int64
}

// Guard returns the condition that holds while the ownership stands.
func Guard(partition PartitionID, ownership Ownership) meta.Cond {
	return meta.Cond{Key: ownerKey(partition), Revision: ownership.Revision}
}

// Hooks tell a node what it must do. Any may be nil. The first three are called one at a time, after
// the cache shows the change. They must not block, and may call only the methods of Cluster that
// take no context.
type Hooks struct {
	// Owned announces a partition of this broker, whose topic is known. A second call for the
	// same partition means a new epoch.
	Owned func(PartitionID, Ownership)
	// Released announces that a partition is no longer this broker's.
	Released func(PartitionID)
	// TopicChanged announces a topic that was created, changed or deleted after Start.
	TopicChanged func(*Topic)
	// Lead runs while this node is the controller, and must return once its context ends.
	// A deposed controller may learn of it late, so two nodes can run Lead for a moment.
	Lead func(context.Context)
	// Traffic is called every few seconds, and must not block. It returns the work done for each
	// partition since the last call, in bytes, and may leave out those that had none.
	Traffic func() map[PartitionID]int64
}
