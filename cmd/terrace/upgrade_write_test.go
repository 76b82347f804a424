package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var writeFixture = flag.String("write-fixture", "", "add this release's data directory to "+fixtureDir+", under this `name`")

// TestWriteFixture records a node in the middle of its work. Nothing in it may age: retention is
// unlimited, and what does expire is caught in a state that a restart renews.
func TestWriteFixture(t *testing.T) {
	if *writeFixture == "" {
		t.Skip("needs -write-fixture")
	}
	path := filepath.Join(fixtureDir, *writeFixture+".tar.gz")
	if _, err := os.Stat(path); err == nil {
		t.Fatalf("%s exists, and a release's fixture is never written again", path)
	}
	s, facts := newFixtureServed(t), &fixtureFacts{}
	startServed(s)
	s.admin("cluster set retention.time=unlimited ledger.max-age=unlimited")
	s.admin("tenant create acme quota.partitions=500")
	s.admin("namespace create acme/prod offload.store=local offload.parquet=on offload.after-age=unlimited offload.deletion-lag=unlimited")
	n := connectFixture(s)
	n.writeSettings(facts)
	n.writeArchive(facts)
	n.send(n.client, "orders", "k=sealed")
	n.transact("k=hot-aborted", kgo.TryAbort)
	n.transact("k=hot-committed", kgo.TryCommit)

	s.stop() // The next owner seals the ledgers.
	startServed(s)
	n = connectFixture(s)
	n.writeGroups(facts)
	n.writeShareGroup()
	s.admin("offload run acme/prod/visits") // Saves the groups in the archive too.
	backup := filepath.Join(t.TempDir(), "backup")
	s.admin("meta backup " + backup)
	layout := s.admin("export")
	n.writeTail(facts)

	image := crashImage(t, s.dataDir())
	var holders []string
	for name, data := range image {
		if bytes.Contains(data, []byte(onlyInJournal)) {
			holders = append(holders, filepath.Dir(name))
		}
	}
	n.want("where the last record is", holders, "[journal]")
	var errBackup, errFacts error
	image[layoutCopy] = []byte(layout)
	image[backupFile], errBackup = os.ReadFile(backup)
	image[factsFile], errFacts = json.Marshal(facts)
	n.check(errors.Join(errBackup, errFacts, os.MkdirAll(fixtureDir, 0o755)))
	if !t.Failed() {
		n.check(os.WriteFile(path, image.pack(t), 0o644))
	}
}

func (n *fixtureNode) writeSettings(facts *fixtureFacts) {
	n.admin("route add --prefix billing- acme/prod")
	facts.StoreURL = "file://" + n.t.TempDir() // No policy names it, since it will be gone.
	n.admin("store create spare --url " + facts.StoreURL)

	var output strings.Builder
	create := strings.Fields("user create acme/alice --role prod=admin --password-stdin --server http://" + n.addrs.HTTP)
	if run(n.ctx, create, strings.NewReader(fixturePassword), &output, &output) != 0 {
		n.t.Fatal(&output)
	}
	facts.TokenValidTo = time.Now().Add(730 * 24 * time.Hour)
	facts.Token = strings.TrimSpace(n.admin("token create acme/alice --lifetime 731d"))

	acls, err := n.asAlice().CreateACLs(n.ctx, payrollACL())
	n.check(err)
	n.check(acls[0].Err)
	quotas, err := n.kadm.AlterClientQuotas(n.ctx, []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "user", Name: new("alice")}},
		Ops:    []kadm.AlterClientQuotaOp{{Key: "producer_byte_rate", Value: 123456}},
	}})
	n.check(err)
	n.check(quotas[0].Err)

	n.wantIn(n.registry(http.MethodPost, "/subjects/visits-value/versions", "", `{"schema":`+strconv.Quote(fixtureSchema)+`}`), `"id":1`)
	n.wantIn(n.registry(http.MethodPut, "/config/visits-value", "", `{"compatibility":"FULL"}`), "200 OK")
}

