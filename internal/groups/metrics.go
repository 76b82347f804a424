package groups

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	groups                       prometheus.Gauge
	rebalances, expired, commits prometheus.Counter
	loadSeconds                  prometheus.Histogram
}

func newMetrics(registerer prometheus.Registerer) *metrics {
	factory := promauto.With(registerer)
	counter := func(name, help string) prometheus.Counter {
		return factory.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	return &metrics{
		groups: factory.NewGauge(prometheus.GaugeOpts{
			Name: "terrace_groups_loaded", Help: "Consumer groups that this broker has loaded.",
		}),
		rebalances: counter("terrace_groups_rebalances_total", "Rebalances that ended with a durable assignment."),
		expired:    counter("terrace_groups_expired_members_total", "Members removed for missing a session or rebalance timeout."),
		commits:    counter("terrace_groups_committed_offsets_total", "Offsets whose commit was acknowledged."),
		loadSeconds: factory.NewHistogram(prometheus.HistogramOpts{
			Name: "terrace_groups_load_seconds", Help: "Time to open and replay a coordinator's log.",
		}),
	}
}
