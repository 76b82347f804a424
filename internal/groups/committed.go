package groups

import (
	"context"
	"maps"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/tenancy"
)

// Committed returns the durable offsets of every group in one partition of a namespace's topic,
// by group. As with FetchAll, those of deleted topics may be among them.
func (s *Service) Committed(ctx context.Context, namespace tenancy.NamespaceID, id cluster.PartitionID) (map[string]Offsets, error) {
	sh, err := s.shard(namespace, id)
	if err != nil {
		return nil, err
	}
	committed := map[string]Offsets{}
	err = sh.serve(ctx, func() error {
		for _, g := range sh.groups {
			if len(g.offsets) > 0 {
				committed[g.id] = maps.Clone(g.offsets)
			}
		}
		return nil
	})
	return committed, err
}
