package geo

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/geo/stream"
	"github.com/terrace/terrace/tenancy"
)

const (
	// A sender may run ahead of its share by a burstShare of a second, and minBurstBytes at least.
	burstShare    = 10
	minBurstBytes = 64
	// A broker that sends little is counted as wanting an idleRateShare of an equal part, so that its pings pass.
	idleRateShare = 16
)

// rates divides each link's geo.rate between the brokers, by what each has lately wanted.
type rates struct {
	service  *Service
	exchange *cluster.Exchange[[]demand]
	posted   bool // Whether the last report had any demand.

	mu    sync.Mutex
	paces map[stream.Link]*pace
}

type demand struct {
	Link           stream.Link `json:"link"`
	BytesPerSecond int64       `json:"bytes_per_second"`
}

// A pace is this broker's part of one link's rate.
type pace struct {
	rates   *rates
	users   int // Guarded by rates.mu.
	limiter *rate.Limiter
	total   atomic.Int64 // The rate that the limiter has a part of.
	sent    atomic.Int64 // Since the last tick.
	waiting atomic.Int32
	waited  atomic.Bool
}

func newRates(s *Service) *rates {
	exchange := cluster.NewExchange[[]demand](s.options.Cluster, s.options.Peers, "geo.demand.v1")
	return &rates{service: s, exchange: exchange, paces: map[stream.Link]*pace{}}
}

// of returns a link's pace, which lasts while any of its users' contexts does.
func (r *rates) of(ctx context.Context, id stream.Link) *pace {
	r.mu.Lock()
	defer r.mu.Unlock()
	p := r.paces[id]
	if p == nil {
		p = &pace{rates: r, limiter: rate.NewLimiter(minBurstBytes, minBurstBytes)}
		r.paces[id] = p
	}
	p.users++
	context.AfterFunc(ctx, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if p.users--; p.users == 0 {
			delete(r.paces, id)
		}
	})
	return p
}

// take waits until some of so many bytes may be sent, and returns how many.
func (p *pace) take(ctx context.Context, bytes int, total int64) (int, error) {
	if total == tenancy.Unlimited {
		return bytes, nil
	}
	if p.total.Swap(total) != total { // An equal part, until the brokers have compared.
		p.set(total / p.rates.brokers())
	}
	now := time.Now()
	bytes = min(bytes, p.limiter.Burst())
	reservation := p.limiter.ReserveN(now, bytes)
	if !reservation.OK() { // The burst has just shrunk.
		return 0, nil
	}
	if delay := reservation.DelayFrom(now); delay > 0 {
		p.waited.Store(true)
		p.waiting.Add(1)
		defer p.waiting.Add(-1)
		if !pause(ctx, delay) {
			return 0, ctx.Err()
		}
	}
	p.sent.Add(int64(bytes))
	return bytes, nil
}

func (p *pace) set(bytesPerSecond int64) {
	p.limiter.SetLimit(rate.Limit(max(bytesPerSecond, 1)))
	p.limiter.SetBurst(int(max(bytesPerSecond/burstShare, minBurstBytes)))
}

func (r *rates) brokers() int64 { return int64(max(len(r.service.options.Cluster.Brokers()), 1)) }

func (r *rates) tick() {
	r.mu.Lock()
	defer r.mu.Unlock()
	var ours []demand
	for id, p := range r.paces {
		n, found := r.service.options.Tenancy.Namespace(id.Namespace)
		if !found || n.Policy.Geo.BytesPerSecond == tenancy.Unlimited {
			continue
		}
		total := n.Policy.Geo.BytesPerSecond
		wanted := max(2*p.sent.Swap(0)*int64(time.Second/tickInterval), total/r.brokers()/idleRateShare)
		if p.waited.Swap(false) || p.waiting.Load() > 0 {
			wanted = total
		}
		p.total.Store(total)
		ours = append(ours, demand{id, wanted})
	}
	if len(ours) == 0 && !r.posted {
		return
	}
	r.posted = len(ours) > 0
	r.exchange.Post(ours)
	others, reports := map[stream.Link][]int64{}, r.exchange.Others()
	for _, report := range reports {
		for _, d := range report {
			others[d.Link] = append(others[d.Link], d.BytesPerSecond)
		}
	}
	for _, d := range ours {
		p := r.paces[d.Link]
		p.set(fairShare(p.total.Load(), d.BytesPerSecond, others[d.Link]))
	}
}

// fairShare gives each broker what it wants or an equal part of what the more modest leave, and
// then divides what nobody wants. The shares of all add up to at most the total.
func fairShare(total, ours int64, others []int64) (share int64) {
	all := slices.Sorted(slices.Values(append(others, ours)))
	share = total
	for i, wanted := range all {
		given := min(wanted, total/int64(len(all)-i))
		if total -= given; wanted == ours {
			share = min(share, given)
		}
	}
	return share + total/int64(len(all))
}
