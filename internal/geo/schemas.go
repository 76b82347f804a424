package geo

import (
	"context"
	"errors"
	"fmt"
	"maps"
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

type configsRequest struct {
	Namespace tenancy.NamespaceID `json:"namespace"`
	Have      uint64              `json:"have"`
}

type configsReply struct {
	Mark    uint64        `json:"mark"`
	Configs []groupConfig `json:"configs,omitempty"`
}

// groupConfigs asks a broker, since no other node has them.
func (s *Service) groupConfigs(ctx context.Context, n *tenancy.Namespace, have uint64) ([]groupConfig, uint64, error) {
	reply, err := s.methods.configs.Ask(ctx, s.anyBroker(), configsRequest{n.ID, have})
	if err != nil {
		return nil, have, err
	}
	return reply.Configs, reply.Mark, nil
}

func (s *Service) answerConfigs(_ context.Context, request configsRequest) (configsReply, error) {
	reply := configsReply{Mark: s.options.GroupConfigs.Digest(request.Namespace)}
	if reply.Mark != request.Have {
		for group, values := range s.options.GroupConfigs.All(request.Namespace) {
			reply.Configs = append(reply.Configs, groupConfig{state.Text(group), values})
		}
	}
	return reply, nil
}

// followGroupConfigs gives a copy the primary's. In active-active they have no order, so a group that
// has any here keeps them.
func (l *link) followGroupConfigs(ctx context.Context, n *tenancy.Namespace, reply catalogueReply) error {
	if reply.Marks.GroupConfigs == l.have.GroupConfigs {
		return nil
	}
	wanted := map[string]map[string]string{}
	for _, c := range reply.GroupConfigs {
		ours := l.options.GroupConfigs.Values(n.ID, string(c.Group))
		if len(ours) == 0 || n.Geo().Mode == tenancy.ActivePassive && !maps.Equal(ours, c.Values) {
			wanted[string(c.Group)] = c.Values
		}
	}
	if err := l.options.GroupConfigs.Import(ctx, n.ID, wanted); err != nil {
		return fmt.Errorf("group configs: %w", err)
	}
	l.have.GroupConfigs = reply.Marks.GroupConfigs
	return nil
}
