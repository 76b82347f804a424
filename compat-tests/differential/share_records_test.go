package differential

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func shareSessions(s *script) {
	c, topic := s.queue("q", 1)
	faults := []fields{{"GroupID": nil}, {"GroupID": ""}, {"MemberID": nil}, {"MemberID": ""}, {"MemberID": "stranger"}, {"ShareSessionEpoch": 99999}}
	mistakes := func(epoch int) {
		for _, fault := range faults {
			c.fetch(briefly, fields{"ShareSessionEpoch": epoch}, fault)
			c.acknowledge(acking(0, 0, accept), fields{"ShareSessionEpoch": epoch}, fault)
		}
	}
	mistakes(1)
	c.fetch(closing, briefly)
	c.close()
	c.acknowledge(acking(0, 0, accept)) // Only a fetch opens a session, and it brings no acknowledgements.
	c.fetch(briefly, acking(0, 0, accept))
	c.fetch()
	mistakes(c.epoch)
	c.fetch(briefly)
	c.fetch(briefly, fields{"ShareSessionEpoch": 1})
	c.fetch(briefly, fields{"ShareSessionEpoch": -2})

	// The session remembers its partitions until it is told to forget them.
	none := fields{"Topics": nil}
	s.fill(topic, 0, 1)
	c.fetch(none)
	s.fill(topic, 1, 1)
	c.fetch(fields{"Partition": 1})
	s.fill(topic, 0, 1)
	c.fetch(none, briefly, fields{"ForgottenTopicsData": fields{"Partitions": 0}})
	c.fetch()
	for _, unknown := range []fields{{"Partition": 9}, {"TopicID": s.topicID("missing")}} {
		d := c.colleague("d")
		d.fetch(unknown)
		d.acknowledge(unknown, acking(0, 0, accept))
		d.close()
	}

	// A new session of the same member may acknowledge what the old one holds.
	s.fill(topic, 0, 1)
	c.fetch(fields{"ShareSessionEpoch": 0})
	c.acknowledge(acking(0, 1, accept))
	c.acknowledge(none)
	c.fetch(closing, briefly, acking(2, 3, accept))
	c.acknowledge(acking(4, 4, accept), fields{"ShareSessionEpoch": 1})

	// What a session holds is given back when it is closed, or loses its connection.
	b := c.colleague("b")
	b.fetch(fields{"MaxRecords": 1})
	lost, _ := s.queue("r", 1)
	lost.fetch()
	heir := lost.colleague("b")
	heir.fetch(briefly, none)
	lost.kafka.hangUp()
	lost.terrace.hangUp()
	heir.fetch()
	heir.close(acking(0, 1, accept))
	heir.observe()
	b.close()
}

func shareAcknowledgements(s *script) {
	c, topic := s.queue("q", 6)
	b := c.colleague("b")
	c.fetch(fields{"MaxRecords": 10})
	b.fetch()
	several := func(batches ...fields) fields { return fields{"AcknowledgementBatches": batches} }
	for _, bad := range []fields{
		acking(1, 0, accept), acking(0, 1), acking(0, 2, accept, accept), acking(0, 0, accept, accept), acking(0, 0, 9), acking(0, 0, -1),
		acking(0, 0, renew), several(acking(2, 3, accept), acking(0, 1, accept)), several(acking(0, 2, accept), acking(1, 3, accept)),
		acking(10, 11, accept), acking(8, 11, accept), several(acking(0, 1, accept), acking(10, 10, accept)), acking(12, 12, accept), acking(50, 60, accept),
		acking(-5, -2, accept), several(),
	} {
		c.acknowledge(bad)
		c.fetch(briefly, bad)
	}
	c.acknowledge(acking(0, 0, accept), fields{"Partition": 1})
	c.observe()

	for _, good := range []fields{acking(2, 3, accept), acking(0, 1, accept, reject), acking(5, 5, gap)} {
		c.acknowledge(good)
		c.observe()
		c.acknowledge(good)
	}
	c.acknowledge(acking(3, 4, accept)) // From before the start offset.
	c.acknowledge(acking(6, 9, release, accept, release, release))
	c.acknowledge(acking(6, 6, accept))
	c.observe()
	b.fetch()
	b.fetch(acking(8, 11, accept, release, accept, accept)) // Which gets it back.
	s.fill(topic, 0, 1)
	b.fetch(acking(6, 6, accept))
	b.observe()
	b.close(acking(9, 9, reject))
	c.fetch()
	c.close(acking(12, 13, accept))
	c.observe()

	// A range that begins in a fetch which has been accepted whole.
	c, _ = s.queue("spanning", 2)
	c.fetch(fields{"MaxRecords": 2})
	c.fetch()
	c.acknowledge(acking(0, 1, accept))
	c.script = c.allowing("share-failures")
	c.acknowledge(acking(1, 2, accept))
}

