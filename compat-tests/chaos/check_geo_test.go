package chaos

import (
	"maps"
	"slices"
	"testing"
)

// place gives a cluster's log these records. In active-active they get their origins and new offsets.
func (h *GeoHistory) place(cluster string, log Log, records ...Record) {
	if h.Logs[cluster] == nil {
		h.Logs[cluster] = map[Log][]GeoEntry{}
	}
	h.Logs[cluster][log] = nil
	for i, record := range records {
		w := h.Writes[record]
		entry := GeoEntry{Delivery: Delivery{w.Offset, record}}
		if foreign := h.ActiveActive && w.Cluster != cluster; foreign || w.Offset == NoOffset {
			if entry.Offset = int64(100 + i); foreign {
				entry.Origins = []string{w.Cluster}
			}
		}
		h.Logs[cluster][log] = append(h.Logs[cluster][log], entry)
	}
}

func geoWriteOf(log Log, cluster, producer string, fate Fate, offset int64) GeoWrite {
	return GeoWrite{Log: log, Cluster: cluster, Producer: producer, Transaction: NoTransaction, Fate: fate, Offset: offset}
}

func keyed(cluster, key string, offset, timestampMs int64, tombstone bool) GeoWrite {
	w := geoWriteOf(balances, cluster, "keys of "+cluster, Committed, offset)
	w.Key, w.TimestampMs, w.Tombstone = key, timestampMs, tombstone
	return w
}

// soundActiveHistory has clusters that interleave differently, a send and a transaction in doubt, and keys that tie.
func soundActiveHistory() GeoHistory {
	h := GeoHistory{ActiveActive: true, Logs: map[string]map[Log][]GeoEntry{}, Writes: []GeoWrite{
		0: geoWriteOf(debits, "a", "p", Committed, 0), 1: geoWriteOf(debits, "a", "p", Committed, 1),
		2: geoWriteOf(debits, "a", "q", Committed, 2), 3: geoWriteOf(debits, "b", "r", Committed, 0),
		4: geoWriteOf(debits, "b", "r", InDoubt, NoOffset), 5: geoWriteOf(debits, "b", "s", Aborted, 1),
		6: geoWriteOf(debits, "a", "t", InDoubt, 3), 7: geoWriteOf(credits, "a", "t", InDoubt, 0),
		8: keyed("a", "changed", 0, 10, false), 9: keyed("b", "changed", 0, 20, false),
		10: keyed("a", "tied", 1, 30, false), 11: keyed("b", "tied", 1, 30, false),
		12: keyed("b", "deleted", 2, 40, false), 13: keyed("a", "deleted", 2, 50, true),
	}}
	h.Writes[6].Transaction, h.Writes[7].Transaction = 6, 6
	h.place("a", debits, 0, 1, 2, 6, 3)
	h.place("b", debits, 3, 0, 1, 2, 6)
	h.placeEverywhere(credits, 7)
	h.placeEverywhere(balances, 9, 11, 13)
	return h
}

// soundPassiveHistory is that of a forced promotion of b, which lacked two of a's records.
func soundPassiveHistory() GeoHistory {
	h := GeoHistory{Logs: map[string]map[Log][]GeoEntry{}, Writes: []GeoWrite{
		0: geoWriteOf(debits, "a", "p", Committed, 0), 1: geoWriteOf(debits, "a", "p", Committed, 1),
		2: geoWriteOf(debits, "a", "p", Committed, 2), 3: geoWriteOf(debits, "b", "q", Committed, 2),
		4: geoWriteOf(debits, "b", "q", InDoubt, NoOffset),
		5: keyed("a", "kept", 0, 20, false), 6: keyed("a", "kept", 1, 20, true),
		7: keyed("b", "changed", 1, 10, false), 8: keyed("b", "changed", 2, 10, false),
	}}
	h.Writes[1].Exposed, h.Writes[2].Exposed, h.Writes[6].Exposed = true, true, true
	h.placeEverywhere(debits, 0, 1, 3)
	h.place("a", balances, 5, 7, 8)
	h.place("b", balances, 5, 8)
	h.Asides = map[string]map[Log][]GeoEntry{"a": {debits: {{Delivery: Delivery{0, 2}}}}}
	return h
}

