package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/cluster/clustertest"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/tenancy"
)

func wantError(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func newNamespace(t *testing.T, node *clustertest.Node, path string, policies map[string]string) tenancy.NamespaceID {
	t.Helper()
	namespace, err := node.Tenancy.CreateNamespace(t.Context(), path, policies)
	must(t, err)
	return namespace.ID
}

func TestSingleNodeOwnsANewTopicWithoutWaiting(t *testing.T) {
	start := time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC) // Where a bubble's clock begins.
	inCluster(t, 1, func(t *testing.T, c *clustertest.Cluster) {
		hooks := record(t, c.Nodes[0])
		_, err := c.Nodes[0].CreateTopic(t.Context(), cluster.TopicSpec{Namespace: public, Name: "orders", Partitions: 200})
		must(t, err)
		if owned := len(hooks.partitions()); owned != 200 {
			t.Errorf("hooks know of %d partitions when CreateTopic returns, want 200", owned)
		}
		if waited := time.Since(start); waited != 0 {
			t.Errorf("start and creation waited for timers: %v", waited)
		}
	})
}

func TestTopicsAreRefusedAsKafkaRefusesThem(t *testing.T) {
	inCluster(t, 1, func(t *testing.T, c *clustertest.Cluster) {
		create(t, c.Nodes[0], "a.b", 1)
		create(t, c.Nodes[0], strings.Repeat("x", 249), 1)
		for _, test := range []struct {
			name       string
			partitions int32
			want       error
		}{
			{"", 1, cluster.ErrInvalidTopic},
			{".", 1, cluster.ErrInvalidTopic},
			{"..", 1, cluster.ErrInvalidTopic},
			{"a/b", 1, cluster.ErrInvalidTopic},
			{"caf\u00e9", 1, cluster.ErrInvalidTopic},
			{strings.Repeat("x", 250), 1, cluster.ErrInvalidTopic},
			{"__consumer_offsets", 1, cluster.ErrInvalidTopic},
			{"__consumer.offsets", 1, cluster.ErrInvalidTopic},
			{"a_b", 1, cluster.ErrInvalidTopic},
			{"a.b", 1, cluster.ErrTopicExists},
			{"none", 0, cluster.ErrInvalidPartitions},
			{"many", cluster.MaxTopicPartitions + 1, cluster.ErrInvalidPartitions},
		} {
			spec := cluster.TopicSpec{Namespace: public, Name: test.name, Partitions: test.partitions}
			wantError(t, "checking "+test.name, c.Nodes[0].CheckTopic(spec), test.want)
			_, err := c.Nodes[0].CreateTopic(t.Context(), spec)
			wantError(t, "creating "+test.name, err, test.want)
		}
		_, err := c.Nodes[0].CreateTopic(t.Context(), cluster.TopicSpec{Namespace: 99, Name: "lost", Partitions: 1})
		wantError(t, "creating in no namespace", err, cluster.ErrUnknownNamespace)
	})
}

// race creates topics through every node at once, and returns how many were created.
func race(t *testing.T, c *clustertest.Cluster, refusal error, spec func(int) cluster.TopicSpec) int32 {
	var created atomic.Int32
	var racers sync.WaitGroup
	for i := range 18 {
		racers.Go(func() {
			if _, err := c.Nodes[i%len(c.Nodes)].CreateTopic(t.Context(), spec(i)); err == nil {
				created.Add(1)
			} else {
				wantError(t, "losing the race", err, refusal)
			}
		})
	}
	racers.Wait()
	return created.Load()
}

func TestOneOfManyCreatesAName(t *testing.T) {
	inCluster(t, 3, func(t *testing.T, c *clustertest.Cluster) {
		spec := cluster.TopicSpec{Namespace: public, Name: "orders", Partitions: 1}
		if created := race(t, c, cluster.ErrTopicExists, func(int) cluster.TopicSpec { return spec }); created != 1 {
			t.Errorf("created %d times", created)
		}
	})
}

