package stream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/terrace/terrace/internal/cluster"
)

const (
	dialTimeout = 10 * time.Second
	// slowWorkers is how many of a stream's sessions may wait for bookies, a bucket or etcd at a
	// time. Those that memory serves have a worker of their own, so they never queue behind them.
	slowWorkers = 4
)

// outbound is the sending end of a stream to one broker of the remote, or to whichever answers.
// A lane begins on that one, and is told where its partition is.
type outbound struct {
	link   *link
	broker cluster.NodeID
	ctx    context.Context
	cancel context.CancelCauseFunc
	wire   *wire // It is set before any worker runs.
	work   chan struct{}

	window     *semaphore.Weighted
	unCredited atomic.Int64

	turn        chan struct{} // Held by the slow worker whose read is being sent.
	sendsSlowly atomic.Bool   // The last turn took so long that a read made ahead would be dropped.

	sessions    map[uint32]*session
	lastSession uint32
	quick, slow []*session // Each is in at most one, once.
	abandoned   []uint32   // Sessions of whose end the receiver has yet to be told.
	slowRunning int
	usedAt      time.Time
}

// newOutbound is called with the link's mu held.
func newOutbound(l *link, broker cluster.NodeID) *outbound {
	o := &outbound{
		link: l, broker: broker, work: make(chan struct{}, 1), window: semaphore.NewWeighted(windowBytes),
		turn: make(chan struct{}, 1), sessions: map[uint32]*session{}, usedAt: time.Now(),
	}
	o.ctx, o.cancel = context.WithCancelCause(l.ctx)
	l.service.running.Go(o.run)
	return o
}

func (o *outbound) begin(ln *lane) *session {
	o.lastSession++
	s := &session{lane: ln, stream: o, number: o.lastSession, began: time.Now()}
	o.sessions[s.number] = s
	s.wake()
	return s
}

func (o *outbound) run() {
	if stream, err := o.dial(); err != nil {
		o.cancel(err)
	} else {
		o.wire = newWire(stream, o.cancel)
		var helpers sync.WaitGroup
		helpers.Go(func() { o.cancel(o.readReplies()) })
		helpers.Go(func() { o.cancel(o.beat()) })
		helpers.Go(func() { o.cancel(o.workQuickly(&helpers)) })
		<-o.ctx.Done()
		_ = stream.Close() // It has failed, or is no longer wanted.
		helpers.Wait()
	}

	l := o.link
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.streams[o.broker] != o {
		return // It was idle.
	}
	delete(l.streams, o.broker)
	if len(o.sessions) > 0 {
		l.fail(context.Cause(o.ctx))
	}
	for _, s := range o.sessions {
		s.detach(false)
		s.lane.attach(cluster.NoNode)
	}
}

// fail notes that a stream has. The caller holds mu.
func (l *link) fail(err error) {
	if errors.Is(err, io.EOF) {
		err = errors.New("the other cluster closed the stream")
	}
	if l.ctx.Err() == nil && l.problem != err.Error() {
		l.service.troubles.Warn().Err(err).Uint64("namespace_id", uint64(l.Namespace)).Str("remote", l.Remote).Msg("replication is interrupted")
	}
	l.failures, l.problem = l.failures+1, err.Error()
}

// dial gives up on a particular broker at once, since its partitions may have moved.
func (o *outbound) dial() (io.ReadWriteCloser, error) {
	for l := o.link; ; {
		l.mu.Lock()
		pause := pauseAfter(l.failures, lastPause)
		l.mu.Unlock()
		if err := sleep(o.ctx, pause); err != nil {
			return nil, err
		}
		ctx, cancel := context.WithTimeout(o.ctx, dialTimeout)
		stream, err := l.service.options.Dial(ctx, l.Link, o.broker)
		cancel()
		if err == nil || o.broker != cluster.NoNode {
			return stream, err
		}
		l.mu.Lock()
		l.fail(err)
		l.mu.Unlock()
	}
}

func (o *outbound) beat() error {
	for {
		if err := o.wire.writeMessage(kindBeat, 0, o.link.beat()); err != nil {
			return err
		}
		if err := sleep(o.ctx, beatEvery); err != nil {
			return err
		}
	}
}

func (o *outbound) signal() {
	select {
	case o.work <- struct{}{}:
	default:
	}
}

// workQuickly takes the sessions' steps in turn, and passes those that would wait to the slow workers.
func (o *outbound) workQuickly(helpers *sync.WaitGroup) error {
	for l := o.link; o.ctx.Err() == nil; {
		l.mu.Lock()
		s, abandoned := pop(&o.quick), o.abandoned
		o.abandoned = nil
		l.mu.Unlock()
		for _, number := range abandoned {
			if err := o.wire.writeMessage(kindClose, number, nil); err != nil {
				return err
			}
		}
		if s == nil {
			select {
			case <-o.work:
			case <-o.ctx.Done():
			}
		} else if s.step(false) {
			l.mu.Lock()
			if o.slow = append(o.slow, s); o.slowRunning < slowWorkers {
				o.slowRunning++
				helpers.Go(o.workSlowly)
			}
			l.mu.Unlock()
		}
	}
	return nil
}

func (o *outbound) workSlowly() {
	for l := o.link; ; {
		l.mu.Lock()
		s := pop(&o.slow)
		if s == nil || o.ctx.Err() != nil {
			o.slowRunning--
			l.mu.Unlock()
			return
		}
		l.mu.Unlock()
		s.step(true)
	}
}

func pop(queue *[]*session) (first *session) {
	if q := *queue; len(q) > 0 {
		first, q[0], *queue = q[0], nil, q[1:]
	}
	return first
}

// reserve waits for room in the window.
func (o *outbound) reserve(credit int64) error {
	err := o.window.Acquire(o.ctx, credit)
	if err == nil {
		o.unCredited.Add(credit)
	}
	return err
}

func (o *outbound) release(credit int64) error {
	if credit < 0 || credit > windowBytes || o.unCredited.Add(-credit) < 0 {
		return fmt.Errorf("%w: it gives credit for %d bytes that were not sent", errProtocol, credit)
	}
	o.window.Release(credit)
	return nil
}

func (o *outbound) readReplies() error {
	for {
		f, err := o.wire.next()
		if err == nil {
			err = o.readReply(f)
		}
		if err != nil {
			return err
		}
	}
}

func (o *outbound) readReply(f frame) (err error) {
	var (
		number int64
		apply  func(*session)
	)
	switch f.kind {
	case kindCredit:
		if number, err = o.wire.readNumber(); err != nil {
			return err
		}
		return o.release(number)
	case kindAck:
		number, err = o.wire.readNumber()
		apply = func(s *session) { s.onAck(number) }
	case kindOpened:
		var opened openedMessage
		err = o.wire.readMessage(f, &opened)
		apply = func(s *session) { s.onOpened(opened) }
	case kindEnded:
		var ended endedMessage
		err = o.wire.readMessage(f, &ended)
		apply = func(s *session) { s.onEnded(ended) }
	default:
		return fmt.Errorf("%w: a receiver sends no frame of kind %d", errProtocol, f.kind)
	}
	o.link.mu.Lock()
	defer o.link.mu.Unlock()
	if s := o.sessions[f.session]; s != nil && err == nil {
		apply(s)
	}
	return err
}
