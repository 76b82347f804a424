package groups

import (
	"bytes"
	"fmt"
	"slices"
	"time"
)

// A staticReturn is the answer that a static member gets once the log has its new member ID.
type staticReturn struct {
	awaits *membership
	joined Joined
}

// join takes a request whose protocols have distinct names. A new member gets freshID.
// The group may grow by roomBytes.
func (g *classicGroup) join(now time.Time, req JoinRequest, freshID string, roomBytes int, answer reply[Joined]) {
	known, err := g.admitJoin(&req, roomBytes)
	switch {
	case err != nil:
		answer.send(Joined{MemberID: req.MemberID}, err)
	case known != nil && req.MemberID == "":
		req.MemberID = freshID
		g.replaceStatic(now, known, req, answer)
	case known != nil:
		g.rejoin(now, known, req, answer)
	case req.MemberID == "" && req.InstanceID == "" && req.RequireMemberID:
		g.pending[freshID] = g.at(now.Add(req.SessionTimeout))
		g.bytes += memberOverheadBytes + len(freshID)
		answer.send(Joined{MemberID: freshID}, ErrMemberIDRequired)
	default:
		if !g.forgetPending(req.MemberID) {
			req.MemberID = freshID
		}
		g.add(now, req, answer)
	}
}

// admitJoin returns the member that a request continues or replaces, if any.
func (g *classicGroup) admitJoin(req *JoinRequest, roomBytes int) (known *member, err error) {
	if !g.accepts(req) {
		return nil, ErrInconsistentProtocol
	}
	_, isPending := g.pending[req.MemberID]
	switch {
	case req.MemberID == "":
		known = g.instances[req.InstanceID]
	case !isPending || req.InstanceID != "":
		if known, err = g.find(req.Identity); err != nil {
			return nil, err
		}
	}
	growth := req.bytes()
	if known != nil {
		growth -= known.bytes()
	} else if !isPending && len(g.members)+len(g.pending) >= maxMembers {
		return nil, fmt.Errorf("%w: a group may have %d", ErrGroupFull, maxMembers)
	}
	return known, checkGrowth(growth, g.bytes, roomBytes)
}

// accepts keeps the invariant that some protocol is offered by every member.
func (g *classicGroup) accepts(req *JoinRequest) bool {
	if g.state == Empty {
		return req.ProtocolType != "" && len(req.Protocols) > 0
	}
	return req.ProtocolType == g.protocolType && slices.ContainsFunc(req.Protocols, g.offeredByAll)
}

func (g *classicGroup) offeredByAll(p Protocol) bool { return g.offers[p.Name] == len(g.members) }

func (g *classicGroup) add(now time.Time, req JoinRequest, answer reply[Joined]) {
	if len(g.members) == 0 {
		g.protocolType, g.leader = req.ProtocolType, req.MemberID
	}
	g.arrivals++
	g.arrived = true
	m := &member{arrival: g.arrivals, isNew: true, expires: g.at(now.Add(newMemberTimeout))}
	m.Profile = req.Profile
	g.enrol(m)
	g.awaitJoin(m, answer)
	g.rebalance(now)
}

func (g *classicGroup) awaitJoin(m *member, answer reply[Joined]) {
	g.answerJoin(m, Joined{MemberID: m.MemberID}, ErrRebalancing) // The client has given that request up.
	m.join = answer
	g.joining++
}

func (g *classicGroup) update(m *member, profile Profile) {
	g.unenrol(m)
	m.Profile = profile
	g.enrol(m)
}

func (g *classicGroup) rejoin(now time.Time, m *member, req JoinRequest, answer reply[Joined]) {
	unchanged := slices.EqualFunc(m.Protocols, req.Protocols, func(a, b Protocol) bool {
		return a.Name == b.Name && bytes.Equal(a.Metadata, b.Metadata)
	})
	// Such a member has missed its answer. A stable group's leader, though, asks for a rebalance.
	if unchanged && (g.state == Completing || g.state == Stable && m.MemberID != g.leader) {
		answer.send(g.joined(m), nil)
		return
	}
	req.Identity = m.Identity
	g.update(m, req.Profile)
	g.awaitJoin(m, answer)
	g.rebalance(now)
}

// replaceStatic gives an instance's place to its new process, and fences the old one.
// A stable group goes on without a rebalance, unless its protocol would change.
func (g *classicGroup) replaceStatic(now time.Time, m *member, req JoinRequest, answer reply[Joined]) {
	g.answerJoin(m, Joined{MemberID: m.MemberID}, ErrFencedInstance)
	m.answerSync(Synced{}, ErrFencedInstance)
	formerLeader := g.leader
	if g.leader == m.MemberID {
		g.leader = req.MemberID
	}
	g.update(m, req.Profile)
	g.awaitJoin(m, answer)
	m.isNew = false
	if g.state != Stable || g.electProtocol() != g.protocol {
		g.rebalance(now)
		return
	}
	joined := g.joined(m)
	if req.CanSkipAssignment {
		joined.SkipAssignment = g.leader == m.MemberID
	} else {
		// An older client that saw itself as leader would assign, and the group would ignore that.
		joined.Leader, joined.Members = formerLeader, nil
	}
	m.returning = &staticReturn{awaits: g.save(now), joined: joined}
	m.expires = g.at(now.Add(writeTimeout))
}

func (g *classicGroup) joined(m *member) Joined {
	joined := Joined{
		MemberID: m.MemberID, Leader: g.leader, Generation: g.generation,
		ProtocolType: g.protocolType, Protocol: g.protocol,
	}
	if m.MemberID == g.leader {
		joined.Members = g.describeMembers(true)
	}
	return joined
}

// electProtocol gives each member one vote, for its favourite among those that all offer.
// The oldest member's order breaks a tie.
func (g *classicGroup) electProtocol() string {
	votes := map[string]int{}
	for _, m := range g.members {
		if i := slices.IndexFunc(m.Protocols, g.offeredByAll); i >= 0 {
			votes[m.Protocols[i].Name]++
		}
	}
	winner, most := "", 0
	for _, protocol := range g.oldest(func(*member) bool { return true }).Protocols {
		if votes[protocol.Name] > most {
			winner, most = protocol.Name, votes[protocol.Name]
		}
	}
	return winner
}
