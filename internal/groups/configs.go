package groups

import (
	"fmt"
	"time"

	"github.com/terrace/terrace/tenancy/groupconfig"
)

var errExclusive = fmt.Errorf("%w: the group has consumer.exclusive set, and has its one member; "+
	"another can join once that one has left or its session has ended", ErrGroupFull)

// Configs returns the group configs of all namespaces. A nil Service has none.
func (s *Service) Configs() *groupconfig.Registry {
	if s == nil {
		return nil
	}
	return s.configs
}

func (s *shard) config(group string) *groupconfig.Config {
	return s.service.configs.Of(s.namespace, group)
}

// interval is the heartbeat interval that a member is told.
func (s *Service) interval(timing groupconfig.Timing) time.Duration {
	if s.heartbeatInterval > 0 && timing.HeartbeatInterval == groupconfig.Defaults().Consumer.HeartbeatInterval {
		return s.heartbeatInterval
	}
	return timing.HeartbeatInterval
}

// admitExclusive keeps a newcomer out of an exclusive group that has a member, whichever protocol
// either speaks. A static member's new process is no newcomer.
func (s *shard) admitExclusive(g *group, who Identity) error {
	if g.memberCount() == 0 || g.knows(who) || !s.config(g.id).Exclusive {
		return nil
	}
	// JoinGroup has no field for the reason.
	s.service.refusals.Warn().Uint64("namespace_id", uint64(s.namespace)).Str("group", g.id).Msg("refused a second member of an exclusive group")
	return errExclusive
}
