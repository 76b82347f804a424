package kafkaproto

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/shares"
	"github.com/terrace/terrace/tenancy/acl"
)

// sharer is the member of a target's share group.
const sharer = "worker"

func shareJoinRequest(group, member string, topics ...string) *kmsg.ShareGroupHeartbeatRequest {
	return &kmsg.ShareGroupHeartbeatRequest{Version: 1, GroupID: group, MemberID: member, SubscribedTopicNames: topics}
}

func groupConfigRequest(group string, edits ...configEdit) *kmsg.IncrementalAlterConfigsRequest {
	return editRequest(kmsg.ConfigResourceTypeGroupConfig, group, edits...)
}

func describeGroupConfigsRequest(group string) *kmsg.DescribeConfigsRequest {
	return &kmsg.DescribeConfigsRequest{Version: 4, Resources: []kmsg.DescribeConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group,
	}}}
}

func (at target) shareFetchIn(epoch int32) *kmsg.ShareFetchRequest {
	return &kmsg.ShareFetchRequest{
		Version: 2, GroupID: &at.shares, MemberID: new(sharer), ShareSessionEpoch: epoch, MinBytes: 1, MaxBytes: 1 << 20, MaxRecords: 100,
		Topics: []kmsg.ShareFetchRequestTopic{{TopicID: at.topic.id, Partitions: []kmsg.ShareFetchRequestTopicPartition{{}}}},
	}
}

// acceptFirstIn accepts the record at offset 0.
func (at target) acceptFirstIn(epoch int32) *kmsg.ShareAcknowledgeRequest {
	return &kmsg.ShareAcknowledgeRequest{
		Version: 2, GroupID: &at.shares, MemberID: new(sharer), ShareSessionEpoch: epoch,
		Topics: []kmsg.ShareAcknowledgeRequestTopic{{TopicID: at.topic.id, Partitions: []kmsg.ShareAcknowledgeRequestTopicPartition{{
			AcknowledgementBatches: []kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch{{AcknowledgeTypes: []int8{int8(shares.Accept)}}},
		}}}},
	}
}

// holdFirst opens a share session, in which the member acquires the records from offset 0.
func (at target) holdFirst(c *rawClient) {
	c.t.Helper()
	req := at.shareFetchIn(initialEpoch)
	req.MaxWaitMillis = 30_000
	got := call[*kmsg.ShareFetchResponse](c, req).Topics[0].Partitions[0]
	wantCode(c.t, got.ErrorCode, nil)
	equal(c.t, "first offset acquired", got.AcquiredRecords[0].FirstOffset, 0)
}

// furnishShares gives a target a share group with configs, and a member that holds records.
func furnishShares(c *rawClient, at *target, word string) {
	c.t.Helper()
	at.shares = "workers"
	c.mustSucceed(groupConfigRequest(at.shares, setting("share.auto.offset.reset", "earliest"), setting("errors.deadletterqueue.topic.name", word)))
	c.mustSucceed(groupConfigRequest(word, setting("consumer.exclusive", "true")))
	join := shareJoinRequest(at.shares, sharer, at.topic.name)
	join.RackID = &word
	c.mustSucceed(join)
	at.holdFirst(c)
}

func (at target) shareCases() []apiCase {
	group, read := at.shares, onGroup(acl.Read)
	leave := shareJoinRequest(group, sharer, at.topic.name)
	leave.MemberEpoch = -1
	name, closing := at.topic.name, at.acceptFirstIn(finalEpoch)
	closing.Topics = nil
	offsetsOf := func(topics ...kmsg.DescribeShareGroupOffsetsRequestGroupTopic) kmsg.Request {
		return &kmsg.DescribeShareGroupOffsetsRequest{Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{GroupID: group, Topics: topics}}}
	}
	return []apiCase{
		needing(byAdmins, &kmsg.FindCoordinatorRequest{
			CoordinatorType: shareCoordinator, CoordinatorKeys: []string{group + ":AAAAAAAAAAAAAAAAAAAAAQ:0"},
		}, onCluster(acl.ClusterAction)).since(6),
		needing(byConsumers, &kmsg.ShareGroupDescribeRequest{GroupIDs: []string{group}}, onGroup(acl.Describe)),
		needing(byConsumers, describeGroupConfigsRequest(group), onGroup(acl.DescribeConfigs)),
		needing(byConsumers, offsetsOf(), onGroup(acl.Describe)),
		needing(byConsumers, offsetsOf(kmsg.DescribeShareGroupOffsetsRequestGroupTopic{Topic: name, Partitions: []int32{0}}),
			onGroup(acl.Describe), onTopic(acl.Describe)),
		// These would go on with the member's session, replace it, and close it.
		needing(byConsumers, at.acceptFirstIn(1), read),
		needing(byConsumers, at.shareFetchIn(1), read),
		needing(byConsumers, at.shareFetchIn(initialEpoch), read, onTopic(acl.Read)),
		needing(byConsumers, closing, read),
		needing(byConsumers, leave, read, onTopic(acl.Describe)),
		needing(byConsumers, &kmsg.AlterShareGroupOffsetsRequest{GroupID: group, Topics: []kmsg.AlterShareGroupOffsetsRequestTopic{{
			Topic: name, Partitions: []kmsg.AlterShareGroupOffsetsRequestTopicPartition{{StartOffset: 2}},
		}}}, read, onTopic(acl.Read)),
		needing(byAdmins, &kmsg.DeleteShareGroupOffsetsRequest{GroupID: group, Topics: []kmsg.DeleteShareGroupOffsetsRequestTopic{{Topic: name}}},
			onGroup(acl.Delete), onTopic(acl.Read)),
		needing(byAdmins, groupConfigRequest(group, setting("share.delivery.count.limit", "2")), onGroup(acl.AlterConfigs)),
		needing(byAdmins, &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group,
		}}}, onGroup(acl.AlterConfigs)),
		needing(byAdmins, &kmsg.DeleteGroupsRequest{Groups: []string{group}}, onGroup(acl.Delete)),
	}
}

func TestAShareSessionIsItsConnectionsAndObeysALaterACL(t *testing.T) {
	inAcme(t, byConsumers, func(t *testing.T, b *securedBroker, alice, bob *rawClient) {
		at := target{topic: alice.createTopic("orders", 1), shares: "workers"}
		alice.produce(at.topic, 0, "x")
		alice.findCoordinator(6, at.shares)
		alice.mustSucceed(groupConfigRequest(at.shares, setting("share.auto.offset.reset", "earliest")))
		bob.mustSucceed(shareJoinRequest(at.shares, sharer, at.topic.name))
		at.holdFirst(bob)
		alice.mustFail(at.acceptFirstIn(1), kerr.ShareSessionNotFound)

		b.setACLs(t, denying("bob", onTopic(acl.Read), "orders"))
		alice.produce(at.topic, 0, secret)
		next := at.shareFetchIn(1)
		next.Topics, next.MaxWaitMillis = nil, 1000
		reply := call[*kmsg.ShareFetchResponse](bob, next)
		wantCode(t, reply.Topics[0].Partitions[0].ErrorCode, kerr.TopicAuthorizationFailed)
		equal(t, "the reply has the record", strings.Contains(string(reply.AppendTo(nil)), secret), false)
		bob.mustFail(at.acceptFirstIn(2), kerr.TopicAuthorizationFailed)
	})
}
