package cluster

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/terrace/terrace/internal/meta"
)

const mebibyte = 1 << 20

// world runs brokers' meters and a controller's duties over made-up traffic.
type world struct {
	*model
	duties duties
	now    time.Time
	random *rand.Rand
	noise  float64                 // Each sample is off by up to this part.
	demand map[PartitionID]float64 // In MiB a second.
	order  []PartitionID
	meters map[NodeID]meter
	moves  map[PartitionID]int
}

func newWorld(t *testing.T, brokers int, seed uint64) *world {
	w := &world{
		model: &model{T: t, state: newState()}, now: time.Unix(1<<30, 0), random: rand.New(rand.NewPCG(seed, 0)),
		demand: map[PartitionID]float64{}, meters: map[NodeID]meter{}, moves: map[PartitionID]int{},
	}
	for range brokers {
		w.addBroker()
	}
	return w
}

func (w *world) addBroker() {
	id := NodeID(len(w.meters))
	w.meters[id] = meter{}
	w.setBroker(id, NodeLive, 0)
}

// place adds a topic, given the demand of each broker's partitions.
func (w *world) place(byBroker ...[]float64) {
	topic := &Topic{ID: TopicID{byte(len(w.topics))}, Name: fmt.Sprint(len(w.topics)), Partitions: int32(len(slices.Concat(byBroker...)))}
	w.apply(func(r meta.Revision) change { return topicChange{topic, r} })
	id := PartitionID{Topic: topic.ID}
	for broker, demands := range byBroker {
		for _, demand := range demands {
			w.apply(func(r meta.Revision) change { return ownerChange{id, Ownership{NodeID(broker), 0, r, 0}} })
			w.demand[id], w.order = demand, append(w.order, id)
			id.Index++
		}
	}
}

func (w *world) brokerOf(id PartitionID) NodeID {
	owner, _ := w.owner(id)
	return owner.Broker
}

// run returns how many partitions moved in that time.
func (w *world) run(d time.Duration) (moved int) {
	for range d / loadInterval {
		w.now = w.now.Add(loadInterval)
		w.duties.hear(w.state, w.survey(), w.now)
		for range loadInterval / choreInterval {
			tasks := w.duties.balance(w.state, w.revision, w.now)
			if len(tasks) == 0 {
				break
			}
			for _, task := range tasks {
				moved += task.moves
				for _, op := range task.Then {
					w.revision++
					applyOps(w.T, w.state, w.revision, op)
					decoded, _ := decodeChange(meta.Event{KV: meta.KV{Key: op.Key, Value: op.Value, Revision: w.revision}})
					w.moves[decoded.(ownerChange).partition]++
				}
			}
		}
	}
	return moved
}

func (w *world) survey() survey {
	traffic, reports := map[NodeID]map[PartitionID]int64{}, survey{}
	for broker := range w.meters {
		traffic[broker] = map[PartitionID]int64{}
	}
	for _, id := range w.order {
		if demand := w.demand[id] * (1 + w.noise*(2*w.random.Float64()-1)); demand > 0 {
			traffic[w.brokerOf(id)][id] = int64(demand * mebibyte * loadInterval.Seconds())
		}
	}
	for broker, m := range w.meters {
		reports[broker] = m.sample(traffic[broker], loadInterval, func(id PartitionID) bool { return w.brokerOf(id) == broker })
	}
	return reports
}

func (w *world) totals() []float64 {
	totals := make([]float64, len(w.meters))
	for _, id := range w.order {
		totals[w.brokerOf(id)] += w.demand[id]
	}
	return totals
}

func times(count int, demand float64) []float64 { return slices.Repeat([]float64{demand}, count) }

