package differential

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func commitOf(group, topic string, offset int) fields {
	return fields{"Group": group, "Generation": -1, "Topic": topic, "Offset": offset}
}

func offsets(s *script) {
	topic, group, missing := s.topic("t", 3), s.name("g"), s.name("missing")
	fetchAll := func() {
		s.each(kmsg.OffsetFetch, fields{"Group": group}, fields{"Topic": topic, "Partitions": []int32{0, 1, 2, 9}},
			fields{"Topic": missing, "Partitions": 0}, fields{"Topics": []fields{}})
		if s.version(kmsg.OffsetFetch) >= 2 {
			s.send(kmsg.OffsetFetch, fields{"Group": group, "Topics": nil})
		}
		s.send(kmsg.DescribeGroups, fields{"Groups": group})
	}
	fetchAll()
	s.each(kmsg.OffsetCommit, commitOf(group, topic, 5),
		fields{"Generation": 1}, fields{"Generation": 1, "MemberID": "stranger"}, fields{"Topic": missing}, fields{"Partition": 9},
		fields{"Metadata": "note", "LeaderEpoch": 3}, fields{"Partition": 1, "Offset": -1}, fields{"Partition": 2, "Metadata": strings.Repeat("x", 4097)},
		fields{"Generation": 1}, fields{"MemberID": "stranger", "Partition": 1}, fields{"Partitions": []fields{{"Partition": 1}, {"Partition": 9}}},
		fields{"Topics": nil}, fields{"Group": ""})
	fetchAll()
	s.each(kmsg.OffsetFetch, fields{"Group": group, "Topic": topic, "Partitions": 0},
		fields{"Group": ""}, fields{"RequireStable": true}, fields{"Groups": []fields{{}, {"Group": missing}}})

	s.each(kmsg.OffsetDelete, fields{"Group": group, "Topic": topic, "Partition": 0},
		fields{}, fields{}, fields{"Partition": 9}, fields{"Topic": missing}, fields{"Group": missing}, fields{"Group": ""})
	fetchAll()
	s.each(kmsg.DeleteGroups, fields{}, fields{"Groups": []string{group, missing}}, fields{"Groups": group}, fields{"Groups": ""}, fields{"Groups": nil})
	fetchAll()

	s.must(kmsg.OffsetCommit, commitOf(group, topic, 1))
	s.must(kmsg.OffsetDelete, fields{"Group": group, "Topic": topic, "Partition": 0})
	s.allowing("last-offset").send(kmsg.DeleteGroups, fields{"Groups": group})
}

func joinOf(group, topic string) fields {
	subscription := kmsg.ConsumerMemberMetadata{Topics: []string{topic}}
	return fields{
		"Group": group, "SessionTimeoutMillis": 300_000, "RebalanceTimeoutMillis": 300_000, "ProtocolType": "consumer",
		"Name": "range", "Metadata": subscription.AppendTo(nil),
	}
}

// startJoin takes a new member as far as the request that waits for the rebalance.
func (s *script) startJoin(join fields) func() reply {
	s.t.Helper()
	if s.version(kmsg.JoinGroup) >= 4 && join["InstanceID"] == nil {
		first := s.send(kmsg.JoinGroup, join)
		if first.code() != kerr.MemberIDRequired.Code {
			s.t.Fatalf("a first JoinGroup gets %v", kerr.ErrorForCode(first.code()))
		}
		join = join.with(fields{"MemberID": get[string](first, "MemberID")})
	}
	return s.start(kmsg.JoinGroup, join)
}

func memberOf(group string, joined reply) fields {
	return fields{"Group": group, "MemberID": get[string](joined, "MemberID"), "Generation": get[int32](joined, "Generation")}
}

func (s *script) describeGroup(group string) {
	s.t.Helper()
	s.send(kmsg.DescribeGroups, fields{"Groups": group, "IncludeAuthorizedOperations": true})
}

func (s *script) awaitState(group, state string) {
	s.t.Helper()
	s.await(kmsg.DescribeGroups, fields{"Groups": group}, func(r reply) bool { return get[string](r, "State") == state })
}

func (s *script) listGroups() {
	s.t.Helper()
	s.each(kmsg.ListGroups, fields{}, fields{}, fields{"StatesFilter": []string{"stable", "Reconciling"}}, fields{"StatesFilter": "odd"},
		fields{"TypesFilter": "Consumer"}, fields{"TypesFilter": []string{"classic", "odd"}})
}

