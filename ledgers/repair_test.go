package ledgers_test

import (
	"slices"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/ledgers"
	"github.com/terrace/terrace/ledgers/ledgerstest"
)

const repairDelay = 20 * time.Second

func (r *rig) repair() { r.maintain(r.client(ledgers.Options{RepairDelay: repairDelay}, nil)) }

func (r *rig) wantShort(underReplicated, unavailable int) {
	r.t.Helper()
	if got := r.health(); got.UnderReplicated != underReplicated || got.Unavailable != unavailable {
		r.t.Fatalf("health is %+v, want %d under-replicated and %d unavailable", got, underReplicated, unavailable)
	}
}

// withGap returns a closed ledger of 9 entries, of which the first bookie lacks 3 to 5.
func withGap(r *rig) ledgers.ID {
	return r.createOn(r.client(ledgers.Options{}, func(b *ledgerstest.Bookie) bookie.Service {
		return tap{Service: b, add: func(request bookie.AddRequest, done bookie.AddObserver) {
			if b != r.Bookies[0] || request.Entry.ID/3 != 1 {
				b.Add(request, done)
			}
		}}
	}), ledgers.Spec{}).write(9).close()
}

func TestRepairFillsAGapInTheMiddle(t *testing.T) {
	withRig(t, 3, func(t *testing.T, r *rig) {
		id := withGap(r)
		var calls counter
		r.maintain(r.client(ledgers.Options{RepairDelay: repairDelay}, calls.wrap))
		pass(repairDelay - time.Second)
		r.wantShort(1, 0)
		pass(10 * time.Second)
		r.wantShort(0, 0)
		if wantRuns(t, r.Bookies[0], id, run(0, 9)); calls.take()["Add"] != 3 {
			t.Fatal("more than the gap was copied")
		}
	})
}

func TestRepairMovesAGappyCopyOffAFullBookie(t *testing.T) {
	withRig(t, 3, func(t *testing.T, r *rig) {
		id := withGap(r)
		r.Bookies[0].SetReadOnly(true)
		r.repair()
		pass(2 * repairDelay)
		r.wantShort(1, 0)
		spare := r.AddBookie(ledgers.BookieInfo{Node: 4})
		pass(5 * time.Second)
		r.wantShort(0, 0)
		wantRuns(t, spare, id, run(0, 9))
	})
}

func TestRepairMendsDamageAtOnce(t *testing.T) {
	withRig(t, 3, func(t *testing.T, r *rig) {
		id := r.create().write(5).close()
		r.repair()
		for _, entry := range []bookie.EntryID{2, 4} {
			pass(5 * time.Second)
			r.Bookies[1].Damage(id, entry)
			r.wantShort(1, 0)
			pass(5 * time.Second)
			wantRuns(t, r.Bookies[1], id, run(0, 5))
		}
	})
}

func TestRepairLetsARestartPass(t *testing.T) {
	withRig(t, 4, func(t *testing.T, r *rig) {
		id := r.create().write(5).close()
		victim, spare := r.ensemble(id)[0], r.outsider(id)
		r.repair()
		for range 3 {
			victim.SetDown(true)
			pass(repairDelay - 2*time.Second)
			r.wantShort(1, 0)
			victim.SetDown(false)
			pass(5 * time.Second)
		}
		wantRuns(t, spare, id)
	})
}

func TestWipedBookieIsReplacedAndASecondMayBeLost(t *testing.T) {
	withRig(t, 3, func(t *testing.T, r *rig) {
		var ids []ledgers.ID
		for range 20 {
			ids = append(ids, r.create().write(3).close())
		}
		early := r.open(ids[0])
		r.repair()
		r.Bookies[0].SetDown(true)
		fresh := r.AddBookie(ledgers.BookieInfo{Node: 1})
		pass(repairDelay + 5*time.Second)
		r.wantShort(0, 0)
		if held := r.health().ByBookie; held[fresh.ID()] != 20 || held[r.Bookies[0].ID()] != 0 {
			t.Fatalf("ledgers by bookie: %v", held)
		}

		r.Bookies[1].SetDown(true)
		r.Bookies[2].SetDown(true)
		wantContents(t, early, 2) // It has to learn where the copy went.
		for _, id := range ids {
			wantContents(t, r.open(id), 2)
		}
		fresh.SetDown(true)
		r.wantShort(20, 20)
	})
}

func TestRepairCoversEveryFragment(t *testing.T) {
	withRig(t, 4, func(t *testing.T, r *rig) {
		p := r.createOn(r.Client, ledgers.Spec{Replicas: 3, AckQuorum: 3}).write(4)
		victim, spare := r.ensemble(p.ID())[0], r.outsider(p.ID())
		victim.SetDown(true)
		p.write(4)
		pass(3 * time.Second)
		p.close()
		r.repair()
		must(t, r.Client.Forget(t.Context(), victim.ID()))
		pass(5 * time.Second) // A forgotten bookie gets no delay.
		r.wantShort(0, 0)
		wantRuns(t, spare, p.ID(), run(0, 8))
	})
}