func TestQuotasHoldAcrossBrokers(t *testing.T) {
	inCluster(t, 3, func(t *testing.T, c *clustertest.Cluster) {
		node := c.Nodes[0]
		must(t, node.Tenancy.CreateTenant(t.Context(), "acme", map[string]string{"quota.partitions": "15"}))
		small := newNamespace(t, node, "acme/small", map[string]string{"quota.partitions": "7"})
		others := []tenancy.NamespaceID{newNamespace(t, node, "acme/a", nil), newNamespace(t, node, "acme/b", nil)}

		if created := race(t, c, cluster.ErrQuota, func(i int) cluster.TopicSpec {
			return cluster.TopicSpec{Namespace: small, Name: fmt.Sprint(i), Partitions: 2}
		}); created != 3 {
			t.Errorf("%d topics of 2 partitions fit a namespace's quota of 7", created)
		}
		if created := race(t, c, cluster.ErrQuota, func(i int) cluster.TopicSpec {
			return cluster.TopicSpec{Namespace: others[i%2], Name: fmt.Sprint(i), Partitions: 2}
		}); created != 4 {
			t.Errorf("%d topics of 2 partitions fit the 9 that the tenant had left", created)
		}
		c.Sync()
		topic := node.Topics(small)[0]
		wantError(t, "growing past the quota", node.GrowTopic(t.Context(), topic.ID, 4), cluster.ErrQuota)
		must(t, node.GrowTopic(t.Context(), topic.ID, 3))
		_, err := node.CreateTopic(t.Context(), cluster.TopicSpec{
			Namespace: small, Name: cluster.OffsetsTopic, Partitions: 4, Internal: true,
		})
		must(t, err)
		must(t, node.DeleteTopic(t.Context(), topic.ID))
		if count := node.PartitionCount(small); count != 4 {
			t.Errorf("%d partitions are charged after a deletion, want 4", count)
		}
	})
}

func TestGrowingAndReconfiguringMakeNewSnapshots(t *testing.T) {
	inCluster(t, 3, func(t *testing.T, c *clustertest.Cluster) {
		node, hooks := c.Nodes[1], record(t, c.Nodes[2])
		first := create(t, node, "orders", 2)
		wantError(t, "not growing", node.GrowTopic(t.Context(), first.ID, 2), cluster.ErrInvalidPartitions)
		must(t, node.GrowTopic(t.Context(), first.ID, 6))

		var editors sync.WaitGroup
		for i, editor := range c.Nodes {
			editors.Go(func() {
				wantError(t, "editing", editor.UpdateTopicConfigs(t.Context(), first.ID, func(configs map[string]string) error {
					configs[fmt.Sprint(i)] = "set"
					return nil
				}), nil)
			})
		}
		editors.Wait()
		wantError(t, "huge configs", node.UpdateTopicConfigs(t.Context(), first.ID, func(configs map[string]string) error {
			configs["huge"] = strings.Repeat("x", 1<<20)
			return nil
		}), cluster.ErrQuota)
		synctest.Wait()

		last := hooks.lastTopic()
		if len(last.Configs) != 3 || first.Partitions != 2 || len(first.Configs) != 0 {
			t.Errorf("first snapshot %+v, last %+v", first, last)
		}
		wantShares(t, node, last, shares{1: 2, 2: 2, 3: 2})
	})
}

func TestDeletedTopicKeepsOwnersUntilPurged(t *testing.T) {
	inCluster(t, 2, func(t *testing.T, c *clustertest.Cluster) {
		node, hooks := c.Nodes[0], record(t, c.Nodes[0])
		old := create(t, node, "orders", 4)
		for partition, ownership := range hooks.partitions() {
			if node.Purged(t.Context(), partition, ownership) == nil {
				t.Fatal("a live topic's partition was purged")
			}
		}
		must(t, node.DeleteTopic(t.Context(), old.ID))
		wantError(t, "deleting again", node.DeleteTopic(t.Context(), old.ID), cluster.ErrUnknownTopic)
		if !hooks.lastTopic().Deleted {
			t.Error("the hooks did not hear of the deletion")
		}
		purge := func() {
			for partition, ownership := range hooks.partitions() {
				must(t, node.Purged(t.Context(), partition, ownership))
				wantError(t, "purging again", node.Purged(t.Context(), partition, ownership), cluster.ErrNotOwner)
			}
		}
		purge()
		c.Nodes[1].Kill()
		pass(time.Second)
		if inherited := len(hooks.partitions()); inherited != 2 {
			t.Fatalf("inherited %d partitions, want the 2 that were not purged", inherited)
		}
		purge()
		synctest.Wait()
		for _, prefix := range []string{"cluster/topics/", "cluster/catalogues/"} {
			if left, _, err := c.Store.List(t.Context(), prefix); len(left) != 0 || err != nil {
				t.Errorf("left under %s: %v, %v", prefix, left, err)
			}
		}
		if create(t, node, "orders", 1).ID == old.ID {
			t.Error("a topic ID was reused")
		}
	})
}

