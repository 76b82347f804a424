package quota

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	refusals    *prometheus.CounterVec
	throttled   *prometheus.CounterVec
	heldSeconds *prometheus.CounterVec
}

func newMetrics(registerer prometheus.Registerer) *metrics {
	counters := func(name, help string) *prometheus.CounterVec {
		return promauto.With(registerer).NewCounterVec(prometheus.CounterOpts{Name: "terrace_limits_" + name, Help: help}, []string{"quota"})
	}
	return &metrics{
		refusals:    counters("refusals_total", "Refusals at a rate or count quota."),
		throttled:   counters("throttled_replies_total", "Replies that told a client to wait."),
		heldSeconds: counters("held_seconds_total", "Time for which connections were not read, at a rate quota."),
	}
}
