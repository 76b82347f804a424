package cluster

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// Two rules move partitions between live brokers: one evens out counts, the other traffic. Neither
// undoes the other, since under both a busy partition moves only if that narrows the gap in
// traffic, and what moves for traffic far outweighs the idle partition that may go the other way.
const (
	// slightRate is the least gap between two brokers that is worth a move.
	slightRate rate = 8 << 20
	// A broker sheds traffic once it has had shedFromPercent of another's in sustainedSurveys
	// surveys in a row, and goes on down to shedUntilPercent.
	shedFromPercent  = 150
	shedUntilPercent = 110
	sustainedSurveys = 7
	maxShedMoves     = 16
	// A partition is shed only if it has one part in shedDivisor of its broker's traffic.
	shedDivisor = maxBusy / 4
	// A partition of the whole gap would only swap the two brokers' places. This leaves room for noise.
	maxGapPercent = 66
	// After a move a partition keeps its rate for warmUpTime, while its clients follow and its new
	// broker's meter catches up, and stays put. It is not shed for restTime.
	warmUpTime = 45 * time.Second
	restTime   = 10 * time.Minute
)

// traffic is what a controller knows of the brokers' load. It does no I/O, and its work is in
// proportion to the busy partitions. The zero value knows of no traffic.
type traffic struct {
	partitions map[PartitionID]*busyPartition // Those that are busy or resting.
	background map[NodeID]rate                // Of each broker's idle partitions together.
	// history holds the brokers' unsmoothed totals in the last surveys since a busy partition moved.
	history []map[NodeID]rate
}

type busyPartition struct {
	id    PartitionID
	rate  rate
	owner Ownership
	moved time.Time // When it last changed owner, for any reason.
	shed  time.Time // When it last moved for traffic.
}

// follow notes the partitions that have moved or are gone.
func (t *traffic) follow(s *state, now time.Time) {
	for id, p := range t.partitions {
		owner, assigned := s.owner(id)
		switch {
		case !assigned || s.topics[id.Topic].Deleted:
			delete(t.partitions, id)
		case owner != p.owner:
			p.owner, p.moved, t.history = owner, now, nil
		}
	}
}

// hear takes in a survey. What is known of a broker that did not answer stands.
func (t *traffic) hear(s *state, reports survey, now time.Time) {
	if t.partitions == nil {
		t.partitions, t.background = map[PartitionID]*busyPartition{}, map[NodeID]rate{}
	}
	t.follow(s, now)
	for _, p := range t.partitions {
		if _, answered := reports[p.owner.Broker]; answered && now.Sub(p.moved) >= warmUpTime {
			p.rate = 0
		}
	}
	latest := make(map[NodeID]rate, len(reports))
	for broker, summary := range reports {
		latest[broker], t.background[broker] = summary.Latest, summary.Total
		for _, busy := range summary.Busy {
			t.background[broker] -= busy.Rate
			t.note(s, broker, busy)
		}
	}
	maps.DeleteFunc(t.partitions, func(_ PartitionID, p *busyPartition) bool {
		return p.rate == 0 && now.Sub(p.moved) >= restTime
	})
	maps.DeleteFunc(t.background, func(id NodeID, _ rate) bool { return !s.nodes[id].State.serving() })
	t.history = append(t.history[max(0, len(t.history)+1-sustainedSurveys):], latest)
}

func (t *traffic) note(s *state, broker NodeID, busy partitionRate) {
	id := PartitionID{busy.Topic, busy.Index}
	owner, assigned := s.owner(id)
	if !assigned || owner.Broker != broker || s.topics[id.Topic].Deleted {
		return
	}
	if t.partitions[id] == nil {
		t.partitions[id] = &busyPartition{id: id, owner: owner}
	}
	t.partitions[id].rate = max(t.partitions[id].rate, busy.Rate) // Only one that warms up has a rate here.
}

// scales weigh the moves of one plan. The zero value takes every partition for idle.
type scales struct {
	partitions map[PartitionID]*busyPartition
	now        time.Time
	// The smoothed totals and the history, as the moves so far would make them.
	totals  map[NodeID]rate
	history []map[NodeID]rate
}

func (t *traffic) weigh(s *state, now time.Time) scales {
	t.follow(s, now)
	totals := map[NodeID]rate{}
	maps.Copy(totals, t.background)
	for _, p := range t.partitions {
		totals[p.owner.Broker] += p.rate
	}
	w := scales{partitions: t.partitions, now: now, totals: totals}
	for _, latest := range t.history {
		w.history = append(w.history, maps.Clone(latest))
	}
	return w
}

