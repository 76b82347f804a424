package peer

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/sockets"
)

// Each end first sends a greeting, the dialer before the listener. Integers are little-endian.
//
//	0 version  1
//	1 magic    4  "TRPC"
//	5 length   2  of the body
//
// The dialer's body is a cluster ID (16), the length of the service's name (1), the name, and the
// service's own parameters. The listener's is a status (1) and, unless that is OK, the reason.
const (
	protocolVersion     = 1
	magic               = "TRPC"
	greetingHeaderBytes = 7
	maxGreetingBytes    = 1024
	maxNameBytes        = 255

	// A TLS connection begins with these two bytes.
	tlsHandshake, tlsMajorVersion = 22, 3
)

// Hello is what a dialer asks for.
type Hello struct {
	// Cluster is zero only for a node that has not joined one.
	Cluster uuid.UUID
	Service string
	// Parameters are for the service to judge.
	Parameters []byte
}

// DialFunc opens a transport connection. Nil means TCP.
type DialFunc = func(ctx context.Context, addr string) (net.Conn, error)

// Connect opens a stream to a service. It gives up after SilenceTimeout, or when ctx ends; the
// stream outlives ctx. The caller closes the Conn.
func Connect(ctx context.Context, dial DialFunc, addr string, hello Hello) (*Conn, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, SilenceTimeout, ErrSilent)
	defer cancel()
	if dial == nil {
		dial = sockets.Dial
	}
	raw, err := dial(ctx, addr)
	if err == nil {
		if err = greet(ctx, raw, hello); err == nil {
			return newConn(raw), nil
		}
		_ = sockets.Under(raw).Close()
	}
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		err = refusedError{err}
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	}
	return nil, fmt.Errorf("connect to %s: %w", addr, err)
}

// refusedError matches both ErrRefused and the system's error, and says it once.
type refusedError struct{ cause error }

func (refusedError) Error() string     { return ErrRefused.Error() }
func (e refusedError) Unwrap() []error { return []error{ErrRefused, e.cause} }

func greet(ctx context.Context, raw net.Conn, hello Hello) error {
	if len(hello.Service) > maxNameBytes {
		return fmt.Errorf("service name is longer than %d bytes", maxNameBytes)
	}
	stop := context.AfterFunc(ctx, func() { _ = sockets.Under(raw).Close() })
	defer stop()
	if _, err := raw.Write(encodeHello(hello)); err != nil {
		return err
	}
	answer, err := readGreeting(raw)
	switch {
	case err != nil:
		return err
	case !stop():
		return ctx.Err()
	}
	_, err = parseOutcome(answer)
	return err
}

func encodeGreeting(body []byte) []byte {
	greeting := append([]byte{protocolVersion}, magic...)
	greeting = binary.LittleEndian.AppendUint16(greeting, uint16(len(body)))
	return append(greeting, body...)
}

func readGreeting(r io.Reader) ([]byte, error) {
	var header [greetingHeaderBytes]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return nil, fmt.Errorf("read hello: %w", err)
	}
	size := binary.LittleEndian.Uint16(header[5:])
	switch {
	case header[0] == tlsHandshake && header[1] == tlsMajorVersion:
		return nil, errors.New("the other end speaks TLS, and this node has no --certs-dir")
	case string(header[1:5]) != magic:
		return nil, errors.New("the other end does not speak Terrace's peer protocol: check the address and port")
	case header[0] != protocolVersion:
		return nil, fmt.Errorf("peer protocol version %d is not supported, only version %d", header[0], protocolVersion)
	case size > maxGreetingBytes:
		return nil, fmt.Errorf("hello of %d bytes is over the limit of %d", size, maxGreetingBytes)
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(r, body); err != nil {
		return nil, fmt.Errorf("read hello: %w", err)
	}
	return body, nil
}

func encodeHello(hello Hello) []byte {
	body := appendName(hello.Cluster[:], hello.Service)
	return encodeGreeting(append(body, hello.Parameters...))
}

func readHello(r io.Reader) (Hello, error) {
	body, err := readGreeting(r)
	if err != nil {
		return Hello{}, err
	}
	var hello Hello
	var ok bool
	body = body[copy(hello.Cluster[:], body):]
	if hello.Service, hello.Parameters, ok = cutName(body); !ok {
		return Hello{}, errors.New("hello is cut short")
	}
	return hello, nil
}

func appendName(dst []byte, name string) []byte {
	return append(append(dst, byte(len(name))), name...)
}

func cutName(data []byte) (name string, rest []byte, ok bool) {
	if len(data) == 0 || len(data) <= int(data[0]) {
		return "", nil, false
	}
	end := 1 + int(data[0])
	return string(data[1:end]), data[end:], true
}

// appendOutcome appends a status and, for an error, as much of its text as fits a greeting.
func appendOutcome(dst []byte, err error) []byte {
	dst = append(dst, byte(statusOf(err)))
	if err == nil {
		return dst
	}
	text := err.Error()
	return append(dst, text[:min(len(text), maxGreetingBytes-1)]...)
}

// parseOutcome returns what follows an OK status, or else the peer's error.
func parseOutcome(data []byte) ([]byte, error) {
	switch {
	case len(data) == 0:
		return nil, errors.New("peer sent an empty answer")
	case status(data[0]) != statusOK:
		return nil, &RemoteError{status: status(data[0]), Message: string(data[1:])}
	}
	return data[1:], nil
}
