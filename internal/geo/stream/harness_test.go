package stream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/cluster/clustertest"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/partition/partitiontest"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/tenancy"
)

type settings = map[string]string

// layout is what each cluster of a world has.
type layout struct {
	clusters    []string // The first is the primary.
	mode        tenancy.GeoMode
	brokers     int32
	partitions  int32
	policies    settings
	configs     settings
	oneWay      time.Duration
	memoryBytes int64
	prepare     func(*site) // Before its brokers start.
}

// A world is whole clusters on a fake clock, each with the topic orders in acme/prod.
type world struct {
	*testing.T
	layout
	sites   map[string]*site
	serving sync.WaitGroup
	term    int64

	mu   sync.Mutex        // Guards the cuts, and the sites' brokers and events.
	cuts map[[2]string]int // How often a link was cut or healed. It is odd while the link is cut.
}

type site struct {
	*partitiontest.Cluster
	world     *world
	name      string
	namespace tenancy.NamespaceID
	topic     *cluster.Topic
	brokers   map[cluster.NodeID]*broker
	events    []Event

	refusal   atomic.Pointer[error] // What the storage quotas answer.
	beforeCut atomic.Pointer[func() error]
	sentBytes atomic.Int64
	stall     atomic.Pointer[chan struct{}] // New streams send no batch until it is closed.
}

type broker struct {
	*partitiontest.Broker
	streams *Service
	kill    func()
}

func inWorld(t *testing.T, l layout, test func(*world)) {
	t.Helper()
	l.brokers, l.partitions = max(l.brokers, 1), max(l.partitions, 1)
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, layout: l, sites: map[string]*site{}, cuts: map[[2]string]int{}}
		t.Cleanup(w.serving.Wait)
		for _, name := range l.clusters {
			w.sites[name] = &site{Cluster: partitiontest.NewCluster(t, 1), world: w, name: name, brokers: map[cluster.NodeID]*broker{}}
		}
		for _, s := range w.all() {
			s.found()
		}
		for _, s := range w.all() {
			s.follow(l.clusters[0], "")
		}
		test(w)
	})
}

func (w *world) check(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) all() (sites []*site) {
	for _, name := range w.clusters {
		sites = append(sites, w.sites[name])
	}
	return sites
}

func (w *world) eventually(what string, holds func() bool) {
	w.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			for _, s := range w.all() {
				w.Logf("%s: %+v", s.name, s.statuses())
			}
			w.Fatalf("never so: %s", what)
		}
	}
}

// settle waits until every partition flows to every cluster that is to have it, and none is behind.
func (w *world) settle() {
	w.Helper()
	w.eventually("the clusters have caught up", func() bool {
		flowing := 0
		for _, s := range w.all() {
			for _, status := range s.statuses() {
				if flowing += status.Flowing; status.Records > 0 || status.Flowing < status.Partitions {
					return false
				}
			}
		}
		senders := 1
		if w.mode == tenancy.ActiveActive {
			senders = len(w.clusters)
		}
		return flowing == senders*(len(w.clusters)-1)*int(w.partitions)
	})
}

// cut silences a link in both directions. Its streams never carry another byte.
func (w *world) cut(a, b string, cut bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if link := [2]string{min(a, b), max(a, b)}; cut != (w.cuts[link]%2 == 1) {
		w.cuts[link]++
	}
}

func (w *world) isolate(name string, cut bool) {
	for _, other := range w.clusters {
		w.cut(name, other, cut)
	}
}

func (w *world) cutsOf(a, b string) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.cuts[[2]string{min(a, b), max(a, b)}]
}

// promote tells some clusters of a new term.
func (w *world) promote(primary string, told ...string) {
	w.term++
	for _, name := range told {
		w.sites[name].follow(primary, "")
	}
}

func (s *site) found() {
	w, ctx := s.world, s.world.Context()
	if w.prepare != nil {
		w.prepare(s)
	}
	for id := range w.brokers {
		s.start(id + 1)
	}
	b := s.brokers[1]
	w.check(b.Tenancy.CreateTenant(ctx, "acme", settings{tenancy.KeyGeoAllowed: "a,b,c"}))
	namespace, err := b.Tenancy.CreateNamespace(ctx, "acme/prod", settings{"offload.store": "local"})
	w.check(err)
	s.Sync()
	s.namespace = namespace.ID
	var lineage cluster.TopicID
	if first := w.sites[w.clusters[0]]; first != s && w.mode == tenancy.ActivePassive {
		lineage = first.topic.ID
	}
	s.createTopic(lineage)
}

func (s *site) createTopic(lineage cluster.TopicID) {
	w, b := s.world, s.any()
	w.check(b.Cluster.CreateCopy(w.Context(), s.namespace, "orders", lineage, cluster.Followed{Partitions: w.partitions, Configs: w.configs}))
	s.topic, _ = b.Cluster.Topic(s.namespace, "orders")
	w.check(b.Cluster.AwaitOwners(w.Context(), s.topic.ID))
}

