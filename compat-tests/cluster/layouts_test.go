package cluster

import (
	"testing"

	"github.com/terrace/terrace/compat-tests/harness"
)

// TestLayouts keeps records and commits through a clean stop and a crash, however the roles are laid out.
func TestLayouts(t *testing.T) {
	layouts := []struct {
		name   string
		layout func(*testing.T) harness.Layout
	}{
		{"one node", func(*testing.T) harness.Layout { return harness.Nodes(1) }},
		{"three nodes", func(*testing.T) harness.Layout { return harness.Nodes(3) }},
		{"separate roles", func(*testing.T) harness.Layout {
			return harness.Layout{Roles: []string{"meta", "bookie", "bookie", "bookie", "broker", "broker"}}
		}},
		{"external etcd", func(t *testing.T) harness.Layout {
			return harness.Layout{Roles: []string{"broker,bookie", "broker,bookie", "broker,bookie"}, Etcd: harness.StartEtcd(t)}
		}},
	}
	for _, l := range layouts {
		t.Run(l.name, func(t *testing.T) {
			const partitions = 6
			cluster := harness.StartTerrace(t, l.layout(t))
			topic := newLineTopic(t, cluster, cluster.CreateNamespace(t, "acme/prod"), "orders", partitions)
			topic.resume(t, "workers", randomTexts(partitions, 500))

			cluster.Stop(t)
			cluster.Start(t)
			topic.resume(t, "workers", randomTexts(partitions, 500))

			cluster.Kill(t)
			cluster.Start(t)
			topic.resume(t, "workers", randomTexts(partitions, 500))
			topic.readAll(t, "auditors")
		})
	}
}
