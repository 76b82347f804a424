package kafkaproto

import (
	"net"
	"slices"
	"sync"
	"time"
)

// A pipeline holds a connection's Produce requests while they await their fsync, and
// answers them in order. Its goroutine is woken once for all that have become ready,
// and sends their replies in one write.
type pipeline struct {
	conn  *conn
	wake  chan struct{}
	timer *time.Timer // Wakes the goroutine no later than the first call's deadline.

	mu      sync.Mutex
	shrunk  sync.Cond
	calls   []*produceCall // Each stays until its reply is written.
	timerAt time.Time      // When the timer fires. Zero once it has.
	stopped bool
}

func newPipeline(c *conn) *pipeline {
	p := &pipeline{conn: c, wake: make(chan struct{}, 1)}
	p.shrunk.L = &p.mu
	p.timer = time.AfterFunc(idleTimeout, func() {
		p.mu.Lock()
		p.timerAt = time.Time{}
		p.mu.Unlock()
		p.signal()
	})
	c.helpers.Go(func() {
		c.abort(c.server.guarded(p.run))
		p.stop()
	})
	return p
}

func (p *pipeline) signal() {
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

// add waits for room and takes over a call. It reports whether the connection still works.
func (p *pipeline) add(call *produceCall) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.calls) >= maxPipelined && !p.stopped {
		p.shrunk.Wait()
	}
	if p.stopped {
		return false
	}
	p.calls = append(p.calls, call)
	p.armLocked()
	return true
}

// armLocked leaves a timer that fires too early alone: under load that moves it once
// in a timeout, not once in a request.
func (p *pipeline) armLocked() {
	if len(p.calls) == 0 {
		return
	}
	if deadline := p.calls[0].deadline; p.timerAt.IsZero() || deadline.Before(p.timerAt) {
		p.timerAt = deadline
		p.timer.Reset(time.Until(deadline))
	}
}

// drain waits until every call is answered, and reports whether the connection still works.
func (p *pipeline) drain() bool {
	if p == nil {
		return true
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.calls) > 0 {
		p.shrunk.Wait()
	}
	return !p.stopped
}

func (p *pipeline) run() error {
	var ready []*produceCall
	for {
		select {
		case <-p.wake:
		case <-p.conn.aborted:
			return nil
		}
		if ready = p.appendReady(ready[:0]); len(ready) == 0 {
			continue
		}
		if err := p.answer(ready); err != nil {
			return err
		}
		clear(ready)
		p.remove(len(ready))
	}
}

// appendReady appends the leading calls that are complete or out of time.
func (p *pipeline) appendReady(ready []*produceCall) []*produceCall {
	now := time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, call := range p.calls {
		if call.unsettled.Load() > 0 && now.Before(call.deadline) {
			break
		}
		ready = append(ready, call)
	}
	if len(ready) == 0 {
		p.armLocked()
	}
	return ready
}

func (p *pipeline) answer(ready []*produceCall) error {
	c := p.conn
	var failure error
	for _, call := range ready {
		if c.out, failure = call.finish(c.out); failure != nil {
			break
		}
	}
	if len(c.out) > 0 {
		defer c.resetOut()
		c.endInOrder()
		if err := c.writeCounted(net.Buffers{c.out}, ready[0].request.account()); err != nil {
			return err
		}
	}
	return failure
}

func (p *pipeline) remove(n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.calls = slices.Delete(p.calls, 0, n)
	p.armLocked()
	p.shrunk.Broadcast()
}

func (p *pipeline) stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.timer.Stop()
	for _, call := range p.calls {
		call.request.memory.release()
	}
	p.calls, p.stopped = nil, true
	p.shrunk.Broadcast()
}
