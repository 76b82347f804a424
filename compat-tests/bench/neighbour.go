package main

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/terrace/terrace/compat-tests/harness"
	"github.com/terrace/terrace/internal/load"
)

const (
	// floodQuota is four times the traffic of the namespace that is measured.
	floodQuota     = 2_000_000
	neighbourRate  = 500
	floodMegabytes = "flood, MB/s"
)

// neighbour measures latency alone, and then while another tenant floods far past its quota.
func (b *bench) neighbour(t harness.T, w workload) figures {
	w.steady = latency(neighbourRate)
	alone := b.steady(t, w, terrace, b.round)

	cluster := b.clusters[terrace].(*harness.Cluster)
	flood := load.Target{Seeds: cluster.Seeds(), Topic: "flood", Partitions: usualPartitions}
	flood.ClientID = cluster.CreateNamespace(t, fmt.Sprintf("loud-%d/flood", b.topics), fmt.Sprintf("quota.produce-bytes=%d", floodQuota))
	flooder := harness.Client(t, flood.Seeds, flood.ClientID)
	harness.CreateTopic(t, flooder, flood.Topic, flood.Partitions, nil)
	target, admin := b.newTopic(t, w, terrace)

	var beside figures
	timing := load.Timing{Ramp: rampTime, Measure: b.round}
	harness.Check(t, w.name, load.Flood(t.Context(), flood, timing, load.Flooders{Producers: 8, BufferedRecords: 1000}, func(sentBytes func() int64) (err error) {
		began, before := time.Now(), sentBytes()
		if beside, err = w.steady(t.Context(), target, timing); err == nil {
			beside[floodMegabytes] = float64(sentBytes()-before) / time.Since(began).Seconds() / 1e6
		}
		return err
	}))
	if beside[floodMegabytes] < floodQuota/1e6/2 {
		t.Fatalf("the flood was only %.2f MB/s, so the round shows nothing", beside[floodMegabytes])
	}
	_, err := admin.DeleteTopic(t.Context(), target.Topic)
	harness.Check(t, "deleting the topic", err)
	_, err = kadm.NewClient(flooder).DeleteTopic(t.Context(), flood.Topic)
	harness.Check(t, "deleting the flood's topic", err)

	beside[tailAlone], beside[tailRatio] = alone[tail], beside[tail]/alone[tail]
	return beside
}
