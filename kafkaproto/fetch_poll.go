package kafkaproto

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/recordbatch"
)

const (
	// A reply that is ready waits storedPatience for the reads that its fetch has started.
	// Slower reads go on, and a later fetch collects them.
	storedPatience = 50 * time.Millisecond
	// emptyPatience is how long a fetch with nothing to show waits for records that
	// exist, whatever its maximum wait: Kafka would have read them before answering.
	emptyPatience = 2 * time.Second

	firstHintingFetch = 16
)

type entryState uint8

const (
	entryCaughtUp entryState = iota // It has all that there is.
	entryCut                        // There is more than this reply takes.
	entryFailed
	entryLoading
	entryReading // This fetch has started a read for it.
	entryLagging // An earlier fetch's read is still running.
	entryBlocked // It needs a read, and none can start yet.
	entryStates
)

// A poll is one fetch while it gathers records and waits for more.
type poll struct {
	fetcher *fetcher
	scope   *scope
	session *fetchSession
	req     *kmsg.FetchRequest
	started time.Time

	room     int // The memory that the reply may take without waiting for it.
	maxBytes int
	bytes    int   // Gathered so far.
	reserved int   // For the reads that this fetch has started and not collected.
	memory   grant // Of the reads that it has collected, until its reply has left.

	counts    [entryStates]int // Of fetcher.touched.
	blocked   []*fetchEntry
	patientTo time.Time // Zero until an entry is loading or reading.
}

func newPoll(f *fetcher, r *request, session *fetchSession) *poll {
	req := r.body.(*kmsg.FetchRequest)
	room := max(r.scope.server.memory.replies.free(r.scope.namespace.ID)/2, minFetchBytes)
	return &poll{
		fetcher: f, scope: r.scope, session: session, req: req, started: r.received, room: room,
		maxBytes: f.conn.pacer.client.FetchRoom(min(max(int(req.MaxBytes), 0), maxFetchBytes, room)),
	}
}

func (p *poll) run(ctx context.Context) {
	f, s := p.fetcher, p.session
	f.reads.begin()
	for {
		s.carried = s.takeChanged(append(s.carried, p.blocked...))
		p.blocked = emptied(p.blocked)
		p.examineAll(ctx, s.carried)
		s.carried = emptied(s.carried)

		wait := time.Until(p.due())
		if wait <= 0 || len(s.entries) == 0 {
			return
		}
		if !s.watching {
			s.watching, s.carried = true, append(s.carried, f.touched...)
			continue
		}
		if len(p.blocked) > 0 && p.reserved > 0 {
			// Reads that prove slow give up the room that was kept for them.
			if wait = min(wait, time.Until(p.patientTo)); wait <= 0 {
				f.reads.begin()
				p.reserved, p.patientTo, s.carried = 0, time.Time{}, append(s.carried, f.touched...)
				continue
			}
		}
		f.timer.Reset(wait)
		select {
		case <-f.wake:
		case <-f.timer.C:
		case <-ctx.Done():
			return
		}
		f.timer.Stop()
	}
}

// pending counts the entries that wait for a partition or a read.
func (p *poll) pending() int {
	return p.counts[entryLoading] + p.counts[entryReading] + p.counts[entryLagging] + p.counts[entryBlocked]
}

// due returns when to reply if nothing more happens.
func (p *poll) due() time.Time {
	fresh := p.counts[entryLoading] + p.counts[entryReading]
	maxWait := min(time.Duration(p.req.MaxWaitMillis)*time.Millisecond, maxFetchWait)

	due := p.started.Add(maxWait)
	switch {
	case p.counts[entryFailed] > 0:
		due = p.started
	case p.bytes == 0 && fresh > 0:
		return p.started.Add(max(maxWait, emptyPatience))
	case p.bytes == 0 && p.pending() > 0:
	case p.counts[entryCut] > 0, p.bytes >= min(int(p.req.MinBytes), max(p.maxBytes, 1)):
		due = p.started
	}
	if fresh > 0 && p.patientTo.After(due) {
		return p.patientTo
	}
	return due
}

