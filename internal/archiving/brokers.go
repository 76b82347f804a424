package archiving

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/peer"
	"github.com/terrace/terrace/offload/state"
	"github.com/terrace/terrace/tenancy"
)

const (
	methodDigests = "archiving.digests.v1"
	methodStarts  = "archiving.starts.v1"
	methodGroups  = "archiving.groups.v1"
	methodCommit  = "archiving.commit.v1"
	methodExport  = "archiving.export.v1"
	methodSave    = "archiving.save.v1"

	// A broker that is away, loading or unaware is asked again, or its successor is, for this long.
	brokerPatience   = 15 * time.Second
	brokerRetryPause = 200 * time.Millisecond
)

type handler[Req, Resp any] = func(context.Context, Req) (Resp, error)

func (s *Service) serveBroker() {
	server := s.options.Peers
	peer.Handle(server, methodDigests, s.answerDigests)
	peer.Handle(server, methodStarts, s.answerStarts)
	peer.Handle(server, methodGroups, s.answerGroups)
	peer.Handle(server, methodGroupConfigs, s.answerGroupConfigs)
	peer.Handle(server, methodCommit, s.answerCommit)
	peer.Handle(server, methodExport, s.answerExport)
	peer.Handle(server, methodSave, s.answerSave)
}

// ask calls a handler on a broker, directly if that is this one.
func ask[Req, Resp any](ctx context.Context, s *Service, broker cluster.NodeID, method string, local handler[Req, Resp], request Req) (reply Resp, err error) {
	node, known := s.options.Cluster.Broker(broker)
	switch {
	case !known:
		return reply, errors.New("no live broker is in charge of it")
	case broker == s.options.Cluster.Self().ID:
		return local(ctx, request)
	}
	err = s.options.Caller.Call(ctx, node.PeerAddr, method, request, &reply)
	return reply, err
}

// askWho asks whichever broker is in charge, and tries again for a while.
func askWho[Req, Resp any](
	ctx context.Context, s *Service, who func(context.Context) (cluster.NodeID, error), method string, local handler[Req, Resp], request Req,
) (Resp, error) {
	return backoff.Retry(ctx, func() (reply Resp, err error) {
		broker, err := who(ctx)
		if err != nil {
			return reply, err
		}
		return ask(ctx, s, broker, method, local, request)
	}, backoff.WithBackOff(backoff.NewConstantBackOff(brokerRetryPause)), backoff.WithMaxElapsedTime(brokerPatience))
}

// askBrokers asks all brokers at once, and returns the replies of those that gave one.
func askBrokers[Req, Resp any](ctx context.Context, s *Service, method string, local handler[Req, Resp], request Req) (replies []Resp, failures error) {
	var (
		asking sync.WaitGroup
		mu     sync.Mutex
	)
	for _, broker := range s.options.Cluster.Brokers() {
		asking.Go(func() {
			reply, err := ask(ctx, s, broker.ID, method, local, request)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				failures = errors.Join(failures, fmt.Errorf("broker %d: %w", broker.ID, err))
			} else {
				replies = append(replies, reply)
			}
		})
	}
	asking.Wait()
	return replies, failures
}

// digests change when a namespace's start offsets, group offsets or schemas do. The brokers' add
// up to a sum that does not depend on which of them has which partition.
type digests map[tenancy.NamespaceID]uint64

func (s *Service) answerDigests(context.Context, struct{}) (digests, error) {
	sums, hash, scratch := digests{}, fnv.New64a(), make([]byte, 0, 64)
	for outline := range s.options.Partitions.Outlines(writable) {
		first, second := outline.Start, outline.KeptFrom
		if name := outline.Topic.Name; name == cluster.OffsetsTopic || name == cluster.ShareStateTopic || name == cluster.SchemasTopic {
			first, second = outline.End, 0
		} else if outline.Topic.Internal {
			continue
		}
		scratch = append(scratch[:0], outline.Topic.ID[:]...)
		for _, number := range []int64{int64(outline.Index), first, second} {
			scratch = binary.BigEndian.AppendUint64(scratch, uint64(number))
		}
		hash.Reset()
		hash.Write(scratch)
		sums[outline.Topic.Namespace] += hash.Sum64()
	}
	return sums, nil
}

// start is a partition's index, its start offset, and the offset from which its archive is kept.
type start [3]int64

// local yields the namespace's partitions that this broker has loaded, internal ones apart.
func (s *Service) local(namespace tenancy.NamespaceID) func(func(*partition.Partition, partition.Outline) bool) {
	return func(yield func(*partition.Partition, partition.Outline) bool) {
		for _, topic := range s.userTopics(namespace) {
			for index := range topic.Partitions {
				p, err := s.options.Partitions.Lookup(cluster.PartitionID{Topic: topic.ID, Index: index})
				if err != nil {
					continue
				}
				if outline, loaded := p.Outline(); loaded && !yield(p, outline) {
					return
				}
			}
		}
	}
}

func (s *Service) answerStarts(_ context.Context, namespace tenancy.NamespaceID) (map[cluster.TopicID][]start, error) {
	starts := map[cluster.TopicID][]start{}
	for _, outline := range s.local(namespace) {
		if outline.Start > 0 {
			starts[outline.Topic.ID] = append(starts[outline.Topic.ID], start{int64(outline.Index), outline.Start, outline.KeptFrom})
		}
	}
	return starts, nil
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

// catchUp is for a request that follows a change which was made through another node.
func (s *Service) catchUp(ctx context.Context, id tenancy.NamespaceID) (*tenancy.Namespace, error) {
	if err := errors.Join(s.options.Tenancy.Sync(ctx), s.options.Cluster.Sync(ctx)); err != nil {
		return nil, err
	}
	n, found := s.options.Tenancy.Namespace(id)
	if !found || n.Deleted {
		return nil, fmt.Errorf("%w: it was deleted meanwhile", cluster.ErrUnknownNamespace)
	}
	return n, nil
}
