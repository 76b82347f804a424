package groups

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/google/uuid"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/internal/statelog"
	"github.com/terrace/terrace/tenancy"
)

const testNamespace tenancy.NamespaceID = 1

// A world is a cluster of one broker, in which each namespace's topic has one partition.
type world struct {
	*testing.T
	*Service

	mu     sync.Mutex
	topics []*cluster.Topic
	terms  map[cluster.PartitionID]*term
	// gates hold up the calls that they name, until they are closed.
	gates       map[string]chan struct{}
	refuseCount int // So many appends get ErrUnavailable.
	etcdDown    bool
	failovers   int
}

// A term is a partition for as long as one ownership lasts.
type term struct {
	world    *world
	batches  []recordbatch.Batch
	end      int64
	done     chan struct{}
	watchers []partition.Watcher
}

func inWorld(t *testing.T, test func(w *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, terms: map[cluster.PartitionID]*term{}, gates: map[string]chan struct{}{}}
		w.Service = newService(Options{}, worldCatalogue{w}, func(id cluster.PartitionID) (statelog.Log, error) {
			w.mu.Lock()
			defer w.mu.Unlock()
			return w.terms[id], nil
		})
		defer w.Close()
		if _, err := w.Find(t.Context(), testNamespace, "g"); err != nil {
			t.Fatal(err)
		}
		test(w)
	})
}

func (w *world) locked(do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	do()
}

func (w *world) hold(call string) (release func()) {
	gate := make(chan struct{})
	w.locked(func() { w.gates[call] = gate })
	return func() { close(gate) }
}

func (w *world) logID() cluster.PartitionID {
	topic, _ := worldCatalogue{w}.Topic(testNamespace, cluster.OffsetsTopic)
	return cluster.PartitionID{Topic: topic.ID}
}

func (w *world) term() (current *term) {
	id := w.logID()
	w.locked(func() { current = w.terms[id] })
	return current
}

// failOver ends the term, and starts another with what was durable. By turns it finds all of
// that compacted, a part, or none.
func (w *world) failOver() {
	id, old := w.logID(), w.term()
	var watchers []partition.Watcher
	w.locked(func() {
		close(old.done)
		watchers = old.watchers
		compacted := compact(old.batches, len(old.batches)*(2-w.failovers%3)/2, w.failovers%2 == 0)
		w.failovers++
		w.terms[id] = &term{world: w, batches: compacted, end: old.end, done: make(chan struct{})}
	})
	for _, watcher := range watchers {
		watcher.Changed()
	}
}

func (w *world) newTopic() cluster.PartitionID {
	topic := &cluster.Topic{ID: uuid.New(), Namespace: testNamespace}
	w.locked(func() { w.topics = append(w.topics, topic) })
	return cluster.PartitionID{Topic: topic.ID}
}

func (w *world) deleteTopic(id cluster.PartitionID) {
	w.locked(func() {
		w.topics = slices.DeleteFunc(w.topics, func(t *cluster.Topic) bool { return t.ID == id.Topic })
	})
}

type worldCatalogue struct{ w *world }

func (c worldCatalogue) find(match func(*cluster.Topic) bool) (*cluster.Topic, bool) {
	c.w.mu.Lock()
	defer c.w.mu.Unlock()
	if i := slices.IndexFunc(c.w.topics, match); i >= 0 {
		return c.w.topics[i], true
	}
	return nil, false
}

func (c worldCatalogue) Topic(namespace tenancy.NamespaceID, name string) (*cluster.Topic, bool) {
	return c.find(func(t *cluster.Topic) bool { return t.Namespace == namespace && t.Name == name })
}

func (c worldCatalogue) Topics(namespace tenancy.NamespaceID) (topics []*cluster.Topic) {
	c.w.locked(func() { topics = slices.Clone(c.w.topics) })
	slices.SortFunc(topics, func(a, b *cluster.Topic) int { return strings.Compare(a.Name, b.Name) })
	return slices.DeleteFunc(topics, func(t *cluster.Topic) bool { return t.Namespace != namespace })
}

func (c worldCatalogue) TopicByID(id cluster.TopicID) (*cluster.Topic, bool) {
	return c.find(func(t *cluster.Topic) bool { return t.ID == id })
}

func (c worldCatalogue) CreateTopic(ctx context.Context, spec cluster.TopicSpec) (*cluster.Topic, error) {
	if err := c.Sync(ctx); err != nil {
		return nil, err
	}
	topic := &cluster.Topic{ID: uuid.New(), Namespace: spec.Namespace, Name: spec.Name, Partitions: 1, Internal: spec.Internal}
	c.w.locked(func() {
		c.w.topics = append(c.w.topics, topic)
		c.w.terms[cluster.PartitionID{Topic: topic.ID}] = &term{world: c.w, done: make(chan struct{})}
	})
	return topic, nil
}

func (worldCatalogue) AwaitOwners(context.Context, cluster.TopicID) error { return nil }

func (worldCatalogue) Owner(cluster.PartitionID) (cluster.Ownership, bool) {
	return cluster.Ownership{Broker: 1}, true
}

