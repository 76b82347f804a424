package partition

import (
	"math"
	"time"
)

const (
	never = math.MaxInt64
	// segmentsPerChange keeps a change within one transaction: a segment takes up to three operations.
	segmentsPerChange = 16
	// retentionGrace keeps records that arrive with old timestamps for as long as Kafka's
	// retention check would at most. Otherwise each such batch would cost a ledger.
	retentionGrace = 5 * time.Minute
	// sizeCheckMs is how often a growing partition is measured against its size limit.
	sizeCheckMs = 1000
)

// rules are the settings that decide a segment's fate. A duration of math.MaxInt64 is unlimited.
type rules struct {
	ledgerMaxAge   time.Duration
	retentionTime  time.Duration
	retentionBytes int64
	// offloads is false when the namespace has no store. Copies that are already archived still
	// lose their ledger after the deletion lag.
	offloads        bool
	offloadAfterAge time.Duration
	// offloadThroughMs offloads what was sealed by then, because the namespace holds too much.
	offloadThroughMs int64
	deletionLag      time.Duration
	// unstable is how many of the newest offsets await the end of a transaction. An object lists
	// its aborted transactions, so none of those is offloaded.
	unstable int64
	// keep is how long objects outlive their retention, but none outlives maxTime.
	keep, maxTime time.Duration
}

// plan is what a partition's segments need now. It is decided without I/O.
type plan struct {
	seal   bool      // Seal the open ledger.
	expire []segment // Drop these, the oldest.
	retire []segment // Drop these likewise, but keep their objects.
	forget []segment // Delete these kept objects.
	merge  []segment // Make one of these.
	free   []segment // Delete the ledgers of these.
	upload []segment // Offload these.
	nextMs int64     // When time alone next changes the plan.

	compaction compactionPlan
	settledMs  int64 // No tombstone or marker with a later horizon may go yet.
}

// changes counts the segments that the plan changes in the chain.
func (pl *plan) changes() int { return len(pl.expire) + len(pl.retire) + len(pl.forget) + len(pl.free) }

// due reports whether a span has passed since a time, and otherwise notes when it will have.
func (pl *plan) due(sinceMs int64, span time.Duration, nowMs int64) bool {
	if span == math.MaxInt64 || sinceMs > never-span.Milliseconds() {
		return false
	}
	atMs := sinceMs + span.Milliseconds()
	if atMs > nowMs {
		pl.nextMs = min(pl.nextMs, atMs)
	}
	return atMs <= nowMs
}

// decide plans for a chain and its open ledger, whose Ledger is zero if there is none.
func (r rules) decide(c *chain, open segment, nowMs int64) plan {
	pl := plan{nextMs: never}
	totalBytes := open.Bytes
	for _, s := range c.segments {
		totalBytes += s.Bytes
	}

	// As in Kafka, only whole segments go, only from the front, and by size only while at least
	// the limit remains.
	expired := func(s segment) bool {
		return s.End <= c.Start || totalBytes-s.Bytes >= r.retentionBytes || pl.due(s.SealedMs, r.maxTime, nowMs) ||
			pl.due(s.newestMs(), r.retentionTime, nowMs) && pl.due(s.SealedMs, min(r.retentionTime, retentionGrace), nowMs)
	}
	// The rest begins before the live segments where one that is to be kept awaits its offload.
	live, rest := c.segments, c.segments
	for ; len(live) > 0 && expired(live[0]); live = live[1:] {
		s := live[0]
		totalBytes -= s.Bytes
		keep := r.keeps(&pl, c, s, nowMs)
		if len(rest) > len(live) || keep && !s.archived() {
			continue
		}
		switch rest = rest[1:]; {
		case pl.changes() == segmentsPerChange:
		case keep:
			pl.retire = append(pl.retire, s)
		default:
			pl.expire = append(pl.expire, s)
		}
	}
	r.forgetKept(&pl, c, nowMs)

	for i, s := range rest {
		switch {
		case s.hot() && s.archived():
			if pl.due(s.OffloadedMs, r.deletionLag, nowMs) && pl.changes() < segmentsPerChange {
				pl.free = append(pl.free, s)
			}
		case s.hot() && r.offloads && (r.unstable == 0 || s.End <= open.End-r.unstable):
			if i < len(rest)-len(live) || s.SealedMs <= r.offloadThroughMs || pl.due(s.SealedMs, r.offloadAfterAge, nowMs) {
				pl.upload = append(pl.upload, s)
			}
		}
	}

	if open.hot() {
		open.SealedMs = c.OpenedMs
		pl.seal = pl.due(c.OpenedMs, r.ledgerMaxAge, nowMs) || len(live) == 0 && open.End > open.Base && expired(open)
		// Nothing wakes the upkeep when the ledger's first batch is confirmed, and so can expire, or when
		// its growth pushes the oldest segment past the size limit.
		if open.Bytes > 0 && open.End == open.Base || r.retentionBytes != never && len(live) > 0 {
			pl.nextMs = min(pl.nextMs, nowMs+sizeCheckMs)
		}
	}
	return pl
}
