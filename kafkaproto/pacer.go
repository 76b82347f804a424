package kafkaproto

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/tenancy/quota"
)

// How long a request may go unread at a quota, before its client would give up on it or lose its group.
const (
	// A Produce request waits four fifths of its own timeout, up to maxPatience, and then gets a
	// retriable error. One with acks=0 has no reply to miss, and waits for as long as it takes.
	maxPatience = 24 * time.Second
	// A Fetch request then gets an empty reply.
	fetchPatience = 2 * time.Second
	// A request that keeps a member in its group, or ends its work, is then served all the same.
	memberPatience = 250 * time.Millisecond
	// Any other request waits maxPatience, and then its connection is closed. A heartbeat may share
	// that connection, so its client is not asked to wait more than maxOtherThrottle.
	maxOtherThrottle = 5 * time.Second

	// maxShift frees a namespace's processor if the request that has it turns out to wait.
	maxShift = 50 * time.Millisecond

	firstFlexibleProduce = 9

	errOverQuota hangup = "over quota"
)

// A pacer holds one connection to its quotas. Only the connection's reader uses it.
type pacer struct {
	quotas *quota.Service
	client *quota.Client // Nil until the connection has a namespace.
	// surplus says that the connection passed quota.connections, and ends after one reply.
	surplus bool

	// After a throttled reply nothing is read until mutedUntil. Requests of class queueing wait in the
	// quota's own queue instead, which follows changes of the share.
	mutedUntil time.Time
	queueing   quota.Class
	// heldUntil is for a throttle that no queue stands behind.
	heldUntil time.Time

	// overtakers is how many more requests may have been sent before the client heard of a refusal.
	overtakers int

	// The current request's.
	deadline   time.Time // Of its patience, if a rate limits it.
	missedTurn bool
	endShift   func()
}

func classOf(key kmsg.Key) quota.Class {
	switch key {
	case kmsg.Produce:
		return quota.Produce
	case kmsg.Fetch, kmsg.ShareFetch:
		return quota.Fetch
	default:
		return quota.Other
	}
}

// urgent reports whether holding a request back could end a session or a transaction.
func urgent(key kmsg.Key) bool {
	switch key {
	case kmsg.Heartbeat, kmsg.ConsumerGroupHeartbeat, kmsg.JoinGroup, kmsg.SyncGroup, kmsg.LeaveGroup, kmsg.FindCoordinator,
		kmsg.OffsetCommit, kmsg.TxnOffsetCommit, kmsg.EndTxn, kmsg.SASLHandshake, kmsg.SASLAuthenticate,
		kmsg.ShareGroupHeartbeat, kmsg.ShareAcknowledge:
		return true
	default:
		return false
	}
}

// computed reports whether a reply is made from memory, and can be much work.
func computed(key kmsg.Key) bool {
	switch key {
	case kmsg.Metadata, kmsg.DescribeTopicPartitions, kmsg.DescribeConfigs, kmsg.ListConfigResources, kmsg.DescribeACLs,
		kmsg.DescribeClientQuotas, kmsg.ListGroups, kmsg.DescribeGroups, kmsg.ConsumerGroupDescribe, kmsg.OffsetFetch,
		kmsg.ShareGroupDescribe:
		return true
	default:
		return false
	}
}

// admit returns when a request's turn has come, or its patience has run out. Only the start of the
// frame has been read, so a client that floods fills its own socket and costs nothing more.
func (p *pacer) admit(c *conn, r *request, headerBytes int) error {
	p.missedTurn = false
	p.rest()
	if r.scope != nil {
		p.identify(r)
	}
	key, class := r.api.key, classOf(r.api.key)
	if p.client.Limited(class) || !p.mutedUntil.IsZero() || !p.heldUntil.IsZero() {
		if err := p.wait(c, r, headerBytes); err != nil {
			return err
		}
	} else if _, err := p.client.Await(c.ctx, class, r.frameBytes, time.Time{}); err != nil {
		return err
	}
	if !computed(key) {
		return nil
	}
	shift := p.client.BeginShift(c.ctx)
	if shift == (quota.Shift{}) {
		return nil
	}
	end := sync.OnceFunc(shift.End)
	timer := time.AfterFunc(maxShift, end)
	p.endShift = func() {
		timer.Stop()
		end()
	}
	return nil
}

// identify counts a new connection, and turns its first request into a refusal if it is one too many.
func (p *pacer) identify(r *request) {
	s := r.scope
	caller := quota.Caller{Namespace: s.namespace, User: "ANONYMOUS", ClientID: s.clientID, Host: strings.TrimPrefix(s.clientHost, "/"), Login: s.login}
	if s.login != nil {
		caller.User = s.login.Name
	}
	if p.client != nil {
		p.client.Identify(caller)
		return
	}
	var err error
	if p.client, err = p.quotas.Connect(caller); err != nil {
		r.scope, r.refusal, p.surplus = nil, err.Error(), true
	}
}

