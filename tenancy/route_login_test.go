package tenancy

import (
	"strings"
	"testing"
)

// loginOf has roles in acme/prod and acme/test, and is at home in the first.
func loginOf(t *testing.T, r *Registry, namespace string) Login {
	return Login{
		User: "acme/alice", Tenant: "acme", Namespace: namespace, Home: lookup(t, r, "acme/prod").ID,
		HasRole: func(n *Namespace) bool { return n.Name != "secret" },
	}
}

func outcomeOf(d Decision) string {
	if d.Refusal != nil {
		return "refused: " + d.Refusal.Error()
	}
	return d.Namespace.String() + " by " + d.By()
}

func TestRoutingWithALogin(t *testing.T) {
	r := openAcme(t)
	create(t, r, "acme/secret")
	for _, rule := range []Rule{
		{RuleListener, "tests", "acme/test"}, {RuleListener, "public", "public/default"},
		{RulePrefix, "check-", "acme/test"}, {RulePrefix, "spy-", "acme/secret"},
	} {
		must(t, r.AddRule(t.Context(), rule))
	}
	for _, c := range []struct{ listener, clientID, named, want string }{
		{"", "rdkafka", "", "acme/prod by login"},
		{"", "rdkafka", "test", "acme/test by login"},
		{"", "ACME/Test/app", "", "acme/test by client ID"},
		{"", "acme/test/app", "test", "acme/test by login"},
		{"", "check-1", "", "acme/test by prefix"},
		{"", "check-1", "prod", "acme/prod by login"},
		{"tests", "rdkafka", "", "acme/test by listener"},
		{"", "acme/test/app", "prod", "but the login is for acme/prod"},
		{"", "public/default/app", "", "but the login is for acme"},
		{"tests", "rdkafka", "prod", "does not serve"},
		{"public", "rdkafka", "", "does not serve"},
		{"tests", "acme/prod/app", "", "is bound to another"},
		{"", "acme/prod", "", "the second slash is required"},
		{"", "acme/secret/app", "", "has no role in namespace acme/secret, or there is no such"},
		{"", "spy-1", "", "has no role in namespace acme/secret, or there is no such"},
		{"", "rdkafka", "absent", "has no role in namespace acme/absent, or there is no such"},
	} {
		if got := outcomeOf(r.ExplainLogin(c.listener, c.clientID, loginOf(t, r, c.named))); !strings.Contains(got, c.want) {
			t.Errorf("%+v: got %s", c, got)
		}
	}

	login := loginOf(t, r, "")
	must(t, r.DeleteNamespace(t.Context(), "acme/prod"))
	create(t, r, "acme/prod")
	_, err := r.RouteLogin("", "rdkafka", login)
	wantError(t, err, ErrRefused, "no home namespace")
	if seen := r.Seen(); len(seen) != 1 || seen[0].User != "acme/alice" {
		t.Errorf("seen: %+v", seen)
	}
}

func TestRoutingTellsAUserNothingOfOtherTenants(t *testing.T) {
	r := openAcme(t)
	outcomes := func() (all string) {
		for _, clientID := range []string{"globex/prod/app", "globex/absent/app", "globex/prod", "globex/", "billing-1"} {
			all += outcomeOf(r.ExplainLogin("", clientID, loginOf(t, r, ""))) + "\n"
		}
		return all
	}
	before := outcomes()
	must(t, r.CreateTenant(t.Context(), "globex", nil))
	create(t, r, "globex/prod")
	must(t, r.AddRule(t.Context(), Rule{RulePrefix, "billing-", "globex/prod"}))
	during := outcomes()
	must(t, r.DeleteTenant(t.Context(), "globex"))
	if after := outcomes(); during != before || after != before {
		t.Errorf("without the tenant:\n%swith it:\n%safter it:\n%s", before, during, after)
	}
}
