package kafkaproto

import (
	"github.com/twmb/franz-go/pkg/kmsg"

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

// furnishShares gives a target a share group with configs and a member.
func furnishShares(c *rawClient, at *target, word string) {
	c.t.Helper()
	at.shares = "workers"
	c.mustSucceed(groupConfigRequest(at.shares, setting("share.auto.offset.reset", "earliest"), setting("errors.deadletterqueue.topic.name", word)))
	c.mustSucceed(groupConfigRequest(word, setting("consumer.exclusive", "true")))
	join := shareJoinRequest(at.shares, sharer, at.topic.name)
	join.RackID = &word
	c.mustSucceed(join)
}

func (at target) shareCases() []apiCase {
	group, read := at.shares, onGroup(acl.Read)
	leave := shareJoinRequest(group, sharer, at.topic.name)
	leave.MemberEpoch = -1
	return []apiCase{
		needing(byAdmins, &kmsg.FindCoordinatorRequest{
			CoordinatorType: shareCoordinator, CoordinatorKeys: []string{group + ":AAAAAAAAAAAAAAAAAAAAAQ:0"},
		}, onCluster(acl.ClusterAction)).since(6),
		needing(byConsumers, &kmsg.ShareGroupDescribeRequest{GroupIDs: []string{group}}, onGroup(acl.Describe)),
		needing(byConsumers, describeGroupConfigsRequest(group), onGroup(acl.DescribeConfigs)),
		needing(byConsumers, leave, read, onTopic(acl.Describe)),
		needing(byAdmins, groupConfigRequest(group, setting("share.delivery.count.limit", "2")), onGroup(acl.AlterConfigs)),
		needing(byAdmins, &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group,
		}}}, onGroup(acl.AlterConfigs)),
		needing(byAdmins, &kmsg.DeleteGroupsRequest{Groups: []string{group}}, onGroup(acl.Delete)),
	}
}
