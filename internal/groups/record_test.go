package groups

import (
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/statelog"
)

func sampleRecords() []record {
	id := cluster.PartitionID{Topic: cluster.TopicID{1, 2, 3}, Index: 7}
	member := assignedMember{assignment: []byte{9}, Profile: Profile{
		Identity: Identity{MemberID: "m", InstanceID: "i"}, ClientID: "c", ClientHost: "/h",
		SessionTimeout: 6 * time.Second, RebalanceTimeout: time.Minute,
		Protocols: []Protocol{{"range", []byte{8}}, {"sticky", nil}},
	}}
	return []record{
		{group: "g", kind: kindOffset, partition: id, offset: Offset{Offset: 42, LeaderEpoch: -1, Metadata: "note", TimeMs: 1000}},
		{group: "", kind: kindOffset, partition: id, removed: true},
		{group: "g", kind: kindMembership, membership: &membership{
			generation: 3, timeMs: 2000, protocolType: "consumer", protocol: "range", leader: "m", members: []assignedMember{member},
		}},
		{group: "g\xff", kind: kindMembership, removed: true},
		{group: "g", kind: kindConsumerHeader, header: &consumerHeader{
			epoch: 5, assignmentEpoch: 4, timeMs: 3000, assignor: "range",
			topics: []topicShape{{"t", id.Topic, 8}}, matches: map[string][]string{"t.*": {"t"}, "u": nil},
		}},
		{group: "g", kind: kindConsumerMember, memberID: "m", member: &consumerMember{
			Profile: member.Profile, rack: "r", pattern: "t.*", assignor: "range", topics: []string{"t"}, epoch: 4, previousEpoch: 3,
			target: parts("a0 a1 b0"), assigned: holdings{id: 2}, revoking: holdings{parts("c1")[0]: 3},
		}},
		{group: "g", kind: kindConsumerMember, memberID: "m", removed: true},
		{group: "g", kind: kindPending, partition: id, offset: Offset{Offset: 43, TimeMs: 4000}, txn: pendingTxn{9, 2, 5}},
		{group: "g", kind: kindPending, partition: id, txn: pendingTxn{producerID: 9}, removed: true},
		{group: "g", kind: kindOffset, partition: id, offset: Offset{Offset: 44, TimeMs: 5000, Followed: true}},
		{group: "g", kind: kindShareHeader, shareHeader: &shareHeader{
			epoch: 5, assignmentEpoch: 4, subscribed: []topicShape{{"t", id.Topic, 8}},
			topics: map[cluster.TopicID]sharedTopic{id.Topic: {ShareTopic{"t", id.Topic, 8}, 6, 2}, {9}: {ShareTopic{"u", cluster.TopicID{9}, 1}, 0, 1}},
		}},
		{group: "g", kind: kindShareMember, memberID: "m", shareMember: &shareMember{
			id: "m", clientID: "c", clientHost: "/h", rack: "r", topics: []string{"t"}, epoch: 4, previousEpoch: 3, target: parts("a0 b0"), assigned: parts("a1"),
		}},
		{group: "g", kind: kindShareMember, memberID: "m", removed: true},
	}
}

func TestRecordsGolden(t *testing.T) {
	var got strings.Builder
	for _, r := range sampleRecords() {
		fmt.Fprintf(&got, "key=%x value=%x\n", r.key(), r.value())
		if decoded, err := decodeRecord(r.key(), r.value()); err != nil || !reflect.DeepEqual(decoded, r) {
			t.Errorf("%+v came back as %+v, %v", r, decoded, err)
		}
		if size := len(r.key()) + len(r.value()); size > recordsBytes([]record{r}) {
			t.Errorf("%+v takes %d bytes, more than its estimate", r, size)
		}
	}
	for _, group := range []string{"", "g", "orders", "payments"} {
		fmt.Fprintf(&got, "group=%q partition=%d\n", group, statelog.PartitionOf(&cluster.Topic{Partitions: 50}, group).Index)
	}
	want, err := os.ReadFile("testdata/records-v1.golden")
	if err != nil || got.String() != string(want) {
		t.Errorf("the stored format changed (%v):\n%s", err, &got)
	}
}

func TestUnknownRecordsAreRefusedByName(t *testing.T) {
	good := sampleRecords()[0]
	for want, parts := range map[string][2][]byte{
		"version 2": {{2, 1, 1}, good.value()},
		"version 3": {good.key(), {3}},
		"kind 9":    {{1, 9, 1}, nil},
		"malformed": {good.key(), append(good.value(), 0)},
	} {
		if _, err := decodeRecord(parts[0], parts[1]); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzRecord(f *testing.F) {
	for _, r := range sampleRecords() {
		f.Add(r.key(), r.value())
	}
	f.Fuzz(func(t *testing.T, key, value []byte) {
		r, err := decodeRecord(key, value)
		if err != nil {
			return
		}
		if again, err := decodeRecord(r.key(), r.value()); err != nil || !reflect.DeepEqual(again, r) {
			t.Errorf("%+v came back as %+v, %v", r, again, err)
		}
	})
}
