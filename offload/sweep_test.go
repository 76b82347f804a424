package offload

import (
	"context"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/offload/objectstore"
)

// litter writes some of a segment's objects. The extension ".parts" begins an upload of its .log.
func litter(t *testing.T, m *memory, object Object, extensions ...string) Object {
	for _, ext := range extensions {
		if ext == ".parts" {
			_, err := m.Begin(t.Context(), object.Stem+".log")
			must(t, err)
		} else {
			must(t, m.Put(t.Context(), object.Stem+ext, []byte("x")))
		}
	}
	return object
}

func sweepOf(t *testing.T, s *Service, dryRun bool, referenced ...Object) map[string]FindingKind {
	t.Helper()
	swept, err := s.Sweep(t.Context(), "cold", SweepOptions{
		DryRun: dryRun, OlderThan: time.Hour,
		Referenced: func(context.Context, uuid.UUID, int32) ([]Object, error) { return referenced, nil },
	})
	must(t, err)
	found := map[string]FindingKind{}
	for _, finding := range swept.Findings {
		found[finding.Key] = finding.Kind
	}
	return found
}

func (m *memory) everything() []string {
	return slices.Concat(slices.Sorted(maps.Keys(m.objects)), slices.Sorted(maps.Keys(m.unfinished)))
}

func bury(t *testing.T, s *Service, object Object) {
	_, err := s.options.Store.Commit(t.Context(), meta.Txn{Then: []meta.Op{Grave(object)}})
	must(t, err)
}

func own(s *Service) Object { return s.NewObject("cold", testName) }

func TestSweepRemovesOnlyItsOwnLeftovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, m := newService(t, 0)
		whole := []string{".log", ".idx", ".json"}
		referenced := []Object{litter(t, m, own(s), whole...), litter(t, m, own(s), ".parts"), litter(t, m, own(s), ".log", ".idx")}
		litter(t, m, own(&Service{options: Options{ClusterID: uuid.UUID{0: 1, 15: 2}}}), ".log", ".parts") // Another cluster's.
		litter(t, m, Object{Stem: "acme/prod/state/" + s.NewUploadID().String()}, ".json")
		litter(t, m, Object{Stem: "holiday/photo"}, ".log", ".parts")
		litter(t, m, own(s), ".log.bak")
		litter(t, m, Object{Stem: "inner-store/" + own(s).Stem}, ".log", ".parts")
		unreferenced := litter(t, m, own(s), whole...)
		kept := m.everything()

		dead := litter(t, m, own(s), whole...)
		bury(t, s, dead)
		want := map[string]FindingKind{
			unreferenced.Stem: FoundUnreferenced, dead.Stem: FoundDead,
			litter(t, m, referenced[0], ".parts").Stem + ".log":                         FoundParts,
			litter(t, m, own(s), ".parts").Stem + ".log":                                FoundParts,
			litter(t, m, own(s), ".log", ".idx").Stem:                                   FoundIncomplete,
			litter(t, m, own(s), ".json").Stem:                                          FoundIncomplete,
			litter(t, m, Object{Stem: probePrefix + s.NewUploadID().String()}, "").Stem: FoundProbe,
		}
		before := m.everything()
		if got := sweepOf(t, s, false, referenced...); len(got) > 0 {
			t.Errorf("among young uploads it found %v", got)
		}
		time.Sleep(2 * time.Hour)
		if got := sweepOf(t, s, true, referenced...); !maps.Equal(got, want) || !slices.Equal(m.everything(), before) {
			t.Errorf("a dry run found %v, and left %q", got, m.everything())
		}
		s.SetGuard(func(context.Context, string, string) error { return ErrForeign })
		if sweepOf(t, s, false, referenced...); len(m.everything()) != len(before)-1 {
			t.Errorf("of an archive that was taken over it left %q", m.everything())
		}
		s.SetGuard(nil)
		if sweepOf(t, s, false, referenced...); !slices.Equal(m.everything(), kept) {
			t.Errorf("it left %q, want %q", m.everything(), kept)
		}

		for _, want := range []int{1, 0} {
			sweepOf(t, s, false, referenced...)
			if graves, _, err := s.options.Store.List(t.Context(), gravesPrefix); err != nil || len(graves) != want {
				t.Errorf("%d graves, %v; want %d", len(graves), err, want)
			}
			time.Sleep(graveLife)
		}
	})
}

func TestGraveFormat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		op := Grave(Object{Store: "cold", Stem: "acme/prod/0/10.upload"})
		const want = "\x01" + `{"object":{"store":"cold","stem":"acme/prod/0/10.upload"},"dug_ms":946684800000}`
		if op.Key != "graves/cold/10.upload" || string(op.Value) != want {
			t.Errorf("got %s: %q", op.Key, op.Value)
		}
	})
}

func FuzzGrave(f *testing.F) {
	f.Add(Grave(Object{Store: "cold", Stem: "a/b"}).Value)
	f.Fuzz(func(t *testing.T, value []byte) {
		if err := meta.Decode(meta.KV{Value: value}, graveVersion, &grave{}); err == nil && value[0] != graveVersion {
			t.Errorf("version %d was read", value[0])
		}
	})
}

func TestRemainsCountsOneNamespace(t *testing.T) {
	s := openService(t, Options{LocalDir: t.TempDir() + "/archive"})
	if got := s.Remains(t.Context(), "acme", "prod"); len(got) > 0 {
		t.Errorf("before any write: %+v", got)
	}
	bucket := s.Bucket(LocalStore)
	must(t, bucket.Put(t.Context(), "acme/prod/state/a", []byte("12345")))
	must(t, bucket.Put(t.Context(), "acme/production/state/a", []byte("1")))
	_, err := bucket.Begin(t.Context(), "acme/prod/topics/b")
	must(t, err)
	want := []Remainder{{Store: LocalStore, Holdings: objectstore.Holdings{Objects: 1, Bytes: 5}, Unfinished: 1}}
	if got := s.Remains(t.Context(), "acme", "prod"); !slices.Equal(got, want) {
		t.Errorf("got %+v", got)
	}
}
