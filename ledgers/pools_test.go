package ledgers_test

import (
	"context"
	"maps"
	"sync"
	"testing"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/ledgers"
	"github.com/terrace/terrace/ledgers/ledgerstest"
)

// pinned is a cluster with three shared bookies and some in the pool gold, and a policy for account 0.
type pinned struct {
	*rig
	gold   []*ledgerstest.Bookie
	writer *ledgers.Client

	mu      sync.Mutex
	pools   []string
	version uint64
	deleted bool
}

func withPools(t *testing.T, gold int, test func(*testing.T, *pinned)) {
	withRig(t, 3, func(t *testing.T, r *rig) {
		p := &pinned{rig: r}
		for node := range int32(gold) {
			p.gold = append(p.gold, r.AddBookie(ledgers.BookieInfo{Node: 10 + node, Pool: "gold"}))
		}
		p.writer = r.client(ledgers.Options{Pools: p, RepairDelay: repairDelay}, nil)
		r.maintain(p.writer)
		test(t, p)
	})
}

func (p *pinned) BookiePools(account uint64) ([]string, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.pools, account == 0 && !p.deleted
}

func (p *pinned) Version() uint64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.version
}

func (p *pinned) pin(pools ...string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pools = pools
	p.version++
}

func (p *pinned) start() *pen { return p.createOn(p.writer, ledgers.Spec{}).write(5) }

type copies = map[string]int

func (p *pinned) wantCopies(id ledgers.ID, want copies) {
	p.t.Helper()
	got := copies{}
	for _, b := range p.ensemble(id) {
		for _, listed := range p.writer.Bookies() {
			if b != nil && listed.ID == b.ID() {
				got[listed.Pool]++
			}
		}
	}
	if !maps.Equal(got, want) {
		p.t.Fatalf("copies by pool: got %v, want %v", got, want)
	}
}

func (p *pinned) wantDisplaced(want int) {
	p.t.Helper()
	if report, err := p.writer.Health(p.t.Context()); err != nil || report.Displaced != want {
		p.t.Fatalf("health is %+v (%v), want %d displaced", report, err, want)
	}
}

func TestCopiesFollowAChangeOfPool(t *testing.T) {
	withPools(t, 3, func(t *testing.T, p *pinned) {
		closed, open := p.start().close(), p.start()
		pass(time.Minute)
		if p.wantCopies(closed, copies{"": 3}); open.Degraded() {
			t.Fatal("a ledger in its pool asks to be rolled")
		}
		early := p.open(closed)
		p.pin("gold")
		if p.wantDisplaced(2); !open.Degraded() {
			t.Fatal("a ledger outside its pool goes on")
		}
		open.close()
		pass(10 * time.Second)
		p.wantDisplaced(0)
		for _, b := range p.gold {
			wantRuns(t, b, closed, run(0, 5))
			wantRuns(t, b, open.ID(), run(0, 5))
		}
		for _, b := range p.Bookies[:3] {
			wantRuns(t, b, closed)
		}
		wantContents(t, early, 4)

		p.pin()
		pass(10 * time.Second)
		for i, b := range p.gold {
			wantRuns(t, b, closed)
			wantRuns(t, p.Bookies[i], closed, run(0, 5))
		}
	})
}

func TestCopiesUseTheFallbackAndReturn(t *testing.T) {
	withPools(t, 3, func(t *testing.T, p *pinned) {
		p.pin("gold", "")
		closed, open := p.start().close(), p.start()
		p.wantCopies(closed, copies{"gold": 3})
		p.gold[0].SetDown(true)
		open.write(5)
		pass(repairDelay + 10*time.Second)
		during := p.start()
		for _, id := range []ledgers.ID{closed, during.ID()} {
			p.wantCopies(id, copies{"gold": 2, "": 1})
		}
		if during.Degraded() {
			t.Fatal("a ledger asks to be rolled, though the next would be no better")
		}
		p.gold[0].SetDown(false)
		if pass(10 * time.Second); !during.Degraded() {
			t.Fatal("a ledger stays in the fallback")
		}
		during.close()
		open.close()
		pass(repairDelay + 10*time.Second)
		p.wantDisplaced(0)
		wantRuns(t, p.gold[0], during.ID(), run(0, 5))
		wantRuns(t, p.gold[0], open.ID(), run(0, 10))
		for _, b := range p.Bookies[:3] {
			if left := b.Ledgers(); len(left) > 0 {
				t.Errorf("the fallback keeps ledgers %v", left)
			}
		}
	})
}

func TestNothingLeavesAPoolThatHasNoFallback(t *testing.T) {
	withPools(t, 3, func(t *testing.T, p *pinned) {
		p.pin("gold")
		closed := p.start().close()
		open := p.createOn(p.writer, ledgers.Spec{Replicas: 3, AckQuorum: 3}).write(1)
		must(t, p.writer.Drain(t.Context(), p.gold[0].ID()))
		p.gold[1].SetDown(true)
		p.gold[2].SetDown(true)
		open.write(1)
		pass(3 * repairDelay)
		for _, b := range p.Bookies[:3] {
			wantRuns(t, b, closed)
			wantRuns(t, b, open.ID())
		}
		for _, account := range []bookie.Account{0, 1} { // Of the second, the policy knows nothing.
			_, err := p.writer.Create(t.Context(), ledgers.Spec{Account: account}, newPen(t), nil)
			wantError(t, err, ledgers.ErrNotEnoughBookies)
		}
	})
}

