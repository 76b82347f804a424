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
}

// plan is what a partition's segments need now. It is decided without I/O.
type plan struct {
	seal   bool      // Seal the open ledger.
	expire []segment // Drop these, the oldest.
	free   []segment // Delete the ledgers of these.
	upload []segment // Offload these.
	nextMs int64     // When time alone next changes the plan.

	compaction compactionPlan
}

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
		newestMs := s.MaxTimeMs
		if newestMs < 0 {
			newestMs = s.SealedMs
		}
		return s.End <= c.Start || totalBytes-s.Bytes >= r.retentionBytes ||
			pl.due(newestMs, r.retentionTime, nowMs) && pl.due(s.SealedMs, min(r.retentionTime, retentionGrace), nowMs)
	}
	kept := c.segments
	for len(kept) > 0 && expired(kept[0]) {
		if len(pl.expire) < segmentsPerChange {
			pl.expire = append(pl.expire, kept[0])
		}
		totalBytes -= kept[0].Bytes
		kept = kept[1:]
	}

	for _, s := range kept {
		switch {
		case s.hot() && s.archived():
			if pl.due(s.OffloadedMs, r.deletionLag, nowMs) && len(pl.expire)+len(pl.free) < segmentsPerChange {
				pl.free = append(pl.free, s)
			}
		case s.hot() && r.offloads && (r.unstable == 0 || s.End <= open.End-r.unstable):
			if s.SealedMs <= r.offloadThroughMs || pl.due(s.SealedMs, r.offloadAfterAge, nowMs) {
				pl.upload = append(pl.upload, s)
			}
		}
	}

	if open.hot() {
		open.SealedMs = c.OpenedMs
		pl.seal = pl.due(c.OpenedMs, r.ledgerMaxAge, nowMs) || len(kept) == 0 && open.End > open.Base && expired(open)
		// The open ledger's growth can push the oldest segment past the size limit.
		if r.retentionBytes != never {
			pl.nextMs = min(pl.nextMs, nowMs+sizeCheckMs)
		}
	}
	return pl
}
