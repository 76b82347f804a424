package kafkaproto

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/tenancy/acl"
)

func serveShareGroupHeartbeat(ctx context.Context, s *scope, req *kmsg.ShareGroupHeartbeatRequest) *kmsg.ShareGroupHeartbeatResponse {
	if err := s.may(acl.Read, acl.Group, req.GroupID); err != nil {
		return failedShareHeartbeat(err)
	}
	for _, topic := range req.SubscribedTopicNames {
		if err := s.may(acl.Describe, acl.Topic, topic); err != nil {
			return failedShareHeartbeat(err)
		}
	}
	if req.MemberEpoch == 0 {
		// Its topics and the group's configs may have just been made through another broker.
		s.refresh(ctx)
		s.refreshGroupConfigs(ctx)
	}
	standing, err := s.server.opts.Groups.ShareHeartbeat(ctx, s.namespace.ID, req.GroupID, groups.ShareHeartbeat{
		MemberID: req.MemberID, Epoch: req.MemberEpoch, ClientID: s.clientID, ClientHost: s.clientHost,
		Rack: req.RackID, Topics: req.SubscribedTopicNames,
	})
	if err != nil {
		return failedShareHeartbeat(err)
	}
	resp := &kmsg.ShareGroupHeartbeatResponse{
		MemberID: &req.MemberID, MemberEpoch: standing.Epoch, HeartbeatIntervalMillis: int32(standing.Interval.Milliseconds()),
	}
	if standing.Assignment != nil {
		resp.Assignment = new(kmsg.ShareGroupHeartbeatResponseAssignment)
		for _, run := range groups.ByTopic(standing.Assignment) {
			resp.Assignment.TopicPartitions = append(resp.Assignment.TopicPartitions,
				kmsg.ShareGroupHeartbeatResponseAssignmentTopicPartition{TopicID: run[0].Topic, Partitions: indexesOf(run)})
		}
	}
	return resp
}

func refuseShareGroupHeartbeat(_ *kmsg.ShareGroupHeartbeatRequest, reason string) *kmsg.ShareGroupHeartbeatResponse {
	return failedShareHeartbeat(groupRefusal(reason))
}

func failedShareHeartbeat(err error) *kmsg.ShareGroupHeartbeatResponse {
	return &kmsg.ShareGroupHeartbeatResponse{ErrorCode: errorCode(err), ErrorMessage: errorMessage(err)}
}
