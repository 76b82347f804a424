package archiving

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/offload/state"
	"github.com/terrace/terrace/tenancy"
)

// saveEverywhere also saves to the namespace's earlier stores, which may still hold its segments.
// It returns when to tidy again, if at all.
func (s *Service) saveEverywhere(ctx context.Context, n *tenancy.Namespace, gathered gathering, tidy bool) (again time.Time, err error) {
	var r record
	if archives(n) && len(gathered.Topics) > 0 {
		r, err = s.rememberStore(ctx, n, n.Policy.OffloadStore)
	} else {
		r, err = s.recordOf(ctx, n)
	}
	if err != nil {
		return again, err
	}
	for _, store := range slices.Backward(r.Stores) {
		var saved state.State
		if saved, err = s.save(ctx, n, store, gathered); err == nil && tidy {
			var unfinished bool
			if unfinished, err = s.tidy(ctx, n, r, store, saved); unfinished {
				again = time.Now().Add(zombieGrace)
			}
		}
		if err != nil && store == n.Policy.OffloadStore {
			return again, err
		} else if err != nil && !isLost(err) {
			s.report("state", n, err)
			again = time.Now().Add(expiryEvery)
		}
	}
	return again, nil
}

// save writes a new version to one store, unless its latest says the same.
func (s *Service) save(ctx context.Context, n *tenancy.Namespace, store string, gathered gathering) (state.State, error) {
	bucket, dir := s.options.Stores.Bucket(store), dirOf(n)
	previous, err := s.previousState(ctx, n, store)
	if err != nil {
		return previous, err
	}
	if !s.options.Tenancy.AllowsStore(n, store) {
		gathered = gathered.limitedTo(previous)
	}
	next := gathered.after(previous)
	next.Incarnation = s.incarnation()
	if sameState(previous, next) {
		return previous, nil
	}
	if err := dir.SaveSchemas(ctx, bucket, previous, next, gathered.schemas); err != nil {
		return previous, err
	}
	if err := dir.Save(ctx, bucket, next); err != nil {
		return previous, err
	}
	s.metrics.states.Inc()
	return next, nil
}

// limitedTo is for an earlier store in a region that is no longer allowed. That learns only what
// has expired or been deleted, so that it can still be tidied.
func (g gathering) limitedTo(previous state.State) gathering {
	live := make(map[cluster.TopicID]state.Topic, len(g.Topics))
	for _, topic := range g.Topics {
		live[topic.ID] = topic
	}
	g.Contents = previous.Contents
	g.Topics = nil
	for _, before := range previous.Topics {
		if topic, stays := live[before.ID]; stays {
			topic.Configs = before.Configs
			g.Topics = append(g.Topics, topic)
		}
	}
	none := func(string) bool { return false }
	g.missed, g.missedShare = none, none
	return g
}

// sameState does not count a new leader epoch as a change, or each failover would save every namespace.
func sameState(a, b state.State) bool {
	encode := func(s state.State) string {
		data, _ := json.Marshal([]any{s.Writer, s.Incarnation, s.Contents, s.Deleted, s.ProducerIncarnations}) // These cannot fail.
		return string(data)
	}
	return encode(a) == encode(b)
}
