package partition

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/terrace/terrace/tenancy"
)

// internalLane is for the coordinators' logs. No store has such a name.
const internalLane = "(internal)"

// crewLimits bound the workers of one kind of slow work.
type crewLimits struct {
	// shared are divided between the namespaces that have work in a lane. Each may have one.
	shared int
	// perLane bounds a lane: the namespaces of one store, those with none, or the coordinators' logs.
	perLane int
	// total bounds them all. Its upper half is only for lanes that have no worker, so that stores
	// which hang cannot hold every one, and the very last is for internalLane.
	total int
}

var (
	archiveCrew    = crewLimits{shared: archiveWorkers, perLane: 6, total: 24}
	compactionCrew = crewLimits{shared: 2, perLane: 2, total: 4}
)

// client is whom a piece of work is for.
type client struct {
	lane      string
	namespace tenancy.NamespaceID
}

func clientOf(p *Partition) client {
	settings := p.Settings()
	if settings.Topic.Internal {
		return client{internalLane, settings.Topic.Namespace}
	}
	return client{settings.offloadStore(), settings.Topic.Namespace}
}

// crew decides, without I/O, whose work starts next.
type crew[Work any] struct {
	limits  crewLimits
	clients map[client]*standing[Work]
	turns   int // Given so far.
}

type standing[Work any] struct {
	client
	waiting  []Work
	running  int
	lastTurn int
	failedMs int64 // When its last work failed, or zero if that succeeded.
}

func newCrew[Work any](limits crewLimits) *crew[Work] {
	return &crew[Work]{limits: limits, clients: map[client]*standing[Work]{}}
}

// offer replaces all the work that waits. A failure is remembered across the pause that follows it.
func (c *crew[Work]) offer(work []Work, clientOf func(Work) client, nowMs int64) {
	for _, s := range c.clients {
		s.waiting = nil
	}
	for _, w := range work {
		who := clientOf(w)
		if c.clients[who] == nil {
			c.clients[who] = &standing[Work]{client: who}
		}
		c.clients[who].waiting = append(c.clients[who].waiting, w)
	}
	maps.DeleteFunc(c.clients, func(_ client, s *standing[Work]) bool {
		return s.running+len(s.waiting) == 0 && nowMs-s.failedMs > 2*choreRetry.Milliseconds()
	})
}

// next starts the work of whoever has fewest workers, and of those has waited longest.
func (c *crew[Work]) next() (work Work, who client, found bool) {
	var total, failing int
	running, contending := map[string]int{}, map[string]int{}
	var candidates []*standing[Work]
	for _, s := range c.clients {
		total += s.running
		running[s.lane] += s.running
		if s.failedMs != 0 && s.lane != internalLane {
			failing += s.running
		}
		if s.running+len(s.waiting) > 0 {
			contending[s.lane]++
		}
		if len(s.waiting) > 0 {
			candidates = append(candidates, s)
		}
	}
	limits := c.limits
	candidates = slices.DeleteFunc(candidates, func(s *standing[Work]) bool {
		switch inLane := running[s.lane]; {
		case s.lane == internalLane && inLane == 0:
			return total >= limits.total
		case s.failedMs != 0 && (s.running > 0 || failing >= limits.total/4):
			return true
		case inLane == 0:
			return total-min(running[internalLane], 1) >= limits.total-1 || total >= limits.total
		default:
			return inLane >= limits.perLane || total >= limits.total/2 || s.running >= max(1, limits.shared/contending[s.lane])
		}
	})
	if len(candidates) == 0 {
		return work, who, false
	}
	s := slices.MinFunc(candidates, func(a, b *standing[Work]) int { return cmp.Or(a.running-b.running, a.lastTurn-b.lastTurn) })
	c.turns++
	work, s.waiting, s.lastTurn = s.waiting[0], s.waiting[1:], c.turns
	s.running++
	return work, s.client, true
}

func (c *crew[Work]) finished(who client, failed bool, nowMs int64) {
	s := c.clients[who]
	s.running--
	if s.failedMs = 0; failed {
		s.failedMs = nowMs
	}
}

// runFairly is runChores for work that may take minutes, or wait for a store.
func (m *Manager) runFairly(name string, limits crewLimits, a *agenda, choreOf func(*Partition) *chore, do func(*Partition, context.Context) error) {
	type outcome struct {
		who    client
		failed bool
	}
	workers, outcomes := newCrew[*Partition](limits), make(chan outcome, limits.total)
	m.metrics.failures.WithLabelValues(name)
	ticker := time.NewTicker(scheduleEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			workers.offer(m.dueFor(a, choreOf), clientOf, nowMs())
		case done := <-outcomes:
			workers.finished(done.who, done.failed, nowMs())
		case <-m.ctx.Done():
			return
		}
		for p, who, found := workers.next(); found; p, who, found = workers.next() {
			m.startChore(name, p, choreOf(p), do, func(failed bool) { outcomes <- outcome{who, failed} })
		}
	}
}
