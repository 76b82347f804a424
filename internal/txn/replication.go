package txn

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/tenancy"
)

// primaryCheckEvery is how often an open transaction of an active-passive namespace looks whether
// this cluster still takes its writes.
const primaryCheckEvery = time.Second

// geo returns the state of the shard's namespace, or nil if that is not active-passive.
func (s *shard) geo() *tenancy.GeoState {
	if geo := s.settings().Namespace.Geo(); geo != nil && geo.Mode == tenancy.ActivePassive {
		return geo
	}
	return nil
}

func (s *Service) replicates(participants []Participant) bool {
	return slices.ContainsFunc(participants, func(p Participant) bool {
		topic, known := s.cluster.TopicByID(p.Partition.Topic)
		return known && topic.Replicated()
	})
}

// overtaken reports whether an open transaction is to be aborted, because its topics take no more writes here.
func (s *shard) overtaken(current *state) bool {
	return current.phase == phaseOngoing && s.geo().Passive() && s.service.replicates(current.participants)
}

// untilDue is how long an entry whose markers have landed may sleep.
func (s *shard) untilDue(current *state) time.Duration {
	delay := time.Until(time.UnixMilli(current.dueMs()))
	if current.phase == phaseOngoing && s.geo() != nil {
		return min(delay, primaryCheckEvery)
	}
	return delay
}

// unlessDeposed aborts in place of a commit once another cluster is the primary: that one has
// aborted the transaction's records, or never had them.
func (s *Service) unlessDeposed(p Producer, commit step) step {
	return func(current *state, in input) (*state, error) {
		next, err := commit(current, in)
		if next != nil && current.phase == phaseOngoing && current.producer == p && in.deposed && s.replicates(current.participants) {
			return current.lapse(in), ErrFenced
		}
		return next, err
	}
}

// Quiesce counts the transactions that this broker coordinates, that write to a namespace's
// replicated topics, and whose markers have yet to land. While the namespace is passive they
// are aborted within a second, unless they end first.
func (s *Service) Quiesce(ctx context.Context, namespace tenancy.NamespaceID) (unfinished int, err error) {
	topic, found := s.cluster.Topic(namespace, cluster.TransactionsTopic)
	if !found {
		return 0, nil
	}
	for index := range topic.Partitions {
		sh, err := s.loadedShard(ctx, cluster.PartitionID{Topic: topic.ID, Index: index})
		if errors.Is(err, ErrNotCoordinator) {
			continue
		}
		if err != nil {
			return 0, err
		}
		sh.mu.Lock()
		for _, e := range sh.entries {
			if now := e.view(e.latest); now != nil && (s.replicates(now.participants) || now.ending != nil && s.replicates(now.ending.participants)) {
				unfinished++
			}
		}
		sh.mu.Unlock()
	}
	return unfinished, nil
}
