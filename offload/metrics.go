package offload

import (
	"context"
	"errors"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// metrics are labelled by store, of which there are at most maxStores.
type metrics struct {
	segments        *prometheus.CounterVec
	uploadedBytes   *prometheus.CounterVec
	downloadedBytes *prometheus.CounterVec
	downloadSeconds *prometheus.HistogramVec
	swept           *prometheus.CounterVec
	errors          *prometheus.CounterVec
	cacheBytes      prometheus.Gauge
	cacheHits       prometheus.Counter
	cacheMisses     prometheus.Counter
}

func newMetrics(registerer prometheus.Registerer) *metrics {
	with := promauto.With(registerer)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	lookups := counter("terrace_offload_cache_lookups_total", "Blocks and indexes that cold reads asked for.", "result")
	return &metrics{
		segments:        counter("terrace_offload_uploaded_segments_total", "Segments uploaded in full.", "store"),
		uploadedBytes:   counter("terrace_offload_uploaded_bytes_total", "Bytes of batches in the segments that were uploaded in full.", "store"),
		downloadedBytes: counter("terrace_offload_downloaded_bytes_total", "Bytes read from a store.", "store"),
		swept:           counter("terrace_offload_swept_total", "Abandoned uploads and dead segments that sweeps removed.", "store"),
		errors:          counter("terrace_offload_errors_total", "Failed uploads, downloads and deletes, and of the downloads those that met damage.", "store", "operation"),
		downloadSeconds: with.NewHistogramVec(prometheus.HistogramOpts{
			Name: "terrace_offload_download_seconds", Help: "Time that one ranged read took.",
		}, []string{"store"}),
		cacheBytes: with.NewGauge(prometheus.GaugeOpts{
			Name: "terrace_offload_cache_bytes", Help: "Bytes in the cache of cold reads, or on their way there.",
		}),
		cacheHits:   lookups.WithLabelValues("hit"),
		cacheMisses: lookups.WithLabelValues("miss"),
	}
}

func (s *Service) countFailure(ctx context.Context, store, operation string) {
	if !errors.Is(ctx.Err(), context.Canceled) {
		s.metrics.errors.WithLabelValues(store, operation).Inc()
	}
}
