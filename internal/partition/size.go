package partition

import "context"

// HotBytes is the size of one copy of the batches that bookies hold.
func (p *Partition) HotBytes(ctx context.Context) (bytes int64, err error) {
	err = p.whenLoaded(ctx, func() {
		bytes = p.openSegment().Bytes
		for _, s := range p.chain.segments {
			if s.hot() {
				bytes += s.Bytes
			}
		}
	})
	return bytes, err
}

// SealedBytes returns the size of the sealed segments that are compacted, and of the others.
func (p *Partition) SealedBytes() (compacted, dirty int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.chain.segments {
		if s.dirty() {
			dirty += s.Bytes
		} else {
			compacted += s.Bytes
		}
	}
	return compacted, dirty
}

// OverrunBytes returns how far the open ledger has grown past the size at which it was to roll.
// That is more than a batch only while the roll waits, as for the metadata store.
func (p *Partition) OverrunBytes() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.open == nil {
		return 0
	}
	return max(0, p.state.openBytes-p.open.rollBytes(p.Settings()))
}

// LargestBatch returns the size that a batch read from the partition may have.
func (p *Partition) LargestBatch() int {
	p.mu.Lock()
	largest := int(p.state.largestBytes)
	p.mu.Unlock()
	if settings := p.Settings(); largest == 0 || settings.Namespace.Attachment.Store != "" {
		return max(largest, settings.MaxMessageBytes) // Restored batches were never appended here.
	}
	return largest
}
