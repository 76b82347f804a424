package kafkaproto

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/internal/shares"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/access"
)

const queueGroup = "workers"

type verdicts = kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch

func judged(first, last int64, types ...shares.Verdict) verdicts {
	v := verdicts{FirstOffset: first, LastOffset: last}
	for _, verdict := range types {
		v.AcknowledgeTypes = append(v.AcknowledgeTypes, int8(verdict))
	}
	return v
}

// A worker is a member's share session on some partitions of a topic.
type worker struct {
	*rawClient
	member     string
	topic      testTopic
	partitions int32
	epoch      int32
}

// startQueue has the group start at offset 0 of a topic's first partitions.
func (c *rawClient) startQueue(topic testTopic, partitions int32) {
	c.t.Helper()
	wanted := kmsg.AlterShareGroupOffsetsRequestTopic{Topic: topic.name}
	for index := range partitions {
		wanted.Partitions = append(wanted.Partitions, kmsg.AlterShareGroupOffsetsRequestTopicPartition{Partition: index})
	}
	c.mustSucceed(&kmsg.FindCoordinatorRequest{Version: 4, CoordinatorKeys: []string{queueGroup}})
	c.mustSucceed(&kmsg.AlterShareGroupOffsetsRequest{GroupID: queueGroup, Topics: []kmsg.AlterShareGroupOffsetsRequestTopic{wanted}})
}

// request has its acknowledgements for partition 0, and moves the epoch on.
func (w *worker) request(acks ...verdicts) *kmsg.ShareFetchRequest {
	topic := kmsg.ShareFetchRequestTopic{TopicID: w.topic.id}
	for index := range max(w.partitions, 1) {
		topic.Partitions = append(topic.Partitions, kmsg.ShareFetchRequestTopicPartition{Partition: index})
	}
	topic.Partitions[0].AcknowledgementBatches = acks
	w.epoch++
	return &kmsg.ShareFetchRequest{
		Version: 2, GroupID: new(queueGroup), MemberID: &w.member, ShareSessionEpoch: w.epoch - 1,
		MaxWaitMillis: 500, MinBytes: 1, MaxBytes: 1 << 20, MaxRecords: 500, BatchSize: 500, Topics: []kmsg.ShareFetchRequestTopic{topic},
	}
}

// acquisitions is the reply's error, or each partition as "index[errors] first-last/deliveries... values...".
func (w *worker) acquisitions(resp *kmsg.ShareFetchResponse) string {
	name := func(code int16) string { return kerr.TypedErrorForCode(code).Message }
	if resp.ErrorCode != 0 {
		return name(resp.ErrorCode)
	}
	var partitions []string
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			words := []string{fmt.Sprint(p.Partition, ":")}
			if p.ErrorCode != 0 {
				words = append(words, name(p.ErrorCode))
			}
			if p.AcknowledgeErrorCode != 0 {
				words = append(words, "ack "+name(p.AcknowledgeErrorCode))
			}
			for _, a := range p.AcquiredRecords {
				words = append(words, fmt.Sprintf("%d-%d/%d", a.FirstOffset, a.LastOffset, a.DeliveryCount))
			}
			for _, value := range valuesIn(w.t, p.Records) {
				words = append(words, value[:1])
			}
			if p.Records == nil {
				w.t.Error("the records are null")
			}
			partitions = append(partitions, strings.Join(words, " "))
		}
	}
	return strings.Join(partitions, "; ")
}

func (w *worker) want(req *kmsg.ShareFetchRequest, want string) *kmsg.ShareFetchResponse {
	w.t.Helper()
	resp := call[*kmsg.ShareFetchResponse](w.rawClient, req)
	if got := w.acquisitions(resp); got != want {
		w.t.Fatalf("%s got %q, want %q", w.member, got, want)
	}
	return resp
}

