package partition

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/ledgers"
	"github.com/terrace/terrace/offload"
)

const (
	// deleteObjectTimeout bounds the wait for a store that does not answer.
	deleteObjectTimeout = 30 * time.Second
	// uploadTurn is how long a partition goes on starting uploads before others get their turn.
	uploadTurn = 2 * time.Second
)

var errUnreadable = errors.New("cannot read ledger")

// tendArchive deletes dead objects, and offloads what is due. Each change that it makes wakes the
// chain's upkeep, which calls for it again if more is left.
func (p *Partition) tendArchive(ctx context.Context) error {
	if !p.isLoaded() {
		return nil
	}
	if err := p.archiveLock.lock(ctx); err != nil {
		return err
	}
	defer p.archiveLock.unlock()
	cleanupErr := p.deleteDeadObjects(ctx)
	for began := time.Now(); !p.doomed && time.Since(began) < uploadTurn; {
		due := p.plan().upload
		if len(due) == 0 {
			break
		}
		// An unreadable segment goes to the back of the queue, or it would keep all later ones hot.
		next := due[max(0, slices.IndexFunc(due, func(s segment) bool { return s.Base >= p.unreadableEnd }))]
		if _, err := p.upload(ctx, next); err != nil {
			if errors.Is(err, errUnreadable) {
				p.unreadableEnd = next.End
			}
			return errors.Join(cleanupErr, err)
		}
	}
	return cleanupErr
}

func (p *Partition) deadObjects() []dead {
	return slices.DeleteFunc(p.garbage(), func(d dead) bool { return !isObject(d) })
}

// deleteDeadObjects passes over a store that fails. The caller holds archiveLock, so no mark is
// that of a running upload.
func (p *Partition) deleteDeadObjects(ctx context.Context) error {
	marks := p.deadObjects()
	if len(marks) == 0 {
		return nil
	}
	// An adoption whose outcome stayed unknown, or that an earlier process sent, may have been
	// applied or may still be. After this write it cannot have been, and cannot be.
	if err := p.update(ctx, func(*change) bool { return true }); err != nil {
		return err
	}
	var failures error
	failed, began := map[string]bool{}, time.Now()
	for _, mark := range marks {
		if time.Since(began) >= uploadTurn {
			break
		}
		if failed[mark.Object.Store] {
			continue
		}
		err := p.deleteObject(ctx, mark.Object)
		if err != nil && !outOfReach(mark.Object, err) {
			failed[mark.Object.Store], failures = true, errors.Join(failures, err)
			continue
		}
		haunted := err == nil && !mark.Dropped && slices.Contains(p.inherited, mark)
		err = p.update(ctx, func(ch *change) bool {
			ch.unmark = []dead{mark}
			if haunted { // The owner that began the upload may still finish it.
				ch.also = []meta.Op{offload.Grave(mark.Object)}
			}
			return true
		})
		if err != nil {
			return err
		}
	}
	return failures
}

// outOfReach reports whether an object is no longer this cluster's to delete: its store was deleted
// by force, or another cluster has taken its archive over.
func outOfReach(object offload.Object, err error) bool {
	return errors.Is(err, offload.ErrForeign) || errors.Is(err, offload.ErrUnknownStore) && object.Store != offload.LocalStore
}

func (p *Partition) deleteObject(ctx context.Context, object offload.Object) error {
	ctx, cancel := context.WithTimeout(ctx, deleteObjectTimeout)
	defer cancel()
	return p.manager.offload.Delete(ctx, object)
}

