package node

import (
	"crypto/tls"
	"fmt"
	"net"

	"golang.org/x/net/netutil"

	"github.com/terrace/terrace/internal/certs"
	"github.com/terrace/terrace/internal/sockets"
)

const (
	// maxHTTPConnections bounds what callers of the HTTP address hold, with or without a login.
	// Further ones wait to be accepted.
	maxHTTPConnections = 10_000
	// ownLimit is for a socket whose server counts its connections itself.
	ownLimit = 0
)

// boundSockets are bound before anything else starts, so that a taken port is reported at once.
type boundSockets struct {
	http, peer net.Listener
	kafka      map[string]net.Listener
}

func (n *Node) listen() (err error) {
	if err := n.openKeyring(); err != nil {
		return err
	}
	if n.sockets.http, n.self.HTTPAddr, err = n.bind("--http-addr", n.config.HTTP, maxHTTPConnections, (*certs.Keyring).Server); err != nil {
		return err
	}
	if n.sockets.peer, n.self.PeerAddr, err = n.bind("--peer-addr", n.config.Peer, ownLimit, (*certs.Keyring).NodeServer); err != nil {
		return err
	}
	if !n.config.Roles.Broker {
		return nil
	}
	n.sockets.kafka, n.self.Listeners = map[string]net.Listener{}, map[string]string{}
	for _, l := range n.config.Kafka {
		if n.sockets.kafka[l.Name], n.self.Listeners[l.Name], err = n.bind(l.kafkaFlag(), l, ownLimit, (*certs.Keyring).Server); err != nil {
			return err
		}
		n.warnOfListener(l)
	}
	return nil
}

// bind leaves a TLS handshake to the connection's first read, so a slow one delays no other.
func (n *Node) bind(flag string, l Listener, maxConnections int, settings func(*certs.Keyring) *tls.Config) (
	socket net.Listener, advertised string, err error,
) {
	if socket, err = net.Listen("tcp", l.Addr); err != nil {
		return nil, "", fmt.Errorf("%s: %w", flag, err)
	}
	var secure *tls.Config
	if encrypted, _ := n.config.protection(l); encrypted {
		secure = settings(n.keyring)
	}
	socket = dress(socket, maxConnections, secure)
	n.onStop(func() { _ = socket.Close() }) // Its server has usually closed it.
	advertised, err = l.advertised(socket.Addr().String())
	return socket, advertised, err
}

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
