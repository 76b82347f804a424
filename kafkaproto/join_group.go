package kafkaproto

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/tenancy/acl"
)

func serveJoinGroup(ctx context.Context, s *scope, req *kmsg.JoinGroupRequest) *kmsg.JoinGroupResponse {
	if err := s.may(acl.Read, acl.Group, req.Group); err != nil {
		return refuseJoinGroup(req, err.Error())
	}
	join := groups.JoinRequest{
		Profile: groups.Profile{
			Identity: memberIdentity(req.MemberID, req.InstanceID),
			ClientID: s.clientID, ClientHost: s.clientHost,
			SessionTimeout:   time.Duration(req.SessionTimeoutMillis) * time.Millisecond,
			RebalanceTimeout: time.Duration(req.RebalanceTimeoutMillis) * time.Millisecond,
		},
		ProtocolType:      req.ProtocolType,
		RequireMemberID:   req.Version >= 4,
		CanSkipAssignment: req.Version >= 9,
	}
	if req.Version == 0 {
		join.RebalanceTimeout = join.SessionTimeout
	}
	for _, protocol := range req.Protocols {
		join.Protocols = append(join.Protocols, groups.Protocol{Name: protocol.Name, Metadata: protocol.Metadata})
	}
	if req.MemberID == "" {
		s.refreshGroupConfigs(ctx) // The group may have just been made exclusive through another broker.
	}
	joined, err := s.server.opts.Groups.Join(ctx, s.namespace.ID, req.Group, join)
	if err != nil {
		return notJoined(joined.MemberID, err)
	}
	resp := &kmsg.JoinGroupResponse{
		Generation: joined.Generation, ProtocolType: &joined.ProtocolType, Protocol: &joined.Protocol,
		LeaderID: joined.Leader, SkipAssignment: joined.SkipAssignment, MemberID: joined.MemberID,
	}
	for _, member := range joined.Members {
		resp.Members = append(resp.Members, kmsg.JoinGroupResponseMember{
			MemberID: member.MemberID, InstanceID: nullIfEmpty(member.InstanceID), ProtocolMetadata: member.Metadata,
		})
	}
	return resp
}

func refuseJoinGroup(*kmsg.JoinGroupRequest, string) *kmsg.JoinGroupResponse {
	return notJoined("", errGroupRefused)
}

func notJoined(memberID string, err error) *kmsg.JoinGroupResponse {
	return &kmsg.JoinGroupResponse{ErrorCode: errorCode(err), Generation: groups.NoGeneration, MemberID: memberID}
}

func memberIdentity(memberID string, instanceID *string) groups.Identity {
	return groups.Identity{MemberID: memberID, InstanceID: emptyIfNull(instanceID)}
}
