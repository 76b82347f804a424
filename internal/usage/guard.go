// Package usage measures what each namespace and tenant stores across the cluster, holds them to
// their storage quotas, and keeps the bookies' disks from filling.
//
// It keeps nothing durable and never needs etcd to decide: every broker works the figures out from
// the bookies' accounts and the other brokers' reports. A write is refused only before it has
// offsets. Everything exported is safe for concurrent use.
package usage

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/peer"
	"github.com/terrace/terrace/internal/shares"
	"github.com/terrace/terrace/internal/txn"
	"github.com/terrace/terrace/ledgers"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/access"
)

const (
	// A round asks the bookies and gives out allowances. While nobody writes, there are fewer.
	roundEvery     = 250 * time.Millisecond
	idleRoundEvery = time.Second
	// minRoundGap spaces the rounds that somebody waits for.
	minRoundGap = 25 * time.Millisecond
	// askTimeout bounds a round's wait for the bookies, and roundPatience a caller's for a round.
	askTimeout    = 500 * time.Millisecond
	roundPatience = 2 * time.Second
	// returnTime is how long a bookie that is back may hold ledgers that were deleted meanwhile.
	returnTime = 15 * time.Second
	logBurst   = 20 // Lines a minute.
)

// Options configure a Guard.
type Options struct {
	Tenancy    *tenancy.Registry
	Cluster    *cluster.Cluster
	Ledgers    *ledgers.Client
	Partitions *partition.Manager
	Groups     *groups.Service
	// Transactions and Shares may be nil.
	Transactions *txn.Service
	Shares       *shares.Service
	Peers        *peer.Server
	Caller       cluster.Caller
	// Rates, if set, gives the use of the rate and count quotas, which are only reported here.
	Rates Rates
	// Archive, if set, measures the local store without waiting. It may return nil.
	Archive func() *Archive
	Audit   *access.Audit // Gets the refusals.
	Log     zerolog.Logger
	Metrics prometheus.Registerer

	restPerPartition time.Duration // Tests have few partitions.
}

// Rates gives what is used of the quotas that others enforce.
type Rates interface {
	Usage(tenancy.NamespaceID) tenancy.Quotas
	TenantUsage(tenant string) tenancy.Quotas
	// Overgrown gives a tenant's namespaces that quota.metadata holds, each with the reason.
	Overgrown(tenant string) map[tenancy.NamespaceID]string
}

// Guard is one broker's part in keeping storage within the quotas and the disks.
type Guard struct {
	options   Options
	tenancy   *tenancy.Registry
	metrics   *metrics
	sparseLog zerolog.Logger

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	surveys *cluster.Exchange[survey]
	pulses  *cluster.Exchange[pulse]
	survey  atomic.Pointer[survey] // This broker's latest.
	plan    atomic.Pointer[plan]

	wanted    chan struct{} // Asks for a round at once.
	reliefDue chan struct{}
	mu        sync.Mutex
	nextRound chan struct{} // Closed at the end of the next round to begin.

	// Only the rounds use the rest.
	planner    planner
	version    uint64 // Of tenancy, when namespaces was listed.
	namespaces []*tenancy.Namespace
	answers    map[bookie.ID]answer
	// archive outlasts its broker's silence, or the disk would seem to shrink, and auto quotas evict.
	archive *Archive
}

// An answer is the last that a bookie gave to a round.
type answer struct {
	status   bookie.Status
	admitted int64 // By this broker, for all pools, when it was asked.
	downAt   time.Time
}

// New starts a guard, and puts the coordinators under it.
func New(options Options) *Guard {
	options.restPerPartition = cmp.Or(options.restPerPartition, defaultRestPerPartition)
	g := &Guard{
		options: options, tenancy: options.Tenancy, sparseLog: options.Log.Sample(&zerolog.BurstSampler{Burst: logBurst, Period: time.Minute}),
		surveys: cluster.NewExchange[survey](options.Cluster, options.Peers, "usage.survey.v1"),
		pulses:  cluster.NewExchange[pulse](options.Cluster, options.Peers, "usage.pulse.v1"),
		wanted:  make(chan struct{}, 1), reliefDue: make(chan struct{}, 1), nextRound: make(chan struct{}),
	}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	g.survey.Store(&survey{})
	g.metrics = newMetrics(options.Metrics, g)
	peer.Handle(options.Peers, methodCursors, g.serveCursors)
	peer.Handle(options.Peers, methodSkip, g.serveSkip)
	peer.Handle(options.Peers, methodReport, g.Report)
	options.Groups.SetStorage(g)
	if options.Transactions != nil {
		options.Transactions.SetStorage(g)
	}
	if options.Shares != nil {
		options.Shares.SetStorage(g)
	}
	g.running.Go(g.runRounds)
	g.running.Go(g.runSurveys)
	g.running.Go(g.runRelief)
	return g
}

// Close stops measuring, and waits for its goroutines.
func (g *Guard) Close() {
	g.cancel()
	g.running.Wait()
	g.surveys.Close()
	g.pulses.Close()
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// sleep reports whether the time passed before the guard closed.
func (g *Guard) sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-g.ctx.Done():
		return false
	}
}

