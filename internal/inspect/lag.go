package inspect

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/dustin/go-humanize/english"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/tenancy"
)

const (
	// These keep a group's description inside one call between nodes.
	maxMembers   = 500
	maxPositions = 2000
	maxTextBytes = 128
	// maxEndsPerCall does the same for the partitions whose ends are asked for.
	maxEndsPerCall = 10_000

	unknown = -1
)

type describeCall struct {
	Namespace tenancy.NamespaceID `json:"namespace"`
	ID        []byte              `json:"id"`
	Type      string              `json:"type"`
	InFull    bool                `json:"in_full,omitempty"`
}

type endsCall []cluster.PartitionID

// describeHere runs on a group's coordinator.
func (s *Service) describeHere(ctx context.Context, call describeCall) (*Group, error) {
	id, isShare := string(call.ID), groups.Type(call.Type) == groups.Share
	members, err := s.members(ctx, call.Namespace, id, groups.Type(call.Type))
	if err != nil {
		return nil, err
	}
	var positions []Position
	if isShare {
		positions, err = s.sharePositions(ctx, call.Namespace, id)
	} else {
		positions, err = s.committedPositions(ctx, call.Namespace, id, members)
	}
	if err != nil {
		return nil, err
	}
	g := &Group{MemberCount: len(members), PartitionCount: len(positions)}
	if missing := s.findEnds(ctx, positions); missing > 0 {
		g.Error = fmt.Sprintf("the brokers of %s did not answer", english.Plural(missing, "partition", ""))
	}
	for i := range positions {
		p := &positions[i]
		if !isShare && p.Offset != unknown && p.EndOffset != unknown {
			p.Lag = max(0, p.EndOffset-p.Offset)
		}
		g.Lag += max(0, p.Lag)
	}
	if call.InFull {
		g.detail(members, positions)
	}
	return g, nil
}

