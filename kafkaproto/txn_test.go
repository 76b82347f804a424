package kafkaproto

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const unstable = "UNSTABLE_OFFSET_COMMIT"

func TestRecordsAndOffsetsAppearTogetherOrNever(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, _ *testBroker, p *txnClient, topic testTopic) {
		p.write(topic, 0, "a")
		p.write(topic, 1, "b")
		p.sendOffset("g", topic, 7)
		p.produce(topic, 0, "plain")
		equal(t, "while open", p.readCommitted(topic, 0), "")
		equal(t, "stable offset while open", p.stableOffset("g", topic, true), unstable)
		equal(t, "any offset while open", p.stableOffset("g", topic, false), "-1")
		d := p.describe()
		equal(t, "description", fmt.Sprint(d.State, " ", d.TimeoutMillis, len(d.Topics), d.StartTimestamp > 0), "Ongoing 10000 2 true")
		p.end(true)

		p.write(topic, 0, "aborted") // At once: it waits for the markers, and is not refused.
		p.sendOffset("g", topic, 8)
		p.end(false)
		p.write(topic, 0, "c")
		p.end(true)
		equal(t, "partition 0", p.readCommitted(topic, 0), "a plain c")
		equal(t, "partition 1", p.readCommitted(topic, 1), "b")
		equal(t, "offset", p.stableOffset("g", topic, true), "7")
		equal(t, "state", p.describe().State, "CompleteCommit")
		equal(t, "epoch", p.epoch, p.version(0, 3))
	})
}

func TestTransactionsInEveryVersion(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		c := tc.add(t, 1).dial(t, "app")
		p, topic := c.transactional("payments", false), c.createTopic("orders", 1)
		c.findCoordinator(6, "g")
		var want []string
		for version := range int16(7) {
			wantCode(t, p.init(min(version, 5)), nil)
			equal(t, "adding", p.add(min(version, 5), false, topic, 0), "[0]")
			wantCode(t, p.addOffsets(min(version, 4), "g"), nil)
			want = append(want, fmt.Sprint(version))
			wantCode(t, p.tryWrite(7+version, topic, 0, fmt.Sprint(version)), nil)
			wantCode(t, p.tryOffset(p.offsetRequest(version, "g", topic, int64(version))), nil)
			wantCode(t, p.tryEnd(min(version, 5), true), nil)
			equal(t, "offset", c.stableOffset("g", topic, true), fmt.Sprint(version))
		}
		equal(t, "records", c.readCommitted(topic, 0), strings.Join(want, " "))
		finalized := call[*kmsg.ApiVersionsResponse](c, helloRequest(4)).FinalizedFeatures
		equal(t, "KIP-890 is finalized", slices.ContainsFunc(finalized, func(f kmsg.ApiVersionsResponseFinalizedFeature) bool {
			return f.Name == "transaction.version" && f.MaxVersionLevel == 2
		}), true)
	})
}

func TestOlderProtocolVerifiesBeforeItWrites(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		c := tc.add(t, 1).dial(t, "app")
		p, topic := c.transactional("payments", false), c.createTopic("orders", 2)
		c.findCoordinator(6, "g")
		equal(t, "with an unknown partition", p.add(3, false, topic, 0, 9), "[55 3]")
		wantCode(t, p.tryWrite(10, topic, 0, "x"), kerr.InvalidTxnState)
		p.write(topic, 0, "a")
		wantCode(t, p.tryWrite(11, topic, 1, "x"), kerr.TransactionAbortable)
		equal(t, "verifying", p.add(5, true, topic, 0, 1), "[0 120]")
		wantCode(t, p.tryOffset(p.offsetRequest(3, "g", topic, 1)), kerr.InvalidTxnState)
		wantCode(t, p.tryOffset(p.offsetRequest(4, "g", topic, 1)), kerr.TransactionAbortable)
		wantCode(t, p.addOffsets(4, ""), kerr.InvalidGroupID)
		equal(t, "adding the groups' topic", p.add(3, false, testTopic{name: "__consumer_offsets"}, 0) != "[0]", true)
		p.end(true)
		equal(t, "records", c.readCommitted(topic, 0), "a")
		wantCode(t, p.tryWrite(10, topic, 0, "delayed"), kerr.InvalidTxnState)
		wantCode(t, p.tryEnd(4, true), nil)
		wantCode(t, p.tryEnd(4, false), kerr.InvalidTxnState)
	})
}

