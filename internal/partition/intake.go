package partition

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/offload"
	"github.com/terrace/terrace/tenancy"
)

const (
	// copyEpochLift puts a copy's leader epoch above those that its primary may give out unheard.
	// Clients ignore a leader below an epoch that they have seen.
	copyEpochLift = 1000
	// primaryPatience is how long a copy that does not hear from its primary leaves retention to it.
	primaryPatience = time.Hour
)

var (
	errIntakeReplaced = errors.New("another stream has taken over")
	errIntakeClosed   = errors.New("the stream has ended")
)

// Source is another cluster's partition.
type Source struct {
	Cluster string
	// Mirror means active-passive. The rest is set only then.
	Mirror  bool
	Term    tenancy.Term
	Lineage cluster.TopicID
	Epoch   int32 // Its leader epoch.
}

// Position is what a partition durably has of a Source.
type Position struct {
	// End is the source's offset that comes next.
	End int64 `json:"end"`
	// Reigns are a copy's last ones. Otherwise there is at most one: that which wrote End-1.
	Reigns []Reign `json:"reigns,omitempty"`
	// Empty means that a copy has no record.
	Empty bool `json:"empty,omitempty"`
}

// An Intake appends what one other cluster sends, in order and with no hole: once an append has
// failed, so do all later ones. A partition has one for each cluster, and a new one ends the old.
type Intake struct {
	p      *Partition
	source Source
	aside  bool // It fills a topic that is not replicated.
	ctx    context.Context
	cancel context.CancelCauseFunc

	settledMs, heardMs, sourceEnd atomic.Int64

	// The rest is guarded by the partition's mu.
	queued, written int64 // Counts of appends.
	skip            *skip
	start, purged   int64 // The source's.
}

// skip moves an origin's mark past offsets that have nothing to copy, once so many appends are written.
type skip struct {
	to    Reign
	after int64
}

// copied is an append that another cluster sent.
type copied struct {
	intake *Intake
	writer Writer
	number int64
}

// checkSource says why a partition with these settings takes nothing from a source.
func (s *Settings) checkSource(source Source) error {
	switch {
	case s.Role == RoleNone || !slices.Contains(s.Remotes, source.Cluster):
		return fmt.Errorf("topic %s is not replicated between the two clusters", s.Topic.Name)
	case source.Mirror == (s.Role == RoleActive):
		return errors.New("the two clusters differ in geo.mode")
	case !source.Mirror:
	case s.Role != RoleCopy || s.Namespace.Geo().Primary != source.Cluster || s.Term() != source.Term:
		return errors.New("the two clusters differ on which is the primary")
	case s.Topic.Lineage() != source.Lineage:
		return fmt.Errorf("the two clusters have different topics called %s: delete one of them", s.Topic.Name)
	}
	return nil
}

// Receive returns an intake for a source. A copy may first need a new leader epoch, and then the
// error is ErrNotOwner: its successor will do.
func (p *Partition) Receive(ctx context.Context, source Source) (*Intake, Position, error) {
	if err := p.Settings().checkSource(source); err != nil {
		return nil, Position{}, err
	}
	if source.Mirror {
		if err := p.outrank(ctx, source.Epoch); err != nil {
			return nil, Position{}, err
		}
	}
	return p.openIntake(ctx, &Intake{p: p, source: source})
}

// ReceiveAside returns an intake for the records that a Cut of this cluster sets aside.
func (p *Partition) ReceiveAside(ctx context.Context, self string) (*Intake, Position, error) {
	if settings := p.Settings(); !settings.Local || settings.Topic.ReadOnly {
		return nil, Position{}, fmt.Errorf("topic %s exists, and does not have %s=false", settings.Topic.Name, tenancy.ConfigGeoReplicate)
	}
	return p.openIntake(ctx, &Intake{p: p, source: Source{Cluster: self}, aside: true})
}

// outrank makes sure that a copy's epoch is above its source's, and has written nothing. So a
// promotion needs no step of its own, and no epoch writes an offset twice, even after a cut.
func (p *Partition) outrank(ctx context.Context, sourceEpoch int32) error {
	var used bool
	if err := p.whenLoaded(ctx, func() { _, used = p.state.findEpoch(p.ownership.Epoch) }); err != nil {
		return err
	}
	above := p.ownership.Epoch
	if sourceEpoch >= above {
		above = max(sourceEpoch, sourceEpoch+copyEpochLift-1) // A sum that overflows is refused below.
	} else if !used {
		return nil
	}
	if err := p.manager.cluster.BumpEpoch(ctx, p.id, p.ownership, above); err != nil {
		return p.reloadIfOvertaken(err)
	}
	p.stop()
	return ErrNotOwner
}

