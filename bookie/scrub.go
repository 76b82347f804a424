package bookie

import (
	"context"
	"maps"
	"slices"
	"time"

	"golang.org/x/time/rate"
)

// scrubStepBytes is what the scrubber reads at a time.
const scrubStepBytes = 256 << 10

// suspect has a ledger scrubbed at once, since damage seldom stops at the entry that was read.
func (b *Bookie) suspect(id LedgerID) {
	select {
	case b.suspects <- id:
	default: // The next pass covers it.
	}
}

// scrub reads every ledger file from time to time, so that damage is found while other bookies
// still have a copy.
func (b *Bookie) scrub(ctx context.Context) {
	pace := rate.NewLimiter(rate.Limit(b.limits.scrubBytesPerSecond), scrubStepBytes)
	timer := time.NewTimer(b.limits.scrubInterval)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case id := <-b.suspects:
			b.scrubLedger(ctx, id, pace)
		case <-timer.C:
			b.scrubAll(ctx, pace)
			timer.Reset(b.limits.scrubInterval)
		}
	}
}

// scrubAll goes in a map's random order, so that restarts do not keep any ledger from its turn.
func (b *Bookie) scrubAll(ctx context.Context, pace *rate.Limiter) {
	b.mu.Lock()
	ids := slices.Collect(maps.Keys(b.ledgers))
	b.mu.Unlock()
	for _, id := range ids {
		select {
		case <-ctx.Done():
			return
		case suspect := <-b.suspects:
			b.scrubLedger(ctx, suspect, pace)
		default:
		}
		b.scrubLedger(ctx, id, pace)
	}
}

func (b *Bookie) scrubLedger(ctx context.Context, id LedgerID, pace *rate.Limiter) {
	l, _ := b.readable(id)
	if l == nil {
		return
	}
	l.mu.Lock()
	runs := slices.Clone(l.stored)
	l.mu.Unlock()
	b.indexes.drop(l) // The chunks' tables are checked by loading them.
	for _, run := range runs {
		for run.From < run.To {
			next, err := b.scrubStep(ctx, l, run, pace)
			if err != nil && ctx.Err() == nil {
				b.log.Warn().Err(err).Str("file", l.path()).Msg("cannot scrub a ledger")
			}
			if err != nil || next == run.From {
				return
			}
			run.From = next
		}
	}
}

// scrubStep checks the first entries of a run, and returns the next to check.
func (b *Bookie) scrubStep(ctx context.Context, l *ledger, run Run, pace *rate.Limiter) (EntryID, error) {
	c := &cursor{ReadResult: ReadResult{Next: run.From}, to: run.To, roomBytes: scrubStepBytes}
	if err := b.advance(ctx, l, c); err != nil {
		return 0, err
	}
	// Entries that a passing read error had marked are whole after all.
	l.mu.Lock()
	first := l.damaged.search(run.From)
	mended := first < len(l.damaged) && l.damaged[first].From < c.Next && run.From < c.Next
	l.damaged.remove(Run{run.From, c.Next})
	l.mu.Unlock()
	if mended {
		b.damageChanged(l)
	}
	// Every step costs at least a span, which bounds the rate of small reads too.
	cost := max(spanBytes, scrubStepBytes-c.roomBytes+int64(len(c.Entries))*EntryHeaderBytes)
	if c.lost.contains(c.Next) {
		b.noteDamage(l, c)
		c.Next = c.lost.To
	}
	for ; cost > 0; cost -= scrubStepBytes {
		if err := pace.WaitN(ctx, int(min(cost, scrubStepBytes))); err != nil {
			return 0, err
		}
	}
	return c.Next, nil
}