// KAFKA-17754.
func TestDelayedRequestsCannotReachTheNextTransaction(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		c := tc.add(t, 1).dial(t, "app")
		p, topic := c.transactional("payments", true), c.createTopic("orders", 2)
		p.write(topic, 0, "aborted")
		delayed := *p
		p.end(false)
		p.write(topic, 0, "a")
		wantCode(t, delayed.tryEnd(5, false), kerr.ProducerFenced)
		wantCode(t, delayed.tryWrite(13, topic, 1, "x"), kerr.InvalidProducerEpoch)
		p.end(true)
		equal(t, "records", c.readCommitted(topic, 0)+c.readCommitted(topic, 1), "a")
	})
}

func TestNewProducerFencesTheOld(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, _ *testBroker, old *txnClient, topic testTopic) {
		old.write(topic, 0, "zombie")
		old.sendOffset("g", topic, 1)
		p := old.transactional(old.name, old.bumping)
		equal(t, "producer ID", p.id, old.id)
		equal(t, "offset", p.stableOffset("g", topic, true), "-1")
		for index := range int32(2) {
			wantCode(t, old.tryWrite(old.version(11, 13), topic, index, "x"), kerr.InvalidProducerEpoch)
		}
		wantCode(t, old.tryOffset(old.offsetRequest(old.version(4, 6), "g", topic, 2)), kerr.InvalidProducerEpoch)
		wantCode(t, old.tryEnd(old.version(4, 5), true), kerr.ProducerFenced)
		wantCode(t, old.tryEnd(1, false), kerr.InvalidProducerEpoch)
		wantCode(t, old.addOffsets(2, "g"), kerr.ProducerFenced)
		equal(t, "adding", old.add(1, false, topic, 0)+old.add(2, false, topic, 0), "[47][90]")
		wantCode(t, old.init(3), kerr.InvalidProducerEpoch)
		wantCode(t, old.init(4), kerr.ProducerFenced)
		p.write(topic, 0, "a")
		p.end(true)
		equal(t, "records", p.readCommitted(topic, 0), "a")
	})
}

func TestTimeoutAbortsAndItsProducerMayRecover(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, _ *testBroker, p *txnClient, topic testTopic) {
		p.write(topic, 0, "late")
		p.sendOffset("g", topic, 1)
		p.produce(topic, 0, "plain")
		time.Sleep(9 * time.Second)
		equal(t, "before the timeout", p.readCommitted(topic, 0), "")
		time.Sleep(time.Second)
		equal(t, "after the timeout", p.readCommitted(topic, 0), "plain")
		equal(t, "offset", p.stableOffset("g", topic, true), "-1")
		wantCode(t, p.tryWrite(p.version(11, 13), topic, 0, "x"), kerr.InvalidProducerEpoch)
		wantCode(t, p.tryEnd(4, true), kerr.ProducerFenced)
		wantCode(t, p.tryEnd(5, true), kerr.InvalidTxnState)
		wantCode(t, p.init(5), nil)
		p.write(topic, 0, "a")
		p.end(true)
		equal(t, "records", p.readCommitted(topic, 0), "plain a")
	})
}

func TestStalledDiskGivesRetriableCodes(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, b *testBroker, p *txnClient, topic testTopic) {
		p.write(topic, 0, "a")
		b.cluster.disk.holdAdds()
		for range 2 { // A retry is not answered from memory.
			wantCode(t, p.tryEnd(p.version(4, 5), true), kerr.CoordinatorNotAvailable)
		}
		equal(t, "state", p.describe().State, "Ongoing")
		wantCode(t, p.tryWrite(p.version(11, 13), topic, 1, "x"), kerr.NotEnoughReplicas)
		b.cluster.disk.releaseAdds()
		p.end(true)
		equal(t, "records", p.readCommitted(topic, 0), "a")
	})
}

