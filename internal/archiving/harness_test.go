package archiving

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	parquetgo "github.com/parquet-go/parquet-go"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/cluster/clustertest"
	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/partition/partitiontest"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/internal/schemas"
	"github.com/terrace/terrace/internal/shares"
	"github.com/terrace/terrace/offload"
	"github.com/terrace/terrace/offload/archive"
	"github.com/terrace/terrace/offload/drivers/file"
	"github.com/terrace/terrace/offload/objectstore"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/groupconfig"
)

var (
	prod        = tenancy.Scope{Tenant: "acme", Namespace: "prod"}
	errInjected = errors.New("injected fault")
)

// site is a cluster whose local store is a directory that other sites may share.
type site struct {
	*testing.T
	*partitiontest.Cluster
	brokers []*broker
	scope   tenancy.Scope
	room    atomic.Int64 // In the local store.

	mu    sync.Mutex
	calls []string // Each call to the store, as "verb key".
	// fault may fail a call. A write that it fails has happened all the same.
	fault func(call string) error
}

type broker struct {
	*partitiontest.Broker
	groups  *groups.Service
	shares  *shares.Service
	service *Service
	kill    func()
}

func newSite(t *testing.T, dir string, brokers int) *site {
	s := &site{T: t, Cluster: partitiontest.NewCluster(t, 1), scope: prod}
	s.ArchiveDir = dir
	s.room.Store(tenancy.Unlimited)
	s.OpenDriver = func(context.Context, offload.StoreConfig) (objectstore.Driver, error) {
		return spy{file.New(dir), s}, nil
	}
	for id := range cluster.NodeID(brokers) {
		s.start(id + 1)
	}
	s.Sync()
	return s
}

func (s *site) start(id cluster.NodeID) {
	b := &broker{Broker: s.AddBroker(clustertest.Broker(id))}
	b.Offload.SetGuard(NewFence(b.Offload, b.Tenancy, b.Cluster.TopicByID, s.Identity.ClusterID).Check)
	groupConfigs, err := groupconfig.Open(s.Context(), groupconfig.Options{Store: b.Store, Tenancy: b.Tenancy})
	s.must(err)
	b.groups = groups.New(groups.Options{Cluster: b.Cluster, Partitions: b.Partitions, Tenancy: b.Tenancy, Configs: groupConfigs})
	b.shares = shares.New(shares.Options{Cluster: b.Cluster, Partitions: b.Partitions, Groups: b.groups, Peers: b.Node.Server, Caller: b.Node.Caller})
	b.groups.SetShareStates(b.shares)
	registry := schemas.New(schemas.Options{
		Tenancy: b.Tenancy, Cluster: b.Cluster, Partitions: b.Partitions, Peers: b.Node.Server, Caller: b.Node.Caller,
	})
	b.service = New(Options{
		Store: b.Store, Identity: s.Identity, Tenancy: b.Tenancy, Cluster: b.Cluster, Stores: b.Offload,
		Partitions: b.Partitions, Groups: b.groups, Shares: b.shares, Peers: b.Node.Server, Caller: b.Node.Caller, Schemas: registry,
		LocalRoom: func(tenancy.NamespaceID) int64 { return s.room.Load() },
	})
	b.kill = sync.OnceFunc(func() {
		b.service.Close()
		registry.Close()
		b.shares.Close()
		b.groups.Close()
		groupConfigs.Close()
		b.Kill()
		s.brokers = slices.DeleteFunc(s.brokers, func(other *broker) bool { return other == b })
	})
	s.Cleanup(b.kill)
	s.brokers = append(s.brokers, b)
}

type spy struct {
	objectstore.Driver
	site *site
}

func (d spy) note(verb, key string, err error) error {
	d.site.mu.Lock()
	defer d.site.mu.Unlock()
	d.site.calls = append(d.site.calls, verb+" "+key)
	if err == nil && d.site.fault != nil {
		return d.site.fault(verb + " " + key)
	}
	return err
}

func (d spy) Get(ctx context.Context, key string, offset, length int64) ([]byte, error) {
	data, err := d.Driver.Get(ctx, key, offset, length)
	return data, d.note("get", key, err)
}

func (d spy) List(ctx context.Context, prefix string) iter.Seq2[string, error] {
	if err := d.note("list", prefix, nil); err != nil {
		return func(yield func(string, error) bool) { yield("", err) }
	}
	return d.Driver.List(ctx, prefix)
}

// Put does not sync, which is most of what a write costs.
func (d spy) Put(_ context.Context, key string, data []byte) error {
	d.site.mu.Lock()
	path := filepath.Join(d.site.ArchiveDir, key)
	err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o750), os.WriteFile(path+".partial", data, 0o640), os.Rename(path+".partial", path))
	d.site.mu.Unlock()
	return d.note("put", key, err)
}

