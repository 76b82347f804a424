package partition

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"
	"golang.org/x/time/rate"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/peer"
	"github.com/terrace/terrace/ledgers"
	"github.com/terrace/terrace/offload"
	"github.com/terrace/terrace/tenancy"
)

const (
	defaultMemoryBytes = 64 << 20
	// maxReaders bounds the sealed ledgers whose records are kept in memory.
	maxReaders = 8192
	// Trouble tends to hit every partition at once, so its log lines are rationed.
	troubleLogEvery = time.Second
	troubleLogBurst = 10
)

// Options configures a Manager.
type Options struct {
	Store   meta.Store
	Cluster *cluster.Cluster
	Tenancy *tenancy.Registry
	Ledgers *ledgers.Client
	Offload *offload.Service
	// Peers and Caller connect this broker to the others. A lone broker needs neither.
	Peers  *peer.Server
	Caller *peer.Caller
	// TailBytes bounds the tail cache, and PendingBytes the appends that await the bookies.
	TailBytes, PendingBytes int64
	// CompactionBytes bounds the key maps of compaction.
	CompactionBytes int64
	Log             zerolog.Logger
	Metrics         prometheus.Registerer
}

// Manager holds the partitions that this broker owns, and keeps them in line with their policies.
type Manager struct {
	store   meta.Store
	cluster *cluster.Cluster
	tenancy *tenancy.Registry
	ledgers *ledgers.Client
	offload *offload.Service
	remote  *Remote
	log     zerolog.Logger
	metrics metrics

	ctx        context.Context
	cancel     context.CancelFunc
	goroutines sync.WaitGroup

	partitions      table
	version         atomic.Uint64 // Rises after each change of partitions, or of a topic.
	agendas         struct{ chain, archive, compaction agenda }
	tails           tailCache
	readers         *otter.Cache[ledgers.ID, *ledgers.Reader]
	aborts          *otter.Cache[ledgers.ID, []AbortedTxn] // Of sealed ledgers.
	paces           *otter.Cache[tenancy.NamespaceID, *pace]
	volumes         volumes
	pendingBytes    atomic.Int64
	maxPendingBytes int64
	maxObjectBytes  atomic.Int64 // Tests lower it.
	mergeAtOnce     atomic.Bool  // Tests set it.
	troubleLog      *rate.Limiter
	compactionRate  *rate.Limiter
	keyMapBytes     int64

	mu       sync.Mutex // Orders changes to partitions. It is taken before any partition's lock.
	topics   map[cluster.TopicID]*topicSettings
	adopters map[string]func(cluster.PartitionID, *Partition) // By topic name.
	// pendingByNamespace is what the topics' namespacePending point to.
	pendingByNamespace map[tenancy.NamespaceID]*pendingBytes
}

// NewManager returns a manager with no partitions. The cluster hands them over through Hooks.
func NewManager(options Options) *Manager {
	m := &Manager{
		store: options.Store, cluster: options.Cluster, tenancy: options.Tenancy,
		ledgers: options.Ledgers, offload: options.Offload, log: options.Log,
		tails:   tailCache{budgetBytes: orDefault(options.TailBytes), due: make(chan struct{}, 1)},
		readers: otter.Must(&otter.Options[ledgers.ID, *ledgers.Reader]{MaximumSize: maxReaders}),
		aborts: otter.Must(&otter.Options[ledgers.ID, []AbortedTxn]{
			MaximumWeight: maxCachedAborts, Weigher: func(_ ledgers.ID, aborted []AbortedTxn) uint32 { return uint32(len(aborted)) },
		}),
		maxPendingBytes: orDefault(options.PendingBytes),
		troubleLog:      rate.NewLimiter(rate.Every(troubleLogEvery), troubleLogBurst),
		compactionRate:  rate.NewLimiter(compactionBytesPerSecond, compactionBurstBytes),
		keyMapBytes:     orDefault(options.CompactionBytes) / int64(compactionCrew.total),
		paces:           newPaces(),
		topics:          make(map[cluster.TopicID]*topicSettings),

		pendingByNamespace: make(map[tenancy.NamespaceID]*pendingBytes),
	}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	m.maxObjectBytes.Store(offload.MaxSegmentBytes)
	m.metrics = newMetrics(options.Metrics, m)
	m.remote = &Remote{store: m.store, cluster: m.cluster, caller: options.Caller, local: m}
	if options.Peers != nil {
		m.serve(options.Peers)
	}
	m.goroutines.Go(func() { m.tails.run(m.ctx) })
	m.goroutines.Go(func() { m.runChores("chain", chainWorkers, &m.agendas.chain, chainChore, (*Partition).tendChain) })
	m.goroutines.Go(func() {
		m.runFairly("archive", archiveCrew, &m.agendas.archive, archiveChore, (*Partition).tendArchive)
	})
	m.goroutines.Go(func() {
		m.runFairly("compaction", compactionCrew, &m.agendas.compaction, compactionChore, (*Partition).tendCompaction)
	})
	m.goroutines.Go(func() { m.every(patrolEvery, new(patroller{manager: m}).patrol) })
	m.goroutines.Go(func() { m.every(volumesEvery, m.weighNamespaces) })
	m.goroutines.Go(m.sweepStores)
	return m
}

