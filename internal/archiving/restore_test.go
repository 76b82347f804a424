package archiving

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/tenancy"
)

func hasWarning(restored Restored, phrase string) bool {
	return slices.ContainsFunc(restored.Warnings, func(warning string) bool { return strings.Contains(warning, phrase) })
}

func TestRestoreBringsBackTopicsSettingsAndOffsets(t *testing.T) {
	inBubble(t, 1, []string{"retention.time=30d", "topics.partitions=5", "ledger.replicas=1"}, func(old *site) {
		old.createTopic("empty", 3, "cleanup.policy=compact")
		old.produce("orders", "a b")
		old.begin("orders", 7, "c")(true)
		abort := old.begin("orders", 8, "x y")
		old.produce("orders", "d")
		old.offload("orders") // It seals, and uploads nothing while the transaction is open.
		abort(false)
		old.must(old.first("orders").Trim(old.Context(), 1))
		old.commit("behind", "orders", groups.Offset{Offset: 2, Metadata: "m\xff"})
		old.commit("ahead\xff", "orders", groups.Offset{Offset: 8})
		old.pass(2 * saveEvery) // The sealed segment is offloaded, but not the marker after it.
		old.brokers[0].kill()

		s := newSite(old.T, old.ArchiveDir, 2)
		restored := s.restore(Request{})
		if !hasWarning(restored, "ledger.replicas=1") || !hasWarning(restored, `"ahead\xff" had read`) || len(restored.Warnings) != 2 || restored.Groups != 2 {
			t.Errorf("restored %+v", restored)
		}
		s.wantConsumed("orders", "1:b 2:c 6:d")
		s.wantCommitted("behind", "orders", groups.Offset{Offset: 2, Metadata: "m\xff"})
		s.wantCommitted("ahead\xff", "orders", groups.Offset{Offset: 7, LeaderEpoch: -1})
		if empty := s.topic("empty"); empty.Partitions != 3 || empty.Configs["cleanup.policy"] != "compact" {
			t.Errorf("restored %+v", empty)
		}
		if policy := s.namespace().Policy; policy.RetentionTime != 30*24*time.Hour || policy.DefaultPartitions != 5 {
			t.Errorf("restored %+v", policy)
		}

		s.restore(Request{TakeOver: true})
		s.produce("orders", "e")
		s.offload("orders")
		s.wantConsumed("orders", "1:b 2:c 6:d 7:e")
		s.wantArchived("orders", "1:b 2:c 6:d 7:e")
		p := s.first("orders")
		if epoch, end, err := p.EpochEnd(s.Context(), 0); p.Epoch() < 1000 || p.EpochAt(6) != 0 || epoch != 0 || end != 7 || err != nil {
			t.Errorf("the epoch is %d, and epoch 0 is %d and ends at %d, %v", p.Epoch(), epoch, end, err)
		}
		s.wantRefusal(Request{}, "nothing to catch up with")

		third := newSite(old.T, old.ArchiveDir, 1)
		third.restore(Request{})
		third.wantConsumed("orders", "1:b 2:c 6:d 7:e")
		if third.first("orders").Epoch() <= p.Epoch() {
			t.Errorf("epoch %d follows %d", third.first("orders").Epoch(), p.Epoch())
		}
	})
}

func TestReadOnlyRestoreCatchesUpAndNeverWrites(t *testing.T) {
	inBubble(t, 1, []string{"offload.parquet=on"}, func(old *site) {
		old.createTopic("brief", 1)
		old.produce("orders", "a1 a2")
		old.produce("brief", "z")
		old.offload("orders")
		old.offload("brief")
		s := newSite(old.T, old.ArchiveDir, 1)
		s.scope = tenancy.Scope{Tenant: "audit", Namespace: "copy"}
		s.restore(Request{})

		_, appended := s.first("orders").AppendWait(s.Context(), batchOf("no", recordbatch.BuildOptions{}), bookie.ClassNormal)
		_, created := s.any().Cluster.CreateTopic(s.Context(), cluster.TopicSpec{Namespace: s.namespace().ID, Name: "new", Partitions: 1})
		for _, err := range []error{appended, created, s.first("orders").Trim(s.Context(), 1)} {
			if !errors.Is(err, cluster.ErrReadOnly) {
				t.Errorf("got %v, want ErrReadOnly", err)
			}
		}
		s.set("retention.time=1s", "offload.store=local", "topic.cleanup.policy=compact,delete")
		s.pass(2 * saveEvery)
		s.wantConsumed("orders", "0:a1 1:a2")

		old.produce("orders", "b")
		old.must(old.any().Cluster.GrowTopic(old.Context(), old.topic("orders").ID, 2))
		old.must(old.any().Cluster.DeleteTopic(old.Context(), old.topic("brief").ID))
		old.commit("readers", "orders", groups.Offset{Offset: 3})
		old.offload("orders")
		s.restore(Request{})
		s.wantConsumed("orders", "0:a1 1:a2 2:b")
		s.wantCommitted("readers", "orders", groups.Offset{Offset: 3})
		if topics := s.any().service.userTopics(s.namespace().ID); len(topics) != 1 || topics[0].Partitions != 2 {
			t.Errorf("the topics are %+v", topics)
		}
		if s.namespace().Policy.RetentionTime != time.Second {
			t.Error("catching up undid a policy that was set here")
		}

		id := s.namespace().ID
		s.must(s.any().Tenancy.DeleteNamespace(s.Context(), s.scope.String()))
		s.pass(2 * saveEvery)
		if writes := s.takeCalls("put", "delete"); len(writes) > 0 || s.any().Cluster.Unpurged(id) > 0 {
			t.Errorf("it did %q, and has %v left", writes, s.any().Cluster.Unpurged(id))
		}
		old.wantConsumed("orders", "0:a1 1:a2 2:b")
	})
}

