package quota_test

import (
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/cluster/clustertest"
	"github.com/terrace/terrace/internal/meta/metatest"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/quota"
)

// A testCluster is three brokers under a clock of their own.
type testCluster struct {
	t          *testing.T
	registries []*tenancy.Registry
	brokers    []*quota.Service
	chains     atomic.Pointer[map[tenancy.NamespaceID]int64] // What each broker owns.
}

type policies = map[string]string

// A board is an Exchange with no network, which costs far less to run.
type board[Report any] struct {
	self    int32
	reports *sync.Map
}

func (b board[Report]) Post(report Report) { b.reports.Store(b.self, report) }

func (b board[Report]) Others() map[int32]Report {
	others := map[int32]Report{}
	for broker, report := range b.reports.Range {
		if broker != b.self {
			others[broker.(int32)] = report.(Report)
		}
	}
	return others
}

func (c *testCluster) add(options quota.Options) *quota.Service {
	options.Chains = func() map[tenancy.NamespaceID]int64 { return *c.chains.Load() }
	c.chains.Store(new(map[tenancy.NamespaceID]int64))
	service, err := quota.Open(c.t.Context(), options)
	must(c.t, err)
	c.t.Cleanup(service.Close)
	c.brokers, c.registries = append(c.brokers, service), append(c.registries, options.Tenancy)
	return service
}

func inCluster(t *testing.T, test func(*testing.T, *testCluster)) {
	synctest.Test(t, func(t *testing.T) {
		c, store := &testCluster{t: t}, metatest.NewStore()
		registry, err := tenancy.Open(t.Context(), tenancy.Options{Store: store})
		must(t, err)
		t.Cleanup(registry.Close)
		var demand, usage sync.Map
		for id := range int32(3) {
			c.add(quota.Options{
				Store: store, Tenancy: registry, Demand: board[quota.DemandReport]{id, &demand}, Usage: board[quota.UsageReport]{id, &usage},
			})
		}
		pass(2 * time.Second)
		test(t, c)
	})
}

// onNodes is inCluster with real membership, catalogues and exchanges.
func onNodes(t *testing.T, test func(*testing.T, *testCluster, []*clustertest.Node)) {
	synctest.Test(t, func(t *testing.T) {
		c, nodes := &testCluster{t: t}, clustertest.New(t, 3).Nodes
		for _, node := range nodes {
			demand := cluster.NewExchange[quota.DemandReport](node.Cluster, node.Server, quota.DemandMethod)
			t.Cleanup(demand.Close)
			usage := cluster.NewExchange[quota.UsageReport](node.Cluster, node.Server, quota.UsageMethod)
			t.Cleanup(usage.Close)
			node.LimitMetadata(c.add(quota.Options{
				Store: node.Store, Tenancy: node.Tenancy, Demand: demand, Usage: usage,
				Records: []func(tenancy.NamespaceID) int64{node.MetadataBytes},
			}).AdmitMetadata)
		}
		test(t, c, nodes)
	})
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// tenant makes the tenant acme, and in it a namespace for each set of policies.
func (c *testCluster) tenant(own policies, namespaces ...policies) (made []*tenancy.Namespace) {
	c.t.Helper()
	registry := c.registries[0]
	must(c.t, registry.CreateTenant(c.t.Context(), "acme", own))
	for i, p := range namespaces {
		namespace, err := registry.CreateNamespace(c.t.Context(), "acme/"+string(rune('a'+i)), p)
		must(c.t, err)
		made = append(made, namespace)
	}
	synctest.Wait()
	return made
}

func (c *testCluster) connect(broker int, namespace *tenancy.Namespace, clientID string) *quota.Client {
	c.t.Helper()
	client, err := c.brokers[broker].Connect(quota.Caller{Namespace: namespace, User: "alice", ClientID: clientID})
	must(c.t, err)
	return client
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantRefusal(t *testing.T, err error, words ...string) {
	t.Helper()
	if !errors.Is(err, quota.ErrExceeded) {
		t.Fatalf("got %v, want a refusal", err)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Fatalf("the refusal %q lacks %q", err, word)
		}
	}
}
