package kafkaproto

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/tenancy"
)

// A request frame, in big-endian:
//
//	size int32 | key int16 | version int16 | correlation ID int32 |
//	client ID: int16 length, bytes | tags, if the version is flexible | body
const (
	sizeBytes        = 4
	fixedHeaderBytes = 10
)

// A request is one decoded frame.
type request struct {
	api           *api
	version       int16
	correlationID int32
	// body aliases the frame. It is nil for an ApiVersions that is too new.
	body       kmsg.Request
	frameBytes int
	received   time.Time
	memory     lease

	// A request has a scope or a refusal, except that ApiVersions and SASL have neither.
	scope    *scope
	refusal  string
	clientID string
}

// account is whose memory a request uses. Clients with no namespace share account 0.
func (r *request) account() tenancy.NamespaceID {
	if r.scope == nil {
		return 0
	}
	return r.scope.namespace.ID
}

func (r *request) observe() { r.api.duration.Observe(time.Since(r.received).Seconds()) }

// A lease is a request's memory: part of its connection's allowance, or a grant.
type lease struct {
	allowance *atomic.Int64
	bytes     int64
	shared    grant
}

func (l *lease) release() {
	if l.allowance != nil {
		l.allowance.Add(-l.bytes)
	}
	l.shared.release()
	*l = lease{}
}

func badRequest(format string, args ...any) error {
	return fmt.Errorf("%w: %s", errBadRequest, fmt.Sprintf(format, args...))
}

func isTimeout(err error) bool { return err != nil && errors.Is(err, os.ErrDeadlineExceeded) }

// read fills r with the next request.
func (c *conn) read(r *request) error {
	headerBytes, err := c.readHeader(r)
	if err != nil {
		return err
	}
	if !r.api.beforeLogin() {
		if err := c.bind(r); err != nil {
			return err
		}
	}
	if err := c.pacer.admit(c, r, headerBytes); err != nil {
		return err
	}
	frame, err := c.readFrame(r)
	if err != nil {
		return err
	}
	r.received = time.Now()
	if !r.api.serves(r.version) {
		return nil
	}

	r.body = r.api.key.Request()
	r.body.SetVersion(r.version)
	body, elements, err := measure(r, frame[headerBytes:])
	if err != nil {
		return badRequest("%s v%d: %v", r.api.key.Name(), r.version, err)
	}
	if err := c.charge(r, r.frameBytes+elements*elementBytes); err != nil {
		return err
	}
	if err := r.body.ReadFrom(body); err != nil {
		return badRequest("%s v%d: %v", r.api.key.Name(), r.version, err)
	}
	return nil
}

// measure passes over the header's tags, and counts the elements of the body after them.
func measure(r *request, afterClientID []byte) (body []byte, elements int, err error) {
	w := walker{rest: afterClientID, version: r.version, flexible: r.body.IsFlexible(), limit: r.api.elementLimit(r.frameBytes)}
	if w.flexible {
		w.walkTags(nil)
	}
	body = w.rest
	w.walk(r.api.layout)
	return body, w.elements, w.err
}

// readHeader waits until the read buffer has the next frame, or is full of it, and
// consumes only its size. It returns the length of the header up to its tags.
func (c *conn) readHeader(r *request) (int, error) {
	if c.ctx.Err() != nil {
		return 0, errClosing
	}
	deadline := c.login.deadline
	if deadline.IsZero() {
		deadline = time.Now().Add(idleTimeout)
	}
	if deadline.Sub(c.readDeadline) > time.Second {
		if err := c.setReadDeadline(deadline); err != nil {
			return 0, err
		}
	}
	head, err := c.peek(sizeBytes)
	if err != nil {
		return 0, err
	}
	size := int(int32(binary.BigEndian.Uint32(head)))
	if size < fixedHeaderBytes || size > maxProduceFrameBytes {
		return 0, badRequest("a frame of %d bytes is outside the limits of %d to %d: is this a Kafka client, and does it agree with the listener about TLS?",
			size, fixedHeaderBytes, maxProduceFrameBytes)
	}
	_, _ = c.in.Discard(sizeBytes) // They are buffered.
	r.frameBytes = size

	if head, err = c.peek(fixedHeaderBytes); err != nil {
		return 0, err
	}
	headerBytes, err := c.checkHeader(r, head)
	if err != nil {
		return 0, err
	}
	if head, err = c.peek(min(size, readBufferBytes)); err != nil {
		return 0, err
	}
	r.clientID = c.binding.intern(head[fixedHeaderBytes:headerBytes])
	return headerBytes, nil
}

