package kafkaproto

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/cluster"
)

const (
	maxFetchBytes = 55 << 20
	// minFetchBytes is what a reply may hold however short memory is, so that consumers
	// who do not read their replies cannot stop those who do.
	minFetchBytes = 256 << 10
	maxFetchWait  = time.Minute

	readCommitted = 1
)

// A fetcher is a connection's state between fetches. Only its reader uses it.
type fetcher struct {
	conn     *conn
	sessions []*fetchSession // Least recently used first.
	reads    storedReads
	wake     chan struct{}
	timer    *time.Timer

	// Kept for reuse.
	touched []*fetchEntry
	encoder fetchEncoder
}

func newFetcher(c *conn) *fetcher {
	f := &fetcher{conn: c, wake: make(chan struct{}, 1), timer: time.NewTimer(0)}
	f.reads = storedReads{fetcher: f, byPartition: make(map[cluster.PartitionID]*storedRead)}
	return f
}

func (f *fetcher) signal() {
	select {
	case f.wake <- struct{}{}:
	default:
	}
}

func (f *fetcher) close() {
	if f == nil {
		return
	}
	for len(f.sessions) > 0 {
		f.drop(f.sessions[0])
	}
	f.timer.Stop()
}

func (c *conn) fetch(r *request) error {
	req := r.body.(*kmsg.FetchRequest)
	if r.scope == nil {
		return c.reply(r, refuseFetch(req))
	}
	if c.fetcher == nil {
		c.fetcher = newFetcher(c)
	}
	f := c.fetcher
	if c.pacer.missedTurn && (req.SessionEpoch == initialEpoch || req.SessionEpoch == finalEpoch) {
		return c.reply(r, &kmsg.FetchResponse{}) // With a throttle time, clients take this for "ask again".
	}
	session, full, err := f.sessionFor(r.scope, req)
	if err != nil {
		c.pacer.payForFetch(c.ctx, &poll{fetcher: f})
		return c.reply(r, &kmsg.FetchResponse{ErrorCode: errorCode(err)})
	}
	if session.id == noSession {
		defer f.drop(session)
	}

	p := newPoll(f, r, session)
	defer p.finish()
	if c.pacer.missedTurn {
		session.postpone()
	} else {
		p.run(c.ctx)
	}
	c.pacer.payForFetch(c.ctx, p)
	reply := p.reply(full)
	reply.throttleMillis = throttleMillis(c.pacer.throttle(kmsg.Fetch))
	c.server.metrics.fetchedBytes.Add(float64(p.bytes))

	buffers := f.encoder.encode(c.out[:0], r.correlationID, reply)
	defer func() {
		c.out = f.encoder.reset()
		c.resetOut()
	}()
	return c.writeHeld(buffers, r.account(), &p.memory)
}

// refuseFetch has no field for the reason.
func refuseFetch(req *kmsg.FetchRequest) *kmsg.FetchResponse {
	resp := kmsg.NewPtrFetchResponse()
	for _, topic := range req.Topics {
		reply := kmsg.FetchResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID}
		for _, wanted := range topic.Partitions {
			p := kmsg.NewFetchResponseTopicPartition()
			p.Partition, p.ErrorCode = wanted.Partition, kerr.TopicAuthorizationFailed.Code
			p.HighWatermark, p.RecordBatches = -1, []byte{}
			reply.Partitions = append(reply.Partitions, p)
		}
		resp.Topics = append(resp.Topics, reply)
	}
	if req.SessionEpoch > 0 {
		// An incremental fetch may name no partition. This makes the client name them all.
		resp.ErrorCode, resp.Topics = kerr.FetchSessionIDNotFound.Code, nil
	}
	return resp
}
