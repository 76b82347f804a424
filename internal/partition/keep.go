package partition

import "time"

// With offload.keep, retention moves a segment's object from the chain's segments to its kept
// ones. Consumers no longer reach it there, but readers of the bucket do.

// Only whole segments are deleted. So under retention.max-time a ledger stays open for ttlLedgerAge
// at most, and merging adds ttlMergeSpan at most, without which segments would grow with time.
const (
	ttlLedgerAge = 4 * time.Hour
	ttlMergeSpan = time.Hour
)

// keepRules completes the rules with offload.keep and retention.max-time.
func (s *Settings) keepRules(r rules) rules {
	policy := &s.Namespace.Policy
	r.keep, r.maxTime = policy.OffloadKeep, never
	if policy.RetentionMaxTime > 0 && !s.Topic.Internal {
		r.maxTime = policy.RetentionMaxTime
	}
	if r.maxTime != never {
		r.ledgerMaxAge = min(r.ledgerMaxAge, ttlLedgerAge)
	}
	if s.Namespace.Name == "" {
		r.keep = never // The namespace has yet to reach this broker.
	}
	return r
}

func (s segment) isKept() bool { return s.DroppedMs != 0 }

// newestMs is the time that retention goes by.
func (s segment) newestMs() int64 {
	if s.MaxTimeMs < 0 {
		return s.SealedMs
	}
	return s.MaxTimeMs
}

// writtenMs is the time that retention.max-time goes by, which no timestamp can put off.
func (s segment) writtenMs() int64 { return min(s.newestMs(), s.SealedMs) }

// room is how long merging may put off the deletion of a record.
func (r rules) room() time.Duration {
	if r.maxTime == never {
		return never
	}
	return max(ttlMergeSpan, max(0, r.maxTime-r.retentionTime)-r.keep)
}

// keeps reports whether a segment that has expired belongs in the bucket all the same.
func (r rules) keeps(pl *plan, c *chain, s segment, nowMs int64) bool {
	return r.keep > 0 && s.End > c.Purged && (s.archived() || r.offloads) && !pl.due(s.writtenMs(), r.maxTime, nowMs)
}

// forgetKept plans the deletion of the oldest kept objects.
func (r rules) forgetKept(pl *plan, c *chain, nowMs int64) {
	over := func(sinceMs int64, span time.Duration) bool { return pl.due(sinceMs, span, nowMs) }
	for _, s := range c.kept {
		if pl.changes() == segmentsPerChange || s.End > c.Purged && !over(s.DroppedMs, r.keep) && !over(s.writtenMs(), r.maxTime) {
			return
		}
		pl.forget = append(pl.forget, s)
	}
}

// retire drops the oldest segments from the partition, and keeps their objects.
func (ch *change) retire(segments []segment, nowMs int64) {
	for _, s := range segments {
		ch.drop = append(ch.drop, s)
		ch.head.Start = max(ch.head.Start, s.End)
		if s.hot() {
			ch.mark = append(ch.mark, dead{Ledger: s.Ledger})
		}
		s.Ledger, s.DroppedMs = 0, nowMs
		ch.put = append(ch.put, s)
	}
}

// archiveStart is the first offset that readers of the bucket may show.
func (c *chain) archiveStart() int64 {
	if len(c.kept) == 0 {
		return c.Start
	}
	return max(c.Purged, c.kept[0].Base)
}
