package partition

import (
	"context"
	"fmt"
	"slices"
	"time"
)

const (
	// Fewer than segmentsPerChange neighbours wait for mergeAge, in case more follow.
	mergeAge = 10 * time.Minute
	// Above tinyMergeBytes, a merge at least doubles the segment that each byte is in. So a byte is
	// then rewritten at most eight times on its way to maxMergeBytes.
	tinyMergeBytes = 256 << 10
	// maxMergedAborts bounds the list of aborts that a read of a merged segment loads.
	maxMergedAborts = 1 << 16
	// mergeRest is the pause after a merge has failed. Nothing waits for one.
	mergeRest = time.Minute
	// spareHotSegments that only the bookies hold are left as they are. A backup of etcd does not
	// know a later merge's ledger, and no bucket has its records, so a restore loses them.
	spareHotSegments = 64
)

// mergeRules decide, without I/O, which small neighbours become one segment, batch for batch.
//
// A merged segment is as young as its youngest part. So segments merge only within a period, which
// is a part of whatever time they wait for, and that time is overshot by one period at most.
type mergeRules struct {
	maxBytes, maxHotBytes int64
	// The periods, by what the segments wait for: retention, offload, the deletion lag and offload.keep.
	period, hotPeriod, lagPeriod, keptPeriod time.Duration
	room                                     time.Duration // That retention.max-time leaves.
	expires                                  bool          // By the records' timestamps.
	age                                      time.Duration // That a short group waits for.
	spareHot                                 int
	// eligible leaves out what is not stable, or is compaction's to merge.
	eligible func(segment) bool
}

func (r rules) merging(ledgerBytes, hotLedgerBytes int64) mergeRules {
	room := r.room() / 2 // A segment may merge before retention drops it, and again after.
	m := mergeRules{
		maxBytes: min(ledgerBytes, maxMergeBytes, r.retentionBytes/periodsPerRetention),
		period:   min(r.retentionTime/periodsPerRetention, room), keptPeriod: min(min(r.keep, r.maxTime)/periodsPerRetention, room),
		lagPeriod: r.deletionLag / periodsPerRetention, room: room, expires: r.retentionTime != never,
		age: mergeAge, spareHot: spareHotSegments,
	}
	m.maxHotBytes, m.hotPeriod = min(m.maxBytes, hotLedgerBytes), m.period
	if r.offloads {
		m.hotPeriod = min(m.period, r.offloadAfterAge/periodsPerRetention)
	}
	return m
}

// alike reports whether a segment may follow another in a merge.
func (r mergeRules) alike(a, b segment) bool {
	within := func(aMs, bMs int64, period time.Duration) bool {
		periodMs := period.Milliseconds()
		return periodMs > 0 && aMs/periodMs == bMs/periodMs
	}
	switch {
	case a.End != b.Base || a.tier() != b.tier() || a.Object.Store != b.Object.Store:
		return false
	case a.isKept():
		return within(a.DroppedMs, b.DroppedMs, r.keptPeriod) && within(a.writtenMs(), b.writtenMs(), r.room)
	case r.expires && !within(a.newestMs(), b.newestMs(), r.period):
		return false
	case a.tier() == TierHot:
		return within(a.SealedMs, b.SealedMs, r.hotPeriod)
	case a.tier() == TierBoth && !within(a.OffloadedMs, b.OffloadedMs, r.lagPeriod):
		return false
	}
	return within(a.SealedMs, b.SealedMs, r.period)
}

// decide plans one merge, unless the plan has one. It takes the first group of the last run that has
// any, so that an old segment which cannot be read does not stop the merging of new ones. Of a run
// that only the bookies hold it takes the smallest group, which costs a backup least.
func (r mergeRules) decide(pl *plan, segments []segment, nowMs int64) {
	hot := 0
	for _, s := range segments {
		if !s.archived() {
			hot++
		}
	}
	for end := len(segments); end > 0 && pl.merge == nil; {
		begin := end - 1
		for begin > 0 && r.alike(segments[begin-1], segments[begin]) {
			begin--
		}
		switch run := segments[begin:end]; {
		case run[0].archived():
			for ; len(run) >= mergeWorthAPass && pl.merge == nil; run = run[1:] {
				pl.merge = r.group(pl, run[:min(len(run), segmentsPerChange)], nowMs)
			}
		case hot > r.spareHot:
			pl.merge = r.smallestGroup(pl, run, nowMs)
		}
		end = begin
	}
	pl.merge = slices.Clone(pl.merge)
}

