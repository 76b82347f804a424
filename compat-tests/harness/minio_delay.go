package harness

import (
	"io"
	"net"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
)

var requestLine = regexp.MustCompile(`^(GET|HEAD|PUT|POST|DELETE) /`)

// Delay adds a time to every request from now until t ends. The server moves to another port, and a proxy takes its
// place. That passes replies from socket to socket, so it takes little from the cores that a benchmark measures.
func (m *MinIO) Delay(t T, delay time.Duration) {
	t.Helper()
	front, back, command := strings.TrimPrefix(m.Endpoint, "http://"), FreeAddr(t), m.command()
	command.Args = slices.Clone(command.Args)
	command.Args[slices.Index(command.Args, front)] = back
	m.Stop(t)
	m.command = func() Command { return command }

	listener, err := net.Listen("tcp", front)
	Check(t, "listening in MinIO's place", err)
	var running sync.WaitGroup
	t.Cleanup(func() {
		listener.Close()
		m.Kill(t) // That ends every connection.
		running.Wait()
	})
	running.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			running.Go(func() { relayLate(client, back, delay) })
		}
	})
	m.Start(t)
}

// relayLate relies on clients sending a request only after the last reply, so that each begins a read.
func relayLate(client net.Conn, addr string, delay time.Duration) {
	defer client.Close()
	server, err := net.Dial("tcp", addr)
	if err != nil {
		return
	}
	var replies sync.WaitGroup
	defer replies.Wait()
	defer server.Close()
	replies.Go(func() {
		_, _ = io.Copy(client, server) // Whichever side ends, both are closed.
		client.Close()
	})
	buffer := make([]byte, 64<<10)
	for {
		n, err := client.Read(buffer)
		if err != nil {
			return
		}
		if requestLine.Match(buffer[:n]) {
			time.Sleep(delay)
		}
		if _, err := server.Write(buffer[:n]); err != nil {
			return
		}
	}
}
