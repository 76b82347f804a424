package cluster_test

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/cluster/clustertest"
	"github.com/terrace/terrace/internal/meta"
)

// forEachVictim runs a test once on the controller of three brokers, and once on another.
func forEachVictim(t *testing.T, test func(t *testing.T, c *clustertest.Cluster, topic *cluster.Topic, victim, other *clustertest.Node)) {
	for name, index := range map[string]int{"controller": 0, "broker": 1} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, 3, func(t *testing.T, c *clustertest.Cluster) {
				topic := create(t, c.Nodes[0], "orders", 12)
				pass(time.Second)
				test(t, c, topic, c.Nodes[index], c.Nodes[2])
			})
		})
	}
}

func wantGone(t *testing.T, topic *cluster.Topic, victim, observer *clustertest.Node) {
	t.Helper()
	survivor := 3 - victim.Self().ID
	wantBrokers(t, observer, survivor, 3)
	wantShares(t, observer, topic, shares{survivor: 6, 3: 6})
}

func isolate(c *clustertest.Cluster, node *clustertest.Node, inbound, outbound bool) {
	for _, other := range c.Nodes {
		c.Cut(other, node, inbound)
		c.Cut(node, other, outbound)
	}
}

func TestKilledNodeIsReplacedAtTheNextHeartbeat(t *testing.T) {
	forEachVictim(t, func(t *testing.T, _ *clustertest.Cluster, topic *cluster.Topic, victim, other *clustertest.Node) {
		before := owners(other, topic)
		victim.Kill()
		pass(200 * time.Millisecond)
		wantGone(t, topic, victim, other)
		for index, now := range owners(other, topic) {
			partition, old := cluster.PartitionID{Topic: topic.ID, Index: int32(index)}, before[index]
			if old.Broker != victim.Self().ID {
				wantError(t, "confirming a partition that had no need to move", other.Confirm(t.Context(), partition, old), nil)
				continue
			}
			if now.Epoch != old.Epoch+1 {
				t.Errorf("epoch went from %d to %d", old.Epoch, now.Epoch)
			}
			wantError(t, "confirming a past ownership", other.Confirm(t.Context(), partition, old), cluster.ErrNotOwner)
			_, err := other.Store.Commit(t.Context(), meta.Txn{If: []meta.Cond{cluster.Guard(partition, old)}})
			wantError(t, "writing under a past ownership", err, meta.ErrConflict)
		}
	})
}

func TestSilentNodeIsReplacedWithinASecondAndReturns(t *testing.T) {
	forEachVictim(t, func(t *testing.T, c *clustertest.Cluster, topic *cluster.Topic, victim, other *clustertest.Node) {
		hooks := record(t, victim)
		isolate(c, victim, true, true)
		victim.Store.SetAvailable(false)
		pass(800 * time.Millisecond)
		wantGone(t, topic, victim, other)
		pass(5 * time.Second)
		if victim.Current() || !other.Current() {
			t.Errorf("current: the cut-off node %v, another %v", victim.Current(), other.Current())
		}

		isolate(c, victim, false, false)
		victim.Store.SetAvailable(true)
		synctest.Wait()
		if len(hooks.partitions()) != 0 || hooks.leads() {
			t.Errorf("the deposed node holds %v, and leads: %v", hooks.partitions(), hooks.leads())
		}
		pass(20 * time.Second)
		wantBrokers(t, victim, 1, 2, 3)
		wantShares(t, victim, topic, shares{1: 4, 2: 4, 3: 4})
	})
}

func TestNodeThatReachesOnlyEtcdCondemnsNobody(t *testing.T) {
	for _, inbound := range []bool{true, false} {
		t.Run(fmt.Sprint("inbound cut ", inbound), func(t *testing.T) {
			forEachVictim(t, func(t *testing.T, c *clustertest.Cluster, topic *cluster.Topic, victim, other *clustertest.Node) {
				isolate(c, victim, inbound, true)
				pass(3500 * time.Millisecond)
				wantGone(t, topic, victim, other)
				controller, settled := other.Controller(), owners(other, topic)
				pass(20 * time.Second)
				if now := owners(other, topic); other.Controller() != controller || fmt.Sprint(now) != fmt.Sprint(settled) {
					t.Errorf("controller %d became %d, and owners %v became %v", controller, other.Controller(), settled, now)
				}
			})
		})
	}
}

func TestNodeThatLosesEtcdLosesItsPartitionsAndKnowsThatItIsStale(t *testing.T) {
	forEachVictim(t, func(t *testing.T, _ *clustertest.Cluster, topic *cluster.Topic, victim, other *clustertest.Node) {
		victim.Store.SetAvailable(false)
		pass(4 * time.Second)
		wantGone(t, topic, victim, other)
		if victim.Current() {
			t.Error("a cache that has missed a change is current")
		}
	})
}

func TestOneBrokenLinkChangesNothing(t *testing.T) {
	inCluster(t, 3, func(t *testing.T, c *clustertest.Cluster) {
		create(t, c.Nodes[0], "orders", 6)
		c.Cut(c.Nodes[0], c.Nodes[1], true)
		c.Cut(c.Nodes[1], c.Nodes[0], true)
		wantQuiet(t, c, 15*time.Second)
	})
}

func TestEtcdOutageChangesNothing(t *testing.T) {
	inCluster(t, 3, func(t *testing.T, c *clustertest.Cluster) {
		create(t, c.Nodes[0], "orders", 6)
		c.Store.SetAvailable(false)
		c.Nodes[1].Store.SetAvailable(false)
		pass(10 * time.Second)
		if !c.Nodes[1].Current() {
			t.Error("a cache is not current, though nothing can have changed")
		}
		c.Store.SetAvailable(true)
		wantQuiet(t, c, time.Second) // One node finds etcd later than the others.
		c.Nodes[1].Store.SetAvailable(true)
		wantQuiet(t, c, 5*time.Second)
	})
}