var (
	protocol     = fields{"ProtocolType": "consumer", "Protocol": "range"}
	noAssignment = protocol.with(fields{"GroupAssignment": nil})
	memberFaults = []fields{{"Generation": 9}, {"MemberID": "stranger"}, {"MemberID": ""}, {"Group": "missing"}, {"Group": ""}}
)

func classicGroup(s *script) {
	topic, group := s.topic("t", 2), s.name("g")
	join := joinOf(group, topic)
	s.each(kmsg.JoinGroup, join, fields{"Group": ""}, fields{"SessionTimeoutMillis": 1}, fields{"SessionTimeoutMillis": 1 << 30},
		fields{"MemberID": "stranger"})
	a := memberOf(group, s.startJoin(join)())
	s.describeGroup(group)
	s.send(kmsg.Heartbeat, a)
	s.send(kmsg.OffsetCommit, commitOf(group, topic, 1), a)
	s.each(kmsg.SyncGroup, a.with(noAssignment), memberFaults...)
	s.must(kmsg.SyncGroup, a, protocol, fields{"MemberAssignment": "first"})
	s.each(kmsg.SyncGroup, a.with(noAssignment), fields{}, fields{"Protocol": "other"}, fields{"ProtocolType": "other"}, fields{"Protocol": nil})
	s.each(kmsg.Heartbeat, a, append(memberFaults, fields{})...)
	s.each(kmsg.OffsetCommit, commitOf(group, topic, 2).with(a), append(memberFaults, fields{}, fields{"MemberID": "", "Generation": -1})...)
	s.each(kmsg.JoinGroup, join, fields{"ProtocolType": "other"}, fields{"ProtocolType": ""}, fields{"Name": "other"}, fields{"Protocols": nil},
		fields{"MemberID": "stranger"})
	s.send(kmsg.OffsetDelete, fields{"Group": group, "Topics": []fields{{"Topic": topic}, {"Topic": barrierTopic}}, "Partition": 0})
	s.send(kmsg.DeleteGroups, fields{"Groups": group})
	s.each(kmsg.DescribeGroups, fields{}, fields{"Groups": []string{group, "missing"}}, fields{"Groups": ""})
	s.allowing("repeated-group").send(kmsg.DescribeGroups, fields{"Groups": []string{group, group}})
	s.send(kmsg.ConsumerGroupDescribe, fields{"Groups": group})
	s.listGroups()

	second := s.startJoin(join)
	s.awaitState(group, "PreparingRebalance")
	s.send(kmsg.Heartbeat, a)
	s.send(kmsg.SyncGroup, a, noAssignment)
	s.send(kmsg.OffsetCommit, commitOf(group, topic, 3), a)
	leader := s.start(kmsg.JoinGroup, join, a.without("Generation"))
	b := memberOf(group, second())
	a = memberOf(group, leader())
	follower := s.start(kmsg.SyncGroup, b, noAssignment)
	s.must(kmsg.SyncGroup, a, protocol, fields{"GroupAssignment": b.with(fields{"MemberAssignment": "second"})})
	follower()
	s.must(kmsg.JoinGroup, join, b.without("Generation"))
	s.describeGroup(group)

	s.each(kmsg.LeaveGroup, b.without("Generation"), append(memberFaults[1:], fields{"Reason": "done"}, fields{})...)
	s.describeGroup(group)
	s.send(kmsg.LeaveGroup, a.without("Generation"))
	s.describeGroup(group)
	s.send(kmsg.Heartbeat, a)
	s.send(kmsg.OffsetFetch, fields{"Group": group, "Topic": topic, "Partitions": 0})
	s.must(kmsg.DeleteGroups, fields{"Groups": group})
}

func staticGroup(s *script) {
	group, instance := s.name("g"), fields{"InstanceID": "one"}
	join := joinOf(group, barrierTopic).with(instance)
	old := memberOf(group, s.must(kmsg.JoinGroup, join)).with(instance)
	s.must(kmsg.SyncGroup, old, protocol, fields{"MemberAssignment": "kept"})
	current := memberOf(group, s.must(kmsg.JoinGroup, join)).with(instance)
	for _, member := range []fields{old, current.with(fields{"InstanceID": "other"}), current} {
		s.send(kmsg.SyncGroup, member, noAssignment)
		s.send(kmsg.Heartbeat, member)
		s.send(kmsg.OffsetCommit, commitOf(group, barrierTopic, 1), member)
	}
	s.send(kmsg.JoinGroup, join, old.without("Generation"))
	s.describeGroup(group)
	s.newest().each(kmsg.LeaveGroup, old.without("Generation"), fields{}, fields{"InstanceID": "other"}, fields{"Members": nil}, fields{"MemberID": ""})
	s.describeGroup(group)
}

