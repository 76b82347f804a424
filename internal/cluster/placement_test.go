package cluster

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/meta"
)

func applyOps(t *testing.T, s *state, revision meta.Revision, ops ...meta.Op) {
	for _, op := range ops {
		decoded, err := decodeChange(meta.Event{KV: meta.KV{Key: op.Key, Value: op.Value, Revision: revision}, Deleted: op.Delete})
		if err != nil {
			t.Fatal(err)
		}
		decoded.applyTo(s)
	}
}

// model applies the planner's moves straight to a state.
type model struct {
	*testing.T
	*state
	revision meta.Revision
}

func (m *model) apply(c func(meta.Revision) change) {
	m.revision++
	c(m.revision).applyTo(m.state)
}

func (m *model) setBroker(id NodeID, state NodeState, lapses int) {
	m.apply(func(r meta.Revision) change {
		return nodeChange{nodeRecord{Node: Node{ID: id, Roles: Roles{Broker: true}}, State: state, Lapses: lapses}, r}
	})
}

func (m *model) addTopic(partitions int32) {
	m.apply(func(r meta.Revision) change {
		return topicChange{&Topic{ID: uuid.New(), Name: fmt.Sprint(r), Partitions: partitions}, r}
	})
}

// settle applies what a planner says until it says nothing, and returns the waves and the moves.
func (m *model) settle(plan func() []move) (waves, count int) {
	for moves := plan(); len(moves) > 0; moves = plan() {
		if waves++; waves > 10_000 {
			m.Fatal("the moves never end")
		}
		for _, next := range moves {
			if now, _ := m.owner(next.partition); now != next.from || m.nodes[next.to].State != NodeLive {
				m.Fatalf("move %+v, where the owner is %+v", next, now)
			}
			m.apply(func(r meta.Revision) change {
				return ownerChange{next.partition, Ownership{next.to, next.from.Epoch + 1, r, 0}}
			})
		}
		count += len(moves)
	}
	return waves, count
}

func (m *model) assign() (waves, count int) {
	return m.settle(func() []move { return planAssignments(m.state, nil) })
}

func (m *model) planCounts() []move {
	moves, _ := planBalance(m.state, m.liveBrokers(), scales{})
	return moves
}

func (m *model) wantEven() {
	m.Helper()
	spread := func(counts map[NodeID]int) int {
		var all []int
		for _, id := range m.liveBrokers() {
			all = append(all, counts[id])
		}
		return slices.Max(all) - slices.Min(all)
	}
	if spread(m.load) > 1 || len(m.pending) != 0 {
		m.Fatalf("loads are %v, with %d topics unassigned", m.load, len(m.pending))
	}
	for _, topic := range m.topics {
		shares := map[NodeID]int{}
		for _, owner := range topic.owners {
			shares[owner.Broker]++
		}
		if spread(shares) > 1 {
			m.Fatalf("a topic's shares are %v", shares)
		}
	}
}

func seeds() (first, count uint64) {
	if seed, err := strconv.ParseUint(os.Getenv("TERRACE_SEED"), 10, 64); err == nil {
		return seed, 1
	}
	if count, err := strconv.ParseUint(os.Getenv("TERRACE_SEEDS"), 10, 64); err == nil {
		return 0, count
	}
	return 0, 20
}

func TestPlacementEndsEvenWhateverBrokersComeAndGo(t *testing.T) {
	first, count := seeds()
	for seed := first; seed < first+count; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random, m := rand.New(rand.NewPCG(seed, 0)), &model{T: t, state: newState()}
			m.setBroker(0, NodeLive, 0)
			for range 30 {
				id, orphans := 1+random.Int32N(5), 0
				switch random.IntN(4) {
				case 0:
					orphans = m.load[id]
					m.setBroker(id, NodeDown, 0)
				case 1:
					m.setBroker(id, NodeLive, 0)
				default:
					orphans = 1 + random.IntN(2)*random.IntN(20)
					m.addTopic(int32(orphans))
				}
				if _, moved := m.assign(); moved != orphans {
					t.Fatalf("%d moves for %d partitions without a broker", moved, orphans)
				}
				if random.IntN(3) == 0 {
					m.settle(m.planCounts)
					m.wantEven()
				}
			}
		})
	}
}

func TestLargeFailoverTakesFewWavesOfValidTransactions(t *testing.T) {
	m := &model{T: t, state: newState()}
	for id := range NodeID(3) {
		m.setBroker(id, NodeLive, 0)
	}
	for range 200 {
		m.addTopic(1)
	}
	for _, task := range batchMoves(planAssignments(m.state, nil)) {
		if err := (meta.Txn{If: []meta.Cond{m.term()}}).And(task.Txn).Validate(); err != nil {
			t.Fatal(err)
		}
	}
	for range 998 {
		m.addTopic(100)
	}
	m.assign()
	m.wantEven()
	m.setBroker(0, NodeDown, 0)
	if waves, moved := m.assign(); waves > 9 || moved > 33_334 {
		t.Errorf("%d waves and %d moves for a third of 100,000 partitions", waves, moved)
	}
	if _, moved := m.settle(m.planCounts); moved > 100 {
		t.Errorf("%d more moves to reach balance", moved)
	}
	m.wantEven()
}

func TestFlappingBrokerWaitsLongerEachTime(t *testing.T) {
	m, start := &model{T: t, state: newState()}, time.Now()
	m.setBroker(1, NodeLive, 0)
	m.setBroker(2, NodeLive, 2)
	var d duties
	for _, step := range []struct {
		after time.Duration
		want  []NodeID
	}{{0, nil}, {3 * time.Second, []NodeID{1}}, {11 * time.Second, []NodeID{1}}, {12 * time.Second, []NodeID{1, 2}}} {
		if got := d.settled(m.state, start.Add(step.after)); !slices.Equal(got, step.want) {
			t.Errorf("after %v: got %v, want %v", step.after, got, step.want)
		}
	}
}
