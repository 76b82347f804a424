package usage

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// metrics reads the latest plan when it is scraped. The gauges are for the whole cluster, and so
// alike on every broker. The counters are this broker's.
type metrics struct {
	guard      *Guard
	freedBytes prometheus.Counter

	used, limit, state, refused, evicted, skips, diskFill, omitted *prometheus.Desc
}

func newMetrics(registerer prometheus.Registerer, g *Guard) *metrics {
	describe := func(name, help string, more ...string) *prometheus.Desc {
		return prometheus.NewDesc("terrace_usage_"+name, help, append([]string{"tenant", "namespace"}, more...), nil)
	}
	m := &metrics{
		guard: g,
		freedBytes: promauto.With(registerer).NewCounter(prometheus.CounterOpts{
			Name: "terrace_usage_freed_bytes_total", Help: "Hot copies of archived segments that were dropped before the deletion lag.",
		}),
		used:    describe("quota_used", "What is used of a quota, in its own unit. An empty namespace is the tenant's sum.", "quota"),
		limit:   describe("quota_limit", "A quota that is not unlimited.", "quota"),
		state:   describe("state", "1 for a namespace whose producers are slowed, held, rejected or paused.", "state"),
		refused: describe("refused_batches_total", "Batches refused, by the quota that they met.", "quota"),
		evicted: describe("evicted_bytes_total", "Records dropped for a storage quota."),
		skips:   describe("backlog_skips_total", "Times that groups were moved forward for a backlog quota."),
		omitted: prometheus.NewDesc("terrace_usage_omitted_namespaces",
			"Namespaces with no series, because many others are fuller, larger and further behind.", nil, nil),
		diskFill: prometheus.NewDesc("terrace_usage_disk_fill_ratio",
			"How much of a bookie's capacity is taken, a local store on its disk included.", []string{"node", "bookie"}, nil),
	}
	if registerer != nil {
		registerer.MustRegister(m)
	}
	return m
}

// Describe implements prometheus.Collector.
func (m *metrics) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{m.used, m.limit, m.state, m.refused, m.evicted, m.skips, m.diskFill, m.omitted} {
		out <- desc
	}
}

// Collect implements prometheus.Collector. It leaves out the counters and uses that are zero, so
// that an idle namespace costs few series.
func (m *metrics) Collect(out chan<- prometheus.Metric) {
	p := m.guard.plan.Load()
	if p == nil {
		return
	}
	count := func(desc *prometheus.Desc, value int64, labels ...string) {
		if value > 0 {
			out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(value), labels...)
		}
	}
	var tenants, namespaces []Usage
	overgrown := map[string]reasons{}
	for name, tenant := range p.tenants {
		overgrown[name] = m.guard.overgrown(name)
		tenants = append(tenants, m.guard.tenantUsage(tenant, overgrown[name], true))
	}
	for i, chosen := range notable(tenants) {
		if chosen {
			m.collectQuotas(out, tenants[i], tenants[i].Name, "")
		}
	}
	for _, a := range p.accounts {
		namespaces = append(namespaces, m.guard.namespaceUsage(a, overgrown[a.namespace.Tenant], true))
	}
	omitted := 0.0
	for i, chosen := range notable(namespaces) {
		if !chosen {
			omitted++
			continue
		}
		a, u := p.accounts[i], namespaces[i]
		tenant, name := a.namespace.Tenant, a.namespace.Name
		m.collectQuotas(out, u, tenant, name)
		if u.State != StateOK {
			out <- prometheus.MustNewConstMetric(m.state, prometheus.GaugeValue, 1, tenant, name, string(u.State))
		}
		for b := hot; b <= disks; b++ {
			count(m.refused, a.gate.refused[b].Load(), tenant, name, b.String())
		}
		count(m.refused, a.gate.paused.Load(), tenant, name, "writes.paused")
		count(m.evicted, a.gate.evictedBytes.Load(), tenant, name)
		count(m.skips, a.gate.skips.Load(), tenant, name)
	}
	out <- prometheus.MustNewConstMetric(m.omitted, prometheus.GaugeValue, omitted)
	for i := range p.disks {
		if d := &p.disks[i]; d.up && d.capacityBytes > 0 {
			fill := 1 - float64(max(d.freeBytes, 0))/float64(d.capacityBytes)
			out <- prometheus.MustNewConstMetric(m.diskFill, prometheus.GaugeValue, fill, strconv.Itoa(int(d.node)), d.id.String())
		}
	}
}

func (m *metrics) collectQuotas(out chan<- prometheus.Metric, u Usage, tenant, namespace string) {
	for _, quota := range u.Quotas {
		if quota.Used == 0 && quota.Key != hot.String() {
			continue
		}
		out <- prometheus.MustNewConstMetric(m.used, prometheus.GaugeValue, float64(quota.Used), tenant, namespace, quota.Key)
		if quota.Limit != NoLimit {
			out <- prometheus.MustNewConstMetric(m.limit, prometheus.GaugeValue, float64(quota.Limit), tenant, namespace, quota.Key)
		}
	}
}
