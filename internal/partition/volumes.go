package partition

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/terrace/terrace/tenancy"
)

const (
	volumesEvery = time.Second
	// maxReportedSegments bounds a broker's report on one namespace. A greater excess is worked
	// off over several rounds.
	maxReportedSegments = 256
)

// volumes carries out what holds for a namespace across all brokers: offload.after-size, and the
// orders that follow from its storage quotas.
type volumes struct {
	relief    atomic.Pointer[map[tenancy.NamespaceID]Relief]
	throughMs atomic.Pointer[map[tenancy.NamespaceID]int64]

	mu      sync.Mutex
	weighed []*Partition // Those that offload by size, as of this version of the manager.
	version uint64
}

// offloadThroughMs is the sealing time up to which a namespace's segments must go for its size.
func (v *volumes) offloadThroughMs(namespace tenancy.NamespaceID) int64 {
	if v.reliefOf(namespace).Offload {
		return never
	}
	if through := v.throughMs.Load(); through != nil {
		return (*through)[namespace]
	}
	return 0
}

// volume is what a namespace has on one or more brokers that is not archived.
type volume struct {
	Bytes  int64         `json:"bytes"`
	Oldest []sealedBytes `json:"oldest"`
}

type sealedBytes struct {
	SealedMs int64 `json:"sealed_ms"`
	Bytes    int64 `json:"bytes"`
}

type volumeReport map[tenancy.NamespaceID]volume

// plus keeps the oldest segments of both, oldest first.
func (v volume) plus(other volume) volume {
	v.Bytes += other.Bytes
	if len(other.Oldest) > 0 {
		v.Oldest = slices.Concat(v.Oldest, other.Oldest)
		slices.SortFunc(v.Oldest, func(a, b sealedBytes) int { return cmp.Compare(a.SealedMs, b.SealedMs) })
		v.Oldest = v.Oldest[:min(len(v.Oldest), maxReportedSegments)]
	}
	return v
}

// throughMs picks the oldest segments without which the volume is under a limit.
func (v volume) throughMs(limitBytes int64) (sealedMs int64) {
	for _, s := range v.Oldest {
		if v.Bytes < limitBytes {
			break
		}
		v.Bytes, sealedMs = v.Bytes-s.Bytes, s.SealedMs
	}
	return sealedMs
}

// offloadsBySize is false where the age alone offloads everything at once.
func offloadsBySize(p *Partition) bool {
	settings := p.Settings()
	policy := &settings.Namespace.Policy
	return settings.offloadStore() != "" && policy.OffloadAfterBytes != never && policy.OffloadAfterAge > 0
}

// weighed lists the partitions that offload by size. The list is shared.
func (m *Manager) weighed() []*Partition {
	v := &m.volumes
	v.mu.Lock()
	defer v.mu.Unlock()
	if version := m.Version(); version != v.version {
		v.weighed, v.version = m.partitions.where(offloadsBySize), version
	}
	return v.weighed
}

func (m *Manager) reportVolumes(context.Context, struct{}) (volumeReport, error) {
	report := volumeReport{}
	for _, p := range m.weighed() {
		p.mu.Lock()
		own := volume{Bytes: p.state.openBytes}
		for _, s := range p.chain.segments {
			if !s.archived() {
				own.Bytes += s.Bytes
				own.Oldest = append(own.Oldest, sealedBytes{s.SealedMs, s.Bytes})
			}
		}
		p.mu.Unlock()
		namespace := p.Settings().Topic.Namespace
		report[namespace] = report[namespace].plus(own)
	}
	return report, nil
}

// weighNamespaces asks every broker what it holds, and wakes the partitions of namespaces that
// hold too much. A broker that does not answer only delays that.
func (m *Manager) weighNamespaces() {
	partitions := m.weighed()
	if len(partitions) == 0 {
		m.volumes.throughMs.Store(nil)
		return
	}
	total := volumeReport{}
	for _, broker := range m.cluster.Brokers() {
		ctx, cancel := context.WithTimeout(m.ctx, volumesEvery)
		report, err := ask(ctx, m.remote, broker.ID, methodVolumes, (*Manager).reportVolumes, struct{}{})
		cancel()
		if err != nil {
			m.log.Debug().Err(err).Int32("broker", broker.ID).Msg("no report of namespace sizes")
		}
		for namespace, v := range report {
			total[namespace] = total[namespace].plus(v)
		}
	}
	through := make(map[tenancy.NamespaceID]int64, len(total))
	for id, v := range total {
		if namespace, known := m.tenancy.Namespace(id); known {
			through[id] = v.throughMs(namespace.Policy.OffloadAfterBytes)
		}
	}
	m.volumes.throughMs.Store(&through)
	for _, p := range partitions {
		if through[p.Settings().Topic.Namespace] != 0 {
			p.upkeep.chain.wake()
		}
	}
}