func TestDeletedTopicNeedsNoMarker(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, _ *testBroker, p *txnClient, topic testTopic) {
		p.write(topic, 0, "a")
		p.write(p.createTopic("doomed", 2), 1, "x")
		call[kmsg.Response](p.rawClient, &kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{"doomed"}, TimeoutMillis: 60_000})
		namesake := p.createTopic("doomed", 2)
		p.end(true)
		equal(t, "records", p.readCommitted(topic, 0), "a")
		equal(t, "state", p.describe().State, "CompleteCommit")
		equal(t, "end of the namesake", p.listOffset(namesake.name, 1, timeLatest).Offset, 0)
	})
}

func TestTransactionsOfNamespacesNeverMeet(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		b := tc.add(t, 1)
		b.namespace(t, "acme/prod", nil)
		b.namespace(t, "globex/prod", nil)
		ours, other := b.dial(t, "acme/prod/app").transactional("payments", true), b.dial(t, "globex/prod/app")
		topic := ours.createTopic("orders", 1)
		ours.write(topic, 0, "a")
		theirs := other.transactional("payments", true)
		equal(t, "listed", len(call[*kmsg.ListTransactionsResponse](other, kmsg.NewPtrListTransactionsRequest()).TransactionStates), 1)
		theirs.become(ours.id, ours.epoch)
		wantCode(t, theirs.tryEnd(5, false), kerr.InvalidProducerIDMapping)
		wantCode(t, theirs.tryWrite(12, other.createTopic("orders", 1), 0, "x"), kerr.InvalidProducerIDMapping)
		wantCode(t, theirs.tryWrite(13, topic, 0, "x"), kerr.UnknownTopicID)
		ours.end(true)
		equal(t, "records", ours.readCommitted(topic, 0), "a")
	})
}

func TestTransactionalOffsetsAreFencedByTheGroup(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		c := tc.add(t, 1).dial(t, "app")
		p, topic := c.transactional("payments", true), c.createTopic("orders", 1)
		c.findCoordinator(6, "g")
		as := func(version int16, member string, generation int32) int16 {
			req := p.offsetRequest(version, "g", topic, 1)
			req.MemberID, req.Generation = member, generation
			return p.tryOffset(req)
		}
		wantCode(t, as(5, "m", 1), kerr.IllegalGeneration)
		wantCode(t, as(6, "m", 1), kerr.GroupIDNotFound)
		member := call[*kmsg.JoinGroupResponse](c, joinGroupRequest("g", "")).MemberID
		joined := call[*kmsg.JoinGroupResponse](c, joinGroupRequest("g", member))
		wantCode(t, joined.ErrorCode, nil)
		wantCode(t, as(6, "stranger", joined.Generation), kerr.UnknownMemberID)
		wantCode(t, as(6, joined.MemberID, joined.Generation+1), kerr.IllegalGeneration)
		wantCode(t, as(6, joined.MemberID, joined.Generation), nil)
		wantCode(t, as(6, "", -1), nil)
	})
}

func TestConsumerGroupMemberCommitsInATransaction(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, _ *testBroker, p *txnClient, topic testTopic) {
		p.findCoordinator(6, "billing")
		joined := call[*kmsg.ConsumerGroupHeartbeatResponse](p.rawClient, consumerJoinRequest(1, "m"))
		wantCode(t, joined.ErrorCode, nil)
		wantCode(t, p.addOffsets(4, "billing"), nil)
		req := p.offsetRequest(p.version(3, 6), "billing", topic, 7)
		req.MemberID, req.Generation = "m", joined.MemberEpoch+1
		wantCode(t, p.tryOffset(req), map[bool]*kerr.Error{false: kerr.IllegalGeneration, true: kerr.StaleMemberEpoch}[p.bumping])
		req.Generation--
		wantCode(t, p.tryOffset(req), nil)
		p.end(true)
		equal(t, "offset", p.stableOffset("billing", topic, true), "7")
	})
}

