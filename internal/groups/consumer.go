package groups

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/terrace/terrace/internal/cluster"
)

// firstEpoch is that of a new group. No member is ever given joinEpoch.
const firstEpoch = 1

// A consumerGroup decides the protocol of KIP-848. It does no I/O and reads no clock. Each method is
// an event; after it the driver writes the changes, holds the answer back until they are durable,
// and arranges to call tick at wakeAt. An event that fails changes nothing that is stored.
type consumerGroup struct {
	consumerState

	// These follow from the members.
	instances map[string]string // Member IDs, by instance ID.
	// held has what is assigned or being revoked. Invariant: by one member each.
	held                  map[cluster.PartitionID]struct{}
	names, matchers       tally // How many members subscribe to each name, and to each pattern.
	votes, offers         tally // How many ask for each assignor, and offer each classic protocol.
	classics, memberBytes int

	// writtenHeader and written are what was last given to the log, of whatever has been set since.
	writtenHeader *consumerHeader
	written       map[string]*consumerMember

	// session is the timeout of the members that have none of their own, from their next heartbeat.
	session   time.Duration
	deadlines map[string]deadlines
	// wakeAt is never after the earliest deadline, and zero if there is none.
	wakeAt    time.Time
	refreshAt time.Time
	scans     map[string]scan // By pattern.
}

// A consumerState is all that is stored of a consumer group. What it points to never changes.
type consumerState struct {
	header  *consumerHeader
	members map[string]*consumerMember
}

type consumerHeader struct {
	// epoch rises when the members or what they subscribe to change. The members' targets were
	// made for assignmentEpoch, which is never above it.
	epoch, assignmentEpoch int32
	timeMs                 int64 // When epoch last rose.
	assignor               string
	topics                 []topicShape        // Those that exist and are subscribed to, by name.
	matches                map[string][]string // The names that each pattern matches.
}

type consumerMember struct {
	// Only a classic member has protocols and a session timeout.
	Profile
	rack, pattern, assignor string
	topics                  []string // Sorted.

	epoch, previousEpoch int32
	target               []cluster.PartitionID // Sorted.
	// The member may use what is assigned, and has yet to say that it has stopped using the rest.
	assigned, revoking holdings
}

// Holdings are partitions, each with the member epoch in which it was given. Empty is nil.
type holdings map[cluster.PartitionID]int32

func (h holdings) has(id cluster.PartitionID) bool {
	_, found := h[id]
	return found
}

func (h *holdings) add(id cluster.PartitionID, epoch int32) {
	if *h == nil {
		*h = holdings{}
	}
	(*h)[id] = epoch
}

// sorted is never nil.
func (h holdings) sorted() []cluster.PartitionID {
	ids := slices.AppendSeq(make([]cluster.PartitionID, 0, len(h)), maps.Keys(h))
	slices.SortFunc(ids, comparePartitions)
	return ids
}

type deadlines struct {
	session time.Time
	// step bounds what the group waits for the member to do: revoke, join again or sync.
	step time.Time
}

func (m *consumerMember) isClassic() bool { return len(m.Protocols) > 0 }

// newConsumerGroup returns a group as it was saved, with fresh deadlines.
func newConsumerGroup(saved consumerState, now time.Time, session time.Duration) *consumerGroup {
	g := &consumerGroup{
		consumerState: consumerState{header: saved.header, members: map[string]*consumerMember{}},
		instances:     map[string]string{}, held: map[cluster.PartitionID]struct{}{},
		names: tally{}, matchers: tally{}, votes: tally{}, offers: tally{},
		writtenHeader: saved.header, written: map[string]*consumerMember{},
		session: session, deadlines: map[string]deadlines{}, scans: map[string]scan{},
	}
	if g.header == nil {
		g.header = &consumerHeader{epoch: firstEpoch, assignmentEpoch: firstEpoch}
	}
	for _, m := range saved.members {
		g.index(m, 1)
		g.renew(m, now)
		if len(m.revoking) > 0 && !m.isClassic() {
			g.demand(m, now)
		}
	}
	return g
}

// index counts a member in, or with a negative n out.
func (g *consumerGroup) index(m *consumerMember, n int) {
	for _, partitions := range []holdings{m.assigned, m.revoking} {
		for id := range partitions {
			if g.held[id] = struct{}{}; n < 0 {
				delete(g.held, id)
			}
		}
	}
	for _, name := range m.topics {
		g.names.add(name, n)
	}
	for _, protocol := range m.Protocols {
		g.offers.add(protocol.Name, n)
	}
	g.matchers.add(m.pattern, n)
	g.votes.add(m.assignor, n)
	g.memberBytes += n * m.profileBytes()
	if m.isClassic() {
		g.classics += n
	}
	if n < 0 {
		delete(g.members, m.MemberID)
		delete(g.instances, m.InstanceID)
	} else if g.members[m.MemberID] = m; m.InstanceID != "" {
		g.instances[m.InstanceID] = m.MemberID
	}
}

