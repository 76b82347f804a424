package groups

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/tenancy"
)

const (
	// maxPendingBytes holds for a group, and keeps a marker's records within one batch.
	maxPendingBytes = 4 << 20
	// pendingSpareBytes is how far pending offsets may pass maxSavedBytes, so that a full
	// coordinator's transactions carry on as its consumers do.
	pendingSpareBytes = 8 << 20
)

// A pendingKey names an offset that a producer's open transaction holds. Such offsets are ordinary
// records of the log, and a marker is the batch that removes them and perhaps commits them.
type pendingKey struct {
	producerID int64
	partition  cluster.PartitionID
}

// A pendingTxn is the transaction of a pending offset.
type pendingTxn struct {
	producerID    int64
	producerEpoch int16
	// coordinatorEpoch is that of the transaction coordinator that vouched for the offset.
	coordinatorEpoch int32
}

type pendingOffset struct {
	Offset
	txn pendingTxn
}

// A txnClaim is a commit whose transaction coordinator is being asked. A marker that comes
// meanwhile voids it, or its offsets would be left for the next transaction, or for none.
type txnClaim struct {
	group string
	epoch int16
	void  bool
}

// TxnCommitRequest stores offsets that take effect if a producer's transaction commits.
type TxnCommitRequest struct {
	CommitRequest
	ProducerID    int64
	ProducerEpoch int16
	// Enlist has the transaction coordinator vouch that the group, whose offsets are in the given
	// partition, is in the transaction. It returns that coordinator's epoch.
	Enlist func(cluster.PartitionID) (coordinatorEpoch int32, err error)
}

// Locate returns the partition that holds a group's offsets. It makes the topic on first use.
func (s *Service) Locate(ctx context.Context, namespace tenancy.NamespaceID, group string) (cluster.PartitionID, error) {
	if group == "" || len(group) > maxIDBytes {
		return cluster.PartitionID{}, fmt.Errorf("%w: it may have from 1 to %d bytes", ErrInvalidGroupID, maxIDBytes)
	}
	id, _, err := s.find(ctx, namespace, group)
	return id, err
}

// CommitTxn returns once the offsets are durably pending. A committer that names no member is let
// into any group: older clients cannot name one, and rely on their transactional ID for fencing.
func (s *Service) CommitTxn(ctx context.Context, namespace tenancy.NamespaceID, group string, req TxnCommitRequest) error {
	if group == "" {
		return errEmptyGroupID
	}
	claim := &txnClaim{group: group, epoch: req.ProducerEpoch}
	sh, err := s.serve(ctx, namespace, group, func(sh *shard) error {
		if sh.claims == nil {
			sh.claims = map[int64][]*txnClaim{}
		}
		sh.claims[req.ProducerID] = append(sh.claims[req.ProducerID], claim)
		return nil
	})
	if err != nil {
		return err
	}
	defer sh.dropClaim(req.ProducerID, claim)
	txn := pendingTxn{producerID: req.ProducerID, producerEpoch: req.ProducerEpoch}
	if txn.coordinatorEpoch, err = req.Enlist(sh.id); err != nil {
		return err
	}
	w := &write{}
	err = sh.serve(ctx, func() error {
		switch known := sh.groups[group] != nil; {
		case claim.void:
			return fmt.Errorf("%w: producer %d's has ended", partition.ErrInvalidTxnState, req.ProducerID)
		case known && sh.groups[group].share != nil:
			return ErrShareGroup
		case !known && req.Generation >= 0:
			return ErrNotFound
		case !known:
			if err := sh.admitGroup(ErrOffsetsFull); err != nil {
				return err
			}
		}
		w.group = sh.obtain(group)
		defer sh.settle(w.group)
		if req.Generation >= 0 || req.Identity != (Identity{}) {
			// A rebalance does not hold it up: whoever takes the partitions waits for its outcome.
			if err := w.group.admitCommit(time.Now(), req.CommitRequest); err != nil && !errors.Is(err, ErrRebalancing) {
				return err
			}
		}
		w.records = w.group.pendingRecords(txn, req.Offsets)
		return sh.submitPending(w)
	})
	if err != nil {
		return err
	}
	return sh.await(ctx, w)
}

func (s *shard) submitPending(w *write) error {
	size := recordsBytes(w.records)
	groupBytes := size
	for _, p := range w.group.pending {
		groupBytes += offsetBytes(w.group.id, p.Offset)
	}
	if groupBytes > maxPendingBytes || s.savedBytes+size > maxSavedBytes+pendingSpareBytes {
		return fmt.Errorf("%w: open transactions may hold %d bytes of a group's; end some", ErrOffsetsFull, maxPendingBytes)
	}
	if err := s.checkPending(); err != nil {
		return err
	}
	return s.submitOffsets(w)
}

