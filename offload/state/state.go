// Package state reads and writes the objects under a namespace's state/ in an archive: what a
// restore needs besides the segments, and who has taken the archive over. docs/archive-format.md
// specifies them. It is a part of Terrace, and is not offered to other programs.
//
// An object is durable when the call that writes it returns nil, and no key is written twice.
// All but a Catalogues is safe for concurrent use.
package state

import (
	"encoding/json"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"

	"github.com/terrace/terrace/offload/internal/format"
)

const (
	// maxObjectBytes bounds an object, and so the memory of its readers.
	maxObjectBytes = 256 << 20

	formatVersion = 1
)

// Writer is one namespace of one cluster. Several may have written under the same name.
type Writer struct {
	ClusterID   uuid.UUID `json:"cluster_id"`
	NamespaceID uint64    `json:"namespace_id,string"`
}

// State is a namespace at one moment. It is stored as sealed JSON, in which readers ignore the
// members that they do not know.
type State struct {
	Version int `json:"version"`
	Writer
	// Incarnation is zero until the cluster's metadata is restored from a backup, and new with each restore.
	Incarnation uint64 `json:"incarnation,omitempty"`
	// Saved is when the gathering of it began.
	Saved time.Time `json:"saved"`
	// LeaderEpoch is the greatest that any of its partitions had.
	LeaderEpoch int32 `json:"leader_epoch"`
	// ProducerIncarnations are the top bits of the producer IDs that the segments may hold.
	ProducerIncarnations []uint64 `json:"producer_incarnations"`
	Contents
	// Deleted has the deleted topics of which objects may be left.
	Deleted []DeletedTopic `json:"deleted_topics,omitempty"`
}

// Contents is the part of a State that a running cluster knows.
type Contents struct {
	Policies map[string]string `json:"policies,omitempty"`
	Topics   []Topic           `json:"topics,omitempty"`
	Groups   []Group           `json:"groups,omitempty"`
	// ShareGroups has start offsets in place of commits.
	ShareGroups []Group `json:"share_groups,omitempty"`
	// GroupConfigs has the groups on which any config is set, whether or not they exist.
	GroupConfigs []GroupConfigs `json:"group_configs,omitempty"`
	// Schemas is the digest of the object that has its schema registry, if it has one.
	Schemas string `json:"schemas,omitempty"`
}

// Topic is a live topic.
type Topic struct {
	Name    string            `json:"name"`
	ID      uuid.UUID         `json:"id"`
	Configs map[string]string `json:"configs,omitempty"`
	// StartOffsets has, for each partition, the first offset that consumers can read.
	StartOffsets []int64 `json:"start_offsets"`
	// KeptFrom has the first that readers of the archive show, which offload.keep makes lower.
	KeptFrom []int64 `json:"kept_from"`
}

// DeletedTopic is a topic that was found to be gone at a time.
type DeletedTopic struct {
	Name string    `json:"name"`
	ID   uuid.UUID `json:"id"`
	Time time.Time `json:"time"`
}

// Group is a consumer group's committed offsets, or a share group's start offsets.
type Group struct {
	ID      Text     `json:"id"`
	Offsets []Offset `json:"offsets"`
}

// GroupConfigs is what is set on a group, by Kafka's names.
type GroupConfigs struct {
	ID      Text              `json:"id"`
	Configs map[string]string `json:"configs"`
}

// Offset is a group's position in a partition.
type Offset struct {
	TopicID     uuid.UUID `json:"topic_id"`
	Partition   int32     `json:"partition"`
	Offset      int64     `json:"offset"`
	LeaderEpoch int32     `json:"leader_epoch"`
	Metadata    Text      `json:"metadata,omitempty"`
}

// Text is what a client sent as a string. In JSON it is a string or, if it is not UTF-8, an
// object with the member "base64".
type Text string

type binaryText struct {
	Base64 []byte `json:"base64"`
}

// MarshalJSON implements json.Marshaler.
func (t Text) MarshalJSON() ([]byte, error) {
	if utf8.ValidString(string(t)) {
		return json.Marshal(string(t))
	}
	return json.Marshal(binaryText{[]byte(t)})
}

// UnmarshalJSON implements json.Unmarshaler.
func (t *Text) UnmarshalJSON(data []byte) error {
	if len(data) == 0 || data[0] != '{' {
		return json.Unmarshal(data, (*string)(t))
	}
	var binary binaryText
	err := json.Unmarshal(data, &binary)
	*t = Text(binary.Base64)
	return err
}

func encode(object any) ([]byte, error) {
	data, err := json.Marshal(object)
	if err != nil {
		return nil, err
	}
	if data = format.Seal(data); len(data) > maxObjectBytes {
		return nil, fmt.Errorf("it would take %d bytes, and the limit is %d", len(data), maxObjectBytes)
	}
	return data, nil
}

func decodeState(data []byte, writer Writer) (s State, err error) {
	if err := format.Unseal(data, formatVersion, &s); err != nil {
		return State{}, err
	}
	if s.Writer != writer {
		return State{}, fmt.Errorf("%w: another writer saved it", format.ErrDamaged)
	}
	for _, topic := range s.Topics {
		if !format.IsElement(topic.Name) || len(topic.StartOffsets) == 0 || len(topic.KeptFrom) != len(topic.StartOffsets) {
			return State{}, fmt.Errorf("%w: the topic %q is impossible", format.ErrDamaged, topic.Name)
		}
	}
	for _, topic := range s.Deleted {
		if !format.IsElement(topic.Name) {
			return State{}, fmt.Errorf("%w: the topic %q is impossible", format.ErrDamaged, topic.Name)
		}
	}
	return s, nil
}
