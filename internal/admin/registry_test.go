package admin

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/internal/partition/partitiontest"
	"github.com/terrace/terrace/internal/schemas"
)

func addSchemas(t *testing.T, h *Handler, b *partitiontest.Broker) {
	backend := *h.backend.Load()
	backend.Schemas = schemas.New(schemas.Options{
		Tenancy: b.Tenancy, Cluster: b.Cluster, Partitions: b.Partitions, Peers: b.Node.Server, Caller: b.Node.Caller,
	})
	t.Cleanup(backend.Schemas.Close)
	h.backend.Store(&backend)
}

func openRegistry(t *testing.T) *Handler {
	b := partitiontest.NewBroker(t)
	h := attached(backendOf(b))
	addSchemas(t, h, b)
	return h
}

// inScripts are the schemas that a script names, each as a string in JSON.
var inScripts = func() *strings.Replacer {
	var pairs []string
	for name, text := range map[string]string{
		"$A":      `{"type":"record","name":"R","fields":[{"name":"a","type":"int"}]}`,
		"$SPACED": `{ "type": "record", "name": "R", "fields": [ {"name": "a", "type": "int"} ] }`,
		"$B":      `{"type":"record","name":"R","fields":[{"name":"a","type":"int"},{"name":"b","type":"int","default":0}]}`,
		"$C":      `{"type":"record","name":"R","fields":[{"name":"a","type":"int"},{"name":"b","type":"int"}]}`,
		"$WIDE":   `{"type":"record","name":"R","fields":[{"name":"a","type":"long"}]}`,
		"$USER":   `{"type":"record","name":"U","fields":[{"name":"r","type":"R"}]}`,
		"$JSON":   `{"type":"object","title":"t"}`,
		"$NOSJ":   `{"title":"t","type":"object"}`,
		"$PROTO":  `syntax = "proto3"; message M { int32 a = 1; }`,
	} {
		quoted, _ := json.Marshal(text)
		pairs = append(pairs, name, `"schema":`+string(quoted))
	}
	return strings.NewReplacer(pairs...)
}()

// play sends lines of "METHOD /path body => reply" to /registry. A reply is an error code, or else
// the whole body, in which "..." stands for anything.
func play(t *testing.T, h http.Handler, script string) {
	t.Helper()
	for line := range strings.Lines(strings.TrimSpace(inScripts.Replace(script))) {
		sent, want, found := strings.Cut(strings.TrimSpace(line), " => ")
		if !found {
			continue
		}
		status := http.StatusOK
		if code, err := strconv.Atoi(want); err == nil && code >= http.StatusBadRequest {
			status, want = schemas.Code(code).Status(), fmt.Sprintf(`{"error_code":%d,"message":"..."}`, code)
		}
		w := httptest.NewRecorder()
		h.ServeHTTP(w, request(t, strings.Replace(sent, " /", " /registry/", 1)))
		pattern := "(?s)^" + strings.ReplaceAll(regexp.QuoteMeta(want), `\.\.\.`, ".*") + "$"
		if w.Code != status || !regexp.MustCompile(pattern).Match(w.Body.Bytes()) || w.Header().Get("Content-Type") != registryTypes[0] {
			t.Errorf("%.200s: got %d %.400s, want %s", sent, w.Code, w.Body, want)
		}
	}
}

