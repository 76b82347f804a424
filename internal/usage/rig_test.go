package usage

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/cluster/clustertest"
	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/partition/partitiontest"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/internal/txn"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/access"
)

const (
	testQuota   = 2 * mib
	recordBytes = 16 << 10
)

// A rig is whole brokers under their guards, with one namespace, acme/prod.
type rig struct {
	*partitiontest.Cluster
	t       *testing.T
	brokers map[cluster.NodeID]*testBroker // Broker 1 always runs.
	id      tenancy.NamespaceID
	audit   auditLog
}

type auditLog struct {
	mu    sync.Mutex
	lines strings.Builder
}

func (l *auditLog) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lines.Write(line)
}

func (l *auditLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lines.String()
}

type testBroker struct {
	*partitiontest.Broker
	groups  *groups.Service
	txn     *txn.Service
	guard   *Guard
	metrics *prometheus.Registry
}

// withRig takes policies as "key=value key=value".
func withRig(t *testing.T, brokers int, policies string, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{Cluster: partitiontest.NewCluster(t, 3), t: t, brokers: map[cluster.NodeID]*testBroker{}}
		for id := range cluster.NodeID(brokers) {
			r.start(id + 1)
		}
		registry := r.brokers[1].Tenancy
		r.check(registry.CreateTenant(t.Context(), "acme", nil))
		namespace, err := registry.CreateNamespace(t.Context(), "acme/prod", nil)
		r.check(err)
		r.id = namespace.ID
		r.set(policies)
		test(r)
	})
}

func (r *rig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) start(id cluster.NodeID) {
	b := &testBroker{Broker: r.AddBroker(clustertest.Broker(id)), metrics: prometheus.NewRegistry()}
	b.groups = groups.New(groups.Options{Cluster: b.Cluster, Partitions: b.Partitions, Tenancy: b.Tenancy})
	b.txn = txn.New(txn.Options{Cluster: b.Cluster, Partitions: b.Partitions, Groups: b.groups, Peers: b.Node.Server, Caller: b.Node.Caller})
	audit := access.NewAudit(zerolog.New(&r.audit), nil)
	r.t.Cleanup(audit.Flush)
	b.guard = New(Options{
		Tenancy: b.Tenancy, Cluster: b.Cluster, Ledgers: b.Ledgers, Partitions: b.Partitions, Groups: b.groups,
		Transactions: b.txn, Peers: b.Node.Server, Caller: b.Node.Caller, Audit: audit, Metrics: b.metrics,
		restPerPartition: maxRest, // So every quota is tested on brokers that rest whenever they may.
	})
	r.t.Cleanup(b.stop)
	r.brokers[id] = b
}

func (b *testBroker) stop() {
	b.guard.Close()
	b.txn.Close()
	b.groups.Close()
	b.Kill()
}

func (r *rig) kill(id cluster.NodeID) {
	r.brokers[id].stop()
	delete(r.brokers, id)
}

func (r *rig) set(policies string) {
	r.t.Helper()
	r.setOn(tenancy.Scope{Tenant: "acme", Namespace: "prod"}, policies)
}

func (r *rig) setOn(scope tenancy.Scope, policies string) {
	r.t.Helper()
	change := tenancy.Change{Set: map[string]string{}}
	for policy := range strings.FieldsSeq(policies) {
		key, value, _ := strings.Cut(policy, "=")
		change.Set[key] = value
	}
	r.check(r.brokers[1].Tenancy.SetPolicies(r.t.Context(), scope, change))
	synctest.Wait()
}

func (r *rig) topic(name string, count int32, configs map[string]string) (partitions []cluster.PartitionID) {
	r.t.Helper()
	topic, err := r.brokers[1].Cluster.CreateTopic(r.t.Context(), cluster.TopicSpec{Namespace: r.id, Name: name, Partitions: count, Configs: configs})
	r.check(err)
	for index := range count {
		partitions = append(partitions, cluster.PartitionID{Topic: topic.ID, Index: index})
	}
	return partitions
}

func (r *rig) eventually(what string, done func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("gave up waiting until %s: %+v", what, r.usage())
		}
	}
}

func (r *rig) owner(id cluster.PartitionID) (b *testBroker, p *partition.Partition) {
	r.t.Helper()
	r.eventually("the partition is served", func() bool {
		ownership, _ := r.brokers[1].Cluster.Owner(id)
		if b = r.brokers[ownership.Broker]; b == nil {
			return false
		}
		var err error
		p, err = b.Partitions.Lookup(id)
		return err == nil && p.Ready(r.t.Context()) == nil
	})
	return b, p
}

