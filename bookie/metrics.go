package bookie

import (
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// pathMetrics describes one of the ways in which bytes reach the disk.
type pathMetrics struct {
	bytes   prometheus.Counter
	seconds prometheus.Observer
}

func (m *pathMetrics) observe(bytes int64, started time.Time) {
	m.bytes.Add(float64(bytes))
	m.seconds.Observe(time.Since(started).Seconds())
}

type storageMetrics struct {
	journal, direct, flush               pathMetrics
	readBytes, damagedEntries, overloads prometheus.Counter
	checkpoints                          prometheus.Histogram
	collectors                           []prometheus.Collector
}

func newStorageMetrics() *storageMetrics {
	const paths = " by path: journal, direct (to a ledger file, instead of the journal) or flush (from a write buffer, unsynced)."
	written := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "terrace_bookie_disk_written_bytes_total", Help: "Bytes written," + paths,
	}, []string{"path"})
	seconds := prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "terrace_bookie_disk_write_seconds", Help: "Time for one write and its sync," + paths,
		Buckets: prometheus.ExponentialBuckets(0.0001, 2, 16),
	}, []string{"path"})
	path := func(name string) pathMetrics {
		return pathMetrics{written.WithLabelValues(name), seconds.WithLabelValues(name)}
	}
	counter := func(name, help string) prometheus.Counter {
		return prometheus.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	m := &storageMetrics{
		journal: path("journal"), direct: path("direct"), flush: path("flush"),
		readBytes:      counter("terrace_bookie_disk_read_bytes_total", "Bytes of entries read from ledger files."),
		damagedEntries: counter("terrace_bookie_damaged_entries_total", "Entries found damaged."),
		overloads:      counter("terrace_bookie_queue_refusals_total", "Entries refused because too many were waiting for the disk."),
		checkpoints: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "terrace_bookie_checkpoint_seconds", Help: "Time for one checkpoint.", Buckets: prometheus.ExponentialBuckets(0.001, 4, 9),
		}),
	}
	m.collectors = []prometheus.Collector{written, seconds, m.readBytes, m.damagedEntries, m.overloads, m.checkpoints}
	return m
}

func (m *storageMetrics) register(registerer prometheus.Registerer, b *Bookie) error {
	if registerer == nil {
		return nil
	}
	gauge := func(name, help string, value func() int64) prometheus.Collector {
		return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 {
			b.mu.Lock()
			defer b.mu.Unlock()
			return float64(value())
		})
	}
	var errs []error
	for _, collector := range append(m.collectors,
		gauge("terrace_bookie_used_bytes", "Size of all ledgers.", func() int64 { return b.space.usedBytes }),
		gauge("terrace_bookie_free_bytes", "Room left before the bookie turns read-only.", b.freeBytes),
		gauge("terrace_bookie_ledgers", "Ledgers held.", func() int64 { return int64(len(b.ledgers)) }),
		gauge("terrace_bookie_damaged_ledgers", "Ledgers with entries that need repair.", func() int64 { return int64(len(b.damaged)) }),
		gauge("terrace_bookie_queued_bytes", "Entries waiting for the disk.", func() int64 { return b.queuedBytes }),
		gauge("terrace_bookie_write_buffer_bytes", "Memory of the write buffers.", func() int64 { return b.bufferBytes }),
		gauge("terrace_bookie_read_only", "1 while entries are refused.", func() int64 { return int64(boolByte(b.summary().ReadOnly != "")) }),
	) {
		errs = append(errs, registerer.Register(collector))
	}
	return errors.Join(errs...)
}
