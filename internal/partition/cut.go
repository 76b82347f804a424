package partition

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"slices"

	"github.com/terrace/terrace/internal/recordbatch"
)

// errCut is why a copy is loaded again after its end was moved.
var errCut = errors.New("the copy's end was moved to follow its primary")

// A Cut takes a copy back to where it diverged from its primary. Nothing changes until Commit,
// which is one transaction. It is for one goroutine.
type Cut struct {
	// The offsets in [At, End) go. From is lower where a transaction is open at At, whose records
	// the primary aborts.
	From, At, End int64
	// Writer is the same each time that this tail is cut, and only then.
	Writer Writer

	intake *Intake
	state  logState // At At.
}

// PlanCut seals the copy, and works out its state as of an offset, for which it reads up to a segment.
func (in *Intake) PlanCut(ctx context.Context, offset int64) (*Cut, error) {
	p := in.p
	end, err := in.seal(ctx)
	if err != nil {
		return nil, err
	}
	if offset < 0 || offset >= end {
		return nil, fmt.Errorf("%w: a copy that ends at %d cannot be cut at %d", ErrOutOfPlace, end, offset)
	}
	c := &Cut{At: offset, End: end, intake: in, state: newLogState()}
	p.mu.Lock()
	start, last := p.chain.Start, p.state.reigns(end, 1, p.Settings().Self)
	from := offset
	if offset > start {
		s := p.chain.segments[p.chain.indexFrom(offset-1)]
		from, c.At = max(start, min(s.OpenFrom, s.Base)), s.Base
	}
	p.mu.Unlock()
	if err := c.replay(ctx, from, offset); err != nil {
		return nil, err
	}
	c.From = max(start, c.state.lastStable(c.At))
	hash := fnv.New64a()
	fmt.Fprint(hash, p.id, offset, end, last)
	c.Writer = Writer{Cluster: p.Settings().Self.Cluster, Log: hash.Sum64()}
	return c, nil
}

// seal returns the end of a copy, once all that the intake has appended is in sealed segments.
func (in *Intake) seal(ctx context.Context) (end int64, err error) {
	p := in.p
	var refusal error
	err = p.await(ctx, func() bool {
		refusal = in.check()
		return refusal != nil || in.queued == in.written && p.end == p.state.next
	})
	if err = cmp.Or(err, refusal); err != nil {
		return 0, err
	}
	if !in.source.Mirror {
		return 0, fmt.Errorf("%w: only a copy's end can be moved", ErrOutOfPlace)
	}
	return p.sealNow(ctx)
}

// replay applies the whole batches in [from, to), and moves At to the end of the last.
func (c *Cut) replay(ctx context.Context, from, to int64) error {
	for from < to {
		batches, _, err := c.intake.p.Read(ctx, from, Limit{Bytes: scanBytes, AtLeastOne: true})
		if err != nil {
			return err
		}
		for _, batch := range batches {
			if from = batch.LastOffset() + 1; from > to {
				break
			}
			c.state.apply(headerOf(batch), nowMs())
			c.At = max(c.At, from)
		}
	}
	c.state.settle(c.At)
	return nil
}

// Read returns, from an offset on, the records that the cut takes away and that were not aborted.
// The batches are shared, and there may be none before next.
func (c *Cut) Read(ctx context.Context, offset int64) (lost []recordbatch.Batch, next int64, err error) {
	var aborted []AbortedTxn
	batches, _, err := c.intake.p.Read(ctx, max(offset, c.From), Limit{Bytes: scanBytes, AtLeastOne: true, Aborted: &aborted})
	if err != nil || len(batches) == 0 {
		return nil, c.End, err
	}
	aborts := newAbortIndex(aborted)
	for _, batch := range batches {
		known := c.state.producers.byID[batch.ProducerID()]
		open := batch.IsTransactional() && known != nil && known.inTxn() && known.txnFirst <= batch.BaseOffset()
		if (open || batch.LastOffset() >= c.At) && aborts.shows(batch) {
			lost = append(lost, batch)
		}
	}
	return lost, batches[len(batches)-1].LastOffset() + 1, nil
}

// Commit drops the tail. The partition then stops, and its successor has the shorter log.
func (c *Cut) Commit(ctx context.Context) error {
	p := c.intake.p
	for _, l := range []contextLock{p.rewriteLock, p.archiveLock} {
		if err := l.lock(ctx); err != nil {
			return err
		}
		defer l.unlock()
	}
	p.mu.Lock()
	at, state := c.At, c.state
	if p.chain.Compacted > c.state.lastStable(at) && len(p.chain.segments) > 0 {
		// Records before the cut may have been removed in favour of those after it, so all is copied again.
		at = min(at, p.chain.segments[0].Base)
	}
	var straddling []segment
	if at <= p.chain.Start {
		state = newLogState()
	} else if s := p.chain.segments[p.chain.indexFrom(at-1)]; s.End > at {
		straddling = []segment{s}
	}
	state.inherit(&p.state, at)
	p.mu.Unlock()

	var ch change
	if straddling != nil {
		defer p.upkeep.chain.wake()
		defer p.setRewriting(nil)
		piece, err := p.rewriteBelow(ctx, straddling, at)
		if err != nil {
			return fmt.Errorf("keep offsets %d to %d: %w", piece.Base, at, err)
		}
		ch.replace(straddling, piece)
	}
	return c.intake.moveEnd(ctx, c.End, &state, ch, func(h *head) bool {
		h.Start = min(h.Start, at)
		h.Purged, h.Compacted = min(h.Purged, at), min(h.Compacted, at)
		h.Exported.Done, h.Exported.Pending = min(h.Exported.Done, c.At), min(h.Exported.Pending, c.At)
		return straddling == nil || p.holds(straddling)
	})
}

