package etcd

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/terrace/terrace/internal/meta"
)

// A lane makes one store's commits apply at most once, and lets it learn the outcome of a batch
// whose reply was lost. Each batch is conditional on the lane's head, and rewrites it. So of all
// the attempts that are in flight only one can apply, and none can after a later batch has.
//
//	!lanes/heads/<id>             version (1), then the number of the last batch (8, little-endian)
//	!lanes/conflicts/<id>/<slot>  empty; written with the head if that member's conditions failed
//
// A repeated attempt finds the head changed, and reads the outcome from these keys. It needs no
// history, so compaction cannot take the answer away.
const (
	laneVersion        = 1
	lanePrefix         = Root + "!lanes/"
	laneHeadPrefix     = lanePrefix + "heads/"
	laneConflictPrefix = lanePrefix + "conflicts/"

	// maxLanes bounds the lanes that crashed processes leave behind. Beyond it the longest unused
	// are removed, and a store that finds its own gone opens another.
	maxLanes = 1024
	// laneCloseTimeout bounds the attempt to remove a lane at Close.
	laneCloseTimeout = 250 * time.Millisecond
)

// errLaneLost means that the lane was removed while a reply was missing.
var errLaneLost = errors.New("its record in etcd was removed")

// lane is used by one goroutine at a time.
type lane struct {
	id       string
	revision int64  // Of the head when it was last seen. Zero if it has to be created.
	batch    uint64 // The number of the batch in hand.
}

// outcome is what became of a batch that was applied.
type outcome struct {
	revision  int64
	conflicts []bool
}

func newLane() lane { return lane{id: uuid.NewString()} }

func isLaneKey(key []byte) bool { return bytes.HasPrefix(key, []byte(lanePrefix)) }

func (l *lane) headKey() string             { return laneHeadPrefix + l.id }
func (l *lane) conflictPrefix() string      { return laneConflictPrefix + l.id + "/" }
func (l *lane) conflictKey(slot int) string { return l.conflictPrefix() + strconv.Itoa(slot) }

func laneValue(batch uint64) []byte {
	return binary.LittleEndian.AppendUint64([]byte{laneVersion}, batch)
}

// request returns the next attempt at a batch. While the head has to be created it does only
// that: a batch conditional on an absent head could apply again after the lane's removal.
func (l *lane) request(batch []*commit) *pb.TxnRequest {
	txn := &pb.TxnRequest{
		Compare: []*pb.Compare{changedAt(l.headKey(), l.revision)},
		Failure: []*pb.RequestOp{
			rangeOp(&pb.RangeRequest{Key: []byte(l.headKey())}),
			rangeOp(prefixRange(l.conflictPrefix())),
		},
	}
	if l.revision == 0 {
		txn.Success = []*pb.RequestOp{putOp(l.headKey(), laneValue(0))}
		return txn
	}
	for slot, c := range batch {
		member := &pb.TxnRequest{}
		if !c.gone.Load() { // What its caller gave up on is not sent again.
			member.Compare, member.Success = c.request.Compare, c.request.Success
			member.Failure = []*pb.RequestOp{putOp(l.conflictKey(slot), nil)}
		}
		txn.Success = append(txn.Success, nestedOp(member))
	}
	txn.Success = append(txn.Success, putOp(l.headKey(), laneValue(l.batch)))
	return txn
}

// onReply takes the reply to the last request, and returns nil if the batch is yet to be applied.
func (l *lane) onReply(reply *pb.TxnResponse, members int) *outcome {
	result := &outcome{conflicts: make([]bool, members)}
	if reply.Succeeded {
		opening := l.revision == 0
		if l.revision = reply.Header.Revision; opening {
			return nil
		}
		for slot := range members {
			result.conflicts[slot] = !reply.Responses[slot].GetResponseTxn().Succeeded
		}
		result.revision = l.revision
		return result
	}
	heads := reply.Responses[0].GetResponseRange().Kvs
	if len(heads) == 0 {
		*l = lane{id: uuid.NewString(), batch: l.batch}
		return nil
	}
	if l.revision = heads[0].ModRevision; !bytes.Equal(heads[0].Value, laneValue(l.batch)) {
		return nil // A batch that was abandoned got in first.
	}
	for _, kv := range reply.Responses[1].GetResponseRange().Kvs {
		slot, err := strconv.Atoi(strings.TrimPrefix(string(kv.Key), l.conflictPrefix()))
		if err == nil && kv.ModRevision == l.revision && 0 <= slot && slot < members {
			result.conflicts[slot] = true
		}
	}
	result.revision = l.revision
	return result
}

// removal deletes the lane if its head is unchanged.
func (l *lane) removal() *pb.TxnRequest {
	conflicts := prefixRange(l.conflictPrefix())
	return &pb.TxnRequest{
		Compare: []*pb.Compare{changedAt(l.headKey(), l.revision)},
		Success: []*pb.RequestOp{deleteOp([]byte(l.headKey()), nil), deleteOp(conflicts.Key, conflicts.RangeEnd)},
	}
}

// sendBatch repeats a batch until its outcome is known, or nobody waits for it.
func (s *Store) sendBatch(batch []*commit) (*outcome, error) {
	s.lane.batch++
	inDoubt := false // An attempt that got no answer may have been applied.
	for {
		id, opening := s.lane.id, s.lane.revision == 0
		var reply *pb.TxnResponse
		err := s.retry(s.ctx, func(ctx context.Context, member *endpoint) (err error) {
			if !slices.ContainsFunc(batch, func(c *commit) bool { return !c.gone.Load() }) {
				return errAbandoned
			}
			reply, err = member.kv.Txn(ctx, s.lane.request(batch))
			inDoubt = inDoubt || err != nil && !opening && !isFinal(err)
			return err
		})
		if err == nil {
			if result := s.lane.onReply(reply, len(batch)); result != nil {
				return result, nil
			}
			if s.lane.id != id && inDoubt {
				err = errLaneLost
			} else if opening {
				s.running.Go(func() { s.trimLanes(maxLanes) })
			}
		}
		if err != nil && inDoubt {
			return nil, fmt.Errorf("%w: %w", meta.ErrUnknownOutcome, err)
		}
		if err != nil {
			return nil, fmt.Errorf("committing to etcd: %w", err)
		}
	}
}

// trimLanes removes the longest unused lanes beyond a limit. What it misses, the next store does.
func (s *Store) trimLanes(limit int) {
	heads := prefixRange(laneHeadPrefix)
	heads.KeysOnly = true
	found, _, err := s.readInBatch(s.ctx, heads)
	if err != nil || len(found.Kvs) <= limit {
		return
	}
	lanes := make([]lane, len(found.Kvs))
	for i, kv := range found.Kvs {
		lanes[i] = lane{id: strings.TrimPrefix(string(kv.Key), laneHeadPrefix), revision: kv.ModRevision}
	}
	slices.SortFunc(lanes, func(a, b lane) int { return cmp.Compare(a.revision, b.revision) })
	for _, unused := range lanes[:len(lanes)-limit] {
		if s.retry(s.ctx, unused.remove) != nil {
			return
		}
	}
}

func (l *lane) remove(ctx context.Context, member *endpoint) error {
	_, err := member.kv.Txn(ctx, l.removal())
	return err
}

func (s *Store) closeLane() {
	if s.lane.revision != 0 && s.Available() {
		_ = s.attempt(context.Background(), laneCloseTimeout, s.lane.remove) // Else trimLanes has it.
	}
}