// smallestGroup goes by the bytes that are rewritten for each segment that is saved.
func (r mergeRules) smallestGroup(pl *plan, run []segment, nowMs int64) (best []segment) {
	cost := func(group []segment) int64 { return bytesOf(group) / int64(len(group)-1) }
	for ; len(run) >= mergeWorthAPass; run = run[1:] {
		if group := r.group(pl, run[:min(len(run), segmentsPerChange)], nowMs); group != nil && (best == nil || cost(group) < cost(best)) {
			best = group
		}
	}
	return best
}

// group returns the longest start of a run that is worth merging, or nil.
func (r mergeRules) group(pl *plan, run []segment, nowMs int64) []segment {
	limit := r.maxBytes
	if run[0].hot() {
		limit = r.maxHotBytes
	}
	var total, largest int64
	aborts, best := 0, 0
	for i, s := range run {
		total, largest, aborts = total+s.Bytes, max(largest, s.Bytes), aborts+s.Aborts
		if total > limit || aborts > maxMergedAborts || !r.eligible(s) {
			break
		}
		cheap := total <= tinyMergeBytes || 2*largest <= total
		if n := i + 1; cheap && n >= mergeWorthAPass && (n == segmentsPerChange || pl.due(s.SealedMs, r.age, nowMs)) {
			best = n
		}
	}
	if best == 0 {
		return nil
	}
	return run[:best]
}

// planMerge adds a merge to a plan that has nothing more pressing. The caller holds mu.
func (p *Partition) planMerge(pl *plan, settings *Settings, general rules, nowMs int64) {
	if pl.compaction.due || len(pl.expire)+len(pl.forget) > 0 {
		return
	}
	r := general.merging(settings.LedgerMaxBytes, p.manager.volumes.ledgerBytes(settings.Topic.Namespace))
	if p.manager.mergeAtOnce.Load() {
		r.age, r.spareHot = 0, 0
	}
	stable, compaction := p.lastStable(), settings.compactionRules()
	r.eligible = func(s segment) bool {
		// A segment with deleted records is left to expire as it is.
		return s.Base >= p.chain.Start && s.End <= stable && (s.archived() || len(pl.upload) == 0) &&
			(!settings.Compact || s.Clean == 0 && !compaction.tooYoung(pl, s, nowMs))
	}
	r.decide(pl, p.chain.segments, nowMs)
	r.eligible = func(s segment) bool {
		return s.Base >= p.chain.Purged && p.manager.offload.CheckStore(s.Object.Store) == nil
	}
	r.decide(pl, p.chain.kept, nowMs)
}

// merge replaces a group with one segment that has the same batches and aborted transactions.
func (p *Partition) merge(ctx context.Context, group []segment) error {
	if nowMs() < p.mergeRestUntilMs {
		p.upkeep.compaction.schedule(p.mergeRestUntilMs)
		return nil
	}
	ps := &pass{Partition: p, merging: true}
	out := ps.newRewrite(group)
	last := group[len(group)-1]
	out.OffloadedMs, out.DroppedMs = last.OffloadedMs, last.DroppedMs
	err := ps.checkLastRewrite()
	if err == nil {
		err = out.gatherAborts(ctx)
	}
	if err == nil {
		err = ps.store(ctx, out)
	}
	switch {
	case err == nil:
		p.manager.metrics.merged.Add(float64(len(group)))
	case p.holds(group):
		p.mergeRestUntilMs = nowMs() + mergeRest.Milliseconds()
		return fmt.Errorf("merge offsets %d to %d: %w", out.Base, out.End, err)
	}
	return nil
}

// gatherAborts finds the aborted transactions that overlap a merge.
func (r *rewrite) gatherAborts(ctx context.Context) (err error) {
	if !r.isKept() {
		r.aborted, err = r.pass.Aborted(ctx, r.Base, r.End)
	} else {
		// The chain has forgotten these, but each object lists its own.
		for _, s := range r.group {
			listed, err := r.pass.abortsOf(ctx, s)
			if err != nil {
				return err
			}
			r.aborted = append(r.aborted, listed...)
		}
		r.aborted = SortAborted(r.aborted)
	}
	// An object of a restored partition may be all that knows of a marker beyond it.
	if r.Aborts = len(r.aborted); r.group[0].hot() {
		r.Aborts = len(r.ownAborts())
	}
	return err
}

// ownAborts are those whose markers lie in the rewrite.
func (r *rewrite) ownAborts() []AbortedTxn {
	return slices.DeleteFunc(slices.Clone(r.aborted), func(txn AbortedTxn) bool { return txn.LastOffset >= r.End })
}

// abortsSnapshot ends a merged ledger, so that it tells its aborts as any other ledger does.
func (r *rewrite) abortsSnapshot() []byte {
	state := newLogState()
	state.next, state.aborted = r.End, r.ownAborts()
	return state.encode()
}
