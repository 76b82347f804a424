package geo

import (
	"context"
	"errors"
	"time"

	"github.com/terrace/terrace/internal/geo/stream"
	"github.com/terrace/terrace/tenancy"
)

// Schemas are polled and records are pushed, so a record would overtake its schema, and after a forced
// promotion be without one. So a stream that is new, or whose namespace's schemas have changed, has
// the remote poll before it sends any more.
const (
	// schemasPatience bounds that wait. It is well under the silence that ends a stream, and keeps
	// a fault of the registry from stopping the records.
	schemasPatience = 4 * time.Second
	// editedTimeout bounds what a broker that does not answer adds to a change of schemas.
	editedTimeout = time.Second
	pullPoll      = 10 * time.Millisecond
)

// schemasChanged returns before the change is acknowledged, and so before any record can use it.
func (s *Service) schemasChanged(ctx context.Context, id tenancy.NamespaceID) {
	if n, found := s.options.Tenancy.Namespace(id); !found || n.Geo() == nil || n.Geo().Passive() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, editedTimeout)
	defer cancel()
	if _, err := s.methods.edited.AskAll(ctx, id); err != nil {
		s.sparseLog.Warn().Err(err).Msg("a broker has not heard of new schemas, so its records may reach other clusters first")
	}
}

func (s *Service) answerEdited(_ context.Context, id tenancy.NamespaceID) (struct{}, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for g := range s.streams {
		if g.link.Namespace == id {
			g.newSchemas.Store(true)
		}
	}
	return struct{}{}, nil
}

// sendSchemas returns once the remote has the schemas as they are now, or after schemasPatience.
func (s *Service) sendSchemas(ctx context.Context, id stream.Link) {
	ctx, cancel := context.WithTimeout(ctx, schemasPatience)
	defer cancel()
	for {
		n, remote, err := s.linked(id)
		if err != nil {
			return
		}
		if _, err = call[struct{}](ctx, remote, "schemas", subjectOf(n)); err == nil {
			return
		}
		if !pause(ctx, busyPause) {
			if errors.Is(ctx.Err(), context.DeadlineExceeded) {
				s.sparseLog.Warn().Err(err).Stringer("namespace", n).Str("remote", id.Remote).Msg("records go ahead of their schemas")
			}
			return
		}
	}
}

func (s *Service) answerSchemas(ctx context.Context, remote string, about subject) (struct{}, error) {
	n, err := s.agreed(ctx, remote, about)
	if err != nil {
		return struct{}{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, schemasPatience)
	defer cancel()
	return s.methods.pull.Ask(ctx, s.options.Cluster.Controller(), stream.Link{Namespace: n.ID, Remote: remote})
}

// answerPull waits for a round that begins after the call to have taken the remote's schemas.
func (s *Service) answerPull(ctx context.Context, id stream.Link) (struct{}, error) {
	running := s.link(id)
	if running == nil {
		return struct{}{}, errors.New("the link has yet to start")
	}
	ctx, cancel := context.WithTimeout(ctx, schemasPatience)
	defer cancel()
	begun := running.rounds.Load()
	for running.wake(); running.schemasRound.Load() <= begun; {
		if !pause(ctx, pullPoll) {
			return struct{}{}, ctx.Err()
		}
	}
	return struct{}{}, nil
}