func TestRegistrySubjectsVersionsAndIDs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := openRegistry(t)
		play(t, h, `
			GET / => {}
			GET /subjects/ => []
			GET /schemas => []
			GET /schemas/types => ["JSON","PROTOBUF","AVRO"]
			GET /contexts => ["."]
			GET /associations/resources/-/orders => 404
			POST /subjects/s {$A} => 40401
			POST /subjects/s/versions {$A} => {"version":1,"id":1,"guid":"..."}
			POST /subjects/s/versions {$SPACED,"schemaType":"AVRO","references":null,"id":-1} => {"version":1,"id":1,...}
			POST /public/default/subjects/a%2Fb.proto/versions {$PROTO,"schemaType":"PROTOBUF"} => {"version":1,"id":2,...}
			POST /subjects/t/versions {$A} => {"version":1,"id":1,...}
			POST /subjects/s/versions {$B,"version":3} => 42201
			POST /subjects/:.:s/versions {$B,"version":2} => {"version":2,"id":3,...}
			POST /subjects/:.other:s/versions {$A} => 42208
			POST /subjects/a%00/versions {$A} => 42208
			POST /subjects/s/versions {"schema":"{"} => 42201
			POST /subjects/s/versions {"schema":{"type":"int"}} => 42201
			POST /subjects/s/versions {} => 42201
			POST /subjects/s/versions {$A,"schemaType":"XML"} => 42201
			POST /subjects/s/versions nonsense => 400

			GET /subjects => ["a/b.proto","s","t"]
			GET /subjects?offset=1&limit=1 => ["s"]
			GET /subjects?offset=9&limit=-1 => []
			GET /subjects?limit=x => 400
			GET /subjects?subjectPrefix=:*:a => ["a/b.proto"]
			GET /subjects/s/versions => [1,2]
			GET /subjects/s/versions/latest => {"subject":"s","version":2,"id":3,"guid":"...",$B}
			GET /subjects/s/versions/-1 => ..."version":2...
			GET /subjects/s/versions/1/schema => {"type":"record","name":"R","fields":[{"name":"a","type":"int"}]}
			GET /subjects/s/versions/3 => 40402
			GET /subjects/s/versions/0 => 42202
			GET /subjects/x/versions/1 => 40401
			GET /subjects/x/versions => 40401
			POST /subjects/s {$SPACED} => {"subject":"s","version":1,"id":1,"guid":"...",$A}
			POST /subjects/t {$B} => 40403
			GET /schemas/ids/1?fetchMaxId=true => {"id":1,"guid":"...",$A,"maxId":3}
			GET /schemas/ids/2 => ..."schemaType":"PROTOBUF","schema":"syntax...
			GET /schemas/ids/2/schema?format=serialized => C...
			GET /schemas/ids/4 => 40403
			GET /schemas/ids/1/subjects => ["s","t"]
			GET /schemas/ids/1/versions => [{"subject":"s","version":1},{"subject":"t","version":1}]
			GET /schemas/guids/x => 40403
			GET /schemas?subjectPrefix=s&latestOnly=true => [{"subject":"s","version":2,"id":3,"guid":"...",$B}]
			GET /schemas?offset=2 => [{"subject":"s","version":2,...},{"subject":"t",...}]

			POST /subjects/j/versions?normalize=True {$JSON,"schemaType":"JSON"} => ..."id":4,...
			POST /subjects/j?normalize=true {$NOSJ,"schemaType":"JSON"} => ..."id":4,...
			POST /subjects/k/versions {$JSON,"schemaType":"JSON"} => ..."id":5,...
			PUT /config {"normalize":true} => {"normalize":true}
			POST /subjects/l/versions {$JSON,"schemaType":"JSON"} => ..."id":4,...

			POST /subjects/m/versions {$A,"metadata":{"tags":null,"properties":{"major":"1"}}} => ..."id":6,..."metadata":{"properties":{"major":"1"}},...
			POST /subjects/m/versions {$B} => ..."version":2,..."metadata":{"properties":{"major":"1"}},...
			POST /subjects/m {$B} => ..."version":2,...
			POST /subjects/m/versions {"metadata":{"properties":{"major":"2"}}} => ..."version":3,...
			GET /subjects/m/metadata?key=major&value=1 => ..."version":2,...
			GET /subjects/m/metadata?key=major&value=3 => 40403
			PUT /config/m {"compatibilityGroup":"major"} => {"compatibilityGroup":"major"}
			POST /subjects/m/versions {"schema":"\"int\""} => 409
			POST /subjects/m/versions {"schema":"\"int\"","metadata":{"properties":{"major":"3"}}} => ..."version":4,...
			PUT /config/short {"alias":"s"} => {"alias":"s"}
			GET /subjects/short/versions/1 => {"subject":"s",...}
		`)
		var first schemas.Registered
		if err := json.Unmarshal([]byte(expect(t, h, "GET /registry/schemas/ids/1", http.StatusOK, "")), &first); err != nil {
			t.Fatal(err)
		}
		play(t, h, fmt.Sprintf("GET /schemas/guids/%s => ...$A}\nGET /schemas/guids/%[1]s/ids => [{\"context\":\".\",\"id\":1}]", first.GUID))
		play(t, h, "POST /subjects/t \ufeff{$A}\r => ...")
		play(t, h, `POST /subjects/s/versions {"schema":"`+strings.Repeat("x", maxRegistryBodyBytes)+`"} => 42209`)
		play(t, h, `POST /subjects/s/versions {$A,"metadata":{"x":"`+strings.Repeat("x", 64<<10)+`"}} => 42209`)
	})
}

