package kafkaproto

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/sockets"
)

// A hangup is a reason for which the server ends a connection. It is a metric's label.
type hangup string

func (h hangup) Error() string { return string(h) }

const (
	errClosing      hangup = "server closing"
	errIdle         hangup = "idle"
	errStalled      hangup = "stalled"
	errBadRequest   hangup = "bad request"
	errRerouted     hangup = "routed to another namespace"
	errWrongCluster hangup = "another cluster was expected"
	errOutOfTouch   hangup = "broker is out of touch"
	errUnackedLoss  hangup = "error with acks=0"
	errPanic        hangup = "internal error"
)

// passing reports whether the client is simply to connect again.
func (h hangup) passing() bool {
	return h == errClosing || h == errOutOfTouch || h == errCrowded || h == errLoginLater || h == errLoginExpired || h == errWrongCluster
}

// A conn is one client's connection. One goroutine reads requests and runs their
// handlers. It also writes their replies, except those to Produce, which the
// pipeline writes. The two never write at once: the reader waits for an empty pipeline.
type conn struct {
	server   *Server
	listener string
	socket   net.Conn

	ctx    context.Context // Ends when the server closes, or on abort.
	cancel context.CancelFunc
	// aborted is closed with the socket, after which nothing is worth waiting for.
	aborted   chan struct{}
	abortOnce sync.Once
	helpers   sync.WaitGroup

	allowanceUsed atomic.Int64
	orderly       sync.Once // See resetOnClose.

	// The reader's own.
	in           *bufio.Reader
	readDeadline time.Time
	login        login
	binding      binding
	pacer        pacer
	pipeline     *pipeline     // Nil until the first Produce.
	fetcher      *fetcher      // Nil until the first Fetch.
	shares       *shareFetcher // Nil until the first request of a share session.

	// The current writer's own.
	out           []byte
	writeDeadline time.Time
}

func newConn(s *Server, listener string, socket net.Conn) *conn {
	c := &conn{
		server: s, listener: listener, socket: socket,
		aborted: make(chan struct{}),
		pacer:   pacer{quotas: s.opts.Quotas},
		in:      bufio.NewReaderSize(socket, readBufferBytes),
	}
	if c.login.required = s.opts.LoginRequired[listener]; c.login.required {
		c.login.deadline = time.Now().Add(loginTimeout)
	}
	c.ctx, c.cancel = context.WithCancel(s.ctx)
	return c
}

// resetOnClose chooses whether a socket ends with a reset, also if the process is killed. franz-go takes an
// orderly end before its first reply, ApiVersions and SASL aside, for a missing login or TLS: it does not retry, and fails
// the records that it has buffered. So a new connection ends with a reset, which has no reply to destroy yet.
func resetOnClose(socket net.Conn, reset bool) {
	lingerSeconds := -1
	if reset {
		lingerSeconds = 0
	}
	if tcp, ok := sockets.Under(socket).(interface{ SetLinger(int) error }); ok {
		_ = tcp.SetLinger(lingerSeconds) // It fails only on a socket that has ended.
	}
}

func (c *conn) endInOrder() { c.orderly.Do(func() { resetOnClose(c.socket, false) }) }

// run serves the connection until it ends.
func (c *conn) run() {
	err := c.server.guarded(func() error {
		err := c.shakeHands()
		for err == nil {
			err = c.serveNext()
		}
		return err
	})
	// Requests that were read before the end still get their replies.
	c.pipeline.drain()
	c.abort(err)
	c.pacer.close()
	c.fetcher.close()
	c.shares.close()
	c.helpers.Wait()
}

// guarded turns a panic into an error, which ends one connection alone.
func (s *Server) guarded(work func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			s.opts.Log.Error().Str("panic", fmt.Sprint(cause)).Bytes("stack", debug.Stack()).
				Msg("a Kafka request failed on a bug in the server")
			err = errPanic
		}
	}()
	return work()
}

func (c *conn) serveNext() error {
	if c.pacer.surplus {
		return errOverQuota
	}
	var r request
	defer r.memory.release()
	if err := c.read(&r); err != nil {
		return err
	}
	if c.binding.wrongCluster {
		return c.turnAway(&r)
	}
	if r.api.key == kmsg.Produce {
		return r.api.serve(c, &r)
	}
	if !c.pipeline.drain() {
		return net.ErrClosed
	}
	if r.api.directsClients() && !c.server.opts.Cluster.Current() {
		return errOutOfTouch // The client then asks another broker.
	}
	defer r.observe()
	err := r.api.serve(c, &r)
	if err == nil && !r.api.beforeLogin() {
		c.endInOrder()
	}
	return err
}

// abort closes the socket. Only the first cause is recorded.
func (c *conn) abort(cause error) {
	c.abortOnce.Do(func() {
		reason := hangup("client left")
		errors.As(cause, &reason)
		if errors.Is(cause, context.Canceled) {
			reason = errClosing
		}
		c.server.metrics.closed.WithLabelValues(string(reason)).Inc()
		c.auditEnd(reason, cause)
		if reason == errBadRequest || reason == errStalled || reason == errUnackedLoss || reason == errTLS {
			c.server.clientLog.Warn().Err(cause).Stringer("client", c.socket.RemoteAddr()).Msg("closing a Kafka connection")
		}
		if !reason.passing() {
			c.endInOrder()
		}
		c.cancel()
		close(c.aborted)
		sockets.Under(c.socket).Close() // TLS's own farewell could block, and would hide a reset.
	})
}
