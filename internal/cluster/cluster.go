// Package cluster knows which nodes there are, which topics, and which broker owns each partition.
//
// All of that is in etcd, and every node reads it from a cache that a watch keeps. A method that
// takes a context and returns nil has made its change durable, and this node's cache shows it.
// Methods that take no context never wait for etcd. Everything is safe for concurrent use.
//
// One broker holds the role of controller, which it took by compare-and-swap and which guards all
// its writes. It marks nodes down and live by direct heartbeats, gives each partition a broker and
// a rising epoch, and evens out counts and traffic. Failure detection is quick and may be wrong:
// an owner's safety comes from Guard and from fencing its ledger, never from being believed alive.
//
// The decisions (state, catalogue, placement, pools, traffic, detector, election, duties) do no I/O.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/peer"
	"github.com/terrace/terrace/tenancy"
)

const (
	// catalogueLines is how many namespaces can have their topics changed at once through one node.
	catalogueLines = 64
	// producerIDBlock is how many producer IDs a broker reserves at once.
	producerIDBlock = 1000
	// errorLogInterval thins out an error that every task of a pass would log.
	errorLogInterval = 10 * time.Second
)

// Caller calls other nodes. A *peer.Caller is one.
type Caller interface {
	Call(ctx context.Context, addr, method string, request, response any) error
}

// Options configure a Cluster. All but Log and Metrics are required.
type Options struct {
	Store    meta.Store
	Identity meta.Identity
	Self     Node
	Tenancy  *tenancy.Registry
	Peers    Caller
	// PeerServer should be serving at Self.PeerAddr already, or the node may be marked down.
	PeerServer *peer.Server
	Log        zerolog.Logger
	Metrics    prometheus.Registerer
}

// Cluster is one node's part in the cluster.
type Cluster struct {
	store          meta.Store
	identity       meta.Identity
	self           nodeRecord
	tenancy        *tenancy.Registry
	peers          Caller
	log, sparseLog zerolog.Logger
	metrics        metrics

	view           *view
	follower       *meta.Follower
	monitor        *monitor
	news           news
	loadReport     atomic.Pointer[loadReport]
	metadataGate   atomic.Pointer[MetadataGate]
	producerIDs    *meta.Sequence
	catalogueTurns [catalogueLines]chan struct{}

	// The hooks are set before started is closed.
	leadHook    func(context.Context)
	trafficHook func() map[PartitionID]int64

	started  chan struct{}
	replaced chan struct{}
	stop     context.CancelFunc
	running  sync.WaitGroup
}

// Open registers this node as live, and returns once its cache is loaded. A broker that restarts
// before it is marked down keeps its partitions. If a process with the same node ID answers at
// another address, the error is ErrNodeIDTaken. The context bounds only the call.
func Open(ctx context.Context, options Options) (*Cluster, error) {
	if options.Self.ID < 0 {
		return nil, fmt.Errorf("node ID %d is negative", options.Self.ID)
	}
	if options.Identity.ProducerIncarnation == 0 {
		return nil, errors.New("the cluster's identity is missing")
	}
	c := newCluster(options)
	var err error
	if c.follower, err = meta.Follow(ctx, c.store, keyPrefix, c.view, c.log); err != nil {
		return nil, err
	}
	peer.Handle(options.PeerServer, heartbeatMethod, c.answerHeartbeat)
	peer.Handle(options.PeerServer, witnessMethod, c.answerAsWitness)
	peer.Handle(options.PeerServer, loadMethod, c.answerSurvey)
	if err := c.join(ctx); err != nil {
		c.follower.Close()
		return nil, fmt.Errorf("registering node %d: %w", c.self.ID, err)
	}
	c.metrics = newMetrics(options.Metrics, c.view)
	ctx, c.stop = context.WithCancel(context.WithoutCancel(ctx))
	c.running.Go(func() { c.runElection(ctx) })
	c.running.Go(func() { c.runTerms(ctx) })
	c.running.Go(func() { c.runMeter(ctx) })
	return c, nil
}

func newCluster(options Options) *Cluster {
	self := nodeRecord{Node: options.Self, Instance: uuid.New()}
	c := &Cluster{
		store: options.Store, identity: options.Identity, self: self,
		tenancy: options.Tenancy, peers: options.Peers,
		log:         options.Log,
		sparseLog:   options.Log.Sample(&zerolog.BurstSampler{Burst: 1, Period: errorLogInterval}),
		view:        newView(self.claim()),
		monitor:     newMonitor(),
		producerIDs: meta.NewSequence(options.Store, producerSequenceKey, producerIDBlock),
		started:     make(chan struct{}),
		replaced:    make(chan struct{}),
	}
	for i := range c.catalogueTurns {
		c.catalogueTurns[i] = make(chan struct{}, 1)
	}
	return c
}

// Start installs the hooks, and announces the partitions that this broker owns before it returns.
// It is called at most once.
func (c *Cluster) Start(hooks Hooks) {
	c.view.setHooks(hooks)
	c.leadHook, c.trafficHook = hooks.Lead, hooks.Traffic
	close(c.started)
}

// Close returns once Lead and the other hooks have had their last call. It releases no partition,
// and writes nothing: call Handover first for that.
func (c *Cluster) Close() {
	c.stop()
	c.running.Wait()
	c.follower.Close()
}

// Sync returns once the cache shows all that was committed before the call.
func (c *Cluster) Sync(ctx context.Context) error { return c.follower.Sync(ctx) }

// Revision rises with every change of the nodes, the topics and their owners that the cache shows.
func (c *Cluster) Revision() meta.Revision { return c.view.revision() }

// change commits what plan makes of the cache, and waits until the cache shows it. The cache may
// be behind, so a conflict, a refusal or finding nothing to do leads to another try once it has
// caught up.
func (c *Cluster) change(ctx context.Context, plan func() (meta.Txn, error)) error {
	for fresh := false; ; fresh = true {
		txn, err := plan()
		if err == nil && len(txn.Then) > 0 {
			if err = c.commit(ctx, txn); !errors.Is(err, meta.ErrConflict) {
				return err
			}
		} else if fresh || !c.store.Available() {
			return err
		}
		if errors.Is(err, ErrUnknownNamespace) || errors.Is(err, ErrQuota) {
			if err := c.tenancy.Sync(ctx); err != nil {
				return err
			}
		}
		if err := c.Sync(ctx); err != nil {
			return err
		}
	}
}

// commit applies a transaction, and waits until the cache shows it.
func (c *Cluster) commit(ctx context.Context, txn meta.Txn) error {
	if len(txn.Then) == 0 {
		return nil
	}
	revision, err := c.store.Commit(ctx, txn)
	if err != nil {
		return err
	}
	return c.follower.Await(ctx, revision)
}
