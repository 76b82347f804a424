package kafkaproto

import (
	"context"
	"errors"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/tenancy/acl"
)

// missingGroupState is the state that Kafka gives a group that does not exist.
const missingGroupState = "Dead"

func serveDescribeGroups(ctx context.Context, s *scope, req *kmsg.DescribeGroupsRequest) *kmsg.DescribeGroupsResponse {
	resp := new(kmsg.DescribeGroupsResponse)
	for _, id := range distinctIDs(req.Groups) {
		if err := s.may(acl.Describe, acl.Group, id); err != nil {
			resp.Groups = append(resp.Groups, describedGroup(id, groups.Description{}, err))
			continue
		}
		description, err := s.server.opts.Groups.Describe(ctx, s.namespace.ID, id)
		if errors.Is(err, groups.ErrNotFound) {
			description.State, err = missingGroupState, nil
			if req.Version >= 6 {
				err = explain(kerr.GroupIDNotFound, "Group %s not found.", id)
			}
		}
		described := describedGroup(id, description, err)
		if req.IncludeAuthorizedOperations && err == nil {
			described.AuthorizedOperations = s.authorizedOperations(acl.Group, id)
		}
		resp.Groups = append(resp.Groups, described)
	}
	return resp
}

func refuseDescribeGroups(req *kmsg.DescribeGroupsRequest, reason string) *kmsg.DescribeGroupsResponse {
	resp := new(kmsg.DescribeGroupsResponse)
	for _, id := range distinctIDs(req.Groups) {
		resp.Groups = append(resp.Groups, describedGroup(id, groups.Description{}, groupRefusal(reason)))
	}
	return resp
}

func describedGroup(id string, description groups.Description, err error) kmsg.DescribeGroupsResponseGroup {
	described := kmsg.DescribeGroupsResponseGroup{
		ErrorCode: errorCode(err), ErrorMessage: errorMessage(err), Group: id, State: string(description.State),
		ProtocolType: description.ProtocolType, Protocol: description.Protocol, AuthorizedOperations: math.MinInt32,
	}
	for _, member := range description.Members {
		described.Members = append(described.Members, kmsg.DescribeGroupsResponseGroupMember{
			MemberID: member.MemberID, InstanceID: nullIfEmpty(member.InstanceID),
			ClientID: member.ClientID, ClientHost: member.ClientHost,
			ProtocolMetadata: member.Metadata, MemberAssignment: member.Assignment,
		})
	}
	return described
}
