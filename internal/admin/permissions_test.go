package admin

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/terrace/terrace/internal/certs"
	"github.com/terrace/terrace/internal/certs/certstest"
	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/internal/partition/partitiontest"
	"github.com/terrace/terrace/internal/usage"
	"github.com/terrace/terrace/tenancy/access"
	"github.com/terrace/terrace/tenancy/acl"
)

// A securedAPI requires logins. It has the tenant acme, whose admin is alice, with the namespace prod.
type securedAPI struct {
	t       *testing.T
	handler *Handler
	broker  *partitiontest.Broker
	logins  *access.Registry
	acls    *acl.Registry
	audit   bytes.Buffer

	operator, alice http.Handler
}

func newSecuredAPI(t *testing.T) *securedAPI {
	t.Helper()
	s := &securedAPI{t: t, broker: partitiontest.NewBroker(t), handler: New(Options{LoginRequired: true, Metrics: prometheus.NewRegistry()})}
	backend := backendOf(s.broker)
	backend.Audit = access.NewAudit(zerolog.New(zerolog.SyncWriter(&s.audit)), nil)
	t.Cleanup(backend.Audit.Flush)
	var err error
	if s.logins, err = access.Open(t.Context(), access.Options{Store: backend.Store, Tenancy: backend.Tenancy, Audit: backend.Audit}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.logins.Close)
	b := s.broker
	coordinator := groups.New(groups.Options{Cluster: b.Cluster, Partitions: b.Partitions, Tenancy: b.Tenancy})
	t.Cleanup(coordinator.Close)
	storage := usage.New(usage.Options{
		Tenancy: b.Tenancy, Cluster: b.Cluster, Ledgers: b.Ledgers, Partitions: b.Partitions, Groups: coordinator, Peers: b.Node.Server, Caller: b.Node.Caller,
	})
	t.Cleanup(storage.Close)
	backend.Access, backend.Usage = s.logins, storage
	backend.Geo = openGeo(t, b)
	s.addConsole(&backend, coordinator)
	s.handler.Attach(backend)
	s.operator = s.as("root")
	s.must(`POST /v1/tenants {"name":"acme"}`, `POST /v1/namespaces {"name":"acme/prod"}`, `POST /v1/tenants/acme/users/alice {"tenant_admin":true}`)
	s.alice = s.as("acme/alice")
	return s
}

// must has the operator do something.
func (s *securedAPI) must(lines ...string) {
	s.t.Helper()
	for _, line := range lines {
		expect(s.t, s.operator, line, http.StatusOK, "")
	}
}

func (s *securedAPI) token(owner string) (id, text string) {
	s.t.Helper()
	name, err := access.ParseName(owner)
	if err != nil {
		s.t.Fatal(err)
	}
	token, text, err := s.logins.CreateToken(s.t.Context(), name, 24*time.Hour, "")
	if err != nil {
		s.t.Fatal(err)
	}
	return token.ID, text
}

func (s *securedAPI) as(owner string) http.Handler {
	s.t.Helper()
	_, text := s.token(owner)
	return s.withHeader("bearer " + text)
}

func (s *securedAPI) withHeader(authorization string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Set("Authorization", authorization)
		s.handler.ServeHTTP(w, r)
	})
}

// audited returns the audit log since the last call, as lines of kind, who, source, action and detail.
func (s *securedAPI) audited() (lines string) {
	s.t.Helper()
	for line := range strings.Lines(s.audit.String()) {
		var e struct{ Audit, Who, Source, Action, Detail string }
		if err := json.Unmarshal([]byte(line), &e); err != nil {
			s.t.Fatal(err)
		}
		lines += fmt.Sprintln(e.Audit, e.Who, e.Source, e.Action, e.Detail)
	}
	s.audit.Reset()
	return lines
}

