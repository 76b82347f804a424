package geo

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/terrace/terrace/internal/certs"
	"github.com/terrace/terrace/internal/certs/certstest"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/cluster/clustertest"
	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/internal/partition/partitiontest"
	"github.com/terrace/terrace/internal/peer/peertest"
	"github.com/terrace/terrace/internal/schemas"
	"github.com/terrace/terrace/internal/shares"
	"github.com/terrace/terrace/internal/txn"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/groupconfig"
)

const prod = "acme/prod"

// A world is whole clusters in one synctest bubble. Between them, only each one's first broker can be reached.
type world struct {
	t       *testing.T
	secure  bool
	network peertest.Network
	sites   []*site

	mu      sync.Mutex
	cut     map[string]bool // The clusters that no other reaches, and that reach no other.
	conns   map[*wire]struct{}
	traffic map[[2]string]*strings.Builder // All bytes from one cluster to another.
}

type site struct {
	*world
	name      string
	cluster   *partitiontest.Cluster
	authority *certstest.Authority
	brokers   []*broker
}

type broker struct {
	*partitiontest.Broker
	geo     *Service
	groups  *groups.Service
	shares  *shares.Service
	schemas *schemas.Service
	metrics *prometheus.Registry
	kill    func()
}

func inWorld(t *testing.T, test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) {
		test(t, &world{t: t, cut: map[string]bool{}, conns: map[*wire]struct{}{}, traffic: map[[2]string]*strings.Builder{}})
	})
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

// found starts a cluster whose tenant acme allows some clusters, and links it with all the others.
func (w *world) found(name string, brokers int, allowed string) *site {
	s := &site{world: w, name: name, cluster: partitiontest.NewCluster(w.t, 1), brokers: make([]*broker, brokers)}
	if s.cluster.Identity.Name = name; w.secure {
		s.authority = certstest.New(w.t)
	}
	for i := range brokers {
		s.start(i)
	}
	s.cluster.Sync()
	w.must(s.tenancy().CreateTenant(w.t.Context(), "acme", map[string]string{tenancy.KeyGeoAllowed: allowed}))
	for _, other := range w.sites {
		s.add(other)
		other.add(s)
	}
	w.sites = append(w.sites, s)
	return s
}

func (s *site) remote() Remote {
	if !s.secure {
		return Remote{Name: s.name, URLs: []string{"http://nobody:1", "http://" + s.name + ":9680"}}
	}
	return Remote{Name: s.name, URLs: []string{"https://" + s.name + ":9680"}, CA: s.geo().options.Keyring.Own().PEM()}
}

func (s *site) add(other *site) {
	_, err := s.geo().AddRemote(s.t.Context(), other.remote())
	s.must(err)
}

func (s *site) geo() *Service              { return s.brokers[0].geo }
func (s *site) tenancy() *tenancy.Registry { return s.brokers[0].Tenancy }
func (s *site) topics() *cluster.Cluster   { return s.brokers[0].Cluster }

func (s *site) start(i int) {
	ctx := s.t.Context()
	b := &broker{Broker: s.cluster.AddBroker(clustertest.Broker(int32(i + 1))), metrics: prometheus.NewRegistry()}
	configs, err := groupconfig.Open(ctx, groupconfig.Options{Store: b.Store, Tenancy: b.Tenancy})
	s.must(err)
	b.groups = groups.New(groups.Options{Cluster: b.Cluster, Partitions: b.Partitions, Tenancy: b.Tenancy, Configs: configs})
	b.shares = shares.New(shares.Options{Cluster: b.Cluster, Partitions: b.Partitions, Groups: b.groups, Peers: b.Node.Server, Caller: b.Node.Caller})
	b.groups.SetShareStates(b.shares)
	transactions := txn.New(txn.Options{Cluster: b.Cluster, Partitions: b.Partitions, Groups: b.groups, Peers: b.Node.Server, Caller: b.Node.Caller})
	b.schemas = schemas.New(schemas.Options{Tenancy: b.Tenancy, Cluster: b.Cluster, Partitions: b.Partitions, Peers: b.Node.Server, Caller: b.Node.Caller})
	var keyring *certs.Keyring
	if s.secure {
		keyring = s.authority.Node(fmt.Sprint(i + 1))
	}
	b.geo, err = Open(ctx, Options{
		Store: b.Store, Identity: s.cluster.Identity, Tenancy: b.Tenancy, Cluster: b.Cluster, Schemas: b.schemas, Peers: b.Node.Server,
		DialPeer: s.cluster.Network.Dial, DialRemote: s.dial, Keyring: keyring,
		Partitions: b.Partitions, Groups: b.groups, Shares: b.shares, GroupConfigs: configs, Transactions: transactions, Metrics: b.metrics,
	})
	s.must(err)
	server := &http.Server{Handler: b.geo, ErrorLog: log.New(io.Discard, "", 0)}
	var serving sync.WaitGroup
	if i == 0 {
		listener := s.network.Listen(s.name + ":9680")
		if s.secure {
			listener = tls.NewListener(listener, keyring.Server())
		}
		serving.Go(func() { _ = server.Serve(listener) })
	}
	b.kill = sync.OnceFunc(func() {
		_ = server.Close()
		serving.Wait()
		for _, stop := range []func(){b.geo.Close, b.schemas.Close, transactions.Close, b.shares.Close, b.groups.Close, configs.Close, b.Kill} {
			stop()
		}
	})
	s.t.Cleanup(b.kill)
	s.brokers[i] = b
}

// restart kills every broker, and starts them again.
func (s *site) restart() {
	for _, b := range s.brokers {
		b.kill()
	}
	for i := range s.brokers {
		s.start(i)
	}
}

// A wire is a connection between clusters, as its dialler has it.
type wire struct {
	net.Conn
	*world
	from, to string
}

func (s *site) dial(ctx context.Context, addr string) (net.Conn, error) {
	conn, err := s.network.Dial(ctx, addr)
	if err != nil {
		return nil, err
	}
	w := &wire{conn, s.world, s.name, strings.TrimSuffix(addr, ":9680")}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cut[w.from] || s.cut[w.to] {
		return nil, errors.Join(errors.New("the link is cut"), conn.Close())
	}
	s.conns[w] = struct{}{}
	return w, nil
}

func (w *wire) Read(p []byte) (int, error) {
	n, err := w.Conn.Read(p)
	w.note(w.to, w.from, p[:n])
	return n, err
}

func (w *wire) Write(p []byte) (int, error) {
	n, err := w.Conn.Write(p)
	w.note(w.from, w.to, p[:n])
	return n, err
}

func (w *world) note(from, to string, p []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.traffic[[2]string{from, to}] == nil {
		w.traffic[[2]string{from, to}] = new(strings.Builder)
	}
	w.traffic[[2]string{from, to}].Write(p)
}

func (s *site) sentTo(other *site) string {
	s.note(s.name, other.name, nil)
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.traffic[[2]string{s.name, other.name}].String()
}

func (s *site) isolate(cut bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cut[s.name] = cut
	for w := range s.conns {
		if cut && (w.from == s.name || w.to == s.name) {
			_ = w.Close()
		}
	}
}

// await lets up to two minutes of the bubble's time pass.
func (w *world) await(what string, got func() any, want any) {
	w.t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); fmt.Sprint(got()) != fmt.Sprint(want); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			for _, s := range w.sites {
				w.t.Logf("%s: %+v", s.name, s.geo().Status(w.t.Context(), nil, s.tenancy().Namespaces()))
			}
			w.t.Fatalf("%s: got %v, want %v", what, got(), want)
		}
	}
}
