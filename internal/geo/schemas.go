package geo

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/terrace/terrace/offload/state"
	"github.com/terrace/terrace/tenancy"
)

func (l *link) followSchemas(ctx context.Context, n *tenancy.Namespace, reply catalogueReply) (err error) {
	switch {
	case reply.Schemas == nil && reply.Marks.Schemas == noMarks.Schemas: // Unread says why.
		return nil
	case reply.Schemas == nil:
	case n.Geo().Mode == tenancy.ActiveActive:
		err = l.options.Schemas.Merge(ctx, n.ID, reply.Schemas)
	default:
		err = l.mirrorSchemas(ctx, n, reply.Schemas)
	}
	if err != nil {
		return fmt.Errorf("schemas: %w", err)
	}
	l.have.Schemas = reply.Marks.Schemas
	l.schemasRound.Store(l.rounds.Load())
	return nil
}

// mirrorSchemas replaces only schemas that came by replication, or that were the primary's.
func (l *link) mirrorSchemas(ctx context.Context, n *tenancy.Namespace, theirs *state.Schemas) error {
	if _, known := l.notes[schemasNote(n.ID)]; !known {
		ours, _, err := l.options.Schemas.Export(ctx, n.ID, -1)
		if err != nil {
			return err
		}
		foreign := func(e state.SchemaEntry) bool {
			return !slices.ContainsFunc(theirs.Entries, func(other state.SchemaEntry) bool { return reflect.DeepEqual(e, other) })
		}
		if slices.ContainsFunc(ours.Entries, foreign) {
			return errors.New("the namespace has schemas of its own here, which the primary's would replace: unset " +
				tenancy.KeyGeoClusters + " here, delete them for good, and set it again. Or have these replace the primary's, with `terrace geo promote --force` here")
		}
		if err := l.note(ctx, schemasNote(n.ID)); err != nil {
			return err
		}
	}
	if current, found := l.options.Tenancy.Namespace(n.ID); !found || current.Geo() == nil || current.Geo().Term != n.Geo().Term {
		return errors.New("the primary has changed meanwhile")
	}
	return l.options.Schemas.Mirror(ctx, n.ID, theirs)
}
