package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/terrace/terrace/internal/load"
)

const (
	benchRamp          = time.Second
	benchAdminTime     = 30 * time.Second
	maxBenchTime       = time.Hour
	maxBenchPartitions = 100_000
	// maxBenchSamples bounds the memory of the latency workload, which keeps every sample.
	maxBenchSamples = 100_000_000
)

var benchWorkloads = []string{"bulk", "small", "latency", "transactions", "share"}

// benchResult has the figures of one workload. Those that it does not measure are left out.
type benchResult struct {
	Workload         string   `json:"workload"`
	BytesPerSecond   *float64 `json:"bytes_per_second,omitempty"`
	RecordsPerSecond *float64 `json:"records_per_second,omitempty"`
	CommitsPerSecond *float64 `json:"commits_per_second,omitempty"`
	P50Ms            *float64 `json:"p50_ms,omitempty"`
	P99Ms            *float64 `json:"p99_ms,omitempty"`
	MaxMs            *float64 `json:"max_ms,omitempty"`
}

func (r benchResult) String() string {
	switch {
	case r.BytesPerSecond != nil:
		return fmt.Sprintf("%.1f MB/s", *r.BytesPerSecond/1e6)
	case r.CommitsPerSecond != nil:
		return fmt.Sprintf("%.0f commits/s", *r.CommitsPerSecond)
	case r.RecordsPerSecond != nil:
		return fmt.Sprintf("%.0f records/s", *r.RecordsPerSecond)
	}
	return fmt.Sprintf("p50 %.2f ms, p99 %.2f ms, max %.2f ms", *r.P50Ms, *r.P99Ms, *r.MaxMs)
}

// benchPlan is what the flags ask for.
type benchPlan struct {
	target   load.Target
	duration time.Duration
	rate     int
	replicas int16
	configs  []string
}

func newBenchCommand() *cobra.Command {
	var plan benchPlan
	cmd := &cobra.Command{
		Use: "bench [WORKLOAD...]", Short: "Measure any Kafka-compatible server", ValidArgs: benchWorkloads,
		Long: `Measure any Kafka-compatible server. The default workloads are bulk, small and latency.

  bulk          one producer of 1 KiB records, and a consumer that follows it
  small         64 producers, each awaiting the acknowledgement of a 100 B record
  latency       1 KiB records at --rate, from when each is due until it is consumed
  transactions  8 producers, each committing 4 records at a time
  share         a share group of 8 consumers that accept 100 B records

Each workload makes a topic, and deletes it afterwards. Producers are idempotent, with acks=all.
A workload fails unless every acknowledged record is read back. bulk writes all that the server
takes, so mind its disks.`,
		Example: `  terrace bench
  terrace bench latency --rate 500 --client-id acme/prod/bench
  terrace bench bulk -b kafka-1:9092 --replicas 3 --topic-config min.insync.replicas=2 --duration 1m`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				args = benchWorkloads[:3]
			}
			return plan.run(cmd, args)
		},
	}
	addKafkaFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&plan.target.ClientID, "client-id", "terrace-bench", "the client `ID`, which in Terrace chooses the namespace")
	flags.IntVar(&plan.target.Partitions, "partitions", 24, "the partitions of each topic")
	flags.Int16Var(&plan.replicas, "replicas", -1, "their replication factor; -1 is the server's default")
	flags.StringArrayVar(&plan.configs, "topic-config", nil, "`KEY=VALUE` for each topic, repeated")
	flags.Var(newTimeFlag(&plan.duration, "10s"), "duration", "the measured time of each workload")
	flags.IntVar(&plan.rate, "rate", 1000, "the records a second of latency")
	return cmd
}

