package geo

import (
	"cmp"
	"maps"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/terrace/terrace/tenancy"
)

const (
	// maxSeries links have their own, those with the largest backlog first. The rest are added up
	// for each remote under otherNamespaces, with no tenant.
	maxSeries       = 1000
	otherNamespaces = "other"
)

func gauge(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("terrace_geo_"+name, help, []string{"tenant", "namespace", "remote"}, nil)
}

var (
	backlogRecords = gauge("backlog_records", "Records of this broker's partitions that the remote has not confirmed.")
	backlogBytes   = gauge("backlog_bytes", "Bytes of this broker's partitions that the remote has not confirmed.")
	backlogSeconds = gauge("backlog_seconds", "The age of the oldest record of this broker's partitions that the remote has not confirmed.")
	openStreams    = gauge("streams", "This broker's connections that carry records, either way.")
	linksDown      = gauge("link_down", "1 while the remote cannot be reached or refuses the namespace. Only the controller reports it.")
)

// A collector reads the links at each scrape, so one that has ended leaves no series behind.
type collector struct{ service *Service }

func (collector) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{backlogRecords, backlogBytes, backlogSeconds, openStreams, linksDown} {
		descs <- desc
	}
}

func (c collector) Collect(metrics chan<- prometheus.Metric) {
	type series struct {
		backlog       LinkBacklog
		streams, down int
		led           bool
	}
	all := map[[3]string]series{}
	largestFirst := func(a, b *report) int {
		return cmp.Or(cmp.Compare(b.Backlog.Bytes, a.Backlog.Bytes), cmp.Compare(a.Link.Namespace, b.Link.Namespace))
	}
	for i, r := range slices.SortedFunc(maps.Values(c.service.ownReports(func(tenancy.NamespaceID) bool { return true })), largestFirst) {
		n, found := c.service.options.Tenancy.Namespace(r.Link.Namespace)
		if !found || n.Deleted {
			continue
		}
		labels := [3]string{n.Tenant, n.Name, r.Link.Remote}
		if i >= maxSeries {
			labels[0], labels[1] = "", otherNamespaces
		}
		s := all[labels]
		s.backlog.add(r.Backlog)
		if s.streams, s.led = s.streams+r.Streams, s.led || r.Health != nil; r.Health != nil && r.Health.State != Linked {
			s.down++
		}
		all[labels] = s
	}
	for labels, s := range all {
		put := func(desc *prometheus.Desc, value float64) {
			metrics <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels[:]...)
		}
		put(backlogRecords, float64(s.backlog.Records))
		put(backlogBytes, float64(s.backlog.Bytes))
		put(backlogSeconds, s.backlog.Seconds)
		put(openStreams, float64(s.streams))
		if s.led {
			put(linksDown, float64(s.down))
		}
	}
}
