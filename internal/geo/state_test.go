package geo

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/groups"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/tenancy"
)

var update = flag.Bool("update", false, "rewrite the golden files")

// settled returns a cluster's state after its namespace has been given these settings, of which own are its own.
func settled(self string, state *tenancy.GeoState, settings, own string) *tenancy.GeoState {
	v := view{self: self, state: state, settings: policies(settings), own: policies(own), fresh: uuid.UUID{3: self[0]}}
	v.policy.Clusters = tenancy.ClusterList(v.settings[tenancy.KeyGeoClusters])
	next := v.settle()
	if next != nil {
		next.Own = v.own
	}
	return next
}

func TestClustersConvergeInAnyOrder(t *testing.T) {
	const listed = "geo.clusters=a,b,c"
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 0))
		states := []*tenancy.GeoState{settled("a", nil, listed, listed), nil, nil}
		states[1], _ = copyOf("b", "a", greeting{Shared: states[0].GeoShared}, nil)
		states[2], _ = copyOf("c", "a", greeting{Shared: states[0].GeoShared}, nil)
		hear := func(i, j int) {
			next, err := merge(states[i], states[j].Self, greeting{Shared: states[j].GeoShared})
			if err != nil || states[i].Term.After(next.Term) {
				t.Fatalf("seed %d: the term went from %v to %+v: %v", seed, states[i].Term, next, err)
			}
			states[i] = next
		}
		for step := range 12 {
			switch i := random.IntN(3); random.IntN(4) {
			case 0:
				states[i] = promoted(states[i], uuid.UUID{2: byte(random.Uint32()), 3: byte(step)})
			case 1:
				edited := fmt.Sprintf("%s,x%d topics.partitions=%d", listed, random.IntN(500), step+2)
				states[i] = settled(states[i].Self, states[i], edited, edited)
			default:
				hear(i, (i+1+random.IntN(2))%3)
			}
		}
		for _, pair := range [][2]int{{0, 1}, {0, 2}, {1, 0}, {2, 0}} {
			hear(pair[0], pair[1])
		}
		writers := slices.DeleteFunc(slices.Clone(states), (*tenancy.GeoState).Passive)
		if !reflect.DeepEqual(states[0].GeoShared, states[1].GeoShared) || !reflect.DeepEqual(states[0].GeoShared, states[2].GeoShared) || len(writers) != 1 {
			t.Fatalf("seed %d:\n%+v\n%+v\n%+v", seed, states[0], states[1], states[2])
		}
		if slots := slices.Compact(slices.Sorted(maps.Values(states[0].Slots))); len(slots) != len(states[0].Slots) {
			t.Fatalf("seed %d: two clusters would give out the same schema IDs: %v", seed, states[0].Slots)
		}
	}
}

func TestOnlyAnEditChangesEveryonesSettings(t *testing.T) {
	const listed, shorter = "geo.clusters=a,b", "geo.clusters=a,b retention.time=1h"
	a := settled("a", nil, listed, listed)
	b, _ := copyOf("b", "a", greeting{Shared: a.GeoShared}, nil)
	b.Own = policies(listed)
	for what, c := range map[string]struct {
		state *tenancy.GeoState
		want  int64
	}{
		"nothing new":                           {settled("b", b, listed, listed), 1},
		"inherited where they were last set":    {settled("a", a, shorter, listed), 2},
		"inherited from another cluster's rule": {settled("b", b, shorter, listed), 1},
		"set on the copy":                       {settled("b", b, shorter, shorter), 2},
	} {
		if c.state.Version != c.want || (c.state.Settings["retention.time"] != "") != (c.want == 2) {
			t.Errorf("%s: version %d has %v", what, c.state.Version, c.state.Settings)
		}
	}
	if alone := settled("a", a, "geo.clusters=a", ""); alone != nil {
		t.Errorf("alone, it still has %+v", alone)
	}
}

