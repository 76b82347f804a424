package chaos

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/compat-tests/harness"
)

const (
	jobsTopic     = "jobs"
	lettersTopic  = "dead-jobs"
	jobPartitions = 2
	jobKeys       = 12
	jobTick       = 100 * time.Millisecond
	// Both groups read all the jobs, and have the same topic for dead letters.
	plainQueue   = "plain"
	orderedQueue = "ordered"
	queueLock    = 2 * time.Second
)

// A queueLog is one group's history of one partition.
type queueLog struct {
	group string
	index int32

	mu         sync.Mutex
	leases     []Lease
	acceptedAt time.Duration // When the last confirmed accept was sent.
}

func (l *queueLog) String() string {
	return fmt.Sprintf("share group %s, partition %d", l.group, l.index)
}

// queueWorkload is the clients of share groups. It shares a workload's clock and complaints.
type queueWorkload struct {
	*workload
	namespace         string
	client            *kgo.Client
	topicID           [16]byte
	logs              []*queueLog
	producer, workers *crew
}

func startQueueWorkload(clients *workload, seed *rand.Rand, namespace string) *queueWorkload {
	t := clients.t
	t.Helper()
	w := &queueWorkload{workload: clients, namespace: namespace, producer: newCrew(t), workers: newCrew(t)}
	w.client = harness.Client(t, w.seeds, clientID(namespace), writerOptions()...)
	admin := harness.Client(t, w.seeds, clientID(namespace))
	defer admin.Close()
	harness.CreateTopic(t, admin, jobsTopic, jobPartitions, nil)
	harness.CreateTopic(t, admin, lettersTopic, jobPartitions, map[string]*string{"errors.deadletterqueue.group.enable": new("true")})
	for _, group := range []string{plainQueue, orderedQueue} {
		harness.Eventually(t, "share group "+group, func(ctx context.Context) error { return w.makeGroup(ctx, admin, group) })
		for index := range int32(jobPartitions) {
			log := &queueLog{group: group, index: index}
			w.logs = append(w.logs, log)
			for _, piggybacks := range []bool{false, true} {
				worker := &queueWorker{
					queueWorkload: w, log: log, member: fmt.Sprint(index, piggybacks), piggybacks: piggybacks,
					conn: w.wire(namespace), random: rand.New(rand.NewPCG(seed.Uint64(), 0)),
				}
				w.workers.start(worker.run)
			}
		}
	}
	random := rand.New(rand.NewPCG(seed.Uint64(), 0))
	w.producer.start(func(ctx context.Context) { w.produceJobs(ctx, random) })
	t.Cleanup(func() {
		w.producer.stop()
		w.workers.stop()
	})
	return w
}

// makeGroup gives a group its settings, and start offsets. Fetching needs no membership.
func (w *queueWorkload) makeGroup(ctx context.Context, admin *kgo.Client, group string) error {
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group}
	for name, value := range map[string]string{
		"share.record.lock.duration.ms": *milliseconds(queueLock), "share.delivery.count.limit": "3",
		"share.redelivery.delay.ms": "50", "share.order.by.key": strconv.FormatBool(group == orderedQueue),
		"errors.deadletterqueue.topic.name": lettersTopic, "errors.deadletterqueue.copy.record.enable": "true",
	} {
		resource.Configs = append(resource.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: name, Value: &value})
	}
	configure := kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{resource}}
	configured, err := configure.RequestWith(ctx, admin)
	if err != nil {
		return err
	}
	topic := kmsg.AlterShareGroupOffsetsRequestTopic{Topic: jobsTopic}
	for index := range int32(jobPartitions) {
		topic.Partitions = append(topic.Partitions, kmsg.AlterShareGroupOffsetsRequestTopicPartition{Partition: index})
	}
	alter := kmsg.AlterShareGroupOffsetsRequest{GroupID: group, Topics: []kmsg.AlterShareGroupOffsetsRequestTopic{topic}}
	altered, err := alter.RequestWith(ctx, admin)
	if err != nil {
		return err
	}
	errs := []error{kerr.ErrorForCode(configured.Resources[0].ErrorCode), kerr.ErrorForCode(altered.ErrorCode)}
	for _, answer := range altered.Topics {
		if w.topicID == [16]byte{} { // The first group's workers read it.
			w.topicID = answer.TopicID
		}
		for _, p := range answer.Partitions {
			errs = append(errs, kerr.ErrorForCode(p.ErrorCode))
		}
	}
	return errors.Join(errs...)
}

// produceJobs needs no record of its own: the checker takes the jobs from the topic.
func (w *queueWorkload) produceJobs(ctx context.Context, random *rand.Rand) {
	count := 0
	for range ticks(ctx, jobTick) {
		index := random.Int32N(jobPartitions)
		for range 1 + random.IntN(maxBurst) {
			count++
			record := &kgo.Record{Topic: jobsTopic, Partition: index, Key: fmt.Append(nil, random.IntN(jobKeys)), Value: fmt.Append(nil, "job ", count)}
			w.client.TryProduce(w.t.Context(), record, nil)
		}
	}
}

