package ledgers_test

import (
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace/terrace/bookie"
	"github.com/terrace/terrace/ledgers"
	"github.com/terrace/terrace/ledgers/ledgerstest"
)

func TestEntriesAreConfirmedOnlyWithAQuorum(t *testing.T) {
	withRig(t, 3, func(t *testing.T, r *rig) {
		p := r.create()
		r.Bookies[0].SetHung(true)
		r.Bookies[1].SetDown(true)
		p.write(5)
		pass(10 * time.Minute)
		p.wantConfirmed(bookie.NoEntry)
		wantContents(t, p.Reader(), bookie.NoEntry)
		if _, err := p.heard(); err != nil {
			t.Fatalf("a writer that lacks bookies failed: %v", err)
		}

		r.Bookies[1].SetDown(false)
		pass(time.Second)
		p.wantConfirmed(4)
		wantContents(t, p.Reader(), 4)
		r.Bookies[0].SetHung(false)
	})
}

func TestShortOutageLeavesNoGap(t *testing.T) {
	withRig(t, 3, func(t *testing.T, r *rig) {
		p := r.create().write(3)
		r.Bookies[0].SetDown(true)
		p.write(20).wantConfirmed(22)
		pass(20 * time.Second)
		r.Bookies[0].SetDown(false)
		p.write(2)
		pass(time.Second)
		wantRuns(t, r.Bookies[0], p.ID(), run(0, 25))
		if r.Client.LagBytes() != 0 || p.Degraded() {
			t.Fatalf("after catching up: %d bytes kept, degraded %t", r.Client.LagBytes(), p.Degraded())
		}
	})
}

func TestLaggingReplicaCatchesUpAfterTheClose(t *testing.T) {
	withRig(t, 3, func(t *testing.T, r *rig) {
		r.Bookies[0].SetDown(true)
		id := r.create().write(4).close()
		r.Bookies[0].SetDown(false)
		pass(time.Second)
		wantRuns(t, r.Bookies[0], id, run(0, 4))
	})
}

func TestResendsBackOff(t *testing.T) {
	withRig(t, 3, func(t *testing.T, r *rig) {
		var calls counter
		p := r.createOn(r.client(ledgers.Options{}, calls.wrap), ledgers.Spec{})
		r.Bookies[0].SetReadOnly(true)
		p.write(100)
		calls.take()
		pass(10 * time.Second)
		if adds := calls.take()["Add"]; adds == 0 || adds > 50 {
			t.Fatalf("%d entries were sent to a bookie that refused them for 10 s", adds)
		}
	})
}

func TestUnfitBookieIsReplaced(t *testing.T) {
	faults := map[string]func(*ledgerstest.Bookie, bool){
		"dead": (*ledgerstest.Bookie).SetDown, "slow": (*ledgerstest.Bookie).SetHung, "read-only": (*ledgerstest.Bookie).SetReadOnly,
	}
	for name, set := range faults {
		t.Run(name, func(t *testing.T) {
			withRig(t, 4, func(t *testing.T, r *rig) {
				// With A = R nothing is confirmed until the change.
				p := r.createOn(r.Client, ledgers.Spec{Replicas: 3, AckQuorum: 3}).write(5)
				victim, spare := r.ensemble(p.ID())[1], r.outsider(p.ID())
				set(victim, true)
				p.write(3).wantConfirmed(4)
				pass(6 * time.Second)
				p.wantConfirmed(7)

				record := r.record(p.ID())
				if len(record.Fragments) != 2 || record.Fragments[1].First != 5 || record.Fragments[1].Ensemble[1] != spare.ID() {
					t.Fatalf("fragments are %v, want the spare in slot 1 from entry 5", record.Fragments)
				}
				wantRuns(t, spare, p.ID(), run(5, 8))
				wantContents(t, p.Reader(), 7)
				wantContents(t, r.open(p.close()), 7)
				set(victim, false)
			})
		})
	}
}