func TestTakingAHandoverBackBeatsItsEnd(t *testing.T) {
	const listed = "geo.clusters=a,b,c"
	a := settled("a", nil, listed, listed)
	b, _ := copyOf("b", "a", greeting{Shared: a.GeoShared}, nil)
	yielding, err := yield(a, "b", a.Term)
	if err != nil || !yielding.Passive() {
		t.Fatalf("got %+v, %v", yielding, err)
	}
	back := promoted(yielding, uuid.UUID{})
	if !back.Term.After(promoted(b, uuid.Max).Term) || back.Passive() {
		t.Errorf("the primary that took it back has %+v", back)
	}
	if unlisted := settled("a", yielding, "geo.clusters=a,c", "geo.clusters=a,c"); !unlisted.Passive() {
		t.Error("it takes writes once its successor is off the list, though that may be the primary")
	}
	_, toAnother := yield(yielding, "c", a.Term)
	_, late := yield(back, "b", a.Term)
	if !errors.Is(toAnother, tenancy.ErrConflict) || !errors.Is(late, tenancy.ErrConflict) {
		t.Errorf("to a second successor: %v; a late request: %v", toAnother, late)
	}
}

func TestPlanTopic(t *testing.T) {
	const passive, active = tenancy.ActivePassive, tenancy.ActiveActive
	theirs := topicEntry{Name: "t", Lineage: uuid.Max, Partitions: 2, Configs: policies("retention.ms=1"), ConfigVersion: 1}
	topic := func(copyOf uuid.UUID, partitions int32, version int64, configs string) *cluster.Topic {
		return &cluster.Topic{ID: uuid.UUID{1}, CopyOf: copyOf, Partitions: partitions, ConfigVersion: version, Configs: policies(configs)}
	}
	for i, c := range []struct {
		mode       tenancy.GeoMode
		ours       *cluster.Topic
		want, note string
	}{
		{passive, nil, "&{2 map[retention.ms:1] 1}", ""},
		{passive, topic(uuid.Max, 3, 1, "retention.ms=1"), "<nil>", ""},
		{passive, topic(uuid.Max, 2, 5, "retention.ms=2"), "&{2 map[retention.ms:1] 1}", ""},
		{passive, topic(uuid.Nil, 1, 0, ""), "<nil>", "not the one"},
		{passive, topic(uuid.Max, 1, 0, "geo.replicate=false"), "<nil>", "opted out"},
		{active, topic(uuid.Max, 1, 0, ""), "<nil>", "not the one"},
		{active, topic(uuid.Nil, 2, 0, ""), "&{2 map[retention.ms:1] 1}", ""},
		{active, topic(uuid.Nil, 1, 2, "retention.ms=2"), "&{2 map[retention.ms:2] 2}", ""},
		{active, topic(uuid.Nil, 2, 1, "retention.ms=2"), "<nil>", "set apart"},
	} {
		if got, note := planTopic(c.mode, "b", c.ours, theirs, false); fmt.Sprint(got) != c.want || !strings.Contains(note, c.note) || c.note == "" && note != "" {
			t.Errorf("case %d: got %v and %q, want %s and %q", i, got, note, c.want, c.note)
		}
	}
	if got, note := planTopic(passive, "b", nil, topicEntry{Configs: policies("retention.ms=soon")}, false); got != nil || !strings.Contains(note, "soon") {
		t.Errorf("with a bad config: %v, %q", got, note)
	}
}

func TestFairShares(t *testing.T) {
	for _, c := range [][2][]int64{{{900}, {900}}, {{900, 900, 900}, {300, 300, 300}}, {{100, 900, 900}, {100, 400, 400}}, {{100, 200}, {400, 500}}} {
		for i, wanted := range c[0] {
			if got := fairShare(900, wanted, slices.Delete(slices.Clone(c[0]), i, i+1)); got != c[1][i] {
				t.Errorf("of the demands %v, %d gets %d, want %d", c[0], wanted, got, c[1][i])
			}
		}
	}
}

