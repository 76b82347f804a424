package partition

import (
	"sync"

	"github.com/terrace/terrace/internal/cluster"
)

const tableShards = 32

// table holds this broker's partitions. It is sharded so that look-ups share no lock.
type table [tableShards]struct {
	mu   sync.RWMutex
	byID map[cluster.PartitionID]*Partition
}

func shardOf(id cluster.PartitionID) uint32 {
	return (uint32(id.Topic[len(id.Topic)-1]) + uint32(id.Index)) % tableShards
}

func (t *table) get(id cluster.PartitionID) *Partition {
	shard := &t[shardOf(id)]
	shard.mu.RLock()
	defer shard.mu.RUnlock()
	return shard.byID[id]
}

func (t *table) put(p *Partition) {
	shard := &t[shardOf(p.id)]
	shard.mu.Lock()
	defer shard.mu.Unlock()
	if shard.byID == nil {
		shard.byID = make(map[cluster.PartitionID]*Partition)
	}
	shard.byID[p.id] = p
}

func (t *table) remove(id cluster.PartitionID) {
	shard := &t[shardOf(id)]
	shard.mu.Lock()
	defer shard.mu.Unlock()
	delete(shard.byID, id)
}

// where lists the partitions that keep accepts, or all of them for nil. Keep must not use the table.
func (t *table) where(keep func(*Partition) bool) []*Partition {
	var kept []*Partition
	for i := range t {
		t[i].mu.RLock()
		for _, p := range t[i].byID {
			if keep == nil || keep(p) {
				kept = append(kept, p)
			}
		}
		t[i].mu.RUnlock()
	}
	return kept
}
