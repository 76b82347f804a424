package ledgers_test

import (
	"context"
	"math"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/ledgers"
)

// The simulation of pools has two controllers move a ledger to and fro, each by its own idea of the
// policy. They crash, their commits time out, and their deletions arrive seconds late, while a
// recovery lags behind and bookies lose power. No entry may ever have fewer copies than it had.
//
//	TERRACE_SEEDS=1000 go test ./ledgers -run TestSimulationOfPools

const defaultPoolSeeds = 8

var (
	poolShapes = []shape{{1, 1}, {2, 1}, {2, 2}, {3, 2}, {3, 2}}
	// A monsoon lasts long enough for many moves.
	monsoon  = climate{storm: 8 * time.Second, weathers: []weather{{}, {}, {}, {late: 10}, {3, 5}}, cutChance: 5}
	policies = [][]string{{""}, {"gold"}, {""}, {"gold"}, {"gold", ""}, {"", "gold"}}
)

// hastyStore gives up on some commits, which are applied all the same.
type hastyStore struct {
	meta.Store
	world *world
	dice  *dice
}

func (s hastyStore) Commit(ctx context.Context, txn meta.Txn) (meta.Revision, error) {
	if !s.world.calm() && s.dice.percent(10) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, s.dice.upTo(hopTime))
		defer cancel()
	}
	return s.Store.Commit(ctx, txn)
}

// straggler holds some deletions up until long after their sender has timed out, and has
// recoveries read only once the ledger may have moved.
type straggler struct {
	bookie.Service
	s    *simulation
	dice *dice
	sent *atomic.Int64
}

func (d straggler) Read(ctx context.Context, request bookie.ReadRequest) (bookie.ReadResult, error) {
	if request.Fence {
		time.Sleep(d.dice.upTo(d.s.storm / 2))
	}
	return d.Service.Read(ctx, request)
}

func (d straggler) Delete(ctx context.Context, ids []ledgers.ID, floor ledgers.ID) error {
	d.sent.Add(1)
	if d.s.calm() || !d.dice.percent(15) {
		return d.Service.Delete(ctx, ids, floor)
	}
	delay := d.dice.upTo(time.Until(d.s.faults.to) + 1)
	d.s.inFlight.Go(func() {
		time.Sleep(delay)
		_ = d.Service.Delete(context.Background(), ids, floor) // Nobody waits for the answer.
	})
	if d.s.bug == timeoutAsDeletion {
		return nil
	}
	return errLost
}

func (s *simulation) newController(policy *pinned, deletions *atomic.Int64) *ledgers.Client {
	commits, delays := s.dice.fork(), s.dice.fork()
	return s.newClient(func(o *ledgers.Options) {
		connect := o.Connect
		o.Pools, o.Store = policy, hastyStore{o.Store, &s.world, commits}
		o.Connect = func(info ledgers.BookieInfo) bookie.Service { return straggler{connect(info), s, delays, deletions} }
	})
}

func (s *simulation) runPools(reached coverage) {
	d, owner := s.dice, s.newClient()
	time.Sleep(5 * hopTime) // For its first polls.
	p := newPen(s.t)
	var err error
	p.Writer, err = owner.Create(s.t.Context(), ledgers.Spec{Replicas: s.replicas, AckQuorum: s.ackQuorum}, p, nil)
	must(s.t, err)
	for range 3 {
		p.append()
	}
	var deletions atomic.Int64
	views := []*pinned{{}, {}}
	controllers := []*ledgers.Client{s.newController(views[0], &deletions), s.newController(views[1], &deletions)}

	time.Sleep(time.Until(s.faults.from))
	ctx, cancel := context.WithDeadline(s.t.Context(), s.faults.to)
	defer cancel()
	var early *ledgers.Reader
	s.act(func(*dice) { early, _ = owner.Recover(ctx, p.ID()) }) // The check recovers it if this cannot.
	s.act(func(d *dice) { s.changeMinds(ctx, d, views) })
	s.act(func(*dice) { s.watchCopies(ctx, owner, p.ID()) })
	for _, controller := range controllers {
		s.act(func(*dice) {
			if reader, err := controller.Recover(ctx, p.ID()); err == nil {
				s.ended(reader.Last())
			}
		})
		s.act(func(d *dice) {
			for ctx.Err() == nil {
				term, end := context.WithTimeout(ctx, d.upTo(s.storm/2))
				controller.Maintain(term)
				end()
			}
		})
	}
	for _, n := range s.nodes {
		if d.percent(25) {
			s.act(func(d *dice) { s.blackOut(d, n) })
		}
	}
	s.actors.Wait()
	time.Sleep(time.Second) // For the last messages to arrive, and the bookies to be seen up.

	if early != nil {
		if err := checkContents(within(s.t, time.Minute), early); err != nil {
			s.anomaly("reading with the record from before the moves: %v", err)
		}
	}
	record, err := owner.Load(s.t.Context(), p.ID())
	must(s.t, err)
	reached.note("a release", deletions.Load() > 0)
	reached.note("a third release", record.Releases > 2)
	reached.note("a bar that stays", len(record.Bars) > 0)
	s.checkPools(p)
}

