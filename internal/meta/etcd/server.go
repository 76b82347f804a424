package etcd

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"
	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3rpc"
	"go.etcd.io/etcd/server/v3/proxy/grpcproxy/adapter"
	"go.uber.org/zap"

	"github.com/terrace/terrace/internal/certs"
)

// handoverTimeout bounds how long a leader that stops tries to pass its role on.
const handoverTimeout = time.Second

// ServerOptions configure the member of etcd that runs in this process.
type ServerOptions struct {
	// Dir is the member's own directory.
	Dir  string
	Node int32
	// Founders is empty for a single node, which opens no port until Listen.
	Founders Founders
	// Bind is the host:port to listen at, if that is not the member's address as others know it.
	Bind string
	// MayListen, if set, is asked before the member binds an address.
	MayListen func(addr string) error
	// Certs, if set, puts both ports and all calls to other members under mutual TLS, for nodes only.
	Certs *certs.Keyring
	// QuotaBytes is the size at which writes are refused. Zero means 2 GiB.
	QuotaBytes int64
	Log        zerolog.Logger
	Metrics    prometheus.Registerer
}

// Server is a running member. It keeps its own data compacted and defragmented.
type Server struct {
	options ServerOptions
	log     *zap.Logger
	quiet   func() // Silences etcd, which complains of its own shutdown.
	lock    *fileutil.LockedFile
	keys    *certs.Copy // Nil without TLS.
	etcd    *etcdserver.EtcdServer
	store   *Store

	mu         sync.Mutex // Held while the fields below, or the file, change.
	membership membership
	ports      *ports

	hangups chan struct{} // Signalled when another member's connection closes.
	removed chan struct{}
	ctx     context.Context // Ends at Close.
	stop    context.CancelFunc
	closing sync.Once
	running sync.WaitGroup
}

