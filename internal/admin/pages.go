package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/pprof"
	"strings"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/terrace/terrace/internal/admin/console"
	"github.com/terrace/terrace/internal/certs"
	"github.com/terrace/terrace/tenancy/access"
)

// addPages registers every path. Only health and the console's files are open to all.
func (h *Handler) addPages() {
	h.mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	h.mux.HandleFunc("GET /readyz", h.serveReady)
	h.mux.HandleFunc("GET /{$}", h.guarded(console.Serve))
	h.mux.HandleFunc("GET "+console.Path, h.guarded(console.Serve))

	h.addGeoPage()
	h.addPage("/v1/", anyUser, h.serveAPI) // Each operation has a check of its own.
	h.addRegistry()                        // So has each of its routes.
	h.addPage("GET /debug/pprof/", operators, pprof.Index)
	h.addPage("GET /debug/pprof/profile", operators, pprof.Profile)
	h.addPage("GET /debug/pprof/trace", operators, pprof.Trace)
	if h.options.Metrics != nil {
		h.addPage("GET /metrics", operators, promhttp.HandlerFor(h.options.Metrics, promhttp.HandlerOpts{}).ServeHTTP)
	}
}

func (h *Handler) addPage(pattern string, allowed callers, serve http.HandlerFunc) {
	h.mux.HandleFunc(pattern, h.guarded(func(w http.ResponseWriter, r *http.Request) { h.servePage(w, r, allowed, serve) }))
}

// guarded puts the guard in front of a handler, and audits its refusals.
func (h *Handler) guarded(serve http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		passed := false
		guard(h.options.Hosts, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			passed = true
			serve(w, r)
		})).ServeHTTP(w, r)
		if backend := h.backend.Load(); !passed && backend != nil {
			event := eventOf(r, nil)
			event.Detail = fmt.Sprintf("a web page may have sent it: host %q, origin %q", r.Host, r.Header.Get("Origin"))
			backend.Audit.Refusal(event)
		}
	}
}

func (h *Handler) servePage(w http.ResponseWriter, r *http.Request, allowed callers, serve http.HandlerFunc) {
	r, err := h.identify(r)
	if who := callerOf(r.Context()); err == nil && allowed != anyUser && !who.IsOperator() {
		err = notOperator(r.Context())
	}
	if err == nil {
		serve(w, r)
		return
	}
	status := toStatus(err).GetStatus()
	if status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", `Bearer realm="terrace"`)
	}
	refuse(w, status, err.Error())
}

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
