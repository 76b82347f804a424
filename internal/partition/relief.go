package partition

import (
	"cmp"
	"context"
	"slices"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/tenancy"
)

const (
	// minLedgerBytes is the least at which a quota rolls a ledger: each costs a record in etcd.
	minLedgerBytes = 64 << 10
	// internalLedgerShare makes a coordinator's ledgers smaller still, since their trimmed part
	// stays on the disks, and counts against the quota, until the whole ledger goes.
	internalLedgerShare = 16
	reliefWorkers       = 64
)

// Relief is what one namespace's partitions on this broker are to do about space.
type Relief struct {
	// LedgerBytes, unless zero, rolls ledgers early: only whole ones can be offloaded or dropped.
	LedgerBytes int64
	// FreeBytes of archived segments lose their hot copy before the deletion lag, oldest first.
	FreeBytes int64
	// Offload sends every sealed segment to the store, whatever the policy's thresholds.
	Offload bool
	// SealBytes, unless zero, seals the open ledgers that hold as much.
	SealBytes int64
	// Leave seals the open ledgers that are on any of these bookies.
	Leave []bookie.ID
	// These drop the segments through a time of Holding.OldestHot and OldestStored.
	EvictHotUs, EvictStoredUs int64
}

func (r *Relief) acts() bool {
	return r.FreeBytes > 0 || r.Offload || r.SealBytes > 0 || len(r.Leave) > 0 || r.EvictHotUs > 0 || r.EvictStoredUs > 0
}

// reliefOf returns the standing orders for a namespace.
func (v *volumes) reliefOf(namespace tenancy.NamespaceID) Relief {
	if orders := v.relief.Load(); orders != nil {
		return (*orders)[namespace]
	}
	return Relief{}
}

// ledgerBytes is the size that a namespace's quotas allow a hot segment.
func (v *volumes) ledgerBytes(namespace tenancy.NamespaceID) int64 {
	return max(cmp.Or(v.reliefOf(namespace).LedgerBytes, never), minLedgerBytes)
}

func (p *Partition) quotaLedgerBytes() int64 {
	topic := p.topic.topic.Load()
	bytes := p.manager.volumes.ledgerBytes(topic.Namespace)
	if topic.Internal {
		return max(bytes/internalLedgerShare, minLedgerBytes)
	}
	return bytes
}

// PendingBytes returns, for the namespaces that have any, the appends that await the bookies.
func (m *Manager) PendingBytes() map[tenancy.NamespaceID]int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	pending := map[tenancy.NamespaceID]int64{}
	for namespace, counter := range m.pendingByNamespace {
		if bytes := counter.local.Load() + counter.copied.Load(); bytes > 0 {
			pending[namespace] = bytes
		}
	}
	return pending
}

// Order sets the orders that stand until the next call. It does no I/O, and Relieve does the rest.
func (m *Manager) Order(orders map[tenancy.NamespaceID]Relief) { m.volumes.relief.Store(&orders) }

// Relieve carries out the standing orders once. What fails is logged, and left to the next call.
// It returns the bytes of hot copies that it freed, and of records that it evicted.
func (m *Manager) Relieve(ctx context.Context) (freed, evicted map[tenancy.NamespaceID]int64) {
	byNamespace := map[tenancy.NamespaceID][]*Partition{}
	for _, p := range m.partitions.where(nil) {
		topic := p.topic.topic.Load()
		order := m.volumes.reliefOf(topic.Namespace)
		if p.sealFor(&order) && order.acts() && !topic.ReadOnly {
			byNamespace[topic.Namespace] = append(byNamespace[topic.Namespace], p)
		}
	}
	if !m.store.Available() {
		return nil, nil
	}
	type outcome struct {
		namespace      tenancy.NamespaceID
		freed, evicted int64
	}
	var outcomes []*outcome
	var workers errgroup.Group
	workers.SetLimit(reliefWorkers)
	for namespace, partitions := range byNamespace {
		order := m.volumes.reliefOf(namespace)
		freeThroughMs := oldestArchived(partitions, order.FreeBytes)
		for _, p := range partitions {
			done := &outcome{namespace: namespace}
			outcomes = append(outcomes, done)
			workers.Go(func() (err error) {
				if done.freed, err = p.freeThrough(ctx, freeThroughMs); err == nil {
					done.evicted, err = p.evict(ctx, &order)
				}
				if err != nil && ctx.Err() == nil && p.ctx.Err() == nil {
					m.troubled(p).Err(err).Msg("cannot make room yet")
				}
				return nil
			})
		}
	}
	_ = workers.Wait() // No worker returns an error.
	freed, evicted = map[tenancy.NamespaceID]int64{}, map[tenancy.NamespaceID]int64{}
	for _, done := range outcomes {
		freed[done.namespace] += done.freed
		evicted[done.namespace] += done.evicted
	}
	return freed, evicted
}

