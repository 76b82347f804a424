package tenancy

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"github.com/terrace/terrace/internal/meta"
)

func TestEverySnapshotFollowsFromItsRecords(t *testing.T) {
	tenants, names := []string{DefaultTenant, "acme", "globex"}, []string{"default", "prod"}
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		history := []*snapshot{{records: emptyRecords()}}
		var lastID NamespaceID
		for range 60 {
			s := history[len(history)-1]
			scope := Scope{tenants[random.IntN(len(tenants))], names[random.IntN(len(names))]}
			policies := pairs(fmt.Sprint("topics.partitions=", 1+random.IntN(9)))
			var ops []meta.Op
			switch n := s.live(scope); random.IntN(7) {
			case 0:
				ops = append(ops, clusterRecord{Default: scope.String(), Policies: policies}.put())
			case 1:
				ops = append(ops, tenantRecord{Name: scope.Tenant, Policies: policies, Deleted: random.IntN(3) == 0}.put())
			case 2:
				ops = append(ops, meta.Delete(tenantPrefix+scope.Tenant))
			case 3:
				ops = append(ops, meta.Delete(namespaceKey(NamespaceID(random.IntN(int(lastID)+1)))))
			case 4:
				if n != nil {
					ops = append(ops, s.putPolicies(scope, policies))
				}
			default: // A name that is taken passes to a successor in one step.
				if n != nil {
					ops = append(ops, tombstone(n))
				}
				lastID++
				ops = append(ops, namespaceRecord{ID: lastID, Tenant: scope.Tenant, Name: scope.Namespace}.put())
			}
			next, err := s.with(ops...)
			must(t, err)
			history = append(history, next)
		}
		for step, s := range history { // Afterwards, so that a change of an earlier one shows too.
			if fault := faultOfIndex(s); fault != "" {
				t.Fatalf("seed %d, step %d: %s", seed, step, fault)
			}
		}
	}
}

func faultOfIndex(s *snapshot) string {
	live, held := 0, 0
	for id, record := range s.namespaces.All() {
		n := s.byID.Get(id)
		switch {
		case n == nil || n.record != record || n.inherited != s.inheritanceOf(record):
			return fmt.Sprintf("namespace %d is stale", id)
		case n.Deleted != slices.Contains(s.holdings.Get(n.Tenant).tombstones.Values(), n), n.Deleted == (s.live(record.scope()) == n):
			return fmt.Sprintf("namespace %d is misfiled", id)
		case !n.Deleted:
			live++
		}
	}
	for _, h := range s.holdings.All() {
		held += h.live.Len() + h.tombstones.Len()
	}
	got := []int{s.byID.Len(), held, s.liveNamespaces, s.liveTenants}
	if want := []int{s.namespaces.Len(), s.namespaces.Len(), live, len(s.tenantNames())}; !slices.Equal(got, want) {
		return fmt.Sprintf("the counts are %v, want %v", got, want)
	}
	return ""
}

func TestAChangeDoesNotCopyTheCluster(t *testing.T) {
	bytesOfChange := func(tenants int) uint64 {
		var ops []meta.Op
		for i := range 10 * tenants {
			tenant := fmt.Sprint("t", i/10)
			ops = append(ops, tenantRecord{Name: tenant}.put(), namespaceRecord{ID: NamespaceID(i + 1), Tenant: tenant, Name: fmt.Sprint("n", i%10)}.put())
		}
		s, err := (&snapshot{records: emptyRecords()}).with(ops...)
		must(t, err)
		policies := pairs("topics.partitions=2")
		ops = []meta.Op{s.putPolicies(Scope{Tenant: "t1"}, policies), s.putPolicies(Scope{"t2", "n0"}, policies)}
		const runs = 100
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for range runs {
			next, err := s.with(ops...)
			if must(t, err); len(next.renewed) != 11 {
				t.Fatalf("%d namespaces were resolved again, want 11", len(next.renewed))
			}
		}
		runtime.ReadMemStats(&after)
		return (after.TotalAlloc - before.TotalAlloc) / runs
	}
	if small, large := bytesOfChange(10), bytesOfChange(1000); large > 2*small {
		t.Errorf("a change allocates %d bytes among 100 namespaces, and %d among 10,000", small, large)
	}
}
