package parquet

import (
	"context"

	"github.com/terrace/terrace/offload/state"
)

// Position is where a partition's files end. The offsets from Done to Pending are a run that may
// lack some of its files. Invariant: Done <= Pending.
type Position struct {
	Done, Pending int64
	Writer        state.Writer
}

// Survey is what one listing shows of a topic's name.
type Survey struct {
	lastRuns map[Partition]Position
	marked   map[Partition]bool
}

// SurveyTopic lists the files of a topic's name.
func SurveyTopic(ctx context.Context, store state.Reader, dir state.Dir, topic string) (*Survey, error) {
	s := &Survey{map[Partition]Position{}, map[Partition]bool{}}
	for object, err := range List(ctx, store, dir, topic) {
		switch {
		case err != nil:
			return nil, err
		case object.IsMarker:
			s.marked[object.Partition] = true
		case object.To > s.lastRuns[object.Partition].Pending:
			s.lastRuns[object.Partition] = Position{Done: object.From, Pending: object.To}
		}
	}
	return s, nil
}

// Position says where to go on with a partition of that topic.
func (s *Survey) Position(ctx context.Context, store state.Reader, p Partition) (Position, error) {
	position := s.lastRuns[p]
	if !s.marked[p] {
		return position, nil
	}
	marker, err := p.Marker(ctx, store)
	if position.Writer = marker.Writer; marker.CompleteTo >= position.Pending {
		position.Done, position.Pending = marker.CompleteTo, marker.CompleteTo
	}
	return position, err
}
