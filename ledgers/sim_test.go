package ledgers_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/internal/meta/metatest"
	"github.com/terrace/terrace/internal/vfs"
	"github.com/terrace/terrace/ledgers"
)

// The simulation has one writer and up to three recoveries contend for a ledger, while messages are
// lost, delayed and reordered, links are cut one way, and bookies lose power. Then the faults end,
// and it checks the promises. A seed fixes every choice but the order in which the Go scheduler
// runs goroutines that wake at one instant.
//
//	TERRACE_SEEDS=10000 go test ./ledgers -run 'TestSimulation$'
//	TERRACE_SEED=1234 go test ./ledgers -run 'TestSimulation$'

const (
	defaultSeeds = 100
	// setUpTime is ample for the bookies to register and the ledger to be created.
	setUpTime = 200 * time.Millisecond
)

type shape struct{ replicas, ackQuorum int }

var shapes = []shape{{1, 1}, {2, 1}, {2, 2}, {3, 1}, {3, 2}, {3, 2}, {3, 2}, {3, 3}, {4, 2}, {4, 3}, {5, 3}}

// climate is the kind of trouble that a seed brings.
type climate struct {
	// storm is how long the writer and the recoveries contend.
	storm time.Duration
	// Each kind of message on each link gets one of the weathers.
	weathers []weather
	// cutChance is in a hundred, for each direction of each link.
	cutChance int
	// blindSpots has each kind of request miss one bookie, so that quorums overlap as little as
	// they can. Half of the entries are late too.
	blindSpots      bool
	entries, rivals []int
}

var (
	// In a squall, recoveries meet a stream of entries in flight.
	squall = climate{
		storm: 200 * time.Millisecond, weathers: []weather{{}, {}, {late: 10}, {10, 40}, {40, 10}}, cutChance: 20,
		entries: []int{3, 20, 40}, rivals: []int{1, 2, 3},
	}
	// In fog, each party has its own idea of who is there.
	fog = climate{
		storm: 30 * time.Millisecond, weathers: []weather{{}}, blindSpots: true,
		entries: []int{1, 2, 5}, rivals: []int{1, 1, 2},
	}
	// A winter lasts long enough for bookies to be replaced.
	winter = climate{
		storm: 4 * time.Second, weathers: []weather{{}, {}, {}, {late: 10}, {10, 10}}, cutChance: 35,
		entries: []int{20, 40}, rivals: []int{0, 0, 1, 2},
	}
)

// scenario is what the seeds choose from.
type scenario struct {
	shapes   []shape
	climates []climate
	bug      bug
	// pooled puts every other bookie in the pool gold, and runs the simulation of pools.
	pooled bool
}

// A bug is a fault in the protocol that the simulation has to notice.
type bug int

const (
	noBug bug = iota
	unfencedReads
	earlyAck
	timeoutAsAbsence
	timeoutAsDeletion
)

// simulation is one seed's run.
type simulation struct {
	world
	scenario
	shape
	climate
	t       *testing.T
	dice    *dice
	clients []*ledgers.Client
	actors  sync.WaitGroup

	mu       sync.Mutex
	ends     []bookie.EntryID // As each close and recovery reported it.
	problems []error
}

func (s *simulation) anomaly(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.problems = append(s.problems, fmt.Errorf(format, args...))
}

func (s *simulation) ended(last bookie.EntryID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ends = append(s.ends, last)
}

func (s *simulation) hasEnded() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.ends) > 0
}

// coverage counts the seeds that reached each part of the protocol.
type coverage map[string]int

func (c coverage) note(what string, reached bool) {
	count := c[what]
	if reached {
		count++
	}
	c[what] = count
}

func simulate(t *testing.T, seed uint64, from scenario, reached coverage) (err error) {
	synctest.Test(t, func(t *testing.T) {
		d := newDice(seed)
		s := &simulation{t: t, dice: d, scenario: from, shape: oneOf(d, from.shapes...)}
		defer s.stop()
		s.build()
		if s.pooled {
			s.runPools(reached)
		} else {
			s.run(reached)
		}
		if err = errors.Join(s.problems...); err != nil {
			err = fmt.Errorf("seed %d, %d replicas, quorum %d: %w", seed, s.replicas, s.ackQuorum, err)
		}
	})
	return err
}