func (g *Group) detail(members []groups.ConsumerMember, positions []Position) {
	for _, m := range members[:min(len(members), maxMembers)] {
		g.Members = append(g.Members, Member{clip(m.MemberID), clip(m.ClientID), strings.TrimPrefix(m.ClientHost, "/"), len(m.Assignment)})
	}
	slices.SortFunc(positions, func(a, b Position) int {
		return cmp.Or(cmp.Compare(b.Lag, a.Lag), cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	g.Partitions = positions[:min(len(positions), maxPositions)]
}

func clip(text string) string {
	if len(text) <= maxTextBytes {
		return text
	}
	return strings.ToValidUTF8(text[:maxTextBytes], "") + "…"
}

func (s *Service) members(ctx context.Context, namespace tenancy.NamespaceID, id string, kind groups.Type) ([]groups.ConsumerMember, error) {
	switch kind {
	case groups.Share:
		described, err := s.options.Groups.DescribeShares(ctx, namespace, id)
		return described.Members, err
	case groups.Consumer:
		described, err := s.options.Groups.DescribeConsumers(ctx, namespace, id)
		return described.Members, err
	}
	described, err := s.options.Groups.Describe(ctx, namespace, id)
	members := make([]groups.ConsumerMember, len(described.Members))
	for i, m := range described.Members {
		members[i] = groups.ConsumerMember{Identity: m.Identity, ClientID: m.ClientID, ClientHost: m.ClientHost}
		if described.ProtocolType == "consumer" { // Kafka Connect's assignments are not partitions.
			members[i].Assignment = s.classicAssignment(namespace, m.Assignment)
		}
	}
	return members, err
}

// classicAssignment reads what a group's leader wrote, which may be anything.
func (s *Service) classicAssignment(namespace tenancy.NamespaceID, encoded []byte) (assigned []cluster.PartitionID) {
	var assignment kmsg.ConsumerMemberAssignment
	if assignment.ReadFrom(encoded) != nil {
		return nil
	}
	for _, t := range assignment.Topics {
		if topic, found := s.options.Cluster.Topic(namespace, t.Topic); found {
			for _, index := range t.Partitions {
				assigned = append(assigned, cluster.PartitionID{Topic: topic.ID, Index: index})
			}
		}
	}
	return assigned
}

// position returns false for a partition that the namespace does not have, as of a deleted topic.
func (s *Service) position(namespace tenancy.NamespaceID, id cluster.PartitionID) (Position, bool) {
	topic, found := s.options.Cluster.TopicByID(id.Topic)
	if !found || topic.Namespace != namespace || !topic.Listed() || id.Index < 0 || id.Index >= topic.Partitions {
		return Position{}, false
	}
	return Position{Topic: topic.Name, Partition: id.Index, Offset: unknown, EndOffset: unknown, Lag: unknown, id: id}, true
}

// committedPositions covers the partitions that have an offset or a member.
func (s *Service) committedPositions(
	ctx context.Context, namespace tenancy.NamespaceID, group string, members []groups.ConsumerMember,
) ([]Position, error) {
	committed, err := s.options.Groups.FetchAll(ctx, namespace, group)
	clients := map[cluster.PartitionID]string{}
	for id := range committed {
		clients[id] = ""
	}
	for _, m := range members {
		for _, id := range m.Assignment {
			clients[id] = clip(m.ClientID)
		}
	}
	var positions []Position
	for id, client := range clients {
		if p, exists := s.position(namespace, id); exists {
			if offset, has := committed[id]; has {
				p.Offset = max(offset.Offset, unknown)
			}
			p.ClientID = client
			positions = append(positions, p)
		}
	}
	return positions, err
}

func (s *Service) sharePositions(ctx context.Context, namespace tenancy.NamespaceID, group string) (positions []Position, err error) {
	topics, err := s.options.Groups.ShareTopics(ctx, namespace, group)
	if err != nil {
		return nil, err
	}
	var ids []cluster.PartitionID
	for _, topic := range topics {
		for index := range topic.Partitions {
			ids = append(ids, cluster.PartitionID{Topic: topic.ID, Index: index})
		}
	}
	states, err := s.options.Shares.Describe(ctx, namespace, group, ids)
	for i, state := range states {
		if p, exists := s.position(namespace, ids[i]); exists && state.Known {
			p.Offset, p.Lag, p.Held = state.Start, state.Lag, clip(state.Held)
			positions = append(positions, p)
		}
	}
	return positions, err
}

// findEnds asks the owners for each partition's end, and returns how many stay unknown.
func (s *Service) findEnds(ctx context.Context, positions []Position) (missing int) {
	byOwner := map[cluster.NodeID][]*Position{}
	for i := range positions {
		if owner, owned := s.options.Cluster.Owner(positions[i].id); owned {
			byOwner[owner.Broker] = append(byOwner[owner.Broker], &positions[i])
		}
	}
	var asking sync.WaitGroup
	for broker, owned := range byOwner {
		asking.Go(func() {
			for part := range slices.Chunk(owned, maxEndsPerCall) {
				call := make(endsCall, len(part))
				for i, p := range part {
					call[i] = p.id
				}
				ends, _ := s.ends.Ask(ctx, broker, call) // They are counted as missing.
				for i := range min(len(ends), len(part)) {
					part[i].EndOffset = ends[i]
				}
			}
		})
	}
	asking.Wait()
	for _, p := range positions {
		if p.EndOffset == unknown {
			missing++
		}
	}
	return missing
}

func (s *Service) endsHere(ctx context.Context, ids endsCall) ([]int64, error) {
	ends, owned := slices.Repeat([]int64{unknown}, len(ids)), map[int]*partition.Partition{}
	for i, id := range ids {
		if p, err := s.options.Partitions.Lookup(id); err == nil {
			_, _ = p.Offsets() // That starts to load it, beside the others.
			owned[i] = p
		}
	}
	for i, p := range owned {
		if offsets, err := loadedOffsets(ctx, p); err == nil {
			ends[i] = offsets.End
		}
	}
	return ends, nil
}

func loadedOffsets(ctx context.Context, p *partition.Partition) (partition.Offsets, error) {
	if err := p.Ready(ctx); err != nil {
		return partition.Offsets{}, err
	}
	return p.Offsets()
}
