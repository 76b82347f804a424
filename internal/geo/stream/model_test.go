package stream

import (
	"bytes"
	"cmp"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/tenancy"
)

var seeds = flag.Uint64("seeds", 1, "how many seeds each model is run with")

var three = []string{"a", "b", "c"}

// model writes at random among faults, and remembers what was committed where.
type model struct {
	*world
	random  *rand.Rand
	written int
	// committed has each partition's values by the cluster that took them, in their order there.
	committed []map[string][]string
	aborted   map[string]bool
	open      map[*site]*transaction
}

type transaction struct {
	producer int64
	index    int32
	values   []string
}

func withSeeds(t *testing.T, l layout, test func(*model)) {
	l.clusters, l.oneWay = three, 10*time.Millisecond
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			inWorld(t, l, func(w *world) {
				m := &model{world: w, random: rand.New(rand.NewPCG(seed, 9)), aborted: map[string]bool{}, open: map[*site]*transaction{}}
				for range w.partitions {
					m.committed = append(m.committed, map[string][]string{})
				}
				test(m)
			})
		})
	}
}

func (m *model) anySite() *site { return m.sites[three[m.random.IntN(3)]] }

// write appends a batch, in a transaction or not, or ends the cluster's transaction.
func (m *model) write(s *site) {
	var values []string
	for range 1 + m.random.IntN(3) {
		m.written++
		values = append(values, fmt.Sprintf("%s%04d", s.name, m.written))
	}
	index, txn := m.random.Int32N(m.partitions), m.open[s]
	switch choice := m.random.IntN(6); {
	case choice < 3:
		// A producer for each batch, so that an append whose outcome is unknown can be repeated.
		s.append(index, batchOf(recordbatch.BuildOptions{Codec: recordbatch.Codec(choice % 2 * 2), Producer: &recordbatch.Producer{ID: int64(m.written)}}, values...))
		m.committed[index][s.name] = append(m.committed[index][s.name], values...)
	case txn == nil || choice == 3:
		txn = cmp.Or(txn, &transaction{producer: int64(m.written), index: index})
		s.append(txn.index, inTxn(txn.producer, int32(len(txn.values)), values...))
		m.open[s], txn.values = txn, append(txn.values, values...)
	default:
		m.finish(s, choice == 4)
	}
}

func (m *model) finish(s *site, commit bool) {
	txn := m.open[s]
	if delete(m.open, s); txn == nil {
		return
	}
	m.check(s.endTxn(txn.index, txn.producer, commit))
	for _, value := range txn.values {
		m.aborted[value] = !commit
	}
	if own := m.committed[txn.index]; commit {
		own[s.name] = append(own[s.name], txn.values...)
		slices.Sort(own[s.name])
	}
}

// disturb mostly lets a little time pass, so that faults find batches on their way.
func (m *model) disturb() {
	switch s := m.anySite(); m.random.IntN(16) {
	case 0, 1:
		s.restart(1 + m.random.Int32N(m.brokers))
	case 2:
		m.cut(s.name, m.anySite().name, true)
	case 3, 4:
		m.isolate(s.name, false)
	case 5:
		s.offload()
	case 6:
		time.Sleep(time.Second)
	default:
		time.Sleep(time.Duration(m.random.IntN(30)) * time.Millisecond)
	}
}

func (m *model) heal() {
	for _, s := range m.all() {
		m.isolate(s.name, false)
	}
	m.settle()
}

func TestActiveActiveAgainstAModel(t *testing.T) {
	withSeeds(t, layout{mode: tenancy.ActiveActive, brokers: 2, partitions: 2}, func(m *model) {
		for step := range 100 {
			m.write(m.anySite())
			if m.disturb(); step%10 == 0 {
				m.checkMove(false)
			}
		}
		for _, s := range m.all() {
			m.finish(s, true)
		}
		m.heal()
		time.Sleep(2 * measureEvery) // For the last skips.
		for _, s := range m.all() {
			for index, want := range m.committed {
				got := map[string][]string{}
				for _, value := range s.read(int32(index)).values() {
					got[value[:1]] = append(got[value[:1]], value)
				}
				if !maps.EqualFunc(got, want, slices.Equal) {
					m.Errorf("partition %d in %s:\n got %v\nwant %v", index, s.name, got, want)
				}
			}
			if events := s.reported(); len(events) > 0 {
				m.Errorf("%s reports %+v", s.name, events)
			}
		}
		for range 30 {
			m.checkMove(true)
		}
	})
}