func (w *queueWorkload) stopProducing() { w.producer.stop() }

// awaitAccepts fails the test, but lets it go on, unless each group has an accept confirmed on each partition.
func (w *queueWorkload) awaitAccepts(since time.Duration) {
	w.t.Helper()
	lagging := func(context.Context) (names []string) {
		for _, log := range w.logs {
			log.mu.Lock()
			if log.acceptedAt <= since {
				names = append(names, log.String())
			}
			log.mu.Unlock()
		}
		return names
	}
	if names, began := lagging(w.t.Context()), w.now(); len(names) > 0 {
		w.awaitNone("a confirmed accept", lagging)
		w.t.Logf("%10s%q took %.1fs longer than the other clients", "", names, (w.now() - began).Seconds())
	}
}

// unfinished lists the partitions in which a group has lag.
func (w *queueWorkload) unfinished(ctx context.Context) (names []string) {
	for _, log := range w.logs {
		request := kmsg.DescribeShareGroupOffsetsRequest{Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{
			GroupID: log.group, Topics: []kmsg.DescribeShareGroupOffsetsRequestGroupTopic{{Topic: jobsTopic, Partitions: []int32{log.index}}},
		}}}
		described, err := request.RequestWith(ctx, w.client)
		if err != nil || len(described.Groups) == 0 || len(described.Groups[0].Topics) == 0 || described.Groups[0].Topics[0].Partitions[0].Lag != 0 {
			names = append(names, fmt.Sprintf("%s (%+v, %v)", log, described, err))
		}
	}
	return names
}

// readTopic returns all that a partition has.
func (w *queueWorkload) readTopic(topic string, index int32) (records []*kgo.Record) {
	w.t.Helper()
	var end kadm.ListedOffset
	harness.Eventually(w.t, "the end of "+topic, func(ctx context.Context) error {
		listed, err := kadm.NewClient(w.client).ListEndOffsets(ctx, topic)
		var found bool
		if end, found = listed.Lookup(topic, index); !found {
			return fmt.Errorf("it is not listed: %w", err)
		}
		return end.Err
	})
	ctx, cancel := context.WithTimeout(w.t.Context(), finalReadLimit)
	defer cancel()
	only := kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: {index: kgo.NewOffset().At(0)}})
	if !w.readRange(ctx, finalConsumer, Partition{w.namespace, index}, 0, end.Offset, func(r *kgo.Record) { records = append(records, r) }, only) {
		w.complain("only %d of the %d records of %s could be read", len(records), end.Offset, topic)
	}
	return records
}

func jobOf(r *kgo.Record) Job { return Job{r.Offset, string(r.Key), string(r.Value)} }

// finishQueues waits until no group has lag, and fails the test on any anomaly.
func (w *queueWorkload) finishQueues() {
	w.t.Helper()
	ctx, cancel := context.WithTimeout(w.t.Context(), stallLimit)
	defer cancel()
	harness.Check(w.t, "sending the last jobs", w.client.Flush(ctx))
	w.awaitNone("their lag to go", w.unfinished)
	w.workers.stop()

	var histories []QueueHistory
	var totals []string
	for index := range int32(jobPartitions) {
		jobs, letters := w.readTopic(jobsTopic, index), w.readTopic(lettersTopic, index)
		for _, log := range w.logs {
			if log.index == index {
				h := w.historyOf(log, jobs, letters)
				histories = append(histories, h)
				totals = append(totals, fmt.Sprintf("%s: %d jobs, %d deliveries, %d dead letters", log, len(h.Jobs), len(h.Leases), len(h.Letters)))
			}
		}
	}
	findings := CheckQueues(histories...)
	for _, kind := range slices.Sorted(maps.Keys(findings)) {
		w.t.Errorf("%s, %d times:\n%s", kind, findings[kind].Count, strings.Join(findings[kind].Examples, "\n"))
	}
	w.t.Logf("%s\nkinds of anomaly: %d", strings.Join(totals, "\n"), len(findings))
}

func (w *queueWorkload) historyOf(log *queueLog, jobs, letters []*kgo.Record) QueueHistory {
	h := QueueHistory{Name: log.String(), Ordered: log.group == orderedQueue, Lock: queueLock - clockSlack, Leases: log.leases}
	for _, r := range jobs {
		h.Jobs = append(h.Jobs, jobOf(r))
	}
	for _, r := range letters {
		headers := map[string]string{}
		for _, header := range r.Headers {
			headers[header.Key] = string(header.Value)
		}
		if headers["__dlq.errors.group"] != log.group {
			continue
		}
		letter := Letter{Job: jobOf(r), At: r.Timestamp.Sub(w.began) - clockSlack}
		var err error
		letter.Offset, err = strconv.ParseInt(headers["__dlq.errors.offset"], 10, 64)
		harness.Check(w.t, "reading a dead letter's offset", err)
		h.Letters = append(h.Letters, letter)
	}
	return h
}