func TestAPoolThatIsTooSmallCostsNoCopy(t *testing.T) {
	withPools(t, 2, func(t *testing.T, p *pinned) {
		id := p.start().close()
		p.pin("gold")
		pass(time.Minute)
		p.wantCopies(id, copies{"gold": 2, "": 1})
		p.wantDisplaced(1)
		p.wantShort(0, 0)
	})
}

// lateDeleter fails each deletion, and keeps it to be delivered later.
type lateDeleter struct {
	bookie.Service
	late chan<- func() error
}

func (d lateDeleter) Delete(_ context.Context, ids []ledgers.ID, floor ledgers.ID) error {
	select {
	case d.late <- func() error { return d.Service.Delete(context.Background(), ids, floor) }:
	default:
	}
	return bookie.ErrUnavailable
}

func TestALateReleaseCannotDeleteTheOnlyCopy(t *testing.T) {
	withRig(t, 1, func(t *testing.T, r *rig) {
		p, late := &pinned{rig: r}, make(chan func() error, 1)
		r.AddBookie(ledgers.BookieInfo{Node: 10, Pool: "gold"})
		p.writer = r.client(ledgers.Options{Pools: p}, func(b *ledgerstest.Bookie) bookie.Service {
			if b == r.Bookies[0] {
				return lateDeleter{b, late}
			}
			return b
		})
		r.maintain(p.writer)
		id := p.start().close()
		p.pin("gold")
		deliver := <-late
		p.pin()
		pass(2 * time.Minute)
		must(t, deliver())
		wantContents(t, r.open(id), 4)
	})
}

// A repairer that found the spare full must not hand it a slot after another has emptied it.
func TestAStaleRepairGivesNoSlotToAReleasedBookie(t *testing.T) {
	withRig(t, 1, func(t *testing.T, r *rig) {
		current, stale, commits := &pinned{rig: r}, &pinned{rig: r}, &gate{}
		gold := r.AddBookie(ledgers.BookieInfo{Node: 10, Pool: "gold"})
		current.writer = r.client(ledgers.Options{Pools: current}, nil)
		id := current.start().close()
		stale.pin("gold")
		hook := func(ctx context.Context, txn meta.Txn) {
			if len(gold.Ledgers()) > 0 {
				commits.wait(ctx, txn)
			}
		}
		proceed := commits.shut()
		r.maintain(r.client(ledgers.Options{Pools: stale, Store: hookedStore{r.store, hook}}, nil))
		pass(5 * time.Second)
		wantRuns(t, gold, id, run(0, 5))
		r.maintain(current.writer)
		pass(5 * time.Second)
		wantRuns(t, gold, id)
		proceed()
		current.wantCopies(id, copies{"": 1})
	})
}

func TestUndeletedNamesTheAbsentBookie(t *testing.T) {
	withRig(t, 3, func(t *testing.T, r *rig) {
		id := r.createOn(r.Client, ledgers.Spec{Account: 7}).write(1).close()
		r.Bookies[0].SetDown(true)
		_, err := r.Client.Delete(t.Context(), []ledgers.ID{id}, meta.Txn{})
		must(t, err)
		pass(time.Minute)
		left, err := r.Client.Undeleted(t.Context())
		if err != nil || len(left) != 1 || !maps.Equal(left[7], map[bookie.ID]int{r.Bookies[0].ID(): 1}) {
			t.Fatalf("undeleted: %v, %v", left, err)
		}
	})
}

func TestADeletedAccountsLedgersDoNotGoBack(t *testing.T) {
	withPools(t, 3, func(t *testing.T, p *pinned) {
		id := p.start().close()
		p.pin("gold")
		pass(10 * time.Second)
		p.mu.Lock()
		p.deleted = true
		p.mu.Unlock()
		p.pin()
		pass(time.Minute)
		p.wantCopies(id, copies{"gold": 3})
	})
}

func TestARecordFromBeforeAMoveFindsItsCopies(t *testing.T) {
	for _, finder := range []string{"repair", "Vanished"} {
		withRig(t, 1, func(t *testing.T, r *rig) {
			p := &pinned{rig: r}
			r.AddBookie(ledgers.BookieInfo{Node: 10, Pool: "gold"})
			p.writer = r.client(ledgers.Options{Pools: p}, nil)
			id := p.start().close()
			backup, _, err := r.store.List(t.Context(), ledgers.LedgerPrefix)
			must(t, err)
			p.pin("gold")
			p.writer.Maintain(within(t, 10*time.Second))
			wantRuns(t, r.Bookies[0], id)
			_, err = r.store.Commit(t.Context(), meta.Txn{Then: []meta.Op{{Key: backup[0].Key, Value: backup[0].Value}}})
			must(t, err)

			if finder == "repair" {
				p.writer.Maintain(within(t, 10*time.Second))
				p.wantCopies(id, copies{"gold": 1})
			} else if p.writer.Vanished(t.Context(), id) {
				t.Error("a ledger that a bookie holds has vanished")
			}
			wantContents(t, r.open(id), 4)
		})
	}
}
