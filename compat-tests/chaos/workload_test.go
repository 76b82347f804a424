package chaos

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/terrace/terrace/compat-tests/harness"
)

const (
	// Every namespace has a topic and a group of the same name, so a record or an offset that strays would show.
	topicName      = "orders"
	groupName      = "billing"
	partitionCount = 3
	groupMembers   = 2

	rawProducer    = "raw"
	tailConsumer   = "tail"
	replayConsumer = "replay"
	finalConsumer  = "final"

	// stallLimit is how long clients may stand still while they ought to carry on. It allows for a loaded machine.
	stallLimit = 45 * time.Second
	// finalReadLimit bounds the reading of a whole partition.
	finalReadLimit = 10 * time.Minute
)

func clientID(namespace string) string { return namespace + "/chaos" }

// impatience has a client give up on a silent broker within seconds.
func impatience() []kgo.Opt {
	return []kgo.Opt{
		kgo.RequestTimeoutOverhead(wireTimeout), kgo.DialTimeout(wireTimeout), kgo.MetadataMinAge(100 * time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 100 * time.Millisecond }),
	}
}

// crew is goroutines that stop together.
type crew struct {
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
}

func newCrew(t *testing.T) *crew {
	c := &crew{}
	c.ctx, c.cancel = context.WithCancel(t.Context())
	return c
}

func (c *crew) start(task func(context.Context)) { c.running.Go(func() { task(c.ctx) }) }

func (c *crew) stop() {
	c.cancel()
	c.running.Wait()
}

// workload is the clients of some namespaces, at a fixed rate.
type workload struct {
	*recorder
	t                    *testing.T
	seeds                []string
	partitions           []Partition
	producers, consumers *crew
}

// startWorkload creates the topics, and returns once every partition is written, read and committed.
func startWorkload(t *testing.T, seeds []string, namespaces ...string) *workload {
	t.Helper()
	w := &workload{t: t, seeds: seeds, producers: newCrew(t), consumers: newCrew(t)}
	for _, namespace := range namespaces {
		admin := harness.Client(t, seeds, clientID(namespace))
		harness.CreateTopic(t, admin, topicName, partitionCount, nil)
		admin.Close()
		for index := range int32(partitionCount) {
			w.partitions = append(w.partitions, Partition{namespace, index})
		}
	}
	w.recorder = newRecorder(w.partitions)
	for _, namespace := range namespaces {
		w.startIdempotentProducer(namespace, "plain", kgo.NoCompression())
		w.startIdempotentProducer(namespace, "snappy", kgo.SnappyCompression())
		w.startTail(namespace)
		for range groupMembers {
			w.startMember(namespace)
		}
		w.consumers.start(func(ctx context.Context) { w.replay(ctx, namespace) })
		w.consumers.start(func(ctx context.Context) { w.watchOffsets(ctx, namespace) })
	}
	for _, p := range w.partitions {
		w.producers.start(func(ctx context.Context) { w.produceRaw(ctx, p) })
	}
	t.Cleanup(func() {
		w.producers.stop()
		w.consumers.stop()
	})
	w.awaitClients()
	return w
}

func (w *workload) wire(namespace string) *wire {
	return &wire{seeds: w.seeds, clientID: clientID(namespace)}
}

// await fails the test, but lets it go on to the checker, unless every partition comes as far as wanted.
func (w *workload) await(awaiting string, wanted func(Partition, *progress) bool) {
	w.t.Helper()
	ctx, cancel := context.WithTimeout(w.t.Context(), stallLimit)
	defer cancel()
	for range ticks(ctx, 20*time.Millisecond) {
		if len(w.lacking(wanted)) == 0 {
			return
		}
	}
	w.t.Errorf("at %v: %v have waited %v for %s", w.now().Round(time.Millisecond), w.lacking(wanted), stallLimit, awaiting)
}

// awaitAcks waits until every partition has acknowledged a new send.
func (w *workload) awaitAcks() {
	w.t.Helper()
	since := w.now()
	w.await("an acknowledgement", func(_ Partition, at *progress) bool { return at.acknowledgedSend > since })
}

