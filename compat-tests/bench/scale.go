package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/terrace/terrace/compat-tests/harness"
	"github.com/terrace/terrace/internal/load"
)

const (
	partitionsPerNamespace = 100
	namespacesPerTenant    = 10
	topicCreators          = 16
	scaleIdleTime          = 5 * time.Second

	createSeconds   = "making the topics, s"
	writeSeconds    = "writing to each partition, s"
	idleCores       = "cores of an idle node"
	writableSeconds = "all written again after a kill, s"
)

// scale writes once to each partition of many namespaces, kills a node, and writes to each again.
func (b *bench) scale(t harness.T, w workload) figures {
	own, cluster := b.alone(t, harness.Nodes(clusterNodes))
	targets := createNamespaces(t, cluster, b.namespaces)
	measured := figures{}
	timed := func(figure string, do func() error) {
		defer b.profile(t, cluster, w.name+" "+figure)()
		began := time.Now()
		harness.Check(t, figure, do())
		measured[figure] = time.Since(began).Seconds()
	}
	timed(createSeconds, func() error { return createTopics(t, targets) })

	spread, err := load.NewSpread(t.Context(), targets)
	harness.Check(t, "making the producers", err)
	defer spread.Close()
	timed(writeSeconds, spread.Write)
	w.partitions = len(targets) * partitionsPerNamespace / 50 // For how long to wait.
	own.settle(t, w)

	before := usageOf(t, cluster.Processes())
	time.Sleep(scaleIdleTime)
	measured[idleCores] = usageOf(t, cluster.Processes()).coresSince(before) / clusterNodes

	victimsPeak := peakMiB(t, cluster.Processes())
	timed(writableSeconds, func() error {
		cluster.Nodes[len(b.results[resultKey{w.name, terrace, writeSeconds}])%clusterNodes].Kill(t)
		return spread.Write()
	})
	measured[peakResident] = max(victimsPeak, peakMiB(t, cluster.Processes()))
	harness.Check(t, "reading back", spread.Verify())
	return measured
}

func createNamespaces(t harness.T, cluster *harness.Cluster, count int) (targets []load.Target) {
	var yaml strings.Builder
	yaml.WriteString("version: 1\ntenants:\n")
	for i := range count {
		tenant := fmt.Sprint("tenant-", i/namespacesPerTenant)
		if i%namespacesPerTenant == 0 {
			fmt.Fprintf(&yaml, "  %s:\n    namespaces:\n", tenant)
		}
		fmt.Fprintf(&yaml, "      space-%d: {}\n", i)
		targets = append(targets, load.Target{
			Seeds: cluster.Seeds(), Topic: "events", Partitions: partitionsPerNamespace, ClientID: fmt.Sprintf("%s/space-%d/bench", tenant, i),
		})
	}
	file := filepath.Join(harness.TempDir(t), "tenants.yaml")
	harness.Check(t, "writing the tenants", os.WriteFile(file, []byte(yaml.String()), 0o600))
	cluster.Admin(t, "apply", "-f", file)
	return targets
}

func createTopics(t harness.T, targets []load.Target) error {
	group, ctx := errgroup.WithContext(t.Context())
	group.SetLimit(topicCreators)
	for _, target := range targets {
		group.Go(func() error {
			admin, err := kadm.NewOptClient(kgo.SeedBrokers(target.Seeds...), kgo.ClientID(target.ClientID))
			if err != nil {
				return err
			}
			defer admin.Close()
			_, err = admin.CreateTopic(ctx, int32(target.Partitions), -1, nil, target.Topic)
			return err
		})
	}
	return group.Wait()
}
