package ledgers

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/terrace/terrace/bookie"
)

func named(name byte) bookie.ID { return bookie.ID{15: name} }

// names spells an ensemble, with a dash for a vacant slot.
func names(ensemble []bookie.ID) string {
	var text []byte
	for _, id := range ensemble {
		text = append(text, max(id[15], '-'))
	}
	return string(text)
}

func TestWindowConfirmsInOrder(t *testing.T) {
	w := window{ackQuorum: 2, confirmed: bookie.NoEntry}
	for range 3 {
		w.entries.push(pending{sent: 0b111})
	}
	for _, step := range []struct {
		slot             int
		entry, confirmed bookie.EntryID
		stored           bool
	}{
		{0, 1, -1, true}, {1, 1, -1, true}, // Entry 1 waits for entry 0.
		{0, 0, -1, true}, {0, 0, -1, true}, // One bookie counts once.
		{1, 0, -1, false},
		{2, 0, 1, true},
	} {
		w.onAnswer(step.slot, step.entry, step.stored)
		for more := true; more; {
			_, more = w.confirmNext()
		}
		if w.confirmed != step.confirmed {
			t.Fatalf("after %+v: confirmed through %d", step, w.confirmed)
		}
	}
}

func TestRingMatchesASlice(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var r ring[int]
	var model []int
	for i := range 6000 {
		if growing := i/1000%2 == 0; len(model) == 0 || growing == (random.IntN(10) < 7) {
			r.push(i)
			model = append(model, i)
			continue
		}
		if got := r.pop(); got != model[0] {
			t.Fatalf("step %d: popped %d, want %d", i, got, model[0])
		}
		model = model[1:]
	}
	for r.count > 0 {
		r.pop()
	}
	if len(r.items) > keptRingItems {
		t.Fatalf("an empty ring keeps room for %d items", len(r.items))
	}
}

func TestPlacement(t *testing.T) {
	at := func(name byte, rack, pool string, c condition) candidate {
		return candidate{id: named(name), rack: rack, pool: pool, condition: c, freeBytes: 1, luck: float64(name)}
	}
	for name, c := range map[string]struct {
		all   []candidate
		pools []string
		want  string
	}{
		"racks are spread": {want: "acd", all: []candidate{
			at('a', "1", "", healthy), at('b', "1", "", healthy), at('c', "2", "", healthy), at('d', "3", "", healthy)}},
		"a live bookie beats a new rack": {want: "acb", all: []candidate{
			at('a', "1", "", healthy), at('b', "1", "", healthy), at('c', "2", "", healthy), at('d', "3", "", down)}},
		"the unfit come last": {want: "edc", all: []candidate{
			at('a', "", "", down), at('b', "", "", readOnly), at('c', "", "", draining), at('d', "", "", impaired), at('e', "", "", healthy)}},
		"a down bookie fills a slot": {want: "bca", all: []candidate{
			at('a', "", "", down), at('b', "", "", healthy), at('c', "", "", healthy)}},
		"a forgotten one does not": {want: "bc-", all: []candidate{
			at('a', "", "", forgotten), at('b', "", "", healthy), at('c', "", "", healthy)}},
		"other pools are not used": {want: "bc-", all: []candidate{
			at('a', "", "gold", healthy), at('b', "", "", healthy), at('c', "", "", healthy)}},
		"the fallback pool makes up": {want: "dea", pools: []string{"gold", ""}, all: []candidate{
			at('a', "", "", healthy), at('b', "", "", healthy), at('c', "", "gold", down), at('d', "", "gold", healthy), at('e', "", "gold", healthy)}},
		"a quorum must take writes": {all: []candidate{
			at('a', "", "", healthy), at('b', "", "", readOnly), at('c', "", "", down)}},
	} {
		ensemble, err := place(c.all, c.pools, 3, 2)
		if names(ensemble) != c.want || errors.Is(err, ErrNotEnoughBookies) != (c.want == "") {
			t.Errorf("%s: got %q and %v, want %q", name, names(ensemble), err, c.want)
		}
	}

	all := []candidate{at('a', "1", "", healthy), at('b', "2", "", healthy), at('c', "2", "", healthy), at('d', "1", "", healthy)}
	if spare, _ := pickSpare(all, nil, []bookie.ID{named('a'), named('b')}, 0); spare != named('d') {
		t.Errorf("the spare is %c, want the one in the leaver's rack", spare[15])
	}
}

func TestPlacementFollowsFreeSpace(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	const rounds = 2000
	roomy := 0
	for range rounds {
		chosen, _ := pick([]candidate{
			{id: named('a'), freeBytes: 3 << 30, luck: random.ExpFloat64()},
			{id: named('b'), freeBytes: 1 << 30, luck: random.ExpFloat64()},
		}, nil, nil, healthy)
		if chosen.id == named('a') {
			roomy++
		}
	}
	if roomy < rounds*70/100 || roomy > rounds*80/100 {
		t.Fatalf("three quarters of the free space got %d of %d ledgers", roomy, rounds)
	}
}

func TestJudge(t *testing.T) {
	var j judge
	for i, step := range []struct {
		second   int64
		answered bool
		counts   writeCounts
		want     condition
	}{
		{0, true, writeCounts{sent: 10}, healthy},
		{1, true, writeCounts{sent: 20, acked: 10}, healthy},
		{2, true, writeCounts{sent: 30, acked: 12}, healthy},
		{3, true, writeCounts{sent: 40, acked: 14}, impaired}, // It moves, but is two seconds behind.
		{4, true, writeCounts{sent: 40, acked: 40}, healthy},
		{5, true, writeCounts{sent: 41, acked: 40, failed: 1}, impaired},
		{9, true, writeCounts{sent: 41, acked: 40, failed: 1}, impaired},
		{10, true, writeCounts{sent: 41, acked: 40, failed: 1}, healthy},
		{11, false, writeCounts{sent: 42, acked: 40, failed: 2}, down},
		{12, true, writeCounts{sent: 42, acked: 40, failed: 2}, healthy},
	} {
		got := j.observe(time.Unix(step.second, 0), bookie.Status{}, step.answered, step.counts)
		if got.condition != step.want || got.unfitSince.IsZero() != (step.want == healthy) || got.downSince.IsZero() != step.answered {
			t.Fatalf("step %d: got %+v, want condition %d", i, got, step.want)
		}
	}
}

func TestSubtractMatchesSets(t *testing.T) {
	runsOf := func(set uint) (runs []bookie.Run) {
		for id := range bookie.EntryID(6) {
			if last := len(runs) - 1; set>>id&1 == 1 && last >= 0 && runs[last].To == id {
				runs[last].To++
			} else if set>>id&1 == 1 {
				runs = append(runs, bookie.Run{From: id, To: id + 1})
			}
		}
		return runs
	}
	for wanted := range uint(64) {
		for held := range uint(64) {
			if got := subtract(runsOf(wanted), runsOf(held)); !slices.Equal(got, runsOf(wanted&^held)) {
				t.Fatalf("%v without %v is %v", runsOf(wanted), runsOf(held), got)
			}
		}
	}
}
