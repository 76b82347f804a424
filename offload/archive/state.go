package archive

import (
	"context"
	"errors"
	"slices"

	"github.com/google/uuid"

	"github.com/terrace/terrace/offload/state"
)

// applyStates tells partitions, which are sorted by name, what their namespaces have saved.
func (r *Reader) applyStates(ctx context.Context, partitions []Partition) error {
	for len(partitions) > 0 {
		dir := state.Dir{Tenant: partitions[0].Tenant, Namespace: partitions[0].Namespace}
		n := slices.IndexFunc(partitions, func(p Partition) bool { return p.Tenant != dir.Tenant || p.Namespace != dir.Namespace })
		if n < 0 {
			n = len(partitions)
		}
		saved, err := dir.Load(ctx, r.bucket)
		if err != nil {
			return err
		}
		applyState(saved, partitions[:n])
		partitions = partitions[n:]
	}
	return nil
}

func applyState(saved state.Saved, partitions []Partition) {
	topics := map[uuid.UUID]state.Topic{} // A deleted one has no partitions.
	for _, s := range saved.States {      // The last to speak of a topic counts.
		for _, topic := range s.Topics {
			topics[topic.ID] = topic
		}
		for _, topic := range s.Deleted {
			topics[topic.ID] = state.Topic{}
		}
	}
	unreadable := errors.Join(saved.Unreadable...)
	for i := range partitions {
		p := &partitions[i]
		topic, known := topics[p.TopicID]
		p.Deleted, p.StateErr = known && topic.StartOffsets == nil, unreadable
		if int(p.Index) < len(topic.StartOffsets) {
			p.Start, p.KeptFrom = topic.StartOffsets[p.Index], topic.KeptFrom[p.Index]
		}
		for j := range p.Segments {
			s := &p.Segments[j]
			s.Disowned = s.Err == nil && saved.Disowns(s.ClusterID, p.TopicID, p.Index, s.EndOffset)
		}
	}
}