func TestATenantAdminStaysWithinTheOperatorsPolicies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSecuredAPI(t)
		const prod, tenant = "/v1/namespaces/acme/prod", "/v1/tenants/acme"
		expect(t, s.alice, `POST /v1/namespaces {"name":"ACME/dev","policies":{"retention.time":"1d"}}`, http.StatusOK, "created")
		expect(t, s.alice, "PATCH "+tenant+` {"set":{"topics.partitions":"3"}}`, http.StatusOK, "topics.partitions=3")
		expect(t, s.alice, "DELETE /v1/namespaces/acme/dev?confirm=true", http.StatusOK, "deleted")
		expect(t, s.alice, "PATCH "+prod+` {"unset":["retention.tim"]}`, http.StatusBadRequest, "did you mean retention.time")

		for _, key := range PolicyKeys() {
			if !key.Operator {
				continue
			}
			policy := fmt.Sprintf("{%q:%q}", key.Key, key.Default)
			for _, line := range []string{
				"PATCH " + prod + ` {"set":` + policy + "}", "PATCH " + tenant + ` {"set":` + policy + "}",
				"PATCH " + prod + ` {"unset":["` + key.Key + `"]}`, "PATCH " + tenant + ` {"unset":["` + key.Key + `"]}`,
				`POST /v1/namespaces {"name":"acme/new","policies":` + policy + "}",
			} {
				expect(t, s.alice, line, http.StatusForbidden, "operator may change "+key.Key)
			}
			if key.Key != "writes.paused" { // Nobody may put that in a layout.
				layout := `POST /v1/layout {"layout":{"version":1,"tenants":{"acme":{"namespaces":{"new":{"policies":` + policy + "}}}}}}"
				expect(t, s.alice, layout, http.StatusForbidden, "operator may change "+key.Key)
			}
		}

		// Deleting a namespace and making it again would shed what the operator set on it.
		const prune = `POST /v1/layout {"prune":true,"confirm":true,"layout":{"version":1,"tenants":{"acme":{"namespaces":{}}}}}`
		s.must("POST " + prod + "/pause")
		expect(t, s.alice, "POST "+prod+"/resume", http.StatusForbidden, "operator")
		expect(t, s.alice, "DELETE "+prod+"?confirm=true", http.StatusForbidden, "writes.paused")
		expect(t, s.alice, `POST /v1/namespaces {"name":"acme/new"}`, http.StatusForbidden, "paused acme/prod")
		expect(t, s.alice, `POST /v1/layout {"layout":{"version":1,"tenants":{"acme":{"namespaces":{"new":{}}}}}}`, http.StatusForbidden, "paused acme/prod")
		s.must("POST "+prod+"/resume", "PATCH "+prod+` {"set":{"quota.partitions":"10"}}`, "PATCH "+tenant+` {"set":{"quota.partitions":"5"}}`)
		expect(t, s.alice, prune, http.StatusForbidden, "quota.partitions")
		s.must("PATCH " + prod + ` {"unset":["quota.partitions"]}`)
		expect(t, s.alice, prune, http.StatusOK, "")
	})
}

func TestATenantAdminPicksOnlyAllowedStores(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSecuredAPI(t)
		const prod, tenant = "PATCH /v1/namespaces/acme/prod ", "PATCH /v1/tenants/acme "
		pick := func(store string) string { return `{"set":{"offload.store":"` + store + `"}}` }
		expect(t, s.alice, prod+pick("cold"), http.StatusForbidden, "for acme/prod is none")
		s.must(tenant + `{"set":{"offload.allowed-stores":"cold,colder"}}`)
		expect(t, s.alice, prod+pick("cold"), http.StatusOK, "cold")
		expect(t, s.alice, prod+pick("theirs"), http.StatusForbidden, "is cold,colder")
		expect(t, s.alice, `POST /v1/namespaces {"name":"acme/new","policies":{"offload.store":"theirs"}}`, http.StatusForbidden, "is cold,colder")

		s.must(prod + `{"set":{"offload.allowed-stores":"cold"}}`)
		expect(t, s.alice, tenant+pick("colder"), http.StatusOK, "colder")
		expect(t, s.alice, prod+`{"unset":["offload.store"]}`, http.StatusForbidden, "would inherit the store colder")
		expect(t, s.alice, prod+pick("None"), http.StatusOK, "none")
	})
}

func TestUnsettingLeadsToNoForbiddenStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSecuredAPI(t)
		const prod, tenant, unset = "PATCH /v1/namespaces/acme/prod ", "PATCH /v1/tenants/acme ", `{"unset":["offload.store"]}`
		s.must(`PATCH /v1/cluster/policies {"set":{"offload.store":"abroad"}}`,
			tenant+`{"set":{"offload.allowed-stores":"home"}}`, prod+`{"set":{"offload.store":"home"}}`)
		expect(t, s.alice, prod+unset, http.StatusForbidden, "acme/prod would inherit the store abroad")

		// No namespace inherits the tenant's store yet, but the next one will.
		expect(t, s.alice, tenant+`{"set":{"offload.store":"home"}}`, http.StatusOK, "")
		expect(t, s.alice, tenant+unset, http.StatusForbidden, "acme would inherit the store abroad")
		expect(t, s.alice, `POST /v1/layout {"prune":true,"confirm":true,"layout":{"version":1,"tenants":{"acme":{}}}}`, http.StatusForbidden, "abroad")
		expect(t, s.alice, prod+unset, http.StatusOK, "home")

		s.must(tenant + `{"unset":["offload.allowed-stores"]}`)
		expect(t, s.alice, tenant+unset, http.StatusOK, "abroad")
	})
}

func TestANewNamespaceIsBoundByItsTenant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSecuredAPI(t)
		s.must(`PATCH /v1/tenants/acme {"set":{"placement.brokers":"tin","placement.bookies":"tin","ledger.replicas":"2","ledger.size-floor":"16MiB"}}`)
		expect(t, s.alice, `POST /v1/namespaces {"name":"acme/new","policies":{"ledger.max-size":"1MiB"}}`, http.StatusBadRequest, "ledger.size-floor")
		expect(t, s.alice, `POST /v1/namespaces {"name":"acme/new"}`, http.StatusOK, "")
		n, err := s.broker.Tenancy.Lookup("acme/new")
		if err != nil {
			t.Fatal(err)
		}
		if p := n.Policy; p.Brokers.Pool != "tin" || p.Bookies.Pool != "tin" || p.LedgerReplicas != 2 {
			t.Errorf("got %+v", p)
		}
	})
}

func TestAChangeWhoseCallerHangsUpIsAudited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSecuredAPI(t)
		s.audited()
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		expectOf(t, s.alice, request(t, `POST /v1/namespaces {"name":"acme/dev"}`).WithContext(ctx), http.StatusServiceUnavailable, "")
		if got := s.audited(); !strings.HasPrefix(got, "change acme/alice 192.0.2.1:1234 POST /v1/namespaces not confirmed") {
			t.Errorf("got %q", got)
		}
	})
}

func TestANamespacesAdminReadsThatNamespaceAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSecuredAPI(t)
		s.must(`POST /v1/namespaces {"name":"acme/dev"}`, `POST /v1/tenants/acme/users/bob {"roles":{"prod":"admin","dev":"consume"}}`)
		for _, h := range []http.Handler{s.as("acme/bob"), s.as("acme/prod/alice")} {
			expect(t, h, "GET /v1/namespaces/acme/prod/topics", http.StatusOK, "")
			expect(t, h, "GET /v1/namespaces/acme/dev/topics", http.StatusForbidden, "role admin")
			expect(t, h, "GET /v1/namespaces/acme/missing/topics", http.StatusForbidden, "role admin")
			expect(t, h, `PATCH /v1/tenants/acme/users/bob {"tenant_admin":true}`, http.StatusForbidden, "admin of tenant acme")
		}
	})
}

