package admin

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestGuardOnAPublishedPort(t *testing.T) {
	guarded := guard([]string{"terrace-1"}, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	// Docker hands a connection to the host's 127.0.0.1 on to the container's own address.
	inContainer := context.WithValue(t.Context(), http.LocalAddrContextKey, &net.TCPAddr{IP: net.IPv4(172, 18, 0, 2), Port: 9680})
	const get, post = http.MethodGet, http.MethodPost
	for _, c := range []struct {
		name, method, host, header, value string
		secure                            bool
		want                              int
	}{
		{name: "the CLI", method: post, host: "127.0.0.1:9681", header: "Content-Type", value: "application/json", want: http.StatusOK},
		{name: "no body", method: post, host: "localhost:9680", want: http.StatusOK},
		{name: "the node's own name", method: get, host: "Terrace-1:9680", want: http.StatusOK},
		{name: "an address typed in", method: get, host: "[::1]:9680", header: "Sec-Fetch-Site", value: "none", want: http.StatusOK},
		{name: "any name under TLS", method: get, host: "kafka.example", secure: true, want: http.StatusOK},

		{name: "a rebound read", method: get, host: "site.test:9680", want: http.StatusForbidden},
		{name: "a rebound change", method: post, host: "site.test:9680", header: "Origin", value: "http://site.test:9680", want: http.StatusForbidden},
		{name: "a name that begins alike", method: get, host: "terrace-1.site.test", want: http.StatusForbidden},
		{name: "another port's page", method: post, host: "127.0.0.1:9680", header: "Origin", value: "http://127.0.0.1:8080", want: http.StatusForbidden},
		{name: "a sandboxed page", method: post, host: "127.0.0.1:9680", header: "Origin", value: "null", want: http.StatusForbidden},
		{name: "a preflight", method: http.MethodOptions, host: "127.0.0.1:9680", header: "Origin", value: "http://site.test", want: http.StatusForbidden},
		{name: "a page under TLS", method: post, host: "kafka.example", secure: true, header: "Origin", value: "https://site.test", want: http.StatusForbidden},

		{name: "text", method: post, host: "localhost", header: "Content-Type", value: "Text/Plain ; x=application/json", want: http.StatusUnsupportedMediaType},
		{name: "a form", method: post, host: "localhost", header: "Content-Type", value: "application/x-www-form-urlencoded", want: http.StatusUnsupportedMediaType},
		{name: "an upload", method: post, host: "localhost", header: "Content-Type", value: "multipart/form-data; boundary=a", want: http.StatusUnsupportedMediaType},
	} {
		r, reply := httptest.NewRequestWithContext(inContainer, c.method, "/v1/bookies/1/drain", nil), httptest.NewRecorder()
		r.Host = c.host
		if c.header != "" {
			r.Header.Set(c.header, c.value)
		}
		if c.secure {
			r.TLS = &tls.ConnectionState{}
		}
		if guarded.ServeHTTP(reply, r); reply.Code != c.want || reply.Header().Get("Access-Control-Allow-Origin") != "" {
			t.Errorf("%s: got %d %s, want %d", c.name, reply.Code, reply.Body, c.want)
		}
	}
}
