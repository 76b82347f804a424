package kafkaproto

import (
	"context"
	"math"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/tenancy/acl"
)

func serveShareGroupDescribe(ctx context.Context, s *scope, req *kmsg.ShareGroupDescribeRequest) *kmsg.ShareGroupDescribeResponse {
	resp := new(kmsg.ShareGroupDescribeResponse)
	for _, id := range distinctIDs(req.GroupIDs) {
		description, err := s.describeShareGroup(ctx, id)
		described := failedShareGroup(id, err)
		if err == nil {
			described.GroupState, described.Assignor = string(description.State), groups.ShareAssignor
			described.GroupEpoch, described.AssignmentEpoch = description.Epoch, description.AssignmentEpoch
			for _, member := range description.Members {
				described.Members = append(described.Members, s.describedShareMember(member))
			}
			if req.IncludeAuthorizedOperations {
				described.AuthorizedOperations = s.authorizedOperations(acl.Group, id)
			}
		}
		resp.Groups = append(resp.Groups, described)
	}
	return resp
}

func (s *scope) describeShareGroup(ctx context.Context, id string) (description groups.ShareDescription, err error) {
	if err = s.may(acl.Describe, acl.Group, id); err == nil {
		description, err = s.server.opts.Groups.DescribeShares(ctx, s.namespace.ID, id)
	}
	if err == nil {
		err = s.mayKnowAssignments(description.Members)
	}
	return description, err
}

func (s *scope) describedShareMember(member groups.ConsumerMember) kmsg.ShareGroupDescribeResponseGroupMember {
	described := kmsg.ShareGroupDescribeResponseGroupMember{
		MemberID: member.MemberID, RackID: nullIfEmpty(member.Rack), MemberEpoch: member.Epoch,
		ClientID: member.ClientID, ClientHost: member.ClientHost, SubscribedTopicNames: member.Topics,
	}
	for _, topic := range s.describedAssignment(member.Assignment).TopicPartitions {
		described.Assignment.TopicPartitions = append(described.Assignment.TopicPartitions,
			kmsg.ShareGroupDescribeResponseGroupMemberAssignmentTopicPartition{TopicID: topic.TopicID, Topic: topic.Topic, Partitions: topic.Partitions})
	}
	return described
}

func refuseShareGroupDescribe(req *kmsg.ShareGroupDescribeRequest, reason string) *kmsg.ShareGroupDescribeResponse {
	resp := new(kmsg.ShareGroupDescribeResponse)
	for _, id := range distinctIDs(req.GroupIDs) {
		resp.Groups = append(resp.Groups, failedShareGroup(id, groupRefusal(reason)))
	}
	return resp
}

func failedShareGroup(id string, err error) kmsg.ShareGroupDescribeResponseGroup {
	return kmsg.ShareGroupDescribeResponseGroup{
		GroupID: id, ErrorCode: errorCode(err), ErrorMessage: errorMessage(err), AuthorizedOperations: math.MinInt32,
	}
}
