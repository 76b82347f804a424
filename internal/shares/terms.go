package shares

import (
	"context"
	"fmt"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
)

func openMethod() method[openCall, openReply] {
	return method[openCall, openReply]{"shares.open.v1", (*Service).serveOpen}
}

func saveMethod() method[saveCall, saveReply] {
	return method[saveCall, saveReply]{"shares.save.v1", (*Service).serveSave}
}

// An openCall begins a term. The queue chooses the number, so that the call can be repeated.
type openCall struct {
	groupRef
	Partition cluster.PartitionID `json:"partition"`
	Epoch     int32               `json:"epoch"`
	Term      uint64              `json:"term"`
}

type openReply struct {
	saveReply
	Progress []byte `json:"progress"`
}

// A saveCall has a whole window, so a late or repeated one only needs to be recognised.
type saveCall struct {
	groupRef
	Partition cluster.PartitionID `json:"partition"`
	Term      uint64              `json:"term"`
	Change    uint64              `json:"change"`
	Floor     int64               `json:"floor"`
	Progress  []byte              `json:"progress"`
}

type saveReply struct {
	Floor int64 `json:"floor"`
	// Tight asks the queue to keep its window small, since the state is short of room.
	Tight bool `json:"tight,omitempty"`
}

func (s *Service) serveOpen(ctx context.Context, call openCall) (reply openReply, err error) {
	key := queueKey{string(call.Group), call.Partition}
	err = s.inShard(ctx, call.groupRef, func(sh *shard) (err error) {
		current := sh.states[key]
		switch {
		case current == nil:
			return ErrNoState
		case call.Epoch < current.epoch:
			return fmt.Errorf("%w: an owner in epoch %d has loaded the share group's state", partition.ErrNotOwner, current.epoch)
		}
		if reply.Tight, err = sh.admit(0); err != nil {
			return err
		}
		next := *current
		if next.term != call.Term {
			next.epoch, next.term, next.change = call.Epoch, call.Term, 0
		}
		sh.propose(key, &next)
		reply.Progress, reply.Floor = next.encoded, next.floor
		return nil
	})
	return reply, err
}

// serveSave writes even what it has already, since only a write shows that the shard itself is not deposed.
func (s *Service) serveSave(ctx context.Context, call saveCall) (reply saveReply, err error) {
	key := queueKey{string(call.Group), call.Partition}
	next, err := state{term: call.Term, change: call.Change}.withProgress(call.Progress)
	if err != nil {
		return reply, err
	}
	err = s.inShard(ctx, call.groupRef, func(sh *shard) (err error) {
		current := sh.states[key]
		if current == nil || current.term != call.Term {
			return ErrStale
		}
		if reply.Tight, err = sh.admit(0); err != nil {
			return err
		}
		if call.Change <= current.change {
			*next = *current
		}
		next.stamp, next.epoch, next.floor = current.stamp, current.epoch, max(current.floor, call.Floor)
		if next.movedMs, next.followed = current.movedMs, current.followed; next.first != current.first {
			next.movedMs, next.followed = time.Now().UnixMilli(), false
		}
		sh.propose(key, next)
		reply.Floor = next.floor
		return nil
	})
	return reply, err
}