// follow gives the namespace its role, in the world's term.
func (s *site) follow(primary, successor string) {
	w := s.world
	state := &tenancy.GeoState{Self: s.name, Successor: successor}
	state.Mode, state.Settings = w.mode, settings{tenancy.KeyGeoClusters: "a,b,c"}
	state.Joined = slices.DeleteFunc(slices.Clone(w.clusters), func(name string) bool { return name == s.name })
	for key, value := range w.policies {
		state.Settings[key] = value
	}
	if w.mode == tenancy.ActivePassive {
		state.Primary, state.Term = primary, tenancy.Term{Number: w.term + 1}
	}
	w.check(s.any().Tenancy.SetGeo(w.Context(), s.namespace, func(*tenancy.Namespace) (*tenancy.GeoState, error) { return state, nil }))
	s.Sync()
}

func (s *site) start(id cluster.NodeID) {
	b := &broker{Broker: s.AddBroker(clustertest.Broker(id))}
	b.streams = New(Options{
		Cluster: b.Cluster, Partitions: b.Partitions, Dial: s.dial, MemoryBytes: s.world.memoryBytes,
		Admit: func(*tenancy.Namespace, int) (time.Duration, error) {
			if refusal := s.refusal.Load(); refusal != nil {
				return time.Second, *refusal
			}
			return 0, nil
		},
		BeforeCut: func(context.Context, cluster.PartitionID, int64) error {
			if hook := s.beforeCut.Load(); hook != nil {
				return (*hook)()
			}
			return nil
		},
		Report: func(e Event) {
			s.world.mu.Lock()
			defer s.world.mu.Unlock()
			s.events = append(s.events, e)
		},
	})
	b.kill = sync.OnceFunc(func() {
		b.Kill()
		b.streams.Close()
	})
	s.world.Cleanup(b.kill)
	s.world.mu.Lock()
	defer s.world.mu.Unlock()
	s.brokers[id] = b
}

func (s *site) restart(id cluster.NodeID) {
	s.broker(id).kill()
	s.start(id)
}

func (s *site) broker(id cluster.NodeID) *broker {
	s.world.mu.Lock()
	defer s.world.mu.Unlock()
	return s.brokers[id]
}

func (s *site) any() *broker { return s.broker(1) }

func (s *site) reported() []Event {
	s.world.mu.Lock()
	defer s.world.mu.Unlock()
	return slices.Clone(s.events)
}

func (s *site) statuses() (all []Status) {
	for id := range s.world.brokers {
		all = append(all, s.broker(id+1).streams.Status(func(tenancy.NamespaceID) bool { return true })...)
	}
	return all
}

func (s *site) dial(_ context.Context, link Link, id cluster.NodeID) (io.ReadWriteCloser, error) {
	w, to := s.world, s.world.sites[link.Remote]
	cuts := w.cutsOf(s.name, to.name)
	if cuts%2 == 1 {
		return nil, errors.New("no route")
	}
	b := to.broker(max(id, 1))
	near, far := newPipe(w.oneWay, func() bool { return w.cutsOf(s.name, to.name) != cuts })
	near.written = &s.sentBytes
	w.serving.Go(func() { _ = b.streams.Serve(context.Background(), Link{to.namespace, s.name}, far) })
	if stall := s.stall.Load(); stall != nil {
		return stalledPipe{near, *stall}, nil
	}
	return near, nil
}

// at does something at a partition's owner, and again for as long as that is changing.
func (s *site) at(topic *cluster.Topic, index int32, do func(*partition.Partition) error) (err error) {
	s.world.Helper()
	id := cluster.PartitionID{Topic: topic.ID, Index: index}
	s.world.eventually(fmt.Sprintf("partition %d is served in %s", index, s.name), func() bool {
		owner, _ := s.any().Cluster.Owner(id)
		var p *partition.Partition
		if p, err = s.broker(max(owner.Broker, 1)).Partitions.Lookup(id); err == nil {
			if err = p.Ready(s.world.Context()); err == nil {
				err = do(p)
			}
		}
		return !errors.Is(err, partition.ErrNotOwner)
	})
	return err
}

func (s *site) must(index int32, do func(*partition.Partition) error) {
	s.world.Helper()
	s.world.check(s.at(s.topic, index, do))
}

func (s *site) offsets(index int32) (offsets partition.Offsets) {
	s.world.Helper()
	s.must(index, func(p *partition.Partition) (err error) {
		offsets, err = p.Offsets()
		return err
	})
	return offsets
}

func batchOf(options recordbatch.BuildOptions, values ...string) recordbatch.Batch {
	var records []recordbatch.Record
	for _, value := range values {
		records = append(records, recordbatch.Record{Timestamp: time.Now().UnixMilli(), Key: []byte(value), Value: []byte(value)})
	}
	return recordbatch.Build(records, options)
}

