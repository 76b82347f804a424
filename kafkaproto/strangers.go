package kafkaproto

import (
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/tenancy/access"
)

// Limits on strangers: connections that need a login and have none yet. docs/logins.md states them.
const (
	tlsTimeout   = 10 * time.Second
	loginTimeout = 30 * time.Second
	// maxLoginFrameBytes fits the read buffer, so a stranger takes none of the shared memory.
	maxLoginFrameBytes = readBufferBytes
	// maxStrangersPerSource, with the delay after failures, bounds how fast one address can guess.
	maxStrangersPerSource = 512
	maxStrangers          = 10_000
)

// beforeLogin reports whether an API needs neither a login nor a namespace.
func (a *api) beforeLogin() bool {
	return a.key == kmsg.ApiVersions || a.key == kmsg.SASLHandshake || a.key == kmsg.SASLAuthenticate
}

// checkStranger judges the header of a request that comes before a login.
func (c *conn) checkStranger(r *request) error {
	switch {
	case !r.api.beforeLogin() && c.login.refusal == "":
		return fmt.Errorf("%w: %s needs one on listener %q: give the client SASL settings or a certificate", errNoLogin, r.api.key.Name(), c.listener)
	case r.frameBytes > maxLoginFrameBytes:
		return badRequest("before a login a request may have %d bytes, not %d", maxLoginFrameBytes, r.frameBytes)
	}
	return nil
}

// admitStranger counts a connection until it has logged in and is bound, from when it counts against
// its namespace. At its source's limit the oldest one makes room, so that whoever hoards connections
// keeps nobody out.
func (s *Server) admitStranger(c *conn) {
	source := access.SourceOf(c.socket.RemoteAddr().String())
	s.mu.Lock()
	defer s.mu.Unlock()
	if waiting := s.strangers[source]; len(waiting) >= maxStrangersPerSource || len(waiting) > 0 && s.strangerCount >= maxStrangers {
		waiting[0].abort(errCrowded)
		s.forgetStrangerLocked(waiting[0])
	}
	// A source that has no stranger may always have one: maxConnections bounds those.
	c.login.source, s.strangers[source] = source, append(s.strangers[source], c)
	s.strangerCount++
}

func (s *Server) forgetStranger(c *conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.forgetStrangerLocked(c)
}

func (s *Server) forgetStrangerLocked(c *conn) {
	source := c.login.source
	if source == "" {
		return
	}
	c.login.source = ""
	s.strangerCount--
	if s.strangers[source] = slices.DeleteFunc(s.strangers[source], func(other *conn) bool { return other == c }); len(s.strangers[source]) == 0 {
		delete(s.strangers, source)
	}
}
