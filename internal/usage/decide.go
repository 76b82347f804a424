package usage

import (
	"slices"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/tenancy"
)

const (
	// In a round each broker may use an even part of half the room that is left, so that brokers which
	// have not heard of each other's writes cannot together use more than all of it.
	roomParts = 2
	// lastStepPercent of a quota may go in one round among all brokers, or it would never be reached.
	lastStepPercent = 2
	// ledgersPerQuota makes ledgers small enough for retention, offload and eviction to free part of a quota.
	ledgersPerQuota = 16
	// At a quota, each partition of a coordinator's log may grow by a commitShare of it, and at least minSpareBytes.
	commitShare   = 512
	minSpareBytes = 64 << 10
	// activeFor is how long a namespace stays in the pulses after a write. It outlasts a survey.
	activeFor = 5 * time.Second
	slowedFor = 2 * time.Second
)

// A world is all that a round knows. Deciding on it takes no I/O.
type world struct {
	now        time.Time
	brokers    int
	namespaces []*tenancy.Namespace // The live ones.
	partitions func(tenancy.NamespaceID) int64
	witnesses  []witness
	// pending is what this broker had admitted, and the bookies not confirmed, before it asked them.
	pending map[tenancy.NamespaceID]int64

	disks []disk
	// steady means that the bookies have just answered, and none has lately come back with ledgers
	// that were deleted in its absence.
	steady       bool
	archive      *Archive
	autoReplicas int
	// likely returns the number of copies, and the bookies, that a namespace's next ledger would get.
	likely func(*tenancy.Namespace) (int, []bookie.ID)
}

// A plan is a round's outcome. It never changes.
type plan struct {
	accounts []*account // In the order of the world's namespaces.
	byID     map[tenancy.NamespaceID]*account
	tenants  map[string]*scope
	disks    []disk
	at       time.Time
	version  uint64 // Of tenancy.
	quiet    bool   // Surveys may rest.
}

// A planner turns worlds into plans, and holds what lasts between them. It is for one goroutine.
type planner struct {
	histories      map[tenancy.NamespaceID]*history
	tenants, pools map[string]*meter
	// bases is where the meters stood when the round began.
	bases map[*meter]int64
}

func obtain[K comparable, V any](all, before map[K]*V, key K) *V {
	if all[key] == nil {
		if all[key] = before[key]; all[key] == nil {
			all[key] = new(V)
		}
	}
	return all[key]
}

// begin reads the meters. It comes before the bookies are asked, so that whatever their answers
// miss is counted against the allowances that follow from them.
func (pl *planner) begin(now time.Time) pulse {
	pl.bases = make(map[*meter]int64, len(pl.bases))
	for _, meters := range []map[string]*meter{pl.tenants, pl.pools} {
		for _, m := range meters {
			pl.bases[m] = m.bytes.Load()
		}
	}
	news := pulse{Admitted: map[tenancy.NamespaceID]int64{}}
	for id, past := range pl.histories {
		base := past.meter.bytes.Load()
		if pl.bases[&past.meter] = base; base != past.lastBase {
			past.lastBase, past.activeAt = base, now
		}
		if past.throttled.Swap(false) {
			past.slowedAt = now
		}
		if now.Sub(past.activeAt) < activeFor {
			news.Admitted[id] = base
		}
		if now.Sub(past.slowedAt) < slowedFor {
			news.Slowed = append(news.Slowed, id)
		}
	}
	return news
}

// decide follows begin.
func (pl *planner) decide(w *world) *plan {
	p := pl.measure(w)
	for _, witness := range w.witnesses {
		for _, id := range witness.pulse.Slowed {
			if a := p.byID[id]; a != nil {
				a.slowed = true
			}
		}
	}
	for _, tenant := range p.tenants {
		tenant.setTenantLimits()
		tenant.relieve()
	}
	weighDisks(w, p)
	for _, a := range p.accounts {
		a.relieve()
		a.allow(&a.scope, w.brokers)
		a.allow(a.tenant, w.brokers)
		a.shareDisks(w.brokers)
		a.finishRelief()
	}
	p.quiet = quiet(w, p)
	return p
}

