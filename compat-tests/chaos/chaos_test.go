package chaos

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/terrace/terrace/compat-tests/harness"
)

const (
	// One namespace rolls by size and leaves the bookies at once. The other rolls by age and lingers there.
	fastNamespace    = "acme/prod"
	slowNamespace    = "globex/prod"
	ballastNamespace = "ballast/prod"

	damagedEntries = "terrace_bookie_damaged_entries_total"
)

// activities must each rise in every round, or the faults have met too little.
var activities = []struct{ name, counter string }{
	{"ledgers sealed", "terrace_partition_sealed_ledgers_total"},
	{"ledgers recovered", "terrace_partition_recovered_ledgers_total"},
	{"ledgers deleted", "terrace_ledgers_collected_total"},
	{"bytes offloaded", "terrace_partition_offloaded_bytes_total"},
	{"bytes read hot", `terrace_partition_stored_read_bytes_total{tier="hot"}`},
	{"bytes read cold", `terrace_partition_stored_read_bytes_total{tier="cold"}`},
	{"bytes repaired", "terrace_ledgers_repaired_bytes_total"},
	{"bytes compacted", "terrace_partition_compacted_bytes_total"},
	{"dead letters", "terrace_shares_dead_letters_total"},
	{"record locks expired", "terrace_shares_expired_locks_total"},
	{"entries found damaged", damagedEntries},
}

// run is three nodes behind proxies, their bucket and their clients.
type run struct {
	*rig
	s3      *harness.MinIO
	clients *workload
	txns    *txnWorkload
	queues  *queueWorkload
}

// TestChaos goes through rounds that each have every fault once, in an order and on nodes that CHAOS_SEED decides.
// It finishes the first round, and then goes on until CHAOS_DURATION has passed.
func TestChaos(t *testing.T) {
	t.Parallel() // As the only such test, it runs alone and last.
	seed, duration := chaosSettings(t)
	schedule := rand.New(rand.NewPCG(seed, 0))
	stage := "the start"
	t.Cleanup(func() { // It runs last, and so is not buried under the servers' logs.
		if t.Failed() {
			t.Logf("CHAOS_SEED=%d failed in %s; the cause is above the servers' logs", seed, stage)
		}
	})

	r := startRun(t, schedule)
	t.Logf("times count from %s", r.clients.began.UTC().Format(time.RFC3339Nano))
	count, before := 0, map[string]int64{}
	for done := false; !done; {
		for _, i := range schedule.Perm(len(faults)) {
			if done = t.Failed() || count >= len(faults) && r.clients.now() >= duration; done {
				break
			}
			stage = fmt.Sprintf("fault %d, %s", count+1, faults[i].name)
			r.suffer(faults[i], rand.New(rand.NewPCG(seed, schedule.Uint64())))
			if count++; count%len(faults) == 0 {
				r.requireActivity(before)
			}
		}
	}
	if !t.Failed() {
		stage = "the final checks"
	}
	r.queues.stopProducing() // The groups catch up meanwhile.
	r.requireArchived()
	r.txns.finishTransactions()
	r.queues.finishQueues()
	r.clients.finish()
	r.awaitStatus(r.Nodes[0], "deleted ledgers to leave the bookies", func(s status) bool { return s.Healthy && s.Storage.Ledgers.Dead == 0 })
	r.sample()
	r.Stop(t)
	var totals []string
	for _, a := range activities {
		totals = append(totals, fmt.Sprintf("%d %s", r.total(a.counter), a.name))
	}
	t.Logf("CHAOS_SEED=%d: %d faults in %v; at least %s", seed, count, r.clients.now().Round(time.Second), strings.Join(totals, ", "))
}

func startRun(t *testing.T, schedule *rand.Rand) *run {
	layout := harness.Nodes(3)
	layout.Flags = []string{"--disk-limit", strconv.Itoa(diskBytes)}
	r := &run{s3: harness.StartMinIO(t), rig: newRig(t, layout)}
	r.network = newNetwork(t, r.Cluster)
	r.start(r.Nodes...)
	r.awaitHealthy()
	r.s3.CreateStore(t, r.Cluster, "cold", []string{"aws", "minio"}[schedule.IntN(2)])
	r.Admin(t, "cluster", "set", "quota.hot-storage=unlimited") // The default would shrink with the disks.
	r.CreateNamespace(t, fastNamespace, "ledger.max-size=64KiB", "offload.store=cold", "offload.deletion-lag=1s")
	r.CreateNamespace(t, slowNamespace, "ledger.max-age=3s", "offload.store=cold", "offload.after-age=20s", "offload.deletion-lag=5s")
	r.CreateNamespace(t, ballastNamespace, "ledger.max-size=8MiB")
	r.clients = startWorkload(t, r.Seeds(), fastNamespace, slowNamespace)
	r.queues = startQueueWorkload(r.clients, schedule, fastNamespace)
	r.txns = startTxnWorkload(r.clients, schedule, fastNamespace, slowNamespace)
	return r
}

// suffer injects a fault, and waits until the cluster is whole again and every client has moved on.
func (r *run) suffer(f fault, random *rand.Rand) {
	p := &phase{run: r, random: random, victim: r.Nodes[random.IntN(len(r.Nodes))]}
	began := r.clients.now()
	r.t.Logf("%7.1fs  %s (victim, if one: node %d)", began.Seconds(), f.name, p.victim.ID)
	f.inject(p)
	ended := r.clients.now()
	r.awaitHealthy()
	healthy := r.clients.now()
	r.clients.awaitClients()
	r.txns.awaitTransactions()
	r.queues.awaitAccepts(ended)
	r.clients.reportComplaints()
	r.sample()
	acks, slowest := r.clients.acksSince(began)
	r.t.Logf("%10slasted %.1fs, healthy %.1fs later; %d acks, the slowest in %.1fs",
		"", (ended - began).Seconds(), (healthy - ended).Seconds(), acks, slowest.Seconds())
}

func (r *run) requireActivity(before map[string]int64) {
	for _, a := range activities {
		total := r.total(a.counter)
		if total <= before[a.counter] {
			r.t.Errorf("a whole round had no %s", a.name)
		}
		before[a.counter] = total
	}
}
