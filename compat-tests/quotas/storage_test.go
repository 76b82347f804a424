package quotas

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/terrace/terrace/compat-tests/harness"
)

const (
	smallDiskLimit   = "64MiB"
	floodRecordBytes = 32 << 10
	floodPartitions  = 6
	// floodBufferBytes stops the whole flood soon after one broker stalls. The others would else use
	// up room of which that broker has taken some, and a quota would hold only to a second's traffic.
	floodBufferBytes = 1 << 20
	// mostFloodBytes is several times what the disks hold. A flood that gets so far was never stopped.
	mostFloodBytes = 400 << 20
	quietTenants   = 12
)

// storageReport is what the tests read of `terrace usage`.
type storageReport struct {
	Namespaces []storageUsage
	Bookies    []struct {
		Holders []struct {
			Name  string
			Bytes int64
		}
	}
}

type storageUsage struct {
	Name, State, Reason string
	HotBytes            int64 `json:"hot_bytes"`
	Quotas              []struct{ Limit int64 }
}

func fetchFrom(ctx context.Context, node *harness.Node, path string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, node.URL()+path, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return io.ReadAll(response.Body)
}

// awaitStorageState waits until a namespace is in a state for a reason.
func awaitStorageState(t *testing.T, c *harness.Cluster, namespace, state, reason string) (found storageUsage) {
	t.Helper()
	harness.Eventually(t, namespace+" to be "+state, func(ctx context.Context) error {
		var report storageReport
		body, err := fetchFrom(ctx, c.Nodes[0], "/v1/usage")
		if err = errors.Join(err, json.Unmarshal(body, &report)); err != nil {
			return err
		}
		for _, found = range report.Namespaces {
			if found.Name == namespace && found.State == state && strings.Contains(found.Reason, reason) {
				return nil
			}
		}
		return fmt.Errorf("the largest are %+v", report.Namespaces[:min(len(report.Namespaces), 3)])
	})
	return found
}

// A diskFlood writes as fast as it is let, to a topic that keeps everything.
type diskFlood struct {
	clientID string
	acked    atomic.Int64
	failure  atomic.Pointer[error]
	stop     func()
}

func startDiskFlood(t *testing.T, c *harness.Cluster, namespace string, policies ...string) *diskFlood {
	t.Helper()
	f := &diskFlood{clientID: c.CreateNamespace(t, namespace, append(policies, "retention.time=unlimited")...)}
	client := harness.Client(t, c.Seeds(), f.clientID, kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.RecordPartitioner(kgo.RoundRobinPartitioner()), kgo.MaxBufferedBytes(floodBufferBytes), kgo.ProducerBatchMaxBytes(2*floodRecordBytes))
	harness.CreateTopic(t, client, "flood", floodPartitions, nil)
	ctx, cancel := context.WithCancel(t.Context())
	var writer sync.WaitGroup
	writer.Go(func() {
		value := make([]byte, floodRecordBytes)
		for sent := 0; ctx.Err() == nil && f.failure.Load() == nil && sent < mostFloodBytes; sent += floodRecordBytes {
			client.Produce(ctx, &kgo.Record{Topic: "flood", Value: value}, func(_ *kgo.Record, err error) {
				if err == nil {
					f.acked.Add(floodRecordBytes)
				} else {
					f.failure.CompareAndSwap(nil, &err)
				}
			})
		}
	})
	f.stop = func() {
		cancel()
		client.Close()
		writer.Wait()
	}
	t.Cleanup(f.stop)
	return f
}

func (f *diskFlood) awaitAcked(t *testing.T, bytes int64) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("the flood to write %d bytes", bytes), func(context.Context) error {
		if acked := f.acked.Load(); acked < bytes {
			return fmt.Errorf("it has written %d", acked)
		}
		return nil
	})
}

// erase deletes the flood's topic, and waits for the bookies to have its room again.
func (f *diskFlood) erase(t *testing.T, c *harness.Cluster, namespace string) {
	t.Helper()
	f.stop()
	_, err := kadm.NewClient(harness.Client(t, c.Seeds(), f.clientID)).DeleteTopic(t.Context(), "flood")
	harness.Check(t, "deleting the flood's topic", err)
	harness.Eventually(t, "the flood's ledgers to go", func(context.Context) error {
		if u := awaitStorageState(t, c, namespace, "ok", ""); u.HotBytes > 1<<20 {
			return fmt.Errorf("%d bytes are left", u.HotBytes)
		}
		return nil
	})
}

