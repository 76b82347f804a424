package kafkaproto

import (
	"context"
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
	"github.com/terrace/terrace/tenancy/quota"
)

const limitedClient = "acme/prod/app"

// withQuotas runs a test on one broker, in whose namespace acme/prod the policies hold. It may add others.
func withQuotas(t *testing.T, policies map[string]string, test func(*testing.T, *testBroker)) {
	inBubble(t, func(t *testing.T, tc *testCluster) { test(t, tc.addWithQuotas(t, policies)) })
}

func (c *testCluster) addWithQuotas(t *testing.T, policies map[string]string) *testBroker {
	c.configure = func(b *testBroker, o *Options) {
		demand := cluster.NewExchange[quota.DemandReport](b.Cluster, b.Node.Server, quota.DemandMethod)
		t.Cleanup(demand.Close)
		reports := cluster.NewExchange[quota.UsageReport](b.Cluster, b.Node.Server, quota.UsageMethod)
		t.Cleanup(reports.Close)
		var err error
		o.Quotas, err = quota.Open(t.Context(), quota.Options{Store: b.Node.Store, Tenancy: b.Tenancy, Demand: demand, Usage: reports})
		check(t, err)
		t.Cleanup(o.Quotas.Close)
		o.Groups = groups.New(groups.Options{Cluster: b.Cluster, Partitions: b.Partitions, Tenancy: b.Tenancy, Configs: o.Groups.Configs(), Quotas: o.Quotas})
		t.Cleanup(o.Groups.Close)
	}
	b := c.add(t, 1)
	b.namespace(t, "acme/prod", policies)
	return b
}

// wantAbout allows for what a quota had saved up, and for the headers around the records.
func wantAbout(t testing.TB, what string, got, want time.Duration) {
	t.Helper()
	if (got - want).Abs() > 300*time.Millisecond {
		t.Fatalf("%s: got %v, want about %v", what, got, want)
	}
}

func timeOf(work func()) time.Duration {
	began := time.Now()
	work()
	return time.Since(began)
}

func millis(n int32) time.Duration { return time.Duration(n) * time.Millisecond }

func wantMessage(t *testing.T, message *string, part string) {
	t.Helper()
	if !strings.Contains(emptyIfNull(message), part) {
		t.Fatalf("the message %q lacks %q", emptyIfNull(message), part)
	}
}

func TestAThrottledProducerIsAnsweredAtOnceAndThenNotRead(t *testing.T) {
	for _, version := range []int16{3, 12} { // Clients of the first do not wait by themselves.
		withQuotas(t, map[string]string{"quota.produce-bytes": "100000"}, func(t *testing.T, b *testBroker) {
			const cost = 500 * time.Millisecond
			c := b.dial(t, limitedClient)
			req := produceRequest(c.createTopic("orders", 1), 0, batchOf(strings.Repeat("x", 49_000)))
			req.Version = version
			produce := func(c *rawClient) func() {
				return func() {
					resp := call[*kmsg.ProduceResponse](c, req)
					wantCode(t, resp.Topics[0].Partitions[0].ErrorCode, nil)
					wantAbout(t, "throttle time", millis(resp.ThrottleMillis), cost)
				}
			}
			equal(t, "time for the first reply", timeOf(produce(c)), 0)
			time.AfterFunc(cost/4, func() {
				if held := b.server.memory.produce.usedBytes(); held != 0 {
					t.Errorf("a request that waits holds %d bytes", held)
				}
			})
			wantAbout(t, "time for the second", timeOf(produce(c)), cost)
			c = b.dial(t, limitedClient)
			wantAbout(t, "time on a new connection", timeOf(produce(c)), cost)

			equal(t, "time for a heartbeat", timeOf(func() { c.heartbeat(4, "group", "member", 1) }), 0)
			equal(t, "time for another namespace", timeOf(func() { b.dial(t, "app").metadata() }), 0)
			wantAbout(t, "time for other requests", timeOf(func() { c.metadata() }), cost)
		})
	}
}