func TestWhatMovesForTraffic(t *testing.T) {
	type layout = [][]float64 // MiB a second, by broker and partition.
	for name, test := range map[string]struct {
		layout layout
		want   []float64 // The brokers' traffic in the end, rising.
		moves  int
	}{
		"even":                            {layout{times(6, 20), times(5, 20), times(5, 20)}, []float64{100, 100, 120}, 0},
		"as even as can be":               {layout{{50, 50}, {50}, {50}}, []float64{50, 50, 100}, 0},
		"fewer partitions than brokers":   {layout{{50}, {50}, {}}, []float64{0, 50, 50}, 0},
		"one hot partition":               {layout{{500, 0}, {0, 0}, {0, 0}}, []float64{0, 0, 500}, 0},
		"slight traffic":                  {layout{times(4, 1.5), times(4, 0)}, []float64{0, 6}, 0},
		"a modest gap":                    {layout{times(10, 13), times(10, 10)}, []float64{100, 130}, 0},
		"busy and idle change places":     {layout{times(4, 20), times(4, 0)}, []float64{40, 40}, 4},
		"a hot one's neighbours leave it": {layout{{100, 10, 10}, times(3, 10)}, []float64{50, 100}, 2},
		"a new broker takes even shares":  {layout{times(6, 20), times(6, 20), {}}, []float64{80, 80, 80}, 4},
		"idle ones even out by count":     {layout{{100, 0, 0, 0, 0, 0}, {}}, []float64{0, 100}, 3},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, len(test.layout), 0)
			w.noise = 0.1
			w.place(test.layout...)
			moved := w.run(3 * restTime)
			if got := slices.Sorted(slices.Values(w.totals())); moved != test.moves || !slices.Equal(got, test.want) {
				t.Errorf("%d moves led to %v, want %d and %v", moved, got, test.moves, test.want)
			}
		})
	}
}

func TestBurstsMoveNothing(t *testing.T) {
	w := newWorld(t, 2, 0)
	w.place(times(4, 0), times(4, 0))
	for range 20 {
		for _, demand := range []float64{1000, 0} {
			for _, id := range w.order[:4] {
				w.demand[id] = demand
			}
			if moved := w.run(25 * time.Second); moved != 0 {
				t.Fatalf("%d moves", moved)
			}
		}
	}
}

func TestShedPartitionsRestUnderBothRules(t *testing.T) {
	w := newWorld(t, 2, 0)
	w.place([]float64{100, 10, 10}, times(3, 10))
	if moved := w.run(time.Minute); moved != 2 {
		t.Fatalf("%d moves, want the hot partition's two neighbours", moved)
	}
	// Counts and traffic now both call for their return, so others must go instead.
	w.demand[w.order[0]] = 0
	w.run(restTime - time.Minute)
	if w.moves[w.order[1]] != 1 || w.moves[w.order[2]] != 1 {
		t.Errorf("a resting partition moved: %v", w.moves)
	}
	w.wantEven()
}

func TestNewControllerLeavesWhatWasShed(t *testing.T) {
	w := newWorld(t, 2, 0)
	w.place([]float64{100, 10, 10}, times(3, 10))
	w.run(2 * time.Minute)
	w.duties = duties{}
	for _, at := range []time.Time{w.now, w.now.Add(settleTime)} {
		if tasks := w.duties.balance(w.state, w.revision, at); len(tasks) != 0 {
			t.Fatal("it moves partitions before it knows their traffic")
		}
	}
	if moved := w.run(2 * restTime); moved != 0 {
		t.Errorf("%d moves", moved)
	}
}

func TestNothingIsShedToABrokerThatDoesNotReport(t *testing.T) {
	w := newWorld(t, 2, 0)
	w.place(times(4, 20), times(4, 0))
	delete(w.meters, 1)
	if moved := w.run(restTime); moved != 0 {
		t.Errorf("%d moves", moved)
	}
}

