package cluster

import "context"

// NextProducerID returns a positive ID that no producer has had, also across a restore.
func (c *Cluster) NextProducerID(ctx context.Context) (int64, error) {
	sequence, err := c.producerIDs.Next(ctx)
	if err != nil {
		return 0, err
	}
	return c.identity.ProducerID(sequence)
}

// IsProducerIncarnation reports whether these are the top bits of the IDs that NextProducerID gives
// out, or gave out before the metadata was restored.
func (c *Cluster) IsProducerIncarnation(top int64) bool {
	return top != 0 && (uint64(top) == c.identity.ProducerIncarnation || uint64(top) == c.identity.FormerProducerIncarnation)
}
