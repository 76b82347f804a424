package signals

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/cluster/clustertest"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/usage"
)

type sevenBehind struct{}

func (sevenBehind) Report(context.Context, usage.Query) (report usage.Report, err error) {
	for i := range int64(8) {
		report.Namespaces = append(report.Namespaces, usage.Usage{Name: fmt.Sprint("acme/", i), BacklogBytes: i})
	}
	return report, nil
}

type silentStore struct{ meta.Store }

func (silentStore) Get(ctx context.Context, _ string) (meta.KV, error) {
	<-ctx.Done()
	return meta.KV{}, ctx.Err()
}

func TestAnyNodeGathersAllAndNamesTheSilent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := clustertest.New(t, 0)
		start := func(id cluster.NodeID, edit func(*Options)) *Recorder {
			node := c.Add(clustertest.Broker(id))
			node.Start(cluster.Hooks{})
			options := Options{Cluster: node.Cluster, Store: node.Store, Peers: node.Server, Caller: node.Caller}
			edit(&options)
			r := New(options)
			t.Cleanup(r.Close)
			return r
		}
		start(1, func(o *Options) {
			o.Usage = sevenBehind{}
			o.Bookie = func(context.Context) (bookie.Status, error) {
				return bookie.Status{CapacityBytes: 100, FreeBytes: 40}, nil
			}
		})
		second := start(2, func(o *Options) { o.Store = silentStore{} })
		c.Add(clustertest.Broker(3)).Start(cluster.Hooks{}) // It has no recorder.
		time.Sleep(2*sampleEvery + patience + time.Second)

		history := second.Gather(t.Context())
		if len(history.Nodes) != 3 || len(history.Nodes[0].Samples) != 3 || len(history.Nodes[1].Samples) != 3 || len(history.Backlog) != 3 {
			t.Fatalf("got %+v", history)
		}
		if s := history.Nodes[0].Samples[2]; *s.Disk != (Space{100, 40}) || s.MetaSeconds == nil || s.JournalSeconds != nil {
			t.Errorf("the bookie's sample is %+v", s)
		}
		if s := history.Nodes[1].Samples[2]; s.Disk != nil || s.MetaSeconds != nil {
			t.Errorf("without a bookie or the metadata store, the sample is %+v", s)
		}
		if failure := history.Nodes[2].Error; !strings.Contains(failure, "does not answer") {
			t.Errorf("the third node's error is %q", failure)
		}
		if b := history.Backlog[2]; b.Bytes != 28 || len(b.Largest) != maxLargest || b.Largest[0] != (Waiting{"acme/7", 7}) {
			t.Errorf("the backlog is %+v", b)
		}
	})
}

func TestTheRingKeepsTheNewest(t *testing.T) {
	var ring []int
	for i := range 3 * maxSamples {
		ring = push(ring, i)
	}
	if len(ring) != maxSamples || ring[0] != 2*maxSamples || ring[maxSamples-1] != 3*maxSamples-1 {
		t.Errorf("it has %d, from %d", len(ring), ring[0])
	}
}

func TestJournalLatencyIsThatOfTheLatestSyncedWrites(t *testing.T) {
	all := prometheus.NewRegistry()
	journal := NewJournal(all)
	writes := prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: writeHistogram, Buckets: []float64{1, 2, 4}}, []string{"path"})
	if err := journal.Register(writes); err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct {
		path          string
		seconds, want float64
	}{{"journal", 3, 3.98}, {"direct", 0.5, 0.99}, {unsyncedPath, 3, 0}, {"journal", 60, 4}} {
		writes.WithLabelValues(step.path).Observe(step.seconds)
		if got := journal.latency(); (got == nil) != (step.want == 0) || got != nil && fmt.Sprintf("%.2f", *got) != fmt.Sprintf("%.2f", step.want) {
			t.Errorf("after %+v: got %v", step, got)
		}
	}
	if families, _ := all.Gather(); len(families) != 1 {
		t.Error("the histogram was not passed on")
	}
}
