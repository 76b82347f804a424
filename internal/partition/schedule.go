package partition

import (
	"context"
	"sync/atomic"
	"time"
)

const (
	// scheduleEvery is how often the partitions are looked over. A look costs a few atomic
	// loads a partition.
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
}

// chore is work that one worker at a time does when it is due. A new one is due at once.
type chore struct {
	dueMs atomic.Int64
	// blockedMs is never while a worker has it, and the end of the pause after a failure.
	blockedMs atomic.Int64
}

func (c *chore) wake() { c.dueMs.Store(0) }

// schedule brings the chore forward, and never puts it off.
func (c *chore) schedule(atMs int64) {
	for due := c.dueMs.Load(); atMs < due && !c.dueMs.CompareAndSwap(due, atMs); {
		due = c.dueMs.Load()
	}
}

// chainChore is also due when the settings have changed.
func chainChore(p *Partition) *chore {
	if settings := p.Settings(); settings != p.upkeep.settings {
		p.upkeep.settings = settings
		p.upkeep.chain.wake()
	}
	return &p.upkeep.chain
}

func archiveChore(p *Partition) *chore { return &p.upkeep.archive }

func compactionChore(p *Partition) *chore { return &p.upkeep.compaction }

// runChores does one kind of chore for every partition, until the manager closes.
func (m *Manager) runChores(name string, workers int, choreOf func(*Partition) *chore, do func(*Partition, context.Context) error) {
	working := make(chan struct{}, workers)
	m.metrics.failures.WithLabelValues(name)
	m.every(scheduleEvery, func() {
		for _, p := range m.dueFor(choreOf) {
			select {
			case working <- struct{}{}:
			case <-m.ctx.Done():
				return
			}
			m.startChore(name, p, choreOf(p), do, func(bool) { <-working })
		}
	})
}

func (m *Manager) dueFor(choreOf func(*Partition) *chore) []*Partition {
	now := nowMs()
	return m.partitions.where(func(p *Partition) bool {
		c := choreOf(p)
		return c.dueMs.Load() <= now && c.blockedMs.Load() <= now
	})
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