func TestOldLedgersGetThreeCopiesWhenTheClusterGrows(t *testing.T) {
	withRig(t, 1, func(t *testing.T, r *rig) {
		auto, single := r.create().write(3).close(), r.createOn(r.Client, ledgers.Spec{Replicas: 1}).write(3).close()
		r.create().close()
		r.repair()
		second := r.AddBookie(ledgers.BookieInfo{Node: 2})
		must(t, r.Client.RequireReplication(t.Context()))
		withVacancy := r.create().write(3).close()
		pass(repairDelay + 5*time.Second)
		r.wantShort(2, 0)

		third := r.AddBookie(ledgers.BookieInfo{Node: 3})
		pass(5 * time.Second)
		r.wantShort(0, 0)
		for _, b := range []*ledgerstest.Bookie{second, third} {
			wantRuns(t, b, auto, run(0, 3))
			wantRuns(t, b, withVacancy, run(0, 3))
			wantRuns(t, b, single)
		}
	})
}

func TestDrainAndForget(t *testing.T) {
	withRig(t, 3, func(t *testing.T, r *rig) {
		id := r.create().write(3).close()
		leaver := r.Bookies[0]
		info := r.Client.Bookies()[0].BookieInfo
		r.repair()
		wantError(t, r.Client.Forget(t.Context(), leaver.ID()), ledgers.ErrBookieInUse)
		must(t, r.Client.Drain(t.Context(), leaver.ID()))
		must(t, r.Client.Register(t.Context(), info)) // A restart does not end the drain.
		pass(2 * repairDelay)
		if r.health().ByBookie[leaver.ID()] != 1 {
			t.Fatal("a copy was given up with nowhere to put it")
		}

		spare := r.AddBookie(ledgers.BookieInfo{Node: 4})
		pass(5 * time.Second)
		if r.health().ByBookie[leaver.ID()] != 0 || slices.Contains(r.ensemble(r.create().ID()), leaver) {
			t.Fatal("the drained bookie is still in use")
		}
		wantRuns(t, spare, id, run(0, 3))
		wantRuns(t, leaver, id, run(0, 3)) // Only a dead mark removes bytes.

		must(t, r.Client.Forget(t.Context(), leaver.ID()))
		wantError(t, r.Client.Register(t.Context(), info), ledgers.ErrForgotten)
		must(t, r.Client.Reinstate(t.Context(), leaver.ID()))
		must(t, r.Client.Register(t.Context(), info))
		if pass(time.Second); !r.Client.Bookies()[0].Up {
			t.Fatal("the reinstated bookie is not up")
		}
	})
}

// slowMove starts the move of a ledger of 3 MiB, at 128 KiB a second.
func slowMove(r *rig) (id ledgers.ID, spare *ledgerstest.Bookie) {
	p := r.createOn(r.Client, ledgers.Spec{Replicas: 1})
	for range 12 {
		p.Append(ledgers.Record{Payload: make([]byte, 256<<10)})
	}
	pass(time.Second)
	id, spare = p.close(), r.outsider(p.ID())
	must(r.t, r.Client.Drain(r.t.Context(), r.ensemble(id)[0].ID()))
	r.maintain(r.client(ledgers.Options{RepairBytesPerSecond: 128 << 10}, nil))
	return id, spare
}

func TestRepairKeepsToItsRate(t *testing.T) {
	withRig(t, 2, func(t *testing.T, r *rig) {
		id, spare := slowMove(r)
		pass(14 * time.Second)
		if copied := spare.Holding(id).Bytes; copied == 0 || copied > 5<<19 || r.ensemble(id)[0] == spare {
			t.Fatalf("after 14 s: %d bytes copied, and the ensemble is %v", copied, r.record(id).Fragments)
		}
		pass(6 * time.Second)
		if wantRuns(t, spare, id, run(0, 12)); r.ensemble(id)[0] != spare {
			t.Fatal("the slot did not change hands")
		}
	})
}

func TestDeletionDuringRepairLeaksNothing(t *testing.T) {
	withRig(t, 2, func(t *testing.T, r *rig) {
		id, spare := slowMove(r)
		pass(5 * time.Second)
		if len(spare.Ledgers()) != 1 {
			t.Fatal("the copy has not begun")
		}
		r.delete(id)
		pass(time.Minute)
		r.wantGone(0)
	})
}

func TestAnEntryOutOfReachDoesNotStopTheRepairOfOthers(t *testing.T) {
	withRig(t, 3, func(t *testing.T, r *rig) {
		id := withGap(r)
		spare := r.AddBookie(ledgers.BookieInfo{Node: 4})
		r.Bookies[1].Damage(id, 3)
		r.Bookies[2].SetDown(true) // It has the only good copy of entry 3.
		r.repair()
		pass(3 * repairDelay)
		r.wantShort(1, 1)
		wantRuns(t, r.Bookies[0], id, run(0, 3), run(4, 9))
		wantRuns(t, spare, id)

		r.Bookies[2].SetDown(false)
		pass(5 * time.Second)
		r.wantShort(0, 0)
	})
}

func TestControllerCountsUnderReplicatedLedgers(t *testing.T) {
	withRig(t, 3, func(t *testing.T, r *rig) {
		metrics := prometheus.NewRegistry()
		want := func(count float64) {
			t.Helper()
			families, err := metrics.Gather()
			must(t, err)
			for _, family := range families {
				if family.GetName() == "terrace_ledgers_under_replicated" && family.GetMetric()[0].GetGauge().GetValue() == count {
					return
				}
			}
			t.Fatalf("the metrics do not show %v under-replicated ledgers: %v", count, families)
		}
		withGap(r)
		r.create().write(1)
		r.maintain(r.client(ledgers.Options{RepairDelay: repairDelay, Metrics: metrics}, nil))
		pass(5 * time.Second)
		want(1)
		pass(repairDelay)
		want(0)
		r.Bookies[1].SetDown(true)
		pass(5 * time.Second)
		want(2)
	})
}
