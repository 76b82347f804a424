package kafkaproto

import (
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/tenancy/acl"
)

func indexesOf(ids []cluster.PartitionID) []int32 {
	indexes := make([]int32, len(ids))
	for i, id := range ids {
		indexes[i] = id.Index
	}
	return indexes
}

// mayKnowAssignments withholds, as Kafka does, a group that is assigned a topic of which the client is not to know.
func (s *scope) mayKnowAssignments(members []groups.ConsumerMember) error {
	for _, member := range members {
		for _, run := range groups.ByTopic(slices.Concat(member.Assignment, member.Target)) {
			if _, err := s.findCached(topicRef{id: run[0].Topic, byID: true, need: acl.Describe}); errors.Is(err, kerr.TopicAuthorizationFailed) {
				return err
			}
		}
	}
	return nil
}

// describedAssignment leaves out deleted topics.
func (s *scope) describedAssignment(ids []cluster.PartitionID) (assignment kmsg.Assignment) {
	for _, run := range groups.ByTopic(ids) {
		if topic, err := s.findCached(topicRef{id: run[0].Topic, byID: true, need: acl.Describe}); err == nil {
			assignment.TopicPartitions = append(assignment.TopicPartitions,
				kmsg.AssignmentTopicPartition{TopicID: topic.ID, Topic: topic.Name, Partitions: indexesOf(run)})
		}
	}
	return assignment
}
