package node

import (
	"crypto/tls"
	"net"
	"testing"
	"testing/synctest"
)

// An eagerListener always has another caller, who has already hung up.
type eagerListener struct{ net.Listener }

func (eagerListener) Accept() (net.Conn, error) {
	ours, theirs := net.Pipe()
	return ours, theirs.Close()
}

func TestAFullSocketAcceptsOnlyWhenAConnectionEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		socket, accepted := dress(eagerListener{}, 2, new(tls.Config)), make(chan net.Conn, 3)
		for range cap(accepted) {
			go func() {
				conn, _ := socket.Accept() // It cannot fail.
				accepted <- conn
			}()
		}
		if synctest.Wait(); len(accepted) != 2 {
			t.Fatalf("%d connections are open, and the limit is 2", len(accepted))
		}
		first, secure := (<-accepted).(*tls.Conn)
		if !secure {
			t.Fatal("a server would not see that the connection has TLS")
		}
		_ = first.Close()
		if synctest.Wait(); len(accepted) != 2 {
			t.Errorf("%d connections are open after one has ended", len(accepted))
		}
	})
}
