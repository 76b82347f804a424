package txn

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/statelog"
)

const methodMarkers = "txn.markers.v1"

// A markersCall has one transaction's markers for one broker.
//
// A call that was given up may still arrive, after a second has landed and the next transaction has
// begun in the same epoch. Three things refuse it: the coordinator's epoch if another coordinator
// sent the second, the ownership's epoch if another owner took it, and else the generation.
type markersCall struct {
	Sender cluster.NodeID `json:"sender"`
	// Generation rises whenever the sender gives a call up.
	Generation       int64    `json:"generation"`
	Producer         Producer `json:"producer"`
	Commit           bool     `json:"commit"`
	Bumped           bool     `json:"bumped"`
	CoordinatorEpoch int32    `json:"coordinator_epoch"`
	Participants     []byte   `json:"participants"` // As in the log.
	OwnerEpochs      []int32  `json:"owner_epochs"` // One for each participant.
}

type markersReply struct {
	// Failed has the places of the participants that still need their marker, and Reason why one does.
	Failed []int  `json:"failed,omitempty"`
	Reason string `json:"reason,omitempty"`
	// Generation is the latest that the receiver has seen from the sender.
	Generation int64 `json:"generation"`
}

// complete writes a durable outcome's markers, for as long as the shard runs.
func (s *shard) complete(e *entry, owed *ending) {
	metrics := s.service.metrics
	metrics.ending.Inc()
	defer metrics.ending.Dec()
	left := owed.participants
	for delay := minRetryDelay; ; delay = min(2*delay, maxRetryDelay) {
		var err error
		if left, err = s.sendMarkers(owed, left); len(left) == 0 {
			break
		}
		if !statelog.Pause(s.ctx, delay) {
			return
		}
		metrics.markerRetries.Inc()
		if delay == maxRetryDelay {
			s.service.troubles.Warn().Err(err).Str("transactional_id", e.id).Int("markers", len(left)).Msg("cannot end a transaction yet")
			_ = s.partition.ConfirmOwnership(s.ctx) // If a successor is the cause, this ends the term.
		}
	}
	if owed.commit {
		metrics.commits.Inc()
	} else {
		metrics.aborts.Inc()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() == nil {
		e.landed = owed
		s.settle(e)
	}
}

// A delivery is the participants that one broker owns, and then those of them that are left.
type delivery struct {
	participants []Participant
	ownerEpochs  []int32
	err          error
}

// sendMarkers tries once, at all brokers together, and returns who is left and one reason.
func (s *shard) sendMarkers(owed *ending, participants []Participant) (left []Participant, reason error) {
	catalogue := s.service.cluster
	deliveries := map[cluster.NodeID]*delivery{}
	for _, p := range participants {
		topic, known := catalogue.TopicByID(p.Partition.Topic)
		owner, owned := catalogue.Owner(p.Partition)
		if !known || topic.Deleted || !owned {
			left, reason = append(left, p), fmt.Errorf("partition %s has no owner", p.Partition)
			continue
		}
		if deliveries[owner.Broker] == nil {
			deliveries[owner.Broker] = &delivery{}
		}
		d := deliveries[owner.Broker]
		d.participants, d.ownerEpochs = append(d.participants, p), append(d.ownerEpochs, owner.Epoch)
	}
	var calls sync.WaitGroup
	for broker, d := range deliveries {
		calls.Go(func() { d.participants, d.err = s.deliver(broker, owed, d) })
	}
	left = s.withoutDeleted(left)
	calls.Wait()
	for _, d := range deliveries {
		if len(d.participants) > 0 {
			left, reason = append(left, d.participants...), d.err
		}
	}
	return left, reason
}

// withoutDeleted drops the participants whose topic is gone. Each existed when it was enlisted, so a
// catalogue that was brought up to date afterwards can tell.
func (s *shard) withoutDeleted(participants []Participant) (left []Participant) {
	if len(participants) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(s.ctx, callTimeout)
	defer cancel()
	current := s.service.cluster.Sync(ctx) == nil
	for _, p := range participants {
		if topic, known := s.service.cluster.TopicByID(p.Partition.Topic); known && !topic.Deleted || !known && !current {
			left = append(left, p)
		}
	}
	return left
}

func (s *shard) deliver(broker cluster.NodeID, owed *ending, d *delivery) (left []Participant, err error) {
	service := s.service
	call := markersCall{
		Sender: service.cluster.Self().ID, Generation: service.generation.Load(),
		Producer: owed.producer, Commit: owed.commit, Bumped: owed.bumped, CoordinatorEpoch: s.epoch,
		Participants: appendParticipants(nil, d.participants), OwnerEpochs: d.ownerEpochs,
	}
	var reply markersReply
	switch {
	case s.ctx.Err() != nil: // The generation may be the next term's.
		return d.participants, ErrNotCoordinator
	case broker == call.Sender:
		reply, err = service.serveMarkers(s.ctx, call)
	default:
		err = service.router.Call(s.ctx, broker, methodMarkers, call, &reply)
	}
	if err != nil {
		service.generation.Add(1)
		return d.participants, err
	}
	// Only a restart with an earlier clock leaves the generation behind.
	if mine := service.generation.Load(); mine < reply.Generation {
		service.generation.CompareAndSwap(mine, reply.Generation+1)
	}
	for _, place := range reply.Failed {
		if place < 0 || place >= len(d.participants) {
			return d.participants, fmt.Errorf("broker %d answered for a marker that it was not sent", broker)
		}
		left = append(left, d.participants[place])
	}
	return left, errors.New(reply.Reason)
}
