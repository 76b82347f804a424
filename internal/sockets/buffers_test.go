package sockets_test

import (
	"bytes"
	"crypto/tls"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"testing"

	"github.com/terrace/terrace/internal/certs/certstest"
	"github.com/terrace/terrace/internal/sockets"
)

const recordBytes = 16 << 10

type countedConn struct {
	net.Conn
	writes int
}

func (c *countedConn) Write(p []byte) (int, error) {
	c.writes++
	return c.Conn.Write(p)
}

func TestWriteBuffersSendsTheSameBytesInFullRecords(t *testing.T) {
	a := certstest.New(t)
	near, far := net.Pipe()
	defer near.Close()
	counted := &countedConn{Conn: near}
	sender, receiver := tls.Client(counted, a.Node("1").NodeClient()), tls.Server(far, a.Node("2").NodeServer())
	met := make(chan error)
	go func() { met <- receiver.HandshakeContext(t.Context()) }()
	must(t, sender.HandshakeContext(t.Context()))
	must(t, <-met)

	source := rand.NewChaCha8([32]byte{})
	random, sizes := rand.New(source), []int{0, 1, 4, 100, recordBytes - 4, recordBytes - 1, recordBytes, recordBytes + 1, 3*recordBytes + 7}
	for round := range 100 {
		parts := make(net.Buffers, random.IntN(8))
		for i := range parts {
			parts[i] = make([]byte, sizes[random.IntN(len(sizes))])
			_, _ = source.Read(parts[i])
		}
		want, kept := slices.Concat(parts...), slices.Clone(parts)
		got := make([]byte, len(want))
		go func() {
			_, err := io.ReadFull(receiver, got)
			met <- err
		}()
		counted.writes = 0
		must(t, sockets.WriteBuffers(sender, &parts))
		must(t, <-met)
		if !bytes.Equal(got, want) || !bytes.Equal(slices.Concat(kept...), want) {
			t.Fatalf("round %d: the bytes that arrived, or those given, have changed", round)
		}
		if records := (len(want) + recordBytes - 1) / recordBytes; counted.writes != records {
			t.Fatalf("round %d: %d bytes took %d writes, want %d", round, len(want), counted.writes, records)
		}
	}
	far.Close()
	if sockets.WriteBuffers(sender, &net.Buffers{{1}, {2}}) == nil {
		t.Error("a write to a closed connection succeeded")
	}
}
