package main

import (
	"context"

	"github.com/terrace/terrace/compat-tests/harness"
	"github.com/terrace/terrace/internal/load"
)

const (
	growthFactor = 10
	// A client has a connection to each of the three brokers, and one for metadata.
	usualClients     = 1000 / (clusterNodes + 1)
	growthPartitions = 1000

	usualCost = "CPU µs a record"
	grownCost = "at ten times, CPU µs a record"
	costRatio = "cost, x usual"
)

var growthRows = []row{{usualCost, nil}, {grownCost, nil}, {costRatio, &target{atMost: true, ceiling: 1.5}}}

// growth compares what a small record costs the servers before and after something grows tenfold.
// The function prepares each of the two.
func (b *bench) growth(t harness.T, w workload, grow func(own *bench, w *workload, factor int)) figures {
	own, _ := b.alone(t, harness.Nodes(clusterNodes))
	w.steady = small
	cost := func(factor int) float64 {
		grow(own, &w, factor)
		measured := own.steady(t, w, terrace, b.round)
		return measured[cpuSeconds] * 1e6 / (measured[records] * b.round.Seconds())
	}
	usual, grown := cost(1), cost(growthFactor)
	return figures{usualCost: usual, grownCost: grown, costRatio: grown / usual}
}

func (b *bench) morePartitions(t harness.T, w workload) figures {
	return b.growth(t, w, func(_ *bench, w *workload, factor int) { w.partitions = factor * growthPartitions })
}

func (b *bench) moreConnections(t harness.T, w workload) figures {
	return b.growth(t, w, func(_ *bench, w *workload, factor int) {
		w.steady = func(ctx context.Context, target load.Target, timing load.Timing) (figures, error) {
			rate, err := load.Crowd(ctx, target, timing, factor*usualClients)
			return figures{records: rate}, err
		}
	})
}

func (b *bench) moreBytes(t harness.T, w workload) figures {
	var stored int64
	return b.growth(t, w, func(own *bench, w *workload, factor int) {
		target, _ := own.newTopic(t, *w, terrace)
		more := b.coldBytes*int64(factor)/growthFactor - stored
		_, err := load.Fill(t.Context(), target, more)
		harness.Check(t, "filling a topic", err)
		stored += more
	})
}
