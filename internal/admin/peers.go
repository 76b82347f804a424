package admin

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/peer"
)

const (
	methodSync   = "admin.sync.v1"
	methodSeen   = "admin.seen.v1"
	methodStatus = "admin.status.v1"

	// peerTimeout is how long a request waits for a cache or a broker before it goes on without.
	peerTimeout = 2 * time.Second
)

func (a *api) servePeers() {
	peer.Handle(a.PeerServer, methodSync, a.syncCaches)
	peer.Handle(a.PeerServer, methodSeen, a.seenHere)
	peer.Handle(a.PeerServer, methodStatus, a.statusHere)
}

func (a *api) syncCaches(ctx context.Context, _ nothing) (nothing, error) {
	var group errgroup.Group
	for _, sync := range []func(context.Context) error{a.Tenancy.Sync, a.Cluster.Sync, a.Stores.Sync} {
		group.Go(func() error { return sync(ctx) })
	}
	if a.Access != nil {
		group.Go(func() error { return a.Access.Sync(ctx) })
	}
	if a.Geo != nil {
		group.Go(func() error { return a.Geo.Sync(ctx) })
	}
	return nothing{}, group.Wait()
}

// catchUp is best effort: without the metadata store, an operator needs the cached view all the more.
// Changes do not depend on it, since each is checked against the store when it commits.
func (a *api) catchUp(ctx context.Context) {
	if !a.Store.Available() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	if _, err := a.syncCaches(ctx, nothing{}); err != nil {
		a.log.Debug().Err(err).Msg("answering from caches that may be behind")
	}
}

// spread has every broker apply the latest changes, and returns a warning for each that did not.
func (a *api) spread(ctx context.Context) (warnings []string) {
	for _, answer := range askBrokers(ctx, a, methodSync, a.syncCaches) {
		if answer.err != nil {
			// The cause may name a node's address, which is not for tenants.
			a.log.Warn().Err(answer.err).Int32("broker", answer.broker).Msg("a broker did not confirm a change")
			warnings = append(warnings, fmt.Sprintf("broker %d did not confirm the change, and will apply it when it catches up", answer.broker))
		}
	}
	return warnings
}

type answer[T any] struct {
	broker cluster.NodeID
	value  T
	err    error
}

// askBrokers calls a method on all serving brokers at once, and on this one directly.
func askBrokers[T any](ctx context.Context, a *api, method string, here func(context.Context, nothing) (T, error)) []*answer[T] {
	ctx, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	var answers []*answer[T]
	var group sync.WaitGroup
	for _, node := range a.Cluster.Nodes() {
		if !node.Roles.Broker || !serving(node) {
			continue
		}
		result := &answer[T]{broker: node.ID}
		answers = append(answers, result)
		group.Go(func() {
			if node.ID == a.Cluster.Self().ID {
				result.value, result.err = here(ctx, nothing{})
			} else {
				result.err = a.Peers.Call(ctx, node.PeerAddr, method, nothing{}, &result.value)
			}
		})
	}
	group.Wait()
	return answers
}

func serving(node cluster.NodeStatus) bool {
	return node.State == cluster.NodeLive || node.State == cluster.NodeLeaving
}
