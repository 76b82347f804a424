// Package sockets carries records over TCP, with or without TLS, for as little CPU as it can.
// Its connections are safe for concurrent use, like those of package net.
package sockets

import (
	"context"
	"crypto/tls"
	"net"
)

// Listener returns l with its TCP connections made lean. TLS goes on top of it.
func Listener(l net.Listener) net.Listener { return listener{l} }

type listener struct{ net.Listener }

func (l listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return lean(conn), nil
}

// Dial opens a lean TCP connection.
func Dial(ctx context.Context, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	return lean(conn), nil
}

// Under returns what lies under a TLS connection, or else the connection itself. Closing that
// never blocks, while TLS would first wait up to 5 s to send its farewell.
func Under(conn net.Conn) net.Conn {
	if secure, ok := conn.(*tls.Conn); ok {
		return secure.NetConn()
	}
	return conn
}
