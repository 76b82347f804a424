package main

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/terrace/terrace/internal/usage"
)

func TestKeepingLessAsksFirst(t *testing.T) {
	operate(t, 1, 1, func(o *operator) {
		o.ok("namespace set acme/prod offload.store=local offload.keep=2d retention.time=2s")
		o.ok("namespace set acme/prod offload.keep=1d") // Nothing is kept yet.
		o.produce("orders", 30)
		time.Sleep(15 * time.Second)

		const amount = "what offload.keep holds in the bucket, at once or sooner than before, 30 records"
		o.ok("namespace set acme/prod offload.keep=3d")
		o.fails("namespace set acme/prod offload.keep=1h", amount)
		o.fails("namespace unset acme/prod offload.keep", amount)
		o.fails("cluster set retention.max-time=1h", amount)
		o.ok("namespace get acme/prod", "offload.keep 3d namespace")
		o.ok("namespace set acme/prod offload.keep=0 --yes", amount)
	})
}

func TestBeginningToCompactAsksFirst(t *testing.T) {
	operate(t, 1, 1, func(o *operator) {
		o.ok("namespace set acme/prod topic.cleanup.policy=compact") // It holds nothing yet.
		o.ok("namespace unset acme/prod topic.cleanup.policy")
		o.produce("orders", 30)

		const amount = "compaction keeps only each key's latest of 30 records (30 KiB) in 1 topic"
		o.fails("namespace set acme/prod topic.cleanup.policy=compact", amount)
		o.stdin = "tenants: {acme: {policies: {topic.cleanup.policy: compact}}}"
		o.fails("apply -f -", amount)
		o.ok("tenant set acme topic.cleanup.policy=compact,delete --yes", amount)
		o.ok("namespace set acme/prod topic.cleanup.policy=compact")
	})
}

// evictableUsage has 3 GiB of acme/prod, and 6 GiB of its tenant, under the limits that a test gives it.
type evictableUsage struct {
	hot, stored int64
	err         error
}

func (e *evictableUsage) Report(context.Context, usage.Query) (usage.Report, error) {
	of := func(name string, used, hot, stored int64) []usage.Usage {
		return []usage.Usage{{Name: name, Quotas: []usage.Quota{
			{Key: "quota.hot-storage", Used: used, Limit: hot}, {Key: "quota.storage", Used: used, Limit: stored},
		}}}
	}
	return usage.Report{Namespaces: of("acme/prod", 3<<30, e.hot, e.stored), Tenants: of("acme", 6<<30, 100<<30, usage.NoLimit)}, e.err
}

func TestEvictingWhatIsHeldAsksFirst(t *testing.T) {
	operate(t, 1, 1, func(o *operator) {
		held := &evictableUsage{hot: 2 << 30, stored: usage.NoLimit}
		o.usage = held
		o.addBroker(2)
		o.cluster.Sync()
		const server = " --server 127.0.0.2:9680"
		const set = "namespace set acme/prod" + server + " "

		o.ok(set + "quota.backlog=1 quota.backlog-action=evict") // The records stay.
		o.fails(set+"quota.storage-action=evict", "eviction deletes the oldest records: acme/prod holds 3.0 GiB against a quota.hot-storage of 2.0 GiB")
		held.hot = 100 << 30
		o.ok(set + "quota.storage-action=evict quota.storage=4GiB")
		held.stored = 4 << 30
		o.fails(set+"quota.storage=3100MiB", "against a quota.storage of 3.0 GiB")
		o.fails("tenant set acme quota.storage=5GiB"+server, "acme holds 6.0 GiB against a quota.storage of 5.0 GiB")
		o.stdin = "tenants: {acme: {namespaces: {prod: {policies: {quota.storage: 1GiB}}}}}"
		o.fails("apply -f -"+server, "against a quota.storage of 1.0 GiB")
		o.ok(set+"quota.storage=1GiB --yes", "against a quota.storage of 1.0 GiB")
		held.stored = 1 << 30
		o.ok(set + "quota.storage=2GiB quota.hot-storage=50GiB") // Less goes than would have.
		o.fails("namespace unset acme/prod quota.hot-storage"+server, "quota.hot-storage of auto")

		held.err = errors.New("no broker is up")
		o.fails(set+"quota.storage=1MiB", "an unknown amount")
		o.ok(set + "quota.storage-action=hold quota.storage=1MiB")
	})
}
