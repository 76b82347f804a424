package partition

import (
	"context"
	"fmt"
	"iter"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/tenancy"
)

// Exported is how far a partition's records have been written as Parquet.
// Invariant: Done <= Pending.
type Exported struct {
	// Surveyed names the last look at what the store has already.
	Surveyed string `json:"surveyed,omitempty"`
	// Done is the first offset that has not been written. The offsets from there to Pending are
	// a run that may have been written in part, and is written again under the same keys.
	Done    int64 `json:"done"`
	Pending int64 `json:"pending"`
}

// Outline is what the rest of a namespace's archive is made from.
type Outline struct {
	Topic *cluster.Topic
	Index int32
	// KeptFrom is the first offset that readers of the bucket may show.
	KeptFrom, Start, End int64
	// ArchivedEnd is where the archived segments end that follow what is exported, or the start.
	ArchivedEnd int64
	Exported    Exported
	// ObjectMissing says that a read-only partition has failed to read an object.
	ObjectMissing bool
}

// Outline never blocks. It reports false for a partition that is loading or has stopped.
func (p *Partition) Outline() (Outline, bool) {
	settings := p.Settings()
	p.mu.Lock()
	defer p.mu.Unlock()
	c := &p.chain
	outline := Outline{
		Topic: settings.Topic, Index: p.id.Index, KeptFrom: c.archiveStart(), Start: c.Start, End: p.end,
		ArchivedEnd: max(c.Start, c.Exported.Done), Exported: c.Exported, ObjectMissing: p.objectMissing.Load(),
	}
	if settings.Namespace.Policy.OffloadParquet {
		for i := c.indexFrom(outline.ArchivedEnd); i < len(c.segments) && c.segments[i].archived(); i++ {
			outline.ArchivedEnd = c.segments[i].End
		}
	}
	return outline, p.loaded && !p.stopped && !p.doomed
}

// Outlines yields those of this broker's loaded partitions in some namespaces.
func (m *Manager) Outlines(in func(*tenancy.Namespace) bool) iter.Seq[Outline] {
	return func(yield func(Outline) bool) {
		for _, p := range m.partitions.where(func(p *Partition) bool { return in(p.Settings().Namespace) }) {
			if outline, loaded := p.Outline(); loaded && !yield(outline) {
				return
			}
		}
	}
}

// SetExported durably replaces what is exported, if that is as the caller last saw it. It succeeds
// only while this broker owns the partition.
func (p *Partition) SetExported(ctx context.Context, before, after Exported) error {
	var found Exported
	err := p.update(ctx, func(ch *change) bool {
		found, ch.head.Exported = ch.head.Exported, after
		return found == before
	})
	if err == nil && found != before {
		return fmt.Errorf("the Parquet files went on from offset %d to %d meanwhile", before.Done, found.Done)
	}
	return err
}
