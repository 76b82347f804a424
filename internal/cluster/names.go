package cluster

import (
	"fmt"
	"strings"
)

// MaxTopicNameLength is Kafka's limit.
const MaxTopicNameLength = 249

// The names of the internal topics, which only a TopicSpec that is Internal may take.
const (
	OffsetsTopic      = "__consumer_offsets"
	TransactionsTopic = "__transaction_state"
	ShareStateTopic   = "__share_group_state"
	SchemasTopic      = "__schemas"
)

// IsReservedName reports whether the name is that of an internal topic.
func IsReservedName(name string) bool {
	return name == OffsetsTopic || name == TransactionsTopic || name == ShareStateTopic || name == SchemasTopic
}

// Listed reports whether Kafka clients are told of the topic. They expect to see OffsetsTopic.
func (t *Topic) Listed() bool { return !t.Deleted && (!t.Internal || t.Name == OffsetsTopic) }

// ValidateTopicName applies Kafka's rules for the form of a name. Its errors are ErrInvalidTopic.
func ValidateTopicName(name string) error {
	switch {
	case name == "":
		return fmt.Errorf("%w: it is empty", ErrInvalidTopic)
	case name == "." || name == "..":
		return fmt.Errorf("%w: it cannot be %q", ErrInvalidTopic, name)
	case len(name) > MaxTopicNameLength:
		return fmt.Errorf("%w: it has %d characters, and the limit is %d", ErrInvalidTopic, len(name), MaxTopicNameLength)
	case strings.ContainsFunc(name, forbiddenInName):
		return fmt.Errorf("%w %q: use only ASCII letters, digits, '.', '_' and '-'", ErrInvalidTopic, name)
	}
	return nil
}

func forbiddenInName(r rune) bool {
	allowed := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '.' || r == '_' || r == '-'
	return !allowed
}

// collisionName is the same for names that Kafka does not let coexist.
func collisionName(name string) string { return strings.ReplaceAll(name, ".", "_") }
