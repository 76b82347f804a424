package partition

// OverrunBytes returns how far the open ledger has grown past the size at which it was to roll.
// That is more than a batch only while the roll waits, as for the metadata store.
func (p *Partition) OverrunBytes() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.open == nil {
		return 0
	}
	return max(0, p.state.openBytes-max(min(p.Settings().LedgerMaxBytes, p.open.quotaBytes), p.open.leastBytes))
}
