// Package stream moves records between clusters. The owner of a partition pushes them to the owner
// of its namesake in each other cluster, and all partitions of a namespace between two brokers
// share one stream.
//
// The package keeps nothing durable. A receiver acknowledges a batch once an ack quorum has it, and
// that batch's own entry says where it came from, so after any failure the receiver tells where to
// go on. What is sent where follows from each topic's settings. Everything exported is safe for
// concurrent use.
package stream

import (
	"cmp"
	"context"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/rs/zerolog"
	"golang.org/x/sync/semaphore"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/tenancy"
)

const (
	// reconcileEvery is how soon a new partition, or a change of settings, is acted on.
	reconcileEvery = 50 * time.Millisecond
	// reconcileShare keeps a broker with very many partitions, which keep changing, from looking at them all the time.
	reconcileShare = 20
	measureEvery   = time.Second
	// defaultMemoryBytes is twice a window, since one namespace may take half.
	defaultMemoryBytes = 2 * windowBytes
	// maxCuts bounds the tails that a broker sets aside at a time.
	maxCuts = 4
)

// Link is one of this cluster's namespaces, and another cluster that has it.
type Link struct {
	Namespace tenancy.NamespaceID
	Remote    string
}

// Options configure a Service. The first three are required.
type Options struct {
	Cluster    *cluster.Cluster
	Partitions *partition.Manager
	// Dial returns a stream that a broker of the remote, or any for cluster.NoNode, hands to Serve.
	// The context bounds only the call. Closing the stream must end its reads and writes. The
	// stream holds its writes to geo.rate.
	Dial func(ctx context.Context, link Link, broker cluster.NodeID) (io.ReadWriteCloser, error)
	// Admit applies the receiving namespace's storage quotas, as usage.Guard does.
	Admit func(namespace *tenancy.Namespace, bytes int) (throttle time.Duration, err error)
	// BeforeCut is called, again if it fails, before a copy is cut back to an offset, and once more after.
	BeforeCut func(ctx context.Context, id cluster.PartitionID, offset int64) error
	// Report must not block. After a failure it may hear of an event again.
	Report func(Event)
	// MemoryBytes bounds the received batches that await the bookies.
	MemoryBytes int64
	Log         zerolog.Logger
	Metrics     prometheus.Registerer
}

// EventKind says what has happened to records.
type EventKind string

// The kinds of event.
const (
	Gap      EventKind = "gap"       // Retention dropped them here before the remote had them.
	SetAside EventKind = "set-aside" // They were here and the primary lacks them, so they went to AsideTopic.
)

// Event concerns a partition's offsets in [From, To).
type Event struct {
	Kind EventKind
	Link
	Topic      string
	Partition  int32
	From, To   int64
	Records    int64 // Of a gap, this counts offsets.
	AsideTopic string
	Time       time.Time
}

// Service is one broker's ends of all streams.
type Service struct {
	options  Options
	troubles zerolog.Logger
	ctx      context.Context
	cancel   context.CancelFunc
	running  sync.WaitGroup
	memory   *semaphore.Weighted
	cuts     chan struct{}

	batchBytes, records *prometheus.CounterVec

	mu      sync.Mutex // It is taken before any link's.
	links   map[Link]*link
	reads   map[string]chan struct{} // By remote.
	budgets map[tenancy.NamespaceID]*budget
}

