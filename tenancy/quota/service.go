// Package quota holds namespaces and tenants to their rates and counts across all brokers, and keeps
// Kafka's client quotas. It is not offered to other programs.
//
// Each broker decides alone, from its own use and the others' latest reports, so no decision waits
// for the network or for etcd. Only client quotas are durable: they are in etcd, and in this node's
// cache, when Alter returns nil. A Service is safe for concurrent use, and a Client belongs to one
// goroutine. A nil Service limits nothing.
package quota

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/access"
)

const (
	// shareInterval is how often rates are divided anew. Brokers with no traffic under a quota say nothing.
	shareInterval = 125 * time.Millisecond
	usageInterval = time.Second
	// newsPause spaces the reports that are sent at once, because a count is near its quota.
	newsPause = 10 * time.Millisecond
	// chainsInterval is how often the chains of this broker's partitions are weighed.
	chainsInterval = 5 * time.Second
	sweepInterval  = time.Minute
)

// The names of the two exchanges, which hold the versions of their reports.
const (
	DemandMethod = "quota.demand.v1"
	UsageMethod  = "quota.usage.v1"
)

// ErrExceeded is in every refusal. The message names the quota, its value and its holder.
var ErrExceeded = errors.New("quota exceeded")

// An Exchange carries reports between brokers. A cluster.Exchange is one.
type Exchange[Report any] interface {
	Post(Report)
	Others() map[int32]Report
}

// Options configure a Service. Store, Tenancy and the exchanges are required.
type Options struct {
	Store   meta.Store
	Tenancy *tenancy.Registry
	Demand  Exchange[DemandReport]
	Usage   Exchange[UsageReport]
	// Records return a namespace's bytes in etcd of the kinds that every node has in a cache.
	Records []func(tenancy.NamespaceID) int64
	// Chains returns the bytes in etcd of the partitions that this broker owns.
	Chains  func() map[tenancy.NamespaceID]int64
	Audit   *access.Audit // Gets the refusals.
	Log     zerolog.Logger
	Metrics prometheus.Registerer
}

// Service is one broker's part in the quotas.
type Service struct {
	options  Options
	metrics  *metrics
	refusals zerolog.Logger
	rules    *rules
	follower *meta.Follower

	brokers    atomic.Int32 // That were heard lately, this one included.
	crowded    atomic.Bool  // More than one namespace has connections here.
	loadGroups atomic.Pointer[func(tenancy.NamespaceID)]
	news       chan struct{}

	// mu is never taken for a request that is within its quotas, except a connection's first.
	mu        sync.Mutex
	accounts  map[holder]*account
	connected int // Namespaces with connections.
	chains    map[tenancy.NamespaceID]int64
	seats     [roles]seatTable

	stop    context.CancelFunc
	running sync.WaitGroup
}

// Open loads the client quotas, and starts to report. The context bounds only the call.
func Open(ctx context.Context, options Options) (*Service, error) {
	s := &Service{
		options: options, metrics: newMetrics(options.Metrics), rules: newRules(),
		refusals: options.Log.Sample(&zerolog.BurstSampler{Burst: 20, Period: 10 * time.Second}),
		news:     make(chan struct{}, 1), accounts: map[holder]*account{}, seats: [roles]seatTable{{}, {}},
	}
	s.brokers.Store(1)
	var err error
	if s.follower, err = meta.Follow(ctx, options.Store, keyPrefix, s.rules, options.Log); err != nil {
		return nil, fmt.Errorf("loading client quotas: %w", err)
	}
	ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	demanding := false
	s.every(ctx, shareInterval, func() { demanding = s.divide(demanding) })
	s.every(ctx, usageInterval, s.measure)
	s.every(ctx, chainsInterval, s.weighChains)
	s.every(ctx, sweepInterval, func() { s.sweep(ctx) })
	s.running.Go(func() { s.reportUsage(ctx) })
	return s, nil
}

// Close waits for the service's goroutines.
func (s *Service) Close() {
	s.stop()
	s.running.Wait()
	s.follower.Close()
}

func (s *Service) every(ctx context.Context, interval time.Duration, work func()) {
	s.running.Go(func() {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				work()
			case <-ctx.Done():
				return
			}
		}
	})
}

// Sleep waits, unless the context ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	if d <= 0 {
		return nil
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// refuse counts, logs, audits and returns a refusal. Of the caller only the namespace need be known.
func (s *Service) refuse(caller Caller, quota string, format string, args ...any) error {
	err := fmt.Errorf("%w: %s", ErrExceeded, fmt.Sprintf(format, args...))
	s.metrics.refusals.WithLabelValues(quota).Inc()
	s.refusals.Warn().Err(err).Msg("refused a client")
	s.options.Audit.QuotaRefusal(caller.Namespace, caller.Login, caller.Host, err)
	return err
}