// neighbours are tenants that each send a small record ten times a second.
type neighbours struct {
	sent     [quietTenants]atomic.Int64
	failures chan error
}

func startNeighbours(t *testing.T, c *harness.Cluster) *neighbours {
	n := &neighbours{failures: make(chan error, quietTenants)}
	ctx, cancel := context.WithCancel(t.Context())
	var writers sync.WaitGroup
	for i := range quietTenants {
		client := harness.Client(t, c.Seeds(), c.CreateNamespace(t, fmt.Sprintf("quiet-%d/prod", i)))
		harness.CreateTopic(t, client, "payments", 1, nil)
		writers.Go(func() {
			for range time.Tick(100 * time.Millisecond) {
				err := client.ProduceSync(ctx, &kgo.Record{Topic: "payments", Value: make([]byte, 200)}).FirstErr()
				if err != nil || ctx.Err() != nil {
					n.failures <- fmt.Errorf("tenant %d: %w", i, err)
					return
				}
				n.sent[i].Add(1)
			}
		})
	}
	t.Cleanup(func() {
		cancel()
		writers.Wait()
	})
	return n
}

// wantUnharmed wants each neighbour to go on writing, none to have been refused even once, and no
// bookie ever to have been out of room.
func (n *neighbours) wantUnharmed(t *testing.T, c *harness.Cluster) {
	t.Helper()
	var want [quietTenants]int64
	for i := range want {
		want[i] = n.sent[i].Load() + 5
	}
	harness.Eventually(t, "every neighbour to write", func(context.Context) error {
		if len(n.failures) > 0 {
			t.Fatalf("a send failed: %v", <-n.failures)
		}
		for i := range want {
			if n.sent[i].Load() < want[i] {
				return fmt.Errorf("tenant %d is stuck", i)
			}
		}
		return nil
	})
	for _, node := range c.Nodes {
		metrics, err := node.Metrics(t.Context(), http.DefaultClient)
		harness.Check(t, "reading metrics", err)
		for series, value := range metrics {
			if strings.HasPrefix(series, "terrace_usage_refused_batches_total") && strings.Contains(series, `tenant="quiet-`) {
				t.Errorf("node %d refused a neighbour: %s %v", node.ID, series, value)
			}
		}
		if readOnly, found := metrics["terrace_bookie_read_only"]; !found || readOnly != 0 || strings.Contains(node.Log(), "bookie is read-only") {
			t.Errorf("node %d has seen a bookie run out of space", node.ID)
		}
	}
}

