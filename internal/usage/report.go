package usage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/tenancy"
)

const methodReport = "usage.report.v1"

// NoLimit is the Limit of a quota that is unlimited.
const NoLimit = -1

// StorageQuotas is how many of a Usage's quotas are about storage: the first, hot, total and backlog.
const StorageQuotas = quotaCount

// State says whether a namespace's producers can write.
type State string

// The states, as the API names them.
const (
	StateOK       State = "ok"
	StateSlowed   State = "slowed"
	StateHeld     State = "held"
	StateRejected State = "rejected"
	StatePaused   State = "paused"
)

// Quota is what is used of one quota.
type Quota struct {
	Key   string `json:"key" doc:"The policy's name, such as quota.hot-storage"`
	Unit  string `json:"unit" enum:"bytes,bytes/s,count,count/s"`
	Used  int64  `json:"used"`
	Limit int64  `json:"limit" doc:"-1 is unlimited. An auto quota is given as what it comes to"`
}

// Usage is that of a namespace, or the sum of a tenant's.
type Usage struct {
	Name         string  `json:"name" doc:"tenant/namespace, or a tenant"`
	HotBytes     int64   `json:"hot_bytes" doc:"On bookies, before replication"`
	StoredBytes  int64   `json:"stored_bytes" doc:"In both tiers"`
	ArchiveBytes int64   `json:"archive_bytes,omitempty" doc:"In the local store or bound for it, where that shares a bookie's disk"`
	BacklogBytes int64   `json:"backlog_bytes"`
	State        State   `json:"state" enum:"ok,slowed,held,rejected,paused"`
	Reason       string  `json:"reason,omitempty" doc:"What a refused producer is told"`
	Quotas       []Quota `json:"quotas"`
}

// Holder is what one namespace has on a bookie.
type Holder struct {
	Name         string `json:"name" doc:"tenant/namespace. A deleted namespace is given by its ID"`
	Bytes        int64  `json:"bytes"`
	ArchiveBytes int64  `json:"archive_bytes,omitempty" doc:"In the local store or bound for it, where that shares the disk"`
}

// Disk is a bookie's space.
type Disk struct {
	ID            string   `json:"id"`
	Node          int32    `json:"node"`
	Pool          string   `json:"pool,omitempty"`
	Up            bool     `json:"up" doc:"If not, the figures are the last that it gave"`
	CapacityBytes int64    `json:"capacity_bytes" doc:"What ledgers and a local store on the same disk may take, without the journal and the reserve"`
	FreeBytes     int64    `json:"free_bytes" doc:"What is left of that, less what is bound for that store"`
	Holders       []Holder `json:"holders,omitempty" doc:"Largest first, for a bookie that was asked for"`
}

// Report lists namespaces and tenants, those with the most on the bookies first.
type Report struct {
	Namespaces []Usage `json:"namespaces"`
	Tenants    []Usage `json:"tenants"`
	Disks      []Disk  `json:"bookies,omitempty" doc:"Only in a report on the whole cluster"`
}

// Disk finds a bookie that has been measured. Its own Status knows nothing of the local store.
func (r Report) Disk(id bookie.ID) (Disk, bool) {
	for _, d := range r.Disks {
		if d.ID == id.String() && d.CapacityBytes > 0 {
			return d, true
		}
	}
	return Disk{}, false
}

// Query says what to report on.
type Query struct {
	// Scope is the cluster, a tenant or a namespace. The rate and count quotas are given only for
	// a tenant or a namespace that it names.
	Scope tenancy.Scope `json:"scope"`
	// Bookie is the ID of the only one to list, with its holders.
	Bookie string `json:"bookie,omitempty"`
}

