package differential

import (
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A queueWalk is a walk's share groups. One has members, one has records in flight, and one has its offsets changed.
type queueWalk struct {
	topic                    string
	joined, working, altered string
	members                  map[string]fields // Those that are in the group.
	sharers                  [2]*sharer
	end                      int // The topic's.
}

func (w *walk) startQueues() {
	q := &w.queues
	q.topic, q.members = w.topic("q", 1), map[string]fields{}
	q.joined = w.shareGroup("joined", q.topic, 1, "share.session.timeout.ms", "1800000")
	q.working, q.altered = w.shareGroup("working", q.topic, 1, "share.delivery.count.limit", "25"), w.name("altered")
	q.sharers = [2]*sharer{w.sharer(q.working, "a", q.topic), w.sharer(q.working, "b", q.topic)}
}

func (w *walk) shareMember() {
	q, id := &w.queues, w.pick("a", "b", "c").(string)
	member, choice := q.members[id], w.dice.IntN(6)
	switch {
	case choice == 0:
		w.send(kmsg.ShareGroupDescribe, fields{"GroupIDs": w.pick(q.joined, q.joined, q.altered, w.classic.group, "missing")})
	case member == nil:
		q.members[id] = fields{"GroupID": q.joined, "MemberID": id}
		w.shareBeat(q.members[id], shareJoinOf(q.topic))
	case choice == 1:
		w.shareBeat(member, leaving)
		delete(q.members, id)
	case choice == 2:
		w.send(kmsg.ShareGroupHeartbeat, member, w.pick(fields{"MemberEpoch": 9999}, fields{"MemberID": "stranger"}, fields{"GroupID": "missing"}).(fields))
	default:
		w.shareBeat(member, fields{"SubscribedTopicNames": w.pick(nil, nil, q.topic, "missing", []string{q.topic, "missing"})})
	}
}

func (w *walk) administerShares() {
	q := &w.queues
	topic := w.pick(w.txnTopic, q.topic, w.name("missing"))
	switch w.dice.IntN(7) {
	case 0, 1:
		partitions := []fields{{"Partition": 0}, {"Partition": w.pick(1, 7)}} // Kafka cannot delete a topic's state if it has none.
		w.send(kmsg.AlterShareGroupOffsets, fields{"GroupID": q.altered, "Topic": topic, "Partitions": partitions[:1+w.dice.IntN(2)], "StartOffset": w.dice.IntN(3)})
	case 2:
		w.send(kmsg.DeleteShareGroupOffsets, fields{"GroupID": q.altered, "Topic": topic})
	case 3:
		w.describeShares(w.pick(q.altered, q.joined).(string))
		q.sharers[0].observe()
	case 4:
		w.send(kmsg.DescribeShareGroupOffsets, fields{"GroupID": w.pick(q.altered, q.joined), "Topic": topic, "Partitions": 0})
	case 5:
		w.send(kmsg.DeleteGroups, fields{"Groups": q.altered})
	default:
		w.send(w.pick(kmsg.AlterConfigs, kmsg.IncrementalAlterConfigs).(kmsg.Key), groupResource(q.altered), fields{
			"Name": w.pick("share.delivery.count.limit", "share.isolation.level"), "Value": w.pick("3", "99", "read_committed"),
		})
		w.send(kmsg.DescribeConfigs, groupResource(q.altered))
	}
}

// work takes records, and acknowledges them, or others, in any way.
func (w *walk) work() {
	q := &w.queues
	c := q.sharers[w.dice.IntN(len(q.sharers))]
	switch choice := w.dice.IntN(12); {
	case choice < 4 || c.epoch == 0:
		count := 1 + w.dice.IntN(4)
		w.newest().must(kmsg.Produce, produceOf(q.topic, 0, w.batch(count))) // So that the fetch has something to wait for.
		q.end += count
		var limit fields
		if w.version(kmsg.ShareFetch) >= 2 && w.either() { // The two may overshoot a soft limit by different amounts.
			limit = strictly.with(fields{"MaxRecords": 1 + w.dice.IntN(4)})
		}
		var batches []fields
		for _, r := range acquired(c.fetch(limit)) {
			if w.dice.IntN(3) > 0 {
				batches = append(batches, w.verdicts(int(r.FirstOffset), int(r.LastOffset), accept, accept, release, reject))
			}
		}
		c.acknowledge(fields{"AcknowledgementBatches": batches})
	case choice < 10: // One offset, since Kafka fails on some ranges that span the start offset.
		offset := max(0, q.end-w.dice.IntN(10))
		c.acknowledge(w.verdicts(offset, offset, gap, accept, release, reject, renew), fields{"IsRenewAck": w.dice.IntN(4) > 0})
	case choice == 10:
		c.acknowledge(acking(0, 0, accept), fields{"ShareSessionEpoch": w.pick(0, 9999)})
	default:
		c.epoch = 0 // Its next fetch opens a new session, which keeps its records.
	}
}

// verdicts acknowledges a range, with one of the types for all of it or one for each offset.
func (w *walk) verdicts(first, last int, among ...int8) fields {
	types := make([]int8, w.pick(1, last-first+1).(int))
	for i := range types {
		types[i] = among[w.dice.IntN(len(among))]
	}
	return acking(first, last, types...)
}
