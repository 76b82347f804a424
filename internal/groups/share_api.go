package groups

import (
	"context"
	"errors"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/tenancy"
)

// Share groups (KIP-932) are Empty or Stable. Several of their members may have one partition.
const Share Type = "share"

const (
	// ShareAssignor is the name of Kafka's only assignor for share groups.
	ShareAssignor     = "simple"
	shareProtocolType = "share"
)

// ErrShareGroup refuses a commit of offsets.
var ErrShareGroup = errors.New("the ID is a share group's, which has no committed offsets")

// ShareHeartbeat joins, stays in or leaves a share group. What is nil has not changed.
type ShareHeartbeat struct {
	MemberID             string
	Epoch                int32
	ClientID, ClientHost string
	Rack                 *string
	Topics               []string
}

// ShareDescription is a share group in full. Its members have no instance ID, pattern or target.
type ShareDescription struct {
	State                  State
	Epoch, AssignmentEpoch int32
	Members                []ConsumerMember
}

// ShareTopic is a topic on whose first Partitions a share group may have state.
type ShareTopic struct {
	Name       string
	ID         cluster.TopicID
	Partitions int32
}

// unsetStart leaves a share-partition's start to its first fetch, and to share.auto.offset.reset.
const unsetStart int64 = -1

// ShareStates keeps how far share groups have got in each partition. A group's coordinator makes
// one call at a time, and may repeat one that failed. The stamp rises from each of a group ID's calls
// to the next, whichever broker makes them, so one that was given up can be told from its successor.
type ShareStates interface {
	// Initialize durably makes state for those of the partitions that have none. No member is
	// assigned a partition before that. A negative start is left to share.auto.offset.reset.
	Initialize(ctx context.Context, namespace tenancy.NamespaceID, group string, stamp int64, starts map[cluster.PartitionID]int64) error
	// Delete durably removes the group's state for the topics.
	Delete(ctx context.Context, namespace tenancy.NamespaceID, group string, stamp int64, topics []ShareTopic) error
}

// SetShareStates comes before the first request. Without it, share groups have members and nothing else.
func (s *Service) SetShareStates(states ShareStates) { s.shareStates = states }

type noShareStates struct{}

func (noShareStates) Initialize(context.Context, tenancy.NamespaceID, string, int64, map[cluster.PartitionID]int64) error {
	return nil
}

func (noShareStates) Delete(context.Context, tenancy.NamespaceID, string, int64, []ShareTopic) error {
	return nil
}
