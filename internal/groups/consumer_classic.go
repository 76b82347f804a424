package groups

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/terrace/terrace/internal/cluster"
)

// Classic members can be inside a consumer group, and a live group can change its type either way.

// upgrade returns a consumer group with the members of a classic one, and leaves that as it is.
func upgrade(classic *classicGroup, around surroundings, session time.Duration) (*consumerGroup, error) {
	g := newConsumerGroup(consumerState{}, around.now, session)
	if classic.state == Empty {
		return g, nil
	}
	if classic.protocolType != consumerProtocolType {
		return nil, fmt.Errorf("%w as a consumer group: its members are of type %q", ErrNotFound, classic.protocolType)
	}
	g.header.epoch = max(classic.generation, firstEpoch)
	g.header.assignmentEpoch = g.header.epoch
	owned := map[string][]cluster.PartitionID{}
	for _, old := range classic.byArrival() {
		given := old.assignment
		if classic.state != Stable {
			given = old.lastGiven
		}
		subscribed, err := parseSubscription(old.Protocols[0].Metadata, around.findTopic)
		assigned, assignmentErr := parseAssignment(given, around.findTopic)
		if err = errors.Join(err, assignmentErr); err != nil {
			return nil, fmt.Errorf("%w as a consumer group, and cannot become one: %s", ErrNotFound, err.Error())
		}
		m := &consumerMember{
			Profile: old.Profile, rack: subscribed.rack, topics: subscribed.topics,
			epoch: classic.generation, previousEpoch: classic.generation,
		}
		m.assigned = g.unheld(assigned, m.epoch)
		m.target, owned[m.MemberID] = own(m.assigned.sorted()), subscribed.owned
		g.set(m.MemberID, m)
		g.renew(m, around.now)
	}
	// A cooperative member may still be giving up what its last assignment left out.
	for _, m := range g.ordered() {
		g.edit(m, func(m *consumerMember) { m.revoking = g.unheld(owned[m.MemberID], m.epoch) })
	}
	return g, nil
}

func (g *consumerGroup) unheld(ids []cluster.PartitionID, epoch int32) (free holdings) {
	for _, id := range ids {
		if _, held := g.held[id]; !held {
			free.add(id, epoch)
		}
	}
	return free
}

// onlyClassic reports whether the group is to become a classic one again.
func (g *consumerGroup) onlyClassic() bool { return g.classics > 0 && g.classics == len(g.members) }

// downgrade returns the members as a classic group's. It has no leader, and so starts by rebalancing.
func (g *consumerGroup) downgrade(now time.Time) *membership {
	saved := &membership{timeMs: now.UnixMilli(), protocolType: consumerProtocolType}
	for _, m := range g.ordered() {
		saved.generation = max(saved.generation, m.epoch)
		saved.members = append(saved.members, assignedMember{Profile: m.Profile, assignment: g.encodeAssignment(m)})
	}
	return saved
}

// classicJoin answers at once. The member is never a leader, and its generation is its epoch.
func (g *consumerGroup) classicJoin(around surroundings, req JoinRequest, freshID string) (Joined, error) {
	refused := Joined{MemberID: req.MemberID}
	offeredByAll := func(p Protocol) bool { return p.Name != "" && g.offers[p.Name] == g.classics }
	if req.ProtocolType != consumerProtocolType || !slices.ContainsFunc(req.Protocols, offeredByAll) {
		return refused, ErrInconsistentProtocol
	}
	subscribed, err := parseSubscription(req.Protocols[0].Metadata, around.findTopic)
	if err != nil {
		return refused, fmt.Errorf("%w: %s", ErrInconsistentProtocol, err.Error())
	}
	switch {
	case req.MemberID == "" && req.InstanceID == "" && req.RequireMemberID:
		return Joined{MemberID: freshID}, ErrMemberIDRequired
	case req.MemberID == "":
		req.MemberID = freshID
	case len(req.MemberID) > maxMemberIDBytes:
		return refused, ErrUnknownMember
	case req.InstanceID != "":
		if _, err := g.find(req.Identity); err != nil {
			return refused, err
		}
	}
	old, err := g.predecessor(req.Identity)
	if err != nil {
		return refused, err
	}
	m := succeed(old, req.Identity)
	req.Identity = m.Identity
	m.Profile, m.rack, m.topics, m.pattern, m.assignor = req.Profile, subscribed.rack, subscribed.topics, "", ""
	next, err := g.advance(around, old, &m, subscribed.owned)
	if err != nil {
		return refused, err
	}
	g.excuse(next)
	g.demand(next, around.now) // It has to sync.
	return Joined{
		MemberID: next.MemberID, Generation: next.epoch, ProtocolType: consumerProtocolType, Protocol: next.Protocols[0].Name,
	}, nil
}

func (g *consumerGroup) findClassic(who Identity, generation int32) (*consumerMember, error) {
	m, err := g.find(who)
	switch {
	case err != nil:
		return nil, err
	case !m.isClassic():
		return nil, ErrUnknownMember
	}
	return m, checkEpoch(m, generation)
}

func (g *consumerGroup) classicSync(now time.Time, req SyncRequest) (Synced, error) {
	m, err := g.findClassic(req.Identity, req.Generation)
	switch {
	case err != nil:
		return Synced{}, err
	case req.ProtocolType != nil && *req.ProtocolType != consumerProtocolType,
		req.Protocol != nil && *req.Protocol != m.Protocols[0].Name:
		return Synced{}, ErrInconsistentProtocol
	case m.epoch < g.header.epoch && len(m.revoking) == 0: // One that is to revoke learns that here.
		g.demand(m, now)
		return Synced{}, ErrRebalancing
	}
	g.excuse(m)
	g.renew(m, now)
	return Synced{ProtocolType: consumerProtocolType, Protocol: m.Protocols[0].Name, Assignment: g.encodeAssignment(m)}, nil
}

// classicHeartbeat has a member join again whenever it could take a step towards its target.
func (g *consumerGroup) classicHeartbeat(now time.Time, who Identity, generation int32) error {
	m, err := g.findClassic(who, generation)
	if err != nil {
		return err
	}
	g.renew(m, now)
	missing := len(m.target) - len(m.assigned)
	if m.epoch < g.header.epoch || len(m.revoking) > 0 || missing > 0 && len(g.unheld(m.target, 0)) == missing {
		g.demand(m, now)
		return ErrRebalancing
	}
	return nil
}

// leave removes members of either protocol, and returns an outcome for each. A static member may be
// named by its instance ID alone.
func (g *consumerGroup) leave(now time.Time, leavers []Identity) []error {
	errs := make([]error, len(leavers))
	var ids []string
	for i, who := range leavers {
		if who.MemberID == "" {
			who.MemberID = g.instances[who.InstanceID]
		}
		if _, errs[i] = g.find(who); errs[i] == nil {
			ids = append(ids, who.MemberID)
		}
	}
	g.remove(now, ids...)
	return errs
}
