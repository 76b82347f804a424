package partition

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sync/errgroup"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/peer"
)

const (
	methodDescribe = "partition.describe.v1"
	methodOffload  = "partition.offload.v1"
	methodVolumes  = "partition.volumes.v1"

	describeWorkers = 32
	// An owner that is away or unaware is asked again, or its successor is, for this long.
	ownerPatience   = 5 * time.Second
	ownerRetryPause = 100 * time.Millisecond
)

// Remote does administrative work on partitions, each at its owner.
type Remote struct {
	store   meta.Store
	cluster *cluster.Cluster
	caller  *peer.Caller
	local   *Manager // Nil on a node that is no broker.
}

// NewRemote is for a node that is no broker. A broker has Manager.Remote.
func NewRemote(store meta.Store, c *cluster.Cluster, caller *peer.Caller) *Remote {
	return &Remote{store: store, cluster: c, caller: caller}
}

type ownerRequest struct {
	Topic cluster.TopicID `json:"topic"`
	Index int32           `json:"partition"`
	Free  bool            `json:"free,omitempty"`
}

// ownerReply tells a failure of the work, which is final, from a failure to reach the owner.
type ownerReply[T any] struct {
	Result  T      `json:"result"`
	Failure string `json:"failure,omitempty"`
	NoStore bool   `json:"no_store,omitempty"`
}

type ownerHandler[T any] = func(*Manager, context.Context, ownerRequest) (ownerReply[T], error)

func (m *Manager) serve(server *peer.Server) {
	handle(server, m, methodDescribe, (*Manager).describe)
	handle(server, m, methodOffload, (*Manager).offloadOne)
	handle(server, m, methodVolumes, (*Manager).reportVolumes)
}

func handle[Req, Resp any](server *peer.Server, m *Manager, method string, handler func(*Manager, context.Context, Req) (Resp, error)) {
	peer.Handle(server, method, func(ctx context.Context, request Req) (Resp, error) { return handler(m, ctx, request) })
}

// ask calls a handler on a broker, directly if that is this one.
func ask[Req, Resp any](
	ctx context.Context, r *Remote, broker cluster.NodeID, method string,
	handler func(*Manager, context.Context, Req) (Resp, error), request Req,
) (reply Resp, err error) {
	if r.local != nil && broker == r.cluster.Self().ID {
		return handler(r.local, ctx, request)
	}
	node, known := r.cluster.Node(broker)
	if !known || r.caller == nil {
		return reply, fmt.Errorf("broker %d cannot be reached", broker)
	}
	err = r.caller.Call(ctx, node.PeerAddr, method, request, &reply)
	return reply, err
}

// askOwners runs a request at the owner of each of a topic's partitions.
func askOwners[T any](
	ctx context.Context, r *Remote, topic *cluster.Topic, workers int, method string, handler ownerHandler[T], free bool,
) ([]T, error) {
	results := make([]T, topic.Partitions)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(workers)
	for index := range topic.Partitions {
		group.Go(func() error {
			reply, err := backoff.Retry(ctx, func() (ownerReply[T], error) {
				ownership, owned := r.cluster.Owner(cluster.PartitionID{Topic: topic.ID, Index: index})
				if !owned {
					return ownerReply[T]{}, errors.New("no broker owns it")
				}
				return ask(ctx, r, ownership.Broker, method, handler, ownerRequest{topic.ID, index, free})
			}, backoff.WithBackOff(backoff.NewConstantBackOff(ownerRetryPause)), backoff.WithMaxTries(uint(ownerPatience/ownerRetryPause)))
			switch {
			case reply.NoStore:
				return ErrNoStore
			case reply.Failure != "":
				err = errors.New(reply.Failure)
			}
			if err != nil {
				return fmt.Errorf("partition %d of topic %q: %w", index, topic.Name, err)
			}
			results[index] = reply.Result
			return nil
		})
	}
	return results, group.Wait()
}

