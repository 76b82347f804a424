package differential

import (
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// The types of acknowledgement.
const (
	gap = iota
	accept
	release
	reject
	renew
)

// A sharer is a share consumer's session on one topic. It has connections of its own, since a session ends with its
// connection. Neither server asks whether it is a member.
type sharer struct {
	*script
	self      fields
	partition fields
	epoch     int // Of its next request.
	repeats   int // By which Kafka's epoch is ahead.
}

func (s *script) sharer(group, member, topic string) *sharer {
	s.t.Helper()
	c, p := *s, *s.pair
	p.kafka, p.terrace = s.kafka.another(s.t), s.terrace.another(s.t)
	c.pair = &p
	return &sharer{script: &c, self: fields{"GroupID": group, "MemberID": member}, partition: fields{"TopicID": s.topicID(topic), "Partition": 0}}
}

// acking acknowledges a range of offsets, with one type for all or one for each.
func acking(first, last int, types ...int8) fields {
	return fields{"FirstOffset": first, "LastOffset": last, "AcknowledgeTypes": append([]int8{}, types...)}
}

// A fetch waits for records, unless its parts say otherwise.
var (
	fetchLimits = fields{
		"MaxWaitMillis": patience.Milliseconds() * 3 / 4, "MinBytes": 1, "MaxBytes": 1 << 20, "MaxRecords": 500, "BatchSize": 500, "ForgottenTopicsData": nil,
	}
	briefly  = fields{"MaxWaitMillis": 0}
	renewing = fields{"IsRenewAck": true, "MaxWaitMillis": 0, "MinBytes": 0, "MaxBytes": 0, "MaxRecords": 0, "BatchSize": 0}
	strictly = fields{"ShareAcquireMode": 1}
	closing  = fields{"ShareSessionEpoch": -1}
)

func (c *sharer) request(parts ...fields) fields {
	return c.self.with(c.partition, fields{"ShareSessionEpoch": c.epoch}).with(parts...)
}

// exchange sends a request in the session, and keeps its epoch up to date. Kafka's reply may be put through a function.
func (c *sharer) exchange(key kmsg.Key, f fields, then func(kmsg.Response) kmsg.Response) reply {
	c.t.Helper()
	epoch, forKafka := f["ShareSessionEpoch"].(int), f.with()
	switch epoch {
	case 0:
		c.repeats = 0
	case c.epoch:
		forKafka["ShareSessionEpoch"] = epoch + c.repeats
	}
	if then != nil {
		forKafka["MaxWaitMillis"] = kafkaWaitMs
	}
	toKafka, _ := c.requests(key, forKafka)
	_, toTerrace := c.requests(key, f)
	fromTerrace, kafka := c.terrace.start(c.t, toTerrace), c.kafka.call(c.t, toKafka)
	if kafka != nil && reflect.ValueOf(kafka).Elem().FieldByName("ErrorCode").IsZero() {
		if c.epoch = epoch + 1; then != nil {
			kafka = then(kafka)
		}
	}
	return c.compare(toTerrace, f, kafka, fromTerrace())
}

func (c *sharer) fetch(parts ...fields) reply {
	c.t.Helper()
	if f := c.request(parts...); f["MaxWaitMillis"] != nil {
		return c.exchange(kmsg.ShareFetch, fetchLimits.with(f), nil)
	}
	return c.fetchUntil(func(r reply) bool {
		return len(acquired(r)) > 0 || r.code() != 0 || get[int16](r, "AcknowledgeErrorCode") != 0
	}, parts...)
}

// kafkaWaitMs is how long Kafka holds a fetch that will be repeated.
const kafkaWaitMs = 20

// fetchUntil asks Terrace once, and Kafka until its reply is the one that is wanted. Kafka loads share-partitions and
// ends sessions in the background, and does not always wake a waiting fetch for that.
func (c *sharer) fetchUntil(wanted func(reply) bool, parts ...fields) reply {
	c.t.Helper()
	f := fetchLimits.with(c.request(parts...))
	return c.exchange(kmsg.ShareFetch, f, func(kafka kmsg.Response) kmsg.Response {
		for deadline := time.Now().Add(patience); !wanted(reply{kafka}); c.repeats++ {
			if time.Now().After(deadline) {
				c.t.Fatalf("Kafka still answers %v with %+v", f, kafka)
			}
			again, _ := c.requests(kmsg.ShareFetch, f.with(fields{"ShareSessionEpoch": c.epoch + c.repeats, "MaxWaitMillis": kafkaWaitMs, "Topics": nil}))
			kafka = c.kafka.call(c.t, again)
		}
		return kafka
	})
}

func (c *sharer) acknowledge(parts ...fields) reply {
	c.t.Helper()
	return c.exchange(kmsg.ShareAcknowledge, c.request(parts...), nil)
}

// close ends the session, with any last acknowledgements.
func (c *sharer) close(parts ...fields) {
	c.t.Helper()
	if len(parts) == 0 {
		parts = []fields{{"Topics": nil}}
	}
	c.acknowledge(append(parts, closing)...)
}

// observe compares the group's start offsets and lags.
func (c *sharer) observe() {
	c.t.Helper()
	c.newest().allowing("share-start").describeShares(c.self["GroupID"].(string))
}

// queue returns a sharer of a new group, on a new topic whose first partition has batches of two records.
func (s *script) queue(suffix string, batches int, configs ...string) (c *sharer, topic string) {
	s.t.Helper()
	topic = s.topic(suffix, 2)
	s.fill(topic, 0, batches)
	return s.sharer(s.shareGroup(suffix, topic, 2, configs...), "a", topic), topic
}

// colleague returns another sharer of the same group and topic.
func (c *sharer) colleague(member string) *sharer {
	other := c.sharer("", "", "")
	other.self, other.partition = c.self.with(fields{"MemberID": member}), c.partition
	return other
}

// acquired returns the ranges that a fetch of one partition has got.
func acquired(r reply) []kmsg.ShareFetchResponseTopicPartitionAcquiredRecord {
	return get[[]kmsg.ShareFetchResponseTopicPartitionAcquiredRecord](r, "AcquiredRecords")
}

func (c *sharer) acknowledgeAll(fetched reply, kind int8) {
	c.t.Helper()
	var batches []fields
	for _, r := range acquired(fetched) {
		batches = append(batches, acking(int(r.FirstOffset), int(r.LastOffset), kind))
	}
	c.acknowledge(fields{"AcknowledgementBatches": batches})
}

type sharedPartition = kmsg.ShareFetchResponseTopicPartition

// A delivery is a partition's part of a ShareFetch reply, with what a consumer gets set apart from how that is packed.
type delivery struct {
	Reply    sharedPartition // Without records. An empty array stays empty, and a null one null.
	Acquired string          // Each run of offsets, and its delivery count.
	Batches  []storedBatch   // Those that have an acquired record.
	Packing  string
}

func delivered(partition reflect.Value) delivery {
	p := partition.Interface().(sharedPartition)
	d, batches := delivery{Reply: p}, decodeBatches(p.Records)
	d.Reply.Records, d.Reply.AcquiredRecords = p.Records[:0], nil
	var runs [][3]int64
	for _, r := range p.AcquiredRecords {
		if last := len(runs) - 1; last >= 0 && runs[last][1]+1 == r.FirstOffset && runs[last][2] == int64(r.DeliveryCount) {
			runs[last][1] = r.LastOffset
		} else {
			runs = append(runs, [3]int64{r.FirstOffset, r.LastOffset, int64(r.DeliveryCount)})
		}
	}
	for _, b := range batches {
		overlaps := func(run [3]int64) bool {
			return run[0] <= b.FirstOffset+int64(b.Header.LastOffsetDelta) && b.FirstOffset <= run[1]
		}
		if slices.ContainsFunc(runs, overlaps) {
			d.Batches = append(d.Batches, b)
		}
	}
	d.Acquired, d.Packing = fmt.Sprint(runs), fmt.Sprint(len(p.AcquiredRecords), " ranges, ", len(batches), " batches")
	return d
}
