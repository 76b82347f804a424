package partition

import (
	"context"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/offload"
)

const (
	// SweepAge is how long ago an upload must have begun for a sweep to look at it, by default.
	SweepAge = time.Hour
	// Each store is swept SweepAge after a broker's start, and then every sweepEvery.
	sweepEvery   = 24 * time.Hour
	sweepTimeout = time.Hour
)

// Sweep removes from a store what this cluster's uploads have left there. See offload.Service.Sweep.
func Sweep(ctx context.Context, metadata meta.Store, stores *offload.Service, store string, olderThan time.Duration, dryRun bool) (offload.Swept, error) {
	referenced := func(ctx context.Context, topic uuid.UUID, index int32) ([]offload.Object, error) {
		return objectsOf(ctx, metadata, cluster.PartitionID{Topic: topic, Index: index})
	}
	return stores.Sweep(ctx, store, offload.SweepOptions{DryRun: dryRun, OlderThan: olderThan, Referenced: referenced})
}

// objectsOf lists every object that a partition's chain names, at one moment.
func objectsOf(ctx context.Context, metadata meta.Store, id cluster.PartitionID) ([]offload.Object, error) {
	prefix := chainPrefix(id)
	records, _, err := metadata.List(ctx, prefix)
	if err != nil {
		return nil, err
	}
	c, _, err := parseChain(prefix, records)
	var objects []offload.Object
	for _, s := range slices.Concat(c.segments, c.kept) {
		objects = append(objects, s.Object)
	}
	for _, mark := range c.dead {
		objects = append(objects, mark.Object)
	}
	return objects, err
}

// sweepStores leaves the work to the first broker. If two think that they are, no harm is done.
func (m *Manager) sweepStores() {
	var swept time.Time
	m.every(SweepAge, func() { swept = m.sweepIfDue(swept) })
}

// sweepIfDue takes and returns when this broker last began a sweep.
func (m *Manager) sweepIfDue(last time.Time) time.Time {
	now, brokers := time.Now(), m.cluster.Brokers()
	// Rounded, since a tick is not punctual.
	if len(brokers) == 0 || brokers[0].ID != m.cluster.Self().ID || now.Sub(last).Round(SweepAge) < sweepEvery {
		return last
	}
	for _, store := range m.offload.Stores() {
		m.sweepStore(store.Name)
	}
	return now
}

func (m *Manager) sweepStore(store string) {
	ctx, cancel := context.WithTimeout(m.ctx, sweepTimeout)
	defer cancel()
	switch swept, err := Sweep(ctx, m.store, m.offload, store, SweepAge, false); {
	case m.ctx.Err() != nil:
	case err != nil:
		m.metrics.failures.WithLabelValues("sweep").Inc()
		m.log.Warn().Err(err).Str("store", store).Msg("cannot sweep a store; `terrace store sweep` tries again")
	case swept.Removed+swept.Unreferenced > 0:
		m.log.Info().Str("store", store).Int("removed", swept.Removed).Int("unreferenced", swept.Unreferenced).Msg("swept a store")
	}
}