// atOwner does work on a partition of this broker's. An error sends the caller to look again.
func atOwner[T any](m *Manager, request ownerRequest, work func(*Partition) (T, error)) (ownerReply[T], error) {
	p, err := m.Lookup(cluster.PartitionID{Topic: request.Topic, Index: request.Index})
	if err != nil {
		return ownerReply[T]{}, err
	}
	result, err := work(p)
	switch {
	case err == nil:
		return ownerReply[T]{Result: result}, nil
	case p.ctx.Err() != nil:
		return ownerReply[T]{}, ErrNotOwner
	}
	return ownerReply[T]{Failure: err.Error(), NoStore: errors.Is(err, ErrNoStore)}, nil
}

// Describe lists a topic's partitions in order, with their segments.
func (r *Remote) Describe(ctx context.Context, topic *cluster.Topic) ([]Description, error) {
	return askOwners(ctx, r, topic, describeWorkers, methodDescribe, (*Manager).describe, false)
}

// Offload seals and offloads all that a topic holds now, and waits for that. With free, the
// bookies' copies go without the deletion lag.
func (r *Remote) Offload(ctx context.Context, topic *cluster.Topic, free bool) (Offloaded, error) {
	parts, err := askOwners(ctx, r, topic, archiveWorkers, methodOffload, (*Manager).offloadOne, free)
	var total Offloaded
	for _, part := range parts {
		total.Segments += part.Segments
		total.Bytes += part.Bytes
		total.FreedBytes += part.FreedBytes
	}
	return total, err
}

// UsesStore reports whether any partition has an object in a store, live, kept or awaiting deletion.
// It reads every chain.
func (r *Remote) UsesStore(ctx context.Context, store string) (bool, error) {
	return namesStore(ctx, r.store, store, segmentsKey, keptKey, deadKey)
}

// ReadsStore is UsesStore for the objects that consumers can read.
func ReadsStore(ctx context.Context, metadata meta.Store, store string) (bool, error) {
	return namesStore(ctx, metadata, store, segmentsKey)
}

func namesStore(ctx context.Context, metadata meta.Store, store string, kinds ...string) (bool, error) {
	records, _, err := metadata.List(ctx, chainsPrefix)
	if err != nil {
		return false, err
	}
	for _, kv := range records {
		if !slices.ContainsFunc(kinds, func(kind string) bool { return strings.Contains(kv.Key, "/"+kind) }) {
			continue
		}
		var holder dead // A segment names its object as a mark does.
		if err := meta.Decode(kv, chainVersion, &holder); err != nil {
			return false, err
		}
		if holder.Object.Store == store {
			return true, nil
		}
	}
	return false, nil
}

func (m *Manager) offloadOne(ctx context.Context, request ownerRequest) (ownerReply[Offloaded], error) {
	return atOwner(m, request, func(p *Partition) (Offloaded, error) {
		// The policy or the store may have been set a moment ago, through another node.
		if err := errors.Join(m.tenancy.Sync(ctx), m.offload.Sync(ctx)); err != nil {
			return Offloaded{}, err
		}
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(p.ctx, cancel)()
		return p.offloadNow(ctx, request.Free)
	})
}

func (m *Manager) describe(ctx context.Context, request ownerRequest) (ownerReply[Description], error) {
	return atOwner(m, request, func(p *Partition) (Description, error) {
		d := Description{Index: p.id.Index, Broker: p.ownership.Broker, Epoch: p.ownership.Epoch, Segments: []SegmentDescription{}}
		err := p.whenLoaded(ctx, func() {
			d.StartOffset, d.EndOffset = p.chain.Start, p.end
			d.ArchiveStart = p.chain.archiveStart()
			for _, s := range p.chain.kept {
				d.Kept = append(d.Kept, s.describe(TierKept))
			}
			for _, s := range p.chain.segments {
				d.Segments = append(d.Segments, s.describe(s.tier()))
			}
			if open := p.openSegment(); open.End > open.Base {
				d.Segments = append(d.Segments, open.describe(TierOpen))
			}
		})
		return d, err
	})
}

func (s segment) describe(tier Tier) SegmentDescription {
	return SegmentDescription{
		BaseOffset: s.Base, EndOffset: s.End, Bytes: s.Bytes, MaxTimeMs: s.MaxTimeMs, SealedMs: s.SealedMs, Tier: tier,
		Ledger: LedgerText(s.Ledger), Store: s.Object.Store, Object: s.Object.Stem, DroppedMs: s.DroppedMs,
	}
}
