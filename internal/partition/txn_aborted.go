package partition

import (
	"cmp"
	"context"
	"fmt"
	"slices"
)

// maxCachedAborts bounds the lists of sealed ledgers that are kept in memory, in transactions.
const maxCachedAborts = 1 << 18

// Aborted lists the aborted transactions that overlap [from, to), in the order of their markers.
// It is complete only up to the last stable offset.
func (p *Partition) Aborted(ctx context.Context, from, to int64) ([]AbortedTxn, error) {
	for {
		var (
			found    []AbortedTxn
			segments []segment
		)
		if err := p.whenLoaded(ctx, func() { found, segments = p.abortSources(from, to) }); err != nil {
			return nil, err
		}
		moved := false
		for _, s := range segments {
			aborted, err := p.abortsOf(ctx, s)
			if moved = err != nil && ctx.Err() == nil && p.moved(source{segment: s}); moved {
				break
			}
			if err != nil {
				return nil, fmt.Errorf("list the aborted transactions of offsets %d to %d: %w", s.Base, s.End, err)
			}
			found = overlapping(found, aborted, max(from, s.Base), to)
		}
		if !moved {
			return SortAborted(found), nil
		}
	}
}

// SortAborted puts transactions in the order of their markers, each once.
func SortAborted(aborted []AbortedTxn) []AbortedTxn {
	slices.SortFunc(aborted, func(a, b AbortedTxn) int { return cmp.Compare(a.LastOffset, b.LastOffset) })
	return slices.Compact(aborted)
}

// abortSources returns what the open ledger knows, and the segments that may have more markers.
// The caller holds mu.
func (p *Partition) abortSources(from, to int64) (open []AbortedTxn, segments []segment) {
	for _, s := range p.chain.segments[p.chain.indexFrom(from):] {
		if s.Base >= to && s.OpenFrom >= to {
			return nil, segments // Every transaction that began before to had ended.
		}
		if s.Aborts > 0 {
			segments = append(segments, s)
		}
	}
	return overlapping(nil, p.state.aborted, from, to), segments
}

// abortsOf lists at least the transactions whose abort markers are in a segment.
func (p *Partition) abortsOf(ctx context.Context, s segment) ([]AbortedTxn, error) {
	m := p.manager
	return eitherTier(ctx, p, source{segment: s}, func() ([]AbortedTxn, error) {
		if aborted, cached := m.aborts.GetIfPresent(s.Ledger); cached {
			return aborted, nil
		}
		reader, err := m.sealedReader(ctx, s.Ledger)
		if err != nil {
			return nil, err
		}
		// No checkpoint is needed: a ledger that began inside a transaction began with a snapshot.
		snapshot, batches, err := replayTail(ctx, reader)
		if err != nil {
			return nil, err
		}
		state, err := replayState(snapshot, batches)
		if err == nil && len(state.aborted) != s.Aborts {
			err = fmt.Errorf("ledger %d has %d, and its segment %d", s.Ledger, len(state.aborted), s.Aborts)
		}
		if err != nil {
			return nil, err
		}
		m.aborts.Set(s.Ledger, state.aborted)
		return state.aborted, nil
	}, func() ([]AbortedTxn, error) {
		stored, err := m.offload.Aborted(ctx, s.Object)
		aborted := make([]AbortedTxn, len(stored))
		for i, txn := range stored {
			aborted[i] = AbortedTxn(txn)
		}
		return SortAborted(aborted), err
	})
}