func TestWriterWithNoSpareTakesOneAsSoonAsItJoins(t *testing.T) {
	withRig(t, 3, func(t *testing.T, r *rig) {
		p := r.createOn(r.Client, ledgers.Spec{Replicas: 3, AckQuorum: 3}).write(1)
		r.Bookies[0].SetDown(true)
		p.write(1)
		pass(2 * time.Second)
		p.wantConfirmed(0)
		r.AddBookie(ledgers.BookieInfo{Node: 4})
		pass(time.Second)
		p.wantConfirmed(1)
	})
}

func TestIdleWriterKeepsItsEnsemble(t *testing.T) {
	withRig(t, 4, func(t *testing.T, r *rig) {
		p := r.create().write(1)
		r.ensemble(p.ID())[0].SetDown(true)
		before := r.store.Revision()
		pass(30 * time.Second)
		if r.store.Revision() != before {
			t.Fatal("an idle writer changed its record")
		}
	})
}

func TestEnsembleChangeHoldsConfirmationsAndDiscardsAcks(t *testing.T) {
	withRig(t, 4, func(t *testing.T, r *rig) {
		client, commits := r.gatedClient()
		p := r.createOn(client, ledgers.Spec{}).write(1)
		ensemble, spare := r.ensemble(p.ID()), r.outsider(p.ID())

		// Entry 1 reaches only the bookie that is then replaced.
		ensemble[1].SetHung(true)
		ensemble[2].SetHung(true)
		spare.SetHung(true)
		p.write(1)
		ensemble[0].SetDown(true)
		open := commits.shut()
		p.write(1)
		pass(1500 * time.Millisecond)
		ensemble[1].SetHung(false)
		open()
		if got := r.ensemble(p.ID())[0]; got != spare {
			t.Fatal("the dead bookie was not replaced")
		}
		p.wantConfirmed(0)
		spare.SetHung(false)
		ensemble[2].SetHung(false)
		synctest.Wait()
		p.wantConfirmed(2)

		// While the store lacks the next change, two good copies confirm nothing.
		ensemble[0].SetDown(false)
		pass(10 * time.Second)
		ensemble[1].SetDown(true)
		open = commits.shut()
		p.write(1)
		pass(2 * time.Second)
		p.write(1).wantConfirmed(3)
		open()
		p.wantConfirmed(4)
	})
}

func TestWriterCarriesOnWithoutTheStore(t *testing.T) {
	withRig(t, 4, func(t *testing.T, r *rig) {
		p := r.create()
		victim := r.ensemble(p.ID())[0]
		r.store.SetAvailable(false)
		victim.SetDown(true)
		for range 10 {
			p.write(1)
			pass(time.Second)
		}
		p.wantConfirmed(9)
		must(t, p.Verify(t.Context()))
		wantContents(t, p.Reader(), 9)

		r.store.SetAvailable(true)
		pass(time.Second)
		if slices.Contains(r.ensemble(p.ID()), victim) {
			t.Fatal("the dead bookie was not replaced once the store was back")
		}
	})
}

func TestEnsembleChangeAfterRecoveryFailsTheWriter(t *testing.T) {
	withRig(t, 2, func(t *testing.T, r *rig) {
		p := r.createOn(r.Client, ledgers.Spec{Replicas: 1}).write(1)
		_, err := r.client(ledgers.Options{}, nil).Recover(t.Context(), p.ID())
		must(t, err)
		// The only bookie that knows of the fence is gone, and the spare would take the entry.
		r.ensemble(p.ID())[0].SetDown(true)
		p.write(1)
		pass(3 * time.Second)
		p.wantConfirmed(0)
		_, err = p.heard()
		wantError(t, err, ledgers.ErrFenced)
	})
}

