package peer

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/terrace/terrace/internal/sockets"
)

const (
	// FrameHeaderBytes is the size of what precedes a frame's body: its length, as a little-endian
	// uint32. A frame with no body is a ping, which readers never see.
	FrameHeaderBytes = 4
	// MaxFrameBytes bounds a frame's body. Readers may ask for less.
	MaxFrameBytes = 128 << 20
	// SilenceTimeout is how long a reader waits for any byte before it gives the connection up.
	SilenceTimeout = 4 * time.Second

	// writeTimeout bounds one Write. It frees a connection whose owner has stopped reading, and so
	// cannot notice silence.
	writeTimeout    = time.Minute
	tickInterval    = 500 * time.Millisecond
	readBufferBytes = 32 << 10
)

// Conn is a framed connection. One goroutine may read, and any number may write.
// Any error ends the connection.
type Conn struct {
	raw    net.Conn
	reader *bufio.Reader
	header [FrameHeaderBytes]byte

	writing chan struct{} // Holds a token during a write.
	unsent  net.Buffers   // A field, because WriteTo would move a local to the heap.

	reads, writes activity

	once    sync.Once
	err     error // Why it ended. Set before done closes.
	done    chan struct{}
	keepers sync.WaitGroup
}

// activity counts the starts and ends of an operation, so it is odd while one is in progress.
type activity struct{ atomic.Uint64 }

// stallMeter measures how long one operation has lasted. It counts ticks and reads no clock, so
// that a pause of this process is not held against the peer.
type stallMeter struct {
	seen    uint64
	stalled time.Duration
}

func (m *stallMeter) tick(a *activity) time.Duration {
	if now := a.Load(); now != m.seen || now%2 == 0 {
		*m = stallMeter{seen: now}
	} else {
		m.stalled += tickInterval
	}
	return m.stalled
}

type watchedReader struct{ conn *Conn }

func (r watchedReader) Read(p []byte) (int, error) {
	r.conn.reads.Add(1)
	defer r.conn.reads.Add(1)
	return r.conn.raw.Read(p)
}

func newConn(raw net.Conn) *Conn {
	c := &Conn{raw: raw, writing: make(chan struct{}, 1), done: make(chan struct{})}
	c.reader = bufio.NewReaderSize(watchedReader{c}, readBufferBytes)
	c.keepers.Go(c.watch)
	c.keepers.Go(c.ping)
	return c
}

// PutFrameHeader writes the header of a frame whose body has the given, nonzero size.
func PutFrameHeader(dst []byte, bodyBytes int) {
	binary.LittleEndian.PutUint32(dst, uint32(bodyBytes))
}

// NextFrame waits for a frame and returns the size of its body, which the caller then takes with
// ReadBody, in as many pieces as it likes. A frame over maxBytes ends the connection.
func (c *Conn) NextFrame(maxBytes int) (int, error) {
	maxBytes = min(maxBytes, MaxFrameBytes)
	for {
		if err := c.ReadBody(c.header[:]); err != nil {
			return 0, err
		}
		switch size := binary.LittleEndian.Uint32(c.header[:]); {
		case int64(size) > int64(maxBytes):
			return 0, c.Fail(fmt.Errorf("frame of %d bytes is over the limit of %d", size, maxBytes))
		case size > 0:
			return int(size), nil
		}
	}
}

// ReadBody fills dst from the current frame.
func (c *Conn) ReadBody(dst []byte) error {
	if _, err := io.ReadFull(c.reader, dst); err != nil {
		return c.Fail(err)
	}
	return nil
}

// Write sends whole frames, headers included, in one vectored write. It blocks while the socket is
// full, until the connection ends. It may overwrite the elements of parts, but not their bytes.
func (c *Conn) Write(parts [][]byte) error {
	select {
	case c.writing <- struct{}{}:
	case <-c.done:
		return c.err
	}
	c.writes.Add(1)
	c.unsent = parts
	err := sockets.WriteBuffers(c.raw, &c.unsent)
	c.unsent = nil
	c.writes.Add(1)
	<-c.writing
	if err != nil {
		return c.Fail(err)
	}
	return nil
}

// Done is closed when the connection has ended.
func (c *Conn) Done() <-chan struct{} { return c.done }

// Fail ends the connection, which interrupts reads and writes, and returns the first reason given.
func (c *Conn) Fail(reason error) error {
	c.once.Do(func() {
		c.err = reason
		close(c.done)
		_ = sockets.Under(c.raw).Close()
	})
	return c.err
}

// Close ends the connection and waits for its goroutines.
func (c *Conn) Close() {
	_ = c.Fail(ErrClosed)
	c.keepers.Wait()
}

func (c *Conn) watch() {
	var reads, writes stallMeter
	c.everyTick(func() {
		switch {
		case reads.tick(&c.reads) >= SilenceTimeout:
			_ = c.Fail(ErrSilent)
		case writes.tick(&c.writes) >= writeTimeout:
			_ = c.Fail(fmt.Errorf("%w: a write was stuck for %v", ErrSilent, writeTimeout))
		}
	})
}

// ping is apart from watch because it blocks when the socket is full.
func (c *Conn) ping() {
	var seen uint64
	empty := make([]byte, FrameHeaderBytes)
	c.everyTick(func() {
		now := c.writes.Load()
		if now == seen {
			_ = c.Write([][]byte{empty}) // A failure ends the connection.
		}
		seen = now
	})
}

func (c *Conn) everyTick(do func()) {
	ticker := time.NewTicker(tickInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			do()
		case <-c.done:
			return
		}
	}
}
