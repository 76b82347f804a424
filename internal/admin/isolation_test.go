package admin

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/terrace/terrace/internal/cluster"
)

// secret is in all of the other tenant's that no request names.
const secret = "classified"

// everyone may call a route that needs no login.
const everyone callers = "everyone"

// otherClusters may call a route that no login of this cluster opens.
const otherClusters callers = "other clusters"

// A routeCase says who may call a route, and how a request to it can name another tenant, or something
// of that tenant's, beyond its path. Each probe follows the path, and has {tenant} or {token} in it.
type routeCase struct {
	callers callers
	probes  []string
}

func routeCases() map[string]routeCase {
	const tenant, user = "/v1/tenants/{tenant}", "/v1/tenants/{tenant}/users/{user}"
	cases := map[string]routeCase{
		"GET /v1/namespaces":  {tenantAdmins, []string{"?tenant={tenant}"}},
		"POST /v1/namespaces": {tenantAdmins, []string{` {"name":"{tenant}/prod"}`, ` {"name":"{tenant}/new"}`, ` {"name":"acme/new","policies":{"offload.store":"{tenant}"}}`}},
		"POST /v1/tokens":     {tenantAdmins, []string{` {"owner":"{tenant}/carol"}`, ` {"owner":"{tenant}/prod/carol"}`, ` {"owner":"root","operator":true}`}},
		"GET /v1/layout":      {tenantAdmins, []string{"?tenant={tenant}"}},
		"GET /v1/geo/status":  {tenantAdmins, []string{"?tenant={tenant}"}},
		"GET /v1/usage":       {tenantAdmins, []string{"?tenant={tenant}", "?bookie=1"}},
		"POST /v1/layout": {tenantAdmins, []string{
			` {"layout":{"version":1,"tenants":{"{tenant}":{"namespaces":{}}}},"prune":true,"confirm":true}`,
			` {"layout":{"version":1,"tenants":{"{tenant}":{}}},"tenant":"{tenant}","dry_run":true}`,
			` {"layout":{"version":1,"tenants":{"acme":{}}},"prune":true,"confirm":true}`,
			` {"layout":{"version":1,"tenants":{"acme":{}},"routes":[{"prefix":"a","namespace":"{tenant}/prod"}]}}`,
			` {"layout":{"version":1,"tenants":{"acme":{"users":{"x":{"roles":{"{tenant}/prod":"admin"}}}}}}}`,
			` {"layout":{"version":1,"tenants":{"acme":{"policies":{"offload.store":"{tenant}"}}}}}`,
		}},
	}
	for allowed, routes := range map[callers][]string{
		otherClusters: {"/geo/"},
		everyone:      {"GET /healthz", "GET /readyz", "GET /{$}", "GET /console/"},
		anyUser: {
			"/v1/", "/registry", "/registry/", "GET /v1/policies", "GET /v1/whoami", "POST /v1/session", "DELETE /v1/session",
			"GET /v1/openapi.json", "GET /v1/openapi.yaml", "GET /v1/openapi-3.0.json", "GET /v1/openapi-3.0.yaml",
		},
		consumers: {"GET " + namespacePath + "/topics/{topic}/records"},
		namespaceAdmins: {
			"GET " + namespacePath + "/groups",
			"GET " + namespacePath, "GET " + namespacePath + "/topics", "GET " + namespacePath + "/topics/{topic}", "POST " + namespacePath + "/offload",
			"GET " + namespacePath + "/geo",
		},
		tenantAdmins: {
			"GET /v1/tenants", "GET " + tenant, "PATCH " + tenant, "GET " + tenant + "/deletions", "PATCH " + namespacePath, "DELETE " + namespacePath,
			"GET /v1/users", "GET " + tenant + "/users", "GET " + user, "POST " + user, "PATCH " + user, "DELETE " + user,
			"GET /v1/tokens", "DELETE /v1/tokens/{token}", "POST " + namespacePath + "/geo/promote",
		},
		operators: {
			"GET /metrics", "GET /debug/pprof/", "GET /debug/pprof/profile", "GET /debug/pprof/trace",
			"POST /v1/tenants", "DELETE " + tenant, "POST " + namespacePath + "/pause", "POST " + namespacePath + "/resume",
			"GET /v1/cluster", "GET /v1/cluster/signals", "GET /v1/cluster/policies", "PATCH /v1/cluster/policies", "DELETE /v1/cluster/nodes/{node}",
			"GET /v1/routes", "POST /v1/routes", "DELETE /v1/routes", "PUT /v1/routes/default", "GET /v1/routes/test", "GET /v1/routes/seen",
			"GET /v1/stores", "POST /v1/stores", "GET /v1/stores/{store}", "PUT /v1/stores/{store}", "DELETE /v1/stores/{store}", "POST /v1/stores/{store}/sweep",
			"POST /v1/stores/{store}/check",
			"GET /v1/bookies", "POST /v1/bookies/{bookie}/drain", "POST /v1/bookies/{bookie}/forget", "POST /v1/bookies/{bookie}/reinstate",
			"GET /v1/meta/members", "PUT /v1/meta/members/{node}", "DELETE /v1/meta/members/{node}", "GET /v1/meta/backup",
			"DELETE /v1/operators/{operator}", "GET /v1/oidc", "POST /v1/oidc", "DELETE /v1/oidc/{provider}", "POST /v1/restores",
			"GET /v1/geo/remotes", "PUT /v1/geo/remotes/{remote}", "DELETE /v1/geo/remotes/{remote}",
		},
	} {
		for _, route := range routes {
			cases[route] = routeCase{callers: allowed}
		}
	}
	return cases
}

