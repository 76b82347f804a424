package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/terrace/terrace/internal/admin"
)

func TestServeTwoTenantsThroughBothTiers(t *testing.T) {
	endpoint := serveBucket(t, "archive")
	founders := fmt.Sprintf("--meta-cluster=1=%s,2=%s,3=%s", freePortPair(t), freePortPair(t), freePortPair(t))
	nodes := []*served{newServed(t, 1, founders), newServed(t, 2, founders), newServed(t, 3, founders)}
	startServed(nodes...)

	tenants := map[string]string{"acme": "aws", "globex": "minio"}
	cold, hot := map[string][]string{}, map[string][]string{}
	for tenant, driver := range tenants {
		nodes[0].admin(fmt.Sprintf("store create %s --url s3://archive/t --driver %[1]s --endpoint %s", driver, endpoint))
		nodes[1].admin("tenant create " + tenant)
		nodes[2].admin("namespace create " + tenant + "/prod topics.partitions=3 ledger.max-size=64KiB offload.store=" + driver)
		cold[tenant] = nodes[0].produce(tenant+"/prod/app", 0, 2000)
		nodes[1].admin("offload run --free " + tenant + "/prod")
		nodes[2].consume(tenant+"/prod/app", "billing", cold[tenant])
		nodes[0].admin("namespace set " + tenant + "/prod offload.after-age=unlimited")
		hot[tenant] = nodes[1].produce(tenant+"/prod/app", 2000, 2500)
	}

	stopServed(nodes...)
	for tenant := range tenants {
		lines := strings.Split(mustRunOffline(t, "archive", "cat", "s3://archive/t", tenant+"/prod/orders", "--endpoint", endpoint), "\n")
		if slices.Sort(lines); !slices.Equal(lines[1:], cold[tenant]) {
			t.Errorf("the archive of %s has %d lines that differ from the %d offloaded", tenant, len(lines)-1, len(cold[tenant]))
		}
	}

	startServed(nodes[1:]...) // Two of three are enough.
	for tenant := range tenants {
		hot[tenant] = append(hot[tenant], nodes[1].produce(tenant+"/prod/app", 2500, 2600)...)
		nodes[1].consume(tenant+"/prod/app", "billing", hot[tenant])
		nodes[2].consume(tenant+"/prod/app", "audit", slices.Concat(cold[tenant], hot[tenant]))
	}
}

func TestServeGrowsFromOneNodeToThree(t *testing.T) {
	const quickRepair = "--repair-delay=1s"
	first := newServed(t, 1, "--meta-addr", freePortPair(t), quickRepair)
	startServed(first)
	lines := first.produce("app", 0, 100)
	first.admin("tenant create acme")
	first.admin("namespace create acme/prod topics.partitions=3 offload.store=local")
	archived := first.produce("acme/prod/app", 0, 100)
	first.admin("offload run --free acme/prod")

	second := newServed(t, 2, "--meta-addr", freePortPair(t), "--join", first.addrs.Peer, quickRepair)
	third := newServed(t, 3, "--meta-addr", freePortPair(t), "--join", first.addrs.Peer, quickRepair)
	startServed(second, third)
	first.admin("meta add 2")
	second.admin("meta add 3")
	third.awaitAdmin("cluster status -o json", `"under_replicated": 0`)

	// The local store stays where it is, and serves the partitions that have moved.
	third.awaitAdmin("topic describe acme/prod/orders -o json", `"broker": 2`)
	archived = append(archived, second.produce("acme/prod/app", 100, 200)...)
	second.admin("offload run --free acme/prod")
	third.consume("acme/prod/app", "billing", archived)

	first.stop()
	lines = append(lines, second.produce("app", 100, 200)...)
	third.consume("app", "billing", lines)
}

func TestServeFromARestoredBackup(t *testing.T) {
	node := newServed(t, 1)
	startServed(node)
	lines := node.produce("app", 0, 100)
	node.consume("app", "billing", lines)
	backup := filepath.Join(t.TempDir(), "backup")
	node.admin("meta backup " + backup)
	node.stop()

	if _, stderr, status := runOffline(t, "meta", "restore", backup, "--data-dir", node.dataDir()); status == 0 {
		t.Errorf("restored over live metadata: %s", stderr)
	}
	if err := os.RemoveAll(filepath.Join(node.dataDir(), "meta")); err != nil {
		t.Fatal(err)
	}
	mustRunOffline(t, "meta", "restore", backup, "--data-dir", node.dataDir())
	startServed(node)
	more := node.produce("app", 100, 200)
	node.consume("app", "billing", more)
	node.consume("app", "audit", slices.Concat(lines, more))
}

func TestServeRefusesAnotherClustersData(t *testing.T) {
	one, other := newServed(t, 1), newServed(t, 2)
	startServed(one, other)
	other.stop()
	for want, args := range map[string][]string{
		"another cluster":        slices.Concat(other.args, []string{"--join", one.addrs.Peer}),
		"address already in use": slices.Concat(other.args, []string{"--kafka-addr", one.addrs.Kafka}),
		"another process":        slices.Concat(other.args, []string{"--data-dir", one.dataDir(), "--node-id", "1"}),
		"belongs to node 1":      slices.Concat(other.args, []string{"--data-dir", one.dataDir()}),
		"cluster":                slices.Concat(newServed(t, 3).args, []string{"--journal-dir", filepath.Join(other.dataDir(), "journal")}),
	} {
		if _, stderr, status := runOffline(t, args...); status == 0 || !strings.Contains(stderr, want) {
			t.Errorf("%s: got status %d and %q, want %q", args, status, stderr, want)
		}
	}
}

func TestASingleNodeThatHasLostItsRecords(t *testing.T) {
	defer func(original time.Duration) { lostPatience = original }(lostPatience)
	lostPatience = time.Second
	s := newServed(t, 1)
	startServed(s)
	s.produce("app", 0, 3)
	s.stop() // The next owner seals the ledger.
	startServed(s)
	s.produce("app", 3, 4)
	var storage admin.Storage
	mustSucceed(t, json.Unmarshal([]byte(s.admin("bookie list -o json")), &storage))
	s.stop()
	for _, name := range []string{"journal", "ledgers", "had-a-bookie"} {
		mustSucceed(t, os.RemoveAll(filepath.Join(s.dataDir(), name)))
	}

	startServed(s)
	forget := []string{"bookie", "forget", storage.Bookies[0].ID, "--yes", "--server", s.addrs.HTTP}
	if _, stderr, status := runOffline(t, forget...); status != 1 || !strings.Contains(stderr, "nothing to copy from") {
		t.Errorf("forget ended with the status %d: %s", status, stderr)
	}
	client, ctx, done := s.kafka("app")
	defer done()
	var lost kadm.Offsets
	lost.AddOffset("orders", 0, -1, -1)
	deleted, err := kadm.NewClient(client).DeleteRecords(ctx, lost)
	mustSucceed(t, errors.Join(err, deleted.Error()))
	s.consume("app", "readers", s.produce("app", 4, 6))
	s.awaitAdmin("bookie list", " 0 unavailable")
}
