package sockets

import (
	"crypto/tls"
	"net"
	"sync"
)

// recordBytes is the most that one TLS record carries.
const recordBytes = 16 << 10

var records = sync.Pool{New: func() any { return new([recordBytes]byte) }}

// WriteBuffers is buffers.WriteTo for a connection that may be TLS. That has no vectored write,
// and would spend a record and a system call on each part, so small parts are gathered first.
// It may overwrite the elements of buffers, but not their bytes.
func WriteBuffers(conn net.Conn, buffers *net.Buffers) error {
	if vectored, ok := conn.(interface{ writeParts([][]byte) error }); ok {
		defer func() { *buffers = nil }()
		return vectored.writeParts(*buffers)
	}
	if _, secure := conn.(*tls.Conn); !secure || len(*buffers) == 1 {
		_, err := buffers.WriteTo(conn)
		return err
	}
	record := records.Get().(*[recordBytes]byte)
	defer records.Put(record)
	gathered := 0
	for _, part := range *buffers {
		for len(part) > 0 {
			var ready []byte
			if whole := len(part) - len(part)%recordBytes; gathered == 0 && whole > 0 {
				ready, part = part[:whole], part[whole:]
			} else {
				copied := copy(record[gathered:], part)
				if gathered, part = gathered+copied, part[copied:]; gathered < recordBytes {
					break
				}
				ready, gathered = record[:], 0
			}
			if _, err := conn.Write(ready); err != nil {
				return err
			}
		}
	}
	*buffers = nil
	if gathered == 0 {
		return nil
	}
	_, err := conn.Write(record[:gathered])
	return err
}
