package txn

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/tenancy"
)

// Describe returns a transactional ID, or ErrNotFound.
func (s *Service) Describe(ctx context.Context, namespace tenancy.NamespaceID, id string) (Description, error) {
	sh, err := s.shardOf(ctx, namespace, id)
	if err != nil {
		return Description{}, err
	}
	sh.mu.Lock()
	defer sh.mu.Unlock()
	switch e := sh.entries[id]; {
	case sh.ctx.Err() != nil:
		return Description{}, ErrNotCoordinator
	case e == nil || e.durable == nil:
		return Description{}, ErrNotFound
	default:
		return e.view(e.durable).describe(id), nil
	}
}

// List returns the namespace's transactional IDs that this broker coordinates, in order.
func (s *Service) List(ctx context.Context, namespace tenancy.NamespaceID) ([]Description, error) {
	topic, found := s.cluster.Topic(namespace, cluster.TransactionsTopic)
	if !found {
		return nil, nil
	}
	var listed []Description
	for index := range topic.Partitions {
		sh, err := s.loadedShard(ctx, cluster.PartitionID{Topic: topic.ID, Index: index})
		if errors.Is(err, ErrNotCoordinator) {
			continue
		}
		if err != nil {
			return nil, err
		}
		sh.mu.Lock()
		for id, e := range sh.entries {
			if e.durable != nil {
				listed = append(listed, e.view(e.durable).describe(id))
			}
		}
		sh.mu.Unlock()
	}
	slices.SortFunc(listed, func(a, b Description) int { return strings.Compare(a.TransactionalID, b.TransactionalID) })
	return listed, nil
}