// set replaces a member, or removes it if m is nil.
func (g *consumerGroup) set(id string, m *consumerMember) {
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

func (g *consumerGroup) edit(m *consumerMember, change func(*consumerMember)) *consumerMember {
	next := *m
	change(&next)
	g.set(m.MemberID, &next)
	return &next
}

// undo takes back the members of an event that fails.
func (g *consumerGroup) undo() {
	for id := range g.written {
		g.set(id, nil)
	}
	for id, m := range g.written {
		g.set(id, m)
	}
}

// takeChanges returns the records of what has changed since it was last called.
func (g *consumerGroup) takeChanges(group string) (records []record) {
	if g.header != g.writtenHeader {
		records = append(records, record{group: group, kind: kindConsumerHeader, header: g.header})
	}
	for id, old := range g.written {
		m := g.members[id]
		if m != old {
			records = append(records, record{group: group, kind: kindConsumerMember, memberID: id, member: m, removed: m == nil})
		}
		if m == nil {
			delete(g.deadlines, id)
		}
	}
	g.writtenHeader = g.header
	clear(g.written)
	return records
}

// find looks a static member up by its instance ID.
func (g *consumerGroup) find(who Identity) (*consumerMember, error) {
	m := g.members[who.MemberID]
	if who.InstanceID != "" {
		if m = g.members[g.instances[who.InstanceID]]; m != nil && m.MemberID != who.MemberID {
			return nil, ErrFencedInstance
		}
	}
	if m == nil {
		return nil, ErrUnknownMember
	}
	return m, nil
}

func (g *consumerGroup) at(deadline time.Time) time.Time {
	if !deadline.IsZero() && (g.wakeAt.IsZero() || deadline.Before(g.wakeAt)) {
		g.wakeAt = deadline
	}
	return deadline
}

func (g *consumerGroup) renew(m *consumerMember, now time.Time) {
	session := g.at(now.Add(cmp.Or(m.SessionTimeout, g.session)))
	g.deadlines[m.MemberID] = deadlines{session: session, step: g.deadlines[m.MemberID].step}
}

// demand gives a member its rebalance timeout for its next step, unless that is running.
func (g *consumerGroup) demand(m *consumerMember, now time.Time) {
	if d := g.deadlines[m.MemberID]; d.step.IsZero() {
		g.deadlines[m.MemberID] = deadlines{session: d.session, step: g.at(now.Add(m.RebalanceTimeout))}
	}
}

func (g *consumerGroup) excuse(m *consumerMember) {
	g.deadlines[m.MemberID] = deadlines{session: g.deadlines[m.MemberID].session}
}

// remove takes members out, which frees their partitions, and starts an epoch.
func (g *consumerGroup) remove(now time.Time, ids ...string) {
	if len(ids) == 0 {
		return
	}
	for _, id := range ids {
		g.set(id, nil)
	}
	header := *g.header
	header.epoch, header.timeMs = header.epoch+1, now.UnixMilli()
	if len(g.members) == 0 {
		header.assignmentEpoch, header.topics, header.matches = header.epoch, nil, nil
	}
	g.header, g.refreshAt = &header, time.Time{}
}

// tick removes the members whose deadlines have passed.
func (g *consumerGroup) tick(now time.Time) {
	g.wakeAt = time.Time{}
	var late []string
	for id, d := range g.deadlines {
		if !d.session.After(now) || !d.step.IsZero() && !d.step.After(now) {
			late = append(late, id)
		} else {
			g.at(d.session)
			g.at(d.step)
		}
	}
	g.remove(now, late...)
}

// admitCommit says whether offsets may be committed. A member that has not yet heard of its new
// epoch may commit for the partitions that it has had without a break (KIP-1251).
func (g *consumerGroup) admitCommit(req CommitRequest) error {
	if req.Generation < 0 && len(g.members) == 0 {
		return nil
	}
	m := g.members[req.MemberID]
	if m != nil && !m.isClassic() && req.PredatesEpochs {
		return ErrCommitTooOld
	}
	err := checkEpoch(m, req.Generation)
	if err == nil || m == nil || req.Generation > m.epoch {
		return err
	}
	for id := range req.Offsets {
		since, found := m.assigned[id]
		if !found {
			since, found = m.revoking[id]
		}
		if !found || req.Generation < since {
			return err
		}
	}
	return nil
}

func checkEpoch(m *consumerMember, epoch int32) error {
	switch {
	case m == nil:
		return ErrUnknownMember
	case epoch == m.epoch:
		return nil
	case m.isClassic():
		return ErrIllegalGeneration
	}
	return fmt.Errorf("%w: %d, and not %d", ErrStaleMemberEpoch, m.epoch, epoch)
}

func (g *consumerGroup) reconciled(m *consumerMember) bool {
	return m.epoch == g.header.assignmentEpoch && len(m.revoking) == 0 && len(m.assigned) == len(m.target)
}

func (g *consumerGroup) state() State {
	switch {
	case len(g.members) == 0:
		return Empty
	case g.header.epoch > g.header.assignmentEpoch:
		return Assigning
	}
	for _, m := range g.members {
		if !g.reconciled(m) {
			return Reconciling
		}
	}
	return Stable
}

// ordered puts static members first, so that one keeps its place when its member ID changes.
func (g *consumerGroup) ordered() []*consumerMember {
	return slices.SortedFunc(maps.Values(g.members), func(a, b *consumerMember) int {
		return cmp.Or(cmp.Compare(min(len(b.InstanceID), 1), min(len(a.InstanceID), 1)),
			cmp.Compare(a.InstanceID, b.InstanceID), cmp.Compare(a.MemberID, b.MemberID))
	})
}

func (g *consumerGroup) describe() ConsumerDescription {
	description := ConsumerDescription{
		State: g.state(), Epoch: g.header.epoch, AssignmentEpoch: g.header.assignmentEpoch, Assignor: g.electAssignor(),
	}
	for _, m := range g.ordered() {
		held := holdings{} // As in Kafka, a partition is shown until its member has let go of it.
		maps.Copy(held, m.assigned)
		maps.Copy(held, m.revoking)
		description.Members = append(description.Members, ConsumerMember{
			Identity: m.Identity, ClientID: m.ClientID, ClientHost: m.ClientHost, Rack: m.rack, Pattern: m.pattern,
			Topics: m.topics, Epoch: m.epoch, Assignment: held.sorted(), Target: m.target, Classic: m.isClassic(),
		})
	}
	return description
}
