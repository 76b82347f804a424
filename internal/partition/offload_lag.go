package partition

import "github.com/prometheus/client_golang/prometheus"

var (
	offloadLagSeconds = prometheus.NewDesc("terrace_partition_offload_lag_seconds",
		"How long this broker's oldest segment that is due for a store has been due.", []string{"store"}, nil)
	offloadLagBytes = prometheus.NewDesc("terrace_partition_offload_lag_bytes",
		"Bytes of this broker's segments that are due for a store, and not there yet.", []string{"store"}, nil)
)

// offloadLag is read at each scrape, so it keeps rising while an upload hangs.
type offloadLag struct{ manager *Manager }

func (offloadLag) Describe(out chan<- *prometheus.Desc) {
	out <- offloadLagSeconds
	out <- offloadLagBytes
}

func (l offloadLag) Collect(out chan<- prometheus.Metric) {
	type lag struct{ ms, bytes int64 }
	byStore, now := map[string]lag{}, nowMs()
	for _, p := range l.manager.partitions.where(nil) {
		settings := p.Settings()
		store := settings.offloadStore()
		if store == "" || p.doomed {
			continue
		}
		sum, work := byStore[store], &p.upkeep.archive
		if busy := work.dueMs.Load() <= now || work.blockedMs.Load() > now; busy && p.isLoaded() {
			wait := settings.Namespace.Policy.OffloadAfterAge.Milliseconds()
			for _, s := range p.plan().upload {
				age := now - s.SealedMs
				if age >= wait { // Otherwise it is due for its namespace's size, since an unknown time.
					age -= wait
				} else {
					age = 0
				}
				sum = lag{max(sum.ms, age), sum.bytes + s.Bytes}
			}
		}
		byStore[store] = sum
	}
	for store, sum := range byStore {
		out <- prometheus.MustNewConstMetric(offloadLagSeconds, prometheus.GaugeValue, float64(sum.ms)/1000, store)
		out <- prometheus.MustNewConstMetric(offloadLagBytes, prometheus.GaugeValue, float64(sum.bytes), store)
	}
}
