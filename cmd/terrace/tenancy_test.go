package main

import (
	"strings"
	"testing"
	"time"

	"github.com/terrace/terrace/internal/admin"
)

func TestPoliciesShowTheirSource(t *testing.T) {
	operate(t, 1, 1, func(o *operator) {
		o.produce("orders", 1)
		o.ok("cluster set ledger.max-age=60m", "cluster: ledger.max-age=1h (cluster)")
		o.ok("tenant set Acme retention.time=30d quota.partitions=10")
		o.ok("namespace set acme/prod retention.time=36h topic.max.message.bytes=2MiB --yes")
		output := o.ok("namespace get acme/prod", "ledger.max-age 1h cluster", "retention.time 36h namespace",
			"quota.partitions* 10 (1 used) tenant", "topic.max.message.bytes 2097152 namespace", "ledger.replicas* auto default")
		if strings.Contains(output, "topic.flush.ms") {
			o.Error("Kafka's defaults are shown without --all")
		}
		o.ok("namespace get acme/prod --all", "topic.flush.ms")
		o.ok("namespace unset acme/prod retention.time", "retention.time=30d (tenant)")
		o.ok("cluster get", "ledger.max-age 1h cluster")
		o.ok("tenant get acme", "Namespaces: acme/prod", "retention.time 30d tenant")
		o.ok("tenant list", "acme 1 1 1 public 1 0 0")
		o.ok("policies", "retention.max-time* unlimited")
		o.ok("cluster set ledger.replicas=3", "warning: ledger.replicas is more than the cluster's 1 bookie")
		if list := decoded[[]admin.Namespace](o, "namespace list acme"); len(list) != 1 || list[0].Topics != 1 || list[0].Default {
			o.Errorf("got %+v", list)
		}
	})
}

func TestDeletingSaysHowMuchAndAsks(t *testing.T) {
	operate(t, 1, 1, func(o *operator) {
		o.produce("orders", 30)
		o.produce("refunds", 10)
		const amount = "40 records (40 KiB) in 2 topics"
		for _, answer := range []string{"", "\n", "n\n", "yes please\n"} {
			o.stdin = answer
			o.fails("namespace delete acme/prod", amount, "[y/N]", "nothing was changed")
		}
		o.fails("tenant delete acme", "1 namespace, "+amount)
		o.ok("topic list acme/prod", "orders 1 1 30 KiB 0 B")

		o.ok("namespace create acme/empty")
		o.stdin = "Y\n"
		o.ok("namespace delete acme/empty", "0 records", "deleted namespace")
		if output := o.ok("tenant delete acme --yes", amount, "deleted tenant acme"); strings.Contains(output, "[y/N]") {
			o.Error("--yes still asks")
		}
		o.fails("route test acme/prod/app", "has been deleted")
	})
}

func TestShorterRetentionAsksOnlyIfItDeletes(t *testing.T) {
	operate(t, 1, 1, func(o *operator) {
		o.ok("namespace set acme/prod ledger.max-age=1s retention.time=30d")
		o.produce("orders", 30)
		time.Sleep(time.Minute)
		o.produce("orders", 10)

		o.ok("namespace set acme/prod retention.time=60d retention.size=11KiB")
		o.fails("namespace set acme/prod retention.time=1h", "deletes: sooner than before, 40 records")
		o.ok("namespace set acme/prod retention.time=1h --yes")
		o.ok("tenant set acme retention.time=1s") // The namespace has a value of its own.
		const amount = "at once, 30 records (30 KiB) in 1 topic"
		o.fails("namespace set acme/prod retention.time=30s", amount+"; sooner than before, 10 records")
		o.fails("namespace set acme/prod retention.size=10KiB", amount)
		o.fails("namespace unset acme/prod retention.time", amount)
		o.fails("cluster set retention.max-time=30s", amount)
		o.ok("namespace get acme/prod", "retention.time 1h namespace")

		o.ok("namespace set acme/prod retention.time=30s --yes", amount)
		time.Sleep(15 * time.Second)
		if start := decoded[admin.Topic](o, "topic describe acme/prod/orders").Details[0].StartOffset; start != 30 {
			o.Errorf("retention deleted %d records, and 30 were announced", start)
		}
	})
}

func TestRoutes(t *testing.T) {
	operate(t, 2, 1, func(o *operator) {
		o.ok("route add --prefix billing- acme/prod")
		o.ok("route add --listener connect acme/prod", `warning: no broker has a listener named "connect"`)
		o.ok("route test billing-7 --server 127.0.0.2:9680", `acme/prod, by prefix "billing-"`)
		o.ok("route test x --listener connect", `acme/prod, by listener "connect"`)
		o.ok(`route test ""`, "public/default, by default")
		o.fails("route test acme/prod", "second slash")
		o.ok("route list", "listener connect acme/prod prefix billing- acme/prod default - public/default")

		for _, b := range o.brokers {
			_, err := b.Tenancy.Route("default", "billing-7")
			o.check(err)
		}
		_, refusal := o.brokers[1].Tenancy.Route("default", "acme/prod-admin")
		o.ok("route seen", "billing-7 - default 1 2 2 now acme/prod", "acme/prod-admin - default 2 1 now refused: "+refusal.Error())
		if seen := decoded[admin.Seen](o, "route seen --refused"); len(seen.Clients) != 1 {
			o.Errorf("got %+v", seen)
		}

		o.ok("route delete --prefix billing-")
		o.ok("route default acme/prod", "warning: the default namespace stops auto-creating")
		o.ok("route default", "acme/prod")
		o.ok("route default --off")
		o.fails("route test billing-7", "no default")
		o.ok("namespace delete acme/prod -y")
		o.ok("route list", "connect acme/prod (deleted", "default - off")
	})
}
