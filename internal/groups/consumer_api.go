package groups

import (
	"errors"
	"time"

	"github.com/terrace/terrace/internal/cluster"
)

// Errors of consumer groups and of deleting offsets, each one of Kafka's.
var (
	ErrInvalidRequest      = errors.New("invalid request")
	ErrFencedMemberEpoch   = errors.New("the member must give up its partitions and join again")
	ErrStaleMemberEpoch    = errors.New("the member is in another epoch")
	ErrUnreleasedInstance  = errors.New("the member that has this instance ID has not left")
	ErrUnsupportedAssignor = errors.New("unsupported assignor")
	ErrInvalidPattern      = errors.New("invalid subscription pattern")
	ErrCommitTooOld        = errors.New("members of a consumer group need version 9 of OffsetCommit")
)

// Consumer groups are assigned by their coordinator, through ConsumerGroupHeartbeat (KIP-848).
const Consumer Type = "consumer"

// A consumer group is Empty, Stable, or in one of these states.
const (
	Assigning   State = "Assigning"   // The next heartbeat makes a new target assignment.
	Reconciling State = "Reconciling" // Some member has not reached its target.
)

// The member epochs that have a meaning of their own.
const (
	joinEpoch  int32 = 0
	leaveEpoch int32 = -1
	awayEpoch  int32 = -2 // A static member has stopped, and its partitions wait for it.
)

// ConsumerHeartbeat joins, stays in or leaves a consumer group. What is nil has not changed.
type ConsumerHeartbeat struct {
	Identity
	Epoch                   int32
	ClientID, ClientHost    string
	RebalanceTimeout        *time.Duration
	Rack, Pattern, Assignor *string
	Topics                  []string
	Owned                   []cluster.PartitionID
	// MayKnow says whether a pattern may match a topic. Nil means all.
	MayKnow func(topic string) bool
}

// ConsumerStanding answers a heartbeat.
type ConsumerStanding struct {
	Epoch    int32
	Interval time.Duration // Until the next heartbeat.
	// Assignment is sorted. It is nil if the member has been told it already.
	Assignment []cluster.PartitionID
}

// ConsumerDescription is a consumer group in full.
type ConsumerDescription struct {
	State                  State
	Epoch, AssignmentEpoch int32
	Assignor               string
	Members                []ConsumerMember
}

// ConsumerMember describes a member. Its lists are sorted and shared: do not change them.
type ConsumerMember struct {
	Identity
	ClientID, ClientHost, Rack, Pattern string
	Topics                              []string
	Epoch                               int32
	Assignment, Target                  []cluster.PartitionID
	// Classic says that it takes part through JoinGroup and SyncGroup.
	Classic bool
}
