package shares

import (
	"context"
	"fmt"
	"slices"
	"strings"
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
	"github.com/terrace/terrace/internal/statelog"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/groupconfig"
)

const testGroup = "workers"

// A rig is two whole brokers, and a group that starts at offset 0 of a topic's one partition. Broker 1
// always runs, and broker 2 owns that partition at first, and the group's state only if keeper says so.
type rig struct {
	*partitiontest.Cluster
	t         *testing.T
	brokers   map[cluster.NodeID]*testBroker
	namespace tenancy.NamespaceID
	jobs      cluster.PartitionID
	stamp     int64
	reserved  atomic.Int64 // By all sessions.
	estranged atomic.Bool  // The calls between brokers 1 and 2 vanish.
	// checkSchemas is every broker's.
	checkSchemas func(recordbatch.Batch) error
}

type testBroker struct {
	*partitiontest.Broker
	rig     *rig
	configs *groupconfig.Registry
	shares  *Service
}

// Call implements cluster.Caller.
func (b *testBroker) Call(ctx context.Context, addr, method string, request, response any) error {
	if self := b.Cluster.Self().ID; b.rig.estranged.Load() && self < 3 && addr == clustertest.Broker(3-self).PeerAddr {
		<-ctx.Done()
		return ctx.Err()
	}
	return b.Node.Caller.Call(ctx, addr, method, request, response)
}

// withRig takes the group's configs as "name=value name=value".
func withRig(t *testing.T, keeper cluster.NodeID, configs string, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{Cluster: partitiontest.NewCluster(t, 1), t: t, brokers: map[cluster.NodeID]*testBroker{}}
		r.start(1)
		r.start(2)
		registry := r.brokers[1].Tenancy
		r.check(registry.CreateTenant(t.Context(), "acme", nil))
		namespace, err := registry.CreateNamespace(t.Context(), "acme/prod", map[string]string{"offload.store": "local"})
		r.check(err)
		r.namespace = namespace.ID
		r.configure(configs)
		r.jobs = r.topic("jobs", "")
		r.check(r.brokers[1].shares.Initialize(t.Context(), r.namespace, testGroup, r.nextStamp(), map[cluster.PartitionID]int64{r.jobs: 0}))
		r.move(r.jobs, 2)
		r.move(r.stateLog(), keeper)
		test(r)
		for _, b := range r.brokers {
			b.shares.Close()
			if left := b.shares.records.Load(); left != 0 || len(b.shares.homes) > 0 {
				t.Errorf("after Close there are %d records and %d homes", left, len(b.shares.homes))
			}
		}
		if bytes := r.reserved.Load(); bytes != 0 {
			t.Errorf("%d bytes are still reserved", bytes)
		}
	})
}

func (r *rig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) nextStamp() int64 { r.stamp++; return r.stamp }

func (r *rig) start(id cluster.NodeID) {
	b := &testBroker{Broker: r.AddBroker(clustertest.Broker(id)), rig: r}
	var err error
	b.configs, err = groupconfig.Open(r.t.Context(), groupconfig.Options{Store: b.Store, Tenancy: b.Tenancy})
	r.check(err)
	b.shares = New(Options{
		Cluster: b.Cluster, Partitions: b.Partitions, Configs: b.configs, Peers: b.Node.Server, Caller: b,
		CheckSchemas: func(_ context.Context, _ *partition.Settings, batch recordbatch.Batch) error {
			return r.checkSchemas(batch)
		},
	})
	r.t.Cleanup(b.stop)
	r.brokers[id] = b
}

func (b *testBroker) stop() {
	b.shares.Close()
	b.configs.Close()
	b.Kill()
}

// failOver kills broker 2, and waits until broker 1 has all.
func (r *rig) failOver() {
	r.brokers[2].stop()
	delete(r.brokers, 2)
	r.eventually("the failover", func() bool { return len(r.brokers[1].Cluster.Brokers()) == 1 })
	r.owner(r.jobs)
}

func pairs(text string) map[string]string {
	values := map[string]string{}
	for pair := range strings.FieldsSeq(text) {
		name, value, _ := strings.Cut(pair, "=")
		values[name] = value
	}
	return values
}

func (r *rig) configure(configs string) {
	r.t.Helper()
	r.check(r.brokers[1].configs.Replace(r.t.Context(), r.namespace, testGroup, pairs(configs)))
	synctest.Wait()
}

func (r *rig) topic(name, configs string) cluster.PartitionID {
	r.t.Helper()
	topic, err := r.brokers[1].Cluster.CreateTopic(r.t.Context(), cluster.TopicSpec{Namespace: r.namespace, Name: name, Partitions: 1, Configs: pairs(configs)})
	r.check(err)
	synctest.Wait()
	return cluster.PartitionID{Topic: topic.ID}
}

func (r *rig) setTopic(id cluster.PartitionID, configs string) {
	r.t.Helper()
	r.check(r.brokers[1].Cluster.UpdateTopicConfigs(r.t.Context(), id.Topic, func(all map[string]string) error {
		for name, value := range pairs(configs) {
			all[name] = value
		}
		return nil
	}))
	synctest.Wait()
}

func (r *rig) stateLog() cluster.PartitionID {
	topic, _ := r.brokers[1].Cluster.Topic(r.namespace, cluster.ShareStateTopic)
	return statelog.PartitionOf(topic, testGroup)
}

func (r *rig) move(id cluster.PartitionID, to cluster.NodeID) {
	r.t.Helper()
	r.check(r.brokers[1].Cluster.Reassign(r.t.Context(), id, to))
	synctest.Wait()
}

func (r *rig) eventually(what string, done func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !done(); time.Sleep(250 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("waited in vain for %s", what)
		}
	}
}

