package partition

import (
	"cmp"
	"slices"
	"time"

	"github.com/terrace/terrace/tenancy"
)

const (
	// maxDirtySegments ends early sealing while that many segments await compaction. So a small
	// segment.ms costs etcd a few records at most, beyond what the operator's floor allows.
	maxDirtySegments = 8
	// maxMergeBytes keeps a large segment from being rewritten for the sake of a small neighbour.
	maxMergeBytes = 64 << 20
	// mergeWorthAPass is how many clean neighbours are merged even if there is nothing to remove.
	mergeWorthAPass = 4
	// A merged segment is as young as its youngest part, so one that kept growing would never expire
	// or be offloaded. Segments merge only within a period: a part of the retention time or, until
	// they are archived, the age for offloading.
	periodsPerRetention = 8
	minOffloadPeriod    = time.Minute
)

// compactionRules decide, without I/O, when a partition is compacted and in what pieces.
type compactionRules struct {
	tenancy.Compaction
	mergeBytes        int64
	period, hotPeriod time.Duration
}

func (s *Settings) compactionRules() compactionRules {
	general := s.keepRules(s.rules(0))
	r := compactionRules{
		Compaction: s.Compaction, mergeBytes: min(s.LedgerMaxBytes, maxMergeBytes),
		period: max(min(general.retentionTime/periodsPerRetention, general.room()/2), time.Millisecond),
	}
	if r.hotPeriod = r.period; general.offloads {
		r.hotPeriod = min(r.period, max(general.offloadAfterAge, minOffloadPeriod))
	}
	return r
}

func (s segment) dirty() bool { return s.Clean < s.End }

// compactionPlan is what a pass would cover now. Invariant: dirtyFrom <= dirtyEnd.
type compactionPlan struct {
	due bool
	// The keys in [dirtyFrom, dirtyEnd) have yet to be compared with those before them.
	dirtyFrom, dirtyEnd int64
}

// decide adds compaction to a plan, and the sealing of the open ledger for its sake.
func (r compactionRules) decide(pl *plan, c *chain, open segment, lastStable, nowMs int64) {
	segments := c.segments[c.indexFrom(c.Start):]
	clean, dirty := segments, segments[len(segments):]
	if i := slices.IndexFunc(segments, segment.dirty); i >= 0 {
		clean, dirty = segments[:i], segments[i:]
	}
	ready := dirty
	if i := slices.IndexFunc(dirty, func(s segment) bool { return s.End > lastStable || r.tooYoung(pl, s, nowMs) }); i >= 0 {
		ready = dirty[:i]
	}

	next := &pl.compaction
	next.dirtyEnd = c.Start
	for _, s := range clean {
		next.dirtyEnd = s.End
		switch {
		case s.HorizonMs == 0 || !pl.due(s.HorizonMs, 0, nowMs):
		case s.HorizonMs <= pl.settledMs:
			next.due = true
		default:
			pl.nextMs = min(pl.nextMs, nowMs+settleCheckMs)
		}
	}
	for rest := clean; len(rest) > 0 && !next.due; {
		n := len(r.group(rest))
		next.due, rest = n >= mergeWorthAPass, rest[n:]
	}
	next.dirtyFrom = next.dirtyEnd
	cleanBytes, readyBytes := bytesOf(clean), bytesOf(ready)
	if len(ready) > 0 {
		first := ready[0]
		unfinished := first.Clean > first.Base // The key map was full.
		if unfinished || r.dirtyEnough(cleanBytes, readyBytes) || pl.due(cmp.Or(first.OpenedMs, first.SealedMs), r.MaxLag, nowMs) {
			*next = compactionPlan{due: true, dirtyFrom: max(c.Start, first.Base, first.Clean), dirtyEnd: ready[len(ready)-1].End}
		}
	}

	if open.Bytes > 0 && pl.due(c.OpenedMs, r.SealAge, nowMs) {
		tipsRatio := len(ready) == len(dirty) && !next.due && r.dirtyEnough(cleanBytes, readyBytes+open.Bytes)
		pl.seal = pl.seal || len(dirty) < maxDirtySegments || tipsRatio
		pl.nextMs = min(pl.nextMs, nowMs+sizeCheckMs)
	}
}

// tooYoung goes by the records' timestamps, as Kafka does.
func (r compactionRules) tooYoung(pl *plan, s segment, nowMs int64) bool {
	return r.MinLag > 0 && !pl.due(s.newestMs(), r.MinLag, nowMs)
}

func (r compactionRules) dirtyEnough(cleanBytes, dirtyBytes int64) bool {
	return float64(dirtyBytes) > r.MinDirtyRatio*float64(cleanBytes+dirtyBytes)
}

// group picks the first segment, and the neighbours that are to become one with it.
func (r compactionRules) group(segments []segment) []segment {
	first, periodMs := segments[0], r.period.Milliseconds()
	if !first.archived() {
		periodMs = r.hotPeriod.Milliseconds()
	}
	segments = segments[:min(len(segments), segmentsPerChange)]
	for n, s := range segments[1:] {
		alike := s.tier() == first.tier() && s.Object.Store == first.Object.Store && s.SealedMs/periodMs == first.SealedMs/periodMs
		if !alike || bytesOf(segments[:n+2]) > r.mergeBytes {
			return segments[:n+1]
		}
	}
	return segments
}

func bytesOf(segments []segment) (bytes int64) {
	for _, s := range segments {
		bytes += s.Bytes
	}
	return bytes
}

// merged describes what takes the place of a group, apart from its contents and holders.
func merged(group []segment, mapped int64) segment {
	first, last := group[0], group[len(group)-1]
	return segment{
		Base: first.Base, End: last.End, OpenFrom: first.OpenFrom, Clean: min(last.End, mapped), MaxTimeMs: noTime,
		OpenedMs: first.OpenedMs, SealedMs: last.SealedMs, OffloadedMs: first.OffloadedMs, Origins: first.Origins,
	}
}

// replace puts one segment in the place of a group, whose holders it may have kept.
func (ch *change) replace(group []segment, with segment) {
	ch.put, ch.drop = []segment{with}, group[1:]
	if slices.Equal(with.holders(), group[0].holders()) {
		return
	}
	ch.unmark = with.holders()
	for _, s := range group {
		ch.mark = append(ch.mark, s.remains()...)
	}
}
