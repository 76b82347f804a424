package schemas

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/terrace/terrace/offload/schema"
	"github.com/terrace/terrace/offload/state"
	"github.com/terrace/terrace/tenancy"
)

func describe(snapshot *state.Schemas) string {
	data, _ := json.Marshal(snapshot)
	return string(data)
}

// regions returns namespaces that stand for one namespace in three clusters.
func (w *world) regions(mode tenancy.GeoMode) (regions []*tenancy.Namespace) {
	registry, slots := w.brokers[0].Tenancy, map[string]int{"eu": 1, "us": 2, "ap": 127}
	for _, self := range []string{"eu", "us", "ap"} {
		id := w.namespace("acme/" + self).ID
		w.must(registry.SetGeo(w.Context(), id, func(*tenancy.Namespace) (*tenancy.GeoState, error) {
			return &tenancy.GeoState{Self: self, GeoShared: tenancy.GeoShared{
				Mode: mode, Slots: slots, Settings: map[string]string{tenancy.KeyGeoClusters: "ap,eu,us"},
			}}, nil
		}))
		n, _ := registry.Namespace(id)
		regions = append(regions, n)
	}
	return regions
}

// exported has been through JSON, as on its way to another cluster.
func (b *broker) exported(n *tenancy.Namespace) (snapshot *state.Schemas, position int64) {
	sent, position, err := b.Export(b.world.Context(), n.ID, -1)
	b.world.must(err)
	b.world.must(json.Unmarshal([]byte(describe(sent)), &snapshot))
	return snapshot, position
}

func (b *broker) mergeFrom(from, to *tenancy.Namespace) {
	snapshot, _ := b.exported(from)
	b.world.must(b.Merge(b.world.Context(), to.ID, snapshot))
}

// converge merges all with all, and wants them to be the same and then to write no more.
func (b *broker) converge(regions []*tenancy.Namespace) {
	b.world.Helper()
	round := func() (positions []int64) {
		for _, to := range regions {
			for _, from := range regions {
				b.mergeFrom(from, to)
			}
			positions = append(positions, b.view(to).end)
		}
		return positions
	}
	if first, second := round(), round(); fmt.Sprint(first) != fmt.Sprint(second) {
		b.world.Errorf("merging goes on writing: from %v to %v", first, second)
	}
	want, _ := b.exported(regions[0])
	for _, n := range regions[1:] {
		if got, _ := b.exported(n); describe(got) != describe(want) {
			b.world.Fatalf("%s has\n%s\nand %s has\n%s", regions[0], describe(want), n, describe(got))
		}
	}
}

func TestClustersThatWereCutOffAgreeOnEveryID(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		b, regions := w.brokers[0], w.regions(tenancy.ActiveActive)
		eu, us := regions[0], regions[1]
		first, second := b.add(eu, "orders", recordOf("eu")), b.add(us, "orders", recordOf("us"))
		basket := b.add(us, "baskets", referring("orders", 1))
		b.converge(regions)

		v := b.view(regions[2])
		moved, _ := v.Version("orders", 2, Live)
		referrer, _ := v.ByID(basket.ID)
		parsed, _, err := b.Find(w.Context(), eu.ID, schema.Name{ID: basket.ID})
		w.must(err)
		decoded, err := parsed.AppendJSON(nil, []byte{2})
		if first.ID != sharedIDs || moved.ID != second.ID || referrer.References[0].Version != 2 || string(decoded) != `{"order":{"us":1}}` {
			w.Errorf("IDs %d and %d, version 2 is %+v, and %+v decodes as %s, %v", first.ID, second.ID, moved, referrer, decoded, err)
		}

		for _, permanent := range []bool{false, true} {
			_, err := b.DeleteVersion(w.Context(), eu, "orders", 1, permanent)
			w.must(err)
		}
		b.converge(regions)
		if v := b.view(us); fmt.Sprint(v.Uses("orders", WithDeleted, false)) != "[{orders 2}]" || v.byID[first.ID] != nil {
			w.Errorf("after a deletion there is %s", describe(v.snapshot()))
		}

		// The marks of removals are not kept for ever.
		e := &edit{View: b.view(us), nowMs: time.Now().Add(markLifetime + time.Hour).UnixMilli()}
		w.must(e.merge(b.view(eu).table))
		if before, after := describe(e.snapshot()), describe(e.outcome().snapshot()); !strings.Contains(before, "gone") || strings.Contains(after, "gone") {
			w.Errorf("%s became %s", before, after)
		}
	})
}

