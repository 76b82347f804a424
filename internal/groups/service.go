package groups

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/statelog"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/groupconfig"
	"github.com/terrace/terrace/tenancy/quota"
)

var (
	errEmptyGroupID = fmt.Errorf("%w: it is empty", ErrInvalidGroupID)
	errDeleting     = fmt.Errorf("%w: the group is being deleted", ErrNotAvailable)
)

// Options configure a Service.
type Options struct {
	Cluster    *cluster.Cluster
	Partitions *partition.Manager
	// Tenancy gives namespaces their names in the log.
	Tenancy *tenancy.Registry
	Log     zerolog.Logger
	Metrics prometheus.Registerer
	// Quotas holds namespaces to quota.groups. Nil does not.
	Quotas *quota.Service
	// Configs has the groups' configs. Nil gives all groups the defaults.
	Configs *groupconfig.Registry
	// HeartbeatInterval, if set, is what members are told in place of the default.
	HeartbeatInterval time.Duration
}

// A catalogue is what a Service needs of a cluster.Cluster.
type catalogue interface {
	statelog.Catalogue
	Topics(namespace tenancy.NamespaceID) []*cluster.Topic
	TopicByID(id cluster.TopicID) (*cluster.Topic, bool)
	Sync(ctx context.Context) error
}

// Service is a broker's group coordinator, for all namespaces.
type Service struct {
	catalogue     catalogue
	lookup        func(cluster.PartitionID) (statelog.Log, error)
	tenancy       *tenancy.Registry
	log, refusals zerolog.Logger
	metrics       *metrics
	quotas        *quota.Service
	configs       *groupconfig.Registry
	shareStates   ShareStates
	storage       statelog.Quotas
	running       sync.WaitGroup

	heartbeatInterval time.Duration

	mu     sync.RWMutex
	shards map[cluster.PartitionID]*shard // Nil once closed.
}

// New returns a coordinator. It loads a partition when one of its groups is first asked for.
func New(options Options) *Service {
	return newService(options, options.Cluster, func(id cluster.PartitionID) (statelog.Log, error) {
		return options.Partitions.Lookup(id)
	})
}

func newService(options Options, catalogue catalogue, lookup func(cluster.PartitionID) (statelog.Log, error)) *Service {
	return &Service{
		catalogue: catalogue, lookup: lookup, tenancy: options.Tenancy,
		log:      options.Log,
		refusals: options.Log.Sample(&zerolog.BurstSampler{Burst: 5, Period: time.Minute}),
		metrics:  newMetrics(options.Metrics),
		quotas:   options.Quotas,
		shards:   map[cluster.PartitionID]*shard{},

		configs: options.Configs, shareStates: noShareStates{}, heartbeatInterval: options.HeartbeatInterval,
	}
}

// Close answers waiting requests with ErrNotCoordinator, and waits for its goroutines.
func (s *Service) Close() {
	s.mu.Lock()
	shards := slices.Collect(maps.Values(s.shards))
	s.shards = nil
	s.mu.Unlock()
	for _, sh := range shards {
		sh.stop(ErrNotCoordinator)
	}
	s.running.Wait()
	for _, sh := range shards {
		sh.partition.Unwatch(sh)
	}
}

// Find returns the broker that coordinates a group, or ErrNotAvailable. It makes the namespace's
// topic on first use.
func (s *Service) Find(ctx context.Context, namespace tenancy.NamespaceID, group string) (cluster.NodeID, error) {
	_, broker, err := s.find(ctx, namespace, group)
	return broker, err
}

func (s *Service) find(ctx context.Context, namespace tenancy.NamespaceID, group string) (cluster.PartitionID, cluster.NodeID, error) {
	id, broker, err := statelog.Topic{Catalogue: s.catalogue, Name: cluster.OffsetsTopic, Partitions: logPartitions}.Find(ctx, namespace, group)
	if err != nil {
		s.refusals.Warn().Err(err).Uint64("namespace_id", uint64(namespace)).Msg("cannot find a group coordinator")
		err = fmt.Errorf("%w: %s", ErrNotAvailable, err.Error())
	}
	return id, broker, err
}

// serve runs an event in a group's shard, and returns that shard unless there is an error.
func (s *Service) serve(ctx context.Context, namespace tenancy.NamespaceID, group string, event func(*shard) error) (*shard, error) {
	if len(group) > maxIDBytes {
		return nil, fmt.Errorf("%w: it has %d bytes, and the limit is %d", ErrInvalidGroupID, len(group), maxIDBytes)
	}
	topic, found := s.catalogue.Topic(namespace, cluster.OffsetsTopic)
	if !found {
		return nil, ErrNotCoordinator
	}
	sh, err := s.shard(namespace, statelog.PartitionOf(topic, group))
	if err != nil {
		return nil, err
	}
	return sh, sh.serve(ctx, func() error { return event(sh) })
}

// shard returns the shard of the partition as this broker owns it at the moment.
func (s *Service) shard(namespace tenancy.NamespaceID, id cluster.PartitionID) (*shard, error) {
	for {
		owned, err := s.lookup(id)
		if err != nil {
			return nil, ErrNotCoordinator
		}
		if _, err := owned.Offsets(); errors.Is(err, partition.ErrNotOwner) {
			return nil, ErrNotCoordinator
		}
		s.mu.RLock()
		sh := s.shards[id]
		s.mu.RUnlock()
		if sh == nil {
			if sh = s.openShard(namespace, id, owned); sh == nil {
				return nil, ErrNotCoordinator
			}
		}
		if sh.partition == owned {
			return sh, nil
		}
		// One of the two is of an earlier term, and the shard goes only once its own has ended.
		if sh.Changed(); sh.ctx.Err() == nil {
			return nil, ErrNotCoordinator
		}
	}
}

func (s *Service) openShard(namespace tenancy.NamespaceID, id cluster.PartitionID, owned statelog.Log) *shard {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.shards == nil || s.shards[id] != nil {
		return s.shards[id]
	}
	fields := s.log.With().Int32("partition", id.Index)
	if s.tenancy != nil {
		if named, found := s.tenancy.Namespace(namespace); found {
			fields = fields.Stringer("namespace", named)
		}
	}
	sh := &shard{
		service: s, namespace: namespace, id: id, partition: owned, log: fields.Logger(),
		loaded: make(chan struct{}), groups: map[string]*group{},
	}
	sh.ctx, sh.cancel = context.WithCancelCause(context.Background())
	s.shards[id] = sh
	s.running.Go(sh.load)
	return sh
}

func (s *Service) forget(sh *shard) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.shards[sh.id] == sh {
		delete(s.shards, sh.id)
	}
}
