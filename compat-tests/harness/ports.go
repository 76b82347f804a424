package harness

import (
	"math/rand/v2"
	"net"
	"strconv"
)

// Ports come from below the kernel's ephemeral range, so no outgoing connection takes one while its server restarts.
const (
	lowestPort   = 22000
	portCount    = 10000
	portAttempts = 200
)

// FreeAddr returns a loopback address that no other user of the harness, in any process, is given until t ends.
func FreeAddr(t T) string {
	t.Helper()
	return loopback(freePorts(t, 1))
}

// FreeMetaAddr is FreeAddr for a member of the embedded etcd, which also takes the port below.
func FreeMetaAddr(t T) string {
	t.Helper()
	return loopback(freePorts(t, 2) + 1)
}

// freePorts reserves count consecutive ports and returns the first.
func freePorts(t T, count int) int {
	t.Helper()
	for range portAttempts {
		first := lowestPort + rand.IntN(portCount-count)
		reserved := 0
		for reserved < count && reserve(t, first+reserved) {
			reserved++
		}
		if reserved == count {
			return first
		}
	}
	t.Fatalf("found no free port from %d to %d", lowestPort, lowestPort+portCount)
	return 0
}

// reserve holds the UDP port of the same number as a lock, which leaves the TCP port for the server to bind.
func reserve(t T, port int) bool {
	lock, err := net.ListenPacket("udp", loopback(port))
	if err != nil {
		return false
	}
	t.Cleanup(func() { lock.Close() })
	listener, err := net.Listen("tcp", loopback(port))
	return err == nil && listener.Close() == nil
}

func loopback(port int) string {
	return net.JoinHostPort("127.0.0.1", strconv.Itoa(port))
}
