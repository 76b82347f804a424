package usage

import (
	"fmt"
	"testing"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/offload"
	"github.com/terrace/terrace/tenancy"
)

func eachSeed(t *testing.T, scenarios map[string]func(*testing.T, uint64)) {
	for name, scenario := range scenarios {
		for seed := range uint64(modelSeeds) {
			t.Run(fmt.Sprintf("%s/seed %d", name, seed), func(t *testing.T) { scenario(t, seed) })
		}
	}
}

func TestQuotasAreReachedAndOvershotByLessThanFivePercent(t *testing.T) {
	scenarios := map[string]func(*testing.T, uint64){}
	for q := hot; q < disks; q++ {
		for _, brokers := range []int{1, 3, 7} {
			scenarios[fmt.Sprint(q, " on ", brokers)] = func(t *testing.T, seed uint64) {
				m := newModel(t, seed, brokers, 4000, 4000, 4000)
				set := func(quotas *tenancy.Quotas) {
					*[...]*int64{&quotas.HotBytes, &quotas.StoredBytes, &quotas.BacklogBytes}[q] = 100 * mib
				}
				batchBytes := int64(768<<10) / int64(brokers) // Each namespace offers 60 MiB a second.
				alone := m.flood(m.namespace("alone", func(p *tenancy.Policy) { set(&p.Quotas) }), batchBytes)
				var together []*tenancy.Namespace
				for range 3 {
					together = append(together, m.flood(m.namespace("many", func(p *tenancy.Policy) { set(&p.TenantQuotas) }), batchBytes))
				}
				m.run(12 * time.Second)
				m.wantMiB(100, 105, alone)
				m.wantMiB(100, 105, together...)
				m.wantHeld(alone, q)
				m.wantHeld(together[0], q)
			}
		}
	}
	eachSeed(t, scenarios)
}

func TestNoDiskFillsAndQuietTenantsAreNeverHeld(t *testing.T) {
	const long = 15 * time.Second
	eachSeed(t, map[string]func(*testing.T, uint64){
		"one flood with default policies": func(t *testing.T, seed uint64) {
			m := newModel(t, seed, 3, 100, 100, 100)
			m.quietTenants(12)
			n := m.flood(m.namespace("flood"), 512<<10)
			m.run(long)
			m.wantMiB(50, 52.5, n)
			m.wantHeld(n, hot)
		},
		"quotas that add up to more than the disks, flooded at once": func(t *testing.T, seed uint64) {
			m := newModel(t, seed, 3, 100, 100, 100)
			m.quietTenants(6)
			for i := range 7 {
				m.flood(m.namespace(fmt.Sprint("flood", i)), 256<<10)
			}
			m.run(long)
			for _, n := range m.namespaces[6:] {
				m.wantMiB(9, 16, n)
				m.wantHeld(n, disks)
			}
		},
		"floods one after another": func(t *testing.T, seed uint64) {
			m := newModel(t, seed, 3, 100, 100, 100)
			m.quietTenants(4)
			for i := range 4 {
				n := m.flood(m.namespace(fmt.Sprint("flood", i), unbounded), 256<<10)
				m.run(6 * time.Second)
				m.wantMiB(1, 87, n)
			}
		},
		"one tenant with many namespaces": func(t *testing.T, seed uint64) {
			m := newModel(t, seed, 3, 100, 100, 100)
			m.quietTenants(2)
			for range 20 {
				m.flood(m.namespace("many", unbounded), 256<<10)
			}
			other := m.namespace("other")
			m.run(10 * time.Second)
			m.wantMiB(75, 90, m.namespaces[2:22]...)
			m.flood(other, 64<<10)
			m.run(5 * time.Second)
			m.wantMiB(4, 20, other)
		},
		"a tenant's small namespace outlasts its flood": func(t *testing.T, seed uint64) {
			m := newModel(t, seed, 3, 100, 100, 100)
			n := m.flood(m.namespace("acme", unbounded), 64<<10)
			m.quiet(m.namespace("acme", unbounded))
			m.run(long)
			m.wantHeld(n, disks)
		},
		"the smallest of three bookies decides": func(t *testing.T, seed uint64) {
			m := newModel(t, seed, 3, 40, 400, 4000)
			m.quietTenants(3)
			byDefault := m.flood(m.namespace("default"), 128<<10)
			m.run(long / 2)
			m.wantMiB(20, 21, byDefault)
			m.flood(m.namespace("flood", unbounded), 128<<10)
			m.run(long / 2)
		},
		"a small bookie among five holds nobody back": func(t *testing.T, seed uint64) {
			m := newModel(t, seed, 3, 20, 200, 200, 200, 200)
			m.quietTenants(3)
			n := m.flood(m.namespace("flood", unbounded), 256<<10)
			m.run(2 * long)
			m.wantMiB(190, 260, n)
		},
		"a pool fills alone": func(t *testing.T, seed uint64) {
			m := newModel(t, seed, 3, 40, 40, 40, 200, 200, 200)
			pinned := func(p *tenancy.Policy) { p.Bookies.Pool = "own" }
			for _, d := range m.disks[:3] {
				d.pool = "own"
			}
			m.quiet(m.namespace("neighbour", pinned))
			inside, outside := m.flood(m.namespace("inside", pinned, unbounded), 128<<10), m.flood(m.namespace("outside"), 256<<10)
			m.run(long)
			m.wantMiB(30, 37, inside)
			m.wantMiB(100, 105, outside)
		},
		"the store is down, and comes back": func(t *testing.T, seed uint64) {
			m := newModel(t, seed, 3, 100, 100, 100)
			m.quietTenants(3)
			n := m.flood(m.namespace("flood", storeIs("s3")), 256<<10)
			m.eager, m.storeDown = true, true
			m.run(long)
			m.wantMiB(50, 52.5, n)
			m.storeDown = false
			m.run(long)
			m.wantMiB(120, 1e6, n)
		},
		"the local store shares the disk": func(t *testing.T, seed uint64) {
			m := newModel(t, seed, 1, 100)
			m.quietTenants(3)
			n := m.flood(m.namespace("flood", storeIs(offload.LocalStore)), 512<<10)
			m.eager, m.localOn = true, m.disks[0]
			m.run(2 * long)
			m.wantMiB(60, 90, n)
		},
	})
}