// Start runs the member that the directory holds, or founds one. It returns once the cluster has
// a leader, which for a single node is at once. Until then it logs what it waits for.
func Start(ctx context.Context, options ServerOptions) (*Server, error) {
	s, err := newServer(options)
	if err != nil {
		return nil, err
	}
	boot, err := s.prepare(ctx)
	if err == nil {
		err = s.run(ctx, boot)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Store returns the store that calls this member with no socket between. If the member is
// removed, the store carries on through the others. It closes with the server.
func (s *Server) Store() *Store { return s.store }

// Removed is closed once the member has stopped because it was removed from the cluster.
func (s *Server) Removed() <-chan struct{} { return s.removed }

// Close stops the member. A leader first passes its role on.
func (s *Server) Close() {
	s.closing.Do(func() {
		s.stop()
		s.running.Wait()
		if s.store != nil {
			s.store.Close()
		}
		s.quiet()
		if s.etcd != nil {
			s.stopEtcd()
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.ports.close()
		s.dropKeys()
		_ = s.lock.Close() // Nothing was written to it.
	})
}

func newServer(options ServerOptions) (*Server, error) {
	lock, err := lockDir(options.Dir)
	if err != nil {
		return nil, err
	}
	s := &Server{options: options, lock: lock, hangups: make(chan struct{}, 1), removed: make(chan struct{})}
	s.log, s.quiet = newLogger(options.Log)
	s.ctx, s.stop = context.WithCancel(context.Background())
	return s, nil
}

// prepare checks the directory against the options, or sets it up for a new member.
func (s *Server) prepare(ctx context.Context) (bootstrap, error) {
	stored, found, err := readMembership(s.options.Dir)
	if err != nil {
		return bootstrap{}, err
	}
	if found {
		s.membership = stored
		return bootstrap{}, stored.admits(s.options)
	}
	if founders := s.options.Founders; len(founders) > 0 && founders[s.options.Node] == "" {
		return bootstrap{}, fmt.Errorf("%w: --meta-cluster %s does not list node %d", ErrNotMember, founders, s.options.Node)
	}
	if len(s.options.Founders) > 1 {
		if err := s.awaitFounders(ctx); err != nil {
			return bootstrap{}, err
		}
	}
	boot := bootstrap{token: uuid.NewString(), members: types.URLsMap{memberName(s.options.Node): s.options.memberURLs("")}}
	for node, addr := range s.options.Founders {
		boot.token, boot.members[memberName(node)] = foundersToken, s.options.memberURLs(addr)
	}
	return boot, s.initialise(s.options.Founders[s.options.Node], false)
}

func (s *Server) initialise(addr string, joined bool) error {
	s.membership = membership{Node: s.options.Node, Founders: s.options.Founders.String(), Addr: addr, Joined: joined, TLS: s.options.Certs != nil}
	if err := clearMember(s.options.Dir); err != nil {
		return err
	}
	return errors.Join(s.membership.write(s.options.Dir), syncDir(filepath.Dir(s.options.Dir)))
}

// run starts etcd, and waits until it answers.
func (s *Server) run(ctx context.Context, boot bootstrap) error {
	if err := s.startEtcd(boot); err != nil {
		return err
	}
	if err := s.adoptTransport(); err != nil {
		return err
	}
	s.store = newStore(onlyEndpoint(s.localEndpoint(), s.options.clientTLS()), s.options.Log, s.options.Metrics)
	addr := s.membership.Addr
	if addr != "" {
		if _, err := s.openPorts(addr); err != nil {
			return err
		}
	}
	s.running.Go(s.campaignIfAlone)
	s.running.Go(s.replaceDeadLeaders)

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s.running.Go(func() { s.awaitRemoval(cancel) })
	err := s.store.awaitAnswer(ctx, "a majority of the etcd members: "+s.describeMembers())
	if err == nil && addr != "" {
		err = s.announce(ctx, addr)
	}
	select {
	case <-s.removed:
		return fmt.Errorf("%w: it was removed", ErrNotMember)
	default:
	}
	if err == nil {
		s.running.Go(s.maintain) // Only a member that has caught up knows whether it is a learner.
	}
	return err
}

func (s *Server) startEtcd(boot bootstrap) (err error) {
	defer func() {
		// etcd reports most kinds of damage by panicking.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("etcd cannot start from %s, which may be damaged: %v", s.options.Dir, cause)
		}
	}()
	config := serverConfig(s.options, s.membership.Addr, boot, s.log)
	if config.PeerTLSInfo, err = s.raftTLS(); err != nil {
		return err
	}
	server, err := etcdserver.NewServer(config)
	if err != nil && strings.Contains(err.Error(), "has already been bootstrapped") {
		return s.errWiped()
	}
	if err != nil {
		return fmt.Errorf("starting etcd in %s: %w", s.options.Dir, err)
	}
	s.etcd = server
	server.Start()
	return nil
}

func (s *Server) stopEtcd() {
	var transfer sync.WaitGroup
	transferred := make(chan struct{})
	transfer.Go(func() {
		defer close(transferred)
		_ = s.etcd.TryTransferLeadershipOnShutdown() // Without it the others hold an election.
	})
	select {
	case <-transferred:
	case <-time.After(handoverTimeout):
	}
	s.etcd.HardStop()
	transfer.Wait()
}

func (s *Server) localEndpoint() *endpoint {
	return &endpoint{
		addr:          "this node's member",
		kv:            adapter.KvServerToKvClient(v3rpc.NewQuotaKVServer(s.etcd)),
		watch:         adapter.WatchServerToWatchClient(v3rpc.NewWatchServer(s.etcd)),
		cluster:       adapter.ClusterServerToClusterClient(v3rpc.NewClusterServer(s.etcd)),
		maintenance:   adapter.MaintenanceServerToMaintenanceClient(v3rpc.NewMaintenanceServer(s.etcd, nil)),
		leaderChanged: s.etcd.LeaderChangedNotify,
	}
}

func (s *Server) describeMembers() string {
	var addrs []string
	for _, member := range s.etcd.Cluster().Members() {
		if addr := memberAddr(member.PeerURLs); addr != "" {
			addrs = append(addrs, addr)
		}
	}
	if len(addrs) == 0 {
		return "this node alone"
	}
	return strings.Join(addrs, ", ")
}

// awaitRemoval acts when etcd stops by itself, which it does only for a member that was removed.
func (s *Server) awaitRemoval(then func()) {
	select {
	case <-s.etcd.StoppingNotify():
	case <-s.ctx.Done():
		return
	}
	var others []string
	for _, member := range s.etcd.Cluster().Members() {
		if addr := clientAddr(memberAddr(member.PeerURLs)); addr != "" && member.ID != s.etcd.MemberID() {
			others = append(others, addr)
		}
	}
	err := s.store.endpoints.replace(others)
	s.store.running.Go(s.store.followMembers)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.membership.Removed = true
	s.options.Log.Warn().Err(errors.Join(err, s.membership.write(s.options.Dir))).
		Msg("this node was removed from etcd's members, and is their client from here on")
	s.ports.close()
	s.ports = nil
	close(s.removed)
	then()
}
