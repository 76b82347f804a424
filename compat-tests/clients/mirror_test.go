package clients

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/terrace/terrace/compat-tests/harness"
)

// The source's partitions of "orders" hold the numbers from mirrorFirst, each at the offset of that number. So the
// copies' offsets differ, and a commit that was not translated would skip records.
const (
	mirrorPartitions = 3
	mirrorFirst      = 40
	mirrorCommitted  = 100
	mirrorEnd        = 150
)

// TestMirrorMaker is the cutover of docs/migrating.md, from Apache Kafka, with that page's settings.
func TestMirrorMaker(t *testing.T) {
	t.Parallel()
	source := server{seeds: harness.StartKafka(t, harness.KafkaOptions{Nodes: 1}).Seeds(), clientID: "shop"}
	s, bound := startWithListener(t)
	if s.terrace != nil {
		s.terrace.SetPolicies(t, namespace, "retention.time=unlimited")
	}
	profile := fillSource(t, source)

	mirror := newMirrorMaker(t, source.bootstrap(), bound)
	mirror.Start(t)
	translatedOffsets(t, s)
	source.produceNumbers(t, "orders", mirrorPartitions, mirrorCommitted, mirrorEnd-mirrorCommitted)
	orders, profiles := s.tail(t, "orders"), s.tail(t, "profiles")
	orders.await(t, mirrorPartitions*(mirrorEnd-mirrorFirst), mirror)
	profiles.await(t, 1, mirror)
	mirror.Kill(t)

	describe := func(r *kgo.Record) string {
		return fmt.Sprintf("%s %s %s %d", r.Key, r.Value, r.Headers, r.Timestamp.UnixMilli())
	}
	expectText(t, "an old record", describe(profiles.records[0]), describe(profile))
	admin := kadm.NewClient(s.client(t))
	configs, err := admin.DescribeTopicConfigs(t.Context(), "profiles")
	harness.Check(t, "describing the copy", err)
	var policy string
	for _, config := range configs[0].Configs {
		if config.Key == "cleanup.policy" {
			policy = config.MaybeValue()
		}
	}
	expectText(t, "the copy's cleanup.policy", policy, "compact")

	// Translation lags, so the group may see records again. It must miss none.
	offsets, unread := translatedOffsets(t, s), 0
	for partition, offset := range offsets {
		if mirrorFirst+offset > mirrorCommitted {
			t.Errorf("partition %d: the group resumes at record %d, past %d", partition, mirrorFirst+offset, mirrorCommitted)
		}
		unread += mirrorEnd - mirrorFirst - offset
	}
	resumed := s.tail(t, "orders", kgo.ConsumerGroup("billing"))
	resumed.await(t, unread, nil)
	for partition, offset := range offsets {
		what := "partition " + strconv.Itoa(partition)
		expectText(t, what, orders.values(partition), strings.Join(numbers(mirrorFirst, mirrorEnd-mirrorFirst), " "))
		first := mirrorFirst + offset
		expectText(t, what+" in the group", resumed.values(partition), strings.Join(numbers(first, mirrorEnd-first), " "))
	}
	s.expectInNamespace(t)
}

// fillSource makes the topics and the group to be moved, and returns the one committed record of "profiles".
func fillSource(t *testing.T, source server) *kgo.Record {
	client := source.client(t)
	harness.CreateTopic(t, client, "profiles", 1, map[string]*string{"cleanup.policy": new("compact")})
	aborter := source.client(t, kgo.TransactionalID("aborter"))
	harness.Check(t, "beginning a transaction", aborter.BeginTransaction())
	produce(t, aborter, &kgo.Record{Topic: "profiles", Key: []byte("aborted")})
	harness.Check(t, "aborting", aborter.EndTransaction(t.Context(), kgo.TryAbort))
	profile := &kgo.Record{
		Topic: "profiles", Key: []byte("ada"), Value: []byte("gold"), Timestamp: time.Now().AddDate(0, -1, 0),
		Headers: []kgo.RecordHeader{{Key: "origin", Value: []byte("shop")}},
	}
	produce(t, client, profile)

	source.createTopic(t, "orders", mirrorPartitions)
	source.produceNumbers(t, "orders", mirrorPartitions, 0, mirrorCommitted)
	var starts, commits kadm.Offsets
	for partition := range int32(mirrorPartitions) {
		starts.AddOffset("orders", partition, mirrorFirst, -1)
		commits.AddOffset("orders", partition, mirrorCommitted, -1)
	}
	admin := kadm.NewClient(client)
	deleted, err := admin.DeleteRecords(t.Context(), starts)
	harness.Check(t, "deleting records", err)
	harness.Check(t, "deleting records", deleted.Error())
	harness.Eventually(t, "the source's commits", func(ctx context.Context) error {
		return admin.CommitAllOffsets(ctx, "billing", commits)
	})
	return profile
}

func newMirrorMaker(t *testing.T, source, target string) *harness.Process {
	page, err := os.ReadFile(filepath.Join(harness.Root(t), "docs", "migrating.md"))
	harness.Check(t, "reading the guide", err)
	block := regexp.MustCompile("(?s)```properties\n(.*?)```").FindSubmatch(page)
	if block == nil {
		t.Fatal("the guide has no block of properties")
	}
	// Later lines win: this test's addresses, small internal topics, and short intervals.
	properties := writeFile(t, string(block[1]),
		"kafka.bootstrap.servers="+source, "terrace.bootstrap.servers="+target,
		"replication.factor=-1", "checkpoints.topic.replication.factor=-1", "offset-syncs.topic.replication.factor=-1",
		"config.storage.replication.factor=-1", "offset.storage.replication.factor=-1", "status.storage.replication.factor=-1",
		"offset.storage.partitions=1", "status.storage.partitions=1", "plugin.discovery=service_load",
		"emit.checkpoints.interval.seconds=1", "sync.group.offsets.interval.seconds=1", "offset.flush.interval.ms=500")
	command := harness.Java(t, harness.ClassPath(t, "connect-mirror"), "org.apache.kafka.connect.mirror.MirrorMaker",
		properties, "--clusters", "terrace")
	return harness.NewProcess(t, "mirror-maker", command, "")
}

// translatedOffsets waits until the group has moved past the start of each partition, and returns where it stands.
func translatedOffsets(t *testing.T, s server) (offsets [mirrorPartitions]int) {
	admin := kadm.NewClient(s.client(t))
	harness.Eventually(t, "the group's offsets", func(ctx context.Context) error {
		commits, err := admin.FetchOffsets(ctx, "billing")
		if err != nil {
			return err
		}
		for partition := range offsets {
			commit, _ := commits.Lookup("orders", int32(partition))
			if offsets[partition] = int(commit.At); commit.At <= 0 {
				return fmt.Errorf("partition %d has none", partition)
			}
		}
		return nil
	})
	return offsets
}