// changeMinds changes the policy, and sometimes tells only one controller.
func (s *simulation) changeMinds(ctx context.Context, d *dice, views []*pinned) {
	for ; ctx.Err() == nil; time.Sleep(d.upTo(time.Second)) {
		pools := oneOf(d, policies...)
		for _, view := range views {
			if d.percent(75) {
				view.pin(pools...)
			}
		}
	}
}

// watchCopies sees to it that the fewest copies of any entry in its ensemble never fall.
func (s *simulation) watchCopies(ctx context.Context, reader *ledgers.Client, id ledgers.ID) {
	for most := 0; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		record, err := reader.Load(ctx, id)
		if err != nil || !record.Closed() {
			continue
		}
		fewest, seen := s.countCopies(record)
		if after, err := reader.Load(ctx, id); !seen || err != nil || after.Revision() != record.Revision() {
			continue
		}
		if fewest < most {
			s.anomaly("an entry has %d copies in its ensemble, and every entry had %d", fewest, most)
			return
		}
		most = fewest
	}
}

// countCopies returns the fewest copies of any entry in its ensemble, unless one of that is off.
func (s *simulation) countCopies(record *ledgers.Stored) (fewest int, seen bool) {
	fewest = math.MaxInt
	for entry := range record.Last + 1 {
		copies := 0
		for _, n := range s.nodes {
			if !slices.Contains(record.EnsembleOf(entry), n.id) {
				continue
			}
			live := n.running()
			if live == nil {
				return 0, false
			}
			held, err := live.Inspect(context.Background(), []ledgers.ID{record.ID()})
			if err != nil {
				return 0, false
			}
			if slices.ContainsFunc(held[0].Runs, func(r bookie.Run) bool { return r.From <= entry && entry < r.To }) {
				copies++
			}
		}
		fewest = min(fewest, copies)
	}
	return fewest, true
}

// checkPools wants every copy after a power cut, since all were made before the faults began.
func (s *simulation) checkPools(p *pen) {
	ctx, auditor := within(s.t, time.Minute), s.newClient()
	reader, err := auditor.Recover(ctx, p.ID())
	must(s.t, err)
	p.Abandon()
	last := p.appended - 1
	if reader.Last() != last || slices.ContainsFunc(s.ends, func(end bookie.EntryID) bool { return end != last }) {
		s.anomaly("entry %d was confirmed, and the ledger ends at %d, and was said to end at %v", last, reader.Last(), s.ends)
	}
	for _, n := range s.nodes {
		n.cutPower()
		must(s.t, n.start())
	}
	time.Sleep(time.Second) // A poll may have met a bookie that was off.
	record, err := auditor.Load(ctx, p.ID())
	must(s.t, err)
	s.checkCopies(record, s.replicas)
	if err := checkContents(ctx, reader); err != nil {
		s.anomaly("reading back: %v", err)
	}
	if len(s.problems) == 0 {
		s.checkAftermath(ctx, auditor, record, s.replicas)
	}
}

func TestSimulationOfPools(t *testing.T) {
	simulateSeeds(t, scenario{shapes: poolShapes, climates: []climate{monsoon}, pooled: true}, defaultPoolSeeds)
}

func TestSimulationCatchesALiftedBar(t *testing.T) {
	wantCaught(t, scenario{shapes: []shape{{2, 2}}, climates: []climate{monsoon}, pooled: true, bug: timeoutAsDeletion})
}
