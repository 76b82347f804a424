package harness

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
)

// KafkaOptions describes an Apache Kafka cluster.
type KafkaOptions struct {
	Nodes int
	// Heap is each JVM's fixed heap, such as "2g", for a cluster that is to be measured. Without it the JVMs are
	// set to start quickly and stay small.
	Heap string
	// Advertise is the address that a single node gives to clients, in place of its own.
	Advertise string
	// Settings are more lines for server.properties, and Unset names settings to leave at Kafka's defaults.
	Settings, Unset []string
}

// Kafka is an Apache Kafka cluster whose nodes are each a broker and a controller.
type Kafka struct {
	nodes []*Process
	seeds []string
}

// StartKafka starts a cluster and waits until clients can use every broker.
func StartKafka(t T, options KafkaOptions) *Kafka {
	t.Helper()
	k := NewKafka(t, options)
	k.Start(t)
	return k
}

// NewKafka formats a cluster's directories without starting it.
func NewKafka(t T, options KafkaOptions) *Kafka {
	t.Helper()
	k := &Kafka{}
	var controllers, voters []string
	for i := range options.Nodes {
		k.seeds = append(k.seeds, FreeAddr(t))
		controllers = append(controllers, FreeAddr(t))
		voters = append(voters, fmt.Sprintf("%d@%s", i+1, controllers[i]))
	}
	var formatting errgroup.Group
	for i, addr := range k.seeds {
		dir := TempDir(t)
		advertised := addr
		if options.Advertise != "" {
			advertised = options.Advertise
		}
		properties := append(kafkaSettings(options.Nodes),
			fmt.Sprintf("node.id=%d", i+1),
			"controller.quorum.voters="+strings.Join(voters, ","),
			fmt.Sprintf("listeners=PLAINTEXT://%s,CONTROLLER://%s", addr, controllers[i]),
			"advertised.listeners=PLAINTEXT://"+advertised,
			"log.dirs="+filepath.Join(dir, "logs"))
		properties = slices.DeleteFunc(append(properties, options.Settings...), func(line string) bool {
			name, _, _ := strings.Cut(line, "=")
			return slices.Contains(options.Unset, name)
		})
		file := filepath.Join(dir, "server.properties")
		Check(t, "configuring Kafka", os.WriteFile(file, []byte(strings.Join(properties, "\n")), 0o600))

		format := KafkaTool(t, "kafka.tools.StorageTool", "format", "-t", "dGVycmFjZS1jb21wYXQtMQ", "-c", file)
		formatting.Go(func() error {
			_, err := format.Output(t.Context())
			return err
		})
		command := kafkaServer(t, options.Heap, file)
		k.nodes = append(k.nodes, newProcess(t, fmt.Sprintf("kafka-%d", i+1), func() Command { return command },
			func(ctx context.Context) error { return listsBrokers(ctx, addr, options.Nodes) }))
	}
	Check(t, "formatting Kafka's directories", formatting.Wait())
	return k
}

func kafkaSettings(nodes int) []string {
	replicas := min(nodes, 3)
	quorum := replicas/2 + 1
	return []string{
		"process.roles=broker,controller",
		"controller.listener.names=CONTROLLER",
		fmt.Sprintf("default.replication.factor=%d", replicas),
		fmt.Sprintf("min.insync.replicas=%d", quorum),
		fmt.Sprintf("offsets.topic.replication.factor=%d", replicas),
		fmt.Sprintf("transaction.state.log.replication.factor=%d", replicas),
		fmt.Sprintf("transaction.state.log.min.isr=%d", quorum),
		fmt.Sprintf("share.coordinator.state.topic.replication.factor=%d", replicas),
		fmt.Sprintf("share.coordinator.state.topic.min.isr=%d", quorum),
		"group.initial.rebalance.delay.ms=0",
		"log.segment.delete.delay.ms=0",
		"socket.send.buffer.bytes=-1",
		"socket.receive.buffer.bytes=-1",
		"replica.socket.receive.buffer.bytes=-1",
	}
}

func kafkaServer(t T, heap, properties string) Command {
	t.Helper()
	if heap == "" {
		return KafkaTool(t, "kafka.Kafka", properties)
	}
	return Command{Path: Program(t, "java"), Args: []string{
		"-Xms" + heap, "-Xmx" + heap, "-XX:+UseG1GC", "-XX:G1HeapRegionSize=16M", "-XX:MaxGCPauseMillis=20",
		javaLogLevel, "-cp", ClassPath(t, "kafka"), "kafka.Kafka", properties,
	}}
}

// KafkaTool returns the command for one of Kafka's own classes, such as org.apache.kafka.tools.DumpLogSegments.
func KafkaTool(t T, class string, args ...string) Command {
	t.Helper()
	return Java(t, ClassPath(t, "kafka"), class, args...)
}

// Processes returns the nodes' processes, in the order of their IDs, which begin at 1.
func (k *Kafka) Processes() []*Process { return k.nodes }

// Seeds returns the address of every broker, running or not.
func (k *Kafka) Seeds() []string { return k.seeds }

// Start starts the nodes that are down, and waits until every broker lists all the others.
func (k *Kafka) Start(t T) {
	t.Helper()
	startAll(t, k.nodes)
}
