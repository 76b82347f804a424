package differential

import (
	"github.com/twmb/franz-go/pkg/kmsg"
)

// shareGroup makes a share group that starts at offset 0 of each partition of the topic. Kafka has stored that when
// it answers, whereas it sets up a subscription's partitions in the background. Configs are names and values in turn.
func (s *script) shareGroup(suffix, topic string, partitions int, configs ...string) string {
	s.t.Helper()
	if !s.sharing { // Kafka makes its share coordinator's topic on first use.
		s.sharing = true
		s.await(kmsg.AlterShareGroupOffsets, startsOf("setup-shares", barrierTopic, 0, 1), func(r reply) bool { return r.code() == 0 })
		s.awaitMetadata()
	}
	group := s.name(suffix)
	s.configureGroup(group, append([]string{"share.record.lock.duration.ms", "3600000"}, configs...)...)
	s.newest().must(kmsg.AlterShareGroupOffsets, startsOf(group, topic, 0, partitions))
	return group
}

// startsOf sets a group's start offset in a topic's first partitions.
func startsOf(group, topic string, offset, partitions int) fields {
	var each []fields
	for partition := range partitions {
		each = append(each, fields{"Partition": partition})
	}
	return fields{"GroupID": group, "Topic": topic, "Partitions": each, "StartOffset": offset}
}

func shareJoinOf(topics ...string) fields {
	return fields{"MemberEpoch": 0, "SubscribedTopicNames": topics}
}

// shareBeat sends a heartbeat, and keeps the member's epoch up to date.
func (s *script) shareBeat(member fields, parts ...fields) {
	s.t.Helper()
	member["MemberEpoch"] = get[int32](s.must(kmsg.ShareGroupHeartbeat, member.with(parts...)), "MemberEpoch")
}

func (s *script) describeShareGroup(group string) {
	s.t.Helper()
	s.send(kmsg.ShareGroupDescribe, fields{"GroupIDs": group, "IncludeAuthorizedOperations": true})
}

var leaving = fields{"MemberEpoch": -1}

func shareMembers(s *script) {
	topic := s.topic("t", 1)
	group := s.shareGroup("g", topic, 1)
	a, b, join := fields{"GroupID": group, "MemberID": "a"}, fields{"GroupID": group, "MemberID": "b"}, shareJoinOf(topic)
	s.describeShareGroup(group)
	s.each(kmsg.ShareGroupHeartbeat, a.with(join),
		fields{"GroupID": ""}, fields{"GroupID": " "}, fields{"MemberID": ""}, fields{"RackID": ""}, fields{"SubscribedTopicNames": nil},
		fields{"SubscribedTopicNames": []string{}}, fields{"MemberEpoch": 1}, leaving, fields{"MemberEpoch": -2},
		fields{"GroupID": "missing", "MemberEpoch": 1}, leaving.with(fields{"GroupID": "missing"}))
	s.each(kmsg.ShareGroupDescribe, fields{}, fields{"GroupIDs": "missing"}, fields{"GroupIDs": ""}, fields{"GroupIDs": nil},
		fields{"GroupIDs": []string{group, "missing"}})
	s.allowing("repeated-group").send(kmsg.ShareGroupDescribe, fields{"GroupIDs": []string{group, group}})

	s.shareBeat(a, join, fields{"RackID": "r1"})
	s.describeShareGroup(group)
	s.each(kmsg.ShareGroupHeartbeat, a, fields{}, fields{"SubscribedTopicNames": topic}, fields{"MemberEpoch": 99}, fields{"MemberID": "stranger"},
		fields{"RackID": "r2"}, join)
	s.shareBeat(b, join) // Both get the one partition.
	s.describeShareGroup(group)
	before := a["MemberEpoch"]
	s.shareBeat(a)
	s.allowing("previous-epoch").send(kmsg.ShareGroupHeartbeat, a, fields{"MemberEpoch": before})
	s.each(kmsg.ShareGroupHeartbeat, a, fields{"MemberEpoch": 1}, fields{})
	s.describeShareGroup(group)

	s.shareBeat(b, fields{"SubscribedTopicNames": "missing"})
	s.shareBeat(a)
	s.describeShareGroup(group)
	s.shareBeat(b, fields{"SubscribedTopicNames": []string{}})
	s.configureGroup(group, "share.heartbeat.interval.ms", "7000")
	s.shareBeat(b, leaving)
	s.send(kmsg.ShareGroupHeartbeat, b)
	s.describeShareGroup(group)
	s.shareBeat(a)
	s.shareBeat(a, leaving)
	s.describeShareGroup(group)
	s.must(kmsg.DeleteGroups, fields{"Groups": group})
	s.describeShareGroup(group)
	firstSubscription(s)
}

