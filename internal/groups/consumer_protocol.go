package groups

import (
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/terrace/terrace/internal/cluster"
)

const consumerProtocolType = "consumer"

var errMalformedProtocol = errors.New("malformed subscription or assignment")

// A subscription is what a classic consumer's protocol metadata says.
type subscription struct {
	topics []string              // Sorted and distinct.
	owned  []cluster.PartitionID // Never nil.
	rack   string
}

// parseSubscription reads Kafka's ConsumerProtocolSubscription. Newer versions only add fields.
func parseSubscription(metadata []byte, findTopic topicFinder) (subscription, error) {
	r := &kbin.Reader{Src: metadata}
	version, parsed := r.Int16(), subscription{owned: []cluster.PartitionID{}}
	count := r.ArrayLen()
	if count > maxListedTopics {
		return parsed, errMalformedProtocol
	}
	for ; count > 0 && r.Ok(); count-- {
		parsed.topics = append(parsed.topics, r.String())
	}
	slices.Sort(parsed.topics)
	parsed.topics = slices.Compact(parsed.topics)
	r.NullableBytes()
	if version >= 1 {
		parsed.owned = readPartitions(r, findTopic)
	}
	if version >= 3 {
		r.Int32()
		update(&parsed.rack, r.NullableString())
	}
	if !r.Ok() || version < 0 {
		return parsed, errMalformedProtocol
	}
	return parsed, nil
}

// parseAssignment reads Kafka's ConsumerProtocolAssignment.
func parseAssignment(assignment []byte, findTopic topicFinder) ([]cluster.PartitionID, error) {
	if len(assignment) == 0 {
		return nil, nil
	}
	r := &kbin.Reader{Src: assignment}
	r.Int16()
	ids := readPartitions(r, findTopic)
	switch userData := r.NullableBytes(); {
	case !r.Ok():
		return nil, errMalformedProtocol
	case len(userData) > 0:
		return nil, errors.New("its assignor sends the members data of its own")
	}
	return ids, nil
}

// readPartitions leaves out the partitions that do not exist.
func readPartitions(r *kbin.Reader, findTopic topicFinder) []cluster.PartitionID {
	ids := []cluster.PartitionID{}
	for topics := r.ArrayLen(); topics > 0 && r.Ok(); topics-- {
		topic, _ := findTopic(r.String())
		for count := r.ArrayLen(); count > 0 && r.Ok(); count-- {
			if index := r.Int32(); index >= 0 && index < topic.partitions {
				ids = append(ids, cluster.PartitionID{Topic: topic.id, Index: index})
			}
		}
	}
	return ids
}

// encodeAssignment writes version 0, which every client reads, and from which no later one differs.
func (g *consumerGroup) encodeAssignment(m *consumerMember) []byte {
	indexes := map[cluster.TopicID][]int32{}
	for _, id := range m.assigned.sorted() {
		indexes[id.Topic] = append(indexes[id.Topic], id.Index)
	}
	topics := slices.DeleteFunc(slices.Clone(g.header.topics), func(t topicShape) bool { return indexes[t.id] == nil })
	encoded := kbin.AppendArrayLen(kbin.AppendInt16(nil, 0), len(topics))
	for _, topic := range topics {
		encoded = kbin.AppendArrayLen(kbin.AppendString(encoded, topic.name), len(indexes[topic.id]))
		for _, index := range indexes[topic.id] {
			encoded = kbin.AppendInt32(encoded, index)
		}
	}
	return kbin.AppendNullableBytes(encoded, nil)
}
