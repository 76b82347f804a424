package cluster

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	assignments       prometheus.Counter
	shed              prometheus.Counter
	membershipChanges prometheus.Counter
}

func newMetrics(registerer prometheus.Registerer, v *view) metrics {
	factory := promauto.With(registerer)
	gauge := func(name, help string, measure func(*state) int) {
		factory.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() (value float64) {
			v.read(func(s *state) { value = float64(measure(s)) })
			return value
		})
	}
	gauge("terrace_cluster_brokers", "Brokers that serve clients.", func(s *state) int { return len(s.brokers) })
	gauge("terrace_cluster_topics", "Topics in all namespaces, with deleted ones that still have data.",
		func(s *state) int { return len(s.topics) })
	gauge("terrace_cluster_stranded_partitions", "Partitions that no broker serves. It stays above 0 while a pool has no broker.",
		(*state).stranded)
	gauge("terrace_cluster_controller", "1 if this node is the controller, else 0.", func(s *state) int {
		if s.ledBy(v.self) {
			return 1
		}
		return 0
	})
	return metrics{
		assignments: factory.NewCounter(prometheus.CounterOpts{
			Name: "terrace_cluster_assignments_total", Help: "Partitions that this node, as controller, gave an owner.",
		}),
		shed: factory.NewCounter(prometheus.CounterOpts{
			Name: "terrace_cluster_load_moves_total", Help: "Partitions that this node, as controller, moved to even out traffic.",
		}),
		membershipChanges: factory.NewCounter(prometheus.CounterOpts{
			Name: "terrace_cluster_membership_changes_total",
			Help: "Times that this node marked a node down or live, or took the controller's role.",
		}),
	}
}
