package partition_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/internal/cluster"
)

func TestACoordinatorsLogDoesNotRollAtItsNamespacesPace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, policies{"ledger.max-age": "1s"})
		var err error
		f.topic, err = f.broker.Cluster.CreateTopic(t.Context(), cluster.TopicSpec{
			Namespace: f.topic.Namespace, Name: "log", Partitions: 1, Internal: true,
		})
		f.check(err)
		for range 3 {
			f.append(batchOf(nil, "commit"))
			time.Sleep(5 * time.Second)
		}
		if got := f.tiers(); got != "[open]" {
			t.Errorf("got tiers %s, want one open ledger", got)
		}
	})
}
