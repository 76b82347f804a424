package chaos

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	queueWait     = 300 * time.Millisecond
	queueWork     = 20 * time.Millisecond
	jobsAtOnce    = 6
	poisonedEvery = 41 // Such a job is released until it has used all its deliveries.
	// clockSlack allows for the brokers' whole milliseconds, and for a wall clock that is being adjusted.
	clockSlack = 50 * time.Millisecond
)

// A queueWorker is a share consumer of one partition. It uses the wire itself, so that it knows when each
// fetch was sent, and what became of each acknowledgement.
type queueWorker struct {
	*queueWorkload
	log        *queueLog
	member     string
	piggybacks bool
	conn       *wire
	random     *rand.Rand

	leader string
	epoch  int32
	held   []Lease // In order of offset.
}

func (q *queueWorker) run(ctx context.Context) {
	defer q.conn.close()
	defer func() { q.note(q.takeHeld(false), errNotSent) }()
	for range ticks(ctx, queueWork) {
		if q.leader == "" {
			q.leader, q.epoch = q.conn.leader(jobsTopic, q.log.index), 0
			continue
		}
		var err error
		if len(q.held) > 0 && !q.piggybacks {
			err = q.acknowledge()
		}
		if err == nil {
			err = q.fetch()
		}
		if err != nil {
			q.leader = ""
			q.conn.close()
			q.note(q.takeHeld(false), errNotSent)
		}
	}
}

// takeHeld gives the jobs in hand their verdicts, unless they are being dropped.
func (q *queueWorker) takeHeld(judge bool) (leases []Lease) {
	leases, q.held = q.held, nil
	for i := 0; judge && i < len(leases); i++ {
		lease, luck := &leases[i], q.random.IntN(100)
		switch lease.Told = q.now(); {
		case lease.Offset%poisonedEvery == 0 || luck < 8:
			lease.Verdict = Released
		case luck < 12:
			lease.Verdict = Rejected
		case luck < 13:
			lease.Verdict = Silent
		default:
			lease.Verdict = Accepted
		}
	}
	return leases
}

func (q *queueWorker) note(leases []Lease, err error) {
	outcome, now := Unknown, q.now()
	switch {
	case err == nil:
		outcome = Acknowledged
	case errors.Is(err, errNotSent), errors.Is(err, kerr.InvalidRecordState), errors.Is(err, kerr.InvalidRequest):
		outcome = Failed
	}
	q.log.mu.Lock()
	defer q.log.mu.Unlock()
	for _, lease := range leases {
		lease.Outcome, lease.Heard = outcome, now
		q.log.leases = append(q.log.leases, lease)
		if outcome == Acknowledged && lease.Verdict == Accepted {
			q.log.acceptedAt = max(q.log.acceptedAt, lease.Told)
		}
	}
}

func (q *queueWorker) acknowledge() error {
	leases := q.takeHeld(true)
	wanted := kmsg.ShareAcknowledgeRequestTopicPartition{Partition: q.log.index}
	for _, lease := range leases {
		if lease.Verdict != Silent {
			wanted.AcknowledgementBatches = append(wanted.AcknowledgementBatches, kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch{
				FirstOffset: lease.Offset, LastOffset: lease.Offset, AcknowledgeTypes: []int8{int8(lease.Verdict)},
			})
		}
	}
	request := &kmsg.ShareAcknowledgeRequest{
		Version: 2, GroupID: &q.log.group, MemberID: &q.member, ShareSessionEpoch: q.epoch,
		Topics: []kmsg.ShareAcknowledgeRequestTopic{{TopicID: q.topicID, Partitions: []kmsg.ShareAcknowledgeRequestTopicPartition{wanted}}},
	}
	var response kmsg.ShareAcknowledgeResponse
	q.epoch++
	err := errors.Join(q.conn.call(q.leader, request, &response), kerr.ErrorForCode(response.ErrorCode))
	outcome := err
	if err == nil && len(response.Topics) > 0 {
		outcome = kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode)
	}
	q.note(leases, outcome)
	return err
}

func (q *queueWorker) fetch() error {
	leases := q.takeHeld(true)
	wanted := kmsg.ShareFetchRequestTopicPartition{Partition: q.log.index}
	for _, lease := range leases {
		if lease.Verdict != Silent {
			wanted.AcknowledgementBatches = append(wanted.AcknowledgementBatches, kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch{
				FirstOffset: lease.Offset, LastOffset: lease.Offset, AcknowledgeTypes: []int8{int8(lease.Verdict)},
			})
		}
	}
	request := &kmsg.ShareFetchRequest{
		Version: 2, GroupID: &q.log.group, MemberID: &q.member, ShareSessionEpoch: q.epoch, MaxWaitMillis: int32(queueWait.Milliseconds()),
		MinBytes: 1, MaxBytes: 1 << 20, MaxRecords: jobsAtOnce, BatchSize: jobsAtOnce, ShareAcquireMode: int8(q.random.IntN(2)),
		Topics: []kmsg.ShareFetchRequestTopic{{TopicID: q.topicID, Partitions: []kmsg.ShareFetchRequestTopicPartition{wanted}}},
	}
	var response kmsg.ShareFetchResponse
	asked := q.now()
	q.epoch++
	err := errors.Join(q.conn.call(q.leader, request, &response), kerr.ErrorForCode(response.ErrorCode))
	got := q.now()
	if err != nil || len(response.Topics) == 0 {
		q.note(leases, err)
		return err
	}
	answer := &response.Topics[0].Partitions[0]
	q.note(leases, kerr.ErrorForCode(answer.AcknowledgeErrorCode))

	batches := &kmsg.FetchResponseTopicPartition{RecordBatches: answer.Records}
	decoded, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{}, batches, kgo.DefaultDecompressor(), nil)
	missing := int64(0)
	for _, acquired := range answer.AcquiredRecords {
		missing += acquired.LastOffset - acquired.FirstOffset + 1
	}
	for _, record := range decoded.Records {
		if slices.ContainsFunc(answer.AcquiredRecords, func(a kmsg.ShareFetchResponseTopicPartitionAcquiredRecord) bool {
			return a.FirstOffset <= record.Offset && record.Offset <= a.LastOffset
		}) {
			q.held, missing = append(q.held, Lease{Job: jobOf(record), Member: q.member, Asked: asked, Got: got}), missing-1
		}
	}
	if missing != 0 || decoded.Err != nil {
		q.complain("%s: a reply lacks %d of the records %+v: %v", q.log, missing, answer.AcquiredRecords, decoded.Err)
	}
	return kerr.ErrorForCode(answer.ErrorCode)
}