// sealFor follows the part of an order that needs no waiting, and reports whether the partition
// has sealed segments to work on.
func (p *Partition) sealFor(order *Relief) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.loaded || p.stopped || p.doomed {
		return false
	}
	if p.open != nil {
		p.open.quotaBytes = p.quotaLedgerBytes()
		bytes := p.state.openBytes
		leaves := len(order.Leave) > 0 &&
			slices.ContainsFunc(p.open.writer.Ensemble(), func(id bookie.ID) bool { return slices.Contains(order.Leave, id) })
		if leaves || bytes >= max(p.open.quotaBytes, p.open.leastBytes) || order.SealBytes > 0 && bytes >= order.SealBytes {
			p.requestSeal(sealAndRest)
		}
	}
	if order.Offload && slices.ContainsFunc(p.chain.segments, func(s segment) bool { return !s.archived() }) {
		p.upkeep.chain.wake()
	}
	return len(p.chain.segments)+len(p.chain.kept) > 0
}

func inBothTiers(s segment) bool { return s.hot() && s.archived() }

// oldestArchived returns the sealing time through which segments in both tiers hold so many bytes,
// or -1 for none.
func oldestArchived(partitions []*Partition, bytes int64) (throughMs int64) {
	var copies []segment
	if bytes > 0 {
		for _, p := range partitions {
			copies = append(copies, p.segmentsWhere(inBothTiers)...)
		}
	}
	slices.SortFunc(copies, func(a, b segment) int { return cmp.Compare(a.SealedMs, b.SealedMs) })
	for throughMs = -1; len(copies) > 0 && bytes > 0; copies = copies[1:] {
		throughMs, bytes = copies[0].SealedMs, bytes-copies[0].Bytes
	}
	return throughMs
}

// freeThrough drops the hot copies of the archived segments that were sealed by a time.
func (p *Partition) freeThrough(ctx context.Context, sealedMs int64) (freedBytes int64, err error) {
	due := func(s segment) bool { return inBothTiers(s) && s.SealedMs <= sealedMs }
	for sealedMs >= 0 && len(p.segmentsWhere(due)) > 0 {
		var freed []segment
		err := p.update(ctx, func(ch *change) bool {
			freed = p.segmentsWhere(due)
			freed = freed[:min(len(freed), segmentsPerChange)]
			ch.free(freed)
			return len(freed) > 0
		})
		if err != nil {
			return freedBytes, err
		}
		for _, s := range freed {
			freedBytes += s.Bytes
		}
	}
	return freedBytes, nil
}

// evict drops the oldest segments, as DeleteRecords would.
func (p *Partition) evict(ctx context.Context, order *Relief) (evictedBytes int64, err error) {
	settings := p.Settings()
	if !settings.evictable() || settings.Namespace.Policy.StorageAction != tenancy.Evict {
		return 0, nil
	}
	var offset int64
	p.mu.Lock()
	throughUs := order.EvictStoredUs
	if p.allHot() {
		throughUs = max(throughUs, order.EvictHotUs)
	}
	purged := p.chain.Purged
	p.eachOldest(func(s segment, us int64) {
		if us <= throughUs && s.End > purged {
			offset, evictedBytes = s.End, evictedBytes+s.Bytes
		}
	})
	p.mu.Unlock()
	if evictedBytes == 0 {
		return 0, nil
	}
	if err := p.trim(ctx, offset); err != nil {
		return 0, err
	}
	p.log(zerolog.DebugLevel).Int64("start", offset).Int64("bytes", evictedBytes).Msg("evicted the oldest records for a storage quota")
	return evictedBytes, nil
}
