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
