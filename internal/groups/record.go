package groups

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/recordbatch"
)

// The log is compacted: the last record of a key stands, and a null value removes it.
// Numbers are big-endian. Strings, bytes and lists are Kafka's compact ones.
//
//	key         version (1), kind (1), group ID, and for an offset: topic ID (16), partition (4)
//	offset      version (1), offset (8), leader epoch (4), time in ms (8), metadata, and a byte 1
//	            if it is followed
//	pending     an offset that a transaction holds. Its key ends with the producer ID (8), and its
//	            value with the producer's epoch (2) and the transaction coordinator's (4)
//	membership  version (1), generation (4), time in ms (8), protocol type, protocol, leader,
//	            list of members, oldest first
//	member      member ID, instance ID, client ID, client host, session timeout in ms (4),
//	            rebalance timeout in ms (4), list of (protocol name, metadata), assignment
//
// A consumer group has kinds of its own (see kindConsumerHeader), and shares the offsets. A share
// group has only its own (see kindShareHeader).
const recordVersion = 1

type recordKind uint8

const (
	kindOffset     recordKind = 1
	kindMembership recordKind = 2
	kindPending    recordKind = 16
)

// A record sets or removes one key of a group.
type record struct {
	group      string
	kind       recordKind
	removed    bool
	partition  cluster.PartitionID // Of an offset.
	offset     Offset
	txn        pendingTxn // Of a pending offset.
	membership *membership
	header     *consumerHeader
	memberID   string // Of a consumer group's or a share group's member.
	member     *consumerMember

	shareHeader *shareHeader
	shareMember *shareMember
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
		size += len(r.memberID) + max(offsetBytes(r.group, r.offset), membershipBytes(r.group, r.membership),
			consumerBytes(r.group, r.header, r.member), shareBytes(r.group, r.shareHeader, r.shareMember))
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
	if r.kind == kindOffset || r.kind == kindPending {
		key = kbin.AppendInt32(append(key, r.partition.Topic[:]...), r.partition.Index)
	}
	if r.kind == kindPending {
		key = kbin.AppendInt64(key, r.txn.producerID)
	}
	if r.kind == kindConsumerMember || r.kind == kindShareMember {
		key = kbin.AppendCompactString(key, r.memberID)
	}
	return key
}

func (r *record) value() []byte {
	switch {
	case r.removed:
		return nil
	case r.kind == kindMembership:
		return r.membership.appendTo([]byte{recordVersion})
	case r.kind == kindConsumerHeader:
		return r.header.appendTo([]byte{recordVersion})
	case r.kind == kindConsumerMember:
		return r.member.appendTo([]byte{recordVersion})
	case r.kind == kindShareHeader:
		return r.shareHeader.appendTo([]byte{recordVersion})
	case r.kind == kindShareMember:
		return r.shareMember.appendTo([]byte{recordVersion})
	}
	value := kbin.AppendInt64([]byte{recordVersion}, r.offset.Offset)
	value = kbin.AppendInt32(value, r.offset.LeaderEpoch)
	value = kbin.AppendInt64(value, r.offset.TimeMs)
	value = kbin.AppendCompactString(value, r.offset.Metadata)
	if r.kind == kindOffset && r.offset.Followed {
		value = append(value, 1)
	}
	if r.kind == kindPending {
		value = kbin.AppendInt32(kbin.AppendInt16(value, r.txn.producerEpoch), r.txn.coordinatorEpoch)
	}
	return value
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
		dst = kbin.AppendCompactBytes(member.appendTo(dst), member.assignment)
	}
	return dst
}

func (p *Profile) appendTo(dst []byte) []byte {
	dst = appendStrings(dst, p.MemberID, p.InstanceID, p.ClientID, p.ClientHost)
	dst = kbin.AppendInt32(dst, int32(p.SessionTimeout.Milliseconds()))
	dst = kbin.AppendInt32(dst, int32(p.RebalanceTimeout.Milliseconds()))
	dst = kbin.AppendCompactArrayLen(dst, len(p.Protocols))
	for _, protocol := range p.Protocols {
		dst = kbin.AppendCompactBytes(appendStrings(dst, protocol.Name), protocol.Metadata)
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
	case r.kind == kindPending:
		r.partition, r.txn.producerID = cluster.PartitionID{Topic: k.Uuid(), Index: k.Int32()}, k.Int64()
	case r.kind == kindConsumerMember || r.kind == kindShareMember:
		r.memberID = k.CompactString()
	case r.kind != kindMembership && r.kind != kindConsumerHeader && r.kind != kindShareHeader && k.Ok():
		return record{}, fmt.Errorf("group record kind %d is not supported: upgrade this broker", r.kind)
	}
	if !r.removed {
		v.Int8()
		switch r.kind {
		case kindOffset, kindPending:
			r.offset = Offset{Offset: v.Int64(), LeaderEpoch: v.Int32(), TimeMs: v.Int64(), Metadata: v.CompactString()}
		case kindConsumerHeader:
			r.header = decodeConsumerHeader(v)
		case kindConsumerMember:
			r.member = decodeConsumerMember(v)
		case kindShareHeader:
			r.shareHeader = decodeShareHeader(v)
		case kindShareMember:
			r.shareMember = decodeShareMember(r.memberID, v)
		default:
			r.membership = decodeMembership(v)
		}
		if r.kind == kindOffset && len(v.Src) == 1 && v.Src[0] == 1 {
			r.offset.Followed = v.Bool()
		}
		if r.kind == kindPending {
			r.txn.producerEpoch, r.txn.coordinatorEpoch = v.Int16(), v.Int32()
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
		m.members = append(m.members, assignedMember{Profile: decodeProfile(v), assignment: own(v.CompactBytes())})
	}
	return m
}

func decodeProfile(v *kbin.Reader) (p Profile) {
	p.MemberID, p.InstanceID = v.CompactString(), v.CompactString()
	p.ClientID, p.ClientHost = v.CompactString(), v.CompactString()
	p.SessionTimeout = time.Duration(v.Int32()) * time.Millisecond
	p.RebalanceTimeout = time.Duration(v.Int32()) * time.Millisecond
	for protocols := v.CompactArrayLen(); protocols > 0 && v.Ok(); protocols-- {
		p.Protocols = append(p.Protocols, Protocol{Name: v.CompactString(), Metadata: own(v.CompactBytes())})
	}
	return p
}

// own copies a list out of a request or a batch, which it would keep in memory. Empty is nil.
func own[T any](data []T) []T {
	if len(data) == 0 {
		return nil
	}
	return slices.Clone(data)
}
