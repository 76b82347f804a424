package archiving

import (
	"context"
	"slices"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/offload/state"
	"github.com/terrace/terrace/tenancy"
)

// A backup of the metadata lacks the topics that were made after it. So each restore of one saves to
// a directory of its own, and what the cluster had saved until then stays as it is.

// incarnation names this cluster's directories under state/. It is zero until the first restore.
func (s *Service) incarnation() uint64 {
	if s.options.Identity.FormerProducerIncarnation == 0 {
		return 0
	}
	return s.options.Identity.ProducerIncarnation
}

// previousState returns the state that the next one in a store follows, or the zero State.
func (s *Service) previousState(ctx context.Context, n *tenancy.Namespace, store string) (state.State, error) {
	bucket, dir, writer := s.options.Stores.Bucket(store), dirOf(n), s.writer(n.ID)
	previous, err := dir.LatestOf(ctx, bucket, writer, s.incarnation())
	if err == nil && previous.Saved.IsZero() && s.incarnation() != 0 {
		previous, err = dir.Latest(ctx, bucket, writer)
	}
	if err == nil && previous.Saved.IsZero() && store == n.Attachment.Store {
		return s.inherited(ctx, n)
	}
	return previous, err
}

// chooseIncarnation returns the state to restore, and warns of the topics that only another
// incarnation of its writer has.
func (s *Service) chooseIncarnation(request Request, saved state.Saved, src *source) (state.State, error) {
	candidates := saved
	if request.Incarnation != nil {
		candidates.States = slices.DeleteFunc(slices.Clone(saved.States), func(other state.State) bool {
			return other.Incarnation != *request.Incarnation
		})
	}
	chosen, err := s.chooseState(request, candidates)
	if err != nil {
		return chosen, err
	}
	for _, other := range saved.States {
		if other.Writer != chosen.Writer || other.Incarnation == chosen.Incarnation {
			continue
		}
		// The topics that both have hold the segments of both.
		chosen.ProducerIncarnations = slices.Concat(chosen.ProducerIncarnations, other.ProducerIncarnations)
		if lacking := topicsUnknownTo(chosen, other); len(lacking) > 0 {
			src.warn("the cluster's metadata was restored from a backup, and only its state of %s has the topics %q: --cluster %s.%d restores that one",
				other.Saved.Format(time.RFC3339), lacking, other.ClusterID, other.Incarnation)
		}
	}
	return chosen, nil
}

func topicsUnknownTo(chosen, other state.State) (names []string) {
	known := map[cluster.TopicID]bool{}
	for _, topic := range chosen.Topics {
		known[topic.ID] = true
	}
	for _, topic := range chosen.Deleted {
		known[topic.ID] = true
	}
	for _, topic := range other.Topics {
		if !known[topic.ID] {
			names = append(names, topic.Name)
		}
	}
	return names
}
