package admin

import (
	"fmt"
	"net/http"
	"net/http/pprof"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/terrace/terrace/internal/admin/console"
	"github.com/terrace/terrace/internal/geo"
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

// addGeoPage serves other clusters, whose passes are good here and nowhere else.
func (h *Handler) addGeoPage() {
	h.mux.Handle(geo.PathPrefix, guard(h.options.Hosts, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if backend := h.backend.Load(); backend != nil && backend.Geo != nil {
			backend.Geo.ServeHTTP(w, r)
		} else {
			refuse(w, http.StatusServiceUnavailable, "this node is starting")
		}
	})))
}
