package partition

// SetMaxObjectBytes is called before anything is offloaded.
func (m *Manager) SetMaxObjectBytes(bytes int64) { m.maxObjectBytes.Store(bytes) }
