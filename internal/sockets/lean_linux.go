package sockets

import (
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// maxVectors is the kernel's bound on the parts of one write.
const maxVectors = 1024

// leanConn does not tell the Go scheduler of its reads and writes, which cannot block. Told, the
// scheduler wakes its monitor thread, which then polls every 20 µs: that costs more than the call.
// Waiting, deadlines and closing are still package net's.
type leanConn struct {
	*net.TCPConn
	raw syscall.RawConn

	in, out transfer
}

// A transfer is one direction's call in progress. It is a field, so that a call allocates nothing.
type transfer struct {
	sync.Mutex
	step    func(fd uintptr) (finished bool)
	single  [1][]byte
	parts   [][]byte // What is left to do.
	vectors []unix.Iovec
	done    int
	errno   syscall.Errno
}

func lean(conn net.Conn) net.Conn {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return conn
	}
	c := &leanConn{TCPConn: tcp}
	c.raw, _ = tcp.SyscallConn() // It fails only for a connection that package net did not make.
	c.in.step, c.out.step = c.in.receive, c.out.send
	return c
}

func (c *leanConn) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return c.TCPConn.Read(p)
	}
	t := &c.in
	t.Lock()
	defer t.Unlock()
	t.single[0] = p
	n, err := c.finish(t, "read", c.raw.Read(t.step))
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return n, err
}

func (c *leanConn) Write(p []byte) (int, error) {
	t := &c.out
	t.Lock()
	defer t.Unlock()
	t.single[0], t.parts = p, t.single[:]
	raceBeforeWrite(p)
	return c.finish(t, "write", c.raw.Write(t.step))
}

func (c *leanConn) writeParts(parts [][]byte) error {
	t := &c.out
	t.Lock()
	defer t.Unlock()
	t.parts = parts
	_, err := c.finish(t, "write", c.raw.Write(t.step))
	return err
}

// finish gives a transfer's outcome as package net would, and lets go of the caller's bytes.
func (c *leanConn) finish(t *transfer, op string, err error) (int, error) {
	if failure, ok := err.(*net.OpError); ok { //nolint:errorlint // RawConn returns it unwrapped.
		failure.Op = op
	} else if t.errno != 0 {
		err = &net.OpError{Op: op, Net: "tcp", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: os.NewSyscallError(op, t.errno)}
	}
	done := t.done
	t.single[0], t.parts, t.done, t.errno = nil, nil, 0, 0
	return done, err
}

func (t *transfer) receive(fd uintptr) (finished bool) {
	for p := t.single[0]; ; {
		n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, fd, uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), 0, 0, 0)
		switch errno {
		case unix.EINTR:
			continue
		case unix.EAGAIN:
			return false
		case 0:
			t.done = int(n)
			raceAfterRead(fd, p[:n])
		}
		t.errno = errno
		return true
	}
}

func (t *transfer) send(fd uintptr) (finished bool) {
	for t.gather() {
		message := unix.Msghdr{Iov: &t.vectors[0]}
		message.SetIovlen(len(t.vectors))
		n, _, errno := unix.RawSyscall(unix.SYS_SENDMSG, fd, uintptr(unsafe.Pointer(&message)), unix.MSG_NOSIGNAL)
		clear(t.vectors)
		switch errno {
		case 0:
			t.advance(int(n))
		case unix.EINTR:
		case unix.EAGAIN:
			return false
		default:
			t.errno = errno
			return true
		}
	}
	return true
}

// gather lists the next parts to send, and reports whether there are any.
func (t *transfer) gather() bool {
	t.vectors = t.vectors[:0]
	for _, part := range t.parts {
		if len(part) == 0 {
			continue
		}
		vector := unix.Iovec{Base: &part[0]}
		vector.SetLen(len(part))
		if t.vectors = append(t.vectors, vector); len(t.vectors) == maxVectors {
			break
		}
	}
	return len(t.vectors) > 0
}

func (t *transfer) advance(sent int) {
	t.done += sent
	for len(t.parts) > 0 && len(t.parts[0]) <= sent {
		sent -= len(t.parts[0])
		t.parts[0], t.parts = nil, t.parts[1:]
	}
	if sent > 0 {
		t.parts[0] = t.parts[0][sent:]
	}
}
