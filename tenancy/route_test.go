package tenancy

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"

	"github.com/terrace/terrace/internal/meta/metatest"
)

// wantRoute takes a namespace, or "refused: " and a part of the reason.
func wantRoute(t *testing.T, r *Registry, listener, clientID, want string) {
	t.Helper()
	n, err := r.Route(listener, clientID)
	if reason, refused := strings.CutPrefix(want, "refused: "); refused {
		wantError(t, err, ErrRefused, reason)
		if n != nil {
			t.Errorf("%q on %s was given %s", clientID, listener, n)
		}
	} else if err != nil || n.String() != want {
		t.Errorf("%q on %s: got %v, %v, want %s", clientID, listener, n, err, want)
	}
}

func TestFindingTheNamespace(t *testing.T) {
	r := openAcme(t)
	for _, name := range []string{"exact", "short", "long", "first", "second"} {
		create(t, r, "acme/"+name)
	}
	for _, rule := range []Rule{
		{RulePattern, "z.*-job|bill.*", "acme/first"},
		{RulePattern, ".*-job", "acme/second"},
		{RulePrefix, "billing-", "acme/short"},
		{RulePrefix, "billing-eu-", "acme/long"},
		{RuleExact, "billing-eu-1", "ACME/Exact"},
		{RuleListener, "connect", "acme/prod"},
	} {
		must(t, r.AddRule(t.Context(), rule))
	}
	for _, c := range [][3]string{
		{"default", "acme/prod/app", "acme/prod"},
		{"default", "acme/prod/", "acme/prod"},
		{"default", "Acme/PROD/app/with/slashes-job", "acme/prod"},
		{"default", "acme/prod", "refused: second slash"},
		{"default", "acme/prod-admin", "refused: second slash"},
		{"default", "ACME/", "refused: second slash"},
		{"default", "acme//app", "refused: second slash"},
		{"default", "acme/my_ns/app", "refused: second slash"},
		{"default", "acme/nope/app-job", "refused: acme/nope does not exist"},
		{"default", "amce/prod/app", "refused: amce/prod does not exist"},
		{"default", "app@host (github.com/segmentio/kafka-go)", "public/default"},
		{"default", "team/app", "public/default"},
		{"default", "/usr/bin/app", "public/default"},
		{"default", "acme", "public/default"},
		{"default", "", "public/default"},
		{"default", "\xff\x00/\n/", "public/default"},
		{"default", "billing-eu-1", "acme/exact"},
		{"default", "billing-eu-2", "acme/long"},
		{"default", "billing-us-1", "acme/short"},
		{"default", "billing", "acme/first"},
		{"default", "zip-job", "acme/first"},
		{"default", "tar-job", "acme/second"},
		{"default", "tar-jobs", "public/default"},
		{"default", "rebill", "public/default"},
		{"connect", "connector-producer-x-0", "acme/prod"},
		{"connect", "billing-eu-1", "acme/prod"},
		{"connect", "acme/prod/app", "acme/prod"},
		{"connect", "acme/test/app", "refused: bound to another"},
		{"connect", "acme/test-admin", "refused: second slash"},
	} {
		wantRoute(t, r, c[0], c[1], c[2])
	}
	if by := r.Explain("default", "billing-eu-2").By(); by != `prefix "billing-eu-"` {
		t.Errorf("decided by %s", by)
	}
	var order []string
	for _, rule := range r.Rules() {
		order = append(order, rule.Namespace)
	}
	if got := strings.Join(order, " "); got != "acme/prod acme/exact acme/long acme/short acme/first acme/second" {
		t.Errorf("the rules are listed as %s", got)
	}
	must(t, r.DeleteRule(t.Context(), RulePrefix, "billing-eu-"))
	wantRoute(t, r, "default", "billing-eu-2", "acme/short")
}

func TestClientsOfWhatIsDeletedNeverFallThrough(t *testing.T) {
	r := openAcme(t)
	must(t, r.AddRule(t.Context(), Rule{RulePrefix, "billing-", "acme/prod"}))
	must(t, r.AddRule(t.Context(), Rule{RuleListener, "connect", "acme/prod"}))
	must(t, r.DeleteTenant(t.Context(), "acme"))
	wantRoute(t, r, "default", "acme/prod/app", "refused: has been deleted")
	wantRoute(t, r, "default", "acme/prod-admin", "refused: second slash")
	wantRoute(t, r, "default", "billing-1", "refused: has been deleted")
	wantRoute(t, r, "connect", "anything", "refused: has been deleted")
}

func TestBadRules(t *testing.T) {
	r := openAcme(t)
	rule := Rule{RulePrefix, "a/b c", "acme/prod"}
	must(t, r.AddRule(t.Context(), rule))
	must(t, r.AddRule(t.Context(), rule))
	wantError(t, r.AddRule(t.Context(), Rule{RulePrefix, "a/b c", "acme/test"}), ErrConflict, "already leads to acme/prod")
	wantError(t, r.AddRule(t.Context(), Rule{RuleExact, "x", "acme/nope"}), ErrNotFound, "acme/nope")
	wantError(t, r.DeleteRule(t.Context(), RuleExact, "a/b c"), ErrNotFound, "route list")
	for rule, want := range map[Rule]string{
		{"glob", "x", "acme/prod"}:            "not a kind of rule",
		{RulePrefix, "", "acme/prod"}:         "1 to 512 bytes",
		{RuleExact, "\xff", "acme/prod"}:      "UTF-8",
		{RulePattern, "*-job", "acme/prod"}:   "not a regular expression",
		{RulePattern, "a)|(b", "acme/prod"}:   "not a regular expression",
		{RuleExact, "x", "acme"}:              "write tenant/namespace",
		{RulePrefix, "acme/", "acme/prod"}:    "would never apply",
		{RuleExact, "foo/bar/1", "acme/prod"}: "would never apply",
	} {
		wantError(t, r.AddRule(t.Context(), rule), ErrInvalid, want)
	}
}