// firstSubscription has a heartbeat make the group, and takes its start offset from the topic's end.
func firstSubscription(s *script) {
	topic, group := s.topic("u", 1), s.name("h")
	s.fill(topic, 0, 1)
	member := fields{"GroupID": group, "MemberID": "a"}
	s.allowing("share-assignment").must(kmsg.ShareGroupHeartbeat, member, shareJoinOf(topic))
	s.awaitAssignment(member, topic)
	s.describeShareGroup(group)
	s.describeShares(group)
	s.must(kmsg.ShareGroupHeartbeat, member, leaving)
	s.must(kmsg.DeleteGroups, fields{"Groups": group})
}

// awaitAssignment joins, and again, until each server has given the member a partition.
func (s *script) awaitAssignment(member fields, topic string) {
	s.t.Helper()
	s.await(kmsg.ShareGroupHeartbeat, member.with(shareJoinOf(topic)), func(r reply) bool {
		assignment := r.Response.(*kmsg.ShareGroupHeartbeatResponse).Assignment
		return assignment != nil && len(assignment.TopicPartitions) > 0
	})
}

// mixedGroups sends each kind of group the requests of the other kinds.
func mixedGroups(s *script) {
	topic := s.topic("t", 1)
	share, classic, consumer, simple := s.shareGroup("share", topic, 1), s.name("classic"), s.name("consumer"), s.name("simple")
	asOrdinary := func(member fields) {
		s.send(kmsg.JoinGroup, joinOf(share, topic))
		s.send(kmsg.SyncGroup, member, noAssignment)
		s.send(kmsg.Heartbeat, member)
		s.send(kmsg.LeaveGroup, member.without("Generation"))
		s.send(kmsg.ConsumerGroupHeartbeat, member.without("Generation"), consumerJoinOf(topic))
		s.each(kmsg.OffsetCommit, commitOf(share, topic, 1), fields{}, member)
		s.each(kmsg.OffsetFetch, fields{"Group": share}, fields{"Topic": topic, "Partitions": 0}, fields{"Topics": nil})
		s.send(kmsg.OffsetDelete, fields{"Group": share, "Topic": topic, "Partition": 0})
		s.send(kmsg.ConsumerGroupDescribe, fields{"Groups": share})
		s.describeGroup(share)
		s.at(kmsg.DescribeGroups, 5).describeGroup(share)
		s.each(kmsg.ListGroups, fields{"TypesFilter": "share"}, fields{}, fields{"StatesFilter": "stable"}, fields{"TypesFilter": []string{"SHARE", "classic"}})
		s.at(kmsg.ListGroups, 0).send(kmsg.ListGroups, fields{})
	}
	asOrdinary(fields{"Group": share, "MemberID": "a", "Generation": 1})
	a := fields{"GroupID": share, "MemberID": "a"}
	s.shareBeat(a, shareJoinOf(topic))
	asOrdinary(fields{"Group": share, "MemberID": "a", "Generation": a["MemberEpoch"]})
	s.send(kmsg.DeleteGroups, fields{"Groups": share})
	s.shareBeat(a, leaving)

	asShare := func(group string) {
		s.each(kmsg.ShareGroupHeartbeat, a.with(fields{"GroupID": group}), shareJoinOf(topic), fields{"MemberEpoch": 1}, leaving)
		s.describeShareGroup(group)
		s.describeShares(group)
		s.send(kmsg.DescribeShareGroupOffsets, fields{"GroupID": group, "Topic": topic, "Partitions": 0})
		s.send(kmsg.AlterShareGroupOffsets, startsOf(group, topic, 0, 1))
		s.send(kmsg.DeleteShareGroupOffsets, fields{"GroupID": group, "Topic": topic})
	}
	member := memberOf(classic, s.startJoin(joinOf(classic, topic))())
	s.must(kmsg.ConsumerGroupHeartbeat, fields{"Group": consumer, "MemberID": "a"}, consumerJoinOf(topic))
	s.must(kmsg.OffsetCommit, commitOf(simple, topic, 1))
	asShare(classic)
	asShare(consumer)
	s.must(kmsg.LeaveGroup, member.without("Generation"))
	s.must(kmsg.ConsumerGroupHeartbeat, fields{"Group": consumer, "MemberID": "a"}, leaving)
	for _, group := range []string{classic, consumer, simple} {
		asShare(group)
	}
	s.must(kmsg.DeleteGroups, fields{"Groups": []string{share, classic, consumer, simple}})

	for _, key := range []string{share + ":AAAAAAAAAAAAAAAAAAAAAQ:0", share + ":odd:0", share} {
		for _, version := range []int16{5, 6} {
			s.at(kmsg.FindCoordinator, version).send(kmsg.FindCoordinator, fields{"CoordinatorType": 2, "CoordinatorKeys": key})
		}
	}
}