func consumerJoinOf(topic string) fields {
	return fields{"MemberEpoch": 0, "RebalanceTimeoutMillis": 300_000, "SubscribedTopicNames": topic, "ServerAssignor": "range", "Topics": []fields{}}
}

func consumerGroup(s *script) {
	topic, group := s.topic("t", 4), s.name("g")
	owning := func(partitions ...int32) fields {
		return fields{"Topics": fields{"TopicID": s.topicID(topic), "Partitions": partitions}}
	}
	describe := func() {
		s.send(kmsg.ConsumerGroupDescribe, fields{"Groups": group, "IncludeAuthorizedOperations": true})
		s.describeGroup(group)
	}
	a, b := fields{"Group": group, "MemberID": "a"}, fields{"Group": group, "MemberID": "b"}
	// beat keeps a member's epoch up to date.
	beat := func(member fields, parts ...fields) {
		s.t.Helper()
		member["MemberEpoch"] = get[int32](s.must(kmsg.ConsumerGroupHeartbeat, member.with(parts...)), "MemberEpoch")
	}
	join := consumerJoinOf(topic)
	s.each(kmsg.ConsumerGroupHeartbeat, a.with(join),
		fields{"Group": ""}, fields{"RebalanceTimeoutMillis": -1}, fields{"SubscribedTopicNames": nil}, fields{"Topics": nil}, owning(0),
		fields{"ServerAssignor": "odd"}, fields{"InstanceID": ""}, fields{"RackID": ""}, fields{"MemberEpoch": 1}, fields{"MemberEpoch": -1},
		fields{"MemberEpoch": -2}, fields{"MemberEpoch": -3})
	if s.version(kmsg.ConsumerGroupHeartbeat) >= 1 {
		s.each(kmsg.ConsumerGroupHeartbeat, a.with(join), fields{"MemberID": ""}, fields{"SubscribedTopicRegex": "("})
	}
	s.each(kmsg.ConsumerGroupDescribe, fields{}, fields{"Groups": "missing"}, fields{"Groups": ""})

	beat(a, join, fields{"RackID": "r1"})
	beat(a, owning(0, 1, 2, 3))
	describe()
	s.each(kmsg.ConsumerGroupHeartbeat, a, fields{}, fields{"MemberEpoch": 99}, fields{"MemberID": "stranger"})
	beat(b, join, fields{"InstanceID": "two"})
	describe()
	s.listGroups()
	beat(a)
	beat(b)
	describe()
	beat(a, owning(2, 3)) // Static members come first in a range.
	beat(b)
	beat(b, owning(0, 1))
	describe()

	commit := commitOf(group, topic, 4).with(fields{"MemberID": "a", "Generation": a["MemberEpoch"]})
	s.each(kmsg.OffsetCommit, commit, append(memberFaults, fields{}, fields{"Generation": 0}, fields{"MemberID": "", "Generation": -1})...)
	s.at(kmsg.OffsetCommit, 8).send(kmsg.OffsetCommit, commit)
	s.each(kmsg.OffsetFetch, a.with(fields{"Topic": topic, "Partitions": 0}),
		fields{}, fields{"MemberEpoch": 99}, fields{"MemberID": "stranger"}, fields{"MemberID": nil, "MemberEpoch": -1})
	s.send(kmsg.OffsetDelete, fields{"Group": group, "Topic": topic, "Partition": 0})
	s.send(kmsg.DeleteGroups, fields{"Groups": group})
	s.send(kmsg.Heartbeat, fields{"Group": group, "MemberID": "a", "Generation": a["MemberEpoch"]})

	successor := fields{"Group": group, "MemberID": "c", "InstanceID": "two"}
	s.send(kmsg.ConsumerGroupHeartbeat, successor, join)
	s.send(kmsg.ConsumerGroupHeartbeat, successor, fields{"MemberEpoch": b["MemberEpoch"]})
	beat(b, fields{"InstanceID": "two", "MemberEpoch": -2})
	describe()
	beat(successor, join)
	beat(successor, fields{"MemberEpoch": -1})
	beat(a, fields{"ServerAssignor": "uniform", "SubscribedTopicNames": []string{topic, barrierTopic, "missing"}})
	describe()
	beat(a, fields{"MemberEpoch": -1})
	describe()
	s.must(kmsg.DeleteGroups, fields{"Groups": group})
}
