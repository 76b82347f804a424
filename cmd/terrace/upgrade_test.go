package main

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/offload/archive"
)

func TestEveryReleasesDataOpensWhole(t *testing.T) {
	fixtures, err := filepath.Glob(filepath.Join(fixtureDir, "*.tar.gz"))
	if len(fixtures) == 0 {
		t.Fatalf("no fixtures in %s: %v", fixtureDir, err)
	}
	for _, fixture := range fixtures {
		t.Run(filepath.Base(fixture), func(t *testing.T) { openFixture(t, fixture) })
	}
}

func openFixture(t *testing.T, fixture string) {
	upgraded, fresh, untouched := newFixtureServed(t), newServed(t, 1), t.TempDir()
	unpackFixture(t, fixture, upgraded.dataDir())
	unpackFixture(t, fixture, untouched)
	facts := &fixtureFacts{}
	data, err := os.ReadFile(filepath.Join(untouched, factsFile))
	mustSucceed(t, err)
	mustSucceed(t, json.Unmarshal(data, facts))
	startServed(upgraded, fresh)

	n := connectFixture(upgraded)
	n.checkGroups(facts) // First, before the absent members time out.
	n.checkSettings(facts)
	n.checkLogins(facts)
	n.checkSchemas()
	n.checkTransaction(facts)
	n.want("orders", n.read("orders", 12), allOrders)
	n.want("prices", n.read("prices", 4), latestPrices)
	n.want("visits", n.read("visits", 0), []string{"0 k=" + fixtureVisit})
	n.want("the offset of a batch that is sent again", n.sendFirstBatch(facts), 12)
	n.checkShareGroup()

	n.send(n.client, "orders", "k=new")
	withNew := append(slices.Clone(allOrders), "15 k=new")
	n.admin("offload run --free acme/prod/orders")
	n.want("orders, all offloaded", n.read("orders", 15), withNew)
	n.want("orders in the archive, all offloaded", n.archiveLines(filepath.Join(n.dataDir(), "archive"), "orders"), withNew)

	dir := filepath.Join(untouched, "archive")
	n.checkArchive(dir)
	checkRestore(fresh, dir)
	mustRunOffline(t, "meta", "restore", filepath.Join(untouched, backupFile), "--data-dir", t.TempDir())
}

func (n *fixtureNode) checkSettings(facts *fixtureFacts) {
	described, err := n.kadm.Metadata(n.ctx)
	n.check(err)
	n.want("the cluster's ID", described.Cluster, facts.ClusterID)
	described.Topics.FilterInternal()
	n.want("topics", described.Topics.Names(), "[jobs orders prices visits]")
	n.want("the ID of orders", [16]byte(described.Topics["orders"].ID), facts.Orders)
	n.want("a topic's config", n.config(kmsg.ConfigResourceTypeTopic, "prices", "delete.retention.ms"), 9000000000000)
	n.want("a group's config", n.config(kmsg.ConfigResourceTypeGroupConfig, "workers", "share.auto.offset.reset"), "earliest")

	// The old export has every policy, route and role, so any loss is a difference from it.
	n.wantIn(n.admin("apply --dry-run --prune -f "+filepath.Join(n.dataDir(), layoutCopy)), "nothing to change")
	n.wantIn(n.admin("route test billing-7"), "acme/prod")
	n.wantIn(n.admin("store get spare"), facts.StoreURL)

	acls, err := n.asAlice().DescribeACLs(n.ctx, payrollACL())
	n.check(err)
	n.want("matching ACLs", len(acls[0].Described), 1)
	quotas, err := n.kadm.DescribeClientQuotas(n.ctx, false, nil)
	n.check(err)
	var rules []string
	for _, quota := range quotas {
		rules = append(rules, fmt.Sprintf("%s=%s %s=%v", quota.Entity[0].Type, *quota.Entity[0].Name, quota.Values[0].Key, quota.Values[0].Value))
	}
	n.want("client quotas", rules, "[user=alice producer_byte_rate=123456]")
}

func (n *fixtureNode) config(kind kmsg.ConfigResourceType, name, key string) string {
	request := kmsg.NewPtrDescribeConfigsRequest()
	request.Resources = []kmsg.DescribeConfigsRequestResource{{ResourceType: kind, ResourceName: name, ConfigNames: []string{key}}}
	response, err := request.RequestWith(n.ctx, n.client)
	n.check(err)
	if configs := response.Resources[0].Configs; len(configs) == 1 && configs[0].Value != nil {
		return *configs[0].Value
	}
	return "none"
}

