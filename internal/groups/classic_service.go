package groups

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/terrace/terrace/tenancy"
)

// Join returns once the group's next generation has formed, which may take the longest rebalance
// timeout among its members. With ErrMemberIDRequired it returns the ID to join with.
func (s *Service) Join(ctx context.Context, namespace tenancy.NamespaceID, group string, req JoinRequest) (Joined, error) {
	refused := Joined{MemberID: req.MemberID}
	if err := req.check(group); err != nil {
		return refused, err
	}
	req.Protocols = ownProtocols(req.Protocols)
	freshID := cmp.Or(req.InstanceID, req.ClientID) + "-" + uuid.NewString()
	answer := newReply[Joined]()
	var last *write
	sh, err := s.serve(ctx, namespace, group, func(sh *shard) error {
		switch g := sh.groups[group]; {
		case g == nil && req.MemberID != "":
			return ErrUnknownMember
		case g == nil:
			if err := sh.admitGroup(ErrGroupFull); err != nil {
				return err
			}
		case g.deleting > 0:
			return errDeleting
		case g.share != nil:
			refused.MemberID = ""
			return fmt.Errorf("%w: it is a share group", ErrInconsistentProtocol)
		default:
			if err := sh.admitExclusive(g, req.Identity); err != nil {
				// An ID that was handed out while the group was empty must not hold up its rebalances.
				if g.classic.forgetPending(req.MemberID) {
					g.classic.endJoinIfAllCame(time.Now())
					sh.settle(g)
				}
				refused.MemberID = ""
				return err
			}
		}
		if err := sh.checkMembership(); err != nil {
			return err
		}
		g := sh.obtain(group)
		if g.consumer != nil && g.memberCount() > 0 {
			answer.send(g.consumer.classicJoin(sh.surroundings(), req, freshID))
		} else {
			g.classic.join(time.Now(), req, freshID, sh.memberRoom(), answer)
		}
		sh.settle(g)
		last = g.lastWrite
		return nil
	})
	if err == nil {
		err = sh.await(ctx, last)
	}
	if err != nil {
		return refused, err
	}
	return answer.await(ctx, refused)
}

func (r *JoinRequest) check(group string) error {
	tooLong := func(p Protocol) bool { return len(p.Name) > maxIDBytes }
	switch {
	case group == "":
		return errEmptyGroupID
	case r.SessionTimeout < minSessionTimeout || r.SessionTimeout > maxSessionTimeout:
		return fmt.Errorf("%w: it must be from %v to %v", ErrInvalidSessionTimeout, minSessionTimeout, maxSessionTimeout)
	case len(r.InstanceID) > maxIDBytes:
		return fmt.Errorf("%w: an instance ID may have %d bytes", ErrInvalidGroupID, maxIDBytes)
	case len(r.Protocols) > maxProtocols || len(r.ProtocolType) > maxIDBytes || slices.ContainsFunc(r.Protocols, tooLong):
		return fmt.Errorf("%w: a member may offer %d, with names of %d bytes", ErrInconsistentProtocol, maxProtocols, maxIDBytes)
	}
	return nil
}

// ownProtocols copies protocols, and keeps the first of each name.
func ownProtocols(protocols []Protocol) (owned []Protocol) {
	for _, protocol := range protocols {
		if !slices.ContainsFunc(owned, func(p Protocol) bool { return p.Name == protocol.Name }) {
			owned = append(owned, Protocol{Name: protocol.Name, Metadata: own(protocol.Metadata)})
		}
	}
	return owned
}

// await takes the end of the context for the server's closing, so the client looks elsewhere.
func (r reply[T]) await(ctx context.Context, refused T) (T, error) {
	select {
	case answered := <-r:
		return answered.value, answered.err
	case <-ctx.Done():
		return refused, ErrNotCoordinator
	}
}

// serveMember runs an event of a group that has to exist.
func (s *Service) serveMember(ctx context.Context, namespace tenancy.NamespaceID, id string, event func(*shard, *group) error) (*shard, error) {
	if id == "" {
		return nil, errEmptyGroupID
	}
	return s.serve(ctx, namespace, id, func(sh *shard) error {
		g := sh.groups[id]
		if g == nil || g.share != nil {
			return ErrUnknownMember
		}
		return event(sh, g)
	})
}

// Sync returns a member's assignment, once the leader has sent it and it is durable.
func (s *Service) Sync(ctx context.Context, namespace tenancy.NamespaceID, id string, req SyncRequest) (Synced, error) {
	answer := newReply[Synced]()
	var last *write
	sh, err := s.serveMember(ctx, namespace, id, func(sh *shard, g *group) error {
		if err := sh.checkMembership(); err != nil {
			return err
		}
		if g.consumer != nil {
			answer.send(g.consumer.classicSync(time.Now(), req))
		} else {
			g.classic.sync(time.Now(), req, sh.memberRoom(), answer)
		}
		sh.settle(g)
		last = g.lastWrite
		return nil
	})
	if err == nil {
		err = sh.await(ctx, last)
	}
	if err != nil {
		return Synced{}, err
	}
	return answer.await(ctx, Synced{})
}

// Heartbeat renews a member's session. ErrRebalancing tells it to join again.
func (s *Service) Heartbeat(ctx context.Context, namespace tenancy.NamespaceID, id string, who Identity, generation int32) error {
	_, err := s.serveMember(ctx, namespace, id, func(sh *shard, g *group) error {
		defer sh.settle(g)
		if g.consumer != nil {
			return g.consumer.classicHeartbeat(time.Now(), who, generation)
		}
		return g.classic.heartbeat(time.Now(), who, generation)
	})
	return err
}

// Leave removes members, and returns an outcome for each, or one for all. If that empties the
// group, or it is a consumer group, it returns once that is durable.
func (s *Service) Leave(ctx context.Context, namespace tenancy.NamespaceID, id string, leavers []Identity) ([]error, error) {
	var outcomes []error
	var emptied *write
	sh, err := s.serveMember(ctx, namespace, id, func(sh *shard, g *group) error {
		if g.consumer != nil {
			outcomes = g.consumer.leave(time.Now(), leavers)
		} else {
			outcomes = g.classic.leave(time.Now(), leavers)
		}
		emptied = sh.settle(g)
		return nil
	})
	if err == nil {
		err = sh.await(ctx, emptied)
	}
	if err != nil {
		return nil, err
	}
	return outcomes, nil
}
