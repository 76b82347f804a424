package kafkaproto

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/tenancy/acl"
)

const (
	electionPreferred = 0
	electionUnclean   = 1
)

// serveElectLeaders moves nothing. A partition's only replica is its owner, which is therefore the
// preferred one, and the controller replaces a lost owner without being asked.
func serveElectLeaders(ctx context.Context, s *scope, req *kmsg.ElectLeadersRequest) *kmsg.ElectLeadersResponse {
	if err := s.mayOnCluster(acl.Alter); err != nil {
		return refuseElectLeaders(req, err.Error())
	}
	if req.ElectionType != electionPreferred && req.ElectionType != electionUnclean {
		return electionsError(req, explain(kerr.InvalidRequest, "election type %d is unknown", req.ElectionType))
	}
	live := s.server.opts.Cluster.Brokers()
	outcome := func(id cluster.PartitionID) error {
		owner, ok := s.server.opts.Cluster.Owner(id)
		switch {
		case ok && slices.ContainsFunc(live, func(n cluster.Node) bool { return n.ID == owner.Broker }):
			return nil
		case req.ElectionType == electionPreferred:
			return kerr.PreferredLeaderNotAvailable
		default:
			return kerr.EligibleLeadersNotAvailable
		}
	}

	resp := electionsError(req, nil)
	for _, topic := range resp.Topics {
		for i, p := range topic.Partitions {
			id, err := s.partitionID(ctx, topicRef{name: topic.Topic, need: acl.Describe, cleared: true}, p.Partition)
			if err == nil {
				err = outcome(id)
			}
			if err == nil {
				err = kerr.ElectionNotNeeded
			}
			topic.Partitions[i] = electionReply(p.Partition, err)
		}
	}
	if req.Topics != nil {
		return resp
	}
	// When all are asked for, those that need no election are left out.
	for _, topic := range s.listedTopics() {
		reply := kmsg.ElectLeadersResponseTopic{Topic: topic.Name}
		for index := range topic.Partitions {
			if err := outcome(cluster.PartitionID{Topic: topic.ID, Index: index}); err != nil {
				reply.Partitions = append(reply.Partitions, electionReply(index, err))
			}
		}
		resp.Topics = append(resp.Topics, reply)
	}
	return resp
}

func refuseElectLeaders(req *kmsg.ElectLeadersRequest, reason string) *kmsg.ElectLeadersResponse {
	return electionsError(req, clusterRefusal(reason))
}

func electionsError(req *kmsg.ElectLeadersRequest, err error) *kmsg.ElectLeadersResponse {
	resp := &kmsg.ElectLeadersResponse{ErrorCode: errorCode(err)}
	for _, topic := range req.Topics {
		reply := kmsg.ElectLeadersResponseTopic{Topic: topic.Topic}
		for _, index := range topic.Partitions {
			reply.Partitions = append(reply.Partitions, electionReply(index, err))
		}
		resp.Topics = append(resp.Topics, reply)
	}
	return resp
}

func electionReply(index int32, err error) kmsg.ElectLeadersResponseTopicPartition {
	return kmsg.ElectLeadersResponseTopicPartition{Partition: index, ErrorCode: errorCode(err), ErrorMessage: errorMessage(err)}
}