func TestRegistryCompatibilityAndConfig(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		play(t, openRegistry(t), `
			GET /config => {"compatibilityLevel":"BACKWARD"}
			GET /config/s => 40408
			DELETE /config/s => 40401
			POST /compatibility/subjects/s/versions/latest {$A} => {"is_compatible":true}
			POST /compatibility/subjects/s/versions/1 {$A} => 40402
			POST /subjects/s/versions {$A} => ...
			POST /subjects/s/versions {$C} => 409
			POST /subjects/s/versions {$PROTO,"schemaType":"PROTOBUF"} => 409
			POST /subjects/s/versions {$B} => ...
			POST /compatibility/subjects/s/versions {$C} => {"is_compatible":true}
			POST /compatibility/subjects/s/versions/1 {$C} => {"is_compatible":false}
			POST /compatibility/subjects/s/versions/2?verbose=true {$C} => {"is_compatible":true,"messages":[]}
			POST /compatibility/subjects/s/versions/2 {"schema":"{"} => 42201
			POST /compatibility/subjects/s/versions/2?verbose=true {"schema":"{"} => {"is_compatible":false,"messages":["invalid schema..."]}
			PUT /config {"compatibility":"backward_transitive"} => {"compatibility":"BACKWARD_TRANSITIVE"}
			POST /compatibility/subjects/s/versions?verbose=true {$C} => {"is_compatible":false,"messages":["the new schema cannot read the data of version 1: ..."]}
			POST /subjects/s/versions {$C} => 409
			POST /compatibility/subjects/s/versions {$WIDE} => {"is_compatible":true}
			GET /config/s?defaultToGlobal=true => {"compatibilityLevel":"BACKWARD_TRANSITIVE"}
			PUT /config/s {"compatibility":"FORWARD"} => {"compatibility":"FORWARD"}
			POST /compatibility/subjects/s/versions?verbose=true {$WIDE} => {"is_compatible":false,"messages":["version 2 cannot read..."]}
			POST /compatibility/subjects/s/versions/1 {$C} => {"is_compatible":true}
			PUT /config/s {"compatibility":"FULL"} => ...
			POST /compatibility/subjects/s/versions {$WIDE} => {"is_compatible":false}
			POST /compatibility/subjects/s/versions {$C} => {"is_compatible":true}
			PUT /config/s {"compatibilityLevel":"FULL_TRANSITIVE"} => {"compatibility":"FULL_TRANSITIVE"}
			POST /compatibility/subjects/s/versions {$C} => {"is_compatible":false}
			DELETE /subjects/s/versions/1 => 1
			POST /compatibility/subjects/s/versions {$C} => {"is_compatible":true}
			PUT /config/s {"compatibility":"NONE"} => ...
			POST /subjects/s/versions {$PROTO,"schemaType":"PROTOBUF"} => ..."version":3,...
			PUT /config/s {"compatibility":"SIDEWAYS"} => 42203
			PUT /config/s {} => 42203
			PUT /config/s {"overrideMetadata":{"properties":{"a":"b"}}} => 42205
			DELETE /config/s => {"compatibilityLevel":"NONE"}
			DELETE /config => {"compatibilityLevel":"BACKWARD_TRANSITIVE"}
			GET /config/s?defaultToGlobal=true => {"compatibilityLevel":"BACKWARD"}
		`)
	})
}

