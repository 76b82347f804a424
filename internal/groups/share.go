package groups

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/terrace/terrace/internal/cluster"
)

// A shareGroup decides the membership of KIP-932. Like a consumerGroup it does no I/O and reads no
// clock, and an event that fails changes nothing. Members need not give a partition up before
// another gets it, so each goes to its target in one step.
type shareGroup struct {
	shareState

	names       tally // How many members subscribe to each.
	memberBytes int
	// unready says that some subscribed partition awaits its state.
	unready bool

	// writtenHeader and written are what was last given to the log, of whatever has been set since.
	writtenHeader *shareHeader
	written       map[string]*shareMember

	sessions map[string]time.Time
	// wakeAt is never after the earliest session's end, and zero if there is none.
	wakeAt    time.Time
	refreshAt time.Time
}

// A shareState is all that is stored of a share group. What it points to never changes.
type shareState struct {
	header  *shareHeader
	members map[string]*shareMember
}

type shareHeader struct {
	// The members' targets were made for assignmentEpoch, which is never above epoch.
	epoch, assignmentEpoch int32
	subscribed             []topicShape // Those that exist, by name.
	topics                 map[cluster.TopicID]sharedTopic
}

// A sharedTopic is noted before any of its partitions gets state, so a deletion misses none.
// Invariant: ready <= Partitions.
type sharedTopic struct {
	ShareTopic
	// The first ready partitions have their state, and so may be assigned.
	ready int32
	// Partitions from addedFrom on came after the group knew the topic. They start at their first
	// record, or what was written before the group noticed them would be skipped.
	addedFrom int32
}

type shareMember struct {
	id, clientID, clientHost, rack string
	topics                         []string // Sorted.
	epoch, previousEpoch           int32
	target, assigned               []cluster.PartitionID // Sorted.
}

// newShareGroup returns a group as it was saved, with sessions that last until the given time.
func newShareGroup(saved shareState, until time.Time) *shareGroup {
	g := &shareGroup{
		shareState: shareState{members: map[string]*shareMember{}}, names: tally{},
		writtenHeader: saved.header, written: map[string]*shareMember{}, sessions: map[string]time.Time{},
	}
	if saved.header == nil {
		saved.header = &shareHeader{epoch: firstEpoch, assignmentEpoch: firstEpoch}
	}
	g.setHeader(saved.header)
	for id, m := range saved.members {
		g.index(m, 1)
		g.renew(id, until)
	}
	return g
}

// index counts a member in, or with a negative n out.
func (g *shareGroup) index(m *shareMember, n int) {
	for _, name := range m.topics {
		g.names.add(name, n)
	}
	g.memberBytes += n * m.reservedBytes()
	if g.members[m.id] = m; n < 0 {
		delete(g.members, m.id)
	}
}

// set replaces a member, or removes it if m is nil.
func (g *shareGroup) set(id string, m *shareMember) {
	old := g.members[id]
	if _, noted := g.written[id]; !noted {
		g.written[id] = old
	}
	if old != nil {
		g.index(old, -1)
	}
	if m != nil {
		g.index(m, 1)
	}
}

func (g *shareGroup) setHeader(header *shareHeader) {
	g.header = header
	g.unready = slices.ContainsFunc(header.subscribed, func(t topicShape) bool { return header.topics[t.id].ready < t.partitions })
}

// withTopics returns a header that differs in its topics. Even an equal one is written.
func (h *shareHeader) withTopics(change func(map[cluster.TopicID]sharedTopic)) *shareHeader {
	next := *h
	next.topics = map[cluster.TopicID]sharedTopic{}
	maps.Copy(next.topics, h.topics)
	change(next.topics)
	return &next
}

// takeChanges returns the records of what has changed since it was last called.
func (g *shareGroup) takeChanges(group string) (records []record) {
	if g.header != g.writtenHeader {
		records = append(records, record{group: group, kind: kindShareHeader, shareHeader: g.header})
	}
	for id, old := range g.written {
		if m := g.members[id]; m != old {
			records = append(records, record{group: group, kind: kindShareMember, memberID: id, shareMember: m, removed: m == nil})
		}
	}
	g.writtenHeader = g.header
	clear(g.written)
	return records
}

func (g *shareGroup) renew(id string, until time.Time) {
	if g.sessions[id] = until; g.wakeAt.IsZero() || until.Before(g.wakeAt) {
		g.wakeAt = until
	}
}