// Report gives figures that are at most a round old, under the policies as they stand.
func (g *Guard) Report(ctx context.Context, query Query) (Report, error) {
	p := g.plan.Load()
	if p == nil || p.version != g.tenancy.Version() || time.Since(p.at) > roundEvery {
		g.awaitRound(ctx)
		p = g.plan.Load()
	}
	if p == nil {
		return Report{}, errors.New("this broker has yet to measure storage: try again")
	}
	report, wanted := Report{Namespaces: []Usage{}, Tenants: []Usage{}}, query.Scope
	tenants := p.tenants
	if wanted.Tenant != "" {
		tenants = map[string]*scope{wanted.Tenant: p.tenants[wanted.Tenant]}
	}
	for name, tenant := range tenants {
		if tenant == nil {
			continue
		}
		overgrown := g.overgrown(name)
		report.Tenants = append(report.Tenants, g.tenantUsage(tenant, overgrown, wanted == tenancy.Scope{Tenant: name}))
		for _, a := range tenant.accounts {
			if wanted.Namespace == "" || wanted.Namespace == a.namespace.Name {
				report.Namespaces = append(report.Namespaces, g.namespaceUsage(a, overgrown, wanted.Namespace != ""))
			}
		}
	}
	largestFirst := func(a, b Usage) int {
		return cmp.Or(cmp.Compare(b.HotBytes, a.HotBytes), cmp.Compare(b.StoredBytes, a.StoredBytes), cmp.Compare(a.Name, b.Name))
	}
	slices.SortFunc(report.Namespaces, largestFirst)
	slices.SortFunc(report.Tenants, largestFirst)
	for i := range p.disks {
		if d := &p.disks[i]; wanted.Tenant == "" && (query.Bookie == "" || query.Bookie == d.id.String()) {
			report.Disks = append(report.Disks, p.describe(d, query.Bookie != ""))
		}
	}
	return report, nil
}

func (p *plan) describe(d *disk, withHolders bool) Disk {
	described := Disk{ID: d.id.String(), Node: d.node, Pool: d.pool, Up: d.up, CapacityBytes: d.capacityBytes, FreeBytes: max(d.freeBytes, 0)}
	if !withHolders {
		return described
	}
	for _, a := range p.accounts {
		if id := a.namespace.ID; d.heldBy(id) > 0 {
			described.Holders = append(described.Holders, Holder{a.namespace.String(), d.accounts[bookie.Account(id)], d.archived[id]})
		}
	}
	for account, bytes := range d.accounts {
		if p.byID[tenancy.NamespaceID(account)] == nil {
			described.Holders = append(described.Holders, Holder{Name: fmt.Sprintf("deleted namespace %d", account), Bytes: bytes})
		}
	}
	slices.SortFunc(described.Holders, func(a, b Holder) int {
		return cmp.Or(cmp.Compare(b.Bytes+b.ArchiveBytes, a.Bytes+a.ArchiveBytes), cmp.Compare(a.Name, b.Name))
	})
	return described
}

// reasons says, by namespace, why writes are held.
type reasons = map[tenancy.NamespaceID]string

func (g *Guard) overgrown(tenant string) reasons {
	if g.options.Rates == nil {
		return nil
	}
	return g.options.Rates.Overgrown(tenant)
}

func (g *Guard) namespaceUsage(a *account, overgrown reasons, withRates bool) Usage {
	u := a.describe(a.namespace.String())
	switch met := a.verdict.met(); {
	case a.namespace.Policy.Paused:
		u.State, u.Reason = StatePaused, errPaused.Error()
	case met != nil:
		u.State, u.Reason = met.state(), met.Error()
	case overgrown[a.namespace.ID] != "":
		u.State, u.Reason = StateHeld, overgrown[a.namespace.ID]
	case a.slowed:
		u.State = StateSlowed
	}
	if withRates {
		var used tenancy.Quotas
		if g.options.Rates != nil {
			used = g.options.Rates.Usage(a.namespace.ID)
		}
		used.Partitions = g.options.Cluster.PartitionCount(a.namespace.ID)
		u.Quotas = append(u.Quotas, otherQuotas(&used, &a.namespace.Policy.Quotas)...)
	}
	return u
}