func TestDeletedNamespaceLosesItsTopicsAndNoOthers(t *testing.T) {
	inCluster(t, 1, func(t *testing.T, c *clustertest.Cluster) {
		node := c.Nodes[0]
		doomed := newNamespace(t, node, "public/doomed", nil)
		kept := create(t, node, "0", 1)
		for i := range 70 {
			_, err := node.CreateTopic(t.Context(), cluster.TopicSpec{Namespace: doomed, Name: fmt.Sprint(i), Partitions: 1})
			must(t, err)
		}
		must(t, node.Tenancy.DeleteNamespace(t.Context(), "public/doomed"))
		pass(time.Second)
		if left := node.Topics(doomed); len(left) != 0 {
			t.Errorf("%d topics outlive their namespace", len(left))
		}
		if topic, _ := node.Topic(public, "0"); topic != kept {
			t.Errorf("the topic of the same name in another namespace became %+v", topic)
		}
	})
}

func TestCacheCatchesUpAfterCompaction(t *testing.T) {
	inCluster(t, 2, func(t *testing.T, c *clustertest.Cluster) {
		behind, hooks := c.Nodes[1], record(t, c.Nodes[1])
		kept, doomed := create(t, behind, "kept", 2), create(t, behind, "doomed", 2)
		behind.Store.SetAvailable(false)
		must(t, c.Nodes[0].DeleteTopic(t.Context(), doomed.ID))
		for index, ownership := range owners(behind, doomed) {
			must(t, c.Nodes[0].Purged(t.Context(), cluster.PartitionID{Topic: doomed.ID, Index: int32(index)}, ownership))
		}
		create(t, c.Nodes[0], "new", 4)
		c.Store.Compact()
		behind.Store.SetAvailable(true)
		synctest.Wait()

		if topic, _ := behind.Topic(public, "kept"); topic != kept {
			t.Error("an unchanged topic got a new snapshot")
		}
		if last := hooks.lastTopic(); last.ID != doomed.ID || !last.Deleted {
			t.Errorf("the hooks last heard of %+v, want the deletion", last)
		}
		if owned := len(hooks.partitions()); owned != 3 {
			t.Errorf("the hooks hold %d partitions, want 3", owned)
		}
	})
}

func TestCatalogueIsReadableWhileEtcdIsAway(t *testing.T) {
	inCluster(t, 1, func(t *testing.T, c *clustertest.Cluster) {
		node := c.Nodes[0]
		create(t, node, "orders", 1)
		c.Store.SetAvailable(false)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_, err := node.CreateTopic(ctx, cluster.TopicSpec{Namespace: public, Name: "orders", Partitions: 1})
		wantError(t, "creating a known topic", err, cluster.ErrTopicExists)
		_, err = node.CreateTopic(ctx, cluster.TopicSpec{Namespace: public, Name: "other", Partitions: 1})
		wantError(t, "creating a new topic", err, meta.ErrUnknownOutcome)
		if _, ok := node.Topic(public, "orders"); !ok || !node.Current() {
			t.Error("a single node stopped trusting its cache")
		}
	})
}

func TestProducerIDsAreUniqueAndCarryTheIncarnation(t *testing.T) {
	inCluster(t, 2, func(t *testing.T, c *clustertest.Cluster) {
		seen := map[int64]bool{}
		for i := range 2500 {
			id, err := c.Nodes[i%2].NextProducerID(t.Context())
			must(t, err)
			if seen[id] || uint64(id>>40) != c.Identity.ProducerIncarnation {
				t.Fatalf("producer ID %#x, with incarnation %#x", id, c.Identity.ProducerIncarnation)
			}
			seen[id] = true
		}
	})
}
