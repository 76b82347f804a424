package state

import (
	"bytes"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/terrace/terrace/offload/drivers/file"
	"github.com/terrace/terrace/offload/internal/format"
)

var (
	update = flag.Bool("update", false, "rewrite the golden files")

	prod          = Dir{"acme", "prod"}
	former, later = Writer{uuid.UUID{1}, 1 << 60}, Writer{uuid.UUID{2}, 7}
	orders        = uuid.UUID{9}
	noon          = time.Date(2026, time.March, 1, 12, 0, 0, 0, time.UTC)
)

func sampleState() State {
	return State{
		Version: formatVersion, Writer: former, Saved: noon, LeaderEpoch: 3, ProducerIncarnations: []uint64{41},
		Contents: Contents{
			Policies: map[string]string{"retention.time": "7d"},
			Topics:   []Topic{{"orders", orders, map[string]string{"cleanup.policy": "delete"}, []int64{20, 0}, []int64{10, 0}}},
			Groups:   []Group{{"billing", []Offset{{orders, 0, 25, 3, "\xff"}}}},
		},
		Deleted: []DeletedTopic{{"drafts", uuid.UUID{8}, noon}},
	}
}

func sampleClaim() Claim {
	return Claim{Version: formatVersion, Writer: later, Time: noon, Finished: true, From: former, Ends: map[uuid.UUID][]int64{orders: {30, 0}}}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestGoldenFiles(t *testing.T) {
	var saved Saved
	for name, object := range map[string]any{"state": sampleState(), "claim": sampleClaim()} {
		data, err := encode(object)
		must(t, err)
		path := filepath.Join("testdata", name+"-v1.json")
		if *update {
			must(t, os.WriteFile(path, data, 0o644))
		}
		golden, err := os.ReadFile(path)
		if must(t, err); !bytes.Equal(data, golden) {
			t.Errorf("the %s is now %s", name, data)
		}
		v := version{writer: former, isClaim: name == "claim"}
		must(t, saved.add(v, golden))
		if err := saved.add(v, bytes.Replace(golden, []byte(`"version":1`), []byte(`"version":2`), 1)); err == nil || !strings.Contains(err.Error(), "version 2") {
			t.Errorf("a newer %s gives %v", name, err)
		}
	}
	if want := (Saved{States: []State{sampleState()}, Claims: []Claim{sampleClaim()}}); !reflect.DeepEqual(saved, want) {
		t.Errorf("got %+v, want %+v", saved, want)
	}
}

func TestDamagedVersionIsNamedAndTheOneBeforeUsed(t *testing.T) {
	dir := t.TempDir()
	store, s := file.New(dir), sampleState()
	for s.LeaderEpoch = range 2 {
		must(t, prod.Save(t.Context(), store, s))
	}
	must(t, store.Put(t.Context(), "acme/prod/state/notes.json", []byte("not ours")))
	versions, err := prod.list(t.Context(), store, prod.prefix())
	must(t, err)
	must(t, os.Truncate(filepath.Join(dir, versions[1].key), 40))

	saved, err := prod.Load(t.Context(), store)
	if must(t, err); len(saved.States) != 1 || saved.States[0].LeaderEpoch != 0 || len(saved.Unreadable) != 1 ||
		!errors.Is(saved.Unreadable[0], format.ErrDamaged) || !strings.Contains(saved.Unreadable[0].Error(), versions[1].key) {
		t.Errorf("got %+v", saved)
	}
}

func TestDisowns(t *testing.T) {
	saved := Saved{Claims: []Claim{{Writer: later}, sampleClaim()}}
	for _, c := range []struct {
		writer    Writer
		topic     uuid.UUID
		partition int32
		end       int64
		want      bool
	}{
		{former, orders, 0, 30, false}, {former, orders, 0, 31, true}, {former, orders, 2, 1, true},
		{former, uuid.UUID{5}, 0, 99, false}, {later, orders, 0, 99, false},
	} {
		if got := saved.Disowns(c.writer.ClusterID, c.topic, c.partition, c.end); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, object := range []any{sampleState(), sampleClaim()} {
		data, err := encode(object)
		must(f, err)
		f.Add(append(data[:bytes.LastIndexByte(data, ',')], '}'))
	}
	f.Fuzz(func(t *testing.T, object []byte) {
		data := format.Seal(bytes.Clone(object))
		var saved Saved
		if saved.add(version{isClaim: true}, data) == nil {
			saved.Disowns(uuid.Nil, orders, 1, 1)
		}
		if s, err := decodeState(data, former); err == nil {
			for _, topic := range s.Topics {
				if len(topic.KeptFrom) != len(topic.StartOffsets) || strings.Contains(topic.Name, "/") {
					t.Fatalf("took %+v", topic)
				}
			}
		}
	})
}
