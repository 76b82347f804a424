package ledgers

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	ensembleChanges, skippedEntries, readFailovers prometheus.Counter
	repairedBytes, collected                       prometheus.Counter
	underReplicated                                prometheus.Gauge
	recoverySeconds                                prometheus.Histogram
}

func newMetrics(c *Client) *metrics {
	const prefix = "terrace_ledgers_"
	with := promauto.With(c.options.Metrics)
	counter := func(name, help string) prometheus.Counter {
		return with.NewCounter(prometheus.CounterOpts{Name: prefix + name, Help: help})
	}
	with.NewGaugeFunc(prometheus.GaugeOpts{
		Name: prefix + "lag_bytes", Help: "Confirmed entries kept in memory for replicas that lag.",
	}, func() float64 { return float64(c.lag.usedBytes.Load()) })
	with.NewGaugeFunc(prometheus.GaugeOpts{
		Name: prefix + "bookies_down", Help: "Bookies that do not answer this node, and are not forgotten.",
	}, func() float64 {
		count := 0
		for _, m := range c.bookies.load().members {
			if m.condition() == down {
				count++
			}
		}
		return float64(count)
	})
	return &metrics{
		ensembleChanges: counter("ensemble_changes_total", "Bookies replaced in open ledgers."),
		skippedEntries:  counter("skipped_entries_total", "Copies of confirmed entries that writers left to repair."),
		readFailovers:   counter("read_failovers_total", "Reads passed on from a slow, failing or incomplete replica."),
		repairedBytes:   counter("repaired_bytes_total", "Bytes that repair has copied."),
		collected:       counter("collected_total", "Dead ledgers that every holder has removed."),
		underReplicated: with.NewGauge(prometheus.GaugeOpts{
			Name: prefix + "under_replicated", Help: "Ledgers with too few copies. Only the controller counts them.",
		}),
		recoverySeconds: with.NewHistogram(prometheus.HistogramOpts{
			Name: prefix + "recovery_seconds", Help: "Time to fence, recover and close a ledger.",
		}),
	}
}