// checkMove translates some offset: nothing unread lies below the result, and once the clusters have
// caught up, the first record from there on is an unread one.
func (m *model) checkMove(caughtUp bool) {
	from, to, index := m.anySite(), m.anySite(), m.random.Int32N(m.partitions)
	if from == to {
		return
	}
	source, read := from.read(index), map[string]bool{}
	offset := m.random.Int64N(source.LastStable + 1)
	for _, record := range source.committed {
		read[string(record.Value)] = record.Offset < offset
	}
	translated, final := translate(from, to, index, offset)
	target := to.read(index)
	exact := target.LastStable
	if i := slices.IndexFunc(target.committed, func(r recordbatch.Record) bool { return !read[string(r.Value)] }); i >= 0 {
		exact = target.committed[i].Offset
	}
	if translated > exact || caughtUp && (translated != exact || !final) {
		m.Errorf("offset %d of partition %d in %s became %d in %s (final: %v), and the first unread record is at %d",
			offset, index, from.name, translated, to.name, final, exact)
	}
}

func TestActivePassiveAgainstAModel(t *testing.T) {
	t.Run("plain", func(t *testing.T) { switchAtRandom(t, layout{brokers: 2, partitions: 2}) })
	t.Run("compacted", func(t *testing.T) { switchAtRandom(t, layout{configs: compacted}) })
}

func switchAtRandom(t *testing.T, l layout) {
	withSeeds(t, l, func(m *model) {
		primary, unknown := m.sites["a"], map[string]bool{}
		work := func(steps int) {
			for range steps {
				m.write(primary)
				m.disturb()
			}
		}
		for round := range 3 {
			work(20)
			next := m.sites[three[(slices.Index(three, primary.name)+1+m.random.IntN(2))%3]]
			if round == 1 {
				m.handOver(primary, next)
				primary = next
				continue
			}
			m.cut(primary.name, next.name, true)
			for range 4 {
				m.write(primary) // The third cluster may get these.
				time.Sleep(20 * time.Millisecond)
			}
			if txn := m.open[primary]; txn != nil {
				for _, value := range txn.values {
					unknown[value] = true
				}
			}
			delete(m.open, primary)
			m.promote(next.name, three...)
			primary = next
		}
		work(10)
		m.finish(primary, true)
		time.Sleep(time.Second) // For the markers of the last promotion.
		m.heal()
		for index := range m.partitions {
			m.checkCopies(primary, index, unknown)
		}
	})
}

// handOver loses nothing, whatever was behind or had diverged.
func (m *model) handOver(from, to *site) {
	from.follow(from.name, to.name)
	m.finish(from, true)
	m.cut(from.name, to.name, false)
	m.eventually("the primary is drained", func() bool {
		drained := 0
		for id := range m.brokers {
			ids, err := from.broker(id+1).streams.Drained(m.Context(), Link{from.namespace, to.name})
			m.check(err)
			drained += len(ids)
		}
		return drained == int(m.partitions)
	})
	for index := range m.partitions {
		if got, want := to.read(index).values(), from.read(index).values(); !slices.Equal(got, want) {
			m.Errorf("partition %d after the hand-over:\n got %v\nwant %v", index, got, want)
		}
	}
	m.promote(to.name, three...)
}

