package cluster_test

import (
	"testing"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/cluster/clustertest"
)

func TestBusyPartitionsSpreadOverANewBroker(t *testing.T) {
	inCluster(t, 1, func(t *testing.T, c *clustertest.Cluster) {
		first := c.Nodes[0]
		topic := create(t, first, "orders", 8)
		// Counts alone would hand over the first four, which are the idle ones.
		const firstBusy = 4
		traffic := func() map[cluster.PartitionID]int64 {
			bytes := map[cluster.PartitionID]int64{}
			for index := int32(firstBusy); index < topic.Partitions; index++ {
				bytes[cluster.PartitionID{Topic: topic.ID, Index: index}] = 100 << 20
			}
			return bytes // A broker disregards those of others.
		}
		first.Start(cluster.Hooks{Traffic: traffic})
		c.Add(clustertest.Broker(2)).Start(cluster.Hooks{Traffic: traffic})
		wantBusy := func(onSecond int) {
			t.Helper()
			wantShares(t, first, topic, shares{1: 4, 2: 4})
			busy := shares{}
			for _, owner := range owners(first, topic)[firstBusy:] {
				busy[owner.Broker]++
			}
			if busy[2] != onSecond {
				t.Fatalf("busy partitions by broker: %v, want %d on the new one", busy, onSecond)
			}
		}
		pass(30 * time.Second)
		wantBusy(0)
		pass(30 * time.Second)
		wantBusy(2)
		wantQuiet(t, c, 90*time.Second)
	})
}
