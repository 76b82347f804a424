package ledgers

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/terrace/terrace/bookie"
)

const (
	// pollInterval is how often a bookie is asked for its status while nothing waits for it.
	pollInterval  = time.Second
	statusTimeout = 2 * time.Second
	// replaceAfter is how long a bookie may be unfit before writers turn to a spare.
	replaceAfter = time.Second
)

// member is a bookie as one client sees it. Its goroutine is the only timer of all the replicas
// that writers have on it.
type member struct {
	client  *Client
	id      bookie.ID
	info    atomic.Pointer[BookieInfo]
	service atomic.Pointer[bookie.Service] // Nil if it is forgotten, or the client has closed.
	health  atomic.Pointer[health]
	local   atomic.Bool

	sent, acked, failed atomic.Int64 // Entries.
	lagBytes            atomic.Int64 // Its part of the client's lagBudget.
	slowReadAt          atomic.Pointer[time.Time]

	wake     chan struct{}
	mu       sync.Mutex            // Taken after a writer's.
	replicas map[*replica]struct{} // All that writers have here.
	paused   map[*replica]struct{} // Those that have entries to send again.
	// stranded are paused too, but can do nothing while the bookie is away and has no spare.
	// They are tended again with the registry's next generation, or at strandedUntil.
	stranded      map[*replica]struct{}
	strandedAt    uint64
	strandedUntil time.Time
}

func newMember(c *Client, info BookieInfo) *member {
	m := &member{
		client: c, id: info.ID, wake: make(chan struct{}, 1),
		replicas: map[*replica]struct{}{}, paused: map[*replica]struct{}{}, stranded: map[*replica]struct{}{},
	}
	m.health.Store(&health{condition: unknown})
	m.setInfo(info)
	return m
}

func (m *member) setInfo(info BookieInfo) {
	old := m.info.Swap(&info)
	switch {
	case info.State == BookieForgotten:
		m.setService(nil)
	case old == nil || old.Addr != info.Addr || old.State == BookieForgotten:
		service := m.client.options.Connect(info)
		m.setService(&service)
	}
	if old != nil {
		m.nudge()
	}
}

func (m *member) setService(service *bookie.Service) {
	old := m.service.Swap(service)
	if old == nil {
		return
	}
	if closer, ok := (*old).(io.Closer); ok {
		if err := closer.Close(); err != nil {
			m.client.log.Warn().Err(err).Stringer("bookie", m.id).Msg("cannot close the connection to a bookie")
		}
	}
}

func (m *member) condition() condition {
	seen := m.health.Load().condition
	switch state := m.info.Load().State; {
	case state == BookieForgotten:
		return forgotten
	case state == BookieDraining && seen.writable():
		return draining
	default:
		return seen
	}
}

// lost reports whether the bookie has been away for longer than a restart takes.
func (m *member) lost(now time.Time) bool {
	since := m.health.Load().downSince
	return m.condition() == forgotten || !since.IsZero() && now.Sub(since) >= m.client.options.RepairDelay
}

// add sends an entry, and reports whether done will be told. It in turn must call answered.
func (m *member) add(request bookie.AddRequest, done bookie.AddObserver) bool {
	service := m.service.Load()
	if service == nil {
		return false
	}
	m.sent.Add(1)
	(*service).Add(request, done)
	return true
}

func (m *member) answered(refused bool) {
	if refused {
		m.failed.Add(1)
	} else {
		m.acked.Add(1)
	}
}

