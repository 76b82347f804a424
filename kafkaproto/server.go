// Package kafkaproto serves the Kafka protocol. It logs each connection in, where its
// listener requires that, and binds it to one namespace, which looks to the client like a
// cluster of its own.
//
// Requests take effect, and are answered, in the order of their connection. A
// Produce request is acknowledged only once its records are on the disks of an ack
// quorum. Whatever a client sends, it can close only its own connection. A Server
// is safe for concurrent use.
//
// The package is part of the Terrace server, and is not offered to other programs.
package kafkaproto

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/schemas"
	"github.com/terrace/terrace/internal/shares"
	"github.com/terrace/terrace/internal/sockets"
	"github.com/terrace/terrace/internal/txn"
	"github.com/terrace/terrace/internal/usage"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/access"
	"github.com/terrace/terrace/tenancy/acl"
	"github.com/terrace/terrace/tenancy/quota"
)

// acceptPause is the wait after a failed accept, as when no descriptor is left.
const acceptPause = 100 * time.Millisecond

// Options configure a Server.
type Options struct {
	Tenancy      *tenancy.Registry
	Cluster      *cluster.Cluster
	Partitions   *partition.Manager
	Groups       *groups.Service
	Transactions *txn.Service
	Shares       *shares.Service
	ACLs         *acl.Registry    // Nil has none.
	Quotas       *quota.Service   // Nil sets no rate or count quota.
	Storage      *usage.Guard     // Nil sets no storage quota.
	Audit        *access.Audit    // Nil keeps no audit log.
	Schemas      *schemas.Service // Nil refuses the batches of topics with schemas.validate.
	// Access has the users. It may be nil if no listener requires a login.
	Access        *access.Registry
	LoginRequired map[string]bool // By the listener's name.
	// SessionLifetime is how soon a client must repeat a SASL login. Zero leaves that to its credential.
	SessionLifetime time.Duration
	// MemoryBytes bounds the requests and replies in flight. Zero means 256 MiB.
	MemoryBytes int64
	Log         zerolog.Logger
	Metrics     prometheus.Registerer
}

// A Server answers Kafka clients on any number of listeners.
type Server struct {
	opts    Options
	apis    map[kmsg.Key]*api
	memory  *memory
	metrics *metrics
	// clientLog is for what clients can cause at will, and so is sampled.
	clientLog zerolog.Logger

	freshTenancy      *refresher
	freshCluster      *refresher
	freshAccess       *refresher
	freshGroupConfigs *refresher

	ctx     context.Context // Ends when Close begins.
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu        sync.Mutex
	listeners map[net.Listener]struct{}
	conns     map[*conn]struct{}
	// strangers are the connections that have yet to log in and be bound, by source, oldest first.
	strangers     map[string][]*conn
	strangerCount int
}

// NewServer returns a server with no listeners.
func NewServer(opts Options) *Server {
	if opts.MemoryBytes <= 0 {
		opts.MemoryBytes = defaultMemoryBytes
	}
	s := &Server{
		opts:              opts,
		apis:              make(map[kmsg.Key]*api),
		memory:            newMemory(opts.MemoryBytes),
		clientLog:         opts.Log.Sample(&zerolog.BurstSampler{Burst: 20, Period: 10 * time.Second}),
		freshTenancy:      newRefresher(opts.Tenancy.Sync),
		freshCluster:      newRefresher(opts.Cluster.Sync),
		freshAccess:       newRefresher(opts.Access.CatchUp),
		freshGroupConfigs: newRefresher(opts.Groups.Configs().Sync),
		strangers:         make(map[string][]*conn),
		listeners:         make(map[net.Listener]struct{}),
		conns:             make(map[*conn]struct{}),
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.metrics = newMetrics(opts.Metrics, s.memory)
	for _, a := range apiTable() {
		a.duration = s.metrics.requestSeconds.WithLabelValues(a.key.Name())
		s.apis[a.key] = a
	}
	if opts.Access != nil {
		s.running.Go(s.watchRights)
	}
	return s
}

// Serve accepts connections until Close, and then returns nil. It owns l, which may be
// a TLS listener. The name selects routing rules, the need for a login, and the addresses
// that clients are given.
func (s *Server) Serve(name string, l net.Listener) error {
	defer l.Close()
	if s.opts.LoginRequired[name] && s.opts.Access == nil {
		return fmt.Errorf("listener %q requires a login, and the server has no users to check it against", name)
	}
	if !s.track(func() { s.listeners[l] = struct{}{} }) {
		return nil
	}
	defer s.untrack(func() { delete(s.listeners, l) })

	for {
		socket, err := l.Accept()
		switch {
		case err == nil:
			s.start(name, socket)
		case s.ctx.Err() != nil:
			return nil //nolint:nilerr // Close has closed the listener.
		case errors.Is(err, net.ErrClosed):
			return fmt.Errorf("accept on Kafka listener %q: %w", name, err)
		default:
			s.clientLog.Warn().Err(err).Str("listener", name).Msg("cannot accept a Kafka connection")
			time.Sleep(acceptPause)
		}
	}
}

func (s *Server) start(listener string, socket net.Conn) {
	resetOnClose(socket, true)
	s.mu.Lock()
	full := len(s.conns) >= maxConnections
	s.mu.Unlock()
	if full {
		s.clientLog.Warn().Int("limit", maxConnections).Msg("too many Kafka connections: refusing one")
		sockets.Under(socket).Close()
		return
	}
	c := newConn(s, listener, socket)
	if !s.track(func() { s.conns[c] = struct{}{} }) {
		c.abort(errClosing)
		return
	}
	if c.login.required {
		s.admitStranger(c)
	}
	s.metrics.connections.Inc()
	go func() {
		defer s.untrack(func() { delete(s.conns, c); s.forgetStrangerLocked(c) })
		defer s.metrics.connections.Dec()
		c.run()
	}()
}

// track runs add, and makes Close wait for untrack, unless Close has begun.
func (s *Server) track(add func()) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return false
	}
	add()
	s.running.Add(1)
	return true
}

func (s *Server) untrack(remove func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	remove()
	s.running.Done()
}

// Close stops reading requests and wakes those that wait. Produce requests in flight
// get a few seconds to be answered. It returns when every connection is closed.
func (s *Server) Close() {
	s.mu.Lock()
	s.cancel()
	for l := range s.listeners {
		l.Close()
	}
	for c := range s.conns {
		c.interruptRead()
	}
	s.mu.Unlock()

	overdue := time.AfterFunc(closeGrace, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		for c := range s.conns {
			c.abort(errClosing)
		}
	})
	defer overdue.Stop()
	s.running.Wait()
}