// inherit completes a state that has seen only the last batches below an offset, from that of the whole log.
func (s *logState) inherit(whole *logState, at int64) {
	s.next, s.largestBytes, s.epochs = at, whole.largestBytes, slices.Clone(whole.epochs)
	s.emptyOpen()
	s.dropEpochsFrom(at)
	for _, known := range s.producers.byID {
		known.txnCopied = true
	}
	for id, known := range whole.producers.byID {
		untouched := !known.inTxn() && known.markerEnd <= at && (known.count == 0 || known.batches[known.count-1].baseOffset < at)
		if untouched && s.producers.byID[id] == nil {
			*s.producers.add(id) = *known
		}
	}
	// A copy has each origin's offsets as they are there.
	s.replicaState = replicaState{foreignOffsets: min(whole.foreignOffsets, at)}
	for i, e := range s.epochs {
		end := at
		if i+1 < len(s.epochs) {
			end = s.epochs[i+1].offset
		}
		mark := originMark{writer: e.writer, epoch: e.epoch, next: end, held: end}
		switch m := s.origin(e.writer.Cluster); {
		case e.writer.Cluster == 0:
			s.ownEnd = end
		case m != nil:
			*m = mark
		case len(s.origins) < maxOrigins:
			s.origins = append(s.origins, mark)
		}
	}
}

// rewriteBelow writes the part of a segment that lies below an offset to a ledger, which is marked
// dead. It is not offloaded here, because a transaction may be open in it again.
func (p *Partition) rewriteBelow(ctx context.Context, group []segment, end int64) (segment, error) {
	ps := &pass{Partition: p, merging: true}
	out := ps.newRewrite(group)
	out.End, out.Clean, out.OffloadedMs = end, min(group[0].Clean, end), 0
	var err error
	if out.aborted, err = p.Aborted(ctx, out.Base, end); err == nil {
		out.Aborts = len(out.ownAborts())
		_, err = ps.writeLedger(ctx, out)
	}
	return out.segment, err
}

// Restart moves a copy's start and end up to an offset, because its primary no longer has what
// lies between. Those reigns lead there. The partition then stops, as after a Cut.
func (in *Intake) Restart(ctx context.Context, offset int64, reigns []Reign) error {
	end, err := in.seal(ctx)
	if err != nil {
		return err
	}
	if offset <= end || offset > maxOffset || len(reigns) > MaxReigns {
		return fmt.Errorf("%w: a copy that ends at %d cannot go on at %d", ErrOutOfPlace, end, offset)
	}
	whole, last := newLogState(), Reign{Epoch: -1, Offset: -1}
	for _, r := range reigns {
		if r.Cluster == 0 || r.Epoch <= last.Epoch || r.Epoch > in.source.Epoch || r.Offset <= last.Offset {
			return fmt.Errorf("%w: epoch %d at offset %d cannot follow epoch %d at %d", ErrOutOfPlace, r.Epoch, r.Offset, last.Epoch, last.Offset)
		}
		whole.epochs, last = append(whole.epochs, epochStart{r.Epoch, r.Offset, r.Writer}), r
	}
	state := newLogState() // What producers did in the gap is unknown.
	state.inherit(&whole, offset)
	return in.moveEnd(ctx, end, &state, change{}, func(h *head) bool {
		h.Start = offset
		return true
	})
}

// moveEnd gives a copy, which is sealed up to end, another end and state in one transaction. Edit
// completes the head, or reports that the change no longer fits. Segments beyond the new end are
// left for the next load to drop.
func (in *Intake) moveEnd(ctx context.Context, end int64, state *logState, ch change, edit func(*head) bool) error {
	p := in.p
	if err := p.chainLock.lock(ctx); err != nil {
		return err
	}
	defer p.chainLock.unlock()
	if err := p.saveState(ctx, &ch, state.encode()); err != nil {
		return err
	}
	ch.head = p.chain.head
	if ch.head.Open != 0 {
		ch.mark = append(ch.mark, dead{Ledger: ch.head.Open})
	}
	ch.head.SealedEnd, ch.head.OpenFrom, ch.head.Origins = state.next, state.lastStable(state.next), state.waypoint().text()
	ch.head.Open, ch.head.OpenedMs = 0, 0
	fits := edit(&ch.head)

	p.mu.Lock()
	err := in.check()
	if err == nil && (!fits || p.state.next != end) {
		err = errSuperseded
	}
	p.cutting = p.cutting || err == nil
	p.mu.Unlock()
	if err != nil {
		return err
	}
	// The change is not applied in memory, so whatever this partition still tries conflicts.
	_, err = p.manager.store.Commit(ctx, p.txn(ch))
	p.reload(errCut)
	return err
}

// dropBeyondEnd finishes a cut. The caller holds chainLock.
func (p *Partition) dropBeyondEnd() error {
	for {
		ch := change{head: p.chain.head}
		for _, list := range [][]segment{p.chain.segments, p.chain.kept} {
			for i := len(list) - 1; i >= 0 && list[i].End > ch.head.SealedEnd && len(ch.drop) < segmentsPerChange; i-- {
				ch.drop, ch.mark = append(ch.drop, list[i]), append(ch.mark, list[i].remains()...)
			}
		}
		if len(ch.drop) == 0 {
			return nil
		}
		if err := p.commit(p.ctx, ch); err != nil {
			return err
		}
	}
}