func (s *simulation) build() {
	d := s.dice
	s.store = metatest.NewStore()
	s.climate = oneOf(d, s.climates...)
	s.faults.from = time.Now().Add(setUpTime)
	s.faults.to = s.faults.from.Add(s.storm + 2*lateTime)
	bookies := max(s.ackQuorum, s.replicas+oneOf(d, -1, 0, 0, 1, 1, 2))
	if s.pooled {
		bookies = 2*s.replicas + oneOf(d, -1, 0, 0, 1)
	}
	for range bookies {
		n := &node{dice: d.fork(), disk: vfs.NewMemory()}
		must(s.t, n.start())
		n.id = n.running().ID()
		s.nodes = append(s.nodes, n)
	}
	registrar := s.newClient()
	for i, n := range s.nodes {
		info := ledgers.BookieInfo{ID: n.id, Node: int32(i), Addr: strconv.Itoa(i)}
		if s.pooled && i%2 == 1 {
			info.Pool = "gold"
		}
		must(s.t, registrar.Register(s.t.Context(), info))
	}
	registrar.Close()
}

// someTime returns a random part of the storm.
func (s *simulation) someTime() span {
	from := s.faults.from.Add(s.dice.upTo(s.storm))
	return span{from, from.Add(s.dice.upTo(s.storm))}
}

// newLinks connects one client to every bookie.
func (s *simulation) newLinks() map[bookie.ID]bookie.Service {
	d := s.dice
	var all []*link
	links := map[bookie.ID]bookie.Service{}
	for _, n := range s.nodes {
		l := &link{world: &s.world, node: n}
		for kind := range l.dice {
			l.dice[kind], l.weather[kind] = d.fork(), oneOf(d, s.weathers...)
		}
		for way := range l.cuts {
			if d.percent(s.cutChance) {
				l.cuts[way] = s.someTime()
			}
		}
		if s.blindSpots {
			l.weather[addRequest].late = 50
		}
		all, links[n.id] = append(all, l), s.plant(l)
	}
	if s.blindSpots {
		for _, kind := range []message{addRequest, fenceRequest, readRequest} {
			oneOf(d, all...).weather[kind].lost = 100
		}
	}
	return links
}

func (s *simulation) newClient(adjustments ...func(*ledgers.Options)) *ledgers.Client {
	d, links := s.dice, s.newLinks()
	options := ledgers.Options{
		Store:       slowStore{s.store, &s.world, d.fork()},
		Connect:     func(info ledgers.BookieInfo) bookie.Service { return links[info.ID] },
		MemoryBytes: oneOf[int64](d, 4<<10, 1<<20), RepairDelay: 400 * time.Millisecond,
	}
	for _, adjust := range adjustments {
		adjust(&options)
	}
	client, err := ledgers.Open(s.t.Context(), options)
	must(s.t, err)
	luck := d.fork()
	client.SetLuck(func() float64 { return float64(1 + luck.below(1000)) })
	s.clients = append(s.clients, client)
	return client
}

// plant puts a bug between recovery and a bookie.
func (s *simulation) plant(l *link) bookie.Service {
	return tap{Service: l, read: func(ctx context.Context, request bookie.ReadRequest) (bookie.ReadResult, error) {
		recovering := request.Fence
		request.Fence = recovering && s.bug != unfencedReads
		result, err := l.Read(ctx, request)
		if recovering && s.bug == timeoutAsAbsence && errors.Is(err, errLost) {
			return bookie.ReadResult{Next: request.From}, nil
		}
		return result, err
	}}
}

func (s *simulation) run(reached coverage) {
	d := s.dice
	owner := s.newClient()
	time.Sleep(5 * hopTime) // For its first polls.
	p := newPen(s.t)
	var err error
	p.Writer, err = owner.Create(s.t.Context(), ledgers.Spec{Replicas: s.replicas, AckQuorum: s.ackQuorum}, p, nil)
	must(s.t, err)
	if s.bug == earlyAck {
		p.PlantEarlyAck()
	}

	time.Sleep(time.Until(s.faults.from))
	ctx, cancel := context.WithDeadline(s.t.Context(), s.faults.to.Add(time.Second))
	defer cancel()
	s.act(func(d *dice) { s.write(ctx, d, p) })
	s.act(func(d *dice) { s.verify(ctx, d, p) })
	for range oneOf(d, s.rivals...) {
		rival := s.newClient()
		s.act(func(d *dice) { s.contend(ctx, d, rival, p.ID()) })
	}
	for _, n := range s.nodes {
		if d.percent(30) {
			s.act(func(d *dice) { s.blackOut(d, n) })
		}
	}
	s.actors.Wait()
	time.Sleep(time.Until(s.faults.to))
	s.check(p, reached)
}

