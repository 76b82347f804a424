// Package node starts and stops the roles of one process, and is the only place where the other
// packages are wired together. All that it stores itself is which node has the local store, and
// marks on a node that has had a bookie, or that another cluster has claimed.
package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/rs/zerolog"

	"github.com/terrace/terrace/internal/certs"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/peer"
	"github.com/terrace/terrace/internal/vfs"
)

// handoverTimeout bounds the wait for other brokers to take this one's partitions.
const handoverTimeout = 15 * time.Second

var (
	errStarting = errors.New("starting")
	errStopping = errors.New("stopping")
	errCutOff   = errors.New("cut off from the cluster")
)

// Node is a running process. Its methods are safe for concurrent use.
type Node struct {
	config  Config
	log     zerolog.Logger
	metrics *prometheus.Registry
	memory  budget

	self     cluster.Node
	keyring  *certs.Keyring // Nil without --certs-dir.
	dial     peer.DialFunc  // To other nodes, with TLS if there is a keyring.
	vacancy  vacancy
	sockets  boundSockets
	peers    *peer.Server
	caller   *peer.Caller
	metadata *metadata
	identity meta.Identity
	cluster  *cluster.Cluster

	started, stopping atomic.Bool
	failed            chan error
	goroutines        sync.WaitGroup
	closers           []func() // Called last first.
	stopOnce          sync.Once
	stopErr           error
}

// Start returns once the node serves. It waits, until the context ends, for a cluster that is
// still coming up.
func Start(ctx context.Context, config Config, log zerolog.Logger) (*Node, error) {
	if err := config.complete(); err != nil {
		return nil, err
	}
	if err := config.CheckDirs(vfs.OS{}); err != nil {
		return nil, err
	}
	n := &Node{
		config: config, log: log, metrics: prometheus.NewRegistry(), memory: divide(config.MemoryLimit()),
		self:   cluster.Node{ID: config.NodeID, Roles: config.Roles, Rack: config.Rack, Pool: config.Pool},
		failed: make(chan error, 1),
	}
	n.metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	if err := n.start(ctx); err != nil {
		return nil, errors.Join(err, n.Stop())
	}
	n.metrics.MustRegister(memberMetrics{n.metadata})
	n.runUntilStop(n.claimAbsentNodes)
	n.started.Store(true)
	log.Info().Int32("node", n.self.ID).Stringer("roles", n.self.Roles).Str("kafka", n.self.Listeners[cluster.DefaultListener]).
		Str("http", n.self.HTTPAddr).Str("peer", n.self.PeerAddr).Str("data", config.DataDir).Msg("serving")
	return n, nil
}

// Self describes the node, with the addresses at which it can be reached.
func (n *Node) Self() cluster.Node { return n.self }

// Failed receives the reason if the node cannot go on. The caller then stops it.
func (n *Node) Failed() <-chan error { return n.failed }

// Stop hands the partitions over to other brokers, if there are any, and then ends every role.
func (n *Node) Stop() error {
	n.stopOnce.Do(func() {
		n.stopping.Store(true)
		if n.started.Load() {
			n.log.Info().Msg("stopping")
			ctx, cancel := context.WithTimeout(context.Background(), handoverTimeout)
			defer cancel()
			if err := n.cluster.Handover(ctx); err != nil {
				n.log.Warn().Err(err).Msg("stopping without a handover: other brokers will take the partitions as after a crash")
			}
		}
		for _, closeOne := range slices.Backward(n.closers) {
			closeOne()
		}
		n.goroutines.Wait()
	})
	return n.stopErr
}

func (n *Node) onStop(closeOne func()) { n.closers = append(n.closers, closeOne) }

// run owns a goroutine that a closer ends. An error from it fails the node.
func (n *Node) run(task func() error) {
	n.goroutines.Go(func() {
		if err := task(); err != nil && !n.stopping.Load() {
			select {
			case n.failed <- err:
			default:
			}
		}
	})
}

// runUntilStop is run for a task that a context ends.
func (n *Node) runUntilStop(task func(context.Context) error) {
	ctx, cancel := context.WithCancel(context.Background())
	n.onStop(cancel)
	n.run(func() error { return task(ctx) })
}

// call runs a method on another node.
func (n *Node) call(ctx context.Context, id cluster.NodeID, method string, request, response any) error {
	target, known := n.cluster.Node(id)
	if !known {
		return fmt.Errorf("there is no node %d: `terrace cluster status` lists those that have joined", id)
	}
	return n.caller.Call(ctx, target.PeerAddr, method, request, response)
}

// ready holds while etcd is away for everyone, because open partitions go on working.
func (n *Node) ready() error {
	switch {
	case n.stopping.Load():
		return errStopping
	case !n.started.Load():
		return errStarting
	case !n.cluster.Current():
		return errCutOff
	}
	return nil
}