func (c worldCatalogue) Sync(context.Context) (err error) {
	c.w.locked(func() {
		if c.w.etcdDown {
			err = errors.New("etcd is down")
		}
	})
	return err
}

// pass waits at a call's gate, and then runs do under the lock if the term lasts.
func (p *term) pass(ctx context.Context, call string, do func() error) error {
	var gate chan struct{}
	p.world.locked(func() { gate = p.world.gates[call] })
	if gate != nil {
		select {
		case <-gate:
		case <-p.done:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	p.world.mu.Lock()
	defer p.world.mu.Unlock()
	select {
	case <-p.done:
		return partition.ErrNotOwner
	default:
		return do()
	}
}

func (p *term) Ready(ctx context.Context) error {
	return p.pass(ctx, "ready", func() error { return nil })
}
func (p *term) Done() <-chan struct{}     { return p.done }
func (p *term) Unwatch(partition.Watcher) {}

func (p *term) Watch(w partition.Watcher) {
	p.world.locked(func() { p.watchers = append(p.watchers, w) })
}

func (p *term) Offsets() (offsets partition.Offsets, err error) {
	err = p.pass(context.Background(), "offsets", func() error {
		offsets = partition.Offsets{LastStable: p.end, End: p.end}
		return nil
	})
	return offsets, err
}

func (p *term) Read(ctx context.Context, offset int64, _ partition.Limit) (batches []recordbatch.Batch, _ partition.Offsets, err error) {
	err = p.pass(ctx, "read", func() error {
		i := slices.IndexFunc(p.batches, func(b recordbatch.Batch) bool { return b.LastOffset() >= offset })
		batches = slices.Clone(p.batches[i:min(i+3, len(p.batches))])
		return nil
	})
	return batches, partition.Offsets{}, err
}

// AppendWait makes a batch durable at the gate "append", and says so at the gate "ack".
func (p *term) AppendWait(ctx context.Context, batch recordbatch.Batch, class bookie.Class) (appended partition.Appended, err error) {
	err = p.pass(ctx, "append", func() error {
		if class != bookie.ClassDrain {
			p.world.Errorf("a write of class %d", class)
		}
		if p.world.refuseCount > 0 {
			p.world.refuseCount--
			return partition.ErrUnavailable
		}
		batch.SetBaseOffset(p.end)
		appended.BaseOffset, p.end, p.batches = p.end, batch.LastOffset()+1, append(p.batches, batch)
		return nil
	})
	if err == nil {
		err = p.pass(ctx, "ack", func() error { return nil })
	}
	return appended, err
}

func (p *term) ConfirmOwnership(ctx context.Context) error {
	return p.pass(ctx, "confirm", func() error { return nil })
}

// compact does to the first batches what the compactor does. Tombstones stay, unless expired.
func compact(batches []recordbatch.Batch, count int, expired bool) (kept []recordbatch.Batch) {
	latest := map[string]int64{}
	for _, batch := range batches[:count] {
		for record := range batch.Records() {
			latest[string(record.Key)] = record.Offset
		}
	}
	for i, batch := range batches[:count] {
		left, _ := batch.Filter(func(r recordbatch.Record) bool {
			return latest[string(r.Key)] == r.Offset && (r.Value != nil || !expired)
		}, recordbatch.NoHorizon)
		if left != nil {
			kept = append(kept, left)
		} else if i == count-1 {
			kept = append(kept, batch.Emptied())
		}
	}
	return append(kept, batches[count:]...)
}

// start runs a call until it ends or blocks, and returns where its error will be.
func start(call func() error) chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	synctest.Wait()
	return result
}

func (w *world) commit(group string, id cluster.PartitionID, offset int64) error {
	return w.Commit(w.Context(), testNamespace, group, CommitRequest{Generation: NoGeneration, Offsets: Offsets{id: {Offset: offset}}})
}

// committed returns a group's offsets without their details.
func (w *world) committed(group string) map[cluster.PartitionID]int64 {
	w.Helper()
	offsets, err := w.FetchAll(w.Context(), testNamespace, group)
	wantError(w.T, err, nil)
	bare := map[cluster.PartitionID]int64{}
	for id, offset := range offsets {
		bare[id] = offset.Offset
	}
	return bare
}

// lead makes a stable group of one member.
func (w *world) lead(group string) Joined {
	w.Helper()
	joined, err := w.Join(w.Context(), testNamespace, group, joinAs("", ""))
	wantError(w.T, err, nil)
	wantError(w.T, w.assign(group, joined), nil)
	return joined
}

func (w *world) assign(group string, joined Joined) error {
	_, err := w.Sync(w.Context(), testNamespace, group, SyncRequest{
		Identity: Identity{MemberID: joined.MemberID}, Generation: joined.Generation,
		Assignments: map[string][]byte{joined.MemberID: []byte("all")},
	})
	return err
}

func (w *world) state(group string) State {
	w.Helper()
	description, err := w.Describe(w.Context(), testNamespace, group)
	if errors.Is(err, ErrNotFound) {
		return "missing"
	}
	wantError(w.T, err, nil)
	return description.State
}
