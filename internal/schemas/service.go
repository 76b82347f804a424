package schemas

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"
	"github.com/prometheus/client_golang/prometheus"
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
	// MemoryBytes is for copies of registries and parsed schemas, half each. Zero means 64 MiB.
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
	notice   atomic.Pointer[func(context.Context, tenancy.NamespaceID)]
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
	requests  turns[string] // By tenant.
	working   *pool         // Parses and comparisons.
	costly    *pool         // Checks of payloads that take much time or memory.
}

// New starts a service. It does nothing for a namespace until that is used.
func New(options Options) *Service {
	half := max(1, runtime.GOMAXPROCS(0)/2)
	s := &Service{
		options: options, started: time.Now(), cacheBytes: cmp.Or(options.MemoryBytes, defaultMemoryBytes) / 2,
		topic:     statelog.Topic{Catalogue: options.Cluster, Name: cluster.SchemasTopic, Partitions: 1},
		troubles:  options.Log.Sample(&zerolog.BurstSampler{Burst: 5, Period: time.Minute}),
		appending: turns[*partition.Partition]{places: 1},
		requests:  turns[string]{places: maxRequests},
		working:   newPool(max(2, half), 1),
		costly:    newPool(2*half, half),
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.parsed = newParsedCache(s.cacheBytes)
	s.registerMetrics(options.Metrics)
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

// SetNotice has the function called after each change is durable, and before it is acknowledged.
func (s *Service) SetNotice(notice func(context.Context, tenancy.NamespaceID)) {
	s.notice.Store(&notice)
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

// work runs one parse or comparison.
func (s *Service) work(ctx context.Context, n *tenancy.Namespace, do func()) error {
	leave, err := s.working.enter(ctx, n.Tenant)
	if err != nil {
		return fmt.Errorf("%w: the tenant's schemas take too long to parse and compare", ErrUnavailable)
	}
	defer leave()
	do()
	return nil
}

// clock is monotonic, and fits an atomic.Int64.
func (s *Service) clock() int64 { return int64(time.Since(s.started)) }

func (s *Service) namespaceOf(id tenancy.NamespaceID) (*tenancy.Namespace, error) {
	n, found := s.options.Tenancy.Namespace(id)
	if !found || n.Deleted {
		return nil, fmt.Errorf("%w: it is deleted, or new to this node", cluster.ErrUnknownNamespace)
	}
	return n, nil
}
