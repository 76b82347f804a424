package main

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/terrace/terrace/compat-tests/harness"
	"github.com/terrace/terrace/internal/load"
)

const (
	javaRecords = 600_000
	// javaWarmUpRecords of them are for the tool's own JVM, and are not measured.
	javaWarmUpRecords = 200_000
	javaValueBytes    = 1024
	javaValues        = 4096
)

var (
	javaRows = []row{{megabytes, nil}}
	javaRate = regexp.MustCompile(`steady state records sent, ([0-9.]+) records/sec`)
)

func (b *bench) withTool(t harness.T, w workload, system string) figures {
	target, admin := b.newTopic(t, w, system)
	measured := w.tool(t, target)
	_, err := admin.DeleteTopic(t.Context(), target.Topic)
	harness.Check(t, "deleting the topic", err)
	return measured
}

// producerPerformance checks our load generator against Kafka's own, which has no consumer beside it.
func producerPerformance(settings ...string) func(harness.T, load.Target) figures {
	return func(t harness.T, target load.Target) figures {
		args := []string{
			"--topic", target.Topic, "--num-records", strconv.Itoa(javaRecords), "--warmup-records", strconv.Itoa(javaWarmUpRecords),
			"--payload-file", writeValues(t), "--throughput", "-1", "--bootstrap-server", strings.Join(target.Seeds, ","),
			"--command-property", "client.id=" + load.ClientID, "acks=all", "linger.ms=5",
		}
		tool := harness.KafkaTool(t, "org.apache.kafka.tools.ProducerPerformance", append(args, settings...)...)
		// It runs long enough to repay the optimizing compiler.
		tool.Args = slices.DeleteFunc(tool.Args, func(arg string) bool { return strings.HasPrefix(arg, "-XX:TieredStopAtLevel") })
		output := tool.Run(t)
		match := javaRate.FindStringSubmatch(output)
		if match == nil {
			t.Fatalf("the tool gave no rate:\n%s", output)
		}
		rate, err := strconv.ParseFloat(match[1], 64)
		harness.Check(t, "reading the tool's rate", err)
		harness.Check(t, "reading back", load.Count(t.Context(), target, javaRecords))
		return figures{megabytes: rate * javaValueBytes / 1e6}
	}
}

// writeValues makes a file of random lines. The tool would otherwise spend its time on random numbers.
func writeValues(t harness.T) string {
	random := make([]byte, base64.StdEncoding.DecodedLen(javaValues*javaValueBytes))
	_, _ = rand.Read(random) // It never fails.
	lines := slices.Collect(slices.Chunk(base64.StdEncoding.AppendEncode(nil, random), javaValueBytes))
	path := filepath.Join(harness.TempDir(t), "values")
	harness.Check(t, "writing the values", os.WriteFile(path, bytes.Join(lines, []byte("\n")), 0o600))
	return path
}