// call makes one attempt at a bookie, which may be nil if the list lacks it.
func call[T any](ctx context.Context, m *member, timeout time.Duration,
	do func(context.Context, bookie.Service) (T, error),
) (result T, err error) {
	if m == nil {
		return result, ErrUnknownBookie
	}
	service := m.service.Load()
	if service == nil {
		return result, fmt.Errorf("bookie %s: %w", m.id, bookie.ErrUnavailable)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if result, err = do(ctx, *service); err != nil {
		err = fmt.Errorf("bookie %s on node %d: %w", m.id, m.info.Load().Node, err)
	}
	return result, err
}

func (m *member) status(ctx context.Context) (bookie.Status, error) {
	return call(ctx, m, statusTimeout, func(ctx context.Context, s bookie.Service) (bookie.Status, error) {
		return s.Status(ctx)
	})
}

func (m *member) inspect(ctx context.Context, ids []ID) ([]bookie.Holding, error) {
	return call(ctx, m, requestTimeout, func(ctx context.Context, s bookie.Service) ([]bookie.Holding, error) {
		holdings, err := s.Inspect(ctx, ids)
		if err == nil && len(holdings) != len(ids) {
			err = fmt.Errorf("asked about %d ledgers, and told about %d", len(ids), len(holdings))
		}
		return holdings, err
	})
}

func (m *member) delete(ctx context.Context, ids []ID, floor ID) error {
	_, err := call(ctx, m, requestTimeout, func(ctx context.Context, s bookie.Service) (struct{}, error) {
		return struct{}{}, s.Delete(ctx, ids, floor)
	})
	return err
}

// nudge asks for an early poll.
func (m *member) nudge() {
	select {
	case m.wake <- struct{}{}:
	default:
	}
}

// watch polls the bookie and tends its replicas: often while there is trouble, else seldom.
func (m *member) watch(ctx context.Context) {
	var judge judge
	var pause time.Duration
	timer := time.NewTimer(pollInterval)
	defer timer.Stop()
	for {
		status, err := m.status(ctx)
		if ctx.Err() != nil {
			return
		}
		// Answers are counted first, so that they never outnumber what was sent.
		counts := writeCounts{acked: m.acked.Load(), failed: m.failed.Load(), sent: m.sent.Load()}
		m.setHealth(judge.observe(time.Now(), status, err == nil, counts), err)

		if !m.tend() {
			timer.Reset(pollInterval)
			select {
			case <-ctx.Done():
				return
			case <-timer.C:
				pause = 0
				continue
			case <-m.wake:
			}
		}
		if pause = longer(pause); !sleep(ctx, pause) {
			return
		}
	}
}

func (m *member) setHealth(now health, cause error) {
	before := m.health.Swap(&now).condition
	if before == now.condition {
		return
	}
	m.client.bookies.announce()
	info := m.info.Load()
	log := m.client.log.With().Stringer("bookie", m.id).Int32("node", info.Node).Logger()
	switch {
	case info.State == BookieForgotten:
	case now.condition == down:
		log.Warn().Err(cause).Msg("bookie does not answer")
	case now.condition == readOnly:
		log.Warn().Str("reason", now.status.ReadOnly).Msg("bookie is read-only")
	case now.condition == impaired:
		log.Warn().Msg("bookie's writes are slow or failing")
	case before != unknown:
		log.Info().Msg("bookie is healthy again")
	}
}

// tend lets replicas send again or move to a spare, and reports whether any still waits.
func (m *member) tend() bool {
	now, generation, seen := time.Now(), m.client.bookies.generation.Load(), m.health.Load()
	unfit := m.condition() == forgotten || seen.condition != healthy && now.Sub(seen.unfitSince) >= replaceAfter

	unanswered := m.acked.Load()+m.failed.Load() < m.sent.Load()

	m.mu.Lock()
	if generation != m.strandedAt || !now.Before(m.strandedUntil) {
		maps.Copy(m.paused, m.stranded)
		clear(m.stranded)
		m.strandedAt, m.strandedUntil = generation, now.Add(stuckAfter)
	}
	set := m.paused
	if unfit && unanswered {
		set = m.replicas // One that hangs has reported no error.
	}
	replicas, waiting := slices.Collect(maps.Keys(set)), len(m.stranded) > 0
	m.mu.Unlock()

	for _, r := range replicas {
		waiting = r.tend(now, seen.condition.answers(), unfit) || waiting
	}
	return waiting
}

func (m *member) strand(r *replica) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.paused, r)
	m.stranded[r] = struct{}{}
}

func (m *member) attach(r *replica) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.replicas[r] = struct{}{}
}

func (m *member) detach(r *replica) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.replicas, r)
	delete(m.paused, r)
	delete(m.stranded, r)
}

func (m *member) setPaused(r *replica, paused bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if paused {
		m.paused[r] = struct{}{}
		m.nudge()
	} else {
		delete(m.paused, r)
		delete(m.stranded, r)
	}
}
