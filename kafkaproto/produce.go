package kafkaproto

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/internal/schemas"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/acl"
)

const (
	// Kafka's timeout covers replication alone. Here it also covers the fsync, so a
	// client's is raised to the least that a busy disk needs.
	minProduceTimeout = time.Second
	maxProduceTimeout = 2 * time.Minute
	// localAckTimeout is for acks of 0 and 1, where Kafka ignores the client's.
	localAckTimeout = 30 * time.Second

	// Batches grow when their topic stores another codec. A request may grow by freeGrowthRatio
	// times its size, up to freeGrowthBytes, however short memory is: later ones wait instead.
	freeGrowthRatio = 8
	freeGrowthBytes = 8 << 20

	// maxExplained bounds the error messages in a reply, which could otherwise be
	// hundreds of times the size of its request.
	maxExplained = 16

	firstZstdProduce    = 7
	firstHintingProduce = 10
)

var (
	errNotDurableYet = explain(kerr.RequestTimedOut, "the batch did not reach an ack quorum in time, and may still do so")
	errNotChecked    = explain(kerr.RequestTimedOut, "the request ran out of time before this batch was decompressed")
	errNoRoomToGrow  = explain(kerr.NotEnoughReplicas, "no memory is free to store the batch with the topic's compression.type")
	errNotIdempotent = explain(kerr.PolicyViolation,
		"this namespace has producers.require-idempotence: set enable.idempotence=true")
)

// A produceCall is a Produce request between its appends and its reply.
type produceCall struct {
	pipeline *pipeline
	request  request // Without its body, so that the frame is not kept.
	acks     int16
	deadline time.Time
	response kmsg.ProduceResponse
	appends  []produceAppend
	// grownBytes is what recompression has added to the batches.
	grownBytes int
	explained  int // Failures that have been given a message.
	// refusal is a quota's, for every batch.
	refusal error
	// checker is made for the first batch of a topic with schemas.validate.
	checker *schemas.Checker
	// throttledFor is how long after it was received the client may send again.
	throttledFor atomic.Int64
	// unsettled counts the appends with no outcome, and one more until all have begun.
	unsettled atomic.Int32
}

// A produceAppend is one partition's part of a call.
type produceAppend struct {
	call  *produceCall
	reply *kmsg.ProduceResponseTopicPartition
	id    cluster.PartitionID

	target         *partition.Partition // Nil if the batch was refused.
	batch          recordbatch.Batch    // Until it is handed over.
	guard          partition.TxnGuard   // Of a transactional batch.
	bytes, records int
	logAppendTime  bool

	// The outcome may arrive after a timeout, so it is read only once settled is set.
	settled atomic.Bool
	result  partition.Appended
	err     error
}

// produce appends a request's batches and returns. The pipeline sends the reply.
func (c *conn) produce(r *request) error {
	if c.pipeline == nil {
		c.pipeline = newPipeline(c)
	}
	req := r.body.(*kmsg.ProduceRequest)
	if err := c.pacer.awaitRecords(c.ctx, r, req); err != nil {
		return err
	}
	call := newProduceCall(c.pipeline, r, req)
	call.refusal = c.pacer.produceRefusal()
	acceptedBytes := call.admit(c.ctx, req, &r.memory)
	throttle := call.pay(&c.pacer)
	call.enlist(c.ctx, req.TransactionID)
	call.request.memory = r.memory
	if !c.pipeline.add(call) {
		return net.ErrClosed
	}
	r.memory = lease{} // The call has it.

	call.handOver(c, acceptedBytes, throttle)
	call.voidOvertakers(&c.pacer)
	call.settleOne()
	return nil
}

// pinsTooMuch reports whether a batch is to be copied out of its frame. The tail cache counts
// only the batch, but keeps the whole frame alive. That is harmless while the frame's other
// batches are cached beside it, but any of them may yet turn out to be a retry.
func pinsTooMuch(batchBytes, acceptedBytes, frameBytes int) bool {
	const headerBytes, worstRatio = 256, 32
	return frameBytes > 2*acceptedBytes+headerBytes || frameBytes > worstRatio*batchBytes
}

func newProduceCall(p *pipeline, r *request, req *kmsg.ProduceRequest) *produceCall {
	timeout := localAckTimeout
	if req.Acks == -1 {
		timeout = min(max(time.Duration(req.TimeoutMillis)*time.Millisecond, minProduceTimeout), maxProduceTimeout)
	}
	count := 0
	for i := range req.Topics {
		count += len(req.Topics[i].Partitions)
	}
	call := &produceCall{
		pipeline: p, request: *r, acks: req.Acks, deadline: r.received.Add(timeout),
		appends: make([]produceAppend, count),
	}
	call.request.body = nil
	call.unsettled.Store(int32(count) + 1)
	return call
}

