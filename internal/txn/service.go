package txn

import (
	"context"
	"fmt"
	"maps"
	"slices"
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
	"github.com/terrace/terrace/internal/statelog"
	"github.com/terrace/terrace/tenancy"
)

// Options configure a Service.
type Options struct {
	Cluster    *cluster.Cluster
	Partitions *partition.Manager
	Groups     *groups.Service
	Peers      *peer.Server
	Caller     cluster.Caller
	Log        zerolog.Logger
	Metrics    prometheus.Registerer
}

// Service is a broker's transaction coordinator, for all namespaces.
type Service struct {
	cluster       *cluster.Cluster
	partitions    *partition.Manager
	groups        *groups.Service
	topic         statelog.Topic
	log, troubles zerolog.Logger
	metrics       *metrics
	router        *detour.Router
	storage       statelog.Quotas
	running       sync.WaitGroup

	// generation goes out with markers, and senders judges those that come in.
	generation atomic.Int64
	senders    senders

	mu     sync.RWMutex
	shards map[cluster.PartitionID]*shard // Nil once closed.
}

// New returns a coordinator. It loads each partition as soon as the broker owns it, because
// transactions must end whether or not their producers return.
func New(options Options) *Service {
	s := &Service{
		cluster: options.Cluster, partitions: options.Partitions, groups: options.Groups,
		topic:    statelog.Topic{Catalogue: options.Cluster, Name: cluster.TransactionsTopic, Partitions: logPartitions},
		log:      options.Log,
		troubles: options.Log.Sample(&zerolog.BurstSampler{Burst: 5, Period: time.Minute}),
		metrics:  newMetrics(options.Metrics),
		senders:  senders{latest: map[cluster.NodeID]int64{}},
		shards:   map[cluster.PartitionID]*shard{},
	}
	s.generation.Store(time.Now().UnixNano())
	s.router = detour.New(detour.Options{
		Service: "txn", Methods: []string{methodEnlist, methodMarkers}, Timeout: callTimeout,
		Cluster: options.Cluster, Peers: options.Peers, Caller: options.Caller, Log: s.troubles,
	})
	peer.Handle(options.Peers, methodEnlist, s.serveEnlist)
	peer.Handle(options.Peers, methodMarkers, s.serveMarkers)
	options.Partitions.Adopt(cluster.TransactionsTopic, s.open)
	return s
}

// Close answers waiting requests with ErrNotCoordinator, and waits for its goroutines.
func (s *Service) Close() {
	s.mu.Lock()
	shards := slices.Collect(maps.Values(s.shards))
	s.shards = nil
	s.mu.Unlock()
	for _, sh := range shards {
		sh.stop()
	}
	s.running.Wait()
	s.router.Close()
	for _, sh := range shards {
		sh.partition.Unwatch(sh)
	}
}

// Find returns the broker that coordinates a transactional ID, or ErrNotAvailable. It makes the
// namespace's topic on first use.
func (s *Service) Find(ctx context.Context, namespace tenancy.NamespaceID, id string) (cluster.NodeID, error) {
	_, broker, err := s.topic.Find(ctx, namespace, id)
	if err != nil {
		s.troubles.Warn().Err(err).Uint64("namespace_id", uint64(namespace)).Msg("cannot find a transaction coordinator")
		return cluster.NoNode, fmt.Errorf("%w: %s", ErrNotAvailable, err.Error())
	}
	return broker, nil
}

// open begins a term. The shard of the term before has been told of its end, or is about to be.
func (s *Service) open(id cluster.PartitionID, owned *partition.Partition) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.shards == nil {
		return
	}
	sh := &shard{
		service: s, id: id, partition: owned, settings: owned.Settings, epoch: owned.Epoch(), namespace: owned.Settings().Topic.Namespace,
		log:    s.log.With().Stringer("partition", id).Logger(),
		loaded: make(chan struct{}), entries: map[string]*entry{},
	}
	sh.ctx, sh.cancel = context.WithCancel(context.Background())
	former := s.shards[id]
	s.shards[id] = sh
	s.running.Go(func() {
		if former != nil {
			former.stop()
		}
		s.generation.Add(1) // Markers of an earlier term may still be on their way.
		sh.load()
	})
}

func (s *Service) forget(sh *shard) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.shards[sh.id] == sh {
		delete(s.shards, sh.id)
	}
}

func checkID(id string) error {
	if id == "" || len(id) > maxIDBytes {
		return fmt.Errorf("%w: it has %d bytes, and may have from 1 to %d", ErrInvalidID, len(id), maxIDBytes)
	}
	return nil
}

// shardOf returns the shard of a transactional ID, once it has replayed its log.
func (s *Service) shardOf(ctx context.Context, namespace tenancy.NamespaceID, id string) (*shard, error) {
	if err := checkID(id); err != nil {
		return nil, err
	}
	topic, found := s.cluster.Topic(namespace, cluster.TransactionsTopic)
	if !found {
		return nil, ErrNotCoordinator
	}
	return s.loadedShard(ctx, statelog.PartitionOf(topic, id))
}

func (s *Service) loadedShard(ctx context.Context, id cluster.PartitionID) (*shard, error) {
	s.mu.RLock()
	sh := s.shards[id]
	s.mu.RUnlock()
	if sh == nil {
		return nil, ErrNotCoordinator
	}
	select {
	case <-sh.loaded:
		return sh, nil
	default:
	}
	select {
	case <-sh.loaded:
		return sh, nil
	case <-time.After(loadWait):
		return nil, ErrLoading
	case <-sh.ctx.Done():
	case <-ctx.Done():
	}
	return nil, ErrNotCoordinator
}
