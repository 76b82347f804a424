package archiving

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	states, parquetRecords, parquetBytes prometheus.Counter
	failures                             *prometheus.CounterVec
}

func newMetrics(registerer prometheus.Registerer) metrics {
	with := promauto.With(registerer)
	counter := func(name, help string) prometheus.Counter {
		return with.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	return metrics{
		states:         counter("terrace_archive_saved_states_total", "Versions of a namespace's state that were saved to a store."),
		parquetRecords: counter("terrace_archive_parquet_records_total", "Records that were written as Parquet."),
		parquetBytes:   counter("terrace_archive_parquet_bytes_total", "Bytes of Parquet files that were written."),
		failures: with.NewCounterVec(prometheus.CounterOpts{
			Name: "terrace_archive_failures_total", Help: "Failed rounds of work on state, Parquet, clean-up or a read-only restore.",
		}, []string{"work"}),
	}
}