func (p *benchPlan) check(cmd *cobra.Command, workloads []string) (configs map[string]*string, err error) {
	for _, name := range workloads {
		if !slices.Contains(benchWorkloads, name) {
			return nil, usageError(cmd, "unknown workload %q: choose from %s", name, strings.Join(benchWorkloads, ", "))
		}
	}
	switch {
	case p.duration <= 0 || p.duration > maxBenchTime:
		return nil, usageError(cmd, "--duration must be above zero and at most %v", maxBenchTime)
	case p.target.Partitions < 1 || p.target.Partitions > maxBenchPartitions:
		return nil, usageError(cmd, "--partitions must be from 1 to %d", maxBenchPartitions)
	case p.rate < 1 || float64(p.rate)*(benchRamp+p.duration).Seconds() > maxBenchSamples:
		return nil, usageError(cmd, "--rate must be above zero, and give at most %d records", maxBenchSamples)
	}
	configs = map[string]*string{}
	for _, pair := range p.configs {
		key, value, found := strings.Cut(pair, "=")
		if !found {
			return nil, usageError(cmd, "--topic-config %q is not KEY=VALUE", pair)
		}
		configs[key] = &value
	}
	return configs, nil
}

func (p *benchPlan) run(cmd *cobra.Command, workloads []string) error {
	configs, err := p.check(cmd, workloads)
	if err != nil {
		return err
	}
	if p.target.Seeds, p.target.Options, err = kafkaOptions(cmd); err != nil {
		return err
	}
	admin, err := kadm.NewOptClient(append(slices.Clone(p.target.Options), kgo.SeedBrokers(p.target.Seeds...), kgo.ClientID(p.target.ClientID))...)
	if err != nil {
		return err
	}
	defer admin.Close()

	var results []benchResult
	for _, name := range workloads {
		p.target.Topic = fmt.Sprintf("terrace-bench-%s-%s", name, strings.ToLower(rand.Text()[:8]))
		note(cmd, "running %s for %v on the topic %s", name, p.duration, p.target.Topic)
		result := benchResult{Workload: name}
		if err = p.withTopic(cmd.Context(), admin, configs, func() error { return p.measure(cmd.Context(), &result) }); err != nil {
			err = fmt.Errorf("%s: %w", name, err)
			break
		}
		results = append(results, result)
	}
	if len(results) == 0 {
		return err
	}
	return errors.Join(err, show(cmd, results, func(t *table) {
		t.row("WORKLOAD", "RESULT")
		for _, result := range results {
			t.row(result.Workload, result)
		}
	}))
}

// withTopic deletes the topic after an interrupt too.
func (p *benchPlan) withTopic(ctx context.Context, admin *kadm.Client, configs map[string]*string, use func() error) error {
	creating, cancel := context.WithTimeout(ctx, benchAdminTime)
	defer cancel()
	if created, err := admin.CreateTopic(creating, int32(p.target.Partitions), p.replicas, configs, p.target.Topic); err != nil {
		return fmt.Errorf("creating a topic at %s: %w %s", strings.Join(p.target.Seeds, ","), err, created.ErrMessage)
	}
	err := use()
	deleting, cancel := context.WithTimeout(context.WithoutCancel(ctx), benchAdminTime)
	defer cancel()
	if _, failure := admin.DeleteTopic(deleting, p.target.Topic); failure != nil {
		err = errors.Join(err, fmt.Errorf("the topic %s is left, since deleting it failed: %w", p.target.Topic, failure))
	}
	return err
}

func (p *benchPlan) measure(ctx context.Context, r *benchResult) (err error) {
	timing, rate := load.Timing{Ramp: benchRamp, Measure: p.duration}, new(float64)
	switch r.Workload {
	case "bulk":
		r.BytesPerSecond = rate
		*rate, err = load.Bulk(ctx, p.target, timing)
	case "small":
		r.RecordsPerSecond = rate
		*rate, err = load.Small(ctx, p.target, timing)
	case "share":
		r.RecordsPerSecond = rate
		*rate, err = load.Share(ctx, p.target, timing)
	case "transactions":
		r.CommitsPerSecond = rate
		*rate, err = load.Transactions(ctx, p.target, timing)
	default:
		var samples load.Latencies
		if samples, err = load.Latency(ctx, p.target, timing, p.rate); err == nil {
			ms := func(q float64) *float64 { return new(float64(samples.Quantile(q)) / float64(time.Millisecond)) }
			r.P50Ms, r.P99Ms, r.MaxMs = ms(0.5), ms(0.99), ms(1)
		}
	}
	return err
}
