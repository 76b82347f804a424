package partition

import "github.com/terrace/terrace/internal/cluster"

// Adopt tells a coordinator of every term that this broker has, or comes to have, of a partition of
// the internal topics of that name. The function must neither block nor call the manager.
func (m *Manager) Adopt(topic string, adopt func(cluster.PartitionID, *Partition)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.adopters == nil {
		m.adopters = map[string]func(cluster.PartitionID, *Partition){}
	}
	m.adopters[topic] = adopt
	for _, p := range m.partitions.where(nil) {
		if p.topic.topic.Load().Name == topic {
			m.announce(p)
		}
	}
}

// install begins a term. The caller holds mu.
func (m *Manager) install(p *Partition) {
	m.partitions.put(p)
	m.version.Add(1)
	m.announce(p)
}

func (m *Manager) announce(p *Partition) {
	if topic := p.topic.topic.Load(); topic.Internal && !p.doomed && m.adopters[topic.Name] != nil {
		m.adopters[topic.Name](p.id, p)
	}
}
