package peer

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/terrace/terrace/internal/certs"
	"github.com/terrace/terrace/internal/certs/certstest"
)

func TestOnlyNodesCallOverTLS(t *testing.T) {
	authority := certstest.New(t)
	node := authority.Node("1")
	listen := func(config *tls.Config) string {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		if config != nil {
			listener = tls.NewListener(listener, config)
		}
		serve(t, listener)
		return listener.Addr().String()
	}
	secured, plain := listen(node.NodeServer()), listen(nil)

	// If handshakes were done in turn, these would outlast the caller's patience.
	for range 4 {
		silent, err := net.Dial("tcp", secured)
		if err != nil {
			t.Fatal(err)
		}
		defer silent.Close()
	}
	caller := newCaller(t, testCluster, authority.Node("2").DialNode)
	var calls sync.WaitGroup
	for i := range 20 {
		calls.Go(func() { mustEcho(t, caller, secured, strings.Repeat(string(rune('a'+i)), i*i*300)) })
	}
	calls.Wait()

	as := func(config *tls.Config) DialFunc {
		return func(ctx context.Context, addr string) (net.Conn, error) {
			return (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", addr)
		}
	}
	for _, refused := range []struct {
		dial       DialFunc
		addr, want string
	}{
		// A refusal in TLS 1.3 races with the dialer's first write, so its words vary.
		{as(authority.Client(certs.Operator, "admin")), secured, "connect to"},
		{as(authority.Client(certs.User, "acme/alice")), secured, "connect to"},
		{certstest.New(t).Node("2").DialNode, secured, "different authorities"},
		{nil, secured, "the dialer has no --certs-dir"},
		{node.DialNode, plain, "give every node --certs-dir"},
	} {
		err := newCaller(t, testCluster, refused.dial).Call(t.Context(), refused.addr, "echo", "text", nil)
		if err == nil || errors.Is(err, ErrSilent) || !strings.Contains(err.Error(), refused.want) {
			t.Errorf("got %v, want %q", err, refused.want)
		}
	}
}
