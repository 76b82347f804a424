package bookie

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/terrace/terrace/internal/bufpool"
	"github.com/terrace/terrace/internal/peer"
)

// addServer is the bookie's end of every add lane.
type addServer struct {
	service  Service
	maxBytes int64
	bytes    *semaphore.Weighted // Of the frames that are being read or have entries not done.
	frames   sync.Pool
}

func newAddServer(service Service, maxBytes int64) *addServer {
	s := &addServer{service: service, maxBytes: maxBytes, bytes: semaphore.NewWeighted(maxBytes)}
	s.frames.New = func() any { return new(addFrame) }
	return s
}

// weight lets a frame that is larger than the bound go alone.
func (s *addServer) weight(frameBytes int) int64 { return min(int64(frameBytes), s.maxBytes) }

// addConn is one add lane. One goroutine reads frames and hands their entries to the service.
// Another writes whatever acks came in during its last write.
type addConn struct {
	server *addServer
	conn   *peer.Conn
	wake   chan struct{} // Signalled when acks stops being empty.

	mu   sync.Mutex
	acks []byte // A frame, with room for its header.
	// unanswered counts the adds whose acks have not been taken for writing; acked, those in acks.
	unanswered, acked int
}

// addFrame is a frame's buffer, which goes back to the pool with the last of its entries.
type addFrame struct {
	conn    *addConn
	buffer  []byte
	tickets []addTicket
	pending atomic.Int32
}

// addTicket observes one entry.
type addTicket struct {
	frame *addFrame
	tag   uint32
}

func (s *addServer) serve(ctx context.Context, conn *peer.Conn) error {
	c := &addConn{server: s, conn: conn, wake: make(chan struct{}, 1), acks: make([]byte, peer.FrameHeaderBytes)}
	var sender sync.WaitGroup
	sender.Go(c.sendAcks)
	err := conn.Fail(c.receive(ctx))
	sender.Wait()
	return err
}

func (c *addConn) receive(ctx context.Context) error {
	var adds []wireAdd
	for {
		frame, err := c.nextFrame(ctx)
		if err != nil {
			return err
		}
		if err = c.conn.ReadBody(frame.buffer); err == nil {
			adds, err = decodeWireAdds(adds[:0], frame.buffer)
		}
		if err == nil {
			err = c.expect(len(adds))
		}
		if err != nil {
			frame.release()
			return err
		}
		frame.submit(adds)
		clear(adds)
	}
}

// nextFrame waits for a frame, and then for the memory to read it into.
func (c *addConn) nextFrame(ctx context.Context) (*addFrame, error) {
	size, err := c.conn.NextFrame(wireMaxAddFrameBytes)
	if err != nil {
		return nil, err
	}
	if err := c.server.bytes.Acquire(ctx, c.server.weight(size)); err != nil {
		return nil, err
	}
	frame, _ := c.server.frames.Get().(*addFrame)
	frame.conn, frame.buffer = c, bufpool.Get(size)
	return frame, nil
}

// expect bounds the acks that pile up for a client that sends without reading.
func (c *addConn) expect(adds int) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.unanswered += adds; c.unanswered > wireMaxUnanswered {
		return fmt.Errorf("client has more than %d unanswered adds", wireMaxUnanswered)
	}
	return nil
}

func (f *addFrame) submit(adds []wireAdd) {
	tickets := f.tickets[:0]
	for i := range adds {
		tickets = append(tickets, addTicket{frame: f, tag: adds[i].tag})
	}
	f.tickets = tickets
	f.pending.Store(int32(len(adds)))
	service := f.conn.server.service // The last Add may release the frame.
	for i := range adds {
		service.Add(adds[i].AddRequest, &tickets[i])
	}
}

func (f *addFrame) release() {
	c, buffer := f.conn, f.buffer
	f.conn, f.buffer = nil, nil
	c.server.frames.Put(f)
	bufpool.Put(buffer)
	c.server.bytes.Release(c.server.weight(len(buffer)))
}

// Added implements AddObserver.
func (t *addTicket) Added(_ EntryID, err error) {
	frame := t.frame
	frame.conn.ack(wireAck{tag: t.tag, err: err})
	if frame.pending.Add(-1) == 0 {
		frame.release()
	}
}

func (c *addConn) ack(ack wireAck) {
	c.mu.Lock()
	c.acks = appendWireAck(c.acks, ack)
	c.acked++
	first := c.acked == 1
	c.mu.Unlock()
	if first {
		select {
		case c.wake <- struct{}{}:
		default:
		}
	}
}

func (c *addConn) sendAcks() {
	frame := make([]byte, peer.FrameHeaderBytes)
	parts := make([][]byte, 1)
	for {
		select {
		case <-c.wake:
		case <-c.conn.Done():
			return
		}
		c.mu.Lock()
		frame, c.acks = c.acks, frame[:peer.FrameHeaderBytes]
		c.unanswered -= c.acked
		c.acked = 0
		c.mu.Unlock()
		peer.PutFrameHeader(frame, len(frame)-peer.FrameHeaderBytes)
		parts[0] = frame
		if c.conn.Write(parts) != nil {
			return
		}
	}
}
