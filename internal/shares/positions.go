package shares

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/tenancy"
)

func lookMethod() method[lookCall, []summary] {
	return method[lookCall, []summary]{"shares.look.v1", (*Service).serveLook}
}

func endsMethod() method[[]cluster.PartitionID, []int64] {
	return method[[]cluster.PartitionID, []int64]{"shares.ends.v1", (*Service).serveEnds}
}

type lookCall struct {
	groupRef
	Partitions []cluster.PartitionID `json:"partitions"`
}

// A summary says that all below End is finished, except for so many records from Start on.
type summary struct {
	Known      bool   `json:"known,omitempty"`
	Start      int64  `json:"start"`
	End        int64  `json:"end,omitempty"`
	Unfinished int    `json:"unfinished,omitempty"`
	Epoch      int32  `json:"epoch,omitempty"`
	Held       string `json:"held,omitempty"`
	MovedMs    int64  `json:"moved_ms,omitempty"`
	Followed   bool   `json:"followed,omitempty"`
}

// Describe returns a group's durable position in each of some partitions.
func (s *Service) Describe(ctx context.Context, namespace tenancy.NamespaceID, group string, ids []cluster.PartitionID) ([]Position, error) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	if !s.HasState(namespace) {
		return slices.Repeat([]Position{{Start: unset, Lag: unset}}, len(ids)), nil
	}
	of, positions := groupRef{namespace, []byte(group)}, make([]Position, 0, len(ids))
	for part := range slices.Chunk(ids, maxLookEntries) {
		summaries, err := s.look(ctx, of, part)
		if err != nil {
			return nil, err
		}
		ends := s.ends(ctx, part)
		for i, known := range summaries {
			p := Position{Known: known.Known, Start: known.Start, Lag: unset, Epoch: known.Epoch, Held: known.Held}
			switch {
			case known.Start == unset:
			case ends[i] == unset:
				p.Err = partition.ErrNotOwner
			default:
				p.Lag = ends[i] - known.End + int64(known.Unfinished)
			}
			positions = append(positions, p)
		}
	}
	return positions, nil
}

func (s *Service) look(ctx context.Context, of groupRef, ids []cluster.PartitionID) ([]summary, error) {
	summaries, err := lookMethod().ask(ctx, s, of, lookCall{of, ids})
	if err == nil && len(summaries) != len(ids) {
		err = fmt.Errorf("%w: its keeper's answer is malformed", ErrNotAvailable)
	}
	return summaries, err
}

func (s *Service) serveLook(ctx context.Context, call lookCall) ([]summary, error) {
	states := make([]*state, len(call.Partitions))
	err := s.inShard(ctx, call.groupRef, func(sh *shard) error {
		for i, id := range call.Partitions {
			states[i] = sh.states[queueKey{string(call.Group), id}]
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	summaries := make([]summary, len(states))
	for i, known := range states {
		if summaries[i], err = known.summary(); err != nil {
			return nil, err
		}
	}
	return summaries, nil
}

// outline is the part of a summary that takes no decoding.
func (s *state) outline() summary {
	if s == nil || s.first == unset {
		return summary{Known: s != nil, Start: unset}
	}
	return summary{Known: true, Start: s.start(), Epoch: s.epoch, MovedMs: s.movedMs, Followed: s.followed}
}

func (s *state) summary() (summary, error) {
	known := s.outline()
	if known.Start == unset {
		return known, nil
	}
	p, err := decodeProgress(s.encoded)
	w := window{spans: p.spans, end: p.end}
	w.raiseFloor(s.floor)
	w.tidy(0)
	known.End, known.Unfinished, known.Held = w.end, w.records, p.held
	return known, err
}

// ends asks the owners for the partitions' end offsets. One that is not known is unset.
func (s *Service) ends(ctx context.Context, ids []cluster.PartitionID) []int64 {
	ends := slices.Repeat([]int64{unset}, len(ids))
	var calls sync.WaitGroup
	for broker, places := range s.byOwner(ids) {
		calls.Go(func() {
			found, err := endsMethod().call(ctx, s, broker, writeTimeout, pick(ids, places))
			for i := 0; err == nil && i < min(len(found), len(places)); i++ {
				ends[places[i]] = found[i]
			}
		})
	}
	calls.Wait()
	return ends
}

func (s *Service) serveEnds(ctx context.Context, ids []cluster.PartitionID) ([]int64, error) {
	ends, owned := slices.Repeat([]int64{unset}, len(ids)), make([]*partition.Partition, len(ids))
	for i, id := range ids {
		if p, err := s.options.Partitions.Lookup(id); err == nil {
			_, _ = p.Offsets() // That starts to load it, beside the others.
			owned[i] = p
		}
	}
	for i, p := range owned {
		if p == nil || p.Ready(ctx) != nil {
			continue
		}
		if offsets, err := p.Offsets(); err == nil {
			ends[i] = offsets.End
		}
	}
	return ends, nil
}