func (s *simulation) act(actor func(*dice)) {
	d := s.dice.fork()
	s.actors.Go(func() { actor(d) })
}

// write appends through the storm, and then closes, or leaves the ledger as a paused broker would.
func (s *simulation) write(ctx context.Context, d *dice, p *pen) {
	entries := oneOf(d, s.entries...)
	for range entries {
		p.append()
		time.Sleep(d.upTo(2 * s.storm / time.Duration(entries)))
	}
	if d.percent(50) {
		return
	}
	for ctx.Err() == nil {
		confirmed, failure := p.heard()
		if failure != nil {
			return
		}
		if confirmed == p.appended-1 {
			if _, err := p.Close(ctx, meta.Txn{}); err == nil {
				s.ended(confirmed)
			}
			return
		}
		time.Sleep(lossTimeout)
	}
}

func (s *simulation) verify(ctx context.Context, d *dice, p *pen) {
	for range 3 {
		time.Sleep(d.upTo(s.storm / 2))
		if ended := s.hasEnded(); p.Verify(ctx) == nil && ended {
			s.anomaly("the writer verified a ledger that had been closed")
		}
	}
}

// contend recovers the ledger, or dies part of the way through.
func (s *simulation) contend(ctx context.Context, d *dice, rival *ledgers.Client, id ledgers.ID) {
	time.Sleep(d.upTo(s.storm))
	if d.percent(25) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, d.upTo(lateTime))
		defer cancel()
	}
	if reader, err := rival.Recover(ctx, id); err == nil {
		s.ended(reader.Last())
	}
}

func (s *simulation) blackOut(d *dice, n *node) {
	time.Sleep(d.upTo(s.storm))
	n.cutPower()
	time.Sleep(min(d.upTo(s.storm), time.Until(s.faults.to)))
	if err := n.start(); err != nil {
		s.t.Errorf("a bookie cannot start after a power cut: %v", err)
	}
}

// check runs in the calm, first with the old writer still at large.
func (s *simulation) check(p *pen, reached coverage) {
	ctx := within(s.t, time.Minute)
	auditor := s.newClient()
	reader, err := auditor.Recover(ctx, p.ID())
	if err != nil {
		s.anomaly("the ledger cannot be recovered once the faults have ended: %v", err)
		return
	}
	last := reader.Last()
	p.append()
	time.Sleep(lateTime + 2*lossTimeout)
	confirmed, failure := p.heard()
	p.Abandon()
	if confirmed > last {
		s.anomaly("entry %d was confirmed, and the ledger ends at %d", confirmed, last)
	}
	if slices.ContainsFunc(s.ends, func(end bookie.EntryID) bool { return end != last }) {
		s.anomaly("the ledger ends at %d, and was said to end at %v", last, s.ends)
	}

	for _, n := range s.nodes {
		n.cutPower()
		must(s.t, n.start())
	}
	record, err := auditor.Load(ctx, p.ID())
	must(s.t, err)
	fewest := s.checkCopies(record, s.ackQuorum)
	if err := checkContents(ctx, reader); err != nil {
		s.anomaly("reading back: %v", err)
	}
	reached.note("a fenced writer", failure != nil)
	reached.note("an unconfirmed entry recovered", last > confirmed)
	reached.note("an unconfirmed entry dropped", last < p.appended-2)
	reached.note("rival closes", len(s.ends) > 1)
	reached.note("an ensemble change", len(record.Fragments) > 1)
	reached.note("a gap to repair", fewest < min(s.replicas, len(s.nodes)))
	if len(s.problems) == 0 {
		s.checkAftermath(ctx, auditor, record, fewest)
	}
}