func TestRandomChangesConverge(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		const seed = 8
		b, regions, random := w.brokers[0], w.regions(tenancy.ActiveActive), rand.New(rand.NewPCG(seed, seed))
		meanings := map[int32]string{}
		for range 150 {
			n, subject := regions[random.IntN(3)], fmt.Sprint("s", random.IntN(2))
			var err error
			switch random.IntN(8) {
			case 0, 1, 2:
				var r Registered
				if r, _, err = b.Register(w.Context(), n, subject, recordOf(fmt.Sprint("f", random.IntN(9)))); meanings[r.ID] != "" && meanings[r.ID] != r.Text {
					w.Fatalf("seed %d: ID %d was given out twice", seed, r.ID)
				}
				meanings[r.ID] = r.Text
			case 3:
				number := random.Int32N(4) + 1
				if _, err = b.DeleteVersion(w.Context(), n, subject, number, false); random.IntN(2) == 0 {
					_, err = b.DeleteVersion(w.Context(), n, subject, number, true)
				}
			case 4:
				err = b.SetConfig(w.Context(), n, subject, Config{Compatibility: &levels[random.IntN(len(levels))]})
			case 5:
				_, err = b.DeleteConfig(w.Context(), n, subject)
			default:
				b.mergeFrom(regions[random.IntN(3)], n)
			}
			if _, refused := errors.AsType[*Error](err); !refused {
				w.must(err)
			}
			time.Sleep(time.Duration(random.IntN(2)) * time.Millisecond)
		}
		b.converge(regions)
		v := b.view(regions[0])
		for _, use := range v.Uses("", WithDeleted, false) {
			if r, err := v.Get(use); err != nil || r.Text != meanings[r.ID] {
				w.Errorf("seed %d: %v is %+v, %v", seed, use, r, err)
			}
		}
		if len(v.byID) < 5 {
			w.Errorf("seed %d left only %d schemas", seed, len(v.byID))
		}
	})
}

func TestAFormerPrimaryFollowsAndKeepsItsOwnIDs(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		b, regions := w.brokers[0], w.regions(tenancy.ActivePassive)
		former, promoted := regions[0], regions[1]
		b.add(former, "orders", recordOf("a"))
		dropped := b.add(former, "old", recordOf("old"))
		snapshot, position := b.exported(former)
		w.must(b.Mirror(w.Context(), promoted.ID, snapshot))
		if again, _, err := b.Export(w.Context(), former.ID, position); again != nil || err != nil {
			w.Errorf("an unchanged registry exports %v, %v", again, err)
		}
		if copied, _ := b.exported(promoted); describe(copied) != describe(snapshot) {
			w.Errorf("%s was copied as %s", describe(snapshot), describe(copied))
		}

		unsent, next := b.add(former, "orders", recordOf("b")), b.add(promoted, "orders", recordOf("c"))
		b.purge(promoted, "old")
		snapshot, _ = b.exported(promoted)
		w.must(b.Mirror(w.Context(), former.ID, snapshot))
		v := b.view(former)
		if latest, _ := v.Version("orders", 2, Live); latest.ID != next.ID || len(v.subjects["orders"]) != 2 || v.byID[unsent.ID] == nil || v.byID[dropped.ID] != nil {
			w.Errorf("the former primary has %s", describe(v.snapshot()))
		}
	})
}

func TestWhatCannotBeCopiedIsRefused(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		b, other := w.brokers[0], w.namespace("acme/other")
		b.add(w.prod, "orders", recordOf("a"))
		b.add(other, "baskets", recordOf("b"))
		snapshot, _ := b.exported(other)
		if err := b.Merge(w.Context(), w.prod.ID, snapshot); !errors.Is(err, ErrConflict) || len(b.view(w.prod).subjects) != 1 {
			w.Errorf("merging another schema 1 gives %v", err)
		}
		snapshot.Entries[0].Targets = []int32{1}
		if err := b.Mirror(w.Context(), w.prod.ID, snapshot); !errors.Is(err, errMalformed) {
			w.Errorf("a malformed snapshot gives %v", err)
		}
	})
}

func TestALargeCopyTakesSeveralBatches(t *testing.T) {
	inWorld(t, 2, func(w *world) {
		w.brokers[0].add(w.prod, "orders", recordOf("a"))
		owner, others := w.sides()
		snapshot, _ := owner.exported(w.prod)
		for id := int32(2); id <= 3; id++ {
			e := snapshot.Entries[0]
			e.ID, e.Text = id, strings.Repeat("x", maxRecordBytes/2)
			snapshot.Entries = append(snapshot.Entries, e)
			snapshot.Versions = append(snapshot.Versions, state.SchemaVersion{Subject: "orders", Version: id, ID: id})
		}
		appends := 0
		w.onCall.Store(new(func(method string, call func() error) error {
			err := call()
			if method == methodAppend {
				appends++
				if v, err := owner.Read(w.Context(), w.prod); err != nil || len(v.subjects["orders"]) > len(v.byID) {
					w.Errorf("a version came before its schema, or %v", err)
				}
			}
			return err
		}))
		w.must(others[0].Mirror(w.Context(), w.prod.ID, snapshot))
		if v := owner.view(w.prod); appends != 2 || len(v.byID) != 3 || len(v.subjects["orders"]) != 3 {
			w.Errorf("%d appends made %d schemas", appends, len(v.byID))
		}
	})
}
