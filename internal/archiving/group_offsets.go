package archiving

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/statelog"
	"github.com/terrace/terrace/offload/state"
	"github.com/terrace/terrace/tenancy"
)

// maxCommitOffsets keeps one call to a coordinator small, whatever the offsets' metadata.
const maxCommitOffsets = 100

// gatherGroups reads one of the two logs that have groups' offsets.
func (s *Service) gatherGroups(
	ctx context.Context, namespace tenancy.NamespaceID, topics map[cluster.TopicID]state.Topic, logName string,
) (all []state.Group, wasMissed func(group string) bool, failures error) {
	log, found := s.options.Cluster.Topic(namespace, logName)
	missed := map[cluster.PartitionID]bool{}
	wasMissed = func(group string) bool { return found && missed[statelog.PartitionOf(log, group)] }
	if !found || len(topics) == 0 {
		return nil, wasMissed, nil
	}
	for index := range log.Partitions {
		id := cluster.PartitionID{Topic: log.ID, Index: index}
		owner := func(context.Context) (cluster.NodeID, error) {
			ownership, _ := s.options.Cluster.Owner(id)
			return ownership.Broker, nil
		}
		groups, err := askWho(ctx, s, owner, methodGroups, s.answerGroups, groupsRequest{namespace, id, logName == cluster.ShareStateTopic})
		if missed[id] = err != nil; err != nil {
			failures = errors.Join(failures, fmt.Errorf("the group offsets in partition %d of %s: %w", index, log.Name, err))
			continue
		}
		for _, group := range groups {
			group.Offsets = slices.DeleteFunc(group.Offsets, func(o state.Offset) bool { return topics[o.TopicID].Name == "" })
			if len(group.Offsets) > 0 {
				all = append(all, group)
			}
		}
	}
	sortGroups(all)
	return all, wasMissed, failures
}

func sortGroups(groups []state.Group) {
	slices.SortFunc(groups, func(a, b state.Group) int { return cmp.Compare(a.ID, b.ID) })
}

type groupsRequest struct {
	Namespace tenancy.NamespaceID `json:"namespace"`
	Partition cluster.PartitionID `json:"partition"`
	Share     bool                `json:"share,omitempty"`
}

func (s *Service) answerGroups(ctx context.Context, request groupsRequest) ([]state.Group, error) {
	read := s.options.Groups.Committed
	if request.Share {
		read = s.options.Shares.Committed
	}
	committed, err := read(ctx, request.Namespace, request.Partition)
	var found []state.Group
	for id, offsets := range committed {
		group := state.Group{ID: state.Text(id)}
		for p, o := range offsets {
			group.Offsets = append(group.Offsets, state.Offset{
				TopicID: p.Topic, Partition: p.Index, Offset: o.Offset, LeaderEpoch: o.LeaderEpoch, Metadata: state.Text(o.Metadata),
			})
		}
		slices.SortFunc(group.Offsets, func(a, b state.Offset) int {
			return cmp.Or(slices.Compare(a.TopicID[:], b.TopicID[:]), cmp.Compare(a.Partition, b.Partition))
		})
		found = append(found, group)
	}
	return found, err
}

// restoreGroups commits the saved offsets, none beyond the end of its partition.
func (s *Service) restoreGroups(ctx context.Context, n *tenancy.Namespace, src *source, saved []state.Group, share bool) error {
	partitions := make(map[cluster.TopicID][]partition.Archived, len(src.topics))
	for _, t := range src.topics {
		partitions[t.ID] = t.partitions
	}
	busy, ahead := make(chan state.Text, len(saved)), make(chan state.Text, len(saved))
	err := inParallel(ctx, maxAttaches, saved, func(ctx context.Context, group state.Group) error {
		var offsets []state.Offset
		isAhead := false
		for _, o := range group.Offsets {
			if o.Partition < 0 || int(o.Partition) >= len(partitions[o.TopicID]) {
				continue
			}
			// With an epoch that the partition has yet to reach, a client would ignore its leader.
			if p := partitions[o.TopicID][o.Partition]; o.Offset > p.End() || o.LeaderEpoch > p.MaxEpoch {
				isAhead = isAhead || o.Offset > p.End()
				o.Offset, o.LeaderEpoch = min(o.Offset, p.End()), -1
			}
			offsets = append(offsets, o)
		}
		if isAhead {
			ahead <- group.ID
		}
		for group.Offsets = range slices.Chunk(offsets, maxCommitOffsets) {
			reply, err := askWho(ctx, s, s.controller, methodCommit, s.answerCommit, commitRequest{n.ID, group, share})
			if err != nil {
				return fmt.Errorf("restoring the offsets of group %q: %w", group.ID, err)
			}
			if reply.HasMembers {
				busy <- group.ID
				break
			}
		}
		return nil
	})
	close(busy)
	close(ahead)
	for id := range ahead {
		src.warn("group %q had read records that the archive lacks, so it goes on from the restored end", id)
	}
	for id := range busy {
		src.warn("group %q has members here, or is of another type, so it keeps its own offsets", id)
	}
	return err
}

type commitRequest struct {
	Namespace tenancy.NamespaceID `json:"namespace"`
	Group     state.Group         `json:"group"`
	Share     bool                `json:"share,omitempty"`
}

type commitReply struct {
	HasMembers bool `json:"has_members,omitempty"`
}

// answerCommit passes the request on to the group's coordinator, unless that is here.
func (s *Service) answerCommit(ctx context.Context, request commitRequest) (commitReply, error) {
	group := string(request.Group.ID)
	broker, err := s.options.Groups.Find(ctx, request.Namespace, group)
	if err != nil {
		return commitReply{}, err
	}
	if broker != s.options.Cluster.Self().ID {
		// Two brokers cannot pass it back and forth, since each has caught up first.
		if err := s.options.Cluster.Sync(ctx); err != nil {
			return commitReply{}, err
		}
		return ask(ctx, s, broker, methodCommit, s.answerCommit, request)
	}
	offsets := groups.Offsets{}
	for _, o := range request.Group.Offsets {
		offsets[cluster.PartitionID{Topic: o.TopicID, Index: o.Partition}] = groups.Offset{
			Offset: o.Offset, LeaderEpoch: o.LeaderEpoch, Metadata: string(o.Metadata),
		}
	}
	if request.Share {
		busy, err := s.options.Shares.Restore(ctx, request.Namespace, group, offsets)
		return commitReply{HasMembers: busy}, err
	}
	err = s.options.Groups.Commit(ctx, request.Namespace, group, groups.CommitRequest{Generation: groups.NoGeneration, Offsets: offsets})
	if errors.Is(err, groups.ErrUnknownMember) || errors.Is(err, groups.ErrShareGroup) {
		return commitReply{HasMembers: true}, nil
	}
	return commitReply{}, err
}
