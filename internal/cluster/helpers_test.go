package cluster_test

import (
	"context"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/cluster/clustertest"
	"github.com/terrace/terrace/tenancy"
)

// public is the ID of the namespace public/default.
const public tenancy.NamespaceID = 1

// inCluster runs a test on that many brokers, under a clock of its own.
func inCluster(t *testing.T, brokers int, test func(*testing.T, *clustertest.Cluster)) {
	synctest.Test(t, func(t *testing.T) { test(t, clustertest.New(t, brokers)) })
}

// pass lets time go by, and then everything settle.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func create(t *testing.T, node *clustertest.Node, name string, partitions int32) *cluster.Topic {
	t.Helper()
	topic, err := node.CreateTopic(t.Context(), cluster.TopicSpec{Namespace: public, Name: name, Partitions: partitions})
	must(t, err)
	synctest.Wait()
	return topic
}

func owners(node *clustertest.Node, topic *cluster.Topic) []cluster.Ownership {
	all := make([]cluster.Ownership, topic.Partitions)
	for index := range topic.Partitions {
		all[index], _ = node.Owner(cluster.PartitionID{Topic: topic.ID, Index: index})
	}
	return all
}

type shares = map[cluster.NodeID]int

func sharesOf(node *clustertest.Node, topic *cluster.Topic) shares {
	counts := shares{}
	for _, ownership := range owners(node, topic) {
		counts[ownership.Broker]++
	}
	return counts
}

func wantShares(t *testing.T, node *clustertest.Node, topic *cluster.Topic, want shares) {
	t.Helper()
	if got := sharesOf(node, topic); !maps.Equal(got, want) {
		t.Fatalf("partitions by broker: got %v, want %v", got, want)
	}
}

func wantBrokers(t *testing.T, node *clustertest.Node, want ...cluster.NodeID) {
	t.Helper()
	var got []cluster.NodeID
	for _, broker := range node.Brokers() {
		got = append(got, broker.ID)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("node %d lists brokers %v, want %v", node.Self().ID, got, want)
	}
	if !slices.Contains(got, node.Controller()) {
		t.Fatalf("node %d names controller %d, which is not among %v", node.Self().ID, node.Controller(), got)
	}
}

// wantQuiet fails if anything is written to the store in that time.
func wantQuiet(t *testing.T, c *clustertest.Cluster, d time.Duration) {
	t.Helper()
	before := c.Store.Revision()
	pass(d)
	if writes := c.Store.Revision() - before; writes != 0 {
		t.Fatalf("%d writes to the store, want none", writes)
	}
}

// recorder keeps what a node's hooks were told.
type recorder struct {
	mu      sync.Mutex
	owned   map[cluster.PartitionID]cluster.Ownership
	topics  []*cluster.Topic
	leading bool
}

func record(t *testing.T, node *clustertest.Node) *recorder {
	r := &recorder{owned: map[cluster.PartitionID]cluster.Ownership{}}
	locked := func(edit func()) {
		r.mu.Lock()
		defer r.mu.Unlock()
		edit()
	}
	node.Start(cluster.Hooks{
		Owned: func(p cluster.PartitionID, o cluster.Ownership) {
			if _, known := node.TopicByID(p.Topic); !known {
				t.Errorf("%s is owned before its topic is known", p)
			}
			locked(func() { r.owned[p] = o })
		},
		Released:     func(p cluster.PartitionID) { locked(func() { delete(r.owned, p) }) },
		TopicChanged: func(topic *cluster.Topic) { locked(func() { r.topics = append(r.topics, topic) }) },
		Lead: func(ctx context.Context) {
			locked(func() { r.leading = true })
			<-ctx.Done()
			locked(func() { r.leading = false })
		},
	})
	return r
}

func (r *recorder) partitions() map[cluster.PartitionID]cluster.Ownership {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.owned)
}

func (r *recorder) lastTopic() *cluster.Topic {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.topics[len(r.topics)-1]
}

func (r *recorder) leads() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.leading
}