func (p *Partition) openIntake(ctx context.Context, in *Intake) (*Intake, Position, error) {
	in.ctx, in.cancel = context.WithCancelCause(p.ctx)
	in.sourceEnd.Store(-1)
	in.heardMs.Store(nowMs())
	var (
		at      Position
		written int64
	)
	err := p.whenLoaded(ctx, func() {
		if old := p.intakes[in.source.Cluster]; old != nil {
			old.cancel(errIntakeReplaced)
		}
		if p.intakes == nil {
			p.intakes = map[string]*Intake{}
		}
		p.intakes[in.source.Cluster], written = in, p.state.next
		if in.source.Mirror {
			at = Position{End: written, Reigns: p.state.reigns(written, MaxReigns, p.Settings().Self), Empty: p.chain.Start == written}
		} else if m := p.state.origin(tenancy.OriginOf(in.source.Cluster)); m != nil {
			at = Position{End: m.next, Reigns: []Reign{{Writer: m.writer, Epoch: m.epoch}}}
		}
	})
	if err == nil {
		err = p.await(ctx, func() bool { return p.end >= written })
	}
	if err != nil {
		in.Close()
		return nil, Position{}, err
	}
	return in, at, nil
}

// Context ends with the intake, and its cause says why.
func (in *Intake) Context() context.Context { return in.ctx }

// Close refuses whatever the intake has yet to write.
func (in *Intake) Close() { in.cancel(errIntakeClosed) }

// check says why the intake may not write. The caller holds mu, so that no write follows a change
// of role that anyone has seen there.
func (in *Intake) check() error {
	switch {
	case in.p.stopped || in.p.cutting:
		return ErrNotOwner
	case in.ctx.Err() != nil:
		return context.Cause(in.ctx)
	case in.aside:
		return nil
	}
	return in.p.Settings().checkSource(in.source)
}

// Append is Partition.Append for a checked batch that has the source's offsets and epoch. A copy
// keeps those, and the rest of the batch. Elsewhere it gets new ones, and loses its producer.
// The caller bounds the memory of its appends: they take none from the local producers.
func (in *Intake) Append(batch recordbatch.Batch, writer Writer, done AppendObserver) {
	p, a := in.p, pendingAppend{batch: batch, class: bookie.ClassNormal, done: done, copied: &copied{intake: in, writer: writer}}
	if !in.source.Mirror {
		batch.ClearProducer()
	}
	p.traffic.count(batch)
	p.topic.namespacePending.copied.Add(a.memoryBytes())

	p.mu.Lock()
	a.copied.number = in.queued
	in.queued++
	pending := false
	if a.err = in.check(); a.err == nil {
		pending = p.submit(&a)
	}
	p.mu.Unlock()
	if !pending {
		p.answer(&a)
	}
}

// writeCopied is write for an intake's batch.
func (p *Partition) writeCopied(a *pendingAppend) bool {
	header, err := p.placeCopied(a.batch, a.copied)
	if a.err = err; err != nil {
		a.copied.intake.cancel(err)
		return false
	}
	p.send(a, header)
	a.copied.intake.written++
	a.copied.intake.applySkip()
	return true
}

func (p *Partition) placeCopied(batch recordbatch.Batch, c *copied) (header batchHeader, err error) {
	in, origin := c.intake, offload.Origin{Cluster: c.writer.Cluster, Offset: batch.LastOffset()}
	var changed bool
	switch err = in.check(); {
	case err != nil:
	case c.number != in.written:
		err = fmt.Errorf("%w: an earlier batch was refused", ErrUnavailable)
	case len(batch) > bookie.MaxPayloadBytes:
		err = errTooLarge
	case in.source.Mirror:
		p.orphanless = false
		if err = checkMirrored(batch, in.source.Epoch); err == nil {
			changed, err = p.state.meetMirrored(c.writer, headerOf(batch), p.Settings().Self)
		}
	case batch.IsControl() || c.writer.Cluster != tenancy.OriginOf(in.source.Cluster):
		err = fmt.Errorf("%w: a cluster sends only its own committed records", ErrOutOfPlace)
	default:
		changed, err = p.state.meet(c.writer, batch.LeaderEpoch(), batch.BaseOffset())
		batch.SetBaseOffset(p.state.next)
		batch.SetLeaderEpoch(p.ownership.Epoch)
	}
	if err != nil {
		return header, err
	}
	p.unsaved = p.unsaved || changed
	header = headerOf(batch)
	header.origin = origin
	return header, nil
}

