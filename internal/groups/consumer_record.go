package groups

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/terrace/terrace/internal/cluster"
)

// A consumer group has one header, and a record for each member, whose key ends with the member ID.
// The records of one event are in one batch. A group has these or a membership, never both.
//
//	header      version (1), epoch (4), assignment epoch (4), time in ms (8), assignor,
//	            list of (topic name, topic ID (16), partitions (4)), list of (pattern, list of names)
//	member      version (1), a membership's member up to its assignment, rack, pattern, assignor,
//	            list of names, epoch (4), previous epoch (4), target, assigned, revoking
//	partitions  list of (topic ID (16), list of (partition (4), and outside a target: epoch (4)))
const (
	kindConsumerHeader recordKind = 5
	kindConsumerMember recordKind = 6
)

const (
	partitionBytes    = 32
	nameOverheadBytes = 16
)

func (k recordKind) ofConsumerGroup() bool { return k == kindConsumerHeader || k == kindConsumerMember }

func namesBytes(names []string) (size int) {
	for _, name := range names {
		size += nameOverheadBytes + len(name)
	}
	return size
}

func (h *consumerHeader) bytes() int {
	size := len(h.assignor)
	for _, topic := range h.topics {
		size += partitionBytes + len(topic.name)
	}
	for pattern, names := range h.matches {
		size += nameOverheadBytes + len(pattern) + namesBytes(names)
	}
	return size
}

func (m *consumerMember) profileBytes() int {
	return m.bytes() + len(m.rack) + len(m.pattern) + len(m.assignor) + namesBytes(m.topics)
}

// consumerBytes is the size of a record of a header or a member. Both may be nil.
func consumerBytes(group string, h *consumerHeader, m *consumerMember) int {
	switch {
	case h != nil:
		return recordOverheadBytes + len(group) + h.bytes()
	case m != nil:
		return recordOverheadBytes + len(group) + m.profileBytes() + partitionBytes*(len(m.target)+len(m.assigned)+len(m.revoking))
	}
	return 0
}

// apply takes in a durable record, and returns by how many bytes the state has grown.
func (c *consumerState) apply(r *record) (growth int) {
	growth = consumerBytes(r.group, r.header, r.member)
	if r.kind == kindConsumerHeader {
		growth -= consumerBytes(r.group, c.header, nil)
		c.header = r.header
		return growth
	}
	growth -= consumerBytes(r.group, nil, c.members[r.memberID])
	if c.members == nil {
		c.members = map[string]*consumerMember{}
	}
	if c.members[r.memberID] = r.member; r.removed {
		delete(c.members, r.memberID)
	}
	return growth
}

func (c *consumerState) records(group string) (records []record) {
	if c.header != nil {
		records = append(records, record{group: group, kind: kindConsumerHeader, header: c.header})
	}
	for id, m := range c.members {
		records = append(records, record{group: group, kind: kindConsumerMember, memberID: id, member: m})
	}
	return records
}

// asTombstones makes records remove their keys.
func asTombstones(records []record) []record {
	for i, r := range records {
		records[i] = record{group: r.group, kind: r.kind, memberID: r.memberID, removed: true}
	}
	return records
}

func appendNames(dst []byte, names []string) []byte {
	return appendStrings(kbin.AppendCompactArrayLen(dst, len(names)), names...)
}

func decodeNames(v *kbin.Reader) (names []string) {
	for count := v.CompactArrayLen(); count > 0 && v.Ok(); count-- {
		names = append(names, v.CompactString())
	}
	return names
}

func (h *consumerHeader) appendTo(dst []byte) []byte {
	dst = kbin.AppendInt64(kbin.AppendInt32(kbin.AppendInt32(dst, h.epoch), h.assignmentEpoch), h.timeMs)
	dst = kbin.AppendCompactArrayLen(appendStrings(dst, h.assignor), len(h.topics))
	for _, topic := range h.topics {
		dst = kbin.AppendInt32(kbin.AppendUuid(appendStrings(dst, topic.name), topic.id), topic.partitions)
	}
	dst = kbin.AppendCompactArrayLen(dst, len(h.matches))
	for _, pattern := range slices.Sorted(maps.Keys(h.matches)) {
		dst = appendNames(appendStrings(dst, pattern), h.matches[pattern])
	}
	return dst
}

func decodeConsumerHeader(v *kbin.Reader) *consumerHeader {
	h := &consumerHeader{epoch: v.Int32(), assignmentEpoch: v.Int32(), timeMs: v.Int64(), assignor: v.CompactString()}
	for count := v.CompactArrayLen(); count > 0 && v.Ok(); count-- {
		h.topics = append(h.topics, topicShape{name: v.CompactString(), id: v.Uuid(), partitions: v.Int32()})
	}
	for count := v.CompactArrayLen(); count > 0 && v.Ok(); count-- {
		if h.matches == nil {
			h.matches = map[string][]string{}
		}
		pattern := v.CompactString()
		h.matches[pattern] = decodeNames(v)
	}
	return h
}

func (m *consumerMember) appendTo(dst []byte) []byte {
	dst = appendNames(appendStrings(m.Profile.appendTo(dst), m.rack, m.pattern, m.assignor), m.topics)
	dst = kbin.AppendInt32(kbin.AppendInt32(dst, m.epoch), m.previousEpoch)
	dst = appendPartitions(dst, m.target, nil)
	dst = appendPartitions(dst, m.assigned.sorted(), m.assigned)
	return appendPartitions(dst, m.revoking.sorted(), m.revoking)
}

func decodeConsumerMember(v *kbin.Reader) *consumerMember {
	m := &consumerMember{
		Profile: decodeProfile(v), rack: v.CompactString(), pattern: v.CompactString(), assignor: v.CompactString(),
		topics: decodeNames(v), epoch: v.Int32(), previousEpoch: v.Int32(),
	}
	decodePartitions(v, func(id cluster.PartitionID) { m.target = append(m.target, id) })
	decodePartitions(v, func(id cluster.PartitionID) { m.assigned.add(id, v.Int32()) })
	decodePartitions(v, func(id cluster.PartitionID) { m.revoking.add(id, v.Int32()) })
	return m
}

func appendPartitions(dst []byte, ids []cluster.PartitionID, epochs holdings) []byte {
	runs := ByTopic(ids)
	dst = kbin.AppendCompactArrayLen(dst, len(runs))
	for _, run := range runs {
		dst = kbin.AppendCompactArrayLen(kbin.AppendUuid(dst, run[0].Topic), len(run))
		for _, id := range run {
			if dst = kbin.AppendInt32(dst, id.Index); epochs != nil {
				dst = kbin.AppendInt32(dst, epochs[id])
			}
		}
	}
	return dst
}

func decodePartitions(v *kbin.Reader, each func(cluster.PartitionID)) {
	for topics := v.CompactArrayLen(); topics > 0 && v.Ok(); topics-- {
		topic := v.Uuid()
		for count := v.CompactArrayLen(); count > 0 && v.Ok(); count-- {
			each(cluster.PartitionID{Topic: topic, Index: v.Int32()})
		}
	}
}