// tenantUsage gives a state other than ok only where it holds for the whole tenant.
func (g *Guard) tenantUsage(tenant *scope, overgrown reasons, withRates bool) Usage {
	first := tenant.accounts[0].namespace
	u := tenant.describe(first.Tenant)
	if met := tenant.metByAll(); met != nil {
		u.State, u.Reason = met.state(), met.Error()
	} else if !slices.ContainsFunc(tenant.accounts, func(a *account) bool { return overgrown[a.namespace.ID] == "" }) {
		u.State, u.Reason = StateHeld, overgrown[first.ID]
	}
	if !slices.ContainsFunc(tenant.accounts, func(a *account) bool { return !a.namespace.Policy.Paused }) {
		u.State, u.Reason = StatePaused, errPaused.Error()
	}
	if withRates {
		var used tenancy.Quotas
		if g.options.Rates != nil {
			used = g.options.Rates.TenantUsage(first.Tenant)
		}
		used.Partitions = 0
		for _, a := range tenant.accounts {
			used.Partitions += g.options.Cluster.PartitionCount(a.namespace.ID)
		}
		u.Quotas = append(u.Quotas, otherQuotas(&used, &first.Policy.TenantQuotas)...)
	}
	return u
}

// metByAll returns the gravest quota that a tenant has reached, if any. It is final only if it is
// so for every namespace, since each has its own action.
func (s *scope) metByAll() (gravest *refusal) {
	for q := hot; q < disks; q++ {
		if s.used[q] < s.limit[q] {
			continue
		}
		rejects := func(a allowance) bool { return a.refusal.bound == q && a.refusal.final }
		met := &refusal{
			namespace: s.accounts[0].namespace, bound: q, ofTenant: true, used: s.used[q], limit: s.limit[q], full: true,
			final: !slices.ContainsFunc(s.accounts, func(a *account) bool { return !slices.ContainsFunc(a.verdict.allowances, rejects) }),
		}
		if gravest == nil || met.outranks(gravest) {
			gravest = met
		}
	}
	return gravest
}

func (r *refusal) state() State {
	if r.final {
		return StateRejected
	}
	return StateHeld
}

func newQuota(key, unit string, used, limit int64) Quota {
	if limit == tenancy.Unlimited {
		limit = NoLimit
	}
	return Quota{Key: key, Unit: unit, Used: used, Limit: limit}
}

func (s *scope) describe(name string) Usage {
	u := Usage{Name: name, HotBytes: s.used[hot], StoredBytes: s.used[stored], ArchiveBytes: s.archiveBytes, BacklogBytes: s.used[backlog], State: StateOK}
	for q := hot; q < disks; q++ {
		u.Quotas = append(u.Quotas, newQuota(q.String(), "bytes", s.used[q], s.limit[q]))
	}
	return u
}

func otherQuotas(used, limits *tenancy.Quotas) []Quota {
	return []Quota{
		newQuota("quota.produce-bytes", "bytes/s", used.ProduceBytes, limits.ProduceBytes),
		newQuota("quota.produce-records", "count/s", used.ProduceRecords, limits.ProduceRecords),
		newQuota("quota.fetch-bytes", "bytes/s", used.FetchBytes, limits.FetchBytes),
		newQuota("quota.fetch-records", "count/s", used.FetchRecords, limits.FetchRecords),
		newQuota("quota.requests", "count/s", used.Requests, limits.Requests),
		newQuota("quota.partitions", "count", used.Partitions, limits.Partitions),
		newQuota("quota.connections", "count", used.Connections, limits.Connections),
		newQuota("quota.groups", "count", used.Groups, limits.Groups),
		newQuota("quota.metadata", "bytes", used.MetadataBytes, limits.MetadataBytes),
	}
}

// Remote reports from a node that is no broker, by asking one.
type Remote struct {
	Cluster *cluster.Cluster
	Caller  cluster.Caller
}

// Report is Guard.Report on the first broker that answers.
func (r Remote) Report(ctx context.Context, query Query) (report Report, err error) {
	err = errors.New("no broker is up")
	for _, broker := range r.Cluster.Brokers() {
		attempt, cancel := context.WithTimeout(ctx, 2*roundPatience)
		err = r.Caller.Call(attempt, broker.PeerAddr, methodReport, query, &report)
		cancel()
		if err == nil {
			return report, nil
		}
	}
	return Report{}, fmt.Errorf("asking a broker about usage: %w", err)
}
