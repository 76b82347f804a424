package txn

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/statelog"
)

const methodMarkers = "txn.markers"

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

// senders has the latest generation of each broker that has sent markers.
type senders struct {
	mu     sync.Mutex
	latest map[cluster.NodeID]int64
}

var errGivenUp = errors.New("the coordinator has given this call up")

// ifCurrent runs do, which must not block, unless a later generation has been seen. So whatever
// do queues is ahead of every marker of a later generation.
func (s *senders) ifCurrent(call *markersCall, do func()) (latest int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if call.Generation >= s.latest[call.Sender] {
		s.latest[call.Sender] = call.Generation
		do()
	}
	return s.latest[call.Sender]
}

type markerOutcome struct {
	place int
	err   error
}

type markerObserver struct {
	place    int
	outcomes chan<- markerOutcome
}

// Appended implements partition.AppendObserver.
func (o markerObserver) Appended(_ partition.Appended, err error) {
	if errors.Is(err, partition.ErrStaleProducerEpoch) {
		err = nil // The producer has gone on there, so the marker has landed before.
	}
	o.outcomes <- markerOutcome{o.place, err}
}

// serveMarkers answers once each marker is durable or refused.
func (s *Service) serveMarkers(ctx context.Context, call markersCall) (reply markersReply, err error) {
	participants, err := decodeParticipants(call.Participants)
	if err != nil || len(participants) != len(call.OwnerEpochs) {
		return reply, errors.New("malformed call with markers")
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer cancel()

	marker := partition.Marker{
		ProducerID: call.Producer.ID, ProducerEpoch: call.Producer.Epoch, Commit: call.Commit, CoordinatorEpoch: call.CoordinatorEpoch,
	}
	outcomes := make(chan markerOutcome, len(participants))
	for place, p := range participants {
		done := markerObserver{place, outcomes}
		topic, known := s.cluster.TopicByID(p.Partition.Topic)
		switch target, err := s.partitions.Lookup(p.Partition); {
		case err != nil || !known || target.Epoch() != call.OwnerEpochs[place]:
			done.Appended(partition.Appended{}, partition.ErrNotOwner)
		case p.Group != "":
			helpers.Go(func() {
				done.Appended(partition.Appended{}, s.groups.EndTxn(ctx, topic.Namespace, p.Group, marker, call.Bumped, func() bool {
					return s.senders.ifCurrent(&call, func() {}) == call.Generation
				}))
			})
		case topic.Internal: // A coordinator's log takes no marker, as it takes no producer's records.
			done.Appended(partition.Appended{}, nil)
		case s.senders.ifCurrent(&call, func() { target.AppendMarker(marker, call.Bumped, done) }) != call.Generation:
			done.Appended(partition.Appended{}, errGivenUp)
		}
	}
	for range participants {
		select {
		case outcome := <-outcomes:
			if outcome.err != nil {
				reply.Failed, reply.Reason = append(reply.Failed, outcome.place), outcome.err.Error()
			}
		case <-ctx.Done():
			return markersReply{}, ctx.Err()
		}
	}
	reply.Generation = s.senders.ifCurrent(&call, func() {})
	return reply, nil
}
