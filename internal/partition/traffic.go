package partition

import (
	"sync/atomic"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/recordbatch"
)

// batchCostBytes stands for the work that a batch takes whatever its size.
const batchCostBytes = 2 << 10

// traffic counts what a partition has appended and read since the cluster last asked.
type traffic struct{ bytes atomic.Int64 }

func (t *traffic) count(batches ...recordbatch.Batch) {
	cost := len(batches) * batchCostBytes
	for _, batch := range batches {
		cost += len(batch)
	}
	t.bytes.Add(int64(cost))
}

// takeTraffic is cluster.Hooks.Traffic.
func (m *Manager) takeTraffic() map[cluster.PartitionID]int64 {
	active := m.partitions.where(func(p *Partition) bool { return p.traffic.bytes.Load() != 0 })
	taken := make(map[cluster.PartitionID]int64, len(active))
	for _, p := range active {
		taken[p.id] = p.traffic.bytes.Swap(0)
	}
	return taken
}
