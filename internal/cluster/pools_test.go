package cluster_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/cluster/clustertest"
	"github.com/terrace/terrace/tenancy"
)

func addPooled(c *clustertest.Cluster, id cluster.NodeID, pool string) *clustertest.Node {
	self := clustertest.Broker(id)
	self.Pool = pool
	return c.Add(self)
}

func pin(t *testing.T, c *clustertest.Cluster, pools string) {
	t.Helper()
	scope := tenancy.Scope{Tenant: tenancy.DefaultTenant, Namespace: tenancy.DefaultNamespace}
	must(t, c.Nodes[0].Tenancy.SetPolicies(t.Context(), scope, tenancy.Change{Set: map[string]string{"placement.brokers": pools}}))
	pass(0)
}

func wantListed(t *testing.T, node *clustertest.Node, want ...cluster.NodeID) {
	t.Helper()
	n, _ := node.Tenancy.Namespace(public)
	var got []cluster.NodeID
	for _, broker := range node.BrokersFor(n) {
		got = append(got, broker.ID)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("clients are told of brokers %v, want %v", got, want)
	}
}

func TestPartitionsStayInTheirPoolAndFollowThePolicy(t *testing.T) {
	inCluster(t, 2, func(t *testing.T, c *clustertest.Cluster) {
		shared, gold := c.Nodes[0], addPooled(c, 3, "gold")
		topic := create(t, shared, "orders", 12)
		pass(time.Minute)
		wantShares(t, shared, topic, shares{1: 6, 2: 6})
		wantListed(t, shared, 1, 2)
		if err := shared.Reassign(t.Context(), cluster.PartitionID{Topic: topic.ID}, 3); !errors.Is(err, cluster.ErrBrokerNotLive) {
			t.Errorf("reassigning to another pool: %v", err)
		}

		pin(t, c, "gold")
		internal, err := shared.CreateTopic(t.Context(), cluster.TopicSpec{Namespace: public, Name: "__consumer_offsets", Partitions: 2, Internal: true})
		must(t, err)
		wantShares(t, shared, internal, shares{3: 2})
		wantListed(t, shared, 1, 2, 3) // They still own some.
		pass(time.Second)
		wantShares(t, shared, topic, shares{3: 12})
		wantListed(t, shared, 3)

		addPooled(c, 4, "gold")
		pass(time.Minute)
		wantShares(t, shared, topic, shares{3: 6, 4: 6})
		wantQuiet(t, c, time.Minute)
		gold.Kill()
		pass(time.Second)
		wantShares(t, shared, topic, shares{4: 12})
	})
}

func TestPartitionsUseTheFallbackAndReturn(t *testing.T) {
	inCluster(t, 1, func(t *testing.T, c *clustertest.Cluster) {
		gold := addPooled(c, 2, "gold")
		addPooled(c, 3, "silver")
		pin(t, c, "gold,silver")
		topic := create(t, c.Nodes[0], "orders", 4)
		wantShares(t, c.Nodes[0], topic, shares{2: 4})
		gold.Kill()
		pass(time.Second)
		wantShares(t, c.Nodes[0], topic, shares{3: 4})
		addPooled(c, 2, "gold")
		pass(time.Second)
		wantShares(t, c.Nodes[0], topic, shares{3: 4}) // It has yet to settle.
		pass(10 * time.Second)
		wantShares(t, c.Nodes[0], topic, shares{2: 4})
		wantQuiet(t, c, time.Minute)
	})
}

func TestPartitionsWaitForAnEmptyPool(t *testing.T) {
	inCluster(t, 1, func(t *testing.T, c *clustertest.Cluster) {
		shared := c.Nodes[0]
		old := create(t, shared, "old", 2)
		pin(t, c, "gold")
		fresh := create(t, shared, "fresh", 2)
		pass(time.Second)
		wantShares(t, shared, old, shares{cluster.NoNode: 2})
		wantShares(t, shared, fresh, shares{cluster.NoNode: 2})
		wantListed(t, shared, 1)
		wantQuiet(t, c, time.Minute)

		gold := addPooled(c, 2, "gold")
		pass(time.Second)
		if wantShares(t, shared, old, shares{2: 2}); owners(shared, old)[0].Epoch != 2 {
			t.Errorf("the owners are %+v, want epoch 2", owners(shared, old))
		}
		gold.Kill()
		pass(time.Second)
		wantShares(t, shared, old, shares{2: 2})
		wantQuiet(t, c, time.Minute)

		// The pool's last broker can stop, and any other may then remove a deleted topic's data.
		gold = addPooled(c, 2, "gold")
		must(t, gold.Handover(t.Context()))
		must(t, shared.DeleteTopic(t.Context(), fresh.ID))
		pass(time.Second)
		wantShares(t, shared, old, shares{cluster.NoNode: 2})
		wantShares(t, shared, fresh, shares{1: 2})
	})
}

func TestUnpurgedFollowsATopicsLife(t *testing.T) {
	inCluster(t, 1, func(t *testing.T, c *clustertest.Cluster) {
		node := c.Nodes[0]
		n, err := node.Tenancy.CreateNamespace(t.Context(), "public/brief", nil)
		must(t, err)
		after := func(err error, want int) {
			t.Helper()
			must(t, err)
			if pass(time.Minute); node.Unpurged(n.ID) != want || node.Unpurged(n.ID+1) != 0 {
				t.Fatalf("%d are unpurged, want %d, and %d of another namespace", node.Unpurged(n.ID), want, node.Unpurged(n.ID+1))
			}
		}
		topic, err := node.CreateTopic(t.Context(), cluster.TopicSpec{Namespace: n.ID, Name: "orders", Partitions: 2})
		after(err, 2)
		after(node.GrowTopic(t.Context(), topic.ID, 3), 3)
		topic, _ = node.TopicByID(topic.ID)
		after(node.DeleteTopic(t.Context(), topic.ID), 3)
		for index, owner := range owners(node, topic) {
			after(node.Purged(t.Context(), cluster.PartitionID{Topic: topic.ID, Index: int32(index)}, owner), 2-index)
		}
	})
}

func TestTombstoneGoesAfterItsTopics(t *testing.T) {
	inCluster(t, 1, func(t *testing.T, c *clustertest.Cluster) {
		node := c.Nodes[0]
		n, err := node.Tenancy.CreateNamespace(t.Context(), "public/brief", nil)
		must(t, err)
		topic, err := node.CreateTopic(t.Context(), cluster.TopicSpec{Namespace: n.ID, Name: "orders", Partitions: 1})
		must(t, err)
		must(t, node.Tenancy.DeleteNamespace(t.Context(), n.String()))
		pass(tenancy.TombstoneLife + 2*time.Minute)
		if _, kept := node.Tenancy.Namespace(n.ID); !kept || node.Unpurged(n.ID) != 1 {
			t.Fatalf("the tombstone is kept: %v, with %v unpurged", kept, node.Unpurged(n.ID))
		}
		must(t, node.Purged(t.Context(), cluster.PartitionID{Topic: topic.ID}, owners(node, topic)[0]))
		pass(2 * time.Minute)
		if _, kept := node.Tenancy.Namespace(n.ID); kept || !node.Tenancy.Gone(n.ID) {
			t.Errorf("the tombstone is kept: %v, and gone: %v", kept, node.Tenancy.Gone(n.ID))
		}
	})
}
