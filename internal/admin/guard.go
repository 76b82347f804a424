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
		refuse := refuse
		if isRegistry(r) {
			refuse = refuseAsRegistry
		}
		switch {
		case crossOrigin.Check(&asChange) != nil && !opensConsole(r):
			refuse(w, http.StatusForbidden, "requests from another web site are refused: use the terrace command, or type the address in")
		case r.TLS == nil && !trustedHost(r.Host, hosts):
			refuse(w, http.StatusForbidden, fmt.Sprintf(
				"without TLS this node does not answer to the host name %q: use an IP address or localhost, or start it with --http-host", r.Host))
		case sentByForm(r):
			refuse(w, http.StatusUnsupportedMediaType, "a request that a web form could have sent is refused: send Content-Type: application/json")
		default:
			w.Header().Set("X-Frame-Options", "DENY")
			next.ServeHTTP(w, r)
		}
	})
}

// opensConsole reports a link to the console that was followed, as from an alert. The page holds no
// data and changes nothing unasked, and the other site can neither frame it nor keep hold of its window.
func opensConsole(r *http.Request) bool {
	return r.Method == http.MethodGet && r.URL.Path == "/" &&
		r.Header.Get("Sec-Fetch-Mode") == "navigate" && r.Header.Get("Sec-Fetch-Dest") == "document"
}

// sentByForm stops the changes that a browser sends without asking first, even if it names no origin.
func sentByForm(r *http.Request) bool {
	simple := []string{"application/x-www-form-urlencoded", "multipart/form-data", "text/plain"}
	return r.Method == http.MethodPost && slices.Contains(simple, mediaType(r.Header.Get("Content-Type")))
}

// trustedHost stops DNS rebinding, in which a site points a name of its own at this machine. It
// holds on every address, because a port that Docker or ssh publishes on loopback arrives on another.
// Under TLS the browser itself refuses a name that the certificate lacks.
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
