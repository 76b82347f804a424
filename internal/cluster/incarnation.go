package cluster

// IsProducerIncarnation reports whether these are the top bits of the IDs that NextProducerID gives
// out, or gave out before the metadata was restored.
func (c *Cluster) IsProducerIncarnation(top int64) bool {
	return top != 0 && (uint64(top) == c.identity.ProducerIncarnation || uint64(top) == c.identity.FormerProducerIncarnation)
}
