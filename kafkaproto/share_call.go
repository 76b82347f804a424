package kafkaproto

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/shares"
	"github.com/terrace/terrace/tenancy/acl"
)

// A shareCall is a ShareFetch or ShareAcknowledge request while its reply is put together.
type shareCall struct {
	scope   *scope
	session *shareSession
	// topics has the results in the order of the reply.
	topics  [][]*shareResult
	byTopic map[cluster.TopicID]int
	results map[cluster.PartitionID]*shareResult
	brokers []endpoint
}

// A shareResult is one partition of a reply.
type shareResult struct {
	id            cluster.PartitionID
	err, ackErr   error
	acks          shares.Ticket
	entry         *shareEntry // Of delivery.
	delivery      shares.Delivery
	leader, epoch int32
	text, ackText *string
}

func newShareCall(s *scope, session *shareSession) *shareCall {
	return &shareCall{scope: s, session: session, byTopic: map[cluster.TopicID]int{}, results: map[cluster.PartitionID]*shareResult{}}
}

func (call *shareCall) result(id cluster.PartitionID) *shareResult {
	if r := call.results[id]; r != nil {
		return r
	}
	at, found := call.byTopic[id.Topic]
	if !found {
		at, call.topics = len(call.topics), append(call.topics, nil)
		call.byTopic[id.Topic] = at
	}
	r := &shareResult{id: id}
	call.results[id], call.topics[at] = r, append(call.topics[at], r)
	return r
}

func shareTopic(id cluster.TopicID) topicRef { return topicRef{id: id, byID: true, need: acl.Read} }

// source finds a partition that this broker owns, and that a share group may read.
func (call *shareCall) source(ctx context.Context, id cluster.PartitionID) (*partition.Partition, error) {
	p, _, err := call.scope.partition(ctx, shareTopic(id.Topic), id.Index, noEpoch)
	if err == nil && p.Settings().Topic.Internal {
		return nil, topicRefusal("a share group cannot read an internal topic: use an ordinary consumer")
	}
	return p, err
}

// An ackList collects one partition's acknowledgements, and checks their form.
type ackList struct {
	acks   []shares.Ack
	renews bool // The request says that it may.
	err    error
}

func (l *ackList) add(first, last int64, types []int8) {
	previous := int64(-1)
	if len(l.acks) > 0 {
		previous = l.acks[len(l.acks)-1].Last
	}
	switch {
	case l.err != nil:
	case first > last || first < previous:
		l.err = explain(kerr.InvalidRequest, "acknowledgements must be in order of offset")
	case len(types) != 1 && int64(len(types)-1) != last-first || len(types) == 0:
		l.err = explain(kerr.InvalidRequest, "offsets %d to %d need one type of acknowledgement, or one each, and have %d", first, last, len(types))
	case len(types) == 1:
		l.addRun(first, last, types[0])
	default:
		for from, to := 0, 0; from < len(types); from = to {
			for to < len(types) && types[to] == types[from] {
				to++
			}
			l.addRun(first+int64(from), first+int64(to-1), types[from])
		}
	}
}

func (l *ackList) addRun(first, last int64, kind int8) {
	switch verdict := shares.Verdict(kind); {
	case verdict < shares.Gap || verdict > shares.Renew:
		l.err = explain(kerr.InvalidRequest, "%d is no type of acknowledgement", kind)
	case verdict == shares.Renew && !l.renews:
		l.err = explain(kerr.InvalidRequest, "a renewal needs version 2, and IsRenewAck")
	default:
		l.acks = append(l.acks, shares.Ack{First: first, Last: last, Verdict: verdict})
	}
}

// acknowledge applies a list. A partition that a request names twice keeps its first error.
func (call *shareCall) acknowledge(ctx context.Context, id cluster.PartitionID, list *ackList) {
	if len(list.acks) == 0 && list.err == nil {
		return
	}
	r := call.result(id)
	if r.ackErr != nil {
		return
	}
	_, r.ackErr = call.source(ctx, id)
	switch {
	case list.err != nil && !errors.Is(r.ackErr, kerr.UnknownTopicID):
		r.ackErr = list.err
	case r.ackErr == nil:
		r.acks.Start()
		r.acks, r.ackErr = call.scope.server.opts.Shares.Acknowledge(call.session.member, id, list.acks)
	}
	// Kafka's answer for a partition that nobody has fetched is one that clients retry. Here a queue also
	// ends once its locks have.
	if errors.Is(r.ackErr, shares.ErrNoState) && (call.session.forgot || call.session.byID[id] != nil) {
		r.ackErr = shares.ErrNotHeld
	}
}

// startSaves has all that the call has changed saved at once.
func (call *shareCall) startSaves() {
	for _, r := range call.results {
		r.acks.Start()
	}
}

// settle waits until what the reply will say is durable, and then explains its errors.
func (call *shareCall) settle(ctx context.Context) {
	call.startSaves()
	ctx, cancel := shares.WithWriteTimeout(ctx)
	defer cancel()
	explained := 0
	message := func(err error) *string {
		if err == nil || explained == maxExplained {
			return nil
		}
		explained++
		return errorMessage(err)
	}
	for _, r := range call.results {
		if r.ackErr == nil {
			r.ackErr = r.acks.Wait(ctx)
		}
		if err := r.delivery.Wait(ctx); err != nil {
			r.withhold()
			if errors.Is(err, partition.ErrNotOwner) {
				r.err = err
			}
		}
		r.text, r.ackText = message(r.err), message(r.ackErr)
		if errors.Is(r.err, partition.ErrNotOwner) || ackCode(r.ackErr) == kerr.NotLeaderForPartition.Code {
			call.hint(r)
		}
	}
}

func (r *shareResult) withhold() {
	if r.delivery.Records > 0 {
		r.entry.handle.TakeBack(r.delivery)
	}
	r.delivery = shares.Delivery{}
}

func (call *shareCall) hint(r *shareResult) {
	hint, ok := call.scope.leaderHint(r.id, true)
	if !ok {
		r.leader, r.epoch = -1, -1
		return
	}
	r.leader, r.epoch = hint.id, hint.epoch
	if !hasBroker(call.brokers, hint.id) {
		call.brokers = append(call.brokers, hint.endpoint)
	}
}

// ackCode promises nothing about an acknowledgement whose save was not confirmed.
func ackCode(err error) int16 {
	switch {
	case errors.Is(err, shares.ErrNotHeld), errors.Is(err, shares.ErrNoRenewals):
		return kerr.InvalidRecordState.Code
	case errors.Is(err, shares.ErrStale):
		return kerr.NotLeaderForPartition.Code
	case errors.Is(err, shares.ErrNoState):
		return kerr.UnknownTopicOrPartition.Code
	case errors.Is(err, shares.ErrNeverAcquired):
		return kerr.InvalidRequest.Code
	case errors.Is(err, shares.ErrNotAvailable):
		return kerr.RequestTimedOut.Code
	default:
		return errorCode(err)
	}
}

func (call *shareCall) lockMillis() int32 {
	return int32(call.scope.server.opts.Shares.LockDuration(call.session.member).Milliseconds())
}