func TestRegistryReferencesDeletesAndModes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		play(t, openRegistry(t), `
			POST /subjects/u/versions {$USER,"references":[{"name":"R","subject":"s","version":1}]} => 42201
			POST /subjects/s/versions {$A} => ...
			POST /subjects/u/versions {$USER,"references":[{"name":"R","subject":"s","version":-1}]} => ..."id":2,...
			POST /subjects/s/versions {$B} => ...
			GET /schemas/ids/2 => ..."references":[{"name":"R","subject":"s","version":1}],...
			GET /subjects/s/versions/1/referencedby => [2]
			GET /subjects/s/versions/latest/referencedby => []
			DELETE /subjects/s => 42206
			DELETE /subjects/s/versions/1 => 42206
			DELETE /subjects/s/versions/2?permanent=true => 40407
			DELETE /subjects/s/versions/latest => 2
			DELETE /subjects/s/versions/2 => 40406
			DELETE /subjects/s/versions/3 => 40402
			GET /subjects/s/versions/2 => 40402
			GET /subjects/s/versions/2?deleted=true => ..."deleted":true}
			GET /subjects/s/versions?deleted=true&deletedAsNegative=true => [1,-2]
			GET /subjects/s/versions?deletedOnly=true => [2]
			POST /subjects/s {$B} => 40403
			POST /subjects/s?deleted=true {$B} => ..."version":2,...
			GET /schemas/ids/3 => ...$B}
			GET /schemas/ids/3/subjects => []
			POST /subjects/s/versions {$B} => {"version":3,"id":3,...}
			GET /subjects/s/versions?deleted=true => [1,3]
			DELETE /subjects/u?permanent=true => 40405
			DELETE /subjects/u => [1]
			DELETE /subjects/u => 40404
			GET /subjects => ["s"]
			GET /subjects?deleted=true => ["s","u"]
			GET /subjects?deleted_only=True => ["u"]
			PUT /config/s {"compatibility":"FULL"} => ...
			DELETE /subjects/s => [1,3]
			POST /subjects/v/versions {$USER,"references":[{"name":"R","subject":"s","version":1}]} => 42201
			DELETE /subjects/s?permanent=true => 42206
			DELETE /subjects/u/versions/1?permanent=true => 1
			DELETE /subjects/s?permanent=true => [1,3]
			DELETE /subjects/s?permanent=true => 40401
			GET /schemas/ids/1 => 40403
			GET /config/s => 40408

			POST /subjects/s/versions {$A} => {"version":1,"id":4,...}
			GET /mode => {"mode":"READWRITE"}
			GET /mode/s => 40409
			PUT /mode {"mode":"SOMETIMES"} => 42204
			PUT /mode {"mode":"readonly"} => {"mode":"READONLY"}
			GET /mode/s?defaultToGlobal=true => {"mode":"READONLY"}
			POST /subjects/s/versions {$A} => ..."id":4,...
			POST /subjects/s/versions {$B} => 42205
			DELETE /subjects/s => 42205
			PUT /config {"compatibility":"NONE"} => 42205
			PUT /mode/s {"mode":"READWRITE"} => ...
			POST /subjects/s/versions {$B} => ..."id":5,...
			PUT /mode {"mode":"READONLY_OVERRIDE"} => ...
			DELETE /subjects/s => 42205
			DELETE /mode => {"mode":"READONLY_OVERRIDE"}
			DELETE /mode/s => {"mode":"READWRITE"}
			DELETE /mode/s => 40401

			POST /subjects/i/versions {$C,"id":100} => 42205
			POST /subjects/s/versions {$A,"id":100} => 42207
			PUT /mode {"mode":"IMPORT"} => 42205
			PUT /mode/i {"mode":"IMPORT"} => ...
			POST /subjects/i/versions {$C} => 42205
			POST /subjects/i/versions {$C,"id":4} => 42205
			POST /subjects/i/versions {$C,"id":100,"version":7} => {"version":7,"id":100,...}
			POST /subjects/i/versions {$C,"id":100,"version":7} => {"version":7,"id":100,...}
			POST /subjects/i/versions {$A,"id":50,"version":7} => 42205
			POST /subjects/i/versions {$A,"id":50,"version":2} => {"version":2,"id":50,...}
			POST /subjects/i/versions {"schema":"\"int\"","id":51} => {"version":8,"id":51,...}
			POST /subjects/s/versions {$WIDE} => ..."id":101,...
			DELETE /subjects/s => [1,2,3]
			PUT /mode/s {"mode":"IMPORT"} => ...
			GET /subjects?deleted=true => ["i"]
			PUT /mode?force=true {"mode":"IMPORT"} => ...
			POST /subjects/z/versions {$WIDE,"id":1073741823} => ...
			DELETE /mode => ...
			POST /subjects/z/versions {$B} => 409
			POST /subjects/y/versions {$B} => 42205
		`)
	})
}