func (d spy) Begin(ctx context.Context, key string) (objectstore.Upload, error) {
	upload, err := d.Driver.Begin(ctx, key)
	return upload, d.note("put", key, err)
}

func (d spy) Delete(ctx context.Context, key string) error {
	return d.note("delete", key, d.Driver.Delete(ctx, key))
}

func (s *site) setFault(fault func(call string) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fault = fault
}

// takeCalls returns and forgets the calls so far that begin with one of some verbs.
func (s *site) takeCalls(verbs ...string) (found []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, call := range s.calls {
		if verb, _, _ := strings.Cut(call, " "); slices.Contains(verbs, verb) {
			found = append(found, call)
		}
	}
	s.calls = nil
	return found
}

func (s *site) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *site) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (s *site) any() *broker { return s.brokers[len(s.brokers)-1] }

func policies(pairs []string) map[string]string {
	set := map[string]string{}
	for _, pair := range pairs {
		key, value, _ := strings.Cut(pair, "=")
		set[key] = value
	}
	return set
}

func (s *site) createNamespace(pairs ...string) {
	s.Helper()
	s.must(s.any().Tenancy.CreateTenant(s.Context(), s.scope.Tenant, nil))
	_, err := s.any().Tenancy.CreateNamespace(s.Context(), s.scope.String(), policies(append(pairs, "offload.store=local")))
	s.must(err)
}

func (s *site) set(pairs ...string) {
	s.Helper()
	s.must(s.any().Tenancy.SetPolicies(s.Context(), s.scope, tenancy.Change{Set: policies(pairs)}))
}

func (s *site) namespace() *tenancy.Namespace {
	s.Helper()
	s.Sync()
	n, err := s.any().Tenancy.Lookup(s.scope.String())
	s.must(err)
	return n
}

func (s *site) createTopic(name string, partitions int32, configs ...string) {
	s.Helper()
	_, err := s.any().Cluster.CreateTopic(s.Context(), cluster.TopicSpec{
		Namespace: s.namespace().ID, Name: name, Partitions: partitions, Configs: policies(configs),
	})
	s.must(err)
}

func (s *site) topic(name string) *cluster.Topic {
	s.Helper()
	topic, found := s.any().Cluster.Topic(s.namespace().ID, name)
	if !found {
		s.Fatalf("there is no topic %s", name)
	}
	return topic
}

func (s *site) owner(id cluster.PartitionID) (*broker, *partition.Partition) {
	s.Helper()
	for range 100 {
		synctest.Wait()
		for _, b := range s.brokers {
			if p, err := b.Partitions.Lookup(id); err == nil && p.Ready(s.Context()) == nil {
				return b, p
			}
		}
		time.Sleep(200 * time.Millisecond)
	}
	s.Fatalf("nobody serves partition %s", id)
	return nil, nil
}

// first returns a topic's partition 0.
func (s *site) first(topic string) *partition.Partition {
	s.Helper()
	_, p := s.owner(cluster.PartitionID{Topic: s.topic(topic).ID})
	return p
}

// batchOf has a record for each word, whose key is its first letter. Each is a day older than the last.
func batchOf(words string, options recordbatch.BuildOptions) recordbatch.Batch {
	var records []recordbatch.Record
	for i, word := range strings.Fields(words) {
		records = append(records, recordbatch.Record{Timestamp: time.Now().AddDate(0, 0, -i).UnixMilli(), Key: []byte(word[:1]), Value: []byte(word)})
	}
	return recordbatch.Build(records, options)
}

func (s *site) produce(topic, words string) {
	s.Helper()
	_, err := s.first(topic).AppendWait(s.Context(), batchOf(words, recordbatch.BuildOptions{}), bookie.ClassNormal)
	s.must(err)
}

// begin writes a transaction's records, and returns the function that ends it.
func (s *site) begin(topic string, producer int64, words string) (end func(commit bool)) {
	s.Helper()
	p := s.first(topic)
	guard, _, err := p.TxnGuard(s.Context(), producer, 0)
	s.must(err)
	batch := batchOf(words, recordbatch.BuildOptions{Producer: &recordbatch.Producer{ID: producer}, Transactional: true})
	_, err = partition.Wait(s.Context(), func(done partition.AppendObserver) { p.AppendTxn(batch, bookie.ClassNormal, guard, done) })
	s.must(err)
	return func(commit bool) {
		_, err := partition.Wait(s.Context(), func(done partition.AppendObserver) {
			p.AppendMarker(partition.Marker{ProducerID: producer, Commit: commit}, false, done)
		})
		s.must(err)
	}
}

func (s *site) tryOffload(topic string) error {
	_, err := s.any().Partitions.Remote().Offload(s.Context(), s.topic(topic), true)
	return err
}

// offload does what `terrace offload run --free` does.
func (s *site) offload(topic string) {
	s.Helper()
	s.must(s.tryOffload(topic))
	s.must(s.any().service.Flush(s.Context(), s.namespace().ID))
}

