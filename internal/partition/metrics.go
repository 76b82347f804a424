package partition

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	owned                          prometheus.Gauge
	sealed, recovered              prometheus.Counter
	offloadedBytes, compactedBytes prometheus.Counter
	hotReadBytes, coldReadBytes    prometheus.Counter
	merged                         prometheus.Counter
	failures                       *prometheus.CounterVec
}

func newMetrics(registerer prometheus.Registerer, m *Manager) metrics {
	with := promauto.With(registerer)
	counter := func(name, help string) prometheus.Counter {
		return with.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	with.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "terrace_partition_pending_bytes", Help: "Memory held by appends that await the bookies.",
	}, func() float64 { return float64(m.pendingBytes.Load()) })
	if registerer != nil {
		registerer.MustRegister(offloadLag{m})
	}
	readBytes := with.NewCounterVec(prometheus.CounterOpts{
		Name: "terrace_partition_stored_read_bytes_total", Help: "Bytes read past the tail cache, by tier.",
	}, []string{"tier"})
	return metrics{
		owned: with.NewGauge(prometheus.GaugeOpts{
			Name: "terrace_partition_owned", Help: "Partitions that this broker owns.",
		}),
		sealed:         counter("terrace_partition_sealed_ledgers_total", "Ledgers that their writer sealed."),
		recovered:      counter("terrace_partition_recovered_ledgers_total", "Ledgers that an earlier owner left open."),
		offloadedBytes: counter("terrace_partition_offloaded_bytes_total", "Bytes of segments that were offloaded."),
		compactedBytes: counter("terrace_partition_compacted_bytes_total", "Bytes that compaction removed."),
		merged:         counter("terrace_partition_merged_segments_total", "Small segments that were merged into larger ones."),
		hotReadBytes:   readBytes.WithLabelValues(string(TierHot)),
		coldReadBytes:  readBytes.WithLabelValues(string(TierCold)),
		failures: with.NewCounterVec(prometheus.CounterOpts{
			Name: "terrace_partition_upkeep_failures_total", Help: "Failed rounds of upkeep, on a chain, the archive, compaction or a sweep.",
		}, []string{"work"}),
	}
}