func (c *conn) checkHeader(r *request, head []byte) (headerBytes int, err error) {
	key := kmsg.Key(binary.BigEndian.Uint16(head))
	r.api = c.server.apis[key]
	r.version = int16(binary.BigEndian.Uint16(head[2:]))
	r.correlationID = int32(binary.BigEndian.Uint32(head[4:]))
	clientIDBytes := max(int(int16(binary.BigEndian.Uint16(head[8:]))), 0)
	switch {
	case r.api == nil:
		return 0, badRequest("API %d (%s) is not served", key, key.Name())
	case !r.api.serves(r.version) && key != kmsg.ApiVersions:
		return 0, badRequest("%s is served in versions %d to %d, not %d", key.Name(), r.api.minVersion, r.api.maxVersion, r.version)
	case r.frameBytes > r.api.maxFrameBytes():
		return 0, badRequest("%s may have %d bytes, not %d", key.Name(), r.api.maxFrameBytes(), r.frameBytes)
	case clientIDBytes > min(maxClientIDBytes, r.frameBytes-fixedHeaderBytes):
		return 0, badRequest("a client ID of %d bytes passes its frame or the limit of %d", clientIDBytes, maxClientIDBytes)
	case c.login.stranger():
		err = c.checkStranger(r)
	}
	return fixedHeaderBytes + clientIDBytes, err
}

func (c *conn) peek(n int) ([]byte, error) {
	head, err := c.in.Peek(n)
	switch {
	case !isTimeout(err):
		return head, err
	case c.ctx.Err() != nil:
		return nil, errClosing
	case c.login.stranger():
		return nil, fmt.Errorf("%w within %s", errNoLogin, loginTimeout)
	default:
		return nil, errIdle
	}
}

// setReadDeadline fails if it may have undone interruptRead.
func (c *conn) setReadDeadline(deadline time.Time) error {
	c.readDeadline = deadline
	if err := c.socket.SetReadDeadline(deadline); err != nil {
		return err
	}
	return c.ctx.Err()
}

// interruptRead wakes the reader. The connection's context has ended by then.
func (c *conn) interruptRead() {
	_ = c.socket.SetReadDeadline(time.Unix(1, 0)) // A closed socket has no reader to wake.
}

// readFrame returns the frame in a buffer of its own, which batches may keep.
func (c *conn) readFrame(r *request) ([]byte, error) {
	if r.frameBytes <= readBufferBytes {
		frame := make([]byte, r.frameBytes)
		_, err := io.ReadFull(c.in, frame)
		return frame, err
	}

	worstBytes := r.frameBytes
	if r.api.key != kmsg.Produce {
		worstBytes += r.api.elementLimit(r.frameBytes) * elementBytes
	}
	if err := c.acquire(r, worstBytes); err != nil {
		return nil, err
	}
	frame := make([]byte, r.frameBytes)
	return frame, c.readPaced(frame, r.memory.shared.pool)
}

// readPaced fills frame, and gives up on a client that keeps others from the pool.
func (c *conn) readPaced(frame []byte, from *pool) error {
	giveUp := time.Now().Add(frameTimeout)
	for filled := 0; ; {
		if err := c.setReadDeadline(time.Now().Add(paceInterval)); err != nil {
			return err
		}
		gained, err := io.ReadFull(c.in, frame[filled:])
		if !isTimeout(err) {
			return err
		}
		filled += gained
		if time.Now().After(giveUp) || gained < len(frame)/paceDivisor+readBufferBytes && from.contended() {
			return fmt.Errorf("%w: only %d bytes of a frame of %d have arrived", errStalled, filled, len(frame))
		}
	}
}

// charge accounts for a request whose cost is known.
func (c *conn) charge(r *request, bytes int) error {
	switch {
	case r.memory.shared.pool != nil:
		r.memory.shared.resize(bytes)
	case c.allowanceUsed.Load()+int64(bytes) <= allowanceBytes:
		r.memory = lease{allowance: &c.allowanceUsed, bytes: int64(bytes)}
		c.allowanceUsed.Add(int64(bytes))
	case c.login.stranger():
		return badRequest("%s has too many elements for a request before a login", r.api.key.Name())
	default:
		return c.acquire(r, bytes)
	}
	return nil
}

func (c *conn) acquire(r *request, bytes int) (err error) {
	m := c.server.memory
	from := &m.requests
	if r.api.key == kmsg.Produce {
		from = &m.produce
		if r.frameBytes > largeFrameBytes {
			from = &m.largeProduce
		}
	}
	r.memory.shared, err = from.acquire(c.ctx, r.account(), bytes)
	return err
}
