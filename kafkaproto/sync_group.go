package kafkaproto

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/tenancy/acl"
)

func serveSyncGroup(ctx context.Context, s *scope, req *kmsg.SyncGroupRequest) *kmsg.SyncGroupResponse {
	if err := s.may(acl.Read, acl.Group, req.Group); err != nil {
		return refuseSyncGroup(req, err.Error())
	}
	if req.Version >= 5 && (req.ProtocolType == nil || req.Protocol == nil) {
		return &kmsg.SyncGroupResponse{ErrorCode: kerr.InconsistentGroupProtocol.Code}
	}
	assignments := make(map[string][]byte, len(req.GroupAssignment))
	for _, assigned := range req.GroupAssignment {
		assignments[assigned.MemberID] = assigned.MemberAssignment
	}
	synced, err := s.server.opts.Groups.Sync(ctx, s.namespace.ID, req.Group, groups.SyncRequest{
		Identity: memberIdentity(req.MemberID, req.InstanceID), Generation: req.Generation,
		ProtocolType: req.ProtocolType, Protocol: req.Protocol, Assignments: assignments,
	})
	if err != nil {
		return &kmsg.SyncGroupResponse{ErrorCode: errorCode(err)}
	}
	return &kmsg.SyncGroupResponse{ProtocolType: &synced.ProtocolType, Protocol: &synced.Protocol, MemberAssignment: synced.Assignment}
}

func refuseSyncGroup(*kmsg.SyncGroupRequest, string) *kmsg.SyncGroupResponse {
	return &kmsg.SyncGroupResponse{ErrorCode: errGroupRefused.Code}
}
