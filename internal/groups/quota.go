package groups

import (
	"fmt"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/tenancy"
)

// admitGroup refuses a new group, with an error of the kind that suits the request.
func (s *shard) admitGroup(kind error) error {
	if len(s.groups) >= maxGroups {
		return s.seekRoom(fmt.Errorf("%w: a coordinator may have %d groups; delete unused ones", kind, maxGroups))
	}
	if err := s.service.quotas.AdmitGroup(s.namespace); err != nil {
		return s.seekRoom(fmt.Errorf("%w: %s; delete unused ones", kind, err.Error()))
	}
	return nil
}

func (s *shard) countGroups(change int) {
	s.service.metrics.groups.Add(float64(change))
	s.service.quotas.AddGroups(s.namespace, change)
}

// Load begins to replay this broker's part of a namespace's groups, so that they are counted.
func (s *Service) Load(namespace tenancy.NamespaceID) {
	topic, found := s.catalogue.Topic(namespace, cluster.OffsetsTopic)
	if !found {
		return
	}
	for index := range topic.Partitions {
		_, _ = s.shard(namespace, cluster.PartitionID{Topic: topic.ID, Index: index}) // Another broker's is its to count.
	}
}
