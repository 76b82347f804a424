package groups

import (
	"bytes"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/recordbatch"
)

// The log is keyed as for compaction: the last record of a key stands, and a null value removes it.
// Numbers are big-endian. Strings, bytes and lists are Kafka's compact ones.
//
//	key         version (1), kind (1), group ID, and for an offset: topic ID (16), partition (4)
//	offset      version (1), offset (8), leader epoch (4), time in ms (8), metadata
//	membership  version (1), generation (4), time in ms (8), protocol type, protocol, leader,
//	            list of members, oldest first
//	member      member ID, instance ID, client ID, client host, session timeout in ms (4),
//	            rebalance timeout in ms (4), list of (protocol name, metadata), assignment
//
// Another type of group takes kinds of its own, and shares the offsets.
const recordVersion = 1

type recordKind uint8

const (
	kindOffset     recordKind = 1
	kindMembership recordKind = 2
)

// A record sets or removes one key of a group.
type record struct {
	group      string
	kind       recordKind
	removed    bool
	partition  cluster.PartitionID // Of an offset.
	offset     Offset
	membership *membership
}

// A membership is a classic group at the end of a rebalance. It never changes.
type membership struct {
	generation                     int32
	timeMs                         int64
	protocolType, protocol, leader string
	members                        []assignedMember
}

type assignedMember struct {
	Profile
	assignment []byte
}

// Sizes are estimates that are at least what is encoded. The limits count them.
const (
	recordOverheadBytes   = 64
	memberOverheadBytes   = 128
	protocolOverheadBytes = 8
)

func offsetBytes(group string, offset Offset) int {
	return recordOverheadBytes + len(group) + len(offset.Metadata)
}

func (p *Profile) bytes() int {
	size := memberOverheadBytes + len(p.MemberID) + len(p.InstanceID) + len(p.ClientID) + len(p.ClientHost)
	for _, protocol := range p.Protocols {
		size += protocolOverheadBytes + len(protocol.Name) + len(protocol.Metadata)
	}
	return size
}

func membershipBytes(group string, m *membership) int {
	if m == nil {
		return 0
	}
	size := recordOverheadBytes + len(group) + len(m.protocolType) + len(m.protocol) + len(m.leader)
	for i := range m.members {
		size += m.members[i].bytes() + len(m.members[i].assignment)
	}
	return size
}

func recordsBytes(records []record) (size int) {
	for i := range records {
		r := &records[i]
		size += max(offsetBytes(r.group, r.offset), membershipBytes(r.group, r.membership))
	}
	return size
}

func encodeBatch(records []record, now time.Time) recordbatch.Batch {
	encoded := make([]recordbatch.Record, len(records))
	for i := range records {
		encoded[i] = recordbatch.Record{Timestamp: now.UnixMilli(), Key: records[i].key(), Value: records[i].value()}
	}
	return recordbatch.Build(encoded, recordbatch.BuildOptions{})
}

func (r *record) key() []byte {
	key := kbin.AppendCompactString([]byte{recordVersion, byte(r.kind)}, r.group)
	if r.kind == kindOffset {
		key = kbin.AppendInt32(append(key, r.partition.Topic[:]...), r.partition.Index)
	}
	return key
}

func (r *record) value() []byte {
	switch {
	case r.removed:
		return nil
	case r.kind == kindMembership:
		return r.membership.appendTo([]byte{recordVersion})
	}
	value := kbin.AppendInt64([]byte{recordVersion}, r.offset.Offset)
	value = kbin.AppendInt32(value, r.offset.LeaderEpoch)
	value = kbin.AppendInt64(value, r.offset.TimeMs)
	return kbin.AppendCompactString(value, r.offset.Metadata)
}

func appendStrings(dst []byte, texts ...string) []byte {
	for _, text := range texts {
		dst = kbin.AppendCompactString(dst, text)
	}
	return dst
}

func (m *membership) appendTo(dst []byte) []byte {
	dst = kbin.AppendInt64(kbin.AppendInt32(dst, m.generation), m.timeMs)
	dst = appendStrings(dst, m.protocolType, m.protocol, m.leader)
	dst = kbin.AppendCompactArrayLen(dst, len(m.members))
	for _, member := range m.members {
		dst = appendStrings(dst, member.MemberID, member.InstanceID, member.ClientID, member.ClientHost)
		dst = kbin.AppendInt32(dst, int32(member.SessionTimeout.Milliseconds()))
		dst = kbin.AppendInt32(dst, int32(member.RebalanceTimeout.Milliseconds()))
		dst = kbin.AppendCompactArrayLen(dst, len(member.Protocols))
		for _, protocol := range member.Protocols {
			dst = kbin.AppendCompactBytes(appendStrings(dst, protocol.Name), protocol.Metadata)
		}
		dst = kbin.AppendCompactBytes(dst, member.assignment)
	}
	return dst
}

var errMalformedRecord = errors.New("malformed group record")

// decodeRecord returns a record that shares no memory with its arguments.
func decodeRecord(key, value []byte) (record, error) {
	for _, part := range [][]byte{key, value} {
		if len(part) > 0 && part[0] != recordVersion {
			return record{}, fmt.Errorf("group record version %d is not supported, only version %d: upgrade this broker",
				part[0], recordVersion)
		}
	}
	k, v := &kbin.Reader{Src: key}, &kbin.Reader{Src: value}
	k.Int8()
	r := record{kind: recordKind(k.Int8()), group: k.CompactString(), removed: value == nil}
	switch {
	case r.kind == kindOffset:
		r.partition = cluster.PartitionID{Topic: k.Uuid(), Index: k.Int32()}
	case r.kind != kindMembership && k.Ok():
		return record{}, fmt.Errorf("group record kind %d is not supported: upgrade this broker", r.kind)
	}
	if !r.removed {
		v.Int8()
		if r.kind == kindOffset {
			r.offset = Offset{Offset: v.Int64(), LeaderEpoch: v.Int32(), TimeMs: v.Int64(), Metadata: v.CompactString()}
		} else {
			r.membership = decodeMembership(v)
		}
	}
	if !k.Ok() || !v.Ok() || len(k.Src)+len(v.Src) > 0 {
		return record{}, errMalformedRecord
	}
	return r, nil
}

func decodeMembership(v *kbin.Reader) *membership {
	m := &membership{generation: v.Int32(), timeMs: v.Int64()}
	m.protocolType, m.protocol, m.leader = v.CompactString(), v.CompactString(), v.CompactString()
	for members := v.CompactArrayLen(); members > 0 && v.Ok(); members-- {
		var member assignedMember
		member.MemberID, member.InstanceID = v.CompactString(), v.CompactString()
		member.ClientID, member.ClientHost = v.CompactString(), v.CompactString()
		member.SessionTimeout = time.Duration(v.Int32()) * time.Millisecond
		member.RebalanceTimeout = time.Duration(v.Int32()) * time.Millisecond
		for protocols := v.CompactArrayLen(); protocols > 0 && v.Ok(); protocols-- {
			member.Protocols = append(member.Protocols, Protocol{Name: v.CompactString(), Metadata: own(v.CompactBytes())})
		}
		member.assignment = own(v.CompactBytes())
		m.members = append(m.members, member)
	}
	return m
}

// own copies bytes out of a request or a batch, which they would keep in memory. Empty is nil.
func own(data []byte) []byte {
	if len(data) == 0 {
		return nil
	}
	return bytes.Clone(data)
}