func TestPagesHoldEachCommitOnce(t *testing.T) {
	committed := map[string]groups.Offsets{"g": {}, "old": {{}: {TimeMs: 1}}, "followed": {{}: {TimeMs: 9, Followed: true}}}
	for i := range int32(maxPageCommits + 5) {
		committed["g"][cluster.PartitionID{Index: i}] = groups.Offset{TimeMs: 5}
	}
	first := pageOf(committed, page{SinceMs: 5}, false)
	second := pageOf(committed, page{SinceMs: 5, After: first.Next}, false)
	if all := slices.Concat(first.Offsets, second.Offsets); len(all) != len(committed["g"]) || len(offsetsOf(all)) != len(all) || second.Next != nil {
		t.Errorf("pages of %d and %d, want %d in all", len(first.Offsets), len(second.Offsets), len(committed["g"]))
	}
}

func sampleRequest() catalogueRequest {
	const listed = "geo.clusters=a,b retention.time=1d"
	return catalogueRequest{"acme/prod", greeting{settled("a", nil, listed, listed).GeoShared, tenancy.GeoPeer{Producers: 7, Allowed: "a,b,c"}}, true, []string{"c"}, true, marks{1, 2, 3}}
}

func TestFormatsAreAsReleased(t *testing.T) {
	request, about := sampleRequest(), subject{"acme/prod", uuid.Max}
	stored, _ := copyOf("b", "a", request.greeting, nil)
	stored.Successor, stored.Claiming, stored.Left, stored.Own = "c", true, []string{"a"}, policies("retention.time=1d")
	var got []byte
	for _, message := range []any{
		request, stored, Remote{"b", []string{"https://b:9680"}, "PEM"}, problem{"not-shared", "no"},
		catalogueReply{
			request.greeting, "instance", marks{1, 2, 3}, []topicEntry{{"orders", uuid.Max, 2, policies("retention.ms=1"), 3}}, nil,
			[]groupConfig{{"g\xff", policies("k=v")}}, []shardDigest{{1, 2, 3}}, 4, "why",
		},
		offsetsRequest{about, page{1, 2, []byte("k")}},
		offsetsReply{[]commit{{"g", "orders", uuid.Max, 1, "m", 2, &partition.Progress{Offset: 3}}}, []byte("k")},
		handoverRequest{about, tenancy.Term{Number: 1, ID: 2}}, handoverReply{"why"}, map[string]LinkBacklog{"acme/prod": {1, 2, 3, "why"}},
		[]LinkEvent{{EventSetAside, "b", "orders", 1, 2, 3, 1, "orders.diverged", time.Unix(0, 0).UTC()}},
	} {
		got = append(append(got, meta.Put("", recordVersion, message).Value[1:]...), '\n')
	}
	const path = "testdata/v1.jsonl"
	if *update {
		if err := os.WriteFile(path, got, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if want, err := os.ReadFile(path); err != nil || string(got) != string(want) {
		t.Errorf("a format has changed (%v):\n%s", err, got)
	}
	var known remotes
	if err := known.Apply([]meta.Event{{KV: meta.KV{Key: remotesPrefix + "b", Value: []byte("\x02{}")}}}); err == nil || !strings.Contains(err.Error(), "version 2") {
		t.Errorf("a later version: %v", err)
	}
}

func FuzzMerge(f *testing.F) {
	seed, _ := json.Marshal(sampleRequest())
	f.Add(seed)
	f.Fuzz(func(t *testing.T, data []byte) {
		var request catalogueRequest
		if json.Unmarshal(data, &request) != nil {
			return
		}
		ours, _ := copyOf("b", "a", sampleRequest().greeting, nil)
		next, err := merge(ours, "a", request.greeting)
		if err == nil && (next.Self != "b" || next.Mode != ours.Mode || ours.Term.After(next.Term) || len(next.Slots) > maxSlots) {
			t.Errorf("%s leads to %+v", data, next)
		}
	})
}
