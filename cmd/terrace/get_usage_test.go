package main

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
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

func TestUsageShowsWhatTheMetadataQuotaHolds(t *testing.T) {
	s := newServed(t, 1)
	startServed(s)
	s.admin("tenant create acme")
	s.admin("namespace create acme/prod")
	s.admin("namespace create acme/dev")
	s.produce("acme/prod/app", 0, 1)

	s.admin("namespace set acme/prod quota.metadata=10")
	s.awaitAdmin("namespace get acme/prod", "held (namespace acme/prod has ")
	s.awaitAdmin("namespace get acme/dev", " ok\n")
	s.awaitAdmin("tenant get acme", " ok\n")
	s.awaitAdmin("usage", "held")

	response, err := http.Get("http://" + s.addrs.HTTP + "/metrics")
	mustSucceed(t, err)
	defer response.Body.Close()
	metrics, err := io.ReadAll(response.Body)
	mustSucceed(t, err)
	if want := `terrace_usage_state{namespace="prod",state="held",tenant="acme"} 1`; !strings.Contains(string(metrics), want) {
		t.Errorf("the metrics lack %s", want)
	}

	s.admin("namespace unset acme/prod quota.metadata")
	s.awaitAdmin("namespace get acme/prod", " ok\n")
	s.admin("tenant set acme quota.metadata=10")
	s.awaitAdmin("namespace get acme/dev", "held (tenant acme has ")
	s.awaitAdmin("tenant get acme", "held (tenant acme has ")
}