func TestMemoryForALaggingReplicaIsBoundedAcrossWriters(t *testing.T) {
	const limitBytes, writers, entries = 128 << 10, 8, 40
	faults := map[string]func(*ledgerstest.Bookie, bool){"dead": (*ledgerstest.Bookie).SetDown, "hung": (*ledgerstest.Bookie).SetHung}
	for name, set := range faults {
		t.Run(name, func(t *testing.T) {
			withRig(t, 3, func(t *testing.T, r *rig) {
				var sentBytes atomic.Int64
				victim := r.Bookies[0]
				client := r.client(ledgers.Options{MemoryBytes: limitBytes}, func(b *ledgerstest.Bookie) bookie.Service {
					return tap{Service: b, add: func(request bookie.AddRequest, done bookie.AddObserver) {
						if b == victim {
							sentBytes.Add(int64(len(request.Entry.Payload)))
						}
						b.Add(request, done)
					}}
				})
				set(victim, true)
				var pens []*pen
				for range writers {
					p := r.createOn(client, ledgers.Spec{}).write(entries)
					p.wantConfirmed(entries - 1)
					pens = append(pens, p)
				}
				if kept := client.LagBytes(); kept == 0 || kept > limitBytes || sentBytes.Load() > limitBytes {
					t.Fatalf("%d bytes kept and %d sent, with a limit of %d", kept, sentBytes.Load(), limitBytes)
				}

				last := pens[writers-1]
				pass(ledgers.MinGapAge)
				if last.Degraded() {
					t.Fatal("degraded, though a new ledger would be no better")
				}
				set(victim, false)
				pass(10 * time.Second)
				last.write(2)
				wantRuns(t, victim, last.ID(), run(entries, entries+2))
				if client.LagBytes() != 0 || !last.Degraded() || pens[0].Degraded() {
					t.Fatalf("%d bytes kept; degraded with a gap %t, without %t", client.LagBytes(), last.Degraded(), pens[0].Degraded())
				}
			})
		})
	}
}

func TestEntriesAreNotKeptForEver(t *testing.T) {
	withRig(t, 3, func(t *testing.T, r *rig) {
		r.Bookies[0].SetDown(true)
		r.create().write(3).close()
		r.create().write(3).Abandon()
		r.create().write(3)
		pass(2 * time.Minute)
		if kept := r.Client.LagBytes(); kept != 0 {
			t.Fatalf("%d bytes are kept for a bookie that is long dead", kept)
		}
	})
}

func TestVerify(t *testing.T) {
	withRig(t, 3, func(t *testing.T, r *rig) {
		p := r.create()
		r.Bookies[0].SetHung(true)
		must(t, p.Verify(t.Context()))

		r.Bookies[1].SetDown(true)
		if err := p.Verify(within(t, time.Second)); err == nil {
			t.Fatal("verified by one bookie of three")
		}
		r.Bookies[1].SetDown(false)
		_, err := r.client(ledgers.Options{}, nil).Recover(t.Context(), p.ID())
		must(t, err)
		wantError(t, p.Verify(t.Context()), ledgers.ErrFenced)
		synctest.Wait()
		_, err = p.heard()
		wantError(t, err, ledgers.ErrFenced)
	})
}

