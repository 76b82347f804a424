package admin

import (
	"encoding/base64"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/internal/inspect"
	"github.com/terrace/terrace/internal/signals"
	"github.com/terrace/terrace/tenancy/acl"
)

// addConsole gives a backend what the console's routes need.
func (s *securedAPI) addConsole(backend *Backend, coordinator *groups.Service) {
	b := s.broker
	var err error
	if s.acls, err = acl.Open(s.t.Context(), acl.Options{Store: b.Store, Tenancy: b.Tenancy}); err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(s.acls.Close)
	backend.ACLs = s.acls
	backend.Inspect = inspect.New(inspect.Options{Cluster: b.Cluster, Tenancy: b.Tenancy, Peers: b.Node.Server, Partitions: b.Partitions, Groups: coordinator})
	backend.Signals = signals.New(signals.Options{Cluster: b.Cluster, Store: b.Store, Peers: b.Node.Server, Caller: b.Node.Caller})
	s.t.Cleanup(backend.Signals.Close)
}

func TestTheConsolesFilesNeedNoLoginAndAreGuarded(t *testing.T) {
	h := New(Options{LoginRequired: true})
	for path, contentType := range map[string]string{"/": "text/html", "/console/main.js": "text/javascript", "/console/styles/theme.css": "text/css"} {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, request(t, "GET "+path))
		if header := w.Header(); w.Code != http.StatusOK || !strings.HasPrefix(header.Get("Content-Type"), contentType) ||
			!strings.HasPrefix(header.Get("Content-Security-Policy"), "default-src 'none';") {
			t.Errorf("%s: got %d with %v", path, w.Code, header)
		}
		r := request(t, "GET "+path)
		r.Header.Set("Sec-Fetch-Site", "cross-site")
		expectOf(t, h, r, http.StatusForbidden, "another web site")
	}
	expect(t, h, "GET /console/pages", http.StatusNotFound, "")
	expect(t, h, "GET /console/console.go", http.StatusNotFound, "")
}

func TestALinkFromAnotherSiteOpensOnlyTheConsole(t *testing.T) {
	h := New(Options{})
	follow := func(line, destination string) *http.Request {
		r := request(t, line)
		r.Header = http.Header{"Sec-Fetch-Site": {"cross-site"}, "Sec-Fetch-Mode": {"navigate"}, "Sec-Fetch-Dest": {destination}}
		return r
	}
	w := httptest.NewRecorder()
	if h.ServeHTTP(w, follow("GET /", "document")); w.Code != http.StatusOK || w.Header().Get("Cross-Origin-Opener-Policy") != "same-origin" {
		t.Errorf("got %d with %v", w.Code, w.Header())
	}
	expectOf(t, h, follow("GET /", "iframe"), http.StatusForbidden, "another web site")
	for _, line := range []string{"GET /console/icon.svg", "GET /v1/meta/backup", "GET /debug/pprof/heap", "POST /v1/tenants"} {
		expectOf(t, h, follow(line, "document"), http.StatusForbidden, "another web site")
	}
	rebound := follow("GET /", "document")
	rebound.Host = "site.test"
	expectOf(t, h, rebound, http.StatusForbidden, "host name")
}