func (r *rig) owner(id cluster.PartitionID) (b *testBroker, p *partition.Partition) {
	r.t.Helper()
	r.eventually("an owner", func() bool {
		owner, _ := r.brokers[1].Cluster.Owner(id)
		if b = r.brokers[owner.Broker]; b == nil {
			return false
		}
		var err error
		p, err = b.Partitions.Lookup(id)
		return err == nil && p.Ready(r.t.Context()) == nil
	})
	return b, p
}

func batchOf(options recordbatch.BuildOptions, keys string) recordbatch.Batch {
	var records []recordbatch.Record
	for _, key := range keys {
		record := recordbatch.Record{Timestamp: time.Now().UnixMilli(), Value: []byte("value of " + string(key))}
		if key != '-' {
			record.Key = []byte(string(key))
		}
		records = append(records, record)
	}
	return recordbatch.Build(records, options)
}

// produce appends a batch for each word, with a record for each letter, which is its key. A dash has none.
func (r *rig) produce(batches string) {
	r.t.Helper()
	for keys := range strings.FieldsSeq(batches) {
		r.append(r.jobs, batchOf(recordbatch.BuildOptions{Codec: recordbatch.Snappy}, keys))
	}
}

func (r *rig) append(id cluster.PartitionID, batch recordbatch.Batch) {
	r.t.Helper()
	_, p := r.owner(id)
	_, err := p.AppendWait(r.t.Context(), batch, bookie.ClassNormal)
	r.check(err)
}

func (r *rig) position() Position {
	r.t.Helper()
	positions, err := r.brokers[1].shares.Describe(r.t.Context(), r.namespace, testGroup, []cluster.PartitionID{r.jobs})
	r.check(err)
	return positions[0]
}

func (r *rig) wantPosition(start, lag int64) {
	r.t.Helper()
	synctest.Wait()
	if p := r.position(); p.Start != start || p.Lag != lag || p.Err != nil {
		r.t.Fatalf("got %+v, want start %d and lag %d", p, start, lag)
	}
}

// A consumer is a member's session with the broker that owns the partition when it first fetches.
type consumer struct {
	*rig
	member  Member
	broker  *testBroker
	handle  *Handle
	changed chan struct{}
	last    Delivery
}

func (r *rig) consumer(id string) *consumer {
	return &consumer{rig: r, member: Member{r.namespace, testGroup, id}, changed: make(chan struct{}, 1)}
}

func (c *consumer) Changed() { prod(c.changed) }

func (c *consumer) Reserve(_ context.Context, bytes int) (func(int), error) {
	c.reserved.Add(int64(bytes))
	return func(to int) { c.reserved.Add(int64(to - bytes)); bytes = to }, nil
}

// fetch waits to be told of records, as a long poll does, and returns them as "first-last/deliveries".
func (c *consumer) fetch(wait time.Duration) (got string, err error) {
	if c.handle == nil {
		var source *partition.Partition
		c.broker, source = c.owner(c.jobs)
		if c.handle, err = c.broker.shares.Attach(c.member, c.jobs, source, c); err != nil {
			return "", err
		}
	}
	for timeout := time.After(wait); ; {
		c.last, err = c.handle.Acquire(Demand{Records: 500, RangeRecords: 500, Bytes: 1 << 20, RoomBytes: 1 << 20, AtLeastOne: true})
		if err != nil || c.last.Records > 0 {
			break
		}
		if c.last.Pending {
			<-c.changed
			continue
		}
		select {
		case <-c.changed:
		case <-timeout:
			return "", nil
		}
	}
	if err == nil {
		err = c.wait(c.last.Ticket)
	}
	var ranges []string
	for _, a := range c.last.Acquired {
		ranges = append(ranges, fmt.Sprintf("%d-%d/%d", a.First, a.Last, a.Deliveries))
	}
	return strings.Join(ranges, " "), err
}

func (c *consumer) wait(t Ticket) error {
	ctx, cancel := WithWriteTimeout(c.t.Context())
	defer cancel()
	return t.Wait(ctx)
}

// wantAfter has the records come no sooner and no later than a time from the call.
func (c *consumer) wantAfter(wait time.Duration, want string) {
	c.t.Helper()
	began := time.Now()
	got, err := c.fetch(wait + time.Second)
	if took := time.Since(began); got != want || err != nil || wait > 0 && (took-wait).Abs() > 10*time.Millisecond {
		c.t.Fatalf("%s got %q and %v after %v, want %q after %v", c.member.ID, got, err, took, want, wait)
	}
}

func (c *consumer) want(want string) { c.t.Helper(); c.wantAfter(0, want) }

func (c *consumer) tryAck(acks ...Ack) error {
	t, err := c.broker.shares.Acknowledge(c.member, c.jobs, acks)
	if err != nil {
		return err
	}
	return c.wait(t)
}

func (c *consumer) ack(first, last int64, verdict Verdict) {
	c.t.Helper()
	c.check(c.tryAck(Ack{first, last, verdict}))
}

func (c *consumer) part(how Parting) {
	c.handle.Close(how)
	c.handle = nil
	synctest.Wait()
}

func (r *rig) recordsOf(batches []recordbatch.Batch) (records []recordbatch.Record) {
	r.t.Helper()
	for _, batch := range batches {
		for record, err := range batch.Records() {
			r.check(err)
			records = append(records, record)
		}
	}
	return records
}

func (r *rig) wantOffsets(batches []recordbatch.Batch, want ...int64) {
	r.t.Helper()
	var got []int64
	for _, record := range r.recordsOf(batches) {
		got = append(got, record.Offset)
	}
	if !slices.Equal(got, want) {
		r.t.Fatalf("the batches have offsets %v, want %v", got, want)
	}
}
