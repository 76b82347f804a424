package admin

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

// maxBodyBytes bounds a request's body.
const maxBodyBytes = 256 << 10

// guard keeps a web page in the operator's browser from driving the node.
func guard(hosts []string, next http.Handler) http.Handler {
	crossOrigin := http.NewCrossOriginProtection()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The check passes every GET, but a profile or a backup is work that no page should start.
		asChange := *r
		asChange.Method = http.MethodPost
		switch {
		case crossOrigin.Check(&asChange) != nil:
			refuse(w, http.StatusForbidden, "requests from another web site are refused: use the terrace command, or type the address in")
		case onLoopback(r) && !trustedHost(r.Host, hosts):
			refuse(w, http.StatusForbidden, fmt.Sprintf("a loopback address does not answer to the host name %q: use 127.0.0.1 or localhost", r.Host))
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func onLoopback(r *http.Request) bool {
	local, ok := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	return ok && local.IP.IsLoopback()
}

// trustedHost stops DNS rebinding, in which a site points a name of its own at this machine.
func trustedHost(host string, hosts []string) bool {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	if _, err := netip.ParseAddr(strings.Trim(host, "[]")); err == nil {
		return true
	}
	named := func(name string) bool { return strings.EqualFold(name, host) }
	return named("localhost") || slices.ContainsFunc(hosts, named)
}