func TestDefaultNamespaceCanChangeOrBeOff(t *testing.T) {
	r := openAcme(t)
	wantError(t, r.SetDefault(t.Context(), "acme/nope"), ErrNotFound, "acme/nope")
	must(t, r.SetDefault(t.Context(), "Acme/Test"))
	wantRoute(t, r, "default", "stray", "acme/test")
	wantError(t, r.DeleteNamespace(t.Context(), "acme/test"), ErrConflict, "route default")
	wantError(t, r.DeleteTenant(t.Context(), "acme"), ErrConflict, "route default")

	must(t, r.SetDefault(t.Context(), ""))
	wantRoute(t, r, "default", "stray", "refused: no default")
	wantRoute(t, r, "default", "public/default/app", "public/default")
	must(t, r.DeleteTenant(t.Context(), "public"))
}

func TestDefaultNamespaceStopsAutoCreatingBesideAnotherTenant(t *testing.T) {
	r := openOn(t, metatest.NewStore())
	public := Scope{DefaultTenant, DefaultNamespace}
	create(t, r, "public/other")
	wantSetting(t, r, public, keyAutoCreate, "on", SourceDefault)

	must(t, r.CreateTenant(t.Context(), "acme", nil))
	set(t, r, Scope{}, "topics.auto-create=on")
	wantSetting(t, r, public, keyAutoCreate, "off", SourceRouting)
	if lookup(t, r, "public/default").Policy.AutoCreateTopics || !lookup(t, r, "public/other").Policy.AutoCreateTopics {
		t.Error("only the default namespace should have stopped auto-creating")
	}

	set(t, r, public, "topics.auto-create=on")
	wantSetting(t, r, public, keyAutoCreate, "on", SourceNamespace)
	must(t, r.SetPolicies(t.Context(), public, Change{Unset: []string{keyAutoCreate}}))
	must(t, r.DeleteTenant(t.Context(), "acme"))
	wantSetting(t, r, public, keyAutoCreate, "on", SourceCluster)
}

func TestADefaultNamespaceTellsItsOwnTenantNothingOfOthers(t *testing.T) {
	r := openAcme(t)
	must(t, r.SetDefault(t.Context(), "acme/test"))
	for _, other := range r.Tenants() {
		wantSetting(t, r, Scope{"acme", "test"}, keyAutoCreate, "off", SourceRouting)
		if other != "acme" {
			must(t, r.DeleteTenant(t.Context(), other))
		}
	}
	wantSetting(t, r, Scope{"acme", "test"}, keyAutoCreate, "off", SourceRouting)
	wantSetting(t, r, Scope{"acme", "prod"}, keyAutoCreate, "on", SourceDefault)
}

func TestSeenIsBoundedAndKeepsRefusals(t *testing.T) {
	r := openAcme(t)
	r.Explain("default", "acme/only-a-test")
	wantRoute(t, r, "default", "acme/prod", "refused: second slash")
	wantRoute(t, r, "default", "acme/prod", "refused: second slash")
	for i := range 2 * maxSeen {
		wantRoute(t, r, "default", fmt.Sprint("acme/prod/", i, strings.Repeat("x", 1000)), "acme/prod")
	}
	seen := r.Seen()
	if len(seen) != maxSeen+1 {
		t.Fatalf("%d clients are remembered, want %d", len(seen), maxSeen+1)
	}
	if s := seen[0]; s.ClientID != "acme/prod" || s.Count != 2 || s.Namespace != "" || !strings.Contains(s.Refusal, "second slash") {
		t.Errorf("the refusal is %+v", s)
	}
	if s := seen[1]; !strings.HasPrefix(s.ClientID, "acme/prod/1023x") || len(s.ClientID) != maxSeenIDBytes || s.Namespace != "acme/prod" {
		t.Errorf("the newest is %+v", s)
	}
}

func TestRefusalsAreLoggedAtABoundedRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		r := openAcme(t)
		r.options.Log = zerolog.New(&log)
		wantLines := func(want int) {
			t.Helper()
			if got := strings.Count(log.String(), "\n"); got != want {
				t.Errorf("%d lines were logged, want %d", got, want)
			}
			log.Reset()
		}
		for range 2 {
			for range 10 {
				wantRoute(t, r, "default", "acme/\nforged line", "refused: second slash")
			}
			wantLines(1)
			time.Sleep(refusalLogEvery)
		}
		for i := range 500 {
			wantRoute(t, r, "default", fmt.Sprint("acme/", i), "refused: second slash")
		}
		wantLines(refusalLogBurst)
	})
}

func TestDecidingAllocatesNothing(t *testing.T) {
	r := openAcme(t)
	must(t, r.AddRule(t.Context(), Rule{RulePrefix, "billing-", "acme/prod"}))
	id := lookup(t, r, "acme/prod").ID
	allocations := testing.AllocsPerRun(100, func() {
		for _, clientID := range []string{"acme/prod/app", "billing-1", "stray"} {
			if _, err := r.Route("default", clientID); err != nil {
				t.Error(err)
			}
		}
		r.Namespace(id)
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}
