package admin

import (
	"context"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/terrace/terrace/internal/usage"
	"github.com/terrace/terrace/tenancy"
)

// evictFrom is the part of a quota at which package usage begins to evict.
const evictFrom = 0.95

// An evictingQuota is a storage quota, of a namespace or a tenant, at which records go after a change.
type evictingQuota struct {
	scope, key    string
	before, after int64 // As the policy has them, so either may be tenancy.Auto.
	began         bool  // The action was another.
}

// evictingQuotas returns those whose limit or action a change alters.
func evictingQuotas(effects []tenancy.Effect) (changed []evictingQuota) {
	seen := map[[2]string]bool{}
	for _, e := range effects {
		before, after := &e.Before.Policy, &e.After.Policy
		if after.StorageAction != tenancy.Evict {
			continue
		}
		began := before.StorageAction != tenancy.Evict
		for _, q := range []evictingQuota{
			{e.After.String(), "quota.hot-storage", before.Quotas.HotBytes, after.Quotas.HotBytes, began},
			{e.After.String(), "quota.storage", before.Quotas.StoredBytes, after.Quotas.StoredBytes, began},
			{e.After.Tenant, "quota.hot-storage", before.TenantQuotas.HotBytes, after.TenantQuotas.HotBytes, began},
			{e.After.Tenant, "quota.storage", before.TenantQuotas.StoredBytes, after.TenantQuotas.StoredBytes, began},
		} {
			if id := [2]string{q.scope, q.key}; q.after != tenancy.Unlimited && (began || q.after != q.before) && !seen[id] {
				seen[id], changed = true, append(changed, q)
			}
		}
	}
	return changed
}

// lossByEviction says who holds more than a change lets it keep, or returns "".
func (a *api) lossByEviction(ctx context.Context, effects []tenancy.Effect) string {
	quotas := evictingQuotas(effects)
	if len(quotas) == 0 || a.Usage == nil {
		return ""
	}
	within := tenancy.Scope{Tenant: effects[0].After.Tenant}
	if slices.ContainsFunc(effects, func(e tenancy.Effect) bool { return e.After.Tenant != within.Tenant }) {
		within = tenancy.Scope{}
	}
	report, err := a.Usage.Report(ctx, usage.Query{Scope: within})
	if err != nil {
		return "an unknown amount, since usage cannot be measured at the moment"
	}
	current := map[[2]string]usage.Quota{}
	for _, u := range slices.Concat(report.Namespaces, report.Tenants) {
		for _, quota := range u.Quotas {
			current[[2]string{u.Name, quota.Key}] = quota
		}
	}
	var over []string
	for _, q := range quotas {
		if excess := q.excess(current[[2]string{q.scope, q.key}]); excess != "" {
			over = append(over, excess)
		}
	}
	return named(over)
}

// excess says what is held against the new limit, or returns "" if the change evicts none of it.
func (q evictingQuota) excess(current usage.Quota) string {
	holds := fmt.Sprintf("%s holds %s against a %s of ", q.scope, humanize.IBytes(uint64(current.Used)), q.key)
	limit := q.after
	switch {
	case current.Used == 0:
		return ""
	case q.after == tenancy.Auto && q.before != tenancy.Auto:
		return holds + "auto (which may be less)" // What auto comes to is known only while it holds.
	case q.after == tenancy.Auto:
		limit = current.Limit
	}
	raised := !q.began && current.Limit != usage.NoLimit && limit >= current.Limit
	if limit == usage.NoLimit || raised || float64(current.Used) < evictFrom*float64(limit) {
		return ""
	}
	return holds + humanize.IBytes(uint64(limit))
}
