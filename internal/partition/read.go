package partition

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/ledgers"
	"github.com/terrace/terrace/offload"
)

// maxStoredReadBytes bounds one read from bookies or an object, whatever a client asks for.
const maxStoredReadBytes = 4 << 20

// ReadTail appends to dst the batches from the one that holds an offset on, if memory has them.
// It never blocks. The batches must not be changed.
func (p *Partition) ReadTail(dst []recordbatch.Batch, offset int64, limit Limit) ([]recordbatch.Batch, Offsets, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	offsets, err := p.offsets()
	end := limit.End(offsets)
	if err != nil || end <= offset && offset <= offsets.End {
		return dst, offsets, err
	}
	if offsets.Start <= offset && offset < end {
		if batches, cached := p.tail.read(dst, offset, end, limit); cached {
			p.traffic.count(batches[len(dst):]...)
			return batches, offsets, nil
		}
	}
	return dst, offsets, ErrNotInTail
}

// Read is ReadTail for whichever tier holds the offset. It does not wait for new records.
func (p *Partition) Read(ctx context.Context, offset int64, limit Limit) ([]recordbatch.Batch, Offsets, error) {
	if err := p.Ready(ctx); err != nil {
		return nil, Offsets{}, err
	}
	for {
		batches, offsets, err := p.ReadTail(nil, offset, limit)
		if !errors.Is(err, ErrNotInTail) {
			return batches, offsets, err
		}
		if offset < offsets.Start || offset > offsets.End {
			return nil, offsets, p.outOfRange(ctx, offset, offsets)
		}
		from, found := p.sourceAfter(offset, noTime)
		if !found {
			continue // The partition has stopped, or its start has passed the offset.
		}
		var origins *[]offload.Origin
		if limit.origins != nil {
			origins = new([]offload.Origin)
		}
		batches, _, err = p.readOrPassOver(ctx, from, offset, min(limit.Bytes, maxStoredReadBytes), origins)
		if err == nil {
			batches, err = p.within(ctx, from, batches, offset, offsets, limit)
		}
		if err != nil && ctx.Err() == nil && p.moved(from) {
			continue
		}
		if origins != nil && err == nil {
			*limit.origins = append(*limit.origins, (*origins)[:len(batches)]...)
		}
		p.traffic.count(batches...)
		return batches, offsets, err
	}
}

// End is the first offset that a read does not reach.
func (l *Limit) End(offsets Offsets) int64 {
	if l.Committed {
		return offsets.LastStable
	}
	return offsets.End
}

// within cuts stored batches to a limit, and lists their aborted transactions if that asks.
func (p *Partition) within(ctx context.Context, from source, batches []recordbatch.Batch, offset int64, offsets Offsets, limit Limit) ([]recordbatch.Batch, error) {
	if i := slices.IndexFunc(batches, func(b recordbatch.Batch) bool { return b.LastOffset() >= limit.End(offsets) || !limit.take(b) }); i >= 0 {
		batches = batches[:i]
	}
	if limit.Aborted == nil || !slices.ContainsFunc(batches, recordbatch.Batch.IsTransactional) {
		return batches, nil
	}
	aborted, err := p.Aborted(ctx, offset, batches[len(batches)-1].LastOffset()+1)
	if err != nil {
		return nil, err
	}
	// Retention may have dropped a marker meanwhile, but only with the records before it.
	if now, err := p.Offsets(); err != nil || now.Start > offset {
		return nil, cmp.Or(err, p.outOfRange(ctx, offset, now))
	}
	// So may compaction have dropped an abort, but only after it replaced the source.
	if p.moved(from) {
		return nil, errSuperseded
	}
	*limit.Aborted = append(*limit.Aborted, aborted...)
	return batches, nil
}

// outOfRange makes sure that no later owner has the offset, because the answer makes a consumer
// give up its position.
func (p *Partition) outOfRange(ctx context.Context, offset int64, offsets Offsets) error {
	if offset > offsets.End {
		if err := p.ConfirmOwnership(ctx); err != nil {
			return err
		}
	}
	return fmt.Errorf("%w: %d is not in %d to %d", ErrOffsetOutOfRange, offset, offsets.Start, offsets.End)
}

// source is a sealed segment or, with a reader, the open ledger so far.
type source struct {
	segment
	reader *ledgers.Reader
}

// sourceAfter finds the first source that has readable offsets from one on, and a timestamp of
// at least timeMs.
func (p *Partition) sourceAfter(offset, timeMs int64) (source, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stopped || offset < p.chain.Start {
		return source{}, false
	}
	for _, s := range p.chain.segments[p.chain.indexFrom(offset):] {
		if s.MaxTimeMs >= timeMs {
			return source{segment: s}, true
		}
	}
	if open := p.openSegment(); p.open != nil && open.End > offset && open.MaxTimeMs >= timeMs {
		return source{open, p.open.writer.Reader()}, true
	}
	return source{}, false
}

