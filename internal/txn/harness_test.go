package txn

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/cluster/clustertest"
	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/partition/partitiontest"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/internal/statelog"
	"github.com/terrace/terrace/tenancy"
)

const testID, testGroup = "payments", "readers"

// A world is brokers on real lower packages, with a topic that has a partition on each.
type world struct {
	*testing.T
	cluster   *partitiontest.Cluster
	brokers   map[cluster.NodeID]*broker
	namespace tenancy.NamespaceID
	topic     *cluster.Topic
	killing   sync.WaitGroup

	// onAdd, if set, sees each write to the bookie, and says whether it has dealt with it.
	onAdd atomic.Pointer[func(*broker, func()) bool]
	// onMarkers, if set, sees each call with markers, and may fail it instead.
	onMarkers atomic.Pointer[func(send func() markersReply) error]
	// estranged, if set, are two brokers whose calls to each other vanish.
	estranged atomic.Pointer[[2]cluster.NodeID]
}

type broker struct {
	*partitiontest.Broker
	world *world
	txn   *Service
	dead  atomic.Bool
	kill  func()
}

func inWorld(t *testing.T, brokers int32, test func(*world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, cluster: partitiontest.NewCluster(t, 1), brokers: map[cluster.NodeID]*broker{}}
		defer w.killing.Wait()
		for id := range brokers {
			w.start(id + 1)
		}
		first := w.brokers[1]
		check(t, first.Tenancy.CreateTenant(t.Context(), "acme", nil))
		namespace, err := first.Tenancy.CreateNamespace(t.Context(), "acme/prod", nil)
		check(t, err)
		w.cluster.Sync()
		w.namespace = namespace.ID
		w.topic, err = first.Cluster.CreateTopic(t.Context(), cluster.TopicSpec{Namespace: w.namespace, Name: "orders", Partitions: brokers})
		check(t, err)
		test(w)
	})
}

func (w *world) start(id cluster.NodeID) {
	b := &broker{world: w}
	w.cluster.Wrap = func(s bookie.Service) bookie.Service { return watchedBookie{s, b} }
	b.Broker = w.cluster.AddBroker(clustertest.Broker(id))
	coordinator := groups.New(groups.Options{Cluster: b.Cluster, Partitions: b.Partitions})
	b.txn = New(Options{Cluster: b.Cluster, Partitions: b.Partitions, Groups: coordinator, Peers: b.Node.Server, Caller: b})
	b.kill = sync.OnceFunc(func() {
		b.dead.Store(true)
		b.Kill()
		b.txn.Close()
		coordinator.Close()
	})
	w.Cleanup(b.kill)
	w.brokers[id] = b
	w.cluster.Sync()
}

// Call implements cluster.Caller.
func (b *broker) Call(ctx context.Context, addr, method string, request, response any) error {
	if pair := b.world.estranged.Load(); pair != nil {
		if i := slices.Index(pair[:], b.Cluster.Self().ID); i >= 0 && clustertest.Broker(pair[1-i]).PeerAddr == addr {
			<-ctx.Done()
			return ctx.Err()
		}
	}
	if hook := b.world.onMarkers.Load(); hook != nil && method == methodMarkers {
		return (*hook)(func() (reply markersReply) {
			if err := b.Node.Caller.Call(b.world.Context(), addr, method, request, &reply); err != nil {
				b.world.Error(err)
			}
			return reply
		})
	}
	return b.Node.Caller.Call(ctx, addr, method, request, response)
}

type watchedBookie struct {
	bookie.Service
	broker *broker
}

func (b watchedBookie) Add(request bookie.AddRequest, done bookie.AddObserver) {
	hook := b.broker.world.onAdd.Load()
	if !b.broker.dead.Load() && (hook == nil || !(*hook)(b.broker, func() { b.Service.Add(request, done) })) {
		b.Service.Add(request, done)
	}
}

func (w *world) anyBroker() *broker {
	for id := cluster.NodeID(1); ; id++ {
		if b := w.brokers[id]; !b.dead.Load() {
			return b
		}
	}
}

// at runs a request at a partition's owner, and again as a client would while the answer may change.
func (w *world) at(id cluster.PartitionID, request func(*broker) error) (err error) {
	for giveUp := time.Now().Add(time.Minute); time.Now().Before(giveUp); time.Sleep(100 * time.Millisecond) {
		owner, _ := w.anyBroker().Cluster.Owner(id)
		b := w.brokers[owner.Broker]
		if b == nil || b.dead.Load() {
			continue
		}
		err = request(b)
		retriable := slices.ContainsFunc([]error{
			ErrNotAvailable, ErrNotCoordinator, ErrConcurrent, groups.ErrNotAvailable, groups.ErrNotCoordinator, partition.ErrNotOwner,
		}, func(passing error) bool { return errors.Is(err, passing) })
		if !retriable && !b.dead.Load() {
			return err
		}
	}
	w.Fatalf("partition %s is still unavailable: %v", id, err)
	return err
}

func (w *world) logOf(id string) cluster.PartitionID {
	_, err := w.anyBroker().txn.Find(w.Context(), w.namespace, id)
	check(w.T, err)
	topic, _ := w.anyBroker().Cluster.Topic(w.namespace, cluster.TransactionsTopic)
	return statelog.PartitionOf(topic, id)
}

func (w *world) groupLog() cluster.PartitionID {
	id, err := w.anyBroker().txn.groups.Locate(w.Context(), w.namespace, testGroup)
	check(w.T, err)
	return id
}

func (w *world) ownerOf(id cluster.PartitionID) *broker {
	owner, _ := w.anyBroker().Cluster.Owner(id)
	return w.brokers[owner.Broker]
}

func (w *world) partition(index int32) cluster.PartitionID {
	return cluster.PartitionID{Topic: w.topic.ID, Index: index}
}

