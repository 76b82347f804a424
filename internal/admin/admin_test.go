package admin

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/terrace/terrace/internal/partition/partitiontest"
)

func backendOf(b *partitiontest.Broker) Backend {
	return Backend{
		Store: b.Store, Tenancy: b.Tenancy, Cluster: b.Cluster, Partitions: b.Partitions.Remote(),
		Stores: b.Offload, Ledgers: b.Ledgers, PeerServer: b.Node.Server, Peers: b.Node.Caller,
	}
}

func attached(backend Backend) *Handler {
	h := New(Options{})
	h.Attach(backend)
	return h
}

// request reads "METHOD /path body", as if it came to a loopback address.
func request(t *testing.T, line string) *http.Request {
	parts := append(strings.SplitN(line, " ", 3), "")
	ctx := context.WithValue(t.Context(), http.LocalAddrContextKey, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 9680})
	return httptest.NewRequestWithContext(ctx, parts[0], "http://127.0.0.1:9680"+parts[1], strings.NewReader(parts[2]))
}

func expectOf(t *testing.T, h http.Handler, r *http.Request, status int, text string) string {
	t.Helper()
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	if w.Code != status || !strings.Contains(w.Body.String(), text) {
		t.Errorf("%s %s: got %d %.300s, want %d with %q", r.Method, r.URL, w.Code, w.Body, status, text)
	}
	return w.Body.String()
}

func expect(t *testing.T, h http.Handler, line string, status int, text string) string {
	t.Helper()
	return expectOf(t, h, request(t, line), status, text)
}

func TestHealthAnswersBeforeTheRestIsUp(t *testing.T) {
	metrics := prometheus.NewRegistry()
	promauto.With(metrics).NewGauge(prometheus.GaugeOpts{Name: "terrace_test"}).Set(7)
	notReady := errors.New("waiting for etcd")
	h := New(Options{Metrics: metrics, Ready: func() error { return notReady }})
	expect(t, h, "GET /healthz", http.StatusOK, "ok")
	expect(t, h, "GET /readyz", http.StatusServiceUnavailable, "waiting for etcd")
	expect(t, h, "GET /v1/tenants", http.StatusServiceUnavailable, "waiting for etcd")
	expect(t, h, "GET /metrics", http.StatusOK, "terrace_test 7")
	expect(t, h, "GET /debug/pprof/goroutine?debug=1", http.StatusOK, "goroutine profile")

	notReady = nil
	expect(t, h, "GET /readyz", http.StatusOK, "ok")
	expect(t, h, "GET /v1/tenants", http.StatusServiceUnavailable, "call a broker")
}

func TestAWebPageCannotDriveTheAPI(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := partitiontest.NewBroker(t)
		h := New(Options{Hosts: []string{"laptop"}})
		h.Attach(backendOf(b))
		for _, line := range []string{`POST /v1/tenants {"name":"acme"}`, "GET /v1/tenants", "GET /debug/pprof/heap"} {
			for _, header := range [][2]string{{"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"}, {"Origin", "http://site.test"}} {
				r := request(t, line)
				r.Header.Set(header[0], header[1])
				expectOf(t, h, r, http.StatusForbidden, "another web site")
			}
			for _, host := range []string{"site.test:9680", "localhost.site.test", "127.0.0.1.site.test:9680", ""} {
				r := request(t, line)
				r.Host = host
				r.Header.Set("Sec-Fetch-Site", "same-origin")
				expectOf(t, h, r, http.StatusForbidden, "host name")
			}
		}
		if tenants := b.Tenancy.Tenants(); len(tenants) != 1 {
			t.Errorf("the tenants are %v", tenants)
		}
		for _, host := range []string{"LOCALHOST:9680", "[::1]:9680", "[::1]", "laptop:9680"} {
			r := request(t, "GET /v1/tenants")
			r.Host = host
			r.Header.Set("Origin", "http://"+host)
			expectOf(t, h, r, http.StatusOK, "public")
		}
	})
}

func TestBadRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := attached(backendOf(partitiontest.NewBroker(t)))
		expect(t, h, `POST /v1/tenants {"name":"`+strings.Repeat("a", maxBodyBytes)+`"}`, http.StatusRequestEntityTooLarge, "too large")
		expect(t, h, `POST /v1/tenants {"name":`, http.StatusBadRequest, "")
		expect(t, h, `POST /v1/tenants {"name":"a","polices":{}}`, http.StatusUnprocessableEntity, "polices")
		expect(t, h, `POST /v1/tenants {"name":"public"}`, http.StatusConflict, "already exists")
		expect(t, h, `PATCH /v1/tenants/public {}`, http.StatusBadRequest, "nothing to change")
		expect(t, h, `PATCH /v1/namespaces/public/default {"set":{"x":"1"}}`, http.StatusBadRequest, "not a policy")
		expect(t, h, `PUT /v1/routes/default {}`, http.StatusUnprocessableEntity, "namespace")
		expect(t, h, `PUT /v1/stores/a {"name":"b","url":"file:///b"}`, http.StatusBadRequest, "renamed")
		expect(t, h, "DELETE /v1/tenants/public?confirmed=true", http.StatusUnprocessableEntity, "confirmed")
		expect(t, h, "GET /v1/namespaces/public%2Fdefault/x", http.StatusBadRequest, "cannot be the name")
		expect(t, h, "GET /v1/tenants/acme", http.StatusNotFound, "does not exist")
		for line, status := range map[string]int{"GET /v1/nope": http.StatusNotFound, "PUT /v1/tenants": http.StatusMethodNotAllowed} {
			var problem struct{ Status int }
			if err := json.Unmarshal([]byte(expect(t, h, line, status, "no such route")), &problem); err != nil || problem.Status != status {
				t.Errorf("%s gives no ErrorModel: %+v, %v", line, problem, err)
			}
		}
		for _, line := range []string{"GET /v1/meta/members", "PUT /v1/meta/members/2", "GET /v1/meta/backup"} {
			expect(t, h, line, http.StatusConflict, "external etcd")
		}
	})
}

func TestOpenAPIDescribesEveryOperation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := attached(backendOf(partitiontest.NewBroker(t)))
		var document struct {
			Paths      map[string]map[string]struct{ OperationID, Summary string }
			Components struct {
				Schemas map[string]struct{ Properties map[string]any }
			}
		}
		if err := json.Unmarshal([]byte(expect(t, h, "GET /v1/openapi.json", http.StatusOK, namespacePath)), &document); err != nil {
			t.Fatal(err)
		}
		ids := map[string]bool{}
		for path, methods := range document.Paths {
			for method, op := range methods {
				if op.Summary == "" || ids[op.OperationID] {
					t.Errorf("%s %s has no summary, or an ID that is taken: %+v", method, path, op)
				}
				ids[op.OperationID] = true
			}
		}
		snakeCase := regexp.MustCompile(`^[a-z][a-z0-9_]*$`)
		for name, schema := range document.Components.Schemas {
			for key := range schema.Properties {
				if !snakeCase.MatchString(key) {
					t.Errorf("%s has the key %s, which is not in snake case", name, key)
				}
			}
		}
		if ledger, _ := document.Components.Schemas["SegmentDescription"].Properties["ledger"].(map[string]any); ledger["type"] != "string" {
			t.Errorf("a ledger's ID is sent as a string, and described as %v", ledger)
		}
		if len(ids) == 0 || len(document.Components.Schemas) == 0 {
			t.Error("the document has no operations, or no schemas")
		}
	})
}
