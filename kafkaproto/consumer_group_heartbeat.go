package kafkaproto

import (
	"context"
	"encoding/base64"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/tenancy/acl"
)

// unchangedTimeout is the rebalance timeout of a heartbeat that does not give one.
const unchangedTimeout = -1

func serveConsumerGroupHeartbeat(ctx context.Context, s *scope, req *kmsg.ConsumerGroupHeartbeatRequest) *kmsg.ConsumerGroupHeartbeatResponse {
	if err := s.may(acl.Read, acl.Group, req.Group); err != nil {
		return refuseConsumerGroupHeartbeat(req, err.Error())
	}
	if req.InstanceID != nil && strings.TrimSpace(*req.InstanceID) == "" {
		return failedConsumerHeartbeat(explain(kerr.InvalidRequest, "the instance ID is empty"))
	}
	for _, topic := range req.SubscribedTopicNames {
		if err := s.may(acl.Describe, acl.Topic, topic); err != nil {
			return failedConsumerHeartbeat(err)
		}
	}
	beat := consumerHeartbeat(s, req)
	if req.MemberEpoch == 0 {
		// Its topics and the group's configs may have just been made through another broker.
		s.refresh(ctx)
		s.refreshGroupConfigs(ctx)
	}
	standing, err := s.server.opts.Groups.ConsumerHeartbeat(ctx, s.namespace.ID, req.Group, beat)
	if err != nil {
		return failedConsumerHeartbeat(err)
	}
	resp := &kmsg.ConsumerGroupHeartbeatResponse{
		MemberID: &beat.MemberID, MemberEpoch: standing.Epoch, HeartbeatIntervalMillis: int32(standing.Interval.Milliseconds()),
	}
	if standing.Assignment != nil {
		resp.Assignment = new(kmsg.ConsumerGroupHeartbeatResponseAssignment)
		for _, run := range groups.ByTopic(standing.Assignment) {
			resp.Assignment.Topics = append(resp.Assignment.Topics,
				kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic{TopicID: run[0].Topic, Partitions: indexesOf(run)})
		}
	}
	return resp
}

func consumerHeartbeat(s *scope, req *kmsg.ConsumerGroupHeartbeatRequest) groups.ConsumerHeartbeat {
	beat := groups.ConsumerHeartbeat{
		Identity: memberIdentity(req.MemberID, req.InstanceID), Epoch: req.MemberEpoch,
		ClientID: s.clientID, ClientHost: s.clientHost, Rack: req.RackID,
		Topics: req.SubscribedTopicNames, Pattern: req.SubscribedTopicRegex, Assignor: req.ServerAssignor, MayKnow: s.mayKnow,
	}
	if req.Version == 0 && req.MemberEpoch == 0 && req.MemberID == "" { // Later clients make their own.
		id := uuid.New()
		beat.MemberID = base64.RawURLEncoding.EncodeToString(id[:])
	}
	if req.RebalanceTimeoutMillis != unchangedTimeout {
		beat.RebalanceTimeout = new(time.Duration(req.RebalanceTimeoutMillis) * time.Millisecond)
	}
	if req.Topics != nil {
		beat.Owned = []cluster.PartitionID{}
	}
	for _, topic := range req.Topics {
		for _, index := range topic.Partitions {
			beat.Owned = append(beat.Owned, cluster.PartitionID{Topic: topic.TopicID, Index: index})
		}
	}
	return beat
}

func refuseConsumerGroupHeartbeat(_ *kmsg.ConsumerGroupHeartbeatRequest, reason string) *kmsg.ConsumerGroupHeartbeatResponse {
	return failedConsumerHeartbeat(groupRefusal(reason))
}

func failedConsumerHeartbeat(err error) *kmsg.ConsumerGroupHeartbeatResponse {
	return &kmsg.ConsumerGroupHeartbeatResponse{ErrorCode: errorCode(err), ErrorMessage: errorMessage(err)}
}
