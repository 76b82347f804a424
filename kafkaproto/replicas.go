package kafkaproto

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
)

// reportedReplicas is the replication factor that clients see: the owner alone.
const reportedReplicas = 1

// checkReplicas judges the brokers that a request assigns to one partition.
func checkReplicas(s *scope, replicas []int32) error {
	if len(replicas) == 0 {
		return explain(kerr.InvalidReplicaAssignment, "a partition's assignment names no broker")
	}
	for i, id := range replicas {
		if _, known := s.broker(id); !known || slices.Contains(replicas[:i], id) {
			return explain(kerr.InvalidReplicaAssignment, "broker %d is unknown, or is named twice for one partition", id)
		}
	}
	return nil
}