func checkMirrored(batch recordbatch.Batch, sourceEpoch int32) (err error) {
	if batch.LeaderEpoch() > sourceEpoch {
		return fmt.Errorf("%w: a batch has epoch %d, and its sender only %d", ErrOutOfPlace, batch.LeaderEpoch(), sourceEpoch)
	}
	if batch.IsControl() {
		_, err = ParseMarker(batch)
	}
	return err
}

// Skip notes that the source has nothing more to send below to.Offset. Nothing is written: if a
// crash loses the note, the source looks through those offsets again.
func (in *Intake) Skip(to Reign) {
	in.p.mu.Lock()
	defer in.p.mu.Unlock()
	if in.source.Mirror || to.Cluster != tenancy.OriginOf(in.source.Cluster) {
		in.cancel(fmt.Errorf("%w: a cluster skips only its own offsets", ErrOutOfPlace))
		return
	}
	in.skip = &skip{to, in.queued}
	in.applySkip()
}

// applySkip does so if its turn has come. The caller holds mu.
func (in *Intake) applySkip() {
	if in.skip == nil || in.skip.after != in.written {
		return
	}
	to, changed, err := in.skip.to, false, in.check()
	if in.skip = nil; err == nil {
		changed, err = in.p.state.meet(to.Writer, to.Epoch, to.Offset)
	}
	if in.p.unsaved = in.p.unsaved || changed; err != nil {
		in.cancel(err)
	}
}

// Trim has a copy's start follow the source's, soon. Below purged, offload.keep holds nothing either.
func (in *Intake) Trim(start, purged int64) {
	p := in.p
	p.mu.Lock()
	defer p.mu.Unlock()
	if in.start, in.purged = start, min(purged, start); start > p.chain.Start || in.purged > p.chain.Purged {
		p.upkeep.chain.wake()
	}
}

// Saw notes where the source ends.
func (in *Intake) Saw(end int64) {
	in.sourceEnd.Store(end)
	in.heardMs.Store(nowMs())
}

// Settled notes that all that the source had so long ago is here, or for a copy, in every cluster.
func (in *Intake) Settled(agoMs int64) {
	now := nowMs()
	in.heardMs.Store(now)
	in.settledMs.Store(now - agoMs)
}

// primaryIntake returns a copy's last one, which may have ended, or nil. The caller holds mu.
func (p *Partition) primaryIntake(settings *Settings) *Intake {
	if settings.Role != RoleCopy {
		return nil
	}
	return p.intakes[settings.Namespace.Geo().Primary]
}

// Copying returns a copy's end, and its primary's as last heard, which is -1 if it never was.
func (p *Partition) Copying() (end, sourceEnd int64, heard time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if in := p.primaryIntake(p.Settings()); in != nil {
		return p.end, in.sourceEnd.Load(), time.UnixMilli(in.heardMs.Load())
	}
	return p.end, -1, time.Time{}
}

// leavesRetention reports whether a copy leaves retention to its primary, and until when unless it
// hears from that. Their segments differ, so the same rules would give other start offsets.
// The caller holds mu.
func (p *Partition) leavesRetention(settings *Settings, nowMs int64) (leaves bool, untilMs int64) {
	heardMs := p.loadedMs
	if in := p.primaryIntake(settings); in != nil {
		heardMs = in.heardMs.Load()
	}
	untilMs = heardMs + primaryPatience.Milliseconds()
	return settings.Role == RoleCopy && nowMs < untilMs, untilMs
}

// followStart moves a copy's start in a change, and reports whether it did. The caller holds chainLock.
func (p *Partition) followStart(ch *change) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	settings := p.Settings()
	in := p.primaryIntake(settings)
	if in == nil || settings.checkSource(in.source) != nil {
		return false
	}
	if in.start > p.end {
		p.upkeep.chain.schedule(nowMs() + sizeCheckMs) // The batches before it are on their way to the bookies.
	}
	ch.head.Start, ch.head.Purged = max(ch.head.Start, min(in.start, p.end)), max(ch.head.Purged, min(in.purged, p.end))
	return ch.head != p.chain.head
}
