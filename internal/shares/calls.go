package shares

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/cluster/detour"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/peer"
	"github.com/terrace/terrace/internal/statelog"
	"github.com/terrace/terrace/tenancy"
)

// A method is something that a broker asks of another, or of itself.
type method[Request, Reply any] struct {
	name  string
	serve func(*Service, context.Context, Request) (Reply, error)
}

type none = struct{}

// An answer carries a refusal as its place in refusals, counted from 1.
type answer[Reply any] struct {
	Reply   Reply  `json:"reply"`
	Refusal int    `json:"refusal,omitempty"`
	Message string `json:"message,omitempty"`
}

// refusals are sent by their place, so the list only grows. The first stands for any other error.
var refusals = []error{ErrNotAvailable, ErrStale, ErrNoState, ErrFull, partition.ErrNotOwner}

func (s *Service) offerMethods() {
	methods := []interface {
		offer(*Service)
		String() string
	}{openMethod(), saveMethod(), editMethod(), lookMethod(), endsMethod(), remindMethod(), postMethod(), pieceMethod()}
	var names []string
	for _, m := range methods {
		names = append(names, m.String())
	}
	s.router = detour.New(detour.Options{
		Service: "shares", Methods: names, Timeout: postTimeout,
		Cluster: s.options.Cluster, Peers: s.options.Peers, Caller: s.options.Caller, Log: s.troubles,
	})
	for _, m := range methods { // Once they have the router.
		m.offer(s)
	}
}

func (m method[Request, Reply]) String() string { return m.name }

func (m method[Request, Reply]) offer(s *Service) {
	peer.Handle(s.options.Peers, m.name, func(ctx context.Context, request Request) (answer[Reply], error) {
		reply, err := m.serve(s, ctx, request)
		if err != nil {
			place := slices.IndexFunc(refusals, func(known error) bool { return errors.Is(err, known) })
			return answer[Reply]{Refusal: max(place, 0) + 1, Message: err.Error()}, nil
		}
		return answer[Reply]{Reply: reply}, nil
	})
}

// call asks a broker once.
func (m method[Request, Reply]) call(ctx context.Context, s *Service, broker cluster.NodeID, timeout time.Duration, request Request) (Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if broker == s.options.Cluster.Self().ID {
		return m.serve(s, ctx, request)
	}
	var a answer[Reply]
	if _, known := s.options.Cluster.Node(broker); !known || s.router.Call(ctx, broker, m.name, request, &a) != nil {
		return a.Reply, tenancy.Errorf(ErrNotAvailable, "broker %d does not answer", broker)
	}
	if a.Refusal == 0 {
		return a.Reply, nil
	}
	if a.Refusal < 0 || a.Refusal > len(refusals) {
		a.Refusal = 1
	}
	return a.Reply, tenancy.Errorf(refusals[a.Refusal-1], "%s", a.Message)
}

// A groupRef names a group between brokers. The ID is bytes, which JSON leaves as they are.
type groupRef struct {
	Namespace tenancy.NamespaceID `json:"namespace"`
	Group     []byte              `json:"group"`
}

// ask calls whichever broker keeps a group's state, until that decides or the context ends.
func (m method[Request, Reply]) ask(ctx context.Context, s *Service, of groupRef, request Request) (reply Reply, err error) {
	for delay := minRetryDelay; ; delay = min(2*delay, maxRetryDelay) {
		var broker cluster.NodeID
		if _, broker, err = s.topic.Find(ctx, of.Namespace, string(of.Group)); err != nil {
			err = fmt.Errorf("%w: %s", ErrNotAvailable, err.Error())
		} else {
			reply, err = m.call(ctx, s, broker, callTimeout, request)
		}
		if !errors.Is(err, ErrNotAvailable) || !statelog.Pause(ctx, delay) {
			return reply, err
		}
	}
}

// shardOf returns a group's shard, if it is on this broker.
func (s *Service) shardOf(of groupRef) (*shard, error) {
	topic, found := s.options.Cluster.Topic(of.Namespace, cluster.ShareStateTopic)
	if !found {
		return nil, errNotKeeper
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	if sh := s.shards[statelog.PartitionOf(topic, string(of.Group))]; sh != nil {
		return sh, nil
	}
	return nil, errNotKeeper
}

// inShard serves an event in a group's shard.
func (s *Service) inShard(ctx context.Context, of groupRef, event func(*shard) error) error {
	sh, err := s.shardOf(of)
	if err != nil {
		return err
	}
	return sh.serve(ctx, func() error { return event(sh) })
}

// byOwner sorts the places of partitions in a list by the brokers that own them.
func (s *Service) byOwner(ids []cluster.PartitionID) map[cluster.NodeID][]int {
	places := map[cluster.NodeID][]int{}
	for i, id := range ids {
		if owner, owned := s.options.Cluster.Owner(id); owned && owner.Broker != cluster.NoNode {
			places[owner.Broker] = append(places[owner.Broker], i)
		}
	}
	return places
}

func pick[T any](all []T, places []int) []T {
	picked := make([]T, len(places))
	for i, place := range places {
		picked[i] = all[place]
	}
	return picked
}
