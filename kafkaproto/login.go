package kafkaproto

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/terrace/terrace/internal/certs"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/access"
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

// protocol is Kafka's name for what the connection's listener requires.
func (c *conn) protocol() string {
	name := "PLAINTEXT"
	if _, secure := c.socket.(*tls.Conn); secure {
		name = "SSL"
	}
	if c.login.required {
		return "SASL_" + name
	}
	return name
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
