package main

import (
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/terrace/terrace/compat-tests/harness"
	"github.com/terrace/terrace/internal/load"
)

const (
	namespace    = "acme/bench"
	clusterNodes = 3
	rampTime     = time.Second
	// warmUpRound is the length of one workload during the warm-up. It bounds what bulk leaves on the disk.
	warmUpRound = 12 * time.Second
	// idleTime is how long a new node is left alone before its memory is read.
	idleTime = 2 * time.Second
	// These two bound the wait for idle servers before a round.
	settleTime              = 2 * time.Second
	settleTimeEachPartition = 6 * time.Millisecond
)

// servers is a cluster of either system.
type servers interface {
	Start(harness.T)
	Seeds() []string
	Processes() []*harness.Process
}

// bench is one run of the program.
type bench struct {
	options
	results  results
	clusters map[string]servers // By system. Both modes of Kafka share one.
	running  []*harness.Process
	topics   int
	coldData *coldData // Nil until a workload needs it.
}

func (b *bench) run(t harness.T) {
	// Footprint goes first, while the machine is empty, and failover last, since a restarted JVM is cold.
	var steady, tools, own, last []workload
	for _, w := range b.workloads {
		switch {
		case w.own != nil:
			own = append(own, w)
		case w.name == footprint:
			b.alternate(t, w, func(t harness.T, system string, _ int) figures { return b.footprint(t, system) })
		case w.name == failover:
			last = append(last, w)
		case w.tool != nil:
			tools = append(tools, w)
		default:
			steady = append(steady, w)
		}
	}
	if len(steady)+len(tools)+len(own)+len(last) == 0 {
		return
	}
	b.startClusters(t)
	b.warmUpKafka(t, steady)
	for _, w := range steady {
		b.alternate(t, w, func(t harness.T, system string, _ int) figures { return b.steady(t, w, system, b.round) })
	}
	for _, w := range tools {
		b.alternate(t, w, func(t harness.T, system string, _ int) figures { return b.withTool(t, w, system) })
	}
	for _, w := range own {
		if w.prepare != nil {
			w.prepare(b, t)
		}
		b.alternate(t, w, func(t harness.T, _ string, _ int) figures { return w.own(b, t, w) })
	}
	for _, w := range last {
		b.alternate(t, w, func(t harness.T, system string, round int) figures { return b.failover(t, w, system, round) })
	}
}

// alternate runs every round of a workload, with the systems taking turns.
func (b *bench) alternate(t harness.T, w workload, measure func(t harness.T, system string, round int) figures) {
	for round := range b.rounds {
		if w.name == "bulk" {
			b.settle(t, w)
			b.results.add(diskRow, diskRow, figures{megabytes: measureDiskLimit(t) / 1e6})
		}
		for _, system := range b.systems {
			if w.own != nil && system != terrace {
				continue
			}
			if system == durableKafka && w.steady == nil && w.tool == nil {
				continue // Flushing has no part in starting, or in noticing a dead node.
			}
			harness.Within(t, w.name+" on "+system, func(t harness.T) {
				measured := measure(t, system, round)
				b.results.add(w.name, system, measured)
				t.Logf("%s %s, round %d, %s: %s", time.Now().Format(time.TimeOnly), w.name, round+1, system, measured)
			})
		}
	}
}

func (b *bench) newTerrace(t harness.T, layout harness.Layout) *harness.Cluster {
	layout.Flags = slices.Concat(b.terraceFlags, layout.Flags)
	return harness.NewTerrace(t, layout)
}

// startTerrace starts a cluster that sends the load generator's clients to a tenant's namespace.
func (b *bench) startTerrace(t harness.T, layout harness.Layout) *harness.Cluster {
	cluster := b.newTerrace(t, layout)
	cluster.Start(t)
	cluster.CreateNamespace(t, namespace)
	cluster.Admin(t, "route", "add", "--exact", load.ClientID, namespace)
	return cluster
}

// alone returns a bench with a new Terrace cluster, for a round that other rounds must leave no trace in.
func (b *bench) alone(t harness.T, layout harness.Layout) (*bench, *harness.Cluster) {
	cluster := b.startTerrace(t, layout)
	return &bench{options: b.options, clusters: map[string]servers{terrace: cluster}, running: slices.Concat(b.running, cluster.Processes())}, cluster
}

func (b *bench) startClusters(t harness.T) {
	b.clusters = map[string]servers{}
	start := func(cluster servers, systems ...string) {
		cluster.Start(t)
		b.running = append(b.running, cluster.Processes()...)
		for _, system := range systems {
			b.clusters[system] = cluster
		}
	}
	if len(b.kafkaModes()) > 0 {
		start(harness.NewKafka(t, harness.KafkaOptions{Nodes: clusterNodes, Heap: "2g"}), kafka, durableKafka)
	}
	if slices.Contains(b.systems, terrace) {
		start(b.startTerrace(t, harness.Nodes(clusterNodes)), terrace)
	}
}

func (o options) kafkaModes() []string {
	return slices.DeleteFunc(slices.Clone(o.systems), func(system string) bool { return system == terrace })
}