func (s *site) tryAppend(index int32, batch recordbatch.Batch) (offset int64, err error) {
	err = s.at(s.topic, index, func(p *partition.Partition) error {
		ctx := s.world.Context()
		var guard partition.TxnGuard
		if batch.IsTransactional() {
			if guard, _, err = p.TxnGuard(ctx, batch.ProducerID(), batch.ProducerEpoch()); err != nil {
				return err
			}
		}
		result, err := partition.Wait(ctx, func(done partition.AppendObserver) { p.AppendTxn(slices.Clone(batch), bookie.ClassNormal, guard, done) })
		offset = result.BaseOffset
		return err
	})
	return offset, err
}

func (s *site) append(index int32, batch recordbatch.Batch) int64 {
	s.world.Helper()
	offset, err := s.tryAppend(index, batch)
	s.world.check(err)
	return offset
}

// put appends a batch for each value to the first partition.
func (s *site) put(values ...string) {
	s.world.Helper()
	for _, value := range values {
		s.append(0, batchOf(recordbatch.BuildOptions{}, value))
	}
}

// set appends a key's value, or its tombstone for "", with a timestamp so long ago.
func (s *site) set(key, value string, ago time.Duration) {
	s.world.Helper()
	record := recordbatch.Record{Timestamp: time.Now().Add(-ago).UnixMilli(), Key: []byte(key)}
	if value != "" {
		record.Value = []byte(value)
	}
	s.append(0, recordbatch.Build([]recordbatch.Record{record}, recordbatch.BuildOptions{}))
}

func inTxn(producer int64, sequence int32, values ...string) recordbatch.Batch {
	return batchOf(recordbatch.BuildOptions{Transactional: true, Producer: &recordbatch.Producer{ID: producer, Sequence: sequence}}, values...)
}

func (s *site) endTxn(index int32, producer int64, commit bool) error {
	return s.at(s.topic, index, func(p *partition.Partition) error {
		_, err := partition.Wait(s.world.Context(), func(done partition.AppendObserver) {
			p.AppendMarker(partition.Marker{ProducerID: producer, Commit: commit}, false, done)
		})
		return err
	})
}

// offload seals all, and leaves what is stable to the bucket alone.
func (s *site) offload() {
	s.world.Helper()
	s.world.eventually("the topic is offloaded", func() bool {
		_, err := s.any().Partitions.Remote().Offload(s.world.Context(), s.topic, true)
		return err == nil
	})
}

// log is a partition as consumers see it.
type log struct {
	partition.Offsets
	batches   []recordbatch.Batch
	committed []recordbatch.Record
}

func (l log) values() (values []string) {
	for _, record := range l.committed {
		values = append(values, string(record.Value))
	}
	return values
}

func (s *site) read(index int32) log { return s.readTopic(s.topic, index) }

func (s *site) aside(index int32) []string {
	topic, found := s.any().Cluster.Topic(s.namespace, "orders.diverged")
	if !found {
		return nil
	}
	return s.readTopic(topic, index).values()
}

func (s *site) readTopic(topic *cluster.Topic, index int32) (l log) {
	s.world.Helper()
	var aborted []partition.AbortedTxn
	s.world.check(s.at(topic, index, func(p *partition.Partition) (err error) {
		l, aborted = log{}, nil
		l.Offsets, err = p.Offsets()
		for next := l.Start; err == nil && next < l.End; {
			var batches []recordbatch.Batch
			if batches, _, err = p.Read(s.world.Context(), next, partition.Limit{Bytes: 1 << 20, AtLeastOne: true, Aborted: &aborted}); err == nil {
				l.batches, next = append(l.batches, batches...), batches[len(batches)-1].LastOffset()+1
			}
		}
		return err
	}))
	for _, batch := range l.batches {
		if batch.IsControl() || slices.ContainsFunc(aborted, func(txn partition.AbortedTxn) bool {
			return batch.IsTransactional() && txn.ProducerID == batch.ProducerID() && txn.FirstOffset <= batch.BaseOffset() && batch.BaseOffset() < txn.LastOffset
		}) {
			continue
		}
		for record, err := range batch.Records() {
			if s.world.check(err); l.Start <= record.Offset && record.Offset < l.LastStable {
				l.committed = append(l.committed, record)
			}
		}
	}
	return l
}

func (s *site) wantValues(want ...string) {
	s.world.Helper()
	if got := s.read(0).values(); !slices.Equal(got, want) {
		s.world.Errorf("%s has %q, want %q", s.name, got, want)
	}
}

// translate moves a consumer from one cluster's offset to another's.
func translate(from, to *site, index int32, offset int64) (translated int64, final bool) {
	var progress partition.Progress
	from.must(index, func(p *partition.Partition) (err error) {
		progress, err = p.Consumed(from.world.Context(), offset)
		return err
	})
	to.must(index, func(p *partition.Partition) (err error) {
		translated, final, err = p.Translate(to.world.Context(), progress)
		return err
	})
	return translated, final
}
