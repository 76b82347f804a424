package partition

import (
	"context"
	"sync/atomic"
	"time"
)

const (
	// scheduleEvery is how often the partitions are looked over, if any has work.
	scheduleEvery = 250 * time.Millisecond
	// choreRetry is the pause after a chore has failed.
	choreRetry = 2 * time.Second
	// chainWorkers is large because they mostly wait for etcd, which batches their requests.
	chainWorkers   = 512
	archiveWorkers = 4
)

// upkeep is a partition's place in the schedule. Work on the chain, work on the archive and
// compaction are apart, so that the slow two hold up neither loading, nor rolls, nor retention.
type upkeep struct {
	chain, archive chore
	compaction     chore
	settings       *Settings // Those that the chain's schedule last saw. Only it uses this.
	// dueSinceMs is when each segment that awaits its upload, by its End, was found due. Partition.mu guards it.
	dueSinceMs map[int64]int64
}

// chore is work that one worker at a time does when it is due. A new one is due at once.
type chore struct {
	dueMs atomic.Int64
	// blockedMs is never while a worker has it, and the end of the pause after a failure.
	blockedMs atomic.Int64
	agenda    *agenda
}

// agenda spares idle partitions the look for one kind of chore.
type agenda struct {
	soonestMs atomic.Int64 // Invariant: while the version stands, no chore can start before this.
	version   uint64       // The manager's at the last look. Only the schedule uses it.
}

func lower(value *atomic.Int64, to int64) {
	for old := value.Load(); to < old && !value.CompareAndSwap(old, to); {
		old = value.Load()
	}
}

// note tells the agenda when the chore can start, and returns that time.
func (c *chore) note() (startMs int64) {
	startMs = max(c.dueMs.Load(), c.blockedMs.Load())
	lower(&c.agenda.soonestMs, startMs)
	return startMs
}

func (c *chore) wake() { c.schedule(0) }

// schedule brings the chore forward, and never puts it off.
func (c *chore) schedule(atMs int64) {
	lower(&c.dueMs, atMs)
	c.note()
}

// chainChore is also due when the topic or its namespace has changed. The Settings alone do not
// tell: a change to any tenant makes them anew.
func chainChore(p *Partition) *chore {
	settings, seen := p.Settings(), p.upkeep.settings
	if p.upkeep.settings = settings; seen == nil || seen.Topic != settings.Topic || seen.Namespace != settings.Namespace {
		p.upkeep.chain.wake()
	}
	return &p.upkeep.chain
}

func archiveChore(p *Partition) *chore { return &p.upkeep.archive }

func compactionChore(p *Partition) *chore { return &p.upkeep.compaction }

// runChores does one kind of chore for every partition, until the manager closes.
func (m *Manager) runChores(name string, workers int, a *agenda, choreOf func(*Partition) *chore, do func(*Partition, context.Context) error) {
	working := make(chan struct{}, workers)
	m.metrics.failures.WithLabelValues(name)
	m.every(scheduleEvery, func() {
		for _, p := range m.dueFor(a, choreOf) {
			select {
			case working <- struct{}{}:
			case <-m.ctx.Done():
				return
			}
			m.startChore(name, p, choreOf(p), do, func(bool) { <-working })
		}
	})
}

func (m *Manager) dueFor(a *agenda, choreOf func(*Partition) *chore) []*Partition {
	now, version := nowMs(), m.Version()
	if now < a.soonestMs.Load() && version == a.version {
		return nil
	}
	a.version = version
	a.soonestMs.Store(never) // Before the look, so that what the look misses lowers it again.
	return m.partitions.where(func(p *Partition) bool { return choreOf(p).note() <= now })
}

func (m *Manager) startChore(name string, p *Partition, c *chore, do func(*Partition, context.Context) error, done func(failed bool)) {
	c.blockedMs.Store(never)
	c.dueMs.Store(never)
	m.goroutines.Go(func() {
		var blockedMs int64
		if err := do(p, p.ctx); err != nil && p.ctx.Err() == nil {
			m.metrics.failures.WithLabelValues(name).Inc()
			m.troubled(p).Err(err).Msgf("%s upkeep failed, and will be retried", name)
			blockedMs = nowMs() + choreRetry.Milliseconds()
			c.wake()
		}
		c.blockedMs.Store(blockedMs)
		c.note()
		done(blockedMs != 0)
	})
}

// every calls do at intervals until the manager closes.
func (m *Manager) every(interval time.Duration, do func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			do()
		case <-m.ctx.Done():
			return
		}
	}
}
