// Package partitiontest runs whole brokers in one test: real partitions and ledgers, on an
// in-memory store, network and bookies. It opens no socket, and works in a testing/synctest
// bubble. The test's end closes everything.
package partitiontest

import (
	"context"
	"path/filepath"
	"sync"
	"testing"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/cluster/clustertest"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/meta/metatest"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/ledgers"
	"github.com/terrace/terrace/ledgers/ledgerstest"
	"github.com/terrace/terrace/offload"
	"github.com/terrace/terrace/offload/objectstore"
	"github.com/terrace/terrace/tenancy"
)

// Cluster is what the brokers share.
type Cluster struct {
	*clustertest.Cluster
	Bookies []*ledgerstest.Bookie
	// ArchiveDir holds the store called local, which all brokers see.
	ArchiveDir string
	// The sizes and OpenDriver apply to the brokers that are added from then on.
	TailBytes, PendingBytes, CompactionBytes int64
	OpenDriver                               func(context.Context, offload.StoreConfig) (objectstore.Driver, error)
	// Wrap, if set, stands between those brokers and each bookie.
	Wrap func(bookie.Service) bookie.Service
	// WrapStore, if set, stands between the store and those brokers' partitions and ledgers.
	WrapStore func(meta.Store) meta.Store

	t testing.TB
}

// Broker is one run of one broker.
type Broker struct {
	Store      *metatest.Store
	Tenancy    *tenancy.Registry
	Cluster    *cluster.Cluster
	Ledgers    *ledgers.Client
	Offload    *offload.Service
	Partitions *partition.Manager
	Node       *clustertest.Node
	// Kill ends the broker with no handover.
	Kill func()
}

// NewBroker starts a lone broker with one bookie.
func NewBroker(t testing.TB) *Broker {
	t.Helper()
	return NewCluster(t, 1).AddBroker(clustertest.Broker(1))
}

// NewCluster starts that many bookies, and no broker.
func NewCluster(t testing.TB, bookies int) *Cluster {
	t.Helper()
	c := &Cluster{Cluster: clustertest.New(t, 0), ArchiveDir: filepath.Join(t.TempDir(), "archive"), t: t}
	for range bookies {
		c.Bookies = append(c.Bookies, ledgerstest.NewBookie())
	}
	return c
}

func (c *Cluster) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// AddBroker starts a broker, or starts again one that was killed.
func (c *Cluster) AddBroker(self cluster.Node) *Broker {
	c.t.Helper()
	ctx, node := c.t.Context(), c.Add(self)
	b := &Broker{Store: node.Store, Tenancy: node.Tenancy, Cluster: node.Cluster, Node: node}
	var store meta.Store = b.Store
	if c.WrapStore != nil {
		store = c.WrapStore(store)
	}
	var err error
	b.Ledgers, err = ledgers.Open(ctx, ledgers.Options{Store: store, Identity: c.Identity, Connect: c.connect(c.Wrap), Pools: b.Tenancy})
	c.check(err)
	for i, stored := range c.Bookies {
		c.check(b.Ledgers.Register(ctx, ledgers.BookieInfo{ID: stored.ID(), Node: int32(101 + i), Addr: stored.ID().String()}))
	}
	b.Offload, err = offload.Open(ctx, offload.Options{
		Store: b.Store, LocalDir: c.ArchiveDir, OpenDriver: c.OpenDriver, ClusterID: c.Identity.ClusterID,
	})
	c.check(err)
	b.Partitions = partition.NewManager(partition.Options{
		Store: store, Cluster: b.Cluster, Tenancy: b.Tenancy, Ledgers: b.Ledgers, Offload: b.Offload,
		Peers: node.Server, Caller: node.Caller, TailBytes: c.TailBytes, CompactionBytes: c.CompactionBytes, PendingBytes: c.PendingBytes,
	})
	hooks := b.Partitions.Hooks()
	hooks.Lead = b.Ledgers.Maintain
	node.Start(hooks)
	b.Kill = sync.OnceFunc(func() {
		b.Partitions.Close()
		node.Kill()
		b.Offload.Close()
		b.Ledgers.Close()
	})
	c.t.Cleanup(b.Kill)
	return b
}

func (c *Cluster) connect(wrap func(bookie.Service) bookie.Service) func(ledgers.BookieInfo) bookie.Service {
	return func(info ledgers.BookieInfo) bookie.Service {
		var service bookie.Service
		for _, b := range c.Bookies {
			if b.ID() == info.ID {
				service = b
			}
		}
		if wrap != nil {
			service = wrap(service)
		}
		return service
	}
}