// upload copies a segment to the namespace's store, and reports whether the chain adopted the
// copy: retention may drop the segment meanwhile. The caller holds archiveLock.
func (p *Partition) upload(ctx context.Context, s segment) (adopted bool, err error) {
	m, settings := p.manager, p.Settings()
	store := settings.offloadStore()
	if store == "" {
		return false, ErrNoStore
	}
	// Each attempt leaves a mark, so a store that is down must not be tried again and again.
	if p.failedUpload.Store == store && slices.Contains(p.deadObjects(), dead{Object: p.failedUpload}) {
		return false, fmt.Errorf("store %q has yet to delete the last failed upload", store)
	}
	reader, err := m.sealedReader(ctx, s.Ledger)
	if err != nil {
		return false, err
	}
	piece, rest, err := firstPiece(ctx, reader, s, m.maxObjectBytes.Load())
	if err != nil {
		return false, err
	}
	aborted, err := p.Aborted(ctx, piece.Base, piece.End)
	if err != nil {
		return false, err
	}
	name := p.segmentName(s.Base)
	object := m.offload.NewObject(store, name)
	err = p.update(ctx, func(ch *change) bool {
		ch.mark = []dead{{Object: object}}
		return true
	})
	if err != nil {
		return false, err
	}
	info := offload.SegmentInfo{Name: name, EndOffset: piece.End, Aborted: archivedAborts(aborted)}
	if _, err := m.offload.Upload(ctx, p.uploadTerms(), object, info, batchesOf(reader, piece)); err != nil {
		p.failedUpload = object
		return false, p.abandonUpload(object, fmt.Errorf("offload offsets %d to %d: %w", piece.Base, piece.End, err))
	}
	if adopted, err = p.adopt(ctx, s, piece, rest, object); err != nil && !errors.Is(err, meta.ErrUnknownOutcome) {
		return false, p.abandonUpload(object, err)
	}
	if adopted && piece.End < s.End {
		return p.upload(ctx, rest)
	}
	return adopted, err
}

func archivedAborts(aborted []AbortedTxn) (archived []offload.AbortedTxn) {
	for _, txn := range aborted {
		archived = append(archived, offload.AbortedTxn(txn))
	}
	return archived
}

// abandonUpload is for an object that the chain certainly has not adopted. Once the partition has
// stopped, its successor may have dealt with the mark before the object was there.
func (p *Partition) abandonUpload(object offload.Object, cause error) error {
	if p.ctx.Err() == nil {
		return cause
	}
	return errors.Join(cause, p.deleteObject(p.manager.ctx, object))
}

// firstPiece returns as much of a segment as one object holds. That is all of it, unless its
// ledger went on growing while etcd was away. The MaxTimeMs of the rest may be too high.
func firstPiece(ctx context.Context, reader *ledgers.Reader, s segment, maxBytes int64) (piece, rest segment, err error) {
	if s.Bytes <= maxBytes {
		return s, rest, nil
	}
	piece, next := s, batchesOf(reader, s)
	piece.Bytes, piece.MaxTimeMs = 0, noTime
	passed, _ := parseWaypoint(s.Origins, s.Base)
	for {
		entries, err := next(ctx)
		if err != nil || len(entries) == 0 {
			return s, rest, err
		}
		for _, entry := range entries {
			header := headerOf(entry.Batch)
			if piece.Bytes > 0 && piece.Bytes+int64(header.bytes) > maxBytes {
				s.Base, s.Bytes, s.Origins = piece.End, s.Bytes-piece.Bytes, passed.text()
				return piece, s, nil
			}
			passed.pass(entry.Batch, entry.Origin)
			piece.End, piece.Bytes = header.endOffset(), piece.Bytes+int64(header.bytes)
			piece.MaxTimeMs = max(piece.MaxTimeMs, header.maxTimeMs)
		}
	}
}

func (p *Partition) segmentName(base int64) offload.SegmentName {
	settings := p.Settings()
	tenant, namespace := settings.Namespace.ArchiveName()
	return offload.SegmentName{
		Tenant: tenant, Namespace: namespace,
		Topic: settings.Topic.Name, TopicID: p.id.Topic, Partition: p.id.Index, BaseOffset: base,
	}
}

// adopt gives the object to a piece of a segment. The ledger stays with the last piece alone.
func (p *Partition) adopt(ctx context.Context, s, piece, rest segment, object offload.Object) (bool, error) {
	var present bool
	err := p.update(ctx, func(ch *change) bool {
		i, found := p.chain.indexOf(s.Base)
		present = found && p.chain.segments[i] == s
		piece.Object, piece.OffloadedMs = object, nowMs()
		ch.put, ch.unmark = []segment{piece}, []dead{{Object: object}}
		if piece.End < s.End {
			ch.put[0].Ledger = 0
			ch.put = append(ch.put, rest)
		}
		return present
	})
	if err != nil || !present {
		return false, err
	}
	p.manager.metrics.offloadedBytes.Add(float64(piece.Bytes))
	p.log(zerolog.DebugLevel).Str("store", object.Store).Str("object", object.Stem).Msg("offloaded segment")
	return true, nil
}

