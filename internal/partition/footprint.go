package partition

import "github.com/terrace/terrace/tenancy"

// What a chain's records take in etcd, with their keys, beside the names of objects.
const (
	headRecordBytes    = 384 // With a checkpoint of few producers.
	segmentRecordBytes = 224
	ledgerRecordBytes  = 256
	deadRecordBytes    = 128
	objectRecordBytes  = 64
)

// MetadataBytes estimates, by namespace, what the chains that this broker has loaded take in etcd.
func (m *Manager) MetadataBytes() map[tenancy.NamespaceID]int64 {
	sums := map[tenancy.NamespaceID]int64{}
	for _, p := range m.partitions.where(func(p *Partition) bool { return !p.doomed }) {
		p.mu.Lock()
		bytes := p.chain.metadataBytes()
		p.mu.Unlock()
		if bytes > 0 {
			sums[p.topic.topic.Load().Namespace] += int64(bytes)
		}
	}
	return sums
}

func (c *chain) metadataBytes() int {
	if c.revision == 0 {
		return 0
	}
	bytes := headRecordBytes + len(c.dead)*deadRecordBytes
	if c.Open != 0 {
		bytes += ledgerRecordBytes
	}
	for i := range c.segments {
		s := &c.segments[i]
		if bytes += segmentRecordBytes + len(s.Origins); s.hot() {
			bytes += ledgerRecordBytes
		}
		if s.archived() {
			bytes += objectRecordBytes + len(s.Object.Stem)
		}
	}
	for i := range c.kept {
		bytes += segmentRecordBytes + objectRecordBytes + len(c.kept[i].Object.Stem)
	}
	return bytes
}
