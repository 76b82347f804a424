package txn

import (
	"context"
	"errors"
	"sync"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
)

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