func (w *worker) acknowledgement(v verdicts) *kmsg.ShareAcknowledgeRequest {
	w.epoch++
	return &kmsg.ShareAcknowledgeRequest{
		Version: 2, GroupID: new(queueGroup), MemberID: &w.member, ShareSessionEpoch: w.epoch - 1,
		Topics: []kmsg.ShareAcknowledgeRequestTopic{{TopicID: w.topic.id, Partitions: []kmsg.ShareAcknowledgeRequestTopicPartition{{
			AcknowledgementBatches: []kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch{kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch(v)},
		}}}},
	}
}

func withWorkers(t *testing.T, partitions int32, test func(b *testBroker, admin *rawClient, one, two *worker)) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		b := tc.add(t, 1)
		admin := b.dial(t, "admin")
		topic := admin.createTopic("jobs", partitions)
		admin.startQueue(topic, partitions)
		join := func(member string) *worker {
			return &worker{rawClient: b.dial(t, "app"), member: member, topic: topic, partitions: partitions}
		}
		test(b, admin, join("one"), join("two"))
	})
}

func TestAShareSessionBelongsToItsConnection(t *testing.T) {
	withWorkers(t, 1, func(_ *testBroker, admin *rawClient, one, two *worker) {
		admin.produce(one.topic, 0, "a", "b")
		if resp := one.want(one.request(), "0: 0-1/1 a b"); resp.AcquisitionLockTimeoutMillis != 30_000 {
			one.t.Errorf("the lock is said to last %d ms", resp.AcquisitionLockTimeoutMillis)
		}
		stolen := one.request(judged(0, 1, shares.Accept))
		two.want(stolen, "SHARE_SESSION_NOT_FOUND")
		one.want(one.request(), "INVALID_SHARE_SESSION_EPOCH")
		one.epoch = 0
		one.want(one.request(judged(0, 0, shares.Accept)), "INVALID_REQUEST")
		one.epoch = 0
		one.want(one.request(), "0:")
		one.mustSucceed(one.acknowledgement(judged(0, 0, shares.Accept)))

		two.want(two.request(), "0:")
		two.want(two.request(judged(1, 1, shares.Accept)), "0: ack INVALID_RECORD_STATE")
		one.socket.Close()
		two.want(two.request(), "0: 1-1/2 a b")
		two.epoch = finalEpoch
		two.want(two.request(), "")
		two.want(two.request(), "0: 1-1/3 a b")
	})
}

func TestShareSessionsAreBounded(t *testing.T) {
	withWorkers(t, 1, func(b *testBroker, _ *rawClient, one, two *worker) {
		for i := range maxShareSessionsPerConn {
			one.member, one.epoch = fmt.Sprint(i), 0
			one.want(one.request(), "0:")
		}
		one.member, one.epoch = "last", 0
		one.want(one.request(), "SHARE_SESSION_LIMIT_REACHED")
		two.partitions = int32(b.server.memory.sessions.limit / shareEntryBytes)
		two.want(two.request(), "SHARE_SESSION_LIMIT_REACHED")
	})
}

func TestWhoeverMayJoinAShareGroupMayFetch(t *testing.T) {
	withWorkers(t, 1, func(_ *testBroker, _ *rawClient, one, two *worker) {
		join := func(w *worker) kmsg.Request {
			return &kmsg.ShareGroupHeartbeatRequest{Version: 1, GroupID: queueGroup, MemberID: w.member, SubscribedTopicNames: []string{w.topic.name}}
		}
		one.member = strings.Repeat("é", groups.MaxShareMemberIDChars)
		one.mustSucceed(join(one))
		one.want(one.request(), "0:")
		two.member = strings.Repeat("e", groups.MaxShareMemberIDChars+1)
		two.mustFail(join(two), kerr.InvalidRequest)
		two.want(two.request(), "INVALID_REQUEST")
	})
}

