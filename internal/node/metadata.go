package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/meta/etcd"
	"github.com/terrace/terrace/internal/partition"
)

// A member that is no founder listens at metaBasePort plus twice its node ID, and one below. So
// node 1 has etcd's usual ports, and several nodes fit on one host.
const metaBasePort = 2378

// metadata is a node's way to etcd.
type metadata struct {
	store    *etcd.Store
	founders etcd.Founders
	embedded bool     // The members are Terrace nodes.
	external []string // Otherwise, their client URLs.

	mu     sync.Mutex   // Held while the node becomes a member.
	member *etcd.Server // Nil unless one runs, or has run, in this process.
}

func (m *metadata) close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.member != nil {
		m.member.Close()
	}
	m.store.Close()
}

func (n *Node) openMetadata(ctx context.Context) (*metadata, error) {
	c := &n.config
	founders, err := etcd.ParseFounders(c.MetaCluster)
	if err != nil {
		return nil, fmt.Errorf("--meta-cluster: %w", err)
	}
	if err := n.awaitClaims(ctx); err != nil {
		return nil, err
	}
	m := &metadata{founders: founders, embedded: true}
	if c.Roles.Meta && (len(c.Join) == 0 || etcd.HasMember(c.metaDir())) {
		if m.member, err = n.startMember(ctx, founders); err == nil {
			m.store = m.member.Store()
			return m, nil
		}
		if !errors.Is(err, etcd.ErrNotMember) {
			return nil, err
		}
		if c.alone() {
			return nil, fmt.Errorf("%w: start it with --join", err)
		}
		n.log.Warn().Err(err).Msg("running without an etcd member")
	}

	where := whereabouts{Endpoints: founders.Endpoints(), Embedded: true}
	switch {
	case len(c.Etcd) > 0:
		where = whereabouts{Endpoints: c.Etcd}
	case len(c.Join) > 0:
		if where, err = n.askToJoin(ctx); err != nil {
			return nil, err
		}
	}
	m.embedded, m.external = where.Embedded, where.Endpoints
	m.store, err = n.dialEtcd(ctx, where)
	return m, err
}

func (n *Node) dialEtcd(ctx context.Context, where whereabouts) (*etcd.Store, error) {
	options := etcd.DialOptions{Endpoints: where.Endpoints, Embedded: where.Embedded, Log: n.log, Metrics: n.metrics}
	switch {
	case n.keyring == nil:
	case where.Embedded:
		options.TLS = n.keyring.NodeClient
	default:
		if err := n.config.checkExternalEtcd(where.Endpoints); err != nil {
			return nil, err
		}
		options.TLS = n.keyring.EtcdClient
	}
	return etcd.Dial(ctx, options)
}

func (n *Node) memberOptions() etcd.ServerOptions {
	return etcd.ServerOptions{
		Dir: n.config.metaDir(), Node: n.self.ID, Bind: n.config.Meta.Addr, Certs: n.keyring, Log: n.log,
		// A member's address may come from its directory, and so from the flags of an earlier run.
		MayListen: func(addr string) error { return n.config.checkListener("etcd's address", "", Listener{Addr: addr}) },
	}
}

func (n *Node) startMember(ctx context.Context, founders etcd.Founders) (*etcd.Server, error) {
	options := n.memberOptions()
	// Its metrics join the node's only if it starts: otherwise a client's take their names.
	metrics := prometheus.NewRegistry()
	options.Founders, options.Metrics = founders, metrics
	member, err := etcd.Start(ctx, options)
	if err == nil {
		n.metrics.MustRegister(metrics)
	}
	return member, err
}

// memberAddr is the address that this node would have as a new member of etcd.
func (n *Node) memberAddr() (string, error) {
	l := n.config.Meta
	if addr := cmp.Or(l.Advertise, n.metadata.founders[n.self.ID]); addr != "" {
		return addr, nil
	}
	if l.Addr != "" {
		return l.advertised(l.Addr)
	}
	host, _, err := net.SplitHostPort(n.self.PeerAddr)
	return net.JoinHostPort(host, strconv.Itoa(metaBasePort+2*int(n.self.ID))), err
}

// Restore fills an empty metadata store from a backup: the external etcd that the configuration
// names, or else the single member in its data directory. No node may be running on it.
func Restore(ctx context.Context, config Config, backup io.Reader, log zerolog.Logger) (meta.Identity, error) {
	n := &Node{config: config, log: log, metrics: prometheus.NewRegistry(), self: cluster.Node{ID: config.NodeID}}
	defer func() { _ = n.Stop() }() // It has no role that could fail.
	err := n.openKeyring()
	if err != nil {
		return meta.Identity{}, err
	}
	m := &metadata{}
	if len(config.Etcd) > 0 {
		m.store, err = n.dialEtcd(ctx, whereabouts{Endpoints: config.Etcd})
	} else if m.member, err = etcd.Start(ctx, n.memberOptions()); err == nil {
		m.store = m.member.Store()
	}
	if err != nil {
		return meta.Identity{}, err
	}
	defer m.close()
	return meta.Restore(ctx, m.store, backup, cluster.RewriteForRestore, partition.RewriteForRestore)
}
