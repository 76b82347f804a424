package partition

import "context"

// SetMaxObjectBytes is called before anything is offloaded.
func (m *Manager) SetMaxObjectBytes(bytes int64) { m.maxObjectBytes.Store(bytes) }

// Seal makes a segment of what the open ledger holds.
func (p *Partition) Seal(ctx context.Context) error {
	_, err := p.sealNow(ctx)
	return err
}

// MergeAtOnce spares short groups their wait, from the next change of their settings on.
func (m *Manager) MergeAtOnce() { m.mergeAtOnce.Store(true) }