// batchesOf streams a segment from its ledger, and fails unless that holds all of it: the
// ledger is deleted on the strength of this copy.
func batchesOf(reader *ledgers.Reader, s segment) offload.Source {
	var (
		next  bookie.EntryID
		bytes int64
		ended bool
	)
	return func(ctx context.Context) ([]offload.Entry, error) {
		var batches []offload.Entry
		for len(batches) == 0 && !ended {
			entries, err := reader.Read(ctx, next, bookie.Seek{ByPosition: true, Position: s.Base}, scanBytes)
			if err != nil {
				return nil, fmt.Errorf("%w %d: %w", errUnreadable, s.Ledger, err)
			}
			if len(entries) == 0 {
				break
			}
			next = entries[len(entries)-1].ID + 1
			for _, entry := range entries {
				if err := checkKind(&entry); err != nil {
					return nil, fmt.Errorf("%w %d: %w", errUnreadable, s.Ledger, err)
				}
				if ended = entry.Position >= s.End; !ended && entry.Kind == kindBatch {
					batches = append(batches, offload.Entry{Batch: entry.Payload, Origin: originOf(&entry)})
					bytes += int64(len(entry.Payload))
				}
			}
		}
		if len(batches) == 0 && bytes != s.Bytes {
			return nil, fmt.Errorf("%w %d: it holds %d bytes of batches, and its segment %d", errUnreadable, s.Ledger, bytes, s.Bytes)
		}
		return batches, nil
	}
}

// offloadNow seals the open ledger and offloads every stable segment, whatever the policy's thresholds.
func (p *Partition) offloadNow(ctx context.Context, free bool) (Offloaded, error) {
	var done Offloaded
	settings := p.Settings()
	if settings.Topic.ReadOnly {
		return done, cluster.ErrReadOnly
	}
	if settings.offloadStore() == "" {
		return done, ErrNoStore
	}
	end, err := p.sealNow(ctx)
	if err != nil {
		return done, err
	}
	requested := p.manager.paceOf(settings.Namespace).requested
	if err := requested.Acquire(ctx, 1); err != nil {
		return done, err
	}
	defer requested.Release(1)
	if err := p.archiveLock.lock(ctx); err != nil {
		return done, err
	}
	defer p.archiveLock.unlock()
	cleanupErr := p.deleteDeadObjects(ctx)
	for _, s := range p.segmentsWhere(func(s segment) bool { return !s.archived() && s.End <= min(end, p.lastStable()) }) {
		adopted, err := p.upload(ctx, s)
		awaited := func(rest segment) bool { return rest.End == s.End && !rest.archived() } // Not if retention took it.
		if err != nil && len(p.segmentsWhere(awaited)) > 0 || p.ctx.Err() != nil {
			return done, errors.Join(err, cleanupErr)
		}
		if adopted {
			done.Segments++
			done.Bytes += s.Bytes
		}
	}
	if free {
		done.FreedBytes, err = p.freeArchived(ctx)
	}
	return done, err
}

// sealNow returns once all that is durable now is in sealed segments, with their end.
func (p *Partition) sealNow(ctx context.Context) (end int64, err error) {
	if err := p.whenLoaded(ctx, func() { end = p.end }); err != nil {
		return 0, err
	}
	declined := false
	err = p.await(ctx, func() bool {
		if p.chain.SealedEnd >= end {
			return true
		}
		p.requestSeal(sealAndRest)
		declined = p.sealing == sealNone
		return declined
	})
	if declined {
		return 0, errors.New("cannot seal a ledger while etcd is away")
	}
	return end, err
}

// freeArchived deletes the ledgers of archived segments without waiting out the deletion lag.
func (p *Partition) freeArchived(ctx context.Context) (freedBytes int64, err error) {
	if freedBytes, err = p.freeThrough(ctx, never); err != nil {
		return freedBytes, err
	}
	return freedBytes, p.deleteDeadLedgers(ctx)
}

func (p *Partition) segmentsWhere(keep func(segment) bool) []segment {
	p.mu.Lock()
	defer p.mu.Unlock()
	var segments []segment
	for _, s := range p.chain.segments {
		if keep(s) {
			segments = append(segments, s)
		}
	}
	return segments
}
