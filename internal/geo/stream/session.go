package stream

import (
	"context"
	"errors"
	"strings"
	"time"
	"unicode"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
)

const (
	// readBytes is one partition's turn on its stream.
	readBytes = 1 << 20
	// turnsPerSecond keeps the turns short under a low geo.rate.
	turnsPerSecond = 16
	// maxProblemBytes bounds what another cluster can put in a status or a log.
	maxProblemBytes = 1 << 10
)

type phase uint8

const (
	unopened phase = iota
	waiting        // For the receiver, which is to say where it is, or is moving its end.
	resuming
	flowing
	ended
)

var (
	// errSlow means that a step would have to wait.
	errSlow    = partition.ErrNotInTail
	errChanged = errors.New("its settings have changed")
)

// A session is one attempt to send a partition. Whatever goes wrong ends it, and the next begins
// by asking the receiver again. One worker at a time takes its steps.
type session struct {
	lane   *lane
	stream *outbound
	number uint32
	began  time.Time

	phase  phase
	opened openedMessage
	// queued holds from a wake until the end of the step, and again means that a wake came meanwhile.
	queued, again bool
	// These are offsets of the source: where reading goes on, where the last batch sent ends, how far
	// the receiver has been told, and how far it has confirmed. Invariant: acked <= sent <= told <= next.
	next, sent, told, acked int64
	read                    bool // It has found out whether retention has overtaken it.
	skipDue, awaitsAcks     bool

	trimmed trimMessage // The last that was sent. Only steps use it.
}

func (s *session) wake() {
	if s.again = s.queued; !s.queued {
		s.queued, s.stream.quick = true, append(s.stream.quick, s)
		s.stream.signal()
	}
}

func (s *session) setPhase(next phase) {
	if s.phase == flowing {
		s.lane.link.flowing--
	}
	if s.phase = next; next == flowing {
		s.lane.link.flowing++
	}
}

// detach ends the session, and may have the receiver told.
func (s *session) detach(tell bool) {
	o := s.stream
	tell = tell && s.phase != unopened
	if s.phase == flowing && time.Since(s.began) > steadyAfter {
		s.lane.failures = 0
	}
	s.setPhase(ended)
	s.lane.session = nil
	delete(o.sessions, s.number)
	if tell {
		o.abandoned = append(o.abandoned, s.number)
		o.signal()
	}
}

func (s *session) owesSkip() bool { return s.phase == flowing && s.told < s.next }

func (s *session) onOpened(opened openedMessage) {
	if s.phase == waiting {
		s.opened, s.lane.link.failures, s.lane.link.problem = opened, 0, ""
		s.setPhase(resuming)
		s.wake()
	}
}

func (s *session) onAck(end int64) {
	if s.phase == flowing {
		s.acked, s.lane.failures = max(s.acked, min(end, s.sent)), 0
		delete(s.lane.link.troubled, s.lane)
		if s.noteProgress(); s.awaitsAcks && s.acked == s.sent {
			s.awaitsAcks = false
			s.wake()
		}
	}
}

func (s *session) onEnded(message endedMessage) {
	s.detach(false)
	s.lane.retry(max(message.Broker, cluster.NoNode), printable(message.Problem))
}

func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text[:min(len(text), maxProblemBytes)])
}

// noteProgress tells the source what the remote has.
func (s *session) noteProgress() {
	through := s.acked
	if through == s.sent {
		through = s.next
	}
	if s.read {
		s.lane.source.SetSent(s.lane.link.Remote, through)
	}
}

