package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/terrace/terrace/internal/meta"
)

const (
	// twinTimeout is how long a starting node waits to hear from its predecessor at another address.
	twinTimeout = time.Second
	// verdictLifetime bounds the attempt to record a verdict, which grows stale while etcd is away.
	verdictLifetime = 2 * time.Second
	// retryInterval is how soon a decision is looked at again when nothing has changed.
	retryInterval = 250 * time.Millisecond
)

// Self returns this node.
func (c *Cluster) Self() Node { return c.self.Node }

// Brokers returns the brokers that serve clients, by ID. All nodes agree on them.
func (c *Cluster) Brokers() (brokers []Node) {
	c.view.read(func(s *state) { brokers = slices.Clone(s.brokers) })
	return brokers
}

// Broker returns a broker that Brokers lists.
func (c *Cluster) Broker(id NodeID) (node Node, ok bool) {
	c.view.read(func(s *state) {
		if m := s.nodes[id]; m.Roles.Broker && m.State.serving() {
			node, ok = m.Node, true
		}
	})
	return node, ok
}

// Node returns a node of any role and in any state.
func (c *Cluster) Node(id NodeID) (node Node, ok bool) {
	c.view.read(func(s *state) { node, ok = s.nodes[id].Node, s.nodes[id].revision != 0 })
	return node, ok
}

// Nodes returns every node that has registered, by ID.
func (c *Cluster) Nodes() (nodes []NodeStatus) {
	c.view.read(func(s *state) {
		for _, m := range s.members() {
			nodes = append(nodes, NodeStatus{m.Node, m.State, s.ledBy(m.claim()), s.load[m.ID]})
		}
	})
	return nodes
}

// Controller returns the broker that assigns partitions, or NoNode while the role is vacant.
func (c *Cluster) Controller() NodeID {
	id := NoNode
	c.view.read(func(s *state) {
		if holder, held := s.holder(); held {
			id = holder.ID
		}
	})
	return id
}

// Superseded is closed when another process has registered under this node's ID, or the node was
// forgotten. Its partitions are then released, and the process should stop.
func (c *Cluster) Superseded() <-chan struct{} { return c.replaced }

func (c *Cluster) superseded() bool {
	select {
	case <-c.replaced:
		return true
	default:
		return false
	}
}

// ForgetNode removes the record of a node that is down or stopped. It returns if it starts again.
func (c *Cluster) ForgetNode(ctx context.Context, id NodeID) error {
	return c.change(ctx, func() (meta.Txn, error) {
		var node member
		c.view.read(func(s *state) { node = s.nodes[id] })
		switch {
		case node.revision == 0:
			return meta.Txn{}, fmt.Errorf("the cluster has no node %d", id)
		case node.State.serving():
			return meta.Txn{}, fmt.Errorf("node %d is %s: stop it first", id, node.State)
		}
		return meta.Txn{If: []meta.Cond{node.unchanged()}, Then: []meta.Op{meta.Delete(nodeKey(id))}}, nil
	})
}

// Handover moves this broker's partitions, and the controller's role, to other brokers, and takes
// it off the list of brokers. It returns at once if there is no other live broker, and gives up
// when etcd is away.
func (c *Cluster) Handover(ctx context.Context) error {
	for {
		var txn meta.Txn
		var last bool
		changed := c.view.read(func(s *state) { txn, last = nextHandoverStep(s, c.self.claim()) })
		if last {
			return c.view.await(ctx, func(*state) bool { return true }) // The hooks may be a moment behind.
		}
		if !c.store.Available() {
			return errors.New("cannot hand partitions over: etcd is away")
		}
		err := c.attempt(ctx, txn)
		if ctx.Err() != nil {
			return fmt.Errorf("handing partitions over: %w", ctx.Err())
		}
		if err != nil {
			c.log.Debug().Err(err).Msg("a step of the handover failed")
		}
		select {
		case <-changed:
		case <-time.After(retryInterval):
		case <-ctx.Done():
		}
	}
}

// join registers this process, unless another that has its ID still answers.
func (c *Cluster) join(ctx context.Context) error {
	return c.change(ctx, func() (txn meta.Txn, err error) {
		var previous member
		c.view.read(func(s *state) { previous, txn = s.nodes[c.self.ID], register(s, c.self) })
		// Two processes cannot hold one address, so a plain restart has nobody to ask.
		if previous.revision == 0 || previous.PeerAddr == c.self.PeerAddr || previous.State == NodeStopped {
			return txn, nil
		}
		ctx, cancel := context.WithTimeout(ctx, twinTimeout)
		defer cancel()
		if result := c.sendHeartbeat(ctx, previous); result == contactAnswered || result == contactCutOff {
			return txn, fmt.Errorf("%w: node %d is running at %s; stop it, or give this node another --node-id",
				ErrNodeIDTaken, previous.ID, previous.PeerAddr)
		}
		return txn, nil
	})
}

// runElection watches the nodes that this one must, and acts on what it finds.
func (c *Cluster) runElection(ctx context.Context) {
	e := election{self: c.self.claim()}
	startWatch := func(w *watch) {
		var watchCtx context.Context
		watchCtx, w.stop = context.WithCancel(ctx)
		c.running.Go(func() { c.watch(watchCtx, w) })
	}
	defer c.monitor.retarget(nil, startWatch)
	for ctx.Err() == nil {
		var targets map[NodeID]member
		var registered bool
		changed := c.view.read(func(s *state) {
			targets, registered = e.targets(s), s.nodes[c.self.ID].Instance == c.self.Instance
		})
		if !registered {
			c.log.Error().Msg("another process has taken this node's ID, or the node was forgotten")
			close(c.replaced)
			return
		}
		judgements := c.monitor.retarget(targets, startWatch)
		var next decision
		c.view.read(func(s *state) { next = e.decide(s, judgements, time.Now()) })
		c.carryOut(ctx, next)

		var again <-chan time.Time
		if len(targets) > 0 || len(next.Then) > 0 {
			again = time.After(retryInterval)
		}
		select {
		case <-changed:
		case <-c.monitor.changed:
		case <-again:
		case <-ctx.Done():
		}
	}
}

func (c *Cluster) carryOut(ctx context.Context, d decision) {
	switch err := c.attempt(ctx, d.Txn); {
	case err != nil:
		c.log.Debug().Err(err).Str("change", d.what).Msg("a change of membership was not made")
	case d.what != "":
		c.metrics.membershipChanges.Inc()
		c.log.Warn().Int32("about_node", d.node).Msg(d.what)
	}
}

func (c *Cluster) attempt(ctx context.Context, txn meta.Txn) error {
	if len(txn.Then) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, verdictLifetime)
	defer cancel()
	return c.commit(ctx, txn)
}
