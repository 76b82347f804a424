package shares

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	queues, owedLetters                         prometheus.Gauge
	delivered, expired, letters, letterFailures prometheus.Counter
	emptyLetters                                prometheus.Counter
	verdicts                                    [Renew + 1]prometheus.Counter
}

func newMetrics(registerer prometheus.Registerer, s *Service) *metrics {
	factory := promauto.With(registerer)
	counter := func(name, help string) prometheus.Counter {
		return factory.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	gauge := func(name, help string) prometheus.Gauge {
		return factory.NewGauge(prometheus.GaugeOpts{Name: name, Help: help})
	}
	factory.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "terrace_shares_unfinished_records", Help: "Records that share groups have in flight on this broker.",
	}, func() float64 { return float64(s.records.Load()) })
	m := &metrics{
		queues:         gauge("terrace_shares_partitions", "Pairs of a share group and a partition that this broker has loaded."),
		owedLetters:    gauge("terrace_shares_dead_letters_waiting", "Records that are held until their dead letters are durable."),
		delivered:      counter("terrace_shares_acquired_records_total", "Records that members of share groups have acquired."),
		expired:        counter("terrace_shares_expired_locks_total", "Records whose locks ended with no acknowledgement."),
		letters:        counter("terrace_shares_dead_letters_total", "Dead letters that were written."),
		emptyLetters:   counter("terrace_shares_dead_letters_without_record_total", "Dead letters whose record had left its topic before it could be copied."),
		letterFailures: counter("terrace_shares_dead_letter_failures_total", "Attempts at dead letters that left records waiting."),
	}
	verdicts := factory.NewCounterVec(prometheus.CounterOpts{
		Name: "terrace_shares_acknowledged_records_total", Help: "Records that members of share groups have acknowledged.",
	}, []string{"type"})
	for verdict, name := range [...]string{Gap: "gap", Accept: "accept", Release: "release", Reject: "reject", Renew: "renew"} {
		m.verdicts[verdict] = verdicts.WithLabelValues(name)
	}
	return m
}
