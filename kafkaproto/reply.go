package kafkaproto

import (
	"encoding/binary"
	"fmt"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/sockets"
	"github.com/terrace/terrace/tenancy"
)

// keptBufferBytes is the largest encoding buffer that a connection keeps for reuse.
const keptBufferBytes = 16 << 10

// reply writes one response.
func (c *conn) reply(r *request, response kmsg.Response) error {
	if throttled, ok := response.(kmsg.SetThrottleResponse); ok {
		throttled.SetThrottle(throttleMillis(c.pacer.throttle(r.api.key)))
	}
	c.out = appendReply(c.out[:0], r, response)
	c.pacer.rest()
	defer c.resetOut()
	if len(c.out) <= freeReplyBytes {
		return c.writeCounted(net.Buffers{c.out}, r.account())
	}
	memory, err := c.makeRoom(r, response)
	if err != nil {
		return err
	}
	defer memory.release()
	defer c.watchWrite(r.account())()
	c.extendWriteDeadline()
	_, err = c.socket.Write(c.out)
	return writeError(err)
}

// makeRoom takes memory for the large reply in c.out. A few bytes can ask for megabytes of
// groups or topics, so a reply that must wait is not kept encoded, and only so many may wait.
func (c *conn) makeRoom(r *request, response kmsg.Response) (grant, error) {
	m, bytes := c.server.memory, len(c.out)
	memory := grant{pool: &m.replies, account: r.account()}
	if memory.tryResize(min(bytes, int(m.replies.share()))) {
		return memory, nil
	}
	c.out = nil
	place := grant{pool: &m.waitingReplies, account: r.account()}
	if !place.tryResize(1) {
		return grant{}, fmt.Errorf("%w: too many large replies wait for memory", errStalled)
	}
	defer place.release()
	memory, err := m.replies.acquire(c.ctx, r.account(), bytes)
	if err == nil {
		c.out = appendReply(make([]byte, 0, bytes), r, response)
	}
	return memory, err
}

// appendReply appends the whole frame of a response.
func appendReply(dst []byte, r *request, response kmsg.Response) []byte {
	response.SetVersion(r.version)
	start := len(dst)
	// A client that does not yet know the server's versions must be able to read
	// the header of ApiVersions, so that never has tags.
	dst = appendReplyHeader(dst, r.correlationID, response.IsFlexible() && r.api.key != kmsg.ApiVersions)
	dst = response.AppendTo(dst)
	binary.BigEndian.PutUint32(dst[start:], uint32(len(dst)-start-sizeBytes))
	return dst
}

// appendReplyHeader leaves the frame's size at zero.
func appendReplyHeader(dst []byte, correlationID int32, tags bool) []byte {
	dst = binary.BigEndian.AppendUint32(dst, 0)
	dst = binary.BigEndian.AppendUint32(dst, uint32(correlationID))
	if tags {
		dst = append(dst, 0)
	}
	return dst
}

// writeCounted sends a reply that, if it is large, counts against shared memory until it has left.
func (c *conn) writeCounted(buffers net.Buffers, account tenancy.NamespaceID) error {
	return c.writeHeld(buffers, account, &grant{})
}

// writeHeld is writeCounted for a reply that holds some memory already, which it takes over.
func (c *conn) writeHeld(buffers net.Buffers, account tenancy.NamespaceID, held *grant) error {
	bytes := 0
	for _, buffer := range buffers {
		bytes += len(buffer)
	}
	c.extendWriteDeadline()
	memory := grant{pool: &c.server.memory.replies, account: account}
	memory.absorb(*held)
	*held = grant{}
	if bytes > allowanceBytes {
		memory.resize(bytes)
		defer memory.release()
		defer c.watchWrite(account)()
	} else {
		memory.release()
	}
	return writeError(sockets.WriteBuffers(c.socket, &buffers))
}

// watchWrite closes the connection if its reply keeps memory from others for long.
func (c *conn) watchWrite(account tenancy.NamespaceID) (stop func()) {
	written, checked := make(chan struct{}), make(chan struct{})
	timer := time.AfterFunc(contendedWriteTimeout, func() {
		defer close(checked)
		for replies := &c.server.memory.replies; !replies.contended() && replies.free(account) >= 2*minFetchBytes; {
			select {
			case <-written:
				return
			case <-time.After(paceInterval):
			}
		}
		c.abort(fmt.Errorf("%w: the client does not read its reply, and others need the memory", errStalled))
	})
	return func() {
		if !timer.Stop() {
			close(written)
			<-checked
		}
	}
}

func (c *conn) resetOut() {
	if c.out = c.out[:0]; cap(c.out) > keptBufferBytes {
		c.out = nil
	}
}

// extendWriteDeadline moves the socket's timer at most once a second.
func (c *conn) extendWriteDeadline() {
	if deadline := time.Now().Add(idleTimeout); deadline.Sub(c.writeDeadline) > time.Second {
		c.writeDeadline = deadline
		_ = c.socket.SetWriteDeadline(deadline) // The write reports a closed socket.
	}
}

func writeError(err error) error {
	if isTimeout(err) {
		return fmt.Errorf("%w: the client does not read its replies", errStalled)
	}
	return err
}
