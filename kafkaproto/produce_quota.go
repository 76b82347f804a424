package kafkaproto

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/tenancy/quota"
)

const (
	// A throttled request reaches the disks in pieces of about pieceBytes, within maxSpread. Its
	// client would wait that long anyway, and all at once it would hold up its neighbours' fsyncs.
	pieceBytes = 128 << 10
	maxSpread  = time.Second

	// quickBatchBytes of uncompressed records are checked too quickly to be worth taking turns.
	quickBatchBytes = 64 << 10

	// maxOvertakers is how many requests an idempotent producer may send behind one that is not answered.
	maxOvertakers = 4
)

// awaitRecords has a request wait for its records to be paid for, since its header did not tell how many it has.
func (p *pacer) awaitRecords(ctx context.Context, r *request, req *kmsg.ProduceRequest) error {
	if p.missedTurn || !p.client.Limited(quota.Produce) {
		return nil
	}
	records := 0
	for i := range req.Topics {
		for _, wanted := range req.Topics[i].Partitions {
			records += claimedRecords(wanted.Records)
		}
	}
	paid, err := p.client.AwaitCost(ctx, quota.Produce, r.frameBytes, records, p.deadline)
	p.missedTurn, r.received = !paid, time.Now()
	return err
}

// voidOvertakers keeps a turn from being lost to batches that were sent behind refused ones, and so
// are out of sequence. A partition answers those before Append returns.
func (call *produceCall) voidOvertakers(p *pacer) {
	if p.missedTurn {
		p.overtakers = maxOvertakers
		return
	}
	if p.overtakers == 0 {
		return
	}
	p.overtakers--
	for i := range call.appends {
		if a := &call.appends[i]; a.target != nil && a.settled.Load() && a.err != nil {
			p.client.Void(min(a.bytes, call.request.frameBytes), a.records)
		}
	}
}

// produceRefusal returns the error, which clients retry, for a request that a quota does not let in.
func (p *pacer) produceRefusal() error {
	err := p.client.AdmitWrite()
	if p.missedTurn {
		err = p.client.Refusal(quota.Produce)
	}
	if err != nil {
		return explain(kerr.NotEnoughReplicas, "%v", err)
	}
	return nil
}

// decline settles a batch with the call's refusal, without the work of checking it.
func (a *produceAppend) decline(p *partition.Partition, records []byte, transactionalID *string) error {
	if len(records) < recordbatch.HeaderBytes {
		return a.call.refusal
	}
	if err := a.call.request.scope.mayUseProducer(records, transactionalID); err != nil {
		return err
	}
	p.Decline(records, a.call.refusal, a)
	return nil
}

func validateInShift(ctx context.Context, client *quota.Client, records []byte, rules recordbatch.Rules) (recordbatch.Batch, error) {
	if len(records) > quickBatchBytes || len(records) >= recordbatch.HeaderBytes && recordbatch.Batch(records).Codec() != recordbatch.None {
		defer client.BeginShift(ctx).End()
	}
	return recordbatch.Validate(records, rules)
}

// pay charges the records that passed, and returns the throttle time of the rate quotas.
func (call *produceCall) pay(p *pacer) time.Duration {
	if !p.missedTurn {
		records := 0
		for i := range call.appends {
			if a := &call.appends[i]; a.target != nil {
				records += a.records
			}
		}
		p.client.Produced(records)
	}
	throttle := p.throttle(kmsg.Produce)
	call.extendThrottle(throttle)
	return throttle
}

func (call *produceCall) extendThrottle(wait time.Duration) {
	if wait > 0 {
		call.throttledFor.Store(max(call.throttledFor.Load(), int64(time.Since(call.request.received)+wait)))
	}
}

// handOver gives each admitted batch to its partition, unless a storage quota refuses it.
func (call *produceCall) handOver(c *conn, acceptedBytes int, throttle time.Duration) {
	var spread, held time.Duration
	if throttle > 0 {
		spread = min(throttle, maxSpread, time.Until(call.deadline)/4)
	}
	piece := 0
	for i := range call.appends {
		a := &call.appends[i]
		if a.target == nil {
			continue
		}
		if spread > 0 && piece >= pieceBytes {
			_ = quota.Sleep(c.ctx, spread*time.Duration(piece)/time.Duration(acceptedBytes)) // A server that closes hurries on.
			piece = 0
		}
		batch := a.batch
		a.batch, piece = nil, piece+len(batch)
		wait, err := c.server.opts.Storage.Admit(a.target.Settings().Namespace, len(batch))
		if held = max(held, wait); err != nil {
			a.target.Decline(batch, err, a)
			continue
		}
		if pinsTooMuch(len(batch), acceptedBytes, call.request.frameBytes) {
			batch = slices.Clone(batch)
		}
		if batch.IsTransactional() {
			a.target.AppendTxn(batch, bookie.ClassNormal, a.guard, a)
		} else {
			a.target.Append(batch, bookie.ClassNormal, a)
		}
	}
	c.pacer.hold(held)
	call.extendThrottle(held)
}
