package tenancy

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/meta/metatest"
)

func TestNames(t *testing.T) {
	r := openAcme(t)
	for _, name := range []string{"", "a_b", "a.b", "..", "-a", "a b", "a/b", "\u212a", strings.Repeat("a", 64)} {
		wantError(t, r.CreateTenant(t.Context(), name, nil), ErrInvalid, "cannot be the name of a tenant")
		_, err := r.CreateNamespace(t.Context(), "acme/"+name, nil)
		wantError(t, err, ErrInvalid, "cannot be the name of a namespace")
	}
	wantError(t, r.CreateTenant(t.Context(), "ACME", nil), ErrConflict, "already exists")
	_, err := r.CreateNamespace(t.Context(), "Acme/Prod", nil)
	wantError(t, err, ErrConflict, "already exists")
	_, err = r.CreateNamespace(t.Context(), "globex/prod", nil)
	wantError(t, err, ErrNotFound, "terrace tenant create")
}

func TestCreatingWithBadPoliciesCreatesNothing(t *testing.T) {
	r := openAcme(t)
	_, err := r.CreateNamespace(t.Context(), "acme/new", pairs("offload.store=nope"))
	wantError(t, err, ErrInvalid, "no such store")
	_, err = r.Lookup("acme/new")
	wantError(t, err, ErrNotFound, "acme/new")

	must(t, r.CreateTenant(t.Context(), "globex", pairs("topics.partitions=4")))
	n, err := r.CreateNamespace(t.Context(), "globex/prod", pairs("offload.store=cold"))
	must(t, err)
	if n.Policy.DefaultPartitions != 4 || n.Policy.OffloadStore != "cold" {
		t.Errorf("got %+v", n.Policy)
	}
}

func TestARecreatedNamespaceIsANewOne(t *testing.T) {
	r := openAcme(t)
	set(t, r, acme, "topics.partitions=9")
	old := lookup(t, r, "acme/prod")
	must(t, r.DeleteTenant(t.Context(), "acme"))
	must(t, r.CreateTenant(t.Context(), "acme", nil))
	fresh := create(t, r, "acme/prod")
	if fresh.ID == old.ID || fresh.ClusterID == old.ClusterID || fresh.Deleted || fresh.Policy.DefaultPartitions != 1 {
		t.Errorf("%+v takes after %+v", fresh, old)
	}
	if !regexp.MustCompile(`^[A-Za-f][\w-]{21}$`).MatchString(fresh.ClusterID) {
		t.Errorf("%q is not a Kafka cluster ID", fresh.ClusterID)
	}
	if n, found := r.Namespace(old.ID); !found || !n.Deleted || old.Deleted {
		t.Errorf("the old namespace is %+v, and its snapshot %+v", n, old)
	}
	if _, err := r.Lookup("acme/test"); err == nil {
		t.Error("a namespace came back with its tenant's name")
	}
}

func TestIDsAreFreshAfterTheStoreIsRewound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)))
		lost := lookup(t, openAcme(t), "acme/test")
		time.Sleep(time.Second)
		if again := lookup(t, openAcme(t), "acme/prod"); again.ID <= lost.ID {
			t.Errorf("ID %d follows %d", again.ID, lost.ID)
		}
	})
}

func TestDeletingATenantLargerThanOneTransaction(t *testing.T) {
	r := openAcme(t)
	for i := range 2 * meta.MaxTxnItems {
		create(t, r, fmt.Sprint("acme/n", i))
	}
	must(t, r.DeleteTenant(t.Context(), "acme"))
	for _, n := range r.Namespaces() {
		if n.Deleted != (n.Tenant == "acme") {
			t.Errorf("%s: deleted is %v", n, n.Deleted)
		}
	}
	if got := r.Tenants(); !slices.Equal(got, []string{"public"}) {
		t.Errorf("the tenants are %v", got)
	}
}

func TestAChangeReplacesOnlyTheNamespacesThatItReaches(t *testing.T) {
	r := openAcme(t)
	prod, test, version := lookup(t, r, "acme/prod"), lookup(t, r, "acme/test"), r.Version()
	set(t, r, acmeProd, "topics.partitions=2")
	if lookup(t, r, "acme/prod") == prod || lookup(t, r, "acme/test") != test || r.Version() <= version {
		t.Error("want a new acme/prod, the same acme/test and a higher version")
	}
}

// racingStore lets a rival commit between another node's decision and its commit.
type racingStore struct {
	meta.Store
	rival func()
}

func (s *racingStore) Commit(ctx context.Context, txn meta.Txn) (meta.Revision, error) {
	if rival := s.rival; rival != nil {
		s.rival = nil
		rival()
	}
	return s.Store.Commit(ctx, txn)
}

