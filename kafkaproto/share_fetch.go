package kafkaproto

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/shares"
	"github.com/terrace/terrace/tenancy/acl"
	"github.com/terrace/terrace/tenancy/quota"
)

// recordLimitMode is the acquire mode in which MaxRecords is not passed to finish a batch (KIP-1206).
const recordLimitMode = 1

func (c *conn) shareFetch(r *request) error {
	req := r.body.(*kmsg.ShareFetchRequest)
	session, err := c.shareSessionFor(r, req)
	if err != nil {
		if r.scope != nil {
			c.pacer.payForRecords(c.ctx, 0, 0, false)
		}
		if errors.Is(err, kerr.ShareSessionLimitReached) { // Clients ask again at once.
			_ = quota.Sleep(c.ctx, min(time.Duration(req.MaxWaitMillis)*time.Millisecond, maxFetchWait))
		}
		return c.reply(r, &kmsg.ShareFetchResponse{ErrorCode: errorCode(err), ErrorMessage: errorMessage(err)})
	}

	p := &sharePoll{shareCall: newShareCall(r.scope, session), conn: c, req: req, started: r.received}
	p.acknowledgeAll(c.ctx)
	switch {
	case req.ShareSessionEpoch == finalEpoch:
		c.shares.drop(session, shares.Leave)
	case req.IsRenewAck || c.pacer.missedTurn:
	default:
		p.run(c.ctx)
	}
	p.startSaves()
	if !c.pacer.payForRecords(c.ctx, p.bytes, p.records, p.pending > 0) {
		for _, result := range p.results {
			result.withhold()
		}
	}
	p.settle(c.ctx)

	encoder := &c.shares.encoder
	buffers := encoder.encodeShares(c.out[:0], r.correlationID, throttleMillis(c.pacer.throttle(kmsg.ShareFetch)), p.lockMillis(), p.shareCall)
	defer func() {
		c.out = encoder.reset()
		c.resetOut()
	}()
	for _, result := range p.results {
		c.server.metrics.fetchedBytes.Add(float64(result.delivery.Bytes))
	}
	return c.writeCounted(buffers, r.account())
}

func hasAcknowledgements(req *kmsg.ShareFetchRequest) bool {
	return slices.ContainsFunc(req.Topics, func(topic kmsg.ShareFetchRequestTopic) bool {
		return slices.ContainsFunc(topic.Partitions, func(p kmsg.ShareFetchRequestTopicPartition) bool { return len(p.AcknowledgementBatches) > 0 })
	})
}

// shareSessionFor returns a fetch's session, brought up to date.
func (c *conn) shareSessionFor(r *request, req *kmsg.ShareFetchRequest) (session *shareSession, err error) {
	member, err := shareMember(r, req.GroupID, req.MemberID)
	switch {
	case err != nil:
	case req.IsRenewAck && (req.MaxWaitMillis != 0 || req.MinBytes != 0 || req.MaxBytes != 0 || req.MaxRecords != 0):
		err = explain(kerr.InvalidRequest, "a fetch with IsRenewAck gets no records: its wait, and its limits on bytes and records, must be 0")
	case req.ShareSessionEpoch != initialEpoch:
		session, err = c.shareState().resume(member, req.ShareSessionEpoch)
	case hasAcknowledgements(req):
		err = explain(kerr.InvalidRequest, "the fetch that opens a share session cannot acknowledge records")
	default:
		// The group may have been set up, and given its partitions, through other brokers a moment ago.
		r.scope.refreshGroupConfigs(c.ctx)
		if !c.server.opts.Shares.HasState(member.Namespace) {
			r.scope.refresh(c.ctx)
		}
		req.ForgottenTopicsData = nil
		session, err = c.shareState().open(member)
	}
	if err != nil || req.ShareSessionEpoch == finalEpoch || session.update(req) {
		return session, err
	}
	c.shares.drop(session, shares.Vanish)
	return nil, errNoShareSessions
}

// A sharePoll is one share fetch while it acquires records, or waits for some.
type sharePoll struct {
	*shareCall
	conn    *conn
	req     *kmsg.ShareFetchRequest
	started time.Time

	room, maxBytes int  // As for a poll.
	bytes, records int  // Acquired so far.
	pending        int  // Entries that await a load or a read.
	urgent         bool // The client is to hear of something at once.
}

func (p *sharePoll) acknowledgeAll(ctx context.Context) {
	for i := range p.req.Topics {
		for _, wanted := range p.req.Topics[i].Partitions {
			id, list := cluster.PartitionID{Topic: p.req.Topics[i].TopicID, Index: wanted.Partition}, ackList{renews: p.req.IsRenewAck}
			for _, batch := range wanted.AcknowledgementBatches {
				list.add(batch.FirstOffset, batch.LastOffset, batch.AcknowledgeTypes)
			}
			p.acknowledge(ctx, id, &list)
		}
	}
}

