package cluster

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"github.com/terrace/terrace/internal/meta"
)

const (
	// movesPerTxn leaves room for two conditions a move, and for the controller's term.
	movesPerTxn = (meta.MaxTxnItems - 1) / 2
	// maxUrgentMoves bounds one wave of assignments for partitions that nobody serves.
	maxUrgentMoves = 128 * movesPerTxn
	// One step towards balance moves a share of an even load, within these bounds. Each move
	// costs its clients a retry, so a new broker fills over several steps.
	balanceStepDivisor = 8
	minBalanceMoves    = 2
	maxBalanceMoves    = 16 * movesPerTxn
)

// move gives a partition its first or next owner.
type move struct {
	partition PartitionID
	topic     meta.Cond // A first owner is given only to a topic that is not deleted meanwhile.
	from      Ownership
	to        NodeID
}

func (m move) addTo(txn *meta.Txn) {
	next := ownerRecord{Broker: m.to, Epoch: m.from.Epoch + 1}
	if m.from.Revision == 0 {
		next.Epoch = 0
		if !slices.Contains(txn.If, m.topic) {
			txn.If = append(txn.If, m.topic)
		}
	}
	txn.If = append(txn.If, Guard(m.partition, m.from))
	txn.Then = append(txn.Then, next.put(m.partition))
}

// placement plans moves among a set of brokers, keeping count of the load that they will lead to.
type placement struct {
	brokers []NodeID
	load    map[NodeID]int // All partitions. Its keys are exactly the brokers.
	share   map[NodeID]int // The partitions of the topic in hand.
	moves   []move
	limit   int

	scales   scales
	heldBack bool // The scales forbade a move.
}

func newPlacement(s *state, brokers []NodeID, limit int) *placement {
	p := &placement{brokers: brokers, load: map[NodeID]int{}, share: map[NodeID]int{}, limit: limit}
	for _, id := range brokers {
		p.load[id] = s.load[id]
	}
	return p
}

// planAssignments finds owners for the partitions that have none, or whose broker is not live.
func planAssignments(s *state, z zoning) []move {
	p := newPlacement(s, s.liveBrokers(), maxUrgentMoves)
	if len(p.brokers) == 0 {
		return nil
	}
	topics, live := s.pending, s.byPool(p.brokers)
	for id := range s.load {
		if !p.includes(id) {
			topics = s.topics
		}
	}
	// Group coordinators go first: a consumer needs its coordinator besides its partitions.
	for _, internal := range []bool{true, false} {
		for _, t := range topics {
			if t.Internal == internal && !p.full() {
				p.assign(s, t, z.of(t.Topic), live)
			}
		}
	}
	return p.moves
}

// planBalance takes one step towards an even spread over one pool's brokers, of each topic and of
// all partitions. Every move lowers the sum of the squares of topics' shares, or keeps it and lowers
// that of the brokers' loads, so the steps come to an end. It also reports whether the scales
// forbade a move.
func planBalance(s *state, brokers []NodeID, w scales) (moves []move, heldBack bool) {
	if len(brokers) < 2 {
		return nil, false
	}
	total := 0
	for _, id := range brokers {
		total += s.load[id]
	}
	p := newPlacement(s, brokers, min(max(total/len(brokers)/balanceStepDivisor, minBalanceMoves), maxBalanceMoves))
	p.scales = w
	// The order decides which partitions move, so it is one that can be reproduced.
	for _, id := range slices.SortedFunc(maps.Keys(s.topics), compareTopics) {
		if t := s.topics[id]; !t.Deleted && !p.full() && !t.placedByHand() {
			p.balance(t)
		}
	}
	return p.moves, p.heldBack
}

func compareTopics(a, b TopicID) int { return bytes.Compare(a[:], b[:]) }

// assign leaves a partition whose pools have no broker with the one that is down, which may be back
// soon. A new one, or one whose broker is leaving, goes to NoNode, which keeps its epoch.
func (p *placement) assign(s *state, t *topicState, where zone, live pools) {
	to := live.serving(where)
	if len(to) == 0 && where.deleted {
		to = p.brokers
	} else if where.unknown {
		return
	}
	p.count(t)
	for index, owner := range t.owners {
		unassigned := owner.Revision == 0 && !t.Deleted
		orphaned := owner.Revision != 0 && !p.includes(owner.Broker)
		waits := len(to) == 0 && orphaned && s.nodes[owner.Broker].State != NodeLeaving
		if (unassigned || orphaned) && !waits && !p.full() {
			p.move(t, index, p.emptiest(to))
		}
	}
}

func (p *placement) emptiest(brokers []NodeID) NodeID {
	if len(brokers) == 0 {
		return NoNode
	}
	return slices.MinFunc(brokers, p.byShare)
}

func (p *placement) balance(t *topicState) {
	p.count(t)
	searched := map[NodeID]int{} // A broker's partitions below this index are moved or passed over.
	for givers := p.brokers; len(givers) > 0 && !p.full(); {
		from, to := slices.MaxFunc(givers, p.byShare), slices.MinFunc(p.brokers, p.byShare)
		gap := p.share[from] - p.share[to]
		if gap == 0 || gap == 1 && p.load[from]-p.load[to] < 2 {
			return
		}
		index := p.nextMovable(t, searched[from], from, to)
		if index < 0 {
			givers = slices.DeleteFunc(slices.Clone(givers), func(id NodeID) bool { return id == from })
			continue
		}
		p.move(t, index, to)
		p.scales.shift(PartitionID{t.ID, int32(index)}, to)
		searched[from] = index + 1
	}
}

// nextMovable returns the first index from start on of a partition that may make the move, or -1.
func (p *placement) nextMovable(t *topicState, start int, from, to NodeID) int {
	for index := start; index < len(t.owners); index++ {
		if owner := t.owners[index]; owner.Revision == 0 || owner.Broker != from {
			continue
		}
		if p.scales.allows(PartitionID{t.ID, int32(index)}, to) {
			return index
		}
		p.heldBack = true
	}
	return -1
}

func (p *placement) count(t *topicState) {
	clear(p.share)
	for _, owner := range t.owners {
		if owner.Revision != 0 {
			p.share[owner.Broker]++
		}
	}
}

// byShare orders brokers by their share of the topic in hand, then by their load.
func (p *placement) byShare(a, b NodeID) int {
	return cmp.Or(cmp.Compare(p.share[a], p.share[b]), cmp.Compare(p.load[a], p.load[b]))
}

func (p *placement) move(t *topicState, index int, to NodeID) {
	from := t.owners[index]
	if from.Revision != 0 && p.includes(from.Broker) {
		p.share[from.Broker]--
		p.load[from.Broker]--
	}
	if to != NoNode {
		p.share[to]++
		p.load[to]++
	}
	p.moves = append(p.moves, move{PartitionID{t.ID, int32(index)}, t.unchanged(), from, to})
}

func (p *placement) includes(id NodeID) bool {
	_, ok := p.load[id]
	return ok
}

func (p *placement) full() bool { return len(p.moves) >= p.limit }
