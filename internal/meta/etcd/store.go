// Package etcd keeps Terrace's metadata in etcd: a meta.Store over any etcd cluster, and the
// member of one that runs inside a node.
//
// A commit that returns nil is fsynced on a majority of the members. All keys lie under Root.
// Everything is safe for concurrent use. An embedded member compacts and defragments itself; for
// an external etcd both are its operator's task.
package etcd

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/rs/zerolog"

	"github.com/terrace/terrace/internal/meta"
)

// Root begins every key that Terrace has in etcd.
const Root = "/terrace/"

const (
	// queueLength bounds the reads, and likewise the commits, that wait for a batch.
	queueLength = 4096
	// A store that has had no answer for probeInterval asks for one. It counts as available for
	// availableFor after an answer, which spans an election.
	probeInterval = 500 * time.Millisecond
	availableFor  = 2 * time.Second
	// discoveryInterval is how often a store that follows the members asks who they are.
	discoveryInterval = 5 * time.Second
	// waitLogInterval is how often a wait for etcd says what it is waiting for.
	waitLogInterval = 5 * time.Second
)

// DialOptions configure a Store for an etcd that runs elsewhere.
type DialOptions struct {
	// Endpoints are client addresses: host:port, http://host:port or https://host:port.
	Endpoints []string
	// Embedded says that the members are Terrace nodes. The store then follows them as they come and go.
	Embedded bool
	// TLS gives the settings for each new connection, to any endpoint but an http:// one. With nil,
	// only https:// endpoints use TLS, and the system's roots.
	TLS     func() *tls.Config
	Log     zerolog.Logger
	Metrics prometheus.Registerer
}

// Store is a meta.Store in etcd. It talks to one member at a time, and moves on when that fails.
type Store struct {
	log       zerolog.Logger
	endpoints *endpoints
	reads     chan *read
	commits   chan *commit
	lane      lane

	opened      time.Time
	answered    atomic.Int64 // The time from opened to the last answer, or 0.
	lastFailure atomic.Pointer[error]
	attempts    *prometheus.CounterVec
	latency     prometheus.Observer

	ctx     context.Context // Ends at Close.
	stop    context.CancelFunc
	closing sync.Once
	running sync.WaitGroup
}

var (
	_ meta.Store           = (*Store)(nil)
	_ meta.ProgressWatcher = (*Store)(nil)
)

// Dial returns once the cluster has answered. Until then it logs why it waits.
func Dial(ctx context.Context, options DialOptions) (*Store, error) {
	if len(options.Endpoints) == 0 {
		return nil, errors.New("no etcd endpoint is given")
	}
	members := &endpoints{tls: options.TLS}
	if err := members.replace(options.Endpoints); err != nil {
		return nil, err
	}
	s := newStore(members, options.Log, options.Metrics)
	if err := s.awaitAnswer(ctx, "etcd at "+strings.Join(options.Endpoints, ", ")); err != nil {
		s.Close()
		return nil, err
	}
	if options.Embedded {
		s.running.Go(s.followMembers)
	}
	return s, nil
}

func newStore(members *endpoints, log zerolog.Logger, registerer prometheus.Registerer) *Store {
	factory := promauto.With(registerer)
	s := &Store{
		log: log, endpoints: members, opened: time.Now(), lane: newLane(),
		reads: make(chan *read, queueLength), commits: make(chan *commit, queueLength),
		attempts: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "terrace_meta_requests_total", Help: "Requests to etcd, each of which may be a batch.",
		}, []string{"result"}),
		latency: factory.NewHistogram(prometheus.HistogramOpts{
			Name: "terrace_meta_commit_seconds", Help: "Time to commit one batch of changes to etcd.",
			Buckets: prometheus.ExponentialBuckets(0.0005, 4, 9),
		}),
	}
	factory.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "terrace_meta_available", Help: "1 if etcd has answered this node lately, else 0.",
	}, func() float64 {
		if s.Available() {
			return 1
		}
		return 0
	})
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.running.Go(s.serveReads)
	s.running.Go(s.serveCommits)
	s.running.Go(s.probe)
	return s
}

// Close ends the calls in progress with meta.ErrClosed, and waits for the store's goroutines.
func (s *Store) Close() {
	s.closing.Do(func() {
		s.stop()
		s.running.Wait()
		s.closeLane()
		s.endpoints.close()
	})
}

// Available implements meta.Store.
func (s *Store) Available() bool { return s.answeredWithin(availableFor) }

func (s *Store) answeredWithin(d time.Duration) bool {
	answered := time.Duration(s.answered.Load())
	return answered != 0 && time.Since(s.opened)-answered < d
}

// noteAnswer records an answer that needed a majority of the members.
func (s *Store) noteAnswer() { s.answered.Store(int64(max(1, time.Since(s.opened)))) }

// probe keeps Available true to the facts, and moves an idle store off a member that has failed.
func (s *Store) probe() {
	ticker := time.NewTicker(probeInterval)
	defer ticker.Stop()
	for away := false; ; {
		select {
		case <-ticker.C:
		case <-s.ctx.Done():
			return
		}
		var err error
		if !s.answeredWithin(probeInterval / 2) {
			err = s.ping(s.ctx, availableFor)
		}
		switch {
		case s.ctx.Err() != nil || s.answered.Load() == 0:
		case err != nil && !away:
			s.log.Warn().Err(err).Msg("etcd is away: open partitions keep working, and changes wait")
			away = true
		case err == nil && away:
			s.log.Info().Msg("etcd is back")
			away = false
		}
	}
}

func (s *Store) ping(ctx context.Context, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	_, err := s.Get(ctx, meta.IdentityKey)
	return err
}

func (s *Store) awaitAnswer(ctx context.Context, what string) error {
	for {
		err := s.ping(ctx, waitLogInterval)
		if err == nil {
			return nil
		}
		if ctx.Err() != nil || !errors.Is(err, context.DeadlineExceeded) {
			return fmt.Errorf("waiting for %s: %w", what, err)
		}
		s.log.Warn().Err(err).Msg("waiting for " + what)
	}
}

// interruption returns why a call cannot go on, if its context has ended or the store is closed.
func (s *Store) interruption(ctx context.Context) error {
	switch failure := s.lastFailure.Load(); {
	case ctx.Err() != nil && failure != nil:
		return fmt.Errorf("%w (etcd's last failure: %s)", ctx.Err(), (*failure).Error())
	case ctx.Err() != nil:
		return ctx.Err()
	case s.ctx.Err() != nil:
		return meta.ErrClosed
	}
	return nil
}

// enqueue waits for room in a queue.
func enqueue[T any](ctx context.Context, s *Store, queue chan<- T, item T) error {
	if err := s.interruption(ctx); err != nil {
		return err
	}
	select {
	case queue <- item:
		return nil
	case <-ctx.Done():
	case <-s.ctx.Done():
	}
	return s.interruption(ctx)
}

// gather adds to a batch all that waits in a queue, up to a limit. It blocks only while the batch
// is empty, so no timer delays a call: a batch is what arrived during the one before.
func gather[T any](ctx context.Context, queue <-chan T, batch []T, limit int) []T {
	if len(batch) == 0 {
		select {
		case item := <-queue:
			batch = append(batch, item)
		case <-ctx.Done():
		}
	}
	for len(batch) < limit && len(queue) > 0 {
		batch = append(batch, <-queue)
	}
	return batch
}
