//go:build !linux

package sockets

import "net"

func lean(conn net.Conn) net.Conn { return conn }
