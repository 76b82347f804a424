package quota

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	// A bucket saves up idleBurst of an even share of its limit, or busyBurst of what it lately used.
	idleBurst = 250 * time.Millisecond
	busyBurst = 500 * time.Millisecond
	// A request may leave creditSpan of an even share unpaid when it is served. It pays for the rest
	// first, but for no more than maxPrepay: clients would give up on it.
	creditSpan = 500 * time.Millisecond
	maxPrepay  = 20 * time.Second
	// shareLifetime is how long more than an even share holds if the broker stalls, and hears no news.
	shareLifetime = 2 * shareInterval
	// maxWait keeps a wait well under the time after which an idle connection is closed.
	maxWait = 5 * time.Minute

	// hungry is the demand of a broker that used all of its share.
	hungry = -1
)

// A bucket is one broker's share of one rate. Requests queue by what is owed before them, and not by
// a time, so a place stays right when the share changes. x/time/rate can do neither that, nor admit
// a request that is larger than its burst.
//
// Invariant: paid <= owed+burst, and owed never decreases. A refund is a payment.
type bucket struct {
	limit atomic.Int64 // A second, across the cluster. Zero if there is none.

	mu          sync.Mutex
	share, even float64 // A second. The share is never less than an even one.
	burst       float64
	owed, paid  float64
	paidAt      time.Time
	typical     float64 // What a request has lately cost.

	// Since the last report.
	since    time.Time
	absorbed float64 // Of the share, what was not lost to a full bucket.
	spilled  bool
}

// setLimit starts from an even share. A new limit forgives no debt, but lifting it does.
func (b *bucket) setLimit(limit int64, brokers int, now time.Time) {
	if b.limit.Load() == limit {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.advance(now)
	b.even = float64(limit) / float64(brokers)
	b.share, b.burst = b.even, b.even*idleBurst.Seconds()
	if old := b.limit.Swap(limit); old == 0 || limit == 0 {
		b.paid, b.since, b.absorbed = b.owed+b.burst, now, 0
	}
	b.pay(0)
}

func (b *bucket) advance(now time.Time) {
	if now.After(b.paidAt) {
		span := now.Sub(b.paidAt)
		informed := min(max(b.since.Add(shareLifetime).Sub(b.paidAt), 0), span)
		gain := b.share*informed.Seconds() + b.even*(span-informed).Seconds()
		b.paidAt, b.absorbed = now, b.absorbed+gain
		b.pay(gain)
	}
}

func (b *bucket) pay(amount float64) {
	b.paid += amount
	if excess := b.paid - (b.owed + b.burst); excess > 0 {
		b.paid, b.absorbed, b.spilled = b.owed+b.burst, b.absorbed-excess, true
	}
}

// A place is a request's position in a bucket's queue.
type place struct {
	start   float64 // What was owed before it.
	ticket  float64 // Its turn has come once this much is paid.
	prepaid float64
}

// join queues a request. One whose cost is only a guess pays ahead just if it must wait: that keeps
// the waiting ones from all having their turn at once. A negative guess takes the bucket's own.
func (b *bucket) join(cost float64, guessed bool, now time.Time) place {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.advance(now)
	switch {
	case guessed && b.paid >= b.owed:
		cost = 0
	case cost < 0:
		cost = b.typical
	}
	p := place{start: b.owed, ticket: b.owed, prepaid: cost}
	b.owed += cost
	return p
}

// price puts a request's turn off until most of its true cost is paid. One that proves to cost much
// more than it joined with goes to the back of the queue.
func (b *bucket) price(p place, cost float64, now time.Time) place {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.advance(now)
	credit := max(b.even*creditSpan.Seconds(), b.share*fetchSpan.Seconds())
	cost = min(cost, credit+b.even*maxPrepay.Seconds())
	if more := cost - p.prepaid; more > 0 {
		if more > credit {
			p.start = b.owed - p.prepaid
		}
		b.owed, p.prepaid = b.owed+more, cost
	}
	p.ticket = p.start + max(cost-credit, 0)
	return p
}

// settle ends a request's stay at its true cost.
func (b *bucket) settle(p place, cost float64, now time.Time) {
	const memory = 4 // Requests.
	b.mu.Lock()
	defer b.mu.Unlock()
	b.advance(now)
	if cost >= p.prepaid {
		b.owed += cost - p.prepaid
	} else {
		refund := p.prepaid - cost
		if cost > 0 { // What was paid for a large request is not lost if a small one is served in its place.
			b.burst = max(b.burst, min(b.paid+refund-b.owed, refund, b.even*maxPrepay.Seconds()))
		}
		b.pay(refund)
	}
	if cost > 0 {
		b.typical += (cost - b.typical) / memory
	}
}

// until returns how long it takes, at the present share, to pay up to a ticket or else all that is owed.
func (b *bucket) until(ticket float64, now time.Time) time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.advance(now)
	due := min(ticket, b.owed) - b.paid
	if due <= 0 || b.share == 0 {
		return 0
	}
	return time.Duration(min(due/b.share, maxWait.Seconds()) * float64(time.Second))
}

// room returns what is saved up, and the share of a span of time.
func (b *bucket) room(span time.Duration) float64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return max(b.paid-b.owed, 0) + b.share*span.Seconds()
}

// reshare takes a new share, and returns the demand since the last call.
func (b *bucket) reshare(others []float64, brokers int, now time.Time) (demand float64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.advance(now)
	limit, used := float64(b.limit.Load()), 0.0
	if elapsed := now.Sub(b.since).Seconds(); elapsed > 0 && b.absorbed > limit*elapsed*rounding {
		used = b.absorbed / elapsed
	}
	if demand = used; used > 0 && !b.spilled {
		demand = hungry
	}
	b.since, b.absorbed, b.spilled = now, 0, false
	b.share = fairShare(limit, others)
	b.even = min(limit/float64(brokers), b.share)
	// What is saved up stays: the other brokers went without it.
	b.burst = max(b.even*idleBurst.Seconds(), min(used, limit)*busyBurst.Seconds(), b.paid-b.owed)
	return demand
}

// rounding is the part of a limit below which use is taken for an error of arithmetic.
const rounding = 1e-4
