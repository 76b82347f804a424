package acl

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/meta/metatest"
	"github.com/terrace/terrace/tenancy"
)

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, store meta.Store) *Registry {
	t.Helper()
	tenants, err := tenancy.Open(t.Context(), tenancy.Options{Store: store})
	check(t, err)
	t.Cleanup(tenants.Close)
	r, err := Open(t.Context(), Options{Store: store, Tenancy: tenants})
	check(t, err)
	t.Cleanup(r.Close)
	return r
}

func stored(t *testing.T, store meta.Store) []meta.KV {
	t.Helper()
	all, _, err := store.List(t.Context(), keyPrefix)
	check(t, err)
	return all
}

func numbered(prefix string, count int) (all []Binding) {
	for i := range count {
		all = append(all, Binding{Topic, fmt.Sprint(prefix, i), literal, "User:alice", "*", Read, allow})
	}
	return all
}

func TestChangesReachOtherNodesAndNoOtherNamespace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := metatest.NewStore()
		one, two := open(t, store), open(t, store)
		many := numbered("t", 2*changeItems)
		outcomes := one.Create(t.Context(), 1, slices.Concat([]Binding{{}}, many[:1], many))
		if !errors.Is(outcomes[0], ErrInvalid) {
			t.Errorf("a bad binding: %v", outcomes[0])
		}
		check(t, outcomes[1:]...)
		check(t, two.Sync(t.Context()))
		if two.Of(1).Len() != len(many) || two.Of(2) != nil {
			t.Fatalf("the other node has %d and %d", two.Of(1).Len(), two.Of(2).Len())
		}
		if bytes := two.Bytes(1); bytes < int64(len(many)*len(many[0].put(1).Value)) || two.Growth(2, many) != bytes || two.Growth(1, many) != 0 {
			t.Errorf("they take %d bytes", bytes)
		}
		all, first := anyFilter(func(*Filter) {}), anyFilter(func(f *Filter) { f.Name = new("t0") })
		if d := two.Delete(t.Context(), 2, []Filter{all})[0]; d.Err != nil || len(d.Matches) > 0 {
			t.Errorf("deleting in another namespace: %+v", d)
		}
		d := two.Delete(t.Context(), 1, []Filter{all, {}, first})
		check(t, d[0].Err, d[2].Err, one.Sync(t.Context()))
		if len(d[0].Matches) != len(many) || !errors.Is(d[1].Err, ErrInvalid) || len(d[2].Matches) != 1 || one.Of(1).Len() != 0 {
			t.Errorf("got %d matches, %v and %d matches, and %d are left", len(d[0].Matches), d[1].Err, len(d[2].Matches), one.Of(1).Len())
		}
	})
}

func TestLimitsHoldWhenNodesRace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := metatest.NewStore()
		// Namespace 1 is near the limit on the count, and namespace 2 near that on bytes.
		long := strings.Repeat("x", 1000)
		var ops []meta.Op
		for id, all := range map[tenancy.NamespaceID][]Binding{1: numbered("t", MaxCount-3), 2: numbered(long, 1030)} {
			for _, b := range all {
				ops = append(ops, b.put(id))
			}
		}
		for part := range slices.Chunk(ops, meta.MaxTxnItems) {
			_, err := store.Commit(t.Context(), meta.Txn{Then: part})
			check(t, err)
		}
		nodes, outcomes := []*Registry{open(t, store), open(t, store)}, make([][]error, 2)
		var group sync.WaitGroup
		for i, r := range nodes {
			group.Go(func() { outcomes[i] = r.Create(t.Context(), 1, numbered(fmt.Sprint("node", i), 2)) })
		}
		group.Wait()
		check(t, nodes[0].Sync(t.Context()))
		failures := slices.DeleteFunc(slices.Concat(outcomes...), func(err error) bool { return err == nil })
		if len(failures) != 1 || !errors.Is(failures[0], ErrFull) || nodes[0].Of(1).Len() != MaxCount {
			t.Errorf("got %v, and %d ACLs", failures, nodes[0].Of(1).Len())
		}
		check(t, nodes[0].Create(t.Context(), 1, numbered("t", 1))...)

		large := nodes[0].Create(t.Context(), 2, numbered(long+"y", 10))
		if large[0] != nil || !errors.Is(large[9], ErrFull) || nodes[0].Of(2).bytes > MaxBytes {
			t.Errorf("got %v, and %d bytes", large, nodes[0].Of(2).bytes)
		}
	})
}

func TestACLsGoWithTheirNamespace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := metatest.NewStore()
		r := open(t, store)
		n, err := r.options.Tenancy.CreateNamespace(t.Context(), "public/old", nil)
		check(t, err)
		check(t, r.Create(t.Context(), 1, numbered("kept", 1))...)
		check(t, r.Create(t.Context(), n.ID, numbered("t", 100))...)
		time.Sleep(2 * sweepInterval)
		check(t, r.options.Tenancy.DeleteNamespace(t.Context(), "public/old"))
		time.Sleep(2 * sweepInterval)
		if left := stored(t, store); len(left) != 2 || r.Of(n.ID) != nil || r.Of(1).Len() != 1 {
			t.Errorf("%d records are left", len(left))
		}
	})
}

func TestRecordsAreGolden(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := metatest.NewStore()
		check(t, open(t, store).Create(t.Context(), 1, bindings(t, "allow alice * read orders", "deny * 10.0.0.0/8 all pay..."))...)
		var got strings.Builder
		for _, kv := range stored(t, store) {
			fmt.Fprintf(&got, "%s %d %s\n", kv.Key, kv.Value[0], kv.Value[1:])
		}
		if want, err := os.ReadFile("testdata/records.golden"); got.String() != string(want) {
			t.Errorf("testdata/records.golden (%v) does not hold:\n%s", err, got.String())
		}
	})
	if _, err := decode(meta.KV{Key: "acls/1/x", Value: []byte("\x02{}")}); err == nil || !strings.Contains(err.Error(), "version 2") {
		t.Errorf("an unknown version: %v", err)
	}
}

func FuzzRecord(f *testing.F) {
	f.Add(bindings(f, "deny * 10.0.0.0/8 all pay...")[0].put(1).Value)
	f.Fuzz(func(t *testing.T, value []byte) {
		all, err := sets{}.after([]meta.Event{{KV: meta.KV{Key: keyOf(1, "x"), Value: value}}})
		if err != nil {
			return
		}
		b := all.Get(1).sorted[0]
		if again, err := decode(meta.KV{Value: b.put(1).Value}); again != b || err != nil {
			t.Errorf("%v came back as %v, %v", b, again, err)
		}
		if all.Get(1).Decide(alice, Read, b.Kind, b.Name) == Silent {
			t.Errorf("%v does not bear on its own resource", b)
		}
	})
}