func TestChecksCannotBeRacedFromAnotherNode(t *testing.T) {
	shared := metatest.NewStore()
	var other *Registry
	store := &racingStore{Store: shared, rival: func() {
		other = openOn(t, shared)
		must(t, other.CreateTenant(t.Context(), "acme", pairs("ledger.replicas=3")))
		must(t, other.SetDefault(t.Context(), ""))
	}}
	r := openOn(t, store)
	if r.Default() != "" {
		t.Error("the slower founder undid a change")
	}
	create(t, r, "acme/prod")

	store.rival = func() { set(t, other, acme, "ledger.replicas=2") }
	wantError(t, r.SetPolicies(t.Context(), acmeProd, Change{Set: pairs("ledger.ack-quorum=3")}), ErrInvalid, "more than ledger.replicas (2)")

	store.rival = func() { must(t, other.DeleteTenant(t.Context(), "acme")) }
	_, err := r.CreateNamespace(t.Context(), "acme/orphan", nil)
	wantError(t, err, ErrNotFound, "acme")
}

func TestNodesCreateAtOnce(t *testing.T) {
	store := metatest.NewStore()
	nodes := []*Registry{openOn(t, store), openOn(t, store), openOn(t, store)}
	var group sync.WaitGroup
	for i := range 30 {
		group.Go(func() {
			if _, err := nodes[i%3].CreateNamespace(t.Context(), fmt.Sprint("public/n", i), nil); err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	for _, r := range nodes {
		must(t, r.Sync(t.Context()))
		if got := len(r.Namespaces()); got != 31 {
			t.Errorf("a node has %d namespaces, want 31", got)
		}
	}
}

func TestRoutingGoesOnWithoutTheStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := metatest.NewStore()
		r := openOn(t, store)
		store.SetAvailable(false)
		wantRoute(t, r, "default", "app", "public/default")
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := r.CreateTenant(ctx, "acme", nil); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v, want a timeout", err)
		}
	})
}

func TestRecordsMatchTheGoldenFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := openAcme(t)
		set(t, r, Scope{}, "retention.max-time=90d")
		set(t, r, acme, "quota.partitions=10")
		set(t, r, acmeProd, "ledger.max-size=1024KiB topic.cleanup.policy=compact")
		must(t, r.DeleteNamespace(t.Context(), "acme/test"))
		must(t, r.CreateTenant(t.Context(), "gone", nil))
		must(t, r.DeleteTenant(t.Context(), "gone"))
		must(t, r.AddRule(t.Context(), Rule{RulePattern, "../a b.*", "acme/prod"}))
		all, _, err := r.options.Store.List(t.Context(), keyPrefix)
		must(t, err)
		var golden strings.Builder
		for _, kv := range all {
			fmt.Fprintf(&golden, "%s %d %s\n", kv.Key, kv.Value[0], kv.Value[1:])
		}
		wantFile(t, "testdata/records.golden", golden.String())

		reopened := openOn(t, r.options.Store)
		if got, want := lookup(t, reopened, "acme/prod").Policy, lookup(t, r, "acme/prod").Policy; got != want {
			t.Errorf("after reopening the policy is %+v, want %+v", got, want)
		}
		wantRoute(t, reopened, "default", "__/a b", "acme/prod")
	})
}

func TestRecordsOfOtherReleases(t *testing.T) {
	storeWith := func(version byte, policies string) meta.Store {
		store := openOn(t, metatest.NewStore()).options.Store
		op := meta.Put(tenantPrefix+"acme", version, tenantRecord{Name: "acme", Policies: pairs(policies)})
		_, err := store.Commit(t.Context(), meta.Txn{Then: []meta.Op{op}})
		must(t, err)
		return store
	}
	for want, store := range map[string]meta.Store{"format version 2": storeWith(2, ""), "retention.time": storeWith(1, "retention.time=3aeons")} {
		if _, err := Open(t.Context(), Options{Store: store}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error that says %q", err, want)
		}
	}
	r := openOn(t, storeWith(1, "future.key=1"))
	set(t, r, acme, "topics.partitions=2")
	if r.current.Load().ownPolicies(acme)["future.key"] != "1" {
		t.Error("a change dropped a key of another release")
	}
}

func FuzzRecords(f *testing.F) {
	f.Add(namespacePrefix+"1", `{"id":1,"tenant":"a","name":"b","policies":{"retention.time":"1d"}}`, "a/b/c")
	f.Add(rulePrefix+"x", `{"kind":"pattern","match":".*","namespace":"a/b"}`, "x")
	f.Add(clusterKey, `{"default_namespace":"a/b"}`, "")
	f.Fuzz(func(t *testing.T, key, body, clientID string) {
		empty := &snapshot{records: emptyRecords()}
		s, err := empty.with(meta.Op{Key: key, Value: append([]byte{recordVersion}, body...)})
		if err != nil {
			return
		}
		if d := s.route("default", clientID); (d.Namespace == nil) == (d.Refusal == nil) {
			t.Errorf("the decision is %+v", d)
		}
	})
}