// New starts to send whatever this broker's partitions have for other clusters.
func New(options Options) *Service {
	options.MemoryBytes = max(cmp.Or(options.MemoryBytes, defaultMemoryBytes), 2)
	metrics := promauto.With(options.Metrics)
	s := &Service{
		options: options, troubles: options.Log.Sample(&zerolog.BurstSampler{Burst: 10, Period: time.Minute}),
		memory: semaphore.NewWeighted(options.MemoryBytes), cuts: make(chan struct{}, maxCuts),
		links: map[Link]*link{}, reads: map[string]chan struct{}{}, budgets: map[tenancy.NamespaceID]*budget{},
		batchBytes: metrics.NewCounterVec(prometheus.CounterOpts{
			Name: "terrace_geo_batch_bytes_total", Help: "Bytes of record batches sent to, or received from, another cluster.",
		}, []string{"remote", "direction"}),
		records: metrics.NewCounterVec(prometheus.CounterOpts{
			Name: "terrace_geo_unreplicated_records_total", Help: "Records that another cluster never got: lost to retention (gap), or set aside.",
		}, []string{"remote", "kind"}),
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.running.Go(s.run)
	return s
}

// Close ends every stream, those in Serve too, and waits for them.
func (s *Service) Close() {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.running.Wait()
}

func (s *Service) run() {
	ticker := time.NewTicker(reconcileEvery)
	defer ticker.Stop()
	defer s.reconcile(nil)
	var (
		seen                uint64
		measured, restUntil time.Time
	)
	for {
		select {
		case <-ticker.C:
		case <-s.ctx.Done():
			return
		}
		if version := s.options.Partitions.Version(); version != seen && !time.Now().Before(restUntil) {
			began := time.Now()
			s.reconcile(s.options.Partitions.Replicated())
			seen, restUntil = version, began.Add(min(reconcileShare*time.Since(began), measureEvery))
		}
		if time.Since(measured) >= measureEvery {
			measured = time.Now()
			s.tend()
		}
	}
}

// reconcile leaves a lane for each of these partitions and each remote that it sends to, and no other.
func (s *Service) reconcile(partitions []*partition.Partition) {
	wanted := map[Link][]*partition.Partition{}
	for _, p := range partitions {
		if settings := p.Settings(); settings.Role.Sends() {
			for _, remote := range settings.Remotes {
				key := Link{settings.Topic.Namespace, remote}
				wanted[key] = append(wanted[key], p)
			}
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, l := range s.links {
		if wanted[key] == nil {
			l.close()
			delete(s.links, key)
		}
	}
	for key, partitions := range wanted {
		if s.reads[key.Remote] == nil {
			s.reads[key.Remote] = make(chan struct{}, readsPerRemote)
		}
		if s.links[key] == nil {
			s.links[key] = newLink(s, key)
		}
		s.links[key].carry(partitions)
	}
}

func (s *Service) allLinks() []*link {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.links))
}

// tend does what the links do once a second. A copy may be promoted, so it keeps its tombstones
// until every other copy has them too: its link tells it of the slowest in the namespace.
func (s *Service) tend() {
	links := s.allLinks()
	own, slowest := make([]time.Time, len(links)), map[tenancy.NamespaceID]time.Time{}
	for i, l := range links {
		_, own[i] = l.measure()
		if at, known := slowest[l.Namespace]; !known || own[i].Before(at) {
			slowest[l.Namespace] = own[i]
		}
	}
	for i, l := range links {
		l.tend(own[i], slowest[l.Namespace])
	}
}

func (s *Service) report(e Event) {
	e.Time = time.Now()
	s.records.WithLabelValues(e.Remote, string(e.Kind)).Add(float64(e.Records))
	if s.options.Report != nil {
		s.options.Report(e)
	}
}

// Status is how far a remote is behind this broker's partitions of a namespace.
type Status struct {
	Link
	// Flowing counts those of the partitions that the remote is taking.
	Partitions, Flowing int
	Records, Bytes      int64
	Age                 time.Duration // Of the oldest record that the remote lacks.
	Problem             string        // One reason why a partition is not flowing, if any is known.
}

// Status measures the links of some namespaces. It does no I/O, and no work for partitions that are idle.
func (s *Service) Status(wanted func(tenancy.NamespaceID) bool) []Status {
	var all []Status
	for _, l := range s.allLinks() {
		if wanted(l.Namespace) {
			status, _ := l.measure()
			all = append(all, status)
		}
	}
	slices.SortFunc(all, func(a, b Status) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Remote, b.Remote))
	})
	return all
}

// Drained lists this broker's partitions that refuse writes, have no transaction open, and are
// whole on a remote's disks.
func (s *Service) Drained(ctx context.Context, key Link) ([]cluster.PartitionID, error) {
	if err := s.options.Cluster.Sync(ctx); err != nil { // So that a former owner vouches for none.
		return nil, err
	}
	s.mu.Lock()
	l := s.links[key]
	s.mu.Unlock()
	if l == nil {
		return nil, nil
	}
	return l.drained(), nil
}

// Received is what a copy has of one partition.
type Received struct {
	Topic     string
	Partition int32
	// SourceEnd is the primary's end as of Heard, or -1 if this broker has never heard it.
	End, SourceEnd int64
	Heard          time.Time
}

// Received lists this broker's copies in a namespace, in no set order.
func (s *Service) Received(namespace tenancy.NamespaceID) []Received {
	var all []Received
	for _, p := range s.options.Partitions.Within(namespace) {
		if settings := p.Settings(); settings.Role == partition.RoleCopy {
			r := Received{Topic: settings.Topic.Name, Partition: p.ID().Index}
			r.End, r.SourceEnd, r.Heard = p.Copying()
			all = append(all, r)
		}
	}
	return all
}

func sleep(ctx context.Context, pause time.Duration) error {
	if pause > 0 {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}
