package node

import "github.com/prometheus/client_golang/prometheus"

var (
	metaSizeBytes  = prometheus.NewDesc("terrace_meta_size_bytes", "The size of this etcd member's database, as it counts against etcd's quota. Its file may be longer.", nil, nil)
	metaQuotaBytes = prometheus.NewDesc("terrace_meta_quota_bytes", "The size at which this etcd member refuses writes.", nil, nil)
)

// memberMetrics has series only while the node is a member of etcd, which it can become as it runs.
type memberMetrics struct{ metadata *metadata }

func (memberMetrics) Describe(out chan<- *prometheus.Desc) {
	out <- metaSizeBytes
	out <- metaQuotaBytes
}

func (c memberMetrics) Collect(out chan<- prometheus.Metric) {
	m := c.metadata
	if !m.mu.TryLock() { // It is joining or stopping, which a scrape should not wait for.
		return
	}
	defer m.mu.Unlock()
	if m.member == nil || isRemoved(m.member) {
		return
	}
	size, quota := m.member.Room()
	out <- prometheus.MustNewConstMetric(metaSizeBytes, prometheus.GaugeValue, float64(size))
	out <- prometheus.MustNewConstMetric(metaQuotaBytes, prometheus.GaugeValue, float64(quota))
}
