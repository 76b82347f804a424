package partition

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/offload"
)

const (
	// compactionBytesPerSecond bounds what a broker reads for compaction, and so what it writes.
	compactionBytesPerSecond = 64 << 20
	compactionBurstBytes     = 4 * scanBytes
	// restPerFailure is how many times as long as a failed pass took its partition then rests, so
	// that a damaged segment does not have all before it read without end.
	restPerFailure = 4
)

// errSuperseded means that retention, offload or a setting overtook a rewrite.
var errSuperseded = errors.New("the segments changed while they were compacted")

// pass is one round of compaction. It replaces segments strictly from the front, so wherever it
// stops, these hold:
//
//   - No key has two records below the last segment's Clean. So a tombstone there hides nothing.
//   - A segment has lost its list of aborts only if no segment up to it has aborted records.
//   - Each segment's last batch ends where the segment does, if need be with no records. So a
//     read in a gap always finds a batch, and a segment that ends early is still damage.
type pass struct {
	*Partition
	compactionPlan
	rules   compactionRules
	cleaner cleaner
	merging bool // It only merges a group, and removes nothing.
	// settledMs is the latest horizon that may count as passed.
	settledMs int64
}

// tendCompaction makes one pass, or one merge. Each change that it makes wakes the chain's upkeep, which calls
// for it again if more is left.
func (p *Partition) tendCompaction(ctx context.Context) error {
	if p.doomed || !p.isLoaded() {
		return nil
	}
	if err := p.rewriteLock.lock(ctx); err != nil {
		return err
	}
	defer p.rewriteLock.unlock()
	pl := p.plan()
	if pl.merge != nil {
		return p.merge(ctx, pl.merge)
	}
	ps := &pass{Partition: p, compactionPlan: pl.compaction, rules: p.Settings().compactionRules(), settledMs: pl.settledMs}
	if !ps.due {
		return nil
	}
	beganMs := nowMs()
	if beganMs < p.restUntilMs {
		p.upkeep.compaction.schedule(p.restUntilMs)
		return nil
	}
	err := ps.run(ctx)
	if err != nil {
		p.restUntilMs = nowMs() + restPerFailure*(nowMs()-beganMs)
	}
	return err
}

// checkLastRewrite keeps what is down from being tried again and again, since each attempt leaves a mark.
func (ps *pass) checkLastRewrite() error {
	if slices.ContainsFunc(ps.garbage(), func(d dead) bool { return slices.Contains(ps.failedRewrite, d) }) {
		return errors.New("what the last failed rewrite wrote has yet to be deleted")
	}
	return nil
}

func (ps *pass) run(ctx context.Context) error {
	if err := ps.checkLastRewrite(); err != nil {
		return err
	}
	offsets, err := ps.Offsets()
	if err != nil {
		return err
	}
	var self uint32
	if settings := ps.Settings(); settings.Role == RoleActive {
		self = settings.Self.Cluster
	}
	ps.cleaner = cleaner{
		keys: newKeyMap(ps.dirtyEnd-ps.dirtyFrom, ps.manager.keyMapBytes, self != 0), self: self,
		start: offsets.Start, mapped: ps.dirtyEnd, withData: map[int64]bool{},
	}
	if err := ps.walk(ctx, ps.dirtyFrom, func(segments []segment) []segment { return segments[:1] }, ps.learn); err != nil {
		return fmt.Errorf("read keys: %w", err)
	}
	return ps.walk(ctx, offsets.Start, ps.rules.group, ps.compact)
}

// walk does a step for each group of segments from an offset up to where the keys are mapped. It
// takes each from the chain as that is by then, and again if it changes during the step.
func (ps *pass) walk(ctx context.Context, from int64, pick func([]segment) []segment, step func(context.Context, []segment) error) error {
	for ctx.Err() == nil && ps.Settings().Compact {
		ps.mu.Lock()
		ahead := ps.chain.segments[ps.chain.indexFrom(from):]
		ahead = slices.Clone(ahead[:min(len(ahead), segmentsPerChange)])
		ps.mu.Unlock()
		if ahead = slices.DeleteFunc(ahead, func(s segment) bool { return s.Base >= ps.cleaner.mapped }); len(ahead) == 0 {
			return nil
		}
		group := pick(ahead)
		end := group[len(group)-1].End
		switch err := step(ctx, group); {
		case err == nil:
			from = end
		case !errors.Is(err, errSuperseded) && ps.holds(group):
			return fmt.Errorf("compact offsets %d to %d: %w", group[0].Base, end, err)
		}
	}
	return ctx.Err()
}

// holds reports whether the chain still has these very segments.
func (p *Partition) holds(group []segment) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	list, i, _ := p.chain.placeOf(group[0])
	from := (*list)[i:]
	return slices.Equal(from[:min(len(from), len(group))], group)
}

func (ps *pass) learn(ctx context.Context, group []segment) error {
	in, err := ps.scan(ctx, group[0], max(group[0].Base, ps.dirtyFrom))
	for err == nil && in.next < min(in.End, ps.cleaner.mapped) {
		var batches []recordbatch.Batch
		batches, err = ps.read(ctx, in)
		for i, batch := range batches {
			if err == nil && batch.BaseOffset() < ps.cleaner.mapped && !in.aborted.covers(batch) {
				err = ps.cleaner.learn(batch, in.origins[i].Cluster, ps.dirtyFrom)
			}
		}
	}
	return err
}