// examineAll looks at each entry once, however often it is listed.
func (p *poll) examineAll(ctx context.Context, entries []*fetchEntry) {
	p.session.passes++
	for _, e := range entries {
		if e.removed || e.pass == p.session.passes || e.state == entryCut || e.state == entryFailed {
			continue
		}
		e.pass = p.session.passes
		if e.touched {
			p.counts[e.state]--
		} else {
			e.touched, e.offsets = true, unknownOffsets
			p.fetcher.touched = append(p.fetcher.touched, e)
		}
		state, err := p.examine(ctx, e)
		if err != nil {
			state = p.fail(e, err)
		}
		e.state = state
		p.counts[state]++
		if state == entryBlocked {
			p.blocked = append(p.blocked, e)
		} else if p.patientTo.IsZero() && (state == entryLoading || state == entryReading) {
			p.patientTo = time.Now().Add(storedPatience)
		}
	}
}

// examine gathers what memory has for an entry, or sees to a read.
func (p *poll) examine(ctx context.Context, e *fetchEntry) (entryState, error) {
	if err := p.attach(ctx, e); err != nil {
		return 0, err
	}
	if e.lastFetchedEpoch >= 0 && len(e.batches) == 0 {
		if diverged, err := checkDivergence(ctx, e); diverged || err != nil {
			return entryFailed, err
		}
	}
	had := len(e.batches)
	limit := p.limit(e)
	if limit.Committed {
		limit.Aborted = &e.aborted
	}
	batches, offsets, err := e.source.ReadTail(e.batches, e.next(), limit)
	switch {
	case err != nil:
	case had == 0 && len(batches) > 0 && len(batches[0]) > p.room:
		// A reply keeps its batches after the cache drops them. This one waits for memory, as a stored one does.
		clear(batches)
		e.aborted, err = nil, partition.ErrNotInTail
	default:
		err = p.scope.server.translate(e.source, batches[had:])
	}
	switch {
	case err == nil:
		e.batches, e.offsets = batches, offsets
		p.count(e, batches[had:])
		if e.next() < limit.End(offsets) {
			return entryCut, nil
		}
		return entryCaughtUp, nil
	case errors.Is(err, partition.ErrLoading):
		return entryLoading, nil
	case !errors.Is(err, partition.ErrNotInTail):
		return 0, err
	}
	if e.offsets = offsets; had > 0 {
		return entryCut, nil
	}
	return p.examineStored(e)
}

// attach finds an entry's partition, and watches it before anything is read.
func (p *poll) attach(ctx context.Context, e *fetchEntry) (err error) {
	if e.source != nil {
		if err := p.scope.recheck(e.topic); err != nil { // A session outlives the rights that opened it.
			e.detach()
			return err
		}
		select {
		case <-e.source.Done():
			e.detach()
		default:
		}
	}
	if e.source == nil {
		if e.source, e.id, err = p.scope.partition(ctx, e.topic, e.index, noEpoch); err != nil {
			return err
		}
	}
	if err := p.fetcher.conn.pacer.client.AdmitConsumer(e.id.Topic); err != nil {
		return topicRefusal(err.Error()) // Consumers know no better code.
	}
	if p.session.watching && !e.watched {
		e.watched = true
		e.source.Watch(e)
	}
	return checkEpoch(e.source, max(e.epoch, noEpoch))
}

// checkDivergence reports whether the client holds records that the partition does not.
func checkDivergence(ctx context.Context, e *fetchEntry) (bool, error) {
	offsets, err := e.source.Offsets()
	if err != nil || e.offset < offsets.Start {
		return false, nil //nolint:nilerr // The read that follows meets the same condition.
	}
	if offsets.Start < e.offset && e.offset <= offsets.End && e.source.EpochAt(e.offset-1) == e.lastFetchedEpoch {
		return false, nil
	}
	ctx, cancel := context.WithTimeout(ctx, emptyPatience)
	defer cancel()
	epoch, end, err := e.source.EpochEnd(ctx, e.lastFetchedEpoch)
	switch {
	case err != nil:
		return false, err
	case epoch < 0 || end < 0:
		return false, kerr.OffsetOutOfRange
	case epoch < e.lastFetchedEpoch || end < e.offset:
		e.offsets, e.diverging = offsets, &epochEnd{epoch, end}
		return true, nil
	}
	return false, nil
}

