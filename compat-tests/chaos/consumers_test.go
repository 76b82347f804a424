package chaos

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/compat-tests/harness"
)

const (
	fetchWait = 500 * time.Millisecond
	// A replay reads up to replayRecords. Half of them begin within recentRecords of the end, where the tiers meet.
	replayTick    = 500 * time.Millisecond
	replayTimeout = 2 * time.Second
	replayRecords = 100
	replayBytes   = 64 << 10
	recentRecords = 1000

	commitTick     = 200 * time.Millisecond
	sessionTimeout = 6 * time.Second
)

// consumerOptions make a consumer report an offset out of range, or a truncated log, rather than move on.
func consumerOptions(more ...kgo.Opt) []kgo.Opt {
	return append(append(impatience(),
		kgo.FetchMaxWait(fetchWait), kgo.ConsumeStartOffset(kgo.NewOffset().At(0)), kgo.ConsumeResetOffset(kgo.NoResetOffset()),
	), more...)
}

func consuming(p Partition, from int64) kgo.Opt {
	return kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topicName: {p.Index: kgo.NewOffset().At(from)}})
}

// poll complains of every error that a fault does not explain.
func (w *workload) poll(ctx context.Context, client *kgo.Client, consumer, namespace string) []*kgo.Record {
	fetches := client.PollFetches(ctx)
	fetches.EachError(func(_ string, index int32, err error) {
		_, truncated := errors.AsType[*kgo.ErrDataLoss](err)
		code, answered := errors.AsType[*kerr.Error](err)
		if truncated || answered && !code.Retriable && !isRebalance(err) {
			w.complain("%s of %s: %v", consumer, Partition{namespace, index}, err)
		}
	})
	return fetches.Records()
}

func isRebalance(err error) bool {
	return errors.Is(err, kerr.RebalanceInProgress) || errors.Is(err, kerr.IllegalGeneration) || errors.Is(err, kerr.UnknownMemberID)
}

// startTail starts a direct consumer that reads a namespace's topic once, from its start.
func (w *workload) startTail(namespace string) {
	client := harness.Client(w.t, w.seeds, clientID(namespace), consumerOptions(kgo.ConsumeTopics(topicName))...)
	var reads [partitionCount]int
	for index := range int32(partitionCount) {
		reads[index] = w.beginRead(tailConsumer, Partition{namespace, index}, 0)
	}
	w.consumers.start(func(ctx context.Context) {
		for ctx.Err() == nil {
			for _, record := range w.poll(ctx, client, tailConsumer, namespace) {
				w.deliver(reads[record.Partition], record.Offset, record.Value)
			}
		}
	})
}

// replay reads short stretches of the past, each with a new client.
func (w *workload) replay(ctx context.Context, namespace string) {
	for range ticks(ctx, replayTick) {
		p := Partition{namespace, rand.Int32N(partitionCount)}
		end := w.acknowledgedEnd(p)
		if end == 0 {
			continue
		}
		from := end - 1 - rand.Int64N([]int64{end, min(end, recentRecords)}[rand.IntN(2)])
		read := w.beginRead(replayConsumer, p, from)
		reading, cancel := context.WithTimeout(ctx, replayTimeout)
		w.readRange(reading, replayConsumer, p, from, min(end, from+replayRecords), func(record *kgo.Record) {
			w.deliver(read, record.Offset, record.Value)
		}, kgo.FetchMaxPartitionBytes(replayBytes))
		cancel()
	}
}

// readRange reads [from, to) with a new client, and reports whether it got to the end before ctx ended.
func (w *workload) readRange(ctx context.Context, consumer string, p Partition, from, to int64, each func(*kgo.Record), more ...kgo.Opt) bool {
	options := consumerOptions(kgo.SeedBrokers(w.seeds...), kgo.ClientID(clientID(p.Namespace)), consuming(p, from))
	client, err := kgo.NewClient(append(options, more...)...)
	if err != nil {
		w.complain("making a client: %v", err)
		return false
	}
	defer client.Close()
	for from < to && ctx.Err() == nil {
		for _, record := range w.poll(ctx, client, consumer, p.Namespace) {
			if from < to {
				each(record)
				from = record.Offset + 1
			}
		}
	}
	return from >= to
}

// member is one of a group. It commits what it has read, in the generation in which it read it.
type member struct {
	*workload
	namespace   string
	client      *kgo.Client
	conn        *wire
	coordinator string

	mu         sync.Mutex
	assignedAt time.Duration
	reads      map[int32]int
	positions  map[int32]int64
}

