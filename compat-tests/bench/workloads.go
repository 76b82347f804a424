package main

import (
	"context"
	"slices"

	"github.com/terrace/terrace/compat-tests/harness"
	"github.com/terrace/terrace/internal/load"
)

// The figures that a round can yield.
const (
	megabytes    = "MB/s"
	records      = "records/s"
	commits      = "commits/s"
	median       = "p50, ms"
	tail         = "p99, ms"
	tailAlone    = "p99 alone, ms"
	tailRatio    = "p99, x alone"
	cpuPerGB     = "CPU seconds a GB"
	cpuSeconds   = "CPU seconds"
	resident     = "resident MiB"
	gapSeconds   = "longest gap, s"
	startSeconds = "start to first record, s"
	idleResident = "idle resident MiB"
)

// figures is what one round measured.
type figures map[string]float64

// workload is a row, or a few, of the report.
type workload struct {
	name       string
	partitions int
	configs    map[string]*string // Its topic's.
	// steady is nil for footprint and failover, which start and kill servers, and where own or tool is set.
	steady func(context.Context, load.Target, load.Timing) (figures, error)
	// own runs a round of a workload that compares Terrace with itself, and leaves Kafka out.
	own func(*bench, harness.T, workload) figures
	// tool runs a round on any system with a load generator other than ours.
	tool func(harness.T, load.Target) figures
	// prepare, if set, comes before own's first round. What it starts lasts until the end of the run.
	prepare func(*bench, harness.T)
	rows    []row
}

// row is a figure to report, and what is asked of it.
type row struct {
	figure string
	target *target
}

const (
	footprint = "footprint"
	failover  = "failover"
)

const usualPartitions = 24

var workloads = []workload{
	{name: "bulk", partitions: usualPartitions, steady: bulk, rows: []row{
		{megabytes, &target{ratio: 2, orDiskShare: 0.85}}, {cpuPerGB, &target{ratio: 0.5, atMost: true}},
		{cpuSeconds, nil}, {resident, nil},
	}},
	{name: "small-24", partitions: usualPartitions, steady: small, rows: smallRows(2.5)},
	{name: "small-1000", partitions: 1000, steady: small, rows: smallRows(6)},
	{name: "latency-500", partitions: usualPartitions, steady: latency(500), rows: latencyRows},
	{name: "latency-10000", partitions: usualPartitions, steady: latency(10_000), rows: latencyRows},
	{name: "transactions", partitions: usualPartitions, steady: transactions, rows: []row{
		{commits, &target{ratio: 1}}, {cpuSeconds, nil}, {resident, nil},
	}},
	{name: "share", partitions: usualPartitions, steady: share, rows: smallRows(1)},
	validation("validate-avro", avroOrders),
	validation("validate-protobuf", protobufOrders),
	validation("validate-json", jsonOrders),
	{name: "java-plain", partitions: usualPartitions, tool: producerPerformance("batch.size=1000000"), rows: javaRows},
	{name: "java-snappy", partitions: usualPartitions, tool: producerPerformance("batch.size=32768", "compression.type=snappy"), rows: javaRows},
	{name: "memory-bulk", partitions: usualPartitions, own: (*bench).boundedBulk, rows: memoryRows},
	{name: "memory-overload", partitions: usualPartitions, own: overload(2), rows: memoryRows},
	{name: "memory-stall", partitions: usualPartitions, own: overload(3), rows: memoryRows},
	{name: "growth-partitions", own: (*bench).morePartitions, rows: append(slices.Clip(growthRows), row{sameRateRatio, nil})},
	{name: "growth-connections", partitions: usualPartitions, own: (*bench).moreConnections, rows: append(slices.Clip(growthRows), row{grownConnections, nil})},
	{name: "growth-bytes", partitions: usualPartitions, own: (*bench).moreBytes, rows: growthRows},
	{name: "scale", own: (*bench).scale, rows: []row{
		{createSeconds, nil}, {writeSeconds, nil}, {idleCores, nil}, {peakResident, &target{atMost: true, ceiling: 1024}},
		{writableSeconds, &target{atMost: true, ceiling: 10}},
	}},
	{name: "neighbour", partitions: usualPartitions, own: (*bench).neighbour, rows: []row{
		{tailAlone, nil}, {tail, nil}, {tailRatio, &target{atMost: true, ceiling: 2}}, {floodMegabytes, nil},
	}},
	{name: "geo-bulk", partitions: usualPartitions, own: (*bench).geoBulk, rows: geoBulkRows},
	{name: "geo-lag-500", partitions: usualPartitions, own: geoLag(500), rows: geoLagRows},
	{name: "geo-lag-10000", partitions: usualPartitions, own: geoLag(10_000), rows: geoLagRows},
	{name: "cold", prepare: (*bench).loadColdData, own: (*bench).cold, rows: []row{
		{megabytes, nil}, {hotMegabytes, nil}, {downloadMegabytes, nil}, {ofHot, &target{floor: 0.8}}, {ofDownload, &target{floor: 0.4}},
		{firstRecord, nil}, {cpuPerGB, nil}, {resident, nil},
	}},
	{name: "catch-up", partitions: usualPartitions, prepare: (*bench).loadColdData, own: (*bench).catchUp, rows: []row{
		{tailAlone, nil}, {tail, nil}, {tailRatio, &target{atMost: true, ceiling: 2}}, {replayMegabytes, nil},
	}},
	{name: "cold-30ms", prepare: (*bench).delayS3, own: (*bench).delayedCold, rows: []row{
		{megabytes, nil}, {ofUndelayed, &target{floor: 0.5}}, {firstRecord, &target{atMost: true, ceiling: 200}},
	}},
	{name: footprint, rows: []row{
		{startSeconds, &target{ratio: 0.1, atMost: true}}, {idleResident, &target{ratio: 0.2, atMost: true}},
	}},
	{name: failover, partitions: usualPartitions, rows: []row{{gapSeconds, &target{ratio: 0.25, atMost: true, ceiling: 2}}}},
}

var latencyRows = []row{{median, nil}, {tail, &target{ratio: 0.25, atMost: true}}, {cpuSeconds, nil}, {resident, nil}}

func smallRows(ratio float64) []row {
	return []row{{records, &target{ratio: ratio}}, {cpuSeconds, nil}, {resident, nil}}
}

func bulk(ctx context.Context, target load.Target, timing load.Timing) (figures, error) {
	bytes, err := load.Bulk(ctx, target, timing)
	return figures{megabytes: bytes / 1e6}, err
}

func small(ctx context.Context, target load.Target, timing load.Timing) (figures, error) {
	rate, err := load.Small(ctx, target, timing)
	return figures{records: rate}, err
}

func transactions(ctx context.Context, target load.Target, timing load.Timing) (figures, error) {
	rate, err := load.Transactions(ctx, target, timing)
	return figures{commits: rate}, err
}

func share(ctx context.Context, target load.Target, timing load.Timing) (figures, error) {
	rate, err := load.Share(ctx, target, timing)
	return figures{records: rate}, err
}

func latency(perSecond int) func(context.Context, load.Target, load.Timing) (figures, error) {
	return func(ctx context.Context, target load.Target, timing load.Timing) (figures, error) {
		samples, err := load.Latency(ctx, target, timing, perSecond)
		if err != nil {
			return nil, err
		}
		return figures{median: inMilliseconds(samples.Quantile(0.5)), tail: inMilliseconds(samples.Quantile(0.99))}, nil
	}
}
