package archiving

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/terrace/terrace/offload/state"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/groupconfig"
	"github.com/terrace/terrace/tenancy/quota"
)

const (
	methodGroupConfigs = "archiving.group-configs.v1"
	// maxImportGroups keeps one call to a broker small.
	maxImportGroups = 256
)

// gatherGroupConfigs runs on the controller, which like every broker has them all.
func (s *Service) gatherGroupConfigs(ctx context.Context, namespace tenancy.NamespaceID, g *gathering) error {
	configs := s.options.Groups.Configs()
	err := configs.Sync(ctx)
	all := configs.All(namespace)
	for _, id := range slices.Sorted(maps.Keys(all)) {
		g.GroupConfigs = append(g.GroupConfigs, state.GroupConfigs{ID: state.Text(id), Configs: all[id]})
	}
	return err
}

type groupConfigsRequest struct {
	Namespace tenancy.NamespaceID  `json:"namespace"`
	Groups    []state.GroupConfigs `json:"groups"`
}

type groupConfigsReply struct {
	// Refusal says why there is no room, which asking again would not change.
	Refusal string `json:"refusal,omitempty"`
}

// restoreGroupConfigs goes by way of the controller, since this node may be no broker.
func (s *Service) restoreGroupConfigs(ctx context.Context, n *tenancy.Namespace, src *source) error {
	valid := slices.DeleteFunc(slices.Clone(src.GroupConfigs), func(group state.GroupConfigs) bool {
		_, err := groupconfig.Parse(group.Configs)
		if err != nil {
			src.warn("group %q goes without its configs: %v", group.ID, err)
		}
		return err != nil
	})
	for groups := range slices.Chunk(valid, maxImportGroups) {
		reply, err := askWho(ctx, s, s.controller, methodGroupConfigs, s.answerGroupConfigs, groupConfigsRequest{n.ID, groups})
		if err != nil {
			return fmt.Errorf("restoring the group configs: %w", err)
		}
		if reply.Refusal != "" {
			return refusef("its group configs: %s", reply.Refusal)
		}
	}
	return nil
}

func (s *Service) answerGroupConfigs(ctx context.Context, request groupConfigsRequest) (groupConfigsReply, error) {
	if _, err := s.catchUp(ctx, request.Namespace); err != nil {
		return groupConfigsReply{}, err
	}
	all := make(map[string]map[string]string, len(request.Groups))
	for _, group := range request.Groups {
		all[string(group.ID)] = group.Configs
	}
	err := s.options.Groups.Configs().Import(ctx, request.Namespace, all)
	if errors.Is(err, quota.ErrExceeded) || errors.Is(err, groupconfig.ErrFull) || errors.Is(err, groupconfig.ErrInvalid) {
		return groupConfigsReply{Refusal: err.Error()}, nil
	}
	return groupConfigsReply{}, err
}
