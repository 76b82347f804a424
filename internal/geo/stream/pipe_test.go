package stream

import (
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// pipe is one end of a connection with a delay and no bound on its bandwidth.
type pipe struct {
	far     *pipe
	delay   time.Duration
	isCut   func() bool
	written *atomic.Int64
	arrived chan struct{}
	closed  chan struct{}
	close   func()

	mu     sync.Mutex
	chunks []chunk
}

// A chunk with no data is the end.
type chunk struct {
	data []byte
	due  time.Time
}

func newPipe(delay time.Duration, isCut func() bool) (near, far *pipe) {
	near, far = &pipe{}, &pipe{}
	near.far, far.far = far, near
	for _, p := range []*pipe{near, far} {
		p.delay, p.isCut, p.written, p.arrived, p.closed = delay, isCut, new(atomic.Int64), make(chan struct{}, 1), make(chan struct{})
		p.close = sync.OnceFunc(func() {
			close(p.closed)
			p.far.deliver(nil)
		})
	}
	return near, far
}

func (p *pipe) deliver(data []byte) {
	cut := p.isCut()
	p.mu.Lock()
	defer p.mu.Unlock()
	if !cut {
		p.chunks = append(p.chunks, chunk{data, time.Now().Add(p.delay)})
	}
	select {
	case p.arrived <- struct{}{}:
	default:
	}
}

func (p *pipe) Write(data []byte) (int, error) {
	select {
	case <-p.closed:
		return 0, io.ErrClosedPipe
	default:
	}
	p.written.Add(int64(len(data)))
	p.far.deliver(slices.Clone(data))
	return len(data), nil
}

func (p *pipe) Read(into []byte) (int, error) {
	for {
		n, wait := p.take(into)
		if n < 0 {
			return 0, io.EOF
		} else if n > 0 {
			return n, nil
		}
		select {
		case <-wait:
		case <-p.arrived:
		case <-p.closed:
			return 0, io.ErrClosedPipe
		}
	}
}

func (p *pipe) take(into []byte) (n int, wait <-chan time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.chunks) == 0 {
		return 0, nil
	}
	first := &p.chunks[0]
	switch {
	case time.Now().Before(first.due):
		return 0, time.After(time.Until(first.due))
	case first.data == nil:
		return -1, nil
	}
	n = copy(into, first.data)
	if first.data = first.data[n:]; len(first.data) == 0 {
		p.chunks = p.chunks[1:]
	}
	return n, nil
}

func (p *pipe) Close() error {
	p.close()
	return nil
}

// stalledPipe is a connection whose buffers have no room for a large write until a channel is closed.
type stalledPipe struct {
	*pipe
	until chan struct{}
}

func (p stalledPipe) Write(data []byte) (int, error) {
	if len(data) > 4<<10 {
		select {
		case <-p.until:
		case <-p.closed:
		}
	}
	return p.pipe.Write(data)
}
