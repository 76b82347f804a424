package main

import (
	"fmt"
	"time"

	"github.com/terrace/terrace/compat-tests/harness"
	"github.com/terrace/terrace/internal/load"
)

const (
	memoryLimitMiB = 512
	// The slow bookie is stopped for bookiePause at a time, and then runs for bookieTurn.
	bookiePause = 200 * time.Millisecond
	bookieTurn  = 50 * time.Millisecond

	peakResident = "peak MiB of a node"
)

var (
	memoryRows  = []row{{megabytes, nil}, {peakResident, &target{atMost: true, ceiling: memoryLimitMiB}}}
	memoryFlags = []string{"--memory-limit", fmt.Sprint(memoryLimitMiB, "MiB")}
)

// boundedBulk is bulk on nodes with little memory.
func (b *bench) boundedBulk(t harness.T, w workload) figures {
	own, cluster := b.alone(t, harness.Layout{Roles: make([]string, clusterNodes), Flags: memoryFlags})
	w.steady = bulk
	measured := own.steady(t, w, terrace, 2*b.round)
	measured[peakResident] = peakMiB(t, cluster.Processes())
	return measured
}

// overload gives such nodes a thousand greedy producers, slow consumers and a slow bookie, all at once.
// With an ack quorum of two the bookie lags, and with three it holds up every write.
func overload(ackQuorum int) func(*bench, harness.T, workload) figures {
	return func(b *bench, t harness.T, w workload) figures { return b.overload(t, w, ackQuorum) }
}

func (b *bench) overload(t harness.T, w workload, ackQuorum int) figures {
	own, cluster := b.alone(t, harness.Layout{Roles: []string{"", "", "broker,meta", "bookie"}, Flags: memoryFlags})
	cluster.Admin(t, "namespace", "set", namespace, "ledger.replicas=3", fmt.Sprint("ledger.ack-quorum=", ackQuorum))
	slowBookie := cluster.Nodes[clusterNodes]
	target, _ := own.newTopic(t, w, terrace)
	measured, timing := figures{}, load.Timing{Ramp: rampTime, Measure: 2 * b.round}
	flooders := load.Flooders{Producers: 1000, BufferedRecords: 512, SlowConsumers: 64}
	harness.Check(t, w.name, load.Flood(t.Context(), target, timing, flooders, func(sentBytes func() int64) error {
		began, before := time.Now(), sentBytes()
		for time.Since(began) < timing.Measure {
			slowBookie.Pause(t)
			time.Sleep(bookiePause)
			slowBookie.Resume(t)
			time.Sleep(bookieTurn)
		}
		measured[megabytes] = float64(sentBytes()-before) / time.Since(began).Seconds() / 1e6
		return nil
	}))
	for _, node := range cluster.Nodes {
		if !node.Running() {
			t.Fatalf("%s did not survive", node.Name)
		}
	}
	measured[peakResident] = peakMiB(t, cluster.Processes())
	return measured
}
