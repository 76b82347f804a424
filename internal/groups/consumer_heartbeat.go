package groups

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/terrace/terrace/internal/cluster"
)

// heartbeat takes a request that has passed check, and whose topics are sorted and distinct.
func (g *consumerGroup) heartbeat(around surroundings, req ConsumerHeartbeat) (ConsumerStanding, error) {
	if req.Epoch < joinEpoch {
		return ConsumerStanding{Epoch: req.Epoch}, g.depart(around.now, req)
	}
	old, err := g.admitHeartbeat(&req)
	if err != nil {
		return ConsumerStanding{}, err
	}
	m := succeed(old, req.Identity)
	m.ClientID, m.ClientHost, m.Protocols, m.SessionTimeout = req.ClientID, req.ClientHost, nil, 0
	update(&m.RebalanceTimeout, req.RebalanceTimeout)
	update(&m.rack, req.Rack)
	update(&m.pattern, req.Pattern)
	update(&m.assignor, req.Assignor)
	if req.Topics != nil {
		m.topics = own(req.Topics)
	}
	next, err := g.advance(around, old, &m, req.Owned)
	if err != nil {
		return ConsumerStanding{}, err
	}
	if len(next.revoking) == 0 || !maps.Equal(next.revoking, m.revoking) {
		g.excuse(next)
	}
	if len(next.revoking) > 0 {
		g.demand(next, around.now)
	}
	standing := ConsumerStanding{Epoch: next.epoch}
	// A client says everything again after an error, and may have missed an answer.
	full := req.RebalanceTimeout != nil && (req.Topics != nil || req.Pattern != nil) && req.Owned != nil
	if full || !maps.Equal(next.assigned, m.assigned) {
		standing.Assignment = next.assigned.sorted()
	}
	return standing, nil
}

func update[T any](field, value *T) {
	if value != nil {
		*field = *value
	}
}

// admitHeartbeat returns the member that a request continues or replaces, if any.
func (g *consumerGroup) admitHeartbeat(req *ConsumerHeartbeat) (*consumerMember, error) {
	if req.Epoch == joinEpoch {
		old, err := g.predecessor(req.Identity)
		if old != nil && old.MemberID != req.MemberID && old.epoch != awayEpoch && !old.isClassic() {
			return nil, ErrUnreleasedInstance
		}
		return old, err
	}
	m, err := g.find(req.Identity)
	if err != nil || req.Epoch == m.epoch && !m.isClassic() {
		return m, err
	}
	// The answer that raised its epoch may have been lost.
	unassigned := func(id cluster.PartitionID) bool { return !m.assigned.has(id) }
	if m.isClassic() || req.Epoch > m.epoch || req.Epoch != m.previousEpoch || req.Owned == nil || slices.ContainsFunc(req.Owned, unassigned) {
		return nil, fmt.Errorf("%w: its epoch is %d, and not %d", ErrFencedMemberEpoch, m.epoch, req.Epoch)
	}
	return m, nil
}

// predecessor returns the member whose place a joining one takes, which may be itself.
func (g *consumerGroup) predecessor(who Identity) (*consumerMember, error) {
	same, static := g.members[who.MemberID], g.members[g.instances[who.InstanceID]]
	switch {
	case static == nil:
		return same, nil
	case same != nil && same != static:
		return nil, ErrFencedInstance
	}
	return static, nil
}

// succeed returns a copy of a member, or a new one, with the given identity.
func succeed(old *consumerMember, who Identity) (m consumerMember) {
	if old != nil {
		m = *old
	}
	if m.MemberID != who.MemberID || m.epoch == awayEpoch {
		m.MemberID, m.epoch, m.previousEpoch = who.MemberID, joinEpoch, joinEpoch
	}
	if who.InstanceID != "" {
		m.InstanceID = who.InstanceID
	}
	return m
}

func (g *consumerGroup) depart(now time.Time, req ConsumerHeartbeat) error {
	m, err := g.find(req.Identity)
	switch {
	case err != nil:
		return err
	case req.Epoch == leaveEpoch:
		g.remove(now, m.MemberID)
	default:
		g.excuse(g.edit(m, func(m *consumerMember) { m.epoch, m.revoking = awayEpoch, nil }))
	}
	return nil
}

// advance puts m in the place of old, which is nil for a newcomer. It brings the group's epoch and
// targets up to date, and moves the member one step towards its own.
func (g *consumerGroup) advance(around surroundings, old, m *consumerMember, owned []cluster.PartitionID) (*consumerMember, error) {
	before := g.bytes()
	resubscribed := old == nil || old.pattern != m.pattern || !slices.Equal(old.topics, m.topics)
	if old != nil && old.MemberID != m.MemberID {
		g.set(old.MemberID, nil)
	}
	if resubscribed || !m.sameProfile(old) {
		g.set(m.MemberID, m)
	}
	header := g.nextHeader(around, resubscribed)
	if header != g.header || len(g.written) > 0 {
		if err := g.checkLimits(header, before, around.roomBytes); err != nil {
			g.undo()
			g.refreshAt = time.Time{}
			return nil, err
		}
	}
	if g.header = header; header.epoch > header.assignmentEpoch {
		g.retarget()
	}
	next := g.reconcile(g.members[m.MemberID], owned)
	if resubscribed && len(next.revoking) > 0 {
		next = g.revokeUnsubscribed(next)
	}
	g.renew(next, around.now)
	return next, nil
}

func (m *consumerMember) sameProfile(o *consumerMember) bool {
	return m.Identity == o.Identity && m.ClientID == o.ClientID && m.ClientHost == o.ClientHost && m.epoch == o.epoch &&
		m.RebalanceTimeout == o.RebalanceTimeout && m.rack == o.rack && m.assignor == o.assignor &&
		!m.isClassic() && !o.isClassic()
}

