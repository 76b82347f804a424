package kafkaproto

import (
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/access"
)

// refusalLifetime is how long a refusal stands before it is checked against the
// metadata store again.
const refusalLifetime = time.Second

// A binding ties a connection to the namespace of its first accepted request.
type binding struct {
	// namespace is nil until then. Its ID never changes.
	namespace  *tenancy.Namespace
	acceptedID string // The latest client ID that led there.

	// The verdict on the latest client ID, which holds for one version of tenancy.
	clientID  string
	version   uint64
	scope     *scope
	refusal   string
	refusedAt time.Time

	// expectedCluster is the ID that ApiVersions gave before the namespace was known.
	expectedCluster *string
	wrongCluster    bool
}

// forgetVerdict has the next request routed anew.
func (b *binding) forgetVerdict() { b.version = 0 }

// intern spares an allocation for the usual case of an unchanging client ID.
func (b *binding) intern(clientID []byte) string {
	if string(clientID) == b.clientID {
		return b.clientID
	}
	return string(clientID)
}

// bind gives a request its scope or its refusal.
func (c *conn) bind(r *request) error {
	if err := c.checkLogin(); err != nil {
		return err
	}
	b := &c.binding
	current := r.clientID == b.clientID && b.version == c.server.opts.Tenancy.Version() &&
		(b.scope != nil || time.Since(b.refusedAt) < refusalLifetime)
	if !current {
		if err := c.rebind(r.clientID); err != nil {
			return err
		}
	}
	if r.scope, r.refusal = b.scope, b.refusal; r.scope == nil {
		c.server.metrics.refused.Inc()
	} else {
		r.scope.api, r.scope.refreshed = r.api.key, false
	}
	return nil
}

func (c *conn) rebind(clientID string) error {
	b := &c.binding
	if c.login.stranger() {
		b.scope, b.refusal = nil, c.login.refusal
		return nil
	}
	namespace, version, err := c.route(clientID)
	if errors.Is(err, errLoginRevoked) {
		return err
	}
	if err == nil && b.namespace != nil && namespace.ID != b.namespace.ID {
		if clientID == b.acceptedID {
			// The rules have changed, and the client's other connections will follow them.
			return errRerouted
		}
		err = fmt.Errorf("this connection belongs to namespace %s, and client ID %q does not: open another connection",
			b.namespace, clientID)
		c.server.clientLog.Warn().Err(err).Str("listener", c.listener).Msg("refused a request")
	}
	if err != nil && (b.refusal != err.Error() || b.clientID != clientID) {
		c.server.opts.Audit.Refusal(access.Event{
			Who: c.login.identity, Source: c.socket.RemoteAddr().String(), Action: "connection", Detail: err.Error(),
		})
	}
	b.clientID, b.version = clientID, version
	if err != nil {
		b.scope, b.refusal, b.refusedAt = nil, err.Error(), time.Now()
		return nil
	}
	host, _, _ := net.SplitHostPort(c.socket.RemoteAddr().String())
	if b.namespace == nil && c.login.required {
		c.server.forgetStranger(c)
	}
	b.namespace, b.acceptedID, b.refusal = namespace, clientID, ""
	b.wrongCluster = b.expectedCluster != nil && *b.expectedCluster != namespace.ClusterID
	if c.login.identity != nil {
		if err := c.confirmLogin(); err != nil {
			return err
		}
	}
	b.scope = &scope{
		server: c.server, namespace: namespace, listener: c.listener, protocol: c.protocol(),
		clientID: clientID, clientHost: "/" + host, login: c.login.identity,
	}
	return nil
}

// route finds a client's namespace, and a version of tenancy that is no newer than the
// answer. It catches up before it refuses, since another node may just have made it.
func (c *conn) route(clientID string) (*tenancy.Namespace, uint64, error) {
	registry := c.server.opts.Tenancy
	version := registry.Version()
	decision := registry.ExplainLogin(c.listener, clientID, c.login.routing())
	if decision.Refusal != nil {
		if err := c.catchUp(); err != nil {
			return nil, 0, err
		}
		version = registry.Version()
	} else if c.binding.scope != nil && clientID == c.binding.clientID {
		return decision.Namespace, version, nil // Only a second look, and no new sighting.
	}
	namespace, err := registry.RouteLogin(c.listener, clientID, c.login.routing())
	return namespace, version, err
}

// catchUp learns of new namespaces and, after a login, of new roles.
func (c *conn) catchUp() error {
	if c.login.identity == nil {
		c.server.freshTenancy.refresh(c.ctx)
		return nil
	}
	c.server.freshAccess.refresh(c.ctx)
	return c.confirmLogin()
}