// warmUpKafka gives the JVMs' compilers their time on the workloads that follow. The durable mode gets one short
// pass, early on: it adds little code, and under it the rest runs too slowly to get hot.
func (b *bench) warmUpKafka(t harness.T, steady []workload) {
	modes := b.kafkaModes()
	if len(modes) == 0 || len(steady) == 0 {
		return
	}
	t.Logf("warming Kafka up for %v", b.warmUp)
	deadline := time.Now().Add(b.warmUp)
	for i := 0; time.Until(deadline) > 0; i++ {
		w, system, length := steady[i%len(steady)], modes[0], warmUpRound
		pass := i / len(steady)
		if pass == 1 {
			system, length = modes[len(modes)-1], warmUpRound/4
		}
		if pass > 0 {
			w.partitions = usualPartitions // Making and deleting 1,000 would take the time meant for load.
		}
		harness.Within(t, "warming up with "+w.name, func(t harness.T) {
			t.Logf("warm-up, %s, %s: %s", w.name, system, b.steady(t, w, system, min(length, time.Until(deadline)+rampTime)))
		})
	}
}

// newTopic makes a topic for one round, and then lets the machine come to rest.
func (b *bench) newTopic(t harness.T, w workload, system string) (load.Target, *kadm.Client) {
	b.topics++
	target := load.Target{Seeds: b.clusters[system].Seeds(), Topic: fmt.Sprintf("%s-%d", w.name, b.topics), Partitions: w.partitions}
	configs := w.configs
	if system == durableKafka {
		configs = map[string]*string{"flush.messages": new("1")}
	}
	client := harness.Client(t, target.Seeds, load.ClientID)
	harness.CreateTopic(t, client, target.Topic, target.Partitions, configs)
	b.settle(t, w)
	admin := kadm.NewClient(client)
	admin.SetTimeoutMillis(int32(harness.Patience.Milliseconds()))
	return target, admin
}

// settle flushes the page cache, and waits until the servers have finished creating and deleting, within reason.
func (b *bench) settle(t harness.T, w workload) {
	const interval, quietCores = 200 * time.Millisecond, 0.25
	deadline := time.Now().Add(settleTime + time.Duration(w.partitions)*settleTimeEachPartition)
	for time.Now().Before(deadline) {
		before := usageOf(t, b.running)
		syscall.Sync()
		time.Sleep(interval)
		if usageOf(t, b.running).coresSince(before) < quietCores {
			return
		}
	}
	t.Logf("going on, though the servers are still busy")
}

func (b *bench) steady(t harness.T, w workload, system string, length time.Duration) figures {
	target, admin := b.newTopic(t, w, system)
	var marks []usage
	var stopProfile func()
	mark := func() {
		if marks = append(marks, usageOf(t, b.clusters[system].Processes())); len(marks) == 1 {
			stopProfile = b.profile(t, b.clusters[system], w.name)
		} else {
			stopProfile()
		}
	}
	measured, err := w.steady(t.Context(), target, load.Timing{Ramp: min(rampTime, length), Measure: length, Mark: mark})
	harness.Check(t, w.name, err)

	measured[cpuSeconds] = marks[1].cpuSeconds - marks[0].cpuSeconds
	measured[resident] = marks[1].residentMiB
	if rate, ok := measured[megabytes]; ok {
		measured[cpuPerGB] = marks[1].coresSince(marks[0]) / (rate / 1000)
	}
	_, err = admin.DeleteTopic(t.Context(), target.Topic)
	harness.Check(t, "deleting the topic", err)
	if w.partitions > usualPartitions {
		b.settle(t, w) // Kafka deletes in the background, for longer than another workload would wait.
	}
	return measured
}

// footprint times a node's first start. Kafka's directory is formatted before the clock starts.
func (b *bench) footprint(t harness.T, system string) figures {
	var node servers
	if system == terrace {
		node = b.newTerrace(t, harness.Nodes(1))
	} else {
		node = harness.NewKafka(t, harness.KafkaOptions{Nodes: 1, Heap: "1g"})
	}
	syscall.Sync()
	began := time.Now()
	node.Processes()[0].Launch(t)
	acknowledged, err := load.FirstRecord(t.Context(), node.Seeds()[0], "first")
	harness.Check(t, "the first record", err)
	time.Sleep(idleTime)
	return figures{startSeconds: acknowledged.Sub(began).Seconds(), idleResident: usageOf(t, node.Processes()).residentMiB}
}

// failover kills another node in each round, so that the controller can have its turn too.
func (b *bench) failover(t harness.T, w workload, system string, round int) figures {
	cluster := b.clusters[system]
	cluster.Start(t) // Brings back the last round's victim.
	target, admin := b.newTopic(t, w, system)
	victim := round % clusterNodes
	topics, err := admin.ListTopics(t.Context(), target.Topic)
	harness.Check(t, "describing the topic", err)
	leads := func(p kadm.PartitionDetail) bool { return int(p.Leader) == victim+1 }
	if !slices.ContainsFunc(topics[target.Topic].Partitions.Sorted(), leads) {
		t.Fatalf("node %d leads no partition of a new topic, so killing it would measure nothing", victim+1)
	}
	gap, err := load.Failover(t.Context(), target, func() { cluster.Processes()[victim].Kill(t) })
	harness.Check(t, w.name, err)
	_, err = admin.DeleteTopic(t.Context(), target.Topic)
	harness.Check(t, "deleting the topic", err)
	return figures{gapSeconds: gap.Seconds()}
}
