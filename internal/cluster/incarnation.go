package cluster

// ProducerIncarnation returns the top bits of every ID that NextProducerID gives out.
func (c *Cluster) ProducerIncarnation() int64 { return int64(c.identity.ProducerIncarnation) }