func (s *shard) dropClaim(producerID int64, claim *txnClaim) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.claims[producerID] = slices.DeleteFunc(s.claims[producerID], func(c *txnClaim) bool { return c == claim })
	if len(s.claims[producerID]) == 0 {
		delete(s.claims, producerID)
	}
}

// pendingRecords times offsets no earlier than those before them, whatever the clocks of earlier
// coordinators said. Of two commits the later stands, in whichever order their transactions end.
func (g *group) pendingRecords(txn pendingTxn, offsets Offsets) []record {
	nowMs := time.Now().UnixMilli()
	for key, other := range g.pending {
		if _, shared := offsets[key.partition]; shared {
			nowMs = max(nowMs, other.TimeMs+1)
		}
	}
	records := make([]record, 0, len(offsets))
	for id, offset := range offsets {
		offset.TimeMs = max(nowMs, g.offsets[id].TimeMs)
		records = append(records, record{group: g.id, kind: kindPending, partition: id, offset: offset, txn: txn})
	}
	return records
}

// EndTxn returns once a transaction's offsets are durably committed or dropped. bumped is as for a
// partition's marker. current is asked as the marker takes its place in the log, and may refuse it.
func (s *Service) EndTxn(ctx context.Context, namespace tenancy.NamespaceID, group string, marker partition.Marker, bumped bool, current func() bool) error {
	epoch := marker.ProducerEpoch // That of the transaction.
	if bumped {
		epoch--
	}
	var w *write
	sh, err := s.serve(ctx, namespace, group, func(sh *shard) error {
		if !current() {
			return fmt.Errorf("%w: a later marker has overtaken this one", ErrNotAvailable)
		}
		for _, claim := range sh.claims[marker.ProducerID] {
			claim.void = claim.void || claim.group == group && claim.epoch <= epoch
		}
		if err := sh.checkBacklog(); err != nil {
			return err
		}
		if g := sh.groups[group]; g != nil {
			w = sh.submit(&write{group: g, plan: func() []record { return g.markerRecords(marker, epoch) }})
		}
		return nil
	})
	if err == nil {
		err = sh.await(ctx, w)
	}
	// With nothing written, nothing has shown that a successor does not have the offsets.
	if err == nil && (w == nil || len(w.records) == 0) && sh.partition.ConfirmOwnership(ctx) != nil {
		return ErrNotCoordinator
	}
	return err
}

// markerRecords leaves alone what a later epoch wrote, or a later coordinator vouched for: for
// those the marker is a delayed copy.
func (g *group) markerRecords(marker partition.Marker, epoch int16) (records []record) {
	for key, p := range g.pending {
		if key.producerID != marker.ProducerID || p.txn.producerEpoch > epoch || p.txn.coordinatorEpoch > marker.CoordinatorEpoch {
			continue
		}
		if marker.Commit && p.txn.producerEpoch == epoch && p.TimeMs >= g.offsets[key.partition].TimeMs {
			records = append(records, record{group: g.id, kind: kindOffset, partition: key.partition, offset: p.Offset})
		}
		records = append(records, record{group: g.id, kind: kindPending, partition: key.partition, txn: p.txn, removed: true})
	}
	return records
}

// Unstable returns the partitions for which an open transaction holds an offset of the group. It
// waits for the writes before it, since one may be from the member that had the partition last.
func (s *Service) Unstable(ctx context.Context, namespace tenancy.NamespaceID, group string) (map[cluster.PartitionID]bool, error) {
	unstable := map[cluster.PartitionID]bool{}
	var w *write
	sh, err := s.serve(ctx, namespace, group, func(sh *shard) error {
		g := sh.groups[group]
		if g == nil {
			return nil
		}
		look := func() {
			for key := range g.pending {
				unstable[key.partition] = true
			}
		}
		if g.unsettled == 0 {
			look()
			return nil
		}
		err := sh.checkBacklog()
		if err == nil {
			w = sh.submit(&write{group: g, applied: look})
		}
		return err
	})
	if err == nil {
		err = sh.await(ctx, w)
	}
	if err != nil {
		return nil, err
	}
	return unstable, nil
}

func (s *shard) applyPending(g *group, r *record) {
	key := pendingKey{r.txn.producerID, r.partition}
	if old, found := g.pending[key]; found {
		s.savedBytes -= offsetBytes(g.id, old.Offset)
		delete(g.pending, key)
	}
	if r.removed {
		return
	}
	if g.pending == nil {
		g.pending = map[pendingKey]pendingOffset{}
	}
	s.savedBytes += offsetBytes(g.id, r.offset)
	g.pending[key] = pendingOffset{r.offset, r.txn}
}

// pendingTombstones returns the records that remove the pending offsets.
func (g *group) pendingTombstones() (records []record) {
	for key, p := range g.pending {
		records = append(records, record{group: g.id, kind: kindPending, partition: key.partition, txn: p.txn, removed: true})
	}
	return records
}
