package groups

import (
	"bytes"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/terrace/terrace/internal/cluster"
)

// A share group has one header, and a record for each member, whose key ends with the member ID.
// The records of one event are in one batch. A group that has these has no others.
//
//	header  version (1), epoch (4), assignment epoch (4), list of subscribed topics,
//	        list of (topic, ready partitions (4), first added partition (4)), by ID
//	topic   name, ID (16), partitions (4)
//	member  version (1), client ID, client host, rack, list of names, epoch (4), previous epoch (4),
//	        and target and assigned, each like a consumer group's target
const (
	kindShareHeader recordKind = 7
	kindShareMember recordKind = 8
)

func (k recordKind) ofShareGroup() bool { return k == kindShareHeader || k == kindShareMember }

func (h *shareHeader) bytes() (size int) {
	for _, topic := range h.subscribed {
		size += partitionBytes + len(topic.name)
	}
	for _, topic := range h.topics {
		size += partitionBytes + len(topic.Name)
	}
	return size
}

// reservedBytes counts each subscribed partition twice, for a target and an assignment.
func (h *shareHeader) reservedBytes() int {
	size := h.bytes()
	for _, topic := range h.subscribed {
		size += 2 * partitionBytes * int(topic.partitions)
	}
	return size
}

func (m *shareMember) profileBytes() int {
	return memberOverheadBytes + len(m.id) + len(m.clientID) + len(m.clientHost) + len(m.rack) + namesBytes(m.topics)
}

// reservedBytes allows for one shared partition of each topic, which is the most that sharing adds.
func (m *shareMember) reservedBytes() int { return m.profileBytes() + 2*partitionBytes*len(m.topics) }

// shareBytes is the size of a record of a header or a member. Both may be nil.
func shareBytes(group string, h *shareHeader, m *shareMember) int {
	switch {
	case h != nil:
		return recordOverheadBytes + len(group) + h.bytes()
	case m != nil:
		return recordOverheadBytes + len(group) + m.profileBytes() + partitionBytes*(len(m.target)+len(m.assigned))
	}
	return 0
}

// apply takes in a durable record, and returns by how many bytes the state has grown.
func (c *shareState) apply(r *record) (growth int) {
	growth = shareBytes(r.group, r.shareHeader, r.shareMember)
	if r.kind == kindShareHeader {
		growth -= shareBytes(r.group, c.header, nil)
		c.header = r.shareHeader
		return growth
	}
	growth -= shareBytes(r.group, nil, c.members[r.memberID])
	if c.members == nil {
		c.members = map[string]*shareMember{}
	}
	if c.members[r.memberID] = r.shareMember; r.removed {
		delete(c.members, r.memberID)
	}
	return growth
}

// sortedTopics returns those that pass a filter, by ID.
func (h *shareHeader) sortedTopics(wanted func(cluster.TopicID) bool) (topics []ShareTopic) {
	for _, id := range slices.SortedFunc(maps.Keys(h.topics), func(a, b cluster.TopicID) int { return bytes.Compare(a[:], b[:]) }) {
		if wanted(id) {
			topics = append(topics, h.topics[id].ShareTopic)
		}
	}
	return topics
}

func everyTopic(cluster.TopicID) bool { return true }

func (h *shareHeader) appendTo(dst []byte) []byte {
	dst = kbin.AppendCompactArrayLen(kbin.AppendInt32(kbin.AppendInt32(dst, h.epoch), h.assignmentEpoch), len(h.subscribed))
	for _, topic := range h.subscribed {
		dst = kbin.AppendInt32(kbin.AppendUuid(appendStrings(dst, topic.name), topic.id), topic.partitions)
	}
	dst = kbin.AppendCompactArrayLen(dst, len(h.topics))
	for _, topic := range h.sortedTopics(everyTopic) {
		dst = kbin.AppendInt32(kbin.AppendUuid(appendStrings(dst, topic.Name), topic.ID), topic.Partitions)
		dst = kbin.AppendInt32(kbin.AppendInt32(dst, h.topics[topic.ID].ready), h.topics[topic.ID].addedFrom)
	}
	return dst
}

func decodeShareHeader(v *kbin.Reader) *shareHeader {
	h := &shareHeader{epoch: v.Int32(), assignmentEpoch: v.Int32(), topics: map[cluster.TopicID]sharedTopic{}}
	for count := v.CompactArrayLen(); count > 0 && v.Ok(); count-- {
		h.subscribed = append(h.subscribed, topicShape{name: v.CompactString(), id: v.Uuid(), partitions: v.Int32()})
	}
	for count := v.CompactArrayLen(); count > 0 && v.Ok(); count-- {
		topic := ShareTopic{Name: v.CompactString(), ID: v.Uuid(), Partitions: v.Int32()}
		h.topics[topic.ID] = sharedTopic{ShareTopic: topic, ready: v.Int32(), addedFrom: v.Int32()}
	}
	return h
}

func (m *shareMember) appendTo(dst []byte) []byte {
	dst = appendNames(appendStrings(dst, m.clientID, m.clientHost, m.rack), m.topics)
	dst = kbin.AppendInt32(kbin.AppendInt32(dst, m.epoch), m.previousEpoch)
	return appendPartitions(appendPartitions(dst, m.target, nil), m.assigned, nil)
}

func decodeShareMember(id string, v *kbin.Reader) *shareMember {
	m := &shareMember{
		id: id, clientID: v.CompactString(), clientHost: v.CompactString(), rack: v.CompactString(),
		topics: decodeNames(v), epoch: v.Int32(), previousEpoch: v.Int32(),
	}
	decodePartitions(v, func(id cluster.PartitionID) { m.target = append(m.target, id) })
	decodePartitions(v, func(id cluster.PartitionID) { m.assigned = append(m.assigned, id) })
	return m
}
