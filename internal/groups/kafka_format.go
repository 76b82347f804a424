package groups

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/recordbatch"
)

// The versions of Kafka's records that lag monitors most widely read.
const (
	kafkaOffsetKey, kafkaOffsetValue = 1, 3
	kafkaGroupKey, kafkaGroupValue   = 2, 3
)

// InKafkasFormat returns a batch of the log as a consumer of __consumer_offsets expects it: the committed offsets and
// classic groups, at their own offsets. Other records, and those of deleted topics, leave gaps as compaction does.
func (s *Service) InKafkasFormat(batch recordbatch.Batch) (recordbatch.Batch, error) {
	var shown []recordbatch.Record
	for stored, err := range batch.Records() {
		if err != nil {
			return nil, err
		}
		r, err := decodeRecord(stored.Key, stored.Value)
		if err != nil {
			return nil, err
		}
		switch r.kind {
		case kindMembership:
			stored.Key, stored.Value = r.kafkaGroup()
		case kindOffset:
			// A tombstone for a deleted topic would read as one for its successor of the same name.
			topic, found := s.catalogue.TopicByID(r.partition.Topic)
			if !found || topic.Deleted {
				continue
			}
			stored.Key, stored.Value = r.kafkaOffset(topic.Name)
		default:
			continue
		}
		shown = append(shown, stored)
	}
	return batch.Holding(shown), nil
}

func (r *record) kafkaOffset(topic string) (key, value []byte) {
	key = (&kmsg.OffsetCommitKey{Version: kafkaOffsetKey, Group: r.group, Topic: topic, Partition: r.partition.Index}).AppendTo(nil)
	if r.removed {
		return key, nil
	}
	return key, (&kmsg.OffsetCommitValue{
		Version: kafkaOffsetValue, Offset: r.offset.Offset, LeaderEpoch: r.offset.LeaderEpoch,
		Metadata: r.offset.Metadata, CommitTimestamp: r.offset.TimeMs,
	}).AppendTo(nil)
}

func (r *record) kafkaGroup() (key, value []byte) {
	key = (&kmsg.GroupMetadataKey{Version: kafkaGroupKey, Group: r.group}).AppendTo(nil)
	if r.removed {
		return key, nil
	}
	m := r.membership
	group := kmsg.GroupMetadataValue{
		Version: kafkaGroupValue, ProtocolType: m.protocolType, Generation: m.generation,
		Protocol: nullIfEmpty(m.protocol), Leader: nullIfEmpty(m.leader), CurrentStateTimestamp: m.timeMs,
	}
	for _, member := range m.members {
		shown := kmsg.GroupMetadataValueMember{
			MemberID: member.MemberID, InstanceID: nullIfEmpty(member.InstanceID), ClientID: member.ClientID, ClientHost: member.ClientHost,
			RebalanceTimeoutMillis: int32(member.RebalanceTimeout.Milliseconds()),
			SessionTimeoutMillis:   int32(member.SessionTimeout.Milliseconds()), Assignment: member.assignment,
		}
		if i := slices.IndexFunc(member.Protocols, func(p Protocol) bool { return p.Name == m.protocol }); i >= 0 {
			shown.Subscription = member.Protocols[i].Metadata
		}
		group.Members = append(group.Members, shown)
	}
	return key, group.AppendTo(nil)
}

func nullIfEmpty(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}
