package partition

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// SetMaxObjectBytes is called before anything is offloaded.
func (m *Manager) SetMaxObjectBytes(bytes int64) { m.maxObjectBytes.Store(bytes) }

// Seal makes a segment of what the open ledger holds.
func (p *Partition) Seal(ctx context.Context) error {
	_, err := p.sealNow(ctx)
	return err
}

// SweepIfDue is one tick of the sweep's timer.
func (m *Manager) SweepIfDue(last time.Time) time.Time { return m.sweepIfDue(last) }

// MergeAtOnce spares short groups their wait, and lets a few hot segments merge, from the next change of their settings on.
func (m *Manager) MergeAtOnce() { m.mergeAtOnce.Store(true) }

// OffloadLag is the collector that Options.Metrics would get.
func (m *Manager) OffloadLag() prometheus.Collector { return offloadLag{m} }

// TendedDuring reports whether the chain's upkeep starts during a call, which it cannot finish in.
func (p *Partition) TendedDuring(do func()) bool {
	p.chainLock <- struct{}{}
	defer p.chainLock.unlock()
	do()
	return p.upkeep.chain.blockedMs.Load() == never
}