func TestDegraded(t *testing.T) {
	want := func(t *testing.T, p *pen, degraded bool, when string) {
		t.Helper()
		if pass(2 * time.Second); p.Degraded() != degraded {
			t.Fatalf("%s: degraded is %t", when, !degraded)
		}
	}
	t.Run("growing cluster", func(t *testing.T) {
		withRig(t, 1, func(t *testing.T, r *rig) {
			p := r.create()
			must(t, r.Client.RequireReplication(t.Context()))
			want(t, p, false, "with no other bookie")
			r.AddBookie(ledgers.BookieInfo{Node: 2})
			want(t, p, true, "with one copy of a possible two")
			p = r.create()
			want(t, p, false, "with a vacant slot and no bookie for it")
			r.AddBookie(ledgers.BookieInfo{Node: 3})
			want(t, p, true, "with a bookie for the vacant slot")
		})
	})
	t.Run("draining", func(t *testing.T) {
		withRig(t, 3, func(t *testing.T, r *rig) {
			p := r.create()
			must(t, r.Client.Drain(t.Context(), r.Bookies[0].ID()))
			want(t, p, false, "with no spare")
			r.AddBookie(ledgers.BookieInfo{Node: 4})
			want(t, p, true, "with a spare")
			want(t, r.create(), false, "after a roll")
		})
	})
	t.Run("lost, forgotten or damaged", func(t *testing.T) {
		withRig(t, 4, func(t *testing.T, r *rig) {
			p := r.create().write(1)
			victim := r.ensemble(p.ID())[0]
			victim.SetDown(true)
			want(t, p, false, "during a restart")
			pass(time.Minute)
			want(t, p, true, "after the repair delay")
			victim.SetDown(false)
			want(t, p, false, "when it is back")
			victim.SetDown(true)
			must(t, r.Client.Forget(t.Context(), victim.ID()))
			want(t, p, true, "when it is forgotten")

			p = r.create().write(1)
			r.ensemble(p.ID())[0].Damage(p.ID(), 0)
			want(t, p, true, "with a damaged entry")
		})
	})
}

// chain appends its next entry from inside each confirmation.
type chain struct {
	*pen
	length bookie.EntryID
}

func (c chain) Confirmed(w *ledgers.Writer, through bookie.EntryID) {
	c.pen.Confirmed(w, through)
	if through+1 < c.length {
		w.Append(recordOf(through + 1))
	}
}

func TestObserverMayAppend(t *testing.T) {
	withRig(t, 3, func(t *testing.T, r *rig) {
		observer := chain{newPen(t), 50}
		w, err := r.Client.Create(t.Context(), ledgers.Spec{}, observer, nil)
		must(t, err)
		w.Append(recordOf(0))
		synctest.Wait()
		observer.wantConfirmed(49)
		wantContents(t, w.Reader(), 49)
	})
}

func TestWriterCannotPassAFenceWithTheRepairClass(t *testing.T) {
	withRig(t, 1, func(t *testing.T, r *rig) {
		p := r.create()
		_, err := r.Bookies[0].Fence(t.Context(), p.ID())
		must(t, err)
		p.Append(ledgers.Record{Class: bookie.ClassRepair})
		synctest.Wait()
		p.wantConfirmed(bookie.NoEntry)
	})
}

func TestWritersHaveNoGoroutines(t *testing.T) {
	withRig(t, 3, func(t *testing.T, r *rig) {
		const writers = 200
		r.Bookies[0].SetDown(true)
		before := runtime.NumGoroutine()
		for range writers {
			r.create().write(1)
		}
		pass(time.Second)
		if more := runtime.NumGoroutine() - before; more > writers/10 {
			t.Fatalf("%d writers brought %d goroutines", writers, more)
		}
	})
}

func TestAppendDoesNotAllocate(t *testing.T) {
	withRig(t, 3, func(t *testing.T, r *rig) {
		type sent struct {
			id   bookie.EntryID
			done bookie.AddObserver
		}
		var queue []sent
		p := r.createOn(r.client(ledgers.Options{}, func(b *ledgerstest.Bookie) bookie.Service {
			return tap{Service: b, add: func(request bookie.AddRequest, done bookie.AddObserver) {
				queue = append(queue, sent{request.Entry.ID, done})
			}}
		}), ledgers.Spec{})
		const rounds, depth = 100, 16
		record := recordOf(0)
		allocations := testing.AllocsPerRun(rounds, func() {
			for range depth {
				p.Append(record)
			}
			for _, s := range queue {
				s.done.Added(s.id, nil)
			}
			queue = queue[:0]
		})
		p.wantConfirmed((rounds+1)*depth - 1)
		if allocations != 0 {
			t.Fatalf("%v allocations for %d entries", allocations, depth)
		}
	})
}