func TestChangesAndRefusalsAreAudited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSecuredAPI(t)
		s.audited()
		expect(t, s.alice, `POST /v1/namespaces {"name":"acme/dev"}`, http.StatusOK, "")
		expect(t, s.alice, "GET /v1/namespaces", http.StatusOK, "")
		expect(t, s.alice, "GET /v1/tenants/globex", http.StatusNotFound, "")
		expect(t, s.alice, "GET /metrics", http.StatusForbidden, "")
		expect(t, s.withHeader("Basic YTpi"), "GET /v1/tenants", http.StatusUnauthorized, "--token")
		expect(t, s.withHeader("Bearer wrong"), "GET /v1/tenants", http.StatusUnauthorized, "not valid")
		foreign := request(t, "GET /v1/tenants")
		foreign.Header.Set("Origin", "http://site.test")
		expectOf(t, s.alice, foreign, http.StatusForbidden, "another web site")
		got := strings.Split(s.audited(), "\n")
		for i, want := range []string{
			"change acme/alice 192.0.2.1:1234 POST /v1/namespaces created namespace acme/dev",
			"refusal acme/alice 192.0.2.1:1234 GET /v1/tenants/globex that tenant does not exist",
			"refusal acme/alice 192.0.2.1:1234 GET /metrics only the cluster's operator",
			"refusal anonymous 192.0.2.1:1234 GET /v1/tenants this cluster needs a login",
			"refusal anonymous 192.0.2.1:1234 login by",
			"refusal anonymous 192.0.2.1:1234 GET /v1/tenants a web page may have sent it",
		} {
			if len(got) != 7 || !strings.HasPrefix(got[i], want) {
				t.Fatalf("line %d is not %q in %q", i, want, got)
			}
		}
	})
}

func TestOnlyHealthAnswersBeforeLoginsCanBeChecked(t *testing.T) {
	h := New(Options{LoginRequired: true, Metrics: prometheus.NewRegistry()})
	expect(t, h, "GET /healthz", http.StatusOK, "ok")
	for _, path := range []string{"/metrics", "/debug/pprof/heap", "/v1/tenants"} {
		expect(t, h, "GET "+path, http.StatusServiceUnavailable, "logins cannot be checked")
	}
}

func TestClientCertificatesAreLogins(t *testing.T) {
	s, authority := newSecuredAPI(t), certstest.New(t)
	listener, err := tls.Listen("tcp", "127.0.0.1:0", authority.Node("1").Server())
	if err != nil {
		t.Fatal(err)
	}
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: s.handler}}
	server.Start()
	defer server.Close()
	_, token := s.token("acme/alice")
	for _, c := range []struct {
		kind              certs.Kind
		name, token, want string
	}{
		{certs.Operator, "root", "", `"name":"operator:root"`},
		{certs.Operator, "second", token, `"name":"acme/alice"`},
		{certs.User, "acme/alice", "", `"name":"acme/alice"`},
		{certs.User, "acme/nobody", "", `"status":401`},
		{certs.Node, "2", "", `"status":401`},
	} {
		r, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://"+listener.Addr().String()+"/v1/whoami", nil)
		if err != nil {
			t.Fatal(err)
		}
		if c.token != "" {
			r.Header.Set("Authorization", "Bearer "+c.token)
		}
		resp, err := (&http.Transport{TLSClientConfig: authority.Client(c.kind, c.name), DisableKeepAlives: true}).RoundTrip(r)
		if err != nil {
			t.Fatal(err)
		}
		body, err := io.ReadAll(resp.Body)
		resp.Body.Close()
		if err != nil || !strings.Contains(string(body), c.want) {
			t.Errorf("%s %s: got %s, %v, want %s", c.kind, c.name, body, err, c.want)
		}
	}
}