// describeShares compares all of a group's start offsets and lags.
func (s *script) describeShares(group string) {
	s.t.Helper()
	s.send(kmsg.DescribeShareGroupOffsets, fields{"GroupID": group, "Topics": nil})
}

func shareOffsets(s *script) {
	topic, other, missing := s.topic("t", 3), s.topic("u", 1), s.name("missing")
	s.fill(topic, 0, 3)
	group := s.shareGroup("g", topic, 2)
	describe := fields{"GroupID": group, "Topic": topic, "Partitions": []int32{0, 1}}
	s.each(kmsg.DescribeShareGroupOffsets, describe, fields{}, fields{"Partitions": 2},
		fields{"Topic": other, "Partitions": 0}, fields{"Topic": missing}, fields{"Topics": []fields{}}, fields{"Topics": nil},
		fields{"GroupID": missing}, fields{"GroupID": missing, "Topics": nil}, fields{"Groups": nil}, fields{"Groups": []fields{{}, {"GroupID": missing}}})
	s.allowing("share-failures").each(kmsg.DescribeShareGroupOffsets, describe, fields{"Partitions": nil}, fields{"GroupID": ""})

	for _, variation := range []fields{
		{}, {"StartOffset": 99}, {"StartOffset": -1}, {"StartOffset": 3}, {"Partitions": fields{"Partition": 9}}, {"Partitions": nil},
		{"Partitions": []fields{{"Partition": 2}, {"Partition": 9}}}, {"Topic": missing}, {"Topics": []fields{{"Topic": other}, {"Topic": missing}}},
		{"Topics": nil}, {"GroupID": ""},
	} {
		s.send(kmsg.AlterShareGroupOffsets, startsOf(group, topic, 2, 1), variation)
		s.describeShares(group)
	}

	s.send(kmsg.AlterShareGroupOffsets, startsOf(missing, missing, 0, 1))
	s.describeShareGroup(missing)

	// A start offset inside a batch; and a reset, which forgets what was accepted.
	s.must(kmsg.AlterShareGroupOffsets, startsOf(group, topic, 3, 1))
	c := s.newest().sharer(group, "a", topic)
	c.fetch()
	c.acknowledge(acking(4, 4, accept))
	s.describeShares(group)
	c.close(fields{"AcknowledgementBatches": []fields{acking(3, 3, release), acking(5, 5, release)}})
	s.must(kmsg.AlterShareGroupOffsets, startsOf(group, topic, 1, 1))
	s.describeShares(group)

	member := fields{"GroupID": group, "MemberID": "a"}
	s.must(kmsg.ShareGroupHeartbeat, member, shareJoinOf(topic))
	s.send(kmsg.AlterShareGroupOffsets, startsOf(group, topic, 0, 1))
	s.send(kmsg.DeleteShareGroupOffsets, fields{"GroupID": group, "Topic": topic})
	s.must(kmsg.ShareGroupHeartbeat, member, leaving)

	for _, variation := range []fields{
		{"GroupID": missing}, {"GroupID": ""}, {"Topics": nil}, {"Topic": missing}, {"Topic": barrierTopic}, {"Topics": []fields{{}, {"Topic": missing}}}, {},
	} {
		s.send(kmsg.DeleteShareGroupOffsets, fields{"GroupID": group, "Topic": other}, variation)
		s.describeShares(group)
	}
	s.must(kmsg.DeleteGroups, fields{"Groups": group})
	s.each(kmsg.DescribeShareGroupOffsets, describe, fields{}, fields{"Topics": nil})

	// A group that knows of a topic, and of none of its partitions.
	unknown := startsOf(group, topic, 0, 1).with(fields{"Partitions": fields{"Partition": 9}})
	s.send(kmsg.AlterShareGroupOffsets, unknown)
	s.allowing("share-stateless").send(kmsg.DeleteShareGroupOffsets, fields{"GroupID": group, "Topic": topic})
	s.send(kmsg.AlterShareGroupOffsets, unknown)
	s.allowing("share-stateless").send(kmsg.DeleteGroups, fields{"Groups": group})
	s.must(kmsg.AlterShareGroupOffsets, startsOf(group, topic, 0, 1))
	s.must(kmsg.DeleteGroups, fields{"Groups": group})
}
