package geo

import (
	"context"
	"fmt"
	"maps"

	"github.com/terrace/terrace/offload/state"
	"github.com/terrace/terrace/tenancy"
)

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
	if n.Geo().Mode == tenancy.ActivePassive {
		for _, c := range l.groups { // A group whose last config is unset drops out of the reply.
			wanted[string(c.Group)] = nil
		}
	}
	for _, c := range reply.GroupConfigs {
		delete(wanted, string(c.Group))
		ours := l.options.GroupConfigs.Values(n.ID, string(c.Group))
		if len(ours) == 0 || n.Geo().Mode == tenancy.ActivePassive && !maps.Equal(ours, c.Values) {
			wanted[string(c.Group)] = c.Values
		}
	}
	if err := l.options.GroupConfigs.Import(ctx, n.ID, wanted); err != nil {
		return fmt.Errorf("group configs: %w", err)
	}
	l.have.GroupConfigs, l.groups = reply.Marks.GroupConfigs, reply.GroupConfigs
	return nil
}