// nextHeader returns the group's own header unless something calls for a new assignment.
func (g *consumerGroup) nextHeader(around surroundings, resubscribed bool) *consumerHeader {
	next := *g.header
	next.assignor = g.electAssignor()
	small := len(g.names)+len(next.topics) <= quickRefreshTopics
	if resubscribed || small || len(around.matches) > 0 || !around.now.Before(g.refreshAt) {
		next.topics, next.matches = g.resolve(around)
		g.refreshAt = around.now.Add(refreshPause)
	}
	changed := resubscribed || next.assignor != g.header.assignor || !slices.Equal(next.topics, g.header.topics) ||
		!maps.EqualFunc(next.matches, g.header.matches, slices.Equal)
	if !changed {
		return g.header
	}
	// An epoch that has no assignment yet, because a member left, can take in more than that.
	if resubscribed || next.epoch == next.assignmentEpoch {
		next.epoch, next.timeMs = next.epoch+1, around.now.UnixMilli()
	}
	return &next
}

func (g *consumerGroup) resolve(around surroundings) (topics []topicShape, matches map[string][]string) {
	names := slices.Collect(maps.Keys(g.names))
	for pattern := range g.matchers {
		matched, fresh := around.matches[pattern]
		if !fresh {
			if matched, fresh = g.header.matches[pattern]; !fresh {
				delete(g.scans, pattern) // It was dropped during a scan that relied on its matches.
			}
		}
		if matches == nil {
			matches = map[string][]string{}
		}
		matches[pattern], names = matched, append(names, matched...)
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if topic, found := around.findTopic(name); found {
			topics = append(topics, topic)
		}
	}
	return topics, matches
}

// bytes counts each partition twice, for a target and for a holder, before it has either.
func (g *consumerGroup) bytes() int { return g.memberBytes + g.header.reservedBytes() }

func (h *consumerHeader) reservedBytes() int {
	size := h.bytes()
	for _, topic := range h.topics {
		size += 2 * partitionBytes * int(topic.partitions)
	}
	return size
}

func (g *consumerGroup) checkLimits(header *consumerHeader, bytesBefore, roomBytes int) error {
	switch {
	case len(g.members) > maxMembers:
		return fmt.Errorf("%w: a group may have %d", ErrGroupFull, maxMembers)
	case len(g.matchers) > maxPatterns:
		return fmt.Errorf("%w: a group's members may have %d different patterns", ErrGroupFull, maxPatterns)
	case len(g.members)*len(header.topics) > maxMembersTimesTopics:
		return fmt.Errorf("%w: a group's members times its topics may be %d", ErrGroupFull, maxMembersTimesTopics)
	}
	return checkGrowth(g.memberBytes+header.reservedBytes()-bytesBefore, bytesBefore, roomBytes)
}

func (g *consumerGroup) electAssignor() string {
	if g.votes[rangeAssignor] > g.votes[uniformAssignor] {
		return rangeAssignor
	}
	return uniformAssignor
}

// retarget makes the target assignment of the group's epoch.
func (g *consumerGroup) retarget() {
	header := *g.header
	header.assignmentEpoch = header.epoch
	g.header = &header

	members := g.ordered()
	for i, target := range assignors[header.assignor](header.topics, subscribers(&header, members)) {
		if slices.SortFunc(target, comparePartitions); !slices.Equal(target, members[i].target) {
			g.edit(members[i], func(m *consumerMember) { m.target = target })
		}
	}
}

// revokeUnsubscribed widens a revocation that is under way. A client would otherwise keep an
// assignment that names topics which it has dropped.
func (g *consumerGroup) revokeUnsubscribed(m *consumerMember) *consumerMember {
	wanted := map[cluster.TopicID]bool{}
	for position, wants := range subscribers(g.header, []*consumerMember{m})[0].wants {
		wanted[g.header.topics[position].id] = wants
	}
	var kept holdings
	revoking := maps.Clone(m.revoking)
	for id, since := range m.assigned {
		if wanted[id.Topic] {
			kept.add(id, since)
		} else {
			revoking.add(id, since)
		}
	}
	if len(kept) == len(m.assigned) {
		return m
	}
	return g.edit(m, func(m *consumerMember) { m.assigned, m.revoking = kept, revoking })
}

// reconcile first has a member give up what is not in its target. Only then does it enter the
// target's epoch, and gain the partitions that nobody holds. With nil owned it may own anything.
func (g *consumerGroup) reconcile(m *consumerMember, owned []cluster.PartitionID) *consumerMember {
	stillOwns := func(h holdings) bool { return len(h) > 0 && (owned == nil || slices.ContainsFunc(owned, h.has)) }
	if g.reconciled(m) || stillOwns(m.revoking) {
		return m
	}
	next := *m
	next.previousEpoch, next.assigned, next.revoking = m.epoch, nil, nil
	for id, since := range m.assigned {
		if _, kept := slices.BinarySearchFunc(m.target, id, comparePartitions); kept {
			next.assigned.add(id, since)
		} else {
			next.revoking.add(id, since)
		}
	}
	if !stillOwns(next.revoking) {
		next.epoch, next.revoking = g.header.assignmentEpoch, nil
		for _, id := range m.target {
			if _, held := g.held[id]; !held || m.revoking.has(id) {
				next.assigned.add(id, next.epoch)
			}
		}
	}
	if next.epoch == m.epoch && len(m.revoking) == 0 && maps.Equal(next.assigned, m.assigned) {
		return m
	}
	g.set(m.MemberID, &next)
	return &next
}
