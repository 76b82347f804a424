package shares

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/tenancy"
)

func editMethod() method[editCall, none] {
	return method[editCall, none]{"shares.edit.v1", (*Service).serveEdit}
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