// step does what is next, and reports whether it has to be taken again by a worker that may wait.
func (s *session) step(wait bool) (slow bool) {
	l := s.lane.link
	l.mu.Lock()
	now := s.phase
	s.again = false
	l.mu.Unlock()

	var (
		more bool
		err  error
	)
	switch {
	case now == waiting || now == ended:
	case !s.lane.allowed():
		err = errChanged
	case now == unopened:
		err = s.open()
	case now == resuming && !wait:
		err = errSlow
	case now == resuming:
		more, err = true, s.resume()
	default:
		more, err = s.flow(wait)
	}
	if errors.Is(err, errSlow) {
		return true
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	switch s.queued = false; {
	case s.phase == ended || s.stream.ctx.Err() != nil:
	case errors.Is(err, partition.ErrNotOwner): // No problem: the next owner goes on.
		s.detach(true)
		s.lane.retry(s.stream.broker, "")
	case err != nil:
		s.detach(true)
		s.lane.retry(s.stream.broker, err.Error())
	case more || s.again:
		s.wake()
	}
	return false
}

// update changes the session, unless it has ended.
func (s *session) update(change func()) {
	s.lane.link.mu.Lock()
	defer s.lane.link.mu.Unlock()
	if s.phase != ended {
		change()
	}
}

// write ends the whole stream if it fails.
func (s *session) write(put func(frames)) error {
	err := s.stream.wire.write(put)
	if err != nil {
		s.stream.cancel(err)
	}
	return err
}

// ask sends a message to which the session then awaits the answer.
func (s *session) ask(k kind, message any) error {
	s.update(func() { s.setPhase(waiting) })
	return s.write(func(f frames) { f.message(k, s.number, message) })
}

func (s *session) open() error {
	ln := s.lane
	offsets, err := ln.source.Offsets()
	if errors.Is(err, partition.ErrLoading) {
		return nil // The source wakes the lane.
	} else if err != nil {
		return err
	}
	topic := ln.source.Settings().Topic
	open := openMessage{Topic: topic.Name, Partition: ln.source.ID().Index, Epoch: ln.source.Epoch(), End: offsets.End}
	if ln.terms.mirror {
		open.Mirror, open.Term, open.Lineage = true, ln.terms.term, topic.Lineage()
	}
	return s.ask(kindOpen, open)
}

func (s *session) resume() error {
	ln := s.lane
	ctx, cancel := context.WithTimeout(s.stream.ctx, readTimeout)
	defer cancel()
	offset, diverged, err := ln.source.Resume(ctx, ln.terms.mirror, s.opened.Position)
	if err != nil {
		return err
	}
	if diverged {
		return s.ask(kindCut, moveMessage{Offset: offset})
	}
	sent, err := ln.source.Sent(ln.link.Remote)
	if err != nil {
		return err
	}
	if !ln.terms.mirror && s.opened.Restored() { // It learns of which log its records are, even if no more follow.
		if err := s.tellSkip(offset); err != nil {
			return err
		}
	}
	s.update(func() {
		s.next, s.sent, s.told, s.acked, ln.accounted = offset, offset, offset, offset, max(ln.accounted, sent)
		s.setPhase(flowing)
	})
	return nil
}

// flow sends one read's worth.
func (s *session) flow(wait bool) (more bool, err error) {
	ln, o := s.lane, s.stream
	maxBytes := int(min(readBytes, ln.source.Settings().Namespace.Policy.Geo.BytesPerSecond/turnsPerSecond))
	from := s.next // Only steps change it.
	read := func(ctx context.Context) (partition.Outgoing, error) {
		return ln.source.ReadOutgoing(ctx, ln.terms.mirror, from, maxBytes, wait)
	}
	var out partition.Outgoing
	switch {
	case !wait:
		out, err = read(o.ctx)
	case maxBytes < readBytes: // Under a low rate reads are small, and waiting for a turn would keep other namespaces waiting.
		out, err = o.readSlowly(read)
	default:
		if out, err = o.readInTurn(read); err == nil {
			defer o.endTurn(time.Now())
		}
	}
	if err != nil {
		return false, err
	}
	if out.Missed > from {
		if !s.reportGap(from, out.Missed) {
			return false, nil
		}
		if ln.terms.mirror {
			return false, s.ask(kindRestart, moveMessage{out.Missed, ln.source.Reigns(out.Missed)})
		}
	}
	if err := s.trim(out, from); err != nil {
		return false, err
	}
	if err := s.send(out); err != nil {
		return false, err
	}
	return out.More, errors.Join(s.trim(out, out.Next), s.skip())
}

// reportGap declines while batches are on their way: if they never arrive, the gap begins earlier.
func (s *session) reportGap(from, to int64) (reported bool) {
	ln := s.lane
	s.update(func() {
		if s.awaitsAcks = s.acked < s.sent; !s.awaitsAcks {
			reported, from, ln.accounted = true, max(from, ln.accounted), max(to, ln.accounted)
		}
	})
	if !reported || from >= to {
		return reported
	}
	settings, service := ln.source.Settings(), ln.link.service
	service.troubles.Warn().Stringer("namespace", settings.Namespace).Str("topic", settings.Topic.Name).Int32("partition", ln.source.ID().Index).
		Str("remote", ln.link.Remote).Int64("from", from).Int64("to", to).Msg("records were deleted before they were replicated")
	service.report(Event{Kind: Gap, Link: ln.link.Link, Topic: settings.Topic.Name, Partition: ln.source.ID().Index, From: from, To: to, Records: to - from})
	return true
}

// trim has a copy's start follow, as far as the copy has been sent.
func (s *session) trim(out partition.Outgoing, sent int64) error {
	message := trimMessage{min(out.Start, sent), min(out.Purged, sent)}
	if !s.lane.terms.mirror || message == s.trimmed {
		return nil
	}
	s.trimmed = message
	return s.write(func(f frames) { f.message(kindTrim, s.number, message) })
}

func (s *session) send(out partition.Outgoing) error {
	ln, bytes, credit := s.lane, 0, int64(0)
	for _, batch := range out.Batches {
		bytes, credit = bytes+len(batch), credit+creditFor(len(batch))
	}
	if bytes > 0 {
		if s.opened.Held != "" {
			return errors.New(printable(s.opened.Held))
		}
		if err := s.stream.reserve(credit); err != nil { // Several batches are readBytes at most, so they fit.
			return err
		}
		if !ln.allowed() {
			return errors.Join(errChanged, s.stream.release(credit))
		}
	}
	s.update(func() {
		if s.next, s.read = out.Next, true; bytes > 0 {
			s.sent = out.Batches[len(out.Batches)-1].LastOffset() + 1
			s.told = s.sent
		} else if s.acked == s.sent && !out.More {
			delete(ln.link.troubled, ln)
		}
		s.noteProgress()
	})
	if bytes == 0 {
		return nil
	}
	ln.link.sentBytes.Add(float64(bytes))
	return s.write(func(f frames) {
		for i, batch := range out.Batches {
			f.batch(s.number, out.Writers[i], out.End, batch)
		}
	})
}

// skip tells the receiver of offsets that had nothing for it. That happens once a second at most,
// since every batch from another cluster is such an offset.
func (s *session) skip() error {
	var to int64
	s.update(func() {
		if s.skipDue && s.owesSkip() {
			to, s.told = s.next, s.next
		}
		s.skipDue = false
	})
	return s.tellSkip(to)
}

func (s *session) tellSkip(to int64) error {
	if to == 0 {
		return nil
	}
	source := s.lane.source
	reign := partition.Reign{Writer: source.Settings().Self, Epoch: source.EpochAt(to - 1), Offset: to}
	return s.write(func(f frames) { f.message(kindSkip, s.number, reign) })
}
