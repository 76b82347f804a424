package kafkaproto

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/tenancy/access"
)

// saslHandshake begins a login, or on a live connection the next one.
func (c *conn) saslHandshake(r *request) error {
	l, mechanism := &c.login, r.body.(*kmsg.SASLHandshakeRequest).Mechanism
	resp := kmsg.NewPtrSASLHandshakeResponse()
	if !l.required {
		// As in Kafka: the client is not to think that its password was checked.
		c.server.clientLog.Warn().Str("listener", c.listener).Msg("a client tried SASL on a listener without auth")
		resp.ErrorCode = kerr.IllegalSaslState.Code
		return c.reply(r, resp)
	}
	origin := access.Origin{Source: c.socket.RemoteAddr().String()}
	origin.Tenant, origin.Outright = c.server.opts.Tenancy.TenantOf(c.listener, r.clientID)
	if l.mechanism != "" {
		origin.Tenant, origin.Outright = l.identity.Tenant, true // A bare name keeps its meaning.
	}
	exchange := c.server.opts.Access.Begin(mechanism, origin)
	resp.SupportedMechanisms = access.Mechanisms()
	switch {
	case exchange == nil:
		resp.ErrorCode = kerr.UnsupportedSaslMechanism.Code
		return c.failLogin(r, resp, fmt.Sprintf("there is no mechanism %.40q", mechanism))
	case l.exchange != nil || l.mechanism != "" && (mechanism != l.mechanism || r.version == 0):
		resp.ErrorCode = kerr.IllegalSaslState.Code
		return c.failLogin(r, resp, "a connection logs in again by its first mechanism, with SaslAuthenticate, one exchange at a time")
	}
	// Every login waits for this, so that it does not show which names the cache lacked.
	c.server.freshAccess.refresh(c.ctx)
	l.exchange = exchange
	if err := c.reply(r, resp); err != nil || r.version > 0 {
		return err
	}
	return c.exchangeBareTokens()
}

// failLogin answers a client that has broken the order of a login, and ends its connection.
func (c *conn) failLogin(r *request, resp kmsg.Response, reason string) error {
	c.server.opts.Audit.Refusal(access.Event{Who: c.login.identity, Source: c.socket.RemoteAddr().String(), Action: "login", Detail: reason})
	return errors.Join(errLoginFailed, c.reply(r, resp))
}

func (c *conn) saslAuthenticate(r *request) error {
	resp := kmsg.NewPtrSASLAuthenticateResponse()
	resp.SASLAuthBytes = []byte{}
	if c.login.exchange == nil {
		err := explain(kerr.IllegalSaslState, "SaslAuthenticate must follow SaslHandshake, on a listener that has auth")
		resp.ErrorCode, resp.ErrorMessage = errorCode(err), errorMessage(err)
		if !c.login.stranger() {
			return c.reply(r, resp)
		}
		return c.failLogin(r, resp, err.Error())
	}
	reply, err := c.saslStep(r.body.(*kmsg.SASLAuthenticateRequest).SASLAuthBytes)
	if errors.Is(err, access.ErrLoginFailed) {
		resp.ErrorCode, resp.ErrorMessage = kerr.SaslAuthenticationFailed.Code, errorMessage(err)
		return errors.Join(errLoginFailed, c.reply(r, resp))
	}
	if err != nil {
		return err // Clients take any error code here as final, and a lost connection as passing.
	}
	resp.SASLAuthBytes = append(resp.SASLAuthBytes, reply...)
	if l := &c.login; l.exchange == nil && !l.expires.IsZero() {
		resp.SessionLifetimeMillis = max(time.Until(l.expires).Milliseconds(), 1)
	}
	return c.reply(r, resp)
}

// saslStep takes one message of the exchange, and logs the connection in after the last.
func (c *conn) saslStep(message []byte) ([]byte, error) {
	l := &c.login
	reply, identity, err := l.exchange.Step(c.ctx, message)
	if errors.Is(err, access.ErrUnavailable) {
		return nil, fmt.Errorf("%w: %w", errLoginLater, err)
	}
	if identity == nil {
		return reply, err
	}
	// SASL may take over from a certificate that no request has used. Otherwise the user stays.
	if l.identity != nil && (l.mechanism != "" || c.binding.namespace != nil) && !identity.Same(l.identity) {
		err := fmt.Errorf("%w: a connection of %s cannot become one of another user or namespace", access.ErrLoginFailed, l.identity)
		c.server.opts.Audit.Refusal(access.Event{Who: identity, Source: c.socket.RemoteAddr().String(), Action: "login", Detail: err.Error()})
		return nil, err
	}
	expires := identity.Expires
	if lifetime := c.server.opts.SessionLifetime; lifetime > 0 && (expires.IsZero() || lifetime < time.Until(expires)) {
		expires = time.Now().Add(lifetime)
	}
	if l.mechanism != "" {
		c.server.metrics.renewals.Inc()
	}
	l.exchange, l.mechanism = nil, l.exchange.Mechanism()
	return reply, c.loggedIn(identity, expires)
}

// exchangeBareTokens serves the login after a SaslHandshake of version 0. Each message, either way,
// is a size and that many bytes. A failure has no form, and only ends the connection.
func (c *conn) exchangeBareTokens() error {
	for c.login.exchange != nil {
		head, err := c.peek(sizeBytes)
		if err != nil {
			return err
		}
		size := binary.BigEndian.Uint32(head)
		if size > maxLoginFrameBytes {
			return badRequest("a SASL message may have %d bytes, not %d", maxLoginFrameBytes, size)
		}
		frame := make([]byte, sizeBytes+size)
		if _, err := io.ReadFull(c.in, frame); err != nil {
			return err
		}
		reply, err := c.saslStep(frame[sizeBytes:])
		if errors.Is(err, access.ErrLoginFailed) {
			return errLoginFailed
		}
		if err == nil {
			err = c.writeCounted(net.Buffers{append(binary.BigEndian.AppendUint32(nil, uint32(len(reply))), reply...)}, 0)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