func TestAProducerIsAnsweredBeforeItTimesOutAndKeepsItsOrder(t *testing.T) {
	withQuotas(t, map[string]string{"quota.produce-records": "10"}, func(t *testing.T, b *testBroker) {
		c := b.dial(t, limitedClient)
		topic, id := c.createTopic("orders", 2), c.producerID()
		wantAbout(t, "time to pay ahead", timeOf(func() { c.produce(topic, 1, make([]string, 260)...) }), 19750*time.Millisecond)
		first, second := sequenced(topic, id, 0, 0, "a"), sequenced(topic, id, 0, 1, "b")
		first.TimeoutMillis, second.TimeoutMillis = 5000, 5000

		var resp *kmsg.ProduceResponse
		equal(t, "time for the refusal", timeOf(func() { resp = call[*kmsg.ProduceResponse](c, first) }), 4*time.Second)
		wantCode(t, resp.Topics[0].Partitions[0].ErrorCode, kerr.NotEnoughReplicas)
		wantMessage(t, resp.Topics[0].Partitions[0].ErrorMessage, "namespace acme/prod is at its quota.produce-records of 10 a second")
		wantAbout(t, "throttle time", millis(resp.ThrottleMillis), 2*time.Second)

		if err := kerr.ErrorForCode(c.tryProduce(second).ErrorCode); !kerr.IsRetriable(err) {
			t.Fatalf("a batch that overtook a refused one: got %v", err)
		}
		equal(t, "offset of the first", c.tryProduce(first).BaseOffset, 0)
		equal(t, "offset of the second", c.tryProduce(second).BaseOffset, 1)
	})
}

func TestARetryKeepsWhatWasPaidWhenAnotherBatchOvertakesIt(t *testing.T) {
	for overtakerBytes, want := range map[int]time.Duration{1: 5250 * time.Millisecond, 600_000: 5750 * time.Millisecond} {
		withQuotas(t, map[string]string{"quota.produce-bytes": "100000"}, func(t *testing.T, b *testBroker) {
			c := b.dial(t, limitedClient)
			topic, id := c.createTopic("orders", 1), c.producerID()
			wantCode(t, c.tryProduce(sequenced(topic, id, 0, 0, "a")).ErrorCode, nil)
			large := sequenced(topic, id, 0, 1, strings.Repeat("b", 600_000))
			large.TimeoutMillis = 5000
			wantAbout(t, "time until the batch is stored", timeOf(func() {
				wantCode(t, c.tryProduce(large).ErrorCode, kerr.NotEnoughReplicas)
				wantCode(t, c.tryProduce(sequenced(topic, id, 0, 2, strings.Repeat("c", overtakerBytes))).ErrorCode, kerr.OutOfOrderSequenceNumber)
				wantCode(t, c.tryProduce(large).ErrorCode, nil)
			}), want)
		})
	}
}

func TestRecordsWithoutAcksWaitAndAreNotDropped(t *testing.T) {
	withQuotas(t, map[string]string{"quota.produce-records": "1"}, func(t *testing.T, b *testBroker) {
		c := b.dial(t, limitedClient)
		topic := c.createTopic("orders", 1)
		req := produceRequest(topic, 0, batchOf(make([]string, 30)...))
		req.Acks, req.TimeoutMillis = 0, 1000
		c.send(req, req)
		watcher := b.dial(t, limitedClient)
		for _, want := range []int64{30, 60} {
			time.Sleep(28 * time.Second)
			equal(t, "end offset", watcher.listOffset("orders", 0, -1).Offset, want)
		}
	})
}

func TestALargeThrottledRequestReachesTheDisksInPieces(t *testing.T) {
	withQuotas(t, map[string]string{"quota.produce-bytes": "100000"}, func(t *testing.T, b *testBroker) {
		c, watcher := b.dial(t, limitedClient), b.dial(t, limitedClient)
		batch := batchOf(strings.Repeat("x", pieceBytes))
		req := produceRequest(c.createTopic("orders", 4), 0, batch)
		for index := range int32(3) {
			req.Topics[0].Partitions = append(req.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: index + 1, Records: batch})
		}
		c.send(req)
		const spread = 500 * time.Millisecond // It is what the request leaves unpaid.
		for index := range int32(4) {
			waited := timeOf(func() {
				for watcher.listOffset("orders", index, -1).Offset == 0 {
					time.Sleep(spread / 25)
				}
			})
			if index > 0 && waited < spread/8 {
				t.Fatalf("partition %d was written %v after the one before it", index, waited)
			}
		}
		receive[*kmsg.ProduceResponse](c)
	})
}

