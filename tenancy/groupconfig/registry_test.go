package groupconfig

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"reflect"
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

func setting(text string) Edit {
	return func(values map[string]string) error {
		maps.Copy(values, valuesOf(text))
		return nil
	}
}

func exclusive(count int) map[string]map[string]string {
	all := map[string]map[string]string{}
	for i := range count {
		all[fmt.Sprint("g\xff", i)] = valuesOf("consumer.exclusive=true")
	}
	return all
}

func TestChangesReachOtherNodesAndNoOtherNamespace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := metatest.NewStore()
		one, two, many := open(t, store), open(t, store), exclusive(2*meta.MaxTxnItems+1)
		check(t, one.Import(t.Context(), 1, many), two.Sync(t.Context()))
		for _, r := range []*Registry{one, two, open(t, store)} {
			if !reflect.DeepEqual(r.All(1), many) || !r.Of(1, "g\xff7").Exclusive || r.Of(2, "g\xff7").Exclusive || r.Of(1, "g").Exclusive {
				t.Errorf("a node has %v", r.All(1))
			}
			if r.Digest(1) == 0 || r.Digest(1) != one.Digest(1) || r.Digest(2) != 0 {
				t.Errorf("the digests are %x and %x", r.Digest(1), r.Digest(2))
			}
		}
		if allocations := testing.AllocsPerRun(10, func() { one.Of(1, "g\xff7") }); allocations > 0 {
			t.Errorf("a look-up allocates %v times", allocations)
		}

		before, digest := stored(t, store), one.Digest(1)
		changed, err := one.Update(t.Context(), 1, "g\xff7", setting("consumer.exclusive=TRUE"), false)
		would, checkErr := one.Update(t.Context(), 1, "g\xff7", setting("consumer.exclusive=false"), true)
		check(t, err, checkErr, two.Import(t.Context(), 1, many))
		if changed || !would || !reflect.DeepEqual(stored(t, store), before) {
			t.Errorf("what changes nothing was written (%v, %v)", changed, would)
		}
		check(t, one.Replace(t.Context(), 1, "g\xff7", nil))
		if one.Of(1, "g\xff7") != defaults || one.Digest(1) == digest || len(stored(t, store)) != len(many)-1 {
			t.Error("the group's configs are not gone")
		}
	})
}

func TestEditsFromTwoNodesBothStand(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := metatest.NewStore()
		var planned, editing sync.WaitGroup
		planned.Add(2)
		for _, text := range []string{"consumer.exclusive=true", "share.order.by.key=true"} {
			r, meet := open(t, store), sync.OnceFunc(func() { planned.Done(); planned.Wait() })
			editing.Go(func() {
				if _, err := r.Update(t.Context(), 1, "g", func(values map[string]string) error { meet(); return setting(text)(values) }, false); err != nil {
					t.Error(err)
				}
			})
		}
		editing.Wait()
		if got := open(t, store).Of(1, "g"); !got.Exclusive || !got.OrderByKey {
			t.Errorf("got %+v", got)
		}
	})
}

func TestLimitsRefuseOnlyGrowth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := metatest.NewStore()
		r, errQuota := open(t, store), errors.New("past the quota")
		check(t, r.Replace(t.Context(), 1, "a", valuesOf("consumer.exclusive=true;share.order.by.key=true")))
		limit := r.Bytes(1)
		if kv := stored(t, store)[0]; limit != int64(len(kv.Key)+len(kv.Value)) {
			t.Errorf("it takes %d bytes", limit)
		}
		r.LimitMetadata(func(id tenancy.NamespaceID, added int64) error {
			if r.Bytes(id)+added > limit {
				return errQuota
			}
			return nil
		})
		if err := r.Import(t.Context(), 1, exclusive(1)); !errors.Is(err, errQuota) {
			t.Errorf("got %v", err)
		}
		check(t, r.Import(t.Context(), 2, exclusive(1)))
		limit = 0
		check(t, r.Replace(t.Context(), 1, "a", valuesOf("consumer.exclusive=true")), r.checkRoom(1, MaxGroups-1, 0))
		if err := r.checkRoom(1, MaxGroups, 0); !errors.Is(err, ErrFull) {
			t.Errorf("got %v", err)
		}
		if err := r.Replace(t.Context(), 1, strings.Repeat("g", MaxGroupIDBytes+1), nil); !errors.Is(err, ErrInvalid) {
			t.Errorf("got %v", err)
		}
	})
}

func TestConfigsGoWithTheirNamespace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := metatest.NewStore()
		r := open(t, store)
		n, err := r.options.Tenancy.CreateNamespace(t.Context(), "public/old", nil)
		check(t, err, r.Import(t.Context(), 1, exclusive(1)), r.Import(t.Context(), n.ID, exclusive(100)))
		check(t, r.options.Tenancy.DeleteNamespace(t.Context(), "public/old"))
		time.Sleep(2 * sweepInterval)
		if left := stored(t, store); len(left) != 1 || r.cache.current.Load().Len() != 1 || len(r.All(1)) != 1 {
			t.Errorf("%d records are left", len(left))
		}
	})
}

func TestRecordsAreGolden(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := metatest.NewStore()
		check(t, open(t, store).Replace(t.Context(), 1, "workers", valuesOf("share.order.by.key=True;share.delivery.count.limit=3")))
		kv := stored(t, store)[0]
		got := fmt.Sprintf("%s %d %s\n", kv.Key, kv.Value[0], kv.Value[1:])
		if want, err := os.ReadFile("testdata/records-v1.golden"); got != string(want) {
			t.Errorf("the stored format changed (%v):\n%s", err, got)
		}
	})
	if _, err := decode(meta.KV{Value: []byte("\x02{}")}); err == nil || !strings.Contains(err.Error(), "version 2") {
		t.Errorf("an unknown version: %v", err)
	}
	later := meta.Put("", recordVersion, record{[]byte("g"), valuesOf("a.later.key=1;consumer.exclusive=true")})
	if e, err := decode(meta.KV{Value: later.Value}); err != nil || !e.config.Exclusive {
		t.Errorf("an unknown key: %+v, %v", e, err)
	}
}

func FuzzRecord(f *testing.F) {
	f.Add(meta.Put("", recordVersion, record{[]byte("g"), valuesOf("share.auto.offset.reset=by_duration:P1DT2.5S;share.session.timeout.ms= 9000")}).Value)
	f.Fuzz(func(t *testing.T, value []byte) {
		e, err := decode(meta.KV{Value: value})
		if err != nil {
			return
		}
		if c := e.config; c.DeliveryLimit < 2 || c.LockDuration < time.Second || c.Share.SessionTimeout < time.Second || c.Reset.Back < 0 {
			t.Errorf("%q gives %+v", value, c)
		}
		if _, canonical, err := parse(e.values); err == nil {
			if again, same, err := parse(canonical); err != nil || *again != *e.config || !maps.Equal(same, canonical) {
				t.Errorf("%v came back as %v, %v", canonical, same, err)
			}
		}
	})
}
