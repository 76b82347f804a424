package kafkaproto

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/tenancy/acl"
)

// serveAlterReassignments gives each partition to the first of its replicas. No data moves, so a
// reassignment is complete when it is answered.
func serveAlterReassignments(
	ctx context.Context, s *scope, req *kmsg.AlterPartitionAssignmentsRequest,
) *kmsg.AlterPartitionAssignmentsResponse {
	if err := s.mayOnCluster(acl.Alter); err != nil {
		return refuseAlterReassignments(req, err.Error())
	}
	ctx, cancel := adminContext(ctx, req.TimeoutMillis)
	defer cancel()
	s.refresh(ctx)

	resp := kmsg.NewPtrAlterPartitionAssignmentsResponse()
	resp.AllowReplicationFactorChange = req.AllowReplicationFactorChange
	pending := newLookups(s.server)
	defer pending.wait()
	for _, topic := range req.Topics {
		replies := make([]kmsg.AlterPartitionAssignmentsResponseTopicPartition, len(topic.Partitions))
		resp.Topics = append(resp.Topics, kmsg.AlterPartitionAssignmentsResponseTopic{Topic: topic.Topic, Partitions: replies})
		for i, wanted := range topic.Partitions {
			answer := func(err error) {
				replies[i].Partition, replies[i].ErrorCode, replies[i].ErrorMessage = wanted.Partition, errorCode(err), errorMessage(err)
			}
			id, err := s.partitionID(ctx, topicRef{name: topic.Topic, cleared: true}, wanted.Partition)
			if err == nil {
				err = checkReassignment(s, wanted.Replicas, req.AllowReplicationFactorChange)
			}
			if err != nil {
				answer(err)
				continue
			}
			pending.start(func() {
				answer(s.changedUnless(s.server.opts.Cluster.Reassign(ctx, id, wanted.Replicas[0]),
					"gave topic %s, partition %d, to broker %d", topic.Topic, wanted.Partition, wanted.Replicas[0]))
			})
		}
	}
	return resp
}

func checkReassignment(s *scope, replicas []int32, anyFactor bool) error {
	if replicas == nil { // A cancellation.
		return kerr.NoReassignmentInProgress
	}
	if err := checkReplicas(s, replicas); err != nil {
		return err
	}
	if !anyFactor && len(replicas) != reportedReplicas {
		return explain(kerr.InvalidReplicationFactor, "the replication factor would change from %d to %d", reportedReplicas, len(replicas))
	}
	return nil
}

func refuseAlterReassignments(_ *kmsg.AlterPartitionAssignmentsRequest, reason string) *kmsg.AlterPartitionAssignmentsResponse {
	resp := kmsg.NewPtrAlterPartitionAssignmentsResponse()
	resp.ErrorCode, resp.ErrorMessage = kerr.ClusterAuthorizationFailed.Code, errorMessage(clusterRefusal(reason))
	return resp
}

// serveListReassignments lists those in progress, and none ever is.
func serveListReassignments(_ context.Context, s *scope, req *kmsg.ListPartitionReassignmentsRequest) *kmsg.ListPartitionReassignmentsResponse {
	if err := s.mayOnCluster(acl.Describe); err != nil {
		return refuseListReassignments(req, err.Error())
	}
	return kmsg.NewPtrListPartitionReassignmentsResponse()
}

func refuseListReassignments(_ *kmsg.ListPartitionReassignmentsRequest, reason string) *kmsg.ListPartitionReassignmentsResponse {
	err := clusterRefusal(reason)
	return &kmsg.ListPartitionReassignmentsResponse{ErrorCode: errorCode(err), ErrorMessage: errorMessage(err)}
}