func (n *fixtureNode) writeArchive(facts *fixtureFacts) {
	_, err := n.kadm.CreateTopic(n.ctx, 1, -1, map[string]*string{
		"cleanup.policy": new("compact"), "min.cleanable.dirty.ratio": new("0"), "delete.retention.ms": new("9000000000000"),
	}, "prices")
	n.check(err)
	n.send(n.client, "prices", "a=1", "b=1", "a=2", "c=1", "b")
	n.send(n.client, "visits", "k="+fixtureVisit)
	n.send(n.client, "orders", "k=cold-0", "k=cold-1")
	n.transact("k=cold-committed", kgo.TryCommit)
	n.transact("k=cold-aborted", kgo.TryAbort)
	n.admin("offload run --free acme/prod")
	n.send(n.client, "orders", "k=both-tiers")
	n.admin("offload run acme/prod/orders")

	dir := filepath.Join(n.dataDir(), "archive")
	awaitTrue(n.t, "Parquet and compaction", func() bool {
		superseded, _, _ := runOffline(n.t, "archive", "cat", dir, "acme/prod/prices", "--to-offset", "2")
		return superseded == "" && slices.Equal(n.parquetLines(dir, "orders"), archivedOrders) &&
			len(n.parquetLines(dir, "visits")) > 0 && slices.Equal(n.read("prices", 4), latestPrices)
	})
	described, err := n.kadm.Metadata(n.ctx, "orders")
	n.check(err)
	facts.ClusterID, facts.Orders = described.Cluster, described.Topics["orders"].ID
}

// transact returns once the marker has landed, so that every offset is known.
func (n *fixtureNode) transact(pair string, end kgo.TransactionEndTry) {
	client := n.newClient(kgo.TransactionalID("till"))
	defer client.Close()
	n.check(client.BeginTransaction())
	n.send(client, "orders", pair)
	written := n.stableEnd()
	n.check(client.EndTransaction(n.ctx, end))
	awaitTrue(n.t, "a marker", func() bool { return n.stableEnd() > written })
}

// writeGroups leaves the members in their groups. An empty group's offsets would expire in a week.
func (n *fixtureNode) writeGroups(facts *fixtureFacts) {
	join := func(group string, next int64, protocol kgo.Opt) (member string) {
		client := n.newClient(kgo.ConsumerGroup(group), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit(), protocol)
		n.check(client.PollFetches(n.ctx).Err())
		n.check(client.CommitRecords(n.ctx, &kgo.Record{Topic: "orders", Offset: next - 1, LeaderEpoch: -1}))
		member, _ = client.GroupMetadata()
		return member
	}
	facts.ClassicMember = join("classic", 2, kgo.SessionTimeout(5*time.Minute))
	facts.ConsumerMember = join("modern", 6, kgo.ServerSideBalancer())
}

// writeShareGroup finishes the records at 0 and 2, releases the one at 1, and never sees the one at 3.
func (n *fixtureNode) writeShareGroup() {
	alter := kmsg.NewPtrIncrementalAlterConfigsRequest()
	alter.Resources = []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: "workers",
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "share.auto.offset.reset", Value: new("earliest")}},
	}}
	altered, err := alter.RequestWith(n.ctx, n.client)
	n.check(err)
	n.check(kerr.ErrorForCode(altered.Resources[0].ErrorCode))

	n.send(n.client, "jobs", "k=accepted", "k=released", "k=rejected")
	worker := n.newClient(kgo.ShareGroup("workers"), kgo.ConsumeTopics("jobs"))
	jobs := worker.PollFetches(n.ctx).Records()
	if len(jobs) != 3 {
		n.t.Fatalf("got %d jobs at once, want 3", len(jobs))
	}
	jobs[0].Ack(kgo.AckAccept)
	jobs[2].Ack(kgo.AckReject)
	n.check(worker.FlushAcks(n.ctx))
	worker.Close() // This releases the other, and fetches no more.
	n.send(n.client, "jobs", "k=fresh")
}

// writeTail leaves an idempotent producer and an open transaction in the open ledger. Replay
// counts that producer as active, however old its batch.
func (n *fixtureNode) writeTail(facts *fixtureFacts) {
	producer, err := kmsg.NewPtrInitProducerIDRequest().RequestWith(n.ctx, n.client)
	n.check(err)
	n.check(kerr.ErrorForCode(producer.ErrorCode))
	facts.Producer = producer.ProducerID
	n.want("the last batch's offset", n.sendFirstBatch(facts), 12)

	client := n.newClient(kgo.TransactionalID("till"))
	n.check(client.BeginTransaction())
	n.send(client, "orders", "k=undecided")
	facts.TxnProducer, _, err = client.ProducerID(n.ctx)
	n.check(err)
}
