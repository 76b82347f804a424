package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/terrace/terrace/internal/peer"
)

// A Method is a call that brokers answer. A broker that asks itself uses no network.
type Method[Request, Reply any] struct {
	cluster *Cluster
	name    string
	answer  func(context.Context, Request) (Reply, error)
}

// NewMethod starts to answer, if this node is a broker. The name holds the version of the messages.
func NewMethod[Request, Reply any](
	c *Cluster, server *peer.Server, name string, answer func(context.Context, Request) (Reply, error),
) *Method[Request, Reply] {
	if c.self.Roles.Broker {
		peer.Handle(server, name, answer)
	}
	return &Method[Request, Reply]{c, name, answer}
}

// Ask calls one broker, once.
func (m *Method[Request, Reply]) Ask(ctx context.Context, broker NodeID, request Request) (reply Reply, err error) {
	node, serves := m.cluster.Broker(broker)
	switch {
	case !serves:
		return reply, errors.New("no live broker is in charge of it")
	case broker == m.cluster.self.ID:
		return m.answer(ctx, request)
	}
	err = m.cluster.peers.Call(ctx, node.PeerAddr, m.name, request, &reply)
	return reply, err
}

// AskOwner calls the broker that owns a partition.
func (m *Method[Request, Reply]) AskOwner(ctx context.Context, partition PartitionID, request Request) (Reply, error) {
	owner, owned := m.cluster.Owner(partition)
	if !owned {
		owner.Broker = NoNode
	}
	return m.Ask(ctx, owner.Broker, request)
}

// AskAll calls all brokers at once. It returns the replies of those that gave one, and the errors of the others.
func (m *Method[Request, Reply]) AskAll(ctx context.Context, request Request) (replies []Reply, failures error) {
	var (
		asking sync.WaitGroup
		mu     sync.Mutex
	)
	for _, broker := range m.cluster.Brokers() {
		asking.Go(func() {
			reply, err := m.Ask(ctx, broker.ID, request)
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
