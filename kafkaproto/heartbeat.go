package kafkaproto

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/tenancy/acl"
)

func serveHeartbeat(ctx context.Context, s *scope, req *kmsg.HeartbeatRequest) *kmsg.HeartbeatResponse {
	if err := s.may(acl.Read, acl.Group, req.Group); err != nil {
		return refuseHeartbeat(req, err.Error())
	}
	who := memberIdentity(req.MemberID, req.InstanceID)
	err := s.server.opts.Groups.Heartbeat(ctx, s.namespace.ID, req.Group, who, req.Generation)
	if errors.Is(err, groups.ErrLoading) {
		err = nil // As in Kafka: sessions start when loading ends, and clients do not expect that error here.
	}
	return &kmsg.HeartbeatResponse{ErrorCode: errorCode(err)}
}

func refuseHeartbeat(*kmsg.HeartbeatRequest, string) *kmsg.HeartbeatResponse {
	return &kmsg.HeartbeatResponse{ErrorCode: errGroupRefused.Code}
}