func TestOneTenantCannotFillTheDisksOfThirteen(t *testing.T) {
	layout := harness.Nodes(3)
	layout.Flags = []string{"--disk-limit", smallDiskLimit}
	c := harness.StartTerrace(t, layout)
	others := startNeighbours(t, c)

	t.Run("default policies", func(t *testing.T) {
		flood := startDiskFlood(t, c, "greedy/prod")
		flood.awaitAcked(t, awaitStorageState(t, c, "greedy/prod", "held", "quota.hot-storage").Quotas[0].Limit*3/4)
		others.wantUnharmed(t, c)

		u := awaitStorageState(t, c, "greedy/prod", "held", "quota.hot-storage")
		limit := u.Quotas[0].Limit
		// The flood may still be taking the last of its room, and a bookie may lag.
		harness.Eventually(t, "terrace usage to show who is full", func(context.Context) error {
			var report storageReport
			harness.Check(t, "reading the usage", json.Unmarshal([]byte(c.Admin(t, "usage", "--bookie", "2", "--output", "json")), &report))
			if holders := report.Bookies[0].Holders; len(holders) == 0 || holders[0].Name != u.Name {
				return fmt.Errorf("bookie 2 holds %+v", holders)
			} else if holders[0].Bytes > limit*110/100 {
				t.Errorf("under a quota of %d bookie 2 holds %+v", limit, holders[0])
			}
			if table := c.Admin(t, "usage"); !strings.HasPrefix(strings.Split(table, "\n")[1], "greedy/prod ") || !strings.Contains(table, "has reached its quota.hot-storage") {
				return fmt.Errorf("it shows\n%s", table)
			}
			return nil
		})
		if acked := flood.acked.Load(); acked > limit*105/100 {
			t.Errorf("under a quota of %d the flood wrote %d", limit, acked)
		}
		wantToConsumeAndCommit(t, c, flood.clientID)
		flood.erase(t, c, "greedy/prod")
	})

	t.Run("no quota at all", func(t *testing.T) {
		flood := startDiskFlood(t, c, "boundless/prod")
		c.Admin(t, "tenant", "set", "boundless", "quota.hot-storage=unlimited")
		awaitStorageState(t, c, "boundless/prod", "held", "disk-pressure")
		others.wantUnharmed(t, c)
		flood.erase(t, c, "boundless/prod")
	})

	t.Run("S3 is down", func(t *testing.T) {
		s3 := harness.StartMinIO(t)
		s3.CreateStore(t, c, "cold", "minio")
		s3.Kill(t)
		flood := startDiskFlood(t, c, "archiver/prod", "offload.store=cold")
		u := awaitStorageState(t, c, "archiver/prod", "held", "quota.hot-storage")
		others.wantUnharmed(t, c)

		s3.Start(t) // Nobody does anything else, and the deletion lag is four hours.
		flood.awaitAcked(t, u.Quotas[0].Limit*5/4)
		others.wantUnharmed(t, c)
		flood.erase(t, c, "archiver/prod")
	})

	t.Run("reject is final and close to the quota", func(t *testing.T) {
		const quota = 16 << 20
		flood := startDiskFlood(t, c, "strict/prod", "quota.storage=16MiB", "quota.storage-action=reject")
		awaitStorageState(t, c, "strict/prod", "rejected", "quota.storage")
		harness.Eventually(t, "the producer to fail", func(context.Context) error {
			if flood.failure.Load() == nil {
				return errors.New("it has not")
			}
			return nil
		})
		if err, acked := *flood.failure.Load(), flood.acked.Load(); !errors.Is(err, kerr.PolicyViolation) || acked > quota*105/100 {
			t.Errorf("after %d bytes of %d: %v", acked, quota, err)
		}
	})

	t.Run("a full namespace ends its transaction", func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
		defer cancel()
		clientID := c.CreateNamespace(t, "payer/prod")
		producer := harness.Client(t, c.Seeds(), clientID, kgo.TransactionalID("payer"), kgo.TransactionTimeout(harness.Patience))
		harness.CreateTopic(t, producer, "flood", 1, nil)
		harness.Check(t, "beginning", producer.BeginTransaction())
		harness.Check(t, "producing", producer.ProduceSync(ctx, &kgo.Record{Topic: "flood", Value: []byte("paid")}).FirstErr())
		c.SetPolicies(t, "payer/prod", "quota.hot-storage=1")
		awaitStorageState(t, c, "payer/prod", "held", "quota.hot-storage")
		harness.Check(t, "committing over quota", producer.EndTransaction(ctx, kgo.TryCommit))
		wantToConsumeAndCommit(t, c, clientID)
	})
}

func TestOffloadingToTheSameDiskCannotFillIt(t *testing.T) {
	layout := harness.Nodes(1)
	layout.Flags = []string{"--disk-limit", smallDiskLimit}
	c := harness.StartTerrace(t, layout)
	others := startNeighbours(t, c)
	flood := startDiskFlood(t, c, "greedy/prod", "offload.store=local")
	u := awaitStorageState(t, c, "greedy/prod", "held", "")
	flood.awaitAcked(t, u.Quotas[0].Limit*5/4)
	awaitStorageState(t, c, "greedy/prod", "held", "disk-pressure")
	others.wantUnharmed(t, c)
}

func wantToConsumeAndCommit(t *testing.T, c *harness.Cluster, clientID string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	consumer := harness.Client(t, c.Seeds(), clientID, kgo.ConsumerGroup("readers"), kgo.ConsumeTopics("flood"),
		kgo.DisableAutoCommit(), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxBytes(1<<20))
	defer consumer.Close()
	fetches := consumer.PollRecords(ctx, 1)
	harness.Check(t, "consuming over quota", fetches.Err())
	harness.Check(t, "committing over quota", consumer.CommitRecords(ctx, fetches.Records()...))
}
