package groups

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/internal/cluster"
)

const defaultSeeds = 12

func eachSeed(t *testing.T, test func(t *testing.T, random *rand.Rand)) {
	first, count := 1, defaultSeeds
	if n, err := strconv.Atoi(os.Getenv("TERRACE_SEEDS")); err == nil {
		count = n
	}
	if seed, err := strconv.Atoi(os.Getenv("TERRACE_SEED")); err == nil {
		first, count = seed, 1
	}
	for seed := first; seed < first+count; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { test(t, rand.New(rand.NewPCG(uint64(seed), 0))) })
	}
}

// savedState is everything that a replay must reproduce, and each stable group as it is served.
func (w *world) savedState() map[string]any {
	w.committed("") // Loads the shard.
	synctest.Wait()
	sh := w.shards[w.logID()]
	sh.mu.Lock()
	defer sh.mu.Unlock()
	state := map[string]any{"bytes": sh.savedBytes}
	for id, g := range sh.groups {
		if g.membership != nil {
			state["members of "+id] = *g.membership
		}
		if g.consumer != nil {
			state["consumers of "+id] = consumerFacts(g.consumer)
		}
		if len(g.offsets) > 0 {
			state["offsets of "+id] = maps.Clone(g.offsets)
		}
		if g.classic.state == Stable {
			wantEqual(w.T, g.classic.describe(id), newClassicGroup(g.membership, time.Now()).describe(id))
		}
	}
	wantEqual(w.T, []int{sh.queuedBytes, sh.queuedGrowth}, []int{0, 0})
	return state
}

// Writes pile up behind stalled appends, the owner changes, and the log is compacted meanwhile.
// Offsets must follow a plain map, and a replay must give what was live.
func TestReplayGivesTheLiveState(t *testing.T) {
	eachSeed(t, func(t *testing.T, random *rand.Rand) {
		inWorld(t, func(w *world) {
			ids := []cluster.PartitionID{w.newTopic(), w.newTopic(), w.newTopic()}
			model := map[string]positions{"s0": {}, "s1": {}, "s2": {}}
			var calls sync.WaitGroup
			for round := range int64(30) {
				release := w.hold([]string{"append", "ack"}[random.IntN(2)])
				for step := range int64(random.IntN(10)) {
					simple, id := fmt.Sprint("s", random.IntN(3)), ids[random.IntN(3)]
					switch choice := random.IntN(8); {
					case choice == 0 && w.state(simple) == Empty:
						calls.Go(func() { w.Delete(w.Context(), testNamespace, []string{simple}) })
						clear(model[simple])
					case choice < 3:
						group, instance := fmt.Sprint("g", random.IntN(2)), []string{"", "A", "B"}[random.IntN(3)]
						calls.Go(func() {
							if joined, err := w.Join(w.Context(), testNamespace, group, joinAs("", instance)); err == nil {
								_ = w.assign(group, joined)
							}
						})
					default:
						calls.Go(func() { _ = w.commit(simple, id, round*10+step) })
						model[simple][id] = round*10 + step
					}
					synctest.Wait()
				}
				time.Sleep(time.Duration(random.IntN(8000))*time.Millisecond + time.Microsecond)
				release()
				live := w.savedState()
				if random.IntN(2) == 0 {
					w.failOver()
					wantEqual(w.T, w.savedState(), live)
				}
				for group, want := range model {
					wantEqual(w.T, w.committed(group), want)
				}
			}
			var records int64
			for _, batch := range w.term().batches {
				records += int64(batch.RecordCount())
			}
			if records == w.term().end {
				w.Error("the log was never compacted")
			}
			w.Close()
			calls.Wait()
		})
	})
}

// Whatever members do, the counters stay true, every request is answered once, and a group that
// is left alone ends empty.
func TestRandomMembers(t *testing.T) {
	eachSeed(t, func(t *testing.T, random *rand.Rand) {
		b := newBench(t)
		var joins []reply[Joined]
		var syncs []reply[Synced]
		for step := range 600 {
			var who Identity
			if members := b.g.byArrival(); len(members) > 0 {
				who = members[random.IntN(len(members))].Identity
			}
			protocols := [][]string{{"range"}, {"sticky", "range"}, {"sticky"}}[random.IntN(3)]
			switch random.IntN(10) {
			case 0:
				req := joinAs("", []string{"", "", "A", "B"}[random.IntN(4)], protocols...)
				req.RequireMemberID = random.IntN(4) == 0
				joins = append(joins, b.join(req, fmt.Sprint(step)))
			case 1, 2:
				joins = append(joins, b.join(joinAs(who.MemberID, who.InstanceID, protocols...), fmt.Sprint(step)))
			case 3, 4, 5:
				syncs = append(syncs, b.sync(who.MemberID))
			case 6:
				b.g.leave(b.now, []Identity{who}[:random.IntN(2)])
			case 7:
				b.pass(time.Duration(random.IntN(12_000))*time.Millisecond, who.MemberID)
			default:
				if b.g.unsaved != nil {
					b.store()
				}
			}
			b.checkCounters()
		}
		b.pass(10 * time.Minute)
		wantEqual(t, []any{b.g.state, b.g.bytes, len(b.g.offers), len(b.g.instances)}, []any{Empty, 0, 0, 0})
		for _, answer := range joins {
			wantEqual(t, len(answer), 1)
		}
		for _, answer := range syncs {
			wantEqual(t, len(answer), 1)
		}
	})
}

func (b *bench) checkCounters() {
	b.Helper()
	joining, size := 0, 0
	for _, m := range b.g.members {
		size += m.bytes() + len(m.assignment)
		if m.join != nil {
			joining++
		}
	}
	for id := range b.g.pending {
		size += memberOverheadBytes + len(id)
	}
	led := len(b.g.members) == 0 || b.g.members[b.g.leader] != nil
	wantEqual(b.T, []any{b.g.joining, b.g.bytes, led}, []any{joining, size, true})
}
