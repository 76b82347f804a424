// Package geo replicates namespaces between clusters: all but the records themselves, which
// package stream moves over the connections that this one makes.
//
// Both sides check a namespace's policies before either says anything of it. The controller of each
// cluster then polls the others for the namespace's state, topics, schemas and group offsets, and
// nothing that it hears deletes a topic. A change of a remote or of a role is durable in the metadata
// store when its call returns. The rest is worked out again after a crash. Everything is safe for
// concurrent use.
//
// The decisions (state, planTopic, fairShare) do no I/O.
package geo

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/terrace/terrace/internal/certs"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/geo/stream"
	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/peer"
	"github.com/terrace/terrace/internal/schemas"
	"github.com/terrace/terrace/internal/shares"
	"github.com/terrace/terrace/internal/txn"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/access"
	"github.com/terrace/terrace/tenancy/groupconfig"
)

const (
	// tickInterval is how soon a change of policies or topics is acted on.
	tickInterval = 200 * time.Millisecond
	// askTimeout bounds a question to this cluster's brokers, whose answer can be done without.
	askTimeout = 3 * time.Second
)

// Options configure a Service.
type Options struct {
	Store    meta.Store
	Identity meta.Identity
	Tenancy  *tenancy.Registry
	Cluster  *cluster.Cluster
	Schemas  *schemas.Service
	Peers    *peer.Server
	// DialPeer reaches this cluster's nodes, and DialRemote another's. Nil means TCP.
	DialPeer, DialRemote peer.DialFunc
	Keyring              *certs.Keyring // Nil without certificates: a remote is then known by its name alone.
	Audit                *access.Audit  // May be nil.

	// These are a broker's, and are left out on any other node.
	Partitions   *partition.Manager
	Groups       *groups.Service
	Shares       *shares.Service
	GroupConfigs *groupconfig.Registry
	Transactions *txn.Service
	Admit        func(*tenancy.Namespace, int) (time.Duration, error)
	MemoryBytes  int64

	Log     zerolog.Logger
	Metrics prometheus.Registerer
}

// Service is one node's part in replication.
type Service struct {
	options        Options
	self           string
	log, sparseLog zerolog.Logger

	remotes  remotes
	follower *meta.Follower
	records  *stream.Service // Nil on a node that is no broker.
	methods  methods
	rates    *rates
	events   chan stream.Event

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup

	mu      sync.Mutex
	links   map[stream.Link]*link // Empty unless this node is the controller.
	streams map[*guarded]struct{}
}

// methods are what the nodes of one cluster ask of its brokers.
type methods struct {
	news      *cluster.Method[stream.Link, struct{}]
	edited    *cluster.Method[tenancy.NamespaceID, struct{}]
	pull      *cluster.Method[stream.Link, struct{}]
	reports   *cluster.Method[reportsRequest, []report]
	drained   *cluster.Method[stream.Link, drainage]
	configs   *cluster.Method[configsRequest, configsReply]
	digest    *cluster.Method[shardRequest, groups.Digest]
	committed *cluster.Method[shardRequest, committedPage]
	consumed  *cluster.Method[[]position, []*partition.Progress]
	translate *cluster.Method[[]position, []*translation]
	follow    *cluster.Method[followRequest, followReply]
	rewind    *cluster.Method[rewindRequest, struct{}]
}

// Open loads the remotes and starts to replicate. The context bounds only the call.
func Open(ctx context.Context, options Options) (*Service, error) {
	s := &Service{
		options: options, self: options.Identity.Name, log: options.Log,
		sparseLog: options.Log.Sample(&zerolog.BurstSampler{Burst: 5, Period: time.Minute}),
		events:    make(chan stream.Event, maxQueuedEvents),
		links:     map[stream.Link]*link{}, streams: map[*guarded]struct{}{},
	}
	s.ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	s.remotes.connect = s.connect
	var err error
	if s.follower, err = meta.Follow(ctx, options.Store, remotesPrefix, &s.remotes, s.log); err != nil {
		s.stop()
		return nil, fmt.Errorf("loading the remotes: %w", err)
	}
	options.Schemas.SetGate(s.gateSchemas)
	// The records may call back before they are returned, and other brokers as soon as a method is served.
	ready := make(chan struct{})
	defer close(ready)
	if options.Partitions != nil {
		s.startRecords(ready)
	}
	s.serveMethods()
	options.Schemas.SetNotice(s.schemasChanged)
	s.running.Go(func() { s.everyTick(s.closeForbidden) })
	if s.records != nil {
		s.options.Peers.HandleStream(relayService, s.acceptRelay)
		s.running.Go(s.lead)
		s.running.Go(s.keepEvents)
		s.running.Go(func() { s.everyTick(s.rates.tick) })
		if options.Metrics != nil {
			options.Metrics.MustRegister(collector{s})
		}
	}
	return s, nil
}

