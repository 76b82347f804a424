package main

import (
	"context"
	"net/http"

	"github.com/terrace/terrace/compat-tests/harness"
	"github.com/terrace/terrace/internal/load"
)

const (
	growthFactor = 10
	// A client has at least a connection to each of the three brokers, and one for metadata.
	usualClients     = 1000 / (clusterNodes + 1)
	growthPartitions = 1000

	usualRate     = "records/s"
	grownRate     = "at ten times, records/s"
	usualCost     = "CPU µs a record"
	grownCost     = "at ten times, CPU µs a record"
	costRatio     = "cost, x usual"
	sameRateRatio = "cost, x usual at the same rate"

	grownConnections = "at ten times, open connections"
)

var growthRows = []row{
	{usualRate, nil}, {grownRate, nil}, {usualCost, nil}, {grownCost, nil}, {costRatio, &target{atMost: true, ceiling: 1.5}},
}

// growth compares what a small record costs the servers before and after something grows tenfold.
// The function prepares each of the two.
func (b *bench) growth(t harness.T, w workload, grow func(own *bench, w *workload, factor int)) (figures, *bench) {
	own, _ := b.alone(t, harness.Nodes(clusterNodes))
	w.steady = small
	measured := figures{}
	grow(own, &w, 1)
	measured[usualRate], measured[usualCost] = own.cost(t, w)
	grow(own, &w, growthFactor)
	measured[grownRate], measured[grownCost] = own.cost(t, w)
	measured[costRatio] = measured[grownCost] / measured[usualCost]
	return measured, own
}

func (b *bench) cost(t harness.T, w workload) (perSecond, cpuMicroseconds float64) {
	measured := b.steady(t, w, terrace, b.round)
	return measured[records], measured[cpuSeconds] * 1e6 / (measured[records] * b.round.Seconds())
}

func crowd(clients int, perSecond float64) func(context.Context, load.Target, load.Timing) (figures, error) {
	return func(ctx context.Context, target load.Target, timing load.Timing) (figures, error) {
		rate, err := load.Crowd(ctx, target, timing, clients, perSecond)
		return figures{records: rate}, err
	}
}

// morePartitions also measures the usual number at the rate of the greater. The generator slows down with its
// partitions, and at a lower rate fewer records share each write and sync.
func (b *bench) morePartitions(t harness.T, w workload) figures {
	measured, own := b.growth(t, w, func(_ *bench, w *workload, factor int) { w.partitions = factor * growthPartitions })
	w.partitions, w.steady = growthPartitions, crowd(load.SmallProducers, measured[grownRate])
	_, cost := own.cost(t, w)
	measured[sameRateRatio] = measured[grownCost] / cost
	return measured
}

func (b *bench) moreConnections(t harness.T, w workload) figures {
	var open float64
	measured, _ := b.growth(t, w, func(own *bench, w *workload, factor int) {
		w.steady = func(ctx context.Context, target load.Target, timing load.Timing) (figures, error) {
			mark := timing.Mark
			timing.Mark = func() {
				mark()
				open = 0
				for _, node := range own.clusters[terrace].(*harness.Cluster).Nodes {
					metrics, err := node.Metrics(ctx, http.DefaultClient)
					harness.Check(t, "counting connections", err)
					open += metrics["terrace_kafka_connections"]
				}
			}
			return crowd(factor*usualClients, 0)(ctx, target, timing)
		}
	})
	measured[grownConnections] = open
	return measured
}

func (b *bench) moreBytes(t harness.T, w workload) figures {
	var stored int64
	measured, _ := b.growth(t, w, func(own *bench, w *workload, factor int) {
		target, _ := own.newTopic(t, *w, terrace)
		more := b.coldBytes*int64(factor)/growthFactor - stored
		_, err := load.Fill(t.Context(), target, more)
		harness.Check(t, "filling a topic", err)
		stored += more
	})
	return measured
}
