package partition

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/ledgers"
	"github.com/terrace/terrace/offload"
)

// garbage lists the marks, but for those on what compaction is still writing.
func (p *Partition) garbage() []dead {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.chain.dead), func(d dead) bool { return slices.Contains(p.rewriting, d) })
}

func (p *Partition) setRewriting(holders []dead) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rewriting = holders
}

// store writes a rewrite to the tiers that its group is in, marked dead, and has the chain adopt it.
func (ps *pass) store(ctx context.Context, out *rewrite) (err error) {
	defer func() {
		if err != nil && ps.holds(out.group) {
			ps.failedRewrite = out.holders()
		}
		ps.setRewriting(nil)
		ps.upkeep.chain.wake()
	}()
	batches := offload.Source(out.source)
	if out.group[0].hot() {
		reader, err := ps.writeLedger(ctx, out)
		if err != nil {
			return err
		}
		batches = batchesOf(reader, out.segment)
	}
	if !out.group[0].archived() {
		return ps.adoptRewrite(ctx, out)
	}
	if err := ps.writeObject(ctx, out, batches); err != nil {
		return ps.abandonUpload(out.Object, err)
	}
	if err = ps.adoptRewrite(ctx, out); err != nil && !errors.Is(err, meta.ErrUnknownOutcome) {
		return ps.abandonUpload(out.Object, err)
	}
	return err
}

// writeObject keeps to the group's store, so that the archive there gets no gap.
func (ps *pass) writeObject(ctx context.Context, out *rewrite, batches offload.Source) error {
	info := offload.SegmentInfo{Name: ps.segmentName(out.Base), EndOffset: out.End, Aborted: archivedAborts(out.aborted)}
	for _, s := range out.group {
		info.Replaces = append(info.Replaces, s.Object.Stem)
	}
	out.Object = ps.manager.offload.NewObject(out.group[0].Object.Store, info.Name)
	ps.setRewriting(out.holders())
	marking, cancel := context.WithTimeout(ctx, upkeepTimeout)
	defer cancel()
	err := ps.update(marking, func(ch *change) bool {
		ch.mark = []dead{{Object: out.Object}}
		return true
	})
	if err == nil {
		terms := ps.uploadTerms()
		if out.Object.Store != ps.Settings().offloadStore() {
			terms.StorageClass = "" // An earlier store may not have the class.
		}
		_, err = ps.manager.offload.Upload(ctx, terms, out.Object, info, batches)
	}
	return err
}

// writeLedger has two reads' worth of batches in flight at most.
func (ps *pass) writeLedger(ctx context.Context, out *rewrite) (*ledgers.Reader, error) {
	progress := &ledgerProgress{changed: make(chan struct{}, 1)}
	writer, err := ps.createLedger(ctx, out, progress)
	if err != nil {
		return nil, err
	}
	defer writer.Abandon()
	class := bookie.ClassNormal
	if ps.Settings().Topic.Internal {
		class = bookie.ClassDrain // A coordinator's log must shrink on full disks too.
	}
	for sent := int64(0); ; {
		entries, err := out.source(ctx)
		if err != nil {
			return nil, err
		}
		earlier := sent
		for _, entry := range entries {
			batch := entry.Batch
			if len(batch) > bookie.MaxPayloadBytes {
				return nil, fmt.Errorf("the batch at offset %d has grown to %d bytes", batch.BaseOffset(), len(batch))
			}
			writer.Append(ledgers.Record{
				Kind: kindBatch, Position: batch.LastOffset(), Time: batch.MaxTimestamp(), Origin: entryOrigin(entry.Origin), Class: class, Payload: batch,
			})
			sent++
		}
		if len(entries) == 0 && out.Aborts > 0 {
			writer.Append(ledgers.Record{Kind: kindSnapshot, Position: out.End - 1, Time: noTime, Class: class, Payload: out.abortsSnapshot()})
			earlier++
		}
		if err := progress.await(ctx, earlier); err != nil {
			return nil, ps.reloadIfOvertaken(fmt.Errorf("write ledger %d: %w", writer.ID(), err))
		}
		if len(entries) == 0 {
			break
		}
	}
	ctx, cancel := context.WithTimeout(ctx, upkeepTimeout)
	defer cancel()
	_, err = writer.Close(ctx, meta.Txn{})
	return writer.Reader(), ps.reloadIfOvertaken(err)
}

func (ps *pass) createLedger(ctx context.Context, out *rewrite, observer ledgers.Observer) (*ledgers.Writer, error) {
	ctx, cancel := context.WithTimeout(ctx, upkeepTimeout)
	defer cancel()
	if err := ps.chainLock.lock(ctx); err != nil {
		return nil, err
	}
	defer ps.chainLock.unlock()
	ch := change{head: ps.chain.head}
	spec := ps.ledgerSpec()
	writer, err := ps.manager.ledgers.Create(ctx, spec, observer, func(id ledgers.ID) meta.Txn {
		ch.mark = []dead{{Ledger: id}}
		return ps.txn(ch)
	})
	if err != nil {
		return nil, ps.reloadIfOvertaken(err)
	}
	out.Ledger, out.Replicas = writer.ID(), spec.Replicas
	ps.setRewriting(out.holders())
	return writer, ps.committed(ch, writer.Revision(), nil)
}

// adoptRewrite swaps a group for its rewrite, in one transaction.
func (ps *pass) adoptRewrite(ctx context.Context, out *rewrite) error {
	if out.segment == out.group[0] {
		ps.cleaner = out.cleaner
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, upkeepTimeout)
	defer cancel()
	if !out.group[0].archived() {
		// An upload must not lose its ledger, or the list of its aborts, halfway.
		if err := ps.archiveLock.lock(ctx); err != nil {
			return fmt.Errorf("wait for an upload: %w", err)
		}
		defer ps.archiveLock.unlock()
	}
	current := false
	err := ps.update(ctx, func(ch *change) bool {
		ch.replace(out.group, out.segment)
		if !ps.merging {
			ch.head.Compacted = max(ch.head.Compacted, out.cleaner.mapped)
		}
		current = ps.holds(out.group) && (ps.merging || ps.Settings().Compact)
		return current
	})
	if err != nil {
		return err
	}
	if !current {
		return errSuperseded
	}
	ps.cleaner = out.cleaner
	ps.manager.metrics.compactedBytes.Add(float64(max(0, bytesOf(out.group)-out.Bytes)))
	if out.changed {
		ps.mu.Lock()
		ps.tail.dropBefore(out.End)
		ps.mu.Unlock()
	}
	return nil
}

// ledgerProgress lets one goroutine wait for a ledger's confirmations.
type ledgerProgress struct {
	confirmed atomic.Int64 // A count of entries.
	failure   atomic.Pointer[error]
	changed   chan struct{}
}

func (l *ledgerProgress) Confirmed(_ *ledgers.Writer, through bookie.EntryID) {
	l.confirmed.Store(int64(through) + 1)
	l.signal()
}

func (l *ledgerProgress) Failed(_ *ledgers.Writer, err error) {
	l.failure.Store(&err)
	l.signal()
}

func (l *ledgerProgress) signal() {
	select {
	case l.changed <- struct{}{}:
	default:
	}
}

func (l *ledgerProgress) await(ctx context.Context, entries int64) error {
	ctx, cancel := context.WithTimeout(ctx, upkeepTimeout)
	defer cancel()
	for l.confirmed.Load() < entries {
		if err := l.failure.Load(); err != nil {
			return *err
		}
		select {
		case <-l.changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
