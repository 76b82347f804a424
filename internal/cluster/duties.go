package cluster

import (
	"slices"
	"time"

	"github.com/terrace/terrace/internal/meta"
)

const (
	// choreInterval paces the steps towards balance, and the search for deleted namespaces.
	choreInterval = 500 * time.Millisecond
	// A broker takes part in balancing once it has been live for settleTime. That doubles each
	// time it is marked down, up to maxSettleDoublings, so a flapping broker is left alone.
	settleTime         = 3 * time.Second
	maxSettleDoublings = 5
	// maxChores bounds the transactions of one pass that remove topics.
	maxChores = 256
)

// duties decides the writes of one term as controller. It does no I/O.
type duties struct {
	zoning zoning

	liveSince map[NodeID]sighting
	// The state and the brokers that were last found to be in balance.
	balancedAt    meta.Revision
	balancedAmong []NodeID
	heldBack      bool // Counts were uneven then, but traffic forbade the moves.

	// The state, the policies and the brokers with which every partition was last found in its pool.
	homeAt       meta.Revision
	homePolicies uint64
	homeAmong    []NodeID

	traffic traffic
	// Whether any survey has come, and whether one has since planShedding last ran.
	surveyed, freshSurvey bool
}

// sighting is when this controller first saw a revision of a node's record.
type sighting struct {
	revision meta.Revision
	at       time.Time
}

// task is a transaction, less the guard of the controller's term.
type task struct {
	meta.Txn
	moves    int  // How many partitions get an owner.
	shedding bool // They move for their traffic.
}

// urgent returns what cannot wait: owners for partitions that nobody serves, and the removal of
// purged topics.
func (d *duties) urgent(s *state) []task {
	tasks := batchMoves(planAssignments(s, d.zoning))
	chores := 0
	for _, t := range s.pending {
		if t.Deleted && chores < maxChores {
			chores++
			tasks = append(tasks, task{Txn: meta.Txn{
				If: []meta.Cond{t.unchanged()}, Then: []meta.Op{meta.Delete(topicKey(t.ID))},
			}})
		}
	}
	return tasks
}

// sweep deletes some of the topics of deleted namespaces.
func (d *duties) sweep(s *state) []task {
	var tasks []task
	for id, names := range s.catalogues {
		if len(tasks) == maxChores {
			break
		}
		if len(names.topics) == 0 || !d.zoning(id).deleted {
			continue
		}
		var topics []*topicState
		for _, t := range names.topics {
			if topics = append(topics, s.topics[t.ID]); len(topics) == movesPerTxn {
				break
			}
		}
		tasks = append(tasks, task{Txn: s.deleteTopics(topics...)})
	}
	return tasks
}

func (d *duties) hear(s *state, reports survey, now time.Time) {
	d.traffic.hear(s, reports, now)
	d.surveyed, d.freshSurvey = true, true
	if d.heldBack {
		d.balancedAmong = nil
	}
}

// relocate takes one step towards having every partition in its namespace's pool. policies is the
// version of the tenancy.
func (d *duties) relocate(s *state, revision meta.Revision, policies uint64, now time.Time) []task {
	brokers := d.settled(s, now)
	if revision == d.homeAt && policies == d.homePolicies && slices.Equal(brokers, d.homeAmong) {
		return nil
	}
	moves := planRelocation(s, d.zoning, brokers)
	if len(moves) == 0 {
		d.homeAt, d.homePolicies, d.homeAmong = revision, policies, brokers
	}
	return batchMoves(moves)
}

// balance takes one step towards even counts or, if there is none, towards even traffic.
// Partitions move only within a pool.
func (d *duties) balance(s *state, revision meta.Revision, now time.Time) []task {
	brokers := d.settled(s, now)
	if !d.surveyed {
		return nil // Counts alone could undo what an earlier controller did for traffic.
	}
	byPool := s.byPool(brokers).inOrder()
	var moves []move
	if revision != d.balancedAt || !slices.Equal(brokers, d.balancedAmong) {
		heldBack := false
		for _, pool := range byPool {
			more, held := planBalance(s, pool, d.traffic.weigh(s, now))
			moves, heldBack = append(moves, more...), heldBack || held
		}
		if len(moves) > 0 {
			return batchMoves(moves)
		}
		d.balancedAt, d.balancedAmong, d.heldBack = revision, brokers, heldBack
	}
	if !d.freshSurvey {
		return nil
	}
	d.freshSurvey = false
	for _, pool := range byPool {
		moves = append(moves, d.traffic.planShedding(s, pool, now)...)
	}
	tasks := batchMoves(moves)
	for i := range tasks {
		tasks[i].shedding = true
	}
	return tasks
}

func (d *duties) settled(s *state, now time.Time) []NodeID {
	var settled []NodeID
	sightings := make(map[NodeID]sighting, len(d.liveSince))
	for _, id := range s.liveBrokers() {
		node, first := s.nodes[id], d.liveSince[id]
		if first.revision != node.revision {
			first = sighting{node.revision, now}
		}
		sightings[id] = first
		if now.Sub(first.at) >= settleTime<<min(max(node.Lapses, 0), maxSettleDoublings) {
			settled = append(settled, id)
		}
	}
	d.liveSince = sightings
	return settled
}

func batchMoves(moves []move) []task {
	var tasks []task
	for batch := range slices.Chunk(moves, movesPerTxn) {
		next := task{moves: len(batch)}
		for _, m := range batch {
			m.addTo(&next.Txn)
		}
		tasks = append(tasks, next)
	}
	return tasks
}
