package sockets_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/terrace/terrace/internal/sockets"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func pair(t *testing.T) (near, far net.Conn) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer l.Close()
	near, err = sockets.Dial(t.Context(), l.Addr().String())
	must(t, err)
	far, err = sockets.Listener(l).Accept()
	must(t, err)
	t.Cleanup(func() { near.Close(); far.Close() })
	return near, far
}

func TestPartsArriveWholeThroughAFullSocket(t *testing.T) {
	near, far := pair(t)
	must(t, near.(interface{ SetWriteBuffer(int) error }).SetWriteBuffer(64<<10))
	source := rand.NewChaCha8([32]byte{})
	parts := make(net.Buffers, 5000) // More than one system call takes.
	for i := range parts {
		parts[i] = make([]byte, []int{0, 1, 7, 3000}[rand.New(source).IntN(4)])
		_, _ = source.Read(parts[i])
	}
	want := slices.Concat(parts...)
	sent := make(chan error)
	go func() {
		err := sockets.WriteBuffers(near, &parts)
		n, again := near.Write(want)
		if n != len(want) {
			again = errors.Join(again, io.ErrShortWrite)
		}
		sent <- errors.Join(err, again, near.Close())
	}()
	got, err := io.ReadAll(struct{ io.Reader }{far})
	must(t, errors.Join(err, <-sent))
	if !bytes.Equal(got, slices.Concat(want, want)) {
		t.Errorf("the %d bytes that arrived are not the %d that were sent", len(got), 2*len(want))
	}
}

func TestErrorsAreThoseOfPackageNet(t *testing.T) {
	near, far := pair(t)
	check := func(what string, err, want error) {
		t.Helper()
		if _, ok := errors.AsType[*net.OpError](err); !ok || !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", what, err, want)
		}
	}
	buffer := make([]byte, 32<<20)
	must(t, near.SetReadDeadline(time.Now().Add(time.Millisecond)))
	_, err := near.Read(buffer)
	check("a read past its deadline", err, os.ErrDeadlineExceeded)

	written := make(chan int)
	go func() {
		n, err := near.Write(buffer)
		check("a write past its deadline", err, os.ErrDeadlineExceeded)
		written <- n
	}()
	_, err = far.Read(make([]byte, 1))
	must(t, errors.Join(err, near.SetWriteDeadline(time.Now())))
	_, err = io.ReadFull(far, buffer[:<-written-1]) // The count is of what was really sent.
	must(t, errors.Join(err, near.SetDeadline(time.Time{})))

	must(t, errors.Join(far.(interface{ SetLinger(int) error }).SetLinger(0), far.Close()))
	_, err = near.Read(buffer)
	check("a read after a reset", err, syscall.ECONNRESET)
	_, err = near.Write(buffer)
	check("a write after a reset", err, syscall.EPIPE)
	_, err = far.Read(buffer)
	check("a read after Close", err, net.ErrClosed)
}

// Only the race detector can fail this.
func TestAWriteComesBeforeItsRead(t *testing.T) {
	near, far := pair(t)
	shared, sent := 0, make(chan error)
	go func() {
		shared++
		_, err := near.Write([]byte{1})
		sent <- err
	}()
	_, err := far.Read(make([]byte, 1))
	shared++
	must(t, errors.Join(err, <-sent))
	if shared != 2 {
		t.Errorf("counted %d, want 2", shared)
	}
}

func TestCloseEndsEveryCallThatWaits(t *testing.T) {
	near, _ := pair(t)
	const each = 2
	large, ended := make([]byte, 32<<20), make(chan error)
	for range each {
		go func() { _, err := near.Read(make([]byte, 1)); ended <- err }()
		go func() { _, err := near.Write(large); ended <- err }()
		go func() { ended <- sockets.WriteBuffers(near, &net.Buffers{large, large}) }()
	}
	time.AfterFunc(20*time.Millisecond, func() { near.Close() }) // A call that starts later must end alike.
	for range 3 * each {
		if err := <-ended; !errors.Is(err, net.ErrClosed) {
			t.Errorf("got %v, want %v", err, net.ErrClosed)
		}
	}
}

func TestAnExchangeAllocatesNothing(t *testing.T) {
	near, far := pair(t)
	buffer := make([]byte, 100)
	if got := testing.AllocsPerRun(100, func() {
		_, err := near.Write(buffer)
		must(t, err)
		_, err = io.ReadFull(far, buffer)
		must(t, err)
	}); got > 0 {
		t.Errorf("%v allocations", got)
	}
}