func TestRecordsObeyRolesAndACLs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSecuredAPI(t)
		s.createTopics("acme/prod", "orders", "payments")
		s.must(`POST /v1/tenants/acme/users/reader {"roles":{"prod":"consume"}}`, `POST /v1/tenants/acme/users/guest {"roles":{"prod":"member"}}`,
			"POST /v1/tenants/acme/users/stranger {}")
		reader, guest, stranger := s.as("acme/reader"), s.as("acme/guest"), s.as("acme/stranger")
		records := func(topic string) string { return "GET /v1/namespaces/acme/prod/topics/" + topic + "/records" }
		expect(t, reader, records("payments"), http.StatusOK, `"records":[]`)
		expect(t, guest, records("payments"), http.StatusForbidden, "needs the role consume")
		expect(t, guest, records("absent"), http.StatusForbidden, "needs the role consume")

		n, _ := s.broker.Tenancy.Lookup("acme/prod")
		for _, user := range []string{"User:guest", "User:stranger"} {
			allow := acl.Binding{
				Kind: acl.Topic, Name: "payments", Pattern: kmsg.ACLResourcePatternTypeLiteral,
				Principal: user, Host: "192.0.2.1", Operation: acl.Read, Permission: kmsg.ACLPermissionTypeAllow,
			}
			if err := s.acls.Create(t.Context(), n.ID, []acl.Binding{allow})[0]; err != nil {
				t.Fatal(err)
			}
		}
		s.audited()
		expect(t, reader, records("payments"), http.StatusForbidden, "the ACLs of acme/prod")
		if log := s.audited(); !strings.Contains(log, "acme/reader") {
			t.Errorf("the audit log has %q", log)
		}
		expect(t, guest, records("payments"), http.StatusOK, "")
		expect(t, stranger, records("payments"), http.StatusForbidden, "needs the role consume")
		expect(t, s.alice, records("payments"), http.StatusOK, "")
		elsewhere := request(t, records("payments"))
		elsewhere.RemoteAddr = "192.0.2.2:1234"
		expectOf(t, guest, elsewhere, http.StatusForbidden, "the ACLs of acme/prod")

		expect(t, reader, records("absent"), http.StatusNotFound, "no topic")
		expect(t, reader, records("orders")+"?partition=1", http.StatusNotFound, "its last is 0")
		expect(t, reader, records("orders")+"?offset=0&time=2026-01-01T00:00:00Z", http.StatusBadRequest, "not both")
		expect(t, reader, records("orders")+"?offset=0&before=1", http.StatusBadRequest, "where a page ends")
		expect(t, reader, records("orders")+"?limit=501", http.StatusUnprocessableEntity, "500")
	})
}

func TestASessionStandsInForAPassword(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSecuredAPI(t)
		s.must(`POST /v1/tenants/acme/users/bob {"password":"a long pässword"}`)
		byPassword := func(password string) http.Handler {
			return s.withHeader("Basic " + base64.StdEncoding.EncodeToString([]byte("acme/bob:"+password)))
		}
		begin := func() http.Handler {
			var session Session
			if err := json.Unmarshal([]byte(expect(t, byPassword("a long pässword"), "POST /v1/session", http.StatusOK, "")), &session); err != nil {
				t.Fatal(err)
			}
			time.Sleep(time.Second)
			return s.withHeader("Bearer " + session.Token)
		}
		const whoami, ended = "GET /v1/whoami", "log in again"
		expect(t, byPassword("another"), "POST /v1/session", http.StatusUnauthorized, "wrong user name or password")
		expect(t, byPassword("a long pässword"), whoami, http.StatusUnauthorized, "needs a login")
		first := begin()
		expect(t, first, whoami, http.StatusOK, `"name":"acme/bob"`)
		expect(t, first, "POST /v1/session", http.StatusBadRequest, "begins with a password")
		expect(t, s.alice, "POST /v1/session", http.StatusBadRequest, "begins with a password")
		expect(t, first, "GET /v1/tenants", http.StatusForbidden, "")
		s.must(`PATCH /v1/tenants/acme/users/bob {"tenant_admin":true}`)
		expect(t, first, "GET /v1/tenants", http.StatusOK, "acme")

		second := begin()
		for range maxUserSessions - 1 {
			begin()
		}
		expect(t, first, whoami, http.StatusUnauthorized, ended)
		expect(t, second, "DELETE /v1/session", http.StatusOK, "")
		expect(t, second, whoami, http.StatusUnauthorized, ended)

		disconnected := begin()
		s.must(`PATCH /v1/tenants/acme/users/bob {"disconnect":true}`)
		expect(t, disconnected, whoami, http.StatusUnauthorized, ended)

		old := begin()
		for _, who := range s.handler.sessions.byHash {
			who.Expires = who.Expires.Add(-sessionLifetime)
		}
		expect(t, old, whoami, http.StatusUnauthorized, ended)
	})
}
