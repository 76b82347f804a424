package groups

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// A classicGroup decides the classic protocol. It does no I/O and reads no clock. Each method is an
// event; after it the driver writes unsaved, and arranges to call tick at wakeAt. Requests that
// have to wait are answered through their reply, exactly once.
type classicGroup struct {
	state                  State
	generation             int32
	protocolType, protocol string
	leader                 string // A member, unless there is none.

	members   map[string]*member
	instances map[string]*member
	// pending holds the IDs that were handed out and not yet joined with, and when they lapse.
	pending  map[string]time.Time
	offers   map[string]int // How many members offer each protocol.
	joining  int            // How many members have a join reply.
	bytes    int            // Of members and pending.
	arrivals int

	// phaseEnd is when Preparing stops waiting for joins, and the later states for syncs.
	phaseEnd time.Time
	// gatherEnd bounds the initial delay. It is zero outside an empty group's first rebalance.
	gatherEnd time.Time
	// arrived says that a member has joined during the current initial delay.
	arrived bool
	// leftStable says that the rebalance under way began in a stable group, whose assignments Kafka still shows.
	leftStable bool
	// proposal is the leader's assignment on its way to the log, which has until proposalEnd.
	proposal    *membership
	proposalEnd time.Time

	unsaved *membership
	// wakeAt is never after the earliest deadline, and zero if there is none.
	wakeAt time.Time
}

type member struct {
	assignedMember
	// lastGiven is its assignment from before the rebalance, which it may still be using.
	lastGiven []byte
	arrival   int
	expires   time.Time
	isNew     bool // It has not been part of a generation.
	synced    bool // It has asked for its assignment in this generation.
	join      reply[Joined]
	sync      reply[Synced]
	// returning is set while a static member's join waits for its new ID to be durable.
	returning *staticReturn
}

// A reply has room for one outcome, so sending never blocks.
type reply[T any] chan outcome[T]

type outcome[T any] struct {
	value T
	err   error
}

func newReply[T any]() reply[T]            { return make(reply[T], 1) }
func (r reply[T]) send(value T, err error) { r <- outcome[T]{value, err} }

// newClassicGroup returns a group as it was saved, with fresh sessions. Nil is a new group.
func newClassicGroup(saved *membership, now time.Time) *classicGroup {
	g := &classicGroup{
		state: Empty, members: map[string]*member{}, instances: map[string]*member{},
		pending: map[string]time.Time{}, offers: map[string]int{},
	}
	if saved == nil {
		return g
	}
	g.generation, g.protocolType, g.protocol, g.leader = saved.generation, saved.protocolType, saved.protocol, saved.leader
	for _, assigned := range saved.members {
		g.state = Stable
		g.arrivals++
		m := &member{assignedMember: assigned, arrival: g.arrivals, synced: true}
		g.enrol(m)
		g.renew(m, now)
	}
	if g.state == Stable && g.leader == "" { // It has just stopped being a consumer group.
		g.leader = saved.members[0].MemberID
		g.rebalance(now)
	}
	return g
}

// unused reports whether nobody has joined the group or is about to.
func (g *classicGroup) unused() bool {
	return g.state == Empty && g.generation == 0 && len(g.pending) == 0
}

func (g *classicGroup) enrol(m *member) {
	g.members[m.MemberID] = m
	if m.InstanceID != "" {
		g.instances[m.InstanceID] = m
	}
	for _, protocol := range m.Protocols {
		g.offers[protocol.Name]++
	}
	g.bytes += m.bytes() + len(m.assignment)
}

func (g *classicGroup) unenrol(m *member) {
	delete(g.members, m.MemberID)
	delete(g.instances, m.InstanceID)
	for _, protocol := range m.Protocols {
		if g.offers[protocol.Name]--; g.offers[protocol.Name] == 0 {
			delete(g.offers, protocol.Name)
		}
	}
	g.bytes -= m.bytes() + len(m.assignment)
}

func (g *classicGroup) assign(m *member, assignment []byte) {
	g.bytes += len(assignment) - len(m.assignment)
	m.assignment = assignment
}

func (g *classicGroup) forgetPending(id string) bool {
	_, found := g.pending[id]
	if found {
		delete(g.pending, id)
		g.bytes -= memberOverheadBytes + len(id)
	}
	return found
}

// remove takes a member out. The caller then calls rebalance.
func (g *classicGroup) remove(m *member) {
	g.answerJoin(m, Joined{}, ErrUnknownMember)
	m.answerSync(Synced{}, ErrUnknownMember)
	g.unenrol(m)
	if g.leader != m.MemberID {
		return
	}
	g.leader = ""
	if oldest := g.oldest(func(*member) bool { return true }); oldest != nil {
		g.leader = oldest.MemberID
	}
}

func (g *classicGroup) oldest(eligible func(*member) bool) (found *member) {
	for _, m := range g.members {
		if eligible(m) && (found == nil || m.arrival < found.arrival) {
			found = m
		}
	}
	return found
}

