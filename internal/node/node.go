// Package node starts and stops the roles of one process, and is the only place where the other
// packages are wired together. It keeps nothing durable of its own.
package node

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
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

// boundSockets are bound before anything else starts, so that a taken port is reported at once.
type boundSockets struct {
	http, peer net.Listener
	kafka      map[string]net.Listener
}

// Start returns once the node serves. It waits, until the context ends, for a cluster that is
// still coming up.
func Start(ctx context.Context, config Config, log zerolog.Logger) (*Node, error) {
	if err := config.complete(); err != nil {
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

func (n *Node) listen() (err error) {
	if err := n.openKeyring(); err != nil {
		return err
	}
	if n.sockets.http, n.self.HTTPAddr, err = n.bind("--http-addr", n.config.HTTP, maxHTTPConnections, (*certs.Keyring).Server); err != nil {
		return err
	}
	if n.sockets.peer, n.self.PeerAddr, err = n.bind("--peer-addr", n.config.Peer, ownLimit, (*certs.Keyring).NodeServer); err != nil {
		return err
	}
	if !n.config.Roles.Broker {
		return nil
	}
	n.sockets.kafka, n.self.Listeners = map[string]net.Listener{}, map[string]string{}
	for _, l := range n.config.Kafka {
		if n.sockets.kafka[l.Name], n.self.Listeners[l.Name], err = n.bind(l.kafkaFlag(), l, ownLimit, (*certs.Keyring).Server); err != nil {
			return err
		}
		n.warnOfListener(l)
	}
	return nil
}

// bind leaves a TLS handshake to the connection's first read, so a slow one delays no other.
func (n *Node) bind(flag string, l Listener, maxConnections int, settings func(*certs.Keyring) *tls.Config) (
	socket net.Listener, advertised string, err error,
) {
	if socket, err = net.Listen("tcp", l.Addr); err != nil {
		return nil, "", fmt.Errorf("%s: %w", flag, err)
	}
	var secure *tls.Config
	if encrypted, _ := n.config.protection(l); encrypted {
		secure = settings(n.keyring)
	}
	socket = dress(socket, maxConnections, secure)
	n.onStop(func() { _ = socket.Close() }) // Its server has usually closed it.
	advertised, err = l.advertised(socket.Addr().String())
	return socket, advertised, err
}
