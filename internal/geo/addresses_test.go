package geo

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/access"
)

var tenantAdmin = &access.Identity{Tenant: "acme", Name: "alice", TenantAdmin: true}

func TestAFailureEndsBeforeItsFirstAddress(t *testing.T) {
	for _, c := range []struct{ shown, withheld string }{
		{"no answer from ", "https://us.example:9680: x509: certificate is valid for lb.example"},
		{"", "http://us.example answered 403 Forbidden"},
		{"reading the reply of cluster us: ", "read tcp 10.0.0.1:40000->10.9.0.1:9680: connection reset by peer"},
		{"cluster us says: ", "dial tcp: lookup node2: no such host"},
		{"cluster us says: calling ", "node2.internal:3181: no answer"},
		{"bookie ", "[fd00::2]:3181 is away"},
		{"no route to ", "10.9.0.1"},
		{"topic orders.v1, partition 0: namespace acme/prod has reached its quota.storage, with 2.0 MiB of 2.0 MiB: delete records", ""},
		{errNotShared.Error(), ""},
	} {
		text, want := c.shown+c.withheld, c.shown
		if c.withheld != "" {
			want += detailsWithheld
		}
		if got := textFor(tenantAdmin, text); got != want || textFor(nil, text) != text {
			t.Errorf("a tenant admin is shown %q, want %q; the operator %q", got, want, textFor(nil, text))
		}
	}
}

func TestOnlyTheOperatorLearnsWhereARemoteIs(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		a, b := w.found("a", 1, "a,b"), w.found("b", 1, "a,b")
		a.create("geo.clusters=a,b")
		w.must(errors.Join(a.createTopic("orders", 1, ""), a.write("orders", 0, "1")))
		b.awaitRecords("orders", 0, "1")
		a.isolate(true)
		a.awaitLink(b, Unreachable)
		a.await("the stream's failure", func() any { return strings.Contains(a.linkTo(b).Outgoing.Problem, "http://") }, true)

		for _, caller := range []*access.Identity{nil, tenantAdmin} {
			_, refusal := b.geo().Promote(t.Context(), caller, b.prod().ID, false)
			if !errors.Is(refusal, tenancy.ErrConflict) || !strings.Contains(refusal.Error(), "--force") {
				t.Fatalf("a switch without the primary: %v", refusal)
			}
			status, err := json.Marshal(a.geo().Status(t.Context(), caller, []*tenancy.Namespace{a.prod()}))
			w.must(err)
			for _, text := range []string{refusal.Error(), string(status), a.geo().Announce(t.Context(), caller, a.prod())[0]} {
				if named := strings.Contains(text, ":9680") || strings.Contains(text, "nobody"); named != caller.IsOperator() {
					t.Errorf("%s is shown %s", caller, text)
				}
			}
		}
	})
}
