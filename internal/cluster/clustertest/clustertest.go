// Package clustertest runs the nodes of a cluster in one test, over an in-memory store and
// network. It opens no socket, and works in a testing/synctest bubble. Its functions are for the
// test's own goroutine, and the test's end closes everything.
package clustertest

import (
	"context"
	"fmt"
	"net"
	"sync"
	"testing"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/meta/metatest"
	"github.com/terrace/terrace/internal/peer"
	"github.com/terrace/terrace/internal/peer/peertest"
	"github.com/terrace/terrace/tenancy"
)

// Cluster is what the nodes share.
type Cluster struct {
	Store    *metatest.Store
	Identity meta.Identity
	Network  *peertest.Network
	// Nodes holds the latest run of each node, in the order in which they were first added.
	Nodes []*Node

	t  testing.TB
	mu sync.Mutex
	// cuts holds the pairs of peer addresses, caller first, between which calls get no answer.
	cuts map[[2]string]bool
}

// Node is one run of one node. It is open, and the test calls Start if it wants hooks.
type Node struct {
	*cluster.Cluster
	Store   *metatest.Store // Its own client, which can be made unavailable alone.
	Tenancy *tenancy.Registry
	Server  *peer.Server
	Caller  *peer.Caller
	// Kill ends the node with no handover. Its address then refuses connections.
	Kill func()
}

// New starts that many brokers, with IDs from 1, and returns once each knows all the others.
func New(t testing.TB, brokers int) *Cluster {
	t.Helper()
	c := &Cluster{Store: metatest.NewStore(), Network: &peertest.Network{}, t: t, cuts: map[[2]string]bool{}}
	var err error
	if c.Identity, err = meta.Found(t.Context(), c.Store, "local"); err != nil {
		t.Fatal(err)
	}
	for id := range cluster.NodeID(brokers) {
		c.Add(Broker(id + 1))
	}
	c.Sync()
	return c
}

// Broker describes a node that has every role, with made-up addresses.
func Broker(id cluster.NodeID) cluster.Node {
	host := fmt.Sprintf("node%d.test", id)
	return cluster.Node{
		ID:        id,
		Roles:     cluster.Roles{Broker: true, Bookie: true, Meta: true},
		PeerAddr:  net.JoinHostPort(host, "3181"),
		HTTPAddr:  net.JoinHostPort(host, "9680"),
		Listeners: map[string]string{cluster.DefaultListener: net.JoinHostPort(host, "9092")},
	}
}

// Add starts a node, or starts again one that was killed.
func (c *Cluster) Add(self cluster.Node) *Node {
	c.t.Helper()
	node, err := c.TryAdd(self)
	if err != nil {
		c.t.Fatal(err)
	}
	return node
}

// TryAdd is Add for a node that may be refused.
func (c *Cluster) TryAdd(self cluster.Node) (*Node, error) {
	ctx, id := c.t.Context(), c.Identity.ClusterID
	node := &Node{Store: c.Store.Client()}
	var err error
	if node.Tenancy, err = tenancy.Open(ctx, tenancy.Options{Store: node.Store, ClusterID: id}); err != nil {
		return nil, err
	}
	node.Server = peer.NewServer(peer.ServerOptions{Cluster: id})
	node.Caller = peer.NewCaller(peer.CallerOptions{Cluster: id, Dial: c.Network.Dial})
	listener := c.Network.Listen(self.PeerAddr)
	var serving sync.WaitGroup
	serving.Go(func() { _ = node.Server.Serve(listener) }) // It fails only by being closed.
	node.Kill = sync.OnceFunc(func() {
		if node.Cluster != nil {
			node.Close()
		}
		_ = listener.Close()
		node.Server.Close()
		serving.Wait()
		node.Caller.Close()
		node.Tenancy.Close()
	})
	c.t.Cleanup(node.Kill)

	node.Cluster, err = cluster.Open(ctx, cluster.Options{
		Store: node.Store, Identity: c.Identity, Self: self, Tenancy: node.Tenancy,
		Peers: cuttable{c, self.PeerAddr, node.Caller}, PeerServer: node.Server,
	})
	if err != nil {
		node.Kill()
		return nil, err
	}
	for i, other := range c.Nodes {
		if other.Self().ID == self.ID {
			c.Nodes[i] = node
			return node, nil
		}
	}
	c.Nodes = append(c.Nodes, node)
	return node, nil
}

// Sync brings the caches of all running nodes that reach the store up to date.
func (c *Cluster) Sync() {
	for _, node := range c.Nodes {
		if node.Store.Available() {
			// A node that was killed has no cache to bring up to date.
			_ = node.Tenancy.Sync(c.t.Context())
			_ = node.Sync(c.t.Context())
		}
	}
}

// Cut with true leaves the heartbeats of one node to another unanswered. The other direction stays.
func (c *Cluster) Cut(from, to *Node, cut bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cuts[[2]string{from.Self().PeerAddr, to.Self().PeerAddr}] = cut
}

type cuttable struct {
	cluster *Cluster
	from    string
	caller  *peer.Caller
}

func (c cuttable) Call(ctx context.Context, addr, method string, request, response any) error {
	c.cluster.mu.Lock()
	cut := c.cluster.cuts[[2]string{c.from, addr}]
	c.cluster.mu.Unlock()
	if cut {
		ctx, cancel := context.WithTimeout(ctx, peer.SilenceTimeout)
		defer cancel()
		<-ctx.Done()
		return peer.ErrSilent
	}
	return c.caller.Call(ctx, addr, method, request, response)
}