func TestMalformedAcknowledgementsChangeNothing(t *testing.T) {
	withWorkers(t, 1, func(_ *testBroker, admin *rawClient, one, _ *worker) {
		admin.produce(one.topic, 0, "a", "b", "c")
		one.want(one.request(), "0: 0-2/1 a b c")
		first := judged(0, 0, shares.Accept)
		for _, bad := range []verdicts{
			judged(2, 1, shares.Accept), judged(1, 1), judged(1, 1, shares.Accept, shares.Accept), judged(1, 2, shares.Accept, 5),
			judged(1, 1, shares.Renew), judged(-2, -2, shares.Accept), judged(1, 1<<63-1, shares.Accept),
		} {
			one.want(one.request(first, bad), "0: ack INVALID_REQUEST")
		}
		renewal := one.request(judged(0, 2, shares.Release, shares.Renew, shares.Reject))
		renewal.IsRenewAck = true
		one.want(renewal, "INVALID_REQUEST")
		renewal.MaxWaitMillis, renewal.MinBytes, renewal.MaxBytes, renewal.MaxRecords = 0, 0, 0, 0
		one.want(renewal, "0:")
		one.want(one.request(judged(1, 1, shares.Accept)), "0: 0-0/2 a b c")
	})
}

func TestShareFetchesWaitAndTakeTurns(t *testing.T) {
	withWorkers(t, 2, func(_ *testBroker, admin *rawClient, one, _ *worker) {
		t := one.t
		wantAbout(t, "an empty fetch", timeOf(func() { one.want(one.request(), "0:; 1:") }), 500*time.Millisecond)
		req := one.request()
		req.MaxWaitMillis, req.MinBytes = 20_000, 100
		one.send(req)
		wantAbout(t, "a fetch with a minimum", timeOf(func() {
			for index, value := range []string{"a", "b"} {
				time.Sleep(time.Second)
				admin.produce(one.topic, int32(index), value)
			}
			if got := one.acquisitions(receive[*kmsg.ShareFetchResponse](one.rawClient)); got != "0: 0-0/1 a; 1: 0-0/1 b" {
				t.Errorf("got %q", got)
			}
		}), 2*time.Second)

		for range 2 {
			admin.produce(one.topic, 0, "c", "d")
			admin.produce(one.topic, 1, "e", "f")
		}
		for i, want := range []string{"1: 1-2/1 e f", "0: 1-2/1 c d", "1: 3-3/1 e f", "0: 3-3/1 c d"} {
			req := one.request()
			req.MaxRecords, req.ShareAcquireMode = 1, int8(i/2)
			one.want(req, want)
		}
	})
}

func TestShareFetchesOfStoredRecords(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		c, topic := storedTopic(t, tc, strings.Repeat("a", 1000))
		c.startQueue(topic, 1)
		w := &worker{rawClient: c, member: "one", topic: topic}
		req := w.request()
		req.MaxRecords = 0
		w.want(req, "")
		tc.disk.beforeReads(func(context.Context, bookie.ReadRequest) error { return errors.New("the disk is failing") })
		w.want(w.request(), "0: KAFKA_STORAGE_ERROR")
		tc.disk.beforeReads(nil)
		req = w.request()
		req.MaxWaitMillis = 0
		w.want(req, "0: 0-0/1 a")
	})
}

