package cluster

import (
	"time"

	"github.com/terrace/terrace/internal/meta"
)

// A node that suspects the controller, but is marked down or has no witness, may be the one that
// is cut off. It asks through etcd: it writes a challenge, which a live controller deletes.
const (
	challengeLimit    = time.Second     // The role is taken when a challenge has stood this long.
	challengeInterval = 2 * time.Second // Between one node's challenges.
)

// judgement is a verdict on one revision of a node's record.
type judgement struct {
	revision meta.Revision
	verdict  verdict
}

// election decides who is the controller and which nodes are down. It does no I/O.
type election struct {
	self claimRecord

	challenge      meta.Revision // The challenge that stands, and
	challengeSince time.Time     // when this node first saw it.
	lastChallenged time.Time
}

// decision is a change to the membership. The zero value changes nothing.
type decision struct {
	meta.Txn
	what string // For the log, with the node that it concerns. Empty if not worth a line.
	node NodeID
}

func (s *state) ledBy(node claimRecord) bool {
	holder, held := s.holder()
	return held && holder.claim() == node
}

// targets returns the nodes that this one must watch.
func (e *election) targets(s *state) map[NodeID]member {
	targets := map[NodeID]member{}
	if s.ledBy(e.self) {
		for id, node := range s.nodes {
			if id != e.self.Node && node.State != NodeStopped {
				targets[id] = node
			}
		}
	} else if holder, held := s.holder(); held {
		targets[holder.ID] = holder
	}
	return targets
}

func (e *election) decide(s *state, judgements map[NodeID]judgement, now time.Time) decision {
	if s.challenge.revision != e.challenge {
		e.challenge, e.challengeSince = s.challenge.revision, now
	}
	verdictOn := func(node member) verdict {
		if j := judgements[node.ID]; j.revision == node.revision {
			return j.verdict
		}
		return verdictOpen
	}
	if s.ledBy(e.self) {
		return e.asController(s, verdictOn)
	}
	self := s.nodes[e.self.Node]
	if self.claim() != e.self || !self.Roles.Broker || self.State == NodeStopped {
		return decision{}
	}
	holder, held := s.holder()
	if !held {
		return decision{takeRole(s, self), "took the vacant role of controller", self.ID}
	}
	return e.asCandidate(s, self, holder, verdictOn(holder), now)
}

func (e *election) asController(s *state, verdictOn func(member) verdict) decision {
	mark := func(node member, state NodeState) meta.Txn {
		return meta.Txn{If: []meta.Cond{s.term(), node.unchanged()}, Then: []meta.Op{node.put(state)}}
	}
	if s.challenge.revision != 0 {
		return decision{Txn: meta.Txn{If: []meta.Cond{s.term()}, Then: []meta.Op{meta.Delete(challengeKey)}}}
	}
	for _, node := range s.nodes {
		switch v := verdictOn(node); {
		case node.State.serving() && (v == verdictFailed || v == verdictAlone):
			return decision{mark(node, NodeDown), "node is down", node.ID}
		case node.State == NodeDown && v == verdictHealthy:
			return decision{mark(node, NodeLive), "node is live again", node.ID}
		}
	}
	return decision{}
}

func (e *election) asCandidate(s *state, self, holder member, v verdict, now time.Time) decision {
	if v == verdictOpen || v == verdictHealthy {
		return decision{}
	}
	challenge := meta.Cond{Key: challengeKey, Revision: s.challenge.revision}
	depose := takeRole(s, self).And(meta.Txn{If: []meta.Cond{holder.unchanged()}, Then: []meta.Op{holder.put(NodeDown)}})
	switch {
	case v == verdictFailed && self.State.serving():
		return decision{depose, "node is down; took its role of controller", holder.ID}
	case challenge.Revision != 0 && now.Sub(e.challengeSince) >= challengeLimit:
		depose.If = append(depose.If, challenge)
		return decision{depose, "node left a challenge unanswered; took its role of controller", holder.ID}
	case challenge.Revision == 0 && now.Sub(e.lastChallenged) >= challengeInterval:
		e.lastChallenged = now
		return decision{Txn: meta.Txn{If: []meta.Cond{s.term(), challenge}, Then: []meta.Op{e.self.put(challengeKey)}}}
	}
	return decision{}
}

// takeRole makes a node the controller, and live if it was not serving.
func takeRole(s *state, node member) meta.Txn {
	txn := meta.Txn{
		If:   []meta.Cond{s.term(), node.unchanged()},
		Then: []meta.Op{node.claim().put(controllerKey), meta.Delete(challengeKey)},
	}
	if !node.State.serving() {
		txn.Then = append(txn.Then, node.put(NodeLive))
	}
	return txn
}

// register enters a new run of a node. A broker also takes the controller's role if that is
// vacant or was its previous run's, so a single node needs no election.
func register(s *state, self nodeRecord) meta.Txn {
	node := member{self, s.nodes[self.ID].revision} // It has no state yet.
	if holder, held := s.holder(); self.Roles.Broker && (!held || holder.ID == self.ID) {
		return takeRole(s, node)
	}
	return meta.Txn{If: []meta.Cond{node.unchanged()}, Then: []meta.Op{node.put(NodeLive)}}
}

// nextHandoverStep returns what a broker that is about to stop does next. An empty transaction
// that is not the last means to wait for the controller.
func nextHandoverStep(s *state, claim claimRecord) (txn meta.Txn, last bool) {
	self := s.nodes[claim.Node]
	var heir member
	for _, id := range s.liveBrokers() {
		if id != self.ID {
			heir = s.nodes[id]
			break
		}
	}
	mark := func(state NodeState) meta.Txn {
		return meta.Txn{If: []meta.Cond{self.unchanged()}, Then: []meta.Op{self.put(state)}}
	}
	switch {
	case self.claim() != claim || !self.Roles.Broker || self.State == NodeStopped:
		return meta.Txn{}, true
	case self.State == NodeLive && len(s.brokers) > 1:
		return mark(NodeLeaving), false // Also with no heir, or others that are leaving would wait for this one.
	case heir.revision == 0:
		return meta.Txn{}, true
	case s.load[self.ID] > 0:
		return meta.Txn{}, false
	case s.ledBy(claim):
		return mark(NodeStopped).And(takeRole(s, heir)), false
	}
	return mark(NodeStopped), false
}