func shareRenewals(s *script) {
	c, topic := s.queue("q", 2)
	asking := fields{"IsRenewAck": true}
	c.fetch()
	s.fill(topic, 0, 1) // A fetch that renews gets no records.
	c.acknowledge(asking, acking(0, 1, renew))
	c.acknowledge(asking, acking(0, 1, accept, renew))
	c.acknowledge(asking, acking(0, 0, accept))
	c.acknowledge(asking, acking(4, 4, renew))
	c.colleague("b").acknowledge(asking, acking(1, 1, renew), closing)
	c.fetch(renewing, acking(1, 3, renew))
	c.fetch(renewing)
	c.observe()
	c.configureGroup(c.self["GroupID"].(string), "share.renew.acknowledge.enable", "false")
	c.acknowledge(asking, acking(1, 1, renew))
	c.fetch(renewing, acking(1, 1, renew))
	for _, limit := range []string{"MaxWaitMillis", "MinBytes", "MaxBytes", "MaxRecords"} {
		c.fetch(renewing, acking(1, 1, renew), fields{limit: 1})
	}
	c.close()
	expiry(s)
}

// expiry lets a lock run out. It was taken for an hour, so only the renewal can have shortened it.
func expiry(s *script) {
	c, _ := s.queue("expiry", 1)
	c.fetch()
	c.configureGroup(c.self["GroupID"].(string), "share.record.lock.duration.ms", "1000")
	c.acknowledge(fields{"IsRenewAck": true}, acking(0, 0, renew))
	c.configureGroup(c.self["GroupID"].(string), "share.record.lock.duration.ms", "3600000")
	b := c.colleague("b")
	b.fetch()
	c.acknowledge(acking(0, 0, accept))
	c.close(acking(1, 1, accept))
	b.close(acking(0, 0, accept))
	c.observe()
}

func shareLimits(s *script) {
	limits := []fields{
		{"MaxRecords": 1}, {"MaxRecords": 3}, {"MaxRecords": 4}, {"MaxRecords": 6, "BatchSize": 2}, {"MaxRecords": 6, "BatchSize": 3}, {"MaxBytes": 1},
		{"MaxRecords": 2, "MinBytes": 0},
	}
	if s.version(kmsg.ShareFetch) >= 2 {
		limits = append(limits, strictly.with(fields{"MaxRecords": 1}), strictly.with(fields{"MaxRecords": 2}), fields{"MaxRecords": 2},
			strictly.with(fields{"MaxRecords": 5, "BatchSize": 2}))
	}
	c, _ := s.queue("q", 24)
	for _, limit := range limits {
		c.fetch(limit)
	}
	c.acknowledge(acking(0, 11, release))
	for _, limit := range []fields{{"MaxRecords": 1}, strictly.with(fields{"MaxRecords": 3}), {}} {
		c.fetch(limit)
	}
	for _, odd := range []fields{{"MaxRecords": 0}, {"MaxRecords": -1}, {"BatchSize": 0}, {"MaxBytes": 0}} {
		c.fetch(briefly, odd)
	}
	c.close()

	// Records that were acquired together, and released together.
	c, _ = s.queue("again", 2)
	c.acknowledgeAll(c.fetch(), release)
	c.script = c.allowing("share-overshoot")
	c.fetch(fields{"MaxRecords": 1})
	c.close()

	// No more is acquired while the window from the start offset is full.
	c, topic := s.queue("window", 0, "share.partition.max.record.locks", "100")
	for range 4 {
		s.newest().must(kmsg.Produce, produceOf(topic, 0, s.batch(60)))
	}
	c.fetch()
	c.fetch(briefly)
	c.fetch(briefly, acking(1, 99, accept))
	c.acknowledge(acking(0, 0, accept))
	c.fetch()
	c.observe()
	c.close()
}

