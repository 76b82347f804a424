package partition

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/ledgers"
)

// upkeepTimeout keeps a partition whose bookies are away from holding a worker, or its chain.
const upkeepTimeout = 10 * time.Second

func (p *Partition) plan() plan {
	settings := p.Settings()
	if settings.Topic.ReadOnly {
		return plan{nextMs: never}
	}
	r := settings.keepRules(settings.rules(p.manager.volumes.offloadThroughMs(settings.Topic.Namespace)))
	p.mu.Lock()
	defer p.mu.Unlock()
	stable, now := p.lastStable(), nowMs()
	r.unstable = p.end - stable
	own := r
	leaves, untilMs := p.leavesRetention(settings, now)
	if leaves {
		own.retentionTime, own.retentionBytes = never, never
	}
	pl := own.decide(&p.chain, p.openSegment(), now)
	if leaves && p.end > p.chain.Start {
		pl.nextMs = min(pl.nextMs, untilMs)
	}
	if settings.Compact {
		if r.offloads && settings.Namespace.Policy.OffloadParquet {
			stable = min(stable, p.chain.Exported.Done) // Parquet gets every record, not only the survivors.
		}
		pl.settledMs = p.settledMs(settings, now)
		settings.compactionRules().decide(&pl, &p.chain, p.openSegment(), stable, now)
	}
	p.planMerge(&pl, settings, r, now)
	return pl
}

// tendChain loads the partition, seals and drops what is due, and deletes dead ledgers.
func (p *Partition) tendChain(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, upkeepTimeout)
	defer cancel()
	if err := p.Ready(ctx); err != nil {
		return fmt.Errorf("load: %w", err)
	}
	if p.doomed {
		return p.purgeChain(ctx)
	}
	p.abortOrphans()
	if err := p.update(ctx, p.followStart); err != nil {
		return err
	}
	for more := true; more; {
		var pl plan
		err := p.update(ctx, func(ch *change) bool {
			pl = p.plan()
			ch.expire(pl.expire)
			ch.retire(pl.retire, nowMs())
			ch.expire(pl.forget)
			ch.free(pl.free)
			more = pl.changes() > 0
			return more
		})
		if err != nil {
			return err
		}
		p.follow(pl)
	}
	return p.deleteDeadLedgers(ctx)
}

// follow starts the parts of a plan that others carry out.
func (p *Partition) follow(pl plan) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.upkeep.chain.schedule(pl.nextMs)
	if pl.seal {
		p.requestSeal(sealAndRest)
		p.upkeep.chain.schedule(nowMs()) // In case it was declined.
	}
	p.noteDue(pl.upload)
	if len(pl.upload) > 0 || slices.ContainsFunc(p.chain.dead, isObject) {
		p.upkeep.archive.wake()
	}
	if pl.compaction.due || pl.merge != nil {
		p.upkeep.compaction.wake()
	}
}

func isObject(d dead) bool { return d.Ledger == 0 }

// expire drops the oldest segments from both tiers.
func (ch *change) expire(segments []segment) {
	for _, s := range segments {
		ch.drop = append(ch.drop, s)
		ch.mark = append(ch.mark, s.remains()...)
		ch.head.Start = max(ch.head.Start, s.End)
	}
}

// free leaves archived segments to their objects.
func (ch *change) free(segments []segment) {
	for _, s := range segments {
		ch.mark = append(ch.mark, dead{Ledger: s.Ledger})
		s.Ledger = 0
		ch.put = append(ch.put, s)
	}
}

// Trim durably raises the start offset. The segments before it are deleted soon after, and so are
// the objects that offload.keep holds there.
func (p *Partition) Trim(ctx context.Context, offset int64) error {
	if p.Settings().Topic.ReadOnly {
		return cluster.ErrReadOnly
	}
	if refusal := p.Settings().Refusal; refusal != nil {
		return refusal
	}
	return p.trim(ctx, offset)
}

func (p *Partition) trim(ctx context.Context, offset int64) error {
	var end int64
	if err := p.whenLoaded(ctx, func() { end = p.end }); err != nil {
		return err
	}
	if offset < 0 || offset > end {
		return fmt.Errorf("%w: cannot trim to %d, the end is %d", ErrOffsetOutOfRange, offset, end)
	}
	return p.update(ctx, func(ch *change) bool {
		ch.head.Start, ch.head.Purged = max(offset, p.chain.Start), offset
		return offset > p.chain.archiveStart()
	})
}

// deleteDeadLedgers hands the ledgers that the chain has marked over to the ledgers' own deletion.
func (p *Partition) deleteDeadLedgers(ctx context.Context) error {
	for {
		deleted, err := p.deleteDeadLedger(ctx)
		if err != nil || !deleted {
			return err
		}
	}
}

// deleteDeadLedger takes one at a time, so that a roll never waits long for the chain.
func (p *Partition) deleteDeadLedger(ctx context.Context) (bool, error) {
	if err := p.chainLock.lock(ctx); err != nil {
		return false, err
	}
	defer p.chainLock.unlock()
	marks := p.garbage()
	i := slices.IndexFunc(marks, func(d dead) bool { return !isObject(d) })
	if i < 0 {
		return false, nil
	}
	m, id := p.manager, marks[i].Ledger
	ch := change{head: p.chain.head, unmark: []dead{{Ledger: id}}}
	// An unfinished checkpoint's ledger, or a deleted topic's last, is still open.
	_, err := m.ledgers.Recover(ctx, id)
	if errors.Is(err, ledgers.ErrNotFound) {
		return true, p.commit(ctx, ch)
	}
	if err != nil {
		return false, fmt.Errorf("close dead ledger %d: %w", id, err)
	}
	revision, err := m.ledgers.Delete(ctx, []ledgers.ID{id}, p.txn(ch))
	m.readers.Invalidate(id)
	return true, p.committed(ch, revision, err)
}

// purgeChain removes a deleted topic's partition: first its data, then its records.
func (p *Partition) purgeChain(ctx context.Context) error {
	for more := true; more; {
		err := p.update(ctx, func(ch *change) bool {
			oldest := p.chain.kept
			if len(oldest) == 0 {
				oldest = p.chain.segments
			}
			ch.expire(oldest[:min(len(oldest), segmentsPerChange)])
			if p.Settings().Topic.ReadOnly {
				ch.mark = slices.DeleteFunc(ch.mark, isObject) // They are another cluster's.
			}
			for _, id := range []ledgers.ID{p.chain.Open, p.chain.checkpointLedger} {
				if id != 0 {
					ch.mark = append(ch.mark, dead{Ledger: id})
				}
			}
			ch.head.Open, ch.checkpoint = 0, &checkpoint{}
			more = len(ch.mark)+len(ch.drop) > 0
			return more
		})
		if err != nil {
			return err
		}
	}
	if err := p.deleteDeadLedgers(ctx); err != nil {
		return err
	}
	if err := p.chainLock.lock(ctx); err != nil {
		return err
	}
	defer p.chainLock.unlock()
	if len(p.chain.dead) > 0 {
		p.upkeep.archive.wake() // Deleting the objects wakes the chain again.
		return nil
	}
	if p.chain.revision != 0 {
		txn, prefix := p.txn(change{}), chainPrefix(p.id)
		txn.Then = []meta.Op{meta.Delete(prefix + headKey), meta.Delete(prefix + checkpointKey)}
		_, err := p.manager.store.Commit(ctx, txn)
		if err := p.committed(change{}, 0, err); err != nil {
			return err
		}
	}
	return p.manager.cluster.Purged(ctx, p.id, p.ownership)
}