// measure makes the accounts, and forgets the namespaces that have gone.
func (pl *planner) measure(w *world) *plan {
	p := &plan{byID: make(map[tenancy.NamespaceID]*account, len(w.namespaces)), tenants: map[string]*scope{}, disks: w.disks}
	before := *pl
	pl.histories = make(map[tenancy.NamespaceID]*history, len(w.namespaces))
	pl.tenants, pl.pools = map[string]*meter{}, map[string]*meter{}
	w.countArchive()
	placements := map[placementKey]*placement{}
	for _, namespace := range w.namespaces {
		policy, past := &namespace.Policy, obtain(pl.histories, before.histories, namespace.ID)
		if before.histories == nil {
			past.unsureUntil = w.now.Add(startPatience)
		}
		a := &account{namespace: namespace, gate: &past.gate, tenant: obtain(p.tenants, nil, namespace.Tenant)}
		key := placementKey{policy.Bookies, policy.LedgerReplicas}
		if placements[key] == nil {
			placements[key] = newPlacement(w, namespace)
		}
		a.placement, a.accounts = placements[key], []*account{a}
		a.meter, a.tenant.meter = &past.meter, obtain(pl.tenants, before.tenants, namespace.Tenant)
		a.base, a.tenant.base = pl.bases[a.meter], pl.bases[a.tenant.meter]
		pool := obtain(pl.pools, before.pools, policy.Bookies.Pool)
		a.verdict = verdict{
			namespace: namespace, at: w.now, meters: [...]*meter{a.meter, a.tenant.meter, pool},
			base: a.base, pool: allowance{base: pl.bases[pool]},
		}
		a.setLimits(&policy.Quotas, a.placement.capacityBytes)
		a.measure(w, past)
		a.tenant.include(a)
		p.accounts, p.byID[namespace.ID] = append(p.accounts, a), a
	}
	return p
}

func (s *scope) setLimits(quotas *tenancy.Quotas, capacityBytes int64) {
	s.limit = byQuota{hot: quotas.HotBytes, stored: quotas.StoredBytes, backlog: quotas.BacklogBytes}
	if s.auto = quotas.HotBytes == tenancy.Auto; s.auto {
		s.limit[hot] = tenancy.Unlimited // With no bookie there is nothing to fill.
		if capacityBytes > 0 {
			s.limit[hot] = capacityBytes / 2
		}
	}
}

// setTenantLimits takes auto to be half of all the pools that the tenant's namespaces use.
func (s *scope) setTenantLimits() {
	byPool := map[string]int64{}
	var capacityBytes int64
	for _, a := range s.accounts {
		pool := a.namespace.Policy.Bookies.Pool
		more := max(0, a.placement.capacityBytes-byPool[pool])
		byPool[pool] += more
		capacityBytes += more
	}
	s.setLimits(&s.accounts[0].namespace.Policy.TenantQuotas, capacityBytes)
}

// step is one broker's allowance for one round, out of the room that is left.
func step(roomBytes, lastStepBytes int64, brokers int) int64 {
	return max(0, min(roomBytes, max(roomBytes/roomParts/int64(brokers), lastStepBytes/int64(brokers), 1)))
}

// allow gives the namespace its allowances under a scope's quotas.
func (a *account) allow(s *scope, brokers int) {
	for q := hot; q < disks; q++ {
		limit := s.limit[q]
		if limit == tenancy.Unlimited || s == a.tenant && len(s.accounts) == 1 && limit >= a.limit[q] {
			continue
		}
		full := s.used[q] >= limit
		a.verdict.allowances = append(a.verdict.allowances, allowance{
			meter: s.meter, base: s.base, bytes: step(limit-s.used[q], limit/100*lastStepPercent, brokers),
			refusal: refusal{
				namespace: a.namespace, bound: q, ofTenant: s == a.tenant, used: s.used[q], limit: limit, full: full,
				final: full && q.action(&a.namespace.Policy) == tenancy.Reject && s.certain[q] >= limit && !s.doubtful && !s.freeing(q),
			},
		})
	}
}

// freeing reports whether room is about to come back with no record lost, which is no ground for a
// final error.
func (s *scope) freeing(q bound) bool {
	return q == hot && slices.ContainsFunc(s.accounts, func(a *account) bool { return a.holding.ArchivedBytes > 0 })
}

// finishRelief turns what the quotas and the disks ask of the namespace into this broker's orders.
func (a *account) finishRelief() {
	roomBytes := min(a.limit[hot], a.limit[stored], a.tenant.limit[hot], a.tenant.limit[stored])
	if a.placement.capacityBytes > 0 {
		roomBytes = min(roomBytes, a.placement.capacityBytes/2)
	}
	if roomBytes != tenancy.Unlimited {
		a.relief.LedgerBytes = max(1, roomBytes/ledgersPerQuota)
	}
	a.verdict.spareBytes = max(minSpareBytes, roomBytes/commitShare/int64(len(a.tenant.accounts)))
	if a.freePart > 0 && a.own.ArchivedBytes > 0 {
		a.relief.FreeBytes = max(1, int64(min(a.freePart, 1)*float64(a.own.ArchivedBytes)))
	}
}

// orders returns what this broker's partitions are to do.
func (p *plan) orders() map[tenancy.NamespaceID]partition.Relief {
	orders := make(map[tenancy.NamespaceID]partition.Relief, len(p.accounts))
	for id, a := range p.byID {
		orders[id] = a.relief
	}
	return orders
}