func (s *Service) serveMethods() {
	c, server := s.options.Cluster, s.options.Peers
	s.methods = methods{
		news:      cluster.NewMethod(c, server, "geo.news.v1", s.answerNews),
		edited:    cluster.NewMethod(c, server, "geo.edited.v1", s.answerEdited),
		pull:      cluster.NewMethod(c, server, "geo.pull.v1", s.answerPull),
		reports:   cluster.NewMethod(c, server, "geo.reports.v1", s.answerReports),
		drained:   cluster.NewMethod(c, server, "geo.drained.v1", s.answerDrained),
		configs:   cluster.NewMethod(c, server, "geo.configs.v1", s.answerConfigs),
		digest:    cluster.NewMethod(c, server, "geo.digest.v1", s.answerDigest),
		committed: cluster.NewMethod(c, server, "geo.committed.v1", s.answerCommitted),
		consumed:  cluster.NewMethod(c, server, "geo.consumed.v1", s.answerConsumed),
		translate: cluster.NewMethod(c, server, "geo.translate.v1", s.answerTranslate),
		follow:    cluster.NewMethod(c, server, "geo.follow.v1", s.answerFollow),
		rewind:    cluster.NewMethod(c, server, "geo.rewind.v1", s.answerRewind),
	}
}

// Close ends every stream and request, and waits for its goroutines.
func (s *Service) Close() {
	s.mu.Lock()
	s.stop()
	s.mu.Unlock()
	if s.records != nil {
		s.records.Close()
	}
	s.running.Wait()
	if s.rates != nil {
		s.rates.exchange.Close()
	}
	s.follower.Close()
	for _, c := range s.remotes.all() {
		c.close()
	}
}

// enter makes Close wait for a caller, unless it has begun.
func (s *Service) enter() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return false
	}
	s.running.Add(1)
	return true
}

func (s *Service) everyTick(do func()) {
	for pause(s.ctx, tickInterval) {
		do()
	}
}

// pause reports whether the context has outlived the wait.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

func (s *Service) gateSchemas(n *tenancy.Namespace) error {
	switch state := n.Geo(); {
	case state.Passive():
		return tenancy.Errorf(cluster.ErrReadOnly, "namespace %s is a passive copy here: change its schemas in cluster %s", n, state.Writer())
	case state == nil && replicated(s.self, n.Policy.Geo): // It has no IDs of its own yet.
		return tenancy.Errorf(cluster.ErrReadOnly, "namespace %s is just starting to be replicated: try again", n)
	}
	return nil
}

// update stores what decide makes of a replicated namespace's state, and returns the namespace
// after that. It costs no I/O when nothing changes.
func (s *Service) update(
	ctx context.Context, id tenancy.NamespaceID, decide func(*tenancy.GeoState) (*tenancy.GeoState, error),
) (*tenancy.Namespace, error) {
	next := func(n *tenancy.Namespace) (*tenancy.GeoState, error) {
		if state := viewOf(s.self, n).settle(); state != nil {
			return decide(state)
		}
		return nil, nil
	}
	before, found := s.options.Tenancy.Namespace(id)
	if !found || before.Deleted {
		return nil, errNotShared
	}
	n := before
	if state, err := next(n); err != nil || !n.HasGeo(state) {
		if err := s.options.Tenancy.SetGeo(ctx, id, next); err != nil {
			return nil, err
		}
		n, found = s.options.Tenancy.Namespace(id)
	}
	if !found || n.Geo() == nil {
		return nil, errNotShared
	}
	return n, nil
}

func unchanged(state *tenancy.GeoState) (*tenancy.GeoState, error) { return state, nil }

// hear takes in what a remote says of a namespace.
func (s *Service) hear(ctx context.Context, before *tenancy.Namespace, remote string, heard greeting) (*tenancy.Namespace, error) {
	n, err := s.update(ctx, before.ID, func(state *tenancy.GeoState) (*tenancy.GeoState, error) { return merge(state, remote, heard) })
	if err != nil {
		return nil, err
	}
	if !s.consents(n, remote) {
		return nil, errNotShared
	}
	if was, is := before.Geo(), n.Geo(); was != nil && was.Primary != is.Primary {
		s.audit(remote, "the primary of %s is %s, in term %d", n, is.Primary, is.Term.Number)
	} else if was != nil && was.Version != is.Version && is.Author != s.self {
		s.audit(remote, "%s takes the settings of cluster %s", n, is.Author)
	}
	return n, nil
}

func (s *Service) greeting(n *tenancy.Namespace) greeting {
	return greeting{n.Geo().GeoShared, tenancy.GeoPeer{Producers: s.options.Identity.ProducerIncarnation, Allowed: n.Policy.Geo.AllowedClusters}}
}