func words(records iter.Seq2[archive.Record, error]) (string, error) {
	var all []string
	for record, err := range records {
		if err != nil {
			return "", err
		}
		all = append(all, fmt.Sprintf("%d:%s", record.Offset, record.Value))
	}
	return strings.Join(all, " "), nil
}

func (s *site) consume(topic string) (string, error) {
	p := s.first(topic)
	offsets, err := p.Offsets()
	s.must(err)
	return words(committed(s.Context(), p)(offsets.Start, offsets.LastStable))
}

func (s *site) wantConsumed(topic, want string) {
	s.Helper()
	if got, err := s.consume(topic); err != nil || got != want {
		s.Fatalf("a consumer of %s gets %q, %v; want %q", topic, got, err, want)
	}
}

func (s *site) wantArchived(topic, want string) {
	s.Helper()
	reader := archive.NewReader(file.New(s.ArchiveDir))
	partitions, err := reader.List(s.Context(), "acme/prod/"+topic)
	s.must(err)
	if got, err := words(reader.Records(s.Context(), partitions[0], archive.Filter{})); err != nil || got != want {
		s.Fatalf("the archive of %s has %q, %v; want %q", topic, got, err, want)
	}
}

// parquet returns the rows of every file that a glob finds, duplicates included, by offset.
func (s *site) parquet(topic string) string {
	s.Helper()
	type row struct {
		Offset int64  `parquet:"offset"`
		Value  []byte `parquet:"value,optional"`
	}
	paths, err := filepath.Glob(filepath.Join(s.ArchiveDir, "acme/prod/parquet", topic, "*/*.parquet"))
	s.must(err)
	var rows []row
	for _, path := range paths {
		data, err := os.ReadFile(path)
		s.must(err)
		more, err := parquetgo.Read[row](bytes.NewReader(data), int64(len(data)))
		s.must(err)
		rows = append(rows, more...)
	}
	slices.SortFunc(rows, func(a, b row) int { return int(a.Offset - b.Offset) })
	var all []string
	for _, r := range rows {
		all = append(all, fmt.Sprintf("%d:%s", r.Offset, r.Value))
	}
	return strings.Join(all, " ")
}

func (s *site) wantParquet(topic, want string) {
	s.Helper()
	if got := s.parquet(topic); got != want {
		s.Fatalf("the Parquet files of %s have %q, want %q", topic, got, want)
	}
}

// objects lists the store's keys that contain some text.
func (s *site) objects(containing string) (keys []string) {
	s.Helper()
	for key, err := range file.New(s.ArchiveDir).List(s.Context(), "") {
		if !errors.Is(err, fs.ErrNotExist) {
			s.must(err)
		}
		if err == nil && strings.Contains(key, containing) {
			keys = append(keys, key)
		}
	}
	return keys
}

func (s *site) coordinator(group string) *groups.Service {
	s.Helper()
	id, err := s.any().groups.Find(s.Context(), s.namespace().ID, group)
	s.must(err)
	s.Sync()
	return s.brokers[slices.IndexFunc(s.brokers, func(b *broker) bool { return b.Cluster.Self().ID == id })].groups
}

func (s *site) commit(group, topic string, offset groups.Offset) {
	s.Helper()
	s.must(s.coordinator(group).Commit(s.Context(), s.namespace().ID, group, groups.CommitRequest{
		Generation: groups.NoGeneration, Offsets: groups.Offsets{{Topic: s.topic(topic).ID}: offset},
	}))
}

func (s *site) wantCommitted(group, topic string, want groups.Offset) {
	s.Helper()
	offsets, err := s.coordinator(group).FetchAll(s.Context(), s.namespace().ID, group)
	s.must(err)
	got := offsets[cluster.PartitionID{Topic: s.topic(topic).ID}]
	if got.TimeMs = 0; got != want {
		s.Fatalf("group %q is at %+v, want %+v", group, got, want)
	}
}

func (s *site) tryRestore(request Request) (Restored, error) {
	request.Store, request.From, request.To = offload.LocalStore, prod, s.scope
	return s.any().service.Restore(s.Context(), request)
}

func (s *site) restore(request Request) Restored {
	s.Helper()
	restored, err := s.tryRestore(request)
	s.must(err)
	return restored
}

func (s *site) wantRefusal(request Request, phrase string) {
	s.Helper()
	if _, err := s.tryRestore(request); !errors.Is(err, ErrRefused) || !strings.Contains(err.Error(), phrase) {
		s.Fatalf("got %v, want a refusal with %q", err, phrase)
	}
}

// inBubble gives a test a cluster with the namespace acme/prod, which offloads, and its topic orders.
func inBubble(t *testing.T, brokers int, pairs []string, test func(*site)) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, filepath.Join(t.TempDir(), "archive"), brokers)
		s.createNamespace(pairs...)
		s.createTopic("orders", 1)
		test(s)
	})
}
