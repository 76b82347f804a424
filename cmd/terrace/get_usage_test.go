package main

import (
	"context"
	"errors"
	"testing"

	"github.com/terrace/terrace/internal/admin"
	"github.com/terrace/terrace/internal/usage"
)

// heldUsage has acme/prod over its quota, and cannot measure the tenant public.
type heldUsage struct{}

func (heldUsage) Report(_ context.Context, query usage.Query) (usage.Report, error) {
	if query.Scope.Tenant != "acme" {
		return usage.Report{}, errors.New("it has yet to be measured")
	}
	report := usage.Report{Tenants: []usage.Usage{{
		Name: "acme", State: "ok", Quotas: []usage.Quota{{Key: "quota.hot-storage", Unit: "bytes", Used: 3 << 30, Limit: 12 << 30}},
	}}}
	if query.Scope.Namespace == "prod" {
		report.Namespaces = []usage.Usage{{Name: "acme/prod", State: "held", Reason: "over its quota", Quotas: []usage.Quota{
			{Key: "quota.hot-storage", Unit: "bytes", Used: 2 << 30, Limit: 2 << 30},
			{Key: "quota.requests", Unit: "count/s", Used: 7, Limit: usage.NoLimit},
		}}}
	}
	return report, nil
}

func TestGetShowsUsageAgainstEachQuota(t *testing.T) {
	operate(t, 1, 1, func(o *operator) {
		const server = " --server http://127.0.0.2:9680"
		o.usage = heldUsage{}
		o.addBroker(2)
		o.cluster.Sync()
		o.ok("namespace get acme/prod"+server, "Writes: held (over its quota)", "quota.hot-storage 2.0 GiB 2.0 GiB 100%", "quota.requests 7/s unlimited")
		o.ok("tenant get acme"+server, "Writes: ok", "quota.hot-storage 3.0 GiB 12 GiB 25%")
		if n := decoded[admin.Namespace](o, "namespace get acme/prod"+server); n.Usage == nil || n.Usage.Quotas[0].Used != 2<<30 {
			t.Errorf("the usage is %+v", n.Usage)
		}
		o.ok("namespace get public/default"+server, "usage is not known: it has yet to be measured", "retention.time")
	})
}
