package kafkaproto

import (
	"fmt"
	"reflect"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/cluster"
)

func consumerJoinRequest(version int16, memberID string) *kmsg.ConsumerGroupHeartbeatRequest {
	return &kmsg.ConsumerGroupHeartbeatRequest{
		Version: version, Group: "billing", MemberID: memberID, RebalanceTimeoutMillis: 60_000,
		SubscribedTopicNames: []string{"orders"}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
}

func (c *rawClient) describeConsumers(version int16, group string) kmsg.ConsumerGroupDescribeResponseGroup {
	c.t.Helper()
	return call[*kmsg.ConsumerGroupDescribeResponse](c, &kmsg.ConsumerGroupDescribeRequest{Version: version, Groups: []string{group}}).Groups[0]
}

func (c *rawClient) groupKinds(types ...string) (listed []string) {
	c.t.Helper()
	for _, g := range call[*kmsg.ListGroupsResponse](c, &kmsg.ListGroupsRequest{Version: 5, TypesFilter: types}).Groups {
		listed = append(listed, g.GroupType+" "+g.GroupState)
	}
	return listed
}

func TestConsumerGroupInEveryVersion(t *testing.T) {
	for _, version := range servedVersions(kmsg.ConsumerGroupHeartbeat) {
		inBubble(t, func(t *testing.T, tc *testCluster) {
			c := tc.add(t, 1).dial(t, "app")
			topic := c.createTopic("orders", 2)
			c.findCoordinator(6, "billing")
			wantCode(t, c.describeConsumers(version, "billing").ErrorCode, kerr.GroupIDNotFound)

			joined := call[*kmsg.ConsumerGroupHeartbeatResponse](c, consumerJoinRequest(version, ""))
			if version >= 1 {
				wantCode(t, joined.ErrorCode, kerr.InvalidRequest)
				joined = call[*kmsg.ConsumerGroupHeartbeatResponse](c, consumerJoinRequest(version, "m"))
			}
			wantCode(t, joined.ErrorCode, nil)
			given := joined.Assignment.Topics[0]
			equal(t, "assignment", fmt.Sprint(joined.MemberEpoch, given.TopicID == topic.id, given.Partitions), "2 true [0 1]")

			group := c.describeConsumers(version, "billing")
			member := group.Members[0]
			equal(t, "group", fmt.Sprintln(group.State, group.Epoch, group.AssignmentEpoch, group.AssignorName), "Stable 2 2 uniform\n")
			equal(t, "member", fmt.Sprintln(member.MemberID == *joined.MemberID, member.ClientID, member.SubscribedTopics,
				member.Assignment.TopicPartitions[0].Topic, member.TargetAssignment.TopicPartitions[0].Partitions), "true app [orders] orders [0 1]\n")
			equal(t, "listed", fmt.Sprint(c.groupKinds("Consumer"), c.groupKinds("classic")), "[consumer Stable] []")
			wantCode(t, c.describeGroup(6, "billing").ErrorCode, kerr.GroupIDNotFound)

			commit := commitRequest("billing", topic, 0, 7)
			commit.MemberID, commit.Generation = member.MemberID, 2
			wantCode(t, c.commitOffset(8, commit), kerr.UnsupportedVersion)
			wantCode(t, c.commitOffset(9, commit), nil)
			commit.Generation = 3
			wantCode(t, c.commitOffset(9, commit), kerr.StaleMemberEpoch)
			fetch := &kmsg.OffsetFetchRequest{Version: 9, Groups: []kmsg.OffsetFetchRequestGroup{{Group: "billing", MemberID: joined.MemberID, MemberEpoch: 1}}}
			wantCode(t, call[*kmsg.OffsetFetchResponse](c, fetch).Groups[0].ErrorCode, kerr.StaleMemberEpoch)
		})
	}
}

func TestOffsetDelete(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		c := tc.add(t, 1).dial(t, "app")
		c.findCoordinator(6, "billing")
		req := &kmsg.OffsetDeleteRequest{Group: "billing"}
		for _, name := range []string{"orders", "refunds", "missing"} {
			req.Topics = append(req.Topics, kmsg.OffsetDeleteRequestTopic{Topic: name, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{}}})
		}
		wantCode(t, call[*kmsg.OffsetDeleteResponse](c, req).ErrorCode, kerr.GroupIDNotFound)
		wantCode(t, c.commitOffset(9, commitRequest("billing", c.createTopic("orders", 1), 0, 7)), nil)
		kept := c.fetchOffsets(9, "billing", nil)
		wantCode(t, c.commitOffset(9, commitRequest("billing", c.createTopic("refunds", 1), 0, 8)), nil)
		wantCode(t, call[*kmsg.ConsumerGroupHeartbeatResponse](c, consumerJoinRequest(1, "m")).ErrorCode, nil)

		resp := call[*kmsg.OffsetDeleteResponse](c, req)
		for i, want := range []*kerr.Error{kerr.GroupSubscribedToTopic, nil, kerr.UnknownTopicOrPartition} {
			wantCode(t, resp.Topics[i].Partitions[0].ErrorCode, want)
		}
		equal(t, "offsets", c.fetchOffsets(9, "billing", nil), kept)
	})
}