// openSegment describes the open ledger. The caller holds mu.
func (p *Partition) openSegment() segment {
	return segment{
		Base: p.chain.SealedEnd, End: p.end, Ledger: p.chain.Open,
		Bytes: p.state.openBytes, MaxTimeMs: p.state.openMaxTimeMs,
	}
}

// moved reports whether a source was deleted, compacted, or changed its tier, since it was found.
func (p *Partition) moved(from source) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if from.Base == p.chain.SealedEnd {
		return p.stopped
	}
	i, found := p.chain.indexOf(from.Base)
	return p.stopped || !found || p.chain.segments[i].Ledger != from.Ledger || p.chain.segments[i].Object != from.Object
}

// readSource returns at least one batch, or an error. It appends their origins to a list, unless that is nil.
func (p *Partition) readSource(ctx context.Context, from source, offset int64, maxBytes int, origins *[]offload.Origin) ([]recordbatch.Batch, error) {
	m := p.manager
	batches, err := eitherTier(ctx, p, from, func() ([]recordbatch.Batch, error) {
		batches, err := p.seekLedger(ctx, from, bookie.Seek{ByPosition: true, Position: offset}, maxBytes, origins)
		m.metrics.hotReadBytes.Add(sizeOf(batches))
		return batches, err
	}, func() ([]recordbatch.Batch, error) {
		batches, err := m.offload.Read(ctx, from.Object, offset, maxBytes, p.coldAfter(from.End)...)
		m.metrics.coldReadBytes.Add(sizeOf(batches))
		if err == nil && origins != nil {
			*origins, err = m.offload.Origins(ctx, from.Object, batches, *origins)
		}
		return batches, err
	})
	if err == nil && len(batches) == 0 {
		err = fmt.Errorf("the segment of offsets %d to %d ends before offset %d", from.Base, from.End, offset)
	}
	return batches, err
}

// coldAfter returns the objects that a reader will need next, as long as the bookies have no copy.
func (p *Partition) coldAfter(offset int64) (objects []offload.Object) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.chain.segments[p.chain.indexFrom(offset):] {
		if s.hot() || len(objects) == offload.FollowingObjects {
			break
		}
		objects = append(objects, s.Object)
	}
	return objects
}

// eitherTier prefers the bookies, and turns to the object if they fail or have no copy.
func eitherTier[T any](ctx context.Context, p *Partition, from source, hot, cold func() (T, error)) (T, error) {
	if from.hot() {
		result, err := hot()
		if err == nil || !from.archived() || ctx.Err() != nil {
			return result, err
		}
	}
	result, err := cold()
	if errors.Is(err, offload.ErrDamaged) && p.Settings().Topic.ReadOnly {
		p.objectMissing.Store(true)
	}
	return result, err
}

func (p *Partition) seekLedger(ctx context.Context, from source, seek bookie.Seek, maxBytes int, origins *[]offload.Origin) ([]recordbatch.Batch, error) {
	reader := from.reader
	if reader == nil {
		var err error
		if reader, err = p.manager.sealedReader(ctx, from.Ledger); err != nil {
			return nil, err
		}
	}
	// A snapshot repeats the position of the batch before it, so a seek never lands on one.
	entries, err := reader.Read(ctx, 0, seek, max(maxBytes, 1))
	if err != nil {
		return nil, fmt.Errorf("read ledger %d: %w", from.Ledger, err)
	}
	batches := make([]recordbatch.Batch, 0, len(entries))
	for i := range entries {
		if err := checkKind(&entries[i]); err != nil {
			return nil, fmt.Errorf("read ledger %d: %w", from.Ledger, err)
		}
		if entries[i].Kind != kindBatch {
			continue
		}
		if batches = append(batches, entries[i].Payload); origins != nil {
			*origins = append(*origins, originOf(&entries[i]))
		}
	}
	return batches, nil
}

func (m *Manager) sealedReader(ctx context.Context, id ledgers.ID) (*ledgers.Reader, error) {
	if reader, cached := m.readers.GetIfPresent(id); cached {
		return reader, nil
	}
	reader, err := m.ledgers.OpenReader(ctx, id)
	if err != nil {
		return nil, fmt.Errorf("open ledger %d: %w", id, err)
	}
	m.readers.Set(id, reader)
	return reader, nil
}

func sizeOf(batches []recordbatch.Batch) float64 {
	size := 0
	for _, batch := range batches {
		size += len(batch)
	}
	return float64(size)
}
