package geo

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/terrace/terrace/compat-tests/harness"
)

// TestSecuredLink links two clusters that each have an authority of their own.
func TestSecuredLink(t *testing.T) {
	secured := func(name string, roles ...string) harness.Region {
		r := harness.NewRegion(name, harness.NewTerrace(t, harness.Layout{Roles: roles, Secure: true}))
		r.Start(t)
		r.Admin(t, "tenant", "create", "acme", "geo.allowed-clusters=a,b")
		return r
	}
	a, b := secured("a", ""), secured("b", "bookie,meta", "broker") // The node of b that a calls is no broker.
	link := func(from, to harness.Region, url string, certs *harness.Certs, want string) {
		t.Helper()
		from.Admin(t, "geo", "remote", "add", to.Name, "--url", url, "--ca", certs.CAFile())
		var remotes []struct{ State, Error string }
		harness.Check(t, "reading the remotes", json.Unmarshal([]byte(from.Admin(t, "geo", "remote", "list", "--output", "json")), &remotes))
		if len(remotes) != 1 || remotes[0].State != want {
			t.Fatalf("%s lists the remotes %+v, want one that is %s", from.Name, remotes, want)
		}
	}
	refused(t, a, "--ca", "geo", "remote", "add", "b", "--url", "http://"+b.Nodes[0].HTTPAddr)
	link(a, b, b.Nodes[0].URL(), b.Certs, "unauthorized")
	link(b, a, a.Nodes[0].URL(), harness.NewCerts(t), "unreachable") // The wrong authority, for a's certificate and for its passes.
	link(a, b, b.Nodes[0].URL(), b.Certs, "unauthorized")
	link(b, a, a.Nodes[0].URL(), a.Certs, "ok")
	pass := passOf(t, a, b)
	proxy := harness.StartProxy(t, b.Nodes[0].HTTPAddr, harness.ProxyOptions{Record: true})
	link(a, b, "https://"+proxy.Addr, b.Certs, "ok")

	o := newTopic(t, a, "acme/prod", "orders", "geo.clusters=a,b")
	values := o.produce(a, 10)
	o.awaitEnds(10, b)
	if sent, _ := proxy.Recorded(); len(sent) < len(strings.Join(values, "")) || strings.Contains(string(sent), o.namespace) {
		t.Errorf("the link carried %d bytes, which are too few or are in the clear", len(sent))
	}
	b.Admin(t, "geo", "promote", o.namespace)
	o.produce(b, 10)
	o.awaitEnds(20, a)

	producerCarriesOn(t, a, b)
	opensReplicationAlone(t, b, pass)

	refused(t, a, "--force", "geo", "remote", "remove", "b")
	a.Admin(t, "geo", "remote", "remove", "b", "--force")
	if listed := a.Admin(t, "geo", "remote", "list", "--output", "json"); strings.TrimSpace(listed) != "[]" {
		t.Errorf("after its removal, a lists %s", listed)
	}
}

// passOf returns the credential that one cluster shows another, by standing in for that one with its node's certificate.
func passOf(t *testing.T, from, to harness.Region) string {
	passes := make(chan string, 1)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case passes <- r.Header.Get("Authorization"):
		default:
		}
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	server.TLS = to.Certs.TLS(t, to.Certs.NodeDir(t, 1))
	server.StartTLS()
	defer server.Close()
	from.Admin(t, "geo", "remote", "add", to.Name, "--url", server.URL, "--ca", to.Certs.CAFile())
	select {
	case pass := <-passes:
		return pass
	case <-time.After(harness.Patience):
		t.Fatalf("%s never called", from.Name)
		return ""
	}
}

// opensReplicationAlone shows a's pass at a few routes only, since each failed login delays the next.
func opensReplicationAlone(t *testing.T, r harness.Region, pass string) {
	root, anonymous, operator := r.Nodes[0].URL(), r.Certs.HTTPClient(t, ""), r.Certs.HTTPClient(t, r.Certs.OperatorDir())
	withPass := http.Header{"Authorization": {pass}, "Terrace-Cluster": {"a"}, "Content-Type": {"application/json"}}
	if status, reply := ask(t, anonymous, http.MethodPost, root+"/geo/v1/hello", "{}", withPass); status != http.StatusOK {
		t.Fatalf("the pass does not open replication: %d %s", status, reply)
	}
	for name, client := range map[string]*http.Client{"nobody": anonymous, "the operator": operator} {
		if status, _ := ask(t, client, http.MethodPost, root+"/geo/v1/hello", "{}", http.Header{"Terrace-Cluster": {"a"}}); status != http.StatusUnauthorized {
			t.Errorf("without a pass, %s gets %d from replication", name, status)
		}
	}

	for _, route := range []string{"GET /v1/tenants", "GET /v1/geo/remotes", "POST /v1/namespaces/acme/prod/geo/promote", "GET /registry/acme/prod/subjects"} {
		method, path, _ := strings.Cut(route, " ")
		if status, reply := ask(t, operator, method, root+path, "{}", http.Header{"Content-Type": {"application/json"}}); status != http.StatusOK {
			t.Errorf("for the operator, %s gives %d %s", route, status, reply)
		}
		if status, reply := ask(t, anonymous, method, root+path, "{}", withPass); status != http.StatusUnauthorized {
			t.Errorf("with the pass, %s gives %d %s", route, status, reply)
		}
	}
}