func TestAThrottledConsumerGetsSmallRepliesAndEmptyOnesInTime(t *testing.T) {
	withQuotas(t, map[string]string{"quota.fetch-bytes": "10000"}, func(t *testing.T, b *testBroker) {
		c := b.dial(t, limitedClient)
		topic := c.createTopic("orders", 1)
		c.produce(topic, 0, strings.Repeat("a", 50_000))
		c.produce(topic, 0, strings.Repeat("b", 50_000))
		opening := fetchRequest(topic, 0)
		opening.SessionEpoch = initialEpoch
		session := &sessionClient{rawClient: c, topic: topic, id: c.wantFetch(opening, "0:", fetchPatience).SessionID}

		var resp *kmsg.FetchResponse
		equal(t, "time for a reply", timeOf(func() { resp = call[*kmsg.FetchResponse](c, session.next(nil)) }), fetchPatience)
		wantCode(t, resp.ErrorCode, nil)
		equal(t, "topics", len(resp.Topics), 0)
		wantAbout(t, "throttle time", millis(resp.ThrottleMillis), 250*time.Millisecond)
		equal(t, "reply at the session's turn", summary(t, call[*kmsg.FetchResponse](c, session.next(nil))), "0:a")
		equal(t, "the next reply", summary(t, call[*kmsg.FetchResponse](c, session.next(map[int32]int64{0: 1}))), "")

		resp = call[*kmsg.FetchResponse](b.dial(t, limitedClient), fetchRequest(topic, 0))
		if len(resp.Topics) > 0 || resp.ThrottleMillis == 0 {
			t.Fatalf("a new connection got %q, and a throttle time of %d", summary(t, resp), resp.ThrottleMillis)
		}
		resp = call[*kmsg.FetchResponse](c, session.next(nil))
		equal(t, "reply at the session's next turn", summary(t, resp), "0:b")
	})
}

func TestALargeBatchThatIsSlowToReadIsPaidForOnce(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		tc.TailBytes = 1
		c := tc.addWithQuotas(t, map[string]string{"quota.fetch-bytes": "10000"}).dial(t, limitedClient)
		topic := c.createTopic("orders", 1)
		c.produce(topic, 0, strings.Repeat("a", 50_000))
		c.evictTails()
		tc.disk.beforeReads(func(ctx context.Context, _ bookie.ReadRequest) error {
			return sleepUnlessDone(ctx, emptyPatience+time.Second)
		})
		req := fetchRequest(topic, 0)
		req.MaxWaitMillis = 500
		for began := time.Now(); summary(t, call[*kmsg.FetchResponse](c, req)) != "0:a"; {
			if time.Since(began) > 15*time.Second {
				t.Fatal("the batch is never served")
			}
		}
	})
}

func TestMembersAreServedFarPastTheRequestQuota(t *testing.T) {
	withQuotas(t, map[string]string{"quota.requests": "1"}, func(t *testing.T, b *testBroker) {
		c := b.dial(t, limitedClient)
		c.findCoordinator(4, "group")
		member := c.leadGroup(9, "group")
		const crowd = 30
		for range crowd {
			b.dial(t, limitedClient).send(metadataRequest())
		}
		synctest.Wait()
		for range 3 {
			equal(t, "time for a heartbeat", timeOf(func() { wantCode(t, c.heartbeat(4, "group", member, 1), nil) }), memberPatience)
		}
		late := b.dial(t, limitedClient)
		late.send(metadataRequest())
		equal(t, "time until a request with no turn is given up", timeOf(late.wantClosed), maxPatience)
	})
}

func TestRefusalsAtCountsNameTheQuota(t *testing.T) {
	counts := map[string]string{"quota.connections": "2", "quota.groups": "1", "quota.topic-producers": "1", "quota.topic-consumers": "1"}
	withQuotas(t, counts, func(t *testing.T, b *testBroker) {
		first, second, third := b.dial(t, limitedClient), b.dial(t, limitedClient), b.dial(t, limitedClient)
		topic := first.createTopic("orders", 1)
		first.produce(topic, 0, "a")
		first.wantFetch(fetchRequest(topic, 0), "0:a", 0)
		first.findCoordinator(4, "one")
		first.leadGroup(9, "one")

		refused := second.tryProduce(produceRequest(topic, 0, batchOf("b")))
		wantCode(t, refused.ErrorCode, kerr.PolicyViolation)
		wantMessage(t, refused.ErrorMessage, "quota.topic-producers")
		wantCode(t, second.fetchOne(fetchRequest(topic, 0)).ErrorCode, kerr.TopicAuthorizationFailed)
		wantCode(t, callNear[*kmsg.JoinGroupResponse](second, 9, joinGroupRequest("two", "")).ErrorCode, kerr.GroupMaxSizeReached)
		wantCode(t, second.commitOffset(9, commitRequest("two", topic, 0, 1)), kerr.InvalidCommitOffsetSize)
		join := &kmsg.ConsumerGroupHeartbeatRequest{
			Version: 1, Group: "two", MemberID: "m", RebalanceTimeoutMillis: 1000,
			SubscribedTopicNames: []string{"orders"}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
		}
		wantMessage(t, call[*kmsg.ConsumerGroupHeartbeatResponse](second, join).ErrorMessage, "quota.groups")

		wantMessage(t, third.tryProduce(produceRequest(topic, 0, batchOf("c"))).ErrorMessage, "quota.connections")
		third.wantClosed()

		first.socket.Close()
		synctest.Wait()
		equal(t, "offset once there is room", b.dial(t, limitedClient).produce(topic, 0, "d"), 1)
	})
}

