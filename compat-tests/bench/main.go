// Bench measures Terrace beside Apache Kafka, in one run and with one load generator, and prints a Markdown report.
//
// Three nodes of each system run on loopback and are loaded one at a time, in alternation. Kafka is warmed up first,
// and is measured as it comes (no fsync) and as "durable" (flush.messages=1). Terrace runs with its defaults. A
// round counts only if every acknowledged record was read back. It needs Linux, for /proc and direct writes.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/terrace/terrace/compat-tests/harness"
)

// The systems, by the names that the flags use.
const (
	terrace      = "terrace"
	kafka        = "kafka"
	durableKafka = "kafka-durable"
)

var allSystems = []string{terrace, kafka, durableKafka}

// fullWarmUp is what Kafka's compiler needs on two cores. After 30 s, Kafka has half its throughput.
const fullWarmUp = 5 * time.Minute

type options struct {
	systems      []string
	workloads    []workload
	rounds       int
	round        time.Duration
	warmUp       time.Duration
	dir          string
	terraceFlags []string

	coldBytes      int64
	coldPartitions int
	namespaces     int
	chart          string
	profiles       string
	farDir         string
}

func main() {
	debug.SetGCPercent(400) // The generator's heap is small, and its collections take CPU from the servers.
	if order := os.Getenv(replayerVariable); order != "" {
		os.Exit(harness.Main(func(t harness.T) { harness.Check(t, "replaying", runReplayer(order)) }))
	}
	o, err := parseOptions(os.Args[1:])
	if err == nil {
		err = os.Setenv("TMPDIR", o.dir)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}
	os.Exit(harness.Main(func(t harness.T) {
		b := &bench{options: o, results: results{}}
		machine := describeMachine(t, o.dir)
		// What was measured before a failure is still worth having.
		defer func() { fmt.Print(report(o, machine, b.results)) }()
		b.run(t)
		if o.chart != "" {
			harness.Check(t, "saving the chart", os.WriteFile(o.chart, chart(o, machine, b.results), 0o644))
		}
	}))
}

func parseOptions(args []string) (options, error) {
	var names []string
	for _, w := range workloads {
		names = append(names, w.name)
	}
	var o options
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	systems := flags.String("systems", strings.Join(allSystems, ","), "the systems to measure")
	chosen := flags.String("workloads", strings.Join(names, ","), "the workloads to run; a name's first word, such as latency, means all that begin with it")
	quick := flags.Bool("quick", false, "change the defaults to Terrace alone, one round of 3s, 512 MiB to replay and 100 namespaces")
	terraceFlags := flags.String("terrace-flags", "", "more flags for every Terrace node, separated by spaces")
	flags.IntVar(&o.rounds, "rounds", 3, "rounds of each workload on each system")
	flags.DurationVar(&o.round, "round", 6*time.Second, "the measured time of a round")
	flags.DurationVar(&o.warmUp, "warm-up", fullWarmUp, "how long Kafka runs the workloads before it is measured")
	flags.StringVar(&o.dir, "dir", "/var/tmp", "a directory on the disk to measure, for the servers' data")
	coldMiB := flags.Int64("cold-mib", 4096, "the MiB of records that cold, catch-up and cold-30ms replay, and that growth-bytes stores")
	flags.IntVar(&o.coldPartitions, "cold-partitions", usualPartitions, "the partitions that hold them")
	flags.IntVar(&o.namespaces, "namespaces", 1000, "the namespaces of scale, each with 100 partitions")
	flags.StringVar(&o.chart, "chart", "", "an SVG `file` to draw the comparison with Kafka in")
	flags.StringVar(&o.profiles, "profiles", "", "a `directory` to save Terrace's CPU and heap profiles in, which slows it a little")
	flags.StringVar(&o.farDir, "far-dir", "", "a `directory` on another device, for the second cluster of the geo workloads")
	err := flags.Parse(args)
	if err == nil && *quick {
		// The flags that were given win over these.
		err = flags.Parse(append([]string{"-systems", terrace, "-rounds", "1", "-round", "3s", "-cold-mib", "512", "-namespaces", "100"}, args...))
	}
	switch {
	case err != nil:
		return o, err
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q: see -help", flags.Arg(0))
	case o.rounds < 1 || o.round <= 0 || *coldMiB < 1 || o.coldPartitions < 1 || o.namespaces < 1:
		return o, errors.New("-rounds, -round, -cold-mib, -cold-partitions and -namespaces must be above zero")
	}

	o.coldBytes = *coldMiB << 20
	o.terraceFlags = strings.Fields(*terraceFlags)
	if o.systems, err = choose("system", *systems, allSystems); err != nil {
		return o, err
	}
	if names, err = choose("workload", *chosen, names); err != nil {
		return o, err
	}
	o.workloads = slices.DeleteFunc(slices.Clone(workloads), func(w workload) bool { return !slices.Contains(names, w.name) })
	if !slices.ContainsFunc(o.workloads, func(w workload) bool { return w.own == nil }) {
		o.systems = []string{terrace}
	}
	return o, nil
}

// choose returns, in their own order, the names that a comma-separated list selects. A word that is no name itself
// selects the names that begin with it and a hyphen.
func choose(kind, list string, names []string) ([]string, error) {
	wanted := map[string]bool{}
	for word := range strings.SplitSeq(list, ",") {
		found := false
		for _, name := range names {
			if name == word || !slices.Contains(names, word) && strings.HasPrefix(name, word+"-") {
				wanted[name], found = true, true
			}
		}
		if !found {
			return nil, fmt.Errorf("unknown %s %q: choose from %s", kind, word, strings.Join(names, ", "))
		}
	}
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !wanted[name] }), nil
}
