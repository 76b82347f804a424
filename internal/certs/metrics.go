package certs

import "github.com/prometheus/client_golang/prometheus"

var (
	expiryMetric = prometheus.NewDesc("terrace_certs_expiry_timestamp_seconds",
		"When the certificate in use from each file expires.", []string{"file"}, nil)
	failingMetric = prometheus.NewDesc("terrace_certs_reload_failing",
		"1 while a file in --certs-dir is bad and an older one stays in use, else 0.", nil, nil)
)

type collector struct{ keyring *Keyring }

func (collector) Describe(to chan<- *prometheus.Desc) {
	to <- expiryMetric
	to <- failingMetric
}

func (c collector) Collect(to chan<- prometheus.Metric) {
	for _, expiry := range c.keyring.Expiries() {
		to <- prometheus.MustNewConstMetric(expiryMetric, prometheus.GaugeValue, float64(expiry.At.Unix()), expiry.File)
	}
	failing := 0.0
	if c.keyring.watch.failing.Load() {
		failing = 1
	}
	to <- prometheus.MustNewConstMetric(failingMetric, prometheus.GaugeValue, failing)
}
