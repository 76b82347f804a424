// Package peertest is a network in memory, for tests that run under testing/synctest.
// It is safe for concurrent use.
package peertest

import (
	"context"
	"fmt"
	"net"
	"sync"
	"syscall"
)

// Network connects dialers to listeners by address. Its connections hold no bytes: a write waits
// for its reader, like one to a full socket. The zero value is ready to use.
type Network struct {
	mu        sync.Mutex
	listeners map[string]*listener
	paused    map[string]chan struct{} // Closed on resume.
}

// Listen starts to accept connections at addr, in place of any earlier listener.
func (n *Network) Listen(addr string) net.Listener {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.listeners == nil {
		n.listeners = map[string]*listener{}
	}
	l := &listener{addr: addr, arrivals: make(chan net.Conn), closed: make(chan struct{})}
	n.listeners[addr] = l
	return l
}

// Dial connects to the listener at addr, and is refused if there is none.
func (n *Network) Dial(ctx context.Context, addr string) (net.Conn, error) {
	n.mu.Lock()
	l := n.listeners[addr]
	n.mu.Unlock()
	refused := fmt.Errorf("dial %s: %w", addr, syscall.ECONNREFUSED)
	if l == nil {
		return nil, refused
	}
	near, far := net.Pipe()
	select {
	case l.arrivals <- far:
		return &conn{Conn: near, network: n, addr: addr, closed: make(chan struct{})}, nil
	case <-l.closed:
		return nil, refused
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Pause makes the listener at addr look like a stopped process: connections to it open, but no
// byte and no close crosses them until resume is called.
func (n *Network) Pause(addr string) (resume func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.paused == nil {
		n.paused = map[string]chan struct{}{}
	}
	gate := make(chan struct{})
	n.paused[addr] = gate
	return sync.OnceFunc(func() { close(gate) })
}

// conn is the dialer's end.
type conn struct {
	net.Conn
	network *Network
	addr    string
	once    sync.Once
	closed  chan struct{}
}

func (c *conn) awaitResume() {
	c.network.mu.Lock()
	gate := c.network.paused[c.addr]
	c.network.mu.Unlock()
	if gate != nil {
		select {
		case <-gate:
		case <-c.closed:
		}
	}
}

func (c *conn) Read(p []byte) (int, error) {
	defer c.awaitResume()
	return c.Conn.Read(p)
}

func (c *conn) Write(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	c.awaitResume()
	return c.Conn.Write(p)
}

func (c *conn) Close() error {
	err := c.Conn.Close()
	c.once.Do(func() { close(c.closed) })
	return err
}

type listener struct {
	addr     string
	arrivals chan net.Conn
	once     sync.Once
	closed   chan struct{}
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.arrivals:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

func (l *listener) Addr() net.Addr { return &net.UnixAddr{Net: "memory", Name: l.addr} }
