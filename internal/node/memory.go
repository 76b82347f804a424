package node

import (
	"github.com/KimMachineGun/automemlimit/memlimit"
)

const (
	minMemoryBytes = 64 << 20
	// The default limit is a share of the cgroup or the machine, up to a ceiling: past that,
	// more cache gains little, and the operator can ask for it.
	defaultMemoryShare    = 4
	maxDefaultMemoryBytes = 2 << 30
	mappedMemoryShare     = 8
)

// MemoryLimit is --memory-limit, or its default.
func (c *Config) MemoryLimit() int64 {
	if c.MemoryLimitBytes != 0 {
		return c.MemoryLimitBytes
	}
	total, err := memlimit.ApplyFallback(memlimit.FromCgroup, memlimit.FromSystem)()
	if err != nil {
		return maxDefaultMemoryBytes
	}
	return max(minMemoryBytes, int64(min(total/defaultMemoryShare, maxDefaultMemoryBytes)))
}

// RuntimeMemoryLimit leaves a part of the limit to what the Go runtime does not count: the
// program's code, and etcd's mapped file.
func (c *Config) RuntimeMemoryLimit() int64 {
	limit := c.MemoryLimit()
	return limit - limit/mappedMemoryShare
}

// budget divides the memory limit between the buffers and caches. The parts are ceilings, which
// add up to most of the limit: metadata and garbage have the rest, and what is not in use.
type budget struct {
	requests    int64 // Kafka requests and replies in flight.
	pending     int64 // Appends that await an ack quorum. These are the requests' bytes, but can outlive them.
	tail        int64
	lagging     int64 // Confirmed entries that a slower bookie still needs.
	coldCache   int64
	keyMaps     int64 // Of compaction, while it runs.
	schemas     int64 // Copies of registries, and parsed schemas.
	shares      int64 // What share groups know of their records in flight.
	replication int64 // Batches from other clusters that await the bookies. They take nothing from pending.
	bookie      int64
	inbound     int64 // Entries from other brokers. Small, so that the wire pushes back before the bookie refuses.
}

func divide(limitBytes int64) budget {
	part := limitBytes / 32
	return budget{
		requests: 3 * part, pending: 4 * part, tail: 3 * part, lagging: 2 * part,
		coldCache: 3 * part, bookie: 8 * part, inbound: part, keyMaps: part, shares: part, schemas: 2 * part,
		replication: part,
	}
}