func TestShareRequestsAreSentToTheNewOwner(t *testing.T) {
	withWorkers(t, 1, func(b *testBroker, admin *rawClient, one, _ *worker) {
		t := one.t
		admin.produce(one.topic, 0, "a")
		one.want(one.request(), "0: 0-0/1 a")
		other := b.cluster.add(t, 2)
		check(t, b.Cluster.Reassign(t.Context(), cluster.PartitionID{Topic: one.topic.id}, 2))
		synctest.Wait()
		resp := one.want(one.request(judged(0, 0, shares.Accept)), "0: NOT_LEADER_FOR_PARTITION ack NOT_LEADER_FOR_PARTITION")
		if leader := resp.Topics[0].Partitions[0].CurrentLeader; leader.LeaderID != 2 || leader.LeaderEpoch != 1 || len(resp.NodeEndpoints) != 1 {
			t.Errorf("the hint is %+v, with %+v", leader, resp.NodeEndpoints)
		}
		acked := call[*kmsg.ShareAcknowledgeResponse](one.rawClient, one.acknowledgement(judged(0, 0, shares.Accept)))
		if p := acked.Topics[0].Partitions[0]; p.ErrorCode != kerr.NotLeaderForPartition.Code || p.CurrentLeader.LeaderID != 2 || len(acked.NodeEndpoints) != 1 {
			t.Errorf("an acknowledgement got %+v", acked)
		}
		one.rawClient, one.epoch = other.dial(t, "app"), 0
		one.want(one.request(), "0: 0-0/1 a")
	})
}

func TestShareFetchesAndDeadLettersAreHeldToTheRates(t *testing.T) {
	withQuotas(t, map[string]string{"quota.fetch-bytes": "10000"}, func(t *testing.T, b *testBroker) {
		c := b.dial(t, limitedClient)
		topic, dead := c.createTopic("jobs", 1), c.createTopic("dead", 1, "errors.deadletterqueue.group.enable", "true")
		c.startQueue(topic, 1)
		c.mustSucceed(groupConfigRequest(queueGroup, setting("errors.deadletterqueue.topic.name", "dead"), setting("errors.deadletterqueue.copy.record.enable", "true")))
		c.produce(topic, 0, strings.Repeat("a", 100_000))

		// The reply cannot be paid for in time, and what it had acquired is not counted as delivered.
		w := &worker{rawClient: b.dial(t, limitedClient), member: "one", topic: topic}
		if resp := w.want(w.request(), "0:"); resp.ThrottleMillis == 0 {
			t.Error("a withheld reply has no throttle time")
		}
		took := timeOf(func() {
			for got := ""; got != "0: 0-0/1 a"; got = w.acquisitions(call[*kmsg.ShareFetchResponse](w.rawClient, w.request())) {
				if got != "" && got != "0:" {
					t.Fatalf("got %q", got)
				}
			}
		})
		if took < 4*time.Second {
			t.Errorf("ten seconds of the quota passed in %v", took)
		}

		change := tenancy.Change{Set: map[string]string{"quota.produce-bytes": "10000"}}
		check(t, b.Tenancy.SetPolicies(t.Context(), tenancy.Scope{Tenant: "acme", Namespace: "prod"}, change))
		time.Sleep(time.Second)
		w.mustSucceed(w.acknowledgement(judged(0, 0, shares.Reject)))
		time.Sleep(4 * time.Second)
		early := c.listOffset(dead.name, 0, -1).Offset
		time.Sleep(10 * time.Second)
		if late := c.listOffset(dead.name, 0, -1).Offset; early != 0 || late != 1 {
			t.Errorf("there were %d dead letters before the quota allowed one, and %d after", early, late)
		}
	})
}

func TestAWaitingShareFetchLosesItsRightsWithItsUser(t *testing.T) {
	inAcme(t, access.RoleConsume, func(t *testing.T, b *securedBroker, alice, bob *rawClient) {
		topic := alice.createTopic("jobs", 1)
		alice.startQueue(topic, 1)
		w := &worker{rawClient: bob, member: "one", topic: topic}
		req := w.request()
		req.MaxWaitMillis = 20_000
		w.send(req)
		time.Sleep(time.Second)
		check(t, b.options.Access.SetUser(t.Context(), "acme/bob", inProd(access.RoleProduce)))
		synctest.Wait()
		alice.produce(topic, 0, "secret")
		if got := w.acquisitions(receive[*kmsg.ShareFetchResponse](bob)); got != "0:" {
			t.Errorf("got %q", got)
		}
		w.want(w.request(), "GROUP_AUTHORIZATION_FAILED")
	})
}
