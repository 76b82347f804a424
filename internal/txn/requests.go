package txn

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/terrace/terrace/tenancy"
)

var errWriteTimeout = fmt.Errorf("%w: the write is not durable after %v", ErrNotAvailable, writeTimeout)

// Init gives a transactional ID to a producer, once its last transaction has been completed or
// aborted. claimed is NoProducer, or who the caller was.
func (s *Service) Init(ctx context.Context, namespace tenancy.NamespaceID, id string, claimed Producer, timeout time.Duration) (Producer, error) {
	if err := checkID(id); err != nil {
		return NoProducer, err
	}
	if timeout <= 0 || timeout > maxTimeout {
		return NoProducer, fmt.Errorf("%w: it must be positive, and at most %v", ErrInvalidTimeout, maxTimeout)
	}
	producer, _, err := s.decide(ctx, namespace, id, func(current *state, in input) (*state, error) {
		return current.initialise(in, claimed, timeout)
	})
	return producer, err
}

// Enlist returns the coordinator's epoch once the participants are durably in the transaction,
// and the markers of the one before have landed. The caller has checked that they are the namespace's.
func (s *Service) Enlist(ctx context.Context, namespace tenancy.NamespaceID, e Enlistment) (coordinatorEpoch int32, err error) {
	_, coordinatorEpoch, err = s.decide(ctx, namespace, e.TransactionalID, func(current *state, in input) (*state, error) {
		return current.enlist(in, e)
	})
	return coordinatorEpoch, err
}

// End returns once the outcome is durable, which is before its markers land. With bump, as in
// KIP-890, the producer that it returns is the one for the next transaction.
func (s *Service) End(ctx context.Context, namespace tenancy.NamespaceID, id string, p Producer, commit, bump bool) (Producer, error) {
	take := func(current *state, in input) (*state, error) {
		if bump {
			return current.endAndBump(in, p, commit)
		}
		return current.end(in, p, commit)
	}
	if commit {
		take = s.unlessDeposed(p, take)
	}
	producer, _, err := s.decide(ctx, namespace, id, take)
	return producer, err
}

type step func(current *state, in input) (next *state, err error)

// decide takes a step until it asks for nothing more, and returns the ID's holder after it.
func (s *Service) decide(ctx context.Context, namespace tenancy.NamespaceID, id string, take step) (Producer, int32, error) {
	sh, err := s.shardOf(ctx, namespace, id)
	if err != nil {
		return NoProducer, 0, err
	}
	giveUp, freshID := time.Now().Add(markersWait), int64(-1)
	for {
		holder, err := sh.attempt(ctx, id, take, freshID, giveUp)
		switch {
		case errors.Is(err, errAwaitMarkers):
			continue
		case errors.Is(err, errNeedID):
			if freshID, err = s.reserveID(ctx); err == nil {
				continue
			}
		case !errors.Is(err, ErrNotAvailable) && !sh.stillOwned(ctx):
			err = ErrNotCoordinator
		case err == nil:
			return holder, sh.epoch, nil
		}
		return NoProducer, 0, err
	}
}

func (s *Service) reserveID(ctx context.Context) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	id, err := s.cluster.NextProducerID(ctx)
	if err != nil {
		s.troubles.Warn().Err(err).Msg("cannot reserve producer IDs")
		return 0, fmt.Errorf("%w: cannot reserve a producer ID", ErrNotAvailable)
	}
	return id, nil
}

// attempt takes a step once, and waits until the state that it leaves is durable: even a refusal
// may rest on it. It returns errAwaitMarkers only after it has waited for those too.
func (s *shard) attempt(ctx context.Context, id string, take step, freshID int64, giveUp time.Time) (Producer, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return NoProducer, ErrNotCoordinator
	}
	var current *state
	e := s.entries[id]
	if e != nil {
		current = e.view(e.latest)
	}
	geo := s.geo()
	next, verdict := take(current, input{nowMs: time.Now().UnixMilli(), freshID: freshID, deposed: geo != nil && geo.Primary != geo.Self})
	if next != nil {
		if err := s.checkRoom(id, current, next); err != nil {
			return NoProducer, err
		}
		if e == nil {
			e = s.add(id)
		}
		s.propose(e, next)
		current = next
	}
	if e == nil {
		return NoProducer, verdict
	}
	err := s.awaitDurable(ctx, e, e.proposed)
	if err == nil && errors.Is(verdict, errAwaitMarkers) && current.ending != nil {
		err = s.await(ctx, e, func() bool { return e.landed == current.ending || e.sent != current.ending }, giveUp, ErrConcurrent)
	}
	switch {
	case err != nil:
		return NoProducer, err
	case verdict != nil:
		return NoProducer, verdict
	}
	return current.producer, nil
}

// checkRoom refuses only new IDs and participants, so a full coordinator's transactions can end.
func (s *shard) checkRoom(id string, current, next *state) error {
	growth := recordBytes(id, next) - recordBytes(id, current)
	if current == nil && len(s.entries) >= maxIDs || growth > 0 && s.savedBytes+growth > maxSavedBytes {
		s.service.troubles.Warn().Stringer("partition", s.id).Msg("transactions are at a limit")
		return fmt.Errorf("%w: a coordinator may keep %d transactional IDs in %d bytes; use the same IDs again", ErrFull, maxIDs, maxSavedBytes)
	}
	return s.admit(current, next, int64(growth))
}

// stillOwned keeps a coordinator that was deposed unawares from fencing the rightful producer, or
// from vouching for a transaction that its successor has ended.
func (s *shard) stillOwned(ctx context.Context) bool {
	s.mu.Lock()
	trusted := time.Since(s.writtenAt) < trustedAfterWrite
	s.mu.Unlock()
	return trusted || s.partition.ConfirmOwnership(ctx) == nil
}
