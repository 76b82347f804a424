package txn

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	ids, ending                              prometheus.Gauge
	commits, aborts, timeouts, markerRetries prometheus.Counter
}

func newMetrics(registerer prometheus.Registerer) *metrics {
	factory := promauto.With(registerer)
	counter := func(name, help string) prometheus.Counter {
		return factory.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	gauge := func(name, help string) prometheus.Gauge {
		return factory.NewGauge(prometheus.GaugeOpts{Name: name, Help: help})
	}
	return &metrics{
		ids:           gauge("terrace_txn_ids", "Transactional IDs that this broker coordinates."),
		ending:        gauge("terrace_txn_ending", "Decided transactions whose markers have not all landed."),
		commits:       counter("terrace_txn_commits_total", "Transactions whose commit markers have landed."),
		aborts:        counter("terrace_txn_aborts_total", "Transactions whose abort markers have landed."),
		timeouts:      counter("terrace_txn_timeouts_total", "Transactions aborted for passing their timeout."),
		markerRetries: counter("terrace_txn_marker_retries_total", "Times that some of a transaction's markers were sent again."),
	}
}
