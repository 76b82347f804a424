package node

import (
	"crypto/tls"
	"net"

	"golang.org/x/net/netutil"

	"github.com/terrace/terrace/internal/sockets"
)

const (
	// maxHTTPConnections bounds what callers of the HTTP address hold, with or without a login.
	// Further ones wait to be accepted.
	maxHTTPConnections = 10_000
	// ownLimit is for a socket whose server counts its connections itself.
	ownLimit = 0
)

// dress limits a socket's open connections, and adds TLS unless settings is nil. TLS goes outermost,
// since servers know a secure connection by its type.
func dress(socket net.Listener, maxConnections int, settings *tls.Config) net.Listener {
	if socket = sockets.Listener(socket); maxConnections != ownLimit {
		socket = netutil.LimitListener(socket, maxConnections)
	}
	if settings != nil {
		socket = tls.NewListener(socket, settings)
	}
	return socket
}