// admit lays out the reply and checks every batch. It returns the size of those that passed.
func (call *produceCall) admit(ctx context.Context, req *kmsg.ProduceRequest, memory *lease) (acceptedBytes int) {
	call.response.Topics = make([]kmsg.ProduceResponseTopic, len(req.Topics))
	replies := make([]kmsg.ProduceResponseTopicPartition, len(call.appends))
	next := 0
	for i := range req.Topics {
		topic := &req.Topics[i]
		ref := topicRef{name: topic.Topic, id: topic.TopicID, byID: req.Version >= 13, need: acl.Write}
		call.response.Topics[i] = kmsg.ProduceResponseTopic{
			Topic: topic.Topic, TopicID: topic.TopicID, Partitions: replies[next : next+len(topic.Partitions)],
		}
		for j := range topic.Partitions {
			a := &call.appends[next]
			a.call, a.reply = call, &replies[next]
			a.reply.Default()
			a.reply.Partition, a.reply.BaseOffset = topic.Partitions[j].Partition, -1
			next++

			records := topic.Partitions[j].Records
			a.records = claimedRecords(records)
			if err := a.admit(ctx, ref, req.TransactionID, records, memory); err != nil {
				a.Appended(partition.Appended{}, err)
			}
			acceptedBytes += a.bytes
		}
	}
	call.checker = nil // It holds a copy of the registry.
	return acceptedBytes
}

// claimedRecords is the count in the header of a batch that may not be valid.
func claimedRecords(data []byte) int {
	if len(data) < recordbatch.HeaderBytes {
		return 0
	}
	return max(int(recordbatch.Batch(data).RecordCount()), 0)
}

func (a *produceAppend) admit(ctx context.Context, ref topicRef, transactionalID *string, records []byte, memory *lease) error {
	r := &a.call.request
	if r.scope == nil {
		return topicRefusal(r.refusal)
	}
	if transactionalID != nil && len(records) >= recordbatch.HeaderBytes && recordbatch.Batch(records).IsTransactional() {
		if err := r.scope.mayUseProducer(records, transactionalID); err != nil { // Kafka checks this before the topic.
			return err
		}
	}
	p, id, err := r.scope.partition(ctx, ref, a.reply.Partition, noEpoch)
	if acks := a.call.acks; (acks < -1 || acks > 1) && id != (cluster.PartitionID{}) {
		return explain(kerr.InvalidRequiredAcks, "acks must be 0, 1 or -1, not %d", acks)
	}
	if a.id = id; err != nil {
		return err
	}
	settings := p.Settings()
	if settings.Topic.ReadOnly {
		return cluster.ErrReadOnly
	}
	if settings.Refusal != nil {
		return settings.Refusal
	}
	client := a.call.pipeline.conn.pacer.client
	if err := client.AdmitProducer(id.Topic); err != nil {
		return err
	}
	if a.call.refusal != nil {
		return a.decline(p, records, transactionalID)
	}
	if len(records) >= recordbatch.HeaderBytes {
		switch codec := recordbatch.Batch(records).Codec(); {
		case codec == recordbatch.Zstd && r.version < firstZstdProduce:
			return explain(kerr.UnsupportedCompressionType, "zstd needs Produce version %d", firstZstdProduce)
		case codec != recordbatch.None && a.call.overdue():
			return errNotChecked // One frame can hold an hour of decompression.
		}
	}
	batch, err := validateInShift(ctx, client, records, recordbatch.Rules{
		MaxBytes:       max(settings.MaxMessageBytes, 1), // Zero would mean no bound.
		RequireKeys:    settings.Compact,
		LogAppendTime:  settings.LogAppendTime,
		NowMs:          r.received.UnixMilli(),
		MaxBeforeMs:    settings.TimestampBeforeMaxMs,
		MaxAfterMs:     settings.TimestampAfterMaxMs,
		Codec:          recordbatch.CodecFor(settings.Compression),
		Level:          settings.CompressionLevel,
		MaxRecordBytes: settings.MaxDecompressedBytes,
	})
	if err == nil {
		err = r.scope.mayUseProducer(batch, transactionalID)
	}
	switch {
	case err != nil:
		return err
	case batch.ProducerID() < 0 && r.scope.namespace.Policy.RequireIdempotence:
		return errNotIdempotent
	case settings.Validate != tenancy.ValidateOff && !a.conforms(ctx, p, batch, settings.Validate):
		return nil
	case len(batch) > len(records) && !a.call.grow(memory, len(batch)-len(records)):
		return errNoRoomToGrow
	}
	a.target, a.batch, a.bytes, a.logAppendTime = p, batch, len(batch), settings.LogAppendTime
	return nil
}