func TestSkewedTrafficSettlesInFewMoves(t *testing.T) {
	first, count := seeds()
	for seed := first; seed < first+count; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w := newWorld(t, 2+int(seed%4), seed)
			w.noise = 0.2
			for range 1 + w.random.IntN(3) {
				layout, each := make([][]float64, len(w.meters)), 1+w.random.IntN(5)
				for broker := range layout {
					for range each {
						busy := w.random.IntN(len(layout)) >= broker
						layout[broker] = append(layout[broker], map[bool]float64{true: 3 + 20*w.random.ExpFloat64()}[busy])
					}
				}
				w.place(layout...)
			}
			w.run(time.Duration(w.random.IntN(120)) * time.Second)
			w.addBroker()
			if moved := w.run(3 * restTime); moved > len(w.order)*3/2 {
				t.Errorf("%d moves of %d partitions", moved, len(w.order))
			}
			w.wantNoGrossGap()
			// Noise may yet tip a case that lies on a threshold, but only for the better, and once.
			clear(w.moves)
			before := w.unevenness()
			w.run(3 * restTime)
			for id, count := range w.moves {
				if w.demand[id] > 0 && (count > 1 || w.unevenness() >= before) {
					t.Errorf("%s made %d late moves, and unevenness went from %.0f to %.0f", id, count, before, w.unevenness())
				}
			}
			w.noise = 0
			w.run(restTime + time.Minute)
			if moved := w.run(restTime + time.Minute); moved != 0 {
				t.Errorf("%d moves under steady traffic", moved)
			}
		})
	}
}

func (w *world) unevenness() (sumOfSquares float64) {
	for _, total := range w.totals() {
		sumOfSquares += total * total
	}
	return sumOfSquares
}

// wantNoGrossGap fails if a broker has twice the traffic of another, and could plainly share it.
func (w *world) wantNoGrossGap() {
	totals := w.totals()
	least := slices.Min(totals)
	for id, demand := range w.demand {
		if total := totals[w.brokerOf(id)]; total > 2*least+12 && demand > total/50 && demand < (total-least)/2 {
			w.Errorf("brokers have %.0f, though one with %.0f could give up %.0f", totals, total, demand)
		}
	}
}

func TestReportIsBoundedAndForgetsWhatIsGone(t *testing.T) {
	m, traffic, all := meter{}, map[PartitionID]int64{}, func(PartitionID) bool { return true }
	for index := range int32(4 * maxBusy) {
		traffic[PartitionID{Index: index}] = 15 * mebibyte
	}
	traffic[PartitionID{Index: 0}] = 1500 * mebibyte
	got := m.sample(traffic, loadInterval, all)
	const total = (4*maxBusy + 99) * mebibyte
	if got.Total != total || got.Latest != 3*total || !slices.Equal(got.Busy, []partitionRate{{Rate: 100 * mebibyte}}) {
		t.Errorf("total %d, latest %d, %d busy", got.Total, got.Latest, len(got.Busy))
	}
	if got = m.sample(nil, loadInterval, func(id PartitionID) bool { return id.Index == 1 }); len(m) != 1 || got.Latest != 0 {
		t.Errorf("%d partitions are kept, with %+v", len(m), got)
	}
	for range 40 {
		m.sample(nil, loadInterval, all)
	}
	if len(m) != 0 {
		t.Errorf("an idle partition is kept: %v", m)
	}
}

func TestReportIsPinned(t *testing.T) {
	const want = `{"total":3,"latest":4,"busy":[{"topic":"00000000-0000-0000-0000-0000000000bb","index":1,"rate":2}]}`
	if got, err := json.Marshal(loadReport{3, 4, []partitionRate{{TopicID{15: 0xbb}, 1, 2}}}); string(got) != want {
		t.Errorf("got %s, %v", got, err)
	}
}

func FuzzLoadReport(f *testing.F) {
	f.Add(`{"total":90000000,"latest":90000000,"busy":[{"index":1,"rate":30000000},{"index":-1,"rate":-1},{"index":2}]}`)
	f.Fuzz(func(t *testing.T, body string) {
		var summary loadReport
		if json.Unmarshal([]byte(body), &summary) != nil {
			return
		}
		w := newWorld(t, 2, 0)
		w.place(times(2, 0), times(2, 0))
		var known traffic
		for range sustainedSurveys {
			known.hear(w.state, survey{0: summary, 1: {}}, w.now)
		}
		for _, m := range known.planShedding(w.state, w.liveBrokers(), w.now) {
			if owner, assigned := w.owner(m.partition); !assigned || owner != m.from || m.to == owner.Broker {
				t.Fatalf("move %+v, where the owner is %+v", m, owner)
			}
		}
	})
}