func TestOffsetsTopicCannotBeChanged(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		c := tc.add(t, 1).dial(t, "app")
		c.findCoordinator(6, "billing")
		listed := c.metadata().Topics[0]
		topic := testTopic{*listed.Topic, listed.TopicID}
		equal(t, "topic", fmt.Sprintln(topic.name, listed.IsInternal, c.metadata(topic.name).Topics[0].IsInternal), cluster.OffsetsTopic+" true true\n")
		wantCode(t, c.listOffset(topic.name, 0, timeLatest).ErrorCode, nil)
		configs := &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic.name}}}
		wantCode(t, call[*kmsg.DescribeConfigsResponse](c, configs).Resources[0].ErrorCode, nil)

		produceByID := produceRequest(topic, 0, batchOf("x"))
		produceByID.Version = 13
		for _, req := range []kmsg.Request{
			produceRequest(topic, 0, batchOf("x")), produceByID,
			&kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{topic.name}},
			&kmsg.DeleteTopicsRequest{Version: 6, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: topic.id}}},
			&kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: topic.name, Count: 9}}},
		} {
			if codes, _ := errorsIn(reflect.ValueOf(call[kmsg.Response](c, req))); !slices.Equal(codes, []int16{kerr.TopicAuthorizationFailed.Code}) {
				t.Errorf("%T: got %v", req, codes)
			}
		}
	})
}

func TestRealConsumersWithServerSideAssignment(t *testing.T) {
	for name, options := range map[string][]kgo.Opt{
		"uniform": {kgo.ServerSideBalancer()},
		"range":   {kgo.ServerSideBalancer(), kgo.Balancers(kgo.RangeBalancer())},
		"pattern": {kgo.ServerSideBalancer(), kgo.ConsumeRegex()},
	} {
		t.Run(name, func(t *testing.T) {
			w := shareAndResume(t, options)
			equal(t, "state", w.broker.dial(t, "app").describeConsumers(1, "billing").State, "Empty")
		})
	}
}

func TestRealGroupChangesProtocolAndBack(t *testing.T) {
	for name, balancer := range map[string]kgo.GroupBalancer{"eager": kgo.RangeBalancer(), "cooperative": kgo.CooperativeStickyBalancer()} {
		t.Run(name, func(t *testing.T) {
			w, topic := newGroupWatch(t)
			c := w.broker.dial(t, "app")
			w.produceRound(topic, 1)
			old := w.consumer("old", kgo.Balancers(balancer))
			w.consumeRound(old, 1, 4)

			modern := w.consumer("new", kgo.ServerSideBalancer())
			w.await(map[string]int{"old": 2, "new": 2})
			w.produceRound(topic, 2)
			w.consumeRound(old, 2, 2)
			w.consumeRound(modern, 2, 2)
			equal(t, "group", fmt.Sprint(c.groupKinds()), "[consumer Stable]")

			modern.Close()
			w.await(map[string]int{"old": 4})
			w.produceRound(topic, 3)
			w.consumeRound(old, 3, 4)
			equal(t, "group", fmt.Sprint(c.groupKinds()), "[classic Stable]")
		})
	}
}