// overdue reports whether nobody awaits more work on the call.
func (call *produceCall) overdue() bool {
	select {
	case <-call.pipeline.conn.aborted:
		return true
	default:
		return time.Now().After(call.deadline)
	}
}

// grow counts a batch's growth as the request's memory, if there is room. It cannot wait
// for room, since the requests that hold it may be waiting likewise.
func (call *produceCall) grow(memory *lease, bytes int) bool {
	r, shared := &call.request, &memory.shared
	if shared.pool == nil {
		*shared = grant{pool: &call.pipeline.conn.server.memory.produce, account: r.account()}
	}
	total := int(shared.bytes) + bytes
	if call.grownBytes == 0 {
		total = min(total, int(shared.pool.share())) // One batch of any size is served, but alone.
	}
	if call.grownBytes+bytes <= min(freeGrowthRatio*r.frameBytes, freeGrowthBytes) {
		shared.resize(total)
	} else if !shared.tryResize(total) {
		return false
	}
	call.grownBytes += bytes
	return true
}

// Appended implements partition.AppendObserver.
func (a *produceAppend) Appended(result partition.Appended, err error) {
	a.result, a.err = result, err
	a.settled.Store(true)
	a.call.settleOne()
}

func (call *produceCall) settleOne() {
	if call.unsettled.Add(-1) == 0 {
		call.pipeline.signal()
	}
}

// finish appends the call's reply, if it has one. An error closes the connection.
func (call *produceCall) finish(out []byte) ([]byte, error) {
	metrics := call.pipeline.conn.server.metrics
	call.request.memory.release()
	call.request.observe()

	var failure error
	var bytes, records int
	for i := range call.appends {
		a := &call.appends[i]
		err := errNotDurableYet
		if a.settled.Load() {
			err = a.err
		}
		if err == nil {
			a.succeed()
			bytes, records = bytes+a.bytes, records+a.records
			continue
		}
		a.fail(err)
		failure = err
		metrics.produceErrors.WithLabelValues(kerr.TypedErrorForCode(a.reply.ErrorCode).Message).Inc()
		if call.acks == 0 {
			metrics.droppedRecords.Add(float64(a.records))
		}
	}
	metrics.producedBytes.Add(float64(bytes))
	metrics.producedRecords.Add(float64(records))

	switch {
	case call.acks != 0:
		call.response.ThrottleMillis = throttleMillis(time.Duration(call.throttledFor.Load()) - time.Since(call.request.received))
		return appendReply(out, &call.request, &call.response), nil
	case failure != nil:
		// Closing is the only way to make such a client look at its metadata again.
		return out, fmt.Errorf("%w: %w", errUnackedLoss, failure)
	default:
		return out, nil
	}
}

func (a *produceAppend) succeed() {
	a.reply.BaseOffset, a.reply.LogStartOffset = a.result.BaseOffset, a.result.StartOffset
	if a.logAppendTime {
		a.reply.LogAppendTime = a.result.MaxTimeMs
	}
}

func (a *produceAppend) fail(err error) {
	a.reply.ErrorCode = errorCode(err)
	if a.call.explained < maxExplained {
		a.call.explained++
		a.reply.ErrorMessage = errorMessage(err)
	}
	if bad, ok := errors.AsType[*recordbatch.RecordError](err); ok && a.reply.ErrorCode != kerr.CorruptMessage.Code {
		a.reply.ErrorRecords = []kmsg.ProduceResponseTopicPartitionErrorRecord{
			{RelativeOffset: int32(bad.Index), ErrorMessage: a.reply.ErrorMessage},
		}
	}
	r, response := &a.call.request, &a.call.response
	if a.reply.ErrorCode != kerr.NotLeaderForPartition.Code || r.version < firstHintingProduce {
		return
	}
	hint, ok := r.scope.leaderHint(a.id, true)
	if !ok {
		return
	}
	a.reply.CurrentLeader.LeaderID, a.reply.CurrentLeader.LeaderEpoch = hint.id, hint.epoch
	if !slices.ContainsFunc(response.Brokers, func(b kmsg.ProduceResponseBroker) bool { return b.NodeID == hint.id }) {
		response.Brokers = append(response.Brokers,
			kmsg.ProduceResponseBroker{NodeID: hint.id, Host: hint.host, Port: hint.port, Rack: hint.rack})
	}
}