// awaitClients waits until, on every partition, a new send is acknowledged, delivered and committed.
func (w *workload) awaitClients() {
	w.t.Helper()
	w.awaitAcks()
	ends := map[Partition]int64{}
	for _, p := range w.partitions {
		ends[p] = w.acknowledgedEnd(p)
	}
	w.awaitConsumers(ends)
}

func (w *workload) awaitConsumers(ends map[Partition]int64) {
	w.t.Helper()
	w.await("the direct consumer", func(p Partition, at *progress) bool { return at.deliveredEnd[tailConsumer] >= ends[p] })
	w.await("the group's commit", func(p Partition, at *progress) bool { return at.committed >= ends[p] })
}

func (w *workload) reportComplaints() {
	w.t.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, complaint := range w.complaints {
		w.t.Error(complaint)
	}
	w.complaints = nil
}

// finish stops the clients, reads everything once more, and fails the test on any anomaly.
func (w *workload) finish() History {
	w.t.Helper()
	w.producers.stop()
	ends := w.endOffsets()
	w.awaitConsumers(ends)
	w.consumers.stop()

	final := make([]Read, len(w.partitions))
	ctx, cancel := context.WithTimeout(w.t.Context(), finalReadLimit)
	defer cancel()
	var readers sync.WaitGroup
	for i, p := range w.partitions {
		readers.Go(func() { final[i] = w.readAll(ctx, p, ends[p]) })
	}
	readers.Wait()

	w.reportComplaints()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.history.Subscribers, w.history.Final = []string{tailConsumer, groupName}, final
	findings := Check(w.history)
	for _, kind := range slices.Sorted(maps.Keys(findings)) {
		w.t.Errorf("%s, %d times:\n%s", kind, findings[kind].Count, strings.Join(findings[kind].Examples, "\n"))
	}
	w.t.Logf("%s\nunacknowledged because: %v\nkinds of anomaly: %d", summarise(w.history), w.failures, len(findings))
	return w.history
}

// readAll gives up once nothing has come for stallLimit.
func (w *workload) readAll(ctx context.Context, p Partition, end int64) Read {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stall := time.AfterFunc(stallLimit, cancel)
	defer stall.Stop()
	read := Read{Consumer: finalConsumer, Partition: p}
	if !w.readRange(ctx, finalConsumer, p, 0, end, func(record *kgo.Record) {
		stall.Reset(stallLimit)
		read.Deliveries = append(read.Deliveries, Delivery{record.Offset, recordOf(record.Value)})
	}) {
		w.complain("only %d of the %d records of %s could be read", len(read.Deliveries), end, p)
	}
	return read
}

func (w *workload) endOffsets() map[Partition]int64 {
	w.t.Helper()
	ends := map[Partition]int64{}
	for _, p := range w.partitions {
		admin := kadm.NewClient(harness.Client(w.t, w.seeds, clientID(p.Namespace), impatience()...))
		harness.Eventually(w.t, "the end of "+p.String(), func(ctx context.Context) error {
			listed, err := admin.ListEndOffsets(ctx, topicName)
			end, found := listed.Lookup(topicName, p.Index)
			if !found {
				return fmt.Errorf("it is not listed: %w", err)
			}
			ends[p] = end.Offset
			return end.Err
		})
	}
	return ends
}

func summarise(h History) string {
	var sends, commits [Failed + 1]int
	for _, send := range h.Sends {
		sends[send.Outcome]++
	}
	for _, commit := range h.Commits {
		commits[commit.Outcome]++
	}
	delivered := map[string]int{}
	for _, read := range slices.Concat(h.Reads, h.Final) {
		delivered[read.Consumer] += len(read.Deliveries)
	}
	return fmt.Sprintf("sends: %d acknowledged, %d failed, %d unknown\n"+
		"commits: %d acknowledged, %d failed, %d unknown; %d lookups\ndelivered: %v",
		sends[Acknowledged], sends[Failed], sends[Unknown],
		commits[Acknowledged], commits[Failed], commits[Unknown], len(h.Lookups), delivered)
}