func TestLastBrokerTakesOverFromTwoThatDie(t *testing.T) {
	inCluster(t, 3, func(t *testing.T, c *clustertest.Cluster) {
		topic := create(t, c.Nodes[0], "orders", 6)
		c.Nodes[0].Kill()
		c.Nodes[1].Kill()
		pass(3 * time.Second)
		wantBrokers(t, c.Nodes[2], 3)
		wantShares(t, c.Nodes[2], topic, shares{3: 6})
	})
}

func TestRestartKeepsPartitionsAndTheRoleWithoutWaiting(t *testing.T) {
	inCluster(t, 1, func(t *testing.T, c *clustertest.Cluster) {
		before := record(t, c.Nodes[0])
		create(t, c.Nodes[0], "orders", 3)
		for _, addr := range []string{c.Nodes[0].Self().PeerAddr, "moved.test:3181"} {
			c.Nodes[0].Kill()
			start, self := time.Now(), clustertest.Broker(1)
			self.PeerAddr = addr
			after := record(t, c.Add(self))
			if !maps.Equal(after.partitions(), before.partitions()) || time.Since(start) != 0 {
				t.Errorf("after %v the node owns %v, want %v", time.Since(start), after.partitions(), before.partitions())
			}
			if synctest.Wait(); !after.leads() {
				t.Error("the only broker does not lead")
			}
		}
	})
}

func TestSecondProcessWithTheSameID(t *testing.T) {
	inCluster(t, 2, func(t *testing.T, c *clustertest.Cluster) {
		first, hooks := c.Nodes[1], record(t, c.Nodes[1])
		create(t, first, "orders", 4)
		twin := clustertest.Broker(2)
		twin.PeerAddr = "twin.test:3181"
		_, err := c.TryAdd(twin)
		wantError(t, "while the first answers", err, cluster.ErrNodeIDTaken)

		resume := c.Network.Pause(first.Self().PeerAddr)
		defer resume()
		c.Add(twin)
		<-first.Superseded()
		if synctest.Wait(); len(hooks.partitions()) != 0 || first.Current() {
			t.Errorf("the superseded process holds %v", hooks.partitions())
		}
	})
}

func TestHandoverMovesEverythingWithoutWaiting(t *testing.T) {
	forEachVictim(t, func(t *testing.T, c *clustertest.Cluster, topic *cluster.Topic, victim, other *clustertest.Node) {
		hooks, start := record(t, victim), time.Now()
		must(t, victim.Handover(t.Context()))
		if len(hooks.partitions()) != 0 || time.Since(start) != 0 {
			t.Errorf("after %v the node still holds %v", time.Since(start), hooks.partitions())
		}
		synctest.Wait()
		wantGone(t, topic, victim, other)
		victim.Kill()
		wantQuiet(t, c, 5*time.Second)

		if other.ForgetNode(t.Context(), other.Self().ID) == nil {
			t.Error("a live node was forgotten")
		}
		must(t, other.ForgetNode(t.Context(), victim.Self().ID))
		if _, known := other.Node(victim.Self().ID); known {
			t.Error("a forgotten node is known")
		}
	})
}

func TestAllBrokersCanStopAtOnceAndOneCanStartAgain(t *testing.T) {
	for _, brokers := range []int{1, 3} {
		inCluster(t, brokers, func(t *testing.T, c *clustertest.Cluster) {
			topic, start := create(t, c.Nodes[0], "orders", 6), time.Now()
			var stopping sync.WaitGroup
			for _, node := range c.Nodes {
				stopping.Go(func() {
					wantError(t, "handing over", node.Handover(t.Context()), nil)
					node.Kill()
				})
			}
			if stopping.Wait(); time.Since(start) != 0 {
				t.Errorf("%d brokers took %v to stop", brokers, time.Since(start))
			}
			node := c.Add(clustertest.Broker(1))
			pass(6 * time.Second)
			wantBrokers(t, node, 1)
			wantShares(t, node, topic, shares{1: 6})
		})
	}
}

func TestHandoverEndsWhenItsOnlyHeirDies(t *testing.T) {
	inCluster(t, 2, func(t *testing.T, c *clustertest.Cluster) {
		create(t, c.Nodes[0], "orders", 4)
		c.Nodes[0].Kill()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		must(t, c.Nodes[1].Handover(ctx))
	})
}

func TestNewBrokerFillsGraduallyAndThenAllIsQuiet(t *testing.T) {
	inCluster(t, 2, func(t *testing.T, c *clustertest.Cluster) {
		topic := create(t, c.Nodes[0], "orders", 90)
		bookie := clustertest.Broker(4)
		bookie.Roles = cluster.Roles{Bookie: true}
		c.Add(bookie)
		added := c.Add(clustertest.Broker(3))
		pass(2 * time.Second)
		wantShares(t, added, topic, shares{1: 45, 2: 45})
		pass(2 * time.Second)
		if share := sharesOf(added, topic)[3]; share == 0 || share > 10 {
			t.Errorf("the new broker has %d partitions after its first steps", share)
		}
		pass(6 * time.Second)
		wantBrokers(t, added, 1, 2, 3)
		wantShares(t, added, topic, shares{1: 30, 2: 30, 3: 30})
		wantQuiet(t, c, 5*time.Second)
	})
}
