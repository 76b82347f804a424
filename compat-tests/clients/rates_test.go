package clients

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/terrace/terrace/compat-tests/harness"
)

// The quotas are so low that any machine reaches them. The clients keep their default batches, of up to 1 MB.
const (
	quotaBytes     = 400_000
	ratePartitions = 6
	rateValueBytes = 1000
	rateRecords    = 20 * quotaBytes / rateValueBytes
)

// rateTimes holds when each record was acknowledged, and when each arrived, since before the client began.
type rateTimes struct{ Produced, Consumed []time.Duration }

// A rateClient writes rateRecords to the partitions of "out" in turn, while it reads as many from "in" in a group.
type rateClient func(*testing.T, server) rateTimes

func TestRateQuotasHoldAcrossBrokers(t *testing.T) {
	clients := map[string]rateClient{
		"franz-go":   ratesOfFranz,
		"java":       ratesOf(harness.Java(t, compileJava(t, "java/rates", "kafka-clients-4.4.0"), "Rates")),
		"librdkafka": ratesOf(harness.Command{Path: harness.Tool(t, "python/bin/python"), Args: []string{"python/rates.py"}}),
	}
	cluster := harness.StartTerrace(t, harness.Nodes(3))
	var running sync.WaitGroup // They run at once, whatever -parallel allows.
	defer running.Wait()
	for name, client := range clients {
		running.Go(func() {
			t.Run(name, func(t *testing.T) {
				s := server{seeds: cluster.Seeds(), clientID: cluster.CreateNamespace(t, name+"/rated"), terrace: cluster}
				s.createSpreadTopic(t, "in")
				s.createSpreadTopic(t, "out")
				unlimited := ofQuota(rateRecords, slices.Max(produceInTurn(t, s, "in")))
				cluster.SetPolicies(t, name+"/rated", fmt.Sprint("quota.produce-bytes=", quotaBytes), fmt.Sprint("quota.fetch-bytes=", quotaBytes))

				times := client(t, s)
				expectQuotaRate(t, "produced", times.Produced, unlimited)
				expectQuotaRate(t, "consumed", times.Consumed, unlimited)
			})
		})
	}
}

func (s server) createSpreadTopic(t *testing.T, topic string) {
	t.Helper()
	client := s.client(t)
	harness.CreateTopic(t, client, topic, ratePartitions, nil)
	topics, err := kadm.NewClient(client).ListTopics(t.Context(), topic)
	harness.Check(t, "describing the topic", err)
	leaders := map[int32]bool{}
	for _, partition := range topics[topic].Partitions {
		leaders[partition.Leader] = true
	}
	if len(leaders) != 3 {
		t.Fatalf("%s is on the brokers %v, and not on all three", topic, leaders)
	}
}

func ofQuota(records int, span time.Duration) float64 {
	return float64(records) * rateValueBytes / span.Seconds() / quotaBytes
}

// expectQuotaRate allows 10% either way, and a slow or stalled machine can only lower a rate. So the whole run must
// not pass the quota, and some third of it must reach the quota, if the machine had the speed to spare without one.
// Large batches arrive in lumps that meet the second condition easily: kafkaproto tests them under a clock of its own.
func expectQuotaRate(t *testing.T, what string, times []time.Duration, unlimited float64) {
	t.Helper()
	if len(times) != rateRecords {
		t.Fatalf("%s %d records, want %d", what, len(times), rateRecords)
	}
	slices.Sort(times)
	const third, spareSpeed = rateRecords / 3, 4
	overall, best := ofQuota(rateRecords, times[rateRecords-1]), ofQuota(third, times[third-1])
	for first := range rateRecords - third {
		best = max(best, ofQuota(third, times[first+third]-times[first]))
	}
	t.Logf("%s at %.3f of the quota, at %.3f from the first record at %v, and at %.3f over the best third; %.1f without a quota",
		what, overall, ofQuota(rateRecords, times[rateRecords-1]-times[0]), times[0].Round(time.Millisecond), best, unlimited)
	if overall > 1.1 || best < 0.9 && unlimited > spareSpeed {
		t.Errorf("%s: that is not within 10%% of the quota", what)
	}
}

func ratesOf(program harness.Command) rateClient {
	return func(t *testing.T, s server) (times rateTimes) {
		program.Args = append(program.Args, s.bootstrap(), s.clientID)
		for _, n := range []int{rateRecords, ratePartitions, rateValueBytes} {
			program.Args = append(program.Args, strconv.Itoa(n))
		}
		harness.Check(t, "decoding the times", json.Unmarshal([]byte(program.Run(t)), &times))
		return times
	}
}

func ratesOfFranz(t *testing.T, s server) (times rateTimes) {
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	began := time.Now()
	consumer := s.client(t, kgo.ConsumeTopics("in"), kgo.ConsumerGroup("readers"))
	consumed := make(chan error, 1)
	go func() {
		var err error
		for err == nil && len(times.Consumed) < rateRecords {
			fetches := consumer.PollFetches(ctx)
			times.Consumed, err = append(times.Consumed, slices.Repeat([]time.Duration{time.Since(began)}, fetches.NumRecords())...), fetches.Err()
		}
		consumed <- err
	}()
	times.Produced = produceInTurn(t, s, "out")
	harness.Check(t, "consuming", <-consumed)
	return times
}

func produceInTurn(t *testing.T, s server, topic string) (acknowledged []time.Duration) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	producer := s.client(t, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()))
	began, failure := time.Now(), error(nil)
	for i := range int32(rateRecords) {
		producer.Produce(ctx, &kgo.Record{Topic: topic, Partition: i % ratePartitions, Value: make([]byte, rateValueBytes)}, func(_ *kgo.Record, err error) {
			if acknowledged = append(acknowledged, time.Since(began)); err != nil {
				failure = err
			}
		})
	}
	harness.Check(t, "flushing", producer.Flush(ctx))
	harness.Check(t, "producing", failure)
	return acknowledged
}

func (b toolbox) clientQuotas(t *testing.T) {
	const configs, alice = "ConfigCommand ", "--entity-type users --entity-name alice "
	b.run(t, configs+alice+"--alter --add-config producer_byte_rate=1024,consumer_byte_rate=2048,request_percentage=200", "Completed")
	b.run(t, configs+alice+"--entity-type clients --entity-default --alter --add-config producer_byte_rate=512", "Completed")
	b.run(t, configs+"--entity-type clients --entity-name loader --alter --add-config consumer_byte_rate=4096", "Completed")
	b.see(t, configs+alice+"--describe", `user-principal 'alice' are .*consumer_byte_rate=2048`, `request_percentage=200`)
	b.see(t, configs+"--entity-type users --entity-type clients --describe", `'alice', the default client-id are producer_byte_rate=512`)
	b.see(t, configs+"--entity-type clients --describe", `client-id 'loader' are consumer_byte_rate=4096`)
	b.run(t, configs+alice+"--alter --delete-config consumer_byte_rate,request_percentage", "Completed")
	b.see(t, configs+alice+"--describe", `'alice' are producer_byte_rate=1024.0$`)
}
