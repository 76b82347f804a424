package cluster

import (
	"context"
	"sync"
	"time"
)

// monitor holds this node's verdicts on the nodes that it watches. The controller watches all the
// others, and they watch it, so heartbeats grow with the cluster and not with its square.
type monitor struct {
	mu      sync.Mutex
	watches map[NodeID]*watch
	changed chan struct{} // Signalled when a verdict changes.
}

// watch concerns one revision of a node's record, so a verdict never outlives a restart.
type watch struct {
	target  member
	stop    context.CancelFunc
	verdict verdict
}

func newMonitor() *monitor {
	return &monitor{watches: map[NodeID]*watch{}, changed: make(chan struct{}, 1)}
}

// retarget starts and stops watches to match the targets, and returns the verdicts on them.
func (m *monitor) retarget(targets map[NodeID]member, start func(*watch)) map[NodeID]judgement {
	m.mu.Lock()
	defer m.mu.Unlock()
	for id, w := range m.watches {
		if targets[id].revision != w.target.revision {
			w.stop()
			delete(m.watches, id)
		}
	}
	judgements := make(map[NodeID]judgement, len(targets))
	for id, target := range targets {
		if m.watches[id] == nil {
			m.watches[id] = &watch{target: target}
			start(m.watches[id])
		}
		judgements[id] = judgement{target.revision, m.watches[id].verdict}
	}
	return judgements
}

func (m *monitor) record(w *watch, v verdict) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if w.verdict != v {
		w.verdict = v
		select {
		case m.changed <- struct{}{}:
		default:
		}
	}
}

// lonely reports whether this node reaches neither a serving node nor any witness.
func (m *monitor) lonely() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, w := range m.watches {
		if w.target.State.serving() && (w.verdict == verdictLonely || w.verdict == verdictAlone) {
			return true
		}
	}
	return false
}

// report is the result of a heartbeat to a watched node.
type report struct {
	result    contact // Empty if a witness did not answer.
	byWitness bool
}

// watch feeds a detector until ctx ends. At most one heartbeat and one round of questions to
// witnesses are in flight.
func (c *Cluster) watch(ctx context.Context, w *watch) {
	d := detector{interval: heartbeatInterval}
	if w.target.State == NodeDown {
		d.interval = downHeartbeatInterval
	}
	ticker := time.NewTicker(d.interval)
	defer ticker.Stop()
	reports := make(chan report, 1+maxWitnesses)
	var sending, asked bool // Asked: since the last tick.
	var asking int
	for lastTick, due := time.Now(), true; ; {
		var witnesses []member
		c.view.read(func(s *state) { witnesses = s.witnesses(c.self.ID, w.target.ID) })
		c.monitor.record(w, d.verdict(len(witnesses) > 0))
		if due && !sending {
			due, sending = false, true
			c.running.Go(func() { reports <- report{c.sendHeartbeat(ctx, w.target), false} })
		}
		if d.wantsWitnesses() && asking == 0 && !asked {
			asking, asked = len(witnesses), true
			for _, witness := range witnesses {
				c.running.Go(func() { reports <- report{c.askWitness(ctx, witness, w.target), true} })
			}
		}
		select {
		case <-ticker.C:
			now := time.Now()
			d.onTick(now.Sub(lastTick), c.cutOff())
			lastTick, due, asked = now, true, false
		case r := <-reports:
			if r.byWitness {
				asking--
			} else {
				sending = false
			}
			if r.result != "" {
				d.onContact(r.result, r.byWitness)
			}
		case <-ctx.Done():
			return
		}
	}
}
