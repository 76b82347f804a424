package partition

import (
	"cmp"

	"github.com/prometheus/client_golang/prometheus"
)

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
			due := p.plan().upload
			p.mu.Lock()
			for _, s := range due {
				sinceMs := min(s.SealedMs+wait, cmp.Or(p.upkeep.dueSinceMs[s.End], now))
				sum = lag{max(sum.ms, now-sinceMs), sum.bytes + s.Bytes}
			}
			p.mu.Unlock()
		}
		byStore[store] = sum
	}
	for store, sum := range byStore {
		out <- prometheus.MustNewConstMetric(offloadLagSeconds, prometheus.GaugeValue, float64(sum.ms)/1000, store)
		out <- prometheus.MustNewConstMetric(offloadLagBytes, prometheus.GaugeValue, float64(sum.bytes), store)
	}
}

// noteDue remembers when segments fell due, which only for their age follows from the chain. The caller holds p.mu.
func (p *Partition) noteDue(due []segment) {
	before, now := p.upkeep.dueSinceMs, nowMs()
	if p.upkeep.dueSinceMs = nil; len(due) > 0 {
		p.upkeep.dueSinceMs = make(map[int64]int64, len(due))
	}
	for _, s := range due {
		p.upkeep.dueSinceMs[s.End] = cmp.Or(before[s.End], now)
	}
}
