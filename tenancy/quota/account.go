package quota

import (
	"fmt"
	"hash/fnv"
	"math"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/terrace/terrace/tenancy"
)

// A rate is something that is limited by the second. The order is that of the reports.
type rate uint8

const (
	produceBytes rate = iota
	produceRecords
	fetchBytes
	fetchRecords
	requests
	rates
)

var rateNames = [rates]string{
	"quota.produce-bytes", "quota.produce-records", "quota.fetch-bytes", "quota.fetch-records", "quota.requests",
}

func (r rate) in(q *tenancy.Quotas) *int64 {
	return [rates]*int64{&q.ProduceBytes, &q.ProduceRecords, &q.FetchBytes, &q.FetchRecords, &q.Requests}[r]
}

// A holder has quotas: a tenant, a namespace, or in a namespace those who share a client quota.
type holder struct {
	Tenant    string              `json:"t,omitempty"`
	Namespace tenancy.NamespaceID `json:"n,omitempty"`
	Clients   uint64              `json:"c,omitempty"` // A hash, since client IDs may be long.
}

func hashOf(parts ...string) uint64 {
	h := fnv.New64a()
	for _, part := range parts {
		fmt.Fprintf(h, "%d:%s", len(part), part)
	}
	return max(h.Sum64(), 1)
}

// An account is what one holder uses on this broker. It exists while anything is used or owed.
type account struct {
	holder  holder
	clients Entity // Of a client quota: the names that its clients have in common.
	buckets [rates]bucket

	// Guarded by Service.mu.
	namespace *tenancy.Namespace // For a tenant, any of its own.
	rules     *ruleSet           // That its limits were taken from.
	counts    [counts]int64
	clientsOf int // How many Clients refer to it.

	// The rest is for namespaces.
	used       [rates]atomic.Int64    // Since the last measurement.
	perSecond  [rates]float64         // Guarded by Service.mu.
	overgrown  atomic.Pointer[string] // Why its chains may not grow, or nil.
	thronged   atomic.Bool            // It has more than throng connections.
	processors chan struct{}
}

func (a *account) String() string {
	switch {
	case a.holder.Tenant != "":
		return "tenant " + a.holder.Tenant
	case a.holder.Clients != 0:
		return a.clients.String()
	}
	return "namespace " + a.namespace.String()
}

// quotaName is the name by which a limit was set.
func (a *account) quotaName(r rate) string {
	if a.holder.Clients != 0 {
		return clientKeys[r]
	}
	return rateNames[r]
}

func (a *account) describeLimit(r rate) string {
	limit := a.buckets[r].limit.Load()
	if r == produceBytes || r == fetchBytes {
		return humanize.IBytes(uint64(limit)) + " a second"
	}
	return fmt.Sprintf("%d a second", limit)
}

// obtain finds or makes an account, with the limits of the moment. The caller holds mu.
func (s *Service) obtain(h holder, namespace *tenancy.Namespace, clients Entity) *account {
	a := s.accounts[h]
	if a == nil {
		a = &account{holder: h, clients: clients}
		s.accounts[h] = a
	}
	a.namespace = namespace
	s.updateLimits(a, time.Now())
	return a
}

// obtainBoth returns the accounts of a namespace and of its tenant. The caller holds mu.
func (s *Service) obtainBoth(namespace *tenancy.Namespace) (own, tenant *account) {
	return s.obtain(holder{Namespace: namespace.ID}, namespace, Entity{}), s.obtain(holder{Tenant: namespace.Tenant}, namespace, Entity{})
}

// updateLimits looks the policies up, so that a change reaches connections that are not being read.
// The caller holds mu.
func (s *Service) updateLimits(a *account, now time.Time) {
	latest, found := s.options.Tenancy.Namespace(a.namespace.ID)
	if !found || latest.Deleted {
		return // Its policies are gone, but its tenant's other namespaces may owe something.
	}
	a.namespace, a.rules = latest, s.rules.of(latest.ID)
	for r := range rates {
		var limit int64
		switch {
		case a.holder.Clients != 0:
			limit = a.rules.limitFor(a.clients, r)
		case a.holder.Tenant != "":
			limit = *r.in(&latest.Policy.TenantQuotas)
		default:
			limit = *r.in(&latest.Policy.Quotas)
		}
		if limit == tenancy.Unlimited {
			limit = 0
		}
		a.buckets[r].setLimit(limit, int(s.brokers.Load()), now)
	}
}

// idle reports whether forgetting the account would lose nothing. The caller holds mu.
func (a *account) idle(now time.Time) bool {
	if a.clientsOf > 0 || a.counts != [counts]int64{} || a.perSecond != [rates]float64{} {
		return false
	}
	for r := range rates {
		if a.buckets[r].until(math.Inf(1), now) > 0 {
			return false
		}
	}
	return true
}