// patternsOf reads what is registered from the tree of a ServeMux, which has no method for it.
func patternsOf(node reflect.Value, into map[string]bool) {
	switch node.Kind() {
	case reflect.Pointer:
		if !node.IsNil() {
			patternsOf(node.Elem(), into)
		}
	case reflect.Struct:
		if node.Type().Name() == "pattern" {
			into[node.FieldByName("str").String()] = true
			return
		}
		for i := range node.NumField() {
			patternsOf(node.Field(i), into)
		}
	case reflect.Slice:
		for i := range node.Len() {
			patternsOf(node.Index(i), into)
		}
	case reflect.Map:
		for entries := node.MapRange(); entries.Next(); {
			patternsOf(entries.Value(), into)
		}
	default:
	}
}

// wantEveryRoute fails unless the cases are exactly the routes, with the callers that OpenAPI states.
func (s *securedAPI) wantEveryRoute(cases map[string]routeCase) {
	routes := map[string]bool{}
	for _, mux := range []*http.ServeMux{s.handler.mux, s.handler.api.Load()} {
		patternsOf(reflect.ValueOf(mux).Elem().FieldByName("tree"), routes)
	}
	var document struct {
		Paths map[string]map[string]map[string]any
	}
	if err := json.Unmarshal([]byte(expect(s.t, s.operator, "GET /v1/openapi.json", http.StatusOK, "")), &document); err != nil {
		s.t.Fatal(err)
	}
	for path, methods := range document.Paths {
		for method, op := range methods {
			route := strings.ToUpper(method) + " " + path
			if routes[route] = true; op[callersKey] != string(cases[route].callers) {
				s.t.Errorf("%s is for %v, and its case says %q", route, op[callersKey], cases[route].callers)
			}
		}
	}
	for route := range routes {
		if _, found := cases[route]; !found {
			s.t.Errorf("%s has no case: add one that says who may call it, and how it can name another tenant", route)
		}
	}
	for route := range cases {
		if !routes[route] {
			s.t.Errorf("%s is not a route", route)
		}
	}
}

// furnishGlobex gives another tenant one of everything, and returns the ID of one of its tokens.
func (s *securedAPI) furnishGlobex() (token string) {
	s.must(`POST /v1/tenants {"name":"globex","policies":{"offload.store":"globex"}}`,
		`POST /v1/namespaces {"name":"globex/prod"}`, `POST /v1/namespaces {"name":"globex/`+secret+`"}`,
		`POST /v1/namespaces {"name":"globex/`+secret+`-old"}`, "DELETE /v1/namespaces/globex/"+secret+"-old?confirm=true",
		`POST /v1/tenants/globex/users/carol {"roles":{"prod":"admin"}}`, "POST /v1/tenants/globex/users/"+secret+" {}",
		`POST /v1/routes {"kind":"prefix","match":"`+secret+`","namespace":"globex/prod"}`)
	s.createTopics("globex/prod", "orders", secret)
	token, _ = s.token("globex/carol")
	return token
}

func (s *securedAPI) createTopics(namespace string, names ...string) {
	n, err := s.broker.Tenancy.Lookup(namespace)
	for _, name := range names {
		if err == nil {
			_, err = s.broker.Cluster.CreateTopic(s.t.Context(), cluster.TopicSpec{Namespace: n.ID, Name: name, Partitions: 1})
		}
	}
	if err != nil {
		s.t.Fatal(err)
	}
}

