package tenancy

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/meta/metatest"
)

func pruneAll(complete ...Scope) Pruning {
	pruning := Pruning{Complete: map[Scope]bool{}, Rules: true, Policy: func(Scope, string) bool { return true }}
	for _, scope := range complete {
		pruning.Complete[scope] = true
	}
	return pruning
}

func wantSettled(t *testing.T, r *Registry, layout Layout, pruning Pruning) {
	t.Helper()
	if plan := r.Plan(layout, pruning); len(plan.steps)+len(plan.Problems) > 0 {
		t.Errorf("there is more to do: %+v %+v %+v %+v", plan.Problems, plan.Scopes, plan.Rules, plan.Deleted)
	}
}

// watchedStore calls a function before each commit.
type watchedStore struct {
	meta.Store
	before func()
}

func (s *watchedStore) Commit(ctx context.Context, txn meta.Txn) (meta.Revision, error) {
	s.before()
	return s.Store.Commit(ctx, txn)
}

func TestNoNamespacePassesThroughARetentionThatIsNotItsOwn(t *testing.T) {
	store := &watchedStore{Store: metatest.NewStore(), before: func() {}}
	r := openOn(t, store)
	layoutWith := func(tenant, namespace string) Layout {
		layout := Layout{Policies: map[Scope]map[string]string{{}: pairs("retention.time=1m"), acme: pairs(tenant)}}
		for i := range 2 * meta.MaxTxnItems {
			layout.Policies[Scope{"acme", fmt.Sprint("n", i)}] = pairs(namespace)
		}
		return layout
	}
	commits := 0
	store.before = func() {
		commits++
		for _, n := range r.NamespacesOf("acme") {
			if n.Policy.RetentionTime != 30*day {
				t.Fatalf("before commit %d, %s keeps %v", commits, n, n.Policy.RetentionTime)
			}
		}
		if last := r.current.Load().head.LastNamespace; len(r.NamespacesOf("acme")) > 0 && r.Gone(last) {
			t.Fatalf("namespace %d is gone before it was made", last)
		}
	}
	for _, layout := range []Layout{
		layoutWith("retention.time=30d", ""), layoutWith("retention.time=1h", "retention.time=30d"),
		layoutWith("retention.time=30d", "topics.partitions=2"), layoutWith("", "retention.time=30d"),
	} {
		must(t, r.Apply(t.Context(), r.Plan(layout, pruneAll()), nil))
		wantSettled(t, r, layout, pruneAll())
	}
	if commits < 12 {
		t.Errorf("%d commits are too few to show anything", commits)
	}
}

func TestApplyFollowsOthersChangesButDeletesNothingUnasked(t *testing.T) {
	r := openAcme(t)
	layout := Layout{Policies: map[Scope]map[string]string{acme: nil, acmeProd: nil, {"acme", "new"}: nil}}
	plan := r.Plan(layout, pruneAll(acme))
	late := create(t, r, "acme/late")
	wantError(t, r.Apply(t.Context(), plan, nil), ErrConflict, "apply it again")
	lookup(t, r, "acme/test")

	plan = r.Plan(layout, pruneAll(acme))
	other := create(t, r, "public/other")
	must(t, r.Apply(t.Context(), plan, nil))
	if made := lookup(t, r, "acme/new"); made.ID <= other.ID || !r.Gone(late.ID) || r.Gone(other.ID) {
		t.Errorf("acme/new has ID %d after %d; acme/late is gone: %v", made.ID, other.ID, r.Gone(late.ID))
	}
}

func TestAnExportOfEveryPolicyIsSettled(t *testing.T) {
	r := openAcme(t)
	for _, key := range Keys() {
		if key.Default != "" {
			must(t, r.SetPolicies(t.Context(), acmeProd, Change{Set: map[string]string{key.Name: key.Default}}))
		}
	}
	set(t, r, acmeProd, "writes.paused=on")
	must(t, r.AddRule(t.Context(), Rule{RulePrefix, "test-", "acme/test"}))
	must(t, r.DeleteNamespace(t.Context(), "acme/test"))
	layout, err := r.Export(Scope{})
	must(t, err)
	if _, exported := layout.Policies[acmeProd][keyPaused]; exported || len(layout.Policies[acmeProd]) < 40 {
		t.Errorf("the export has %v", layout.Policies[acmeProd])
	}
	wantSettled(t, r, layout, pruneAll(Scope{}, acme))
}

func TestPatternsAreTriedInTheLayoutsOrder(t *testing.T) {
	r := openAcme(t)
	wide, narrow := Rule{RulePattern, "a.*", "acme/prod"}, Rule{RulePattern, "ab.*", "acme/test"}
	for _, rules := range [][]Rule{{wide, narrow}, {narrow, wide}, {wide, narrow}} {
		must(t, r.Apply(t.Context(), r.Plan(Layout{Rules: rules}, Pruning{}), nil))
		wantRoute(t, r, "default", "abc", rules[0].Namespace)
		wantSettled(t, r, Layout{Rules: rules}, Pruning{})
	}
	must(t, r.AddRule(t.Context(), Rule{RulePattern, "abc.*", "public/default"}))
	wantRoute(t, r, "default", "abc", "acme/prod")
}

func TestCreatingAndDeletingCannotFillTheStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := openAcme(t)
		set(t, r, acme, "quota.namespaces=3")
		must(t, r.AddRule(t.Context(), Rule{RulePrefix, "test-", "acme/test"}))
		first := lookup(t, r, "acme/test")
		create(t, r, "acme/third")
		_, err := r.CreateNamespace(t.Context(), "acme/fourth", nil)
		wantError(t, err, ErrConflict, "quota.namespaces of 3")
		for range leastTombstones - 1 {
			must(t, r.DeleteNamespace(t.Context(), "acme/test"))
			create(t, r, "acme/test")
		}
		must(t, r.DeleteNamespace(t.Context(), "acme/test"))
		_, err = r.CreateNamespace(t.Context(), "acme/test", nil)
		wantError(t, err, ErrConflict, "deleted 100 namespaces lately")
		create(t, r, "public/unaffected")
		if early := r.ExpiredTombstones(time.Now().Add(TombstoneLife - time.Second)); len(early) > 0 {
			t.Errorf("%d tombstones expire early", len(early))
		}

		prod := lookup(t, r, "acme/prod")
		must(t, r.RemoveTombstones(t.Context(), append(r.ExpiredTombstones(time.Now().Add(TombstoneLife)), prod.ID)))
		stored, _, err := r.options.Store.List(t.Context(), namespacePrefix)
		must(t, err)
		if len(stored) != 4 || !r.Gone(first.ID) || r.Gone(prod.ID) || r.Gone(first.ID+1000) {
			t.Errorf("%d namespaces are stored; the first is gone: %v", len(stored), r.Gone(first.ID))
		}
		for _, clientID := range []string{"acme/test/app", "test-app"} {
			wantError(t, r.Explain("default", clientID).Refusal, ErrRefused, "acme/test does not exist")
		}
		create(t, r, "acme/test")
	})
}
