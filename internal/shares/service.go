package shares

import (
	"cmp"
	"context"
	"fmt"
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/cluster/detour"
	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/peer"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/internal/statelog"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/groupconfig"
	"github.com/terrace/terrace/tenancy/quota"
)

// Options configure a Service.
type Options struct {
	Cluster    *cluster.Cluster
	Partitions *partition.Manager
	Groups     *groups.Service       // Needed to restore and to follow start offsets.
	Configs    *groupconfig.Registry // Nil gives every group the defaults.
	Quotas     *quota.Service        // Nil holds dead letters to no rate.
	Peers      *peer.Server
	Caller     cluster.Caller
	// CheckSchemas, if set, holds a batch of dead letters to its topic's schemas.validate.
	CheckSchemas func(ctx context.Context, topic *partition.Settings, batch recordbatch.Batch) error
	// MemoryBytes bounds what the queues know of their unfinished records. Zero means 64 MiB.
	MemoryBytes int64
	Log         zerolog.Logger
	Metrics     prometheus.Registerer
}

// Storage is how a namespace's storage quotas bear on its share groups.
type Storage interface {
	statelog.Storage
	// AdmitDeadLetters decides on a batch before it has offsets.
	AdmitDeadLetters(namespace *tenancy.Namespace, bytes int) error
}

// Service is a broker's part in the share groups of all namespaces.
type Service struct {
	options  Options
	topic    statelog.Topic
	troubles zerolog.Logger
	metrics  *metrics
	seed     maphash.Seed // For keys.
	began    time.Time
	postmen  chan struct{}
	router   *detour.Router

	parcels    sync.Map // The batches, by their parcels' IDs.
	collecting chan struct{}

	logQuotas statelog.Quotas
	storage   atomic.Pointer[Storage]
	// records counts the unfinished ones of all queues, which are not to pass mostRecords.
	records     atomic.Int64
	mostRecords int64

	ctx     context.Context
	cancel  context.CancelCauseFunc
	running sync.WaitGroup

	mu     sync.RWMutex // Never held together with a queue's or a shard's.
	shards map[cluster.PartitionID]*shard
	homes  map[tenancy.NamespaceID]*home
}

// A home is a namespace's queues on this broker. It lasts while it has any.
type home struct {
	queues  map[queueKey]*queue
	users   int // The queues, and stopped ones that have yet to leave. The service's mu guards both.
	records atomic.Int64
	postmen chan struct{}
}

type queueKey struct {
	group     string
	partition cluster.PartitionID
}

// New returns a service. It replays each partition of the state as soon as the broker owns it.
func New(options Options) *Service {
	s := &Service{
		options:  options,
		topic:    statelog.Topic{Catalogue: options.Cluster, Name: cluster.ShareStateTopic, Partitions: logPartitions},
		troubles: options.Log.Sample(&zerolog.BurstSampler{Burst: 10, Period: time.Minute}),
		seed:     maphash.MakeSeed(), began: time.Now(), postmen: make(chan struct{}, brokerPostmen), collecting: make(chan struct{}, 1),
		mostRecords: cmp.Or(options.MemoryBytes, defaultMemoryBytes) / recordBytes,
		shards:      map[cluster.PartitionID]*shard{}, homes: map[tenancy.NamespaceID]*home{},
	}
	s.ctx, s.cancel = context.WithCancelCause(context.Background())
	s.metrics = newMetrics(options.Metrics, s)
	s.offerMethods()
	options.Partitions.Adopt(cluster.ShareStateTopic, s.openShard)
	s.running.Go(s.tend)
	return s
}

// Close ends every queue as a crash would, and waits for its goroutines.
func (s *Service) Close() {
	s.mu.Lock()
	s.cancel(partition.ErrNotOwner)
	s.mu.Unlock()
	s.running.Wait()
	s.router.Close()
}

// SetStorage applies storage quotas from here on.
func (s *Service) SetStorage(storage Storage) {
	s.logQuotas.Set(storage)
	s.storage.Store(&storage)
}

// LockDuration is how long a group's members have to acknowledge a record.
func (s *Service) LockDuration(m Member) time.Duration {
	return s.options.Configs.Of(m.Namespace, m.Group).LockDuration
}

// nowMs does not follow the system's clock when that jumps.
func (s *Service) nowMs() int64 { return s.began.Add(time.Since(s.began)).UnixMilli() }

// queue returns a queue that has not stopped, or nil.
func (s *Service) queue(namespace tenancy.NamespaceID, key queueKey) *queue {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if h := s.homes[namespace]; h != nil && h.queues[key] != nil && h.queues[key].ctx.Err() == nil {
		return h.queues[key]
	}
	return nil
}

// openQueue starts a queue with its first handles, and reports false if there is one already.
func (s *Service) openQueue(key queueKey, source *partition.Partition, handles ...*Handle) (opened bool, err error) {
	settings := source.Settings()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return false, partition.ErrNotOwner
	}
	h := s.homes[settings.Topic.Namespace]
	if h == nil {
		h = &home{queues: map[queueKey]*queue{}, postmen: make(chan struct{}, namespacePostmen)}
		s.homes[settings.Topic.Namespace] = h
	}
	if q := h.queues[key]; q != nil && q.ctx.Err() == nil {
		return false, nil
	}
	if h.users >= maxQueues {
		return false, fmt.Errorf("%w: a namespace's share groups may read %d partitions on one broker", ErrFull, maxQueues)
	}
	q := &queue{service: s, home: h, namespace: settings.Topic.Namespace, queueKey: key, source: source, prodded: make(chan struct{}, 1)}
	q.ctx, q.cancel = context.WithCancelCause(s.ctx)
	for _, handle := range handles {
		handle.queue = q
	}
	q.handles.Store(&handles)
	h.queues[key] = q
	h.users++
	s.metrics.queues.Inc()
	s.running.Go(q.run)
	return true, nil
}

func (s *Service) forgetQueue(q *queue) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if q.home.queues[q.queueKey] == q {
		delete(q.home.queues, q.queueKey)
	}
	if q.home.users--; q.home.users == 0 {
		delete(s.homes, q.namespace)
	}
	s.metrics.queues.Dec()
}

// spareRecords is how many more unfinished records a namespace may have. It gets up to three quarters
// of what the others leave.
func (s *Service) spareRecords(h *home) int64 {
	own := h.records.Load()
	return (s.mostRecords-s.records.Load()+own)/4*3 - own
}

// HasState reports whether any share group of a namespace has had state, as far as the cache knows.
func (s *Service) HasState(namespace tenancy.NamespaceID) bool {
	_, found := s.options.Cluster.Topic(namespace, cluster.ShareStateTopic)
	return found
}