func (h *GeoHistory) placeEverywhere(log Log, records ...Record) {
	h.place("a", log, records...)
	h.place("b", log, records...)
}

func TestReplicationCheckerCatchesWhatIsPlanted(t *testing.T) {
	inB := func(log Log, records ...Record) func(*GeoHistory) {
		return func(h *GeoHistory) { h.place("b", log, records...) }
	}
	inBoth := func(log Log, records ...Record) func(*GeoHistory) {
		return func(h *GeoHistory) { h.placeEverywhere(log, records...) }
	}
	active, passive := soundActiveHistory, soundPassiveHistory
	for _, test := range []struct {
		name  string
		sound func() GeoHistory
		plant func(*GeoHistory)
		want  []Kind
	}{
		{"nothing in active-active", active, func(*GeoHistory) {}, nil},
		{"a record that does not arrive", active, inB(debits, 3, 0, 2, 6), []Kind{Lost, Diverged}},
		{"a record that arrives twice", active, inB(debits, 3, 0, 1, 1, 2, 6), []Kind{Duplicated}},
		{"a record that comes home", active, func(h *GeoHistory) {
			h.Logs["a"][debits] = append(h.Logs["a"][debits], GeoEntry{Delivery{200, 0}, []string{"b"}})
		}, []Kind{Looped}},
		{"a record that was relayed", active, func(h *GeoHistory) { h.Logs["b"][debits][1].Origins = []string{"c"} }, []Kind{WrongOrigin}},
		{"one producer's records swapped", active, inB(debits, 3, 1, 0, 2, 6), []Kind{Reordered}},
		{"one origin's records swapped", active, inB(debits, 3, 0, 2, 1, 6), []Kind{Reordered}},
		{"a send in doubt that only its cluster has", active, inB(debits, 3, 4, 0, 1, 2, 6), []Kind{Diverged}},
		{"an aborted record", active, inBoth(debits, 0, 1, 2, 6, 3, 5), []Kind{AbortedRead}},
		{"half a transaction", active, inBoth(credits), []Kind{Torn}},
		{"another partition's record", active, inBoth(credits, 7, 0), []Kind{NeverSent}},
		{"a tie that goes both ways", active, inB(balances, 9, 10, 13), []Kind{Diverged}},
		{"the earlier timestamp wins", active, inBoth(balances, 8, 11, 13), []Kind{WrongValue}},
		{"a deleted key is back", active, inBoth(balances, 9, 11, 12), []Kind{WrongValue}},
		{"a key is gone", active, inBoth(balances, 11, 13), []Kind{LostKey}},

		{"nothing in active-passive", passive, func(*GeoHistory) {}, nil},
		{"a tail that is dropped", passive, func(h *GeoHistory) { h.Asides = nil }, []Kind{Lost}},
		{"a record set aside with no forced promotion", passive, func(h *GeoHistory) { h.Writes[2].Exposed = false }, []Kind{Lost}},
		{"a tail that is set aside twice", passive, func(h *GeoHistory) {
			h.Asides["a"][debits] = append(h.Asides["a"][debits], GeoEntry{Delivery: Delivery{1, 2}})
		}, []Kind{Duplicated}},
		{"a tail that stays", passive, func(h *GeoHistory) { h.place("a", debits, 0, 1, 2) }, []Kind{Duplicated, Lost, Diverged}},
		{"a copy at other offsets", passive, func(h *GeoHistory) { h.Logs["b"][debits][2].Offset++ }, []Kind{TwoValues, Diverged}},
		{"an old value on a copy", passive, inB(balances, 5, 7), []Kind{WrongValue, Diverged}},
	} {
		t.Run(test.name, func(t *testing.T) {
			h := test.sound()
			test.plant(&h)
			findings := CheckGeo(h)
			if got := slices.Sorted(maps.Keys(findings)); !slices.Equal(got, slices.Sorted(slices.Values(test.want))) {
				t.Errorf("got %+v, want %q", findings, test.want)
			}
		})
	}
}
