package bookie

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/terrace/terrace/internal/peer"
)

// clientRedialDelay paces the attempts to reach a bookie that is down.
const clientRedialDelay = 25 * time.Millisecond

var (
	errClientQueueFull = fmt.Errorf("%w: too many entries await its answer", ErrUnavailable)
	errClientClosed    = clientFailure(peer.ErrClosed)
	errClientOversized = fmt.Errorf("payload is over the limit of %d bytes", MaxPayloadBytes)
)

// addClient is the client's end of the add lane. One goroutine dials, and writes whatever was
// added during its last write. Another reads acks and tells the observers.
type addClient struct {
	connect  func(context.Context) (*peer.Conn, error)
	maxBytes int64
	ctx      context.Context
	cancel   context.CancelFunc
	wake     chan struct{} // Signalled when unsent stops being empty.
	running  sync.WaitGroup

	mu      sync.Mutex
	started bool
	closed  bool
	// silent fails adds at once while an attempt to reach a silent bookie is in progress.
	silent error
	unsent []wireAdd
	// slots holds every unanswered add at its tag, sent or not. The tags in free are unused.
	slots []addSlot
	free  []uint32
	bytes int64 // Of the payloads in slots.

	refusals refusalQueue
}

type addSlot struct {
	done  AddObserver // Nil in an unused slot.
	entry EntryID
	bytes int64
	err   error
}

func newAddClient(connect func(context.Context) (*peer.Conn, error), maxBytes int64) *addClient {
	c := &addClient{connect: connect, maxBytes: maxBytes, wake: make(chan struct{}, 1)}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c
}

func (c *addClient) add(request *AddRequest, done AddObserver) {
	slot := addSlot{done: done, entry: request.Entry.ID, bytes: int64(len(request.Entry.Payload))}
	c.mu.Lock()
	if err := c.refusal(slot.bytes); err != nil {
		c.refusals.push(refusal{done, slot.entry, err}, &c.running, c.closed)
		c.mu.Unlock()
		return
	}
	if !c.started {
		c.started = true
		c.running.Go(c.run)
	}
	c.unsent = append(c.unsent, wireAdd{AddRequest: *request, tag: c.occupy(slot)})
	first := len(c.unsent) == 1
	c.mu.Unlock()
	if first {
		select {
		case c.wake <- struct{}{}:
		default:
		}
	}
}

func (c *addClient) refusal(bytes int64) error {
	switch {
	case c.closed:
		return errClientClosed
	case bytes > MaxPayloadBytes:
		return errClientOversized
	case c.bytes > 0 && c.bytes+bytes > c.maxBytes, len(c.slots)-len(c.free) >= wireMaxUnanswered:
		return errClientQueueFull
	}
	return c.silent
}

func (c *addClient) occupy(slot addSlot) (tag uint32) {
	c.bytes += slot.bytes
	if last := len(c.free) - 1; last >= 0 {
		tag, c.free = c.free[last], c.free[:last]
		c.slots[tag] = slot
		return tag
	}
	c.slots = append(c.slots, slot)
	return uint32(len(c.slots) - 1)
}

func tellAddSlots(slots []addSlot) {
	for _, slot := range slots {
		slot.done.Added(slot.entry, slot.err)
	}
}

func (c *addClient) close() {
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	c.cancel()
	c.running.Wait()
}

// run makes one connection after another: when there are adds, and without pause to a silent bookie.
func (c *addClient) run() {
	defer c.failAll(errClientClosed, false)
	for silent := false; silent || c.awaitAdds(); {
		err := c.converse()
		if c.ctx.Err() != nil {
			return
		}
		silent = errors.Is(err, peer.ErrSilent)
		c.failAll(clientFailure(err), silent)
		if silent {
			continue
		}
		select {
		case <-time.After(clientRedialDelay):
		case <-c.ctx.Done():
		}
	}
}

func (c *addClient) awaitAdds() bool {
	for {
		c.mu.Lock()
		waiting := len(c.unsent)
		c.mu.Unlock()
		if waiting > 0 {
			return true
		}
		select {
		case <-c.wake:
		case <-c.ctx.Done():
			return false
		}
	}
}

// failAll runs between connections, when no write refers to a payload.
func (c *addClient) failAll(err error, silent bool) {
	c.mu.Lock()
	slots := c.slots
	c.unsent, c.slots, c.free, c.bytes, c.silent = nil, nil, nil, 0, nil
	if silent {
		c.silent = err
	}
	c.mu.Unlock()
	for _, slot := range slots {
		if slot.done != nil {
			slot.done.Added(slot.entry, err)
		}
	}
}

// converse is the life of one connection, and returns why it ended.
func (c *addClient) converse() error {
	conn, err := c.connect(c.ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(c.ctx, func() { _ = conn.Fail(peer.ErrClosed) })()
	c.mu.Lock()
	c.silent = nil
	c.mu.Unlock()
	var receiver sync.WaitGroup
	receiver.Go(func() { err = conn.Fail(c.receive(conn)) })
	c.send(conn)
	receiver.Wait()
	return err
}

func (c *addClient) send(conn *peer.Conn) {
	var gather wireGather
	var adds []wireAdd
	for {
		c.mu.Lock()
		adds, c.unsent = c.unsent, adds[:0]
		c.mu.Unlock()
		for rest := adds; len(rest) > 0; {
			parts, taken := gather.addFrame(rest)
			if conn.Write(parts) != nil {
				return
			}
			gather.reset()
			clear(rest[:taken])
			rest = rest[taken:]
		}
		select {
		case <-c.wake:
		case <-conn.Done():
			return
		}
	}
}

func (c *addClient) receive(conn *peer.Conn) error {
	var frame []byte
	var acks []wireAck
	var answered []addSlot
	for {
		size, err := conn.NextFrame(wireMaxAckFrameBytes)
		if err != nil {
			return err
		}
		frame = slices.Grow(frame[:0], size)[:size]
		if err = conn.ReadBody(frame); err != nil {
			return err
		}
		if acks, err = decodeWireAcks(acks[:0], frame); err != nil {
			return err
		}
		answered, err = c.release(answered[:0], acks)
		tellAddSlots(answered)
		clear(answered)
		if err != nil {
			return err
		}
	}
}

// release frees the slots that acks answer, and appends them to dst with their outcomes.
func (c *addClient) release(dst []addSlot, acks []wireAck) ([]addSlot, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, ack := range acks {
		if int64(ack.tag) >= int64(len(c.slots)) || c.slots[ack.tag].done == nil {
			return dst, fmt.Errorf("%w: an ack for no add", errWireMalformed)
		}
		slot := c.slots[ack.tag]
		slot.err = ack.err
		dst = append(dst, slot)
		c.slots[ack.tag] = addSlot{}
		c.free = append(c.free, ack.tag)
		c.bytes -= slot.bytes
	}
	return dst, nil
}
