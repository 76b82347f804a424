package cluster_test

import (
	"maps"
	"testing"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/cluster/clustertest"
)

func TestAnExchangeShowsTheLatestReportsOfLiveBrokers(t *testing.T) {
	inCluster(t, 3, func(t *testing.T, c *clustertest.Cluster) {
		open := func(node *clustertest.Node) *cluster.Exchange[int] {
			e := cluster.NewExchange[int](node.Cluster, node.Server, "test.report.v1")
			t.Cleanup(e.Close)
			return e
		}
		first, second, third := open(c.Nodes[0]), open(c.Nodes[1]), open(c.Nodes[2])
		want := func(when string, reports map[cluster.NodeID]int) {
			t.Helper()
			if got := first.Others(); !maps.Equal(got, reports) {
				t.Fatalf("%s: got %v, want %v", when, got, reports)
			}
		}
		first.Post(1)
		for report := range 20 {
			second.Post(report + 1)
		}
		third.Post(3)
		pass(time.Millisecond)
		want("after a burst", map[cluster.NodeID]int{2: 20, 3: 3})

		c.Nodes[1].Kill()
		pass(2 * time.Second)
		want("after a death", map[cluster.NodeID]int{3: 3})

		open(c.Add(clustertest.Broker(2))).Post(7)
		pass(time.Second)
		want("after a restart", map[cluster.NodeID]int{2: 7, 3: 3})

		pass(3 * time.Second)
		want("after a silence", map[cluster.NodeID]int{2: 7})
	})
}
