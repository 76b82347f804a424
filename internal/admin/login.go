package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/terrace/terrace/internal/certs"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/access"
)

var (
	errNoLogin         = errors.New("this cluster needs a login: give --token, or a client certificate with --certs-dir")
	errNoRegistryLogin = errors.New("the schema registry needs a login: give tenant/user and a password by HTTP Basic, a bearer token, or a client certificate")
)

// identify returns the request with its caller, which is nil where no login is required.
func (h *Handler) identify(r *http.Request) (*http.Request, error) {
	backend := h.backend.Load()
	if backend == nil {
		backend = new(Backend)
	}
	// A registry's client that logs in unasked means its own namespace, and must not land in the default one.
	if !h.options.LoginRequired && (!isRegistry(r) || r.Header.Get("Authorization") == "") {
		return withCall(r, nil, backend.Audit), nil
	}
	if backend.Access == nil {
		return r, fmt.Errorf("%w until this node has reached its cluster: see /readyz", access.ErrUnavailable)
	}
	who, err := h.logIn(r, backend.Access)
	r = withCall(r, who, backend.Audit)
	if errors.Is(err, errNoLogin) { // The registry records the logins that fail.
		if isRegistry(r) {
			err = errNoRegistryLogin
		}
		return r, refused(r.Context(), http.StatusUnauthorized, "%v", err)
	}
	return r, err
}

// logIn lets a token count before a certificate, which a client may present without meaning to.
func (h *Handler) logIn(r *http.Request, logins *access.Registry) (*access.Identity, error) {
	header := r.Header.Get("Authorization")
	scheme, token, _ := strings.Cut(header, " ")
	subject, certified := certs.SubjectOf(r.TLS)
	user, password, basic := r.BasicAuth()
	basic = basic && (isRegistry(r) || beginsSession(r))
	if header == "" && !certified || header != "" && !basic && !strings.EqualFold(scheme, "Bearer") {
		return nil, errNoLogin
	}
	ctx, cancel := context.WithTimeout(r.Context(), peerTimeout)
	defer cancel()
	_ = logins.CatchUp(ctx) // Without the metadata store, logins are decided from the cache.
	switch {
	case basic:
		return logInByPassword(r, logins, user, password)
	case strings.HasPrefix(token, sessionScheme):
		return h.sessions.resume(token, logins)
	case header != "":
		return logins.Token(r.Context(), strings.TrimSpace(token), r.RemoteAddr)
	}
	return logins.Certificate(subject, r.RemoteAddr)
}

// logInByPassword is SASL's PLAIN, and is slowed and audited as that. A bare name is looked for in the path's tenant.
func logInByPassword(r *http.Request, logins *access.Registry, user, password string) (*access.Identity, error) {
	origin := access.Origin{Source: r.RemoteAddr}
	if scope, err := tenancy.ParseTenant(r.PathValue("tenant")); err == nil {
		origin.Tenant, origin.Outright = scope.Tenant, true
	}
	_, who, err := logins.Begin(string(access.MethodPlain), origin).Step(r.Context(), []byte("\x00"+user+"\x00"+password))
	return who, err
}