func (r *rig) offsets(id cluster.PartitionID) partition.Offsets {
	r.t.Helper()
	_, p := r.owner(id)
	offsets, err := p.Offsets()
	r.check(err)
	return offsets
}

func (r *rig) batch(bytes int, producer *recordbatch.Producer) recordbatch.Batch {
	key := fmt.Append(nil, time.Now().UnixNano())
	return recordbatch.Build([]recordbatch.Record{{Timestamp: time.Now().UnixMilli(), Key: key, Value: make([]byte, bytes)}},
		recordbatch.BuildOptions{Producer: producer})
}

// send does what a Produce request does, with a client that obeys the throttle.
func (r *rig) send(id cluster.PartitionID, batch recordbatch.Batch) (partition.Appended, error) {
	r.t.Helper()
	b, p := r.owner(id)
	throttle, refusal := b.guard.Admit(p.Settings().Namespace, len(batch))
	defer time.Sleep(throttle + time.Millisecond)
	return partition.Wait(r.t.Context(), func(done partition.AppendObserver) {
		if refusal != nil {
			p.Decline(batch, refusal, done)
		} else {
			p.Append(batch, bookie.ClassNormal, done)
		}
	})
}

// flood writes to the partitions in turn, until it has written so much or has been refused six times in a row.
func (r *rig) flood(most int64, partitions ...cluster.PartitionID) (written int64, refusal error) {
	r.t.Helper()
	for i, refusals := 0, 0; written < most && refusals < 6; i++ {
		batch := r.batch(recordBytes, nil)
		switch _, refusal = r.send(partitions[i%len(partitions)], batch); {
		case refusal == nil:
			written, refusals = written+int64(len(batch)), 0
		case errors.Is(refusal, ErrHeld) || errors.Is(refusal, ErrRejected):
			refusals++
		default:
			r.t.Fatal(refusal)
		}
	}
	return written, refusal
}

// fill floods, and wants to be stopped at the test's quota with an error that names it.
func (r *rig) fill(kind error, quota string, partitions ...cluster.PartitionID) {
	r.t.Helper()
	written, refusal := r.flood(2*testQuota, partitions...)
	if written < testQuota*95/100 || written > testQuota*105/100 {
		r.t.Errorf("wrote %d bytes under a quota of %d", written, testQuota)
	}
	r.wantRefusal(refusal, kind, quota)
}

func (r *rig) wantRefusal(got, kind error, quota string) {
	r.t.Helper()
	if !errors.Is(got, kind) || !strings.Contains(got.Error(), quota) {
		r.t.Fatalf("got %v, want %q for %s", got, kind, quota)
	}
}

func (r *rig) wantWrites(bytes int64, partitions ...cluster.PartitionID) {
	r.t.Helper()
	if written, refusal := r.flood(bytes, partitions...); refusal != nil {
		r.t.Fatalf("after %d bytes of %d: %v", written, bytes, refusal)
	}
}

func (r *rig) usage() Usage {
	r.t.Helper()
	r.brokers[1].guard.awaitRound(r.t.Context())
	report, err := r.brokers[1].guard.Report(r.t.Context(), Query{Scope: tenancy.Scope{Tenant: "acme", Namespace: "prod"}})
	r.check(err)
	return report.Namespaces[0]
}

// onDisk is the size of the fullest bookie.
func (r *rig) onDisk() (bytes int64) {
	for _, b := range r.Bookies {
		if status, err := b.Status(r.t.Context()); err == nil {
			bytes = max(bytes, status.UsedBytes)
		}
	}
	return bytes
}

func (r *rig) coordinator(group string) *groups.Service {
	r.t.Helper()
	node, err := r.brokers[1].groups.Find(r.t.Context(), r.id, group)
	r.check(err)
	synctest.Wait()
	return r.brokers[node].groups
}

func (r *rig) commit(group string, id cluster.PartitionID, offset groups.Offset) error {
	return r.coordinator(group).Commit(r.t.Context(), r.id, group, groups.CommitRequest{Generation: -1, Offsets: groups.Offsets{id: offset}})
}

func (r *rig) committed(group string, id cluster.PartitionID) int64 {
	r.t.Helper()
	offsets, err := r.coordinator(group).FetchAll(r.t.Context(), r.id, group)
	r.check(err)
	return offsets[id].Offset
}
