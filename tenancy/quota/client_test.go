package quota_test

import (
	"context"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/terrace/terrace/internal/cluster/clustertest"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/quota"
)

const limit = 100_000

// A flow is a connection that sends one request after another, each of ten-byte records.
type flow struct {
	broker    int
	class     quota.Class
	bytes     int
	pause     time.Duration // Between requests.
	obedient  bool          // It also waits out its throttle times.
	reconnect bool          // Each request comes on a new connection.
	clientID  string
}

// run adds the bytes that are served to sum, until the returned function is called.
func (c *testCluster) run(namespace *tenancy.Namespace, sum *atomic.Int64, flows ...flow) (stop func()) {
	ctx, cancel := context.WithCancel(c.t.Context())
	var running sync.WaitGroup
	for _, f := range flows {
		running.Go(func() {
			client := c.connect(f.broker, namespace, f.clientID)
			defer func() { client.Close() }()
			for pause := time.Duration(0); quota.Sleep(ctx, pause) == nil; {
				if _, err := client.Await(ctx, f.class, f.bytes, time.Time{}); err != nil {
					return
				}
				if _, err := client.AwaitCost(ctx, f.class, f.bytes, f.bytes/10, time.Time{}); err != nil {
					return
				}
				time.Sleep(time.Millisecond)
				if f.class == quota.Fetch {
					client.Fetched(f.bytes, f.bytes/10)
				} else {
					client.Produced(f.bytes / 10)
				}
				sum.Add(int64(f.bytes))
				if pause = max(f.pause, time.Millisecond); f.obedient {
					pause += client.Throttle(f.class)
				}
				if f.reconnect {
					client.Close()
					client = c.connect(f.broker, namespace, f.clientID)
				}
			}
		})
	}
	stop = func() { cancel(); running.Wait() }
	c.t.Cleanup(stop)
	return stop
}

func wantRate(t *testing.T, what string, sum *atomic.Int64, span time.Duration, want, tolerance float64) {
	t.Helper()
	before := sum.Load()
	pass(span)
	got := float64(sum.Load()-before) / span.Seconds()
	t.Logf("%s: %.3f of the rate", what, got/want)
	if math.Abs(got-want) > want*tolerance {
		t.Fatalf("%s: %.0f a second, want %.0f", what, got, want)
	}
}

// everywhere repeats a flow on each broker.
func everywhere(f flow, each int) (flows []flow) {
	for i := range 3 * each {
		f.broker = i % 3
		flows = append(flows, f)
	}
	return flows
}

func TestARateHoldsHoweverLoadIsSpread(t *testing.T) {
	produce, fetch := flow{class: quota.Produce, bytes: 5000}, flow{class: quota.Fetch, bytes: 5000}
	obedient := flow{class: quota.Produce, bytes: 5000, obedient: true}
	bytes := policies{"quota.produce-bytes": "100000", "quota.fetch-bytes": "100000"}
	records := policies{"quota.produce-records": "10000", "quota.fetch-records": "10000"}
	for name, test := range map[string]struct {
		policies policies
		flows    []flow
	}{
		"one broker":        {bytes, []flow{produce}},
		"clients that wait": {bytes, everywhere(obedient, 2)},
		"many connections":  {bytes, everywhere(produce, 40)},
		"new connections":   {bytes, everywhere(flow{class: quota.Produce, bytes: 5000, reconnect: true}, 10)},
		"light and lumpy beside heavy": {bytes, []flow{
			obedient, {broker: 1, class: quota.Produce, bytes: 1000, pause: 100 * time.Millisecond},
			{broker: 2, class: quota.Produce, bytes: 30_000, pause: 1500 * time.Millisecond},
		}},
		"records":          {records, everywhere(produce, 3)},
		"fetched bytes":    {bytes, everywhere(fetch, 3)},
		"fetched records":  {records, everywhere(flow{class: quota.Fetch, bytes: 5000, reconnect: true}, 3)},
		"requests":         {policies{"quota.requests": "20"}, append(everywhere(produce, 2), fetch)},
		"the tighter rate": {policies{"quota.produce-bytes": "300000", "quota.produce-records": "10000"}, everywhere(obedient, 1)},
	} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, func(t *testing.T, c *testCluster) {
				var sum atomic.Int64
				c.run(c.tenant(nil, test.policies)[0], &sum, test.flows...)
				wantRate(t, "from the start", &sum, 12*time.Second, limit, 0.1)
				wantRate(t, "later", &sum, 6*time.Second, limit, 0.05)
			})
		})
	}
}

func TestLargeRequestsOnEachBrokerDoNotRunAhead(t *testing.T) {
	for name, class := range map[string]quota.Class{
		"produce-bytes": quota.Produce, "produce-records": quota.Produce, "fetch-bytes": quota.Fetch, "fetch-records": quota.Fetch,
	} {
		inCluster(t, func(t *testing.T, c *testCluster) {
			value := "100000"
			if strings.HasSuffix(name, "records") {
				value = "10000"
			}
			var sum atomic.Int64
			c.run(c.tenant(nil, policies{"quota." + name: value})[0], &sum, everywhere(flow{class: class, bytes: 2 * limit}, 1)...)
			for second := range int64(12) {
				if pass(time.Second); sum.Load() > (second+2)*limit {
					t.Fatalf("%s: %d bytes in %d s", name, sum.Load(), second+1)
				}
			}
			if sum.Load() != 12*limit {
				t.Fatalf("%s: %d bytes in all, want %d", name, sum.Load(), 12*limit)
			}
		})
	}
}