// next is the offset after what has been gathered.
func (e *fetchEntry) next() int64 {
	if len(e.batches) == 0 {
		return e.offset
	}
	return e.batches[len(e.batches)-1].LastOffset() + 1
}

func (p *poll) committed() bool { return p.req.IsolationLevel == readCommitted }

// limit lets only the reply's very first batch pass the byte limits.
func (p *poll) limit(e *fetchEntry) partition.Limit {
	return partition.Limit{Bytes: min(e.maxBytes-e.bytes, p.maxBytes-p.bytes), AtLeastOne: p.bytes == 0, Committed: p.committed()}
}

func (p *poll) count(e *fetchEntry, gathered []recordbatch.Batch) {
	for _, batch := range gathered {
		e.bytes += len(batch)
		p.bytes += len(batch)
	}
}

// records counts those of the reply.
func (p *poll) records() (n int) {
	for _, e := range p.fetcher.touched {
		for _, batch := range e.batches {
			n += int(batch.RecordCount())
		}
	}
	return n
}

// withhold leaves all that was gathered to a later fetch.
func (p *poll) withhold() {
	for _, e := range p.fetcher.touched {
		if e.bytes > 0 {
			e.batches, e.bytes, e.aborted, e.state = emptied(e.batches), 0, nil, entryCut
		}
	}
	p.bytes = 0
}

// fail drops what an entry has gathered, since an error comes with no records.
func (p *poll) fail(e *fetchEntry, err error) entryState {
	p.bytes -= e.bytes
	e.fetchResult = fetchResult{fetchKey: e.fetchKey, code: readCode(err), offsets: unknownOffsets}
	if e.code == kerr.KafkaStorageError.Code {
		p.scope.server.clientLog.Warn().Err(err).Stringer("namespace", p.scope.namespace).
			Stringer("partition", e.id).Int64("offset", e.offset).Msg("cannot read records")
		if p.req.Version <= 5 { // These do not know the code, and would not retry.
			e.code = kerr.NotLeaderForPartition.Code
		}
	}
	return entryFailed
}

// reply picks the entries that the client is to hear of.
func (p *poll) reply(full bool) *fetchReply {
	reply := &fetchReply{
		version: p.req.Version, sessionID: p.session.id, committed: p.committed(),
		results: make([]*fetchResult, 0, len(p.fetcher.touched)),
	}
	for _, e := range p.fetcher.touched {
		if e.state == entryLoading {
			if !full {
				continue
			}
			p.fail(e, kerr.NotLeaderForPartition)
		}
		if !full && e.bytes == 0 && e.state != entryFailed && e.offsets == e.told {
			continue
		}
		e.told, e.aborted = e.offsets, partition.SortAborted(e.aborted)
		reply.results = append(reply.results, &e.fetchResult)

		notLeader := e.code == kerr.NotLeaderForPartition.Code
		if reply.version < firstHintingFetch || !notLeader && e.code != kerr.FencedLeaderEpoch.Code {
			continue
		}
		if hint, ok := p.scope.leaderHint(e.id, notLeader); ok {
			e.leader = &hint
			if !hasBroker(reply.brokers, hint.id) {
				reply.brokers = append(reply.brokers, hint.endpoint)
			}
		}
	}
	return reply
}

// finish notes what the next fetch must look at, and lets go of the records. Entries that
// got nothing go first, so that a busy partition cannot keep the whole reply to itself.
func (p *poll) finish() {
	f, s := p.fetcher, p.session
	p.memory.release()
	for _, e := range f.touched {
		if e.bytes == 0 && e.state != entryCaughtUp {
			s.carried = append(s.carried, e)
		}
	}
	for _, e := range f.touched {
		if e.bytes > 0 {
			s.carried = append(s.carried, e) // The client may ask for the same offset again.
		}
		const keptBatches = 4
		batches := emptied(e.batches)
		if cap(batches) > keptBatches {
			batches = nil
		}
		e.fetchResult = fetchResult{fetchKey: e.fetchKey, batches: batches}
		e.touched, e.state = false, entryCaughtUp
	}
	f.touched = emptied(f.touched)
	if s.id == noSession { // Its memory is not accounted for, so none is kept.
		f.touched = nil
	}
}