// checkCopies finds the same bytes everywhere, and each committed record there or set aside where it was written.
func (m *model) checkCopies(primary *site, index int32, unknown map[string]bool) {
	want := primary.read(index)
	if want.LastStable != want.End {
		m.Errorf("partition %d has a transaction open at %d", index, want.LastStable)
	}
	kept := want.values()
	if len(slices.Compact(slices.Sorted(slices.Values(kept)))) != len(kept) || slices.ContainsFunc(kept, func(v string) bool { return m.aborted[v] || unknown[v] }) {
		m.Errorf("partition %d has a record twice, or one that was not committed: %v", index, kept)
	}
	for _, s := range m.all() {
		got := s.read(index)
		identical := slices.EqualFunc(got.batches, want.batches, func(a, b recordbatch.Batch) bool { return bytes.Equal(a, b) })
		// Each cluster compacts by itself, and so removes aborted records and markers in its own time.
		if got.Offsets != want.Offsets || !reflect.DeepEqual(got.committed, want.committed) || !identical && m.configs == nil {
			m.Errorf("partition %d in %s:\n got %+v %v\nwant %+v %v", index, s.name, got.Offsets, got.values(), want.Offsets, kept)
		}
		aside := s.aside(index)
		for _, value := range m.committed[index][s.name] {
			if !slices.Contains(kept, value) && !slices.Contains(aside, value) {
				m.Errorf("%s is lost: partition %d has %v, and %s has set aside %v", value, index, kept, s.name, aside)
			}
		}
		s.must(index, func(p *partition.Partition) error {
			if n := len(got.batches); n > 0 && p.Epoch() < got.batches[n-1].LeaderEpoch() {
				m.Errorf("%s serves epoch %d in epoch %d", s.name, got.batches[n-1].LeaderEpoch(), p.Epoch())
			}
			return nil
		})
	}
}

var compacted = settings{"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0", "delete.retention.ms": "1000"}

func TestCompactionConvergesAgainstAModel(t *testing.T) {
	fewKeys := func(s *site) { s.CompactionBytes, s.TailBytes = 1, 1 }
	withSeeds(t, layout{mode: tenancy.ActiveActive, configs: compacted, prepare: fewKeys}, func(m *model) {
		type version struct {
			timeMs int64
			origin uint32
			value  string
		}
		latest, began := map[string]version{}, time.Now()
		for step := range 80 {
			// Timestamps tie and go backwards, but not behind a tombstone that may have expired.
			s, key := m.anySite(), fmt.Sprint(m.random.IntN(8))
			at, value := began.Add(time.Duration(m.random.IntN(3)+step/8)*time.Millisecond), fmt.Sprint(s.name, step)
			if old := latest[key]; old.value == "" && old.timeMs >= at.UnixMilli() {
				at = time.UnixMilli(old.timeMs + 1)
			}
			if m.random.IntN(4) == 0 && at.UnixMilli() > latest[key].timeMs {
				value = ""
			}
			s.set(key, value, time.Since(at))
			v := version{at.UnixMilli(), tenancy.OriginOf(s.name), value}
			if old := latest[key]; cmp.Or(cmp.Compare(v.timeMs, old.timeMs), cmp.Compare(v.origin, old.origin)) >= 0 {
				latest[key] = v
			}
			m.disturb()
		}
		m.heal()
		var want []string
		for key, v := range latest {
			if v.value != "" {
				want = append(want, key+"="+v.value)
			}
		}
		slices.Sort(want)
		for _, s := range m.all() {
			s.offload()
		}
		for _, s := range m.all() {
			s.awaitPairs(want...)
		}
	})
}

func (s *site) pairs() (pairs []string) {
	for _, record := range s.read(0).committed {
		pairs = append(pairs, string(record.Key)+"="+string(record.Value))
	}
	return slices.Sorted(slices.Values(pairs))
}

func (s *site) awaitPairs(want ...string) {
	s.world.Helper()
	for deadline := time.Now().Add(time.Minute); !slices.Equal(s.pairs(), want); time.Sleep(500 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.world.Fatalf("%s has %s, want %s", s.name, strings.Join(s.pairs(), " "), strings.Join(want, " "))
		}
	}
}
