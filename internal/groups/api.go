// Package groups coordinates consumer groups and keeps their committed offsets. Of share groups it
// has the members, and leaves the records to ShareStates.
//
// Each namespace has an internal topic. A group belongs to one of its partitions, and is served by
// the broker that owns that partition, once it has replayed it. Offsets, assignments and deletions
// are on the disks of an ack quorum before they are acknowledged or shown. A write whose caller has
// given up keeps its place in the log's order, and takes effect when it is durable. A classic group's
// rebalance in progress is not stored: a new coordinator starts from the last completed one, as in
// Kafka. A consumer group (KIP-848) or a share group (KIP-932) stores every step, and no member hears
// of one before that.
//
// A Service is safe for concurrent use. It runs goroutines only while it replays, writes or calls ShareStates.
package groups

import (
	"errors"
	"time"

	"github.com/terrace/terrace/internal/cluster"
)

// Errors that callers branch on. Most are one of Kafka's.
var (
	// ErrNotCoordinator and ErrNotAvailable leave the outcome of a write unknown.
	ErrNotCoordinator = errors.New("this broker does not coordinate the group")
	ErrNotAvailable   = errors.New("the group's coordinator is not available")
	ErrLoading        = errors.New("the group's coordinator is loading")

	ErrInvalidGroupID        = errors.New("invalid group ID")
	ErrInvalidSessionTimeout = errors.New("invalid session timeout")
	ErrInconsistentProtocol  = errors.New("the member's protocols do not match the group's")
	ErrMemberIDRequired      = errors.New("join again with the member ID given")
	ErrUnknownMember         = errors.New("the group has no such member")
	ErrFencedInstance        = errors.New("another member has taken this instance ID")
	ErrIllegalGeneration     = errors.New("the group is in another generation")
	ErrRebalancing           = errors.New("the group is rebalancing")
	ErrNotFound              = errors.New("the group does not exist")
	ErrNotEmpty              = errors.New("the group has members")
	ErrGroupFull             = errors.New("no room for the member")
	ErrOffsetsFull           = errors.New("no room for the offsets")
)

// NoGeneration is the generation of a committer that is not a member.
const NoGeneration int32 = -1

// State is a group's state, by Kafka's name.
type State string

// The states of a classic group.
const (
	Empty      State = "Empty"
	Preparing  State = "PreparingRebalance"  // Waiting for the members to join.
	Completing State = "CompletingRebalance" // Waiting for the leader's assignment to be durable.
	Stable     State = "Stable"
)

// Type is the protocol by which a group is coordinated, by Kafka's name.
type Type string

// Classic groups are assigned by their leader, through JoinGroup and SyncGroup.
const Classic Type = "classic"

// Identity is who a request says that it is from.
type Identity struct {
	MemberID string
	// InstanceID is empty unless the member is static.
	InstanceID string
}

// Protocol is an assignor that a member offers, with its subscription.
type Protocol struct {
	Name     string
	Metadata []byte
}

// Profile is what a member says of itself when it joins.
type Profile struct {
	Identity
	ClientID, ClientHost             string
	SessionTimeout, RebalanceTimeout time.Duration
	// Protocols are in order of preference.
	Protocols []Protocol
}

// JoinRequest asks for a place in a group's next generation. A new member has no member ID.
type JoinRequest struct {
	Profile
	ProtocolType string
	// RequireMemberID says that the client understands ErrMemberIDRequired.
	RequireMemberID bool
	// CanSkipAssignment says that the client understands Joined.SkipAssignment.
	CanSkipAssignment bool
}

// Joined is a member's place in a generation. After an error only MemberID is set.
type Joined struct {
	MemberID, Leader       string
	Generation             int32
	ProtocolType, Protocol string
	// Members, with their metadata, are given to the leader alone.
	Members []Member
	// SkipAssignment tells a static leader that has returned that the assignment stands.
	SkipAssignment bool
}

// Member describes a member. Its bytes are shared: do not change them.
type Member struct {
	Identity
	ClientID, ClientHost string
	Metadata, Assignment []byte
}

// SyncRequest asks for a member's assignment. The leader's brings everyone's.
type SyncRequest struct {
	Identity
	Generation int32
	// ProtocolType and Protocol are checked unless they are nil.
	ProtocolType, Protocol *string
	Assignments            map[string][]byte // By member ID.
}

// Synced is a member's assignment.
type Synced struct {
	ProtocolType, Protocol string
	Assignment             []byte
}

// Offset is a committed position.
type Offset struct {
	Offset      int64
	LeaderEpoch int32
	Metadata    string
	// TimeMs is when it was committed. The coordinator sets it.
	TimeMs int64
	// Followed means that it was committed in another cluster.
	Followed bool
}

// Offsets are kept by topic ID, so a topic that takes a deleted one's name starts with none.
type Offsets = map[cluster.PartitionID]Offset

// CommitRequest stores offsets, all or none.
type CommitRequest struct {
	Identity
	Generation int32 // In a consumer group, the member's epoch.
	Offsets    Offsets
	// PredatesEpochs says that the client would not understand ErrStaleMemberEpoch.
	PredatesEpochs bool
}

// Summary is a group as a listing shows it.
type Summary struct {
	ID           string
	Type         Type
	State        State
	ProtocolType string
}

// Description is a group in full. Only a stable one has a protocol, metadata and assignments.
type Description struct {
	Summary
	Protocol string
	Members  []Member
}