// records is everything in the metadata store that a request can change.
func (s *securedAPI) records() string {
	all, _, err := s.broker.Store.List(s.t.Context(), "")
	if err != nil {
		s.t.Fatal(err)
	}
	return fmt.Sprint(all)
}

var pathParameter = regexp.MustCompile(`\{[a-z]+\}`)

// aim fills in a route and a probe, sends them, and returns the status and the body.
func aim(t *testing.T, h http.Handler, line, tenant, token string) (int, string) {
	line = strings.NewReplacer("{tenant}", tenant, "{store}", tenant, "{token}", token, "{namespace}", "prod", "{topic}", "orders", "{user}", "carol", "{$}", "").Replace(line)
	if strings.HasPrefix(line, "/") {
		line = "GET " + line
	}
	w := httptest.NewRecorder()
	h.ServeHTTP(w, request(t, pathParameter.ReplaceAllString(line, "1")))
	body := w.Body.String()
	for _, hidden := range []string{secret, "globex", "public/default"} {
		if strings.Contains(body, hidden) && !strings.Contains(line, hidden) && !strings.Contains(line, "openapi") {
			t.Errorf("%s reveals %q: %.300s", line, hidden, body)
		}
	}
	return w.Code, strings.NewReplacer(tenant, "{tenant}", token, "{token}").Replace(body)
}

// aimAtOwnTenant checks what the refusal of a foreign tenant would hide: that the caller's rank counts,
// and that the answers about its own tenant have nothing of another's.
func aimAtOwnTenant(t *testing.T, h http.Handler, route string, entitled bool) {
	want := http.StatusForbidden
	if entitled {
		if want = http.StatusOK; !strings.HasPrefix(route, "GET") {
			return
		}
	}
	if status, body := aim(t, h, route, "acme", "none"); status != want {
		t.Errorf("%s on the caller's own tenant: got %d %.200s, want %d", route, status, body, want)
	}
}

func TestNoRouteReachesAnotherTenant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, cases := newSecuredAPI(t), routeCases()
		s.wantEveryRoute(cases)
		s.must(`POST /v1/tenants/acme/users/bob {"roles":{"prod":"admin"}}`, `POST /v1/tenants/acme/users/dave {"roles":{"prod":"produce,consume"}}`)
		s.must(`POST /v1/tenants/acme/users/erin {"roles":{"prod":"produce"}}`)
		s.must("POST /v1/tenants/acme/users/carol {}", `POST /v1/namespaces {"name":"acme/old"}`, "DELETE /v1/namespaces/acme/old?confirm=true")
		s.createTopics("acme/prod", "orders")
		token := s.furnishGlobex()
		intruders := map[callers]http.Handler{
			tenantAdmins: s.alice, namespaceAdmins: s.as("acme/bob"), consumers: s.as("acme/dave"), anyUser: s.as("acme/erin"), everyone: s.handler,
		}
		ranks := []callers{operators, tenantAdmins, namespaceAdmins, consumers, anyUser, everyone}
		before := s.records()

		for _, route := range slices.Sorted(maps.Keys(cases)) {
			for who, h := range intruders {
				entitled := slices.Index(ranks, who) <= slices.Index(ranks, cases[route].callers)
				if strings.Contains(route, "{tenant}") && who != everyone {
					aimAtOwnTenant(t, h, route, entitled)
				}
				for _, probe := range append([]string{""}, cases[route].probes...) {
					status, body := aim(t, h, route+probe, "globex", token)
					if other, otherBody := aim(t, h, route+probe, "nobody", strings.Repeat("z", len(token))); other != status || otherBody != body {
						t.Errorf("%s%s tells %s that the tenant exists:\n%d %s\n%d %s", route, probe, who, status, body, other, otherBody)
					}
					var want []int
					switch {
					case !entitled && who == everyone, cases[route].callers == otherClusters:
						want = []int{http.StatusUnauthorized}
					case !entitled, strings.Contains(route, "{tenant}"), strings.Contains(route, "{token}"):
						want = []int{http.StatusForbidden, http.StatusNotFound}
					case probe != "": // Any other status would mean that the probe is malformed.
						want = []int{http.StatusOK, http.StatusBadRequest, http.StatusForbidden, http.StatusNotFound}
					case strings.HasPrefix(route, "GET"):
						want = []int{http.StatusOK}
					}
					if want != nil && !slices.Contains(want, status) {
						t.Errorf("%s%s as one of %s: got %d %.200s, want one of %v", route, probe, who, status, body, want)
					}
				}
			}
		}
		if s.records() != before {
			t.Error("the walk changed the metadata")
		}
	})
}
