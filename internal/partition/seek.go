package partition

import (
	"context"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/recordbatch"
)

// OffsetForTime finds the first record whose timestamp is at or after a time.
func (p *Partition) OffsetForTime(ctx context.Context, timeMs int64) (Found, error) {
	if err := p.Ready(ctx); err != nil {
		return NotFound, err
	}
	for offset := int64(0); ; {
		offsets, err := p.Offsets()
		if err != nil {
			return NotFound, err
		}
		offset = max(offset, offsets.Start)
		from, found := p.sourceAfter(offset, timeMs)
		if !found {
			if after, err := p.Offsets(); err != nil || after.Start > offset {
				continue
			}
			return NotFound, nil
		}
		batch, err := p.batchAtTime(ctx, from, timeMs, offset)
		switch {
		case err != nil && ctx.Err() == nil && p.moved(from):
			continue
		case err != nil:
			return NotFound, err
		case batch == nil || batch.LastOffset() >= from.End:
			// What matched lies before the start, or is not yet durable.
			if from.reader != nil {
				return NotFound, nil
			}
			offset = from.End
			continue
		}
		at, atMs, found, err := batch.FindTime(timeMs, offset)
		if err != nil {
			return NotFound, err
		}
		if found {
			return Found{Offset: at, TimeMs: atMs, Epoch: batch.LeaderEpoch()}, nil
		}
		offset = batch.LastOffset() + 1
	}
}

func (p *Partition) batchAtTime(ctx context.Context, from source, timeMs, offset int64) (recordbatch.Batch, error) {
	return eitherTier(ctx, p, from, func() (recordbatch.Batch, error) {
		batches, err := p.seekLedger(ctx, from, bookie.Seek{ByPosition: true, Position: offset, ByTime: true, Time: timeMs}, 1, nil)
		if len(batches) == 0 {
			return nil, err
		}
		return batches[0], nil
	}, func() (recordbatch.Batch, error) {
		return p.manager.offload.ReadAtTime(ctx, from.Object, timeMs, offset)
	})
}

// OffsetOfMaxTime finds the first record that has the greatest timestamp.
func (p *Partition) OffsetOfMaxTime(ctx context.Context) (Found, error) {
	var greatestMs int64
	err := p.whenLoaded(ctx, func() {
		greatestMs = p.confirmedMaxTimeMs
		for _, s := range p.chain.segments[p.chain.indexFrom(p.chain.Start):] {
			greatestMs = max(greatestMs, s.MaxTimeMs)
		}
	})
	if err != nil || greatestMs < 0 {
		return NotFound, err
	}
	found, err := p.OffsetForTime(ctx, greatestMs)
	if err != nil || found != NotFound {
		return found, err
	}
	// That record lies before the start, so bisect for the greatest time that is left.
	for lowMs, highMs := int64(0), greatestMs; lowMs < highMs; {
		middleMs := lowMs + (highMs-lowMs)/2
		switch next, err := p.OffsetForTime(ctx, middleMs); {
		case err != nil:
			return NotFound, err
		case next == NotFound:
			highMs = middleMs
		default:
			found, lowMs = next, min(next.TimeMs, highMs-1)+1
		}
	}
	return found, nil
}

// Tiers says how far back the bookies reach, and how far forward the archive.
func (p *Partition) Tiers(ctx context.Context) (Tiers, error) {
	var tiers Tiers
	err := p.whenLoaded(ctx, func() {
		tiers = Tiers{HotStart: p.chain.Start, ArchivedEnd: -1}
		for _, s := range p.chain.segments[p.chain.indexFrom(p.chain.Start):] {
			if !s.hot() {
				tiers.HotStart = s.End
			}
			if s.archived() {
				tiers.ArchivedEnd = s.End
			}
		}
	})
	return tiers, err
}

// EpochAt is the leader epoch that wrote an offset or, from the end on, the current one.
func (p *Partition) EpochAt(offset int64) int32 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.state.epochAt(offset, p.end, p.ownership.Epoch)
}

// EpochEnd returns the greatest leader epoch up to the one given, and the offset at which the
// next begins. Both are -1 for an epoch that has not begun.
func (p *Partition) EpochEnd(ctx context.Context, epoch int32) (found int32, endOffset int64, err error) {
	// A former owner's end would look to the client like truncation.
	if epoch == p.ownership.Epoch {
		if err := p.ConfirmOwnership(ctx); err != nil {
			return -1, -1, err
		}
	}
	found, endOffset = -1, -1
	err = p.whenLoaded(ctx, func() { found, endOffset = p.state.epochEnd(epoch, p.end, p.ownership.Epoch) })
	return found, endOffset, err
}