// compact replaces a group of segments with one.
func (ps *pass) compact(ctx context.Context, group []segment) error {
	out := ps.newRewrite(group)
	if len(group) == 1 {
		s := group[0]
		if ps.dirtyFrom == ps.dirtyEnd && (s.HorizonMs == 0 || s.HorizonMs > min(out.nowMs, ps.settledMs)) {
			ps.cleaner.unsure = true
			return nil
		}
		// A segment that loses nothing keeps its ledger and its object.
		for !out.changed && !out.done() {
			if _, err := out.next(ctx); err != nil {
				return err
			}
		}
		if !out.changed {
			out.Ledger, out.Replicas, out.Object = s.Ledger, s.Replicas, s.Object
			return ps.adoptRewrite(ctx, out)
		}
		out = ps.newRewrite(group)
	}
	return ps.store(ctx, out)
}

// segmentScan is a place in a segment.
type segmentScan struct {
	segment
	aborted  abortIndex
	origins  []offload.Origin // Of the batches that were last read.
	next     int64
	whole    bool // It began at the base.
	read     int64
	vanished bool // Its ledger has, so what was read stands in for it.
}

func (ps *pass) scan(ctx context.Context, s segment, from int64) (_ *segmentScan, err error) {
	var aborted []AbortedTxn
	if !ps.merging {
		aborted, err = ps.Aborted(ctx, s.Base, s.End)
	}
	return &segmentScan{segment: s, aborted: newAbortIndex(aborted), next: from, whole: from == s.Base}, err
}

// read returns a scan's next batches. It fails on a segment that is not all there, because that is
// deleted on the strength of what was read.
func (ps *pass) read(ctx context.Context, in *segmentScan) ([]recordbatch.Batch, error) {
	in.origins = in.origins[:0]
	batches, vanished, err := ps.readOrPassOver(ctx, source{segment: in.segment}, in.next, scanBytes, &in.origins)
	if err != nil {
		return nil, err
	}
	size := int(sizeOf(batches))
	in.next, in.read = batches[len(batches)-1].LastOffset()+1, in.read+int64(size)
	if in.vanished = vanished; !vanished && in.whole && in.next >= in.End && in.read != in.Bytes {
		return nil, fmt.Errorf("the segment at offset %d holds %d bytes of batches, and should hold %d", in.Base, in.read, in.Bytes)
	}
	for ; size > 0 && err == nil; size -= compactionBurstBytes {
		err = ps.manager.compactionRate.WaitN(ctx, min(size, compactionBurstBytes))
	}
	return batches, err
}

// rewrite streams what is left of a group, and describes that in its segment.
type rewrite struct {
	segment
	pass    *pass
	cleaner cleaner // The pass takes it over once the chain has the segment.
	nowMs   int64
	group   []segment
	unread  []segment
	in      *segmentScan // Of unread[0], once that is begun.
	changed bool
	aborted []AbortedTxn // Those that overlap it. Only a merge leaves any.
}

func (ps *pass) newRewrite(group []segment) *rewrite {
	return &rewrite{
		segment: merged(group, ps.cleaner.mapped), pass: ps, cleaner: ps.cleaner.fork(), nowMs: nowMs(), group: group, unread: group,
	}
}

func (r *rewrite) done() bool { return len(r.unread) == 0 }

// source is an offload.Source.
func (r *rewrite) source(ctx context.Context) (entries []offload.Entry, err error) {
	for len(entries) == 0 && err == nil && !r.done() {
		entries, err = r.next(ctx)
	}
	return entries, err
}

// next cleans one read's worth of batches, of which none may be left.
func (r *rewrite) next(ctx context.Context) (entries []offload.Entry, err error) {
	if r.in == nil {
		if r.in, err = r.pass.scan(ctx, r.unread[0], r.unread[0].Base); err != nil {
			return nil, err
		}
		r.cleaner.enter(r.in.segment)
	}
	batches, err := r.pass.read(ctx, r.in)
	if err != nil {
		return nil, err
	}
	expiryMs, horizonMs := min(r.nowMs, r.pass.settledMs), r.nowMs+r.pass.rules.DeleteRetention.Milliseconds()
	for i, batch := range batches {
		if batch.LastOffset() >= r.End {
			break // Only a cut ends inside a segment.
		}
		var kept recordbatch.Batch
		if r.pass.merging {
			kept = batch
		} else if !r.in.aborted.covers(batch) {
			if kept, err = r.cleaner.clean(batch, r.in.origins[i].Cluster, r.in.segment, expiryMs, horizonMs); err != nil {
				return nil, fmt.Errorf("the batch at offset %d: %w", batch.BaseOffset(), err)
			}
		}
		if kept == nil && batch.LastOffset() == r.End-1 {
			kept = batch.Emptied()
		}
		if r.changed = r.changed || r.in.vanished || !bytes.Equal(kept, batch); kept != nil {
			r.count(kept)
			entries = append(entries, offload.Entry{Batch: kept, Origin: r.in.origins[i]})
		}
	}
	if r.in.next >= min(r.in.End, r.End) {
		r.in, r.unread = nil, r.unread[1:]
	}
	return entries, nil
}

func (r *rewrite) count(batch recordbatch.Batch) {
	r.Bytes += int64(len(batch))
	r.MaxTimeMs = max(r.MaxTimeMs, batch.MaxTimestamp())
	if ms := batch.DeleteHorizon(); ms != recordbatch.NoHorizon && (r.HorizonMs == 0 || ms < r.HorizonMs) {
		r.HorizonMs = ms
	}
}
