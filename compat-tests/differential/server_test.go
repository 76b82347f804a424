package differential

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/compat-tests/harness"
)

// patience bounds the wait for a reply. Kafka never answers some malformed requests, so scripts leave those out.
const patience = harness.Patience / 2

type versionRange struct{ min, max int16 }

// A server is Kafka or Terrace. Each request in flight has a connection of its own, and calls that follow one another
// share one, as a fetch session needs.
type server struct {
	addr, clientID string
	versions       map[kmsg.Key]versionRange
	idle           []net.Conn
}

func connect(t *testing.T, addr, clientID string) *server {
	t.Helper()
	s := &server{addr: addr, clientID: clientID, versions: map[kmsg.Key]versionRange{}}
	t.Cleanup(s.hangUp)
	for _, api := range s.call(t, kmsg.NewPtrApiVersionsRequest()).(*kmsg.ApiVersionsResponse).ApiKeys {
		s.versions[kmsg.Key(api.ApiKey)] = versionRange{api.MinVersion, api.MaxVersion}
	}
	return s
}

// another returns the same server with no connections yet.
func (s *server) another(t *testing.T) *server {
	other := &server{addr: s.addr, clientID: s.clientID, versions: s.versions}
	t.Cleanup(other.hangUp)
	return other
}

func (s *server) hangUp() {
	for _, conn := range s.idle {
		conn.Close()
	}
	s.idle = nil
}

func (s *server) call(t *testing.T, req kmsg.Request) kmsg.Response {
	t.Helper()
	return s.start(t, req)()
}

// start sends a request, and returns a function that waits for its reply, or nil if the connection is closed instead.
func (s *server) start(t *testing.T, req kmsg.Request) func() kmsg.Response {
	t.Helper()
	if len(s.idle) == 0 {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", s.addr)
		harness.Check(t, "connecting", err)
		s.idle = append(s.idle, conn)
	}
	conn, resp := s.idle[len(s.idle)-1], req.ResponseKind()
	s.idle = s.idle[:len(s.idle)-1]
	harness.Check(t, "setting a deadline", conn.SetDeadline(time.Now().Add(patience)))
	_, err := conn.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID(s.clientID)).AppendRequest(nil, req, 1))
	harness.Check(t, "sending", err)

	return func() kmsg.Response {
		t.Helper()
		var size int32
		if err := binary.Read(conn, binary.BigEndian, &size); err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			conn.Close()
			return nil
		}
		frame := make([]byte, max(size, 4))
		if _, err := io.ReadFull(conn, frame); err != nil {
			t.Fatalf("%s does not answer %T %+v: %v", s.addr, req, req, err)
		}
		s.idle = append(s.idle, conn)
		body := frame[4:]
		if resp.IsFlexible() && resp.Key() != kmsg.ApiVersions.Int16() {
			body = body[1:] // The header's tags.
		}
		harness.Check(t, "decoding a reply to "+kmsg.NameForKey(req.Key())+" from "+s.addr, resp.ReadFrom(body))
		return resp
	}
}
