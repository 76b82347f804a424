package cluster_test

import (
	"errors"
	"testing"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/cluster/clustertest"
)

func TestReassignmentStandsAndCannotFlap(t *testing.T) {
	inCluster(t, 3, func(t *testing.T, c *clustertest.Cluster) {
		node := c.Nodes[0]
		topic := create(t, node, "orders", 6)
		before := owners(node, topic)
		var moved cluster.PartitionID
		for index := range topic.Partitions {
			id := cluster.PartitionID{Topic: topic.ID, Index: index}
			must(t, node.Reassign(t.Context(), id, 3))
			wantEpoch := before[index].Epoch
			if before[index].Broker != 3 {
				moved, wantEpoch = id, wantEpoch+1
			}
			if got, _ := node.Owner(id); got.Broker != 3 || got.Epoch != wantEpoch {
				t.Fatalf("partition %d went from %+v to %+v", index, before[index], got)
			}
		}
		// Another node knows of the rest too.
		if err := c.Nodes[1].Reassign(t.Context(), moved, 2); !errors.Is(err, cluster.ErrQuota) {
			t.Fatalf("a second move at once: got %v, want ErrQuota", err)
		}
		if err := node.Reassign(t.Context(), moved, 9); !errors.Is(err, cluster.ErrBrokerNotLive) {
			t.Fatalf("a move to an unknown broker: got %v, want ErrBrokerNotLive", err)
		}
		wantQuiet(t, c, cluster.ReassignInterval)
		must(t, c.Nodes[1].Reassign(t.Context(), moved, 2))
		wantShares(t, c.Nodes[1], topic, shares{2: 1, 3: 5})

		must(t, c.Nodes[2].Handover(t.Context()))
		must(t, c.Nodes[1].Handover(t.Context()))
		pass(time.Second)
		wantShares(t, node, topic, shares{1: 6})
		for index, owner := range owners(node, topic) {
			if owner.ReassignedMs != 0 {
				t.Errorf("partition %d still counts as reassigned after its broker stopped", index)
			}
		}
	})
}
