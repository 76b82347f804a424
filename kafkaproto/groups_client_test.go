package kafkaproto

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"
)

const consumedPartitions = 4

// A groupWatch follows which real consumer holds which partition.
type groupWatch struct {
	t       *testing.T
	ctx     context.Context
	broker  *testBroker
	changed chan struct{}

	mu      sync.Mutex
	holders map[int32]string
}

func newGroupWatch(t *testing.T) (*groupWatch, testTopic) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute) // This only turns a hang into a failure.
	t.Cleanup(cancel)
	w := &groupWatch{t: t, ctx: ctx, broker: newTestBroker(t), changed: make(chan struct{}, 1), holders: map[int32]string{}}
	return w, w.broker.dial(t, "app").createTopic("orders", consumedPartitions)
}

func (w *groupWatch) consumer(name string, options ...kgo.Opt) *kgo.Client {
	note := func(holds bool) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, moved map[string][]int32) {
			w.mu.Lock()
			defer w.mu.Unlock()
			for _, index := range moved["orders"] {
				if other, held := w.holders[index]; held && other != name {
					w.t.Errorf("%s and %s both have partition %d", other, name, index)
				}
				if w.holders[index] = name; !holds {
					delete(w.holders, index)
				}
			}
			select {
			case w.changed <- struct{}{}:
			default:
			}
		}
	}
	return w.broker.client(w.t, append(options,
		kgo.ConsumerGroup("billing"), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit(),
		kgo.HeartbeatInterval(100*time.Millisecond), kgo.FetchMaxWait(100*time.Millisecond),
		kgo.OnPartitionsAssigned(note(true)), kgo.OnPartitionsRevoked(note(false)))...)
}

// await returns once each consumer holds so many partitions.
func (w *groupWatch) await(want map[string]int) {
	w.t.Helper()
	for {
		counts := map[string]int{}
		w.mu.Lock()
		for _, name := range w.holders {
			counts[name]++
		}
		w.mu.Unlock()
		if maps.Equal(counts, want) {
			return
		}
		select {
		case <-w.changed:
		case <-w.ctx.Done():
			w.t.Fatalf("consumers hold %v, want %v", counts, want)
		}
	}
}

// produceRound writes a record to each partition.
func (w *groupWatch) produceRound(topic testTopic, round int) {
	c := w.broker.dial(w.t, "app")
	for index := range int32(consumedPartitions) {
		c.produce(topic, index, fmt.Sprint(round))
	}
}

// consumeRound reads so many records, all of one round, and commits them.
func (w *groupWatch) consumeRound(client *kgo.Client, round, count int) {
	w.t.Helper()
	for count > 0 {
		fetches := client.PollFetches(w.ctx)
		check(w.t, fetches.Err())
		for r := range fetches.RecordsAll() {
			equal(w.t, "record", string(r.Value), fmt.Sprint(round))
			count--
		}
	}
	check(w.t, client.CommitUncommittedOffsets(w.ctx))
}

// shareAndResume has two consumers share a topic, and the second take over from the first.
func shareAndResume(t *testing.T, options []kgo.Opt) *groupWatch {
	w, topic := newGroupWatch(t)
	w.produceRound(topic, 1)
	first := w.consumer("first", options...)
	w.consumeRound(first, 1, 4)

	second := w.consumer("second", options...)
	w.await(map[string]int{"first": 2, "second": 2})
	w.produceRound(topic, 2)
	w.consumeRound(first, 2, 2)
	w.consumeRound(second, 2, 2)

	first.Close()
	w.await(map[string]int{"second": 4})
	w.produceRound(topic, 3)
	w.consumeRound(second, 3, 4)
	second.Close()
	return w
}

func TestRealConsumersShareAndResume(t *testing.T) {
	for name, options := range map[string][]kgo.Opt{
		"eager":       {kgo.Balancers(kgo.RangeBalancer())},
		"cooperative": {kgo.Balancers(kgo.CooperativeStickyBalancer())},
		"old client":  {kgo.Balancers(kgo.RoundRobinBalancer()), kgo.MaxVersions(kversion.V0_11_0())},
	} {
		t.Run(name, func(t *testing.T) {
			w := shareAndResume(t, options)
			equal(t, "state", w.broker.dial(t, "app").describeGroup(6, "billing").State, "Empty")
		})
	}
}

func TestRealStaticMemberRestartsWithoutRebalance(t *testing.T) {
	w, topic := newGroupWatch(t)
	eager := kgo.Balancers(kgo.RangeBalancer())
	leader := w.consumer("a", eager, kgo.InstanceID("a"))
	w.await(map[string]int{"a": 4})
	follower := w.consumer("b", eager, kgo.InstanceID("b"))
	w.await(map[string]int{"a": 2, "b": 2})
	w.produceRound(topic, 1)
	w.consumeRound(follower, 1, 2)
	_, before := leader.GroupMetadata()

	follower.Close()
	w.produceRound(topic, 2)
	follower = w.consumer("b", eager, kgo.InstanceID("b"))
	w.consumeRound(follower, 2, 2)
	_, after := follower.GroupMetadata()
	equal(t, "generation", after, before)
}