func TestReadOnlyPartitionFollowsCompaction(t *testing.T) {
	inBubble(t, 1, nil, func(old *site) {
		old.produce("orders", "a1 b1")
		old.offload("orders")
		old.produce("orders", "a2")
		old.offload("orders")
		s := newSite(old.T, old.ArchiveDir, 1)
		s.restore(Request{})

		old.set("topic.cleanup.policy=compact")
		old.pass(saveEvery)
		old.wantConsumed("orders", "1:b1 2:a2")
		if got, err := s.consume("orders"); err == nil {
			t.Fatalf("read %q from objects that should have gone", got)
		}
		s.pass(2 * exportEvery)
		s.wantConsumed("orders", "1:b1 2:a2")
	})
}

func TestTransactionsWhoseMarkersAreLostSurviveMergingAndCompaction(t *testing.T) {
	inBubble(t, 1, nil, func(old *site) {
		old.produce("orders", "a1")
		abort, commit := old.begin("orders", 7, "a2"), old.begin("orders", 8, "b1")
		old.offload("orders")
		abort(false)
		commit(true)
		old.pass(saveEvery)
		old.brokers[0].kill()

		s := newSite(old.T, old.ArchiveDir, 1)
		s.restore(Request{TakeOver: true})
		want := "0:a1 2:b1"
		for offset := 3; offset < 20; offset++ {
			s.produce("orders", "c")
			s.must(s.tryOffload("orders"))
			want += fmt.Sprintf(" %d:c", offset)
		}
		s.pass(saveEvery)
		if logs := s.objects(".log"); len(logs) > 10 {
			t.Fatalf("nothing was merged: %q", logs)
		}
		s.wantConsumed("orders", want)
		s.wantArchived("orders", want)
		s.set("topic.cleanup.policy=compact")
		s.pass(saveEvery)
		s.wantConsumed("orders", "0:a1 2:b1 19:c")
		s.wantArchived("orders", "0:a1 2:b1 19:c")
	})
}

func TestRestoreRefusesWhatItCannotDoSafely(t *testing.T) {
	inBubble(t, 1, nil, func(old *site) {
		s := newSite(old.T, old.ArchiveDir, 1)
		s.wantRefusal(Request{}, "holds no topic of acme/prod")
		for _, word := range []string{"a", "b", "c"} {
			old.produce("orders", word)
			old.offload("orders")
		}
		old.wantRefusal(Request{}, "has topics")
		old.scope.Namespace = "other"
		old.wantRefusal(Request{}, "only once")
		old.brokers[0].kill()

		middle := filepath.Join(old.ArchiveDir, old.objects("/0/00000000000000000001.")[1])
		s.must(os.Remove(middle))
		s.wantRefusal(Request{}, "no segment holds offsets 1 to 1")
		if _, err := s.any().Tenancy.Lookup(prod.String()); err == nil {
			t.Error("a refused restore made the namespace")
		}

		rival := newSite(old.T, old.ArchiveDir, 1)
		rival.createNamespace()
		rival.createTopic("orders", 1)
		rival.offload("orders")
		s.wantRefusal(Request{AllowGaps: true}, "--cluster")
		s.restore(Request{AllowGaps: true, Cluster: old.Identity.ClusterID})
		s.wantConsumed("orders", "0:a 2:c")

		index := old.objects("/0/00000000000000000002.")[0]
		s.must(os.Truncate(filepath.Join(old.ArchiveDir, index), 10))
		if restored := s.restore(Request{AllowGaps: true, Cluster: old.Identity.ClusterID}); !hasWarning(restored, index) {
			t.Errorf("it says %q", restored.Warnings)
		}

		twin := newSite(old.T, old.ArchiveDir, 0)
		twin.Identity.ProducerIncarnation = old.Identity.ProducerIncarnation
		twin.start(1)
		twin.wantRefusal(Request{AllowGaps: true, Cluster: old.Identity.ClusterID}, "producer IDs")
	})
}

func TestSegmentsAloneAreRestored(t *testing.T) {
	inBubble(t, 1, nil, func(old *site) {
		old.produce("orders", "a")
		old.must(old.tryOffload("orders"))
		old.brokers[0].kill()
		s := newSite(old.T, old.ArchiveDir, 1)
		if restored := s.restore(Request{TakeOver: true}); !hasWarning(restored, "no saved state has topic orders") {
			t.Errorf("it says %q", restored.Warnings)
		}
		s.wantConsumed("orders", "0:a")
		if configs := s.topic("orders").Configs; configs["retention.ms"] != "-1" {
			t.Errorf("the configs are %v", configs)
		}
	})
}

func TestALostLastSegmentIsNotPassedOver(t *testing.T) {
	inBubble(t, 1, nil, func(old *site) {
		for _, word := range []string{"a", "b"} {
			old.produce("orders", word)
			old.offload("orders")
		}
		old.brokers[0].kill()
		s := newSite(old.T, old.ArchiveDir, 1)
		s.restore(Request{})

		last := old.objects("/0/00000000000000000001.") // Its index, manifest and log.
		s.must(os.Remove(filepath.Join(old.ArchiveDir, last[1])))
		s.wantRefusal(Request{TakeOver: true}, "ends at offset 1, and was restored up to 2")
		if restored := s.restore(Request{AllowGaps: true}); !hasWarning(restored, last[2]) {
			t.Errorf("it says %q", restored.Warnings)
		}
		s.wantConsumed("orders", "0:a")
	})
}