func TestPressureIsRelievedInOrder(t *testing.T) {
	m := newModel(t, 1, 3, 100, 100, 100)
	m.eager = true
	archived := m.flood(m.namespace("archived", storeIs("s3")), 16<<10)
	m.run(5 * time.Second)
	m.producers, m.eager = nil, false
	lazy := m.flood(m.namespace("lazy", storeIs("s3")), 16<<10)
	m.run(5 * time.Second)
	if len(m.first) != 0 {
		t.Fatalf("with disks that are %d MiB full: %v", m.written(archived, lazy)/mib, m.first)
	}
	m.producers = nil
	n := m.flood(m.namespace("flood", unbounded), 16<<10)
	m.run(40 * time.Second)
	if f := m.first; f["free"].IsZero() || !f["free"].Before(f["offload"]) || !f["offload"].Before(f["hold"]) {
		t.Errorf("the remedies came at %v", f)
	}
	m.wantHeld(n, disks)
	m.wantMiB(78, 90, n)
}

func TestAppendsThatAwaitTheBookiesHoldBackOnlyTheirTenant(t *testing.T) {
	m := newModel(t, 0, 3, 100, 100, 100)
	stuck := m.namespace("stuck", unbounded)
	m.quietTenants(1)
	m.pending = map[tenancy.NamespaceID]int64{stuck.ID: 40 * mib}
	m.run(time.Second)
	m.wantHeld(stuck, disks)
}

func TestCapacityCountsEachCopyOnADiskOfItsOwn(t *testing.T) {
	for _, test := range []struct {
		sizes    []int64
		replicas int
		want     int64
	}{
		{[]int64{90}, 1, 90}, {[]int64{90, 90, 90}, 3, 90}, {[]int64{900, 30, 90}, 3, 30}, {[]int64{900, 30, 90}, 1, 1020},
		{[]int64{60, 60, 60, 60, 900}, 3, 120}, {[]int64{90, 60}, 3, 60}, {nil, 3, 0},
	} {
		if got := capacityOf(test.sizes, test.replicas); got != test.want {
			t.Errorf("%d copies on %v: got %d, want %d", test.replicas, test.sizes, got, test.want)
		}
	}
}

func TestFiguresHoldWhilePartitionsMove(t *testing.T) {
	var past history
	now := time.Unix(1e9, 0)
	for _, step := range []struct {
		name                              string
		expected, counted, reported, want int64
	}{
		{"all are loaded", 4, 4, 400, 400},
		{"a broker dies", 4, 2, 200, 400},
		{"the others write", 4, 2, 250, 450},
		{"one is loaded again", 4, 3, 350, 450},
		{"the other too", 4, 4, 440, 440},
		{"one is in two reports", 4, 5, 550, 440},
		{"a topic is deleted", 2, 4, 440, 440},
		{"its partitions leave the reports", 2, 2, 100, 100},
		{"a topic is created", 9, 2, 100, 100},
	} {
		now = now.Add(time.Second)
		if got := past.bridge(now, byQuota{stored: step.reported}, step.expected, step.counted)[stored]; got != step.want {
			t.Errorf("%s: got %d, want %d", step.name, got, step.want)
		}
	}
}

func TestNothingIsEvictedForAPartitionThatIsCountedTwice(t *testing.T) {
	namespace := newModel(t, 0, 1).namespace("acme", func(p *tenancy.Policy) { p.Quotas.StoredBytes, p.StorageAction = 100*mib, tenancy.Evict })
	var pl planner
	now := time.Unix(1e9, 0)
	evicts := func(after time.Duration, partitionMiB ...int64) bool {
		now = now.Add(after)
		w := &world{
			now: now, brokers: 2, namespaces: []*tenancy.Namespace{namespace}, partitions: func(tenancy.NamespaceID) int64 { return 2 },
			likely: func(*tenancy.Namespace) (int, []bookie.ID) { return 1, nil },
		}
		for _, size := range partitionMiB {
			h := &partition.Holding{Partitions: 1, StoredBytes: size * mib, OldestStored: []partition.Slice{{ThroughUs: 1, Bytes: size * mib}}}
			w.witnesses = append(w.witnesses, witness{survey: survey{Holdings: map[tenancy.NamespaceID]*partition.Holding{namespace.ID: h}}})
		}
		pl.begin(now)
		return pl.decide(w).accounts[0].relief.EvictStoredUs != 0
	}
	// The small partition is on its way to another broker when the large one arrives at its next.
	if evicts(0, 60, 1) || evicts(time.Minute, 60) || evicts(time.Second, 60, 60) {
		t.Error("records are evicted at 61% of the quota")
	}
	if !evicts(settleTime, 60, 60) {
		t.Error("nothing is evicted once the reports have settled")
	}
}
