package chaos

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/terrace/terrace/compat-tests/harness"
)

// startHot starts three nodes whose records stay on the bookies, and returns once each partition has sealed a ledger.
func startHot(t *testing.T) (*rig, *workload) {
	r := newRig(t, harness.Nodes(3))
	r.Start(t)
	r.CreateNamespace(t, fastNamespace, "ledger.max-age=1s")
	clients := startWorkload(t, r.Seeds(), fastNamespace)
	r.awaitStatus(r.Nodes[0], "sealed ledgers", func(s status) bool {
		return s.Storage.Ledgers.Total-s.Storage.Ledgers.Open >= partitionCount
	})
	return r, clients
}

func TestRollingRestartFailsNoSend(t *testing.T) {
	// These producers retry for ever, so a send counts as failed once an impatient client would have given up.
	const deliveryTimeout = 10 * time.Second
	r, clients := startHot(t)
	for _, node := range r.Nodes {
		r.stop(node)
		clients.awaitAcks()
		r.start(node)
		r.awaitHealthy()
	}
	history := clients.finish()
	for i, send := range history.Sends {
		if send.Producer != rawProducer && (send.Outcome != Acknowledged || send.Ended-send.Began > deliveryTimeout) {
			t.Fatalf("record %d was not acknowledged within %v: %+v", i, deliveryTimeout, send)
		}
	}
}

func TestSecondBookieCanBeLostOnceTheFirstIsReplaced(t *testing.T) {
	r, clients := startHot(t)
	first, second := r.Nodes[2], r.Nodes[0]
	r.replace(first, r.wipe(first))
	clients.producers.stop()
	s := r.awaitHealthy()
	if len(s.Storage.Bookies) != len(r.Nodes) || s.Storage.Ledgers.UnderReplicated != 0 {
		t.Errorf("after the repair: %+v", s.Storage)
	}
	for _, b := range s.Storage.Bookies {
		if b.Ledgers != s.Storage.Ledgers.Total {
			t.Errorf("the bookie of node %d holds %d ledgers of %d", b.Node, b.Ledgers, s.Storage.Ledgers.Total)
		}
	}

	// With both others wiped in turn, only what repair has copied is left. No broker has a cache from before.
	r.replace(second, r.wipe(second))
	r.wipe(r.Nodes[1])
	clients.finish()
}

func TestBookieIsDrainedOntoAFourthNodeAndRetired(t *testing.T) {
	r, clients := startHot(t)
	leaving := r.Nodes[2]
	r.start(r.Join(t, "--repair-delay", "1s"))
	r.Admin(t, "bookie", "drain", "3")
	if held := r.bookieOf(leaving).Ledgers; held != 0 {
		t.Errorf("the drained bookie holds %d ledgers", held)
	}
	r.Admin(t, "meta", "add", "4")
	r.Admin(t, "meta", "remove", "3")
	r.stop(leaving)
	r.Admin(t, "bookie", "forget", "3")
	r.Admin(t, "cluster", "forget", "3")
	r.checkLog(leaving)
	r.Nodes = r.others(leaving)
	if s := r.awaitHealthy(); len(s.Storage.Bookies) != len(r.Nodes) {
		t.Errorf("after the retirement: %+v", s.Storage)
	}

	r.kill(r.Nodes[0])
	clients.awaitClients()
	clients.finish()
}

func TestOpenPartitionsAndGroupsWorkWithoutEtcd(t *testing.T) {
	// Twice what a broker gives a partition for which nothing vouches.
	const outage = 6 * time.Second
	r := newRig(t, harness.Layout{Roles: []string{"broker,bookie", "broker,bookie", "broker,bookie", "meta"}})
	r.Start(t)
	r.CreateNamespace(t, fastNamespace)
	clients := startWorkload(t, r.Seeds(), fastNamespace)
	etcd := r.Nodes[3]

	r.kill(etcd)
	r.awaitNoEtcd(len(r.Seeds()))
	time.Sleep(outage)
	clients.awaitClients()
	// A new member needs a rebalance, and new connections.
	clients.startMember(fastNamespace)
	admin := kadm.NewClient(harness.Client(t, r.Seeds(), clientID(fastNamespace)))
	harness.Eventually(t, "the group to take a member", func(ctx context.Context) error {
		groups, err := admin.DescribeGroups(ctx, groupName)
		if group := groups[groupName]; err == nil && (group.State != "Stable" || len(group.Members) != groupMembers+1) {
			err = fmt.Errorf("it is %s with %d members", group.State, len(group.Members))
		}
		return err
	})
	clients.awaitClients()

	r.start(etcd)
	r.awaitHealthy()
	clients.awaitClients()
	clients.finish()
}

