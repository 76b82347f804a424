package node

import (
	"context"
	"errors"
	"fmt"
	stdlog "log"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/admin"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/peer"
	"github.com/terrace/terrace/internal/signals"
	"github.com/terrace/terrace/ledgers"
	"github.com/terrace/terrace/offload"
	"github.com/terrace/terrace/offload/drivers"
	"github.com/terrace/terrace/tenancy"
)

const (
	httpHeaderTimeout = 10 * time.Second
	httpIdleTimeout   = 2 * time.Minute
	// maxHTTPHeaderBytes has room for the largest token. A stranger can make a node hold that much.
	maxHTTPHeaderBytes = 32 << 10
	// replicatedFounders is how many founders make `auto` mean three copies from the first record,
	// before all their bookies have registered.
	replicatedFounders = 3
)

// start brings the layers up from the bottom. Stop takes them down from the top.
func (n *Node) start(ctx context.Context) error {
	if err := n.listen(); err != nil {
		return err
	}
	api, stopHTTP := n.serveHTTP()
	n.peers = peer.NewServer(peer.ServerOptions{Log: n.log})
	stopPeers := sync.OnceFunc(n.peers.Close)
	n.onStop(stopPeers)
	n.run(func() error { return n.peers.Serve(n.sockets.peer) })

	if err := n.joinCluster(ctx); err != nil {
		return err
	}
	journal := signals.NewJournal(n.metrics)
	local, err := n.openBookie(journal)
	if err != nil {
		return err
	}
	n.onStop(stopPeers) // Before the bookie, so that other brokers see it go rather than fail.

	backend := admin.Backend{
		Identity: n.identity, Store: n.metadata.store, PeerServer: n.peers, Peers: n.caller, HoldsLocalStore: n.holdsLocalStore,
	}
	if err := n.openServices(ctx, &backend, local); err != nil {
		return err
	}
	if n.metadata.embedded {
		backend.Meta = members{n}
	}
	archive, err := n.watchLocalStore(ctx, local, backend.Tenancy)
	if err != nil {
		return err
	}
	if err := n.startBroker(ctx, &backend, archive); err != nil {
		return err
	}
	n.startSignals(&backend, local, journal)
	api.Attach(backend)
	n.onStop(stopHTTP)
	return nil
}

// serveHTTP answers health checks while the node waits for its cluster.
func (n *Node) serveHTTP() (api *admin.Handler, stop func()) {
	api = admin.New(admin.Options{Metrics: n.metrics, Ready: n.ready, Hosts: n.httpHosts(), LoginRequired: n.loginsRequired(), Log: n.log})
	server := &http.Server{
		Handler: api, ReadHeaderTimeout: httpHeaderTimeout, IdleTimeout: httpIdleTimeout, MaxHeaderBytes: maxHTTPHeaderBytes,
		// Anyone can cause a line about a failed handshake.
		ErrorLog: stdlog.New(n.log.Sample(&zerolog.BurstSampler{Burst: 5, Period: time.Minute}), "", 0),
	}
	stop = func() { _ = server.Close() } // That also ends the contexts of requests under way.
	n.onStop(stop)
	n.run(func() error { return server.Serve(n.sockets.http) })
	return api, stop
}

// joinCluster reaches etcd, and learns there which cluster this is.
func (n *Node) joinCluster(ctx context.Context) (err error) {
	if n.metadata, err = n.openMetadata(ctx); err != nil {
		return err
	}
	n.onStop(n.metadata.close)
	if n.identity, err = meta.Found(ctx, n.metadata.store, n.config.ClusterName); err != nil {
		return err
	}
	n.caller = peer.NewCaller(peer.CallerOptions{Cluster: n.identity.ClusterID, Dial: n.dial})
	n.onStop(n.caller.Close)
	if err := n.checkJoinedPeers(ctx); err != nil {
		return err
	}
	n.peers.SetCluster(n.identity.ClusterID)
	n.serveMembership()
	return nil
}

