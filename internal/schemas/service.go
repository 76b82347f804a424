package schemas

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/rs/zerolog"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/peer"
	"github.com/terrace/terrace/internal/statelog"
	"github.com/terrace/terrace/offload/schema"
	"github.com/terrace/terrace/tenancy"
)

// Options configure a Service.
type Options struct {
	Tenancy *tenancy.Registry
	Cluster *cluster.Cluster
	// Partitions is nil on a node that is no broker.
	Partitions *partition.Manager
	Peers      *peer.Server
	Caller     cluster.Caller
	// MemoryBytes is for copies of registries and parsed schemas, half each.
	MemoryBytes int64
	Log         zerolog.Logger
	Metrics     prometheus.Registerer
}

// Service is one node's way to every namespace's registry.
type Service struct {
	options  Options
	topic    statelog.Topic
	troubles zerolog.Logger
	metrics  metrics
	storage  statelog.Quotas
	gate     atomic.Pointer[func(*tenancy.Namespace) error]
	started  time.Time

	ctx      context.Context
	cancel   context.CancelFunc
	spawning sync.Mutex // Keeps a goroutine from starting once Close waits.
	running  sync.WaitGroup

	cacheBytes int64
	replicas   sync.Map     // From a tenancy.NamespaceID to a *replica.
	heldBytes  atomic.Int64 // Of those, as last added up, and what they have grown since.
	parsed     *otter.Cache[parsedKey, *schema.Schema]

	appending turns[*partition.Partition]
	requests  turns[string] // By tenant, as is working.
	working   turns[string]
	workers   chan struct{}
}

type metrics struct {
	changes, reads, checked prometheus.Counter
	refused                 *prometheus.CounterVec
}

// New starts a service. It does nothing for a namespace until that is used.
func New(options Options) *Service {
	s := &Service{
		options: options, started: time.Now(), cacheBytes: max(options.MemoryBytes/2, minCacheBytes),
		topic:     statelog.Topic{Catalogue: options.Cluster, Name: cluster.SchemasTopic, Partitions: 1},
		troubles:  options.Log.Sample(&zerolog.BurstSampler{Burst: 5, Period: time.Minute}),
		appending: turns[*partition.Partition]{places: 1},
		requests:  turns[string]{places: maxRequests},
		working:   turns[string]{places: 1},
		workers:   make(chan struct{}, max(2, runtime.GOMAXPROCS(0)/2)),
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.parsed = newParsedCache(s.cacheBytes)
	s.register(options.Metrics)
	if options.Partitions != nil {
		peer.Handle(options.Peers, methodRead, s.serveRead)
		peer.Handle(options.Peers, methodAppend, s.serveAppend)
	}
	s.running.Go(func() {
		for statelog.Pause(s.ctx, sweepEvery) {
			s.trim(nil)
			s.forgetParsed()
		}
	})
	return s
}

func (s *Service) register(registerer prometheus.Registerer) {
	with := promauto.With(registerer)
	counter := func(name, help string) prometheus.Counter {
		return with.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	s.metrics = metrics{
		changes: counter("terrace_schemas_changes_total", "Changes to schema registries that this node made."),
		reads:   counter("terrace_schemas_reads_total", "Times that this node brought its copy of a schema registry up to date."),
		checked: counter("terrace_schemas_checked_records_total", "Produced records that passed schemas.validate."),
		refused: with.NewCounterVec(prometheus.CounterOpts{
			Name: "terrace_schemas_refused_batches_total", Help: "Produced batches that were invalid, or whose registry was unavailable.",
		}, []string{"reason"}),
	}
	with.NewGaugeFunc(prometheus.GaugeOpts{Name: "terrace_schemas_cache_bytes", Help: "Memory of copies of registries, and of parsed schemas."},
		func() float64 { return float64(s.heldBytes.Load()) + float64(s.parsed.WeightedSize()) })
}

// Close stops the background work, and waits for it.
func (s *Service) Close() {
	s.spawning.Lock()
	s.cancel()
	s.spawning.Unlock()
	s.running.Wait()
}

func (s *Service) spawn(work func()) {
	s.spawning.Lock()
	defer s.spawning.Unlock()
	if s.ctx.Err() == nil {
		s.running.Go(work)
	}
}

// SetStorage applies storage quotas from here on.
func (s *Service) SetStorage(storage statelog.Storage) { s.storage.Set(storage) }

// SetGate has every change but Mirror and Merge refused with the function's error. It must not block.
func (s *Service) SetGate(gate func(*tenancy.Namespace) error) { s.gate.Store(&gate) }

// writable goes by the namespace as it is by now, since a request may have waited through a switch-over.
func (s *Service) writable(id tenancy.NamespaceID) error {
	n, err := s.namespaceOf(id)
	switch gate := s.gate.Load(); {
	case err != nil:
	case n.Attachment.ReadOnly:
		err = cluster.ErrReadOnly
	case gate != nil:
		err = (*gate)(n)
	}
	if err != nil {
		return Refuse(CodeNotPermitted, "schemas cannot be changed here: %v", err)
	}
	return nil
}

// Enter waits until the tenant has room for another request, which bounds the memory of their bodies.
func (s *Service) Enter(ctx context.Context, n *tenancy.Namespace) (leave func(), err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if leave, err = s.requests.take(ctx, n.Tenant); err != nil {
		return nil, Refuse(CodeTimeout, "tenant %s has %d registry requests at work on this node already: try again", n.Tenant, maxRequests)
	}
	return leave, nil
}

// work runs one parse or comparison. A tenant has only one in the queue for the workers, so tenants take turns.
func (s *Service) work(ctx context.Context, n *tenancy.Namespace, do func()) error {
	end, err := s.working.take(ctx, n.Tenant)
	if err == nil {
		defer end()
		err = acquire(ctx, s.workers)
	}
	if err != nil {
		return fmt.Errorf("%w: the tenant's schemas take too long to parse and compare", ErrUnavailable)
	}
	defer func() { <-s.workers }()
	do()
	return nil
}

// clock is monotonic, and fits an atomic.Int64.
func (s *Service) clock() int64 { return int64(time.Since(s.started)) }

// acquire takes a place in a channel, which receiving from it gives back.
func acquire(ctx context.Context, places chan struct{}) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case places <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// turns lets a number of goroutines at a time work on each key, in the order of their coming.
type turns[Key comparable] struct {
	places int

	mu    sync.Mutex
	lines map[Key]*line
}

type line struct {
	places chan struct{}
	users  int // Those at work, and those that wait.
}

func (t *turns[Key]) take(ctx context.Context, key Key) (end func(), err error) {
	t.mu.Lock()
	l := t.lines[key]
	if l == nil {
		if t.lines == nil {
			t.lines = map[Key]*line{}
		}
		l = &line{places: make(chan struct{}, t.places)}
		t.lines[key] = l
	}
	l.users++
	t.mu.Unlock()
	leave := func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if l.users--; l.users == 0 {
			delete(t.lines, key)
		}
	}
	if err := acquire(ctx, l.places); err != nil {
		leave()
		return nil, err
	}
	return func() {
		<-l.places
		leave()
	}, nil
}