// remove takes a member out, and starts an epoch. The next heartbeat makes its assignment.
func (g *shareGroup) remove(id string) {
	g.set(id, nil)
	delete(g.sessions, id)
	header := *g.header
	if header.epoch++; len(g.members) == 0 {
		header.assignmentEpoch, header.subscribed, g.unready = header.epoch, nil, false
	}
	g.header, g.refreshAt = &header, time.Time{}
}

// tick removes the members whose sessions have ended.
func (g *shareGroup) tick(now time.Time) {
	g.wakeAt = time.Time{}
	for id, until := range g.sessions {
		if until.After(now) {
			g.renew(id, until)
		} else {
			g.remove(id)
		}
	}
}

// heartbeat takes a request that has passed check, and whose topics are sorted and distinct.
func (g *shareGroup) heartbeat(around surroundings, req ShareHeartbeat, session time.Duration) (ConsumerStanding, error) {
	old := g.members[req.MemberID]
	switch {
	case old == nil && req.Epoch != joinEpoch:
		return ConsumerStanding{}, ErrUnknownMember
	case req.Epoch == leaveEpoch:
		g.remove(req.MemberID)
		return ConsumerStanding{Epoch: leaveEpoch}, nil
	case req.Epoch != joinEpoch && req.Epoch != old.epoch && req.Epoch != old.previousEpoch:
		return ConsumerStanding{}, fmt.Errorf("%w: its epoch is %d, and not %d", ErrFencedMemberEpoch, old.epoch, req.Epoch)
	}
	if err := g.enrol(around, old, req); err != nil {
		return ConsumerStanding{}, err
	}
	g.renew(req.MemberID, around.now.Add(session))
	m := g.reconcile(g.members[req.MemberID])
	standing := ConsumerStanding{Epoch: m.epoch}
	// A member that is in its previous epoch has missed an answer.
	if req.Topics != nil || req.Epoch != old.epoch || !slices.Equal(m.assigned, old.assigned) {
		standing.Assignment = append([]cluster.PartitionID{}, m.assigned...)
	}
	return standing, nil
}

// enrol stores what a member says of itself, and brings the group's epoch and targets up to date.
func (g *shareGroup) enrol(around surroundings, old *shareMember, req ShareHeartbeat) error {
	m := shareMember{id: req.MemberID}
	if old != nil {
		m = *old
	}
	m.clientID, m.clientHost = req.ClientID, req.ClientHost
	update(&m.rack, req.Rack)
	if req.Topics != nil {
		m.topics = own(req.Topics)
	}
	before, resubscribed := g.bytes(), old == nil || !slices.Equal(old.topics, m.topics)
	if resubscribed || m.clientID != old.clientID || m.clientHost != old.clientHost || m.rack != old.rack {
		g.set(m.id, &m)
	}
	if header := g.nextHeader(around, resubscribed); header != g.header || len(g.written) > 0 {
		if err := g.checkLimits(header, before, around.roomBytes); err != nil {
			g.set(m.id, old)
			g.refreshAt = time.Time{}
			return err
		}
		g.setHeader(header)
	}
	if g.header.epoch > g.header.assignmentEpoch {
		g.retarget()
	}
	return nil
}

// nextHeader returns the group's own header unless something calls for a new assignment.
func (g *shareGroup) nextHeader(around surroundings, resubscribed bool) *shareHeader {
	if !resubscribed && len(g.names) > quickRefreshTopics && around.now.Before(g.refreshAt) {
		return g.header
	}
	g.refreshAt = around.now.Add(refreshPause)
	var subscribed []topicShape
	for _, name := range slices.Sorted(maps.Keys(g.names)) {
		if topic, found := around.findTopic(name); found {
			subscribed = append(subscribed, topic)
		}
	}
	if !resubscribed && slices.Equal(subscribed, g.header.subscribed) {
		return g.header
	}
	next := g.header.withTopics(func(topics map[cluster.TopicID]sharedTopic) {
		for _, t := range subscribed {
			noteTopic(topics, ShareTopic{t.name, t.id, t.partitions}, t.partitions)
		}
	})
	// An epoch that has no assignment yet, because a member left, can take in more than that.
	if next.subscribed = subscribed; resubscribed || next.epoch == next.assignmentEpoch {
		next.epoch++
	}
	return next
}