func (g *classicGroup) byArrival() []*member {
	return slices.SortedFunc(maps.Values(g.members), func(a, b *member) int { return cmp.Compare(a.arrival, b.arrival) })
}

func (g *classicGroup) answerJoin(m *member, joined Joined, err error) {
	if m.join != nil {
		m.join.send(joined, err)
		m.join, m.returning = nil, nil
		g.joining--
	}
}

func (m *member) answerSync(synced Synced, err error) {
	if m.sync != nil {
		m.sync.send(synced, err)
		m.sync = nil
	}
}

// abandon answers every waiting request. The group is not used again.
func (g *classicGroup) abandon(err error) {
	for _, m := range g.members {
		g.answerJoin(m, Joined{MemberID: m.MemberID}, err)
		m.answerSync(Synced{}, err)
	}
}

func (g *classicGroup) find(who Identity) (*member, error) {
	m := g.members[who.MemberID]
	if who.InstanceID != "" {
		if m = g.instances[who.InstanceID]; m != nil && m.MemberID != who.MemberID {
			return nil, ErrFencedInstance
		}
	}
	if m == nil {
		return nil, ErrUnknownMember
	}
	return m, nil
}

func (g *classicGroup) findIn(who Identity, generation int32) (*member, error) {
	m, err := g.find(who)
	if err == nil && generation != g.generation {
		return nil, ErrIllegalGeneration
	}
	return m, err
}

// at notes a deadline, and returns it.
func (g *classicGroup) at(deadline time.Time) time.Time {
	if !deadline.IsZero() && (g.wakeAt.IsZero() || deadline.Before(g.wakeAt)) {
		g.wakeAt = deadline
	}
	return deadline
}

func (g *classicGroup) renew(m *member, now time.Time) { m.expires = g.at(now.Add(m.SessionTimeout)) }

func (g *classicGroup) heartbeat(now time.Time, who Identity, generation int32) error {
	m, err := g.findIn(who, generation)
	if err != nil {
		return err
	}
	g.renew(m, now)
	if g.state == Preparing {
		return ErrRebalancing
	}
	return nil
}

// admitCommit says whether offsets may be committed. A member's commit counts as a heartbeat.
func (g *classicGroup) admitCommit(now time.Time, who Identity, generation int32) error {
	if generation < 0 && g.state == Empty {
		return nil
	}
	m, err := g.findIn(who, generation)
	switch {
	case err != nil:
		return err
	case g.state == Completing:
		return ErrRebalancing
	}
	g.renew(m, now)
	return nil
}

// leave removes members, and returns an outcome for each. A static member may be named by its
// instance ID alone.
func (g *classicGroup) leave(now time.Time, leavers []Identity) []error {
	errs := make([]error, len(leavers))
	changed := false
	for i, who := range leavers {
		if g.forgetPending(who.MemberID) {
			changed = true
			continue
		}
		if static := g.instances[who.InstanceID]; who.MemberID == "" && static != nil {
			who.MemberID = static.MemberID
		}
		var m *member
		if m, errs[i] = g.find(who); m != nil {
			g.remove(m)
			changed = true
		}
	}
	if changed && g.state != Empty {
		g.rebalance(now)
	}
	return errs
}

func (m *member) metadata(protocol string) []byte {
	for _, offered := range m.Protocols {
		if offered.Name == protocol {
			return offered.Metadata
		}
	}
	return nil
}

// describeMembers lists the members, oldest first.
func (g *classicGroup) describeMembers(withData bool) []Member {
	var members []Member
	for _, m := range g.byArrival() {
		described := Member{Identity: m.Identity, ClientID: m.ClientID, ClientHost: m.ClientHost}
		if withData {
			described.Metadata, described.Assignment = m.metadata(g.protocol), m.assignment
		} else if g.leftStable {
			described.Assignment = m.lastGiven
		}
		members = append(members, described)
	}
	return members
}

func (g *classicGroup) summary(id string) Summary {
	return Summary{ID: id, Type: Classic, State: g.state, ProtocolType: g.protocolType}
}

func (g *classicGroup) describe(id string) Description {
	description := Description{Summary: g.summary(id), Members: g.describeMembers(g.state == Stable)}
	if g.state == Stable {
		description.Protocol = g.protocol
	}
	return description
}

// save asks the driver to write the group as it stands.
func (g *classicGroup) save(now time.Time) *membership {
	g.unsaved = &membership{
		generation: g.generation, timeMs: now.UnixMilli(),
		protocolType: g.protocolType, protocol: g.protocol, leader: g.leader,
	}
	for _, m := range g.byArrival() {
		g.unsaved.members = append(g.unsaved.members, m.assignedMember)
	}
	return g.unsaved
}

// saved learns that a membership is durable. The group may have moved on since it asked.
func (g *classicGroup) saved(now time.Time, durable *membership) {
	if g.proposal == durable {
		g.adoptProposal(now)
		return
	}
	for _, m := range g.members {
		if m.returning != nil && m.returning.awaits == durable {
			g.answerJoin(m, m.returning.joined, nil)
			g.renew(m, now)
		}
	}
}