func TestRegistryContentTypesAndTheGuard(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := openRegistry(t)
		for _, c := range []struct {
			header, value string
			status        int
			want          string
		}{
			{"Content-Type", "application/vnd.schemaregistry.v1+json; charset=utf-8", http.StatusOK, registryTypes[0]},
			{"Content-Type", "application/octet-stream", http.StatusOK, registryTypes[0]},
			{"Accept", "text/html, Application/JSON;q=0.9", http.StatusOK, "application/json"},
			{"Accept", "*/*", http.StatusOK, registryTypes[0]},
			{"Accept", "text/html", http.StatusNotAcceptable, `"error_code":406`},
			{"Content-Type", "application/xml", http.StatusUnsupportedMediaType, `"error_code":415`},
			{"Content-Type", "text/plain", http.StatusUnsupportedMediaType, `"error_code":415`},
			{"Origin", "https://site.test", http.StatusForbidden, `"error_code":40301`},
		} {
			r, w := request(t, inScripts.Replace("POST /registry/subjects/s/versions {$A}")), httptest.NewRecorder()
			r.Header.Set(c.header, c.value)
			if h.ServeHTTP(w, r); w.Code != c.status || !strings.Contains(w.Header().Get("Content-Type")+w.Body.String(), c.want) {
				t.Errorf("%s: %s: got %d %v %s", c.header, c.value, w.Code, w.Header(), w.Body)
			}
		}
		// A tenant may have the name of a route.
		expect(t, h, `POST /v1/tenants {"name":"subjects"}`, http.StatusOK, "")
		expect(t, h, `POST /v1/namespaces {"name":"subjects/s"}`, http.StatusOK, "")
		play(t, h, "GET /subjects/s/subjects => []\nGET /subjects/s/versions => [1]\nGET /subjects/none/subjects => 404")
	})
}

func (s *securedAPI) byPassword(user, password string) http.Handler {
	return s.withHeader("Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password)))
}

func TestRegistryLogins(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSecuredAPI(t)
		addSchemas(t, s.handler, s.broker)
		s.must(`POST /v1/namespaces {"name":"acme/test"}`,
			`POST /v1/tenants/acme/users/bob {"roles":{"prod":"produce","test":"consume"},"home":"prod","password":"a:secret"}`)
		s.audited()
		play(t, s.byPassword("acme/bob", "a:secret"), `
			POST /subjects/s/versions {$A} => ..."id":1,...
			POST /subjects/s/versions {$B,"id":9} => 40301`)
		if lines := s.audited(); !regexp.MustCompile(`^change acme/bob .* registered schema 1 .*\nrefusal acme/bob .*role admin.*\n$`).MatchString(lines) {
			t.Errorf("the audit log has %s", lines)
		}
		play(t, s.byPassword("bob", "a:secret"), `GET /ACME/prod/subjects => ["s"]`)
		play(t, s.as("acme/test/bob"), "GET /subjects => []\nGET /acme/prod/subjects => 404")
		play(t, s.alice, "GET /subjects => 404\nGET /acme/prod/subjects => [\"s\"]")
		play(t, s.operator, "GET /subjects => []\nGET /acme/prod/subjects => [\"s\"]")
		play(t, s.handler, "GET /subjects => 40101")
		expect(t, s.byPassword("acme/bob", "a:secret"), "GET /v1/whoami", http.StatusUnauthorized, "")

		s.audited()
		began := time.Now()
		play(t, s.byPassword("acme/bob", "guess"), "GET /subjects => 40101")
		if lines := s.audited(); time.Since(began) == 0 || !strings.Contains(lines, "wrong password") {
			t.Errorf("a wrong password took %v, and the audit log has %s", time.Since(began), lines)
		}

		s.handler.options.LoginRequired = false
		play(t, s.as("acme/bob"), `GET /subjects => ["s"]`)
		play(t, s.handler, "GET /subjects => []")
	})
}

