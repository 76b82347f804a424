package admin

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/terrace/terrace/internal/schemas"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/access"
)

const (
	registryPath = "/registry"
	// registryTimeout bounds a request from its body's first byte to its reply's last, since it holds one of its tenant's places.
	registryTimeout = time.Minute
)

// Who may use a route. Whoever may read or write a topic needs its schemas, and a member may by an ACL.
const (
	schemaReaders = access.RoleMember | access.RoleConsume | schemaWriters
	schemaWriters = access.RoleProduce | access.RoleAdmin
	schemaAdmins  = access.RoleAdmin
)

// A registryRoute is one of Confluent's, with the roles of which a caller needs one.
type registryRoute struct {
	method, path string
	roles        access.Role
	serve        func(*registryCall) (reply any, err error)
}

// registryMuxes have every route twice: for the caller's own namespace, and for one that the path names.
type registryMuxes struct{ own, named *http.ServeMux }

func isRegistry(r *http.Request) bool {
	return r.URL.Path == registryPath || strings.HasPrefix(r.URL.Path, registryPath+"/")
}

func (h *Handler) addRegistry() {
	h.registry = registryMuxes{http.NewServeMux(), http.NewServeMux()}
	for _, route := range registryRoutes() {
		serve := func(w http.ResponseWriter, r *http.Request) { h.serveRegistry(w, r, route) }
		h.registry.own.HandleFunc(route.method+" "+registryPath+route.path, serve)
		h.registry.named.HandleFunc(route.method+" "+registryPath+"/{tenant}/{namespace}"+route.path, serve)
	}
	h.registry.named.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		refuseAsRegistry(w, http.StatusNotFound, "the schema registry has no such path, or not for this method")
	})
	for _, pattern := range []string{registryPath, registryPath + "/"} {
		h.mux.HandleFunc(pattern, h.guarded(h.registry.ServeHTTP))
	}
}

// ServeHTTP takes a path for the caller's own namespace if it can be one. A tenant may be called
// "subjects" or "config" all the same, because no route goes on as its paths do.
func (m registryMuxes) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if strings.HasSuffix(r.URL.EscapedPath(), "/") {
		r = r.Clone(r.Context())
		r.URL.Path, r.URL.RawPath = strings.TrimSuffix(r.URL.Path, "/"), strings.TrimSuffix(r.URL.RawPath, "/")
	}
	if _, pattern := m.own.Handler(r); pattern != "" {
		m.own.ServeHTTP(w, r)
	} else {
		m.named.ServeHTTP(w, r)
	}
}

func (h *Handler) serveRegistry(w http.ResponseWriter, r *http.Request, route registryRoute) {
	r, err := h.identify(r)
	c := &registryCall{w: w, r: r}
	if err == nil {
		err = c.admit(h.backend.Load(), route.roles)
	}
	if err != nil {
		c.fail(err)
		return
	}
	leave, err := c.schemas.Enter(r.Context(), c.namespace)
	if err != nil {
		c.fail(err)
		return
	}
	defer leave()
	deadline, connection := time.Now().Add(registryTimeout), http.NewResponseController(w)
	_, _ = connection.SetReadDeadline(deadline), connection.SetWriteDeadline(deadline) // Not every writer has them.
	ctx, cancel := context.WithDeadline(r.Context(), deadline)
	defer cancel()
	c.ctx = ctx

	var reply any
	if err = c.readRequest(); err == nil {
		reply, err = route.serve(c)
	}
	if err == nil {
		c.reply(reply)
		return
	}
	// Or a caller could hide a change by hanging up while it is made.
	if _, isRefusal := errors.AsType[*schemas.Error](err); !isRefusal && route.roles != schemaReaders {
		c.changed("not confirmed, and perhaps made: %v", err)
	}
	c.fail(err)
}

// admit finds the call's namespace, in which the caller must have one of some roles.
func (c *registryCall) admit(backend *Backend, roles access.Role) error {
	if backend == nil || backend.Schemas == nil {
		return schemas.Refuse(http.StatusServiceUnavailable, "this node does not serve the schema registry, or not yet: see /readyz")
	}
	c.ctx, c.schemas = c.r.Context(), backend.Schemas
	who, tenant, name := callerOf(c.ctx), c.r.PathValue("tenant"), c.r.PathValue("namespace")
	if tenant != "" && !who.IsOperator() && !ownTenant(who, tenant) {
		return unknownTenant(c.ctx)
	}
	if c.namespace = registryNamespace(backend.Tenancy, who, tenant, name); c.namespace == nil && backend.Store.Available() {
		ctx, cancel := context.WithTimeout(c.ctx, peerTimeout)
		defer cancel()
		_ = backend.Tenancy.Sync(ctx) // It may be new. Without the metadata store, the cache decides.
		c.namespace = registryNamespace(backend.Tenancy, who, tenant, name)
	}
	switch {
	case c.namespace != nil:
		return c.need(roles)
	case tenant == "":
		return refused(c.ctx, http.StatusNotFound, "%s has no home or default namespace, or no role there: use %s/TENANT/NAMESPACE", who, registryPath)
	}
	return refused(c.ctx, http.StatusNotFound, "that namespace does not exist, or this login of %s has no role there", who)
}

// registryNamespace returns nil alike for one that does not exist, and one that the caller may not enter.
func registryNamespace(registry *tenancy.Registry, who *access.Identity, tenant, name string) (n *tenancy.Namespace) {
	switch {
	case tenant != "":
		n, _ = registry.Lookup(tenant + "/" + name)
	case who.IsOperator():
		n = registry.Explain("", "").Namespace
	case who.Namespace != "":
		n, _ = registry.Lookup(who.Tenant + "/" + who.Namespace)
	default:
		n, _ = registry.Namespace(who.Home)
	}
	if n == nil || n.Deleted || who.Roles(n) == 0 || !who.IsOperator() && who.Namespace != "" && who.Namespace != n.Name {
		return nil
	}
	return n
}

func (c *registryCall) need(roles access.Role) error {
	if who := callerOf(c.ctx); !who.Roles(c.namespace).Has(roles) {
		return forbidden(c.ctx, "this needs the role %s in %s, which %s lacks", strings.ReplaceAll(roles.String(), ",", " or "), c.namespace, who)
	}
	return nil
}
