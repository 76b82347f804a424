package kafkaproto

import (
	"context"
	"math"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/tenancy/acl"
)

const (
	classicMemberType  = 0
	consumerMemberType = 1
)

func serveConsumerGroupDescribe(ctx context.Context, s *scope, req *kmsg.ConsumerGroupDescribeRequest) *kmsg.ConsumerGroupDescribeResponse {
	resp := new(kmsg.ConsumerGroupDescribeResponse)
	for _, id := range distinctIDs(req.Groups) {
		description, err := s.describeConsumers(ctx, id)
		described := describedConsumerGroup(id, description, err)
		if req.IncludeAuthorizedOperations && err == nil {
			described.AuthorizedOperations = s.authorizedOperations(acl.Group, id)
		}
		for _, member := range description.Members {
			described.Members = append(described.Members, s.describedConsumer(member))
		}
		resp.Groups = append(resp.Groups, described)
	}
	return resp
}

func (s *scope) describeConsumers(ctx context.Context, id string) (groups.ConsumerDescription, error) {
	if err := s.may(acl.Describe, acl.Group, id); err != nil {
		return groups.ConsumerDescription{}, err
	}
	description, err := s.server.opts.Groups.DescribeConsumers(ctx, s.namespace.ID, id)
	if err := s.mayKnowAssignments(description.Members); err != nil {
		return groups.ConsumerDescription{}, err
	}
	return description, err
}

func refuseConsumerGroupDescribe(req *kmsg.ConsumerGroupDescribeRequest, reason string) *kmsg.ConsumerGroupDescribeResponse {
	resp := new(kmsg.ConsumerGroupDescribeResponse)
	for _, id := range distinctIDs(req.Groups) {
		resp.Groups = append(resp.Groups, describedConsumerGroup(id, groups.ConsumerDescription{}, groupRefusal(reason)))
	}
	return resp
}

func describedConsumerGroup(id string, description groups.ConsumerDescription, err error) kmsg.ConsumerGroupDescribeResponseGroup {
	return kmsg.ConsumerGroupDescribeResponseGroup{
		ErrorCode: errorCode(err), ErrorMessage: errorMessage(err), Group: id, State: string(description.State),
		Epoch: description.Epoch, AssignmentEpoch: description.AssignmentEpoch, AssignorName: description.Assignor,
		AuthorizedOperations: math.MinInt32,
	}
}

func (s *scope) describedConsumer(member groups.ConsumerMember) kmsg.ConsumerGroupDescribeResponseGroupMember {
	described := kmsg.ConsumerGroupDescribeResponseGroupMember{
		MemberID: member.MemberID, InstanceID: nullIfEmpty(member.InstanceID), RackID: nullIfEmpty(member.Rack),
		MemberEpoch: member.Epoch, ClientID: member.ClientID, ClientHost: member.ClientHost,
		SubscribedTopics: member.Topics, SubscribedTopicRegex: &member.Pattern, MemberType: consumerMemberType,
		Assignment: s.describedAssignment(member.Assignment), TargetAssignment: s.describedAssignment(member.Target),
	}
	if member.Classic {
		described.MemberType = classicMemberType
	}
	return described
}