func TestNoRegistryRouteReachesAnotherTenant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSecuredAPI(t)
		addSchemas(t, s.handler, s.broker)
		s.furnishGlobex()
		s.must(`POST /v1/namespaces {"name":"acme/other"}`)
		const theirs = `{"schema":"{\"type\":\"fixed\",\"name\":\"` + secret + `\",\"size\":1}"}`
		for _, namespace := range []string{"globex/prod", "acme/other", "public/default"} {
			s.must("POST /registry/"+namespace+"/subjects/1/versions "+theirs, "POST /registry/"+namespace+"/subjects/"+secret+"/versions "+theirs)
		}
		const everything = "GET /registry/globex/prod/schemas?deleted=true"
		before := expect(t, s.operator, everything, http.StatusOK, secret)

		routes := map[string]bool{}
		for _, mux := range []*http.ServeMux{s.handler.registry.own, s.handler.registry.named} {
			patternsOf(reflect.ValueOf(mux).Elem().FieldByName("tree"), routes)
		}
		if delete(routes, "/"); len(routes) != 2*len(registryRoutes()) {
			t.Errorf("the walk has %d routes", len(routes))
		}
		for _, role := range []string{"member", "consume", "produce", "admin"} {
			s.must(fmt.Sprintf(`POST /v1/tenants/acme/users/%s {"roles":{"prod":%[1]q}}`, role))
			h := s.as("acme/" + role)
			for route := range routes {
				reads := strings.HasPrefix(route, "GET") || strings.HasSuffix(route, "/subjects/{subject}") && strings.HasPrefix(route, "POST") ||
					strings.Contains(route, "/compatibility/")
				entitled := reads || role == "admin" || role == "produce" && strings.HasPrefix(route, "POST")
				if status, body := aim(t, h, route+" {}", "acme", "none"); entitled == (status == http.StatusForbidden) || status >= http.StatusInternalServerError {
					t.Errorf("%s as %s: got %d %s", route, role, status, body)
				}
				if status, _ := aim(t, s.handler, route, "globex", "none"); status != http.StatusUnauthorized {
					t.Errorf("%s without a login: got %d", route, status)
				}
				if !strings.Contains(route, "{tenant}") || role != "admin" {
					continue
				}
				within := func(namespace string) string { return strings.Replace(route, "{namespace}", namespace, 1) }
				for _, c := range []struct {
					who                http.Handler
					line, tenant, like string
					likeTenant         string
				}{{h, route, "globex", route, "nobody"}, {s.alice, route, "globex", route, "nobody"}, {h, within("other"), "acme", within("absent"), "acme"}} {
					status, body := aim(t, c.who, c.line+" {}", c.tenant, "none")
					if other, otherBody := aim(t, c.who, c.like+" {}", c.likeTenant, "none"); status != http.StatusNotFound || other != status || otherBody != body {
						t.Errorf("%s tells that the namespace exists:\n%d %s\n%d %s", c.line, status, body, other, otherBody)
					}
				}
			}
		}
		expect(t, s.operator, everything, http.StatusOK, before)
	})
}