// checkCopies looks on the disks, and returns the fewest copies that any entry has in its ensemble.
func (s *simulation) checkCopies(record *ledgers.Stored, wanted int) int {
	held := map[bookie.ID][]bookie.Run{}
	for _, n := range s.nodes {
		holdings, err := n.running().Inspect(s.t.Context(), []ledgers.ID{record.ID()})
		must(s.t, err)
		held[n.id] = holdings[0].Runs
	}
	fewest := math.MaxInt
	for entry := range record.Last + 1 {
		copies := 0
		for _, id := range record.EnsembleOf(entry) {
			if slices.ContainsFunc(held[id], func(r bookie.Run) bool { return r.From <= entry && entry < r.To }) {
				copies++
			}
		}
		if copies < wanted {
			s.anomaly("entry %d has %d durable copies, want %d", entry, copies, wanted)
			return copies
		}
		fewest = min(fewest, copies)
	}
	return fewest
}

// checkAftermath has repair fill the gaps, and deletion empty every disk.
func (s *simulation) checkAftermath(ctx context.Context, auditor *ledgers.Client, record *ledgers.Stored, fewest int) {
	for _, client := range s.clients[:len(s.clients)-1] {
		client.Close()
	}
	if possible := min(s.replicas, len(s.nodes)); fewest < possible {
		auditor.Maintain(within(s.t, 3*time.Second))
		repaired, err := auditor.Load(ctx, record.ID())
		must(s.t, err)
		s.checkCopies(repaired, possible)
	}
	time.Sleep(time.Second) // For the bookies to be seen up.
	_, err := auditor.Delete(ctx, []ledgers.ID{record.ID()}, meta.Txn{})
	must(s.t, err)
	time.Sleep(lossTimeout)
	for i, n := range s.nodes {
		if status, err := n.running().Status(ctx); err != nil || status.UsedBytes != 0 {
			s.anomaly("bookie %d keeps %d bytes of a deleted ledger (%v)", i, status.UsedBytes, err)
		}
	}
}

func (s *simulation) stop() {
	for _, client := range s.clients {
		client.Close()
	}
	s.inFlight.Wait()
	time.Sleep(lossTimeout)
	for _, n := range s.nodes {
		n.cutPower()
	}
}

func seedsFromEnvironment(t *testing.T, usual uint64) (first, count uint64) {
	number := func(name string, otherwise uint64) uint64 {
		text := os.Getenv(name)
		if text == "" {
			return otherwise
		}
		n, err := strconv.ParseUint(text, 10, 64)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		return n
	}
	if os.Getenv("TERRACE_SEED") != "" {
		return number("TERRACE_SEED", 0), number("TERRACE_SEEDS", 1)
	}
	return 0, number("TERRACE_SEEDS", usual)
}

func TestSimulation(t *testing.T) {
	simulateSeeds(t, scenario{shapes: shapes, climates: []climate{squall, fog, winter}}, defaultSeeds)
}

func simulateSeeds(t *testing.T, from scenario, usual uint64) {
	first, count := seedsFromEnvironment(t, usual)
	reached := coverage{}
	for seed := first; seed < first+count; seed++ {
		if err := simulate(t, seed, from, reached); err != nil {
			t.Error(err)
		}
		if t.Failed() {
			t.Fatalf("repeat with TERRACE_SEED=%d", seed)
		}
	}
	t.Logf("of %d seeds: %v", count, reached)
	for what, seeds := range reached {
		if seeds == 0 && count >= usual {
			t.Errorf("no seed led to %s", what)
		}
	}
}

func TestSimulationCatchesPlantedBugs(t *testing.T) {
	for name, planted := range map[string]bug{
		"no fencing on recovery reads": unfencedReads, "an ack before the quorum": earlyAck, "a timeout as absence": timeoutAsAbsence,
	} {
		t.Run(name, func(t *testing.T) {
			wantCaught(t, scenario{shapes: []shape{{3, 2}}, climates: []climate{fog}, bug: planted})
		})
	}
}

func wantCaught(t *testing.T, from scenario) {
	const maxSeeds = 5000
	for seed := range uint64(maxSeeds) {
		if err := simulate(t, seed, from, coverage{}); err != nil {
			t.Log(err)
			from.bug = noBug // The bug is to blame, not the seed.
			must(t, simulate(t, seed, from, coverage{}))
			return
		}
	}
	t.Fatalf("%d seeds did not notice", maxSeeds)
}
