package shares

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/tenancy"
)

func editMethod() method[editCall, none] {
	return method[editCall, none]{"shares.edit.v1", (*Service).serveEdit}
}

func lookMethod() method[lookCall, []summary] {
	return method[lookCall, []summary]{"shares.look.v1", (*Service).serveLook}
}

func endsMethod() method[[]cluster.PartitionID, []int64] {
	return method[[]cluster.PartitionID, []int64]{"shares.ends.v1", (*Service).serveEnds}
}

type editKind string

const (
	editInitialize editKind = "initialize"
	editAlter      editKind = "alter"
	editDelete     editKind = "delete"
	editFollow     editKind = "follow" // Alters those whose start has moved later in another cluster.
)

// An editCall is from a group's coordinator. Its stamps rise, so one that comes late changes nothing.
type editCall struct {
	groupRef
	Kind       editKind              `json:"kind"`
	Stamp      int64                 `json:"stamp"`
	Partitions []cluster.PartitionID `json:"partitions"`
	Starts     []int64               `json:"starts"`   // One for each.
	MovedMs    []int64               `json:"moved_ms"` // Likewise. It counts for editFollow.
}

func offsetsOf(starts map[cluster.PartitionID]int64) groups.Offsets {
	offsets := make(groups.Offsets, len(starts))
	for id, start := range starts {
		offsets[id] = groups.Offset{Offset: start}
	}
	return offsets
}

// Initialize implements groups.ShareStates.
func (s *Service) Initialize(ctx context.Context, namespace tenancy.NamespaceID, group string, stamp int64, starts map[cluster.PartitionID]int64) error {
	return s.edit(ctx, editInitialize, groupRef{namespace, []byte(group)}, stamp, offsetsOf(starts))
}

// Alter durably replaces a group's state of some partitions by start offsets. With a negative one the
// group starts by share.auto.offset.reset. The stamp is that of groups.Service.AlterShareOffsets.
func (s *Service) Alter(ctx context.Context, namespace tenancy.NamespaceID, group string, stamp int64, starts map[cluster.PartitionID]int64) error {
	return s.edit(ctx, editAlter, groupRef{namespace, []byte(group)}, stamp, offsetsOf(starts))
}

// Delete implements groups.ShareStates.
func (s *Service) Delete(ctx context.Context, namespace tenancy.NamespaceID, group string, stamp int64, topics []groups.ShareTopic) error {
	doomed := groups.Offsets{}
	for _, topic := range topics {
		for index := range topic.Partitions {
			doomed[cluster.PartitionID{Topic: topic.ID, Index: index}] = groups.Offset{Offset: unset}
		}
	}
	return s.edit(ctx, editDelete, groupRef{namespace, []byte(group)}, stamp, doomed)
}

func (s *Service) edit(ctx context.Context, kind editKind, of groupRef, stamp int64, starts groups.Offsets) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	for part := range slices.Chunk(slices.Collect(maps.Keys(starts)), maxCallEntries) {
		call := editCall{groupRef: of, Kind: kind, Stamp: stamp, Partitions: part}
		for _, id := range part {
			call.Starts, call.MovedMs = append(call.Starts, max(starts[id].Offset, unset)), append(call.MovedMs, starts[id].TimeMs)
		}
		if _, err := editMethod().ask(ctx, s, of, call); err != nil {
			return err
		}
		if kind != editInitialize {
			s.remind(ctx, reminder{groupRef: of, Partitions: part, Replaced: true})
		}
	}
	return nil
}

func (s *Service) serveEdit(ctx context.Context, call editCall) (none, error) {
	if len(call.Starts) != len(call.Partitions) || len(call.MovedMs) != len(call.Partitions) {
		return none{}, errMalformedRecord
	}
	sh, err := s.shardOf(call.groupRef)
	if err == nil {
		err = sh.serve(ctx, func() error { return sh.edit(call) })
	}
	// It may have had nothing to write, and so no other way to notice a successor.
	if err == nil && sh.log.ConfirmOwnership(ctx) != nil {
		err = errNotKeeper
	}
	return none{}, err
}

func (sh *shard) edit(call editCall) error {
	group := string(call.Group)
	if call.Stamp < sh.deleted[group].stamp {
		return ErrStale
	}
	changes, addedBytes := map[queueKey]*state{}, 0
	for i, id := range call.Partitions {
		key := queueKey{group, id}
		current := sh.states[key]
		next := &state{stamp: call.Stamp, first: call.Starts[i], encoded: progress{end: call.Starts[i]}.encode()}
		switch call.Kind {
		case editAlter:
			next.movedMs = time.Now().UnixMilli()
		case editFollow:
			next.movedMs, next.followed = call.MovedMs[i], true
		default: // Where a group begins by itself is no news to any other cluster.
		}
		switch {
		case call.Kind == editFollow && !current.outline().yieldsTo(next.first, next.movedMs):
		case current == nil && call.Kind == editDelete:
		case current == nil:
			changes[key], addedBytes = next, addedBytes+next.bytes(group)
		case call.Kind == editInitialize || current.stamp > call.Stamp:
		case call.Kind == editDelete:
			changes[key] = nil
		case current.stamp < call.Stamp: // Otherwise it is a repeat, and members may have got further since.
			next.epoch = current.epoch
			changes[key] = next
		}
	}
	if call.Kind == editDelete {
		sh.deleted[group] = deletion{call.Stamp, time.Now()}
	} else if _, err := sh.admit(addedBytes); err != nil {
		return err
	}
	for key, next := range changes {
		sh.propose(key, next)
	}
	return nil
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
