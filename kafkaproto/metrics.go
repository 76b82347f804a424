package kafkaproto

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	connections     prometheus.Gauge
	closed          *prometheus.CounterVec
	requestSeconds  *prometheus.HistogramVec
	refused         prometheus.Counter
	renewals        prometheus.Counter // Of logins.
	producedBytes   prometheus.Counter
	producedRecords prometheus.Counter
	produceErrors   *prometheus.CounterVec
	droppedRecords  prometheus.Counter
	fetchedBytes    prometheus.Counter
}

func newMetrics(registerer prometheus.Registerer, m *memory) *metrics {
	const prefix = "terrace_kafka_"
	factory := promauto.With(registerer)
	counter := func(name, help string) prometheus.Counter {
		return factory.NewCounter(prometheus.CounterOpts{Name: prefix + name, Help: help})
	}
	pools := map[string]*pool{
		"produce": &m.produce, "large_produce": &m.largeProduce, "requests": &m.requests,
		"replies": &m.replies, "sessions": &m.sessions,
	}
	for name, p := range pools {
		factory.NewGaugeFunc(prometheus.GaugeOpts{
			Name: prefix + "memory_bytes", Help: "Shared memory held by requests, replies and fetch sessions.",
			ConstLabels: prometheus.Labels{"pool": name},
		}, func() float64 { return float64(p.usedBytes()) })
	}
	return &metrics{
		connections: factory.NewGauge(prometheus.GaugeOpts{Name: prefix + "connections", Help: "Open client connections."}),
		closed: factory.NewCounterVec(prometheus.CounterOpts{
			Name: prefix + "connections_closed_total", Help: "Client connections that have ended, by reason.",
		}, []string{"reason"}),
		requestSeconds: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name: prefix + "request_seconds", Help: "Time from reading a request to having its reply, waits included.",
			Buckets: prometheus.ExponentialBuckets(0.00025, 4, 9),
		}, []string{"api"}),
		produceErrors: factory.NewCounterVec(prometheus.CounterOpts{
			Name: prefix + "produce_errors_total", Help: "Batches that were not acknowledged, by Kafka error.",
		}, []string{"error"}),
		refused:         counter("refused_requests_total", "Requests from clients that belong to no namespace."),
		renewals:        counter("reauthentications_total", "Logins that were repeated on a live connection."),
		producedBytes:   counter("produced_bytes_total", "Bytes of acknowledged batches."),
		producedRecords: counter("produced_records_total", "Records in acknowledged batches."),
		droppedRecords:  counter("dropped_records_total", "Records sent with acks=0 that failed, with no reply to say so."),
		fetchedBytes:    counter("fetched_bytes_total", "Bytes of batches sent to consumers."),
	}
}
