package schemas

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	changes, reads, checked prometheus.Counter
	refused                 *prometheus.CounterVec
}

func (s *Service) registerMetrics(registerer prometheus.Registerer) {
	with := promauto.With(registerer)
	counter := func(name, help string) prometheus.Counter {
		return with.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	s.metrics = metrics{
		changes: counter("terrace_schemas_changes_total", "Changes to schema registries that this node made."),
		reads:   counter("terrace_schemas_reads_total", "Times that this node brought its copy of a schema registry up to date."),
		checked: counter("terrace_schemas_checked_records_total", "Produced records that passed schemas.validate."),
		refused: with.NewCounterVec(prometheus.CounterOpts{
			Name: "terrace_schemas_refused_batches_total", Help: "Produced batches that were invalid, or whose registry was unavailable.",
		}, []string{"reason"}),
	}
	with.NewGaugeFunc(prometheus.GaugeOpts{Name: "terrace_schemas_cache_bytes", Help: "Memory of copies of registries, and of parsed schemas."},
		func() float64 { return float64(s.heldBytes.Load()) + float64(s.parsed.WeightedSize()) })
}