func TestListTransactionsFilters(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		c := tc.add(t, 1).dial(t, "app")
		topic, idle, busy := c.createTopic("orders", 1), c.transactional("idle", true), c.transactional("busy", true)
		busy.write(topic, 0, "a")
		time.Sleep(time.Second)
		for want, filter := range map[string]func(*kmsg.ListTransactionsRequest){
			"0 [] busy:Ongoing idle:Empty": func(*kmsg.ListTransactionsRequest) {},
			"0 [ongoing] busy:Ongoing":     func(r *kmsg.ListTransactionsRequest) { r.StateFilters = []string{"Ongoing", "ongoing", "Dead"} },
			"0 [] idle:Empty":              func(r *kmsg.ListTransactionsRequest) { r.ProducerIDFilters = []int64{idle.id, -5} },
			"0 []": func(r *kmsg.ListTransactionsRequest) {
				r.DurationFilterMillis, r.StateFilters = 1000, []string{"Ongoing"}
			},
			"0 [] busy:Ongoing": func(r *kmsg.ListTransactionsRequest) { r.TransactionalIDPattern = new("b|b.*|id") },
			"128 []":            func(r *kmsg.ListTransactionsRequest) { r.TransactionalIDPattern = new("(") },
		} {
			req := kmsg.NewPtrListTransactionsRequest()
			req.Version = 2
			filter(req)
			resp := call[*kmsg.ListTransactionsResponse](c, req)
			got := fmt.Sprint(resp.ErrorCode, resp.UnknownStateFilters)
			for _, listed := range resp.TransactionStates {
				got += " " + listed.TransactionalID + ":" + listed.TransactionState
			}
			equal(t, "listing", got, want)
		}
		costly := kmsg.NewPtrListTransactionsRequest()
		costly.Version, costly.TransactionalIDPattern = 2, new(strings.Repeat("(.?){1000}", 10))
		wantCode(t, call[*kmsg.ListTransactionsResponse](c, costly).ErrorCode, kerr.InvalidRegularExpression)
		idle.name = "unknown"
		wantCode(t, idle.describe().ErrorCode, kerr.TransactionalIDNotFound)
	})
}

func TestOperatorAbortsWhatDescribeProducersShows(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, _ *testBroker, p *txnClient, topic testTopic) {
		p.produce(topic, 0, "before")
		p.write(topic, 0, "hanging")
		p.produce(topic, 0, "after")
		shown := call[*kmsg.DescribeProducersResponse](p.rawClient, &kmsg.DescribeProducersRequest{
			Topics: []kmsg.DescribeProducersRequestTopic{{Topic: topic.name, Partitions: []int32{0}}},
		}).Topics[0].Partitions[0].ActiveProducers[0]
		equal(t, "producer", fmt.Sprint(shown.ProducerID, shown.ProducerEpoch, shown.CurrentTxnStartOffset), fmt.Sprint(p.id, p.epoch, 1))
		mark := func(commit bool) int16 {
			return call[*kmsg.WriteTxnMarkersResponse](p.rawClient, &kmsg.WriteTxnMarkersRequest{Version: p.version(1, 2), Markers: []askedMarker{{
				ProducerID: p.id, ProducerEpoch: p.epoch, Committed: commit, CoordinatorEpoch: 1000,
				Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: topic.name, Partitions: []int32{0}}},
			}}}).Markers[0].Topics[0].Partitions[0].ErrorCode
		}
		wantCode(t, mark(true), kerr.ClusterAuthorizationFailed)
		equal(t, "after a refused commit", p.readCommitted(topic, 0), "before")
		wantCode(t, mark(false), nil)
		equal(t, "after the abort", p.readCommitted(topic, 0), "before after")
		p.end(false)
		p.write(topic, 0, "next") // The coordinator was not fenced.
	})
}