// A client does what a producer and the Kafka handlers do together.
type client struct {
	*world
	id        string
	producer  Producer
	bumping   bool
	sequences map[int32]int32
}

func (w *world) client(id string, bumping bool) *client {
	c := &client{world: w, id: id, bumping: bumping, sequences: map[int32]int32{}}
	check(w.T, w.at(w.logOf(id), func(b *broker) (err error) {
		c.producer, err = b.txn.Init(w.Context(), w.namespace, id, NoProducer, time.Minute)
		return err
	}))
	return c
}

// enlistment has the participant added already, if the protocol is the older one.
func (c *client) enlistment(p Participant) Enlistment {
	e := Enlistment{TransactionalID: c.id, Producer: c.producer, Participants: []Participant{p}}
	if !c.bumping {
		check(c.T, c.at(c.logOf(c.id), func(b *broker) error {
			_, err := b.txn.Enlist(c.Context(), c.namespace, e)
			return err
		}))
		e.VerifyOnly = true
	}
	return e
}

func (c *client) write(index int32, value string) {
	c.Helper()
	ctx, id := c.Context(), c.partition(index)
	e := c.enlistment(Participant{Partition: id})
	check(c.T, c.at(id, func(b *broker) error {
		p, err := b.Partitions.Lookup(id)
		if err != nil {
			return err
		}
		if _, err := b.txn.EnlistAnywhere(ctx, c.namespace, e); err != nil {
			return err
		}
		guard, _, err := p.TxnGuard(ctx, c.producer.ID, c.producer.Epoch)
		if err != nil {
			return err
		}
		batch := recordbatch.Build([]recordbatch.Record{{Timestamp: time.Now().UnixMilli(), Value: []byte(value)}}, recordbatch.BuildOptions{
			Producer: &recordbatch.Producer{ID: c.producer.ID, Epoch: c.producer.Epoch, Sequence: c.sequences[index]}, Transactional: true,
		})
		_, err = partition.Wait(ctx, func(done partition.AppendObserver) { p.AppendTxn(batch, bookie.ClassNormal, guard, done) })
		return err
	}))
	c.sequences[index]++
}

// writeAll writes a value to every partition, and an offset for the group.
func (c *client) writeAll(value string, offset int64) {
	c.Helper()
	for index := range c.topic.Partitions {
		c.write(index, value)
	}
	e := c.enlistment(Participant{Partition: c.groupLog(), Group: testGroup})
	check(c.T, c.at(c.groupLog(), func(b *broker) error {
		return b.txn.groups.CommitTxn(c.Context(), c.namespace, testGroup, groups.TxnCommitRequest{
			CommitRequest: groups.CommitRequest{Generation: groups.NoGeneration, Offsets: groups.Offsets{c.partition(0): {Offset: offset}}},
			ProducerID:    c.producer.ID, ProducerEpoch: c.producer.Epoch,
			Enlist: func(cluster.PartitionID) (int32, error) { return b.txn.EnlistAnywhere(c.Context(), c.namespace, e) },
		})
	}))
}

func (c *client) end(commit bool) {
	c.Helper()
	var next Producer
	check(c.T, c.at(c.logOf(c.id), func(b *broker) (err error) {
		next, err = b.txn.End(c.Context(), c.namespace, c.id, c.producer, commit, c.bumping)
		return err
	}))
	if next != c.producer {
		c.producer, c.sequences = next, map[int32]int32{}
	}
}

func (w *world) state(id string) State {
	var d Description
	err := w.at(w.logOf(id), func(b *broker) (err error) {
		d, err = b.txn.Describe(w.Context(), w.namespace, id)
		return err
	})
	if errors.Is(err, ErrNotFound) {
		return "missing"
	}
	check(w.T, err)
	return d.State
}

// wantVisible checks every partition and the group. It asks nothing of the transaction coordinator.
func (w *world) wantVisible(values string, offset int64, open bool) {
	w.Helper()
	for index := range w.topic.Partitions {
		check(w.T, w.at(w.partition(index), func(b *broker) error {
			got, stable, err := w.readCommitted(b, w.partition(index))
			if err == nil && (got != values || stable == open) {
				w.Errorf("partition %d has %q and stable is %v, want %q", index, got, stable, values)
			}
			return err
		}))
	}
	check(w.T, w.at(w.groupLog(), func(b *broker) error {
		unstable, err := b.txn.groups.Unstable(w.Context(), w.namespace, testGroup)
		if err != nil {
			return err
		}
		offsets, err := b.txn.groups.FetchAll(w.Context(), w.namespace, testGroup)
		if got := offsets[w.partition(0)].Offset; err == nil && (got != offset || unstable[w.partition(0)] != open) {
			w.Errorf("the group has offset %d and unstable %v, want %d", got, unstable, offset)
		}
		return err
	}))
}

func (w *world) readCommitted(b *broker, id cluster.PartitionID) (values string, stable bool, err error) {
	p, err := b.Partitions.Lookup(id)
	if err != nil {
		return "", false, err
	}
	var seen []string
	for next := int64(0); ; {
		batches, bounds, err := p.Read(w.Context(), next, partition.Limit{Bytes: 1 << 20, Committed: true})
		if err != nil || len(batches) == 0 {
			return strings.Join(seen, " "), bounds.LastStable == bounds.End, err
		}
		for _, batch := range batches {
			next = batch.LastOffset() + 1
			aborted, err := p.Aborted(w.Context(), batch.BaseOffset(), next)
			if err != nil {
				return "", false, err
			}
			for record := range batch.Records() {
				if !batch.IsControl() && len(aborted) == 0 {
					seen = append(seen, string(record.Value))
				}
			}
		}
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	wantError(t, err, nil)
}

func wantError(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}
