package partition

import (
	"slices"
	"sort"
	"time"

	"github.com/terrace/terrace/tenancy"
)

const (
	usPerMs = 1000
	// maxMarks bounds what a surveyor remembers of one partition.
	maxMarks = 64
	// skipGrains is how many steps of skipping a backlog quota is divided into.
	skipGrains = 32
)

// point is a place in a partition: so many bytes come before the offset, and were appended by then.
type point struct{ offset, bytes, us int64 }

// timeline is points of which no field falls. Between two, records are taken to be alike.
type timeline []point

// to extends the timeline.
func (t timeline) to(p point) timeline {
	if len(t) > 0 {
		last := t[len(t)-1]
		p = point{max(p.offset, last.offset), max(p.bytes, last.bytes), max(p.us, last.us)}
	}
	return append(t, p)
}

func byOffset(p point) int64 { return p.offset }
func byBytes(p point) int64  { return p.bytes }
func byTime(p point) int64   { return p.us }

// at returns the last point at which a field has a value, or the nearer end. The timeline is not empty.
func (t timeline) at(field func(point) int64, value int64) point {
	i := sort.Search(len(t), func(i int) bool { return field(t[i]) > value })
	if i == 0 || i == len(t) {
		return t[max(i-1, 0)]
	}
	a, b := t[i-1], t[i]
	part := float64(value-field(a)) / float64(field(b)-field(a))
	between := func(from, to int64) int64 { return from + int64(part*float64(to-from)+0.5) }
	return point{between(a.offset, b.offset), between(a.bytes, b.bytes), between(a.us, b.us)}
}

// mark is a point that a survey saw, with bytes counted from the ledger that begins at base.
type mark struct {
	point
	base int64
}

// trail is what a surveyor remembers of a partition that groups read. The chain tells sizes and
// times only for whole segments, and the marks tell them in between.
type trail struct {
	marks  []mark
	seenUs int64 // When the last mark was last found to be the end.
	// skipped is where evicting has moved the groups to. A running consumer commits its own
	// position again, which must not bring the skipped records back as backlog.
	skipped int64
}

// measure adds a partition's backlog to a holding. The caller holds p.mu.
func (tr *trail) measure(h *Holding, p *Partition, settings *Settings, cursor int64, now time.Time) {
	policy := &settings.Namespace.Policy
	skips := policy.BacklogAction == tenancy.Evict && settings.evictable() && LimitsBacklog(settings.Namespace)
	if !skips {
		tr.skipped = 0
	}
	cursor = max(cursor, p.chain.Start, tr.skipped)
	tr.note(mark{point{p.state.next, p.state.openBytes, now.UnixMicro()}, p.chain.SealedEnd}, cursor)

	line := tr.timeline(p, cursor)
	from, end := line.at(byOffset, cursor), line[len(line)-1]
	if policy.BacklogTTL != tenancy.Unlimited {
		if young := line.at(byTime, now.Add(-policy.BacklogTTL).UnixMicro()); young.bytes > from.bytes {
			from = young
		}
	}
	h.BacklogBytes += end.bytes - from.bytes
	if !skips {
		return
	}
	grain := max(1, min(policy.Quotas.BacklogBytes, policy.TenantQuotas.BacklogBytes)/skipGrains, (end.bytes-from.bytes)/maxSlices)
	for bytes := from.bytes; bytes < end.bytes; bytes += grain {
		step := min(grain, end.bytes-bytes)
		h.OldestBacklog = append(h.OldestBacklog, Slice{line.at(byBytes, bytes+step-1).us + 1, step})
	}
}

// note adds a mark if the partition has grown. It forgets the marks that the cursor is well past,
// and then the one that tells least.
func (tr *trail) note(m mark, cursor int64) {
	if n := len(tr.marks); m.bytes > 0 && (n == 0 || tr.marks[n-1].offset < m.offset) {
		if n > 0 && tr.marks[n-1].us < tr.seenUs {
			// Without the end of a quiet spell, the new records would seem to be spread over it.
			tr.marks = append(tr.marks, tr.marks[n-1])
			tr.marks[n].us = tr.seenUs
		}
		tr.marks = append(tr.marks, m)
	}
	tr.seenUs = m.us
	for len(tr.marks) > 1 && tr.marks[1].offset <= cursor {
		tr.marks = slices.Delete(tr.marks, 0, 1)
	}
	for len(tr.marks) > maxMarks {
		gap := func(i int) int64 { return tr.marks[i+1].offset - tr.marks[i-1].offset }
		least := 1
		for i := 2; i < len(tr.marks)-1; i++ {
			if gap(i) < gap(least) {
				least = i
			}
		}
		tr.marks = slices.Delete(tr.marks, least, least+1)
	}
}

// timeline runs from the segment that holds an offset to the end. The caller holds p.mu.
func (tr *trail) timeline(p *Partition, from int64) (line timeline) {
	open := segment{Base: p.chain.SealedEnd, End: p.state.next, Bytes: p.state.openBytes, OpenedMs: p.chain.OpenedMs, SealedMs: nowMs()}
	var before int64
	marks := tr.marks
	for _, s := range append(slices.Clip(p.chain.segments[p.chain.indexFrom(from):]), open) {
		openedMs := s.OpenedMs
		if openedMs == 0 {
			openedMs = s.SealedMs
		}
		line = line.to(point{s.Base, before, openedMs * usPerMs})
		for ; len(marks) > 0 && marks[0].offset <= s.End; marks = marks[1:] {
			if m := marks[0]; m.base == s.Base && m.bytes <= s.Bytes && s.Clean == 0 {
				line = line.to(point{m.offset, before + m.bytes, m.us})
			}
		}
		before += s.Bytes
		line = line.to(point{s.End, before, s.SealedMs * usPerMs})
	}
	return line
}

// Skip has move advance a namespace's groups past the records that were appended by a time. If it
// succeeds, those records are no longer backlog.
func (s *Surveyor) Skip(namespace tenancy.NamespaceID, throughUs int64, move func(to Cursors) error) error {
	to := Cursors{}
	for p, tr := range s.trails {
		if settings := p.Settings(); settings.Topic.Namespace != namespace || !settings.evictable() {
			continue
		}
		p.mu.Lock()
		from := max(tr.skipped, p.chain.Start)
		if offset := min(tr.timeline(p, from).at(byTime, throughUs).offset, p.end); offset > from {
			to.Lower(p.id, offset)
		}
		p.mu.Unlock()
	}
	if len(to) == 0 {
		return nil
	}
	if err := move(to); err != nil {
		return err
	}
	for p, tr := range s.trails {
		tr.skipped = max(tr.skipped, to.of(p.id))
	}
	return nil
}