// openBookie returns nil on a node without that role.
func (n *Node) openBookie(metrics prometheus.Registerer) (*bookie.Bookie, error) {
	if !n.config.Roles.Bookie {
		return nil, nil
	}
	b, err := bookie.Open(bookie.Options{
		JournalDir: n.config.JournalDir, LedgerDirs: n.config.LedgerDirs, Cluster: n.identity.ClusterID,
		MemoryBytes: n.memory.bookie, DiskLimitBytes: n.config.DiskLimitBytes, Log: n.log, Metrics: metrics,
	})
	if err != nil {
		return nil, fmt.Errorf("starting the bookie: %w", err)
	}
	n.onStop(func() { n.stopErr = errors.Join(n.stopErr, b.Close()) })
	if b.SharesDevice() && !n.config.alone() {
		n.log.Warn().Msg("the journal and the ledgers share a device: --journal-dir on a device of its own gives steadier latency")
	}
	bookie.Register(n.peers, b.ID(), b, bookie.ServerOptions{AddBytes: n.memory.inbound})
	return b, n.config.markBookie()
}

// openServices opens what every node has, whatever its roles, since each serves the API.
func (n *Node) openServices(ctx context.Context, backend *admin.Backend, local *bookie.Bookie) (err error) {
	store := n.metadata.store
	stores := offload.Options{
		Store: store, OpenDriver: drivers.Open, ClusterID: n.identity.ClusterID,
		ReservedDirs: append([]string{n.config.JournalDir, n.config.metaDir()}, n.config.LedgerDirs...),
		CacheBytes:   n.memory.coldCache, Log: n.log, Metrics: n.metrics,
	}
	if err := n.findLocalStore(ctx, &stores); err != nil {
		return err
	}
	if backend.Stores, err = offload.Open(ctx, stores); err != nil {
		return err
	}
	n.onStop(backend.Stores.Close)
	backend.Tenancy, err = tenancy.Open(ctx, tenancy.Options{
		Store: store, ClusterID: n.identity.ClusterID, CheckStore: backend.Stores.CheckStore, Log: n.log,
		ClusterName: n.identity.Name, StoreRegion: n.storeRegion(backend.Stores),
	})
	if err != nil {
		return err
	}
	n.onStop(backend.Tenancy.Close)
	n.fenceArchives(backend)
	if err := n.openLogins(ctx, backend); err != nil {
		return err
	}
	if backend.Ledgers, err = n.openLedgers(ctx, local, backend.Tenancy); err != nil {
		return err
	}
	n.cluster, err = cluster.Open(ctx, cluster.Options{
		Store: store, Identity: n.identity, Self: n.self, Tenancy: backend.Tenancy,
		Peers: n.caller, PeerServer: n.peers, Log: n.log, Metrics: n.metrics,
	})
	if err != nil {
		return err
	}
	backend.Cluster = n.cluster
	n.onStop(n.cluster.Close)
	n.runUntilStop(n.failIfSuperseded)
	return n.registerBookie(ctx, backend.Ledgers, local)
}

func (n *Node) failIfSuperseded(ctx context.Context) error {
	select {
	case <-n.cluster.Superseded():
		return fmt.Errorf("another process has registered as node %d, or the node was forgotten", n.self.ID)
	case <-ctx.Done():
		return nil
	}
}

func (n *Node) openLedgers(ctx context.Context, local *bookie.Bookie, pools ledgers.PoolPolicy) (*ledgers.Client, error) {
	client, err := ledgers.Open(ctx, ledgers.Options{
		Store: n.metadata.store, Identity: n.identity, MemoryBytes: n.memory.lagging, Pools: pools,
		RepairDelay: n.config.RepairDelay, RepairBytesPerSecond: n.config.RepairBytesPerSecond, Log: n.log, Metrics: n.metrics,
		Connect: func(info ledgers.BookieInfo) bookie.Service {
			if local != nil && info.ID == local.ID() {
				return struct{ bookie.Service }{local} // Without its Close, which is the node's to call.
			}
			return bookie.NewClient(bookie.ClientOptions{Addr: info.Addr, Cluster: n.identity.ClusterID, Bookie: info.ID, Dial: n.dial})
		},
	})
	if err != nil {
		return nil, err
	}
	n.onStop(client.Close)
	if n.config.Roles.Bookie && len(n.metadata.founders) >= replicatedFounders {
		err = client.RequireReplication(ctx)
	}
	return client, err
}

// registerBookie comes after the cluster has accepted the node's ID.
func (n *Node) registerBookie(ctx context.Context, client *ledgers.Client, local *bookie.Bookie) error {
	if local == nil {
		return nil
	}
	return client.Register(ctx, ledgers.BookieInfo{
		ID: local.ID(), Node: n.self.ID, Addr: n.self.PeerAddr, Rack: n.self.Rack, Pool: n.self.Pool,
	})
}