func (n *fixtureNode) checkLogins(facts *fixtureFacts) {
	login := func(authorization string) string { return n.registry(http.MethodGet, "/subjects", authorization, "") }
	basic := func(password string) string {
		return "Basic " + base64.StdEncoding.EncodeToString([]byte("acme/alice:"+password))
	}
	n.wantIn(login(basic(fixturePassword)), "200 OK")
	if time.Now().Before(facts.TokenValidTo) { // No token outlasts two years.
		n.wantIn(login("Bearer "+facts.Token), "200 OK")
	}
	n.wantIn(login(basic("another-password")), "401")
}

func (n *fixtureNode) checkSchemas() {
	n.wantIn(n.registry(http.MethodGet, "/subjects/visits-value/versions/1", "", ""), `"id":1`, strconv.Quote(fixtureSchema))
	n.wantIn(n.registry(http.MethodGet, "/config/visits-value", "", ""), `"FULL"`)
}

func (n *fixtureNode) checkOffsets() {
	for group, want := range map[string]int64{"classic": 2, "modern": 6} {
		offsets, err := n.kadm.FetchOffsets(n.ctx, group)
		n.check(err)
		n.want("the offset of "+group, offsets["orders"][0].At, want)
	}
}

func (n *fixtureNode) checkGroups(facts *fixtureFacts) {
	n.checkOffsets()
	var members []string
	classic, err := n.kadm.DescribeGroups(n.ctx, "classic")
	n.check(err)
	for _, member := range classic["classic"].Members {
		members = append(members, member.MemberID)
	}
	modern, err := n.kadm.DescribeConsumerGroups(n.ctx, "modern")
	n.check(err)
	for _, member := range modern["modern"].Members {
		members = append(members, member.MemberID)
	}
	n.want("members", members, []string{facts.ClassicMember, facts.ConsumerMember})
	n.want("assignments", fmt.Sprint(classic.AssignedPartitions(), modern.AssignedPartitions()), "map[orders:map[0:{}]] map[orders:map[0:{}]]")
}

// checkTransaction fences the open transaction, unless it has timed out. Only its coordinator's log knows where the marker goes.
func (n *fixtureNode) checkTransaction(facts *fixtureFacts) {
	producer, _, err := n.newClient(kgo.TransactionalID("till")).ProducerID(n.ctx)
	n.check(err)
	n.want("the transactional producer", producer, facts.TxnProducer)
	awaitTrue(n.t, "the open transaction's abort", func() bool { return n.stableEnd() > 13 })
	n.want("the stable end", n.stableEnd(), 15)
}

func (n *fixtureNode) checkShareGroup() {
	worker := n.newClient(kgo.ShareGroup("workers"), kgo.ConsumeTopics("jobs"))
	defer worker.Close()
	var got []string
	for len(got) < 2 {
		fetches := worker.PollFetches(n.ctx)
		n.check(fetches.Err())
		for r := range fetches.RecordsAll() {
			got = append(got, fmt.Sprintf("%s:%d", r.Value, r.DeliveryCount()))
		}
	}
	slices.Sort(got)
	n.want("unfinished jobs, with their deliveries", got, "[fresh:1 released:2]")
}

func (n *fixtureNode) archiveLines(dir, topic string) (lines []string) {
	reader, err := archive.Open(n.ctx, archive.Store{URL: dir})
	n.check(err)
	defer reader.Close()
	partitions, err := reader.List(n.ctx, "acme/prod/"+topic)
	n.check(err)
	for _, partition := range partitions {
		for r, err := range reader.Records(n.ctx, partition, archive.Filter{}) {
			n.check(err)
			lines = append(lines, fixtureLine(r.Offset, r.Key, r.Value))
		}
	}
	return lines
}

func (n *fixtureNode) checkArchive(dir string) {
	mustRunOffline(n.t, "archive", "verify", dir)
	n.want("orders in the archive", n.archiveLines(dir, "orders"), archivedOrders)
	n.want("prices in the archive", n.archiveLines(dir, "prices"), latestPrices)
	n.want("orders in Parquet", n.parquetLines(dir, "orders"), archivedOrders)
	n.want("prices in Parquet", n.parquetLines(dir, "prices"), allPrices)
	n.want("visits in Parquet", n.parquetLines(dir, "visits"), []string{"0 k=" + fixtureVisit + " page:home"})
	_, refusal, _ := runOffline(n.t, "archive", "export", dir)
	n.wantIn(refusal, "writes these files") // Only the markers say so.
}

// checkRestore gives a new cluster the archive alone.
func checkRestore(fresh *served, dir string) {
	fresh.admin("store create old --url file://" + dir)
	fresh.admin("archive restore old acme/prod")
	n := connectFixture(fresh)
	n.want("restored orders", n.read("orders", 6), archivedOrders)
	n.checkOffsets()
	n.checkSchemas()
}
