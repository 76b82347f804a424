package groups

import (
	"context"
	"errors"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/tenancy"
)

// maxConcurrentDeletions is how many of one request's deletions share a write.
const maxConcurrentDeletions = 128

// List returns the namespace's groups that this broker coordinates, by ID.
func (s *Service) List(ctx context.Context, namespace tenancy.NamespaceID) ([]Summary, error) {
	topic, found := s.catalogue.Topic(namespace, cluster.OffsetsTopic)
	if !found {
		return nil, nil
	}
	var shards []*shard // All are opened before any is waited for, so that they load together.
	for index := range topic.Partitions {
		if sh, err := s.shard(namespace, cluster.PartitionID{Topic: topic.ID, Index: index}); err == nil {
			shards = append(shards, sh)
		}
	}
	var listed []Summary
	for _, sh := range shards {
		err := sh.serve(ctx, func() error {
			for _, g := range sh.groups {
				if g.exists() {
					listed = append(listed, g.summary())
				}
			}
			return nil
		})
		if err != nil && !errors.Is(err, ErrNotCoordinator) {
			return nil, err
		}
	}
	slices.SortFunc(listed, func(a, b Summary) int { return strings.Compare(a.ID, b.ID) })
	return listed, nil
}

// Describe returns a classic group, or ErrNotFound, also for a group of another type.
func (s *Service) Describe(ctx context.Context, namespace tenancy.NamespaceID, group string) (Description, error) {
	var description Description
	_, err := s.serve(ctx, namespace, group, func(sh *shard) error {
		g := sh.groups[group]
		if g == nil || !g.exists() || g.consumer != nil || g.share != nil {
			return ErrNotFound
		}
		description = g.classic.describe(group)
		return nil
	})
	return description, err
}

// Delete durably removes empty groups with their offsets, or their state as share groups,
// and returns an outcome for each.
func (s *Service) Delete(ctx context.Context, namespace tenancy.NamespaceID, groups []string) []error {
	outcomes := make([]error, len(groups))
	var deletions errgroup.Group
	deletions.SetLimit(maxConcurrentDeletions)
	for i, group := range groups {
		deletions.Go(func() error {
			outcomes[i] = s.delete(ctx, namespace, group)
			return nil
		})
	}
	_ = deletions.Wait() // The errors are in outcomes.
	return outcomes
}

func (s *Service) delete(ctx context.Context, namespace tenancy.NamespaceID, group string) error {
	var w *write
	var isShare bool
	sh, err := s.serve(ctx, namespace, group, func(sh *shard) error {
		g := sh.groups[group]
		switch {
		case g == nil || !g.exists():
			return ErrNotFound
		case g.share != nil:
			isShare = true
			return nil
		case g.summary().State != Empty:
			return ErrNotEmpty
		}
		if err := sh.checkBacklog(); err != nil {
			return err
		}
		w = sh.submit(&write{group: g, plan: g.tombstones, applied: g.beginDeletion()})
		return nil
	})
	if err != nil {
		return err
	}
	if isShare {
		return s.deleteShareGroup(ctx, namespace, group)
	}
	return sh.await(ctx, w)
}

// DeleteOffsets durably removes a group's offsets for some partitions. It returns the topics that it
// has spared because the group is subscribed to them.
func (s *Service) DeleteOffsets(ctx context.Context, namespace tenancy.NamespaceID, id string, partitions []cluster.PartitionID) (map[cluster.TopicID]bool, error) {
	if id == "" {
		return nil, errEmptyGroupID
	}
	spared := map[cluster.TopicID]bool{}
	var w *write
	sh, err := s.serve(ctx, namespace, id, func(sh *shard) error {
		g := sh.groups[id]
		if g == nil || !g.exists() || g.share != nil {
			return ErrNotFound
		}
		subscribed := g.subscribedTo()
		if subscribed == nil {
			return ErrNotEmpty
		}
		if err := sh.checkBacklog(); err != nil {
			return err
		}
		var doomed []cluster.PartitionID
		for _, partition := range partitions {
			if subscribed(sh.topicName(partition.Topic)) {
				spared[partition.Topic] = true
			} else {
				doomed = append(doomed, partition)
			}
		}
		w = sh.submit(&write{group: g, plan: func() []record { return g.offsetTombstones(doomed) }, bytes: partitionBytes * len(doomed)})
		return nil
	})
	if err == nil {
		err = sh.await(ctx, w)
	}
	if err != nil {
		return nil, err
	}
	return spared, nil
}