func TestSharesFollowLoadAndOutliveBrokers(t *testing.T) {
	onNodes(t, func(t *testing.T, c *testCluster, nodes []*clustertest.Node) {
		namespace := c.tenant(nil, policies{"quota.produce-bytes": "100000"})[0]
		var sum atomic.Int64
		on := func(broker int) func() {
			return c.run(namespace, &sum, flow{broker: broker, class: quota.Produce, bytes: 2000, obedient: true})
		}
		stop := on(0)
		pass(2 * time.Second)
		stop()
		on(1)
		pass(time.Second)
		wantRate(t, "a second after the load moved", &sum, time.Second, limit, 0.1)

		stop = on(2)
		pass(time.Second)
		wantRate(t, "a second after it spread", &sum, time.Second, limit, 0.1)

		c.brokers[2].Close() // Its last word is that it wants more.
		nodes[2].Kill()
		stop()
		pass(2 * time.Second)
		wantRate(t, "after a broker died", &sum, time.Second, limit, 0.1)

		pass(3 * time.Second)
		if used := c.brokers[0].Usage(namespace.ID); math.Abs(float64(used.ProduceBytes)-limit) > limit/5 || used.Connections != 1 {
			t.Fatalf("another broker shows the usage %+v", used)
		}
	})
}

func TestATenantsRateCapsItsNamespaces(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		namespaces := c.tenant(policies{"quota.produce-bytes": "100000"}, nil, policies{"quota.produce-bytes": "20000"})
		var wide, narrow atomic.Int64
		c.run(namespaces[0], &wide, everywhere(flow{class: quota.Produce, bytes: 2000}, 1)...)
		c.run(namespaces[1], &narrow, everywhere(flow{class: quota.Produce, bytes: 2000}, 1)...)
		pass(2 * time.Second)
		wantRate(t, "the namespace with a quota", &narrow, 5*time.Second, 20_000, 0.1)
		wantRate(t, "the other", &wide, 5*time.Second, 80_000, 0.05)
		if used := c.brokers[1].TenantUsage("acme"); math.Abs(float64(used.ProduceBytes)-limit) > limit/10 {
			t.Fatalf("the tenant uses %+v", used)
		}
	})
}

func TestAPlaceInTheQueueIsKeptAndGivenBack(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		namespace := c.tenant(nil, policies{"quota.produce-bytes": "100000"})[0]
		await := func(client *quota.Client, bytes int, patience time.Duration) bool {
			served, err := client.Await(t.Context(), quota.Produce, bytes, time.Now().Add(patience))
			must(t, err)
			return served
		}
		first, patient, leaver := c.connect(0, namespace, ""), c.connect(0, namespace, ""), c.connect(0, namespace, "")
		if await(first, 5*limit, 0) || await(patient, limit, time.Second) || await(leaver, 100*limit, time.Second) {
			t.Fatal("a request was served before it was paid for")
		}
		wantRefusal(t, patient.Refusal(quota.Produce), "namespace acme/a", "quota.produce-bytes", "98 KiB a second")
		if !await(first, 5*limit, 3*time.Second) || !await(patient, limit, 2*time.Second) {
			t.Fatal("a retry went behind a later request")
		}
		leaver.Close()
		if !await(first, 1, 2*time.Second) {
			t.Fatal("a request that was never served is still owed")
		}
	})
}

func TestLiftingAQuotaReleasesThoseWhoWait(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		namespace := c.tenant(nil, policies{"quota.produce-bytes": "10"})[0]
		var sum atomic.Int64
		c.run(namespace, &sum, flow{class: quota.Produce, bytes: 5000, pause: time.Second})
		pass(30 * time.Second) // The first request is too large to pay for ahead.
		must(t, setPolicies(c, "a", policies{"quota.produce-bytes": "unlimited"}))
		held := sum.Load()
		if pass(time.Second); held != 5000 || sum.Load() != 10_000 {
			t.Fatalf("%d bytes were served under the quota, and %d a second after it", held, sum.Load())
		}
	})
}

func TestClientQuotasDivideANamespace(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		namespace := c.tenant(nil, policies{"quota.produce-bytes": "100000"})[0]
		set := func(clientID quota.Name, value float64) {
			clientID.Present = true
			settings := []quota.Setting{{Key: "producer_byte_rate", Value: value}}
			must(t, c.brokers[0].Alter(t.Context(), namespace.ID, quota.Entity{ClientID: clientID}, settings, false))
		}
		set(quota.Name{Default: true}, 20_000)
		set(quota.Name{Text: "favoured"}, 1e9)
		pass(time.Millisecond)
		var one, other, favoured atomic.Int64
		for clientID, sum := range map[string]*atomic.Int64{"one": &one, "other": &other, "favoured": &favoured} {
			c.run(namespace, sum, everywhere(flow{class: quota.Produce, bytes: 1000, clientID: clientID}, 1)...)
		}
		pass(2 * time.Second)
		wantRate(t, "a client with the default", &one, 4*time.Second, 20_000, 0.1)
		wantRate(t, "another", &other, 4*time.Second, 20_000, 0.1)
		wantRate(t, "one with more than its namespace", &favoured, 4*time.Second, 60_000, 0.1)
	})
}
