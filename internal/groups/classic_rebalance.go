package groups

import "time"

// minJoinExtension keeps a rebalance timeout of zero from spinning the timer.
const minJoinExtension = time.Second

func (g *classicGroup) rebalanceTimeout() (longest time.Duration) {
	for _, m := range g.members {
		longest = max(longest, m.RebalanceTimeout)
	}
	return longest
}

// rebalance follows any change of members. It starts a join phase unless one is running, and ends
// that when nobody is left to wait for.
func (g *classicGroup) rebalance(now time.Time) {
	switch g.state {
	case Empty:
		g.gatherEnd, g.arrived = now.Add(g.rebalanceTimeout()), false
		g.phaseEnd = g.at(now.Add(initialDelay))
	case Completing, Stable:
		g.dropAssignments(now, ErrRebalancing)
		g.phaseEnd = g.at(now.Add(g.rebalanceTimeout()))
	case Preparing:
	}
	g.state = Preparing
	g.endJoinIfAllCame(now)
}

func (g *classicGroup) endJoinIfAllCame(now time.Time) {
	if g.state == Preparing && g.gatherEnd.IsZero() && g.joining == len(g.members) && len(g.pending) == 0 {
		g.endJoin(now)
	}
}

func (g *classicGroup) dropAssignments(now time.Time, err error) {
	g.proposal, g.proposalEnd, g.leftStable = nil, time.Time{}, g.state == Stable
	for _, m := range g.members {
		if g.state == Stable {
			m.lastGiven = m.assignment
		}
		g.assign(m, nil)
		m.returning = nil // Its join waits for the next generation instead.
		if m.sync != nil {
			m.answerSync(Synced{}, err)
			g.renew(m, now)
		}
	}
}

// endJoin starts the next generation with the members that have joined, and the static ones,
// which only their session's end removes.
func (g *classicGroup) endJoin(now time.Time) {
	g.phaseEnd, g.gatherEnd = time.Time{}, time.Time{}
	for _, m := range g.members {
		if m.join == nil && m.InstanceID == "" {
			g.remove(m)
		}
	}
	if len(g.members) == 0 {
		g.generation++
		g.state, g.protocol = Empty, ""
		g.save(now)
		return
	}
	g.phaseEnd = g.at(now.Add(max(g.rebalanceTimeout(), minJoinExtension)))
	if g.joining == 0 {
		return // Nobody could lead.
	}
	if leader := g.members[g.leader]; leader == nil || leader.join == nil {
		g.leader = g.oldest(func(m *member) bool { return m.join != nil }).MemberID
	}
	g.generation++
	g.state, g.protocol = Completing, g.electProtocol()
	for _, m := range g.members {
		g.answerJoin(m, g.joined(m), nil)
		g.renew(m, now)
		m.isNew, m.synced = false, false
	}
}

// sync answers once the leader's assignment is durable. The group may grow by roomBytes.
func (g *classicGroup) sync(now time.Time, req SyncRequest, roomBytes int, answer reply[Synced]) {
	differs := func(claimed *string, actual string) bool { return claimed != nil && *claimed != actual }
	m, err := g.findIn(req.Identity, req.Generation)
	switch {
	case err != nil:
		answer.send(Synced{}, err)
	case differs(req.ProtocolType, g.protocolType) || differs(req.Protocol, g.protocol):
		answer.send(Synced{}, ErrInconsistentProtocol)
	case g.state == Preparing:
		answer.send(Synced{}, ErrRebalancing)
	case g.state == Stable:
		m.synced = true
		g.renew(m, now)
		answer.send(g.synced(m), nil)
	default:
		m.answerSync(Synced{}, ErrRebalancing) // The client has given that request up.
		m.sync, m.synced = answer, true
		// A generation has one proposal, or the log could end up with another than the members.
		if m.MemberID == g.leader && g.proposal == nil {
			g.propose(now, req.Assignments, roomBytes)
		}
	}
}

func (g *classicGroup) synced(m *member) Synced {
	return Synced{ProtocolType: g.protocolType, Protocol: g.protocol, Assignment: m.assignment}
}

func (g *classicGroup) propose(now time.Time, assignments map[string][]byte, roomBytes int) {
	growth := 0
	for id := range g.members {
		growth += len(assignments[id])
	}
	if err := checkGrowth(growth, g.bytes, roomBytes); err != nil {
		g.failSync(now, err)
		return
	}
	for id, m := range g.members {
		g.assign(m, own(assignments[id])) // Nobody is shown it before the group is stable.
	}
	g.proposal, g.proposalEnd = g.save(now), g.at(now.Add(writeTimeout))
}

func (g *classicGroup) adoptProposal(now time.Time) {
	g.state, g.proposal, g.proposalEnd = Stable, nil, time.Time{}
	for _, m := range g.members {
		if m.sync != nil {
			m.answerSync(g.synced(m), nil)
			g.renew(m, now)
		}
	}
}

func (g *classicGroup) failSync(now time.Time, err error) {
	g.dropAssignments(now, err)
	g.rebalance(now)
}

// tick acts on the deadlines that have passed.
func (g *classicGroup) tick(now time.Time) {
	g.wakeAt = time.Time{}
	due := func(deadline time.Time) bool {
		if deadline.After(now) {
			g.at(deadline)
		}
		return !deadline.IsZero() && !deadline.After(now)
	}
	for id, lapses := range g.pending {
		if due(lapses) {
			g.forgetPending(id)
		}
	}
	before := len(g.members)
	for _, m := range g.members {
		switch waiting := m.join != nil || m.sync != nil; {
		case m.returning != nil:
			if due(m.expires) {
				g.answerJoin(m, Joined{}, ErrNotAvailable)
				g.renew(m, now)
			}
		case waiting && !m.isNew: // Its session starts again with its answer.
		case due(m.expires):
			g.remove(m)
		}
	}
	if len(g.members) < before {
		g.rebalance(now)
	}
	g.endJoinIfAllCame(now)
	if due(g.proposalEnd) {
		g.failSync(now, ErrNotAvailable)
	}
	if due(g.phaseEnd) {
		g.endPhase(now)
	}
}

func (g *classicGroup) endPhase(now time.Time) {
	g.phaseEnd = time.Time{}
	switch {
	case g.state != Preparing:
		before := len(g.members)
		for _, m := range g.members {
			if !m.synced {
				g.remove(m)
			}
		}
		if len(g.members) < before {
			g.rebalance(now)
		}
	case g.arrived && now.Before(g.gatherEnd):
		g.arrived = false
		g.phaseEnd = g.at(now.Add(min(initialDelay, g.gatherEnd.Sub(now))))
	default:
		g.endJoin(now)
	}
}