// awaitRound has a round begin, and waits a while for its plan.
func (g *Guard) awaitRound(ctx context.Context) {
	g.mu.Lock()
	done := g.nextRound
	g.mu.Unlock()
	signal(g.wanted)
	select {
	case <-done:
	case <-time.After(roundPatience):
	case <-ctx.Done():
	case <-g.ctx.Done():
	}
}

func (g *Guard) runRounds() {
	for last := (time.Time{}); ; {
		if now := time.Now(); now.Sub(last) >= idleRoundEvery || g.busy() {
			last = now
			g.round(now)
		}
		if !g.sleep(minRoundGap) {
			return
		}
		select {
		case <-time.After(roundEvery - minRoundGap):
		case <-g.wanted:
			last = time.Time{}
		case <-g.ctx.Done():
			return
		}
	}
}

// busy reports whether any broker has lately let a write through, or throttled one.
func (g *Guard) busy() bool {
	for _, past := range g.planner.histories {
		if past.meter.bytes.Load() != past.lastBase || past.throttled.Load() {
			return true
		}
	}
	for _, p := range g.pulses.Others() {
		if len(p.Admitted) > 0 {
			return true
		}
	}
	return false
}

func (g *Guard) round(now time.Time) {
	g.mu.Lock()
	done := g.nextRound
	g.nextRound = make(chan struct{})
	g.mu.Unlock()
	defer close(done)

	own := witness{*g.survey.Load(), g.planner.begin(now)}
	g.pulses.Post(own.pulse)
	w := &world{
		now: now, brokers: max(1, len(g.options.Cluster.Brokers())), partitions: g.options.Cluster.PartitionCount,
		pending: g.options.Partitions.PendingBytes(), witnesses: []witness{own}, likely: g.likely,
	}
	g.askBookies(w)
	w.namespaces = g.liveNamespaces()
	w.autoReplicas, _ = g.options.Ledgers.Likely(ledgers.Spec{})
	pulses := g.pulses.Others()
	for node, s := range g.surveys.Others() {
		w.witnesses = append(w.witnesses, witness{s, pulses[node]})
	}
	for _, witness := range w.witnesses {
		if witness.Archive != nil {
			g.archive = witness.Archive
		}
	}
	w.archive = g.archive
	p := g.planner.decide(w)
	p.at, p.version = now, g.version
	g.options.Partitions.Order(p.orders())
	g.logChanges(g.plan.Swap(p), p)
}

func (g *Guard) likely(namespace *tenancy.Namespace) (int, []bookie.ID) {
	return g.options.Ledgers.Likely(ledgers.Spec{Account: bookie.Account(namespace.ID), Replicas: namespace.Policy.LedgerReplicas})
}

func (g *Guard) liveNamespaces() []*tenancy.Namespace {
	if version := g.tenancy.Version(); version != g.version || g.namespaces == nil {
		g.version = version
		g.namespaces = slices.DeleteFunc(g.tenancy.Namespaces(), func(n *tenancy.Namespace) bool { return n.Deleted })
	}
	return g.namespaces
}

// askBookies fills in the world's disks. One that is slow to answer is taken to have got, from
// every broker, as much as this one has admitted since its last answer.
func (g *Guard) askBookies(w *world) {
	var admitted int64
	for _, m := range g.planner.pools {
		admitted += g.planner.bases[m]
	}
	ctx, cancel := context.WithTimeout(g.ctx, askTimeout)
	defer cancel()
	answers := map[bookie.ID]answer{}
	w.steady = true
	for _, found := range g.options.Ledgers.Disks(ctx) {
		last, known := g.answers[found.ID]
		if found.Fresh || !known {
			last.status, last.admitted = found.Status, admitted
		}
		if !found.Up {
			last.downAt = w.now
		}
		answers[found.ID] = last
		status := &last.status
		unseen := max(0, admitted-last.admitted) * int64(w.brokers)
		w.steady = w.steady && (!found.Up || found.Fresh && w.now.Sub(last.downAt) > returnTime)
		d := disk{
			id: found.ID, node: found.Node, pool: found.Pool, accounts: status.AccountBytes,
			up: found.Up, readOnly: status.ReadOnly != "", writable: found.Up && status.ReadOnly == "", crowded: ledgers.Crowded(*status),
			capacityBytes: status.CapacityBytes, freeBytes: status.FreeBytes,
		}
		if d.writable {
			d.comingBytes = unseen + found.OwedBytes
		}
		w.disks = append(w.disks, d)
	}
	g.answers = answers
}

// logChanges says when a namespace meets a bound, and when it has room again. A namespace that
// hovers at one is not worth a line a round, so the lines are rationed.
func (g *Guard) logChanges(before, after *plan) {
	if before == nil {
		return
	}
	for id, a := range after.byID {
		old := before.byID[id]
		if old == nil {
			continue
		}
		if was, is := old.verdict.met(), a.verdict.met(); was == nil && is != nil {
			g.sparseLog.Warn().Stringer("namespace", a.namespace).Stringer("quota", is.bound).Msg(is.Error())
		} else if was != nil && is == nil {
			g.sparseLog.Info().Stringer("namespace", a.namespace).Msg("namespace has room again")
		}
	}
}
