package kafkaproto

import (
	"context"
	"slices"
	"sync"

	"github.com/terrace/terrace/tenancy"
)

// largeFrameBytes divides Produce frames between two pools, so that ordinary
// ones never queue behind a giant.
const largeFrameBytes = 2 << 20

// memory is the server's budget, in pools that cannot starve each other.
type memory struct {
	produce      pool // Produce frames, until they are answered.
	largeProduce pool
	requests     pool // Other requests, which may wait for minutes.
	replies      pool // Large replies, and the records read for them.
	sessions     pool // Fetch sessions.

	waitingReplies pool // Counts not bytes, but the large replies that wait for them.
}

func newMemory(totalBytes int64) *memory {
	m := &memory{}
	m.produce.limit = totalBytes / 4
	m.largeProduce.limit = totalBytes / 4
	m.requests.limit = totalBytes / 8
	m.replies.limit = totalBytes / 4
	m.sessions.limit = totalBytes / 8
	m.waitingReplies.limit = maxWaitingReplies
	return m
}

// A pool hands out bytes. A namespace may add to what it holds up to three quarters of what
// the others leave, so that some are free for a newcomer however many flood. Of the namespaces
// that wait, the one that holds least goes first. A demand for more than the share of a lone
// namespace is counted as that share, so it is served, but alone.
type pool struct {
	limit int64

	mu      sync.Mutex
	used    int64                         // The sum of held.
	held    map[tenancy.NamespaceID]int64 // No zero values.
	waiters []*waiter                     // In order of arrival.
}

type waiter struct {
	grant   grant
	granted chan struct{}
}

// A grant is memory taken from a pool. The zero value holds nothing.
type grant struct {
	pool    *pool
	account tenancy.NamespaceID
	bytes   int64
}

func (p *pool) share() int64 { return p.limit / 4 * 3 }

// acquire waits until bytes are free.
func (p *pool) acquire(ctx context.Context, account tenancy.NamespaceID, bytes int) (grant, error) {
	g := grant{pool: p, account: account, bytes: min(int64(bytes), p.share())}
	p.mu.Lock()
	if len(p.waiters) == 0 && g.bytes <= p.freeLocked(account) {
		p.addLocked(account, g.bytes)
		p.mu.Unlock()
		return g, nil
	}
	w := &waiter{grant: g, granted: make(chan struct{})}
	p.waiters = append(p.waiters, w)
	p.admitLocked()
	p.mu.Unlock()

	select {
	case <-w.granted:
		return g, nil
	case <-ctx.Done():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.Index(p.waiters, w); i >= 0 {
		p.waiters = slices.Delete(p.waiters, i, i+1)
	} else {
		p.addLocked(account, -g.bytes)
	}
	p.admitLocked()
	return grant{}, ctx.Err()
}

// free returns how many bytes the account could take without waiting.
func (p *pool) free(account tenancy.NamespaceID) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return int(max(p.freeLocked(account), 0))
}

// contended reports whether anyone is waiting.
func (p *pool) contended() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.waiters) > 0
}

func (p *pool) usedBytes() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.used
}

func (p *pool) freeLocked(account tenancy.NamespaceID) int64 {
	return min(p.limit-p.used, p.entitledLocked(account))
}

// entitledLocked returns how many more bytes an account may take, once they are free.
func (p *pool) entitledLocked(account tenancy.NamespaceID) int64 {
	held := p.held[account]
	if held == 0 {
		return p.share()
	}
	return (p.limit-p.used+held)/4*3 - held
}

func (p *pool) addLocked(account tenancy.NamespaceID, bytes int64) {
	if p.held == nil {
		p.held = make(map[tenancy.NamespaceID]int64)
	}
	p.used += bytes
	if held := p.held[account] + bytes; held != 0 {
		p.held[account] = held
	} else {
		delete(p.held, account)
	}
}

// admitLocked grants what it can. A namespace's waiters are served in order, and
// one that is over its share holds up no other namespace.
func (p *pool) admitLocked() {
	var blocked []tenancy.NamespaceID
	for {
		best := -1
		for i, w := range p.waiters {
			account := w.grant.account
			if !slices.Contains(blocked, account) && (best < 0 || p.held[account] < p.held[p.waiters[best].grant.account]) {
				best = i
			}
		}
		if best < 0 {
			return
		}
		w := p.waiters[best]
		if w.grant.bytes > p.entitledLocked(w.grant.account) {
			blocked = append(blocked, w.grant.account)
			continue
		}
		if p.used+w.grant.bytes > p.limit {
			return // Were smaller demands to pass it, it might never be served.
		}
		p.addLocked(w.grant.account, w.grant.bytes)
		p.waiters = slices.Delete(p.waiters, best, best+1)
		close(w.granted)
	}
}

// resize corrects a grant once its true size is known. It never waits.
func (g *grant) resize(bytes int) {
	p := g.pool
	if p == nil {
		return
	}
	change := min(int64(bytes), p.share()) - g.bytes
	if change == 0 {
		return
	}
	g.bytes += change
	p.mu.Lock()
	defer p.mu.Unlock()
	p.addLocked(g.account, change)
	p.admitLocked()
}

// tryResize is resize, unless the pool lacks the room.
func (g *grant) tryResize(bytes int) bool {
	p, change := g.pool, int64(bytes)-g.bytes
	if change <= 0 {
		g.resize(bytes)
		return true
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if change > p.freeLocked(g.account) {
		return false
	}
	g.bytes += change
	p.addLocked(g.account, change)
	return true
}

// absorb takes over another grant of the same pool and account.
func (g *grant) absorb(other grant) {
	if other.pool != nil {
		g.pool, g.account, g.bytes = other.pool, other.account, g.bytes+other.bytes
	}
}

func (g *grant) release() { g.resize(0) }