// allows reports whether a partition may move for the sake of counts.
func (w scales) allows(id PartitionID, to NodeID) bool {
	p := w.partitions[id]
	switch {
	case p == nil:
		return true
	case w.now.Sub(p.shed) < restTime:
		return false
	case p.rate == 0 || w.totals[to]+p.rate < slightRate/2:
		return true
	}
	// A move that is held back is tried after every survey, and must not get through on a lucky one.
	settled := len(w.history) == sustainedSurveys
	doubtful := slices.ContainsFunc(w.history, func(totals map[NodeID]rate) bool {
		from, known := totals[p.owner.Broker]
		return known && (!p.narrows(from-totals[to]) || settled && from*100 <= totals[to]*shedUntilPercent)
	})
	return !doubtful && w.now.Sub(p.moved) >= warmUpTime && p.narrows(w.totals[p.owner.Broker]-w.totals[to])
}

func (p *busyPartition) narrows(gap rate) bool { return p.rate*100 <= gap*maxGapPercent }

func (w scales) shift(id PartitionID, to NodeID) {
	p := w.partitions[id]
	if p == nil {
		return
	}
	for _, totals := range append(slices.Clip(w.history), w.totals) {
		if _, known := totals[p.owner.Broker]; known {
			totals[p.owner.Broker] -= p.rate
		}
		totals[to] += p.rate
	}
}

// planShedding moves busy partitions from brokers that have long had far more traffic than others.
func (t *traffic) planShedding(s *state, brokers []NodeID, now time.Time) []move {
	w := t.weigh(s, now)
	if len(t.history) < sustainedSurveys {
		return nil
	}
	evidence := append(slices.Clone(t.history), maps.Clone(w.totals))
	movable := map[NodeID][]*busyPartition{}
	for id, p := range t.partitions {
		// A group's coordinator is left alone: its members would all have to join again.
		if now.Sub(p.moved) >= restTime && p.rate*shedDivisor >= w.totals[p.owner.Broker] && !s.topics[id.Topic].Internal {
			movable[p.owner.Broker] = append(movable[p.owner.Broker], p)
		}
	}
	var moves []move
	for len(moves) < maxShedMoves {
		p, to := w.nextToShed(brokers, movable, evidence)
		if p == nil {
			break
		}
		w.shift(p.id, to)
		movable[p.owner.Broker] = slices.DeleteFunc(movable[p.owner.Broker], func(q *busyPartition) bool { return q == p })
		p.shed, t.history = now, nil
		moves = append(moves, move{partition: p.id, from: p.owner, to: to})
	}
	return moves
}

// nextToShed looks from the busiest broker down, and for each from the quietest up.
func (w scales) nextToShed(brokers []NodeID, movable map[NodeID][]*busyPartition, evidence []map[NodeID]rate) (*busyPartition, NodeID) {
	rising := slices.Clone(brokers)
	slices.SortStableFunc(rising, func(a, b NodeID) int { return cmp.Compare(w.totals[a], w.totals[b]) })
	for _, from := range slices.Backward(rising) {
		i := slices.IndexFunc(rising, func(to NodeID) bool { return lopsided(evidence, from, to) })
		if i < 0 || w.totals[from]*100 <= w.totals[rising[i]]*shedUntilPercent {
			continue
		}
		if p := w.bestFit(movable[from], rising[i]); p != nil {
			return p, rising[i]
		}
	}
	return nil, NoNode
}

// lopsided reports whether all the evidence has one broker far above another.
func lopsided(evidence []map[NodeID]rate, high, low NodeID) bool {
	for _, totals := range evidence {
		least, known := totals[low]
		if !known || totals[high]-least < slightRate || totals[high]*100 < least*shedFromPercent {
			return false
		}
	}
	return true
}

// bestFit returns the partition whose move leaves the least gap, or nil if none narrows it.
func (w scales) bestFit(candidates []*busyPartition, to NodeID) *busyPartition {
	left := func(p *busyPartition) rate {
		gap := w.totals[p.owner.Broker] - w.totals[to] - 2*p.rate
		return max(gap, -gap)
	}
	var best *busyPartition
	for _, p := range candidates {
		if p.narrows(w.totals[p.owner.Broker]-w.totals[to]) && (best == nil || cmp.Or(cmp.Compare(left(p), left(best)),
			compareTopics(p.id.Topic, best.id.Topic), cmp.Compare(p.id.Index, best.id.Index)) < 0) {
			best = p
		}
	}
	return best
}
