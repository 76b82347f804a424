package quotas

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/compat-tests/harness"
)

const poolPartitions = 6

// poolWriter sends numbered records to each partition of the topic orders in turn.
type poolWriter struct {
	*kgo.Client
	sent int
}

func newPoolWriter(t *testing.T, seeds []string, clientID string) *poolWriter {
	client := harness.Client(t, seeds, clientID, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ConsumeTopics("orders"),
		kgo.ProducerBatchCompression(kgo.NoCompression()))
	harness.CreateTopic(t, client, "orders", poolPartitions, nil)
	return &poolWriter{Client: client}
}

func (w *poolWriter) send(t *testing.T) {
	t.Helper()
	var records []*kgo.Record
	ballast := make([]byte, 32<<10) // Smaller ledgers get no file before the bookie's next checkpoint.
	for range 10 * poolPartitions {
		records = append(records, &kgo.Record{
			Topic: "orders", Partition: int32(w.sent % poolPartitions), Key: ballast, Value: []byte(strconv.Itoa(w.sent)),
		})
		w.sent++
	}
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	harness.Check(t, "producing", w.ProduceSync(ctx, records...).FirstErr())
}

func (w *poolWriter) wantAllBack(t *testing.T) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	for read := 0; read < w.sent; {
		fetches := w.PollFetches(ctx)
		harness.Check(t, fmt.Sprintf("reading on from record %d of %d", read, w.sent), ctx.Err())
		for _, r := range fetches.Records() {
			if read++; string(r.Value) != strconv.Itoa(int(r.Offset)*poolPartitions+int(r.Partition)) {
				t.Fatalf("offset %d of partition %d holds %s", r.Offset, r.Partition, r.Value)
			}
		}
	}
}

func (w *poolWriter) describe(ctx context.Context) (*kmsg.MetadataResponse, error) {
	return kmsg.NewPtrMetadataRequest().RequestWith(ctx, w.SeedBrokers()[0])
}

// awaitLeaders waits until exactly these brokers lead the partitions, those of internal topics too.
func (w *poolWriter) awaitLeaders(t *testing.T, want ...int32) {
	t.Helper()
	harness.Eventually(t, fmt.Sprint("the leaders ", want), func(ctx context.Context) error {
		metadata, err := w.describe(ctx)
		if err != nil {
			return err
		}
		var leaders []int32
		for _, topic := range metadata.Topics {
			for _, p := range topic.Partitions {
				leaders = append(leaders, p.Leader)
			}
		}
		if slices.Sort(leaders); !slices.Equal(slices.Compact(leaders), want) {
			return fmt.Errorf("the leaders are %v", leaders)
		}
		return nil
	})
}

// ledgersOnNode asks how many ledgers depend on a node's bookie.
func ledgersOnNode(t *testing.T, c *harness.Cluster, node int) int {
	t.Helper()
	var list struct{ Bookies []struct{ Node, Ledgers int } }
	harness.Check(t, "reading the list of bookies", json.Unmarshal([]byte(c.Admin(t, "bookie", "list", "--output", "json")), &list))
	for _, b := range list.Bookies {
		if b.Node == node {
			return b.Ledgers
		}
	}
	t.Fatalf("node %d has no bookie", node)
	return 0
}

func TestPoolsHoldThroughFailover(t *testing.T) {
	c := harness.NewTerrace(t, harness.Layout{
		Roles: []string{"", "broker,bookie", "broker,bookie", "broker,bookie"}, Flags: []string{"--repair-delay", "1s"},
	})
	for i, n := range c.Nodes {
		if i > 0 {
			n.Flags = append(n.Flags, "--pool", "gold")
		}
		n.Start(t)
	}
	seeds, victim := c.Seeds()[:1], c.Nodes[1]
	pinned := newPoolWriter(t, seeds, c.CreateNamespace(t, "bank/prod", "placement.brokers=gold", "placement.bookies=gold"))
	pinned.send(t)
	offsets := kadm.Offsets{}
	offsets.AddOffset("orders", 0, 1, -1)
	harness.Check(t, "committing", kadm.NewClient(pinned.Client).CommitAllOffsets(t.Context(), "billing", offsets))
	pinned.awaitLeaders(t, 2, 3, 4)
	if metadata, err := pinned.describe(t.Context()); err != nil || len(metadata.Brokers) != 3 || metadata.ControllerID == 1 {
		t.Errorf("the pool's clients are told of %+v (%v)", metadata, err)
	}

	victim.Kill(t)
	pinned.send(t)
	pinned.awaitLeaders(t, 3, 4)
	if held := ledgersOnNode(t, c, 1); held != 0 {
		t.Fatalf("with no fallback, the shared bookie has %d ledgers", held)
	}
	awaitShared := func(what string, holds func(int) bool) {
		harness.Eventually(t, what, func(context.Context) error {
			if held := ledgersOnNode(t, c, 1); !holds(held) {
				return fmt.Errorf("the shared bookie has %d ledgers", held)
			}
			return nil
		})
	}
	c.SetPolicies(t, "bank/prod", "placement.bookies=gold,shared")
	awaitShared("repair to use the fallback", func(held int) bool { return held >= poolPartitions })
	pinned.send(t)
	awaitFiles := func(what string, present bool) {
		harness.Eventually(t, what, func(context.Context) error {
			if files, err := filepath.Glob(filepath.Join(c.Nodes[0].DataDir, "ledgers", "*.ledger")); err != nil || (len(files) > 0) != present {
				return errors.Join(err, fmt.Errorf("it holds %v", files))
			}
			return nil
		})
	}
	awaitFiles("the fallback's disk to hold ledgers", true)
	victim.Start(t)
	awaitShared("the copies to return", func(held int) bool { return held == 0 })
	awaitFiles("the fallback's disk to be freed", false)

	c.SetPolicies(t, "bank/prod", "placement.brokers=silver")
	pinned.awaitLeaders(t, -1)
	metadata, err := pinned.describe(t.Context())
	harness.Check(t, "describing", err)
	if err := kerr.ErrorForCode(metadata.Topics[0].Partitions[0].ErrorCode); !errors.Is(err, kerr.LeaderNotAvailable) {
		t.Errorf("with no broker in the pool, a client gets %v", err)
	}
	if shown := c.Admin(t, "namespace", "get", "bank/prod"); !strings.Contains(shown, "pool silver has 0 brokers up") {
		t.Errorf("the operator is told:\n%s", shown)
	}
	c.SetPolicies(t, "bank/prod", "placement.brokers=silver,shared")
	pinned.awaitLeaders(t, 1)
	pinned.send(t)
	pinned.wantAllBack(t)

	ordinary := newPoolWriter(t, seeds, c.CreateNamespace(t, "shop/prod", "ledger.replicas=1"))
	ordinary.send(t)
	ordinary.awaitLeaders(t, 1)
	if held := ledgersOnNode(t, c, 1); held != poolPartitions {
		t.Errorf("the shared bookie has %d ledgers, want the %d of the namespace that is not pinned", held, poolPartitions)
	}
}
