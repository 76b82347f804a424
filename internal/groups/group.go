package groups

import (
	"time"

	"github.com/terrace/terrace/internal/cluster"
)

// A group is what the log says of it, and the protocol that runs ahead of that.
type group struct {
	id string
	// Only apply changes these, so they are always what a replay would give.
	membership *membership
	stored     consumerState
	shared     shareState
	offsets    Offsets
	pending    map[pendingKey]pendingOffset

	// While there is a consumer group or a share group, classic is unused.
	classic      *classicGroup
	consumer     *consumerGroup
	share        *shareGroup
	job          *shareJob
	lastWrite    *write // The latest of those two, for which their answers wait.
	countedBytes int    // What memberBytes includes of the three.
	timer        *time.Timer
	timerAt      time.Time
	// unsettled counts the group's writes that are not yet applied, and deleting those that remove it.
	unsettled, deleting int
}

func (g *group) exists() bool {
	return g.consumer != nil || g.share != nil || g.membership != nil || len(g.offsets) > 0 || len(g.pending) > 0 || !g.classic.unused()
}

// admitCommit, like the methods after it, asks whichever protocol the group runs.
func (g *group) admitCommit(now time.Time, req CommitRequest) error {
	switch {
	case g.consumer != nil:
		return g.consumer.admitCommit(req)
	case g.share != nil:
		return ErrShareGroup
	}
	return g.classic.admitCommit(now, req.Identity, req.Generation)
}

func (g *group) memberCount() int {
	switch {
	case g.consumer != nil:
		return len(g.consumer.members)
	case g.share != nil:
		return len(g.share.members)
	}
	return len(g.classic.members)
}

func (g *group) summary() Summary {
	switch {
	case g.consumer != nil:
		return Summary{ID: g.id, Type: Consumer, State: g.consumer.state(), ProtocolType: consumerProtocolType}
	case g.share != nil:
		return Summary{ID: g.id, Type: Share, State: g.share.state(), ProtocolType: shareProtocolType}
	}
	return g.classic.summary(g.id)
}

// needs returns the memory that the group's members take, and when it next has to tick.
func (g *group) needs() (bytes int, wakeAt time.Time) {
	switch {
	case g.consumer != nil:
		return g.consumer.bytes(), g.consumer.wakeAt
	case g.share != nil:
		return g.share.bytes(), g.share.wakeAt
	}
	return g.classic.bytes, g.classic.wakeAt
}

func (g *group) knows(who Identity) bool {
	if g.consumer != nil {
		return g.consumer.members[who.MemberID] != nil || g.consumer.instances[who.InstanceID] != ""
	}
	return g.classic.members[who.MemberID] != nil || g.classic.instances[who.InstanceID] != nil
}

func (g *group) stopTimer() {
	if g.timer != nil {
		g.timer.Stop()
		g.timer, g.timerAt = nil, time.Time{}
	}
}

// beginDeletion keeps members out of an empty group, until end is called with its tombstones applied.
func (g *group) beginDeletion() (end func()) {
	g.deleting++
	return func() {
		g.deleting--
		g.classic, g.consumer, g.share = newClassicGroup(nil, time.Time{}), nil, nil
	}
}

func (g *group) tombstones() []record {
	if g.shared.header != nil { // An empty share group has no other record.
		return []record{{group: g.id, kind: kindShareHeader, removed: true}}
	}
	records := append(g.pendingTombstones(), asTombstones(g.stored.records(g.id))...)
	for id := range g.offsets {
		records = append(records, record{group: g.id, kind: kindOffset, partition: id, removed: true})
	}
	return append(records, record{group: g.id, kind: kindMembership, removed: true})
}

// offsetTombstones removes what is committed for some partitions, and what transactions hold for them.
func (g *group) offsetTombstones(ids []cluster.PartitionID) (records []record) {
	doomed := make(map[cluster.PartitionID]bool, len(ids))
	for _, id := range ids {
		if _, committed := g.offsets[id]; committed && !doomed[id] {
			records = append(records, record{group: g.id, kind: kindOffset, partition: id, removed: true})
		}
		doomed[id] = true
	}
	for _, r := range g.pendingTombstones() {
		if doomed[r.partition] {
			records = append(records, r)
		}
	}
	return records
}
