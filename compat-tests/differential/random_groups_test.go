package differential

import (
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A lone member's requests never wait for another's, so any of them may follow any other.
type lone struct {
	group  string
	member fields // Nil while the group is empty.
}

// stray returns, now and then, something that makes a member's request wrong.
func (w *walk) stray() fields {
	if w.dice.IntN(3) > 0 {
		return fields{}
	}
	return memberFaults[w.dice.IntN(len(memberFaults))]
}

func (w *walk) classicMember() {
	g, join := &w.classic, joinOf(w.classic.group, w.txnTopic)
	if g.member == nil {
		g.member = memberOf(g.group, w.startJoin(join)())
		return
	}
	switch w.dice.IntN(8) {
	case 0:
		if r := w.send(kmsg.JoinGroup, join, g.member.without("Generation"), fields{"ProtocolType": w.pick("consumer", "consumer", "other")}); r.code() == 0 {
			g.member = memberOf(g.group, r)
		}
	case 1, 2:
		w.send(kmsg.SyncGroup, g.member, protocol, fields{"MemberAssignment": w.pick("first", "second")}, w.stray())
	case 3:
		w.send(kmsg.Heartbeat, g.member, w.stray())
	case 4:
		w.send(kmsg.OffsetCommit, commitOf(g.group, w.txnTopic, w.dice.IntN(9)), g.member, w.stray())
	case 5:
		w.describeGroup(g.group)
	case 6:
		w.send(kmsg.ListGroups, fields{"StatesFilter": w.pick(nil, "Stable", "empty", "odd"), "TypesFilter": w.pick(nil, "classic", "Consumer")})
	default:
		if w.send(kmsg.LeaveGroup, g.member.with(w.stray()).without("Generation")).code() == 0 {
			g.member = nil
		}
	}
}

func (w *walk) consumerMember() {
	g := &w.consumer
	beat := func(parts ...fields) {
		r := w.send(kmsg.ConsumerGroupHeartbeat, parts...)
		if epoch := get[int32](r, "MemberEpoch"); r.code() == 0 && epoch > 0 {
			g.member = fields{"Group": g.group, "MemberID": "a", "MemberEpoch": epoch}
		} else if r.code() == 0 {
			g.member = nil
		}
	}
	if g.member == nil {
		beat(consumerJoinOf(w.txnTopic), fields{"Group": g.group, "MemberID": "a"})
		return
	}
	switch w.dice.IntN(7) {
	case 0:
		beat(g.member, w.pick(fields{}, fields{"MemberEpoch": 9999}, fields{"MemberID": "stranger"}, fields{"MemberEpoch": -1}).(fields))
	case 1:
		beat(g.member, fields{"SubscribedTopicNames": w.pick(w.txnTopic, barrierTopic, []string{w.txnTopic, barrierTopic}, "missing")})
	case 2, 3:
		beat(g.member, fields{"Topics": w.pick([]fields{}, fields{"TopicID": w.topicID(w.txnTopic), "Partitions": []int32{0, 1}})})
	case 4:
		w.send(kmsg.OffsetCommit, commitOf(g.group, w.txnTopic, 1), fields{"MemberID": "a", "Generation": w.pick(g.member["MemberEpoch"], 9999)})
	default:
		w.send(kmsg.ConsumerGroupDescribe, fields{"Groups": w.pick(g.group, g.group, w.classic.group, "missing")})
	}
}
