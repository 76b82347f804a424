package kafkaproto

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/tenancy/acl"
)

func serveLeaveGroup(ctx context.Context, s *scope, req *kmsg.LeaveGroupRequest) *kmsg.LeaveGroupResponse {
	if err := s.may(acl.Read, acl.Group, req.Group); err != nil {
		return refuseLeaveGroup(req, err.Error())
	}
	members := req.Members
	if req.Version < 3 {
		members = []kmsg.LeaveGroupRequestMember{{MemberID: req.MemberID}}
	}
	leavers := make([]groups.Identity, len(members))
	for i, member := range members {
		leavers[i] = memberIdentity(member.MemberID, member.InstanceID)
	}
	outcomes, err := s.server.opts.Groups.Leave(ctx, s.namespace.ID, req.Group, leavers)
	if errors.Is(err, groups.ErrUnknownMember) { // There is no such group.
		outcomes, err = slices.Repeat([]error{err}, len(members)), nil
	}
	if err == nil && req.Version < 3 {
		err = outcomes[0]
	}
	resp := &kmsg.LeaveGroupResponse{ErrorCode: errorCode(err)}
	for i, outcome := range outcomes {
		resp.Members = append(resp.Members, kmsg.LeaveGroupResponseMember{
			MemberID: members[i].MemberID, InstanceID: members[i].InstanceID, ErrorCode: errorCode(outcome),
		})
	}
	return resp
}

func refuseLeaveGroup(*kmsg.LeaveGroupRequest, string) *kmsg.LeaveGroupResponse {
	return &kmsg.LeaveGroupResponse{ErrorCode: errGroupRefused.Code}
}
