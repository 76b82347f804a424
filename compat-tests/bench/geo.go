package main

import (
	"os"
	"slices"
	"time"

	"github.com/terrace/terrace/compat-tests/harness"
	"github.com/terrace/terrace/internal/load"
)

const (
	geoRoundTrip = 80 * time.Millisecond
	geoLagMargin = 100 * time.Millisecond
	// geoRamp lets two new clusters make their journal files and first touch their memory, as bulk's has.
	geoRamp = 8 * time.Second
	// offeredShare of bulk's rate is a little over the half that must be copied, or noise would decide the result.
	offeredShare = 0.52
	// maxGrowthPercent allows for the noise in two medians.
	maxGrowthPercent = 2

	bulkMegabytes   = "bulk, MB/s"
	copiedMegabytes = "copied, MB/s"
	ofBulk          = "copied, x bulk"
	backlogGrowth   = "backlog growth, % of the rate"
	medianLag       = "p50 lag, ms"
	tailLag         = "p99 lag, ms"
)

var (
	geoBulkRows = []row{
		{bulkMegabytes, nil}, {copiedMegabytes, nil}, {ofBulk, &target{floor: 0.5}},
		{backlogGrowth, &target{atMost: true, ceiling: maxGrowthPercent}}, {medianLag, nil}, {cpuPerGB, nil},
	}
	geoLagRows = []row{
		{medianLag, nil}, {tailLag, &target{atMost: true, ceiling: inMilliseconds(geoRoundTrip + geoLagMargin)}}, {cpuSeconds, nil},
	}
)

func inMilliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// geoBulk measures bulk with no replication, and then offers over half of that to a namespace that is replicated.
func (b *bench) geoBulk(t harness.T, w workload) figures {
	w.steady = bulk
	alone := b.steady(t, w, terrace, b.round)[megabytes]
	measured, copied := b.across(t, w, func(across load.Replication, timing load.Timing) (load.Copied, error) {
		return load.BulkAcross(t.Context(), across, timing, alone*1e6*offeredShare)
	})
	rate := copied.BytesPerSecond / 1e6
	measured[bulkMegabytes], measured[copiedMegabytes], measured[ofBulk] = alone, rate, rate/alone
	measured[backlogGrowth], measured[cpuPerGB] = 100*copied.Growth, measured[cpuSeconds]/b.round.Seconds()/(rate/1000)
	return measured
}

func geoLag(perSecond int) func(*bench, harness.T, workload) figures {
	return func(b *bench, t harness.T, w workload) figures {
		measured, _ := b.across(t, w, func(across load.Replication, timing load.Timing) (load.Copied, error) {
			return load.LatencyAcross(t.Context(), across, timing, perSecond)
		})
		return measured
	}
}

// moveData gives nodes that have not started their directories in another place.
func moveData(t harness.T, nodes []*harness.Node, parent string) {
	for _, node := range nodes {
		dir, err := os.MkdirTemp(parent, "terrace-compat-")
		harness.Check(t, "making a directory in -far-dir", err)
		t.Cleanup(func() {
			node.Kill(t)
			harness.Check(t, "deleting "+dir, os.RemoveAll(dir))
		})
		node.DataDir = dir
	}
}

// across runs a load on two new clusters that are a round trip apart, of which the second is a passive copy.
func (b *bench) across(t harness.T, w workload, run func(load.Replication, load.Timing) (load.Copied, error)) (figures, load.Copied) {
	region := func(name, dir string) harness.Region {
		r := harness.NewRegion(name, b.newTerrace(t, harness.Nodes(clusterNodes)))
		if dir != "" {
			moveData(t, r.Nodes, dir)
		}
		r.Start(t)
		r.Admin(t, "tenant", "create", "acme", "geo.allowed-clusters=near,far")
		return r
	}
	near, far := region("near", ""), region("far", b.farDir)
	near.AddRemote(t, far, harness.ProxyOptions{RoundTrip: geoRoundTrip})
	far.AddRemote(t, near, harness.ProxyOptions{RoundTrip: geoRoundTrip})
	near.Admin(t, "namespace", "create", namespace, "geo.clusters=near,far")
	near.AwaitGeoStatus(t, namespace, "the link", harness.GeoStatus.Settled)
	near.Admin(t, "route", "add", "--exact", load.ClientID, namespace)
	far.Admin(t, "route", "add", "--exact", load.ClientID, namespace)

	both := slices.Concat(near.Processes(), far.Processes())
	own := &bench{options: b.options, clusters: map[string]servers{terrace: near.Cluster}, running: slices.Concat(b.running, both)}
	source, _ := own.newTopic(t, w, terrace)
	var marks []usage
	timing := load.Timing{Ramp: geoRamp, Measure: b.round, Mark: func() { marks = append(marks, usageOf(t, both)) }}
	defer b.profile(t, near.Cluster, w.name+" near")()
	defer b.profile(t, far.Cluster, w.name+" far")()
	copied, err := run(load.Replication{Source: source, CopySeeds: far.Seeds()}, timing)
	harness.Check(t, w.name, err)
	return figures{
		medianLag: inMilliseconds(copied.Lags.Quantile(0.5)), tailLag: inMilliseconds(copied.Lags.Quantile(0.99)),
		cpuSeconds: marks[1].cpuSeconds - marks[0].cpuSeconds,
	}, copied
}