func (p *pacer) wait(c *conn, r *request, headerBytes int) error {
	key, class := r.api.key, classOf(r.api.key)
	p.deadline = time.Time{}
	if patience := c.patience(r, headerBytes); patience > 0 {
		p.deadline = time.Now().Add(patience)
	}
	if !urgent(key) {
		if err := p.sitOut(c.ctx, class, p.deadline); err != nil {
			return err
		}
	}
	served, err := p.client.Await(c.ctx, class, r.frameBytes, p.deadline)
	switch {
	case err != nil || served:
		return err
	case urgent(key):
		p.client.Withdraw()
	case class == quota.Other:
		return fmt.Errorf("%w: %w", errOverQuota, p.client.Refusal(class))
	default:
		p.missedTurn = true
	}
	return nil
}

// sitOut waits for the end of the last throttle. Other work than was throttled is held up only briefly.
func (p *pacer) sitOut(ctx context.Context, class quota.Class, deadline time.Time) error {
	wait := time.Until(p.heldUntil)
	if class != p.queueing {
		wait = max(wait, time.Until(p.mutedUntil))
	}
	if class != quota.Produce || p.heldUntil.IsZero() {
		wait = min(wait, maxOtherThrottle)
	}
	if !deadline.IsZero() {
		wait = min(wait, time.Until(deadline))
	}
	err := quota.Sleep(ctx, wait)
	if p.mutedUntil = (time.Time{}); time.Until(p.heldUntil) <= 0 {
		p.heldUntil = time.Time{}
	}
	return err
}

// patience is how long a request may wait for its turn. Zero is for ever.
func (c *conn) patience(r *request, headerBytes int) time.Duration {
	switch key := r.api.key; {
	case urgent(key):
		return memberPatience
	case classOf(key) == quota.Fetch:
		return fetchPatience
	case key != kmsg.Produce:
		return maxPatience
	}
	head, _ := c.in.Peek(min(r.frameBytes, c.in.Buffered())) // It is buffered.
	in := kbin.Reader{Src: head[headerBytes:]}
	if r.version >= firstFlexibleProduce {
		for tags := in.Uvarint(); tags > 0 && in.Ok(); tags-- {
			in.Uvarint()
			in.Span(int(in.Uvarint()))
		}
		in.UnsafeCompactNullableString()
	} else {
		in.UnsafeNullableString()
	}
	acks, timeout := in.Int16(), time.Duration(in.Int32())*time.Millisecond
	switch {
	case !in.Ok():
		return maxPatience
	case acks == 0:
		return 0
	}
	return min(max(timeout/5*4, fetchPatience), maxPatience)
}

// payForFetch pays for a reply, or empties it and keeps its place. Stored batches cannot be cut, and
// one from each broker can be many seconds of a quota.
func (p *pacer) payForFetch(ctx context.Context, reply *poll) {
	if !p.payForRecords(ctx, reply.bytes, reply.records(), reply.pending() > 0) {
		reply.withhold()
	}
}

// payForRecords reports whether a reply may keep the records that it has.
func (p *pacer) payForRecords(ctx context.Context, bytes, records int, pending bool) bool {
	if p.missedTurn || bytes == 0 && pending {
		return true // The place may be paid for already, and is for the records that are still being read.
	}
	if bytes > 0 && p.client.Limited(quota.Fetch) {
		if paid, _ := p.client.AwaitCost(ctx, quota.Fetch, bytes, records, time.Now().Add(fetchPatience)); !paid {
			p.missedTurn = true
			return false
		}
	}
	p.client.Fetched(bytes, records)
	return true
}

// throttle mutes the connection if the request left it over a quota, and returns for how long.
func (p *pacer) throttle(key kmsg.Key) time.Duration {
	if urgent(key) {
		return 0 // A client that waited would hold its next heartbeat back.
	}
	class := classOf(key)
	wait := p.client.Throttle(class)
	if class == quota.Other || class == quota.Fetch && p.missedTurn { // Asking again is cheap, and the share may grow.
		wait = min(wait, maxOtherThrottle)
	}
	if wait > 0 {
		p.mutedUntil, p.queueing = time.Now().Add(wait), class
	}
	return wait
}

// hold mutes the connection for a reason other than a rate.
func (p *pacer) hold(wait time.Duration) {
	if wait > 0 {
		p.heldUntil = time.Now().Add(wait)
	}
}

// rest ends the current request's shift.
func (p *pacer) rest() {
	if p.endShift != nil {
		p.endShift()
		p.endShift = nil
	}
}

func (p *pacer) close() {
	p.rest()
	p.client.Close()
}

func throttleMillis(wait time.Duration) int32 {
	return int32((max(wait, 0) + time.Millisecond - 1) / time.Millisecond)
}
