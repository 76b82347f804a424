package kafkaproto

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/certs"
	"github.com/terrace/terrace/tenancy"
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

	// revocationInterval is how soon a connection that sends nothing ends after its rights have.
	revocationInterval = 500 * time.Millisecond
)

const (
	errTLS          hangup = "TLS handshake failed"
	errNoLogin      hangup = "no login"
	errLoginFailed  hangup = "login failed"
	errLoginLater   hangup = "login cannot be checked"
	errCrowded      hangup = "too many logins under way"
	errLoginExpired hangup = "login expired"
	errLoginRevoked hangup = "login revoked"
)

// A login is who a connection is. All but session belongs to its reader.
type login struct {
	required bool
	deadline time.Time // For logging in. Zero once that is done, or where it is not required.
	source   string    // Not empty while the server counts the connection as a stranger. Guarded by its mu.

	identity *access.Identity
	version  uint64    // Of the rights that identity has been checked against.
	expires  time.Time // Zero for never.
	refusal  string    // Why the client's certificate is no login.

	mechanism string           // The SASL mechanism, which a connection cannot change.
	exchange  *access.Exchange // While one is under way.

	session atomic.Pointer[session]
}

// A session is what the server needs to tell whether a connection may go on.
type session struct {
	identity  *access.Identity
	namespace *tenancy.Namespace // Nil until the connection is bound.
}

func (l *login) stranger() bool { return l.required && l.identity == nil }

// routing describes the login to tenancy.
func (l *login) routing() tenancy.Login {
	id := l.identity
	if id == nil {
		return tenancy.Login{}
	}
	return tenancy.Login{
		User: id.String(), Tenant: id.Tenant, Namespace: id.Namespace, Home: id.Home,
		HasRole: func(n *tenancy.Namespace) bool { return id.Roles(n) != 0 },
	}
}

// shakeHands completes TLS, if the listener has it, and logs in by the client's certificate, if it has one.
func (c *conn) shakeHands() error {
	secure, ok := c.socket.(*tls.Conn)
	if !ok {
		return nil
	}
	ctx, cancel := context.WithTimeout(c.ctx, tlsTimeout)
	defer cancel()
	if err := secure.HandshakeContext(ctx); errors.Is(err, io.EOF) {
		return err // A probe of the port.
	} else if err != nil {
		return fmt.Errorf("%w: %w", errTLS, err)
	}
	state := secure.ConnectionState()
	subject, presented := certs.SubjectOf(&state)
	if !presented || !c.login.required {
		return nil
	}
	c.server.freshAccess.refresh(c.ctx)
	identity, err := c.server.opts.Access.Certificate(subject, c.socket.RemoteAddr().String())
	if err != nil {
		c.login.refusal = err.Error() // SASL may still follow.
		return nil
	}
	return c.loggedIn(identity, identity.Expires)
}

func (c *conn) loggedIn(identity *access.Identity, expires time.Time) error {
	l := &c.login
	l.identity, l.expires, l.deadline, l.refusal = identity, expires, time.Time{}, ""
	c.binding.forgetVerdict()
	return c.confirmLogin()
}

// confirmLogin brings the identity up to date. The session is published first, so a change that this
// check comes too early for is seen by endRevoked.
func (c *conn) confirmLogin() error {
	l := &c.login
	current := &session{l.identity, c.binding.namespace}
	l.session.Store(current)
	l.version = c.server.rightsVersion()
	identity, err := c.server.recheck(current)
	if err == nil {
		l.identity = identity
	}
	return err
}

// checkLogin comes before each request that needs a namespace.
func (c *conn) checkLogin() error {
	l := &c.login
	switch {
	case l.identity == nil:
		return nil
	case !l.expires.IsZero() && time.Now().After(l.expires):
		return fmt.Errorf("%w: the client has not logged in again in time", errLoginExpired)
	case l.version == c.server.rightsVersion():
		return nil
	}
	c.binding.forgetVerdict()
	return c.confirmLogin()
}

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

// auditEnd records why the server ends a connection for its login. Failed logins record themselves.
func (c *conn) auditEnd(reason hangup, cause error) {
	if reason != errNoLogin && reason != errLoginExpired && reason != errLoginRevoked {
		return
	}
	event := access.Event{Source: c.socket.RemoteAddr().String(), Action: "connection", Detail: cause.Error()}
	if current := c.login.session.Load(); current != nil {
		event.Who = current.identity
	}
	c.server.opts.Audit.Refusal(event)
}

// rightsVersion rises with every change that can give or take rights.
func (s *Server) rightsVersion() uint64 { return s.opts.Access.Version() + s.opts.Tenancy.Version() }

func (s *Server) recheck(current *session) (*access.Identity, error) {
	identity, err := s.opts.Access.Recheck(current.identity)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errLoginRevoked, err)
	}
	if n := current.namespace; n != nil && identity.Roles(n) == 0 {
		return nil, fmt.Errorf("%w: the user has no role left in namespace %s", errLoginRevoked, n)
	}
	return identity, nil
}

// watchRights ends the connections whose rights have gone, without waiting for their next request.
func (s *Server) watchRights() {
	ticker := time.NewTicker(revocationInterval)
	defer ticker.Stop()
	for checked := uint64(0); ; {
		select {
		case <-ticker.C:
		case <-s.ctx.Done():
			return
		}
		if version := s.rightsVersion(); version != checked {
			checked = version
			s.endRevoked()
		}
	}
}

func (s *Server) endRevoked() {
	s.mu.Lock()
	conns := make([]*conn, 0, len(s.conns))
	for c := range s.conns {
		conns = append(conns, c)
	}
	s.mu.Unlock()
	for _, c := range conns {
		if current := c.login.session.Load(); current != nil {
			if _, err := s.recheck(current); err != nil {
				c.abort(err)
			}
		}
	}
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