// noteTopic takes addedFrom for a topic that is new to the group.
func noteTopic(topics map[cluster.TopicID]sharedTopic, topic ShareTopic, addedFrom int32) {
	known, found := topics[topic.ID]
	if !found {
		known = sharedTopic{ShareTopic: topic, addedFrom: addedFrom}
	}
	known.Partitions = max(known.Partitions, topic.Partitions)
	topics[topic.ID] = known
}

func (g *shareGroup) bytes() int { return g.memberBytes + g.header.reservedBytes() }

func (g *shareGroup) checkLimits(header *shareHeader, bytesBefore, roomBytes int) error {
	if len(g.members) > MaxShareMembers {
		return fmt.Errorf("%w: a share group may have %d", ErrGroupFull, MaxShareMembers)
	}
	return checkGrowth(g.memberBytes+header.reservedBytes()-bytesBefore, bytesBefore, roomBytes)
}

func (g *shareGroup) ordered() []*shareMember {
	members := make([]*shareMember, 0, len(g.members))
	for _, id := range slices.Sorted(maps.Keys(g.members)) {
		members = append(members, g.members[id])
	}
	return members
}

// retarget makes the target assignment of the group's epoch.
func (g *shareGroup) retarget() {
	header := *g.header
	header.assignmentEpoch = header.epoch
	g.header = &header

	assignable := slices.Clone(header.subscribed)
	for i, t := range assignable {
		assignable[i].partitions = min(t.partitions, header.topics[t.id].ready)
	}
	members := g.ordered()
	for i, target := range assignShares(assignable, members) {
		if next := *members[i]; !slices.Equal(target, next.target) {
			next.target = target
			g.set(next.id, &next)
		}
	}
}

func (g *shareGroup) reconcile(m *shareMember) *shareMember {
	if m.epoch == g.header.assignmentEpoch {
		return m
	}
	next := *m
	next.previousEpoch, next.epoch, next.assigned = m.epoch, g.header.assignmentEpoch, m.target
	g.set(m.id, &next)
	return &next
}

// missingStates returns where to start each subscribed partition that awaits its state.
func (g *shareGroup) missingStates() map[cluster.PartitionID]int64 {
	starts := map[cluster.PartitionID]int64{}
	for _, t := range g.header.subscribed {
		known := g.header.topics[t.id]
		for index := known.ready; index < t.partitions; index++ {
			start := unsetStart
			if index >= known.addedFrom {
				start = 0
			}
			starts[cluster.PartitionID{Topic: t.id, Index: index}] = start
		}
	}
	return starts
}

// initialized learns that partitions which missingStates returned have their state, and assigns them.
func (g *shareGroup) initialized(starts map[cluster.PartitionID]int64) {
	header := g.header.withTopics(func(topics map[cluster.TopicID]sharedTopic) {
		for id := range starts {
			if known, found := topics[id.Topic]; found {
				known.ready = max(known.ready, min(id.Index+1, known.Partitions))
				topics[id.Topic] = known
			}
		}
	})
	if len(g.members) > 0 && header.epoch == header.assignmentEpoch {
		header.epoch++
	}
	if g.setHeader(header); len(g.members) > 0 {
		g.retarget()
	}
}

// catchUp takes a member whose heartbeat has waited to its latest target. The member has not heard
// of the epoch between, so a repeat of that heartbeat must pass too.
func (g *shareGroup) catchUp(req ShareHeartbeat, standing ConsumerStanding) ConsumerStanding {
	old := g.members[req.MemberID]
	if old == nil || old.epoch != standing.Epoch || old.epoch == g.header.assignmentEpoch {
		return standing
	}
	m := g.reconcile(old)
	if req.Epoch != joinEpoch {
		m.previousEpoch = req.Epoch // It has just been made, and is not yet written.
	}
	return ConsumerStanding{Epoch: m.epoch, Assignment: append([]cluster.PartitionID{}, m.assigned...)}
}

func (g *shareGroup) state() State {
	if len(g.members) == 0 {
		return Empty
	}
	return Stable
}

func (g *shareGroup) describe() ShareDescription {
	description := ShareDescription{State: g.state(), Epoch: g.header.epoch, AssignmentEpoch: g.header.assignmentEpoch}
	for _, m := range g.ordered() {
		description.Members = append(description.Members, ConsumerMember{
			Identity: Identity{MemberID: m.id}, ClientID: m.clientID, ClientHost: m.clientHost, Rack: m.rack,
			Topics: m.topics, Epoch: m.epoch, Assignment: m.assigned,
		})
	}
	return description
}