func (w *workload) startMember(namespace string) {
	m := &member{workload: w, namespace: namespace, conn: w.wire(namespace)}
	m.client = harness.Client(w.t, w.seeds, clientID(namespace), consumerOptions(
		kgo.ConsumerGroup(groupName), kgo.ConsumeTopics(topicName), kgo.Balancers(kgo.RangeBalancer()),
		kgo.SessionTimeout(sessionTimeout), kgo.RebalanceTimeout(sessionTimeout), kgo.HeartbeatInterval(fetchWait),
		kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll(), kgo.OnPartitionsAssigned(m.assigned), kgo.AdjustFetchOffsetsFn(m.resumed),
		kgo.OnPartitionsRevoked(m.revoked), kgo.OnPartitionsLost(m.revoked),
	)...)
	w.consumers.start(func(ctx context.Context) {
		defer m.conn.close()
		for range ticks(ctx, commitTick) {
			polling, cancel := context.WithTimeout(ctx, commitTick)
			m.consume(w.poll(polling, m.client, groupName, namespace))
			cancel()
			m.client.AllowRebalance()
		}
	})
}

func (m *member) assigned(context.Context, *kgo.Client, map[string][]int32) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.assignedAt = m.now()
}

func (m *member) revoked(context.Context, *kgo.Client, map[string][]int32) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.positions = nil
}

func (m *member) resumed(_ context.Context, offsets map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.reads, m.positions = map[int32]int{}, map[int32]int64{}
	for index, offset := range offsets[topicName] {
		p, from := Partition{m.namespace, index}, offset.EpochOffset().Offset
		m.reads[index] = m.beginRead(groupName, p, from)
		if from == 0 { // The start offset, since nobody commits 0.
			from = NoOffset
		}
		m.lookUp(Lookup{Span{m.assignedAt, m.now()}, p, from})
	}
	return offsets, nil
}

func (m *member) consume(records []*kgo.Record) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, record := range records {
		m.deliver(m.reads[record.Partition], record.Offset, record.Value)
		if m.positions != nil {
			m.positions[record.Partition] = record.Offset + 1
		}
	}
	if m.coordinator == "" {
		m.coordinator = m.conn.coordinator()
	}
	topic := kmsg.OffsetCommitRequestTopic{Topic: topicName}
	for index, offset := range m.positions {
		if offset > m.committed(Partition{m.namespace, index}) {
			topic.Partitions = append(topic.Partitions, kmsg.OffsetCommitRequestTopicPartition{Partition: index, Offset: offset, LeaderEpoch: -1})
		}
	}
	if m.coordinator != "" && len(topic.Partitions) > 0 {
		m.commitOnce(topic)
	}
}

func (m *member) commitOnce(topic kmsg.OffsetCommitRequestTopic) {
	request := &kmsg.OffsetCommitRequest{Version: 6, Group: groupName, Topics: []kmsg.OffsetCommitRequestTopic{topic}}
	request.MemberID, request.Generation = m.client.GroupMetadata()
	var response kmsg.OffsetCommitResponse
	began := m.now()
	callErr := m.conn.call(m.coordinator, request, &response)
	for i, asked := range topic.Partitions {
		err := callErr
		if err == nil {
			err = kerr.ErrorForCode(response.Topics[0].Partitions[i].ErrorCode)
		}
		commit := Commit{Span{began, m.now()}, Partition{m.namespace, asked.Partition}, request.Generation, asked.Offset, Acknowledged}
		if err != nil {
			commit.Outcome, m.coordinator = Unknown, ""
		}
		if isRebalance(err) || errors.Is(err, errNotSent) {
			commit.Outcome = Failed
		}
		m.commit(commit)
	}
}

// watchOffsets looks up the group's offsets. It stays with a coordinator until that one fails it.
func (w *workload) watchOffsets(ctx context.Context, namespace string) {
	conn := w.wire(namespace)
	defer conn.close()
	request := &kmsg.OffsetFetchRequest{Version: 5, Group: groupName, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: topicName}}}
	for index := range int32(partitionCount) {
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, index)
	}
	coordinator := ""
	for range ticks(ctx, commitTick) {
		var response kmsg.OffsetFetchResponse
		began := w.now()
		if coordinator == "" || conn.call(coordinator, request, &response) != nil || response.ErrorCode != 0 {
			coordinator = conn.coordinator()
			continue
		}
		for _, answer := range response.Topics[0].Partitions {
			if answer.ErrorCode == 0 {
				w.lookUp(Lookup{Span{began, w.now()}, Partition{namespace, answer.Partition}, answer.Offset})
			}
		}
	}
}
