package geo

import (
	"bytes"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/terrace/terrace/compat-tests/harness"
)

// sentTo returns every byte that a cluster has got from the others, whoever dialled.
func (w *world) sentTo(r harness.Region) (all []byte) {
	for pair, proxies := range w.links {
		for _, proxy := range proxies {
			switch requests, replies := proxy.Recorded(); r.Name {
			case pair[0]:
				all = append(all, replies...)
			case pair[1]:
				all = append(all, requests...)
			}
		}
	}
	return all
}

// thirdClusterGetsNothing limits one namespace by its tenant, and one by its own list. The operator of c wants both.
func (w *world) thirdClusterGetsNothing(t *testing.T) {
	w.a.Admin(t, "tenant", "create", "bank", "geo.allowed-clusters=a,b")
	w.b.Admin(t, "tenant", "create", "bank", "geo.allowed-clusters=a,b")
	w.c.Admin(t, "tenant", "create", "bank", "geo.allowed-clusters=a,b,c")
	for namespace, mode := range map[string]string{"bank/vault": "active-passive", "acme/vault": "active-active"} {
		t.Run(mode, func(t *testing.T) { w.keepsFromC(t, namespace, mode) })
	}
	refused(t, w.a, "geo.allowed-clusters", "namespace", "set", "--yes", "bank/vault", "geo.clusters=a,b,c")
}

func (w *world) keepsFromC(t *testing.T, namespace, mode string) {
	tenant, _, _ := strings.Cut(namespace, "/")
	group, field := "auditors-of-"+tenant, "iban_in_"+tenant
	o := newTopic(t, w.a, namespace, "deposits-of-"+tenant, "geo.clusters=a,b", "geo.mode="+mode)
	wanting := []string{"namespace", "create", namespace, "geo.clusters=a,b,c", "geo.mode=" + mode}
	if mode == "active-passive" {
		wanting = append(wanting, "geo.primary=a")
	}
	w.c.Admin(t, wanting...)

	values, ids := o.produce(w.a, 10), schemaIDs{}
	ids.register(t, w.a, namespace, "deposits-value", field)
	var commits kadm.Offsets
	for index := range int32(partitions) {
		commits.AddOffset(o.name, index, 10, -1)
	}
	harness.Check(t, "committing", kadm.NewClient(o.client(w.a)).CommitAllOffsets(t.Context(), group, commits))
	o.awaitEnds(10, w.b)
	o.awaitCommits(w.b, group, 10)
	ids.await(t, namespace, w.b)
	w.c.AwaitGeoStatus(t, namespace, "both to refuse c", func(s harness.GeoStatus) bool {
		return len(s.Remotes) == 2 && s.Remotes[0].State == "refused" && s.Remotes[1].State == "refused"
	})
	if mode == "active-passive" {
		refused(t, w.c, "does not share", "geo", "promote", namespace)
	}

	toB := w.sentTo(w.b)
	lineage := regexp.MustCompile(`lineage=([-0-9a-f]{36})&namespace=` + url.QueryEscape(namespace)).FindSubmatch(toB)
	if lineage == nil {
		t.Fatalf("a never opened a stream to b for %s", namespace)
	}
	askAsC(t, w.a, namespace, string(lineage[1]), "b")
	askAsC(t, w.b, namespace, string(lineage[1]), "a")

	toC := w.sentTo(w.c)
	for _, secret := range []string{namespace, string(lineage[1]), o.name, values[0], group, field} {
		if inB, inC := bytes.Contains(toB, []byte(secret)), bytes.Contains(toC, []byte(secret)); !inB || inC {
			t.Errorf("%q was sent to b: %t, and to c: %t", secret, inB, inC)
		}
	}
	if topics, err := kadm.NewClient(o.client(w.c)).ListTopics(t.Context()); err != nil || len(topics) > 0 {
		t.Errorf("c has the topics %v: %v", topics.Names(), err)
	}
}

// askAsC makes the calls of a cluster c that knows all that the peer does. It must not learn even that the namespace exists.
func askAsC(t *testing.T, r harness.Region, namespace, lineage, peer string) {
	t.Helper()
	call := func(caller, name, namespace string) (int, string) {
		route, header := r.Nodes[0].URL()+"/geo/v1/"+name, http.Header{"Terrace-Cluster": {caller}}
		if name == "records" {
			header["Connection"], header["Upgrade"] = []string{"Upgrade"}, []string{"terrace-geo/1"}
			return ask(t, http.DefaultClient, http.MethodGet, fmt.Sprintf("%s?namespace=%s&lineage=%s&broker=1", route, namespace, lineage), "", header)
		}
		return ask(t, http.DefaultClient, http.MethodPost, route, fmt.Sprintf(`{"namespace":%q,"lineage":%q}`, namespace, lineage), header)
	}
	for _, name := range []string{"catalogue", "offsets", "handover", "records"} {
		status, reply := call("c", name, namespace)
		if _, absent := call("c", name, "nobody/nothing"); status != http.StatusForbidden || reply != absent {
			t.Errorf("%s answers c's call for %s with %d %s, want 403 %s", r.Name, name, status, reply, absent)
		}
	}
	if _, reply := call("c", "backlog", namespace); strings.Contains(reply, namespace) {
		t.Errorf("%s tells c its backlogs: %s", r.Name, reply)
	}
	for name, want := range map[string]int{"offsets": http.StatusOK, "records": http.StatusSwitchingProtocols} {
		if status, reply := call(peer, name, namespace); status != want {
			t.Errorf("%s answers the same call for %s from %s with %d %s", r.Name, name, peer, status, reply)
		}
	}
}

func (w *world) storeElsewhereIsRefused(t *testing.T) {
	store := func(verb, name, region string) []string {
		return []string{"store", verb, name, "--geo-region", region}
	}
	for name, region := range map[string]string{"near": "b", "far": "c"} {
		w.a.Admin(t, slices.Concat(store("create", name, region), []string{"--url", "file://" + harness.TempDir(t)})...)
	}
	w.a.Admin(t, "tenant", "create", "clinic", "geo.allowed-clusters=a,b")
	w.a.Admin(t, "namespace", "create", "clinic/prod", "offload.store=near")
	refused(t, w.a, "region c", "namespace", "set", "--yes", "clinic/prod", "offload.store=far")
	refused(t, w.a, "region c", "namespace", "create", "clinic/other", "offload.store=far")
	refused(t, w.a, "region b", "tenant", "set", "--yes", "clinic", "geo.allowed-clusters=a")
	w.a.Admin(t, "namespace", "set", "--yes", "clinic/prod", "offload.store=none")
}