func orDefault(bytes int64) int64 {
	if bytes <= 0 {
		return defaultMemoryBytes
	}
	return max(bytes, tailSweeps)
}

// Hooks returns what the cluster is to call as partitions come and go.
func (m *Manager) Hooks() cluster.Hooks {
	return cluster.Hooks{Owned: m.owned, Released: m.released, TopicChanged: m.topicChanged, Traffic: m.takeTraffic}
}

// Remote reaches the partitions of every broker.
func (m *Manager) Remote() *Remote { return m.remote }

// Version rises whenever this broker's partitions, or their settings, may have changed.
func (m *Manager) Version() uint64 { return m.version.Load() + m.tenancy.Version() }

// Lookup finds a partition that this broker owns, which may still be loading. It never blocks.
func (m *Manager) Lookup(id cluster.PartitionID) (*Partition, error) {
	p := m.partitions.get(id)
	if p == nil || p.doomed || p.ctx.Err() != nil || !m.store.Available() && !p.isLoaded() {
		return nil, ErrNotOwner
	}
	return p, nil
}

// Within lists this broker's partitions of a namespace's live topics.
func (m *Manager) Within(namespace tenancy.NamespaceID) (found []*Partition) {
	for _, topic := range m.cluster.Topics(namespace) {
		for index := range topic.Partitions {
			if p := m.partitions.get(cluster.PartitionID{Topic: topic.ID, Index: index}); p != nil {
				found = append(found, p)
			}
		}
	}
	return found
}

// Adopt tells a coordinator of every term that this broker has, or comes to have, of a partition of
// the internal topics of that name. The function must neither block nor call the manager.
func (m *Manager) Adopt(topic string, adopt func(cluster.PartitionID, *Partition)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.adopters == nil {
		m.adopters = map[string]func(cluster.PartitionID, *Partition){}
	}
	m.adopters[topic] = adopt
	for _, p := range m.partitions.where(nil) {
		if p.topic.topic.Load().Name == topic {
			m.announce(p)
		}
	}
}

// Close stops every partition. Open ledgers are left to the next owner, as after a crash.
func (m *Manager) Close() {
	m.mu.Lock()
	m.cancel()
	m.mu.Unlock()
	for _, p := range m.partitions.where(nil) {
		p.stop()
	}
	m.goroutines.Wait()
	m.readers.StopAllGoroutines()
	m.aborts.StopAllGoroutines()
	m.paces.StopAllGoroutines()
}

func (m *Manager) owned(id cluster.PartitionID, ownership cluster.Ownership) {
	m.released(id)
	topic, known := m.cluster.TopicByID(id.Topic)
	m.mu.Lock()
	defer m.mu.Unlock()
	if !known || m.ctx.Err() != nil {
		return
	}
	settings := m.topics[id.Topic]
	if settings == nil {
		if m.pendingByNamespace[topic.Namespace] == nil {
			m.pendingByNamespace[topic.Namespace] = new(pendingBytes)
		}
		settings = &topicSettings{tenancy: m.tenancy, namespacePending: m.pendingByNamespace[topic.Namespace]}
		settings.topic.Store(topic)
		m.topics[id.Topic] = settings
	}
	settings.owned++
	m.install(m.newPartition(id, ownership, settings))
	m.metrics.owned.Inc()
}

func (m *Manager) released(id cluster.PartitionID) {
	m.mu.Lock()
	p := m.partitions.get(id)
	if p != nil {
		// From here on it starts no goroutine that Close would not know of.
		p.mu.Lock()
		p.cancel()
		p.mu.Unlock()
		m.partitions.remove(id)
		m.version.Add(1)
		m.metrics.owned.Dec()
		if p.topic.owned--; p.topic.owned == 0 {
			delete(m.topics, id.Topic)
		}
	}
	m.mu.Unlock()
	if p != nil {
		p.stop()
	}
}

func (m *Manager) topicChanged(topic *cluster.Topic) {
	m.mu.Lock()
	settings := m.topics[topic.ID]
	if settings != nil {
		settings.topic.Store(topic)
		m.version.Add(1)
	}
	m.mu.Unlock()
	if settings == nil || !topic.Deleted {
		return
	}
	for index := range topic.Partitions {
		if p := m.partitions.get(cluster.PartitionID{Topic: topic.ID, Index: index}); p != nil && !p.doomed {
			p.reload(cluster.ErrUnknownTopic)
		}
	}
}

// replace gives a stopped partition a successor, unless it has one or has been released.
func (m *Manager) replace(old *Partition) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ctx.Err() != nil || m.partitions.get(old.id) != old {
		return false
	}
	m.install(m.newPartition(old.id, old.ownership, old.topic))
	return true
}

// install begins a term. The caller holds mu.
func (m *Manager) install(p *Partition) {
	m.partitions.put(p)
	m.version.Add(1)
	m.announce(p)
}

func (m *Manager) announce(p *Partition) {
	if topic := p.topic.topic.Load(); topic.Internal && !p.doomed && m.adopters[topic.Name] != nil {
		m.adopters[topic.Name](p.id, p)
	}
}

// troubled starts a warning about a partition, unless too many have just been logged.
func (m *Manager) troubled(p *Partition) *zerolog.Event {
	if !m.troubleLog.Allow() {
		return nil
	}
	return p.log(zerolog.WarnLevel)
}
