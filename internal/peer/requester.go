package peer

import (
	"context"
	"errors"
	"fmt"
	"sync"
)

// sendQueueLength bounds the requests that wait for one socket. Further callers wait their turn.
const sendQueueLength = 256

// Requester sends requests to one service, on whichever nodes it is asked to. It keeps one
// connection to each, made on first use and again on the first use after a failure.
type Requester struct {
	dial    DialFunc
	hello   Hello
	ctx     context.Context
	cancel  context.CancelCauseFunc
	running sync.WaitGroup

	mu    sync.Mutex
	links map[string]*link
}

// NewRequester returns a requester that greets every node with hello.
func NewRequester(dial DialFunc, hello Hello) *Requester {
	r := &Requester{dial: dial, hello: hello, links: map[string]*link{}}
	r.ctx, r.cancel = context.WithCancelCause(context.Background())
	return r
}

// Do sends a request, which is not empty and never changes afterwards, and returns the reply's
// body, which the caller owns. It returns as soon as ctx ends, whatever the peer does.
func (r *Requester) Do(ctx context.Context, addr string, request []byte) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if len(request) == 0 {
		return nil, errors.New("request is empty")
	}
	l, err := r.link(addr)
	if err != nil {
		return nil, err
	}
	return l.do(ctx, request)
}

// Close fails the requests in flight with ErrClosed, and waits for its goroutines.
func (r *Requester) Close() {
	r.mu.Lock()
	r.cancel(ErrClosed)
	r.mu.Unlock()
	r.running.Wait()
}

func (r *Requester) link(addr string) (*link, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ctx.Err() != nil {
		return nil, ErrClosed
	}
	if l := r.links[addr]; l != nil {
		return l, nil
	}
	l := &link{
		queue:   make(chan outgoing, sendQueueLength),
		done:    make(chan struct{}),
		waiting: map[uint64]chan []byte{},
	}
	r.links[addr] = l
	r.running.Go(func() {
		l.err = r.run(l, addr)
		r.mu.Lock()
		delete(r.links, addr)
		r.mu.Unlock()
		close(l.done)
	})
	return l, nil
}

func (r *Requester) run(l *link, addr string) error {
	conn, err := Connect(r.ctx, r.dial, addr, r.hello)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(r.ctx, func() { _ = conn.Fail(ErrClosed) })()
	conn.keepers.Go(func() { l.send(conn) })
	return fmt.Errorf("connection to %s: %w", addr, l.receive(conn))
}

// link is the life of one connection, from before it is dialled.
type link struct {
	queue chan outgoing
	done  chan struct{}
	err   error // Set before done closes.

	mu      sync.Mutex
	last    uint64
	waiting map[uint64]chan []byte
}

// outgoing is a request, or without a body its cancellation.
type outgoing struct {
	number uint64
	body   []byte
}

func (l *link) do(ctx context.Context, request []byte) ([]byte, error) {
	replies := make(chan []byte, 1)
	l.mu.Lock()
	l.last++
	number := l.last
	l.waiting[number] = replies
	l.mu.Unlock()
	defer l.take(number)

	select {
	case l.queue <- outgoing{number, request}:
	case <-l.done:
		return nil, l.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	select {
	case reply := <-replies:
		return parseOutcome(reply)
	case <-l.done:
		if len(replies) > 0 {
			return parseOutcome(<-replies)
		}
		return nil, l.err
	case <-ctx.Done():
		select {
		case l.queue <- outgoing{number: number}:
		default: // The handler runs to its end, and its reply is dropped.
		}
		return nil, ctx.Err()
	}
}

// take removes and returns the channel on which a request's caller waits, or nil.
func (l *link) take(number uint64) chan []byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	replies := l.waiting[number]
	delete(l.waiting, number)
	return replies
}

func (l *link) abandoned(next outgoing) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return next.body != nil && l.waiting[next.number] == nil
}

// send writes all that is queued at once, until the connection ends.
func (l *link) send(conn *Conn) {
	headers := make([]byte, 0, sendQueueLength*requestHeaderBytes)
	parts := make([][]byte, 0, 2*sendQueueLength)
	for {
		select {
		case next := <-l.queue:
			headers, parts = headers[:0], parts[:0]
			for more := min(len(l.queue), sendQueueLength-1); ; more-- {
				if !l.abandoned(next) {
					headers = appendNumbered(headers, next.number, len(next.body))
					parts = append(parts, headers[len(headers)-requestHeaderBytes:], next.body)
				}
				if more == 0 {
					break
				}
				next = <-l.queue
			}
			if conn.Write(parts) != nil {
				return
			}
		case <-conn.done:
			return
		}
	}
}

func (l *link) receive(conn *Conn) error {
	for {
		number, reply, err := readNumbered(conn, MaxReplyBytes+1)
		if err != nil {
			return err
		}
		if replies := l.take(number); replies != nil {
			replies <- reply
		}
	}
}