func shareDeliveries(s *script) {
	for _, limit := range []int{2, 5} {
		c, topic := s.queue(fmt.Sprint("limit", limit), 1, "share.delivery.count.limit", fmt.Sprint(limit))
		for range limit {
			c.fetch()
			c.acknowledge(acking(0, 0, release))
			c.acknowledge(acking(1, 1, accept))
			c.observe()
		}
		s.fill(topic, 0, 1)
		c.fetch()
		c.close()
	}

	// Records that keep coming back are given out fewer at a time, and alone on their last delivery.
	c, topic := s.queue("poison", 0)
	s.must(kmsg.Produce, produceOf(topic, 0, s.batch(8)))
	for range 7 {
		c.acknowledgeAll(c.fetch(), release)
	}
	c.close()

	// Records that were deleted are passed over, delivered or not.
	c, topic = s.queue("trimmed", 4)
	c.fetch(fields{"MaxRecords": 2})
	c.acknowledge(acking(0, 1, release))
	s.must(kmsg.DeleteRecords, fields{"Topic": topic, "Offset": 5})
	c.script = c.allowing("share-deleted")
	c.fetch()
	c.acknowledge(acking(5, 7, accept))
	c.observe()
	c.close()
}

// shareStarts has groups find their own start offsets.
func shareStarts(s *script) {
	topic := s.topic("t", 1)
	s.fill(topic, 0, 1)
	s.newest().must(kmsg.Produce, produceOf(topic, 0, s.batch(2, fields{"FirstTimestamp": s.startMs})))
	s.shareGroup("first", topic, 1)
	for i, reset := range []string{"earliest", "by_duration:PT30M", "by_duration:P1D", "latest"} {
		group := s.name(fmt.Sprint(i))
		s.configureGroup(group, "share.auto.offset.reset", reset, "share.record.lock.duration.ms", "3600000")
		member, c := fields{"GroupID": group, "MemberID": "a"}, s.sharer(group, "a", topic)
		s.allowing("share-assignment").must(kmsg.ShareGroupHeartbeat, member, shareJoinOf(topic))
		s.awaitAssignment(member, topic)
		if reset == "latest" { // A record is this group's only if it comes after the first fetch.
			c.fetchUntil(func(r reply) bool { return len(r.Response.(*kmsg.ShareFetchResponse).Topics) > 0 }, briefly)
			s.fill(topic, 0, 1)
		}
		c.acknowledgeAll(c.fetch(), accept)
		c.observe()
		c.close()
		s.must(kmsg.ShareGroupHeartbeat, member, leaving)
		s.must(kmsg.DeleteGroups, fields{"Groups": group})
	}
}

func shareTransactions(s *script) {
	for _, isolation := range []string{"read_uncommitted", "read_committed"} {
		c, topic := s.queue(isolation, 1, "share.isolation.level", isolation)
		x := s.newest().transactor(isolation)
		x.produce(topic, 0) // Offsets 2 and 3, and the marker at 4.
		x.end(false)
		x.produce(topic, 0) // 5 and 6, and 7.
		x.end(true)
		x.produce(topic, 0) // 8 and 9, which stay open for now.
		c.acknowledgeAll(c.fetch(), accept)
		c.observe()
		x.end(true)
		s.fill(topic, 0, 1)
		c.acknowledgeAll(c.fetch(), accept)
		c.observe()
		c.close()
	}
}
