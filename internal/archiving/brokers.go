package archiving

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/peer"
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

// local yields the namespace's partitions that this broker has loaded, internal ones apart.
func (s *Service) local(namespace tenancy.NamespaceID) iter.Seq2[*partition.Partition, partition.Outline] {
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
