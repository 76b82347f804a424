package peer

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
)

// On a stream of requests every frame starts with the request's number, a little-endian uint64.
// From the dialer there follows the request's body, or nothing, which cancels that request.
// From the listener there follows a status (1), and then the reply's body or an error's text.
const (
	numberBytes        = 8
	requestHeaderBytes = FrameHeaderBytes + numberBytes
	// MaxReplyBytes bounds the body of a reply.
	MaxReplyBytes = MaxFrameBytes - numberBytes - 1
)

// RequestLimits bounds what one connection makes a server hold.
type RequestLimits struct {
	// RequestBytes bounds a request's body.
	RequestBytes int
	// Concurrent bounds the handlers that run at once. Past it the connection is not read.
	Concurrent int
}

// RequestHandler serves one request, whose bytes it owns. It either calls reply once and returns
// nil, or returns an error, which the peer gets as a RemoteError. Reply returns when it no longer
// needs the parts. The context ends when the peer stops waiting.
type RequestHandler func(ctx context.Context, request []byte, reply func(parts ...[]byte)) error

// ServeRequests makes a stream that answers a Requester, each request in a goroutine of its own.
func ServeRequests(limits RequestLimits, handler RequestHandler) Stream {
	return func(ctx context.Context, conn *Conn) error {
		server := &requestServer{conn: conn, handler: handler, cancels: map[uint64]context.CancelFunc{}}
		return server.run(ctx, limits)
	}
}

type requestServer struct {
	conn    *Conn
	handler RequestHandler

	mu      sync.Mutex
	cancels map[uint64]context.CancelFunc
}

func (s *requestServer) run(ctx context.Context, limits RequestLimits) error {
	var handlers sync.WaitGroup
	defer handlers.Wait()
	slots := make(chan struct{}, limits.Concurrent)
	for {
		number, body, err := readNumbered(s.conn, limits.RequestBytes)
		if err != nil {
			return err
		}
		if len(body) == 0 {
			s.finish(number)
			continue
		}
		select {
		case slots <- struct{}{}:
		case <-ctx.Done():
			return s.conn.Fail(ctx.Err())
		}
		requestCtx := s.begin(ctx, number)
		handlers.Go(func() {
			s.answer(requestCtx, number, body)
			s.finish(number)
			<-slots
		})
	}
}

func (s *requestServer) begin(ctx context.Context, number uint64) context.Context {
	s.mu.Lock()
	defer s.mu.Unlock()
	ctx, s.cancels[number] = context.WithCancel(ctx)
	return ctx
}

func (s *requestServer) finish(number uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if cancel := s.cancels[number]; cancel != nil {
		delete(s.cancels, number)
		cancel()
	}
}

func (s *requestServer) answer(ctx context.Context, number uint64, request []byte) {
	send := func(err error, parts ...[]byte) {
		size := 0
		for _, part := range parts {
			size += len(part)
		}
		if size > MaxReplyBytes {
			size, parts, err = 0, nil, fmt.Errorf("reply of %d bytes is over the limit of %d", size, MaxReplyBytes)
		}
		outcome := appendOutcome(nil, err)
		header := append(appendNumbered(nil, number, len(outcome)+size), outcome...)
		_ = s.conn.Write(append([][]byte{header}, parts...)) // A failure ends the connection.
	}
	if err := s.handler(ctx, request, func(parts ...[]byte) { send(nil, parts...) }); err != nil {
		send(err)
	}
}

// appendNumbered starts a frame in which bodyBytes follow the number.
func appendNumbered(dst []byte, number uint64, bodyBytes int) []byte {
	dst = binary.LittleEndian.AppendUint32(dst, uint32(numberBytes+bodyBytes))
	return binary.LittleEndian.AppendUint64(dst, number)
}

func readNumbered(conn *Conn, maxBodyBytes int) (number uint64, body []byte, err error) {
	size, err := conn.NextFrame(numberBytes + maxBodyBytes)
	if err != nil {
		return 0, nil, err
	}
	if size < numberBytes {
		return 0, nil, conn.Fail(errors.New("frame is too short to hold a request's number"))
	}
	frame := make([]byte, size)
	if err := conn.ReadBody(frame); err != nil {
		return 0, nil, err
	}
	return binary.LittleEndian.Uint64(frame), frame[numberBytes:], nil
}