// run returns as soon as it has acquired anything, since locks run from then on.
func (p *sharePoll) run(ctx context.Context) {
	if p.req.MaxRecords <= 0 || p.req.MaxBytes <= 0 || len(p.session.entries) == 0 {
		return
	}
	s := p.session.fetcher
	p.room = max(p.conn.server.memory.replies.free(p.session.member.Namespace)/2, minFetchBytes)
	p.maxBytes = p.conn.pacer.client.FetchRoom(min(int(p.req.MaxBytes), maxFetchBytes, p.room))
	maxWait := min(time.Duration(p.req.MaxWaitMillis)*time.Millisecond, maxFetchWait)
	for _, e := range p.session.entries {
		if err := p.attach(ctx, e); err != nil {
			p.fail(e, err)
		}
	}
	for first := true; ctx.Err() == nil && (first || p.stillMayRead()); first = false {
		p.pending = 0
		wait := maxWait - time.Since(p.started)
		if p.urgent || wait <= 0 || p.enough() {
			p.acquireAll(ctx, first)
		}
		if p.pending > 0 {
			wait = max(wait, emptyPatience-time.Since(p.started))
		}
		if p.records > 0 || p.urgent || wait <= 0 {
			break
		}
		p.startSaves()
		s.timer.Reset(wait)
		select {
		case <-s.wake:
		case <-s.timer.C:
		case <-ctx.Done():
		}
		s.timer.Stop()
	}
	for _, e := range p.session.entries {
		if e.news {
			p.result(e.id)
		}
		r := p.results[e.id]
		e.news = r != nil && r.err != nil
	}
}

// stillMayRead ends a wait that has outlived the right to read the group. The next request is refused.
func (p *sharePoll) stillMayRead() bool {
	current, err := p.scope.withCurrentRoles()
	return err == nil && current.allowed(acl.Read, acl.Group, p.session.member.Group)
}

// attach gives an entry a handle. A session outlives the rights that opened it, so it checks those again.
func (p *sharePoll) attach(ctx context.Context, e *shareEntry) error {
	if e.handle != nil {
		if err := p.scope.recheck(shareTopic(e.id.Topic)); err != nil {
			return err
		}
	} else {
		source, err := p.source(ctx, e.id)
		if err != nil {
			return err
		}
		if e.handle, err = p.conn.server.opts.Shares.Attach(p.session.member, e.id, source, e); err != nil {
			return err
		}
	}
	if err := p.conn.pacer.client.AdmitConsumer(e.id.Topic); err != nil {
		return topicRefusal(err.Error()) // Consumers know no better code.
	}
	return nil
}

func (p *sharePoll) fail(e *shareEntry, err error) {
	e.detach(shares.Keep)
	p.result(e.id).err, p.urgent = err, true
	if shareFetchCode(err) == kerr.KafkaStorageError.Code {
		p.conn.server.clientLog.Warn().Err(err).Stringer("namespace", p.scope.namespace).Str("group", p.session.member.Group).
			Stringer("partition", e.id).Msg("cannot deliver records to a share group")
		if !errors.Is(err, shares.ErrFull) { // Any other cause may name ledgers and objects.
			p.result(e.id).err = kerr.KafkaStorageError
		}
	}
}

// enough reports whether the request's minimum of bytes may be at hand.
func (p *sharePoll) enough() bool {
	missing := min(int(p.req.MinBytes), p.maxBytes)
	if missing <= 1 {
		return true
	}
	for _, e := range p.session.entries {
		if e.changed.Store(false); e.handle != nil && missing > 0 {
			missing -= e.handle.Ready(missing)
		}
	}
	return missing <= 0
}

// acquireAll looks at every entry the first time, and then at those that have changed.
func (p *sharePoll) acquireAll(ctx context.Context, first bool) {
	defer p.conn.pacer.client.BeginShift(ctx).End() // Batches may have to be decompressed.
	s, from := p.session, p.session.turn
	for i := 0; i < len(s.entries) && p.records < int(p.req.MaxRecords) && (p.records == 0 || p.bytes < p.maxBytes); i++ {
		at := (from + i) % len(s.entries)
		e, leads := s.entries[at], p.records == 0
		if changed := e.changed.Swap(false); e.handle != nil && (first || changed || p.req.MinBytes > 1) {
			p.acquire(ctx, e, first)
		}
		if leads && p.records > 0 {
			s.turn = at + 1
		}
		if e.pending && e.handle != nil {
			p.pending++
		}
	}
}

func (p *sharePoll) acquire(ctx context.Context, e *shareEntry, first bool) {
	if !first {
		if err := p.attach(ctx, e); err != nil {
			p.fail(e, err)
			return
		}
	}
	delivery, err := e.handle.Acquire(shares.Demand{
		Records: int(p.req.MaxRecords) - p.records, Strict: p.req.ShareAcquireMode == recordLimitMode, RangeRecords: int(p.req.BatchSize),
		Bytes: p.maxBytes - p.bytes, RoomBytes: p.room, AtLeastOne: p.records == 0,
	})
	e.pending = delivery.Pending
	switch {
	case errors.Is(err, shares.ErrStale):
		// Only a request that has just come shows that this connection is still the member's.
		if e.detach(shares.Keep); first {
			p.acquire(ctx, e, false)
		} else {
			p.urgent = true
		}
	case err != nil:
		p.fail(e, err)
	case delivery.Records > 0:
		r := p.result(e.id)
		r.entry, r.delivery = e, delivery
		p.bytes, p.records = p.bytes+delivery.Bytes, p.records+delivery.Records
	}
}

// shareFetchCode keeps to the codes that share consumers retry.
func shareFetchCode(err error) int16 {
	if errors.Is(err, shares.ErrNoState) {
		return kerr.UnknownTopicOrPartition.Code
	}
	return readCode(err)
}