// clientQuotaChange takes an entity as types and names in turn, where "*" is the default.
func clientQuotaChange(version int16, key string, value float64, entity ...string) *kmsg.AlterClientQuotasRequest {
	entry := kmsg.AlterClientQuotasRequestEntry{Ops: []kmsg.AlterClientQuotasRequestEntryOp{{Key: key, Value: value, Remove: value == 0}}}
	for i := 0; i < len(entity); i += 2 {
		part := kmsg.AlterClientQuotasRequestEntryEntity{Type: entity[i]}
		if entity[i+1] != "*" {
			part.Name = &entity[i+1]
		}
		entry.Entity = append(entry.Entity, part)
	}
	return &kmsg.AlterClientQuotasRequest{Version: version, Entries: []kmsg.AlterClientQuotasRequestEntry{entry}}
}

func TestClientQuotaAPIs(t *testing.T) {
	type filter = kmsg.DescribeClientQuotasRequestComponent
	const key = "producer_byte_rate"
	for _, version := range servedVersions(kmsg.AlterClientQuotas) {
		withQuotas(t, nil, func(t *testing.T, b *testBroker) {
			c := b.dial(t, limitedClient)
			alter := func(req *kmsg.AlterClientQuotasRequest, want *kerr.Error) {
				t.Helper()
				wantCode(t, call[*kmsg.AlterClientQuotasResponse](c, req).Entries[0].ErrorCode, want)
			}
			describe := func(c *rawClient, strict bool, filters ...filter) string {
				resp := call[*kmsg.DescribeClientQuotasResponse](c, &kmsg.DescribeClientQuotasRequest{Version: version, Components: filters, Strict: strict})
				sum := 0.0
				for _, entry := range resp.Entries {
					sum += entry.Values[0].Value
				}
				return fmt.Sprint(sum, resp.ErrorCode)
			}
			alter(clientQuotaChange(version, key, 1, "user", "alice"), nil)
			alter(clientQuotaChange(version, key, 20, "user", "alice", "client-id", "*"), nil)
			alter(clientQuotaChange(version, key, 300, "user", "*"), nil)
			alter(clientQuotaChange(version, key, 4000, "client-id", limitedClient), nil)
			trial := clientQuotaChange(version, key, 50_000, "user", "bob")
			trial.ValidateOnly = true
			alter(trial, nil)
			for _, entity := range [][]string{nil, {"ip", "127.0.0.1"}, {"user", "a", "user", "b"}} {
				alter(clientQuotaChange(version, key, 1, entity...), kerr.InvalidRequest)
			}
			alter(clientQuotaChange(version, key, -1, "user", "alice"), kerr.InvalidRequest)

			alice, anyUser := filter{EntityType: "user", Match: new("alice")}, filter{EntityType: "user", MatchType: kmsg.QuotasMatchTypeAny}
			equal(t, "all", describe(c, false), "4321 0")
			equal(t, "alice's", describe(c, false, alice), "21 0")
			equal(t, "alice's own", describe(c, true, alice), "1 0")
			equal(t, "those of users", describe(c, true, anyUser), "301 0")
			equal(t, "the default", describe(c, false, filter{EntityType: "user", MatchType: kmsg.QuotasMatchTypeDefault}), "300 0")
			equal(t, "a type twice", describe(c, false, alice, anyUser), fmt.Sprint(0, kerr.InvalidRequest.Code))
			equal(t, "another namespace's", describe(b.dial(t, "app"), false), "0 0")

			alter(clientQuotaChange(version, key, 0, "user", "*"), nil)
			equal(t, "all after a removal", describe(c, false), "4021 0")
			req, began := produceRequest(c.createTopic("orders", 1), 0, batchOf(strings.Repeat("x", 8000))), time.Now()
			throttle := millis(call[*kmsg.ProduceResponse](c, req).ThrottleMillis)
			wantAbout(t, "time until the next request", time.Since(began)+throttle, 2*time.Second)
		})
	}
}