func TestRestoringAnOldBackupReusesAndDeletesNothing(t *testing.T) {
	s3 := harness.StartMinIO(t)
	r := newRig(t, harness.Nodes(3))
	r.Start(t)
	s3.CreateStore(t, r.Cluster, "cold", "minio")
	r.CreateNamespace(t, fastNamespace, "offload.store=cold")
	client := harness.Client(t, r.Seeds(), clientID(fastNamespace), impatience()...)
	harness.CreateTopic(t, client, topicName, 1, nil)
	// Each record gets a ledger and an object of its own.
	write := func(client *kgo.Client, topic string, records ...Record) {
		for _, record := range records {
			ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
			harness.Check(t, "producing", client.ProduceSync(ctx, &kgo.Record{Topic: topic, Value: valueOf(record)}).FirstErr())
			cancel()
			r.Admin(t, "offload", "run", fastNamespace)
		}
	}
	var identity struct{ ID string }
	harness.Check(t, "asking for the cluster's ID", getJSON(t.Context(), r.Nodes[0], "/v1/cluster", &identity))
	write(client, topicName, 0, 1)
	backup := filepath.Join(harness.TempDir(t), "backup")
	r.Admin(t, "meta", "backup", backup)
	write(client, topicName, 2, 3)
	harness.CreateTopic(t, client, "later", 1, nil)
	write(client, "later", 4)
	r.Stop(t)
	ledgers, before := r.ledgerFiles(r.Nodes[0]), holdings(r, s3)
	if len(ledgers) != 5 {
		t.Fatalf("got ledgers %v, want one for each record", ledgers)
	}

	restore(r, backup)
	client = harness.Client(t, r.Seeds(), clientID(fastNamespace), impatience()...)
	write(client, topicName, 5, 6, 7)
	segments := r.describe(fastNamespace, topicName)[0].Segments
	if len(segments) != 5 {
		t.Fatalf("got segments %+v, want two from the backup and three new ones", segments)
	}
	for i, segment := range segments {
		if _, old := ledgers[segment.Ledger]; old != (i < 2) {
			t.Errorf("segment %d has ledger %d, and those before the restore were %v", i, segment.Ledger, ledgers)
		}
	}
	var got []Record
	reader := &workload{recorder: newRecorder(nil), t: t, seeds: r.Seeds()}
	for _, d := range reader.readAll(t.Context(), Partition{fastNamespace, 0}, 5).Deliveries {
		got = append(got, d.Record)
	}
	if fmt.Sprint(got) != "[0 1 5 6 7]" {
		t.Errorf("read records %v, want 0, 1, 5, 6 and 7", got)
	}

	// Once real garbage has gone from both tiers, the collectors have had their chance.
	hasGarbage := func() bool {
		return slices.ContainsFunc(s3.Objects(t, fastNamespace, ""), func(o minio.ObjectInfo) bool { return strings.Contains(o.Key, "/garbage/") })
	}
	harness.CreateTopic(t, client, "garbage", 1, nil)
	if write(client, "garbage", 8); !hasGarbage() {
		t.Fatal("the garbage was not offloaded")
	}
	_, err := kadm.NewClient(client).DeleteTopic(t.Context(), "garbage")
	harness.Check(t, "deleting a topic", err)
	r.awaitStatus(r.Nodes[0], "the garbage to go", func(s status) bool {
		return s.Storage.Ledgers.Total == len(segments) && s.Storage.Ledgers.Dead == 0 && !hasGarbage()
	})
	r.Stop(t)
	after := holdings(r, s3)
	for name := range before {
		if after[name] != before[name] {
			t.Errorf("%s was deleted or changed", name)
		}
	}

	other := harness.StartTerrace(t, harness.Nodes(1))
	s3.CreateStore(t, other, "cold", "minio")
	other.Admin(t, "archive", "restore", "cold", fastNamespace, "--cluster", identity.ID+".0")
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	fetched := harness.Client(t, other.Seeds(), clientID(fastNamespace), kgo.ConsumeTopics("later")).PollFetches(ctx)
	if records := fetched.Records(); len(records) != 1 || !bytes.Equal(records[0].Value, valueOf(4)) {
		t.Errorf("the topic that the backup lacks is restored with %d records: %v", len(records), fetched.Err())
	}
}

// restore follows the runbook for a cluster that is stopped.
func restore(r *rig, backup string) {
	first := r.Nodes[0]
	for _, node := range r.Nodes {
		harness.Check(r.t, "removing the metadata", os.RemoveAll(filepath.Join(node.DataDir, "meta")))
		if node.Flags = []string{"--meta-addr", node.MetaAddr}; node != first {
			node.Flags = append(node.Flags, "--join", first.PeerAddr)
		}
	}
	harness.Command{Path: harness.Binary(r.t), Args: []string{"meta", "restore", backup, "--data-dir", first.DataDir, "--node-id", "1"}}.Run(r.t)
	r.start(first)
	for _, node := range r.others(first) {
		r.start(node)
		r.Admin(r.t, "meta", "add", fmt.Sprint(node.ID))
	}
	r.awaitHealthy()
}

// holdings returns the contents of every ledger file, and the tag of every object, by name.
func holdings(r *rig, s3 *harness.MinIO) map[string]string {
	held := map[string]string{}
	for _, node := range r.Nodes {
		for _, path := range r.ledgerFiles(node) {
			contents, err := os.ReadFile(path)
			harness.Check(r.t, "reading a ledger file", err)
			held[path] = string(contents)
		}
	}
	for _, object := range s3.Objects(r.t, fastNamespace, "") {
		held[object.Key] = object.ETag
	}
	return held
}
