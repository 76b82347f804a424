package archiving

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/offload/archive"
	"github.com/terrace/terrace/offload/state"
	"github.com/terrace/terrace/tenancy"
)

// currentSchemas returns nil for a namespace that has never had a registry.
func (s *Service) currentSchemas(ctx context.Context, namespace tenancy.NamespaceID) (*state.Schemas, error) {
	if _, found := s.options.Cluster.Topic(namespace, cluster.SchemasTopic); !found || s.options.Schemas == nil {
		return nil, nil
	}
	snapshot, _, err := s.options.Schemas.Export(ctx, namespace, -1)
	return snapshot, err
}

func (s *Service) gatherSchemas(ctx context.Context, namespace tenancy.NamespaceID, g *gathering) error {
	snapshot, err := s.currentSchemas(ctx, namespace)
	if err == nil && snapshot != nil {
		g.schemas, err = snapshot.Seal()
	}
	g.Schemas, g.missedSchemas = g.schemas.Digest, err != nil
	return err
}

// checkNoSchemas keeps a first restore from replacing what a namespace has registered.
func (s *Service) checkNoSchemas(ctx context.Context, n *tenancy.Namespace) error {
	snapshot, err := s.currentSchemas(ctx, n.ID)
	if snapshot != nil && !snapshot.Empty() {
		return refusef("namespace %s has schemas: restore to a new one with --to", n)
	}
	return err
}

func (s *Service) restoreSchemas(ctx context.Context, n *tenancy.Namespace, request Request, src *source) error {
	if src.Schemas == "" || s.options.Schemas == nil {
		return nil
	}
	saved, err := request.dir().Schemas(ctx, s.options.Stores.Bucket(request.Store), src.State)
	lost := errors.Is(err, fs.ErrNotExist) || errors.Is(err, archive.ErrDamaged)
	switch {
	case lost && request.AllowGaps:
		src.warn("restored without the schemas: %v", err)
		return nil
	case lost: // The former cluster may just have replaced them.
		return fmt.Errorf("%w: the saved schemas cannot be read, and --allow-gaps restores without them (%w: %w)", ErrRefused, archive.ErrGone, err)
	case err != nil:
		return err
	case request.TakeOver:
		return s.options.Schemas.TakeOver(ctx, n.ID, saved)
	}
	return s.options.Schemas.Mirror(ctx, n.ID, saved)
}
